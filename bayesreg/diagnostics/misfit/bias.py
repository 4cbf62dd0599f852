"""Whether the coefficients suit these rows: a prior may hold them back, or the rows may differ."""

from __future__ import annotations

import numpy as np
from scipy import special

from bayesreg.diagnostics.misfit import directions, mean
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior import penalised_fit
from bayesreg.posterior.penalised_fit import PenalisedFit
from bayesreg.posterior.prediction.predictor import Predictor


def check(posterior: Posterior, start: PenalisedFit, held_out: bool, seed: int) -> Finding:
    """The score of the coefficients, averaged over the posterior, against its variance."""
    rows, family, count = start.rows, start.family, len(start.eta)
    theta = penalised_fit.thinned(
        posterior.flat, int(np.clip(1e6 // count, 100, 1000 if held_out else 200))
    )
    predictor, root = Predictor(posterior.spec, theta, seed), np.sqrt(start.weights)[:, None]
    # The draws must be many enough to give the score's covariance.
    many = held_out and 10 * start.dense.shape[1] > len(theta)
    columns = np.ones((count, 1)) if many else start.dense
    columns = columns @ penalised_fit.orthonormal(root * columns)
    pulls, means, first = np.zeros((columns.shape[1], len(theta))), [], 0
    for block in predictor.blocks(rows):
        scores = penalised_fit.scores(family, block.response[:, None], predictor.values(block))
        pulls += columns[first : (first := first + len(block))].T @ scores
        means.append(scores.mean(axis=1))
    pull, df, scores = pulls.mean(axis=1), len(pulls), np.concatenate(means)
    # The scores' own variance where it is larger: a wrong dispersion has its own check.
    left = scores - start.weights * (columns @ pull)
    spare = count - df
    ratio = left @ left / start.weights.sum() * count / spare if spare >= 3 else 1.0
    noise: float = 1.0 if family.qualitative else max(float(ratio), 1.0)
    if family.additive:  # A score that fades far out, as a Student-t's does, is small.
        noise = min(noise, float(scores @ scores / start.weights.sum())) if spare >= 30 else noise
    along = columns.T @ (columns * (left**2)[:, None]) if spare >= 3 else np.eye(df)
    noise = max(noise, float(pull @ along @ pull / (pull @ pull + 1e-300)), 1e-12)
    if not held_out:
        # Where a few events leave the likelihood lopsided, the information at one point is far too
        # small. The draws' scores vary by its mean over the posterior.
        noise = max(noise, float((pull @ pulls).var() / (pull @ pull + 1e-300)))
    covariance = noise * np.eye(df) + 1.2 * held_out * np.atleast_2d(np.cov(pulls))
    statistic = pull @ np.linalg.solve(covariance, pull)
    size = float(pull @ pull) * max(1 - df / (float(statistic) + 1e-300), 0.0)
    trial = directions.sized(start, special.chdtrc(df, statistic), 0.0, df, size, noise)
    words = f"The coefficients do not suit these rows: {mean.missed_by(trial, family)}."
    # On the training rows, a clear bias means that some estimate is several of its sds off.
    return Finding("bias", "", trial.size, trial.p_value, trial.large or not held_out, words)
