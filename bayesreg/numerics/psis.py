"""Pareto smoothing of importance weights (Vehtari et al., 2024; Zhang and Stephens, 2009).

It equals ArviZ's, which loops over rows in Python. That would be most of the time of LOO.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.numerics.logs import logsumexp

PARETO_K = 0.7
_CONSTANT = 1e-3
_FEWEST_IN_TAIL = 5


def k_threshold(draws: int) -> float:
    """The largest Pareto k at which this many draws are reliable."""
    return min(1 - 1 / np.log10(draws), PARETO_K)


def smooth(log_ratio: np.ndarray, r_eff: float = 1.0) -> tuple[np.ndarray, float]:
    """Normalised Pareto-smoothed log weights, and k. Constant weights have no tail: k = 0."""
    (log_weights,), (k,) = smooth_rows(log_ratio[None], r_eff)
    return log_weights, float(k)


def heavy_tailed(log_weights: np.ndarray, k: Any) -> Any:
    """Whether k is too high. With nearly equal weights, their tail's shape is beside the point."""
    count = log_weights.shape[-1]
    return (k > k_threshold(count)) & (np.exp(2 * log_weights).sum(axis=-1) * count > 1.05)


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shape and scale of a generalised Pareto distribution for each sorted row."""
    size = excess.shape[1]
    nodes = 30 + int(size**0.5)
    quartile = excess[:, int(size / 4 + 0.5) - 1, None]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))) / (3 * quartile)
    shapes = np.column_stack([np.log(1 - b[:, None] * excess).mean(axis=1) for b in grid.T])
    profile = size * (np.log(-grid / shapes) - shapes - 1)
    b = (grid * np.exp(profile - logsumexp(profile, 1)[:, None])).sum(axis=1, keepdims=True)
    shape = np.log1p(-b * excess).mean(axis=1, keepdims=True)
    # The usual weak prior, worth ten draws, pulls k towards 0.5.
    k = np.where(quartile > excess[:, :1], (size * shape + 5) / (size + 10), np.nan)
    return k, -shape / b


def _tail_size(draws: int, r_eff: float) -> int:
    """How many of the largest weights are smoothed, if a draw is worth ``r_eff`` independent."""
    return int(3 * np.sqrt(draws / r_eff) if draws * r_eff > 225 else draws / 5)


def fit_tails(log_ratios: np.ndarray, r_eff: float) -> tuple[np.ndarray, np.ndarray]:
    """Normalised log weights and k for each row, whose largest weights become Pareto quantiles.

    Where no tail can be fitted, k is NaN and the weights are of no use.
    """
    size = _tail_size(log_ratios.shape[1], r_eff)
    if not _FEWEST_IN_TAIL <= size < log_ratios.shape[1]:
        return np.empty_like(log_ratios), np.full(len(log_ratios), np.nan)
    with np.errstate(all="ignore"):
        log_weights = log_ratios - log_ratios.max(axis=1, keepdims=True)
        at = np.argpartition(log_weights, -size - 1, axis=1)[:, -size - 1 :]
        at = np.take_along_axis(at, np.take_along_axis(log_weights, at, 1).argsort(axis=1), 1)
        top = np.exp(np.take_along_axis(log_weights, at, 1))
        k, scale = _fit(top[:, 1:] - top[:, :1])
        survival = np.log1p(-(np.arange(size) + 0.5) / size)
        tail = np.minimum(top[:, :1] + scale * np.expm1(-k * survival) / k, 1)
        np.put_along_axis(log_weights, at[:, 1:], np.log(tail), 1)
        total = np.log(np.exp(log_weights).sum(axis=1, keepdims=True))
        log_weights -= total
    return log_weights, np.where(np.isfinite(total), k, np.nan)[:, 0]


def _unsmoothed(log_ratio: np.ndarray, r_eff: float) -> tuple[np.ndarray, float]:
    """Normalised log weights that have no tail to fit, and a k that says whether to trust them."""
    plain = log_ratio - logsumexp(log_ratio)
    if np.ptp(plain) < _CONSTANT:
        return plain, 0.0
    # If the largest weights are tied, and many, then the weights are bounded.
    tied = (plain == plain.max()).sum() >= _tail_size(len(plain), r_eff)
    return plain, 0.0 if tied and len(plain) >= 100 else np.inf


def smooth_rows(log_ratios: np.ndarray, r_eff: float) -> tuple[np.ndarray, np.ndarray]:
    """`smooth` for each row of an array of rows by draws. A ratio that is not finite is 0."""
    if not np.isfinite(largest := log_ratios.max(axis=1)).all():
        log_ratios = np.where(np.isfinite(log_ratios), log_ratios, -np.inf)
        largest = log_ratios.max(axis=1)
    log_weights, k = fit_tails(log_ratios, r_eff)
    constant = log_ratios.min(axis=1) > largest - _CONSTANT
    for row in np.flatnonzero(constant | np.isnan(k)):
        with np.errstate(all="ignore"):
            log_weights[row], k[row] = _unsmoothed(log_ratios[row], r_eff)
    return log_weights, k
