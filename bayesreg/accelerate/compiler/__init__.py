"""Make machine code, keep it on disk, and load it. It needs llvmlite, and no C compiler."""
