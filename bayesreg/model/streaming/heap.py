"""Keep NumPy's temporaries from being fetched from the operating system again and again.

Dask starts its workers with MALLOC_TRIM_THRESHOLD_ set. glibc then maps each array above 128 KB
afresh, and the page faults take as long as the arithmetic. It does reuse a hole in its heap.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_BRICK, _BRICKS = 100_000, 80


@contextmanager
def scratch() -> Iterator[None]:
    """Hold a hole of 8 MB open while the block runs. No setting is changed."""
    bricks = [np.empty(_BRICK, dtype=np.uint8) for _ in range(_BRICKS)]
    # The last one stays, so that the others merge into a hole instead of going back.
    del bricks[:-1]
    yield
