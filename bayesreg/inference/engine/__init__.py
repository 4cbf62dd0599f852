"""All that is compiled, or that uses another package's internals."""
