"""Positive responses whose log is normal."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.model.families.base import ETA, SIGMA, Values
from bayesreg.model.families.core import PyMCForm
from bayesreg.model.families.gaussian import Gaussian
from bayesreg.model.families.times import AcceleratedTime

_OF_LOGS = Gaussian("identity")


class LogNormal(AcceleratedTime):
    """log y ~ Normal(eta, sigma), so that exp(eta) is the median."""

    name = "lognormal"
    auxiliary = (SIGMA,)
    equation = "LogNormal(median mu, sigma)"

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.LogNormal`` and its keyword arguments: the mean eta and the sd sigma of log y."""
        import pymc as pm

        return pm.LogNormal, {"mu": values[ETA], "sigma": values["sigma"]}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The lognormal log density: the normal one of log y, less log y for the Jacobian."""
        return _OF_LOGS.logpdf(np.log(y), values) - np.log(y)

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), from the normal tail of log y."""
        return _OF_LOGS.log_tail(np.log(y), values, upper)

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        """The lognormal quantile whose log CDF is ``lower`` and whose log survival is ``upper``."""
        return self.mu({ETA: _OF_LOGS.invert(lower, upper, values)})

    def log_moment(self, order: int, values: Values) -> Any:
        """Log E[Y^order] at eta = 0, which is (order sigma)^2 / 2."""
        return (order * values["sigma"]) ** 2 / 2

    def size_biased_log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """The log upper or lower tail at y of the size-biased density, y p(y) / E[Y].

        That is a lognormal too, with sigma^2 added to eta.
        """
        return _OF_LOGS.log_tail(np.log(y) - values["sigma"] ** 2, values, upper)

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random responses, exp(eta + normal noise with sd sigma), in the shape of eta."""
        return self.mu({ETA: _OF_LOGS.simulate(rng, values)})

    def information(self, values: Values) -> np.ndarray:
        """Each row's Fisher information about the linear predictor, 1 / sigma^2."""
        return values["sigma"] ** -2 + 0 * values[ETA]
