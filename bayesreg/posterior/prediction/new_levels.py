"""The mean that `predict` gives for a level that the fit has not seen, under a log link."""

from __future__ import annotations

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model import predictors
from bayesreg.posterior.prediction import heavy_tails
from bayesreg.posterior.prediction.group_integration import GroupIntegral
from bayesreg.posterior.prediction.predictor import Predictor


class NewLevelMeans:
    """Integrates the new effect out, since draws of exp(effect) give a very noisy average.

    It holds no rows, so it can be sent to a worker.
    """

    def __init__(self, posterior: Posterior, kind: str, parameter: str | None, seed: int) -> None:
        self._predictor = Predictor(posterior.spec, posterior.flat, seed)
        self._integral = GroupIntegral(posterior.spec, posterior.flat, parameter)
        self._kind, self._parameter = kind, parameter

    @classmethod
    def of(
        cls, posterior: Posterior, kind: str, parameter: str | None, seed: int
    ) -> NewLevelMeans | None:
        """None where the average of the draws serves."""
        spec = posterior.spec
        varies = spec.recipe.groups and parameter not in spec.layout.scalars and kind != "link"
        if varies and heavy_tails.possible(spec, parameter):
            return cls(posterior, kind, parameter, seed)
        return None

    def _centres(self, rows: Rows) -> np.ndarray:
        predictor = self._predictor
        with np.errstate(all="ignore"):
            if self._kind == "median":
                draws = predictor.alike.expected(rows, "median", None)
            else:
                values = predictors.values(predictor.layout, rows, predictor.theta)
                draws = self._integral(values, predictor.new_spreads(rows))
        return np.column_stack(heavy_tails.centre(draws))

    def correct(self, rows: Rows, summary: np.ndarray) -> None:
        """Replace the mean in the ``summary`` of each row that has a new level."""
        predictor = self._predictor
        if not len(at := np.flatnonzero(predictor.is_new(rows))):
            return
        summary[at, 0], unstable = predictor.stacked(self._centres, rows.take(at)).T
        if len(at := at[unstable > 0]):
            ends = predictor.summarise(
                rows.take(at), self._kind, heavy_tails.ONE_SD, self._parameter
            )
            summary[at, 1] = (ends[:, 3] - ends[:, 2]) / 2
            heavy_tails.announce(rows.index[at])
