"""C entry points that call a compiled PyTensor function by address, without the GIL.

They take everything from an ``env`` record, so they are compiled once for all models, and cached on
disk. ``density.Program`` checks that a function has the signature that is assumed here.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import carray, from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesreg.accelerate.kernels.native import DOUBLES, inlined, pointer, record

ARGUMENTS = (types.float64[::1], types.float64[::1], *[types.int64[::1]] * 3)
RESULT = types.UniTuple(types.float64[::1], 1)
HEAD = 4  # logp, log-likelihood, log prior and log Jacobian come before the gradient.
# The function takes ``size`` coordinates and the four `tuned.Inputs`, and gives ``width`` numbers.
# Only the sampler reads the rest, which is a `Whitening`.
ENV = record(
    "function size width numbers numbers_size indices indices_size sizes sizes_size table "
    "table_size centre diagonal dense dense_size columns"
)
MANY = types.void(from_dtype(ENV), DOUBLES, DOUBLES, types.int64)
LOGP = types.int64(types.uint64, DOUBLES, DOUBLES, DOUBLES, from_dtype(ENV))
EXPAND = types.int64(types.uint64, types.uint64, DOUBLES, DOUBLES, from_dtype(ENV))


@intrinsic
def _call(context: Any, address: Any, arguments: Any) -> Any:
    """Call the Numba function at an address; gives whether it succeeded, and its outputs."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.call_conv.get_function_type(RESULT, ARGUMENTS)
        function = builder.inttoptr(args[0], kind.as_pointer())
        values = cgutils.unpack_tuple(builder, args[1])
        status, outputs = context.call_conv.call_function(
            builder, function, RESULT, ARGUMENTS, values
        )
        return context.make_tuple(builder, signature.return_type, [status.is_ok, outputs])

    return types.Tuple([types.boolean, RESULT])(types.int64, types.Tuple(ARGUMENTS)), generate


@inlined
def _evaluate(env: Any, u: Any) -> Any:
    """Call the compiled model at ``u``, with the data that ``env`` points to."""
    numbers = carray(pointer(env.numbers), env.numbers_size, np.float64)
    indices = carray(pointer(env.indices), env.indices_size, np.int64)
    sizes = carray(pointer(env.sizes), env.sizes_size, np.int64)
    table = carray(pointer(env.table), env.table_size, np.int64)
    return _call(env.function, (u, numbers, indices, sizes, table))


def many(env: Any, points_: Any, out_: Any, count: int) -> None:
    """Fill each row of ``out`` with the model's outputs at that row of ``points``, or NaN."""
    points, out = carray(points_, (count, env.size)), carray(out_, (count, env.width))
    for row in range(count):
        ok, outputs = _evaluate(env, points[row])
        for k in range(env.width):
            out[row, k] = outputs[0][k] if ok else np.nan


def logp(dim: int, z_: Any, slope_: Any, value: Any, env: Any) -> int:
    """The log density and its gradient in whitened coordinates, as nutpie calls it."""
    size, count = env.size, env.dense_size
    z, slope = carray(z_, size), carray(slope_, size)
    centre = carray(pointer(env.centre), size, np.float64)
    diagonal = carray(pointer(env.diagonal), size, np.float64)
    dense = carray(pointer(env.dense), count, np.int64)
    columns = carray(pointer(env.columns), (count, size), np.float64)
    u = np.empty(size)
    for k in range(size):
        u[k] = diagonal[k] * z[k]
    for j in range(count):
        column, amount = columns[j], z[dense[j]]
        for k in range(size):
            u[k] += amount * column[k]
    for k in range(size):
        u[k] += centre[k]
    ok, outputs = _evaluate(env, u)
    if not ok:
        return 1
    gradient, total = outputs[0][HEAD:], 0.0
    for k in range(size):
        slope[k] = diagonal[k] * gradient[k]
        total += gradient[k]
    for j in range(count):
        column, amount = columns[j], 0.0
        for k in range(size):
            amount += column[k] * gradient[k]
        slope[dense[j]] += amount
    value[0] = outputs[0][0]
    # A positive code tells nutpie to treat the point as a divergence.
    return 0 if math.isfinite(total + value[0]) else 3


def expand(dim: int, count: int, z: Any, out: Any, env: Any) -> int:
    """Copy a draw to nutpie's output unchanged; nutpie needs such a function."""
    for k in range(dim):
        out[k] = z[k]
    return 0
