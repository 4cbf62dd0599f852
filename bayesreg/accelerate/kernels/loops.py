"""Whole log-likelihoods as C functions ``(table, theta, gradient) -> value``.

A table is one of the records here, filled in ``packing``. Each starts with the address of its own
function. ``gradient`` arrives as zeros.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import carray

from bayesreg.accelerate.kernels.blocks import SIZE
from bayesreg.accelerate.kernels.native import (
    call,
    inlined,
    inlined_sums,
    pointer,
    prefetch,
    record,
)

LINEAR = record("function size gradient")
# The columns of ``r`` have the ``indices`` of theta. That of ``sigma`` is -1 if the noise is known.
SUFFICIENT = record("function width indices sigma r", "n constant")
# ``loop`` runs on each of the ``blocks``, which have ``columns`` of ``data``. ``scalars`` points to
# their slots in theta. ``pooled`` is 0, or a further table: of the terms without a predictor, or of
# other rows.
ROWS = record(
    "function loop size predictors blocks columns data term_count terms scalar_count scalars "
    "pooled",
    "constant",
)
# ``width`` columns of ``values`` go into a predictor. Their coefficients are in theta from
# ``start`` on, or in the ``indices`` of each row; an offset has none.
TERM = record("predictor kind width values start indices")
# A polynomial in z = ``inverse`` @ (theta[``indices``] - ``centre``), with the entries that are
# ``logged`` on that scale. ``tensor`` has ``pairs`` floats for each of the ``count`` coordinates.
# ``exact`` is 0, or the table of the rows that the polynomial leaves out.
CUBIC = record(
    "function size count indices logged centre inverse gradient curvature pairs tensor exact",
    "constant",
)
DENSE, INDEXED, OFFSET = range(3)
_FIRST_BURST = 48


def linear(table: Any, theta: Any, gradient: Any) -> float:
    """A fixed gradient, which turns the tuned model into a vector-Jacobian product."""
    fixed = carray(pointer(table.gradient), table.size, np.float64)
    for k in range(table.size):
        gradient[k] = fixed[k]
    return 0.0


def sufficient(table: Any, theta: Any, gradient: Any) -> float:
    """The linear model from the R factor of [X y]: its cost does not depend on the rows."""
    width, n = table.width, table.n
    r = carray(pointer(table.r), (width + 1, width + 1), np.float64)
    indices, work = carray(pointer(table.indices), width, np.int64), np.zeros((2, width))
    coef, slopes, sigma = work[0], work[1], theta[table.sigma] if table.sigma >= 0 else 1.0
    precision, squares = 1.0 / (sigma * sigma), 0.0
    for k in range(width):
        coef[k] = theta[indices[k]]
    for i in range(width + 1):
        row, fitted = r[i], 0.0
        for k in range(i, width):
            fitted += row[k] * coef[k]
        residual = row[width] - fitted
        squares += residual * residual * precision
        for k in range(i, width):
            slopes[k] += row[k] * (residual * precision)
    for k in range(width):
        gradient[indices[k]] = slopes[k]
    if table.sigma >= 0:
        gradient[table.sigma] = (squares - n) / sigma
    return table.constant - 0.5 * squares - n * math.log(sigma)


@inlined
def _fetch(address: int, lines: int) -> int:
    """Start loading some cache lines, and give the address after them."""
    for line in range(lines):
        prefetch(address + 64 * line)
    return address + 64 * lines


@inlined_sums
def predict(term: Any, block: int, theta: Any, predictors: Any) -> None:
    """Add a term's columns times its coefficients to its predictor, on one block of rows."""
    width, eta = term.width, predictors[term.predictor]
    x = carray(pointer(term.values), (block + 1, width, SIZE), np.float64)[block]
    fours = width - width % 4 if term.kind == DENSE else 0
    for k in range(0, fours, 4):
        x0, x1, x2, x3, at = x[k], x[k + 1], x[k + 2], x[k + 3], term.start + k
        w0, w1, w2, w3 = theta[at], theta[at + 1], theta[at + 2], theta[at + 3]
        for i in range(SIZE):
            eta[i] += (w0 * x0[i] + w1 * x1[i]) + (w2 * x2[i] + w3 * x3[i])
    for k in range(fours, width):
        x0 = x[k]
        if term.kind == INDEXED:
            indices = carray(pointer(term.indices), (block + 1, width, SIZE), np.uint32)[block, k]
            for i in range(SIZE):
                eta[i] += x0[i] * theta[indices[i]]
        else:
            w0 = theta[term.start + k] if term.kind == DENSE else 1.0
            for i in range(SIZE):
                eta[i] += w0 * x0[i]


@inlined_sums
def _pull(term: Any, block: int, slopes: Any, gradient: Any) -> None:
    """Add to ``gradient`` a term's columns times the derivatives in its predictor, on one block."""
    width, eta = term.width, slopes[term.predictor]
    x = carray(pointer(term.values), (block + 1, width, SIZE), np.float64)[block]
    fours = width - width % 4 if term.kind == DENSE else 0
    ahead = term.values + (block + 1) * width * SIZE * 8 + 64 * _FIRST_BURST
    for k in range(0, fours, 4):
        x0, x1, x2, x3, at = x[k], x[k + 1], x[k + 2], x[k + 3], term.start + k
        g0 = g1 = g2 = g3 = 0.0
        ahead = _fetch(ahead, 16)
        for i in range(SIZE):
            g0 += eta[i] * x0[i]
            g1 += eta[i] * x1[i]
            g2 += eta[i] * x2[i]
            g3 += eta[i] * x3[i]
        gradient[at] += g0
        gradient[at + 1] += g1
        gradient[at + 2] += g2
        gradient[at + 3] += g3
    for k in range(fours, width):
        x0, g0 = x[k], 0.0
        if term.kind == INDEXED:
            indices = carray(pointer(term.indices), (block + 1, width, SIZE), np.uint32)[block, k]
            for i in range(SIZE):
                gradient[indices[i]] += x0[i] * eta[i]
        elif term.kind == DENSE:
            for i in range(SIZE):
                g0 += eta[i] * x0[i]
            gradient[term.start + k] += g0


def rows(table: Any, theta_: Any, gradient_: Any) -> float:
    """The log-likelihood of any family and its gradient in theta, summed over blocks of rows."""
    theta, gradient = carray(theta_, table.size), carray(gradient_, table.size)
    data = carray(pointer(table.data), (table.blocks, table.columns * SIZE), np.float64)
    terms = carray(pointer(table.terms), table.term_count, TERM)
    indices = carray(pointer(table.scalars), table.scalar_count, np.int64)
    # The row after the predictors is the loop's scratch.
    work, total = np.empty((table.predictors + 1, SIZE)), table.constant
    scalars, slopes = np.empty(len(indices)), np.empty(len(indices))
    for k in range(len(indices)):
        scalars[k], slopes[k] = theta[indices[k]], 0.0
    for block in range(table.blocks):
        for k in range(table.predictors):
            for i in range(SIZE):
                work[k, i] = 0.0
        for k in range(len(terms)):
            predict(terms[k], block, theta, work)
        if len(terms):
            # The next block arrives while this one is worked on, in bursts too short to stall.
            _fetch(terms[0].values + (block + 1) * terms[0].width * SIZE * 8, _FIRST_BURST)
        total += call(table.loop, (work, data[block], scalars, slopes))
        for k in range(len(terms)):
            _pull(terms[k], block, work, gradient)
    for k in range(len(indices)):
        gradient[indices[k]] += slopes[k]
    if table.pooled:
        total += call(table.function, (carray(pointer(table.pooled), 1, ROWS), theta, gradient))
    return total


@inlined_sums
def _times(matrix: Any, vector: Any, out: Any) -> None:
    """Write ``matrix @ vector`` to ``out``."""
    for j in range(len(out)):
        row, total = matrix[j], out.dtype.type(0)
        for k in range(len(vector)):
            total += row[k] * vector[k]
        out[j] = total


def cubic(table: Any, theta_: Any, gradient_: Any) -> float:
    """A cubic approximation of the log-likelihood and its gradient, plus any exact rows.

    The cubic term is damped so that it never undoes more than half of the quadratic one.
    """
    theta, gradient, count = carray(theta_, table.size), carray(gradient_, table.size), table.count
    indices, logged = (
        carray(pointer(table.indices), count, np.int64),
        carray(pointer(table.logged), count, np.int64),
    )
    centre, linear = (
        carray(pointer(table.centre), count, np.float64),
        carray(pointer(table.gradient), count, np.float64),
    )
    inverse = carray(pointer(table.inverse), (count, count), np.float64)
    work, single = np.empty((3, count)), np.zeros(table.pairs + 2 * count, np.float32)
    moved, z, bend = work[0], work[1], work[2]
    pairs, rounded, twist = single[: table.pairs], single[-2 * count : -count], single[-count:]
    for k in range(count):
        moved[k] = (math.log(theta[indices[k]]) if logged[k] else theta[indices[k]]) - centre[k]
    _times(inverse, moved, z)
    _times(carray(pointer(table.curvature), (count, count), np.float64), z, bend)
    for k in range(count):
        rounded[k] = z[k]
    at = 0
    for j in range(count):
        own, first = pairs[at : at + j + 1], rounded[j]
        for k in range(j + 1):
            own[k] = first * rounded[k]
        at += j + 1
    _times(carray(pointer(table.tensor), (count, table.pairs), np.float32), pairs, twist)
    value, fall, rise = table.constant, 1e-9, 0.0
    for k in range(count):
        value += linear[k] * z[k]
        fall += bend[k] * z[k] / 2
        rise += twist[k] * z[k] / 3
    excess = (2 * rise / fall) ** 4
    damping = 1 / math.sqrt(math.sqrt(1 + excess))
    by_rise = damping / (1 + excess)
    by_fall = by_rise * excess * rise / fall - 1
    moved[:] = 0.0
    for j in range(count):
        row, slope = inverse[j], linear[j] + by_fall * bend[j] + by_rise * twist[j]
        for k in range(count):
            moved[k] += slope * row[k]
    for k in range(count):
        gradient[indices[k]] = moved[k] / theta[indices[k]] if logged[k] else moved[k]
    if table.exact:
        rest = carray(pointer(table.exact), 1, ROWS)
        value += call(rest[0].function, (rest, theta, gradient))
    return value - (fall - 1e-9) + damping * rise


def fused(theta: np.ndarray, order: np.ndarray, table: np.ndarray) -> Any:
    """Call a compiled log-likelihood at ``theta``, given in block order; gives value, gradient."""
    size = len(theta)
    work, gradient = np.zeros(2 * size), np.empty(size)
    for k in range(size):
        work[order[k]] = theta[k]
    value, function = np.empty(()), table[0]
    value[()] = call(function, (table, work, work[size:]))
    for k in range(size):
        gradient[k] = work[size + order[k]]
    return value, gradient
