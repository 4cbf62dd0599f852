"""Dispersion and zeros of a count, and which of the two is the cause when both are off."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from bayesreg.diagnostics.misfit import shape
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.diagnostics.misfit.noise import Noise
from bayesreg.model.families.alternatives import (
    overdispersed_density,
    shifted_density,
)
from bayesreg.model.families.base import Values, take, typical
from bayesreg.numerics.moment_tests import skewed_tail
from bayesreg.posterior import penalised_fit

# The share of the rows by which the zeros must be off; less will do if they are several times off.
_ZEROS = 0.02
_FEW_ZEROS = 0.005
_SIMULATED_CELLS = 100_000
_FITTED_CELLS = 20_000


def _dispersion(noise: Noise) -> Finding | None:
    """Score test for overdispersion, as extra noise in eta. Its null moments are simulated."""
    model = noise.model
    rows = noise.model.rows
    family = model.family
    w = model.weights[:, None]

    def excess(y: np.ndarray, values: Values) -> np.ndarray:
        """Each row's score for the variance of extra noise in eta: l'^2 + l'', weighted."""
        with np.errstate(all="ignore"):
            first, second = family.derivatives(y, values)
        # The 1 limits the say of a row whose expected count is tiny.
        return np.nan_to_num((first[0] ** 2 + second[0][0]) / (w + 1))

    eta = np.repeat(model.eta[:, None], max(_SIMULATED_CELLS // len(w), 4), axis=1)
    usual = model.values(eta, typical(noise.auxiliary))
    null = excess(family.simulate(noise.rng, usual), usual)
    variance = (null**2).mean(axis=1).sum()
    if not variance > 1e-9:
        return None
    skew = np.clip((null**3).mean(axis=1).sum() / variance**1.5, -1, 4)
    observed = excess(rows.response[:, None], noise.values).sum(axis=0)
    standard = observed / np.sqrt(variance)
    # A gamma curve ends at -2 / skew, which the statistic need not.
    upper = special.ndtri(skewed_tail(standard, skew).clip(1e-300, 1 - 1e-16))
    normal = np.where(standard > 0, -upper, np.maximum(-upper, standard))
    ratio = max(float(1 + observed.mean() / (w / (w + 1)).sum()), 0.0)
    return shape.dispersion_finding(ratio, noise.p_value(normal))


def _max_log_likelihood(noise: Noise, zeros: int, density: Callable = shifted_density) -> float:
    """The counts' log-likelihood, maximised over a few constant shifts of the parameters.

    It serves likelihood-ratio tests. ``density`` builds the log density as a function of those
    shifts. ``zeros`` is 1 to fit a share of extra zeros too, -1 to fit a share of missing ones, and
    0 for neither. It reads few enough rows and draws to be quick.
    """
    model = noise.model
    count = len(noise.eta)
    rows = slice(None, None, -(-count // _FITTED_CELLS))
    eta = noise.eta[:, : max(1, min(_FITTED_CELLS // count, 4))]
    y = model.rows.response[rows, None]
    values = model.values(eta, typical(noise.auxiliary))
    logpdf, size = density(model.family, take(values, rows))

    def loss(shift: np.ndarray) -> float:
        """Minus the log-likelihood, lightly penalised. The last shift is that of the zeros."""
        each = logpdf(y, shift)
        log_odds = 5 * shift[-1] - 2
        if zeros > 0:
            each = np.where(y == 0, np.logaddexp(each, log_odds), each) - np.logaddexp(0, log_odds)
        elif zeros < 0:
            lost = special.expit(log_odds + 2)
            each = (
                each + (y == 0) * np.log1p(-lost) - np.log1p(-lost * np.exp(logpdf(0 * y, shift)))
            )
        total = each.mean(axis=1).sum()
        return float(shift @ shift / 50 - total) if np.isfinite(total) else np.inf

    return -penalised_fit.minimum(loss, size + abs(zeros))[1]


def zeros_finding(seen: float, expected: float, p_value: float) -> Finding:
    """Build the result of the check of zeros, from their observed and expected shares."""
    manifold = max(seen, expected) > 3 * min(seen, expected)
    large = abs(seen - expected) >= (_FEW_ZEROS if manifold else _ZEROS)
    words = f"{max(seen, 0):.1%} of the responses are zero, where the model expects {expected:.1%}."
    return Finding("zeros", "", seen - expected, p_value, large, words)


def _zeros(noise: Noise) -> Finding | None:
    """Test whether the number of zeros is what the model expects; None if no zero can occur."""
    rows = noise.model.rows
    zero = np.zeros((len(rows), 1))
    with np.errstate(all="ignore"):
        chance = np.nan_to_num(np.exp(noise.model.family.logpdf(zero, noise.values)))
    seen = (rows.response == 0).sum()
    expected = chance.sum(axis=0)
    variance = (chance * (1 - chance)).sum(axis=0)
    if rows.response.min() < 0 or not expected.any():
        return None
    # This understates the evidence, since the fit has already leant towards the zeros.
    p_value = noise.p_value((seen - expected) / np.sqrt(variance + 1))
    finding = zeros_finding(seen / len(rows), expected.mean() / len(rows), p_value)
    if not finding.large:
        return finding
    side = int(np.sign(finding.statistic))
    gain = _max_log_likelihood(noise, side) - _max_log_likelihood(noise, 0)
    return replace(finding, p_value=special.chdtrc(1, 2 * max(gain, 0)))


def check(noise: Noise) -> list[Finding]:
    """Test a count's dispersion and its zeros. If both fail, find which explains the other."""
    model = noise.model
    checks = {"dispersion": _dispersion, "zeros": _zeros}
    names = model.response.count_checks(model.rows.trials)
    findings = [finding for name in names if (finding := checks[name](noise))]
    if sum(finding.failed for finding in findings) < 2:
        return findings
    dispersion, zeros = findings
    if dispersion.statistic < 1 or not overdispersed_density(model.family, noise.values):
        return findings
    side = int(np.sign(zeros.statistic))
    wide, both = (_max_log_likelihood(noise, each, overdispersed_density) for each in (0, side))
    inflated = _max_log_likelihood(noise, side)
    # Either is let off only if the other is clearly better and leaves it little to add.
    if wide > inflated + 2 and both < wide + 5:
        return [dispersion, replace(zeros, follows="dispersion")]
    if inflated > wide + 2 and both < inflated + 5:
        return [zeros, replace(dispersion, follows="zeros")]
    return [dispersion, zeros] if wide > inflated else [zeros, dispersion]
