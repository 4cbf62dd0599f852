"""The error of an average over a random part of a large Dask table."""

from __future__ import annotations

import numpy as np

from bayesreg.base import streams
from bayesreg.data.subsets import SAMPLE_ROWS
from bayesreg.inference.posterior import Posterior

# The rows of a subsample share this many normal multipliers, each row with a random sign.
_MULTIPLIERS = 1024


class SubsampleNoise:
    """The error of averaging over a simple random sample that holds a ``share`` of the rows.

    Its variance is (1 - share) sum_i (w_i (m_i - m))^2, for weights w that add up to 1. All calls
    give a row the same multiplier, so that a contrast of two averages has the right sd.
    """

    def __init__(self, posterior: Posterior, share: float) -> None:
        """Draw the random signs and normal multipliers that every average will share."""
        rng = np.random.default_rng([streams.simulation_seed(0, posterior.flat), 12])
        self._signs = rng.choice([-1.0, 1.0], SAMPLE_ROWS)
        normal = rng.standard_normal((_MULTIPLIERS, len(posterior.flat)))
        self._normal = np.sqrt(1 - share) * (normal - normal.mean(axis=1, keepdims=True))

    def added(
        self,
        draws: np.ndarray,
        at: np.ndarray,
        weights: np.ndarray,
        values: np.ndarray,
        bounds: tuple[float, float] | None,
    ) -> np.ndarray:
        """``draws`` of a weighted average, plus the error from using only a subsample of rows.

        ``values`` is (..., len(at)), with the value of each of the rows ``at``, and ``weights`` add
        up to 1. ``draws`` is (..., draws). The result is clipped to any ``bounds``.
        """
        deviations = self._signs[at] * weights * (values - (values @ weights)[..., None])
        totals = np.zeros((_MULTIPLIERS, *values.shape[:-1]))
        np.add.at(totals, at % _MULTIPLIERS, deviations.T)
        return np.clip(draws + totals.T @ self._normal, *(bounds or (-np.inf, np.inf)))
