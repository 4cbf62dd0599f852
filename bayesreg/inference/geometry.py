"""Coordinates in which a posterior is close to a standard normal."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesreg import identifiability, likelihood, newton
from bayesreg.inference import modes, pilot
from bayesreg.inference.conjugacy import GivenSigma, Pencil
from bayesreg.inference.density import Density
from bayesreg.priors.joint import Conjugate
from bayesreg.priors.shrinkage import Shrunk
from bayesreg.spec import Spec

_DENSE = 150  # Up to here a full matrix costs less per gradient than it saves.


@dataclass(frozen=True, eq=False)
class Whitening:
    """u = centre + diagonal * z + z[dense] @ columns: a fixed metric for the sampler."""

    centre: np.ndarray
    diagonal: np.ndarray
    dense: np.ndarray
    columns: np.ndarray

    @classmethod
    def full(cls, centre: np.ndarray, basis: np.ndarray) -> Whitening:
        """U = centre + basis @ z."""
        size = len(centre)
        return cls(centre, np.zeros(size), np.arange(size), np.ascontiguousarray(basis.T))

    @classmethod
    def cholesky(cls, centre: np.ndarray, basis: np.ndarray) -> Whitening:
        """`full`, with the one square root that does not depend on the path that Newton took."""
        r = np.linalg.qr(basis.T, mode="r")
        return cls.full(centre, r.T * np.sign(np.diag(r)))

    def along(self, z: np.ndarray) -> np.ndarray:
        """The linear part of the map."""
        return self.diagonal * z + z[..., self.dense] @ self.columns

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Map z to u."""
        return self.centre + self.along(z)

    def pull(self, gradient: np.ndarray) -> np.ndarray:
        """Map a gradient in u to one in z."""
        found = self.diagonal * gradient
        found[..., self.dense] += gradient @ self.columns.T
        return found

    def whiten(self, u: np.ndarray) -> np.ndarray:
        """Map rows of u to z."""
        offset = u - self.centre
        head = np.linalg.solve(self.columns[:, self.dense].T, offset[:, self.dense].T).T
        z = (offset - head @ self.columns) / np.where(self.diagonal == 0, 1, self.diagonal)
        z[:, self.dense] = head
        return z

    @property
    def log_det(self) -> float:
        """Log of the volume that the map multiplies by."""
        rest = np.log(self.diagonal[self.diagonal > 0]).sum()
        return float(np.linalg.slogdet(self.columns[:, self.dense])[1] + rest)


@dataclass(frozen=True, eq=False)
class Geometry:
    """A density with its whitening. ``starts`` are the modes in z; with none usable, just zero."""

    density: Density
    whitening: Whitening
    starts: np.ndarray


def find(spec: Spec, density: Density, *, given_sigma: bool = True) -> Geometry:
    """Whiten by the curvature at the mode; without one, by a least-squares guess."""
    guess, root, width = modes.first_guess(spec), spec.root(), spec.layout.width
    if spec.hierarchical:
        return _hierarchy(spec, density, guess)
    few = spec.sufficient and spec.family.parameters and spec.summary.n < 3 * width + 10
    if given_sigma and few and root is not None and not isinstance(spec.blocks[0], Conjugate):
        pencil = Pencil.of(spec.summary.r, root, guess.theta[width])
        slots, needs = np.arange(width), np.array([width])
        block = GivenSigma(
            name="coef", slots=slots, needs=needs, labels=(), pencil=pencil, prior=root
        )
        density = density.with_blocks([spec.blocks[0], block])
        centre = np.append(density.unconstrain(guess.theta)[0, 0], np.zeros(width))
        return _at_mode(density, Whitening.full(centre, np.eye(width + 1)))
    if not identifiability.fits_exactly(spec):
        found = modes.important(modes.find(spec, density, 1e-3, guess))
        if len(found) > 1:
            return _between(density, found)
        if found[0].converged and (basis := _smoothed(spec, density, found[0])) is not None:
            return Geometry(
                density, Whitening.full(found[0].point, basis), np.zeros((1, len(basis)))
            )
    centre, basis = modes.start(density, guess)
    return Geometry(density, Whitening.full(centre, basis), np.zeros((1, len(basis))))


def _smoothed(spec: Spec, density: Density, mode: newton.Mode) -> np.ndarray | None:
    """The mode's basis, with each kinked prior counted as a Gaussian of its own variance."""
    if modes.kinks(spec) is None:
        return mode.basis if mode.definite else None
    local = modes.objective(spec, density)(mode.point, mode.basis)
    assert local.creases is not None
    _, along, left, right = local.creases
    return mode.basis @ _inverse_root(local.curvature + (along.T / (left**-2 + right**-2)) @ along)


def _inverse_root(curvature: np.ndarray, floor: float = 1e-12) -> np.ndarray:
    """The symmetric inverse square root, which keeps each coordinate's meaning."""
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    return vectors / np.sqrt(np.maximum(np.abs(values), floor)) @ vectors.T


def _between(density: Density, found: list[newton.Mode]) -> Geometry:
    """Cover two modes. Chains start at both, so R-hat tells if they fail to cross."""
    first, second = found
    spread = np.column_stack([first.basis, second.basis, (first.point - second.point) / np.sqrt(2)])
    basis = np.linalg.qr(spread.T / np.sqrt(2), mode="r").T
    whitening = Whitening.full((first.point + second.point) / 2, basis)
    return Geometry(density, whitening, whitening.whiten(np.array([first.point, second.point])))


def _climb(density: Density, whitening: Whitening, iterations: int) -> np.ndarray:
    from scipy.optimize import minimize

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        found = density(whitening(z))
        if not np.isfinite(found.logp[0] + found.gradient.sum()):
            return 1e30, np.zeros_like(z)
        return -found.logp[0], -whitening.pull(found.gradient[0])

    options = {"maxiter": iterations, "gtol": 0.01, "ftol": 0}
    with np.errstate(all="ignore"):
        best = minimize(loss, 0 * whitening.centre, jac=True, method="L-BFGS-B", options=options)
    return whitening(best.x)


def _hierarchy(spec: Spec, density: Density, guess: likelihood.Guess) -> Geometry:
    """In guided coordinates the effects are near N(0, 1) at any scale, so a mode exists again."""
    theta, width = guess.theta, spec.layout.width
    slots = np.concatenate([block.slots[: block.size] for block in density.blocks])
    local = np.concatenate([block.local() for block in density.blocks])
    scales = np.where(local, 1.0, 0.3)
    sd = _conditional_sds(spec, guess)
    for block in spec.blocks:
        if block.slots[0] < len(sd) and not block.hierarchical:
            own = np.isin(slots, block.slots)
            # A small step carries each sd over from theta to u.
            pair = np.array([theta, theta])
            pair[1, block.slots] += 1e-3 * np.resize(sd, len(theta))[block.slots]
            with np.errstate(all="ignore"):
                change = 1e3 * np.ptp(block.unconstrain(pair), axis=0)
            scales[own] = np.where(block.slots < width, change, np.minimum(change, 0.3))
        elif block.slots[0] < width:
            scales[np.isin(slots, block.slots)] = 1.0
    dense = np.flatnonzero(~local)
    basis = _rows(scales, dense)
    sparse = any(isinstance(block, Shrunk) for block in spec.blocks)
    for iterations in (30, 30, 60):
        density = density.with_blocks(pilot.guided(spec, theta))
        whitening = Whitening(
            density.unconstrain(theta)[0], np.where(local, scales, 0), dense, basis
        )
        geometry = _at_mode(density, whitening, iterations, couple=not sparse)
        theta, basis = density.theta(geometry.whitening.centre)[0], geometry.whitening.columns
    if len(local) <= _DENSE and not sparse:
        whitening = geometry.whitening
        return _at_mode(
            density, Whitening.full(whitening.centre, whitening.along(np.eye(len(local))).T)
        )
    return geometry


def _rows(scales: np.ndarray, dense: np.ndarray) -> np.ndarray:
    found = np.zeros((len(dense), len(scales)))
    found[np.arange(len(dense)), dense] = np.nan_to_num(scales[dense], nan=1.0)
    return found


def _conditional_sds(spec: Spec, guess: likelihood.Guess) -> np.ndarray:
    """Rough sds of the coefficients and family parameters; the intercept's is at the means."""
    sd = np.linalg.norm(guess.basis, axis=1)
    if spec.recipe.design.intercept:
        sd[0] = np.linalg.norm(np.array(spec.scales.means) @ guess.basis[: spec.layout.width])
    return sd


def _at_mode(
    density: Density, rough: Whitening, iterations: int = 60, couple: bool = True
) -> Geometry:
    """Climb to the mode, and whiten the dense coordinates with the others integrated out."""
    centre, dense, size = _climb(density, rough, iterations), rough.dense, density.size
    at_centre = density(centre).gradient[0]

    def curvature(z: np.ndarray) -> np.ndarray:
        lengths = 1e4 * np.linalg.norm(z, axis=1, keepdims=True) + 1e-300
        moved = density(centre + rough.along(z) / lengths).gradient
        return rough.pull(at_centre - moved) * lengths

    units = np.zeros((len(dense), size))
    units[np.arange(len(dense)), dense] = 1
    with np.errstate(all="ignore"):
        bent = curvature(units)
        if couple and len(dense) < size:
            follow = _solve(
                lambda z: curvature(z) * (rough.diagonal > 0), -bent * (rough.diagonal > 0)
            )
            units += follow
            bent = curvature(units)
        reduced = units @ bent.T
    columns = rough.columns
    if np.isfinite(reduced).all():
        columns = _inverse_root(reduced, 1e-4) @ rough.along(units)
    whitening = Whitening(centre, rough.diagonal, dense, np.ascontiguousarray(columns))
    return Geometry(density, whitening, np.zeros((1, size)))


def _solve(apply: Callable[[np.ndarray], np.ndarray], targets: np.ndarray) -> np.ndarray:
    """Conjugate gradients for each row of ``targets`` at once, which keeps the calls few."""
    solution, residual, direction = np.zeros_like(targets), targets.copy(), targets.copy()
    squares = first = (residual**2).sum(axis=1, keepdims=True)
    for _ in range(40):
        if not (squares > 1e-6 * first + 1e-8).any():
            break
        image = apply(direction)
        bend = (direction * image).sum(axis=1, keepdims=True)
        length = np.where(bend > 0, squares / bend, 0)
        solution += length * direction
        residual -= length * image
        previous, squares = squares, (residual**2).sum(axis=1, keepdims=True)
        direction = residual + np.where(bend > 0, squares / previous, 0) * direction
    return solution
