"""One block of rows for each family: its log-likelihood and gradient in one pass.

Each function overwrites ``eta`` with the gradient, adds to the gradient of ``aux``, and leaves out
the family's ``constant``. ``data`` holds y, weight and the given quantity; padding has weight 0.
"""

from __future__ import annotations

import math
from typing import Any

from numba import carray

from bayesreg.kernels.elementary import digamma, exp, log1p, log_ndtr
from bayesreg.kernels.native import inlined

SIZE = 128
WEIGHT, GIVEN, OFFSET = SIZE, 2 * SIZE, 3 * SIZE


@inlined
def _small_odds(eta: Any, shift: float) -> Any:
    """exp(-|eta - shift|), in the scratch after ``eta``. Two short loops outrun one long one."""
    odds = carray(eta, 2 * SIZE)[SIZE:]
    for i in range(SIZE):
        odds[i] = exp(-abs(eta[i] - shift))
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
    slope[1] += 0.5 * (n * (digamma((nu + 1) / 2) - digamma(nu / 2)) - logs + pulls)
    norm = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - 0.5 * math.log(nu * math.pi)
    return n * (norm - math.log(sigma)) - 0.5 * (nu + 1.0) * logs


def bernoulli_logit(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """Bernoulli rows of weight 1, with one log for the block."""
    total, odds = 0.0, _small_odds(eta, 0.0)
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
    total, odds = 0.0, _small_odds(eta, 0.0)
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
    """Poisson(exp(eta))."""
    total = 0.0
    for i in range(SIZE):
        mu, w = exp(eta[i]), data[WEIGHT + i]
        total += w * (data[i] * eta[i] - mu)
        eta[i] = w * (data[i] - mu)
    return total


def negativebinomial(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """NegativeBinomial(exp(eta), alpha). Rows come sorted by y, so few gamma functions are due."""
    alpha, shift = aux[0], math.log(aux[0])
    total, softs, pulls, n, odds = 0.0, 0.0, 0.0, 0.0, _small_odds(eta, shift)
    for i in range(SIZE):
        x, y, w, e = eta[i] - shift, data[i], data[WEIGHT + i], odds[i]
        soft = log1p(e) + (x if x > 0.0 else 0.0)
        total += w * (y * x - (y + alpha) * soft)
        softs += w * soft
        eta[i] = w * (y - (y + alpha) * (1.0 if x > 0.0 else e) / (1.0 + e))
        pulls += eta[i]
        n += w
    psi, run = 0.0, 0.0
    if data[SIZE - 1] > 0.0:
        for i in range(SIZE):
            run += data[WEIGHT + i]
            if i == SIZE - 1 or data[i + 1] != data[i]:
                total += run * math.lgamma(data[i] + alpha)
                psi += run * digamma(data[i] + alpha)
                run = 0.0
        total -= n * math.lgamma(alpha)
        psi -= n * digamma(alpha)
    slope[0] += psi - softs - pulls / alpha
    return total


def gamma(eta: Any, data: Any, aux: Any, slope: Any) -> float:
    """Gamma with mean exp(eta) and shape alpha; the given slot holds log y."""
    alpha, total, n = aux[0], 0.0, 0.0
    for i in range(SIZE):
        log_ratio, w = data[GIVEN + i] - eta[i], data[WEIGHT + i]
        ratio = exp(log_ratio)
        total += w * (log_ratio - ratio)
        eta[i] = w * alpha * (ratio - 1.0)
        n += w
    slope[0] += total + n * (math.log(alpha) + 1.0 - digamma(alpha))
    return alpha * total + n * (alpha * math.log(alpha) - math.lgamma(alpha))
