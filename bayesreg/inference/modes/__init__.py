"""The search for a posterior's modes, and coordinates that suit the heaviest."""
