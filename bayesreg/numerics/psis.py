"""Pareto smoothing of importance weights (Vehtari et al., 2024; Zhang and Stephens, 2009).

It equals ArviZ's, which loops over rows in Python. That would be most of the time of LOO.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from bayesreg.numerics.logs import logsumexp

PARETO_K = 0.7
# Numbers whose logs lie within this of zero can be multiplied and added without overflow.
LOG_RANGE = 300.0
# Weights whose logs span less than this have no tail.
CONSTANT = 1e-3
# The factors of a tail's likelihood that are multiplied before one logarithm is taken.
_FACTORS = 8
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


def _mean_log(intercepts: np.ndarray, slopes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each row's mean of log(intercepts + slopes * point), as rows by points.

    A few factors at a time are multiplied out into a polynomial, so that one matrix product
    evaluates them at every point, and few logarithms are needed. No term may be negative, so that
    nothing cancels.
    """
    rows, size = slopes.shape
    padded = np.zeros((2, size + -size % _FACTORS, rows))
    padded[0, size:] = 1
    padded[0, :size] = intercepts.T
    padded[1, :size] = slopes.T
    factors = padded.reshape(2, _FACTORS, -1)
    polynomials = np.zeros((_FACTORS + 1, factors.shape[-1]))
    polynomials[:2] = factors[:, 0]
    for degree in range(1, _FACTORS):
        terms = polynomials[: degree + 1] * factors[:, degree, None]
        polynomials[: degree + 1] = terms[0]
        polynomials[1 : degree + 2] += terms[1]
    products = np.vander(points, _FACTORS + 1, increasing=True) @ polynomials
    return np.log(products, out=products).reshape(len(points), -1, rows).sum(axis=1).T / size


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shape and scale of a generalised Pareto distribution for each sorted row."""
    size = excess.shape[1]
    nodes = 30 + int(size**0.5)
    quartile = excess[:, int(size / 4 + 0.5) - 1, None]
    largest = excess[:, -1:]
    steps = np.sqrt(nodes / (np.arange(nodes) + 0.5)) - 1
    grid = 1 / largest - steps / (3 * quartile)
    # The mean of log(1 - b * excess), for each b of the grid.
    shapes = _mean_log(1 - excess / largest, excess / (3 * quartile), steps)
    profile = size * (np.log(-grid / shapes) - shapes - 1)
    b = (grid * np.exp(profile - logsumexp(profile, 1)[:, None])).sum(axis=1, keepdims=True)
    shape = np.log1p(-b * excess).mean(axis=1, keepdims=True)
    # The usual weak prior, worth ten draws, pulls k towards 0.5.
    k = np.where(quartile > excess[:, :1], (size * shape + 5) / (size + 10), np.nan)
    return k, -shape / b


def _tail_size(draws: int, r_eff: float) -> int:
    """How many of the largest weights are smoothed, if a draw is worth ``r_eff`` independent."""
    return int(3 * np.sqrt(draws / r_eff) if draws * r_eff > 225 else draws / 5)


def _largest(values: np.ndarray, size: int) -> np.ndarray:
    """The flat positions of the ``size`` largest values of each row, in rising order of value."""
    each = np.arange(len(values))[:, None]
    at = values.argpartition(-size, axis=1)[:, -size:] + each * values.shape[1]
    return at.take(values.take(at).argsort(axis=1) + each * size)


class Tails(NamedTuple):
    """Each row's Pareto ``k`` and its largest ratios, ``raw`` and ``smoothed``, in rising order.

    ``at`` has their flat positions. Where no tail can be fitted, k is NaN and the rest is useless.
    """

    k: np.ndarray
    at: np.ndarray
    raw: np.ndarray
    smoothed: np.ndarray


def tails_of(ratios: np.ndarray, r_eff: float) -> Tails:
    """Fit the tail of each row of importance ratios, which are on any scale and are not logs."""
    rows, count = ratios.shape
    size = _tail_size(count, r_eff)
    if not _FEWEST_IN_TAIL <= size < count:
        none = np.empty((rows, 0))
        return Tails(np.full(rows, np.nan), none.astype(np.intp), none, none)
    at = _largest(ratios, size + 1)
    top = ratios.take(at)
    largest = top[:, -1:]
    with np.errstate(all="ignore"):
        cutoff = top[:, :1] / largest
        k, scale = _fit(top[:, 1:] / largest - cutoff)
        survival = np.log1p(-(np.arange(size) + 0.5) / size)
        smoothed = np.minimum(cutoff + scale / k * np.expm1(-k * survival), 1) * largest
    k = np.where(np.isfinite(smoothed).all(axis=1), k[:, 0], np.nan)
    return Tails(k, at[:, 1:], top[:, 1:], smoothed)


def fit_tails(log_ratios: np.ndarray, r_eff: float) -> tuple[np.ndarray, np.ndarray]:
    """Normalised log weights and k for each row, whose largest weights become Pareto quantiles.

    Where no tail can be fitted, k is NaN and the weights are of no use.
    """
    with np.errstate(all="ignore"):
        shifted = log_ratios - log_ratios.max(axis=1, keepdims=True)
        weights = np.exp(shifted)
        k, at, _, smoothed = tails_of(weights, r_eff)
        weights.put(at, smoothed)
        total = np.log(weights.sum(axis=1, keepdims=True))
        log_weights = np.log(weights, out=weights)
        if (shifted < -LOG_RANGE).any():  # Such a weight may underflow, and its log does not.
            np.copyto(log_weights, shifted, where=log_weights < -LOG_RANGE)
        log_weights -= total
    return log_weights, np.where(np.isfinite(total[:, 0]), k, np.nan)


def _unsmoothed(log_ratio: np.ndarray, r_eff: float) -> tuple[np.ndarray, float]:
    """Normalised log weights that have no tail to fit, and a k that says whether to trust them."""
    plain = log_ratio - logsumexp(log_ratio)
    if np.ptp(plain) < CONSTANT:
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
    constant = log_ratios.min(axis=1) > largest - CONSTANT
    for row in np.flatnonzero(constant | np.isnan(k)):
        with np.errstate(all="ignore"):
            log_weights[row], k[row] = _unsmoothed(log_ratios[row] - largest[row], r_eff)
    return log_weights, k
