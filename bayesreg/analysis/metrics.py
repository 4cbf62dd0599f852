"""The Bayesian R2, and the usual measures of accuracy on held-out rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis import monte_carlo
from bayesreg.analysis.estimates import interval
from bayesreg.base.errors import BayesRegError, EstimateWarning, check_fraction, warn
from bayesreg.base.logs import logsumexp
from bayesreg.base.results import total_and_se
from bayesreg.data.rows import MU, Rows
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


def r2(posterior: Posterior, data: Any, prob: float) -> pd.Series:
    """var(fit) / (var(fit) + var(noise)) under each draw; for a binomial, of the proportions."""
    rows, prob = _counted(posterior, data), check_fraction("prob", prob)
    predictor, family = Predictor(posterior.spec, posterior.flat), posterior.spec.family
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


def metrics(posterior: Posterior, test: Any, prob: float, seed: int) -> pd.Series:
    """The measures that suit the family; ``attrs["se"]`` holds their errors across rows."""
    if test is None:
        raise BayesRegError("test is None; pass held-out rows, such as those from br.split().")
    family, prob, seed = posterior.spec.family, check_fraction("prob", prob), check_seed(seed)
    rows = _counted(posterior, test)
    measures: dict[str, Measured] = {}
    if not family.labelled:
        measures |= _of_values(posterior, rows, prob, seed)
    if family.events:
        measures |= _of_events(posterior, rows, seed)
    series = pd.Series({name: value for name, (value, _) in measures.items()}, name="value")
    series.attrs = {"se": {name: float(se) for name, (_, se) in measures.items()}, "prob": prob}
    return series.rename_axis("metric")
