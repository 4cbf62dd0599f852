"""A temporary stand-in for PyTensor's cache folder, where the usual one cannot be written.

PyTensor creates its folder while it is being imported, and fails if it cannot. It reads the
folder's name only then, from the environment or from its settings file.
"""

from __future__ import annotations

import atexit
import configparser
import os
import re
import shutil
import sys
import tempfile

from bayesreg.base.errors import PerformanceWarning, warn

_FLAGS = "PYTENSOR_FLAGS"
# The folder that was replaced, until the user has been told.
_UNWRITABLE: list[str] = []


def _configured_folder() -> str:
    """The folder that PyTensor would choose: by its flags, its settings file or its default."""
    if named := re.findall(r"base_compiledir=([^,]+)", os.environ.get(_FLAGS, "")):
        return str(named[-1].strip("\"' "))
    files = os.environ.get("PYTENSORRC", "~/.pytensorrc").split(os.pathsep)
    if files := list(filter(os.path.isfile, map(os.path.expanduser, files))):
        settings = configparser.ConfigParser(os.environ, interpolation=None, strict=False)
        settings.read(files)
        if folder := settings.get("global", "base_compiledir", fallback=""):
            return folder
    local = os.environ.get("LOCALAPPDATA") if sys.platform == "win32" else None
    return os.path.join(local, "PyTensor") if local else "~/.pytensor"


def _is_writable(folder: str) -> bool:
    """Whether files can be written in ``folder``, or the folder can be created."""
    while not os.path.exists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def ensure_writable() -> None:
    """If PyTensor's cache folder cannot be written, import PyTensor now with a temporary one.

    Otherwise nothing is done, and PyTensor is imported when it is first needed. The environment is
    restored after the import, and the temporary folder is removed at exit.
    """
    folder = os.path.abspath(os.path.expanduser(_configured_folder()))
    if "pytensor" in sys.modules or _is_writable(os.path.join(folder, "numba")):
        return
    _UNWRITABLE.append(folder)
    stand_in = tempfile.mkdtemp(prefix="bayesreg-").replace(os.sep, "/")
    atexit.register(shutil.rmtree, stand_in, ignore_errors=True)
    flags = os.environ.get(_FLAGS)
    os.environ[_FLAGS] = ",".join(filter(None, [flags, f"base_compiledir={stand_in}"]))
    try:
        import pytensor  # noqa: F401
    finally:
        del os.environ[_FLAGS]
        if flags is not None:
            os.environ[_FLAGS] = flags


def announce() -> None:
    """Warn, once per process, if the cache is a temporary folder and so will not be kept."""
    if _UNWRITABLE:
        warn(
            f"The cache folder {_UNWRITABLE.pop()!r} cannot be written, so every process compiles "
            f"afresh. Name another in the environment: PYTENSOR_FLAGS=base_compiledir=FOLDER.",
            PerformanceWarning,
        )
