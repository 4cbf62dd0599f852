"""Tests that rest on a third or fourth moment. They equal those of ``scipy.stats``.

Importing that package would take longer than all the checks of a small model.
"""

from __future__ import annotations

import numpy as np
from scipy import special


def skewness_score(skewness: np.ndarray, n: int) -> np.ndarray:
    """The normal score of the skewness of ``n`` normal values (D'Agostino, 1970)."""
    variance = 6 * (n - 2) / ((n + 1) * (n + 3))
    kurtosis = 3 * (n**2 + 27 * n - 70) * (n + 1) * (n + 3)
    w = np.sqrt(2 * (kurtosis / ((n - 2) * (n + 5) * (n + 7) * (n + 9)) - 1)) - 1
    return np.arcsinh(skewness * np.sqrt((w - 1) / (2 * variance))) / np.sqrt(np.log(w) / 2)


def kurtosis_score(kurtosis: np.ndarray, n: int) -> np.ndarray:
    """The normal score of the kurtosis of ``n`` normal values (Anscombe and Glynn, 1983)."""
    mean = 3 * (n - 1) / (n + 1)
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    skew = 6 * (n**2 - 5 * n + 2) / ((n + 7) * (n + 9))
    skew *= np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    # The kurtosis is taken for an inverse chi-square of these degrees, whose cube root is normal.
    df = 6 + 8 / skew * (2 / skew + np.sqrt(1 + 4 / skew**2))
    ratio = (1 - 2 / df) / (1 + (kurtosis - mean) * np.sqrt(2 / (variance * (df - 4))))
    return (1 - 2 / (9 * df) - np.cbrt(ratio)) * np.sqrt(4.5 * df)


def skewed_tail(z: np.ndarray, skew: float) -> np.ndarray:
    """P(Z > z) for a gamma variable that is moved and scaled to mean 0, sd 1 and this skewness."""
    if abs(skew) < 1.6e-5:
        return special.ndtr(-z)
    shape = 4 / skew**2
    tail = special.gammaincc if skew > 0 else special.gammainc
    return tail(shape, np.maximum(shape + 2 * z / skew, 0))
