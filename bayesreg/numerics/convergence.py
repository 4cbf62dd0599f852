"""ArviZ's statistics of Markov chains, on plain arrays."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np


@cache
def arrays() -> Any:
    """ArviZ's statistics on plain arrays, imported when first needed."""
    from arviz_stats.base.array import BaseArray
    from scipy import fft

    class ThreadSafeArrays(BaseArray):
        def autocov(self, ary: np.ndarray, axis: int = -1) -> np.ndarray:
            """The autocovariance at every lag, as the inverse transform of the power spectrum.

            ArviZ's own ignores all warnings of the process meanwhile. Two threads that overlap in
            it can leave them ignored for good, and every ESS and Monte Carlo error calls it.
            """
            count = ary.shape[axis]
            padded = fft.next_fast_len(2 * count)
            spectrum = fft.rfft(ary - ary.mean(axis, keepdims=True), padded, axis)
            sums = fft.irfft(spectrum.real**2 + spectrum.imag**2, padded, axis)
            return sums.take(np.arange(count), axis) / count

    return ThreadSafeArrays()


def mcse(series: np.ndarray) -> float:
    """Monte Carlo error of the mean of a (chain, draw) series."""
    if not np.isfinite(series).all():
        return float("nan")
    return float(arrays().mcse(series, method="mean")) if np.ptp(series) > 0 else 0.0
