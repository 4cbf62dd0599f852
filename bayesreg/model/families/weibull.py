"""Times whose hazard is a power of time."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families import links, tails
from bayesreg.model.families.base import ETA, Parameter, Values
from bayesreg.model.families.core import PyMCForm
from bayesreg.model.families.links import capped_exp
from bayesreg.model.families.times import AcceleratedTime

# Hazards fall or rise gently for most lifetimes, but a material's strength has a shape near 30.
_SHAPE = Parameter(
    "alpha", lambda _: {"dist": "LogNormal", "mu": 0.5, "sigma": 2}, centre=0.5, width=2
)


def _log_cumulative_hazard(y: Any, values: Values) -> Any:
    """The log of the cumulative hazard at y: alpha (log y - eta)."""
    return values["alpha"] * (np.log(y) - values[ETA])


class Weibull(AcceleratedTime):
    """P(y > t) = exp(-(t / exp(eta))^alpha)."""

    name = "weibull"
    sharpening = 2
    auxiliary = (_SHAPE,)
    equation = "Weibull(shape alpha, scale mu)"
    hazard_power = "alpha"

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.Weibull`` and its keyword arguments: the shape alpha and the scale exp(eta)."""
        import pymc as pm

        return pm.Weibull, {"alpha": values["alpha"], "beta": pm.math.exp(values[ETA])}

    def symbolic_tail(self, kind: Any, arguments: Values, y: np.ndarray, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), in PyTensor from the cumulative hazard."""
        import pytensor.tensor as pt

        # PyMC's upper tail is 1 less the lower one, and soon rounds to 0.
        above = -pt.exp(arguments["alpha"] * (np.log(y) - pt.log(arguments["beta"])))
        return above if upper else pt.log1mexp(above)

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The Weibull log density of y: the log hazard less the cumulative hazard."""
        t = _log_cumulative_hazard(y, values)
        return t - capped_exp(t) + (np.log(values["alpha"]) - np.log(y))

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), from the cumulative hazard."""
        return links.log_outcome("cloglog", _log_cumulative_hazard(y, values), not upper)

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        """The Weibull quantile whose log CDF is ``lower`` and whose log survival is ``upper``."""
        with np.errstate(divide="ignore", invalid="ignore"):
            hazard = np.where(lower < upper, -tails.log1mexp(lower), -upper)
            t = np.where(lower < -40, lower, np.log(hazard))
        return self.mu({ETA: values[ETA] + t / values["alpha"]})

    def log_moment(self, order: int, values: Values) -> Any:
        """Log E[Y^order] at eta = 0, which is log Gamma(1 + order / alpha)."""
        return special.gammaln(1 + order / values["alpha"])

    def size_biased_log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """The log upper or lower tail at y of the size-biased density, y p(y) / E[Y].

        It is an incomplete gamma function of the cumulative hazard.
        """
        function = tails.log_gammaincc if upper else tails.log_gammainc
        return function(1 + 1 / values["alpha"], _log_cumulative_hazard(y, values))

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random Weibull times, exp(eta) E^(1 / alpha) for an exponential E, shaped as eta."""
        t = np.log(rng.standard_exponential(np.shape(values[ETA])))
        return self.mu({ETA: values[ETA] + t / values["alpha"]})

    def information(self, values: Values) -> np.ndarray:
        """Each row's Fisher information about the linear predictor, alpha^2."""
        return values["alpha"] ** 2 + 0 * values[ETA]
