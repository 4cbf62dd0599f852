"""Order statistics of each row of a matrix, by selection and without a full sort."""

from __future__ import annotations

import numpy as np


def neighbours(values: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's values of two rising ranks, and those that follow them. It reorders ``values``."""
    low, high = places.tolist()
    # NumPy selects one rank far more quickly than two, or than it sorts.
    values.partition(high, axis=1)
    upper = values[:, high].copy(), values[:, min(high + 1, values.shape[1] - 1) :].min(axis=1)
    lower = upper
    if low < high:
        values[:, : high + 1].partition(low + 1, axis=1)
        lower = values[:, : low + 1].max(axis=1), values[:, low + 1]
    # NaN sorts last, where it would pass for a large value.
    broken = np.isnan(upper[1])[:, None]
    at, after = (
        np.where(broken, np.nan, np.column_stack(ends)) for ends in zip(lower, upper, strict=True)
    )
    return at, after
