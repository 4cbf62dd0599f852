"""Add the luck of which rows were sampled to the draws of averages over them.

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
from bayesreg.posterior.effects import slopes
from bayesreg.posterior.effects.averages import Averager
from bayesreg.posterior.effects.population import Population
from bayesreg.posterior.penalised_fit import thinned

# A row's own value is its mean over this many draws. It only sizes the noise.
_DRAWS = 64
# The rows of a subsample share this many normal multipliers, each row with a random sign.
_MULTIPLIERS = 1024


def _bounds(averager: Averager) -> tuple[float, float] | None:
    """The range that an average must stay in."""
    family, parameter = averager.spec.family, averager.parameter
    link = (
        family.link if parameter in (None, MU) else averager.spec.layout.links.get(parameter or "")
    )
    if link in ("identity", None) or (parameter is None and family.free_parameters):
        return None
    return (0.0, np.inf) if link == "log" else (0.0, 1.0)


class SubsampleNoise:
    """The error of averaging over a simple random sample that holds a ``share`` of the rows.

    Its variance is (1 - share) sum_i (w_i (m_i - m))^2, for weights w that add up to 1. All calls
    give a row the same multiplier, so that a contrast of two averages has the right spread.
    """

    def __init__(self, posterior: Posterior, share: float) -> None:
        rng = np.random.default_rng([streams.following(0, posterior.flat), 12])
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


def sampling_of(posterior: Posterior, people: Population, parameter: str | None) -> Sampling | None:
    """How these rows were sampled; None if they were not, or if all rows have one value."""
    if parameter in posterior.spec.layout.scalars:
        return None
    if people.share < 1:
        return SubsampleNoise(posterior, people.share)
    return survey_sampling.of(posterior) if people.training else None


class SampledRows:
    """The rows of one `Averager`, as a sample."""

    def __init__(self, posterior: Posterior, averager: Averager, sampling: Sampling) -> None:
        self._sampling, self._averager = sampling, averager
        self._predictor = averager.predictor_of(thinned(posterior.flat, _DRAWS))

    def _by_row(self, each: Callable[[Rows], Any], rows: Rows) -> np.ndarray:
        blocks = self._predictor.blocks(rows)
        return np.concatenate([each(block).mean(axis=-1) for block in blocks], axis=-1)

    def means(self, change: Rows | None = None) -> np.ndarray:
        """Each row's mean, as it is or after a change."""
        averager, predictor = self._averager, self._predictor
        rows = averager.rows if change is None else averager.changed(change)
        return self._by_row(
            lambda block: predictor.quantity(predictor.values(block), averager.parameter), rows
        )

    def slopes(self, change: Rows) -> np.ndarray:
        """Each row's derivative along a change."""
        averager, predictor = self._averager, self._predictor

        def each(block: Rows) -> Any:
            own = change.take(block.index.to_numpy()) if len(change) > 1 else change
            return slopes.of_rows(predictor, averager.parameter, block, own)

        return self._by_row(each, averager.rows)

    def average(self, draws: np.ndarray, change: Rows | None = None) -> np.ndarray:
        """Draws of an average of `means`, with the noise."""
        return self._added(draws, self.means(change), _bounds(self._averager))

    def contrast(self, draws: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Draws of the average of the rows' differences or slopes ``values``, with the noise."""
        return self._added(draws, values, None)

    def _added(self, draws: np.ndarray, values: np.ndarray, bounds: Any) -> np.ndarray:
        averager = self._averager
        noisy = self._sampling.added(
            draws, averager.positions, averager.rows.counts, values, bounds
        )
        # Each category's probability has moved by itself, and they must still add up to 1.
        return noisy / noisy.sum(axis=0) if bounds and averager.spec.family.categorical else noisy
