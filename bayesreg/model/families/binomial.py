"""Binary outcomes, one at a time or counted over trials."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.base import limits
from bayesreg.data.table import require
from bayesreg.model.families import domains, links, saddle, tails
from bayesreg.model.families.base import ETA, Values
from bayesreg.model.families.boundable import Boundable
from bayesreg.model.families.core import Bounds, MeanAndVariance, PyMCForm


def log_choose(trials: Any, y: Any) -> Any:
    """The log of the binomial coefficient, in a form that keeps its digits at large counts."""
    few = np.minimum(y, trials - y)
    many = np.maximum(np.maximum(y, trials - y), 1.0)
    entropy = special.xlog1py(few, many / np.maximum(few, 1.0)) + many * np.log1p(few / many)
    return entropy + saddle.peak(y) + saddle.peak(trials - y) - saddle.peak(trials)


class Binomial(Boundable):
    """y ~ Binomial(trials, p)."""

    name = "binomial"
    links = ("logit", "probit", "cloglog")  # type: tuple[str, ...]
    requires: str | None = "trials"
    equation = "Binomial(trials, p)"
    statistics: tuple[str, ...] = ("mean", "sd", "zeros", "max")
    domain = domains.EVENTS
    log_concave = True
    most_events = limits.INFORMATION

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        """Raise unless every response is a whole number from 0 to its number of trials."""
        claim = f"The {self.name} response {name!r} must be a count of events (0, 1, 2, ...)"
        hint = "Multiply a share by its trials, and round it."
        require((y >= 0) & (y == np.floor(y)), y, index, claim, hint)
        claim = f"The response {name!r} must be at most the number of trials"
        hint = "Give the count of events, and trials= their total."
        require(y <= known.get("trials", 1), y, index, claim, hint)

    def support(self, values: Values) -> Bounds:
        """The least and the greatest possible count: 0 and the number of trials."""
        return 0.0, values.get("trials", 1)

    def _probability(self, eta: Any) -> dict[str, Any]:
        """PyMC's argument for the chance of an event: ``logit_p`` or ``p``, by the link."""
        if self.link == "logit":
            return {"logit_p": eta}
        return {"p": links.symbolic_inverse(self.link, eta)}

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.Binomial`` and its keyword arguments: the trials and the chance of an event."""
        import pymc as pm

        return pm.Binomial, {"n": values["trials"], **self._probability(values[ETA])}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The binomial log probability of y events among the trials."""
        eta = values[ETA]
        trials = values["trials"]
        events = y * links.log_outcome(self.link, eta, True)
        others = (trials - y) * links.log_outcome(self.link, eta, False)
        return events + others + log_choose(trials, y)

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        """The binomial P(Y <= y), directly from the incomplete beta function."""
        # Residuals take this for every row and draw, and `log_tail` costs over twice as much.
        rest = values["trials"] - y
        q = np.exp(links.log_outcome(self.link, values[ETA], False))
        return np.where(y < 0, 0.0, np.where(rest <= 0, 1.0, special.betainc(rest, y + 1, q)))

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), by the incomplete beta function."""
        eta = values[ETA]
        rest = values["trials"] - y
        t = links.log_outcome(self.link, eta, True) - links.log_outcome(self.link, eta, False)
        return tails.log_betainc(y + 1, rest, t) if upper else tails.log_betainc(rest, y + 1, -t)

    def stein_kernel(self, y: Any, values: Values) -> Any:
        """Stein's kernel, p (trials - y), from which a truncated mean is computed."""
        return self.mu(values) * (values["trials"] - y)

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random binomial counts of events, as floats in the shape of eta."""
        trials = np.asarray(values["trials"], dtype=np.int64)
        return rng.binomial(trials, self.mu(values)).astype(float)

    def moments(self, values: Values) -> MeanAndVariance:
        """The mean n p and the variance n p (1 - p) of the count of events in n trials."""
        p = self.mu(values)
        trials = values.get("trials", 1)
        return trials * p, trials * p * (1 - p)


class Bernoulli(Binomial):
    """y ~ Bernoulli(p)."""

    name = "bernoulli"
    requires = None
    equation = "Bernoulli(p)"
    # Any model with an intercept matches the overall rate; the fifths test its shape.
    statistics = ("mean", "mean_lowest_fifth", "mean_middle_fifth", "mean_highest_fifth")
    domain = domains.BINARY
    boundable = False
    cdf = Boundable.cdf  # From its own `log_tail`.

    @property
    def regression(self) -> str:
        """What the regression is called: "logistic" under the logit link, else "bernoulli"."""
        return "logistic" if self.link == "logit" else self.name

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.Bernoulli`` and its keyword argument, the chance of an event or its logit."""
        import pymc as pm

        return pm.Bernoulli, self._probability(values[ETA])

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The log probability of a 0/1 outcome: log p where y is 1, else log(1 - p)."""
        return links.log_outcome(self.link, values[ETA], y > 0)

    def reciprocal_pdf(self, y: Any, values: Values) -> tuple[np.ndarray, Any]:
        """Under the logit link, 1 / p(y) is 1 plus the odds against y, and needs no logarithm."""
        if self.link != "logit":
            return super().reciprocal_pdf(y, values)
        odds = values[ETA] * np.where(y > 0, -1.0, 1.0)
        return np.add(np.exp(odds, out=odds), 1, out=odds), 0.0

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > 0) = log p if ``upper``, else log P(Y = 0); y is taken to be 0."""
        return links.log_outcome(self.link, values[ETA], upper)

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random 0/1 outcomes, as floats in the shape of eta."""
        with np.errstate(over="ignore"):  # Six digits of p are enough, in a quarter of the time.
            p = links.inverse(self.link, np.asarray(values[ETA], np.float32))
        return (rng.random(p.shape) < p).astype(float)
