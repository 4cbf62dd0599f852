"""A traced computation on vectors, as a list of steps that ``routines.calls`` takes in turn.

Each kind of step is machine code that every model shares. So a new combination of priors is a new
list, which takes milliseconds to make, and nothing is compiled.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bayesreg.accelerate import vectors
from bayesreg.accelerate.compiler import assembly
from bayesreg.accelerate.kernels.matrices import in_runs
from bayesreg.accelerate.routines import records
from bayesreg.accelerate.routines.records import Record
from bayesreg.accelerate.vectors import Vector, length
from bayesreg.model.families import tracing

# An elementwise operation, and for each operand whether it is one number for all entries.
type Kind = tuple[Any, tuple[bool, ...]]

_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide)
_UNARY = (np.absolute, np.sqrt, np.exp, np.expm1, np.log, np.log1p, np.tanh, np.cosh)
# These are compiled together, and serve all the default priors. Another is compiled when needed.
_USUAL: tuple[Kind, ...] = (
    *((op, (False,) * getattr(op, "nin", 3)) for op in (*assembly.INSTRUCTIONS, *_UNARY, np.power)),
    *((op, single) for op in _ARITHMETIC for single in ((True, False), (False, True))),
)
_CODES = {
    vectors.product: records.PRODUCT,
    vectors.product_back: records.PRODUCT_BACK,
    vectors.solve: records.SOLVE,
    vectors.solve_back: records.SOLVE_BACK,
}
_TRANSPOSED = {vectors.product: records.PRODUCT_BACK, vectors.product_back: records.PRODUCT}


@vectors.structural(lambda theta: len(theta) + 1)
def likelihood(theta: Any) -> Any:
    """The gradient of whichever log-likelihood the tape is run with, and then its value."""
    raise TypeError("The likelihood is taken only of a traced vector.")


@cache
def _compiled(kinds: tuple[Kind, ...]) -> dict[Kind, int]:
    """For each kind of operation, the address of a function (count, out, a, b, c) that does it."""
    module = assembly.Module()
    arguments = "i64 %count, ptr noalias %out, ptr noalias %a, ptr noalias %b, ptr noalias %c"
    for op, single in kinds:
        names = "abc"[: len(single)]
        inside = [
            assembly.load(f"%{name}.value", f"%{name}", 0 if one else "%i")
            for name, one in zip(names, single, strict=True)
        ]
        inside.append(module.step(op, "%result", [f"%{name}.value" for name in names]))
        inside.append(assembly.store("%result", "%out", "%i", "%place"))
        module.loop(arguments, "%count", [], inside, ["ret double 0.0"])
    return dict(zip(kinds, module.addresses(), strict=True))


def _tall(matrix: Any) -> bool:
    """Whether a matrix is kept transposed, so that its runs are long."""
    return bool(matrix.shape[0] > matrix.shape[1])


class Tape(NamedTuple):
    """The ``steps`` that work out some outputs, at the ``places`` in a ``workspace`` of doubles.

    Output k has ``lengths[k]`` entries, and is ready after ``counts[k]`` steps. ``constants``
    works those out from the data, in NumPy. ``indices`` keeps alive the arrays that steps point to.
    """

    steps: np.ndarray
    counts: list[int]
    places: list[int]
    lengths: list[int]
    workspace: int
    constants: Callable[..., list[Any]]
    indices: list[np.ndarray]

    def packed(self, data: Sequence[Any]) -> Record:
        """The constants for these values of the data, as one array. A matrix gives its address."""
        values = self.constants(data)
        matrices = {
            k: in_runs(value.T if _tall(value) else value)
            for k, value in enumerate(values)
            if getattr(value, "ndim", 0) == 2
        }
        for k, matrix in matrices.items():
            values[k] = np.array([matrix.table.ctypes.data], dtype=np.int64).view(float)
        return Record(np.concatenate([np.zeros(0), *values], axis=None), matrices)


class _Writer:
    """Writes the steps of a tape, and reuses the space of each vector that is needed no more."""

    def __init__(self, inputs: Sequence[Vector], moving: set[int]) -> None:
        """Put the ``inputs`` first in the workspace. What is not ``moving`` is a constant."""
        self.moving = moving
        self.steps: list[tuple[int, ...]] = []
        self.constants: list[Any] = []
        self.indices: list[np.ndarray] = []
        self.places: dict[Any, int] = {}
        self.free: dict[int, list[int]] = defaultdict(list)
        self.workspace = self.filled = 0
        for vector in inputs:
            self.places[id(vector)] = self.workspace
            self.workspace += len(vector)

    def place(self, operand: Any) -> int:
        """Where an operand is, as a `records.Step` has it."""
        if id(operand) in self.moving and operand.op is vectors.part:
            return self.place(operand.args[0]) + int(operand.args[1])
        if id(operand) not in self.places:
            self.places[id(operand)] = -1 - self.filled
            self.constants.append(operand)
            self.filled += 1 if len(getattr(operand, "shape", ())) == 2 else length(operand)
        return self.places[id(operand)]

    def space(self, size: int) -> int:
        """A free place for ``size`` entries. A long vector starts on a cache line."""
        if self.free[size]:
            return self.free[size].pop()
        start = self.workspace + (-self.workspace % 8 if size >= 8 else 0)
        self.workspace = start + size
        return start

    def step(self, operation: int, size: int, out: int, *operands: Any, at: Any = None) -> None:
        """Write one step, unless it covers no entry. ``at`` holds its indices."""
        places = [*map(self.place, operands), 0, 0, 0][:3]
        if at is not None:
            self.indices.append(at := np.ascontiguousarray(at, dtype=np.int64))
        if size:
            self.steps.append((operation, size, out, *places, 0 if at is None else at.ctypes.data))

    def write(self, node: Vector) -> None:
        """Write the steps that work out a node."""
        op, args, size = node.op, node.args, len(node)
        out = self.places[id(node)] = self.space(size)
        if op is vectors.joined:
            for start, piece in vectors.pieces(node):
                self.step(records.COPY, length(piece), out + start, piece)
        elif op is vectors.placed:
            self.step(records.FILL, size, out, 0.0)
            for at, piece in vectors.pieces(node):
                if np.ndim(at):
                    self.step(records.SCATTER, len(at), out, piece, at=at)
                else:
                    self.step(records.ADD_TO, length(piece), out + int(at), piece)
        elif op is vectors.take:
            self.step(records.GATHER, size, out, args[0], at=args[1])
        elif op is vectors.total and not len(args[0]):
            self.step(records.FILL, size, out, 0.0)
        elif op is vectors.total:
            self.step(records.SUM, len(args[0]), out, args[0])
        elif op is vectors.repeated or op is likelihood:
            self.step(records.LIKELIHOOD if op is likelihood else records.FILL, size, out, args[0])
        elif op in _CODES:
            self.step((_TRANSPOSED if _tall(args[0]) else _CODES)[op], size, out, *args)
        else:
            kind = op, tuple(length(a) < size for a in args)
            self.step(_compiled(_USUAL if kind in _USUAL else (kind,))[kind], size, out, *args)


def _other_form(op: Any) -> Any:
    """The other form of an operation on a tape, where only arithmetic mixes numbers and vectors."""

    def form(*args: Any) -> Any:
        """The operation in others, or else on operands of one length."""
        if own and (result := own(*args)) is not NotImplemented:
            return result
        sizes = set(map(length, args))
        if len(sizes) == 1:
            return NotImplemented
        return op(*(vectors.spread(a, max(sizes - {1})) for a in args))

    own = assembly.other_form(op)
    return None if op in _ARITHMETIC or op in vectors.LENGTHS else form


def of(outputs: Sequence[Vector], inputs: Sequence[Vector], data: Sequence[Vector]) -> Tape:
    """The tape that takes the ``inputs`` to each of the ``outputs`` in turn, given the ``data``."""
    moving = vectors.depending(tracing.nodes(outputs), inputs)
    constants = [node for node in tracing.nodes(outputs) if id(node) not in moving]
    # Constants are worked out by NumPy, as they were written.
    outputs = assembly.lowered(outputs, _other_form, apart_from=constants)
    moving = vectors.depending(tracing.nodes(outputs), inputs)

    def owner(operand: Any) -> Any:
        """The vector whose space an operand uses."""
        return owner(operand.args[0]) if tracing.made_by(operand, vectors.part) else operand

    order: list[Any] = tracing.in_order_of_use(outputs)
    order = [node for node in order if id(node) in moving and node.op is not vectors.part]
    last_use = {id(owner(a)): node for node in order for a in node.args}
    last_use |= dict.fromkeys(id(owner(vector)) for vector in (*inputs, *outputs))
    writer, ready = _Writer(inputs, moving), {}
    for node in order:
        writer.write(node)
        ready[id(node)] = len(writer.steps)
        for key, spent in {id(a): a for a in map(owner, node.args)}.items():
            if key in moving and last_use[key] is node:
                writer.free[len(spent)].append(writer.places[key])
    counts = [ready.get(id(owner(output)), 0) for output in outputs]
    places = [writer.place(output) for output in outputs]
    assert min(places) >= 0, "An output is a constant."
    steps = np.array(writer.steps, dtype=np.int64)
    evaluator = tracing.evaluator(writer.constants, data)
    lengths = list(map(len, outputs))
    return Tape(
        steps,
        counts,
        places,
        lengths,
        writer.workspace,
        evaluator,
        writer.indices,
    )
