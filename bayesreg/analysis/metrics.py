"""The Bayesian R2, and the usual measures of accuracy on held-out rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis import monte_carlo
from bayesreg.analysis.estimates import interval
from bayesreg.analysis.ranking import concordance
from bayesreg.analysis.recording import Record
from bayesreg.analysis.working import thinned
from bayesreg.base.errors import BayesRegError, EstimateWarning, check_fraction, warn
from bayesreg.base.logs import logsumexp
from bayesreg.base.results import total_and_se
from bayesreg.data.rows import MU, Rows
from bayesreg.data.survey import kish
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.inference.prediction import Predictor
from bayesreg.model.families.base import Values

# A value and its standard error across rows.
type Measured = tuple[float, float]


def _counted(posterior: Posterior, data: Any) -> Rows:
    rows = posterior.spec.rows_of(data, response=True)
    if not rows.counts.any():
        raise BayesRegError("Every weight is zero, so there are no rows to measure.")
    return rows if rows.counts.all() else rows.take(rows.counts > 0)


def _any_censored(rows: Rows) -> bool:
    _, least, most = Record.of(rows)
    return bool((least < most).any())


def r2(posterior: Posterior, data: Any, prob: float) -> pd.Series:
    """var(fit) / (var(fit) + var(noise)) under each draw; for a binomial, of the proportions."""
    rows, prob = _counted(posterior, data), check_fraction("prob", prob)
    predictor, family = Predictor(posterior.spec, posterior.flat), posterior.spec.family
    if family.categorical:
        raise BayesRegError(
            f"R2 has no meaning for the {family.name} family, whose response has no variance. Use "
            f"metrics(test) for the log loss and the accuracy, or loo() to compare models."
        )
    if _any_censored(rows) and (
        data is not None or not family.moments(predictor.values(rows.take(slice(1))))
    ):
        raise BayesRegError(
            "This R2 needs each row's residual, which a censored row lacks. Use metrics(test) for "
            "the concordance, or test_log_likelihood(test)."
        )
    rows = rows if rows.trials.all() else rows.take(rows.trials > 0)
    if (n := rows.counts.sum()) < 2:
        raise BayesRegError(f"R2 needs at least 2 rows to have a variance; got {n:.0f}.")
    # Squares are taken around this, so that their difference keeps its digits.
    centre = predictor.forecast(rows.take(slice(1)))
    if posterior.narrow:
        centre = np.average(rows.response / rows.trials, weights=rows.counts)

    def parts(block: Rows, values: Values, mean: Any = None) -> list[Any]:
        """The fit and its square, then the noise's mean and mean square."""
        trials = block.trials[:, None]
        mean = family.expectation(values) if mean is None else mean
        fit = [centred := mean - centre, centred * centred]
        # What the model believes of its noise says nothing about held-out rows.
        if data is None and (moments := family.moments(values)):
            return [*fit, moments[1] / trials**2]
        residual = block.response[:, None] / trials - mean
        return [*fit, residual * residual, *[residual] * (data is None)]

    def each(block: Rows) -> np.ndarray:
        held_out = data is not None
        values = {} if held_out else predictor.values(block)
        results = parts(block, values, predictor.forecast(block) if held_out else None)
        return np.array([block.counts @ np.broadcast_to(v, results[0].shape) for v in results])

    sums: Any = 0.0
    if posterior.narrow:
        sums, rest = posterior.narrow.totals(rows, (MU, *family.parameters), parts)
        rows = rows.take(rest)
    first, second, noise, *bias = (sums + (predictor.total(rows, each) if len(rows) else 0)) / n
    fitted = np.maximum(second - first**2, 0) * n / (n - 1)
    draws = fitted / (fitted + ((noise - bias[0] ** 2) * n / (n - 1) if bias else noise))
    summary = pd.Series(interval(draws, prob), name="r2")
    summary.attrs["mcse"] = monte_carlo.of_interval(draws, posterior.shape, prob)
    return summary


def _mean(values: np.ndarray, weights: np.ndarray) -> Measured:
    total, se, n = total_and_se(values, weights)
    return total / n, se / n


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
    predictor = Predictor(posterior.spec, posterior.flat, seed)
    y, counts = rows.response, rows.counts
    mean, _, lower, upper = posterior.predictive(seed).summarise(rows, "response", prob).T
    squares, error = _mean((y - mean) ** 2, counts)
    return {
        "rmse": (np.sqrt(squares), error / (2 * np.sqrt(squares)) if squares else 0.0),
        "mae": _mean(np.abs(y - mean), counts),
        "crps": _mean(_crps(predictor, rows), counts),
        "coverage": _mean(1.0 * ((lower <= y) & (y <= upper)), counts),
    }


def _auc(log_odds: np.ndarray, events: np.ndarray, others: np.ndarray) -> Measured:
    """The chance that an event outranks a non-event, with DeLong's standard error."""
    if not (events.any() and others.any()):
        warn(
            "The AUC is NaN: it needs both outcomes, and the test rows hold only one. "
            "Pass more rows.",
            EstimateWarning,
        )
        return np.nan, np.nan
    # Equal rows must tie, whatever order their sums were taken in.
    rank = np.unique(log_odds.round(10), return_inverse=True)[1]
    ones, zeros = np.bincount(rank, events), np.bincount(rank, others)
    value, first = _mean((zeros.cumsum() - zeros / 2) / zeros.sum(), ones)
    return value, np.hypot(first, _mean((ones.cumsum() - ones / 2) / ones.sum(), zeros)[1])


def _of_events(posterior: Posterior, rows: Rows, seed: int) -> dict[str, Measured]:
    """A binomial row counts as its separate trials."""
    predictor, family = Predictor(posterior.spec, posterior.flat, seed), posterior.spec.family
    events = rows.counts * rows.response
    others = rows.counts * rows.trials - events
    if not (events + others).any():
        raise BayesRegError("Every test row has zero trials, so there is nothing to measure.")
    parts = []
    for block in predictor.blocks(replace(rows, weights=None)):
        one = predictor.values(block) | {"trials": np.ones((1, 1))}
        parts.append([logsumexp(family.logpdf(np.full((1, 1), y), one), 1) for y in (1.0, 0.0)])
    log_yes, log_no = np.hstack(parts) - np.log(len(posterior.flat))
    weights, chosen = np.concatenate([events, others]), log_yes > log_no
    return {
        "log_loss": _mean(-np.concatenate([log_yes, log_no]), weights),
        "brier": _mean(np.exp(2 * np.concatenate([log_no, log_yes])), weights),
        "auc": _auc(log_yes - log_no, events, others),
        "accuracy": _mean(1.0 * np.concatenate([chosen, ~chosen]), weights),
    }


def _of_categories(posterior: Posterior, rows: Rows, seed: int) -> dict[str, Measured]:
    predictor, counts = Predictor(posterior.spec, posterior.flat, seed), rows.counts
    family, y = predictor.family, rows.response.astype(int)
    each = (family.probabilities(predictor.values(b)).mean(axis=2) for b in predictor.blocks(rows))
    p = np.hstack(list(each))
    errors = p - (np.arange(len(p))[:, None] == y)
    measures = {
        "log_loss": _mean(-posterior.predictive(seed).log_density(rows).pointwise, counts),
        "brier": _mean((errors**2).sum(axis=0), counts),
        "accuracy": _mean(1.0 * (p.argmax(axis=0) == y), counts),
    }
    ranked = _mean((errors.cumsum(axis=0)[:-1] ** 2).mean(axis=0), counts)
    return measures | ({"rps": ranked} if family.ordered else {})


def _of_censored(posterior: Posterior, rows: Rows, seed: int) -> dict[str, Measured]:
    """No error of a censored row is known, but its order against some other rows is."""
    family, (_, least, most) = posterior.spec.family, Record.of(rows)
    predictor = Predictor(posterior.spec, thinned(posterior.flat, 200), seed)
    # Bounds such as a late entry say nothing of a row's risk.
    plain = posterior.spec.family.untruncated
    each = (plain.expectation(predictor.values(block)) for block in predictor.blocks(rows))
    predicted = np.concatenate([np.median(means, axis=1) for means in each])
    first, last = family.ends(least, most)
    first = np.where(first == last, np.nextafter(first, -np.inf), first)
    # Equal rows must tie, whatever order their sums were taken in.
    mantissa, exponent = np.frexp(predicted)
    measured = concordance(np.ldexp(mantissa.round(12), exponent), first, last, rows.counts)
    if np.isnan(measured[0]):
        warn("The concordance is NaN: no two test rows have a known order.", EstimateWarning)
    return {"concordance": measured}


def metrics(posterior: Posterior, test: Any, prob: float, seed: int) -> pd.Series:
    """The measures that suit the family; ``attrs["se"]`` holds their errors across rows."""
    if test is None:
        raise BayesRegError("test is None; pass held-out rows, such as those from br.split().")
    family, prob, seed = posterior.spec.family, check_fraction("prob", prob), check_seed(seed)
    rows = _counted(posterior, test)
    measures: dict[str, Measured] = {}
    if family.categorical:
        measures |= _of_categories(posterior, rows, seed)
    elif family.censored:
        measures |= _of_censored(posterior, rows, seed)
    if not family.qualitative and not _any_censored(rows):
        measures |= _of_values(posterior, rows, prob, seed)
    if family.events and not (family.censored or family.truncated):
        measures |= _of_events(posterior, rows, seed)
    series = pd.Series({name: value for name, (value, _) in measures.items()}, name="value")
    errors = {name: float(se) * kish(rows.counts) for name, (_, se) in measures.items()}
    series.attrs = {"se": errors, "prob": prob}
    return series.rename_axis("metric")
