"""Gaussian noise, unknown or known."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families.base import ETA, SIGMA, Values
from bayesreg.model.families.boundable import Boundable
from bayesreg.model.families.saddle import HALF_LOG_2PI


def _standard_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Standard normal draws in float32, by the Box-Muller method, in half of NumPy's time.

    They have 7 digits, and reach 6.7 sds.
    """
    size = math.prod(shape)
    bits = rng.bit_generator.random_raw(-(-size // 2)).view(np.uint32).reshape(2, -1)
    first, angle = pair = bits.astype(np.float32)
    first += 0.5
    radius = np.log(np.multiply(first, np.float32(2.0**-32), out=first), out=first) * -2
    np.sqrt(radius, out=radius)
    angle *= np.float32(2 * np.pi * 2.0**-32)
    np.sin(angle, out=first)
    np.cos(angle, out=angle)
    pair *= radius
    return pair.ravel()[:size].reshape(shape)


class Gaussian(Boundable):
    """y ~ Normal(eta, sigma)."""

    name = "gaussian"
    regression = "linear"
    auxiliary = (SIGMA,)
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

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        z = (y - values[ETA]) / values["sigma"]
        return special.log_ndtr(-z if upper else z)

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        z = np.where(lower < upper, 1, -1) * special.ndtri_exp(np.minimum(lower, upper))
        return values[ETA] + values["sigma"] * z

    def stein_kernel(self, y: Any, values: Values) -> Any:
        return values["sigma"] ** 2

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        y = _standard_normal(rng, np.shape(values[ETA])).astype(float)
        y *= values["sigma"]
        return np.add(y, values[ETA], out=y)

    def moments(self, values: Values) -> tuple[Any, Any]:
        return values[ETA], values["sigma"] ** 2

    def quantile(self, u: np.ndarray, values: Values) -> np.ndarray:
        return values[ETA] + values["sigma"] * special.ndtri(u)
