"""Gaussian noise, unknown or known."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families.base import ETA, SIGMA, Values
from bayesreg.model.families.boundable import EtaPlusNoise
from bayesreg.model.families.core import MeanAndVariance, PyMCForm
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


def standardised(y: Any, values: Values) -> Any:
    """The distance of y from eta, in units of sigma."""
    return (y - values[ETA]) / values["sigma"]


class Gaussian(EtaPlusNoise):
    """y ~ Normal(eta, sigma)."""

    name = "gaussian"
    regression = "linear"
    auxiliary = (SIGMA,)
    equation = "Normal(mu, sigma)"
    normal = True

    @property
    def log_concave(self) -> bool:  # type: ignore[override]
        return not self.free

    def distribution(self, values: Values) -> PyMCForm:
        import pymc as pm

        return pm.Normal, {"mu": values[ETA], "sigma": values["sigma"]}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        return -0.5 * standardised(y, values) ** 2 - (np.log(values["sigma"]) + HALF_LOG_2PI)

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        return special.ndtr(standardised(y, values))

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        z = standardised(y, values)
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

    def moments(self, values: Values) -> MeanAndVariance:
        return values[ETA], values["sigma"] ** 2
