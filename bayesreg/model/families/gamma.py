"""Positive responses whose sd is proportional to their mean."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.data.table import require
from bayesreg.model.families import domains, inversion, saddle, tails
from bayesreg.model.families.base import ETA, SHAPE, Values
from bayesreg.model.families.boundable import EtaPlusNoise
from bayesreg.model.families.core import MeanAndVariance, PyMCForm


class Gamma(EtaPlusNoise):
    """y ~ Gamma with mean exp(eta) and shape alpha."""

    name = "gamma"
    sharpening = 1
    links = ("log",)
    auxiliary = (SHAPE,)
    equation = "Gamma(shape alpha, mean mu)"
    statistics = ("mean", "sd", "median", "min", "max")
    costly_shape = "alpha"
    domain = domains.POSITIVE

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        """Raise unless every response is above zero."""
        claim = f"The gamma response {name!r} must be above zero"
        require(y > 0, y, index, claim, "For data with zeros, use family='hurdle_gamma'.")

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.Gamma`` and its keyword arguments: the shape alpha and the rate alpha / mu."""
        import pymc as pm

        alpha = values["alpha"]
        return pm.Gamma, {"alpha": alpha, "beta": alpha * pm.math.exp(-values[ETA])}

    def symbolic_tail(self, kind: Any, arguments: Values, y: np.ndarray, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), as a PyTensor incomplete gamma."""
        import pytensor.tensor as pt

        # PyMC's upper tail is 1 less the lower one, and soon rounds to 0.
        tail = pt.gammaincc if upper else pt.gammainc
        return pt.log(tail(arguments["alpha"], arguments["beta"] * y))

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The gamma log density of y, in a form that stays accurate at a large shape alpha."""
        alpha = values["alpha"]
        norm = 0.5 * np.log(alpha / (2 * np.pi)) - saddle.stirling(alpha)
        return norm - alpha * saddle.expm1_less_x(np.log(y) - values[ETA]) - np.log(y)

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), by the incomplete gamma function."""
        alpha = values["alpha"]
        function = tails.log_gammaincc if upper else tails.log_gammainc
        return function(alpha, np.log(alpha) + np.log(y) - values[ETA])

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        """The gamma quantile whose log CDF is ``lower`` and whose log survival is ``upper``."""
        inverses = (special.gammaincinv, special.gammainccinv)
        alpha = values["alpha"]
        return self.mu(values) * inversion.from_smaller_tail(lower, upper, *inverses, alpha) / alpha

    def stein_kernel(self, y: Any, values: Values) -> Any:
        """Stein's kernel, y mu / alpha, from which a truncated mean is computed."""
        return y * self.mu(values) / values["alpha"]

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random gamma responses with mean exp(eta) and shape alpha, in the shape of eta."""
        alpha = values["alpha"]
        # In logs, as a tiny alpha gives draws that round to zero, beside a mean that can overflow.
        with np.errstate(divide="ignore"):
            noise = np.log(rng.standard_gamma(alpha, np.shape(values[ETA])) / alpha)
        return self.mu({ETA: values[ETA] + noise})

    def moments(self, values: Values) -> MeanAndVariance:
        """The mean mu and the variance mu^2 / alpha of y."""
        mu = self.mu(values)
        return mu, mu**2 / values["alpha"]
