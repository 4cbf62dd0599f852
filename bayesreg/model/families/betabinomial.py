"""Counts of events whose probability varies from row to row."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.model.families import beta, saddle
from bayesreg.model.families.base import ETA, BaseFamily, Values
from bayesreg.model.families.binomial import Binomial, log_choose
from bayesreg.model.families.boundable import Boundable
from bayesreg.model.families.core import MeanAndVariance, PyMCForm


def _log_rising_factorial(x: Any, count: Any) -> Any:
    """log(Gamma(x + count) / Gamma(x)) + count, whose two logs would cancel at a large x."""
    rest = saddle.stirling(x + count) - saddle.stirling(x)
    return (x - 0.5) * np.log1p(count / x) + count * np.log(x + count) + rest


class BetaBinomial(Binomial):
    """y ~ Binomial(trials, p), where p is beta with mean logistic(eta) and precision phi."""

    name = "betabinomial"
    links = ("logit",)
    auxiliary = (beta.PRECISION._replace(levels_off=True),)
    equation = "BetaBinomial(trials, mean p, precision phi)"
    log_concave = boundable = False
    cdf = Boundable.cdf  # The binomial's formula does not hold.

    def separable(self) -> BaseFamily:
        """The binomial family, which stands in for this one in tests of perfect separation."""
        return Binomial(self.link, self.known)

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.BetaBinomial`` and its keyword arguments: the trials and the two shapes."""
        import pymc as pm

        return pm.BetaBinomial, {"n": values["trials"], **beta.symbolic_shapes(values)}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The beta-binomial log probability of y events among the trials."""
        (a, b) = beta.shapes(values)
        trials = values["trials"]
        eta = values[ETA]
        beyond = np.where(eta < 0, y > 0, y < trials) * np.maximum(np.abs(eta) - beta.REACH, 0.0)
        own = _log_rising_factorial(a, y) + _log_rising_factorial(b, trials - y) - beyond
        return own - _log_rising_factorial(values["phi"], trials) + log_choose(trials, y)

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """The log of a tail, summed term by term: slow for a large y, and not traceable."""
        (a, b) = beta.shapes(values)
        trials = values["trials"]
        if upper:
            a, b, y = b, a, trials - y - 1
        term = _log_rising_factorial(b, trials) - _log_rising_factorial(values["phi"], trials)
        total = term + 0 * y
        with np.errstate(divide="ignore", invalid="ignore"):
            for k in range(int(np.max(y, initial=0))):
                term = term + np.log((trials - k) * (a + k) / ((k + 1) * (b + trials - k - 1)))
                total = np.where(k < y, np.logaddexp(total, term), total)
        return total

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random counts of events: binomial draws, each with a beta-distributed probability."""
        trials = np.asarray(values["trials"], dtype=np.int64)
        return rng.binomial(trials, rng.beta(*beta.shapes(values))).astype(float)

    def moments(self, values: Values) -> MeanAndVariance:
        """The binomial's mean, and its variance times (phi + trials) / (phi + 1)."""
        (mean, variance) = super().moments(values)
        phi = values["phi"]
        return mean, variance * (phi + values["trials"]) / (phi + 1)

    def information(self, values: Values) -> None:
        """None, since the beta-binomial's Fisher information has no closed form."""
        return None
