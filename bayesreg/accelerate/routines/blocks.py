"""The loops over a block of rows that are written by hand.

They keep the contract in ``kernels.derived``. The data are the weights, and then y. The logistic
ones pay in ``benchmarks/loops.py``, and the softmax takes its number of levels as data.
"""

from __future__ import annotations

import math

from bayesreg.accelerate.routines.arrays import (
    fill,
)
from bayesreg.accelerate.routines.elementary import exp, log, log1p
from bayesreg.accelerate.routines.language import (
    Doubles,
    any_order,
    select,
)
from bayesreg.accelerate.routines.records import (
    SIZE,
)


@any_order
def bernoulli_logit(
    eta: Doubles, data: Doubles, scalars: Doubles, slopes: Doubles, used: int
) -> float:
    """The logistic log-likelihood of rows that weigh 0 or 1; ``eta`` is left as its gradient."""
    total, odds = 0.0, eta + SIZE
    # Two short loops outrun one long one.
    for i in range(SIZE):
        odds[i] = exp(-abs(eta[i]))
    for i in range(SIZE):
        sign = (2.0 * data[SIZE + i] - 1.0) * data[i]
        margin, e = sign * eta[i], odds[i] * data[i]
        # A product, since LLVM does not vectorise a sum that only some rows add to.
        total += margin * (1.0 if margin < 0.0 else 0.0)
        eta[i] = sign * (1.0 if margin < 0.0 else e) / (1.0 + e)
        odds[i] = e
    # The product of (1 + e) is kept less its 1, so that tiny terms keep their digits.
    for i in range(32):
        a = odds[i] + odds[i + 32] + odds[i] * odds[i + 32]
        b = odds[i + 64] + odds[i + 96] + odds[i + 64] * odds[i + 96]
        odds[i] = a + b + a * b
    for i in range(8):
        a = odds[i] + odds[i + 8] + odds[i] * odds[i + 8]
        b = odds[i + 16] + odds[i + 24] + odds[i + 16] * odds[i + 24]
        odds[i] = a + b + a * b
    excess = 0.0
    for i in range(8):
        excess += odds[i] + odds[i] * excess
    return total - log1p(excess)


@any_order
def bernoulli_logit_value(
    eta: Doubles, data: Doubles, scalars: Doubles, slopes: Doubles, used: int
) -> float:
    """The logistic log-likelihood of rows that weigh 0 or 1, without its gradient."""
    total, product = 0.0, 1.0
    for i in range(SIZE):
        total += ((2.0 * data[SIZE + i] - 1.0) * eta[i] - abs(eta[i])) * data[i]
        eta[i] = exp(-abs(eta[i]))
    for i in range(SIZE):
        product *= 1.0 + eta[i] * data[i]
    return 0.5 * total - math.log(product)


@any_order
def bernoulli_logit_weighted(
    eta: Doubles, data: Doubles, scalars: Doubles, slopes: Doubles
) -> float:
    """The logistic log-likelihood of rows of any weight; ``eta`` is left as its gradient."""
    total, odds = 0.0, eta + SIZE
    for i in range(SIZE):
        odds[i] = exp(-abs(eta[i]))
    for i in range(SIZE):
        sign = 2.0 * data[SIZE + i] - 1.0
        margin, e = sign * eta[i], odds[i]
        total += data[i] * (select(margin < 0.0, margin, 0.0 * e) - log1p(e))
        eta[i] = data[i] * sign * select(margin < 0.0, 1.0, e) / (1.0 + e)
    return total


@any_order
def softmax(eta: Doubles, data: Doubles, scalars: Doubles, slopes: Doubles, used: int) -> float:
    """The categorical log-likelihood; ``eta`` is left as its gradient.

    A third column of data has the number of predictors. The first level has none.
    """
    count, y, total = int(data[2 * SIZE]), data + SIZE, 0.0
    top, sums = eta + count * SIZE, eta + (count + 1) * SIZE
    fill(top, 0.0, 2 * SIZE)
    for k in range(count):
        own = eta + k * SIZE
        for i in range(SIZE):
            top[i] = select(own[i] > top[i], own[i], top[i])
            sums[i] += select(y[i] == k + 1, own[i], 0.0)
    for i in range(SIZE):
        total += data[i] * (sums[i] - top[i])
        sums[i] = exp(-top[i])
    for k in range(count):
        own = eta + k * SIZE
        for i in range(SIZE):
            own[i] = exp(own[i] - top[i])
            sums[i] += own[i]
    for i in range(SIZE):
        total -= data[i] * log(sums[i])
        sums[i] = 1.0 / sums[i]
    for k in range(count):
        own = eta + k * SIZE
        for i in range(SIZE):
            own[i] = data[i] * (select(y[i] == k + 1, 1.0, 0.0) - own[i] * sums[i])
    return total
