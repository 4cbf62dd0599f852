"""The addresses of machine code: the `routines`, and loops that `assembly` has printed.

Each is compiled once for a processor and a version of its source, and then comes from the disk.
Fresh code is run from its object file too, so a first fit and later ones give the same draws.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Collection, Iterable
from functools import cache
from importlib import resources
from typing import Any

from bayesreg.accelerate import routines
from bayesreg.accelerate.compiler import cache as disk
from bayesreg.accelerate.compiler import llvm, translation
from bayesreg.base.progress import stage

PREFIX = "bayesreg_"
_LOCK = threading.Lock()
_LOADED: dict[str, llvm.Loaded] = {}


def _digest() -> str:
    """A hash of the sources that decide what machine code is made."""
    root = resources.files("bayesreg.accelerate")
    files = [*(root / "routines").iterdir(), *(root / "compiler").iterdir()]
    own = sorted((file for file in files if file.name.endswith(".py")), key=str)
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in own)).hexdigest()


_VERSION = f"{_digest()} {llvm.identity()} "


def module(assembly: str, names: Collection[str], own: Iterable[Any]) -> Any:
    """The optimised functions of these ``names``, from some assembly and our ``own`` routines."""
    translated = translation.translate({PREFIX + each.__name__: each for each in own})
    return llvm.optimised([assembly, translated], names)


def _loaded(
    assembly: str, names: Collection[str], own: Iterable[Any], symbols: dict[str, int]
) -> llvm.Loaded:
    """The machine code of a `module`: from memory, from the disk, or compiled now."""
    with _LOCK:
        if assembly not in _LOADED:
            if (content := disk.read(_VERSION + assembly)) is None:
                with stage("Compiling, which is done only once"):
                    content = llvm.object_file(module(assembly, names, own))
                # The routines are read from their files, which an upgrade may have replaced.
                if _VERSION.startswith(_digest()):
                    disk.write(_VERSION + assembly, content)
            _LOADED[assembly] = llvm.Loaded(content, symbols)
        return _LOADED[assembly]


@cache
def routine(name: str) -> int:
    """The address of one of the `routines`."""
    names = [PREFIX + each.__name__ for each in routines.REGISTRY]
    return _loaded("", names, routines.REGISTRY, {}).address(PREFIX + name)


def printed(assembly: str, names: Collection[str], symbols: dict[str, int]) -> list[int]:
    """The addresses of functions that ``assembly`` defines; ``symbols`` has those that it calls."""
    code = _loaded(assembly, names, routines.ELEMENTARY, symbols)
    return [code.address(name) for name in names]
