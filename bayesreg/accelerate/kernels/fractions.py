"""The incomplete beta and gamma functions for compiled loops, as continued fractions.

SciPy's have no slope in a shape, and differences take nine calls where this takes one pass. Each
tail is the density over a ratio, whose log and its slopes are carried through Lentz's method.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesreg.accelerate.kernels.native import inlined
from bayesreg.model.families import tails, tracing
from bayesreg.model.families.autodiff import primitive

# A shape of 1e10 needs about this many terms at its mean.
_MOST_TERMS, _TOLERANCE = 1_000_000, 1e-14


@inlined
def beta_terms(a: float, b: float, x: float) -> tuple[float, float, float]:
    """The incomplete beta function's continued fraction (DLMF 8.17.22), for x below the mean.

    Gives the log of x^a (1 - x)^b / (B(a, b) I_x(a, b)), and its derivatives in a and b.
    """
    ratio, by_a, by_b = a, 1 / a, 0.0
    c, c_a, c_b, d, d_a, d_b = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for n in range(1, _MOST_TERMS):
        m, low, high = n // 2, a + (n - 1), a + n
        inverse = 1 / (low * high)
        if n % 2:
            top, top_a, top_b = -(a + m) * (a + b + m), -(2 * (a + m) + b), -(a + m)
        else:
            top, top_a, top_b = m * (b - m), 0.0, 1.0 * m
        term = top * x * inverse
        term_a, term_b = (top_a * x - term * (low + high)) * inverse, top_b * x * inverse
        # c is kept inverted, and the slopes are those of the logs.
        next_c, next_d = 1 / (1 + term * c), 1 / (1 + term * d)
        c_a, c_b = -next_c * c * (term_a + term * c_a), -next_c * c * (term_b + term * c_b)
        d_a, d_b = -next_d * d * (term_a + term * d_a), -next_d * d * (term_b + term * d_b)
        step, c, d = (1 + term * c) * next_d, next_c, next_d
        ratio, by_a, by_b = ratio * step, by_a + d_a - c_a, by_b + d_b - c_b
        change = abs(step - 1) + a * abs(d_a - c_a) + b * abs(d_b - c_b)
        if n % 2 and not change > _TOLERANCE:
            break
    return math.log(ratio), by_a, by_b


@inlined
def gamma_terms(a: float, x: float, high: float) -> tuple[float, float]:
    """The log of x^a exp(-x) / Gamma(a) over a gamma tail probability, and its derivative in a.

    The tail is the upper one if ``high``, and otherwise the lower.
    """
    if not high:
        term, total, own, slope = 1.0, 1.0, 0.0, 0.0
        for n in range(1, _MOST_TERMS):
            inverse = 1 / (a + n)
            term, own = term * x * inverse, own + inverse
            total, slope = total + term, slope + term * own
            if not term > 1e-16 * total:
                break
        return math.log(a / total), 1 / a + slope / total
    ratio = x + 1 - a
    c, c_a, d, d_a, by_a = 1 / ratio, 1 / ratio, 0.0, 0.0, -1 / ratio
    for n in range(1, _MOST_TERMS):
        term, base = n * (a - n), x + (2 * n + 1) - a
        next_c, next_d = 1 / (base + term * c), 1 / (base + term * d)
        c_a, d_a = next_c * (1 - c * (n + term * c_a)), next_d * (1 - d * (n + term * d_a))
        step, c, d = (base + term * c) * next_d, next_c, next_d
        ratio, by_a = ratio * step, by_a + d_a - c_a
        if not abs(step - 1) + abs(d_a - c_a) > _TOLERANCE:
            break
    return math.log(ratio), by_a


def entry(terms: Any, k: Any) -> Any:
    """A traced operation that takes entry ``k`` of what `beta_terms` or `gamma_terms` returns."""
    return tracing.apply(entry, terms, k)


def _of_beta(k: int, a: Any, b: Any, t: Any) -> Any:
    """Entry ``k`` of `beta_terms` at x = expit(t), as a traced operation."""
    return entry(tracing.apply(beta_terms, a, b, special.expit(t)), k)


def _of_gamma(k: int, a: Any, t: Any, high: Any) -> Any:
    """Entry ``k`` of `gamma_terms` at x = exp(t), as a traced operation."""
    return entry(tracing.apply(gamma_terms, a, np.exp(t), high), k)


@primitive(
    lambda d, *args: d * _of_beta(1, *args),
    lambda d, *args: d * _of_beta(2, *args),
    lambda d, a, b, t: d * (a - (a + b) * special.expit(t) - np.exp(_of_beta(0, a, b, t))),
)
def _beta_ratio(a: Any, b: Any, t: Any) -> Any:
    """The log of the beta density over its lower tail, at the logit ``t``; differentiable."""
    return _of_beta(0, a, b, t)


@primitive(
    lambda d, *args: d * _of_gamma(1, *args),
    lambda d, a, t, high: d * (a - np.exp(t) + (2 * high - 1) * np.exp(_of_gamma(0, a, t, high))),
    None,
)
def _gamma_ratio(a: Any, t: Any, high: Any) -> Any:
    """The log of the gamma density over one of its tails, at the log ``t``; differentiable."""
    return _of_gamma(0, a, t, high)


def _log_betainc(a: Any, b: Any, t: Any) -> Any:
    """The log of the beta distribution function at expit(t)."""
    high = t > np.log((a + 1) / (b + 1))
    ratio = _beta_ratio(np.where(high, b, a), np.where(high, a, b), np.where(high, -t, t))
    near = tails.log_beta_density(a, b, t) - ratio
    return np.where(high, tails.log1mexp(near), near)


def _log_gamma_tail(a: Any, t: Any, upper: bool) -> Any:
    """The log of the upper or the lower tail probability of Gamma(a, 1) at exp(t)."""
    t = np.minimum(t, 700.0)
    high = np.exp(t) > a + 3
    near = tails.log_gamma_density(a, t) - _gamma_ratio(a, t, high)
    sides = near, tails.log1mexp(near)
    return np.where(high, *(sides if upper else sides[::-1]))


def _log_stdtr(nu: Any, z: Any) -> Any:
    """The log of the distribution function of Student's t with ``nu`` degrees of freedom."""
    # At z = 0 the logit is infinite, and the slope would be lost.
    size = np.abs(z) + 1e-100
    near = _log_betainc(nu / 2, 0.5, np.log(nu) - 2 * np.log(size)) - np.log(2)
    return np.where(z < 0, near, tails.log1mexp(near))


# These take the place of SciPy's before a loop is differentiated, which it is only once.
FORMS: dict[Any, Callable[..., Any]] = {
    tails.log_betainc: _log_betainc,
    tails.log_gammainc: lambda a, t: _log_gamma_tail(a, t, False),
    tails.log_gammaincc: lambda a, t: _log_gamma_tail(a, t, True),
    tails.log_stdtr: _log_stdtr,
}
CODE = {
    beta_terms: "beta_terms({}, {}, {})",
    gamma_terms: "gamma_terms({}, {}, {})",
    entry: "{}[int({})]",
}
