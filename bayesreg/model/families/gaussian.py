"""Gaussian noise, unknown or known."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families.base import ETA, SIGMA, Derivatives, Likelihood, Values


class Gaussian(Likelihood):
    """y ~ Normal(eta, sigma)."""

    name = "gaussian"
    regression = "linear"
    further = (SIGMA,)
    equation = "Normal(mu, sigma)"
    normal = concave = True

    @property
    def kernel(self) -> str:
        return "known_gaussian" if self.known else "gaussian"

    def distribution(self, values: Values) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Normal, {"mu": values[ETA], "sigma": values["sigma"]}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        sd = values["sigma"]
        return -0.5 * ((y - values[ETA]) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))

    def constant(self, y: Any, values: Values) -> Any:
        return np.zeros_like(y) - np.log(np.sqrt(2 * np.pi) * values.get("sigma", 1))

    def derivatives(self, y: Any, values: Values) -> Derivatives:
        sd = values["sigma"]
        z = (y - values[ETA]) / sd
        first = [z / sd, (z**2 - 1) / sd]
        second = [[-np.ones_like(z) / sd**2], [-2 * z / sd**2, (1 - 3 * z**2) / sd**2]]
        size = 1 + len(self.parameters)
        return first[:size], second[:size]

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        return special.ndtr((y - values[ETA]) / values["sigma"])

    def sf(self, y: Any, values: Values) -> np.ndarray:
        return special.ndtr((values[ETA] - y) / values["sigma"])

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        return values[ETA] + values["sigma"] * rng.standard_normal(np.shape(values[ETA]))

    def moments(self, values: Values) -> tuple[Any, Any]:
        return values[ETA], values["sigma"] ** 2

    def quantile(self, u: np.ndarray, values: Values) -> np.ndarray:
        return values[ETA] + values["sigma"] * special.ndtri(u)
