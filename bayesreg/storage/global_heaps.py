"""Check the one structure of a saved fit that HDF5 parses without a checksum of its own.

Strings are kept in "global heap collections". HDF5 steps through a collection by the sizes that it
finds there, so a size that damage has set to zero makes it loop for ever, deaf to Ctrl-C. This
protects the files that end in no checksum: those of version 0.1, or rewritten by another tool.
"""

from __future__ import annotations

import struct
from mmap import mmap

# A collection opens with its signature and version, three reserved bytes, and its size in bytes.
_SIGNATURE = b"GCOL\x01\0\0\0"
_COLLECTION = struct.Struct("<8xQ")
# An object's index, and the size of its data. Index 0 is free space, whose size counts this header.
_OBJECT = struct.Struct("<H6xQ")


def _is_whole(file: mmap, start: int) -> bool:
    """Whether the HDF5 string heap at byte ``start`` is intact: its objects' sizes fit in it."""
    at = start + _COLLECTION.size
    if at > len(file) or (end := start + _COLLECTION.unpack_from(file, start)[0]) > len(file):
        return False
    while at + _OBJECT.size <= end:
        index, size = _OBJECT.unpack_from(file, at)
        step = _OBJECT.size + size + -size % 8 if index else size
        if step < _OBJECT.size:
            return False
        at += step
    return at <= end


def are_whole(file: mmap) -> bool:
    """Whether every string heap in an HDF5 file is intact; a damaged one makes HDF5 hang."""
    start = -1
    while (start := file.find(_SIGNATURE, start + 1)) >= 0:
        if not _is_whole(file, start):
            return False
    return True
