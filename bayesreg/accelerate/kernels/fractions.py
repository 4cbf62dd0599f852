"""The incomplete beta and gamma functions for compiled loops, as continued fractions.

SciPy's have no slope in a shape, and differences take nine calls where this takes one pass. Each
tail is the density over a ratio, whose log and its slopes are carried through Lentz's method.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families import tails, tracing
from bayesreg.model.families.autodiff import primitive


def beta_terms(a: Any, b: Any, x: Any) -> Any:
    """A traced call of the routine of this name, which gives a log ratio and its two slopes."""
    return tracing.apply(beta_terms, a, b, x)


def gamma_terms(a: Any, x: Any, high: Any) -> Any:
    """A traced call of the routine of this name, which gives a log ratio and its slope."""
    return tracing.apply(gamma_terms, a, x, high)


def entry(terms: Any, k: Any) -> Any:
    """A traced operation that takes entry ``k`` of what `beta_terms` or `gamma_terms` returns."""
    return tracing.apply(entry, terms, k)


def _of_beta(k: int, a: Any, b: Any, t: Any) -> Any:
    """Entry ``k`` of `beta_terms` at x = expit(t), as a traced operation."""
    return entry(beta_terms(a, b, special.expit(t)), k)


def _of_gamma(k: int, a: Any, t: Any, high: Any) -> Any:
    """Entry ``k`` of `gamma_terms` at x = exp(t), as a traced operation."""
    return entry(gamma_terms(a, np.exp(t), high), k)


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
