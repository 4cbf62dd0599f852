"""Dispersion and zeros of a count, and which of the two is the cause when both are off."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from bayesreg.diagnostics.misfit import shape
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.diagnostics.misfit.noise import Noise
from bayesreg.model import families
from bayesreg.model.families.base import ETA, Values, shifted, take, typical
from bayesreg.posterior import penalised_fit

# The share of the rows by which the zeros must be off; less will do if they are several times off.
ZEROS, FEW_ZEROS = 0.02, 0.005
_SIMULATED_CELLS, _FITTED_CELLS = 100_000, 20_000


def _dispersion(noise: Noise) -> Finding | None:
    """The score test for further noise in eta, whose moments are simulated."""
    from scipy import stats

    model, rows = noise.model, noise.model.rows
    family, w = model.family, model.weights[:, None]

    def excess(y: np.ndarray, values: Values) -> np.ndarray:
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
    upper = special.ndtri(stats.pearson3.sf(standard, skew).clip(1e-300, 1 - 1e-16))
    normal = np.where(standard > 0, -upper, np.maximum(-upper, standard))
    ratio = max(float(1 + observed.mean() / (w / (w + 1)).sum()), 0.0)
    large = not 1 / shape.WIDE < ratio < shape.WIDE
    words = shape.dispersion_words(ratio)
    return Finding("dispersion", "", ratio, noise.p_value(normal), large, words)


def _best(noise: Noise, *, wide: bool, zeros: int) -> float:
    """The log-likelihood once the level, the family's parameters and any extension are fitted.

    ``wide`` adds a dispersion. ``zeros`` is 1 for extra zeros, and -1 for missing ones.
    """
    from scipy import stats

    rows, family, count = noise.model.rows, noise.model.family, len(noise.eta)
    step = -(-count // _FITTED_CELLS)
    eta = noise.eta[:, : max(1, min(_FITTED_CELLS // count, 4))]
    y, trials = rows.response[::step, None], rows.trials[::step, None]
    values = take(noise.model.values(eta, typical(noise.auxiliary)), slice(None, None, step))
    if wide and family.events:
        family = families.get("binomial", family.link)
    elif wide:
        family, values = families.get("negativebinomial"), {ETA: values[ETA], "alpha": 3.0}
    names = family.parameters

    def loss(shift: np.ndarray) -> float:
        moved = shifted(values, shift[0])
        moved |= {k: values[k] * np.exp(3 * s) for k, s in zip(names, shift[1:], strict=False)}

        def logpdf(y: np.ndarray) -> np.ndarray:
            if not (wide and family.events):
                return family.logpdf(y, moved)
            p, size = family.mu(moved).clip(1e-9, 1 - 1e-9), 10 * np.exp(3 * shift[1].clip(-3, 4))
            return stats.betabinom.logpmf(y, trials, p * size, (1 - p) * size)

        density, log_odds = logpdf(y), 5 * shift[-1] - 2
        if zeros > 0:
            density = np.where(y == 0, np.logaddexp(density, log_odds), density) - np.logaddexp(
                0, log_odds
            )
        elif zeros < 0:
            lost = special.expit(log_odds + 2)
            density = density + (y == 0) * np.log1p(-lost) - np.log1p(-lost * np.exp(logpdf(0 * y)))
        total = density.mean(axis=1).sum()
        return float(shift @ shift / 50 - total) if np.isfinite(total) else np.inf

    return -penalised_fit.minimum(loss, 1 + max(len(names), wide) + abs(zeros))[1]


def zeros_words(seen: float, expected: float) -> str:
    """The size of a wrong share of zeros."""
    return f"{seen:.1%} of the responses are zero, where the model expects {expected:.1%}."


def _zeros(noise: Noise) -> Finding | None:
    rows = noise.model.rows
    zero = np.zeros((len(rows), 1))
    with np.errstate(all="ignore"):
        chance = np.exp(noise.model.family.logpdf(zero, noise.values))
    seen, expected = float((rows.response == 0).sum()), np.nan_to_num(chance).sum(axis=0)
    variance = np.nan_to_num(chance * (1 - chance)).sum(axis=0)
    if rows.response.min() < 0 or not expected.any():
        return None
    gap = (seen - expected.mean()) / len(rows)
    manifold = max(seen, expected.mean()) > 3 * min(seen, expected.mean())
    large = abs(gap) >= (FEW_ZEROS if manifold else ZEROS)
    # This understates the evidence, since the fit has already leant towards the zeros.
    p_value = noise.p_value((seen - expected) / np.sqrt(variance + 1))
    if large:
        gain = _best(noise, wide=False, zeros=int(np.sign(gap))) - _best(noise, wide=False, zeros=0)
        p_value = float(special.chdtrc(1, 2 * max(gain, 0)))
    words = zeros_words(seen / len(rows), expected.mean() / len(rows))
    return Finding("zeros", "", gap, p_value, large, words)


def check(noise: Noise) -> list[Finding]:
    """Both checks, the likelier cause first."""
    model = noise.model
    if model.family.events and model.rows.trials.max() <= 1:
        return []  # One trial can vary in only one way.
    dispersion = _dispersion(noise)
    # A family with a share of zeros of its own has other checks of that.
    zeros = None if model.family.events_of(noise.values) else _zeros(noise)
    if not (dispersion and zeros and dispersion.failed and zeros.failed):
        return [finding for finding in (dispersion, zeros) if finding]
    family = model.family
    if dispersion.statistic < 1 or family.truncated or not (family.multiplicative or family.events):
        return [dispersion, zeros]
    side = int(np.sign(zeros.statistic))
    wide, inflated = _best(noise, wide=True, zeros=0), _best(noise, wide=False, zeros=side)
    both = _best(noise, wide=True, zeros=side)
    # Either is let off only if the other is clearly better and leaves it little to add.
    if wide > inflated + 2 and both < wide + 5:
        return [dispersion, replace(zeros, follows="dispersion")]
    if inflated > wide + 2 and both < inflated + 5:
        return [zeros, replace(dispersion, follows="zeros")]
    return [dispersion, zeros] if wide > inflated else [zeros, dispersion]
