"""Run a tape, at many points for Python or at one for nutpie, without the GIL."""

from __future__ import annotations

import math
from typing import Any

from numba import types

from bayesreg.accelerate import records
from bayesreg.accelerate.records import HEAD, TAPE
from bayesreg.accelerate.routines.native import (
    DOUBLES,
    INTEGER,
    add_multiple,
    allocate,
    call,
    called_sums,
    dot,
    doubles,
    export,
    fill,
    inlined,
    integers,
    release,
    structs,
)

_steps, _matrices = structs(records.STEP), structs(records.MATRIX)


@inlined
def _with_matrix(operation: int, matrix: Any, size: int, out: Any, x: Any, scales: Any) -> None:
    """Multiply x by a matrix M, or solve out + scales * (M out) = x; or the transpose of either.

    For a solution M must be strictly lower triangular, so that substitution finds it.
    """
    solve = operation >= records.SOLVE
    back = operation == records.PRODUCT_BACK or operation == records.SOLVE_BACK
    for k in range(size):
        out[k] = x[k] if solve else 0.0
    source = out if solve else x
    for k in range(matrix.count):
        run = integers(matrix.runs, 4 * (matrix.count - 1 - k if back else k))
        row, values, length = run[0], doubles(matrix.values, run[2]), run[3] - run[2]
        factor = -scales[row] if solve else 1.0
        if back:
            add_multiple(doubles(out, run[1]), factor * source[row], values, length)
        else:
            out[row] += factor * dot(values, doubles(source, run[1]), length)


@inlined
def _operand(position: int, work: int, constants: int) -> Any:
    """A pointer to an operand, which is in the workspace or among the constants."""
    return doubles(work + 8 * position if position >= 0 else constants - 8 * (position + 1), 0)


@called_sums
def _run(tape: Any, work: int) -> None:
    """Take the steps of a tape, in a workspace that starts with the coordinates."""
    factors = doubles(work, tape.size)
    factors[0], factors[1] = tape.prior_factor, tape.jacobian_factor
    for at in range(tape.count):
        step = _steps(tape.steps, at)
        operation, size, out = step.operation, step.size, doubles(work, step.out)
        a = _operand(step.a, work, tape.constants)
        b = _operand(step.b, work, tape.constants)
        c = _operand(step.c, work, tape.constants)
        indices = integers(step.indices, 0)
        if operation > records.LIKELIHOOD:
            call(operation, (size, out, a, b, c))
        elif operation == records.FILL:
            fill(out, a[0], size)
        elif operation == records.COPY:
            for k in range(size):
                out[k] = a[k]
        elif operation == records.ADD_TO:
            add_multiple(out, 1.0, a, size)
        elif operation == records.GATHER:
            for k in range(size):
                out[k] = a[indices[k]]
        elif operation == records.SCATTER:
            for k in range(size):
                out[indices[k]] += a[k]
        elif operation == records.SUM:
            total = 0.0
            for k in range(size):
                total += a[k]
            out[0] = total
        elif operation == records.LIKELIHOOD:
            fill(out, 0.0, size)
            out[size - 1] = call(integers(tape.table, 0)[0], (tape.table, a, out))
        else:  # The operand that stands for a matrix holds its address.
            _with_matrix(operation, _matrices(integers(a, 0)[0], 0), size, out, b, c)


@export(INTEGER, TAPE, DOUBLES, DOUBLES, INTEGER)
def many(tape: Any, points: Any, out: Any, count: int) -> int:
    """Fill each row of ``out`` with the tape's results and theta; 1 if memory has run out."""
    work = allocate(tape.workspace)
    if not work:
        return 1
    vector = doubles(work, 0)
    for row in range(count):
        for k in range(tape.size):
            vector[k] = points[row * tape.size + k]
        _run(tape, work)
        own = doubles(out, row * (tape.result_size + tape.theta_size))
        for k in range(tape.result_size):
            own[k] = vector[tape.result + k]
        for k in range(tape.theta_size):
            own[tape.result_size + k] = vector[tape.theta + k]
    release(work)
    return 0


@export(INTEGER, types.uint64, DOUBLES, DOUBLES, DOUBLES, TAPE)
def logp(dim: int, z: Any, slope: Any, value: Any, tape: Any) -> int:
    """The log density and its gradient in whitened coordinates, as nutpie calls it."""
    size, work = tape.size, allocate(tape.workspace)
    if not work:
        return -1
    u, dense, diagonal = doubles(work, 0), integers(tape.dense, 0), doubles(tape.diagonal, 0)
    for k in range(size):
        u[k] = diagonal[k] * z[k]
    for j in range(tape.dense_size):
        add_multiple(u, z[dense[j]], doubles(tape.columns, j * size), size)
    add_multiple(u, 1.0, doubles(tape.centre, 0), size)
    _run(tape, work)
    gradient, total = doubles(work, tape.result + HEAD), 0.0
    for k in range(size):
        slope[k] = diagonal[k] * gradient[k]
        total += gradient[k]
    for j in range(tape.dense_size):
        slope[dense[j]] += dot(doubles(tape.columns, j * size), gradient, size)
    value[0] = doubles(work, tape.result)[0]
    release(work)
    # A positive code tells nutpie to treat the point as a divergence, and a negative one to stop.
    return 0 if math.isfinite(total + value[0]) else 3


@export(INTEGER, INTEGER, INTEGER, DOUBLES, DOUBLES, TAPE)
def expand(dim: int, count: int, z: Any, out: Any, tape: Any) -> int:
    """Copy a draw to nutpie's output unchanged; nutpie needs such a function."""
    for k in range(dim):
        out[k] = z[k]
    return 0
