"""What every row source offers, and those that need no workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg.base import threads
from bayesreg.base.errors import BayesRegError
from bayesreg.data.missing_values import complete_rows
from bayesreg.data.moments import Moments
from bayesreg.data.rows import Rows
from bayesreg.data.table import select
from bayesreg.model.families import BaseFamily
from bayesreg.model.sources.reader import Reader

_PIECE = 16_384
# Gives a direction in which the likelihood of some rows never falls, if there is one.
type DirectionFinder = Callable[[BaseFamily, Rows], np.ndarray | None]


class RowSource:
    """Rows, wherever they are. Functions passed to it may be sent to other processes.

    ``rows`` are all of them if they are at hand, and ``moments`` summarise training rows. Rows that
    are ``out_of_core`` allow few passes. ``dropped`` counts rows left out in training.
    """

    rows: Rows | None = None
    moments: Moments | None = None
    out_of_core = False
    dropped = 0
    reader: Reader  # Only a source that came from a table has one.

    def reduce[T](self, label: str, each: Callable[[Rows], T], merge: Callable[[list[T]], T]) -> T:
        """Apply ``each`` to the rows in chunks, and ``merge`` the results in their order.

        ``label`` names the pass in the line of progress, for a source whose passes are slow.
        """
        parts = threads.parallel_map(each, self.all_rows().pieces(_PIECE))
        return merge(parts) if len(parts) > 1 else parts[0]

    def map(self, each: Callable[[Rows], Any], empty: Callable[[], Any]) -> Any:
        """Apply ``each`` to the rows, to get a table with a result for every row.

        A source on disk returns a lazy table, for whose header ``empty`` makes one with no rows.
        """
        return each(self.all_rows())

    def map_reduce[T](
        self,
        label: str,
        each: Callable[[Rows], tuple[Any, T]],
        merge: Callable[[list[T]], T],
        empty: Callable[[], Any],
    ) -> tuple[Any, T, int]:
        """Apply ``each``, which gives a table by row and a summary; add the number of rows."""
        rows = self.all_rows()
        return *each(rows), len(rows)

    def sample(self, *columns: Any, option: str = "by") -> InMemory:
        """All rows if they are at hand; otherwise a random subsample, which a warning states.

        It includes ``columns`` from outside the model, which the user passed as ``option``.
        """
        raise self.refusal()

    def sample_rows(self) -> Rows:
        """The encoded rows, or a subsample if on disk: for starting values and scales."""
        return self.all_rows()

    def all_rows(self) -> Rows:
        """``rows``, or an error that says why they are not at hand."""
        if self.rows is None:
            raise self.refusal()
        return self.rows

    def separation_rows(self, find_direction: DirectionFinder) -> Rows | None:
        """Rows on which to test for complete separation of the outcomes; None if unknown.

        They are separated if and only if the whole table is. In memory, they are all the rows.
        """
        return self.rows

    def offers(self, column: str) -> bool:
        """Whether the table has this column, even if the model does not use it."""
        sample = self.sample()
        return column in sample.frame or column in sample.table

    def refusal(self) -> BayesRegError:
        """The error for work that needs rows which are not at hand."""
        return BayesRegError(
            "This needs the training rows, which were not saved with this fit. Summaries, "
            "predictions, and checks and scores on data that you pass still work."
        )


@dataclass(frozen=True, eq=False)
class NotSaved(RowSource):
    """The training rows of a fit that was saved without them."""

    dropped: int = 0


@dataclass(frozen=True, eq=False)
class StandIn(RowSource):
    """Encoded rows that take the place of the training rows during a search."""

    rows: Rows
    moments: Moments


@dataclass(frozen=True, eq=False)
class InMemory(RowSource):
    """``frame`` has the model's columns on the rows in use; ``encoded`` spares encoding them.

    ``original`` is the table as it came, so that checks can use its other columns. It is not saved.
    """

    reader: Reader
    frame: pd.DataFrame
    original: pd.DataFrame | None = None
    dropped: int = 0
    encoded: Rows | None = None

    @classmethod
    def open(cls, reader: Reader, data: Any) -> Self:
        """Rows other than the training ones. A missing value is an error, never dropped."""
        table = reader.recipe.table(data, response=reader.response)
        return cls(reader, complete_rows(reader.select(table), "raise", new=True), table)

    @cached_property
    def rows(self) -> Rows:  # type: ignore[override]
        """The frame, encoded and checked."""
        return self.reader.encode(self.frame) if self.encoded is None else self.encoded

    @cached_property
    def moments(self) -> Moments:  # type: ignore[override]
        """The means, sds and cross-products of the design and the response."""
        with np.errstate(over="ignore", invalid="ignore"):
            return Moments.of(self.rows)

    def sample(self, *columns: Any, option: str = "by") -> InMemory:
        """All the rows."""
        return self

    @property
    def table(self) -> pd.DataFrame:
        """The rows of ``frame``, with the columns outside the model too if those are known."""
        whole = self.original
        frame = self.frame
        if whole is None or len(whole) == len(frame):
            return frame if whole is None else whole
        if whole.index.is_unique:
            return whole.loc[frame.index]
        kept = whole[list(frame)].notna().all(axis=1).to_numpy()
        return whole[kept] if kept.sum() == len(frame) else frame

    def column(self, name: str) -> pd.Series:
        """Any column of the table, which must have no missing value on the rows in use."""
        table = self.frame if name in self.frame else self.table
        return complete_rows(select(table, [name]), "raise", new=True)[name]
