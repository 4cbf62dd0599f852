"""The Bayesian R2: the share of the response's variance that the predictors explain."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from bayesreg.base import streams
from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.data.rows import HIGH, LOW, MU, Rows
from bayesreg.data.subsets import SAMPLE_ROWS
from bayesreg.inference.posterior import Posterior
from bayesreg.model import predictors, units
from bayesreg.model.families.base import ETA, BaseFamily, Values
from bayesreg.model.sources.base import InMemory
from bayesreg.model.spec import Spec
from bayesreg.posterior import monte_carlo, survey_sampling
from bayesreg.posterior.estimates import interval
from bayesreg.posterior.penalised_fit import thinned
from bayesreg.posterior.prediction import unseen_tail
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.scores import metrics

# The rows and the draws that suffice to place the baseline, which each draw then rescales.
_BASELINE_ROWS, _BASELINE_DRAWS = 2000, 200
_BATCHES, _JACKKNIFE_DRAWS, _INFLUENCE_DRAWS = 50, 10, 64


def _given(rows: Rows) -> list[str]:
    """What makes the rows' means differ without any predictor."""
    bounds = (rows.known[name] for name in (LOW, HIGH) if name in rows.known)
    names = []
    if rows.offset is not None and np.ptp(rows.offset) > 0:
        names.append("the offset")
    if any((values != values[0]).any() for values in bounds):
        names.append("the truncation")
    return names


@dataclass(frozen=True)
class _Baseline:
    """Each row's mean under a model with no predictors, but with its offset and its bounds.

    ``eta`` is that model's intercept, and ``others`` are its further parameters.
    """

    family: BaseFamily
    eta: float
    others: dict[str, Any]

    @classmethod
    def of(cls, posterior: Posterior, rows: Rows) -> _Baseline:
        """The one whose means have the same total as the fit's."""
        spec = posterior.spec
        rows = rows.take(slice(None, None, -(-len(rows) // _BASELINE_ROWS)))
        theta = np.median(thinned(posterior.flat, _BASELINE_DRAWS), axis=0, keepdims=True)
        values = predictors.values(spec.layout, rows, theta)
        total = rows.counts @ spec.family.expectation(values)[:, 0]
        others = {
            name: np.median(value, keepdims=True).reshape(1)
            for name, value in values.items()
            if name != ETA and name not in rows.known
        }
        net = values[ETA][:, 0] - (0.0 if rows.offset is None else rows.offset)

        def gap(eta: float) -> float:
            return abs(rows.counts @ cls(spec.family, eta, others).means(rows)[:, 0] - total)

        options = {"xatol": 1e-9 * np.ptp(net)}
        best = optimize.minimize_scalar(gap, bounds=(net.min(), net.max()), options=options)
        return cls(spec.family, best.x, others)

    def means(self, rows: Rows) -> np.ndarray:
        """As (rows, 1)."""
        offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
        known = {name: values[:, None] for name, values in rows.known.items()}
        return self.family.expectation(self.others | known | {ETA: self.eta + offset[:, None]})


def _noise_terms(spec: Spec) -> dict[int | None, np.ndarray]:
    """All levels of the group terms that describe the noise, and so explain nothing.

    Those are the heterogeneity of a meta-analysis, and terms that give most rows their own effect.
    """
    if not spec.recipe.groups:
        return {}
    own, meta = units.own_levels(spec), _is_meta_analysis(spec)
    rows = spec.training
    observed = len(rows) if spec.recipe.survey else rows.counts.sum()
    return {
        term: np.ones_like(alone)
        for term, alone in own.items()
        if meta or alone.sum() > observed / 2
    }


def _is_meta_analysis(spec: Spec) -> bool:
    known = spec.recipe.known
    return known is not None and known.role == "sigma" and known.column is not None


def _checked_rows(posterior: Posterior, sample: InMemory, held_out: bool) -> Rows:
    """The rows that count, or an error if R2 has no meaning for them."""
    spec, family = posterior.spec, posterior.spec.family
    rows = sample.rows if (kept := metrics.counted(sample)).all() else sample.rows.take(kept)
    if family.categorical:
        raise BayesRegError(
            f"R2 has no meaning for the {family.name} family, whose response has no variance. Use "
            f"metrics(test) for the log loss and the accuracy, or loo() to compare models."
        )
    if _is_meta_analysis(spec) and rows.width <= spec.recipe.design.intercept:
        raise BayesRegError(
            "A meta-analysis without moderators explains nothing, so it has no R2. The sd of its "
            "group term says how much the studies differ."
        )
    first = predictors.values(spec.layout, rows.take(slice(1)), posterior.flat[:1])
    if metrics.any_censored(rows) and (held_out or not family.moments(first)):
        raise BayesRegError(
            "This R2 needs each row's residual, which a censored row lacks. Use metrics(test) for "
            "the concordance, or test_log_likelihood(test)."
        )
    rows = rows if rows.trials.all() else rows.take(rows.trials > 0)
    if (n := rows.counts.sum()) < 2:
        raise BayesRegError(f"R2 needs at least 2 rows to have a variance; got {n:.0f}.")
    return rows


def _variance_of(spec: Spec, given: list[str]) -> str:
    """What the R2 is a share of."""
    text = "the variance"
    if spec.recipe.known and spec.recipe.known.role == "trials":
        text += " of the rows' proportions"
    return f"{text} beyond {' and '.join(given)}" if given else text


def _draws(
    posterior: Posterior, rows: Rows, held_out: bool, influence: np.ndarray | None = None
) -> np.ndarray:
    """var(fit) / (var(fit) + var(noise)) under each draw; for a binomial, of the proportions.

    The fit is the mean less that of a `_Baseline`, which is shifted, or for a link other than the
    identity scaled, until the fit averages zero under that draw. Any ``influence`` is filled with
    the derivative of the R2 in each row's share of the weights.
    """
    spec, family = posterior.spec, posterior.spec.family
    predictor, n = Predictor(spec, posterior.flat), rows.counts.sum()
    baseline = _Baseline.of(posterior, rows) if _given(rows) else None
    scaled = baseline is not None and not family.additive
    noise_terms = {} if held_out else _noise_terms(spec)
    # Without a baseline, squares are taken around this, so that their difference keeps its digits.
    centre = predictor.forecast(units.as_new(spec.recipe, rows.take(slice(1)), noise_terms))
    if posterior.shortcuts:
        centre = np.average(rows.response / rows.trials, weights=rows.counts)

    def parts(block: Rows, values: Values, mean: Any = None) -> list[Any]:
        """The fit, its square and its product with the baseline; the noise's square and itself."""
        trials = block.trials[:, None]
        own = None if held_out else family.expectation(values)
        mean = own if mean is None else mean
        level = centre if baseline is None else baseline.means(block)
        fit = [centred := mean - level, centred * centred]
        if scaled:
            fit.append(centred * level)
        # What the model believes of its noise says nothing about held-out rows.
        if not held_out and (moments := family.moments(values)):
            return [*fit, moments[1] / trials**2 + ((own - mean) ** 2 if noise_terms else 0)]
        residual = block.response[:, None] / trials - mean
        return [*fit, residual * residual] if held_out else [*fit, residual * residual, residual]

    def of_rows(block: Rows) -> list[np.ndarray]:
        mean = None
        if held_out or noise_terms:
            mean = predictor.forecast(units.as_new(spec.recipe, block, noise_terms))
        results = parts(block, {} if held_out else predictor.values(block), mean)
        return [np.broadcast_to(v, results[0].shape) for v in results]

    def each(block: Rows) -> np.ndarray:
        return np.array([block.counts @ v for v in of_rows(block)])

    sums: Any = 0.0
    rest = rows
    if posterior.shortcuts:
        sums, left = posterior.shortcuts.totals(rows, (MU, *family.parameters), parts)
        rest = rows.take(left)
    first, second, *others = (sums + (predictor.total(rest, each) if len(rest) else 0)) / n
    fitted, ratio = second - first**2, first
    if baseline is not None and scaled:
        level = baseline.means(rows)[:, 0]
        ratio = first * n / (rows.counts @ level)
        fitted = second - 2 * ratio * others.pop(0) + ratio**2 * (rows.counts @ level**2) / n
    fitted, (noise, *bias) = np.maximum(fitted, 0) * n / (n - 1), others
    noise = (noise - bias[0] ** 2) * n / (n - 1) if bias else noise

    def influence_of(block: Rows) -> np.ndarray:
        fit, _, *rest = of_rows(block)
        level = baseline.means(block) if baseline is not None and scaled else 1.0
        own = noise * (fit - ratio * level) ** 2 - fitted * rest[int(scaled)]
        return (own / (fitted + noise) ** 2).mean(axis=-1)

    if influence is not None:
        influence[:] = np.concatenate([influence_of(block) for block in predictor.blocks(rows)])
    return fitted / (fitted + noise)


def _with_survey_noise(posterior: Posterior, rows: Rows, draws: np.ndarray) -> np.ndarray:
    """A survey's R2 is the population's, of whose predictors its rows are only a sample."""
    if (sampling := survey_sampling.of(posterior)) is None:
        return draws
    training, influence = posterior.spec.training, np.empty(len(rows))
    few = replace(posterior, theta=thinned(posterior.flat, _INFLUENCE_DRAWS)[None], stats={})
    _draws(few, rows, False, influence)
    at = np.flatnonzero((training.counts > 0) & (training.trials > 0))
    return sampling.added(draws, at, rows.counts, influence, (0.0, 1.0))


def _sampling_noise(posterior: Posterior, rows: Rows, held_out: bool) -> np.ndarray:
    """For each draw, an error that a random subsample of rows may give; its sd is by jackknife."""
    few = replace(posterior, theta=thinned(posterior.flat, _JACKKNIFE_DRAWS)[None], stats={})
    batch = np.arange(len(rows)) % _BATCHES
    each = [_draws(few, rows.take(batch != k), held_out).mean() for k in range(_BATCHES)]
    rng = np.random.default_rng([streams.following(0, posterior.flat), 12])
    return rng.normal(0, np.std(each) * np.sqrt(_BATCHES - 1), len(posterior.flat))


def r2(posterior: Posterior, data: Any, prob: float) -> pd.Series:
    """See ``Fit.r2``."""
    spec, prob, held_out = posterior.spec, check_fraction("prob", prob), data is not None
    source = spec.open(data)
    sample = source.sample()
    rows = _checked_rows(posterior, sample, held_out)
    draws = _draws(posterior, rows, held_out)
    if not held_out:
        unseen_tail.caution(posterior, rows, "its R2, its variance and", "metrics(test)")
        draws = _with_survey_noise(posterior, rows, draws)
    if source.out_of_core and len(sample.frame) >= SAMPLE_ROWS:
        draws = np.clip(draws + _sampling_noise(posterior, rows, held_out), 0, 1)
    summary = pd.Series(interval(draws, prob), name="r2")
    of = _variance_of(spec, _given(rows))
    summary.attrs = {
        "mcse": monte_carlo.of_interval(draws, posterior.shape, prob),
        "of": of,
        "estimand": f"The share of {of} that the model explains.",
    }
    return summary
