"""The disk cache of machine code.

What is read here is run, so an entry counts only if it is whole, was made for this very key, and
could have been written by this user alone. Anything else is made again.
"""

from __future__ import annotations

import functools
import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from bayesreg.base.errors import PerformanceWarning, warn

VARIABLE = "BAYESREG_CACHE_HOME"


def folder() -> Path:
    """The cache's folder: ``bayesreg`` in the platform's folder for caches, or in the one named."""
    if named := os.environ.get(VARIABLE):
        return Path(named, "bayesreg").expanduser()
    return platformdirs.user_cache_path("bayesreg", appauthor=False)


def _private(status: os.stat_result) -> bool:
    """Whether a file is this user's, and closed to others. Windows keeps a user's folders so."""
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o077)


def _seal(key: str, content: bytes) -> bytes:
    """A checksum of an entry, which also ties it to its key."""
    return hashlib.sha256(key.encode() + content).digest()


def _path(key: str) -> Path:
    """The file of an entry."""
    return folder() / hashlib.sha256(key.encode()).hexdigest()[:40]


def read(key: str) -> bytes | None:
    """The entry under ``key``; None if it is missing, damaged, or open to other users."""
    with suppress(OSError), _path(key).open("rb") as file:
        seal, content = file.read(32), file.read()
        if _private(os.fstat(file.fileno())) and seal == _seal(key, content):
            return content
    return None


def write(key: str, content: bytes) -> None:
    """Keep an entry, so that other processes see all of it or none; warn if that is impossible."""
    home = folder()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _private(home.stat()):
            home.chmod(0o700)
        with tempfile.NamedTemporaryFile(dir=home, delete_on_close=False) as file:
            file.write(_seal(key, content) + content)
            file.close()
            os.replace(file.name, _path(key))
    except OSError:
        # On Windows, an entry cannot be replaced while another process reads it.
        if read(key) is None:
            _announce(home)


@functools.cache
def _announce(home: Path) -> None:
    """Warn, once, that a folder cannot be written."""
    warn(
        f"The cache folder {str(home)!r} cannot be written, so every process compiles afresh. "
        f"Name another in the environment: {VARIABLE}=FOLDER.",
        PerformanceWarning,
    )
