"""The likelihood of rows in NumPy: its curvature, and its maximum."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesreg.data.moments import Moments, norms, r_factor
from bayesreg.data.rows import MU, Rows
from bayesreg.model import predictors
from bayesreg.model.families import BaseFamily, links
from bayesreg.model.families.base import Derivatives, Values
from bayesreg.model.families.prior_scales import typical_noise
from bayesreg.model.priors.block import HALF_LOG_2PI
from bayesreg.model.priors.layout import Layout
from bayesreg.numerics import newton

# A Gaussian prior as rows (matrix, target) of unit variance.
type Prior = tuple[np.ndarray, np.ndarray] | None
# Of a difference of gradients, in posterior sds.
_STEP = 1e-3


class Curvature(NamedTuple):
    """A log-likelihood, its gradient in theta, and J' (minus its Hessian) J. These add up."""

    value: float
    gradient: np.ndarray
    information: np.ndarray


def linked_derivatives(
    family: BaseFamily, layout: Layout, y: np.ndarray, values: Values
) -> Derivatives:
    """`BaseFamily.derivatives`, but in the predictor of each parameter that has a formula."""
    first, second = family.derivatives(y, values)
    for k, name in enumerate(family.parameters, 1):
        if layout.links.get(name, "identity") != "identity":
            slope, curvature = links.slopes(layout.links[name], values[name])
            second[k] = [entry * slope for entry in second[k]]
            for row in second[k:]:
                row[k] = row[k] * slope
            second[k][k] = second[k][k] + first[k] * curvature
            first[k] = first[k] * slope
    return first, second


def row_curvature(
    family: BaseFamily, layout: Layout, rows: Rows, theta: np.ndarray, basis: np.ndarray
) -> Curvature:
    """The log-likelihood of rows, its gradient, and its information along ``basis``.

    That is exact in an additive model. Otherwise it is from central differences of the gradient.
    """

    def at(point: np.ndarray, basis: np.ndarray) -> Curvature:
        """The curvature of the additive model that is tangent at ``point``."""
        tangent = predictors.tangent(layout, rows, point)
        return _additive_curvature(family, layout, tangent, point, basis)

    here = at(theta, basis)
    if layout.additive:
        return here
    steps = _STEP * basis.T
    none = basis[:, :0]
    change = [at(theta - step, none).gradient - at(theta + step, none).gradient for step in steps]
    information = change @ basis / (2 * _STEP)
    return here._replace(information=(information + information.T) / 2)


def _additive_curvature(
    family: BaseFamily, layout: Layout, rows: Rows, theta: np.ndarray, basis: np.ndarray
) -> Curvature:
    """`row_curvature` where every predictor is constant columns times coefficients."""
    names = (MU, *family.parameters)
    indices = [predictors.indices(layout, rows, name) for name in names]
    # Each predictor moves along few axes of its own, so a pair of them costs little for each row.
    own, axes = zip(*(_own_axes(basis[at]) for at in indices), strict=True)
    widths = [len(each) for each in axes]
    places = list(itertools.starmap(slice, itertools.pairwise(np.cumsum([0, *widths]).tolist())))
    value = 0.0
    gradient = np.zeros(len(theta))
    hessian = np.zeros((sum(widths), sum(widths)))
    for block in rows.blocks(max(4 * max(widths), 2 * len(names))):
        values = predictors.values(layout, block, theta)
        w = block.counts
        value += w @ family.logpdf(block.y, values)
        first, second = linked_derivatives(family, layout, block.response, values)
        # A scalar's design is a column of ones, and its slope along the axes one row for all.
        xs = [None if p in layout.scalars else predictors.dense(layout, block, p)[1] for p in names]
        along = [part if x is None else (part.T @ x.T).T for x, part in zip(xs, own, strict=True)]
        for k, x in enumerate(xs):
            gradient[indices[k]] += w @ first[k] if x is None else (w * first[k]) @ x
            for j in range(k + 1):
                hessian[places[k], places[j]] += _cross(along[k], w * second[k][j], along[j])
    for place in places:
        hessian[: place.start, place] = hessian[place, : place.start].T
    every = np.vstack(axes)
    return Curvature(value, gradient, -every.T @ hessian @ every)


def _own_axes(part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of a basis as a product L Q, where the rows of Q are orthonormal and few.

    So X L is as well conditioned as X times those rows, however correlated the columns of X are.
    """
    if 2 * len(part) > part.shape[1]:
        return part, np.eye(part.shape[1])
    q, r = np.linalg.qr(part.T)
    return r.T, q.T


def _cross(a: np.ndarray, weights: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The product a' diag(weights) b, where a single row of either stands for all."""
    if len(a) == 1:
        return a.T * (weights.sum() * b if len(b) == 1 else weights @ b)
    return (weights @ a)[:, None] * b if len(b) == 1 else (a.T * weights) @ b


def gaussian_values(moments: Moments, theta: np.ndarray) -> np.ndarray:
    """A linear model's log-likelihood under one or many theta, from the R factor alone."""
    r = moments.r
    width = len(moments.r) - 1
    sigma = theta[..., width:] if theta.shape[-1] > width else np.ones(1)
    residual = (r[:, -1] - theta[..., :width] @ r[:, :-1].T) / sigma
    constant = moments.n * (np.log(sigma[..., 0]) + HALF_LOG_2PI) + moments.log_sigma
    return -0.5 * np.vecdot(residual, residual) - constant


def gaussian_curvature(moments: Moments, theta: np.ndarray, basis: np.ndarray) -> Curvature:
    """`row_curvature` for a linear model, from the R factor of [X y] alone."""
    width = len(moments.r) - 1
    n = moments.n
    sigma = theta[width] if len(theta) > width else 1.0
    x = moments.r[:, :-1] / sigma
    residual = moments.r[:, -1] / sigma - x @ theta[:width]
    squares = residual @ residual
    along = x @ basis[:width]
    gradient = residual @ x
    information = along.T @ along
    if len(theta) > width:
        gradient = np.append(gradient, (squares - n) / sigma)
        half = 2 * residual @ along / sigma + (3 * squares - n) / (2 * sigma**2) * basis[width]
        information += np.outer(basis[width], half) + np.outer(half, basis[width])
    return Curvature(float(gaussian_values(moments, theta)), gradient, information)


class Guess(NamedTuple):
    """A starting point for (coefficients, family parameters), and a rough root covariance."""

    theta: np.ndarray
    basis: np.ndarray


def _least_squares(
    moments: Moments, target: np.ndarray, weight: float, prior: Prior = None
) -> Guess:
    """The coefficients that give the projected ``target``, under the rows of any ``prior``."""
    x = moments.r[:-1, :-1]
    width = len(target)
    if not width:
        return Guess(np.zeros(0), np.zeros((0, 0)))
    matrix, centre = prior or (np.zeros((0, width)), np.zeros(0))
    stacked = np.block([[weight * x, weight * target[:, None]], [matrix, centre[:, None]]])
    if len(moments.null):
        ridge = np.diag(norms(stacked[:, :-1]) / np.sqrt(100 * moments.n))
        stacked = np.vstack([stacked, np.column_stack([ridge, np.zeros(width)])])
    r = r_factor(stacked)
    return Guess(*(linalg.solve_triangular(r[:-1, :-1], b) for b in (r[:-1, -1], np.eye(width))))


def first_guess(family: BaseFamily, layout: Layout, moments: Moments, prior: Prior = None) -> Guess:
    """One least-squares step for the `Layout.head`; ``prior`` is that of the first formula."""
    target = moments.r[:-1, -1]
    noise = 1.0
    if family.additive:
        noise = typical_noise(moments) or 0.5 * (moments.sd[-1] or moments.rms[-1] or 1.0)
    else:
        target = family.level(moments) * moments.ones
    # A known noise has scaled the rows of r already.
    parts = [_least_squares(moments, target, 1.0 if family.known else 1 / noise, prior)]
    for name, inner in layout.inner.items():
        own = moments.auxiliary[name]
        parts.append(
            _least_squares(own, inner.centre * own.ones + own.r[:-1, -1], 1 / inner.spread)
        )
    for name, start in zip(family.parameters, family.start(noise), strict=True):
        if name in moments.auxiliary:
            own = moments.auxiliary[name]
            level = np.log(start) if layout.links[name] == "log" else 0.0
            parts.append(_least_squares(own, level * own.ones + own.r[:-1, -1], 1.0))
        else:
            size = links.slopes(layout.ranges[name], start)[0] / np.sqrt(moments.n + 1)
            parts.append(Guess(np.array([start]), np.array([[size]])))
    # Not SciPy's block_diag, which spends a second importing JAX wherever that is installed.
    basis = np.zeros((layout.head, layout.head))
    at = 0
    for part in parts:
        block = slice(at, at := at + len(part.theta))
        basis[block, block] = part.basis
    return Guess(np.concatenate([part.theta for part in parts]), basis)


def maximise(
    curvature: Callable[[np.ndarray, np.ndarray], Curvature], guess: Guess, layout: Layout
) -> newton.Mode:
    """Maximise a likelihood over `Layout.unbounded` theta."""

    def objective(u: np.ndarray, basis: np.ndarray) -> newton.Local:
        """The log-likelihood and its derivatives at ``u``, by the chain rule from theta."""
        theta, slope, second = layout.bounded(u)
        data = curvature(theta, slope[:, None] * basis)
        chained = (basis.T * (data.gradient * second)) @ basis if layout.scalars else 0.0
        return newton.Local(data.value, (data.gradient * slope) @ basis, data.information - chained)

    start = layout.unbounded(guess.theta)
    basis = guess.basis / layout.bounded(start)[1][:, None]
    return newton.maximise(objective, start, basis, tolerance=1e-12)
