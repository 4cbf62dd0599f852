"""Scratch memory, and the loops over vectors that the other routines share."""

from __future__ import annotations

from bayesreg.accelerate.routines.language import Doubles, Integers, any_order, cast, free, malloc


def allocate(count: int) -> Doubles:
    """Room for ``count`` doubles, from the start of a cache line; 0 if memory has run out."""
    own = malloc(8 * count + 64)
    aligned = (own + 64) & -64 if own else 0
    if own:
        cast(Integers, aligned)[-1] = own
    return cast(Doubles, aligned)


def release(memory: Doubles) -> None:
    """Give back what `allocate` gave."""
    free(cast(Integers, memory)[-1])


def fill(out: Doubles, value: float, count: int) -> None:
    """Set ``count`` entries of ``out`` to ``value``."""
    for k in range(count):
        out[k] = value


def copy(out: Doubles, a: Doubles, count: int) -> None:
    """Copy ``count`` entries of ``a`` to ``out``."""
    for k in range(count):
        out[k] = a[k]


def gather(out: Doubles, a: Doubles, indices: Integers, count: int) -> None:
    """Copy the entries of ``a`` at ``count`` indices to ``out``."""
    for k in range(count):
        out[k] = a[indices[k]]


def scatter(out: Doubles, a: Doubles, indices: Integers, count: int) -> None:
    """Add ``count`` entries of ``a`` to those of ``out`` at the indices."""
    for k in range(count):
        out[indices[k]] += a[k]


@any_order
def dot(a: Doubles, b: Doubles, count: int) -> float:
    """The inner product of ``count`` entries of ``a`` and ``b``."""
    total = 0.0
    for k in range(count):
        total += a[k] * b[k]
    return total


def add_multiple(out: Doubles, factor: float, a: Doubles, count: int) -> None:
    """Add ``factor`` times ``count`` entries of ``a`` to ``out``."""
    for k in range(count):
        out[k] += factor * a[k]
