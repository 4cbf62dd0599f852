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
from bayesreg.data.missing_values import GapCounts
from bayesreg.data.moments import Moments
from bayesreg.data.partitions import SAMPLE_ADVICE, Partitions, header, transform
from bayesreg.data.rows import Rows
from bayesreg.data.subsets import Reservoir
from bayesreg.model.sources import separation
from bayesreg.model.sources.base import Escape, InMemory, RowSource
from bayesreg.model.sources.reader import Reader


def _announce(size: int, total: int) -> None:
    if size < total:
        warn(f"This uses a random {size:,} of the Dask table's {total:,} rows.", DataWarning)


def _quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    # Newton's method may try a point at which the likelihood overflows; it then steps back.
    with np.errstate(all="ignore"):
        return threads.on_one_core(function, *arguments)


@dataclass(frozen=True, eq=False)
class Subsample(InMemory):
    """A simple random sample that holds this ``share`` of a table's rows."""

    share: float = 1.0

    @classmethod
    def of(cls, reader: Reader, frame: pd.DataFrame, total: int) -> Subsample:
        """From the rows that were drawn out of ``total``."""
        rows = InMemory.open(reader, frame)
        return cls(reader, rows.frame, rows.original, share=len(frame) / total)


@dataclass(frozen=True, eq=False)
class Partitioned(RowSource):
    """New rows in a Dask table. A gap anywhere is an error."""

    reader: Reader
    table: Any
    out_of_core = True

    def _kept(self) -> Callable[[pd.DataFrame], pd.DataFrame]:
        """What picks a partition's rows in use. It must not hold the table, as it is sent off."""
        return lambda part: part

    def _scan(self, label: str, each: Any, merge: Any, progress: bool | None) -> Any:
        partitions = Partitions.of(self.table, self.reader.columns)
        return partitions.scan(label, self.reader.usable, each, merge, progress, new=True)

    def _reduce[T](
        self,
        label: str,
        each: Callable[[Rows], T],
        merge: Callable[[list[T]], T],
        progress: bool | None = None,
    ) -> tuple[T, GapCounts]:
        reader = self.reader

        def by_pieces(frame: pd.DataFrame, number: int) -> T:
            return merge([each(reader.encode(piece)) for piece in reader.pieces(frame)])

        return self._scan(label, partial(_quietly, by_pieces), partial(_quietly, merge), progress)

    def reduce[T](self, label: str, each: Callable[[Rows], T], merge: Callable[[list[T]], T]) -> T:
        """See `RowSource.reduce`."""
        return self._reduce(label, each, merge)[0]

    def map(self, each: Callable[[Rows], Any], empty: Callable[[], Any]) -> Any:
        """See `RowSource.map`."""
        reader, kept = self.reader, self._kept()

        def by_pieces(part: pd.DataFrame) -> Any:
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
        """One pass now, and another if the lazy table is computed."""
        merged, counts = self._reduce(label, lambda rows: each(rows)[1], merge)
        return self.map(lambda rows: each(rows)[0], empty), merged, counts.complete

    def _draw(self, columns: Sequence[str]) -> Subsample:
        names, kept = list(dict.fromkeys([*self.reader.columns, *columns])), self._kept()
        prepare = self.reader.recipe.observation.prepare
        reservoir, counts = Partitions.of(self.table, names).scan(
            "Drawing a subsample",
            # A sample is encoded later, which refuses a date where a number is needed.
            lambda part: missing_values.complete(prepare(kept(part)), names, names),
            Reservoir.at_random,
            Reservoir.merge,
            new=True,
        )
        _announce(len(reservoir.frame), counts.rows)
        return Subsample.of(self.reader, reservoir.frame, counts.rows)

    def sample(self, *columns: Any, option: str = "by") -> InMemory:
        """See `RowSource.sample`."""
        names = [name for name in columns if name is not None]
        if odd := [type(name).__name__ for name in names if not isinstance(name, str)]:
            raise BayesRegError(f"With a Dask table, {option}= must name a column; got {odd[0]}.")
        return self._sample(names)

    def _sample(self, columns: Sequence[str]) -> InMemory:
        return self._draw(columns)

    def offers(self, column: str) -> bool:
        """See `RowSource.offers`."""
        return column in header(self.table)

    def refusal(self) -> BayesRegError:
        """See `RowSource.refusal`."""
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
    progress: bool | None = None
    cache: dict[str, Any] = field(default_factory=dict)

    def _kept(self) -> Callable[[pd.DataFrame], pd.DataFrame]:
        return self.reader.keep

    def _scan(self, label: str, each: Any, merge: Any, progress: bool | None) -> Any:
        return self.partitions.scan(
            label, self.reader.usable, each, merge, progress, missing="drop"
        )

    def _reduce(self, label: str, each: Any, merge: Any, progress: bool | None = None) -> Any:
        """Also refuses a table that has changed since the model was built."""
        merged, counts = super()._reduce(label, each, merge, self.progress)
        if counts.usable != self.moments.rows:
            raise BayesRegError(
                f"The table had {self.moments.rows:,} usable rows when the model was built, and "
                f"now has {counts.usable:,}. Every pass must see the same rows: build the model "
                f"again, and give any random step in the table a fixed random_state."
            )
        return merged, counts

    def _sample(self, columns: Sequence[str]) -> InMemory:
        frame = self.subsample.frame
        if not set(columns) <= set(frame):
            return super()._sample(columns)
        _announce(len(frame), self.moments.rows)
        return Subsample.of(self.reader, frame, self.moments.rows) if columns else self.subsample

    def sample_rows(self) -> Rows:
        """See `RowSource.sample_rows`."""
        return self.subsample.rows

    def separation_rows(self, escape: Escape) -> Rows | None:
        """A few rows that decide it, which are sought once."""
        if "separation" not in self.cache:
            scan = partial(self._scan, "Checking separation", progress=self.progress)
            self.cache["separation"] = separation.search(self.subsample, self.moments, scan, escape)
        return self.cache["separation"]

    def reporting(self, progress: bool | None) -> RowSource:
        """See `RowSource.reporting`."""
        return replace(self, progress=progress)
