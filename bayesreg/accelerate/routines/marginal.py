"""A linear model's likelihood with one group term integrated out, from its `LevelStatistics`."""

from __future__ import annotations

import math

from bayesreg.accelerate.routines.arrays import (
    add_multiple,
    allocate,
    dot,
    fill,
    gather,
    release,
    scatter,
)
from bayesreg.accelerate.routines.language import (
    Doubles,
    any_order,
)
from bayesreg.accelerate.routines.records import Marginal, Sparse


def _product(matrix: Sparse, vector: Doubles, out: Doubles) -> None:
    """A sparse matrix times a vector. Rows are padded to fours, whose sums run side by side."""
    starts = matrix.starts
    for row in range(matrix.rows):
        s0 = s1 = s2 = s3 = 0.0
        for k in range(starts[row], starts[row + 1]):
            places, values = matrix.places + 4 * k, matrix.values + 4 * k
            s0 += values[0] * vector[places[0]]
            s1 += values[1] * vector[places[1]]
            s2 += values[2] * vector[places[2]]
            s3 += values[3] * vector[places[3]]
        out[row] = (s0 + s1) + (s2 + s3)


def _sandwich(
    outer: Doubles, down: int, across: int, inner: Doubles, out: Doubles, size: int
) -> None:
    """Add A @ ``inner`` @ A.T to ``out``, where A[i, k] is ``outer[i * down + k * across]``."""
    for i in range(size):
        for k in range(size):
            entry = 0.0
            for m in range(size):
                entry += outer[i * down + m * across] * inner[m * size + k]
            for j in range(size):
                out[i * size + j] += entry * outer[j * down + k * across]


def _invert(matrix: Doubles, size: int) -> float:
    """Invert a positive definite matrix in place, by sweeps; gives its log determinant."""
    determinant = 1.0
    for k in range(size):
        own = matrix + k * size
        determinant *= own[k]
        pivot, own[k] = 1 / own[k], 1.0
        for j in range(size):
            own[j] *= pivot
        for i in range(size):
            if i != k:
                row = matrix + i * size
                factor, row[k] = row[k], 0.0
                for j in range(size):
                    row[j] -= factor * own[j]
    return math.log(determinant)


@any_order
def _over_classes(
    table: Marginal, a: Doubles, solved: Doubles, relative: Doubles, precision: float
) -> float:
    """With V = I + root S root', fill ``solved`` with V^-1 a, and give the sum of log det V.

    ``relative`` holds S, which is Sigma / sigma^2. The slope in S is added to the matrix after it,
    and a third is scratch.
    """
    size, at, log_det = table.effects, 0, 0.0
    counts, members = table.counts, table.members
    slope, inverse = relative + size * size, relative + 2 * size * size
    for c in range(table.classes):
        root, count = table.roots + c * size * size, members[c]
        for i in range(size):
            for j in range(size):
                inverse[i * size + j] = i == j
        _sandwich(root, size, 1, relative, inverse, size)
        log_det += counts[c] * _invert(inverse, size)
        for i in range(size):
            own = solved + (at + i * count)
            for j in range(size):
                add_multiple(own, inverse[i * size + j], a + (at + j * count), count)
        for i in range(size):
            own = solved + (at + i * count)
            for j in range(size):
                products = precision * dot(own, solved + (at + j * count), count)
                inverse[i * size + j] = (products - counts[c] * inverse[i * size + j]) / 2
        _sandwich(root, 1, size, inverse, slope, size)
        at += size * count
    return log_det


@any_order
def marginal(table: Marginal, theta: Doubles, gradient: Doubles) -> float:
    """The log-likelihood and its gradient, with one group term's effects integrated out."""
    width, rank, size, count = table.width, table.rank, table.effects, table.other_count
    indices, others = table.indices, table.others
    sds, cors = table.sds, table.cors
    length = table.matrices[1].rows
    zeroed = length + width + 3 * size * size
    solved = allocate(zeroed + length + width + 2 * rank + 3 * count)
    if not solved:
        return math.nan
    slopes = solved + length
    relative = slopes + width
    a = solved + zeroed
    coef = a + length
    v = coef + width
    pressed = v + (rank + count)
    back = pressed + (rank + count)
    fill(solved, 0.0, zeroed)
    sigma = theta[table.sigma] if table.sigma >= 0 else 1.0
    precision = 1 / (sigma * sigma)
    gather(coef, theta, indices, width)
    for i in range(rank):
        row = table.r + i * (width + 1)
        v[i] = row[width] - dot(row, coef, width)
    for k in range(count):
        v[rank + k] = -theta[others[k]]
    for i in range(size):
        for j in range(size):
            cor = theta[cors[i * size + j]] if cors[i * size + j] >= 0 else 1.0 * (i == j)
            relative[i * size + j] = theta[sds[i]] * theta[sds[j]] * cor * precision

    _product(table.matrices[0], v, pressed)
    _product(table.matrices[1], v + rank, a)
    for i in range(rank):
        add_multiple(a, v[i], table.dense + i * length, length)
    log_det = _over_classes(table, a, solved, relative, precision)
    add_multiple(solved, -1.0, a, length)
    squares = (dot(v, pressed, rank + count) + dot(a, solved, length)) * precision

    _product(table.matrices[2], solved, back)
    for i in range(rank):
        pull = (pressed[i] + dot(table.dense + i * length, solved, length)) * precision
        add_multiple(slopes, pull, table.r + i * (width + 1), width)
    scatter(gradient, slopes, indices, width)
    for k in range(count):
        gradient[others[k]] = (pressed[rank + k] + back[k]) * precision
    by_sigma, slope = squares - table.n, relative + size * size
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
    release(solved)
    return table.constant - table.n * math.log(sigma) - (squares + log_det) / 2
