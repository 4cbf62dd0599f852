"""Gaussian kernel density estimates for plots, from counts in bins (Wand and Jones, 1995)."""

from __future__ import annotations

import numpy as np
from numpy.polynomial import hermite_e

_BINS = 512
# The bandwidth is chosen from the values within this many robust sds of the median.
_BULK = 10


def _binned(values: np.ndarray, low: float, high: float) -> tuple[np.ndarray, float]:
    """The share of the values in each of equal bins from ``low`` to ``high``, and a bin's width."""
    width = (high - low) / _BINS
    bins = np.minimum(((values - low) / width).astype(np.intp), _BINS - 1)
    return np.bincount(bins, minlength=_BINS) / len(values), width


def bandwidth(values: np.ndarray) -> float:
    """The kernel's sd for some values, by Sheather and Jones's (1991) two-stage plug-in rule.

    The best bandwidth depends on the density's curvature. That is estimated with a pilot bandwidth,
    which depends on a higher derivative, and so on; the third of those is taken from a normal.
    """
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    if not (scale := min(values.std(), (high - low) / 1.349 or np.inf)):
        return 0.0
    z = (values - middle) / scale
    z = z[np.abs(z) < _BULK]
    shares, width = _binned(z, -_BULK, _BULK)
    pairs = np.correlate(shares, shares, "full")
    gaps = np.arange(1 - _BINS, _BINS) * width
    root = np.sqrt(2 * np.pi)
    # The integral of the square of the density's fourth derivative, then its third, and its second.
    roughness = 105 / (32 * np.sqrt(np.pi))
    for order, kernel_at_zero in ((6, 15 / root), (4, 3 / root)):
        pilot = (2 * kernel_at_zero / (roughness * len(z))) ** (1 / (order + 3))
        t = gaps / pilot
        derivative = hermite_e.hermeval(t, [0] * order + [1]) * np.exp(-(t**2) / 2) / root
        roughness = abs(pairs @ derivative) / pilot ** (order + 1)
    return float(scale * (2 * np.sqrt(np.pi) * roughness * len(z)) ** -0.2)


def density(values: np.ndarray, sd: float, reflect: bool) -> tuple[np.ndarray, np.ndarray]:
    """A grid, and the density on it under a kernel of this ``sd``; both empty for equal values.

    With ``reflect`` the grid ends at the extreme values, and the mass beyond them is folded back,
    as suits a bounded quantity. Otherwise it goes on until the density has fallen to zero.
    """
    if not np.ptp(values):
        return np.empty(0), np.empty(0)
    margin = 0.0 if reflect else max(values.std(), 3 * sd)
    low = values.min() - margin
    shares, width = _binned(values, low, values.max() + margin)
    sd = max(sd, width)  # A narrower kernel would only show the bins.
    reach = min(int(np.ceil(4 * sd / width)), _BINS)
    kernel = np.exp(-((np.arange(-reach, reach + 1) * width / sd) ** 2) / 2)
    padded = np.pad(shares, reach, "symmetric") if reflect else np.pad(shares, reach)
    heights = np.convolve(padded, kernel, "valid")
    return low + (np.arange(_BINS) + 0.5) * width, heights / (heights.sum() * width)
