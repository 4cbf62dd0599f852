"""Binary outcomes, one at a time or counted over trials."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.base import limits
from bayesreg.data.table import require
from bayesreg.model.families import links, saddle
from bayesreg.model.families.base import Aux, Derivatives, Likelihood, require_counts


class Binomial(Likelihood):
    """y ~ Binomial(trials, p)."""

    name = "binomial"
    links = ("logit", "probit", "cloglog")
    given: str | None = "trials"
    equation = "Binomial(trials, p)"
    statistics: tuple[str, ...] = ("mean", "sd", "zeros", "max")
    discrete = True
    log_concave = True
    most_events = limits.INFORMATION

    @property
    def kernel(self) -> str:
        return f"binomial_{self.link}"

    def check(self, y: np.ndarray, given: Any, index: pd.Index, name: str) -> None:
        require_counts(y, index, name, self.name)
        claim = f"The response {name!r} must be at most the number of trials"
        require(y <= given, y, index, claim, "Give the count of events, and trials= their total.")

    def _probability(self, eta: Any) -> dict[str, Any]:
        if self.link == "logit":
            return {"logit_p": eta}
        return {"p": links.symbolic_inverse(self.link, eta)}

    def distribution(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Binomial, {"n": given, **self._probability(eta)}

    def logpdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        events = y * links.log_outcome(self.link, eta, True)
        others = (given - y) * links.log_outcome(self.link, eta, False)
        return events + others + self.constant(y, given)

    def constant(self, y: Any, given: Any) -> Any:
        if given is None:
            return np.zeros_like(y)
        # The log of the binomial coefficient, whose three log factorials would cancel.
        few, many = np.minimum(y, given - y), np.maximum(np.maximum(y, given - y), 1.0)
        entropy = special.xlog1py(few, many / np.maximum(few, 1.0)) + many * np.log1p(few / many)
        return entropy + saddle.peak(y) + saddle.peak(given - y) - saddle.peak(given)

    def derivatives(self, y: Any, eta: Any, aux: Aux, given: Any) -> Derivatives:
        rest = (1 if given is None else given) - y
        up, bend_up = links.outcome_derivatives(self.link, eta, True)
        down, bend_down = links.outcome_derivatives(self.link, eta, False)
        return [y * up + rest * down], [[y * bend_up + rest * bend_down]]

    def cdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        rest, q = (
            (1 if given is None else given) - y,
            np.exp(links.log_outcome(self.link, eta, False)),
        )
        return np.where(y < 0, 0.0, np.where(rest <= 0, 1.0, special.betainc(rest, y + 1, q)))

    def sf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        rest, p = (1 if given is None else given) - y, self.mean(eta)
        return np.where(y < 0, 1.0, np.where(rest <= 0, 0.0, special.betainc(y + 1, rest, p)))

    def simulate(self, rng: np.random.Generator, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return rng.binomial(np.asarray(given, dtype=np.int64), self.mean(eta)).astype(float)

    def moments(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, Any]:
        p, trials = self.mean(eta), 1 if given is None else given
        return trials * p, trials * p * (1 - p)


class Bernoulli(Binomial):
    """y ~ Bernoulli(p)."""

    name = "bernoulli"
    given = None
    equation = "Bernoulli(p)"
    # Any model with an intercept matches the overall rate; the fifths test its shape.
    statistics = ("mean", "mean_lowest_fifth", "mean_middle_fifth", "mean_highest_fifth")
    labelled = True

    @property
    def kernel(self) -> str:
        return "bernoulli_logit" if self.link == "logit" else super().kernel

    def check(self, y: np.ndarray, given: Any, index: pd.Index, name: str) -> None:
        """Nothing to check: the response coding gives only 0 and 1."""

    def distribution(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Bernoulli, self._probability(eta)

    def logpdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return links.log_outcome(self.link, eta, y > 0)

    def simulate(self, rng: np.random.Generator, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return (rng.random(np.shape(eta)) < self.mean(eta)).astype(float)
