"""Sums of numbers that are held as logs.

SciPy's is several times slower, and wakes the lazy JAX module that ArviZ leaves behind. That takes
a second, and fails if two threads do it at once.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def logsumexp(logs: Any, axis: int | None = None) -> Any:
    """The log of the sum of the exponentials."""
    top = np.max(logs, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore", over="ignore"):
        return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)
