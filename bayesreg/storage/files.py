"""Check a file's path, and write the file atomically."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bayesreg.base.errors import BayesRegError

type FilePath = str | os.PathLike[str]


def as_path(path: Any) -> Path:
    """Check that ``path`` is a path, and expand a leading ~."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise BayesRegError(f"Expected a file's path, such as 'fit.nc'; got {path!r:.80}.")
    return Path(path).expanduser()


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path`` only if the block succeeds."""
    target = as_path(path).resolve()
    if target.exists() and not target.is_file():
        raise BayesRegError(
            f"Could not write {os.fspath(path)!r}: it is a folder or a device. Name a file."
        )
    scratch = target.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        scratch.touch(exist_ok=False)
        if target.is_file():
            shutil.copymode(target, scratch)
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        os.replace(scratch, target)
    except OSError as error:
        raise BayesRegError(
            f"Could not write {os.fspath(path)!r}: {error.strerror or error}. Check that its "
            f"folder exists, is writable and has room. Any earlier file is unchanged."
        ) from error
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()
