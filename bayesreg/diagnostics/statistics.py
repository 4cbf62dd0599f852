"""The statistics of a predictive check, each a number for every replicate of the responses."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesreg.model.responses.records import RecordedResponses


class CheckedRows(NamedTuple):
    """The rows that are checked together, as an index ``at`` into all rows.

    ``fifths`` holds the positions among those of the lowest, the middle and the highest fifth, in
    order of their fitted mean.
    """

    at: Any
    fifths: list[np.ndarray]

    @classmethod
    def of(cls, at: Any, ranked: np.ndarray) -> CheckedRows:
        """Build from the rows ``at``, with their lowest, middle and top fifth by fitted mean.

        ``ranked`` holds the positions that sort those rows by their fitted mean.
        """
        size = -(-len(ranked) // 5)
        starts = (len(ranked) - size) * np.arange(3) // 2
        return cls(at, [np.sort(ranked[start : start + size]) for start in starts])


class Replicates:
    """The responses ``y`` of some rows, as replicates by rows, with moments that statistics share.

    The observed responses are passed as one replicate.
    """

    def __init__(self, record: RecordedResponses, rows: CheckedRows) -> None:
        """Select the checked rows' responses from ``record``, and take each replicate's mean."""
        self.record = record
        self.rows = rows
        self.y = record.y[:, rows.at]
        self.mean = self.y.mean(axis=1)

    @cached_property
    def _deviations(self) -> tuple[np.ndarray, np.ndarray]:
        """The deviations from each replicate's mean, and the sum of their squares."""
        centred = self.y - self.mean[:, None]
        return centred, np.vecdot(centred, centred)

    def variance(self) -> np.ndarray:
        """The variance of each replicate, with n - 1 in the denominator."""
        return self._deviations[1] / np.float64(self.y.shape[1] - 1)

    def skewness(self) -> np.ndarray:
        """Each replicate's third central moment, over its second to the power 1.5."""
        centred, squares = self._deviations
        return np.vecdot(centred * centred, centred) * self.y.shape[1] ** 0.5 / squares**1.5


type Statistic = Callable[[Replicates], np.ndarray]


def _mean_of_fifth(which: int) -> Statistic:
    """A test statistic: the mean response in one fifth of the rows, ranked by fitted mean.

    ``which`` is 0 for the lowest fifth, 1 for the middle one and 2 for the highest.
    """
    return lambda r: r.y.take(r.rows.fifths[which], axis=1).mean(axis=1)


BY_FITTED = {
    f"mean_{name}_fifth": _mean_of_fifth(k)
    for k, name in enumerate(("lowest", "middle", "highest"))
}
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
    "dispersion": lambda r: r.variance() / np.maximum(r.mean, 1e-300),
    **BY_FITTED,
}
