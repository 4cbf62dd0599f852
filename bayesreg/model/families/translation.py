"""Turn a PyTensor graph that treats each row alike into a NumPy function that can be traced.

The graph is run once on arrays of nodes. Ops that only move entries about do so by their own code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families import links, tracing
from bayesreg.model.families.tracing import Node

# PyTensor's scalar ops name their NumPy function, except for these.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: reduce(np.add, terms),
    "Mul": lambda *factors: reduce(np.multiply, factors),
    "AND": np.logical_and,
    "OR": np.logical_or,
    "Invert": np.logical_not,
    "Clip": np.clip,
    "Identity": lambda x: x,
    "Second": lambda _, x: x,
    "RoundHalfToEven": np.rint,
    "Log2": lambda x: np.log(x) / np.log(2),
    "Log10": lambda x: np.log(x) / np.log(10),
    "Softplus": lambda x: -links.log_expit(-x),
    "Log1mexp": lambda x: np.where(x < -0.7, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}
_MOVES = ("DimShuffle", "Shape", "Reshape", "SpecifyShape", "Subtensor", "AdvancedSubtensor")


def _function(op: Any, dtype: str) -> Callable[..., Any]:
    """The NumPy counterpart of a scalar op."""
    if (name := type(op).__name__) == "Cast":
        return {"b": lambda x: x != 0, "f": lambda x: x}.get(np.dtype(dtype).kind, np.trunc)
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    if not getattr(op, "nfunc_spec", None):
        raise tracing.unsupported(str(op))
    module, _, name = op.nfunc_spec[0].rpartition(".")
    return getattr(special if module else np, name)


def _entries(value: Any) -> np.ndarray:
    """``value`` as an array, which NumPy may not make of a node."""
    if isinstance(value, Node):
        value, node = np.empty((), dtype=object), value
        value[()] = node
    return np.asarray(value)


def _gather(array: np.ndarray, indices: Sequence[np.ndarray]) -> Any:
    """``array[*indices]`` for indices that hold nodes, as when y picks a category's chance."""

    def pick(part: Any, *index: Any) -> Any:
        if not index:
            return part
        options = (pick(option, *index[1:]) for option in part)
        return sum(np.where(index[0] == k, option, 0.0) for k, option in enumerate(options))

    return np.frompyfunc(partial(pick, array), len(indices), 1)(*indices)


def _perform(step: Any, args: list[Any]) -> list[Any]:
    """The outputs of one step of a graph."""
    from pytensor.compile.builders import OpFromGraph
    from pytensor.tensor.basic import Alloc, Join, MakeVector
    from pytensor.tensor.elemwise import CAReduce, Elemwise
    from pytensor.tensor.subtensor import AdvancedSubtensor

    op, traced = step.op, [a.dtype == object for a in args]
    if isinstance(op, OpFromGraph):
        return _run(op.inner_outputs, op.inner_inputs, args)
    if any(traced) and isinstance(op, Elemwise | CAReduce):
        function = _function(op.scalar_op, step.outputs[0].dtype)
        each = np.frompyfunc(function, len(args) + isinstance(op, CAReduce), 1)
        if isinstance(op, Elemwise):
            return [each(*args)]
        for axis in sorted(range(args[0].ndim) if op.axis is None else op.axis, reverse=True):
            args[0] = _entries(each.reduce(args[0], axis))
        return args
    if isinstance(op, AdvancedSubtensor) and any(traced[1:]) and len(args) == args[0].ndim + 1:
        return [_gather(args[0], args[1:])]
    if isinstance(op, Alloc):
        return [np.broadcast_to(args[0], tuple(args[1:]))]
    if isinstance(op, Join | MakeVector):
        return [np.concatenate([np.atleast_1d(a) for a in args], getattr(op, "axis", 0))]
    if any(traced) and not type(op).__name__.startswith(_MOVES):
        raise tracing.unsupported(str(op))
    results: list[list[Any]] = [[None] for _ in step.outputs]
    op.perform(step, args, results)
    return [result for (result,) in results]


def _run(outputs: Sequence[Any], inputs: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    from pytensor.graph.traversal import toposort

    known = dict(zip(inputs, values, strict=True))

    def value(variable: Any) -> np.ndarray:
        if variable not in known:  # A constant, or the user's shared data.
            return np.asarray(variable.data if hasattr(variable, "data") else variable.get_value())
        return _entries(known[variable])

    for step in toposort(outputs, blockers=inputs):
        known.update(zip(step.outputs, _perform(step, [*map(value, step.inputs)]), strict=True))
    return [value(output) for output in outputs]


def in_numpy(output: Any, inputs: Sequence[Any]) -> Callable[..., Any]:
    """The vector ``output`` as a function of the vectors ``inputs``, whose arguments broadcast."""
    from pytensor.graph import rewrite_graph

    # PyMC's formulas count on these rewrites for their digits.
    output = rewrite_graph(output, include=("canonicalize", "stabilize"), clone=True)
    # A second row shows whether the first depends on any other.
    own, other = [Node() for _ in inputs], [Node() for _ in inputs]
    rows = [np.fromiter(pair, dtype=object) for pair in zip(own, other, strict=True)]
    with np.errstate(all="ignore"):
        graph = _run([output], inputs, rows)[0][0]
    if tracing.depends(graph, other):
        raise TypeError("one row's density depends on the other rows")

    def function(*args: Any) -> Any:
        floats = [a if isinstance(a, Node) else np.asarray(a, dtype=float) for a in args]
        (result,) = tracing.evaluate([graph], own, floats)
        if any(isinstance(a, Node) for a in args):
            return result
        return result + np.zeros(np.broadcast(*floats).shape)

    return function
