"""Add the error of sampling the rows to the draws of averages over them.

The rows are a sample if they are a survey's own, or a random part of a large Dask table.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesreg.base import streams
from bayesreg.data.rows import MU, Rows
from bayesreg.data.subsets import SAMPLE_ROWS
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior import survey_sampling
from bayesreg.posterior.effects.averages import Averager
from bayesreg.posterior.effects.slopes import Slope
from bayesreg.posterior.penalised_fit import thinned

# A row's own value is its mean over this many draws. It only sizes the noise.
_DRAWS = 64
# The rows of a subsample share this many normal multipliers, each row with a random sign.
_MULTIPLIERS = 1024


class SubsampleNoise:
    """The error of averaging over a simple random sample that holds a ``share`` of the rows.

    Its variance is (1 - share) sum_i (w_i (m_i - m))^2, for weights w that add up to 1. All calls
    give a row the same multiplier, so that a contrast of two averages has the right sd.
    """

    def __init__(self, posterior: Posterior, share: float) -> None:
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
        """See `survey_sampling.RowSampling.added`."""
        deviations = self._signs[at] * weights * (values - (values @ weights)[..., None])
        totals = np.zeros((_MULTIPLIERS, *values.shape[:-1]))
        np.add.at(totals, at % _MULTIPLIERS, deviations.T)
        return np.clip(draws + totals.T @ self._normal, *(bounds or (-np.inf, np.inf)))


type Sampling = survey_sampling.RowSampling | SubsampleNoise


class SampledRows:
    """The rows of one `Averager` as a sample, whose sampling error it adds to their averages."""

    def __init__(self, averager: Averager, sampling: Sampling) -> None:
        self._sampling, self._averager = sampling, averager
        self._predictor = averager.predictor_of(thinned(averager.predictor.theta, _DRAWS))

    def _by_row(self, function: Callable[[Rows], Any], rows: Rows) -> np.ndarray:
        """Each row's mean over a few draws of a function that gives rows by draws."""
        blocks = self._predictor.blocks(rows)
        return np.concatenate([function(block).mean(axis=-1) for block in blocks], axis=-1)

    def means(self, rows: Rows) -> np.ndarray:
        """Each row's posterior mean of what is averaged; ``rows`` may have a column changed."""
        predictor = self._predictor
        return self._by_row(lambda block: predictor.quantity(predictor.values(block)), rows)

    def average(self, draws: np.ndarray, rows: Rows) -> np.ndarray:
        """Add the sampling error to ``draws`` of the average over ``rows``."""
        response, parameter = self._predictor.response, self._predictor.parameter
        link = self._predictor.mean_function.link_of[parameter or MU]
        bounds = response.range_of_average(link, parameter)
        return response.normalised_means(self.added(draws, self.means(rows), bounds))

    def slope(self, draws: np.ndarray, slope: Slope) -> np.ndarray:
        """Add the sampling error to ``draws`` of an average slope."""
        of_block = self._averager.row_slopes(self._predictor, slope)
        return self.added(draws, self._by_row(of_block, self._averager.rows))

    def added(self, draws: np.ndarray, values: np.ndarray, bounds: Any = None) -> np.ndarray:
        """Add the sampling error to ``draws`` of the average of one of ``values`` for each row."""
        averager = self._averager
        return self._sampling.added(draws, averager.positions, averager.rows.counts, values, bounds)
