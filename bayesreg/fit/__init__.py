"""`Fit`, the result of every method, and `load`."""

from bayesreg.fit.core import Fit
from bayesreg.fit.loading import load

__all__ = ["Fit", "load"]
