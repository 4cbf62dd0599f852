"""Averages and effects on the scale of the response."""
