"""The block loops that are written by hand, since ``benchmarks/loops.py`` shows that they pay.

They keep the contract in ``derived``. The data are the weights, which here are 0 or 1, and then y.
"""

from __future__ import annotations

import math
from typing import Any

from numba import carray

from bayesreg.accelerate.kernels.elementary import exp, log1p

SIZE = 128


def bernoulli_logit(eta: Any, data: Any, scalars: Any, slopes: Any) -> float:
    """The logistic log-likelihood of one block of rows; ``eta`` is left holding its gradient."""
    total, odds = 0.0, carray(eta, 2 * SIZE)[SIZE:]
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


def bernoulli_logit_value(eta: Any, data: Any, scalars: Any, slopes: Any) -> float:
    """The logistic log-likelihood of one block of rows, without its gradient."""
    total, product = 0.0, 1.0
    for i in range(SIZE):
        total += ((2.0 * data[SIZE + i] - 1.0) * eta[i] - abs(eta[i])) * data[i]
        eta[i] = exp(-abs(eta[i]))
    for i in range(SIZE):
        product *= 1.0 + eta[i] * data[i]
    return 0.5 * total - math.log(product)
