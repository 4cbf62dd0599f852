"""Two PyTensor ops on a constant matrix that is stored row by row in a vector.

PyTensor's own product and triangular solve would copy the matrix, and differentiate in it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from bayesreg.accelerate.kernels import native


def _product(flat: np.ndarray, x: np.ndarray, like: np.ndarray) -> np.ndarray:
    """M x, for a matrix stored row by row in ``flat``, with as many rows as ``like``."""
    out, width = np.empty(len(like)), len(x)
    for i in range(len(like)):
        row, total = flat[i * width : (i + 1) * width], 0.0
        for k in range(width):
            total += row[k] * x[k]
        out[i] = total
    return out


def _product_back(flat: np.ndarray, x: np.ndarray, like: np.ndarray) -> np.ndarray:
    """M' x, for a matrix stored row by row in ``flat``, with as many columns as ``like``."""
    out, width = np.zeros(len(like)), len(like)
    for i in range(len(x)):
        row, own = flat[i * width : (i + 1) * width], x[i]
        for k in range(width):
            out[k] += row[k] * own
    return out


def _substitution(flat: np.ndarray, scales: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Solve x + scales * (M x) = target by forward substitution; M is strictly lower."""
    size = len(target)
    out = np.empty(size)
    for i in range(size):
        row, total = flat[i * size : (i + 1) * size], 0.0
        for k in range(i):
            total += row[k] * out[k]
        out[i] = target[i] - scales[i] * total
    return out


def _substitution_back(flat: np.ndarray, scales: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Solve the transpose of the system of `_substitution`, for its gradient."""
    size, out = len(target), target.copy()
    for i in range(size - 1, 0, -1):
        row, own = flat[i * size : (i + 1) * size], scales[i] * out[i]
        for k in range(i):
            out[k] -= row[k] * own
    return out


_LOOPS = {f.__name__: f for f in (_product, _product_back, _substitution, _substitution_back)}


class _Loop(Op):
    """A PyTensor op that runs one of the matrix loops above, chosen by name."""

    __props__ = ("loop",)

    def __init__(self, loop: str) -> None:
        self.loop = loop

    def make_node(self, *vectors: Any) -> Any:
        """Declare three vectors as inputs and one as the output."""
        return Apply(self, [pt.as_tensor(vector) for vector in vectors], [pt.dvector()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        """Evaluate outside Numba."""
        outputs[0][0] = _LOOPS[self.loop](*inputs)

    def infer_shape(self, *arguments: Any) -> list[Any]:
        """The result is as long as the third input."""
        return [arguments[-1][2]]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        """Which inputs have a gradient: never the matrix, and a product's third input never."""
        return [[False], [True], [self.loop == "_substitution"]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """The gradients in the inputs, through the transposed loop."""
        (flat, second, _), back, none = inputs, _Loop(f"{self.loop}_back"), DisconnectedType()
        if self.loop == "_product":
            return [none(), back(flat, cotangents[0], second), none()]
        pulled = back(flat, second, cotangents[0])
        return [none(), -pulled * product(flat, outputs[0], second), pulled]


# (M, x, a vector as long as the result) -> M x.
product = _Loop("_product")
# (M, v, t) -> the x for which x + v * (M x) = t, where M is zero from its diagonal up.
substitution = _Loop("_substitution")


@register_funcify_and_cache_key(_Loop)
def _funcify(op: Any, node: Any, **kwargs: Any) -> tuple[Any, str]:
    """Give PyTensor's Numba backend the code of a matrix loop, and its cache key."""
    return numba_njit(_LOOPS[op.loop], fastmath=True), f"{op.loop}_{native.DIGEST}"
