"""Pieces of log densities that keep their digits at any count or shape.

A density written as its value at the peak less a deviance has no large terms that cancel, as
y log(mu) and log(y!) do. ``kernels.elementary`` has the compiled counterparts.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
# Stirling's series in 1/x, 1/x^3, ..., which is exact to rounding from _FAR up.
_STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])
_POWERS = np.arange(1, 12, 2)
_FAR = 15.0
_TAYLOR = np.array([1 / math.factorial(k) for k in range(2, 8)])


def stirling(x: Any, order: int = 0) -> np.ndarray:
    """What Stirling's formula leaves of log Gamma(x), or its derivative of ``order``."""
    x = np.asarray(x, dtype=float)
    inverse, near = 1 / np.maximum(x, _FAR), x < _FAR
    series = _STIRLING * (1, -_POWERS, _POWERS * (_POWERS + 1))[order]
    found, x = np.asarray(polyval(inverse**2, series) * inverse ** (order + 1)), x[near]
    if order == 0:
        found[near] = special.gammaln(x) - (x - 0.5) * np.log(x) + x - _HALF_LOG_2PI
    elif order == 1:
        found[near] = special.digamma(x) - np.log(x) + 0.5 / x
    else:
        found[near] = special.polygamma(1, x) - (1 + 0.5 / x) / x
    return found


def excess(t: Any) -> np.ndarray:
    """exp(t) - 1 - t, with t capped where exp overflows."""
    t = np.minimum(t, 700.0, out=np.empty(np.shape(t)))
    found, near = np.asarray(np.expm1(t) - t), np.abs(t) < 0.01
    found[near] = t[near] ** 2 * polyval(t[near], _TAYLOR)
    return found


def peak(y: Any) -> np.ndarray:
    """The log probability of the count y under Poisson(y)."""
    some = np.maximum(y, 1.0)
    return np.where(y > 0, -stirling(some) - 0.5 * np.log(some) - _HALF_LOG_2PI, 0.0)
