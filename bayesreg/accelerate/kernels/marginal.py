"""A linear model's likelihood with one group term integrated out, from its `LevelStatistics`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import carray
from scipy import sparse

from bayesreg.accelerate.kernels import packing
from bayesreg.accelerate.kernels.native import inlined, inlined_sums, pointer, record
from bayesreg.data.moments import Moments, r_factor
from bayesreg.model.grouped_statistics import LevelStatistics
from bayesreg.model.priors.block import HALF_LOG_2PI

SPARSE = record("rows starts places values")
# Levels with equal ``roots`` form a class. It has ``counts`` levels, and ``members`` entries of a
# for each of the ``effects``. ``others`` are the indices of the other terms' effects. ``sds`` and
# ``cors`` are those of the term's covariance, and -1 stands for a parameter that is not there.
# ``matrices`` are the Gram matrix, the crossings, and the crossings transposed. The columns of
# ``r`` have the ``indices``.
MARGINAL = record(
    "function width rank r sigma other_count others effects sds cors classes roots counts members "
    "dense matrices indices",
    "n constant",
)


@inlined
def _product(matrix: Any, vector: Any, out: Any) -> None:
    """A sparse matrix times a vector. Rows are padded to fours, whose sums run side by side."""
    starts = carray(pointer(matrix.starts), matrix.rows + 1, np.uint32)
    places = carray(pointer(matrix.places), (starts[-1], 4), np.uint32)
    values = carray(pointer(matrix.values), (starts[-1], 4), np.float64)
    for row in range(matrix.rows):
        s0 = s1 = s2 = s3 = 0.0
        for k in range(starts[row], starts[row + 1]):
            s0 += values[k, 0] * vector[places[k, 0]]
            s1 += values[k, 1] * vector[places[k, 1]]
            s2 += values[k, 2] * vector[places[k, 2]]
            s3 += values[k, 3] * vector[places[k, 3]]
        out[row] = (s0 + s1) + (s2 + s3)


@inlined
def _sandwich(outer: Any, inner: Any, spare: Any, out: Any, size: int) -> None:
    """Add ``outer @ inner @ outer.T`` to ``out``."""
    for i in range(size):
        for j in range(size):
            spare[i, j] = 0.0
            for k in range(size):
                spare[i, j] += outer[i, k] * inner[k, j]
    for i in range(size):
        for j in range(size):
            for k in range(size):
                out[i, j] += spare[i, k] * outer[j, k]


@inlined
def _invert(matrix: Any, size: int) -> float:
    """Invert a positive definite matrix in place, by sweeps; gives its log determinant."""
    determinant = 1.0
    for k in range(size):
        determinant *= matrix[k, k]
        pivot, matrix[k, k] = 1 / matrix[k, k], 1.0
        for j in range(size):
            matrix[k, j] *= pivot
        for i in range(size):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
    return math.log(determinant)


@inlined_sums
def _dot(a: Any, i: int, b: Any, j: int, count: int) -> float:
    """The inner product of ``count`` entries of ``a`` from ``i`` and of ``b`` from ``j``."""
    total = 0.0
    for k in range(np.uint64(count)):
        total += a[np.uint64(i) + k] * b[np.uint64(j) + k]
    return total


@inlined
def _add(out: Any, i: int, factor: float, a: Any, j: int, count: int) -> None:
    """Add ``factor`` times ``count`` entries of ``a`` from ``j`` to ``out`` from ``i``."""
    for k in range(np.uint64(count)):
        out[np.uint64(i) + k] += factor * a[np.uint64(j) + k]


@inlined
def _over_classes(table: Any, a: Any, solved: Any, work: Any, precision: float) -> float:
    """With V = I + root S root', fill ``solved`` with V^-1 a, and give the sum of log det V.

    ``work`` starts with S, which is Sigma / sigma^2, and then receives the slope in S.
    """
    size, at, log_det = table.effects, 0, 0.0
    roots = carray(pointer(table.roots), (table.classes, size, size), np.float64)
    counts = carray(pointer(table.counts), table.classes, np.int64)
    members = carray(pointer(table.members), table.classes, np.int64)
    relative, slope, inverse, spare = work[0], work[1], work[2], work[3]
    for c in range(table.classes):
        root, count = roots[c], members[c]
        for i in range(size):
            for j in range(size):
                inverse[i, j] = i == j
        _sandwich(root, relative, spare, inverse, size)
        log_det += counts[c] * _invert(inverse, size)
        for i in range(size):
            for j in range(size):
                _add(solved, at + i * count, inverse[i, j], a, at + j * count, count)
        for i in range(size):
            for j in range(size):
                scatter = _dot(solved, at + i * count, solved, at + j * count, count)
                inverse[i, j] = (precision * scatter - counts[c] * inverse[i, j]) / 2
        _sandwich(root.T, inverse, spare, slope, size)
        at += size * count
    return log_det


def marginal(table: Any, theta: Any, gradient: Any) -> float:
    """The log-likelihood and its gradient, with one group term's effects integrated out."""
    width, rank, size, count = table.width, table.rank, table.effects, table.other_count
    r = carray(pointer(table.r), (rank, width + 1), np.float64)
    others = carray(pointer(table.others), count, np.int64)
    sds = carray(pointer(table.sds), size, np.int64)
    cors = carray(pointer(table.cors), (size, size), np.int64)
    matrices = carray(pointer(table.matrices), 3, SPARSE)
    length = matrices[1].rows
    dense = carray(pointer(table.dense), rank * length, np.float64)
    v, pressed, back = np.empty(rank + count), np.empty(rank + count), np.empty(count)
    a, solved, work = np.empty(length), np.zeros(length), np.zeros((4, size, size))
    sigma = theta[table.sigma] if table.sigma >= 0 else 1.0
    precision = 1 / (sigma * sigma)
    indices = carray(pointer(table.indices), width, np.int64)
    coef, slopes = np.empty(width), np.zeros(width)
    for k in range(width):
        coef[k] = theta[indices[k]]
    for i in range(rank):
        v[i] = r[i, width] - _dot(r[i], 0, coef, 0, width)
    for k in range(count):
        v[rank + k] = -theta[others[k]]
    for i in range(size):
        for j in range(size):
            cor = theta[cors[i, j]] if cors[i, j] >= 0 else 1.0 * (i == j)
            work[0, i, j] = theta[sds[i]] * theta[sds[j]] * cor * precision
    _product(matrices[0], v, pressed)
    _product(matrices[1], v[rank:], a)
    for i in range(rank):
        _add(a, 0, v[i], dense, i * length, length)
    log_det = _over_classes(table, a, solved, work, precision)
    _add(solved, 0, -1.0, a, 0, length)
    squares = (_dot(v, 0, pressed, 0, len(v)) + _dot(a, 0, solved, 0, length)) * precision
    _product(matrices[2], solved, back)
    for i in range(rank):
        pull = (pressed[i] + _dot(dense, i * length, solved, 0, length)) * precision
        _add(slopes, 0, pull, r[i], 0, width)
    for k in range(width):
        gradient[indices[k]] = slopes[k]
    for k in range(count):
        gradient[others[k]] = (pressed[rank + k] + back[k]) * precision
    by_sigma = squares - table.n
    for i in range(size):
        for j in range(size):
            share = 2 * work[1, i, j] * work[0, i, j]
            gradient[sds[i]] += share / theta[sds[i]]
            by_sigma -= share
            if cors[i, j] >= 0:
                gradient[cors[i, j]] += work[1, i, j] * theta[sds[i]] * theta[sds[j]] * precision
    if table.sigma >= 0:
        gradient[table.sigma] = by_sigma / sigma
    return table.constant - table.n * math.log(sigma) - (squares + log_det) / 2


def _padded(matrix: sparse.csr_array) -> packing.Record:
    """A sparse matrix as a C record, with each row's entries padded to a multiple of four."""
    lengths = np.diff(matrix.indptr)
    starts = np.append(0, np.cumsum(-(-lengths // 4))).astype(np.uint32)
    at = np.arange(matrix.nnz) + np.repeat(4 * starts[:-1] - matrix.indptr[:-1], lengths)
    places, values = np.zeros(4 * starts[-1], np.uint32), np.zeros(4 * starts[-1])
    places[at], values[at] = matrix.indices, matrix.data
    return packing.Record.of(SPARSE, rows=len(lengths), starts=starts, places=places, values=values)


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
    return packing.kernel_of(marginal, MARGINAL, owner=matrices, **fields, **indices)
