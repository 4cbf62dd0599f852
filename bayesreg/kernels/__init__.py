"""Fused Numba loops for likelihoods."""
