"""Gaussian noise, unknown or known."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families.base import ETA, SIGMA, Likelihood, Values
from bayesreg.model.families.saddle import HALF_LOG_2PI


class Gaussian(Likelihood):
    """y ~ Normal(eta, sigma)."""

    name = "gaussian"
    regression = "linear"
    further = (SIGMA,)
    equation = "Normal(mu, sigma)"
    robust = "studentt"
    normal = concave = True

    def distribution(self, values: Values) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Normal, {"mu": values[ETA], "sigma": values["sigma"]}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        sd = values["sigma"]
        return -0.5 * ((y - values[ETA]) / sd) ** 2 - (np.log(sd) + HALF_LOG_2PI)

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
