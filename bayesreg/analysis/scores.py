"""Log predictive scores under the posterior, or with a point plugged in."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.analysis import points
from bayesreg.base.errors import BayesRegError, EstimateWarning, check_choice, warn
from bayesreg.base.results import Score
from bayesreg.data.rows import Rows
from bayesreg.inference import convergence, prediction
from bayesreg.inference.posterior import Mixture, Posterior
from bayesreg.inference.prediction import Predictor
from bayesreg.model.spec import Spec
from bayesreg.model.streaming import results
from bayesreg.model.streaming.partitions import is_dask
from bayesreg.model.streaming.rows import Reader

USING = ("posterior", "map", "mean", "median", "mle")
OPTIMISTIC = "Optimistic: these are the training rows. Use loo() or test_log_likelihood()."
_NEW_GROUPS = 4000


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


def _caution(thin: int, count: int, source: str) -> str:
    """Warn of rows whose average rests on very few draws."""
    if not thin:
        return ""
    note = (
        f"{thin:,} of {count:,} rows lie so far out that one {source} draw gives most of their "
        f"density, so their scores are noisy and too low. Use more draws, and look at those rows "
        f"in .pointwise."
    )
    warn(note, EstimateWarning)
    return note


def from_draws(spec: Spec, theta: np.ndarray, rows: Rows, source: str) -> Score:
    """The score under (chain, draw, slot) draws, with its Monte Carlo error."""
    flat = theta.reshape(-1, theta.shape[-1])
    found = average(spec, flat, rows)
    note = _caution(found.thin, len(rows), source)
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


def _exact_method(mixture: Mixture) -> str:
    return "closed form" if len(mixture.sigmas) == 1 else "quadrature over sigma"


def of_rows(posterior: Posterior, rows: Rows, using: str = "posterior") -> Score:
    """Score encoded rows."""
    check_choice("value of using=", using, USING)
    spec = posterior.spec
    if using == "posterior":
        if posterior.mixture is None:
            return from_draws(spec, posterior.theta, rows, "posterior")
        values = prediction.exact_logpdf(posterior.mixture, rows)
        return as_score(rows, values, 0.0, _exact_method(posterior.mixture))
    theta, method = plug_in(posterior, using), f"plug-in at the {using}"
    if any(group.new for group in rows.groups):
        # A new level's effect is still unknown, so it is averaged over.
        repeats = np.broadcast_to(theta, (1, _NEW_GROUPS, theta.shape[1]))
        return replace(from_draws(spec, repeats, rows, "new-group"), method=method)
    return as_score(rows, average(spec, theta, rows).pointwise, 0.0, method)


def _exactly(mixture: Mixture, rows: Rows) -> Averaged:
    return Averaged(prediction.exact_logpdf(mixture, rows), np.zeros(1), 0)


def _at_point(spec: Spec, theta: np.ndarray, rows: Rows) -> Averaged:
    """As `of_rows` plugs a point in, with an influence that adds up whatever the rows."""
    unseen = any(group.new for group in rows.groups)
    found = average(spec, np.repeat(theta, _NEW_GROUPS if unseen else 1, axis=0), rows)
    return found if unseen else found._replace(influence=np.zeros(_NEW_GROUPS))


def _of_dask(posterior: Posterior, table: Any, reader: Reader, using: str, training: bool) -> Score:
    """Score a Dask table in one pass. ``pointwise`` is a lazy Dask Series."""
    check_choice("value of using=", using, USING)
    spec, source, shape = posterior.spec.without_rows(), "posterior", posterior.shape
    if using != "posterior":
        scorer, method = (
            partial(_at_point, spec, plug_in(posterior, using)),
            f"plug-in at the {using}",
        )
        source, shape = "new-group", (1, _NEW_GROUPS)
    elif posterior.mixture is not None:
        scorer, method = partial(_exactly, posterior.mixture), _exact_method(posterior.mixture)
    else:
        scorer = partial(average, spec, posterior.flat)
        method = f"average over {len(posterior.flat):,} posterior draws"
    found, pointwise = results.score(table, reader, scorer, training=training)
    (n, _, squares), total = found.spreads[0], float(found.total)
    se = float(np.sqrt(n * squares / (n - 1))) if n >= 2 and np.isfinite(total) else float("nan")
    mcse = convergence.mcse(found.influence.reshape(shape)) if found.influence.any() else 0.0
    note = _caution(found.doubtful, found.tally.complete, source)
    return Score(total, total / float(n), se, mcse, pointwise, float(n), method, note)


def score(posterior: Posterior, data: Any, using: str = "posterior") -> Score:
    """Score a table; None stands for the training rows."""
    spec = posterior.spec
    if data is None and spec.stream is not None:
        found = _of_dask(posterior, spec.stream.table, spec.stream.reader, using, True)
    elif is_dask(data):
        found = _of_dask(posterior, data, Reader.of(spec.recipe, spec.family, data), using, False)
    else:
        found = of_rows(posterior, spec.rows_of(data, response=True), using)
    return found if data is not None else replace(found, note=f"{OPTIMISTIC} {found.note}".strip())
