"""The types and built-in functions of the `routines`, which are C written as Python.

Nothing here runs: `translation` turns a routine's source into machine code. The names exist so
that a routine can be read, linted and type-checked as Python.
"""

from __future__ import annotations

import functools
from typing import Any, NewType, Self, get_type_hints

import numpy as np

# Beside these, int is 64 bits and float is a double.
Single = NewType("Single", float)  # A float of 32 bits.
Index = NewType("Index", int)  # An unsigned integer of 32 bits, in an array.


class Pointer[T]:
    """The address of an array's first entry. Adding k gives that of entry k; 0 is false."""

    def __getitem__(self, k: int) -> T:
        raise NotImplementedError

    def __setitem__(self, k: int, value: float) -> None:
        raise NotImplementedError

    def __add__(self, k: int) -> Self:
        raise NotImplementedError


Doubles = Pointer[float]
Integers = Pointer[int]
Singles = Pointer[Single]


class Struct:
    """A C struct, passed by its address. Its fields are annotations, and each takes 8 bytes."""

    @classmethod
    @functools.cache
    def fields(cls) -> dict[str, Any]:
        """The type of each field, in order."""
        return get_type_hints(cls)

    @classmethod
    @functools.cache
    def dtype(cls) -> np.dtype:
        """The struct as NumPy lays it out."""
        return np.dtype([(k, "f8" if kind is float else "i8") for k, kind in cls.fields().items()])


def any_order[F](function: F) -> F:
    """Let a routine's sums be reordered, which vectorises them; NaN and inf keep their meaning."""
    function.any_order = True  # type: ignore[attr-defined]
    return function


def inlined[F](function: F) -> F:
    """Copy a routine into each of its callers, so that their loops can be vectorised."""
    function.inlined = True  # type: ignore[attr-defined]
    return function


def cast[T](kind: type[T], value: Any) -> T:
    """The same 64 bits as another type: between pointers, structs, int and float."""
    raise NotImplementedError


def select(condition: bool, yes: float, no: float) -> float:
    """One of two floats, without a branch."""
    raise NotImplementedError


def call(function: int, *arguments: Any) -> float:
    """Call the C function at an address, which gives a double."""
    raise NotImplementedError


def prefetch(address: Pointer[Any]) -> None:
    """Ask for the cache line at an address, without waiting. Any address is safe."""
    raise NotImplementedError


def malloc(size: int) -> int:
    """The C library's: the address of ``size`` bytes, or 0 if memory has run out."""
    raise NotImplementedError


def free(address: int) -> None:
    """The C library's: give back what `malloc` gave."""
    raise NotImplementedError
