"""Let the memory of one block of rows serve the next."""

from __future__ import annotations

from functools import cache

import numpy as np

# Under 32 MiB, the most that glibc learns from.
_BYTES = 30 << 20


@cache
def keep_freed_blocks() -> None:
    """Allocate and free one large array, whose pages are never touched.

    glibc returns free memory to the system once it exceeds twice the largest array freed so far. A
    loop whose temporary arrays all have one size then takes a page fault for each page of each,
    which can double its time. Other allocators are unaffected.
    """
    np.empty(_BYTES, dtype=np.uint8)
