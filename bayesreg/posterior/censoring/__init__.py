"""Estimates and simulation for censored responses."""
