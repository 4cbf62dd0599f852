"""Work with a design in which most columns are zero outside the rows of one level of a factor.

The columns of ``s(x, by=g)`` are so, and those of ``g`` itself. The levels are read from the zeros
of the design, so they need no record of their own. Any division of the rows gives the same results,
and this one makes their cost linear in the number of levels.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesreg.data.moments import Moments
from bayesreg.data.rows import Rows

# With fewer levels, the zeros take less time to read than to skip.
FEWEST_LEVELS = 4


def _diagonal_blocks(values: np.ndarray) -> np.ndarray:
    """Each row's block, where the columns are cut into blocks such that no row has two."""
    filled = values != 0
    width = filled.shape[1]
    first = filled.argmax(axis=1)
    last = np.where(filled.any(axis=1), width - 1 - filled[:, ::-1].argmax(axis=1), first)
    spanning = np.cumsum(np.bincount(first, minlength=width) - np.bincount(last, minlength=width))
    return np.unique(np.searchsorted(np.flatnonzero(spanning == 0), first), return_inverse=True)[1]


def levels(rows: Rows) -> np.ndarray | None:
    """Each row's level in the smooth that has the most; None unless one has a few or more."""
    seen = set[str]()
    each = []
    for columns in rows.terms:
        fixed = columns.parameter not in seen
        seen.add(columns.parameter)
        # A term in which one row fills half of the columns has few levels, whatever the others do.
        if not fixed and columns.has_coefficients and columns.level is None and len(rows):
            width = columns.values.shape[1]
            if width >= FEWEST_LEVELS and 2 * np.count_nonzero(columns.values[0]) < width:
                each.append(_diagonal_blocks(columns.values))
    level = max(each, key=np.max, default=None)
    return level if level is not None and level.max() + 1 >= FEWEST_LEVELS else None


def _members(level: np.ndarray) -> list[np.ndarray]:
    """The positions of the rows of each level."""
    return np.split(np.argsort(level, kind="stable"), np.cumsum(np.bincount(level))[:-1])


def gram(x: np.ndarray, weights: np.ndarray, level: np.ndarray | None) -> np.ndarray:
    """X' diag(weights) X, summed over the `levels`, each with the columns that it fills."""
    if level is None:
        return (x.T * weights) @ x
    total = np.zeros((x.shape[1], x.shape[1]))
    for at in _members(level):
        filled = np.flatnonzero((own := x[at]).any(axis=0))
        own = own[:, filled]
        total[np.ix_(filled, filled)] += (own.T * weights[at]) @ own
    return total


def moments(rows: Rows, level: np.ndarray | None) -> tuple[np.ndarray, Moments]:
    """An order of the columns of ``rows.x`` in which their R factor is sparse, and their moments.

    Each level's own columns come first, and those that the levels share come last. Each level is
    factored by itself. That gives the rows of R for its own columns, and leaves a remainder in the
    shared ones. The remainders are then factored together.
    """
    if level is None:
        return np.arange(rows.x.shape[1]), Moments.of(rows)
    members = _members(level)
    filled = np.array([rows.x[at].any(axis=0) for at in members])
    shared = filled.sum(axis=0) != 1
    order = np.argsort(np.where(shared, len(members), filled.argmax(axis=0)), kind="stable")
    size = len(order) + 1
    first_shared = int((~shared).sum())
    r = np.zeros((size, size))
    parts = []
    for at, present in zip(members, filled[:, order], strict=True):
        places = np.flatnonzero(np.append(present, True))
        own = rows.take(at)
        part = Moments.of(own.with_x(own.x[:, order[present]]))
        count = np.searchsorted(places, first_shared)
        r[np.ix_(places[:count], places)] = part.r[:count]
        remainder = np.zeros((len(places) - count, size - first_shared))
        remainder[:, places[count:] - first_shared] = part.r[count:, count:]
        summaries = np.zeros((4, size))
        summaries[:, places] = part.mean, part.squares, part.low, part.high
        mean, squares, low, high = summaries
        parts.append(replace(part, mean=mean, squares=squares, low=low, high=high, r=remainder))
    merged = Moments.merge(parts)
    r[first_shared:, first_shared:] = merged.r
    return order, replace(merged, r=r)
