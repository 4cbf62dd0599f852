"""Polynomial expansions around the posterior mode, for tables with many rows."""
