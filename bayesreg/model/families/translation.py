"""Turn a PyTensor graph that treats each row alike into a NumPy function that can be traced.

The graph is run once on arrays of nodes. Ops that only move entries about do so by their own code.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families import links, tails, tracing
from bayesreg.model.families.tracing import Function, Node

# PyTensor's scalar ops name their NumPy function, except for these.
_FUNCTIONS: dict[str, Function] = {
    "Add": lambda *terms: reduce(np.add, terms),
    "Mul": lambda *factors: reduce(np.multiply, factors),
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": lambda a, b: (a != 0) != (b != 0),
    "Invert": np.logical_not,
    "Clip": np.clip,
    "Identity": lambda x: x,
    "Second": lambda _, x: x,
    "RoundHalfToEven": np.rint,
    "Log2": lambda x: np.log(x) / np.log(2),
    "Log10": lambda x: np.log(x) / np.log(10),
    "Softplus": lambda x: -links.log_expit(-x),
    "Log1mexp": tails.log1mexp,
}
# The ops whose own code works on nodes.
_MOVES = ("DimShuffle", "Shape", "Reshape", "SpecifyShape", "Subtensor", "AdvancedSubtensor", "Dot")
# Without these rewrites, a wrapped variable would be drawn just to learn its shape.
SHAPES = ("ShapeOpt", "local_shape_to_shape_i", "local_track_shape_i", "useless")


def _numpy_function(op: Any, dtype: str) -> Function:
    """The NumPy or SciPy function that does what one of PyTensor's scalar ops does."""
    if (name := type(op).__name__) == "Cast":
        return {"b": lambda x: x != 0, "f": lambda x: x}.get(np.dtype(dtype).kind, np.trunc)
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    if not getattr(op, "nfunc_spec", None):
        raise tracing.unsupported(str(op))
    module, _, name = op.nfunc_spec[0].rpartition(".")
    return getattr(special if module else np, name)


def _as_array(value: Any) -> np.ndarray:
    """``value`` as an array; a traced node becomes the one entry of an array of objects."""
    if isinstance(value, Node):
        value, node = np.empty((), dtype=object), value
        value[()] = node
    return np.asarray(value)


def _gather(array: np.ndarray, indices: Sequence[np.ndarray]) -> Any:
    """``array[*indices]`` for indices that hold nodes, as when y picks a category's chance."""

    def pick(part: Any, *index: Any) -> Any:
        """The entry of ``part`` at a traced index, as a sum of ``where`` over all its entries."""
        if not index:
            return part
        options = (pick(option, *index[1:]) for option in part)
        return sum(np.where(index[0] == k, option, 0.0) for k, option in enumerate(options))

    return np.frompyfunc(partial(pick, array), len(indices), 1)(*indices)


def _perform(step: Any, args: list[Any]) -> list[Any]:
    """The outputs of one step of a PyTensor graph, from arguments that may hold traced nodes."""
    from pytensor.compile.builders import OpFromGraph
    from pytensor.tensor.basic import Alloc, Join, MakeVector
    from pytensor.tensor.elemwise import CAReduce, Elemwise
    from pytensor.tensor.subtensor import AdvancedSubtensor

    op = step.op
    traced = [a.dtype == object for a in args]
    if isinstance(op, OpFromGraph):
        return _run(op.inner_outputs, op.inner_inputs, args)
    if any(traced) and isinstance(op, Elemwise | CAReduce):
        function = _numpy_function(op.scalar_op, step.outputs[0].dtype)
        each: Any = np.frompyfunc(function, len(args) + isinstance(op, CAReduce), 1)
        if isinstance(op, Elemwise):
            return [each(*args)]
        for axis in sorted(range(args[0].ndim) if op.axis is None else op.axis, reverse=True):
            args[0] = _as_array(each.reduce(args[0], axis))
        return args
    if isinstance(op, AdvancedSubtensor) and any(traced[1:]) and len(args) == args[0].ndim + 1:
        return [_gather(args[0], args[1:])]
    if isinstance(op, Alloc):
        return [np.broadcast_to(args[0], tuple(args[1:]))]
    if isinstance(op, Join | MakeVector):
        return [np.concatenate([np.atleast_1d(a) for a in args], getattr(op, "axis", 0))]
    if type(op).__name__ in ("ScalarFromTensor", "TensorFromScalar"):
        return args
    if any(traced) and not type(op).__name__.startswith(_MOVES):
        raise tracing.unsupported(str(op))
    results: list[list[Any]] = [[None] for _ in step.outputs]
    op.perform(step, args, results)
    return [result for (result,) in results]


def _run(outputs: Sequence[Any], inputs: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """Evaluate a PyTensor graph step by step, on ``values`` that may hold traced nodes."""
    from pytensor.graph.traversal import toposort

    known = dict(zip(inputs, values, strict=True))

    def value(variable: Any) -> np.ndarray:
        """The array that a variable of the graph stands for."""
        if variable not in known:  # A constant, or the user's shared data.
            return np.asarray(variable.data if hasattr(variable, "data") else variable.get_value())
        return _as_array(known[variable])

    for step in toposort(outputs, blockers=inputs):
        known.update(zip(step.outputs, _perform(step, [*map(value, step.inputs)]), strict=True))
    return [value(output) for output in outputs]


def _trace_first_row(
    output: Any, inputs: Sequence[Any], rows: list[list[Node]], checks: str
) -> Any:
    """The traced graph of the first entry of ``output``, given a node for each input in each row.

    ``checks`` names the PyTensor rewrite that deals with PyMC's checks of parameters.
    """
    from pytensor.graph import rewrite_graph

    # PyMC's formulas count on stabilisation for their digits.
    output = rewrite_graph(
        output, include=(*SHAPES, checks, "canonicalize", "stabilize"), clone=True
    )
    vectors = [np.fromiter(column, dtype=object) for column in zip(*rows, strict=True)]
    with np.errstate(all="ignore"):
        return _run([output], inputs, vectors)[0].flat[0]


def mixes_rows(output: Any, inputs: Sequence[Any]) -> bool:
    """Whether one row of the PyTensor vector ``output`` depends on other rows of ``inputs``."""
    rows = [[Node() for _ in inputs] for _ in range(2)]
    return tracing.depends(
        _trace_first_row(output, inputs, rows, "local_remove_check_parameter"), rows[1]
    )


def in_numpy(output: Any, inputs: Sequence[Any]) -> Function:
    """Translate the PyTensor log density ``output`` into a NumPy function of its ``inputs``.

    The function takes arrays that broadcast, or traced nodes. It is -inf wherever PyMC would raise
    for a parameter's value.
    """
    own = [Node() for _ in inputs]
    graph = _trace_first_row(output, inputs, [own], "local_check_parameter_to_ninf_switch")

    def function(*args: Any) -> Any:
        """Evaluate the graph on arrays, or record it on traced nodes."""
        floats = [a if isinstance(a, Node) else np.asarray(a, dtype=float) for a in args]
        (result,) = tracing.evaluate([graph], own, floats)
        if any(isinstance(a, Node) for a in args):
            return result
        return result + np.zeros(np.broadcast(*floats).shape)

    return function
