"""A mode and its curvature from gradients alone, where Newton's method would cost too much."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bayesreg.inference.modes.masses import Basin
from bayesreg.model.density import Density
from bayesreg.numerics.whitening import Whitening, inverse_root


def climb(density: Density, whitening: Whitening, iterations: int) -> np.ndarray:
    """The highest point that L-BFGS reaches in the coordinates of ``whitening``."""
    from scipy.optimize import minimize

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log density at whitened ``z``, and its gradient; huge if not finite."""
        point = density(whitening(z))
        if not np.isfinite(point.logp[0] + point.gradient.sum()):
            return 1e30, np.zeros_like(z)
        return -point.logp[0], -whitening.pull(point.gradient[0])

    options = {"maxiter": iterations, "gtol": 0.01, "ftol": 0}
    with np.errstate(all="ignore"):
        best = minimize(loss, 0 * whitening.centre, jac=True, method="L-BFGS-B", options=options)
    return whitening(best.x)


def at_mode(density: Density, rough: Whitening, iterations: int = 60, couple: bool = True) -> Basin:
    """Climb to the mode by L-BFGS, and refine the ``rough`` whitening by the curvature there.

    Only the coordinates that ``rough`` treats jointly are refined. With ``couple``, the others,
    such as group effects, are integrated out of that curvature.
    """
    centre = climb(density, rough, iterations)
    dense = rough.dense
    size = density.size
    top = density(centre)

    def curvature(z: np.ndarray) -> np.ndarray:
        """Minus the Hessian at the mode times each row of ``z``, by finite differences."""
        lengths = 1e4 * np.linalg.norm(z, axis=1, keepdims=True) + 1e-300
        moved = density(centre + rough.along(z) / lengths).gradient
        return rough.pull(top.gradient[0] - moved) * lengths

    units = rough.dense_axes
    with np.errstate(all="ignore"):
        products = curvature(units)
        if couple and len(dense) < size:
            rest = rough.diagonal > 0
            units += _solve(lambda z: curvature(z) * rest, -products * rest)
            products = curvature(units)
        reduced = units @ products.T
    columns = rough.columns
    if np.isfinite(reduced).all():
        columns = inverse_root(reduced, 1e-4) @ rough.along(units)
    whitening = Whitening(centre, rough.diagonal, dense, np.ascontiguousarray(columns))
    return Basin(density, whitening.pruned(), float(top.logp[0]))


def _solve(apply: Callable[[np.ndarray], np.ndarray], targets: np.ndarray) -> np.ndarray:
    """Solve A x = each row of ``targets`` by conjugate gradients; ``apply`` multiplies by A.

    All rows advance together, which keeps the calls few.
    """
    solution = np.zeros_like(targets)
    residual = targets.copy()
    direction = targets.copy()
    squares = first = (residual**2).sum(axis=1, keepdims=True)
    for _ in range(40):
        if not (squares > 1e-6 * first + 1e-8).any():
            break
        image = apply(direction)
        curvature = (direction * image).sum(axis=1, keepdims=True)
        length = np.where(curvature > 0, squares / curvature, 0)
        solution += length * direction
        residual -= length * image
        previous = squares
        squares = (residual**2).sum(axis=1, keepdims=True)
        direction = residual + np.where(curvature > 0, squares / previous, 0) * direction
    return solution
