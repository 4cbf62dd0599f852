"""Find out whether the outcomes of a whole table are separated, from a few of its rows.

If some rows have a finite MLE, so has the table; the subsample nearly always shows that. Otherwise
a pass fetches the rows that speak most against the direction in which the subsample is separated,
and the question is asked again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from bayesreg.data.moments import Moments, norms
from bayesreg.data.rows import Rows
from bayesreg.model.families import Likelihood
from bayesreg.model.streaming import frames
from bayesreg.model.streaming.frames import Least
from bayesreg.model.streaming.rows import DaskRows, Reader

type Escape = Callable[[Likelihood, Rows], np.ndarray | None]

_ROUNDS = 6
_ROUNDING = 1e-6


def _margins(family: Likelihood, direction: np.ndarray, rows: Rows) -> np.ndarray:
    """Negative for a row whose likelihood falls in the end along ``direction``."""
    step, y = rows.x @ direction, rows.response
    most = family.ceiling(rows.known)
    return np.minimum(np.where(y > 0, step, np.inf), np.where(y < most, -step, np.inf))


def _unseen(directions: np.ndarray, rows: Rows) -> np.ndarray:
    """Negative for a row that tells apart what the rows so far could not."""
    return -np.abs(rows.x @ directions.T).max(axis=1)


def _lowest(
    reader: Reader, key: Callable[[Rows], np.ndarray], part: pd.DataFrame, number: int
) -> Least | None:
    frame = reader.usable(part)[0]
    keys = [key(rows) for rows in reader.encode(frame)]
    return Least.of(np.concatenate(keys), frame) if keys else None


def _search(stream: DaskRows, escape: Escape) -> Rows | None:
    reader, frame, rows = stream.reader, stream.sample, stream.sample_rows
    if len(rows) == stream.moments.rows:
        return rows
    for _ in range(_ROUNDS):
        moments, direction = Moments.of(rows), None
        if len(moments.null) > len(stream.moments.null):
            key = partial(_unseen, moments.null / norms(moments.r[:-1, :-1]))
        elif (direction := escape(reader.family, rows)) is None:
            return rows
        else:
            key = partial(_margins, reader.family, direction)
        each = partial(_lowest, reader, key)
        found = stream.partitions.reduce("Checking separation", each, Least.merge, stream.progress)
        if direction is not None:
            # Newton's step is only nearly such a direction, so allow what the known rows show.
            allowed = min(key(rows).min(), 0) - _ROUNDING * np.abs(rows.x @ direction).max()
            if found.keys.min() >= allowed:
                return rows
        frame = frames.concat([frame, found.frame])
        rows = reader.recipe.encode(frame)
    return None


def witnesses(stream: DaskRows, escape: Escape) -> Rows | None:
    """Rows that are separated just if the table is; None if a few passes leave that open."""
    if not stream.reader.family.separable():
        return None
    if "witnesses" not in stream.known:
        stream.known["witnesses"] = _search(stream, escape)
    return stream.known["witnesses"]
