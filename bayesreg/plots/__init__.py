"""One-call plots, reached as ``fit.plot`` and ``model.plot``."""

from bayesreg.plots.facade import ModelPlots, Plots

__all__ = ["ModelPlots", "Plots"]
