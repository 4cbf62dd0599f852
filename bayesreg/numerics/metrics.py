"""Measures of predictive accuracy, each with the influence values that give its standard error.

To first order, the error of a measure is that of the weighted mean of its influence values. For
the AUC this gives the variance of DeLong, DeLong and Clarke-Pearson (1988).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesreg.base.errors import EstimateWarning, warn


class Metric(NamedTuple):
    """A measure's ``value``, and each row's ``influence`` on it.

    For a measure of single trials, the influence is (2, rows): of one event, and of one non-event.
    """

    value: float
    influence: np.ndarray


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> Metric:
    """The weighted mean of ``values``, whose influences are their deviations from it."""
    mean = float(np.vdot(weights, values) / weights.sum())
    return Metric(mean, values - mean)


def auc(log_odds: np.ndarray, events: np.ndarray, others: np.ndarray) -> Metric:
    """The area under the ROC curve: the chance that an event outranks a non-event.

    Each row holds ``events`` and ``others`` trials, which share its predicted ``log_odds``.
    """
    if not (events.any() and others.any()):
        warn(
            "The AUC is NaN: it needs both outcomes, and the test rows hold only one. "
            "Pass more rows.",
            EstimateWarning,
        )
        return Metric(np.nan, np.full((2, len(events)), np.nan))
    # Equal rows must tie, whatever order their sums were taken in.
    rank = np.unique(log_odds.round(10), return_inverse=True)[1]
    ones = np.bincount(rank, events)
    zeros = np.bincount(rank, others)
    of_events = weighted_mean(((zeros.cumsum() - zeros / 2) / zeros.sum())[rank], events)
    of_others = weighted_mean(1 - ((ones.cumsum() - ones / 2) / ones.sum())[rank], others)
    # Each outcome is a sample of its own, with its own n / (n - 1) in place of that of both.
    sizes = np.array([events.sum(), others.sum()])
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = np.sqrt(sizes.sum() * (sizes.sum() - 1) / (sizes * (sizes - 1)))
        return Metric(of_events.value, scale[:, None] * [of_events.influence, of_others.influence])


def crps(replicates: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's continuous ranked probability score, from simulated responses as rows by draws.

    It is E|Y - y| - E|Y - Y'| / 2, for independent Y and Y'; sorting gives the second term.
    """
    errors = np.sort(replicates - y[:, None], axis=1)
    count = replicates.shape[1]
    return np.abs(errors).mean(axis=1) - errors @ (2 * np.arange(count) + 1 - count) / count**2
