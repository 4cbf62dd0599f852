"""Whether the coefficients suit these rows: a prior may hold them back, or the rows may differ."""

from __future__ import annotations

import numpy as np
from scipy import special

from bayesreg.diagnostics.misfit import directions
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.diagnostics.misfit.sample import Sample
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families import fisher
from bayesreg.numerics.orthonormal import orthonormal
from bayesreg.numerics.thinning import thinned
from bayesreg.posterior.penalised_fit import PenalisedFit
from bayesreg.posterior.prediction.predictor import Predictor


def check(posterior: Posterior, start: PenalisedFit, sample: Sample) -> Finding:
    """Test whether the coefficients' score, averaged over the posterior, is zero on these rows.

    It is not if a tight prior holds them back, or if held-out rows come from another population.
    """
    held_out = sample.held_out
    count = len(start.eta)
    theta = thinned(posterior.flat, int(np.clip(1e6 // count, 100, 1000 if held_out else 200)))
    predictor = Predictor(posterior.spec, theta, sample.seed)
    # The draws must be many enough to give the score's covariance.
    many = held_out and 10 * start.dense.shape[1] > len(theta)
    columns = np.ones((count, 1)) if many else start.dense
    columns = columns @ orthonormal(np.sqrt(start.weights)[:, None] * columns)
    draws = predictor.stacked(
        lambda block: fisher.scores(start.family, block.response[:, None], predictor.values(block)),
        start.rows,
    )
    gradients = columns.T @ draws
    scores = draws.mean(axis=1)
    gradient = gradients.mean(axis=1)
    df = len(gradients)
    # The scores' own variance where it is larger: a wrong dispersion has its own check.
    left = scores - start.weights * (columns @ gradient)
    spare = count - df
    ratio = left @ left / start.weights.sum() * count / spare if spare >= 3 else 1.0
    noise = start.response.score_variance(max(float(ratio), 1.0))
    if spare >= 30:
        noise = start.response.capped_score_variance(noise, scores @ scores / start.weights.sum())
    along = columns.T @ (columns * (left**2)[:, None]) if spare >= 3 else np.eye(df)
    noise = max(noise, float(gradient @ along @ gradient / (gradient @ gradient + 1e-300)), 1e-12)
    if not held_out:
        # Where a few events leave the likelihood lopsided, the information at one point is far too
        # small. The draws' scores vary by its mean over the posterior.
        noise = max(noise, float((gradient @ gradients).var() / (gradient @ gradient + 1e-300)))
    covariance = noise * np.eye(df) + 1.2 * held_out * np.atleast_2d(np.cov(gradients))
    statistic = gradient @ np.linalg.solve(covariance, gradient)
    size = float(gradient @ gradient) * max(1 - df / (float(statistic) + 1e-300), 0.0)
    trial = directions.sized(start, special.chdtrc(df, statistic), 0.0, size, noise)
    words = f"The coefficients do not suit these rows: {trial.words}."
    # On the training rows, a clear bias means that some estimate is several of its sds off.
    return Finding("bias", "", trial.size, trial.p_value, trial.large or not held_out, words)
