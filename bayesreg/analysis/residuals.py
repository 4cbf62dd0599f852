"""Quantile residuals: where each response falls in its predictive distribution."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.analysis import loo, normal_scores, refitting, working
from bayesreg.analysis.working import Working
from bayesreg.base.threads import single_threaded
from bayesreg.data.rows import BLOCK_CELLS, Rows
from bayesreg.inference import check_seed, exact, prediction
from bayesreg.inference.posterior import Mixture, Posterior
from bayesreg.inference.prediction import Predictor
from bayesreg.model.families.base import ETA, Likelihood, Values, take
from bayesreg.model.spec import Spec

_MOST_OUTLIERS = 10
_MOST_CELLS, _FEWEST_DRAWS = 20_000_000, 500


def encoded(spec: Spec, data: Any) -> tuple[pd.DataFrame, Rows]:
    """The columns that the model reads and their encoding; None stands for the training rows."""
    if data is None:
        frame = spec.table
        return frame, spec.training if spec.stream is None else spec.recipe.encode(frame)
    data = spec.at_hand(data, response=True)
    rows = spec.rows_of(data, response=True)
    return spec.recipe.select(data, response=True), rows


def _keys(spec: Spec, frame: pd.DataFrame, training: bool, seed: int) -> np.ndarray:
    """A random integer for each row, which no other row changes.

    It is a hash of the row's values. Unless one of them has so many digits that it tells the rows
    apart, the label is hashed too, so that equal rows do not all get one residual.
    """
    weights = spec.recipe.weights
    frame = frame.drop(columns=[weights.column] if weights else [], errors="ignore")
    numbers = frame[[name for name in spec.recipe.kinds if name in frame]].select_dtypes(float)
    digits = np.ldexp(np.frexp(numbers.to_numpy())[0], 20), numbers.to_numpy() * 1e4
    rounded = np.any([np.abs(d - np.round(d)) < 1e-7 for d in digits], axis=0).all(axis=1)
    labels = pd.util.hash_array(np.array([str(label) for label in frame.index], dtype=object))
    parts = pd.DataFrame({"row": pd.util.hash_pandas_object(frame, index=False).to_numpy()})
    parts["label"] = labels * rounded
    if training:
        parts["repeat"] = parts.groupby(["row", "label"]).cumcount()
    mixed = pd.util.hash_pandas_object(parts, index=False).to_numpy()
    return pd.util.hash_array(mixed ^ np.random.SeedSequence(seed).generate_state(1, np.uint64))


def _scores(
    family: Likelihood, rows: Rows, values: Values, log_weights: Any, keys: np.ndarray
) -> np.ndarray:
    """The residuals under a weighted mixture of draws."""
    share, y = ((keys >> np.uint64(12)) + 0.5) / 2**52, rows.response[:, None]
    if tails := normal_scores.log_tails(family, y, values, share[:, None]):
        return normal_scores.from_tails(*(special.logsumexp(t + log_weights, 1) for t in tails))
    rngs = enumerate(map(np.random.default_rng, keys))
    others = np.array([family.simulate(rng, take(values, k)) for k, rng in rngs])
    weights = np.broadcast_to(np.exp(log_weights), others.shape)
    below, tied, own = ((weights * part).sum(axis=1) for part in (others < y, others == y, weights))
    return normal_scores.from_ranks(below, tied, own, share)


def _mixed(t: np.ndarray, log_weights: np.ndarray, df: float) -> np.ndarray:
    """The residuals under a mixture of normals, or under one Student-t, from standard scores."""
    if np.isinf(df):
        tails = (special.logsumexp(special.log_ndtr(s * t) + log_weights, 1) for s in (1, -1))
        return normal_scores.from_tails(*tails)
    t = t[:, 0]
    found = -special.ndtri(special.stdtr(df, -np.abs(t)))
    return np.sign(t) * np.where(found < 37, found, np.sqrt((df - 0.5) * np.log1p(t**2 / df)))


def _exact_new(mixture: Mixture, rows: Rows) -> np.ndarray:
    found = []
    for block in rows.blocks(len(mixture.sigmas) + len(mixture.basis)):
        location, scale = prediction.components(mixture, block, True)
        t = (block.response[:, None] - location) / scale
        found.append(_mixed(t, mixture.log_weights, mixture.df))
    return np.concatenate(found)


def _exact_left_out(mixture: Mixture, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The residuals, and whether leaving the row out moves sigma below the mixture's nodes."""
    found, beyond, df = [], [], mixture.df
    for block in rows.blocks(len(mixture.sigmas) + len(mixture.basis)):
        location, scale = prediction.components(mixture, block, False)
        noise = prediction.noise_of(mixture, block)
        kept = np.maximum(1 - (scale / noise) ** 2, 1e-12)
        t = (block.response[:, None] - location) / (noise * np.sqrt(kept))
        log_weights = mixture.log_weights + t**2 / 2 + np.log(noise / np.sqrt(kept))
        log_weights = special.log_softmax(log_weights, axis=1)
        if np.isfinite(df):
            t = t * np.sqrt((df - 1) / np.maximum(df - t**2, 1e-15 * df))
        found.append(_mixed(t, log_weights, df - 1))
        beyond.append((log_weights[:, [0, -1]].max(axis=1) > -12) & (len(mixture.sigmas) > 1))
    return np.concatenate(found), np.concatenate(beyond)


def _conjugate(posterior: Posterior, rows: Rows, at: np.ndarray) -> np.ndarray:
    """A conjugate model leaves a row out in closed form, whichever method fitted it."""
    options: dict[str, Any] = {"draws": 10, "chains": 1, "seed": 0}
    if posterior.mixture is None:
        posterior = exact.fit(posterior.spec, progress=False, **options)
    assert posterior.mixture is not None
    found, beyond = _exact_left_out(posterior.mixture, rows.take(at))
    if posterior.spec.stream is None and rows.counts.sum() > rows.x.shape[1] + 2:
        for k in np.flatnonzero(beyond)[:_MOST_OUTLIERS]:
            held = 1.0 * (np.arange(len(rows)) == at[k])
            rest = refitting.without(replace(posterior, options=options), held, "an outlier")[0]
            assert rest.mixture is not None
            found[k] = _exact_new(rest.mixture, rows.take(at[k : k + 1]))[0]
    return found


def _influential(posterior: Posterior, rows: Rows, at: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The residuals of rows whose removal no weighting of the draws can imitate.

    A normal approximation gives eta without the row. An outlier also moves the family's further
    parameters, so the worst few are left out of the working model altogether.
    """
    model = Working.of(posterior, rows, priors=True).maximised()
    predictor = Predictor(posterior.spec, working.thinned(posterior.flat, 1000))
    family, count = predictor.family, len(predictor.theta)
    # A weighted grid reaches further into the tails than draws would.
    normal = np.random.default_rng(0).permutation(np.linspace(-8, 8, count))
    log_weights = special.log_softmax(-(normal**2) / 2)

    def variance(model: Working, part: np.ndarray) -> np.ndarray:
        marks = np.arange(len(rows))[:, None] == part
        return model.moved(model.solve(1.0 * marks))[part, np.arange(len(part))]

    def residuals(k: Any, mean: np.ndarray, variance: np.ndarray, values: Values) -> np.ndarray:
        eta = mean[:, None] + np.sqrt(variance)[:, None] * normal
        return _scores(family, rows.take(at[k]), {**values, ETA: eta}, log_weights, keys[k])

    found, size = np.empty(len(at)), max(1, BLOCK_CELLS // max(len(rows), count))
    for k in np.split(np.arange(len(at)), range(size, len(at), size)):
        block, inside = rows.take(at[k]), variance(model, at[k])
        outside = inside / np.maximum(1 - inside * model.unit_weights[at[k]], 1e-9)
        values = predictor.values(block)
        pull = working.scores(family, block.response[:, None], values).mean(axis=1)
        # The mode's score has no Monte Carlo error, which a high leverage would magnify.
        pull = np.where(outside > 10 * inside, (model.scores / rows.counts)[at[k]], pull)
        found[k] = residuals(k, values[ETA].mean(axis=1) - outside * pull, outside, values)
    worst = np.argsort(-np.abs(found))[: min(_MOST_OUTLIERS, (np.abs(found) > 3).sum())]
    model = model.settled() if len(worst) else model
    for k in worst[:, None]:
        fewer = replace(rows, weights=rows.counts - (np.arange(len(rows)) == at[k]))
        rest = replace(model, rows=fewer).settled()
        scaled = predictor.values(rows.take(at[k]))
        for name in family.parameters:
            scaled[name] = scaled[name] * np.mean(rest.further[name] / model.further[name])
        found[k] = residuals(k, rest.eta[at[k]], variance(rest, at[k]), scaled)
    return found


def _fewer_draws(posterior: Posterior, rows: int) -> Posterior:
    """On many rows the posterior is narrow, and a few hundred draws describe it."""
    step = len(posterior.flat) // max(_MOST_CELLS // rows, _FEWEST_DRAWS)
    if step < 2 or posterior.shape[1] < 10 * step:
        return posterior
    stats = {name: values[:, ::step] for name, values in posterior.stats.items()}
    return replace(posterior, theta=posterior.theta[:, ::step], stats=stats)


def _left_out(posterior: Posterior, rows: Rows, at: np.ndarray, keys: np.ndarray) -> np.ndarray:
    posterior = _fewer_draws(posterior, len(at))
    predictor, parts, failures, start = Predictor(posterior.spec, posterior.flat), [], [], 0
    for part in loo.left_out(posterior, rows.take(at)):
        values, own = predictor.values(part.rows), keys[start : (start := start + len(part.rows))]
        parts.append(_scores(predictor.family, part.rows, values, part.log_weights, own))
        failures.append(part.failed)
    found, failed = np.concatenate(parts), np.concatenate(failures)
    if failed.any() and posterior.spec.stream is None:
        found[failed] = _influential(posterior, rows, at[failed], keys[failed])
    return found


def _new(posterior: Posterior, rows: Rows, keys: np.ndarray, seed: int) -> np.ndarray:
    predictor, found, start = Predictor(posterior.spec, posterior.flat, seed), [], 0
    for block in predictor.blocks(rows):
        values, own = predictor.values(block), keys[start : (start := start + len(block))]
        even = -np.log(len(posterior.flat))
        found.append(_scores(predictor.family, block, values, even, own))
    return np.concatenate(found)


@single_threaded
def of_rows(
    posterior: Posterior, frame: pd.DataFrame, rows: Rows, at: np.ndarray, training: bool, seed: int
) -> np.ndarray:
    """The residuals of the rows at some positions of a table from `encoded`."""
    spec = posterior.spec
    if training and not exact.obstacle(spec):
        return _conjugate(posterior, rows, at)
    if not training and posterior.mixture is not None:
        return _exact_new(posterior.mixture, rows.take(at))
    # The units of a weighted row each break their own tie.
    unit = pd.Series(at).groupby(at).cumcount().to_numpy(np.uint64)
    keys = pd.util.hash_array(_keys(spec, frame, training, seed)[at] + unit)
    if training:
        return _left_out(posterior, rows, at, keys)
    return _new(posterior, rows.take(at), keys, seed)


def residuals(posterior: Posterior, data: Any, seed: int) -> pd.Series:
    """See ``Fit.residuals``."""
    seed, (frame, rows) = check_seed(seed), encoded(posterior.spec, data)
    found = of_rows(posterior, frame, rows, np.arange(len(rows)), data is None, seed)
    return pd.Series(found, rows.index, name="residual")
