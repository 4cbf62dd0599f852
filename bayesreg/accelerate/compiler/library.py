"""The addresses of machine code: the `routines`, and loops that `assembly` has printed.

Each is compiled once for a processor and a version of its source, and then comes from the disk.
Fresh code is run from its object file too, so a first fit and later ones give the same draws.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Iterable
from functools import cache
from importlib import metadata, resources
from typing import Any

from bayesreg.accelerate.compiler import cache as disk
from bayesreg.accelerate.compiler import llvm
from bayesreg.base.progress import stage

PREFIX = "bayesreg_"
# The routines that are inlined into printed loops, so that those can be vectorised.
ELEMENTARY = ("exp", "expm1", "expm1_less_x", "log", "log1p")
# What the routines may take from the C library.
_C_LIBRARY = {"malloc", "free", "sqrt", "log"}
_LOCK = threading.RLock()
_LOADED: dict[str, llvm.Loaded] = {}


def _digest() -> str:
    """A hash of the sources that decide what machine code is made."""
    root = resources.files("bayesreg.accelerate")
    files = [*(root / "routines").iterdir(), *(root / "compiler").iterdir(), *root.iterdir()]
    own = sorted((f for f in files if f.name.endswith((".py", ".pyc"))), key=str)
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in own)).hexdigest()


# Taken on import, so that it describes the code that is in memory.
_VERSION = " ".join([_digest(), metadata.version("numba"), llvm.identity()])


def _module(names: Iterable[str] | None, inline: bool) -> Any:
    """Compile these routines, or all of them, to one LLVM module."""
    with stage("Compiling, only this once") as advance:
        from bayesreg.accelerate.routines import EXPORTS

        names = list(names or EXPORTS)
        parts = []
        for name in names:
            parts.append(llvm.renamed(*EXPORTS[name](), PREFIX + name, inline))
            advance(len(parts) / len(names))
        return llvm.linked(parts, [PREFIX + name for name in names])


def _compile_routines() -> bytes:
    """The object file of all the routines."""
    module = _module(None, False)
    if needed := llvm.foreign(module) - _C_LIBRARY:
        # LLVM would abort a later process that lacked one.
        raise RuntimeError(f"The compiled routines need {sorted(needed)} from outside.")
    return llvm.object_file(module)


def _loaded(key: str, make: Callable[[], bytes], symbols: dict[str, int]) -> llvm.Loaded:
    """The machine code under ``key``: from memory, from the disk, or else as ``make`` gives it."""
    with _LOCK:
        if key not in _LOADED:
            _LOADED[key] = llvm.Loaded(disk.remembered(f"{_VERSION} {key}", make), symbols)
        return _LOADED[key]


@cache
def routine(name: str) -> int:
    """The address of one of the `routines`."""
    return _loaded("routines", _compile_routines, {}).address(PREFIX + name)


@cache
def _elementary() -> bytes:
    """The `ELEMENTARY` routines as LLVM bitcode."""
    return disk.remembered(f"{_VERSION} elementary", lambda: _module(ELEMENTARY, True).as_bitcode())


def printed(assembly: str, names: Iterable[str], symbols: dict[str, int]) -> list[int]:
    """The addresses of functions that ``assembly`` defines; ``symbols`` has those that it calls."""

    def make() -> bytes:
        """Compile the assembly."""
        return llvm.object_file(llvm.optimised(llvm.linked([assembly, _elementary()], names)))

    names = list(names)
    code = _loaded(assembly, make, symbols)
    return [code.address(name) for name in names]
