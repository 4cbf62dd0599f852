"""Pieces of log densities that keep their digits at any count or shape.

A density written as its value at the peak less a deviance has no large terms that cancel, as y
log(mu) and log(y!) do. This is the saddle-point form of Loader (2000), "Fast and accurate
computation of binomial probabilities".
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval

from bayesreg.model.families.autodiff import HALF_LOG_2PI as HALF_LOG_2PI
from bayesreg.model.families.autodiff import primitive

# Stirling's series in ..., 1/x^3, 1/x, which is exact to rounding from 10 up.
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_TAYLOR = np.array([1 / math.factorial(k) for k in range(2, 8)])


def stirling(x: Any) -> Any:
    """The error of Stirling's formula: log Gamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2)."""
    # A small x takes ten steps up. Their product x (x + 1) ... (x + 9) is formed from both ends.
    near = np.minimum(x, 10.0)
    ends = near * (near + 9)
    far = near + 10
    product = math.prod(ends + k * (9 - k) for k in range(5))
    steps = (far - 0.5) * np.log(far) - (near - 0.5) * np.log(near) - 10 - np.log(product)
    inverse = 1 / np.where(x < 10, far, x)
    series = 0.0
    for coefficient in _STIRLING:
        series = series * inverse**2 + coefficient
    return series * inverse + np.where(x < 10, steps, 0.0)


@primitive(lambda d, t: d * np.expm1(np.minimum(t, 700.0)))
def expm1_less_x(t: Any) -> np.ndarray:
    """exp(t) - 1 - t, with all its digits near t = 0, and with t capped where exp overflows."""
    t = np.minimum(t, 700.0, out=np.empty(np.shape(t)))
    result = np.asarray(np.expm1(t) - t)
    near = np.abs(t) < 0.01
    result[near] = t[near] ** 2 * polyval(t[near], _TAYLOR)
    return result


def peak(y: Any) -> np.ndarray:
    """The log probability of the count y under Poisson(y)."""
    some = np.maximum(y, 1.0)
    return np.where(y > 0, -stirling(some) - 0.5 * np.log(some) - HALF_LOG_2PI, 0.0)
