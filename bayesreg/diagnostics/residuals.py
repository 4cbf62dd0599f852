"""Quantile residuals: the normal score of each response in its predictive distribution.

The residual is Phi^-1(F_i(y_i)), with ties broken at random, so it is standard normal under a right
model (Dunn and Smyth, 1996). For a training row, F_i is the distribution given the other rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.base.threads import single_threaded
from bayesreg.data.rows import BLOCK_CELLS, Rows
from bayesreg.inference import check_seed, exact
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families import fisher
from bayesreg.model.families.base import ETA, Values
from bayesreg.model.spec import Spec
from bayesreg.numerics.thinning import thinned
from bayesreg.posterior.penalised_fit import PenalisedFit
from bayesreg.posterior.prediction import normal_scores, predictive_of
from bayesreg.posterior.prediction.closed_form import ClosedForm
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.scores import loo, refitting

_MOST_OUTLIERS = 10
_MOST_CELLS = 20_000_000
_FEWEST_DRAWS = 500


def _row_keys(spec: Spec, frame: pd.DataFrame, training: bool, seed: int) -> np.ndarray:
    """A random integer for each row, to break its ties with; no other row changes it.

    It is a hash of the row's values. Unless one of them has so many digits that it tells the rows
    apart, the label is hashed too, so that equal rows do not all get one residual.
    """
    weights = spec.recipe.weights
    frame = frame.drop(columns=[weights.column] if weights else [], errors="ignore")
    numbers = frame[[name for name in spec.recipe.kinds if name in frame]].select_dtypes(float)
    rounded = np.arange(len(frame))
    for _, column in numbers.items():
        values = column.to_numpy()[rounded]
        digits = np.array([np.ldexp(np.frexp(values)[0], 20), values * 1e4])
        rounded = rounded[(np.abs(digits - np.round(digits)) < 1e-7).any(axis=0)]
    labels = np.zeros(len(frame), np.uint64)
    texts = np.array([str(label) for label in frame.index[rounded]], dtype=object)
    labels[rounded] = pd.util.hash_array(texts)
    parts = pd.DataFrame({"row": pd.util.hash_pandas_object(frame, index=False).to_numpy()})
    parts["label"] = labels
    if training:
        parts["repeat"] = parts.groupby(["row", "label"], sort=False).cumcount()
    mixed = pd.util.hash_pandas_object(parts, index=False).to_numpy()
    return pd.util.hash_array(mixed ^ np.random.SeedSequence(seed).generate_state(1, np.uint64))


def _loo_in_closed_form(posterior: Posterior, rows: Rows, at: np.ndarray) -> np.ndarray:
    """The exact leave-one-out quantile residuals of the rows ``at``, in a conjugate model."""
    z, beyond = ClosedForm(*exact.closed_form(posterior)).left_out_residuals(rows.take(at))
    if posterior.spec.rows is not None and rows.counts.sum() > rows.x.shape[1] + 2:
        # Only the refit's closed form is read, so it needs few draws and no sampler's options.
        # The spec says whether it may be accelerated.
        quick = replace(posterior, method="exact", options={"draws": 10, "chains": 1})
        for k in np.flatnonzero(beyond)[:_MOST_OUTLIERS]:
            held = 1.0 * (np.arange(len(rows)) == at[k])
            rest = refitting.without(quick, held, "an outlier")[0]
            z[k] = ClosedForm(*exact.closed_form(rest)).residuals(rows.take(at[k : k + 1]))[0]
    return z


def _loo_of_influential_rows(
    posterior: Posterior, rows: Rows, at: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """Leave-one-out quantile residuals of the rows ``at``, on which importance sampling failed.

    A normal approximation gives the linear predictor without the row. An outlier also moves the
    family's auxiliary parameters, so the worst few are left out of a penalised fit altogether.
    """
    model = PenalisedFit.of(posterior, rows, priors=True).maximised()
    predictor = Predictor(posterior.spec, thinned(posterior.flat, 1000))
    family = predictor.family
    count = len(predictor.theta)
    # A weighted grid reaches further into the tails than draws would.
    normal = np.random.default_rng(0).permutation(np.linspace(-8, 8, count))
    log_weights = special.log_softmax(-(normal**2) / 2)

    def variance(model: PenalisedFit, part: np.ndarray) -> np.ndarray:
        """The variance of the linear predictor of the rows ``part``, under a penalised fit."""
        marks = np.arange(len(rows))[:, None] == part
        return model.moved(model.solve(1.0 * marks))[part, np.arange(len(part))]

    def residuals(k: Any, mean: np.ndarray, variance: np.ndarray, values: Values) -> np.ndarray:
        """The residuals of the rows ``at[k]``, if their linear predictors are normal."""
        eta = mean[:, None] + np.sqrt(variance)[:, None] * normal
        return normal_scores.of_mixture(
            family, rows.take(at[k]), {**values, ETA: eta}, log_weights, keys[k]
        )

    z = np.empty(len(at))
    size = max(1, BLOCK_CELLS // max(len(rows), count))
    for k in np.split(np.arange(len(at)), range(size, len(at), size)):
        block = rows.take(at[k])
        inside = variance(model, at[k])
        outside = inside / np.maximum(1 - inside * model.unit_weights[at[k]], 1e-9)
        values = predictor.values(block)
        gradient = fisher.scores(family, block.response[:, None], values).mean(axis=1)
        # The mode's score has no Monte Carlo error, which a high leverage would magnify.
        gradient = np.where(outside > 10 * inside, (model.scores / rows.counts)[at[k]], gradient)
        z[k] = residuals(k, values[ETA].mean(axis=1) - outside * gradient, outside, values)
    worst = np.argsort(-np.abs(z))[: min(_MOST_OUTLIERS, (np.abs(z) > 3).sum())]
    model = model.settled() if len(worst) else model
    for k in worst[:, None]:
        fewer = replace(rows, weights=rows.counts - (np.arange(len(rows)) == at[k]))
        rest = replace(model, rows=fewer).settled()
        scaled = predictor.values(rows.take(at[k]))
        scaled = {**scaled, **rest.carried(scaled, model.auxiliary)}
        z[k] = residuals(k, rest.eta[at[k]], variance(rest, at[k]), scaled)
    return z


def _fewer_draws(posterior: Posterior, rows: int) -> Posterior:
    """Thin the draws for work on many ``rows``, whose posterior a few hundred draws describe."""
    step = len(posterior.flat) // max(_MOST_CELLS // rows, _FEWEST_DRAWS)
    if step < 2 or posterior.shape[1] < 10 * step:
        return posterior
    stats = {name: values[:, ::step] for name, values in posterior.stats.items()}
    return replace(posterior, theta=posterior.theta[:, ::step], stats=stats)


def _loo_from_log_score(
    posterior: Posterior, rows: Rows, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The leave-one-out residuals of a response of two outcomes, and a mask of where PSIS failed.

    The leave-one-out probability of the observed outcome gives both tails.
    """
    scored = loo.pointwise(posterior, rows)
    share = normal_scores.shares(keys)
    event = rows.response > 0
    own = scored.elpd + np.log(np.where(event, 1 - share, share))
    other = np.log1p(-np.exp(own))
    return normal_scores.from_tails(*np.where(event, [other, own], [own, other])), scored.failed


def _loo_from_distribution(
    posterior: Posterior, rows: Rows, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The leave-one-out residuals of any response, and a mask of where PSIS failed.

    Each draw's distribution function is averaged with the weights that leave the row out.
    """
    predictor = Predictor(posterior.spec, posterior.flat)

    def each(blocks: Iterator[loo.LeftOut]) -> np.ndarray:
        """The residuals of some rows, and whether their weights failed, as (2, rows)."""
        parts = []
        for part in blocks:
            values = predictor.values(part.rows)
            own = keys[part.rows.index]
            z = normal_scores.of_mixture(predictor.family, part.rows, values, part.log_weights, own)
            parts.append([z, part.failed])
        return np.hstack(parts)

    z, failed = np.hstack(
        loo.map_pieces(posterior, each, replace(rows, index=pd.RangeIndex(len(rows))))
    )
    return z, failed > 0


def _loo_by_importance_sampling(
    posterior: Posterior, rows: Rows, at: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """The leave-one-out residuals of the rows ``at``: by PSIS, and approximately where it fails."""
    method = posterior.spec.response.loo_residual_method(
        _loo_from_distribution, _loo_from_log_score
    )
    posterior = _fewer_draws(posterior, len(at))
    some = rows if np.array_equal(at, np.arange(len(rows))) else rows.take(at)
    z, failed = method(posterior, some, keys)
    if failed.any() and posterior.spec.rows is not None:
        z[failed] = _loo_of_influential_rows(posterior, rows, at[failed], keys[failed])
    return z


@single_threaded
def of_rows(
    posterior: Posterior, frame: pd.DataFrame, rows: Rows, at: np.ndarray, training: bool, seed: int
) -> np.ndarray:
    """The quantile residuals of the rows at the positions ``at``, which may repeat.

    ``rows`` are the encoded ``frame``. A ``training`` row is left out of its own prediction.
    """

    def keys() -> np.ndarray:
        """A reproducible random integer for each row, to randomise a discrete residual with."""
        # The units of a weighted row each break their own tie.
        unit = pd.Series(at).groupby(at).cumcount().to_numpy(np.uint64)
        return pd.util.hash_array(_row_keys(posterior.spec, frame, training, seed)[at] + unit)

    if not training or posterior.spec.recipe.survey:  # No weighting of its draws leaves a row out.
        return predictive_of(posterior, seed).residuals(rows.take(at), keys)
    if exact.obstacle(posterior.spec):
        return _loo_by_importance_sampling(posterior, rows, at, keys())
    return _loo_in_closed_form(posterior, rows, at)


def residuals(posterior: Posterior, data: Any, seed: int) -> pd.Series:
    """The quantile residual of each row of ``data``, or of each training row."""
    seed = check_seed(seed)
    sample = posterior.spec.open(data).sample()
    rows = sample.rows
    z = of_rows(posterior, sample.frame, rows, np.arange(len(rows)), data is None, seed)
    return pd.Series(z, rows.index, name="residual")
