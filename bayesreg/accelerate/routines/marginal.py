"""A linear model's likelihood with one group term integrated out, from its `LevelStatistics`."""

from __future__ import annotations

import math
from typing import Any

from bayesreg.accelerate import records
from bayesreg.accelerate.routines.native import (
    DOUBLE,
    DOUBLES,
    add_multiple,
    allocate,
    called,
    called_sums,
    dot,
    doubles,
    export,
    fill,
    integers,
    release,
    structs,
    unsigned,
)

_matrices = structs(records.SPARSE)


@called
def _product(matrix: Any, vector: Any, out: Any) -> None:
    """A sparse matrix times a vector. Rows are padded to fours, whose sums run side by side."""
    starts = unsigned(matrix.starts, 0)
    for row in range(matrix.rows):
        s0 = s1 = s2 = s3 = 0.0
        for k in range(starts[row], starts[row + 1]):
            places, values = unsigned(matrix.places, 4 * k), doubles(matrix.values, 4 * k)
            s0 += values[0] * vector[places[0]]
            s1 += values[1] * vector[places[1]]
            s2 += values[2] * vector[places[2]]
            s3 += values[3] * vector[places[3]]
        out[row] = (s0 + s1) + (s2 + s3)


@called
def _sandwich(outer: Any, down: int, across: int, inner: Any, out: Any, size: int) -> None:
    """Add A @ ``inner`` @ A.T to ``out``, where A[i, k] is ``outer[i * down + k * across]``."""
    for i in range(size):
        for k in range(size):
            entry = 0.0
            for m in range(size):
                entry += outer[i * down + m * across] * inner[m * size + k]
            for j in range(size):
                out[i * size + j] += entry * outer[j * down + k * across]


@called
def _invert(matrix: Any, size: int) -> float:
    """Invert a positive definite matrix in place, by sweeps; gives its log determinant."""
    determinant = 1.0
    for k in range(size):
        own = doubles(matrix, k * size)
        determinant *= own[k]
        pivot, own[k] = 1 / own[k], 1.0
        for j in range(size):
            own[j] *= pivot
        for i in range(size):
            if i != k:
                row = doubles(matrix, i * size)
                factor, row[k] = row[k], 0.0
                for j in range(size):
                    row[j] -= factor * own[j]
    return math.log(determinant)


@called_sums
def _over_classes(table: Any, a: Any, solved: Any, relative: Any, precision: float) -> float:
    """With V = I + root S root', fill ``solved`` with V^-1 a, and give the sum of log det V.

    ``relative`` holds S, which is Sigma / sigma^2. The slope in S is added to the matrix after it,
    and a third is scratch.
    """
    size, at, log_det = table.effects, 0, 0.0
    counts, members = integers(table.counts, 0), integers(table.members, 0)
    slope, inverse = doubles(relative, size * size), doubles(relative, 2 * size * size)
    for c in range(table.classes):
        root, count = doubles(table.roots, c * size * size), members[c]
        for i in range(size):
            for j in range(size):
                inverse[i * size + j] = i == j
        _sandwich(root, size, 1, relative, inverse, size)
        log_det += counts[c] * _invert(inverse, size)
        for i in range(size):
            own = doubles(solved, at + i * count)
            for j in range(size):
                add_multiple(own, inverse[i * size + j], doubles(a, at + j * count), count)
        for i in range(size):
            own = doubles(solved, at + i * count)
            for j in range(size):
                scatter = precision * dot(own, doubles(solved, at + j * count), count)
                inverse[i * size + j] = (scatter - counts[c] * inverse[i * size + j]) / 2
        _sandwich(root, 1, size, inverse, slope, size)
        at += size * count
    return log_det


@export(DOUBLE, records.MARGINAL, DOUBLES, DOUBLES)
def marginal(table: Any, theta: Any, gradient: Any) -> float:
    """The log-likelihood and its gradient, with one group term's effects integrated out."""
    width, rank, size, count = table.width, table.rank, table.effects, table.other_count
    indices, others = integers(table.indices, 0), integers(table.others, 0)
    sds, cors = integers(table.sds, 0), integers(table.cors, 0)
    length = _matrices(table.matrices, 1).rows
    zeroed = length + width + 3 * size * size
    memory = allocate(zeroed + length + width + 2 * rank + 3 * count)
    if not memory:
        return math.nan
    solved = doubles(memory, 0)
    slopes = doubles(solved, length)
    relative = doubles(slopes, width)
    a = doubles(memory, zeroed)
    coef = doubles(a, length)
    v = doubles(coef, width)
    pressed = doubles(v, rank + count)
    back = doubles(pressed, rank + count)
    fill(solved, 0.0, zeroed)
    sigma = theta[table.sigma] if table.sigma >= 0 else 1.0
    precision = 1 / (sigma * sigma)
    for k in range(width):
        coef[k] = theta[indices[k]]
    for i in range(rank):
        row = doubles(table.r, i * (width + 1))
        v[i] = row[width] - dot(row, coef, width)
    for k in range(count):
        v[rank + k] = -theta[others[k]]
    for i in range(size):
        for j in range(size):
            cor = theta[cors[i * size + j]] if cors[i * size + j] >= 0 else 1.0 * (i == j)
            relative[i * size + j] = theta[sds[i]] * theta[sds[j]] * cor * precision

    _product(_matrices(table.matrices, 0), v, pressed)
    _product(_matrices(table.matrices, 1), doubles(v, rank), a)
    for i in range(rank):
        add_multiple(a, v[i], doubles(table.dense, i * length), length)
    log_det = _over_classes(table, a, solved, relative, precision)
    add_multiple(solved, -1.0, a, length)
    squares = (dot(v, pressed, rank + count) + dot(a, solved, length)) * precision

    _product(_matrices(table.matrices, 2), solved, back)
    for i in range(rank):
        pull = (pressed[i] + dot(doubles(table.dense, i * length), solved, length)) * precision
        add_multiple(slopes, pull, doubles(table.r, i * (width + 1)), width)
    for k in range(width):
        gradient[indices[k]] = slopes[k]
    for k in range(count):
        gradient[others[k]] = (pressed[rank + k] + back[k]) * precision
    by_sigma, slope = squares - table.n, doubles(relative, size * size)
    for i in range(size):
        for j in range(size):
            at = i * size + j
            share = 2 * slope[at] * relative[at]
            gradient[sds[i]] += share / theta[sds[i]]
            by_sigma -= share
            if cors[at] >= 0:
                gradient[cors[at]] += slope[at] * theta[sds[i]] * theta[sds[j]] * precision
    if table.sigma >= 0:
        gradient[table.sigma] = by_sigma / sigma
    release(memory)
    return table.constant - table.n * math.log(sigma) - (squares + log_det) / 2
