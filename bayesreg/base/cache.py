"""A stand-in for PyTensor's cache folder. Without a writable one, PyTensor fails on import."""

from __future__ import annotations

import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from bayesreg.base.errors import PerformanceWarning, warn

_FLAGS = "PYTENSOR_FLAGS"
_UNWRITABLE: list[str] = []


def _configured() -> str:
    """The folder that PyTensor would choose: by its flags, its settings file or its default."""
    if named := re.findall(r"base_compiledir=([^,]+)", os.environ.get(_FLAGS, "")):
        return str(named[-1].strip("\"' "))
    files = os.environ.get("PYTENSORRC", "~/.pytensorrc").split(os.pathsep)
    if files := [path for path in map(os.path.expanduser, files) if os.path.isfile(path)]:
        import configparser

        settings = configparser.ConfigParser(os.environ, interpolation=None, strict=False)
        settings.read(files)
        if folder := settings.get("global", "base_compiledir", fallback=""):
            return folder
    local = os.environ.get("LOCALAPPDATA") if sys.platform == "win32" else None
    return os.path.join(local, "PyTensor") if local else "~/.pytensor"


def _unwritable() -> str | None:
    """PyTensor's folder, if it can be neither written nor made."""
    folder = os.path.abspath(os.path.expanduser(_configured()))
    nearest = os.path.join(folder, "numba")
    while not os.path.exists(nearest) and nearest != os.path.dirname(nearest):
        nearest = os.path.dirname(nearest)
    return None if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK) else folder


class _StandIn(SourceFileLoader):
    """Imports PyTensor with a temporary folder in its flags, which it reads only then."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # The user may have named another folder since bayesreg was imported.
        spec = PathFinder.find_spec(name) if name == "pytensor" and _unwritable() else None
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        import atexit
        import shutil
        import tempfile

        _UNWRITABLE[:] = filter(None, [_unwritable()])
        stand_in = tempfile.mkdtemp(prefix="bayesreg-").replace(os.sep, "/")
        atexit.register(shutil.rmtree, stand_in, ignore_errors=True)
        flags = os.environ.get(_FLAGS)
        os.environ[_FLAGS] = ",".join(filter(None, [flags, f"base_compiledir={stand_in}"]))
        try:
            super().exec_module(module)
        finally:
            del os.environ[_FLAGS]
            if flags is not None:
                os.environ[_FLAGS] = flags
        sys.meta_path.remove(_StandIn)


def ensure_writable() -> None:
    """Only if PyTensor's folder cannot be written, give it another when it is first imported."""
    if "pytensor" not in sys.modules and _unwritable():
        sys.meta_path.insert(0, _StandIn)


def announce() -> None:
    """Say, once, that what is compiled now will not be kept."""
    if _UNWRITABLE:
        warn(
            f"The cache folder {_UNWRITABLE.pop()!r} cannot be written, so every process compiles "
            f"afresh. Name another in the environment: PYTENSOR_FLAGS=base_compiledir=FOLDER.",
            PerformanceWarning,
        )
