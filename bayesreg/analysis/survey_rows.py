"""Add the sampling of a survey's rows to the draws of averages over them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesreg.analysis import slopes, survey_sampling
from bayesreg.analysis.averages import Averager
from bayesreg.analysis.working import thinned
from bayesreg.data.rows import MU, Rows
from bayesreg.inference.posterior import Posterior

# A row's own value is its mean over this many draws. It only sizes the noise.
_DRAWS = 64


def _bounds(averager: Averager) -> tuple[float, float] | None:
    """The range that an average must stay in."""
    family, parameter = averager.spec.family, averager.parameter
    link = (
        family.link if parameter in (None, MU) else averager.spec.layout.links.get(parameter or "")
    )
    if link in ("identity", None) or (parameter is None and family.free_parameters):
        return None
    return (0.0, np.inf) if link == "log" else (0.0, 1.0)


class SurveyRows:
    """The rows of one `Averager`, which are a survey's training rows, as a sample."""

    def __init__(self, posterior: Posterior, averager: Averager) -> None:
        sampling = survey_sampling.of(posterior)
        assert sampling is not None
        self._sampling, self._averager = sampling, averager
        self._predictor = averager.predictor_of(thinned(posterior.flat, _DRAWS))

    @classmethod
    def of(cls, posterior: Posterior, averager: Averager) -> SurveyRows | None:
        """None unless the rows are the survey's own, and the average depends on them."""
        spec = posterior.spec
        sampled = spec.recipe.survey and averager.positions is not None
        if sampled and averager.parameter not in spec.layout.scalars:
            return cls(posterior, averager)
        return None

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
        assert averager.positions is not None
        noisy = self._sampling.added(
            draws, averager.positions, averager.rows.counts, values, bounds
        )
        # Each category's probability has moved by itself, and they must still add up to 1.
        return noisy / noisy.sum(axis=0) if bounds and averager.spec.family.categorical else noisy
