"""Logs of distribution functions that keep their digits however far out, and can be traced.

Where SciPy's function would underflow, a few terms of its continued fraction are exact to rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families.autodiff import primitive, shape_derivative
from bayesreg.model.families.links import capped_exp, log_expit

_TINY = 1e-280
_TERMS = 6
_LOG_HALF = float(np.log(0.5))


@primitive(lambda d, x: d * np.exp(x) / np.expm1(x))
def log1mexp(x: Any) -> Any:
    """log(1 - exp(x))."""
    x = np.minimum(x, 0.0)
    with np.errstate(divide="ignore"):
        return np.where(x < _LOG_HALF, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def between(below: tuple[Any, Any], above: tuple[Any, Any]) -> Any:
    """The log mass between two points, from the log mass ``below`` and ``above`` each of them."""
    low = below[0] < _LOG_HALF
    larger = np.where(low, below[1], above[0])
    smaller = np.where(low, below[0], above[1])
    return larger + log1mexp(smaller - larger)


def _log_or_asymptote(p: Any, far: Callable[[], Any]) -> Any:
    """log(p); where p underflows, ``far()``, which must give that log another way."""
    if isinstance(p, np.ndarray) and not (p < _TINY).any():
        return np.log(p)
    with np.errstate(all="ignore"):
        return np.where(p < _TINY, far(), np.log(p))


def _continued_fraction(a: Any, odd: Callable[[int], Any], even: Callable[[int], Any]) -> Any:
    """The denominator in the continued fraction of a lower tail (DLMF 8.9.1 and 8.17.22)."""
    value: Any = 1.0
    for m in range(_TERMS, 0, -1):
        value = 1 + m * even(m) / ((a + 2 * m - 1) * (a + 2 * m) * value)
        value = 1 - (a + m - 1) * odd(m - 1) / ((a + 2 * m - 2) * (a + 2 * m - 1) * value)
    return a * value


def log_gamma_density(a: Any, t: Any) -> Any:
    """The log density at t of the log of a Gamma(a, 1) variable."""
    return a * t - capped_exp(t) - special.gammaln(a)


@primitive(
    shape_derivative,
    lambda d, a, t: d * np.exp(log_gamma_density(a, t) - log_gammainc(a, t)),
)
def log_gammainc(a: Any, t: Any) -> Any:
    """The log of the lower regularised incomplete gamma function at exp(t)."""
    x = capped_exp(t)
    return _log_or_asymptote(
        special.gammainc(a, x),
        lambda: log_gamma_density(a, t) - np.log(_continued_fraction(a, lambda m: x, lambda m: x)),
    )


def _gamma_hazard(a: Any, x: Any) -> Any:
    """The hazard of the log of a gamma variable far out, by Legendre's continued fraction."""
    value = x + 2 * _TERMS + 1 - a
    for m in range(_TERMS, 0, -1):
        value = x + 2 * m - 1 - a - m * (m - a) / value
    return value


def _log_gammaincc_derivative(d: Any, a: Any, t: Any) -> Any:
    """``d`` times the derivative of `log_gammaincc` in t, which is minus a hazard."""
    log_tail = log_gammaincc(a, t)
    x = capped_exp(t)
    # Far out, the density and the tail are huge logs whose difference has no digits.
    near = np.exp(log_gamma_density(a, t) - log_tail)
    return -d * np.where(log_tail < np.log(_TINY), _gamma_hazard(a, x), near)


@primitive(shape_derivative, _log_gammaincc_derivative)
def log_gammaincc(a: Any, t: Any) -> Any:
    """The log of the upper regularised incomplete gamma function at exp(t)."""
    x = capped_exp(t)
    return _log_or_asymptote(
        special.gammaincc(a, x), lambda: log_gamma_density(a, t) - np.log(_gamma_hazard(a, x))
    )


def log_beta_density(a: Any, b: Any, t: Any) -> Any:
    """The log density at t of the logit of a Beta(a, b) variable."""
    return a * log_expit(t) + b * log_expit(-t) - special.betaln(a, b)


def _log_betainc_far_out(a: Any, b: Any, t: Any) -> Any:
    """The log Beta(a, b) CDF at expit(t) far in the lower tail, by a continued fraction."""
    x = special.expit(t)
    fraction = _continued_fraction(a, lambda m: (a + b + m) * x, lambda m: (b - m) * x)
    return log_beta_density(a, b, t) - np.log(fraction)


@primitive(
    shape_derivative,
    shape_derivative,
    lambda d, a, b, t: d * np.exp(log_beta_density(a, b, t) - log_betainc(a, b, t)),
)
def log_betainc(a: Any, b: Any, t: Any) -> Any:
    """The log of the regularised incomplete beta function at expit(t)."""
    high = t > np.log((a + 1) / (b + 1))
    a, b, t = np.where(high, b, a), np.where(high, a, b), np.where(high, -t, t)
    # With a tiny shape the mass is far from small even where expit(t) underflows.
    p = np.where(t < -700, 0.0, special.betainc(a, b, special.expit(t)))
    near = _log_or_asymptote(p, lambda: _log_betainc_far_out(a, b, t))
    return np.where(high, log1mexp(near), near)


def _log_stdtr_derivative(d: Any, nu: Any, z: Any) -> Any:
    """``d`` times the derivative of `log_stdtr` in z."""
    kernel = -(nu + 1) / 2 * np.log1p(z * z / nu) - 0.5 * np.log(nu)
    return d * np.exp(kernel - special.betaln(nu / 2, 0.5) - log_stdtr(nu, z))


@primitive(shape_derivative, _log_stdtr_derivative)
def log_stdtr(nu: Any, z: Any) -> Any:
    """The log of Student's t distribution function at z, with nu degrees of freedom."""

    def far() -> Any:
        """The Student-t log CDF far in the lower tail, from the incomplete beta function."""
        return _LOG_HALF + _log_betainc_far_out(nu / 2, 0.5, np.log(nu) - 2 * np.log(np.abs(z)))

    return _log_or_asymptote(special.stdtr(nu, z), far)
