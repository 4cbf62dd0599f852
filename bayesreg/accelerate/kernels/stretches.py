"""Cut rows into stretches, in each of which the loops read only the columns that are not zero."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bayesreg.accelerate.routines.records import SIZE
from bayesreg.data import sparse_design
from bayesreg.data.rows import Columns, Rows


def by_level(rows: Rows, most: int) -> tuple[Rows, list[slice]]:
    """The rows sorted by their `sparse_design.levels`, and at most ``most`` stretches of them.

    A stretch is one level, or as many small ones as fit in a block.
    """
    if most < 2 or (level := sparse_design.levels(rows)) is None:
        return rows, [slice(None)]
    count = level.max() + 1
    order = np.argsort(level, kind="stable")
    ends = np.cumsum(np.bincount(level * min(count, most) // count)).tolist()
    edges = [0]
    for end, following in pairwise([*ends, len(rows) + SIZE + 1]):
        if following - edges[-1] > SIZE:
            edges.append(end)
    return rows.take(order), [slice(*pair) for pair in pairwise(edges)]


def filled(columns: Columns) -> Iterator[Columns]:
    """A term as its runs of columns that are not all zero; ``which`` says where each is."""
    present = columns.values.any(axis=0)
    if columns.term is None or columns.level is not None or present.all():
        yield columns
        return
    for start, end in np.flatnonzero(np.diff(present, prepend=False, append=False)).reshape(-1, 2):
        yield columns._replace(values=columns.values[:, start:end], which=np.arange(start, end))
