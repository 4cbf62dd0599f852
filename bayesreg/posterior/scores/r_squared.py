"""The Bayesian R2: the share of the response's variance that the predictors explain.

Under each draw it is var(fit) / (var(fit) + var(noise)), where the fit is the rows' means (Gelman,
Goodrich, Gabry and Vehtari, 2019).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from bayesreg.base import streams
from bayesreg.base.errors import BayesRegError, EstimateWarning, check_fraction, warn
from bayesreg.data.rows import MU, Rows
from bayesreg.data.subsets import SAMPLE_ROWS
from bayesreg.data.units import StandardError
from bayesreg.inference.posterior import Posterior
from bayesreg.model import predictors, units
from bayesreg.model.families.base import ETA, Values
from bayesreg.model.spec import Spec
from bayesreg.numerics.thinning import thinned
from bayesreg.posterior import monte_carlo, survey_sampling
from bayesreg.posterior.intervals import interval
from bayesreg.posterior.prediction import unseen_tail
from bayesreg.posterior.prediction.predictor import Predictor, rows_where
from bayesreg.posterior.scores import metrics

# The rows and the draws that suffice to place the baseline, which each draw then rescales.
_BASELINE_ROWS = 2000
_BASELINE_DRAWS = 200
_BATCHES = 50
_JACKKNIFE_DRAWS = 10
_INFLUENCE_DRAWS = 64
# With fewer degrees of freedom, a 90% interval of a held-out R2 covers less than 85% of the time.
_FEWEST_DF = 13


def _baseline(posterior: Posterior, rows: Rows) -> Callable[[Rows], np.ndarray]:
    """A function that gives rows' means, as (rows, 1), under a model without predictors.

    That model keeps the offset, the bounds and the fit's typical auxiliary parameters. Its
    intercept is the one at which its means on ``rows`` have the same total as the fit's.
    """
    family = posterior.spec.family
    rows = rows.take(slice(None, None, -(-len(rows) // _BASELINE_ROWS)))
    theta = np.median(thinned(posterior.flat, _BASELINE_DRAWS), axis=0, keepdims=True)
    values = predictors.values(posterior.spec.layout, rows, theta)
    total = rows.counts @ family.expectation(values)[:, 0]
    usual = {name: np.median(value, keepdims=True).reshape(1) for name, value in values.items()}

    def means(intercept: float, rows: Rows) -> np.ndarray:
        """The rows' means at some intercept."""
        offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
        known = {name: column[:, None] for name, column in rows.known.items()}
        return family.expectation(usual | known | {ETA: intercept + offset[:, None]})

    net = values[ETA][:, 0] - (0.0 if rows.offset is None else rows.offset)
    best = optimize.minimize_scalar(
        lambda intercept: abs(rows.counts @ means(intercept, rows)[:, 0] - total),
        bounds=(net.min(), net.max()),
        options={"xatol": 1e-9 * np.ptp(net)},
    )
    return partial(means, best.x)


def _noise_terms(spec: Spec) -> dict[int | None, np.ndarray]:
    """The random effects that R2 counts as noise, as a map from term to an all-True level mask.

    Those are the heterogeneity of a meta-analysis, and terms that give most rows their own effect.
    """
    if not spec.recipe.groups:
        return {}
    own = units.own_levels(spec)
    meta = _is_meta_analysis(spec)
    rows = spec.training
    observed = len(rows) if spec.recipe.survey else rows.counts.sum()
    return {
        term: np.ones_like(alone)
        for term, alone in own.items()
        if meta or alone.sum() > observed / 2
    }


def _is_meta_analysis(spec: Spec) -> bool:
    """Whether a column gives each row's noise sd, as it does for the studies of a meta-analysis."""
    known = spec.recipe.known
    return known is not None and known.role == "sigma" and known.column is not None


def _lacks_predictors(posterior: Posterior, rows: Rows) -> bool:
    """Whether nothing but group effects and an offset makes the rows' linear predictors differ."""
    spec = posterior.spec
    if rows.width > spec.recipe.design.intercept:
        return False
    # A first formula without columns may still vary, through the parameters of other formulas.
    eta = predictors.values(spec.layout, rows.without_groups(), posterior.flat[0])[ETA]
    return np.ptp(eta - (0.0 if rows.offset is None else rows.offset)) <= 1e-9 * np.abs(eta).max()


def _checked_rows(posterior: Posterior, rows: Rows, held_out: bool) -> Rows:
    """The rows with positive weight and trials, or an error if R2 has no meaning for them."""
    spec = posterior.spec
    family = posterior.spec.family
    rows = rows.take(metrics.with_weight(rows))
    spec.response.require_r2()
    if _is_meta_analysis(spec) and _lacks_predictors(posterior, rows):
        raise BayesRegError(
            "A meta-analysis without moderators explains nothing, so it has no R2. The sd of its "
            "group term says how much the studies differ."
        )
    first = predictors.values(spec.layout, rows.take(slice(1)), posterior.flat[:1])
    if held_out or not family.moments(first):
        spec.response.recording.require_residuals(rows)
    rows = rows_where(rows, rows.trials > 0)
    if (n := rows.counts.sum()) < 2:
        raise BayesRegError(f"R2 needs at least 2 rows to have a variance; got {n:.0f}.")
    return rows


def _r2_draws(
    posterior: Posterior, rows: Rows, held_out: bool, influence: np.ndarray | None = None
) -> np.ndarray:
    """The R2 of some rows under each draw; for a binomial, that of the proportions.

    The fit is the mean less that of a `_baseline`, which is shifted, or for a link other than the
    identity scaled, until the fit averages zero under that draw. Any ``influence`` is filled with
    the derivative of the R2 in each row's share of the weights.
    """
    spec = posterior.spec
    family = posterior.spec.family
    predictor = Predictor(spec, posterior.flat)
    n = rows.counts.sum()
    given = spec.response.recording.unexplained_differences(rows)
    baseline = _baseline(posterior, rows) if given else None
    direction = spec.response.r2_baseline_direction
    noise_terms = {} if held_out else _noise_terms(spec)
    # Without a baseline, squares are taken around this, so that their difference keeps its digits.
    centre = predictor.forecast(units.as_new(spec.recipe, rows.take(slice(1)), noise_terms))
    if posterior.shortcuts:
        centre = np.average(rows.response / rows.trials, weights=rows.counts)

    def parts(block: Rows, values: Values, mean: Any = None) -> list[Any]:
        """The per-row terms whose sums give the R2, each as rows by draws.

        These are the fit, its square and the noise's square. Then come the residual, if the noise
        is measured by it, and with a baseline the fit times the direction in which that moves.
        """
        trials = block.trials[:, None]
        # Held-out rows come with their forecast as ``mean``, except from a large fit's short cuts.
        own = mean if held_out and mean is not None else family.expectation(values)
        mean = own if mean is None else mean
        level = baseline(block) if baseline else centre
        fit = mean - level
        # What the model believes of its noise says nothing about held-out rows.
        if not held_out and (moments := family.moments(values)):
            noise = [moments[1] / trials**2 + ((own - mean) ** 2 if noise_terms else 0)]
        else:
            residual = block.response[:, None] / trials - mean
            noise = [residual * residual] if held_out else [residual * residual, residual]
        return [fit, fit * fit, *noise, *([fit * direction(level)] if baseline else [])]

    def of_rows(block: Rows) -> list[np.ndarray]:
        """The per-row terms of the R2's sums for one block, computed from every draw."""
        mean = None
        if held_out or noise_terms:
            mean = predictor.forecast(units.as_new(spec.recipe, block, noise_terms))
        results = parts(block, {} if held_out else predictor.values(block), mean)
        return [np.broadcast_to(v, results[0].shape) for v in results]

    sums = 0.0
    rest = rows
    if posterior.shortcuts:
        sums, left = posterior.shortcuts.totals(rows, (MU, *family.parameters), parts)
        rest = rows.take(left)
    first, second, noise, *others = (sums + predictor.weighted_sum(rest, of_rows)) / n
    # The baseline moves by ``step`` along its direction, until the fit averages zero.
    step = first
    fitted = second - first**2
    if baseline:
        along = direction(baseline(rows))[:, 0]
        step = first * n / (rows.counts @ along)
        fitted = second - 2 * step * others.pop() + step**2 * (rows.counts @ along**2) / n
    fitted = np.maximum(fitted, 0) * n / (n - 1)
    if others:
        noise = (noise - others[0] ** 2) * n / (n - 1)

    def influence_of(block: Rows) -> np.ndarray:
        """The derivative of the R2 in each row's share of the weights, averaged over the draws."""
        fit, _, squared_noise, *_ = of_rows(block)
        along = direction(baseline(block)) if baseline else 1.0
        own = noise * (fit - step * along) ** 2 - fitted * squared_noise
        return (own / (fitted + noise) ** 2).mean(axis=-1)

    if influence is not None:
        influence[:] = np.concatenate([influence_of(block) for block in predictor.blocks(rows)])
    return fitted / (fitted + noise)


def _with_few_draws(posterior: Posterior, most: int) -> Posterior:
    """The posterior with one chain of at most ``most`` evenly spaced draws."""
    return replace(posterior, theta=thinned(posterior.flat, most)[None], stats={})


def _influence(posterior: Posterior, rows: Rows, held_out: bool) -> np.ndarray:
    """The derivative of the R2 in each row's share of the weights."""
    influence = np.empty(len(rows))
    _r2_draws(_with_few_draws(posterior, _INFLUENCE_DRAWS), rows, held_out, influence)
    return influence


def _with_sampling_error(
    posterior: Posterior, draws: np.ndarray, error: StandardError
) -> np.ndarray:
    """Add to draws of a held-out R2 the ``error`` from sampling the held-out rows.

    It is independent of the draws, which come from other rows. It is added as quantiles of
    Student's t in a random order, on the logit scale, so that the draws stay between 0 and 1.
    """
    mean = draws.mean()
    if not 0 < mean < 1:
        return draws
    rng = np.random.default_rng([streams.simulation_seed(0, posterior.flat), 13])
    t = special.stdtrit(error.df, (rng.permutation(len(draws)) + 0.5) / len(draws))
    return special.expit(special.logit(draws) + t * error.se / (mean * (1 - mean)))


def _with_survey_noise(posterior: Posterior, rows: Rows, draws: np.ndarray) -> np.ndarray:
    """Add to draws of a survey's R2 the error from sampling its rows; other fits keep theirs.

    A survey's R2 is the population's, of whose predictors its rows are only a sample.
    """
    if (sampling := survey_sampling.of(posterior)) is None:
        return draws
    training = posterior.spec.training
    influence = _influence(posterior, rows, False)
    at = np.flatnonzero((training.counts > 0) & (training.trials > 0))
    return sampling.added(draws, at, rows.counts, influence, (0.0, 1.0))


def _subsample_errors(posterior: Posterior, rows: Rows) -> np.ndarray:
    """For each draw, a random error such as the R2 has from using a subsample of a Dask table.

    The errors are normal, and their sd is by the jackknife over batches of the rows.
    """
    few = _with_few_draws(posterior, _JACKKNIFE_DRAWS)
    batch = np.arange(len(rows)) % _BATCHES
    each = [_r2_draws(few, rows.take(batch != k), False).mean() for k in range(_BATCHES)]
    rng = np.random.default_rng([streams.simulation_seed(0, posterior.flat), 12])
    return rng.normal(0, np.std(each) * np.sqrt(_BATCHES - 1), len(posterior.flat))


def r2(posterior: Posterior, data: Any, prob: float) -> pd.Series:
    """Summarise the draws of the R2, on the training rows or on ``data``. See `Fit.r2`."""
    spec = posterior.spec
    prob = check_fraction("prob", prob)
    held_out = data is not None
    source = spec.open(data)
    design = filter(source.offers, spec.recipe.sampled_by) if held_out else ()
    sample = source.sample(*design)
    rows = _checked_rows(posterior, sample.rows, held_out)
    draws = _r2_draws(posterior, rows, held_out)
    mean = draws.mean()
    mcse_of_mean = monte_carlo.error(draws, posterior.shape)
    where = ""
    if held_out:
        kept = (sample.rows.counts > 0) & (sample.rows.trials > 0)
        independent = units.units_of(spec.recipe, sample).take(kept)
        error = independent.error(_influence(posterior, rows, True) / rows.counts.sum())
        if np.isfinite(error.se):
            draws = _with_sampling_error(posterior, draws, error)
            if error.df < _FEWEST_DF:
                warn(
                    f"The interval of this R2 is likely too narrow, since it rests on only "
                    f"{independent.describe()}. Hold out more, or use kfold().",
                    EstimateWarning,
                )
            where = (
                f" in rows like those given. The interval includes the sampling of their "
                f"independent units: {independent.describe()}"
            )
        else:
            where = (
                " in the very rows given. The interval leaves out their sampling, since their "
                "independent units are too few or are not labelled"
            )
    else:
        unseen_tail.warn_of_unseen_tail(
            posterior, rows, "its R2, its variance and", "metrics(test)"
        )
        draws = _with_survey_noise(posterior, rows, draws)
        if source.out_of_core and len(sample.frame) >= SAMPLE_ROWS:
            draws = np.clip(draws + _subsample_errors(posterior, rows), 0, 1)
    # The errors of sampling widen the interval, and must not move the estimate.
    summary = pd.Series(interval(draws, prob) | {"mean": mean}, name="r2")
    of = spec.response.r2_variance
    if given := spec.response.recording.unexplained_differences(rows):
        of += f" beyond {' and '.join(given)}"
    summary.attrs = {
        "mcse": monte_carlo.of_interval(draws, posterior.shape, prob) | {"mean": mcse_of_mean},
        "of": of,
        "estimand": f"The share of {of} that the model explains{where}.",
    }
    return summary
