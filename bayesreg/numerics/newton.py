"""Newton's method: one iteration, `climb`, and its use on a dense objective, `maximise`.

At a point with gradient g and curvature H (minus the Hessian), the step is H^-1 g. Its squared
length in posterior sds is the Newton decrement g' H^-1 g, which is twice the predicted gain. The
step is shortened until it meets Armijo's condition.

`maximise` takes the curvature in a basis that it whitens as it goes, where it is close to the
identity. So columns of any scale or correlation lose no more accuracy than they would in a QR
factorisation.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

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


class Step[P](NamedTuple):
    """Newton's step from a point where the objective has this ``value``.

    ``decrement`` is its squared length in posterior sds. ``take`` goes a share of the way. It gives
    the new point, its value, and its squared gradient in those sds (infinite if that is no guide).
    """

    value: float
    decrement: float
    take: Callable[[float], tuple[P, float, float]]


def climb[P](
    point: P,
    propose: Callable[[P], Step[P] | None],
    tolerance: float,
    iterations: int,
    collapse: float = np.inf,
) -> tuple[P, Step[P] | None, Literal["converged", "stalled", "stopped"]]:
    """Take the steps that ``propose`` gives, with a line search; a point may be of any type.

    Returns the last point, its step unless the climb was stopped, and why it ended:

    - "converged": the decrement is below ``tolerance``, and below ``collapse`` times the last one;
    - "stalled": no share of the step gains anything;
    - "stopped": the ``iterations`` ran out, or ``propose`` gave None.
    """
    previous = np.inf
    for _ in range(iterations):
        if (step := propose(point)) is None:
            break
        value, decrement, take = step
        if decrement < tolerance and (decrement < 1e-12 or decrement < collapse * previous):
            return point, step, "converged"
        rounding = 1e-12 * (1 + abs(value))
        for length in 0.25 ** np.arange(3 if decrement < 1e-6 else 40):
            trial, reached, gradient = take(length)
            if reached > value + 1e-4 * length * decrement - rounding:
                break
            # With huge counts the value is noisy, while the gradient still guides.
            if decrement < 1 and gradient < decrement / 16:
                break
        else:
            return point, step, "stalled"
        point = trial
        previous = decrement
        # Nor is there more to find once the steps themselves are rounding noise.
        tolerance *= 100 if decrement < 1e-8 else 1
    return point, None, "stopped"


def _finite(local: Local) -> bool:
    """Whether the value and all of its derivatives are finite."""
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
    on_kink = np.zeros(len(size), dtype=bool)
    near = size > 0
    if not near.any():
        return gradient, on_kink
    rows = rows[near] / size[near, None]
    size = size[near]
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
    mode = Mode(point, basis, -np.inf, False, False, np.zeros_like(point), np.zeros(0, bool))

    def propose(state: tuple[np.ndarray, Local]) -> Step[tuple[np.ndarray, Local]] | None:
        """Whiten the basis at a point, record that point as the mode so far, and give its step."""
        nonlocal mode
        point, local = state
        if not _finite(local) or (abandon and abandon(point)):
            return None
        values, vectors = np.linalg.eigh((local.curvature + local.curvature.T) / 2)
        floor = 1e-10 * max(values[-1], 1e-2)
        sizes = np.abs(values)
        root = vectors / np.sqrt(np.maximum(sizes, floor))
        move, on_kink = _step(local, root)
        step = mode.basis @ (root @ move)
        whitened = mode.basis @ (vectors / np.sqrt(np.where(sizes > floor, sizes, 1)))
        mode = Mode(point, whitened, local.value, False, values[0] > floor, step, on_kink)

        def take(length: float) -> tuple[tuple[np.ndarray, Local], float, float]:
            """Evaluate the objective at a share of the step; see `Step`."""
            trial = objective(moved := point + length * step, whitened)
            if not _finite(trial):
                return state, -np.inf, np.inf
            gradient = trial.gradient @ trial.gradient if local.nonsmooth is None else np.inf
            return (moved, trial), trial.value, gradient

        return Step(local.value, move @ move, take)

    with np.errstate(all="ignore"):
        # Near a mode the decrement collapses. If it only dwindles, one far-out row is hiding the
        # others' curvature.
        _, last, end = climb((point, objective(point, basis)), propose, tolerance, iterations, 0.2)
    if last is None:
        return mode
    if end == "stalled":  # Rounding in the objective hides any further gain.
        return mode._replace(converged=last.decrement < 1e-4)
    value = last.value + last.decrement / 2
    return mode._replace(point=mode.point + mode.step, value=value, converged=True)
