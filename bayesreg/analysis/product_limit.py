"""Survival curves that assume no model: Kaplan and Meier's, and Turnbull's for any censoring."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_STEPS, _TOLERANCE = 500, 1e-5


class Curve(NamedTuple):
    """P(y > t) falls to ``survival`` at each of the rising ``times``."""

    times: np.ndarray
    survival: np.ndarray

    def at(self, t: np.ndarray) -> np.ndarray:
        """Its height at any times."""
        return np.append(1.0, self.survival)[np.searchsorted(self.times, t, side="right")]

    def draw(self, after: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A time beyond each of ``after``, or inf for the mass that is never reached."""
        height = self.at(after) * rng.random(len(after))
        return np.append(self.times, np.inf)[np.searchsorted(-self.survival, -height, side="right")]


def kaplan_meier(y: np.ndarray, event: np.ndarray, entry: np.ndarray | None = None) -> Curve:
    """A row is at risk from its ``entry`` up to y, both included."""
    times, events = np.unique(y[event], return_counts=True)
    entered = len(y) if entry is None else np.searchsorted(np.sort(entry), times, side="right")
    at_risk = entered - np.searchsorted(np.sort(y), times)
    return Curve(times, np.cumprod(1 - events / np.maximum(at_risk, events)))


def turnbull(first: np.ndarray, last: np.ndarray) -> Curve:
    """For ``first`` < y <= ``last``, by EM. The mass of a range is put at its upper end."""
    times = np.unique(last)
    start, stop = np.searchsorted(times, first, side="right"), np.searchsorted(times, last) + 1
    (start, stop), counts = np.unique([start, stop], axis=1, return_counts=True)
    mass, size = np.full(len(times), 1 / len(times)), len(times) + 1
    below = np.append(0, np.cumsum(mass))
    for _ in range(_STEPS):
        share = counts / counts.sum() / np.maximum(below[stop] - below[start], 1e-300)
        mass *= np.cumsum(np.bincount(start, share, size) - np.bincount(stop, share, size))[:-1]
        before, below = below, np.append(0, np.cumsum(mass))
        if np.abs(below - before).max() < _TOLERANCE:
            break
    return Curve(times, np.maximum(1 - below[1:], 0))
