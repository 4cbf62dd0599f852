"""From a specification to PyMC models: the plain definition, and its tuned form."""
