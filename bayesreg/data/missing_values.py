"""Missing values in a table, whole or read a partition at a time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, check_choice, listing, warn
from bayesreg.data import table


class MissingCounts(NamedTuple):
    """A tally of the missing values in some rows.

    Of the ``rows`` seen, the ``complete`` ones have no missing value, and the ``usable`` ones also
    have a positive weight. ``absent`` counts the missing values in each column of ``names``, and
    ``first`` holds the labels of the first incomplete rows.
    """

    names: Sequence[str]
    rows: int
    complete: int
    usable: int
    absent: np.ndarray
    first: list[Any]

    @classmethod
    def merge(cls, parts: Sequence[MissingCounts]) -> MissingCounts:
        """Add up the missing-value counts of several partitions, given in the order of the rows."""
        names, rows, complete, usable, absent, first = zip(*parts, strict=True)
        labels = list(chain(*first))[:5]
        return cls(names[0], sum(rows), sum(complete), sum(usable), np.sum(absent, axis=0), labels)

    def _counts_in_words(self) -> str:
        """List the columns that have missing values, each with its count, for a message."""
        pairs = zip(self.names, self.absent, strict=True)
        return ", ".join(f"{name!r} ({count:,})" for name, count in pairs if count)

    def check(self, missing: str, *, new: bool) -> None:
        """Raise for missing values if ``missing`` is "raise", or if no usable row is left.

        ``new`` says that these are not training rows, which changes the advice in the message.
        """
        counts = self._counts_in_words()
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
        """Warn how many rows were dropped for missing values, and in which columns, if any were."""
        if gone := self.rows - self.complete:
            counts = self._counts_in_words()
            warn(f"Dropped {gone:,} of {self.rows:,} rows with gaps in {counts}.", DataWarning)


type Tallied = tuple[pd.DataFrame, MissingCounts]  # The rows kept, and the tally of them all.


def _drop_incomplete(frame: pd.DataFrame) -> Tallied:
    """Drop the rows with a missing value; return the rest, and counts of what was missing."""
    absent = frame.isna().to_numpy(bool)
    bad = absent.any(axis=1)
    kept = frame[~bad] if bad.any() else frame
    by_column = absent[bad].sum(axis=0)
    first = list(frame.index[bad][:5])
    return kept, MissingCounts(list(frame), len(frame), len(kept), len(kept), by_column, first)


def complete_rows(frame: pd.DataFrame, missing: str, *, new: bool = False) -> pd.DataFrame:
    """The complete rows of a table in memory.

    A missing value is an error unless ``missing`` is "drop", which warns instead. So is an empty
    table. ``new`` says that these are not training rows, which changes the advice.
    """
    check_choice("value of missing=", missing, ("raise", "drop"))
    if not len(frame):
        raise BayesRegError("The table has no rows; expected at least one.")
    if frame.isna().to_numpy().any():
        frame, counts = _drop_incomplete(frame)
        counts.check(missing, new=new)
        counts.announce()
    return frame


def complete(part: pd.DataFrame, names: Sequence[str], labels: Collection[str]) -> Tallied:
    """Select the columns ``names`` of a Dask partition, and drop the rows with missing values.

    Returns the rows kept, as floats or categoricals, and the counts of missing values. Dates in the
    columns ``labels``, which only name levels, become text.
    """
    part = table.dates_as_text(part, labels)
    # Columns that are plain already are not copied: a partition is read once and never changed.
    others = table.select(part, [name for name in names if part[name].dtype != np.float64])
    columns = {name: (others if name in others else part)[name].array for name in names}
    return _drop_incomplete(pd.DataFrame(columns, index=part.index, copy=False))
