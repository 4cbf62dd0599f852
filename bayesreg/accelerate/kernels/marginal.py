"""Lay a linear model's `LevelStatistics` out for the routine that integrates a group term out."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from bayesreg.accelerate.kernels import packing
from bayesreg.accelerate.routines.records import Marginal, Record, Sparse
from bayesreg.data.moments import Moments, r_factor
from bayesreg.model.grouped_statistics import LevelStatistics
from bayesreg.model.priors.block import HALF_LOG_2PI


def _padded(matrix: sparse.csr_array) -> Record:
    """A sparse matrix as a C record, with each row's entries padded to a multiple of four."""
    lengths = np.diff(matrix.indptr)
    starts = np.append(0, np.cumsum(-(-lengths // 4))).astype(np.uint32)
    at = np.arange(matrix.nnz) + np.repeat(4 * starts[:-1] - matrix.indptr[:-1], lengths)
    places, values = np.zeros(4 * starts[-1], np.uint32), np.zeros(4 * starts[-1])
    places[at], values[at] = matrix.indices, matrix.data
    return Record.of(Sparse, rows=len(lengths), starts=starts, places=places, values=values)


def kernel(levels: LevelStatistics, moments: Moments, **indices: Any) -> packing.Kernel:
    """Pack a linear model's summaries by level into the compiled `marginal` likelihood.

    ``indices`` are the record's fields ``indices``, ``sigma``, ``others``, ``sds`` and ``cors``.
    """
    (count, size, _), rank, crossed = levels.roots.shape, len(levels.r), levels.crossings.shape[1]
    roots, which, counts = np.unique(levels.roots, return_inverse=True, return_counts=True, axis=0)
    classes = np.split(np.argsort(which, kind="stable"), np.cumsum(counts)[:-1])
    places = [own + count * np.arange(size)[:, None] for own in classes]
    parts = [levels.dense[at] for at in places]
    for k in () if crossed else np.flatnonzero(counts > size * rank):
        # A class matters only through its sums of products, which a few made-up levels keep.
        pooled = r_factor(np.hstack(parts[k]))
        parts[k] = pooled.reshape(len(pooled), size, rank).swapaxes(0, 1)
    dense = np.vstack([part.reshape(-1, rank) for part in parts])
    crossings = sparse.csr_array((len(dense), 0))
    if crossed:
        crossings = levels.crossings[np.concatenate(places, axis=None)]
    matrices = [_padded(matrix) for matrix in (levels.gram, crossings, crossings.T.tocsr())]
    fields = {
        "width": levels.r.shape[1] - 1,
        "rank": rank,
        "r": np.ascontiguousarray(levels.r),
        "other_count": crossed,
        "effects": size,
        "classes": len(roots),
        "roots": np.ascontiguousarray(roots),
        "counts": counts,
        "members": np.array([part.shape[1] for part in parts]),
        "dense": np.ascontiguousarray(dense.T),
        "matrices": np.concatenate([matrix.table for matrix in matrices]),
        "n": moments.n,
        "constant": -moments.n * HALF_LOG_2PI - moments.log_sigma,
    }
    return packing.kernel_of("marginal", Marginal, owner=matrices, **fields, **indices)
