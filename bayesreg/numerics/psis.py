"""Pareto smoothing of importance weights: one vector through ArviZ, or many rows at once.

ArviZ loops over rows in Python, which is most of the time of LOO. `smooth_rows` is the same
estimator (Vehtari et al., 2024; Zhang and Stephens, 2009) on a whole block, tested against it.
"""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from bayesreg.numerics.convergence import arrays
from bayesreg.numerics.logs import logsumexp

PARETO_K = 0.7
_CONSTANT = 1e-3
# ArviZ calls SciPy's logsumexp; see `logs`.
_ONE_AT_A_TIME = threading.Lock()


def k_threshold(draws: int) -> float:
    """The largest Pareto k at which this many draws are reliable."""
    return min(1 - 1 / np.log10(draws), PARETO_K)


def smooth(log_ratio: np.ndarray, r_eff: float = 1.0) -> tuple[np.ndarray, float]:
    """Normalised Pareto-smoothed log weights, and k. Constant weights have no tail: k = 0."""
    finite = np.where(np.isfinite(log_ratio), log_ratio, -np.inf)
    plain = finite - logsumexp(finite)
    if np.ptp(plain) < _CONSTANT:
        return plain, 0.0
    try:
        with _ONE_AT_A_TIME, np.errstate(all="ignore"):
            weights, k = arrays().psislw(-finite, r_eff=r_eff)
    except ValueError:
        # Either the largest weights are tied, so that they are bounded, or they are too few.
        return plain, 0.0 if len(plain) >= 100 else np.inf
    return weights, float(k) if np.isfinite(k) else np.inf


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


def smooth_rows(log_ratios: np.ndarray, r_eff: float) -> tuple[np.ndarray, np.ndarray]:
    """`smooth` for each row of an array of rows by draws."""
    count = log_ratios.shape[1]
    size = int(3 * np.sqrt(count / r_eff) if count * r_eff > 225 else count / 5)
    log_weights = np.empty_like(log_ratios)
    k = np.full((len(log_ratios), 1), np.nan)
    if 5 <= size < count:
        with np.errstate(all="ignore"):
            log_weights = log_ratios - log_ratios.max(axis=1, keepdims=True)
            varied = log_weights.min(axis=1, keepdims=True) <= -_CONSTANT
            at = np.argpartition(log_weights, -size - 1, axis=1)[:, -size - 1 :]
            at = np.take_along_axis(at, np.take_along_axis(log_weights, at, 1).argsort(axis=1), 1)
            top = np.exp(np.take_along_axis(log_weights, at, 1))
            k, scale = _fit(top[:, 1:] - top[:, :1])
            survival = np.log1p(-(np.arange(size) + 0.5) / size)
            tail = np.minimum(top[:, :1] + scale * np.expm1(-k * survival) / k, 1)
            np.put_along_axis(log_weights, at[:, 1:], np.log(tail), 1)
            total = np.log(np.exp(log_weights).sum(axis=1, keepdims=True))
            log_weights -= total
            k = np.where(varied & np.isfinite(total), k, np.nan)
    for row in np.flatnonzero(np.isnan(k)):
        log_weights[row], k[row] = smooth(log_ratios[row], r_eff)
    return log_weights, k[:, 0]
