"""Make machine code, keep it on disk, and load it. Loading needs llvmlite, and not Numba."""
