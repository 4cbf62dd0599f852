"""Fused Numba loops for likelihoods, and the PyTensor op that wraps them."""
