"""Low-level pieces for Numba: C functions, pointers, memory and bit casts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesreg.base.errors import BayesRegError

if numba.config.DISABLE_JIT:
    raise BayesRegError(
        "NUMBA_DISABLE_JIT is set, but this step runs machine code that Numba compiles. Unset "
        "it. A linear model's method='exact', and predictions from a saved fit, need no Numba."
    )

DOUBLE, INTEGER, DOUBLES = types.float64, types.int64, types.CPointer(types.float64)

_PLAIN: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
# Sums may be reordered, which vectorises them; NaN and inf keep their meaning.
_ANY_ORDER = _PLAIN | {"fastmath": {"reassoc", "contract", "nsz"}}
_AS_WRITTEN = _PLAIN | {"fastmath": {"contract"}}
_INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

called = numba.njit(**_INNER, **_AS_WRITTEN)
called_sums = numba.njit(**_INNER, **_ANY_ORDER)
inlined = numba.njit(forceinline=True, **_INNER, **_AS_WRITTEN)
inlined_sums = numba.njit(forceinline=True, **_INNER, **_ANY_ORDER)

# Each gives the name of its C function, and the LLVM assembly that defines it.
EXPORTS: dict[str, Callable[[], tuple[str, str]]] = {}


def export(result: Any, *arguments: Any, as_written: bool = False) -> Callable[[Any], Any]:
    """A decorator that lists a function among the routines. A struct is passed by its address."""
    kinds = [numba.from_dtype(a) if isinstance(a, np.dtype) else a for a in arguments]
    compile_ = numba.cfunc(result(*kinds), **(_AS_WRITTEN if as_written else _ANY_ORDER))

    def decorate(function: Any) -> Any:
        """List ``function``, and give it back unchanged."""

        def assembly() -> tuple[str, str]:
            """Compile the function."""
            compiled = compile_(getattr(function, "py_func", function))
            return compiled.native_name, compiled.inspect_llvm()

        EXPORTS[function.__name__] = assembly
        return function

    return decorate


def _pointer_to(kind: Any) -> Any:
    """A function of an address and k, which points to entry k of the array of ``kind`` there."""

    @intrinsic
    def pointer(context: Any, address: Any, k: Any) -> Any:
        """Type the call."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            """Cast the address, and move on by k entries."""
            entry = context.get_data_type(kind)
            return builder.gep(_as_pointer(builder, args[0], entry), [args[1]], inbounds=True)

        result = kind if isinstance(kind, types.Record) else types.CPointer(kind)
        return result(address, INTEGER), generate

    return pointer


def _as_pointer(builder: Any, address: Any, entry: Any) -> Any:
    """An integer address or any pointer, as a pointer to the LLVM type ``entry``."""
    cast = builder.inttoptr if isinstance(address.type, ir.IntType) else builder.bitcast
    return cast(address, entry.as_pointer())


doubles, singles, integers, unsigned = map(
    _pointer_to, (DOUBLE, types.float32, INTEGER, types.uint32)
)


def structs(kind: np.dtype) -> Any:
    """A function of an address and k, which gives entry k of the array of structs there."""
    return _pointer_to(numba.from_dtype(kind))


@intrinsic
def allocate(context: Any, count: Any) -> Any:
    """The address of ``count`` doubles, aligned to a cache line; 0 if memory has run out."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Call malloc, and keep its own address just before the aligned one, for `release`."""
        word = ir.IntType(64)
        kind = ir.FunctionType(cgutils.voidptr_t, [word])
        malloc = cgutils.get_or_insert_function(builder.module, kind, "malloc")
        size = builder.add(builder.mul(args[0], word(8)), word(64))
        raw = builder.ptrtoint(builder.call(malloc, [size]), word)
        found = builder.icmp_unsigned("!=", raw, word(0))
        aligned = builder.and_(builder.add(raw, word(64)), word(-64))
        with builder.if_then(found, likely=True):
            builder.store(raw, _as_pointer(builder, builder.sub(aligned, word(8)), word))
        return builder.select(found, aligned, word(0))

    return INTEGER(INTEGER), generate


@intrinsic
def release(context: Any, address: Any) -> Any:
    """Give back the memory that `allocate` gave."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Call free."""
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        before = builder.sub(args[0], args[0].type(8))
        raw = builder.load(_as_pointer(builder, before, cgutils.voidptr_t))
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "free"), [raw])
        return context.get_dummy_value()

    return types.void(INTEGER), generate


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Ask for the cache line at an address, without waiting. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Call LLVM's prefetch: to read, into the second-level cache, as data."""
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        hints = word(0), word(2), word(1)
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t), *hints])
        return context.get_dummy_value()

    return types.void(INTEGER), generate


@intrinsic
def call(context: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at an address, which takes integers and pointers and gives a double."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Call it with the items of the tuple."""
        values = cgutils.unpack_tuple(builder, args[1])
        kind = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return DOUBLE(INTEGER, arguments), generate


@intrinsic
def select(context: Any, condition: Any, yes: Any, no: Any) -> Any:
    """One of two floats, without a branch."""
    return DOUBLE(types.boolean, DOUBLE, DOUBLE), lambda c, b, s, args: b.select(*args)


@intrinsic
def bits(context: Any, value: Any) -> Any:
    """The bits of a float."""
    return types.uint64(DOUBLE), lambda c, b, s, args: b.bitcast(args[0], ir.IntType(64))


@intrinsic
def from_bits(context: Any, value: Any) -> Any:
    """The float with these bits."""
    return DOUBLE(types.uint64), lambda c, b, s, args: b.bitcast(args[0], ir.DoubleType())


@inlined
def fill(out: Any, value: float, count: int) -> None:
    """Set ``count`` entries of ``out`` to ``value``."""
    for k in range(count):
        out[k] = value


@inlined_sums
def dot(a: Any, b: Any, count: int) -> float:
    """The inner product of the first ``count`` entries of ``a`` and ``b``."""
    total = 0.0
    for k in range(count):
        total += a[k] * b[k]
    return total


@inlined
def add_multiple(out: Any, factor: float, a: Any, count: int) -> None:
    """Add ``factor`` times the first ``count`` entries of ``a`` to ``out``."""
    for k in range(count):
        out[k] += factor * a[k]
