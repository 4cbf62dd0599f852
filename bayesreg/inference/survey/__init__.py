"""The design-based covariance of a survey's fit; `design_based` puts the parts together."""
