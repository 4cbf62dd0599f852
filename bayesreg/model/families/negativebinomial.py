"""Overdispersed counts, with variance mu + mu^2 / alpha.

With p = mu / (mu + alpha), the log probability is its value at mu = y less half the deviance. In
that form no large terms cancel; see `saddle`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.base import limits
from bayesreg.model.families import links, saddle, tails, tracing
from bayesreg.model.families.autodiff import primitive
from bayesreg.model.families.base import ETA, SHAPE, BaseFamily, Values
from bayesreg.model.families.core import MeanAndVariance, PyMCForm
from bayesreg.model.families.poisson import Poisson, draw_counts, time_left

# Past this eta the log density is a straight line, and ratios of the mean would overflow.
_REACH = 300.0


def _log_ratio(difference: Any, smaller: Any) -> np.ndarray:
    """log(a / b), from a - b and the smaller of the two, with all its digits when a is near b."""
    return np.copysign(np.log1p(np.abs(difference) / smaller), difference)


def _clipped_mean(eta: Any) -> Any:
    """The mean exp(eta), with eta clipped so that ratios of means cannot overflow."""
    return np.exp(np.clip(eta, -_REACH, _REACH))


def _logit_p(values: Values) -> Any:
    """log(mu / alpha), the logit of the negative binomial's p = mu / (mu + alpha)."""
    return values[ETA] - np.log(values["alpha"])


@primitive(
    None,
    lambda d, y, eta, alpha: -d * _clipped_mean(eta) / (_clipped_mean(eta) + alpha),
    lambda d, y, eta, alpha: -d * np.expm1(_log_failure_ratio(y, eta, alpha)) / (y + alpha),
)
def _log_failure_ratio(y: Any, eta: Any, alpha: Any) -> Any:
    """log((y + alpha) / (mu + alpha)): the log of 1 - p, over its value at mu = y."""
    mu = _clipped_mean(eta)
    return _log_ratio(y - mu, np.minimum(y, mu) + alpha) - np.maximum(eta - _REACH, 0.0)


@primitive(
    None,
    lambda d, y, eta, alpha: (
        -d * alpha * np.expm1(np.minimum(_log_failure_ratio(y, eta, alpha), 700.0))
    ),
    lambda d, y, eta, alpha: d * saddle.expm1_less_x(_log_failure_ratio(y, eta, alpha)),
)
def _half_deviance(y: Any, eta: Any, alpha: Any) -> Any:
    """Half the deviance: the log probability of y at mu = y, less that at mu = exp(eta)."""
    failure_ratio = _log_failure_ratio(y, eta, alpha)
    # The log of p at mu = y, over p. At large counts the quick way's terms would cancel.
    if np.all(y <= 256):
        return y * (np.log(np.maximum(y, 1.0)) - eta - failure_ratio) - alpha * failure_ratio
    mu = _clipped_mean(eta)
    difference = (y - mu) * (alpha / (np.maximum(y, mu) + alpha))
    odds = _log_ratio(difference, np.where(y > 0, np.minimum(y, mu), 1.0)) - np.minimum(
        eta + _REACH, 0.0
    )
    return y * odds - alpha * failure_ratio


def _saturated_logpmf(y: Any, alpha: Any) -> np.ndarray:
    """The log probability of the count y when the mean equals y."""
    if isinstance(alpha, np.ndarray) and alpha.ndim == 1 and np.shape(y)[1:] == (1,):
        # Rows by draws, where many rows share a count.
        counts, at = np.unique(y[:, 0], return_inverse=True)
        return _saturated_logpmf(counts[:, None], alpha[None])[at]
    widening = saddle.stirling(y + alpha) - saddle.stirling(alpha) - 0.5 * np.log1p(y / alpha)
    return saddle.peak(y) + widening


def _tail(y: Any, values: Values, upper: bool) -> np.ndarray:
    """P(Y > y) if ``upper``, or else P(Y <= y), by the incomplete beta function.

    It works from whichever of p and 1 - p is small, and so keeps its digits even at a huge alpha.
    """
    y, logit, alpha = np.broadcast_arrays(y, _logit_p(values), values["alpha"])
    low = logit < 0
    share = special.expit(-np.abs(logit))
    a = np.where(low, y + 1, alpha)
    b = np.where(low, alpha, y + 1)
    direct = low == upper
    tail = np.empty(y.shape)
    for function, at in ((special.betainc, direct), (special.betaincc, ~direct)):
        tail[at] = function(a[at], b[at], share[at])
    return np.where(y < 0, float(upper), tail)


class NegativeBinomial(Poisson):
    """y ~ NegativeBinomial(exp(eta), alpha): a Poisson whose rate is gamma-distributed."""

    name = "negativebinomial"
    auxiliary = (SHAPE._replace(levels_off=True),)
    equation = "NegativeBinomial(mu, alpha)"
    log_concave = False
    most_events = limits.COUNT

    def separable(self) -> BaseFamily:
        """The Poisson family, which stands in for this one in tests of perfect separation."""
        return Poisson(self.link)

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.NegativeBinomial`` and its keyword arguments: the mean exp(eta) and alpha."""
        import pymc as pm

        return pm.NegativeBinomial, {"mu": pm.math.exp(values[ETA]), "alpha": values["alpha"]}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The negative binomial log probability of y, accurate at large counts or a large alpha."""
        if tracing.equals(y, 0):  # As in zero-inflation, where it is most of the work.
            return values["alpha"] * links.log_expit(-_logit_p(values))
        return _saturated_logpmf(y, values["alpha"]) - _half_deviance(
            y, values[ETA], values["alpha"]
        )

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        """The distribution function P(Y <= y), by the incomplete beta function."""
        return _tail(y, values, upper=False)

    def sf(self, y: Any, values: Values) -> np.ndarray:
        """The survival function P(Y > y), by the incomplete beta function."""
        return _tail(y, values, upper=True)

    def _log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), by the incomplete beta function."""
        alpha = values["alpha"]
        t = _logit_p(values)
        return tails.log_betainc(y + 1, alpha, t) if upper else tails.log_betainc(alpha, y + 1, -t)

    def stein_kernel(self, y: Any, values: Values) -> Any:
        """Stein's kernel, mu (1 + y / alpha), from which a truncated mean is computed."""
        return self.mu(values) * (1 + y / values["alpha"])

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random counts in the shape of eta: Poisson draws with gamma-distributed rates."""
        alpha = values["alpha"]
        return draw_counts(
            rng, self.mu(values) * rng.standard_gamma(alpha, np.shape(values[ETA])) / alpha
        )

    def simulate_positive(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random zero-truncated negative binomial counts, drawn without rejection."""
        # It is a Poisson process of logarithmic jumps: the first jump, and then the rest.
        log_scale = _logit_p(values)
        rate = np.logaddexp(0, log_scale)
        u, v = 1 - rng.random((2, *np.shape(rate)))
        with np.errstate(over="ignore", divide="ignore"):
            first = 1 + np.floor(np.log(v) / np.minimum(tails.log1mexp(-u * rate), -1e-300))
            shape = values["alpha"] * time_left(rng, values["alpha"] * rate)
            return first + draw_counts(rng, np.exp(log_scale + np.log(rng.standard_gamma(shape))))

    def moments(self, values: Values) -> MeanAndVariance:
        """The mean mu and the variance mu + mu^2 / alpha of y."""
        mu = self.mu(values)
        return mu, mu + mu**2 / values["alpha"]

    def information(self, values: Values) -> np.ndarray:
        """Each row's Fisher information about the linear predictor, alpha mu / (mu + alpha)."""
        return values["alpha"] * special.expit(_logit_p(values))
