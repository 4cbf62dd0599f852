"""Group terms in a survey: the weight of each level, and the sds that the design implies.

The fit used weights that were rescaled within each level, which leaves out how the levels differ
in weight. Each level therefore counts by the mean weight of its rows in what the term's
distribution is centred on, and in its sds, as in the multilevel pseudo-likelihood of Rabe-Hesketh
and Skrondal (2006).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesreg.data.rows import Columns
from bayesreg.data.survey import SampledUnits
from bayesreg.inference.survey.degrees import student_factor
from bayesreg.inference.survey.noise import Noise, cross_codes, ratio_or
from bayesreg.inference.survey.scores import Linearisation, bessel_factor, group_sums, positive_part
from bayesreg.model.priors.group_effects import GroupEffectsPrior, sds_and_correlations
from bayesreg.model.spec import Spec

# The pooled working model counts as this many degrees of freedom of a level's own residuals.
_POOLED_DEGREES = 10
_GRID = 400
_NOISE_NODES = 9


class Term(NamedTuple):
    """A group term in a survey; ``at`` has its effects' positions in z, as (effects, levels).

    ``weights`` are those of the levels, and average 1.
    """

    block: GroupEffectsPrior
    rows: Columns
    at: np.ndarray
    weights: np.ndarray
    noise: Noise

    def blocks_of(self, matrix: np.ndarray) -> np.ndarray:
        """Each level's diagonal block of a parameter matrix, as (levels, effects, effects)."""
        return matrix[self.at.T[:, :, None], self.at.T[:, None, :]]

    def trust(self, units: SampledUnits, weights: np.ndarray) -> np.ndarray:
        """The weight, from 0 to 1, of each level's own residuals against the pooled noise model."""
        cell, level = cross_codes(self.rows.codes, units.codes)
        repeats = units.per_unit()[1][units.codes]
        sizes = np.bincount(cell, weights * self.noise.information)
        squares = sizes * np.bincount(cell, weights * self.noise.information / repeats)
        degrees = ratio_or(np.bincount(level, sizes) ** 2, np.bincount(level, squares), 1.0) - 1
        return np.maximum(degrees, 0) / (degrees + _POOLED_DEGREES)


def terms_of(fit: Linearisation) -> Iterator[Term]:
    """A `Term` for each group term, whose levels are weighted by their mean survey weights."""
    for block, rows in zip(fit.spec.group_priors, fit.spec.training.groups, strict=True):
        at = fit.positions(block.effect_indices).reshape(len(block.effects), -1)
        means = np.bincount(rows.codes, fit.weights) / np.bincount(rows.codes, fit.units.repeats)
        noise = fit.noises[fit.names.index(block.parameter)]
        yield Term(block, rows, at, means / means.mean(), noise)


def within_levels(fit: Linearisation, curvature: np.ndarray) -> np.ndarray:
    """Directions that move one fixed parameter while the group effects absorb what they can.

    Returns (all parameters, fixed parameters). What is left of a fixed column is its contrasts
    within the levels.
    """
    effects = fit.is_effect
    own = np.ix_(fit.is_effect, fit.is_effect)
    # Crossed terms can stand in for each other, and a trace of their priors decides which does.
    ridge = 1e-6 * min(np.trace(curvature[own]) / np.trace(fit.prior[own]), 1.0)
    regular = curvature[own] + ridge * fit.prior[own]
    basis = np.eye(len(effects))[:, ~effects]
    basis[effects] = -np.linalg.solve(regular, curvature[np.ix_(effects, ~effects)])
    return basis


def shared_by_clusters(terms: list[Term], units: SampledUnits, gradients: np.ndarray) -> Any:
    """What levels that share a cluster add to the covariance of the sum of ``gradients``.

    ``gradients`` is z by fixed parameters. The prior takes levels to be independent, which those in
    one cluster, such as the households of a village, are not.
    """
    if units.cluster is None:
        return 0.0
    totals = np.zeros((units.cluster.max() + 1, gradients.shape[1]))
    squares = 0.0
    for term in terms:
        cluster = cross_codes(units.cluster, term.rows.codes)[1]
        if len(cluster) > len(term.weights):
            continue  # Its levels span clusters.
        if len(term.weights) == len(totals):
            return 0.0  # This term is the clusters, so the model allows for them.
        cluster[term.rows.codes] = units.cluster
        own = gradients[term.at].sum(axis=0)
        np.add.at(totals, cluster, own)
        squares += own.T @ own
    stratum = units.per_unit()[0]
    sizes = units.sizes
    totals *= np.sqrt(bessel_factor(sizes))[stratum, None]
    sums = group_sums(((sizes > 1) / np.sqrt(sizes))[stratum], stratum) @ totals
    between = totals.T @ totals - sums.T @ sums
    return positive_part(student_factor(units.degrees) * between - squares)


def _restricted_likelihood(
    sds: np.ndarray, estimates: np.ndarray, noise: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The weighted REML log-likelihood of each group sd in ``sds``.

    The ``estimates`` of the levels' effects have the variances ``noise``, and an unknown mean.
    """
    variances = sds[:, None] ** 2 + noise
    precision = weights / variances
    total = precision.sum(axis=1)
    residuals = estimates - (precision @ estimates / total)[:, None]
    return -(np.log(variances) @ weights + np.vecdot(precision, residuals**2) + np.log(total)) / 2


def _normal_scores(log_density: np.ndarray) -> np.ndarray:
    """The normal score of each grid point under a log density, accurate in both tails."""
    log_density = log_density - special.logsumexp(log_density)

    def tail(logs: np.ndarray) -> np.ndarray:
        """The log mass before each point, with half of its own."""
        before = np.append(-np.inf, np.logaddexp.accumulate(logs)[:-1])
        return np.minimum(np.logaddexp(before, logs - np.log(2)), 0)

    below = tail(log_density)
    above = tail(log_density[::-1])[::-1]
    return np.where(below < above, special.ndtri_exp(below), -special.ndtri_exp(above))


def _decorrelating(term: Term, information: np.ndarray) -> np.ndarray:
    """The matrix that takes a level's effects to those of centred columns.

    It is the identity unless the effects are correlated and include an intercept.
    """
    forward = np.eye(len(term.at))
    values = term.rows.values
    if len(term.block.correlations) and (values[:, 0] == 1).all():
        forward[0] = information @ values / information.sum()
    return forward


def _with_sds(
    term: Term, theta: np.ndarray, forward: np.ndarray, k: int, sds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The draws with the sd of centred effect k set to ``sds``, and centring's log Jacobian."""
    block = term.block
    theta = theta.copy()
    factor = forward @ block.covariance_factor(theta)
    factor[:, k] *= (sds / np.linalg.norm(factor[:, k], axis=1))[:, None]
    lengths, correlations = sds_and_correlations(np.linalg.inv(forward) @ factor)
    theta[:, block.sds] = lengths
    theta[:, block.correlations] = correlations[:, : len(block.correlations)]
    return theta, len(forward) * np.log(np.linalg.norm(factor, axis=2) / lengths).sum(axis=1)


def with_design_based_sds(
    spec: Spec,
    term: Term,
    theta: np.ndarray,
    effects: np.ndarray,
    precision: np.ndarray,
    excess: np.ndarray,
) -> np.ndarray:
    """The draws, with each sd of a term moved to the same quantile of its design-based posterior.

    Each level gives a Gaussian estimate of its effect. The posterior of the sd is worked out twice
    from those: with the noise that the fit assumed, and with the true noise and the levels'
    weights. The draws are mapped from the first to the second, so they stay put if the design
    changes nothing. ``effects`` is the mean of z given typical sds, ``precision`` is H + P, and
    ``excess`` is J - H.
    """
    block = term.block
    counts = spec.training.counts
    forward = _decorrelating(term, counts * term.noise.information)
    influence = forward @ np.linalg.inv(term.blocks_of(precision))
    posterior = np.diagonal(influence @ forward.T, axis1=1, axis2=2).T
    extra = np.vecdot(influence @ term.blocks_of(excess), influence).T
    typical = np.linalg.norm(forward @ block.covariance_factor(theta).mean(axis=0), axis=1) ** 2
    means = forward @ effects[term.at]
    factors = np.ones(1)
    if degrees := term.noise.degrees:  # The noise of a cluster is itself an estimate.
        factors = degrees / special.chdtri(degrees, (np.arange(_NOISE_NODES) + 0.5) / _NOISE_NODES)
    for k, variance in enumerate(typical):
        reliability = 1 - posterior[k] / variance
        if (seen := reliability > 1e-9).sum() < 3:
            continue
        reliability = reliability[seen]
        weights = term.weights[seen]
        estimates = means[k, seen] / reliability
        assumed = posterior[k, seen] / reliability
        true = np.maximum(assumed + extra[k, seen] / reliability**2, assumed / 100)
        draws = np.linalg.norm(forward[k] @ block.covariance_factor(theta), axis=1)
        grid = np.geomspace(draws.min() / 10, draws.max() * 10, _GRID)
        # A middling draw, since the medians of several correlations need not be a valid matrix.
        middle = theta[np.argsort(draws)[len(draws) // 2]]
        points, jacobian = _with_sds(term, np.tile(middle, (_GRID, 1)), forward, k, grid)
        with np.errstate(all="ignore"):
            logs = spec.log_prior(points)[:, np.concatenate([block.sds, block.correlations])]
        prior = logs.sum(axis=1) + jacobian + np.log(grid)
        grid = grid[np.isfinite(prior)]
        prior = prior[np.isfinite(prior)]
        before = _restricted_likelihood(grid, estimates, assumed, np.ones(len(weights)))
        weights = weights * weights.sum() / (weights @ weights)
        each = [_restricted_likelihood(grid, estimates, true * f, weights) for f in factors]
        scores = np.interp(np.log(draws), np.log(grid), _normal_scores(prior + before))
        after = _normal_scores(prior + special.logsumexp(each, axis=0))
        sds = np.exp(np.interp(scores, after, np.log(grid)))
        theta = _with_sds(term, theta, forward, k, sds)[0]
    return theta
