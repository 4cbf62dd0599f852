"""Rows that stay in a Dask table: each step is a pass over its partitions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base import threads
from bayesreg.base.errors import BayesRegError, DataWarning, warn
from bayesreg.data import missing_values
from bayesreg.data.missing_values import MissingCounts
from bayesreg.data.moments import Moments
from bayesreg.data.partitions import SAMPLE_ADVICE, Partitions, header, transform
from bayesreg.data.rows import Rows
from bayesreg.data.subsets import Reservoir
from bayesreg.model.sources import separation
from bayesreg.model.sources.base import DirectionFinder, InMemory, RowSource
from bayesreg.model.sources.reader import Reader


def _warn_of_subsample(size: int, total: int) -> None:
    """Warn that a result rests on ``size`` of a table's ``total`` rows, unless that is all."""
    if size < total:
        warn(f"This uses a random {size:,} of the Dask table's {total:,} rows.", DataWarning)


def _ignoring_overflow(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call ``function`` on one core, with NumPy's floating-point warnings off."""
    # Newton's method may try a point at which the likelihood overflows; it then steps back.
    with np.errstate(all="ignore"):
        return threads.on_one_core(function, *arguments)


@dataclass(frozen=True, eq=False)
class Subsample(InMemory):
    """A simple random sample that holds this ``share`` of a table's rows."""

    share: float = 1.0

    @classmethod
    def of(cls, reader: Reader, frame: pd.DataFrame, total: int) -> Subsample:
        """The subsample of the rows in ``frame``, which were drawn out of ``total``."""
        return replace(cls.open(reader, frame), share=len(frame) / total)


@dataclass(frozen=True, eq=False)
class Partitioned(RowSource):
    """New rows in a Dask table. A missing value anywhere is an error."""

    reader: Reader
    table: Any
    out_of_core = True

    def _row_filter(self) -> Callable[[pd.DataFrame], pd.DataFrame]:
        """The function that picks a partition's rows in use.

        It must not hold the table, as it is sent to the workers.
        """
        return lambda part: part

    def _scan(self, label: str, each: Any, merge: Any) -> Any:
        """One pass: ``each`` of every partition's usable rows, merged, and counts of the rows."""
        partitions = Partitions.of(self.table, self.reader.columns)
        return partitions.scan(label, self.reader.usable, each, merge, new=True)

    def _reduce[T](
        self, label: str, each: Callable[[Rows], T], merge: Callable[[list[T]], T]
    ) -> tuple[T, MissingCounts]:
        """Apply ``each`` to every partition's encoded rows and merge; also count the rows."""
        reader = self.reader

        def by_pieces(frame: pd.DataFrame, number: int) -> T:
            """``each`` of one partition, encoded a piece at a time."""
            return merge([each(reader.encode(piece)) for piece in reader.pieces(frame)])

        return self._scan(
            label, partial(_ignoring_overflow, by_pieces), partial(_ignoring_overflow, merge)
        )

    def reduce[T](self, label: str, each: Callable[[Rows], T], merge: Callable[[list[T]], T]) -> T:
        """One pass over the partitions: ``each`` of some rows at a time, merged in order."""
        return self._reduce(label, each, merge)[0]

    def map(self, each: Callable[[Rows], Any], empty: Callable[[], Any]) -> Any:
        """A lazy Dask table of what ``each`` gives row by row; ``empty`` gives its header."""
        reader = self.reader
        kept = self._row_filter()

        def by_pieces(part: pd.DataFrame) -> Any:
            """The table of one partition, encoded a piece at a time; None if it has no rows."""
            tables = [
                each(InMemory.open(reader, piece).rows) for piece in reader.pieces(kept(part))
            ]
            return pd.concat(tables) if tables else None

        return transform(self.table, by_pieces, empty())

    def map_reduce[T](
        self,
        label: str,
        each: Callable[[Rows], tuple[Any, T]],
        merge: Callable[[list[T]], T],
        empty: Callable[[], Any],
    ) -> tuple[Any, T, int]:
        """Apply ``each``, which gives a table by row and a summary; add the number of rows.

        The summary takes one pass now. The table is lazy, and takes another if it is computed.
        """
        merged, counts = self._reduce(label, lambda rows: each(rows)[1], merge)
        return self.map(lambda rows: each(rows)[0], empty), merged, counts.complete

    def _sample(self, columns: Sequence[str]) -> InMemory:
        """A simple random sample of the rows, which includes these extra ``columns``."""
        names = list(dict.fromkeys([*self.reader.columns, *columns]))
        kept = self._row_filter()
        prepare = self.reader.recipe.observation.prepare
        reservoir, counts = Partitions.of(self.table, names).scan(
            "Drawing a subsample",
            # A sample is encoded later, which refuses a date where a number is needed.
            lambda part: missing_values.complete(prepare(kept(part)), names, names),
            Reservoir.at_random,
            Reservoir.merge,
            new=True,
        )
        _warn_of_subsample(len(reservoir.frame), counts.rows)
        return Subsample.of(self.reader, reservoir.frame, counts.rows)

    def sample(self, *columns: Any, option: str = "by") -> InMemory:
        """A random subsample in memory, with the extra ``columns`` passed as ``option``."""
        names = [name for name in columns if name is not None]
        if odd := [type(name).__name__ for name in names if not isinstance(name, str)]:
            raise BayesRegError(f"With a Dask table, {option}= must name a column; got {odd[0]}.")
        return self._sample(names)

    def offers(self, column: str) -> bool:
        """Whether the table has this column."""
        return column in header(self.table)

    def refusal(self) -> BayesRegError:
        """The error for work that needs every row in memory."""
        return BayesRegError(
            f"This needs every training row in memory, and they are in a Dask table. Score "
            f"held-out rows with test_log_likelihood, or fit a sample: {SAMPLE_ADVICE}."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedTraining(Partitioned):
    """Training rows, less those dropped, with their summaries and a random ``subsample``.

    ``partitions`` are the columns that the model uses. ``cache`` keeps results that took passes.
    """

    partitions: Partitions
    moments: Moments
    subsample: InMemory
    dropped: int
    cache: dict[str, Any] = field(default_factory=dict)

    def _row_filter(self) -> Callable[[pd.DataFrame], pd.DataFrame]:
        """The function that leaves out the rows that training dropped."""
        return self.reader.keep

    def _scan(self, label: str, each: Any, merge: Any) -> Any:
        """One pass over the training rows, without those that were dropped."""
        return self.partitions.scan(label, self.reader.usable, each, merge, missing="drop")

    def _reduce(self, label: str, each: Any, merge: Any) -> Any:
        """Apply ``each`` to the rows and merge; refuse a table whose row count has changed."""
        merged, counts = super()._reduce(label, each, merge)
        if counts.usable != self.moments.rows:
            raise BayesRegError(
                f"The table had {self.moments.rows:,} usable rows when the model was built, and "
                f"now has {counts.usable:,}. Every pass must see the same rows: build the model "
                f"again, and give any random step in the table a fixed random_state."
            )
        return merged, counts

    def _sample(self, columns: Sequence[str]) -> InMemory:
        """The subsample from training if it has these ``columns``, or else a new one."""
        frame = self.subsample.frame
        if not set(columns) <= set(frame):
            return super()._sample(columns)
        _warn_of_subsample(len(frame), self.moments.rows)
        return Subsample.of(self.reader, frame, self.moments.rows) if columns else self.subsample

    def sample_rows(self) -> Rows:
        """The rows of the subsample that training drew, with no warning."""
        return self.subsample.rows

    def separation_rows(self, find_direction: DirectionFinder) -> Rows | None:
        """A few rows whose outcomes are separated if and only if the table's are; cached."""
        if "separation" not in self.cache:
            scan = partial(self._scan, "Checking separation")
            self.cache["separation"] = separation.search(
                self.subsample, self.moments, scan, find_direction
            )
        return self.cache["separation"]
