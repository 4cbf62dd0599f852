"""Whole log-likelihoods as C functions ``(table, theta, gradient) -> value``.

A table is one of the `records`, filled in ``kernels.packing``. ``gradient`` arrives as zeros. The
value is NaN if memory has run out.
"""

from __future__ import annotations

import math

from bayesreg.accelerate.routines.arrays import (
    add_multiple,
    allocate,
    copy,
    dot,
    fill,
    gather,
    release,
    scatter,
)
from bayesreg.accelerate.routines.language import (
    Doubles,
    Single,
    Singles,
    any_order,
    call,
    cast,
    prefetch,
)
from bayesreg.accelerate.routines.records import (
    DENSE,
    INDEXED,
    SIZE,
    Cubic,
    Linear,
    Rows,
    Sufficient,
    Term,
)

_FIRST_BURST = 48


@any_order
def linear(table: Linear, theta: Doubles, gradient: Doubles) -> float:
    """A fixed gradient, which turns a tape into a vector-Jacobian product."""
    add_multiple(gradient, 1.0, table.gradient, table.size)
    return 0.0


@any_order
def sufficient(table: Sufficient, theta: Doubles, gradient: Doubles) -> float:
    """The linear model from the R factor of [X y]: its cost does not depend on the rows."""
    width, indices, memory = table.width, table.indices, allocate(2 * table.width + 2)
    if not memory:
        return math.nan
    coef, slopes = memory, memory + (width + 1)
    sigma = theta[table.sigma] if table.sigma >= 0 else 1.0
    precision, squares = 1.0 / (sigma * sigma), 0.0
    for k in range(width):
        coef[k], slopes[k] = theta[indices[k]], 0.0
    coef[width], slopes[width] = -1.0, 0.0  # The last column is y.
    runs, values = table.r.runs, table.r.values
    for i in range(table.rows):
        excess = 0.0
        for k in range(table.starts[i], table.starts[i + 1]):
            run = runs[k]
            excess += dot(values + run.start, coef + run.column, run.end - run.start)
        squares += excess * excess * precision
        for k in range(table.starts[i], table.starts[i + 1]):
            run = runs[k]
            own = slopes + run.column
            add_multiple(own, -excess * precision, values + run.start, run.end - run.start)
    scatter(gradient, slopes, indices, width)
    if table.sigma >= 0:
        gradient[table.sigma] = (squares - table.n) / sigma
    release(memory)
    return table.constant - 0.5 * squares - table.n * math.log(sigma)


def _fetch(address: Doubles, lines: int) -> Doubles:
    """Start loading some cache lines, and give the address after them."""
    for line in range(lines):
        prefetch(address + 8 * line)
    return address + 8 * lines


@any_order
def _predict(term: Term, block: int, theta: Doubles, predictors: Doubles) -> None:
    """Add a term's columns times its coefficients to its predictor, on one block of rows."""
    width, eta = term.width, predictors + term.predictor * SIZE
    fours = width // 4 if term.kind == DENSE else 0
    for k in range(fours):
        x = term.values + (block * width + 4 * k) * SIZE
        coef = theta + (term.start + 4 * k)
        w0, w1, w2, w3 = coef[0], coef[1], coef[2], coef[3]
        for i in range(SIZE):
            eta[i] += (w0 * x[i] + w1 * x[SIZE + i]) + (w2 * x[2 * SIZE + i] + w3 * x[3 * SIZE + i])
    for k in range(4 * fours, width):
        x = term.values + (block * width + k) * SIZE
        if term.kind == INDEXED:
            indices = term.indices + (block * width + k) * SIZE
            for i in range(SIZE):
                eta[i] += x[i] * theta[indices[i]]
        else:
            add_multiple(eta, theta[term.start + k] if term.kind == DENSE else 1.0, x, SIZE)


@any_order
def _pull(term: Term, block: int, slopes: Doubles, gradient: Doubles) -> None:
    """Add to ``gradient`` a term's columns times the derivatives in its predictor, on one block."""
    width, eta = term.width, slopes + term.predictor * SIZE
    fours = width // 4 if term.kind == DENSE else 0
    ahead = term.values + ((block + 1) * width * SIZE + 8 * _FIRST_BURST)
    for k in range(fours):
        x = term.values + (block * width + 4 * k) * SIZE
        g0 = g1 = g2 = g3 = 0.0
        ahead = _fetch(ahead, 16)
        for i in range(SIZE):
            g0 += eta[i] * x[i]
            g1 += eta[i] * x[SIZE + i]
            g2 += eta[i] * x[2 * SIZE + i]
            g3 += eta[i] * x[3 * SIZE + i]
        own = gradient + (term.start + 4 * k)
        own[0], own[1], own[2], own[3] = own[0] + g0, own[1] + g1, own[2] + g2, own[3] + g3
    for k in range(4 * fours, width):
        x = term.values + (block * width + k) * SIZE
        if term.kind == INDEXED:
            indices = term.indices + (block * width + k) * SIZE
            for i in range(SIZE):
                gradient[indices[i]] += x[i] * eta[i]
        elif term.kind == DENSE:
            gradient[term.start + k] += dot(eta, x, SIZE)


def _used(table: Rows, block: int) -> int:
    """The number of a block's rows that are not padding."""
    return table.last if block == table.blocks - 1 else SIZE


@any_order
def rows(table: Rows, theta: Doubles, gradient: Doubles) -> float:
    """The log-likelihood of any family and its gradient in theta, summed over blocks of rows."""
    count, indices = table.scalar_count, table.scalars
    cells = (table.predictors + 2) * SIZE  # The two rows after the predictors are the loop's own.
    work = allocate(cells + 2 * count)
    if not work:
        return math.nan
    scalars = work + cells
    slopes, total = scalars + count, table.constant
    for k in range(count):
        scalars[k], slopes[k] = theta[indices[k]], 0.0
    for block in range(table.blocks):
        fill(work, 0.0, table.predictors * SIZE)
        for k in range(table.term_count):
            _predict(table.terms[k], block, theta, work)
        if table.term_count:
            # The next block arrives while this one is worked on, in bursts too short to stall.
            first = table.terms[0]
            _fetch(first.values + (block + 1) * first.width * SIZE, _FIRST_BURST)
        data = table.data + block * table.columns * SIZE
        used = _used(table, block)
        total += call(table.loop, work, data, scalars, slopes, used)
        for k in range(table.predictors if used < SIZE else 0):
            fill(work + (k * SIZE + used), 0.0, SIZE - used)
        for k in range(table.term_count):
            _pull(table.terms[k], block, work, gradient)
    scatter(gradient, slopes, indices, count)
    release(work)
    return total + (call(table.rest.function, table.rest, theta, gradient) if table.rest else 0.0)


@any_order
def over_draws(
    table: Rows, block: int, first: Doubles, theta: Doubles, draws: int, totals: Doubles
) -> int:
    """Add each draw's log-likelihood of one block to ``totals``; 1 if memory has run out.

    ``first`` has the first term's part of the predictor, as draws by rows.
    """
    count, indices = table.scalar_count, table.scalars
    cells = (table.predictors + 2) * SIZE
    work = allocate(cells + 2 * count)
    if not work:
        return 1
    scalars = work + cells
    data = table.data + block * table.columns * SIZE
    used = _used(table, block)
    for draw in range(draws):
        own = theta + draw * table.size
        copy(work, first + draw * SIZE, SIZE)
        fill(work + SIZE, 0.0, (table.predictors - 1) * SIZE)
        for k in range(1, table.term_count):
            _predict(table.terms[k], block, own, work)
        gather(scalars, own, indices, count)
        totals[draw] += call(table.loop, work, data, scalars, scalars + count, used)
    release(work)
    return 0


@any_order
def cubic(table: Cubic, theta: Doubles, gradient: Doubles) -> float:
    """A cubic approximation of the log-likelihood and its gradient, plus any exact rows.

    The cubic term is damped so that it never undoes more than half of the quadratic one.
    """
    count, indices, logged = table.count, table.indices, table.logged
    centre, linear = table.centre, table.gradient
    memory = allocate(table.pairs + 5 * count)
    if not memory:
        return math.nan
    pairs, moved = cast(Singles, memory), memory + table.pairs
    z, bend, twist = moved + count, moved + 2 * count, moved + 3 * count
    rounded = cast(Singles, moved + 4 * count)
    for k in range(count):
        moved[k] = (math.log(theta[indices[k]]) if logged[k] else theta[indices[k]]) - centre[k]
    at = 0
    for j in range(count):
        z[j] = rounded[j] = dot(table.inverse + j * count, moved, count)
    for j in range(count):
        for k in range(j + 1):
            pairs[at + k] = rounded[j] * rounded[k]
        at += j + 1
    for k in range(at, table.pairs):
        pairs[k] = 0.0
    value, fall, rise = table.constant, 1e-9, 0.0
    for j in range(count):
        row, total = table.tensor + j * table.pairs, Single(0.0)
        for k in range(table.pairs):
            total = Single(total + row[k] * pairs[k])
        twist[j], bend[j] = total, dot(table.curvature + j * count, z, count)
        value += linear[j] * z[j]
        fall += bend[j] * z[j] / 2
        rise += twist[j] * z[j] / 3
    ratio = 2 * rise / fall
    excess = ratio * ratio * ratio * ratio
    damping = 1 / math.sqrt(math.sqrt(1 + excess))
    by_rise = damping / (1 + excess)
    by_fall = by_rise * excess * rise / fall - 1
    fill(moved, 0.0, count)
    for j in range(count):
        slope = linear[j] + by_fall * bend[j] + by_rise * twist[j]
        add_multiple(moved, slope, table.inverse + j * count, count)
    for k in range(count):
        gradient[indices[k]] = moved[k] / theta[indices[k]] if logged[k] else moved[k]
    release(memory)
    if table.exact:
        value += call(table.exact.function, table.exact, theta, gradient)
    return value - (fall - 1e-9) + damping * rise
