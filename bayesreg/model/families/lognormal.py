"""Positive responses whose log is normal."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families import tails
from bayesreg.model.families.base import ETA, SIGMA, Values
from bayesreg.model.families.gaussian import Gaussian
from bayesreg.model.families.times import AcceleratedTime

_OF_LOGS = Gaussian("identity")


class LogNormal(AcceleratedTime):
    """log y ~ Normal(eta, sigma), so that exp(eta) is the median."""

    name = "lognormal"
    auxiliary = (SIGMA,)
    equation = "LogNormal(median mu, sigma)"
    rival = "gamma"

    def distribution(self, values: Values) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.LogNormal, {"mu": values[ETA], "sigma": values["sigma"]}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        return _OF_LOGS.logpdf(np.log(y), values) - np.log(y)

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        return _OF_LOGS.log_tail(np.log(y), values, upper)

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        return self.mu({ETA: _OF_LOGS.invert(lower, upper, values)})

    def tail_deviation(self, y: Any, values: Values, log_unit: Any) -> np.ndarray:
        sigma = values["sigma"]
        z = (np.log(y) - values[ETA]) / sigma
        below, above = (
            (special.log_ndtr(s * (z - sigma)), special.log_ndtr(s * z)) for s in (1, -1)
        )
        log_mass = np.where(y > 0, tails.between(below, above), -np.inf)
        return np.exp(values[ETA] + sigma**2 / 2 + log_mass - log_unit)

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        return self.mu({ETA: _OF_LOGS.simulate(rng, values)})

    def expectation(self, values: Values) -> np.ndarray:
        return self.mu({ETA: values[ETA] + values["sigma"] ** 2 / 2})

    def moments(self, values: Values) -> tuple[Any, Any]:
        mean = self.expectation(values)
        return mean, mean**2 * np.expm1(values["sigma"] ** 2)

    def information(self, values: Values) -> np.ndarray:
        return values["sigma"] ** -2 + 0 * values[ETA]

    def quantile(self, u: np.ndarray, values: Values) -> np.ndarray:
        return self.mu({ETA: _OF_LOGS.quantile(u, values)})
