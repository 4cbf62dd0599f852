"""Numba's disk cache, with a damaged file treated as a missing one, so that it is compiled again.

Numba trusts its files. An empty one, as a crash or a full disk leaves behind, raises an error in
every later process, and damaged machine code is run.
"""

from __future__ import annotations

import io
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba.core import caching

from bayesreg.base import checksums

_UNCHECKED = caching.IndexDataCacheFile
_LOCK = threading.Lock()
_open_blocks = 0


def _if_intact(path: str, load: Callable[[], Any]) -> Any:
    """What ``load`` reads from ``path``, or None if that file is missing or damaged."""
    try:
        return None if checksums.fails(Path(path).read_bytes()) else load()
    except Exception:  # Unpickling damaged bytes can raise anything.
        return None


class _CheckedFiles(caching.IndexDataCacheFile):
    """One function's index and machine code, written with checksums."""

    def _load_index(self) -> Any:
        return _if_intact(self._index_path, super()._load_index) or {}

    def _load_data(self, name: str) -> Any:
        load = super()._load_data
        return _if_intact(self._data_path(name), lambda: load(name))

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        yield (buffer := io.BytesIO())
        content = buffer.getvalue()
        with super()._open_for_write(filepath) as file:
            file.write(content + checksums.trailer(content))


@contextmanager
def checked() -> Iterator[None]:
    """Give checked cache files to the functions that are handed to Numba within this block.

    PyTensor makes hundreds of them, and neither it nor Numba takes the class as an argument. So
    Numba's own name for the class is replaced until the last open block ends.
    """
    global _open_blocks
    with _LOCK:
        _open_blocks += 1
        caching.IndexDataCacheFile = _CheckedFiles
    try:
        yield
    finally:
        with _LOCK:
            _open_blocks -= 1
            if not _open_blocks:
                caching.IndexDataCacheFile = _UNCHECKED
