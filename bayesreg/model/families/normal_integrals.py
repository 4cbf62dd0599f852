"""Expectations over normal noise in linear predictors, as group effects add it.

Within one posterior draw, the group terms of a formula add Normal(0, sd) to a row's predictor,
however many and however correlated they are: sd^2 is the sum of z' Sigma z over the terms. So each
formula adds one dimension to the integral

    E[f(eta_1 + sd_1 e_1, ..., eta_d + sd_d e_d)],  with independent standard normal e_j.

It is found in closed form, by Gauss-Hermite quadrature, or in many dimensions from scrambled Sobol
points. An ``sd`` is rows by draws, or has one row if all rows share it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import pairwise, product
from typing import Any

import numpy as np
from scipy import special

from bayesreg.base.errors import BayesRegError
from bayesreg.model.families import links

# Sizes of Gauss-Hermite rules. With 3 + 5 sd^2 nodes, a logistic curve's error is about 1e-5.
_SIZES = np.array([4, 8, 14, 24, 72, 216, 648, 1944])
# Nodes along each axis for a function of unknown shape, by the number of dimensions.
_NODES_PER_AXIS = {1: 24, 2: 10, 3: 6}
# For a curve: the rules that are tried, the error allowed in posterior sds, and the most nodes.
_CURVE_SIZES = (2, 5, 11, 24, 72, 216, 648, 1944)
_CURVE_TOLERANCE = 2e-3
_MOST_NODES = 3000
# Nodes further out than this many sds are left out; they hold 4e-8 of the mass.
FAR = 5.5
# Sobol points, each also used with its sign reversed: the fewest in an average, the most that one
# row gets, and the number in all. The error of a softmax is then about 3e-4.
_POINTS = 1024
_MOST_POINTS = 64
_ALL_POINTS = 8192

# An array for the linear predictor of each of some parameters: an sd, or a shift that is added.
type ByPredictor = Mapping[str, np.ndarray]
# For rows that are only to be averaged: their positions, and the largest share that one has.
type Shares = tuple[np.ndarray, float] | None


@cache
def _hermite_rule(size: int, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """The nodes within ``reach`` of zero, and their weights, of a rule for the standard normal."""
    nodes, weights = special.roots_hermitenorm(size)
    kept = np.abs(nodes) <= reach
    return nodes[kept], weights[kept] / weights[kept].sum()


def by_smallest_rule(
    width: np.ndarray, integral: Callable[..., np.ndarray], growing: bool = False
) -> np.ndarray:
    """Integrate each draw with the smallest Gauss-Hermite rule that is accurate for it.

    ``integral(draws, nodes, weights)`` applies one rule to the draws at those positions. ``width``
    is the sd, in units over which the integrand curves as much as a logistic function does. An
    integrand that is ``growing`` exponentially has its mass that many sds above the centre.
    """
    widest = width.max(axis=0)
    sizes = _SIZES[np.searchsorted(_SIZES[:-1], 3 + 5 * widest**2)]
    result: Any = None
    for size in np.unique(sizes).tolist():
        at = np.flatnonzero(sizes == size)
        part = integral(at, *_hermite_rule(size, FAR + growing * np.sqrt((size - 3) / 5)))
        if result is None:
            result = np.empty((*part.shape[:-1], len(sizes)))
        result[..., at] = part
    return result


def inverse_link_mean(link: str, eta: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """E[inverse link(eta + sd e)] for a standard normal e, as rows by draws."""

    def of_logit(at: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """One rule's value for the draws ``at``, under the logit link."""
        # Opposite nodes pair up, so that no node costs an exponential for each row:
        # expit(eta + a) + expit(eta - a) = 1 + sinh(eta) / (cosh(eta) + cosh(a)).
        odds = np.exp(np.clip(eta.take(at, axis=-1), -700, 700))
        own = sd.take(at, axis=-1)
        cosh = odds + 1 / odds  # Twice over, as are the other two.
        total = np.zeros_like(odds)
        work = np.empty_like(odds)
        for node, weight in zip(nodes[nodes > 0], weights[nodes > 0], strict=True):
            np.add(cosh, 2 * np.cosh(own * node), out=work)
            total += np.divide(weight, work, out=work)
        return np.clip(0.5 + (2 * odds - cosh) * total, 0, 1)

    def of_cloglog(at: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> Any:
        """One rule's value for the draws ``at``, under the complementary log-log link."""
        centre = eta[..., at]
        own = sd[..., at]
        pairs = zip(nodes, weights, strict=True)
        return sum(weight * links.inverse(link, centre + own * node) for node, weight in pairs)

    if link == "logit":
        return by_smallest_rule(sd, of_logit)
    if link == "cloglog":
        return by_smallest_rule(2 * sd, of_cloglog)
    if link == "probit":
        return special.ndtr(eta / np.sqrt(1 + sd**2))
    return links.inverse(link, eta + sd**2 / 2 if link == "log" else eta)


def shifts_at(sds: ByPredictor, point: Iterable[Any]) -> ByPredictor:
    """What each predictor gains at one point of the standard normal space."""
    return {name: sd * node for (name, sd), node in zip(sds.items(), point, strict=True)}


@cache
def _sobol_sets(dimensions: int, size: int) -> np.ndarray:
    """Sets by ``size`` by dimensions: standard normal points, even within a set and over all."""
    from scipy.stats import qmc

    points = special.ndtri(qmc.Sobol(dimensions, rng=0).random(_ALL_POINTS) + 2.0**-31)
    sets = points.reshape(-1, size, dimensions)
    # A set that must serve alone gets the exact variance.
    return sets / np.sqrt((sets**2).mean(axis=1, keepdims=True)) if size == _MOST_POINTS else sets


def by_sobol(function: Callable[[ByPredictor], Any], sds: ByPredictor, shares: Shares) -> Any:
    """E[function(shifts)] for normal shifts with these sds, from Sobol points.

    Rows that have ``shares`` divide the points among themselves, so that only their average is
    accurate.
    """
    positions, largest = shares or (np.zeros(1, dtype=int), 1.0)
    size = int(np.clip(2 ** np.ceil(np.log2(_POINTS * largest)), 1, _MOST_POINTS))
    sets = _sobol_sets(len(sds), size)
    points = sets[positions % len(sets)].transpose(1, 2, 0)[..., None]
    return sum(function(shifts_at(sds, point)) for point in (*points, *-points)) / (2 * size)


def expectation(function: Callable[[ByPredictor], Any], sds: ByPredictor, shares: Shares) -> Any:
    """E[function(shifts)] for normal shifts with these sds, and a function of any shape.

    Up to three dimensions take a product of Gauss-Hermite rules, and more go `by_sobol`.
    """
    if len(sds) not in _NODES_PER_AXIS:
        return by_sobol(function, sds, shares)
    return _by_product(function, sds, [_NODES_PER_AXIS[len(sds)]] * len(sds))


def _by_product(function: Callable[[ByPredictor], Any], sds: ByPredictor, sizes: list[int]) -> Any:
    """E[function(shifts)] by a product of Gauss-Hermite rules, with these sizes along the axes."""
    total = 0.0
    for pairs in product(*(zip(*_hermite_rule(size, FAR), strict=True) for size in sizes)):
        point, weights = zip(*pairs, strict=True)
        total += np.prod(weights) * function(shifts_at(sds, point))
    return total


def _enough_nodes(function: Callable[[ByPredictor], Any], sds: ByPredictor, name: str) -> int:
    """The smallest rule along one axis that a larger one does not improve, in 95% of the draws."""

    def integral(size: int) -> np.ndarray:
        """The expectation along that axis alone, with the other shifts at zero."""
        return _by_product(function, sds, [size if other == name else 1 for other in sds])

    coarse = integral(_CURVE_SIZES[0])
    for size, larger in pairwise(_CURVE_SIZES):
        fine = integral(larger)
        low, high = np.quantile(fine, [0.16, 0.84], axis=-1)
        posterior_sd = (high - low) / 2 + 1e-3 * np.abs([low, high]).max() + 1e-300
        error = (np.quantile(np.abs(fine - coarse), 0.95, axis=-1) / posterior_sd).max()
        if error < _CURVE_TOLERANCE:
            return larger if len(sds) == 1 else size  # A lone axis can afford the margin.
        coarse = fine
    if error < 10 * _CURVE_TOLERANCE:  # At a kink, the rules converge slowly.
        return larger
    raise BayesRegError(
        f"The curve has no average over the groups: in some that {name}'s sd allows, it divides by "
        f"zero or is too steep to integrate. Keep {name} in range with links={{{name!r}: 'log'}}, "
        f"or ask about the groups in the table with groups=True."
    )


def curve_expectation(
    function: Callable[[ByPredictor], Any], sds: ByPredictor, shares: Shares
) -> Any:
    """`expectation` for a nonlinear formula, with as many nodes along each axis as it needs.

    A curve can be straight in one parameter, and turn within a fraction of another's sd.
    """
    sizes = [_enough_nodes(function, sds, name) for name in sds]
    if np.prod([len(_hermite_rule(size, FAR)[0]) for size in sizes]) > _MOST_NODES:
        return by_sobol(function, sds, shares)
    return _by_product(function, sds, sizes)
