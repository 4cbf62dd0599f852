"""Degrees of freedom for each estimate, and the widening that they call for.

A sandwich variance is a sum over units. If a few units make up most of it, it is noisy, and an
interval needs Student's quantile on few degrees of freedom (Bell and McCaffrey, 2002).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg, special

from bayesreg.data.survey import SampledUnits
from bayesreg.inference.survey.noise import Noise, ratio_or
from bayesreg.inference.survey.scores import (
    CELLS,
    Linearisation,
    bessel_factor,
    dense,
    group_sums,
    matrix_function,
    row_blocks,
    variances_of,
)

_MOST_PREDICTIONS = 48
# The ridges of `widened`: coefficients get their degrees of freedom almost exactly.
_COEFFICIENT_SLACK = 0.005
_PREDICTION_SLACK = 0.2
_NEGLIGIBLE = 0.003
_OUTLIERS = 2
_LEAST_KEPT = 0.3
# Past this leverage a residual says too little to be scaled up any further.
MOST_LEVERAGE = 0.75


def student_factor(degrees: Any) -> Any:
    """The factor on a variance that makes a Gaussian's 90% interval as wide as Student's."""
    return (special.stdtrit(degrees, 0.95) / special.ndtri(0.95)) ** 2


def unit_variances(
    noise: Noise, weights: np.ndarray, units: SampledUnits, loadings: np.ndarray
) -> np.ndarray:
    """What each sampled unit is expected to add to each estimate's variance: (units, estimates).

    ``loadings`` is rows by estimates: how much a row's weighted score moves each.
    """
    rows = noise.dispersion * weights**2 * noise.information / units.repeats
    if units.cluster is None:
        return rows[:, None] * loadings**2
    shifts = group_sums(weights * noise.information, units.cluster) @ loadings
    within = group_sums(rows, units.cluster) @ loadings**2
    return within + noise.cluster_variance * shifts**2


def satterthwaite(
    variances: np.ndarray, curvatures: np.ndarray, units: SampledUnits, leverage: Any
) -> np.ndarray:
    """Each estimate's degrees of freedom. The first two arguments are (units, estimates).

    With a_c a unit's share of the variance, Satterthwaite's value is 1 / sum(a_c^2). Here it is
    1 / sum(a_c h_c), with h_c the unit's share of the curvature. The two agree if the weights are
    inverse variances. Under a survey's weights the first is too cautious, since a heavy unit's
    error raises the estimated variance just when it moves the estimate.

    Each stratum's mean takes up one of its units, and the fit takes up the share ``leverage`` of
    those that are left.
    """
    stratum, repeats = units.per_unit()
    lost = bessel_factor(units.sizes)[stratum] / repeats
    curvatures = np.maximum(curvatures, 0)
    totals = variances.sum(axis=0) * curvatures.sum(axis=0)
    degrees = ratio_or(totals, lost @ (variances * curvatures), units.degrees)
    return np.clip(degrees * (1 - leverage), 1, units.degrees)


def _expected(
    fit: Linearisation, steps: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield each sampled unit's expected share of each estimate's variance and curvature.

    Each column of ``steps`` defines an estimate, as a direction in the fit's coordinates. They come
    in batches: a slice of the estimates, and two (units, estimates) arrays.
    """
    adder = group_sums(fit.weights, fit.units.codes)
    for at in row_blocks(steps.shape[1], fit.scores.size):
        pairs = list(zip(fit.noises, fit.moves(steps[:, at]), strict=True))
        variances: Any = sum(unit_variances(own, fit.weights, fit.units, m) for own, m in pairs)
        yield at, variances, adder @ sum(own.information[:, None] * m**2 for own, m in pairs)


def of_clusters(fit: Linearisation, steps: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    """Each estimate's Satterthwaite degrees of freedom in a sample of clusters.

    An estimate's error is the gradient times one column of ``steps``.
    """
    parts = _expected(fit, steps)
    return np.concatenate([satterthwaite(v, c, fit.units, leverage[at]) for at, v, c in parts])


def _winsorised(curvatures: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """Factors, as (rows, estimates), that cap the two largest curvatures at the third.

    They are 1 if those rows hold nearly all of the curvature, and so are no outliers.
    """
    each = curvatures / repeats[:, None]
    written_out = np.repeat(each, repeats.clip(max=_OUTLIERS + 1).astype(int), axis=0)
    rank = max(len(written_out) - _OUTLIERS - 1, 0)
    factors = np.minimum(ratio_or(np.partition(written_out, rank, axis=0)[rank], each, 1.0), 1)
    outlying = (factors * curvatures).sum(axis=0) > _LEAST_KEPT * curvatures.sum(axis=0)
    return np.where(outlying, factors, 1.0)


def of_rows(
    fit: Linearisation, steps: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each estimate's degrees of freedom without clusters, and the share of variance fitted away.

    The rows that inform an estimate most are `_winsorised`. So a subgroup of few rows has few
    degrees of freedom, while an outlying value of a predictor among many rows leaves the standard
    error near the one that survey software reports.
    """
    units = fit.units
    leverage: Any = sum(
        fit.weights / units.repeats * own.information * variances_of(x, covariance[part, part])
        for own, x, part in zip(fit.noises, fit.designs, fit.parts, strict=True)
    )
    degrees, lacking = np.zeros((2, steps.shape[1]))
    if (most := leverage.max()) < _NEGLIGIBLE:  # No row has a larger share of any estimate.
        return degrees + min(1 / most, units.degrees), lacking
    for at, variances, curvatures in _expected(fit, steps):
        kept = _winsorised(curvatures, units.repeats)
        variances = kept * variances
        curvatures = kept * curvatures
        absorbed = leverage @ (curvatures * kept)
        lacking[at] = np.minimum(ratio_or(absorbed, curvatures.sum(axis=0)), MOST_LEVERAGE)
        degrees[at] = satterthwaite(variances, curvatures, units, lacking[at])
    return degrees, lacking


def probes(fit: Linearisation, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The combinations of the fixed parameters whose degrees of freedom are matched, as rows.

    They are the parameters themselves, the mean prediction, and the predictions of some units. The
    units are picked in proportion to their leverage, so that a small subgroup has its share. Also
    returns the ridge of each, for `widened`.
    """
    fixed = ~fit.is_effect
    weights = fit.weights * fit.noises[0].information
    own = np.flatnonzero(fixed[fit.parts[0]])
    x = fit.designs[0][:, own]
    total = np.bincount(fit.units.codes, weights)
    sums = group_sums(weights, fit.units.codes) @ x
    leverage = ratio_or(variances_of(sums, covariance[np.ix_(own, own)]), total)
    order = np.argsort(ratio_or(leverage, total), kind="stable")
    count = int(np.clip(CELLS // len(weights), 4, _MOST_PREDICTIONS))
    marks = (np.arange(count) + 0.5) / count * leverage.sum()
    picked = order[np.searchsorted(np.cumsum(leverage[order]), marks).clip(max=len(order) - 1)]
    parameters = linalg.solve_triangular(fit.r, np.eye(len(fixed)))[np.ix_(fixed, fixed)]
    # The first predictor's coefficients come first, and the other columns are zero.
    predictions = np.vstack([weights @ x, dense(sums[picked])]) @ np.eye(len(own), len(parameters))
    slack = np.repeat([_COEFFICIENT_SLACK, _PREDICTION_SLACK], [len(parameters) + 1, count])
    return np.vstack([parameters, predictions]), slack


def widened(
    covariance: np.ndarray, directions: np.ndarray, factors: np.ndarray, slack: np.ndarray
) -> np.ndarray:
    """A covariance whose variance along each column of ``directions`` has grown by its factor.

    One covariance has to serve every contrast of the draws, so the factors cannot all be met.
    This is the ridge fit to them that departs least from one common factor: ``slack`` is each
    direction's ridge. No variance shrinks.
    """
    root = matrix_function(covariance, np.sqrt)
    axes = root @ directions
    axes = ratio_or(axes, np.linalg.norm(axes, axis=0))
    common = factors.min()
    kernel = (axes.T @ axes) ** 2
    loads = np.linalg.solve(kernel + np.diag(slack * factors**2), factors - common)
    growth = common * np.eye(len(root)) + (axes * loads) @ axes.T
    return root @ matrix_function(growth, lambda values: np.maximum(values, 1)) @ root
