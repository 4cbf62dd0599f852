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
        import pymc as pm

        return pm.LogNormal, {"mu": values[ETA], "sigma": values["sigma"]}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        return _OF_LOGS.logpdf(np.log(y), values) - np.log(y)

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        return _OF_LOGS.log_tail(np.log(y), values, upper)

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        return self.mu({ETA: _OF_LOGS.invert(lower, upper, values)})

    def log_moment(self, order: int, values: Values) -> Any:
        return (order * values["sigma"]) ** 2 / 2

    def size_biased_log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        return _OF_LOGS.log_tail(np.log(y) - values["sigma"] ** 2, values, upper)

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        return self.mu({ETA: _OF_LOGS.simulate(rng, values)})

    def information(self, values: Values) -> np.ndarray:
        return values["sigma"] ** -2 + 0 * values[ETA]
