"""The statistics of a predictive check, each a number for every replicate of the responses."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np


class Replicates:
    """Responses ``y`` as replicates by rows, with the moments that several statistics share."""

    def __init__(self, y: np.ndarray, censored: np.ndarray | None = None) -> None:
        self.y, self.mean, self.censored = y, y.mean(axis=1), censored

    @cached_property
    def _deviations(self) -> tuple[np.ndarray, np.ndarray]:
        centred = self.y - self.mean[:, None]
        return centred, np.vecdot(centred, centred)

    def variance(self) -> np.ndarray:
        """With n - 1 in the denominator."""
        return self._deviations[1] / np.float64(self.y.shape[1] - 1)

    def skewness(self) -> np.ndarray:
        """The third central moment, over the second to the power 1.5."""
        centred, squares = self._deviations
        return np.vecdot(centred * centred, centred) * self.y.shape[1] ** 0.5 / squares**1.5


type Statistic = Callable[[Replicates], np.ndarray]

STATISTICS: dict[str, Statistic] = {
    "mean": lambda r: r.mean,
    "sd": lambda r: np.sqrt(r.variance()),
    "min": lambda r: r.y.min(axis=1),
    "max": lambda r: r.y.max(axis=1),
    "median": lambda r: np.median(r.y, axis=1),
    "q05": lambda r: np.quantile(r.y, 0.05, axis=1),
    "q95": lambda r: np.quantile(r.y, 0.95, axis=1),
    "iqr": lambda r: np.diff(np.quantile(r.y, [0.25, 0.75], axis=1), axis=0)[0],
    "skewness": Replicates.skewness,
    "zeros": lambda r: (r.y == 0).mean(axis=1),
    "censored": lambda r: 0 * r.mean if r.censored is None else r.censored.mean(axis=1),
    "dispersion": lambda r: r.variance() / np.maximum(r.mean, 1e-300),
}
# The mean over a fifth of the rows, in order of their fitted mean.
BY_FITTED = {"mean_lowest_fifth": 0, "mean_middle_fifth": 2, "mean_highest_fifth": 4}


def share(position: int) -> Statistic:
    """The share of one level of a response of categories."""
    return lambda r: (r.y == position).mean(axis=1)


def fifth(which: int, ranked: np.ndarray) -> Statistic:
    """The mean over one fifth of the positions ``ranked``."""
    size = -(-len(ranked) // 5)
    start = (len(ranked) - size) * which // 4
    at = np.sort(ranked[start : start + size])
    return lambda r: r.y.take(at, axis=1).mean(axis=1)
