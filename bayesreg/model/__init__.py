"""What a model is: a family, and for each of its parameters a link and a sum of terms."""

from bayesreg.base import cache

# Every use of PyMC, even by an unpickled model, passes through this package first.
cache.ensure_writable()
