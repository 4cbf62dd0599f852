"""The draws that answer a question, under the labels of its table."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.analysis import monte_carlo
from bayesreg.analysis.estimates import interval
from bayesreg.analysis.predictions import Question, crossed
from bayesreg.inference.posterior import Posterior


class Answers(NamedTuple):
    """``values`` are draws by the rows of ``index``; ``shape`` is (chains, draws)."""

    values: np.ndarray
    index: pd.Index
    shape: tuple[int, int]
    new_levels: dict[str, list[str]]

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        values: np.ndarray,
        axes: list[pd.Index | None],
        new_levels: dict[str, list[str]],
    ) -> Answers:
        """``values`` run over those ``axes`` that exist, over any categories, and over draws."""
        first, *rest = (
            a for a in (*axes, Question("mean").categories(posterior.spec)) if a is not None
        )
        for axis in rest:
            first = crossed(first, axis)
        return cls(values.reshape(len(first), -1).T, first, posterior.shape, new_levels)

    def draws(self) -> pd.DataFrame:
        """A row per draw."""
        return pd.DataFrame(self.values, columns=self.index)

    def table(self, prob: float) -> pd.DataFrame:
        """Mean, sd and interval, with Monte Carlo errors."""
        table = pd.DataFrame(interval(self.values, prob), self.index)
        table.attrs |= {"new_levels": self.new_levels} if self.new_levels else {}
        return monte_carlo.of_means(table, self.values, self.shape)
