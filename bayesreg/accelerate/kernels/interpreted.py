"""A block loop that runs in NumPy, for a density with a step that cannot be compiled."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from bayesreg.accelerate.routines.records import SIZE
from bayesreg.model.families import autodiff, tracing
from bayesreg.model.families.tracing import Node

_C_BLOCK = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 4, ctypes.c_int64)


def _at(address: int, *shape: int) -> np.ndarray:
    """A writable NumPy view of the doubles at a memory address."""
    return np.frombuffer((ctypes.c_double * int(np.prod(shape))).from_address(address)).reshape(
        shape
    )


def loop(logp: Any, etas: list[Node], scalars: list[Node]) -> tuple[int, list[np.ndarray], Any]:
    """A C callback that evaluates ``logp`` and its gradient on a block of rows, in NumPy.

    Gives its address, the data columns that it reads, and the object that keeps it alive.
    """
    outputs = [logp, *(autodiff.differentiate(logp, variable) for variable in etas + scalars)]
    operands = (a for node in [*tracing.nodes(outputs), Node(None, outputs)] for a in node.args)
    data = list({id(a): a for a in operands if isinstance(a, np.ndarray) and a.ndim}.values())

    def block(eta_at: int, data_at: int, scalars_at: int, slopes_at: int, used: int) -> float:
        eta, (weights, *columns) = _at(eta_at, len(etas), SIZE), _at(data_at, 1 + len(data), SIZE)
        inputs = [*eta.copy(), *_at(scalars_at, len(scalars)), *columns]
        try:
            results = tracing.evaluate(outputs, [*etas, *scalars, *data], inputs)  # type: ignore[list-item]
        except Exception:  # No exception can pass through the C code that called this.
            return np.nan
        value, *slopes = (weights * result for result in results)
        eta[:] = np.reshape(slopes[: len(etas)], eta.shape)
        _at(slopes_at, len(scalars))[:] += [slope.sum() for slope in slopes[len(etas) :]]
        return float(value.sum())

    callback = _C_BLOCK(block)
    return ctypes.cast(callback, ctypes.c_void_p).value or 0, data, callback
