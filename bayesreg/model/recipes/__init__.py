"""What a model learns from its training table, and replays on any other."""
