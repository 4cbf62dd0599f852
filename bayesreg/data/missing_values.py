"""Missing values in a table, whole or read a partition at a time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, check_choice, listing, warn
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
        """Refuse gaps, unless they may be dropped and some usable row is left."""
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


def _drop(frame: pd.DataFrame, gaps: np.ndarray) -> tuple[pd.DataFrame, GapCounts]:
    bad = gaps.any(axis=1)
    kept, first = frame[~bad], list(frame.index[bad][:5])
    return kept, GapCounts(list(frame), len(frame), len(kept), len(kept), gaps.sum(axis=0), first)


def complete_rows(frame: pd.DataFrame, missing: str, *, new: bool = False) -> pd.DataFrame:
    """Refuse a whole table with no rows or with gaps, or drop the rows that have gaps."""
    check_choice("value of missing=", missing, ("raise", "drop"))
    if not len(frame):
        raise BayesRegError("The table has no rows; expected at least one.")
    if (gaps := frame.isna().to_numpy()).any():
        frame, counts = _drop(frame, gaps)
        counts.check(missing, new=new)
        counts.announce()
    return frame


def complete(
    part: pd.DataFrame, names: Sequence[str], labels: Collection[str]
) -> tuple[pd.DataFrame, GapCounts]:
    """The rows that have no gap in ``names``. The columns ``labels`` may hold dates."""
    part = table.dates_as_text(part, labels)
    # Columns that are plain already are not copied: a partition is read once and never changed.
    others = table.select(part, [name for name in names if part[name].dtype != np.float64])
    columns = {name: (others if name in others else part)[name].array for name in names}
    frame = pd.DataFrame(columns, index=part.index, copy=False)
    if any(column.isna().any() for column in columns.values()):
        return _drop(frame, frame.isna().to_numpy())
    count = len(frame)
    return frame, GapCounts(names, count, count, count, np.zeros(len(names), dtype=int), [])
