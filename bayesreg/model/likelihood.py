"""The likelihood of rows in NumPy: its curvature, and its maximum."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesreg.base import newton
from bayesreg.data.moments import Moments, norms, r_factor
from bayesreg.data.rows import Rows
from bayesreg.model.families import Likelihood
from bayesreg.model.priors.block import HALF_LOG_2PI


class Curvature(NamedTuple):
    """A log-likelihood, its gradient in theta, and J' (minus its Hessian) J. These add up."""

    value: float
    gradient: np.ndarray
    information: np.ndarray


def row_curvature(
    family: Likelihood, rows: Rows, theta: np.ndarray, basis: np.ndarray
) -> Curvature:
    """Exact curvature at ``theta`` = (coefficients, family parameters), along ``basis``."""
    width, size = rows.x.shape[1], basis.shape[1]
    aux, tail = dict(zip(family.parameters, theta[width:], strict=True)), basis[width:]
    value, gradient, hessian = 0.0, np.zeros(len(theta)), np.zeros((size, size))
    for block in rows.blocks(4 * size):
        eta, w = block.x @ theta[:width], block.counts
        eta += 0.0 if block.offset is None else block.offset
        value += w @ family.logpdf(block.y, eta, aux, block.given)
        first, second = family.derivatives(block.y, eta, aux, block.given)
        along = block.x @ basis[:width]
        gradient[:width] += (w * first[0]) @ block.x
        hessian += (along.T * (w * second[0][0])) @ along
        for k in range(len(aux)):
            gradient[width + k] += w @ first[k + 1]
            others = (w * second[k + 1][0]) @ along + (w @ second[k + 1][k + 1]) / 2 * tail[k]
            others += sum((w @ second[k + 1][j + 1]) * tail[j] for j in range(k))
            hessian += np.outer(tail[k], others) + np.outer(others, tail[k])
    return Curvature(value, gradient, -hessian)


def gaussian_curvature(moments: Moments, theta: np.ndarray, basis: np.ndarray) -> Curvature:
    """The same for a linear model, from the R factor alone."""
    width, n = len(moments.r) - 1, moments.n
    sigma = theta[width] if len(theta) > width else 1.0
    x = moments.r[:, :-1] / sigma
    residual = moments.r[:, -1] / sigma - x @ theta[:width]
    squares, along = residual @ residual, x @ basis[:width]
    value = -0.5 * squares - n * (np.log(sigma) + HALF_LOG_2PI) - moments.log_sigma
    gradient, information = residual @ x, along.T @ along
    if len(theta) > width:
        gradient = np.append(gradient, (squares - n) / sigma)
        half = 2 * residual @ along / sigma + (3 * squares - n) / (2 * sigma**2) * basis[width]
        information += np.outer(basis[width], half) + np.outer(half, basis[width])
    return Curvature(value, gradient, information)


class Guess(NamedTuple):
    """A starting point for (coefficients, family parameters), and a rough root covariance."""

    theta: np.ndarray
    basis: np.ndarray


def first_guess(
    family: Likelihood, moments: Moments, prior: tuple[np.ndarray, np.ndarray] | None = None
) -> Guess:
    """One least-squares step, with the Gaussian rows (matrix, target) of any ``prior``."""
    x, width, mean = moments.r[:-1, :-1], len(moments.r) - 1, moments.mean[-1]
    target, noise = moments.r[:-1, -1], 1.0
    if family.link == "identity":
        spare = moments.n - moments.rank
        noise = moments.least_squares[1] / np.sqrt(spare) if spare > 0 else 0.0
        noise = noise or 0.5 * (moments.sd[-1] or moments.rms[-1] or 1.0)
    else:
        level = np.log(max(mean * moments.n, 0.5)) - moments.exposure if family.link == "log" else 0
        # X'1 is known, so the projection of a constant needs no further pass.
        ones = np.linalg.lstsq((x / norms(x)).T, moments.n * moments.mean[:-1] / norms(x))[0]
        target = level * ones
    weight = 1.0 if family.given == "sigma" else 1 / noise
    matrix, centre = prior or (np.zeros((0, width)), np.zeros(0))
    stacked = np.block([[weight * x, weight * target[:, None]], [matrix, centre[:, None]]])
    if len(moments.null):
        ridge = np.diag(norms(stacked[:, :-1]) / np.sqrt(100 * moments.n))
        stacked = np.vstack([stacked, np.column_stack([ridge, np.zeros(width)])])
    r = r_factor(stacked)
    root = linalg.solve_triangular(r[:-1, :-1], np.eye(width))
    aux = np.array(family.start(noise))
    steps = np.diag(aux / np.sqrt(moments.n + 1))
    coef = linalg.solve_triangular(r[:-1, :-1], r[:-1, -1])
    # Not SciPy's block_diag, which spends a second importing JAX wherever that is installed.
    corner = np.zeros((len(coef), len(aux)))
    return Guess(np.concatenate([coef, aux]), np.block([[root, corner], [corner.T, steps]]))


def maximise(
    curvature: Callable[[np.ndarray, np.ndarray], Curvature], guess: Guess, width: int
) -> newton.Mode:
    """Maximise a likelihood over the coefficients and the logs of the other parameters."""

    def objective(u: np.ndarray, basis: np.ndarray) -> newton.Local:
        slope = np.concatenate([np.ones(width), np.exp(u[width:])])
        found = curvature(np.concatenate([u[:width], slope[width:]]), slope[:, None] * basis)
        gradient = found.gradient * slope
        bend = (basis[width:].T * gradient[width:]) @ basis[width:]
        return newton.Local(found.value, gradient @ basis, found.information - bend)

    start, basis = guess.theta.copy(), guess.basis.copy()
    basis[width:] /= start[width:, None]
    start[width:] = np.log(start[width:])
    return newton.maximise(objective, start, basis, tolerance=1e-12)
