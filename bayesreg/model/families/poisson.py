"""Counts whose variance equals their mean."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.base import limits
from bayesreg.data.table import require
from bayesreg.model.families import domains, saddle, tails, tracing
from bayesreg.model.families.base import ETA, Values
from bayesreg.model.families.boundable import Boundable
from bayesreg.model.families.core import MeanAndVariance, PyMCForm
from bayesreg.model.families.links import capped_exp


def draw_counts(rng: np.random.Generator, rate: np.ndarray) -> np.ndarray:
    """Poisson draws; past NumPy's range, which a vague prior can reach, the rate itself."""
    huge = ~(rate < 1e18)
    return np.where(huge, rate, rng.poisson(np.where(huge, 0, rate)))


def time_left(rng: np.random.Generator, rate: np.ndarray) -> np.ndarray:
    """Draws of the time left after a Poisson process's first event, given one in a unit of time."""
    rate = np.maximum(rate, 1e-100)
    return np.maximum(1 + np.log1p(rng.random(np.shape(rate)) * np.expm1(-rate)) / rate, 1e-300)


class Poisson(Boundable):
    """y ~ Poisson(exp(eta))."""

    name = "poisson"
    links = ("log",)
    equation = "Poisson(mu)"
    statistics = ("mean", "sd", "zeros", "dispersion", "max")
    domain = domains.COUNTS
    log_concave = True
    most_events = limits.INFORMATION

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        """Raise unless every response is a count: 0, 1, 2 and so on."""
        claim = f"The {self.name} response {name!r} must be a count (0, 1, 2, ...)"
        hint = (
            "For a rate, give the count with offset(log(exposure)); otherwise choose another "
            "family."
        )
        require((y >= 0) & (y == np.floor(y)), y, index, claim, hint)

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.Poisson`` and its keyword argument, the mean exp(eta)."""
        import pymc as pm

        return pm.Poisson, {"mu": pm.math.exp(values[ETA])}

    def symbolic_tail(self, kind: Any, arguments: Values, y: np.ndarray, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), as a PyTensor graph.

        It serves the negative binomial too, whose ``arguments`` include alpha.
        """
        import pytensor.tensor as pt

        # PyMC's upper tail is 1 less the lower one, and soon rounds to 0.
        mu = arguments["mu"]
        alpha = arguments.get("alpha")
        if not upper:
            return super().symbolic_tail(kind, arguments, y, upper)
        if alpha is None:
            return pt.log(pt.gammainc(y + 1, mu))
        return pt.log(pt.betainc(y + 1, alpha, mu / (mu + alpha)))

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The Poisson log probability of the count y, accurate even at large counts."""
        if isinstance(values[ETA], np.ndarray) and np.all(y <= 256):
            # Too small for one row's terms to cancel, and three times as quick in NumPy.
            return y * values[ETA] - self.mu(values) - special.gammaln(y + 1)
        t = values[ETA] - np.log(np.maximum(y, 1.0))
        return saddle.peak(y) - np.where(y > 0, y * saddle.expm1_less_x(t), capped_exp(t))

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), with a short cut at y = 0."""
        if not tracing.equals(y, 0):
            return self._log_tail(y, values, upper)
        if not upper:
            return self.logpdf(y, values)
        # As at a hurdle. A tiny mean would underflow, and the tail is then proportional to it.
        eta = values[ETA]
        zero = self.logpdf(y, {**values, ETA: np.maximum(eta, -100.0)})
        return tails.log1mexp(zero) + np.minimum(eta + 100.0, 0.0)

    def _log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), by the incomplete gamma function."""
        return (tails.log_gammainc if upper else tails.log_gammaincc)(y + 1, values[ETA])

    def stein_kernel(self, y: Any, values: Values) -> Any:
        """Stein's kernel, mu at every y, from which a truncated mean is computed."""
        return self.mu(values)

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random Poisson counts with mean exp(eta), in the shape of eta."""
        return draw_counts(rng, self.mu(values))

    def simulate_positive(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random zero-truncated Poisson counts: a first event, plus those in the time left."""
        mu = self.mu(values)
        return 1 + draw_counts(rng, mu * time_left(rng, mu))

    def moments(self, values: Values) -> MeanAndVariance:
        """The mean and the variance of y, which are both mu."""
        mu = self.mu(values)
        return mu, mu

    def information(self, values: Values) -> np.ndarray:
        """Each row's Fisher information about the linear predictor, which is the mean exp(eta)."""
        return capped_exp(values[ETA])
