"""Find out whether the outcomes of a whole table are separated, from a few of its rows.

If some rows have a finite MLE, so has the table; the subsample nearly always shows that. Otherwise
a pass fetches the rows that speak most against the direction in which the subsample is separated,
and the question is asked again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data import subsets
from bayesreg.data.moments import Moments, norms
from bayesreg.data.rows import Rows
from bayesreg.data.subsets import Reservoir
from bayesreg.model.families import BaseFamily
from bayesreg.model.sources.base import DirectionFinder, InMemory

_ROUNDS = 6
_ROUNDING = 1e-6


def _margins(family: BaseFamily, direction: np.ndarray, rows: Rows) -> np.ndarray:
    """Each row's margin along a candidate separating ``direction`` of the coefficients.

    It is negative for a row on the wrong side, whose likelihood falls in the end along it.
    """
    step = rows.x @ direction
    y = rows.response
    most = family.support(rows.known)[1]
    return np.minimum(np.where(y > 0, step, np.inf), np.where(y < most, -step, np.inf))


def _rank_gains(directions: np.ndarray, rows: Rows) -> np.ndarray:
    """A sort key that is lowest for the rows that would best restore a sample's full rank.

    It is minus each row's largest projection on ``directions``, the sample's null space.
    """
    return -np.abs(rows.x @ directions.T).max(axis=1)


def search(
    sample: InMemory, whole: Moments, scan: Callable[..., Any], find_direction: DirectionFinder
) -> Rows | None:
    """Find a few rows whose outcomes are separated if and only if the whole table's are.

    ``whole`` summarises the table, and ``scan`` makes a pass over it. None if a few passes leave
    the question open.
    """
    reader = sample.reader
    frame = sample.frame
    rows = sample.rows
    if not reader.family.separable():
        return None
    if len(rows) == whole.rows:
        return rows

    def lowest_rows(
        key: Callable[[Rows], np.ndarray], part: pd.DataFrame, number: int
    ) -> Reservoir:
        """The rows of a partition with the lowest ``key``."""
        keys = [key(reader.encode(piece)) for piece in reader.pieces(part)]
        return Reservoir.of(np.concatenate(keys), part)

    for _ in range(_ROUNDS):
        moments = Moments.of(rows)
        direction = None
        if len(moments.null) > len(whole.null):
            key = partial(_rank_gains, moments.null / norms(moments.r[:-1, :-1]))
        elif (direction := find_direction(reader.family, rows)) is None:
            return rows
        else:
            key = partial(_margins, reader.family, direction)
        lowest, _ = scan(partial(lowest_rows, key), Reservoir.merge)
        if direction is not None:
            # Newton's step is only nearly such a direction, so allow what the known rows show.
            allowed = min(key(rows).min(), 0) - _ROUNDING * np.abs(rows.x @ direction).max()
            if lowest.keys.min() >= allowed:
                return rows
        frame = subsets.concat([frame, lowest.frame])
        rows = reader.recipe.encode(frame)
    return None
