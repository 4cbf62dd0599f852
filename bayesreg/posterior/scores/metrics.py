"""The usual measures of accuracy on held-out rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, EstimateWarning, check_fraction, warn
from bayesreg.data.rows import Rows
from bayesreg.data.units import StandardError, Units
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model import units
from bayesreg.model.families import BaseFamily
from bayesreg.model.sources.base import InMemory
from bayesreg.numerics.logs import logsumexp
from bayesreg.posterior.censoring.concordance import concordance_and_influence
from bayesreg.posterior.censoring.simulate_censoring import Record, truncation
from bayesreg.posterior.penalised_fit import thinned
from bayesreg.posterior.prediction import predictive_of
from bayesreg.posterior.prediction.predictor import Predictor


class Measured(NamedTuple):
    """A measure, and to first order its error as the mean over rows of ``influence``.

    For a measure of single trials, that is (2, rows): of one event, and of one non-event.
    """

    value: float
    influence: np.ndarray


def counted(sample: InMemory) -> np.ndarray:
    """Which rows have some weight."""
    if not (kept := sample.rows.counts > 0).any():
        raise BayesRegError("Every weight is zero, so there are no rows to measure.")
    return kept


def any_censored(rows: Rows) -> bool:
    """Whether some response is known only by its range."""
    _, least, most = Record.of(rows)
    return bool((least < most).any())


def _mean(values: np.ndarray, weights: np.ndarray) -> Measured:
    value = float(np.vdot(weights, values) / weights.sum())
    return Measured(value, values - value)


def _crps(predictor: Predictor, rows: Rows) -> np.ndarray:
    """E|Y - y| - E|Y - Y'| / 2, where sorting gives the second term."""
    count, parts = len(predictor.theta), []
    spread = (2 * np.arange(count) + 1 - count) / count**2
    for block in predictor.blocks(rows):
        values = predictor.replicates(predictor.values(block))
        errors = np.sort(values - block.response[:, None], axis=1)
        parts.append(np.abs(errors).mean(axis=1) - errors @ spread)
    return np.concatenate(parts)


def _of_values(posterior: Posterior, rows: Rows, prob: float, seed: int) -> dict[str, Measured]:
    predictor = Predictor(posterior.spec, posterior.flat, seed).alike
    y, counts = rows.response, rows.counts
    mean, _, lower, upper = predictive_of(posterior, seed).summarise(rows, "response", prob).T
    squares, influence = _mean((y - mean) ** 2, counts)
    return {
        "rmse": Measured(np.sqrt(squares), influence / (2 * np.sqrt(squares) or 1.0)),
        "mae": _mean(np.abs(y - mean), counts),
        "crps": _mean(_crps(predictor, rows), counts),
        "coverage": _mean(1.0 * ((lower <= y) & (y <= upper)), counts),
    }


def _auc(log_odds: np.ndarray, events: np.ndarray, others: np.ndarray) -> Measured:
    """The chance that an event outranks a non-event, whose error by rows is DeLong's."""
    if not (events.any() and others.any()):
        warn(
            "The AUC is NaN: it needs both outcomes, and the test rows hold only one. "
            "Pass more rows.",
            EstimateWarning,
        )
        return Measured(np.nan, np.full((2, len(events)), np.nan))
    # Equal rows must tie, whatever order their sums were taken in.
    rank = np.unique(log_odds.round(10), return_inverse=True)[1]
    ones, zeros = np.bincount(rank, events), np.bincount(rank, others)
    of_events = _mean(((zeros.cumsum() - zeros / 2) / zeros.sum())[rank], events)
    of_others = _mean(1 - ((ones.cumsum() - ones / 2) / ones.sum())[rank], others)
    # Each kind is a sample of its own, with its own n / (n - 1) in place of that of both.
    sizes = np.array([events.sum(), others.sum()])
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = np.sqrt(sizes.sum() * (sizes.sum() - 1) / (sizes * (sizes - 1)))
        influence = scale[:, None] * [of_events.influence, of_others.influence]
    return Measured(of_events.value, influence)


def _of_events(posterior: Posterior, rows: Rows, seed: int) -> dict[str, Measured]:
    """A binomial row counts as its separate trials."""
    predictor, family = Predictor(posterior.spec, posterior.flat, seed).alike, posterior.spec.family
    events = rows.counts * rows.response
    others = rows.counts * rows.trials - events
    if not (events + others).any():
        raise BayesRegError("Every test row has zero trials, so there is nothing to measure.")
    parts = []
    for block in predictor.blocks(replace(rows, weights=None)):
        one = predictor.values(block) | {"trials": np.ones((1, 1))}
        parts.append([logsumexp(family.logpdf(np.full((1, 1), y), one), 1) for y in (1.0, 0.0)])
    log_yes, log_no = np.hstack(parts) - np.log(len(posterior.flat))
    weights, chosen = np.array([events, others]), log_yes > log_no
    return {
        "log_loss": _mean(-np.array([log_yes, log_no]), weights),
        "brier": _mean(np.exp(2 * np.array([log_no, log_yes])), weights),
        "auc": _auc(log_yes - log_no, events, others),
        "accuracy": _mean(1.0 * np.array([chosen, ~chosen]), weights),
    }


def _of_categories(posterior: Posterior, rows: Rows, seed: int) -> dict[str, Measured]:
    predictor, counts = Predictor(posterior.spec, posterior.flat, seed).alike, rows.counts
    family, y = predictor.family, rows.response.astype(int)
    each = (family.probabilities(predictor.values(b)).mean(axis=2) for b in predictor.blocks(rows))
    p = np.hstack(list(each))
    errors = p - (np.arange(len(p))[:, None] == y)
    measures = {
        "log_loss": _mean(-predictive_of(posterior, seed).log_density(rows).pointwise, counts),
        "brier": _mean((errors**2).sum(axis=0), counts),
        "accuracy": _mean(1.0 * (p.argmax(axis=0) == y), counts),
    }
    ranked = _mean((errors.cumsum(axis=0)[:-1] ** 2).mean(axis=0), counts)
    return measures | ({"rps": ranked} if family.ordered else {})


def _of_censored(posterior: Posterior, rows: Rows, seed: int) -> dict[str, Measured]:
    """No error of a censored row is known, but its order against some other rows is."""
    family = posterior.spec.family
    predictor = Predictor(posterior.spec, thinned(posterior.flat, 200), seed).alike
    # Bounds such as a late entry say nothing of a row's risk.
    plain = posterior.spec.family.untruncated
    each = (plain.expectation(predictor.values(block)) for block in predictor.blocks(rows))
    predicted = np.concatenate([np.median(means, axis=1) for means in each])
    (first, last), entry = Record.of(rows).ends(family), truncation(family, rows)[0]
    # Equal rows must tie, whatever order their sums were taken in.
    mantissa, exponent = np.frexp(predicted)
    rounded = np.ldexp(mantissa.round(12), exponent)
    measured = concordance_and_influence(rounded, first, last, rows.counts, entry)
    if np.isnan(measured[0]):
        warn("The concordance is NaN: no two test rows have a known order.", EstimateWarning)
    return {"concordance": Measured(*measured)}


def _error(influence: np.ndarray, found: Units, rows: Rows, family: BaseFamily) -> StandardError:
    """The standard error of a `Measured`."""
    total = found.weights.sum()
    if influence.ndim == 2:
        outcomes = np.array([rows.response, rows.trials - rows.response])
        total = found.weights @ rows.trials
        if found.survey or family.parameters:
            # The trials of a row were sampled together, or share more than their probability.
            influence = np.where(outcomes > 0, outcomes * influence, 0).sum(axis=0)
        else:
            twice = found.take(np.tile(np.arange(len(rows)), 2))
            found = replace(twice, weights=twice.weights * outcomes.ravel())
            influence = influence.ravel()
    se, df = found.error(influence)
    return StandardError(se / total, df)


def metrics(
    posterior: Posterior, test: Any, prob: float, seed: int, clusters: Any = None
) -> pd.Series:
    """The measures that suit the family; ``attrs["se"]`` holds their errors across the units."""
    if test is None:
        raise BayesRegError("test is None; pass held-out rows, such as those from br.split().")
    spec, prob, seed = posterior.spec, check_fraction("prob", prob), check_seed(seed)
    family, source = spec.family, spec.open(test)
    design = filter(source.offers, spec.recipe.sampled_by)
    sample = source.sample(*design, clusters, option="clusters")
    rows, found = sample.rows, units.units_of(spec.recipe, sample, clusters)
    if not (kept := counted(sample)).all():
        rows, found = rows.take(kept), found.take(kept)
    measures: dict[str, Measured] = {}
    if family.categorical:
        measures |= _of_categories(posterior, rows, seed)
    elif family.censored:
        measures |= _of_censored(posterior, rows, seed)
    if not family.qualitative and not any_censored(rows):
        measures |= _of_values(posterior, rows, prob, seed)
    if family.events and not (family.censored or family.truncated):
        measures |= _of_events(posterior, rows, seed)
    series = pd.Series({name: each.value for name, each in measures.items()}, name="value")
    errors = {name: _error(each.influence, found, rows, family) for name, each in measures.items()}
    series.attrs = {
        "se": {name: float(error.se) for name, error in errors.items()},
        "df": {name: error.df for name, error in errors.items()},
        "units": found.describe(),
        "prob": prob,
    }
    return series.rename_axis("metric")
