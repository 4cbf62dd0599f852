"""The density of a response in a group that the fit has not seen.

Within one draw, the new effects of a row add Normal(0, sd) to a predictor, so the density is the
integral of p(y | eta + sd e) N(e) over e. It is found by importance sampling on stratified nodes,
most of them around the peak of the integrand. ``sd`` is rows by draws.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.model.families import BaseFamily
from bayesreg.model.families.base import ETA, Values, shifted, typical
from bayesreg.model.families.mean_function import log_density_over_effect
from bayesreg.model.priors.block import standard_normal

# Nodes for each draw: around the integrand's peak, and from the effect's own distribution.
_NEAR = 8
_WIDE = 3
_ZOOMS = 12
_AUXILIARY = 8


def auxiliary_nodes(draws: int, seed: int, parameter: int) -> np.ndarray:
    """Stratified standard normal values, as nodes by draws, for one auxiliary formula's effects."""
    rng = np.random.default_rng([seed, 9, parameter])
    shift = (rng.permutation(draws) + 0.5) / draws
    strata = rng.permuted(np.tile(np.arange(_AUXILIARY)[:, None], draws), axis=0)
    return special.ndtri((strata + shift) / _AUXILIARY)


def _peak(logp: Callable[[np.ndarray], np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where logp(e) + log N(e) is highest in each row, and the curvature that logp adds there."""

    def height(e: np.ndarray) -> np.ndarray:
        """The log of the integrand, up to a constant."""
        return np.nan_to_num(logp(e) - e**2 / 2, nan=-np.inf, neginf=-np.inf)

    grid = np.tile(np.sinh(np.linspace(-7, 7, 71)), (count, 1))
    rows = np.arange(count)
    for _ in range(_ZOOMS):
        best = np.clip(height(grid).argmax(axis=1), 1, grid.shape[1] - 2)
        grid = np.linspace(grid[rows, best - 1], grid[rows, best + 1], 9, axis=1)
    peak = grid[:, 4:5]
    steps = 2.0 ** -np.arange(24)
    drops = height(peak) - (height(peak - steps) + height(peak + steps)) / 2
    # The widest step at which the integrand is still high; a kink has no curvature of its own.
    at = (drops < 1.5).argmax(axis=1)
    curvature = np.nan_to_num(2 * drops[rows, at] / steps[at] ** 2, posinf=0)
    return peak, np.maximum(curvature - 1, 0)[:, None]


def logpdf(family: BaseFamily, rows: Rows, values: Values, sd: np.ndarray, seed: int) -> np.ndarray:
    """Log of the integral of p(y | eta + sd e) N(e), for each row and draw.

    Without a closed form, a few nodes give each draw an unbiased value. They shift evenly from
    draw to draw, so their error all but cancels in an average, and counts in its Monte Carlo error.
    """
    y = rows.response[:, None]
    eta = values[ETA]
    if (exact := log_density_over_effect(family, y, values, sd)) is not None:
        return exact
    centre = eta.mean(axis=1, keepdims=True)
    usual = typical({name: v for name, v in values.items() if name != ETA}) | {ETA: centre}
    reach = np.sqrt(((eta - centre) ** 2 + sd**2).mean(axis=1, keepdims=True))
    peak, curvature = _peak(lambda e: family.logpdf(y, shifted(usual, reach * e)), len(y))
    # Each draw's integrand, were the likelihood the Gaussian that has that peak and curvature.
    ratio = sd / reach
    width = (1 + curvature * ratio**2) ** -0.5
    middle = ratio * width**2 * (peak + curvature * (peak - (eta - centre) / reach))

    count = eta.shape[1]
    shift = (np.random.default_rng([seed, 7]).permutation(count) + 0.5) / count
    near, wide = ((np.arange(size)[:, None] + shift) / size for size in (_NEAR, _WIDE))
    nodes = [middle + width * t for t in (2 * near - 1) / np.sqrt(2 * near * (1 - near))]
    total = np.full_like(eta, -np.inf)
    for e in (*nodes, *special.ndtri(wide)):
        # The nodes' joint density: Student-t with two degrees of freedom, and the Gaussian.
        prior = standard_normal(e)
        squared = 2 + ((e - middle) / width) ** 2
        proposal = _NEAR / (width * squared * np.sqrt(squared)) + _WIDE * np.exp(prior)
        term = family.logpdf(y, shifted(values, sd * e)) + prior - np.log(proposal)
        total = np.logaddexp(total, np.where(np.isnan(term), -np.inf, term))
    return total
