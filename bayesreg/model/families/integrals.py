"""The mass and the mean of a distribution between two bounds, for vectors of distributions.

Each function gives P(low < Y <= high) and E[Y | low < Y <= high]. Every entry is worked out from
its own parameters alone. The quadrature is a double-exponential rule (Takahasi and Mori, 1974) with
fixed nodes, since SciPy's adaptive ``tanhsinh`` takes ten times as long.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families import tails

type MassAndMean = tuple[np.ndarray, np.ndarray]

# Distances exp(sinh(x)) from a centre, in scales: the trapezoid rule then suits any kind of tail.
_X = np.linspace(-3.6, 3.6, 61)[:, None]
_REACH = np.exp(np.sinh(_X))
_SHARE = _REACH * np.cosh(_X) * (_X[1] - _X[0])
_TERMS = 32


def _mass_between(dist: Any, low: Any, high: Any) -> np.ndarray:
    """P(low < Y <= high) under a SciPy distribution, from whichever tail keeps its digits."""
    below = dist.cdf(low)
    if (below < 0.5).all():
        return dist.cdf(high) - below
    return np.where(below < 0.5, dist.cdf(high) - below, dist.sf(low) - dist.sf(high))


def _truncated_normal(
    low: np.ndarray, high: np.ndarray, mu: np.ndarray, sigma: np.ndarray
) -> MassAndMean:
    """The mass of Normal(mu, sigma) between two bounds, and its mean there."""
    z = (np.array([low, high]) - mu) / sigma
    log_mass = tails.between(special.log_ndtr(z), special.log_ndtr(-z))
    at_low, at_high = np.exp(-(z**2) / 2 - log_mass) / np.sqrt(2 * np.pi)
    return np.exp(log_mass), mu + sigma * (at_low - at_high)


def closed_form(
    name: str, low: np.ndarray, high: np.ndarray, *params: np.ndarray
) -> MassAndMean | None:
    """The mass and the mean between two bounds, by formula; None if ``name`` has no formula.

    ``name`` and ``params`` are those of a PyTensor distribution. y p(y) / E[Y] is often a known
    distribution too, and the mean is then a ratio of masses. It is NaN where the mass underflows.
    """
    from scipy import stats

    a, b = params[0], params[-1]
    match name:
        case "normal":
            return _truncated_normal(low, high, a, b)
        case "lognormal":
            plain, biased = stats.lognorm(b, scale=np.exp(a)), stats.lognorm(b, 0, np.exp(a + b**2))
            mean = np.exp(a + b**2 / 2)
        case "exponential":
            plain, biased, mean = stats.expon(scale=a), stats.gamma(2, scale=a), a
        case "gamma":
            plain, biased, mean = stats.gamma(a, scale=b), stats.gamma(a + 1, scale=b), a * b
        case "weibull":
            plain, biased = stats.weibull_min(a, scale=b), stats.gengamma(1 + 1 / a, a, scale=b)
            mean = b * special.gamma(1 + 1 / a)
        case "poisson":
            plain, biased, mean = stats.poisson(a), stats.poisson(a, loc=1), a
        case "negative_binomial":
            plain, biased, mean = stats.nbinom(a, b), stats.nbinom(a + 1, b, loc=1), a * (1 - b) / b
        case _:
            return None
    mass = _mass_between(plain, low, high)
    return mass, np.where(mass > 1e-290, mean * _mass_between(biased, low, high) / mass, np.nan)


def by_quadrature(
    at: Callable[[np.ndarray], MassAndMean], centre: np.ndarray, low: np.ndarray, high: np.ndarray
) -> MassAndMean:
    """The mass and the mean of a continuous Y = g(T) between two bounds, by quadrature over T.

    The bounds and ``centre``, a typical value, are given for T. ``at`` maps values of T, as nodes
    by entries, to T's log density and to Y.
    """
    start, height = np.clip(centre, low, high), np.exp(at(centre[None])[0][0])
    # The density's height gives the width of the bulk, and its slope that of a cut-off tail.
    near = at(start + np.array([[-1e-3], [1e-3]]) / height)[0]
    slope = np.nan_to_num(np.abs(near[1] - near[0]) * height / 2e-3, posinf=0)
    peak, mass, total = at(start[None])[0][0], 0.0, 0.0
    peak = np.where(np.isfinite(peak), peak, 0.0)
    for sign, room in ((-1, start - low), (1, high - start)):
        room = np.clip(room, 1e-300, 1e300)
        scale = np.minimum(1 / (2.5 * height + slope), room)
        squeeze = 1 / (1 + _REACH * scale / room)
        log_density, y = at(start + sign * scale * _REACH * squeeze)
        weights = np.exp(log_density - peak) * scale * _SHARE * squeeze**2
        usable = np.isfinite(weights * y)
        mass += np.where(usable, weights, 0).sum(axis=0)
        total += np.where(usable, weights * y, 0).sum(axis=0)
    return mass * np.exp(peak), np.divide(total, mass)


def by_summing(
    logpmf: Callable[[np.ndarray, np.ndarray], np.ndarray],
    centre: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> MassAndMean:
    """The mass and the mean of an integer Y between two bounds, summed outwards from ``centre``.

    ``logpmf`` takes values of Y, and the indices of the entries that they are for.
    """
    first, last = np.floor(low) + 1, np.floor(high)
    start = np.clip(np.round(centre), first, last)
    peak = logpmf(start[None], np.arange(len(start)))[0]
    peak = np.where(np.isfinite(peak), peak, 0.0)
    mass, total = np.zeros(len(start)), np.zeros(len(start))
    for steps in (np.arange(_TERMS), -1 - np.arange(_TERMS)):
        at, stride = np.arange(len(start)), _TERMS * np.sign(steps[-1])
        while len(at):
            y = start[at] + steps[:, None]
            inside = (y >= first[at]) & (y <= last[at])
            terms = np.nan_to_num(np.exp(logpmf(y, at) - peak[at]) * inside)
            mass[at] += terms.sum(axis=0)
            total[at] += (terms * y).sum(axis=0)
            at, steps = at[terms.sum(axis=0) > 1e-15 * mass[at]], steps + stride
    return mass * np.exp(peak), total / mass
