"""Whole log-likelihoods as C functions ``(table, theta, gradient) -> value``.

A table is one of the `records`, filled in ``kernels.packing``. ``gradient`` arrives as zeros. The
value is NaN if memory has run out.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg.accelerate import records
from bayesreg.accelerate.records import DENSE, INDEXED, ROWS, SIZE
from bayesreg.accelerate.routines.native import (
    DOUBLE,
    DOUBLES,
    INTEGER,
    add_multiple,
    allocate,
    call,
    called_sums,
    dot,
    doubles,
    export,
    fill,
    inlined,
    integers,
    prefetch,
    release,
    singles,
    structs,
    unsigned,
)

_FIRST_BURST = 48
_terms = structs(records.TERM)


@export(DOUBLE, records.LINEAR, DOUBLES, DOUBLES)
def linear(table: Any, theta: Any, gradient: Any) -> float:
    """A fixed gradient, which turns a tape into a vector-Jacobian product."""
    add_multiple(gradient, 1.0, doubles(table.gradient, 0), table.size)
    return 0.0


@export(DOUBLE, records.SUFFICIENT, DOUBLES, DOUBLES)
def sufficient(table: Any, theta: Any, gradient: Any) -> float:
    """The linear model from the R factor of [X y]: its cost does not depend on the rows."""
    width, indices, memory = table.width, integers(table.indices, 0), allocate(2 * table.width)
    if not memory:
        return math.nan
    coef, slopes = doubles(memory, 0), doubles(memory, width)
    sigma = theta[table.sigma] if table.sigma >= 0 else 1.0
    precision, squares = 1.0 / (sigma * sigma), 0.0
    for k in range(width):
        coef[k], slopes[k] = theta[indices[k]], 0.0
    for i in range(width + 1):
        row = doubles(table.r, i * (width + 2))  # From the diagonal on.
        residual = row[width - i] - dot(row, doubles(coef, i), width - i)
        squares += residual * residual * precision
        add_multiple(doubles(slopes, i), residual * precision, row, width - i)
    for k in range(width):
        gradient[indices[k]] = slopes[k]
    if table.sigma >= 0:
        gradient[table.sigma] = (squares - table.n) / sigma
    release(memory)
    return table.constant - 0.5 * squares - table.n * math.log(sigma)


@inlined
def _fetch(address: int, lines: int) -> int:
    """Start loading some cache lines, and give the address after them."""
    for line in range(lines):
        prefetch(address + 64 * line)
    return address + 64 * lines


@called_sums
def _predict(term: Any, block: int, theta: Any, predictors: Any) -> None:
    """Add a term's columns times its coefficients to its predictor, on one block of rows."""
    width, eta = term.width, doubles(predictors, term.predictor * SIZE)
    fours = width // 4 if term.kind == DENSE else 0
    for k in range(fours):
        x = doubles(term.values, (block * width + 4 * k) * SIZE)
        coef = doubles(theta, term.start + 4 * k)
        w0, w1, w2, w3 = coef[0], coef[1], coef[2], coef[3]
        for i in range(SIZE):
            eta[i] += (w0 * x[i] + w1 * x[SIZE + i]) + (w2 * x[2 * SIZE + i] + w3 * x[3 * SIZE + i])
    for k in range(4 * fours, width):
        x = doubles(term.values, (block * width + k) * SIZE)
        if term.kind == INDEXED:
            indices = unsigned(term.indices, (block * width + k) * SIZE)
            for i in range(SIZE):
                eta[i] += x[i] * theta[indices[i]]
        else:
            add_multiple(eta, theta[term.start + k] if term.kind == DENSE else 1.0, x, SIZE)


@called_sums
def _pull(term: Any, block: int, slopes: Any, gradient: Any) -> None:
    """Add to ``gradient`` a term's columns times the derivatives in its predictor, on one block."""
    width, eta = term.width, doubles(slopes, term.predictor * SIZE)
    fours = width // 4 if term.kind == DENSE else 0
    ahead = term.values + (block + 1) * width * SIZE * 8 + 64 * _FIRST_BURST
    for k in range(fours):
        x = doubles(term.values, (block * width + 4 * k) * SIZE)
        g0 = g1 = g2 = g3 = 0.0
        ahead = _fetch(ahead, 16)
        for i in range(SIZE):
            g0 += eta[i] * x[i]
            g1 += eta[i] * x[SIZE + i]
            g2 += eta[i] * x[2 * SIZE + i]
            g3 += eta[i] * x[3 * SIZE + i]
        own = doubles(gradient, term.start + 4 * k)
        own[0], own[1], own[2], own[3] = own[0] + g0, own[1] + g1, own[2] + g2, own[3] + g3
    for k in range(4 * fours, width):
        x = doubles(term.values, (block * width + k) * SIZE)
        if term.kind == INDEXED:
            indices = unsigned(term.indices, (block * width + k) * SIZE)
            for i in range(SIZE):
                gradient[indices[i]] += x[i] * eta[i]
        elif term.kind == DENSE:
            gradient[term.start + k] += dot(eta, x, SIZE)


@export(DOUBLE, ROWS, DOUBLES, DOUBLES)
def rows(table: Any, theta: Any, gradient: Any) -> float:
    """The log-likelihood of any family and its gradient in theta, summed over blocks of rows."""
    count, indices = table.scalar_count, integers(table.scalars, 0)
    cells = (table.predictors + 2) * SIZE  # The two rows after the predictors are the loop's own.
    memory = allocate(cells + 2 * count)
    if not memory:
        return math.nan
    work, scalars = doubles(memory, 0), doubles(memory, cells)
    slopes, total = doubles(scalars, count), table.constant
    for k in range(count):
        scalars[k], slopes[k] = theta[indices[k]], 0.0
    for block in range(table.blocks):
        fill(work, 0.0, table.predictors * SIZE)
        for k in range(table.term_count):
            _predict(_terms(table.terms, k), block, theta, work)
        if table.term_count:
            # The next block arrives while this one is worked on, in bursts too short to stall.
            first = _terms(table.terms, 0)
            _fetch(first.values + (block + 1) * first.width * SIZE * 8, _FIRST_BURST)
        data = doubles(table.data, block * table.columns * SIZE)
        total += call(table.loop, (work, data, scalars, slopes))
        for k in range(table.term_count):
            _pull(_terms(table.terms, k), block, work, gradient)
    for k in range(count):
        gradient[indices[k]] += slopes[k]
    release(memory)
    return total + (call(table.function, (table.pooled, theta, gradient)) if table.pooled else 0.0)


@export(INTEGER, ROWS, INTEGER, DOUBLES, DOUBLES, INTEGER, DOUBLES)
def over_draws(table: Any, block: int, first: Any, theta: Any, draws: int, totals: Any) -> int:
    """Add each draw's log-likelihood of one block to ``totals``; 1 if memory has run out.

    ``first`` has the first term's part of the predictor, as draws by rows.
    """
    count, indices = table.scalar_count, integers(table.scalars, 0)
    cells = (table.predictors + 2) * SIZE
    memory = allocate(cells + 2 * count)
    if not memory:
        return 1
    work, scalars = doubles(memory, 0), doubles(memory, cells)
    data = doubles(table.data, block * table.columns * SIZE)
    for draw in range(draws):
        own = doubles(theta, draw * table.size)
        for i in range(SIZE):
            work[i] = first[draw * SIZE + i]
        fill(doubles(work, SIZE), 0.0, (table.predictors - 1) * SIZE)
        for k in range(1, table.term_count):
            _predict(_terms(table.terms, k), block, own, work)
        for k in range(count):
            scalars[k] = own[indices[k]]
        totals[draw] += call(table.loop, (work, data, scalars, doubles(scalars, count)))
    release(memory)
    return 0


@export(DOUBLE, records.CUBIC, DOUBLES, DOUBLES)
def cubic(table: Any, theta: Any, gradient: Any) -> float:
    """A cubic approximation of the log-likelihood and its gradient, plus any exact rows.

    The cubic term is damped so that it never undoes more than half of the quadratic one.
    """
    count, indices, logged = table.count, integers(table.indices, 0), integers(table.logged, 0)
    centre, linear = doubles(table.centre, 0), doubles(table.gradient, 0)
    memory = allocate(table.pairs + 5 * count)
    if not memory:
        return math.nan
    pairs, moved = singles(memory, 0), doubles(memory, table.pairs)
    z, bend, twist = doubles(moved, count), doubles(moved, 2 * count), doubles(moved, 3 * count)
    rounded = singles(moved, 8 * count)
    for k in range(count):
        moved[k] = (math.log(theta[indices[k]]) if logged[k] else theta[indices[k]]) - centre[k]
    at = 0
    for j in range(count):
        rounded[j] = z[j] = dot(doubles(table.inverse, j * count), moved, count)
    for j in range(count):
        for k in range(j + 1):
            pairs[at + k] = rounded[j] * rounded[k]
        at += j + 1
    for k in range(at, table.pairs):
        pairs[k] = 0.0
    value, fall, rise = table.constant, 1e-9, 0.0
    for j in range(count):
        row, total = singles(table.tensor, j * table.pairs), np.float32(0)
        for k in range(table.pairs):
            total += row[k] * pairs[k]
        twist[j], bend[j] = total, dot(doubles(table.curvature, j * count), z, count)
        value += linear[j] * z[j]
        fall += bend[j] * z[j] / 2
        rise += twist[j] * z[j] / 3
    excess = (2 * rise / fall) ** 4
    damping = 1 / math.sqrt(math.sqrt(1 + excess))
    by_rise = damping / (1 + excess)
    by_fall = by_rise * excess * rise / fall - 1
    fill(moved, 0.0, count)
    for j in range(count):
        slope = linear[j] + by_fall * bend[j] + by_rise * twist[j]
        add_multiple(moved, slope, doubles(table.inverse, j * count), count)
    for k in range(count):
        gradient[indices[k]] = moved[k] / theta[indices[k]] if logged[k] else moved[k]
    release(memory)
    if table.exact:
        value += call(integers(table.exact, 0)[0], (table.exact, theta, gradient))
    return value - (fall - 1e-9) + damping * rise
