"""The incomplete beta and gamma functions for compiled loops, as continued fractions.

SciPy's have no slope in a shape, and differences take nine calls where this takes one pass. Each
tail is the density over a ratio, whose log and its slopes are carried through Lentz's method.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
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


def _log_beta_tails(a: Any, b: Any, t: Any) -> tuple[Any, Any]:
    """The logs of the lower and the upper tail probability of Beta(a, b) at expit(t)."""
    high = t > np.log((a + 1) / (b + 1))
    ratio = _beta_ratio(np.where(high, b, a), np.where(high, a, b), np.where(high, -t, t))
    near = tails.log_beta_density(a, b, t) - ratio
    return np.where(high, tails.log1mexp(near), near), np.where(high, near, tails.log1mexp(near))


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
    near = _log_beta_tails(nu / 2, 0.5, np.log(nu) - 2 * np.log(size))[0] - np.log(2)
    return np.where(z < 0, near, tails.log1mexp(near))


def by_fractions(logp: Any) -> Any:
    """A traced log density with continued fractions in place of SciPy's distribution functions.

    An interval needs both tails at each of its ends, and one fraction gives both. So that it is
    seen to be the same one, equal columns of data are made one.
    """
    arrays: dict[bytes, np.ndarray] = {}
    upper: dict[tuple[Any, ...], Any] = {}

    def once(value: Any) -> Any:
        """The first array that was equal to ``value``; anything else as it is."""
        return arrays.setdefault(value.tobytes(), value) if isinstance(value, np.ndarray) else value

    def log_betainc(a: Any, b: Any, t: Any) -> Any:
        """The lower tail, which may be the upper one of the mirror image."""
        own, mirrored = (a, b, t), (b, a, once(-t))
        if known := upper.get(tuple(map(id, own))):
            return known[0]
        lower, other = _log_beta_tails(*own)
        upper[tuple(map(id, mirrored))] = other, mirrored  # This keeps those ids in use.
        return lower

    forms: dict[Any, Callable[..., Any]] = {
        tails.log_betainc: log_betainc,
        tails.log_gammainc: partial(_log_gamma_tail, upper=False),
        tails.log_gammaincc: partial(_log_gamma_tail, upper=True),
        tails.log_stdtr: _log_stdtr,
    }
    steps = tracing.in_order_of_use([logp])
    if not any(node.op in forms for node in steps):
        return logp
    new: dict[int, Any] = {}
    for node in steps:
        form = forms.get(node.op, partial(tracing.apply, node.op))
        new[id(node)] = form(*(once(new.get(id(a), a)) for a in node.args))
    return new[id(logp)]
