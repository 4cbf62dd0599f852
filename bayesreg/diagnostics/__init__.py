"""Checks of a fitted model, and the changes that they advise."""
