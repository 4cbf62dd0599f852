"""The draws that answer a question, under the labels of its table."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.inference.posterior import Posterior
from bayesreg.posterior import monte_carlo
from bayesreg.posterior.estimates import interval
from bayesreg.posterior.prediction import heavy_tails
from bayesreg.posterior.prediction.tables import Question, crossed


class Answers(NamedTuple):
    """``values`` are draws by the rows of ``index``; ``shape`` is (chains, draws).

    ``estimand`` says in a sentence what they estimate. If they are ``unbounded``, they grow
    exponentially with the sd of some group effects.
    """

    values: np.ndarray
    index: pd.Index
    shape: tuple[int, int]
    new_levels: dict[str, list[str]]
    estimand: str
    unbounded: bool

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        values: np.ndarray,
        axes: list[pd.Index | None],
        new_levels: dict[str, list[str]],
        estimand: str,
        unbounded: bool,
    ) -> Answers:
        """``values`` run over those ``axes`` that exist, over any categories, and over draws."""
        first, *rest = (
            a for a in (*axes, Question("mean").categories(posterior.spec)) if a is not None
        )
        for axis in rest:
            first = crossed(first, axis)
        draws = values.reshape(len(first), -1).T
        return cls(draws, first, posterior.shape, new_levels, estimand, unbounded)

    def draws(self) -> pd.DataFrame:
        """A row per draw."""
        draws = pd.DataFrame(self.values, columns=self.index)
        draws.attrs["estimand"] = self.estimand
        return draws

    def table(self, prob: float) -> pd.DataFrame:
        """Mean, sd and interval, with Monte Carlo errors."""
        with np.errstate(over="ignore", invalid="ignore"):
            table = pd.DataFrame(interval(self.values, prob), self.index)
        table.attrs["estimand"] = self.estimand
        table.attrs |= {"new_levels": self.new_levels} if self.new_levels else {}
        table = monte_carlo.of_means(table, self.values, self.shape)
        return self._steadied(table) if self.unbounded else table

    def _steadied(self, table: pd.DataFrame) -> pd.DataFrame:
        """With robust summaries in the rows whose mean is decided by a few draws."""
        centres, unstable = heavy_tails.centre(self.values.T)
        if not unstable.any():
            return table
        draws, labels = self.values.T[unstable], list(self.index[unstable])
        table.loc[unstable, "mean"] = centres[unstable]
        table.loc[unstable, "sd"] = heavy_tails.robust_sd(draws)
        for label, own in zip(labels, draws, strict=True):
            bounded = own.clip(*np.quantile(own, [0.01, 0.99]))
            table.attrs["mcse"][label] = monte_carlo.error(
                bounded, self.shape, "quantile", prob=0.5
            )
        table.attrs["medians"] = labels
        heavy_tails.announce(labels)
        return table
