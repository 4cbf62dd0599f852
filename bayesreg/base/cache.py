"""A stand-in for PyTensor's cache folder. Without a writable one, PyTensor fails on import."""

from __future__ import annotations

import os
import re
import sys

from bayesreg.base.errors import PerformanceWarning, warn

_UNWRITABLE: list[str] = []


def _configured() -> str:
    """The folder that PyTensor would choose: by its flags, its settings file or its default."""
    if named := re.findall(r"base_compiledir=([^,]+)", os.environ.get("PYTENSOR_FLAGS", "")):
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


def _writable(folder: str) -> bool:
    while not os.path.exists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def ensure_writable() -> None:
    """Point PyTensor at a temporary folder, only if its own cannot be written."""
    if "pytensor" in sys.modules:
        return
    folder = os.path.abspath(os.path.expanduser(_configured()))
    if _writable(os.path.join(folder, "numba")):
        return
    import atexit
    import shutil
    import tempfile

    stand_in = tempfile.mkdtemp(prefix="bayesreg-")
    atexit.register(shutil.rmtree, stand_in, ignore_errors=True)
    flags = [os.environ.get("PYTENSOR_FLAGS"), f"base_compiledir={stand_in.replace(os.sep, '/')}"]
    os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, flags))
    _UNWRITABLE.append(folder)


def announce() -> None:
    """Say, once, that what is compiled now will not be kept."""
    if _UNWRITABLE:
        warn(
            f"The cache folder {_UNWRITABLE.pop()!r} cannot be written, so every process compiles "
            f"afresh. Name another in the environment: PYTENSOR_FLAGS=base_compiledir=FOLDER.",
            PerformanceWarning,
        )
