"""A fused log-likelihood as a PyTensor op."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from bayesreg.accelerate.kernels import loops, native, packing


class FusedLikelihood(Op):
    """(theta in block order, the index of each, a kernel's table) -> (value, gradient).

    The kernel is an input, so one compiled graph serves every family and every table.
    """

    __props__ = ()

    def make_node(self, theta: Any, order: Any, table: Any) -> Any:
        """Declare the inputs and outputs."""
        inputs = [pt.as_tensor(value) for value in (theta, order, table)]
        return Apply(self, inputs, [pt.dscalar(), pt.dvector()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        """Evaluate outside Numba."""
        theta, order, table = inputs
        kernel = packing.Kernel(np.ascontiguousarray(table), None)
        value, gradient = kernel(theta[np.argsort(order)])
        outputs[0][0], outputs[1][0] = np.asarray(value), gradient[order]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        """Only the value depends differentiably on theta."""
        return [[True, False], [False, False], [False, False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """Reuse the gradient that the same pass computed."""
        return [cotangents[0] * outputs[1], DisconnectedType()(), DisconnectedType()()]


@register_funcify_and_cache_key(FusedLikelihood)
def _funcify(op: Any, node: Any, **kwargs: Any) -> tuple[Any, str]:
    """Give PyTensor's Numba backend the code of `FusedLikelihood`, and its cache key."""
    native.require_compiler()
    return numba_njit(loops.fused), f"fused_{native.DIGEST}"
