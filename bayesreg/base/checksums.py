"""A checksum at the end of a file, which can be tested before anything parses the file.

HDF5 and pickle both ignore what follows their own data, so other programs still read such a file.
"""

from __future__ import annotations

import hashlib
from mmap import mmap

_MARK = b"\nbayesreg sha256 "
_LENGTH = len(_MARK) + 64


def trailer(content: bytes | memoryview) -> bytes:
    """The bytes to append to a file's ``content``: a marker, then the content's SHA-256 in hex."""
    return _MARK + hashlib.sha256(content).hexdigest().encode()


def fails(file: bytes | mmap) -> bool:
    """Whether a file's bytes end in a checksum that is wrong or cut short; False if it has none."""
    start = file.rfind(_MARK, max(len(file) - _LENGTH, 0))
    if start < 0:
        return False
    with memoryview(file) as view:
        return file[start:] != trailer(view[:start])
