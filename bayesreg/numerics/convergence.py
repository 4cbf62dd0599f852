"""Monte Carlo errors of summaries of a (chain, draw) series, and the BFMI (Vehtari et al., 2021).

They equal ArviZ's, which takes longer to import than most fits take to sample.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from bayesreg.numerics import ess_rhat

# Each half of a chain needs two draws to have a variance.
_FEWEST_DRAWS = 4


def ess(series: np.ndarray) -> float:
    """The effective sample size for the mean of a series; NaN if it is too short or not finite."""
    series = np.atleast_2d(series).astype(float)
    if series.shape[1] < _FEWEST_DRAWS or not np.isfinite(series).all():
        return float("nan")
    return float(ess_rhat.ess_mean(series[None])[0])


def mcse(series: np.ndarray) -> float:
    """The Monte Carlo error of the mean of a series."""
    if not np.isfinite(series).all():
        return float("nan")
    return float(series.std(ddof=1) / np.sqrt(ess(series))) if np.ptp(series) > 0 else 0.0


def mcse_sd(series: np.ndarray) -> float:
    """The Monte Carlo error of the sd of a series, by the delta method from its variance's."""
    squares = (series - series.mean()) ** 2
    return float(squares.std() / np.sqrt(4 * ess(squares) * squares.mean()))


def mcse_quantile(series: np.ndarray, prob: float) -> float:
    """The Monte Carlo error of the quantile ``prob`` of a series.

    The share of the posterior below the estimate has a beta distribution, given the ESS. The error
    is half the distance between the draws at the ends of its central 68%.
    """
    ordered = np.sort(series, axis=None)
    if np.isnan(ordered[-1]) or np.isnan(size := ess(series <= np.quantile(ordered, prob))):
        return float("nan")
    shares = special.betaincinv(size * prob + 1, size * (1 - prob) + 1, special.ndtr([-1, 1]))
    low, high = np.clip(shares * len(ordered) - 1, 0, len(ordered) - 1)
    return float(ordered[int(np.ceil(high))] - ordered[int(low)]) / 2


def bfmi(energy: np.ndarray) -> np.ndarray:
    """Each chain's mean squared change of energy, over its variance (Betancourt, 2016)."""
    return (np.diff(energy) ** 2).mean(axis=1) / energy.var(axis=1, ddof=1)
