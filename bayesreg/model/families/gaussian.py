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
        """Whether the log-likelihood is concave in all parameters: only if sigma is known."""
        return not self.free

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.Normal`` and its keyword arguments: the mean eta and the sd sigma."""
        import pymc as pm

        return pm.Normal, {"mu": values[ETA], "sigma": values["sigma"]}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The normal log density of y, with mean eta and sd sigma."""
        return -0.5 * standardised(y, values) ** 2 - (np.log(values["sigma"]) + HALF_LOG_2PI)

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        """The normal distribution function, P(Y <= y)."""
        return special.ndtr(standardised(y, values))

    def sf(self, y: Any, values: Values) -> np.ndarray:
        """The normal survival function, P(Y > y)."""
        return special.ndtr(-standardised(y, values))

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """The normal log P(Y > y) if ``upper``, else log P(Y <= y)."""
        z = standardised(y, values)
        return special.log_ndtr(-z if upper else z)

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        """The normal quantile whose log CDF is ``lower`` and whose log survival is ``upper``."""
        z = np.where(lower < upper, 1, -1) * special.ndtri_exp(np.minimum(lower, upper))
        return values[ETA] + values["sigma"] * z

    def stein_kernel(self, y: Any, values: Values) -> Any:
        """Stein's kernel, sigma^2 at every y, from which a truncated mean is computed."""
        return values["sigma"] ** 2

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random responses, eta plus normal noise with sd sigma, in the shape of eta."""
        y = _standard_normal(rng, np.shape(values[ETA])).astype(float)
        y *= values["sigma"]
        return np.add(y, values[ETA], out=y)

    def moments(self, values: Values) -> MeanAndVariance:
        """The mean eta and the variance sigma^2 of y."""
        return values[ETA], values["sigma"] ** 2
