"""Lay a matrix out for the routines that skip its zeros."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.accelerate.routines import records
from bayesreg.accelerate.routines.records import Record


def in_runs(matrix: Any) -> Record:
    """A dense or sparse matrix, as the runs of non-zero values along its rows."""
    if isinstance(matrix, np.ndarray):  # This way takes no index for each value.
        filled = matrix != 0
        rows, edges = np.nonzero(np.diff(filled, prepend=False, append=False))
        ends = np.cumsum(lengths := edges[1::2] - edges[::2])
        runs = np.column_stack([rows[::2], edges[::2], ends - lengths, ends]).astype(np.int64)
        values = np.asarray(matrix[filled], dtype=float)
        return Record.of(records.Matrix, count=len(runs), runs=runs, values=values)
    rows, columns = matrix.nonzero()
    values = np.array(matrix[rows, columns] if len(rows) else [], dtype=float)
    starts = np.flatnonzero(np.diff(rows * (matrix.shape[1] + 1) + columns, prepend=-2) != 1)
    ends = np.append(starts, len(rows))[1:]
    runs = np.column_stack([rows[starts], columns[starts], starts, ends]).astype(np.int64)
    return Record.of(records.Matrix, count=len(starts), runs=runs, values=values)
