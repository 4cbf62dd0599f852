"""The mass and the mean of a distribution between two bounds, for vectors of distributions.

Each function gives P(low < Y <= high) and E[Y | low < Y <= high]. Every entry is worked out from
its own parameters alone. The quadrature is a double-exponential rule (Takahasi and Mori, 1974) with
fixed nodes, since SciPy's adaptive ``tanhsinh`` takes ten times as long.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

type MassAndMean = tuple[np.ndarray, np.ndarray]

# Distances exp(sinh(x)) from a centre, in scales: the trapezoid rule then suits any kind of tail.
_X = np.linspace(-3.6, 3.6, 61)[:, None]
_REACH = np.exp(np.sinh(_X))
_SHARE = _REACH * np.cosh(_X) * (_X[1] - _X[0])
_TERMS = 32


def by_quadrature(
    at: Callable[[np.ndarray], MassAndMean], centre: np.ndarray, low: np.ndarray, high: np.ndarray
) -> MassAndMean:
    """The mass and the mean of a continuous Y = g(T) between two bounds, by quadrature over T.

    The bounds and ``centre``, a typical value, are given for T. ``at`` maps values of T, as nodes
    by entries, to T's log density and to Y.
    """
    start = np.clip(centre, low, high)
    height = np.exp(at(centre[None])[0][0])
    # The density's height gives the width of the bulk, and its slope that of a cut-off tail.
    near = at(start + np.array([[-1e-3], [1e-3]]) / height)[0]
    slope = np.nan_to_num(np.abs(near[1] - near[0]) * height / 2e-3, posinf=0)
    peak = np.nan_to_num(at(start[None])[0][0], posinf=0, neginf=0)
    mass = 0.0
    total = 0.0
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
    """P(low < Y <= high) and E[Y] given that, for an integer Y, summed out from ``centre``.

    ``logpmf`` takes values of Y, and the indices of the distributions that they are for.
    """
    first = np.floor(low) + 1
    last = np.floor(high)
    start = np.clip(np.round(centre), first, last)
    every = np.arange(len(start))
    peak = np.nan_to_num(logpmf(start[None], every)[0], posinf=0, neginf=0)
    mass, total = np.zeros((2, len(start)))
    for steps in (np.arange(_TERMS), -1 - np.arange(_TERMS)):
        at = every
        stride = _TERMS * np.sign(steps[-1])
        while len(at):
            y = start[at] + steps[:, None]
            inside = (y >= first[at]) & (y <= last[at])
            terms = np.nan_to_num(np.exp(logpmf(y, at) - peak[at]) * inside)
            mass[at] += terms.sum(axis=0)
            total[at] += (terms * y).sum(axis=0)
            at = at[terms.sum(axis=0) > 1e-15 * mass[at]]
            steps = steps + stride
    return mass * np.exp(peak), total / mass
