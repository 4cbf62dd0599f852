"""The log-likelihood of many draws at once.

One matrix product gives a block of rows its linear predictors under all draws, and the family's
fused loop then runs over them while they are in cache.
"""

from __future__ import annotations

import ctypes
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numba import carray, types

from bayesreg.base import threads
from bayesreg.data.rows import Rows
from bayesreg.inference.engine import blocks, packing
from bayesreg.inference.engine.blocks import OFFSET, SIZE, WEIGHT
from bayesreg.inference.engine.elementary import exp
from bayesreg.inference.engine.native import BLOCK, DOUBLES, WORDS, call_block, compiled, pointer
from bayesreg.model import predictors
from bayesreg.model.families import Likelihood
from bayesreg.model.priors.layout import Layout

_SIGNATURE = types.void(WORDS, DOUBLES, DOUBLES, types.int64, types.int64)
_CALL = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)
_PIECE = 8192
_DRAWS = 128  # Their linear predictors on one block take 128 KB.


def _logit(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """``blocks.bernoulli_logit`` without its gradient, which saves a division for each row."""
    total, product = 0.0, 1.0
    for i in range(SIZE):
        total += ((2.0 * data[i] - 1.0) * eta[i] - abs(eta[i])) * data[WEIGHT + i]
        eta[i] = exp(-abs(eta[i]))
    for i in range(SIZE):
        product *= 1.0 + eta[i] * data[WEIGHT + i]
    return 0.5 * total - math.log(product)


def _over_draws(table: Any, theta_: Any, totals_: Any, draws: int, size: int) -> None:
    """As ``loops.rows``, whose table this reads, but for many draws and with no gradient."""
    function, count, width = table[1], table[2], table[3]
    tiles = carray(pointer(table[5]), (count, width, SIZE), np.float64)
    vectors = carray(pointer(table[6]), (count, 4 * SIZE), np.float64)
    constant = carray(pointer(table[7]), 1, np.float64)[0]
    theta, totals = carray(theta_, (draws, size)), carray(totals_, draws)
    coef = np.ascontiguousarray(theta[:, :width])
    links, eta, unused = np.empty((draws, SIZE)), np.empty(2 * SIZE), np.zeros(size)
    sums = np.full(draws, constant)
    for b in range(count):
        np.dot(coef, tiles[b], links)
        data = vectors[b]
        for s in range(draws):
            for i in range(SIZE):
                eta[i] = links[s, i] + data[OFFSET + i]
            sums[s] += call_block(function, (eta, data, theta[s, width:], unused))
    for s in range(draws):
        totals[s] += sums[s]


def log_likelihood(family: Likelihood, layout: Layout, rows: Rows, theta: np.ndarray) -> np.ndarray:
    """The summed log-likelihood of rows without group terms, under each row of ``theta``."""
    theta, totals = np.ascontiguousarray(theta), np.zeros(len(theta))
    if family.kernel is None or layout.links:
        for block in rows.blocks(len(theta)):
            values = predictors.values(layout, block, theta)
            totals += block.counts @ family.logpdf(block.response[:, None], values)
        return totals
    function = _CALL(compiled(_over_draws, _SIGNATURE).address)
    kernel = packing.over_rows(family, layout, rows)
    if kernel.table[1] == compiled(blocks.bernoulli_logit, BLOCK).address:
        kernel.table[1] = compiled(_logit, BLOCK).address
    for at in range(0, len(theta), _DRAWS):
        some = theta[at : at + _DRAWS]
        function(kernel.table.ctypes.data, some.ctypes.data, totals[at:].ctypes.data, *some.shape)
    return totals


def on_all_cores(family: Likelihood, layout: Layout, rows: Rows, theta: np.ndarray) -> np.ndarray:
    """`log_likelihood`, in fixed pieces, so that the sum does not depend on the cores."""

    def score(start: int) -> np.ndarray:
        return log_likelihood(family, layout, rows.take(slice(start, start + _PIECE)), theta)

    with ThreadPoolExecutor(threads.cores()) as pool:
        return sum(pool.map(score, range(0, len(rows), _PIECE)), np.zeros(len(theta)))
