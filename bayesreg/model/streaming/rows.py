"""`DaskRows`: training rows that stay on the workers, and the passes that a fit makes over them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data.moments import Moments
from bayesreg.data.rows import Rows
from bayesreg.model import likelihood
from bayesreg.model.families import Likelihood
from bayesreg.model.priors.layout import Layout
from bayesreg.model.recipe import Recipe
from bayesreg.model.streaming import frames
from bayesreg.model.streaming.frames import Tally
from bayesreg.model.streaming.partitions import Partitions, header


@dataclass(frozen=True, eq=False)
class Reader:
    """All that a worker needs to turn its partition into `Rows`."""

    recipe: Recipe
    family: Likelihood
    columns: Sequence[str]

    @classmethod
    def of(cls, recipe: Recipe, family: Likelihood, table: Any) -> Reader:
        """A reader of rows with their response; refuses a table that lacks a column."""
        return cls(recipe, family, list(recipe.select(header(table), response=True).columns))

    def usable(self, part: pd.DataFrame) -> tuple[pd.DataFrame, Tally]:
        """See `frames.usable`."""
        return frames.usable(part, self.columns, self.recipe.weights, self.recipe.label_columns)

    def keep(self, part: pd.DataFrame) -> pd.DataFrame:
        """The usable rows of a partition as they came, with any other columns."""
        return part.iloc[self.usable(part.reset_index(drop=True))[0].index]

    def encode(self, frame: pd.DataFrame) -> Iterator[Rows]:
        """Encode and check usable rows, a piece at a time."""
        for piece in frames.pieces(frame, len(self.recipe.design.names)):
            rows = self.recipe.encode(piece)
            self.family.check(rows.response, rows.known, rows.index, self.recipe.response.text)
            yield rows


def _add(parts: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    with np.errstate(all="ignore"):
        return tuple(sum(same) for same in zip(*parts, strict=True))


def _total(
    reader: Reader, function: Callable[[Rows], tuple[Any, ...]], part: pd.DataFrame, number: int
) -> tuple[Any, ...] | None:
    # Newton's method may try a point at which the likelihood overflows; it then steps back.
    with np.errstate(all="ignore"):
        found = [(len(rows), *function(rows)) for rows in reader.encode(reader.usable(part)[0])]
    return _add(found) if found else None


def _score(family: Likelihood, layout: Layout, theta: np.ndarray, rows: Rows) -> tuple[np.ndarray]:
    from bayesreg.inference.engine import batches

    return (batches.log_likelihood(family, layout, rows, theta),)


@dataclass(frozen=True, eq=False)
class DaskRows:
    """A Dask table with its summaries, and a random ``sample`` of its usable rows.

    ``partitions`` are the columns that the model uses. ``known`` keeps results that took passes.
    """

    table: Any
    partitions: Partitions
    reader: Reader
    moments: Moments
    sample: pd.DataFrame
    dropped: int
    progress: bool | None = None
    known: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def sample_rows(self) -> Rows:
        """The sample, encoded."""
        return self.reader.recipe.encode(self.sample)

    def _sum(self, label: str, function: Callable[[Rows], tuple[Any, ...]]) -> list[Any]:
        each = partial(_total, self.reader, function)
        count, *found = self.partitions.reduce(label, each, _add, self.progress)
        if count != self.moments.rows:
            raise BayesRegError(
                f"The table had {self.moments.rows:,} usable rows when the model was built, and "
                f"now has {count:,}. Every pass must see the same rows: build the model again, "
                f"and give any random step in the table a fixed random_state."
            )
        return found

    def curvature(
        self, layout: Layout, theta: np.ndarray, basis: np.ndarray
    ) -> likelihood.Curvature:
        """`likelihood.row_curvature` over all rows, in one pass."""
        each = partial(
            likelihood.row_curvature, self.reader.family, layout, theta=theta, basis=basis
        )
        return likelihood.Curvature(*self._sum("Newton's method", each))

    def log_likelihood(self, layout: Layout, theta: np.ndarray) -> np.ndarray:
        """The log-likelihood of all rows under each row of ``theta``, in one pass."""
        label = f"Scoring {len(theta):,} draws"
        return self._sum(label, partial(_score, self.reader.family, layout, theta))[0]
