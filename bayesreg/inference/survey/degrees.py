"""Degrees of freedom for each estimate, and the widening that they call for.

A sandwich variance is a sum over units. If a few units make up most of it, it is noisy, and an
interval needs Student's quantile on few degrees of freedom (Bell and McCaffrey, 2002).
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.data.survey import Sampled
from bayesreg.inference.survey.noise import Noise, ratio
from bayesreg.inference.survey.scores import mapped
from bayesreg.model import levels


def student_factor(degrees: Any) -> Any:
    """The factor on a variance that makes a Gaussian's 90% interval as wide as Student's."""
    return (special.stdtrit(degrees, 0.95) / special.ndtri(0.95)) ** 2


def unit_variances(
    noise: Noise, weights: np.ndarray, units: Sampled, loadings: np.ndarray
) -> np.ndarray:
    """Units by estimates: what each unit is expected to add to the variance of each estimate.

    ``loadings`` is rows by estimates: how much a row's weighted score moves each.
    """
    rows = noise.dispersion * weights**2 * noise.information / units.repeats
    if units.cluster is None:
        return rows[:, None] * loadings**2
    shifts = levels.spread_out((weights * noise.information)[:, None], units.cluster).T @ loadings
    within = levels.spread_out(rows[:, None], units.cluster).T @ loadings**2
    return within + noise.cluster_variance * shifts**2


def satterthwaite(variances: np.ndarray, units: Sampled, leverage: Any) -> np.ndarray:
    """The degrees of freedom of each column of `unit_variances`.

    Each stratum's mean takes up one of its units, and the fit takes up the share ``leverage`` of
    those that are left.
    """
    stratum, repeats = units.per_unit()
    lost = (units.sizes / np.maximum(units.sizes - 1, 1))[stratum] / repeats
    degrees = ratio(variances.sum(axis=0) ** 2, lost @ variances**2, np.inf) * np.maximum(
        1 - leverage, 1e-3
    )
    return np.clip(degrees, 1, units.degrees)


def widened(
    covariance: np.ndarray, directions: np.ndarray, factors: np.ndarray, slack: np.ndarray
) -> np.ndarray:
    """A covariance whose variance along each column of ``directions`` has grown by its factor.

    One covariance has to serve every contrast of the draws, so the factors cannot all be met.
    This is the ridge fit to them that departs least from one common factor: ``slack`` is each
    direction's ridge. No variance shrinks.
    """
    root = mapped(covariance, np.sqrt)
    axes = root @ directions
    axes = ratio(axes, np.linalg.norm(axes, axis=0))
    common, kernel = factors.min(), (axes.T @ axes) ** 2
    loads = np.linalg.solve(kernel + np.diag(slack * factors**2), factors - common)
    growth = common * np.eye(len(root)) + (axes * loads) @ axes.T
    return root @ mapped(growth, lambda values: np.maximum(values, 1)) @ root
