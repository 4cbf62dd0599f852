"""Which training rows move the posterior most, by the importance weights that leave each out."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesreg.base.errors import check_count
from bayesreg.inference import importance
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.scores import loo


def influence(posterior: Posterior, n: int | None) -> pd.DataFrame:
    """The ``n`` most influential rows, and what leaving each out changes. See `Fit.influence`."""
    spec = posterior.spec
    rows = posterior.spec.training
    response = posterior.spec.response
    count = len(rows) if n is None else check_count("n", n)
    scored = loo.pointwise(posterior, rows)
    # Below its limit k is mostly Monte Carlo noise, while p_loo still tells the rows apart.
    at = np.lexsort((-scored.p_loo, -np.where(scored.failed, scored.k, 0)))[:count]
    indices = spec.layout.overall
    theta = posterior.flat[:, indices]
    full = np.exp(importance.smooth(posterior.log_ratio)[0])
    standardised = (theta - full @ theta) / (theta.std(axis=0) + 1e-300)
    predictor = Predictor(spec, posterior.flat)
    blocks = []
    expected = []
    for part in loo.left_out(posterior, rows.take(at)):
        weights = np.exp(part.log_weights)
        expected.append(response.point_predictions(predictor, part.rows, weights))
        blocks.append(-weights @ standardised)
    shifts = np.vstack(blocks)
    most = np.abs(shifts).argmax(axis=1)
    columns = {
        "pareto_k": scored.k[at],
        "p_loo": scored.p_loo[at],
        "elpd_loo": scored.elpd[at],
        "observed": response.labelled_responses(rows.response[at], spec.recipe),
        "expected": response.labelled_responses(np.concatenate(expected), spec.recipe),
        "parameter": [spec.layout.labels[index] for index in indices[most]],
        "shift": shifts[np.arange(len(at)), most],
        "reliable": ~scored.failed[at],
    }
    table = pd.DataFrame(columns, index=rows.index[at])
    table.attrs["largest"] = {
        spec.layout.labels[index]: (int(row), float(own[row]))
        for index, own, row in zip(indices, shifts.T, np.abs(shifts).argmax(axis=0), strict=True)
    }
    return table
