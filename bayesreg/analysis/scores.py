"""Log predictive scores under the posterior, or with a point plugged in."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.analysis import points
from bayesreg.data.rows import Rows
from bayesreg.errors import BayesRegError, EstimateWarning, check_choice, warn
from bayesreg.inference import convergence, prediction
from bayesreg.inference.prediction import Predictor
from bayesreg.posterior import Posterior
from bayesreg.results import Score
from bayesreg.spec import Spec

USING = ("posterior", "map", "mean", "median", "mle")
OPTIMISTIC = "Optimistic: these are the training rows. Use loo() or test_log_likelihood()."


class Averaged(NamedTuple):
    """Each row's log mean density, and each draw's influence on their weighted sum.

    To first order the sum's Monte Carlo error is that of the mean of ``influence``, which adds
    up over sets of rows. ``thin`` counts the rows whose average rests on very few draws.
    """

    pointwise: np.ndarray
    influence: np.ndarray
    thin: int


def average(spec: Spec, theta: np.ndarray, rows: Rows) -> Averaged:
    """Average each row's density over draws by theta."""
    predictor, found, influence, thin = Predictor(spec, theta), [], np.zeros(len(theta)), 0
    for block in predictor.blocks(rows):
        density = predictor.logpdf(block)
        top = np.maximum(density.max(axis=1), -1e300)
        density = np.exp(density - top[:, None], out=density)
        mean = density.mean(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            found.append(np.log(mean) + top)
            influence += (block.counts / mean) @ density
        thin += int((mean < min(2 / len(theta), 0.01)).sum())
    return Averaged(np.concatenate(found), influence, thin)


def as_score(rows: Rows, pointwise: np.ndarray, mcse: float, method: str, note: str = "") -> Score:
    """Label pointwise values."""
    series = pd.Series(pointwise, index=rows.index, name="log_likelihood")
    return Score._of(series, rows.weights, mcse=mcse, method=method, note=note)


def from_draws(spec: Spec, theta: np.ndarray, rows: Rows, source: str) -> Score:
    """The score under (chain, draw, slot) draws, with its Monte Carlo error."""
    flat = theta.reshape(-1, theta.shape[-1])
    found, note = average(spec, flat, rows), ""
    if found.thin:
        note = (
            f"{found.thin:,} of {len(rows):,} rows lie so far out that one {source} draw gives "
            f"most of their density, so their scores are noisy and too low. Use more draws, and "
            f"look at those rows in .pointwise."
        )
        warn(note, EstimateWarning)
    mcse = convergence.mcse(found.influence.reshape(theta.shape[:2]))
    return as_score(rows, found.pointwise, mcse, f"average over {len(flat):,} {source} draws", note)


def plug_in(posterior: Posterior, using: str) -> np.ndarray:
    """The point to plug in, as one row."""
    point = points.point(posterior, using)
    if point.reason:
        raise BayesRegError(
            f"using={using!r} is not possible: the {using.upper()} does not exist, because "
            f"{point.reason}. Use using='posterior' or 'mean'."
        )
    return point.theta[None]


def of_rows(posterior: Posterior, rows: Rows, using: str = "posterior") -> Score:
    """Score encoded rows."""
    check_choice("value of using=", using, USING)
    spec = posterior.spec
    if using == "posterior":
        if posterior.mixture is None:
            return from_draws(spec, posterior.theta, rows, "posterior")
        how = "closed form" if len(posterior.mixture.sigmas) == 1 else "quadrature over sigma"
        return as_score(rows, prediction.exact_logpdf(posterior.mixture, rows), 0.0, how)
    theta, method = plug_in(posterior, using), f"plug-in at the {using}"
    if any(group.new for group in rows.groups):
        # A new level's effect is still unknown, so it is averaged over.
        repeats = np.broadcast_to(theta, (1, 4000, theta.shape[1]))
        return replace(from_draws(spec, repeats, rows, "new-group"), method=method)
    return as_score(rows, average(spec, theta, rows).pointwise, 0.0, method)


def score(posterior: Posterior, data: Any, using: str = "posterior") -> Score:
    """Score a table; None stands for the training rows."""
    found = of_rows(posterior, posterior.spec.rows_of(data, response=True), using)
    return found if data is not None else replace(found, note=f"{OPTIMISTIC} {found.note}".strip())
