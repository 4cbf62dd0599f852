"""How far a fit rests on its priors or on single rows, and whether it is calibrated."""

from __future__ import annotations

import functools

import numpy as np
import pandas as pd

from bayesreg.base.errors import (
    ApproximationWarning,
    BayesRegError,
    check_count,
    check_fraction,
    warn,
)
from bayesreg.data.rows import Rows
from bayesreg.inference import check_seed, importance
from bayesreg.inference.posterior import Posterior
from bayesreg.model.priors.scalar import UnivariatePrior
from bayesreg.model.spec import Spec
from bayesreg.numerics import convergence
from bayesreg.posterior import likelihoods
from bayesreg.posterior.censoring.simulate_censoring import Record
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.scores import loo

_POWERS = (0.99, 1.01)
_FEWEST_DRAWS = 100
CONFLICT, STRONG, FINE = "prior-data conflict", "strong prior, weak likelihood", "ok"


def _power_scaled(draws: np.ndarray, component: np.ndarray) -> np.ndarray:
    """ArviZ's sensitivity of (parameter, chain, draw) to the power of one log density."""
    if np.ptp(component) < 1e-9:
        return np.zeros(len(draws))  # No power changes a flat prior.
    arrays, centred = convergence.arrays(), component - component.mean()
    weights = []
    for power in _POWERS:
        log_weights = arrays.power_scale_lw(centred, alpha=power, axis=(0, 1))
        weights.append(np.broadcast_to(np.exp(log_weights - log_weights.max()), draws.shape))
    return arrays.power_scale_sense(draws, *weights, *_POWERS)


def _top_level(spec: Spec) -> np.ndarray:
    """The slots whose priors to scale. Scaling a lower level would change what its scales mean."""
    fixed = [
        block.indices
        for block in spec.blocks
        # A prior that learns only the weight of its tails still has the user's place and width.
        if not block.hierarchical
        or (isinstance(block, UnivariatePrior) and set(block.learned) == {"nu"})
    ]
    # A group term's own slots before its effects are its correlations, and any sds at the means.
    top = np.concatenate([*fixed, *(b.indices[: -len(b.levelled)] for b in spec.group_priors)])
    return np.setdiff1d(top, spec.layout.indices("local"))


def sensitivity(posterior: Posterior, threshold: float) -> pd.DataFrame:
    """Each parameter's sensitivity to the power of the prior and of the likelihood."""
    spec, flat, threshold = posterior.spec, posterior.flat, check_fraction("threshold", threshold)
    spec.refuse_survey("Power-scaling sensitivity", "Fit again under other priors, and compare.")
    if len(flat) < _FEWEST_DRAWS:
        raise BayesRegError(
            f"Power scaling needs at least {_FEWEST_DRAWS} draws, and the fit has {len(flat)}. "
            f"Fit with more draws."
        )
    layout, total = spec.layout, likelihoods.at_draws(posterior)
    top = _top_level(spec)
    stated = (b.log_prior_as_stated(flat)[:, np.isin(b.indices, top)] for b in spec.blocks)
    prior = np.hstack([*stated]).sum(axis=1)
    shown = layout.overall
    # A correlation at a far-off x = 0 is pressed against -1, where any reweighting looks large.
    at_means = functools.reduce(
        lambda theta, block: block.as_stated(theta), spec.group_priors, flat
    )
    draws = at_means[:, shown].T.reshape(len(shown), *posterior.shape)
    table = pd.DataFrame(
        {
            "prior": _power_scaled(draws, prior.reshape(posterior.shape)),
            "likelihood": _power_scaled(draws, total.reshape(posterior.shape)),
        },
        index=pd.Index([layout.labels[index] for index in shown], name="parameter"),
    )
    moved = np.where(table["likelihood"] >= threshold, CONFLICT, STRONG)
    return table.assign(diagnosis=np.where(table["prior"] >= threshold, moved, FINE))


def pit(posterior: Posterior, rows: Rows, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's randomised PIT without that row, and whether its weights failed."""
    predictor, rng = Predictor(posterior.spec, posterior.flat), np.random.default_rng([seed, 5])
    values, failures = [], []
    for part in loo.left_out(posterior, rows):
        replicates = predictor.simulate(part.rows, "response", rng)
        weights, (y, least, most) = np.exp(part.log_weights), Record.of(part.rows)
        sides = (
            replicates < least[:, None],
            (replicates >= least[:, None]) & (replicates <= most[:, None]),
        )
        below, tied = ((weights * side).sum(axis=1) for side in sides)
        # Ties are broken at random, and the observation counts as one more draw, as in a rank:
        # a value of exactly 0 or 1 would fail a test of uniformity all by itself.
        own = (weights**2).sum(axis=1)
        values.append((below + rng.random(len(y)) * (tied + own)) / (1 + own))
        failures.append(part.failed)
    return np.concatenate(values), np.concatenate(failures)


def loo_pit(posterior: Posterior, seed: int) -> pd.Series:
    """Where each response falls in its leave-one-out predictive distribution."""
    rows = posterior.spec.training
    values, failed = pit(posterior, rows, check_seed(seed))
    if failed.any():
        warn(
            f"{loo.high_k(posterior, failed)}, so their LOO-PIT values are unreliable and probably "
            f"too near 0.5. Look at them with influence().",
            ApproximationWarning,
        )
    return pd.Series(values, rows.index, name="loo_pit")


def influence(posterior: Posterior, n: int | None) -> pd.DataFrame:
    """The most influential rows, and what leaving each out would change."""
    spec, rows = posterior.spec, posterior.spec.training
    count = len(rows) if n is None else check_count("n", n)
    scored = loo.pointwise(posterior, rows)
    # Below its limit k is mostly Monte Carlo noise, while p_loo still tells the rows apart.
    at = np.lexsort((scored.elpd - scored.fitted, -np.where(scored.failed, scored.k, 0)))[:count]
    indices = spec.layout.overall
    theta, full = posterior.flat[:, indices], np.exp(importance.smooth(posterior.log_ratio)[0])
    standard = (theta - full @ theta) / (theta.std(axis=0) + 1e-300)
    categories = spec.recipe.categories

    def shown(y: np.ndarray) -> np.ndarray:
        return categories.values[y.astype(int)] if categories else y

    predictor, moves, expected = Predictor(spec, posterior.flat), [], []
    for part in loo.left_out(posterior, rows.take(at)):
        weights = np.exp(part.log_weights)
        if categories:
            mean = (weights * predictor.quantity(predictor.values(part.rows))).sum(axis=-1)
        else:
            mean = (weights * predictor.forecast(part.rows)).sum(axis=-1)
        expected.append(mean.argmax(axis=0) if categories else mean * part.rows.trials)
        moves.append(-weights @ standard)
    shifts = np.vstack(moves)
    most = np.abs(shifts).argmax(axis=1)
    columns = {
        "pareto_k": scored.k[at],
        "p_loo": (scored.fitted - scored.elpd)[at],
        "elpd_loo": scored.elpd[at],
        "observed": shown(rows.response[at]),
        "expected": shown(np.concatenate(expected)),
        "parameter": [spec.layout.labels[index] for index in indices[most]],
        "shift": shifts[np.arange(len(at)), most],
        "reliable": ~scored.failed[at],
    }
    return pd.DataFrame(columns, index=rows.index[at])
