"""The log-likelihood of many draws at once.

One matrix product gives a block of rows its linear predictors under all draws, and the family's
fused loop then runs over them while they are in cache.
"""

from __future__ import annotations

import ctypes
from functools import partial, reduce
from typing import Any

import numpy as np
from numba import carray, from_dtype, types

from bayesreg.accelerate.kernels import packing
from bayesreg.accelerate.kernels.blocks import SIZE
from bayesreg.accelerate.kernels.loops import ROWS, TERM, predict
from bayesreg.accelerate.kernels.native import DOUBLES, call, compiled, pointer
from bayesreg.data.rows import Rows
from bayesreg.model.families import BaseFamily
from bayesreg.model.priors.layout import Layout
from bayesreg.model.spec import Spec

_SIGNATURE = types.void(from_dtype(ROWS), DOUBLES, DOUBLES, types.int64, types.int64)
_CALL = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)
# Past this many cells, scoring many draws on each block beats one pass for each draw.
_BATCHED = 250_000
_DRAWS = 128  # Their linear predictors on one block take 128 KB.


def _over_draws(table: Any, theta_: Any, totals_: Any, draws: int, size: int) -> None:
    """Add each draw's log-likelihood of the rows to ``totals``, with no gradient."""
    theta, totals = carray(theta_, (draws, size)), carray(totals_, draws)
    data = carray(pointer(table.data), (table.blocks, table.columns * SIZE), np.float64)
    terms = carray(pointer(table.terms), table.term_count, TERM)
    indices = carray(pointer(table.scalars), table.scalar_count, np.int64)
    tiles = carray(pointer(terms[0].values), (table.blocks, terms[0].width, SIZE), np.float64)
    coef, first = np.ascontiguousarray(theta[:, : terms[0].width]), np.zeros((draws, SIZE))
    work, unused = np.empty((table.predictors + 1, SIZE)), np.zeros(table.size)
    scalars = np.empty(len(indices))
    for block in range(table.blocks):
        if terms[0].width:
            np.dot(coef, tiles[block], first)
        for s in range(draws):
            for i in range(SIZE):
                work[0, i] = first[s, i]
            for k in range(1, table.predictors):
                work[k] = 0.0
            for k in range(1, len(terms)):
                predict(terms[k], block, theta[s], work)
            for k in range(len(indices)):
                scalars[k] = theta[s, indices[k]]
            totals[s] += call(table.loop, (work, data[block], scalars, unused))
    pooled = carray(pointer(table.pooled), 1, ROWS)
    for s in range(draws):
        totals[s] += table.constant
        if table.pooled:
            totals[s] += call(table.function, (pooled, theta[s], unused))


def log_likelihood(family: BaseFamily, layout: Layout, rows: Rows, theta: np.ndarray) -> np.ndarray:
    """The summed log-likelihood of ``rows``, under each row of ``theta``."""
    theta, totals = np.ascontiguousarray(theta, dtype=float), np.zeros(len(theta))
    function = _CALL(compiled(_over_draws, _SIGNATURE).address)
    for case, own in packing.cases(family, rows):
        kernel = packing.of_case(case, layout, own, slopes=False)
        for at in range(0, len(theta), _DRAWS):
            some, out = theta[at : at + _DRAWS], totals[at:].ctypes.data
            function(kernel.table.ctypes.data, some.ctypes.data, out, *some.shape)
    return totals


def pay(spec: Spec) -> bool:
    """Whether scoring many draws in one pass over the rows beats one pass for each draw."""
    return spec.needs_passes or (not spec.summarised and spec.training.x.size > _BATCHED)


def of_training(spec: Spec, theta: np.ndarray) -> np.ndarray:
    """The log-likelihood of all training rows under each row of ``theta``, in one pass."""
    each = partial(log_likelihood, spec.family, spec.layout, theta=theta)
    return spec.source.reduce(f"Scoring {len(theta):,} draws", each, partial(reduce, np.add))
