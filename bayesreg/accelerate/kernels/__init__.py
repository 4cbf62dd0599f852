"""Log-likelihoods compiled by Numba, and the PyTensor ops that call them."""
