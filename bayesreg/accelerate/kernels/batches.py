"""The log-likelihood of many draws at once.

One matrix product gives a block of rows its linear predictors under all draws, and the family's
fused loop then runs over them while they are in cache.
"""

from __future__ import annotations

import ctypes
from functools import partial, reduce

import numpy as np

from bayesreg.accelerate.compiler import library
from bayesreg.accelerate.kernels import packing
from bayesreg.accelerate.routines.records import SIZE
from bayesreg.data.rows import Rows
from bayesreg.model.families import BaseFamily
from bayesreg.model.priors.layout import Layout
from bayesreg.model.spec import Spec

_CALL = ctypes.CFUNCTYPE(
    ctypes.c_int64,
    ctypes.c_void_p,
    ctypes.c_int64,
    *[ctypes.c_void_p] * 2,
    ctypes.c_int64,
    ctypes.c_void_p,
)
# Past this many cells, scoring many draws on each block beats one pass for each draw.
_BATCHED = 250_000
_DRAWS = 256  # Their linear predictors on one block take 256 KB.


def _over_draws(kernel: packing.Kernel, theta: np.ndarray) -> np.ndarray:
    """The log-likelihood of one case's rows under each row of ``theta``, with no gradient."""
    function, fields = _CALL(library.routine("over_draws")), kernel.owned
    tiles = fields["each"][0].owned["values"]
    coef, first = np.ascontiguousarray(theta[:, : tiles.shape[1]]), np.empty((len(theta), SIZE))
    totals = np.full(len(theta), fields["constant"], dtype=float)
    table = kernel.table.ctypes.data
    rest = first.ctypes.data, theta.ctypes.data, len(theta), totals.ctypes.data
    for block, tile in enumerate(tiles):
        np.dot(coef, tile, first)
        if function(table, block, *rest):
            raise MemoryError
    return totals + ([fields["further"](each)[0] for each in theta] if fields["further"] else 0)


def log_likelihood(family: BaseFamily, layout: Layout, rows: Rows, theta: np.ndarray) -> np.ndarray:
    """The summed log-likelihood of ``rows``, under each row of ``theta``."""
    theta, totals = np.ascontiguousarray(theta, dtype=float), np.zeros(len(theta))
    for case, own in packing.cases(family, rows):
        kernel = packing.of_case(case, layout, own, slopes=False)
        for at in range(0, len(theta), _DRAWS):
            totals[at : at + _DRAWS] += _over_draws(kernel, theta[at : at + _DRAWS])
    return totals


def pay(spec: Spec) -> bool:
    """Whether scoring many draws in one pass over the rows beats one pass for each draw."""
    return spec.needs_passes or (not spec.summarised and spec.training.x.size > _BATCHED)


def of_training(spec: Spec, theta: np.ndarray) -> np.ndarray:
    """The log-likelihood of all training rows under each row of ``theta``, in one pass."""
    each = partial(log_likelihood, spec.family, spec.layout, theta=theta)
    return spec.source.reduce(f"Scoring {len(theta):,} draws", each, partial(reduce, np.add))
