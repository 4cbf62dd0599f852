"""The draws that answer a question, under the labels of its table."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.numerics import ess_rhat
from bayesreg.posterior import monte_carlo
from bayesreg.posterior.intervals import Summariser
from bayesreg.posterior.prediction import heavy_tails


class Answers(NamedTuple):
    """``values`` are draws by the rows of ``index``; ``shape`` is (chains, draws).

    ``estimand`` says in a sentence what they estimate. If they are ``unbounded``, they grow
    exponentially with the sd of some group effects. ``attrs`` go into their table, so that it can
    be set out without the fit.
    """

    values: np.ndarray
    index: pd.Index
    shape: tuple[int, int]
    new_levels: dict[str, list[str]]
    estimand: str
    unbounded: bool
    attrs: dict[str, Any]

    def draws(self) -> pd.DataFrame:
        """The draws as a table, with a row for each draw and a column for each answer."""
        draws = pd.DataFrame(self.values, columns=self.index)
        draws.attrs["estimand"] = self.estimand
        return draws

    def table(self, summariser: Summariser) -> pd.DataFrame:
        """Mean, sd and interval, with Monte Carlo errors."""

        def describe(at: np.ndarray) -> dict[str, Any]:
            """The summaries of the answers at these positions."""
            draws = self.values.T[at]
            errors = monte_carlo.of_means(draws.T, self.shape)
            return summariser.columns(draws) | {"mcse": errors}

        with np.errstate(over="ignore", invalid="ignore"):
            columns = ess_rhat.in_blocks(describe, np.arange(len(self.index)))
        errors = columns.pop("mcse").tolist()
        table = pd.DataFrame(columns, self.index)
        table.attrs = {"estimand": self.estimand} | summariser.attrs | self.attrs
        if self.new_levels:
            table.attrs["new_levels"] = self.new_levels
        table.attrs["mcse"] = dict(zip(self.index, errors, strict=True))
        return self._with_robust_rows(table) if self.unbounded else table

    def _with_robust_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Put a median and a robust sd in the rows of ``table`` whose draws are heavy-tailed."""
        centres, unstable, sds = heavy_tails.stable_centre(self.values.T)
        if not unstable.any():
            return table
        draws = self.values.T[unstable]
        labels = list(self.index[unstable])
        table.loc[unstable, "mean"] = centres[unstable]
        table.loc[unstable, "sd"] = sds[unstable]
        for label, own in zip(labels, draws, strict=True):
            bounded = own.clip(*np.quantile(own, [0.01, 0.99]))
            table.attrs["mcse"][label] = monte_carlo.error(
                bounded, self.shape, "quantile", prob=0.5
            )
        table.attrs["medians"] = labels
        heavy_tails.announce(labels)
        return table
