"""Overdispersed counts, with variance mu + mu^2 / alpha."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.base import limits
from bayesreg.model.families import saddle
from bayesreg.model.families.base import ETA, SHAPE, Derivatives, Likelihood, Values
from bayesreg.model.families.poisson import Poisson, draw_counts

# Past this eta the log density is a straight line, and ratios of the mean would overflow.
_REACH = 300.0


def _log_ratio(gap: Any, smaller: Any) -> np.ndarray:
    """log(a / b), from a - b and the smaller of the two."""
    return np.copysign(np.log1p(np.abs(gap) / smaller), gap)


def _peak(y: Any, alpha: Any) -> np.ndarray:
    """The log probability of y at mu = y."""
    at: Any = ...
    if np.shape(y)[1:] == (1,) and np.ndim(alpha) == 1:
        # Rows by draws, where many rows share a count.
        y, at = np.unique(y[:, 0], return_inverse=True)
        y = y[:, None]
    widening = saddle.stirling(y + alpha) - saddle.stirling(alpha) - 0.5 * np.log1p(y / alpha)
    return np.asarray(saddle.peak(y) + widening)[at]


def _tail(y: Any, eta: Any, alpha: Any, upper: bool) -> np.ndarray:
    """A tail, from whichever of p and 1 - p is small and so has all its digits."""
    y, logit, alpha = np.broadcast_arrays(y, eta - np.log(alpha), alpha)
    low, share = logit < 0, special.expit(-np.abs(logit))
    a, b = np.where(low, y + 1, alpha), np.where(low, alpha, y + 1)
    direct, found = low == upper, np.empty(y.shape)
    for function, at in ((special.betainc, direct), (special.betaincc, ~direct)):
        found[at] = function(a[at], b[at], share[at])
    return np.where(y < 0, float(upper), found)


class NegativeBinomial(Poisson):
    """y ~ NegativeBinomial(exp(eta), alpha): a Poisson whose rate is gamma-distributed."""

    name = "negativebinomial"
    further = (SHAPE._replace(levels_off=True),)
    equation = "NegativeBinomial(mu, alpha)"
    most_events = limits.COUNT

    def separable(self) -> Likelihood:
        return Poisson(self.link)

    def distribution(self, values: Values) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.NegativeBinomial, {"mu": pm.math.exp(values[ETA]), "alpha": values["alpha"]}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        alpha, inside = values["alpha"], np.clip(values[ETA], -_REACH, _REACH)
        mu = np.exp(inside)
        gap, small = y - mu, np.minimum(y, mu)
        # The logs of p and of 1 - p, each over its value at mu = y.
        odds = _log_ratio(gap * (alpha / (np.maximum(y, mu) + alpha)), np.where(y > 0, small, 1.0))
        rest = _log_ratio(gap, small + alpha) + gap / (mu + alpha) * (values[ETA] - inside)
        return _peak(y, alpha) + (alpha * rest - y * odds)

    def derivatives(self, y: Any, values: Values) -> Derivatives:
        alpha, mu = values["alpha"], np.exp(np.clip(values[ETA], -_REACH, _REACH))
        p, q, total = mu / (mu + alpha), alpha / (mu + alpha), y + alpha
        share, half = (y - mu) / (mu + alpha), 0.5 * (y / total) / alpha
        excess = saddle.excess(_log_ratio(y - mu, np.minimum(y, mu) + alpha))
        excess = excess + np.maximum(values[ETA] - _REACH, 0.0)
        slope, bend = (saddle.stirling(total, k) - saddle.stirling(alpha, k) for k in (1, 2))
        bend = bend - half * (1 / alpha + 1 / total) + share * (share / total)
        return [alpha * share, slope + half - excess], [[-total * p * q], [p * share, bend]]

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        return _tail(y, values[ETA], values["alpha"], upper=False)

    def sf(self, y: Any, values: Values) -> np.ndarray:
        return _tail(y, values[ETA], values["alpha"], upper=True)

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        alpha = values["alpha"]
        return draw_counts(
            rng, self.mu(values) * rng.standard_gamma(alpha, np.shape(values[ETA])) / alpha
        )

    def moments(self, values: Values) -> tuple[Any, Any]:
        mu = self.mu(values)
        return mu, mu + mu**2 / values["alpha"]
