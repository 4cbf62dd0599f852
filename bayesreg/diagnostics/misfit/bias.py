"""Whether the coefficients suit these rows: a prior may hold them back, or the rows may differ."""

from __future__ import annotations

import numpy as np
from scipy import special

from bayesreg.diagnostics.misfit import directions
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families import fisher
from bayesreg.numerics.orthonormal import orthonormal
from bayesreg.numerics.thinning import thinned
from bayesreg.posterior.penalised_fit import PenalisedFit
from bayesreg.posterior.prediction.predictor import Predictor


def check(posterior: Posterior, start: PenalisedFit, held_out: bool, seed: int) -> Finding:
    """Test whether the coefficients' score, averaged over the posterior, is zero on these rows.

    It is not if a tight prior holds them back, or if held-out rows come from another population.
    """
    rows, family, count = start.rows, start.family, len(start.eta)
    theta = thinned(posterior.flat, int(np.clip(1e6 // count, 100, 1000 if held_out else 200)))
    predictor, root = Predictor(posterior.spec, theta, seed), np.sqrt(start.weights)[:, None]
    # The draws must be many enough to give the score's covariance.
    many = held_out and 10 * start.dense.shape[1] > len(theta)
    columns = np.ones((count, 1)) if many else start.dense
    columns = columns @ orthonormal(root * columns)
    gradients, means, first = np.zeros((columns.shape[1], len(theta))), [], 0
    for block in predictor.blocks(rows):
        scores = fisher.scores(family, block.response[:, None], predictor.values(block))
        gradients += columns[first : (first := first + len(block))].T @ scores
        means.append(scores.mean(axis=1))
    gradient, df, scores = gradients.mean(axis=1), len(gradients), np.concatenate(means)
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
    trial = directions.sized(start, special.chdtrc(df, statistic), 0.0, df, size, noise)
    missed = start.response.describe_misfit(trial.size, trial.on_link)
    words = f"The coefficients do not suit these rows: {missed}."
    # On the training rows, a clear bias means that some estimate is several of its sds off.
    return Finding("bias", "", trial.size, trial.p_value, trial.large or not held_out, words)
