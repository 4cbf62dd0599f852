"""Run a tape, at many points for Python or at one for nutpie, without the GIL."""

from __future__ import annotations

import math

from bayesreg.accelerate.routines import records
from bayesreg.accelerate.routines.arrays import (
    add_multiple,
    allocate,
    copy,
    dot,
    fill,
    gather,
    release,
    scatter,
)
from bayesreg.accelerate.routines.language import Doubles, Integers, any_order, call, cast
from bayesreg.accelerate.routines.records import HEAD, Matrix, Tape


def _with_matrix(
    operation: int, matrix: Matrix, size: int, out: Doubles, x: Doubles, scales: Doubles
) -> None:
    """Multiply x by a matrix M, or solve out + scales * (M out) = x; or the transpose of either.

    For a solution M must be strictly lower triangular, so that substitution finds it.
    """
    solve = operation >= records.SOLVE
    back = (operation == records.PRODUCT_BACK) | (operation == records.SOLVE_BACK)
    if solve:
        copy(out, x, size)
        x = out
    else:
        fill(out, 0.0, size)
    for k in range(matrix.count):
        run = matrix.runs[matrix.count - 1 - k if back else k]
        values, length = matrix.values + run.start, run.end - run.start
        factor = -scales[run.row] if solve else 1.0
        if back:
            add_multiple(out + run.column, factor * x[run.row], values, length)
        else:
            out[run.row] += factor * dot(values, x + run.column, length)


def _operand(position: int, work: Doubles, constants: Doubles) -> Doubles:
    """A step's operand, which is in the workspace or among the constants."""
    return work + position if position >= 0 else constants + (-1 - position)


@any_order
def _run(tape: Tape, work: Doubles) -> None:
    """Take the steps of a tape, in a workspace that starts with the coordinates."""
    steps, constants = tape.steps, tape.constants
    work[tape.size], work[tape.size + 1] = tape.prior_factor, tape.jacobian_factor
    for at in range(tape.count):
        step = steps[at]
        operation, size, out = step.operation, step.size, work + step.out
        a = _operand(step.a, work, constants)
        b = _operand(step.b, work, constants)
        c = _operand(step.c, work, constants)
        if operation > records.LIKELIHOOD:
            call(operation, size, out, a, b, c)
        elif operation == records.FILL:
            fill(out, a[0], size)
        elif operation == records.COPY:
            copy(out, a, size)
        elif operation == records.ADD_TO:
            add_multiple(out, 1.0, a, size)
        elif operation == records.GATHER:
            gather(out, a, step.indices, size)
        elif operation == records.SCATTER:
            scatter(out, a, step.indices, size)
        elif operation == records.SUM:
            total = 0.0
            for k in range(size):
                total += a[k]
            out[0] = total
        elif operation == records.LIKELIHOOD:
            fill(out, 0.0, size)
            out[size - 1] = call(tape.likelihood.function, tape.likelihood, a, out)
        else:  # The operand that stands for a matrix holds its address.
            _with_matrix(operation, cast(Matrix, cast(Integers, a)[0]), size, out, b, c)


def many(tape: Tape, points: Doubles, out: Doubles, count: int) -> int:
    """Fill each row of ``out`` with the tape's results and theta; 1 if memory has run out."""
    work = allocate(tape.workspace)
    if not work:
        return 1
    for row in range(count):
        copy(work, points + row * tape.size, tape.size)
        _run(tape, work)
        own = out + row * (tape.result_size + tape.theta_size)
        copy(own, work + tape.result, tape.result_size)
        copy(own + tape.result_size, work + tape.theta, tape.theta_size)
    release(work)
    return 0


@any_order
def logp(size: int, z: Doubles, slope: Doubles, value: Doubles, tape: Tape) -> int:
    """The log density and its gradient in whitened coordinates, as nutpie calls it."""
    work, diagonal = allocate(tape.workspace), tape.diagonal
    if not work:
        return -1
    _with_matrix(records.PRODUCT_BACK, tape.columns, size, work, z, z)
    for k in range(size):
        work[k] += diagonal[k] * z[k] + tape.centre[k]
    _run(tape, work)
    gradient, total = work + (tape.result + HEAD), work[tape.result]
    value[0] = total
    _with_matrix(records.PRODUCT, tape.columns, size, slope, gradient, z)
    for k in range(size):
        slope[k] += diagonal[k] * gradient[k]
        total += gradient[k]
    release(work)
    # A positive code tells nutpie to treat the point as a divergence, and a negative one to stop.
    return 0 if abs(total) < math.inf else 3


def expand(size: int, count: int, z: Doubles, out: Doubles, tape: Tape) -> int:
    """Copy a draw to nutpie's output unchanged; nutpie needs such a function."""
    copy(out, z, size)
    return 0
