"""A split of a vector that is quick to compile.

PyTensor's own Numba code for a split builds lists and error strings. That would be a third of the
first fit's compilation, and much of a small model's gradient.
"""

from __future__ import annotations

import hashlib
from typing import Any

from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.basic import Split


class Pieces(Split):
    """A `Split` of a vector whose sizes are known to be right."""


@register_funcify_and_cache_key(Pieces)
def _funcify(op: Any, node: Any, **kwargs: Any) -> tuple[Any, str]:
    """Generate Numba code that splits a vector by plain slices, and its cache key."""
    count = op.len_splits
    source = "\n    ".join(
        [
            "def pieces(x, sizes):",
            "at0 = 0",
            *(f"at{k + 1} = at{k} + sizes[{k}]" for k in range(count)),
            "return " + ", ".join(f"x[at{k}:at{k + 1}]" for k in range(count)),
        ]
    )
    function = compile_numba_function_src(source, "pieces")
    return numba_njit(function), hashlib.sha256(source.encode()).hexdigest()


@node_rewriter([Split])
def _swap(graph: Any, node: Any) -> list[Any] | None:
    """The graph rewrite that replaces a `Split` of a vector by `Pieces`."""
    if isinstance(node.op, Pieces) or node.inputs[0].ndim != 1:
        return None
    return list(Pieces(node.op.len_splits, 0).make_node(*node.inputs).outputs)


# Gradients of joins are splits too, so the swap is made on the finished graph.
QUICK_SPLITS = in2out(_swap)
