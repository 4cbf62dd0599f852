"""Calibration by the leave-one-out probability integral transform (LOO-PIT).

A row's PIT is P(Y_i <= y_i | the other rows), which is uniform if the model is right. It is
estimated from simulated responses under the importance weights that leave the row out (Gabry,
Simpson, Vehtari, Betancourt and Gelman, 2019).
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesreg.base.errors import ApproximationWarning, warn
from bayesreg.data.rows import Rows
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.responses.records import RecordedResponses
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.scores import loo


def pit(posterior: Posterior, rows: Rows, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The randomised LOO-PIT of some training rows, and a mask of those whose weights failed."""
    predictor = Predictor(posterior.spec, posterior.flat)
    rng = np.random.default_rng([seed, 5])
    values = []
    failures = []
    for part in loo.left_out(posterior, rows):
        replicates = predictor.simulate(part.rows, "response", rng)
        weights = np.exp(part.log_weights)
        (y, least, most) = RecordedResponses.of(part.rows)
        below = np.vecdot(weights, replicates < least[:, None])
        tied = np.vecdot(weights, replicates <= most[:, None]) - below
        # Ties are broken at random, and the observation counts as one more draw, as in a rank:
        # a value of exactly 0 or 1 would fail a test of uniformity all by itself.
        own = np.vecdot(weights, weights)
        values.append((below + rng.random(len(y)) * (tied + own)) / (1 + own))
        failures.append(part.failed)
    return np.concatenate(values), np.concatenate(failures)


def loo_pit(posterior: Posterior, seed: int) -> pd.Series:
    """The LOO-PIT of every training row, with a warning if some are unreliable."""
    rows = posterior.spec.training
    values, failed = pit(posterior, rows, check_seed(seed))
    if failed.any():
        warn(
            f"{loo.high_k(posterior, failed)}, so their LOO-PIT values are unreliable and probably "
            f"too near 0.5. Look at them with influence().",
            ApproximationWarning,
        )
    return pd.Series(values, rows.index, name="loo_pit")
