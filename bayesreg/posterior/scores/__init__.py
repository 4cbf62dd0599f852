"""Predictive scores, cross-validation, the evidence and the comparison of fits."""
