"""Missing values in a table that is read a partition at a time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data import table


class GapCounts(NamedTuple):
    """The rows seen, those without gaps, and those of them that have some weight.

    ``gaps`` counts the missing values in each of ``names``, and ``first`` labels their first rows.
    """

    names: Sequence[str]
    rows: int
    complete: int
    usable: int
    gaps: np.ndarray
    first: list[Any]

    @classmethod
    def merge(cls, parts: Sequence[GapCounts]) -> GapCounts:
        """Add up counts, which come in the order of the rows."""
        names, rows, complete, usable, gaps, first = zip(*parts, strict=True)
        labels = [label for part in first for label in part][:5]
        return cls(names[0], sum(rows), sum(complete), sum(usable), np.sum(gaps, axis=0), labels)

    def _counts(self) -> str:
        pairs = zip(self.names, self.gaps, strict=True)
        return ", ".join(f"{name!r} ({count:,})" for name, count in pairs if count)

    def check(self, missing: str, *, new: bool) -> None:
        """Refuse what `learning.usable` would on the whole table."""
        counts = self._counts()
        if counts and missing == "raise":
            remedy = "Fill or drop those rows first" if new else 'Fill them, or pass missing="drop"'
            raise BayesRegError(
                f"Missing values in {counts}, first at rows {listing(self.first)}. {remedy}."
            )
        if not self.complete:
            raise BayesRegError(f"No rows are left after dropping those with gaps in {counts}.")
        if not self.usable:
            raise BayesRegError("Every weight is zero, so no rows are left.")

    def announce(self) -> None:
        """Say how many rows were dropped."""
        if gone := self.rows - self.complete:
            counts = self._counts()
            warn(f"Dropped {gone:,} of {self.rows:,} rows with gaps in {counts}.", DataWarning)


def complete(
    part: pd.DataFrame, names: Sequence[str], labels: Collection[str]
) -> tuple[pd.DataFrame, GapCounts]:
    """The rows that have no gap in ``names``. The columns ``labels`` may hold dates."""
    part = table.dates_as_text(part, labels)
    # Columns that are plain already are not copied: a partition is read once and never changed.
    others = table.select(part, [name for name in names if part[name].dtype != np.float64])
    columns = {name: (others if name in others else part)[name].array for name in names}
    frame = pd.DataFrame(columns, index=part.index, copy=False)
    count, by_column, first = len(frame), np.zeros(len(names), dtype=int), []
    if any(column.isna().any() for column in columns.values()):
        gaps = frame.isna().to_numpy()
        bad = gaps.any(axis=1)
        frame, by_column, first = frame[~bad], gaps.sum(axis=0), list(frame.index[bad][:5])
    return frame, GapCounts(names, count, len(frame), len(frame), by_column, first)
