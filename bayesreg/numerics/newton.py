"""Newton's method in coordinates that it whitens as it goes.

The curvature is always taken in the current basis, where it is close to the identity, so columns
of any scale or correlation lose no more accuracy than they would in a QR factorisation.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class PiecewiseLinear(NamedTuple):
    """Piecewise-linear parts of an objective: distances from each kink, and their slopes in z."""

    distance: np.ndarray
    jacobian: np.ndarray
    left: np.ndarray
    right: np.ndarray


class Local(NamedTuple):
    """An objective near ``u``, as a function of z in ``u + basis @ z``.

    ``gradient`` and ``curvature`` (minus the Hessian) leave out the ``nonsmooth`` part.
    """

    value: float
    gradient: np.ndarray
    curvature: np.ndarray
    nonsmooth: PiecewiseLinear | None = None


class Mode(NamedTuple):
    """Where Newton's method ended. ``basis @ basis.T`` is the inverse curvature if ``definite``."""

    point: np.ndarray
    basis: np.ndarray
    value: float
    converged: bool
    definite: bool
    step: np.ndarray
    on_kink: np.ndarray


def _finite(local: Local) -> bool:
    return bool(np.isfinite(local.value + local.gradient.sum() + local.curvature.sum()))


def _step(local: Local, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Maximise the local model; gives the step in units of ``root``, and the kinks it lands on."""
    gradient = root.T @ local.gradient
    if local.nonsmooth is None:
        return gradient, np.zeros(0, dtype=bool)
    from scipy.optimize import lsq_linear

    # The dual of a lasso is least squares with bounds, which an active set solves exactly.
    distance, jacobian, left, right = local.nonsmooth
    rows = jacobian @ root
    size = np.linalg.norm(rows, axis=1)
    # A climb in some of the parameters cannot reach the kinks of the others.
    on_kink, near = np.zeros(len(size), dtype=bool), size > 0
    if not near.any():
        return gradient, on_kink
    rows, size = rows[near] / size[near, None], size[near]
    target = gradient + np.linalg.lstsq(rows, distance[near] / size)[0]
    bounds = -left[near] * size, right[near] * size
    dual = lsq_linear(rows.T, target, bounds, method="bvls", tol=1e-14)
    on_kink[near] = dual.active_mask == 0
    return gradient - rows.T @ dual.x, on_kink


def maximise(
    objective: Callable[[np.ndarray, np.ndarray], Local],
    point: np.ndarray,
    basis: np.ndarray,
    *,
    tolerance: float = 1e-14,
    iterations: int = 200,
    abandon: Callable[[np.ndarray], bool] | None = None,
) -> Mode:
    """Climb from ``point`` until the squared step, in posterior sds, is below ``tolerance``.

    The climb stays in the span of ``basis``, and ends unconverged at a point to ``abandon``.
    """
    previous = np.inf
    with np.errstate(all="ignore"):
        local = objective(point, basis)
        mode = Mode(point, basis, -np.inf, False, False, np.zeros_like(point), np.zeros(0, bool))
        for _ in range(iterations):
            if not _finite(local) or (abandon and abandon(point)):
                break
            values, vectors = np.linalg.eigh((local.curvature + local.curvature.T) / 2)
            floor = 1e-10 * max(values[-1], 1e-2)
            root = vectors / np.sqrt(np.maximum(np.abs(values), floor))
            move, on_kink = _step(local, root)
            step, gain = basis @ (root @ move), move @ move
            basis = basis @ (vectors / np.sqrt(np.where(np.abs(values) > floor, np.abs(values), 1)))
            mode = Mode(point, basis, local.value, False, values[0] > floor, step, on_kink)
            # Near a mode the gain collapses. If it only dwindles, one far-out row is hiding the
            # others' curvature.
            if gain < tolerance and (gain < 1e-12 or gain < 0.2 * previous):
                return mode._replace(
                    point=point + step, value=local.value + gain / 2, converged=True
                )
            rounding = 1e-12 * (1 + abs(local.value))
            for length in 0.25 ** np.arange(3 if gain < 1e-6 else 40):
                trial = objective(point + length * step, basis)
                if _finite(trial) and trial.value > local.value + 1e-4 * length * gain - rounding:
                    break
                # With huge counts the value is noisy, while the gradient still guides.
                steep = trial.gradient @ trial.gradient if _finite(trial) else np.inf
                if gain < 1 and steep < gain / 16 and local.nonsmooth is None:
                    break
            else:
                # Rounding in the objective hides any further gain.
                return mode._replace(converged=gain < 1e-4)
            point, local, previous = point + length * step, trial, gain
            # Nor is there more to find once the steps themselves are rounding noise.
            tolerance *= 100 if gain < 1e-8 else 1
    return mode
