"""Modes of a posterior without a hierarchy, by Newton's method.

The likelihood's curvature is analytic. The prior's comes from central differences of its exact
gradient in whitened coordinates, which is exact for a Gaussian and good to about 1e-8 otherwise.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bayesreg import likelihood, newton
from bayesreg.inference.density import Density
from bayesreg.priors.block import Kinks
from bayesreg.priors.scalar import Scalar
from bayesreg.spec import Spec

_STEP = 1e-4


def first_guess(spec: Spec) -> likelihood.Guess:
    """A point inside the support for every parameter, with a root covariance for the first ones."""
    root = spec.root(partial=True)
    assert root is not None
    guess = likelihood.first_guess(spec.family, spec.summary, root[:2])
    theta = np.zeros(len(spec.layout.labels))
    theta[: len(guess.theta)] = guess.theta
    theta[list(spec.resolved.guesses)] = list(spec.resolved.guesses.values())
    return likelihood.Guess(_inside(spec, theta, guess.basis), guess.basis)


def _inside(spec: Spec, theta: np.ndarray, basis: np.ndarray) -> np.ndarray:
    step = np.abs(theta) / 2 + 1e-300
    step[: len(basis)] = np.linalg.norm(basis, axis=1)
    for block in spec.blocks:
        theta[block.slots] = block.start(theta, step)
    return theta


def jacobian(density: Density, u: np.ndarray) -> np.ndarray:
    """The derivative of theta in ``u``. Only slot 0, the intercept, depends on more than one."""
    found, first = np.zeros((len(u), len(u))), np.arange(len(u)) == 0
    found[density.order, np.arange(len(u))] = density.linearised(~first, (0, 0))(u).gradient[0]
    found[0] = density.linearised(first, (0, 0))(u).gradient[0]
    return found


def kinks(spec: Spec) -> Kinks | None:
    """The kinks of all priors."""
    found = [kink for block in spec.blocks if (kink := block.kinks())]
    return Kinks(*map(np.concatenate, zip(*found, strict=True))) if found else None


def objective(spec: Spec, density: Density) -> Callable[[np.ndarray, np.ndarray], newton.Local]:
    """The log density, with or without the Jacobian as ``density.factors`` say."""
    bends = kinks(spec)

    def local(u: np.ndarray, basis: np.ndarray) -> newton.Local:
        theta, slope = density.theta(u)[0], jacobian(density, u)
        along = slope @ basis
        data = spec.curvature(theta, along)
        steps = _STEP * basis.T
        found = density.linearised(data.gradient)(np.vstack([u, u + steps, u - steps]))
        gradient, creases = found.gradient @ basis, None
        if bends:
            distance = found.theta[:, bends.slots] - bends.at
            pull = np.where(distance > 0, bends.right, -bends.left) * (distance != 0)
            gradient += pull @ along[bends.slots]
            creases = newton.Creases(distance[0], along[bends.slots], bends.left, bends.right)
        change = (gradient[1 : len(u) + 1] - gradient[len(u) + 1 :]) / (2 * _STEP)
        return newton.Local(
            found.logp[0] + data.value, gradient[0], data.information - change, creases
        )

    return local


def start(density: Density, guess: likelihood.Guess) -> tuple[np.ndarray, np.ndarray]:
    """Carry a guess over to ``u``."""
    u = density.unconstrain(guess.theta)[0]
    slope = jacobian(density, u)
    basis = np.linalg.solve(slope, guess.basis)
    # Next to a bound, a step of one sd in theta would be a huge one in u.
    bounded = slope[density.order, np.arange(len(u))] != 1
    basis[bounded] /= np.maximum(1, np.linalg.norm(basis[bounded], axis=1))[:, None]
    return u, basis


def _prior_guess(spec: Spec, guess: likelihood.Guess) -> likelihood.Guess:
    """The guess moved to the centre of the priors, where a second mode would lie."""
    theta, width, root = guess.theta.copy(), spec.layout.width, spec.root(partial=True)
    assert root is not None
    for block in spec.blocks:
        if isinstance(block, Scalar) and block.slots[0] < width and block.proper:
            centre = block.arguments.get("alpha" if block.dist == "Cauchy" else "mu", 0.0)
            theta[block.slots] = centre
    theta[:width] += np.linalg.lstsq(root.matrix, root.target - root.matrix @ theta[:width])[0]
    if "sigma" in spec.family.parameters and spec.family.link == "identity":
        residual = spec.summary.r @ np.append(theta[:width], -1)
        theta[width + spec.family.parameters.index("sigma")] = np.linalg.norm(residual) / np.sqrt(
            spec.summary.n
        )
    return guess._replace(theta=_inside(spec, theta, guess.basis))


def log_mass(mode: newton.Mode) -> float:
    """Laplace's estimate of the log mass around a mode, up to a constant."""
    return mode.value + float(np.linalg.slogdet(mode.basis)[1])


def find(
    spec: Spec, density: Density, tolerance: float = 1e-14, guess: likelihood.Guess | None = None
) -> list[newton.Mode]:
    """The distinct modes found, highest first; a single unconverged one if there is none.

    Where a prior could conflict with the data, a second search starts from the prior's centre.
    """
    guesses = [guess or first_guess(spec)]
    concave = spec.family.log_concave and spec.root() is not None
    if spec.priors and not concave and (spec.sufficient or spec.stream is None):
        guesses.append(_prior_guess(spec, guesses[0]))
    local = objective(spec, density)
    found = [newton.maximise(local, *start(density, g), tolerance=tolerance) for g in guesses]
    good = sorted((mode for mode in found if mode.converged), key=lambda mode: -mode.value)
    if len(good) == 2 and good[0].definite and good[1].definite:
        apart = [
            np.linalg.norm(np.linalg.solve(m.basis, good[0].point - good[1].point)) for m in good
        ]
        if min(apart) > 1:
            return good
    return good[:1] or found[:1]


def important(found: list[newton.Mode]) -> list[newton.Mode]:
    """The modes that hold more than a trace of the mass, the heaviest first."""
    ranked = sorted(found, key=lambda mode: -log_mass(mode))
    return [ranked[0], *(m for m in ranked[1:] if log_mass(m) > log_mass(ranked[0]) - np.log(1000))]
