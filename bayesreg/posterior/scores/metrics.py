"""The usual measures of accuracy on held-out rows. The response says which of them apply."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.data.rows import Rows
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model import units
from bayesreg.model.families.base import Values
from bayesreg.numerics.metrics import Metric, crps, weighted_mean
from bayesreg.numerics.thinning import thinned
from bayesreg.posterior.prediction import predictive_of
from bayesreg.posterior.prediction.predictor import Predictor


def with_weight(rows: Rows) -> Any:
    """An index of the rows whose weight is not zero, or an error if there are none."""
    if not (kept := rows.counts > 0).any():
        raise BayesRegError("Every weight is zero, so there are no rows to measure.")
    return slice(None) if kept.all() else kept


@dataclass
class _Predictions:
    """The `HeldOutPredictions` of a posterior; ``prob`` is the mass of the predictive interval."""

    posterior: Posterior
    rows: Rows
    prob: float
    seed: int

    def _predictor(self, most: int | None = None) -> Predictor:
        """A predictor from up to ``most`` draws, in which unseen groups share one effect."""
        spec = self.posterior.spec
        draws = self.posterior.flat
        return Predictor(spec, thinned(draws, most) if most else draws, self.seed).alike

    def parameter_draws(self, most: int | None = None) -> Iterator[Values]:
        """The family's parameters under at most ``most`` draws, a block of rows at a time."""
        predictor = self._predictor(most)
        return map(predictor.values, predictor.blocks(self.rows))

    def log_densities(self) -> np.ndarray:
        """The log predictive density of each row."""
        return predictive_of(self.posterior, self.seed).log_density(self.rows).pointwise

    def numeric_metrics(self) -> dict[str, Metric]:
        """The RMSE, the mean absolute error, the CRPS and the coverage of the interval."""
        rows = self.rows
        predictor = self._predictor()
        summary = predictive_of(self.posterior, self.seed).summarise(rows, "response", self.prob)
        y = rows.response
        (mean, _, lower, upper) = summary.T
        scores = [
            crps(predictor.replicates(predictor.values(block)), block.response)
            for block in predictor.blocks(rows)
        ]
        mse, influence = weighted_mean((y - mean) ** 2, rows.counts)
        return {
            "rmse": Metric(np.sqrt(mse), influence / (2 * np.sqrt(mse) or 1.0)),
            "mae": weighted_mean(np.abs(y - mean), rows.counts),
            "crps": weighted_mean(np.concatenate(scores), rows.counts),
            "coverage": weighted_mean((lower <= y) & (y <= upper), rows.counts),
        }


def metrics(
    posterior: Posterior, test: Any, prob: float, seed: int, clusters: Any = None
) -> pd.Series:
    """Measure the accuracy on ``test``; ``attrs["se"]`` has errors across its independent units."""
    if test is None:
        raise BayesRegError("test is None; pass held-out rows, such as those from br.split().")
    spec = posterior.spec
    prob = check_fraction("prob", prob)
    seed = check_seed(seed)
    response = spec.response
    source = spec.open(test)
    design = filter(source.offers, spec.recipe.sampled_by)
    sample = source.sample(*design, clusters, option="clusters")
    independent = units.units_of(spec.recipe, sample, clusters)
    kept = with_weight(sample.rows)
    rows = sample.rows.take(kept)
    independent = independent.take(kept)
    measured = response.recording.metrics(response, _Predictions(posterior, rows, prob, seed))
    values = {}
    se = {}
    df = {}
    for name, metric in measured.items():
        values[name] = metric.value
        se[name], df[name] = response.metric_error(metric.influence, rows, independent)
    series = pd.Series(values, name="value").rename_axis("metric")
    series.attrs = {"se": se, "df": df, "units": independent.describe(), "prob": prob}
    return series
