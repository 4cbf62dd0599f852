"""Survival curves that assume no model.

For right-censored rows it is the product over event times of 1 - events / rows at risk (Kaplan and
Meier, 1958). For any censoring and truncation it is the nonparametric maximum-likelihood estimate
of Turnbull (1976).
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

_STEPS = 500
_TOLERANCE = 1e-5


class Curve(NamedTuple):
    """A survival curve as a step function: P(y > t) falls to ``survival`` at each of ``times``."""

    times: np.ndarray
    survival: np.ndarray

    def at(self, t: np.ndarray) -> np.ndarray:
        """P(y > t) at any times ``t``."""
        return np.append(1.0, self.survival)[np.searchsorted(self.times, t, side="right")]


def events_and_risk_sets(
    y: np.ndarray, event: np.ndarray, entry: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The times of events, the number at each, and the number of rows with entry < time <= y.

    So a row that enters at the time of an event is not at risk for it, and a row that leaves as
    it enters never is.
    """
    entry = np.full(len(y), -np.inf) if entry is None else entry
    y, event, entry = (values[entry < y] for values in (y, event, entry))
    times, events = np.unique(y[event], return_counts=True)
    return (
        times,
        events,
        np.searchsorted(np.sort(entry), times) - np.searchsorted(np.sort(y), times),
    )


def kaplan_meier(y: np.ndarray, event: np.ndarray, entry: np.ndarray | None = None) -> Curve:
    """The Kaplan-Meier curve of times ``y``, of which those without an ``event`` are censored."""
    times, events, at_risk = events_and_risk_sets(y, event, entry)
    return Curve(times, np.cumprod(1 - events / at_risk))


class _Ranges:
    """The rows' ranges ``first`` < y <= ``last``, as runs of the rising ``times``."""

    def __init__(self, times: np.ndarray, first: np.ndarray, last: np.ndarray) -> None:
        """Locate each interval's ends among ``times``, and count the rows that share them."""
        ends = np.searchsorted(times, [first, last], side="right")
        (self.start, self.stop), self.counts = np.unique(ends, axis=1, return_counts=True)

    def gradient(self, below: np.ndarray) -> np.ndarray:
        """The gradient of sum log P(row's interval), in the probability mass at each time.

        ``below`` is the cumulative mass, starting with 0.
        """
        share = self.counts / np.maximum(below[self.stop] - below[self.start], 1e-12)
        opened, closed = (np.bincount(end, share, len(below)) for end in (self.start, self.stop))
        return np.cumsum(opened - closed)[:-1].clip(0)


def turnbull(first: np.ndarray, last: np.ndarray, low: Any = -np.inf, high: Any = np.inf) -> Curve:
    """Turnbull's curve for ``first`` < y <= ``last``, of rows seen only if low < y <= high.

    It iterates the self-consistency equations. The mass of a range is put at its upper end.
    """
    first, last, low, high = np.broadcast_arrays(first, last, low, high)
    first = np.maximum(first, low)
    last = np.minimum(last, high)
    first, last, low, high = (values[first < last] for values in (first, last, low, high))
    if not len(last):
        return Curve(np.zeros(0), np.zeros(0))
    # Mass may also lie just before an entry, where it costs that row nothing (Frydman, 1994).
    times = np.unique(np.append(last, low[low > low.min()]))
    recorded = _Ranges(times, first, last)
    kept = _Ranges(times, low, high)
    mass = np.full(len(times), 1 / len(times))
    below = np.append(0, np.cumsum(mass))
    for _ in range(_STEPS):
        mass *= recorded.gradient(below) / np.maximum(kept.gradient(below), 1e-6)
        mass /= mass.sum()
        before = below
        below = np.append(0, np.cumsum(mass))
        if np.abs(below - before).max() < _TOLERANCE:
            break
    return Curve(times, np.maximum(1 - below[1:], 0))
