"""Order the predictors by how much they move the expected response, whatever their units."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.inference.posterior import Posterior
from bayesreg.plots.selection import sample_observations
from bayesreg.posterior.effects.additive import averager_of
from bayesreg.posterior.effects.estimand import readers
from bayesreg.posterior.effects.query import Query

_ROWS = 2000


def of_columns(posterior: Posterior, data: Any = None) -> dict[str, float]:
    """The permutation importance of each column that the expected response depends on.

    It is sqrt(mean(d^2) / 2), where d is the change in a row's expected response when the column's
    values are shuffled among the rows. For a straight line that is |slope| times the column's sd.
    Unlike a slope, it is also defined for a factor, a curve and a column in an interaction, and it
    depends on neither the column's origin nor a factor's baseline.

    It is taken at the posterior mean with group effects at zero, on up to 2,000 observations of
    ``data``, which by default are the training rows.
    """
    spec = posterior.spec
    sample = spec.open(data).sample()
    at, _, _ = sample_observations(sample.rows.counts, _ROWS, 0)
    # A short table is repeated, so that its order does not rest on one shuffle of a few rows.
    frame = sample.frame.iloc[np.tile(at, _ROWS // len(at))].reset_index(drop=True)
    query = Query(posterior, None, {}, data=frame, groups=False)
    averager = averager_of(query, query.people.frame)
    predict = query.predictor(posterior.flat.mean(axis=0)[None]).predict
    shuffle = np.random.default_rng(0).permutation(len(averager.frame))
    found = {}
    with np.errstate(over="ignore", invalid="ignore"):
        observed = predict(averager.rows)
        for name in readers(spec, query.only, offsets=False):
            change = (
                predict(averager.rows_with(name, averager.frame[name].array[shuffle])) - observed
            )
            found[name] = float(np.sqrt(np.mean(np.nan_to_num(change) ** 2) / 2))
    return found
