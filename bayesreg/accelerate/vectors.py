"""Trace NumPy code on vectors, and differentiate it in reverse mode.

`tracing` records elementwise operations. A `Vector` also knows its length, and can be sliced,
summed, joined and multiplied by a constant matrix. A number counts as a vector of length 1.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import linalg

from bayesreg.model.families import autodiff, tracing
from bayesreg.model.families.tracing import Function, Node

# For each operation that is not elementwise, the length of its result, from its arguments.
LENGTHS: dict[Any, Callable[..., Any]] = {}


class Vector(Node):
    """A traced vector; or, as an input with a ``shape`` of two numbers, a constant matrix."""

    def __init__(self, op: Any = None, args: Sequence[Any] = (), shape: Any = None) -> None:
        """A node for ``op(*args)``, or an input of this ``shape``."""
        super().__init__(op, args)
        self.shape = shape or (int(LENGTHS.get(op, _broadcast)(*args)),)

    def __len__(self) -> int:
        """The number of entries, or of a matrix's rows."""
        return int(self.shape[0])

    def __getitem__(self, at: Any) -> Any:
        """The entries at an index, a slice, a mask or an array of indices."""
        # NumPy resolves masks and negative indices, and checks the bounds, as the tape does not.
        at = range(len(self))[at] if isinstance(at, slice) else np.arange(len(self))[at].ravel()
        if not len(at):
            return np.zeros(0)
        if isinstance(at, range) and at.step == 1:
            return _part(self, at.start, len(at))
        if (np.diff(at := np.asarray(at)) == 1).all():
            return _part(self, int(at[0]), len(at))
        return take(self, at)

    def sum(self, axis: int = -1) -> Any:
        """The sum of the entries."""
        return self if len(self) == 1 else total(self)

    def __matmul__(self, vector: Any) -> Any:
        """The product of a matrix and a vector."""
        return product(self, vector)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        """Record ``np.hstack``, ``np.zeros_like``, and what any node records."""
        if function is np.hstack:
            pieces = [piece for piece in args[0] if length(piece)]
            return joined(*pieces) if len(pieces) > 1 else pieces[0] if pieces else np.zeros(0)
        if function is np.zeros_like:
            return np.zeros(len(self))
        return super().__array_function__(function, types, args, options)


def length(value: Any) -> int:
    """The number of entries of a traced vector, an array or a number."""
    return 1 if isinstance(value, float | int) else len(value)


def _broadcast(*args: Any) -> int:
    """The length of an elementwise result."""
    (size,) = {length(a) for a in args} - {1} or {1}
    return size


def structural(size: Callable[..., Any]) -> Callable[[Function], Function]:
    """A decorator for an operation that is not elementwise, whose result has this length."""

    def decorate(body: Function) -> Function:
        """Wrap ``body``, and list it in `LENGTHS`."""

        @functools.wraps(body)
        def function(*args: Any) -> Any:
            """Record one node if any argument is traced; otherwise compute the value."""
            traced = any(isinstance(a, Node) for a in args)
            return tracing.apply(function, *args) if traced else body(*args)

        del function.__wrapped__  # The body is not another form of the operation.
        LENGTHS[function] = size
        return function

    return decorate


@structural(lambda x, start, count: count)
def part(x: Any, start: Any, count: Any) -> Any:
    """``count`` entries of x from ``start`` on."""
    return np.atleast_1d(x)[int(start) : int(start + count)]


def _part(x: Any, start: int, count: int) -> Any:
    """A `part` of x, taken from the vector that x was cut or joined from if it lies in one."""
    if count == length(x):
        return x
    if tracing.made_by(x, part):
        return _part(x.args[0], int(x.args[1]) + start, count)
    for at, piece in pieces(x) if tracing.made_by(x, joined) else ():
        if at <= start and start + count <= at + length(piece):
            return _part(piece, start - at, count)
    return part(x, start, count)


@structural(lambda x, indices: len(indices))
def take(x: Any, indices: np.ndarray) -> Any:
    """The entries of x at some indices."""
    return x[indices]


@structural(lambda x, count: count)
def repeated(x: Any, count: Any) -> Any:
    """One number, ``count`` times."""
    return np.full(int(count), x)


def spread(x: Any, count: int) -> Any:
    """X as a vector of ``count`` entries, if it is one number."""
    return x if length(x) == count else repeated(x, count)


@structural(lambda x: 1)
def total(x: Any) -> Any:
    """The sum of the entries of x."""
    return x.sum(keepdims=True)


@structural(lambda *parts: sum(map(length, parts)))
def joined(*parts: Any) -> Any:
    """Vectors, end to end."""
    return np.hstack(parts)


@structural(lambda size, *pairs: size)
def placed(size: Any, *pairs: Any) -> Any:
    """Zeros, with vectors added. The ``pairs`` are a start or some indices, and then a vector."""
    out = np.zeros(int(size))
    for at, piece in zip(pairs[::2], pairs[1::2], strict=True):
        np.add.at(out, at if np.ndim(at) else int(at) + np.arange(length(piece)), piece)
    return out


def pieces(node: Node) -> Iterator[tuple[Any, Any]]:
    """The (start or indices, vector) pairs that a `joined` or `placed` vector is made of."""
    if node.op is placed:
        return zip(node.args[1::2], node.args[2::2], strict=True)
    starts = np.cumsum([0, *map(length, node.args)]).tolist()
    return zip(starts, node.args, strict=False)


@structural(lambda matrix, x: matrix.shape[0])
def product(matrix: Any, x: Any) -> Any:
    """M x."""
    return matrix @ np.atleast_1d(x)


@structural(lambda matrix, x: matrix.shape[1])
def product_back(matrix: Any, x: Any) -> Any:
    """M' x."""
    return matrix.T @ np.atleast_1d(x)


@structural(lambda matrix, target, scales: len(matrix))
def solve(matrix: Any, target: Any, scales: Any) -> Any:
    """The x for which x + scales * (M x) = target, where M is zero from its diagonal up."""
    return linalg.solve_triangular(scales[:, None] * matrix, target, lower=True, unit_diagonal=True)


@structural(lambda matrix, target, scales: len(matrix))
def solve_back(matrix: Any, target: Any, scales: Any) -> Any:
    """The x for which x + M' (scales * x) = target: the transpose of the system of `solve`."""
    return linalg.solve_triangular(matrix.T * scales, target, unit_diagonal=True)


# These hand a slope on without multiplying it by anything.
_NO_FACTOR = (np.add, np.subtract, np.negative, np.where, np.minimum, np.maximum, repeated)


def _slopes(node: Vector, d: Any, moving: set[int], branch: bool) -> Iterator[tuple[Any, Any]]:
    """Each argument of a node that is ``moving``, with the slope in it; d is the slope in the node.

    A slope may be one number that stands for all entries. In a ``branch`` that is not taken, d is
    zero, and so are the slopes, even if the node is infinite or NaN there.
    """
    op, args, size = node.op, node.args, len(node)
    if op is total:
        yield args[0], d
    elif op is joined or op is placed:
        for at, piece in pieces(node):
            if id(piece) in moving and length(d) == 1:
                yield piece, d
            elif id(piece) in moving:
                yield piece, take(d, at) if np.ndim(at) else _part(d, int(at), length(piece))
    elif op is product:
        yield args[1], product_back(args[0], spread(d, size))
    elif op is solve:
        pulled = solve_back(args[0], spread(d, size), args[2])
        yield from ((args[1], pulled), (args[2], -pulled * product(args[0], node)))
    else:
        for k, argument in ((k, a) for k, a in enumerate(args) if id(a) in moving):
            slope = d if op is repeated else autodiff.chain_rule(node, k, d)
            if branch and op not in _NO_FACTOR:
                slope = np.where(d == 0, 0.0, slope)
            if len(argument) != size:
                slope = size * slope if length(slope) == 1 else total(slope)
            yield argument, slope


def depending(order: Sequence[Node], inputs: Sequence[Node]) -> set[int]:
    """The ids of the ``inputs``, and of the nodes in ``order`` that depend on any."""
    moving = set(map(id, inputs))
    for node in order:
        if not moving.isdisjoint(map(id, node.args)):
            moving.add(id(node))
    return moving


def gradient(u: Vector, *weighted: tuple[Vector, Any]) -> Any:
    """The gradient in ``u`` of the sum of vectors times their weights, which are held fixed."""
    order = tracing.nodes([u, *(vector for vector, _ in weighted)])
    moving = depending([node for node in order if node.op not in autodiff.FLAT], [u])
    whole: dict[int, Any] = defaultdict(lambda: np.float64(0))
    parts: dict[int, list[Any]] = defaultdict(list)
    # The nodes that count whichever branch each ``where`` takes.
    always = {id(vector) for vector, _ in weighted}
    for vector, weights in weighted:
        whole[id(vector)] = whole[id(vector)] + weights
    for node in (node for node in reversed(order) if id(node) in moving):
        assert isinstance(node, Vector)
        d = whole[id(node)]
        if parts[id(node)]:
            d = d + placed(len(node), *parts[id(node)])
        if node is u:
            return spread(d, len(u))
        if tracing.equals(d, 0):
            continue
        if id(node) in always and node.op is not np.where:
            always.update(map(id, node.args))
        if node.op is part or node.op is take:
            parts[id(node.args[0])] += [node.args[1], spread(d, len(node))]
        else:
            for argument, slope in _slopes(node, d, moving, id(node) not in always):
                whole[id(argument)] = whole[id(argument)] + slope
    raise AssertionError("u is among the nodes.")
