"""Low-level pieces for Numba: disk-cached compilation, raw addresses and bit casts."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable
from functools import cache
from importlib import resources
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesreg.accelerate.kernels import numba_cache
from bayesreg.base.errors import BayesRegError

DOUBLES = types.CPointer(types.float64)
# (the predictors in and their slopes out, the block's data, the scalars, their slopes) -> value
BLOCK = types.float64(DOUBLES, DOUBLES, DOUBLES, DOUBLES)
# Sums may be reordered, which vectorises them; NaN and inf keep their meaning.
_ANY_ORDER = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_AS_WRITTEN = {"error_model": "numpy", "fastmath": {"contract"}}
_LOCK = threading.Lock()

inlined = numba.njit(forceinline=True, **_AS_WRITTEN)
inlined_sums = numba.njit(forceinline=True, **_ANY_ORDER)


def _digest() -> str:
    """A hash of this package's source files, which invalidates Numba's cache when they change."""
    files = sorted(resources.files(__package__).iterdir(), key=lambda file: file.name)
    sources = (file.read_bytes() for file in files if file.name.endswith((".py", ".pyc")))
    return hashlib.sha256(b"\0".join(sources)).hexdigest()[:16]


# Of all that can be inlined. Taken on import, so that it describes the code that is in memory.
DIGEST = _digest()


def require_compiler() -> None:
    """Refuse to go on where Numba is switched off."""
    if numba.config.DISABLE_JIT:
        raise BayesRegError(
            "NUMBA_DISABLE_JIT is set, but this step runs machine code that Numba compiles. Unset "
            "it. A linear model's method='exact', and predictions from a saved fit, need no Numba."
        )


@cache
def _compiled(original: Callable[..., Any], signature: Any, as_written: bool) -> Any:
    """Compile a function to a C function, with the disk cache if that can be written."""
    # Numba stamps only the defining file, but names its cache after the function.
    function = FunctionType(original.__code__, original.__globals__)
    function.__qualname__ = f"{original.__qualname__}_{DIGEST}"
    flags = _AS_WRITTEN if as_written else _ANY_ORDER
    try:
        return numba.cfunc(signature, cache=True, **flags)(function)
    except (RuntimeError, OSError):
        # No cache folder can be written, so compile in memory.
        return numba.cfunc(signature, **flags)(function)


def compiled(function: Callable[..., Any], signature: Any, *, as_written: bool = False) -> Any:
    """Compile to a C function, once per process, through the disk cache."""
    require_compiler()
    with _LOCK, numba_cache.checked():
        return _compiled(function, signature, as_written)


def record(words: str, numbers: str = "") -> np.dtype:
    """A C struct with these names of sizes and addresses, and then of floats."""
    fields = [(name, "i8") for name in words.split()] + [(name, "f8") for name in numbers.split()]
    return np.dtype(fields, align=True)


@intrinsic
def pointer(context: Any, address: Any) -> Any:
    """An integer address as a void pointer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Ask for the cache line at an address, without waiting. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # To read, into the second-level cache, as data.
        hints = word(0), word(2), word(1)
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t), *hints])
        return context.get_dummy_value()

    return types.void(types.int64), generate


@intrinsic
def call(context: Any, address: Any, arrays: Any) -> Any:
    """Call the C function ``double f(void *, ...)`` at an address, on the data of some arrays."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [cgutils.voidptr_t] * len(arrays))
        values = zip(arrays, cgutils.unpack_tuple(builder, args[1]), strict=True)
        data = [context.make_array(t)(context, builder, value).data for t, value in values]
        data = [builder.bitcast(item, cgutils.voidptr_t) for item in data]
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), data)

    return types.float64(types.int64, arrays), generate


@intrinsic
def select(context: Any, condition: Any, yes: Any, no: Any) -> Any:
    """One of two floats, without a branch."""
    signature = types.float64(types.boolean, types.float64, types.float64)
    return signature, lambda c, b, s, args: b.select(*args)


@intrinsic
def accumulate(context: Any, total: Any, term: Any) -> Any:
    """An addition that may be done in any order, in code that otherwise runs as written."""
    signature = types.float64(types.float64, types.float64)
    return signature, lambda c, b, s, args: b.fadd(*args, flags=("reassoc", "nsz"))


@intrinsic
def bits(context: Any, value: Any) -> Any:
    """The bits of a float."""
    return types.uint64(types.float64), lambda c, b, s, args: b.bitcast(args[0], ir.IntType(64))


@intrinsic
def from_bits(context: Any, value: Any) -> Any:
    """The float with these bits."""
    return types.float64(types.uint64), lambda c, b, s, args: b.bitcast(args[0], ir.DoubleType())
