"""One block of rows for each family: its log-likelihood and gradient in one pass.

Each function overwrites ``eta`` with the gradient, adds to the gradient of ``aux``, and leaves out
the family's ``constant``. ``data`` holds y, weight and the given quantity; padding has weight 0.
Counts and shapes can be huge, so those densities are written as a peak less a deviance.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import carray

from bayesreg.inference.engine.elementary import exp, exps, log1p, log_ndtr, stirling
from bayesreg.inference.engine.native import inlined

SIZE = 128
WEIGHT, GIVEN, OFFSET = SIZE, 2 * SIZE, 3 * SIZE
# Past this eta the negative binomial is a straight line, and ratios of its mean would overflow.
_REACH = 300.0
_SMALL_COUNT = 256.0


def given(name: str, y: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    """What the loop ``name`` reads beside y: log y for some, otherwise the known quantity."""
    if name in ("gamma", "poisson", "negativebinomial"):
        return np.log(np.where(y > 0, y, 1.0))
    return np.ones(len(y)) if known is None else known


@inlined
def _small_odds(eta: Any) -> Any:
    """exp(-|eta|), in the scratch after ``eta``. Two short loops outrun one long one."""
    odds = carray(eta, 2 * SIZE)[SIZE:]
    for i in range(SIZE):
        odds[i] = exp(-abs(eta[i]))
    return odds


def gaussian(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """Normal(eta, sigma)."""
    precision, squares, n = 1.0 / aux[0] ** 2, 0.0, 0.0
    for i in range(SIZE):
        residual, w = data[i] - eta[i], data[WEIGHT + i]
        eta[i] = w * residual * precision
        squares += eta[i] * residual
        n += w
    slope[0] += (squares - n) / aux[0]
    return -0.5 * squares - n * math.log(aux[0])


def known_gaussian(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """Normal(eta, given)."""
    squares = 0.0
    for i in range(SIZE):
        residual = data[i] - eta[i]
        eta[i] = data[WEIGHT + i] * residual / (data[GIVEN + i] * data[GIVEN + i])
        squares += eta[i] * residual
    return -0.5 * squares


def studentt(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """StudentT(nu, eta, sigma)."""
    sigma, nu = aux[0], aux[1]
    inverse, per_nu, logs, pulls, n = 1.0 / sigma, 1.0 / nu, 0.0, 0.0, 0.0
    for i in range(SIZE):
        z, w = (data[i] - eta[i]) * inverse, data[WEIGHT + i]
        share = w / (nu + z * z)
        logs += w * log1p(z * z * per_nu)
        pulls += (z * z - 1.0) * share
        eta[i] = (nu + 1.0) * inverse * z * share
        n += w
    slope[0] += nu * inverse * pulls
    # Gamma((nu + 1) / 2) / Gamma(nu / 2), by Stirling, since the two logs cancel at a large nu.
    high, low, step = stirling((nu + 1) / 2), stirling(nu / 2), math.log1p(per_nu)
    slope[1] += 0.5 * (n * (step + per_nu / (nu + 1.0) + (high[1] - low[1])) - logs + pulls)
    norm = 0.5 * (nu * step - 1.0 - math.log(2 * math.pi)) + high[0] - low[0]
    return n * (norm - math.log(sigma)) - 0.5 * (nu + 1.0) * logs


def bernoulli_logit(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """Bernoulli rows of weight 1, with one log for the block."""
    total, odds = 0.0, _small_odds(eta)
    for i in range(SIZE):
        sign = (2.0 * data[i] - 1.0) * data[WEIGHT + i]
        margin, e = sign * eta[i], odds[i] * data[WEIGHT + i]
        # A product, since LLVM does not vectorise a sum that only some rows add to.
        total += margin * (1.0 if margin < 0.0 else 0.0)
        eta[i] = sign * (1.0 if margin < 0.0 else e) / (1.0 + e)
        odds[i] = e
    # The product of (1 + e) is kept less its 1, so that tiny terms keep their digits.
    for i in range(32):
        a = odds[i] + odds[i + 32] + odds[i] * odds[i + 32]
        b = odds[i + 64] + odds[i + 96] + odds[i + 64] * odds[i + 96]
        odds[i] = a + b + a * b
    for i in range(8):
        a = odds[i] + odds[i + 8] + odds[i] * odds[i + 8]
        b = odds[i + 16] + odds[i + 24] + odds[i + 16] * odds[i + 24]
        odds[i] = a + b + a * b
    excess = 0.0
    for i in range(8):
        excess += odds[i] + odds[i] * excess
    return total - log1p(excess)


def binomial_logit(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """Binomial(given, logistic(eta))."""
    total, odds = 0.0, _small_odds(eta)
    for i in range(SIZE):
        x, y, trials, w = eta[i], data[i], data[GIVEN + i], data[WEIGHT + i]
        e, against = odds[i], (y if x < 0.0 else trials - y)
        total -= w * (against * abs(x) + trials * log1p(e))
        pull = w * (against - trials * e / (1.0 + e))
        eta[i] = pull if x < 0.0 else -pull
    return total


def binomial_probit(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """Binomial(given, Phi(eta))."""
    total = 0.0
    for i in range(SIZE):
        x, w, pull = eta[i], data[WEIGHT + i], 0.0
        density = -0.5 * x * x - 0.5 * math.log(2 * math.pi)
        for sign, count in ((1.0, w * data[i]), (-1.0, w * (data[GIVEN + i] - data[i]))):
            if count > 0.0:
                logp = log_ndtr(sign * x)
                total += count * logp
                pull += sign * count * math.exp(density - logp)
        eta[i] = pull
    return total


def binomial_cloglog(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """Binomial(given, 1 - exp(-exp(eta)))."""
    total = 0.0
    for i in range(SIZE):
        x, events = eta[i], data[WEIGHT + i] * data[i]
        rate = exp(x)
        pull = -data[WEIGHT + i] * (data[GIVEN + i] - data[i]) * rate
        total += pull
        if events > 0.0:
            p = -math.expm1(-rate)
            total += events * (x if x < -40.0 else math.log(p))
            pull += events * (math.exp(x - rate) / p if x > -40.0 else 1.0)
        eta[i] = pull
    return total


def poisson(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """Poisson(exp(eta)); the given slot holds log y, or 0 where y is 0."""
    total = 0.0
    for i in range(SIZE):
        y, w = data[i], data[WEIGHT + i]
        ratio, change, excess = exps(eta[i] - data[GIVEN + i])
        total -= w * (y * excess if y > 0.0 else ratio)
        eta[i] = -w * (y * change if y > 0.0 else ratio)
    return total


@inlined
def _log_ratio(gap: float, smaller: float) -> float:
    """log(a / b), from a - b and the smaller of the two."""
    return math.copysign(log1p(abs(gap) / smaller), gap)


def negativebinomial(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """NegativeBinomial(exp(eta), alpha). Rows come sorted by y, so few gamma functions are due."""
    alpha, total, shape, odds, rests = aux[0], 0.0, 0.0, 0.0, 0.0
    means = carray(eta, 2 * SIZE)[SIZE:]
    for i in range(SIZE):
        x = -_REACH if eta[i] < -_REACH else eta[i]
        x = _REACH if x > _REACH else x
        odds += data[WEIGHT + i] * data[i] * (x - data[GIVEN + i])
        means[i], eta[i] = exp(x), eta[i] - x
    # The deviance is y log p + alpha log(1 - p), with p and 1 - p over their values at mu = y.
    for i in range(SIZE):
        y, mu, w = data[i], means[i], data[WEIGHT + i]
        rest = _log_ratio(y - mu, (mu if mu < y else y) + alpha)
        share = (y - mu) / (mu + alpha)
        total += w * alpha * (rest + share * eta[i])
        shape += w * (rest - share - (eta[i] if eta[i] > 0.0 else 0.0))
        rests += w * y * rest
        eta[i] = w * alpha * share
    odds += rests
    if data[SIZE - 1] > _SMALL_COUNT:
        # Those two sums cancel, so spend a second log on each row.
        odds = 0.0
        for i in range(SIZE):
            y, mu = data[i], means[i]
            small, large = (mu, y) if mu < y else (y if y > 0.0 else 1.0, mu)
            odds += data[WEIGHT + i] * y * _log_ratio((mu - y) * (alpha / (large + alpha)), small)
    total += odds
    if data[SIZE - 1] > 0.0:
        base, run = stirling(alpha), 0.0
        for i in range(SIZE):
            run += data[WEIGHT + i]
            if i == SIZE - 1 or data[i + 1] != data[i]:
                ratio, (value, change) = data[i] / alpha, stirling(data[i] + alpha)
                total += run * (value - base[0] - 0.5 * log1p(ratio))
                shape += run * ((change - base[1]) + 0.5 * ratio / (data[i] + alpha))
                run = 0.0
    slope[0] += shape
    return total


def gamma(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """Gamma with mean exp(eta) and shape alpha; the given slot holds log y."""
    alpha, total, n = aux[0], 0.0, 0.0
    for i in range(SIZE):
        w = data[WEIGHT + i]
        _, change, excess = exps(data[GIVEN + i] - eta[i])
        total += w * excess
        eta[i] = w * alpha * change
        n += w
    rest, rest_slope = stirling(alpha)
    slope[0] += n * (0.5 / alpha - rest_slope) - total
    return n * (0.5 * math.log(alpha / (2 * math.pi)) - rest) - alpha * total
