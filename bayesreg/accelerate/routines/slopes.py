"""A linear model's likelihood, with a normal part of some of its slopes integrated out.

The rows of Z are those slopes' columns, times their sds over sigma. The residuals over sigma then
have the covariance K = I + Z'Z. I + ZZ' has the same determinant, so the smaller is factorised.
"""

from __future__ import annotations

import math

from bayesreg.accelerate.routines.arrays import allocate, copy, dot, fill, release
from bayesreg.accelerate.routines.language import Doubles, Integers, call, cast
from bayesreg.accelerate.routines.records import Lapack, Slopes

# Fortran takes every argument by its address. These are the places of the arguments in an array:
# sizes, then options, then doubles. A narrower integer is read from the start of its 8 bytes.
_ROWS, _COUNT, _SIDE, _STEP, _FAILED, _L, _N, _T, _ONE, _FACTOR = range(10)
_LOWER, _PLAIN, _TRANSPOSED = b"LNT"
_BATCH = 128


def _add_product(
    lapack: Lapack, given: Integers, form: int, factor: int, a: Doubles, x: Doubles, y: Doubles
) -> None:
    """Add A x or A' x, times the double at ``factor``, to y. A has ``given[_COUNT]`` columns."""
    rows, step = given + _ROWS, given + _STEP
    count, one = given + _COUNT, given + _ONE
    call(lapack.dgemv, given + form, rows, count, given + factor, a, rows, x, step, one, y, step)


def _solved(lapack: Lapack, given: Integers, z: Doubles, w: Doubles, t: Doubles) -> float:
    """Turn ``w`` into K^-1 w, and give log det K. Z is overwritten.

    ``t`` starts as zeros. It gets Z K^-1 w, then the diagonal of Z K^-1 Z', and then is scratch.
    """
    rows, count, side = given[_ROWS], given[_COUNT], given[_SIDE]
    lower, plain, one, failed = given + _L, given + _N, given + _ONE, given + _FAILED
    n, m, size, step = given + _ROWS, given + _COUNT, given + _SIDE, given + _STEP
    shares, factor = t + count, t + 2 * count
    for k in range(side):
        factor[k * (side + 1)] = 1.0
    form, inner = given + (_T if count < rows else _N), n if count < rows else m
    call(lapack.dsyrk, lower, form, size, inner, one, z, n, one, factor, size)
    call(lapack.dpotrf, lower, size, factor, size, failed)
    if given[_FAILED]:
        return math.nan
    log_det = 0.0
    for k in range(side):
        log_det += 2 * math.log(factor[k * (side + 1)])
    if count < rows:
        _add_product(lapack, given, _T, _ONE, z, w, t)
        call(lapack.dpotrs, lower, size, step, factor, size, t, size, failed)
        _add_product(lapack, given, _N, _FACTOR, z, t, w)
        call(lapack.dtrtri, lower, plain, size, factor, size, failed)
    else:
        call(lapack.dpotrs, lower, size, step, factor, size, w, size, failed)
        _add_product(lapack, given, _T, _ONE, z, w, t)
        call(lapack.dtrtri, lower, plain, size, factor, size, failed)
        call(lapack.dtrmm, lower, lower, plain, plain, n, m, one, factor, size, z, n)
    for k in range(count):
        own = (factor if count < rows else z) + k * side
        squares = dot(own, own, side)
        shares[k] = 1 - squares if count < rows else squares
    return log_det


def slopes(table: Slopes, theta: Doubles, gradient: Doubles) -> float:
    """The log-likelihood and its gradient, with the parts whose sds are above 0 integrated."""
    rows, width, sds, count = table.rows, table.width, theta + table.sds, 0
    for k in range(table.shrunk):
        count += sds[k] > 0.0
    side = count if count < rows else rows
    w = allocate(_FACTOR + 1 + rows + count * (rows + 2) + side * side)
    if not w:
        return math.nan
    z = w + rows
    t = z + count * rows
    doubles = t + (2 * count + side * side)
    given = cast(Integers, doubles)
    given[_ROWS], given[_COUNT], given[_SIDE], given[_STEP], given[_FAILED] = (
        rows,
        width,
        side,
        1,
        0,
    )
    given[_L], given[_N], given[_T] = _LOWER, _PLAIN, _TRANSPOSED
    sigma = theta[table.sigma] if table.sigma >= 0 else 1.0
    doubles[_ONE], doubles[_FACTOR] = 1.0, -1.0
    copy(w, table.y, rows)
    _add_product(table.lapack, given, _N, _FACTOR, table.x, theta, w)
    own, log_det = z, 0.0
    for k in range(table.shrunk):
        if sds[k] > 0.0:
            column, scale = table.columns + k * rows, sds[k] / sigma
            for i in range(rows):
                own[i] = scale * column[i]
            own += rows
    fill(t, 0.0, 2 * count + side * side)
    given[_COUNT] = count
    if count:
        log_det = _solved(table.lapack, given, z, w, t)
    # The residuals were not divided by sigma, so neither w nor t has been.
    precision, at = 1 / (sigma * sigma), 0
    squares = dot(w, w, rows) * precision
    by_sigma = squares - table.n
    for k in range(table.shrunk):
        if sds[k] > 0.0:
            explained, share = t[at] * t[at] * precision, t[count + at]
            gradient[table.sds + k] = (explained - share) / sds[k]
            squares += explained
            by_sigma += share
            at += 1
    # The last columns go first, since they are still in the cache.
    doubles[_FACTOR], end = precision, width
    for _ in range((width + _BATCH - 1) // _BATCH):
        given[_COUNT] = _BATCH if end > _BATCH else end
        end -= given[_COUNT]
        _add_product(table.lapack, given, _T, _FACTOR, table.x + end * rows, w, gradient + end)
    if table.sigma >= 0:
        gradient[table.sigma] = by_sigma / sigma
    release(w)
    return table.constant - table.n * math.log(sigma) - (squares + log_det) / 2
