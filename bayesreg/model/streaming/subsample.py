"""Random subsamples: for checks and plots, and as a cheap stand-in for the whole likelihood."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import DataWarning, warn
from bayesreg.data.rows import Rows
from bayesreg.model import likelihood
from bayesreg.model.families import Likelihood
from bayesreg.model.priors.layout import Layout
from bayesreg.model.streaming import frames
from bayesreg.model.streaming.frames import Least, Tally
from bayesreg.model.streaming.partitions import Partitions
from bayesreg.model.streaming.rows import DaskRows, Reader

_RARE = 200


def announce(size: int, total: int) -> None:
    """Say that a result rests on a subsample, if it does."""
    if size < total:
        warn(f"This uses a random {size:,} of the Dask table's {total:,} rows.", DataWarning)


def _draw(
    names: Sequence[str], training: Reader | None, part: pd.DataFrame, number: int
) -> tuple[Tally, list[Least]] | None:
    if training is not None:
        part = training.keep(part)
    if not len(part):
        return None
    # A sample is encoded later, which refuses a date where a number is needed.
    frame, tally = frames.usable(part, names, None, names)
    return tally, [Least.at_random(frame, number)] if len(frame) else []


def _merge(parts: list[tuple[Tally, list[Least]]]) -> tuple[Tally, list[Least]]:
    samples = [sample for _, found in parts for sample in found]
    return Tally.merge([tally for tally, _ in parts]), [Least.merge(samples)] if samples else []


def draw(table: Any, names: Sequence[str], training: Reader | None = None) -> pd.DataFrame:
    """A stated random sample of some columns, in one pass; a gap anywhere is an error.

    With ``training``, it is taken from the rows that this reader uses.
    """
    names = list(dict.fromkeys(names))
    each = partial(_draw, names, training)
    tally, samples = Partitions.of(table, names).reduce("Drawing a subsample", each, _merge)
    tally.check(names, "raise", left=True, new=True)
    announce(len(samples[0].frame), tally.rows)
    return samples[0].frame


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """The subsample's likelihood, whose mode is where the Newton passes start.

    A rare level has too few rows here to be trusted, so a ridge holds it near ``centre``.
    """

    family: Likelihood
    rows: Rows
    centre: np.ndarray
    precision: np.ndarray

    @classmethod
    def of(cls, stream: DaskRows, centre: np.ndarray, spread: float) -> Rehearsal:
        """``spread`` is the size of a large effect on the link scale."""
        rows, moments, precision = stream.sample_rows, stream.moments, np.zeros(len(centre))
        rare = (np.count_nonzero(rows.x, axis=0) < _RARE) & (len(rows) < moments.rows)
        precision[: len(rare)] = rare * ((moments.high - moments.low)[:-1] / spread) ** 2
        return cls(stream.reader.family, rows, centre, precision)

    def curvature(
        self, layout: Layout, theta: np.ndarray, basis: np.ndarray
    ) -> likelihood.Curvature:
        """As `DaskRows.curvature`, with no pass."""
        found = likelihood.row_curvature(self.family, layout, self.rows, theta, basis)
        pull = self.precision * (self.centre - theta)
        return likelihood.Curvature(
            found.value - pull @ (self.centre - theta) / 2,
            found.gradient + pull,
            found.information + (basis.T * self.precision) @ basis,
        )
