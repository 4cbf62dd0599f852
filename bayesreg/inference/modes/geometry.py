"""Coordinates in which a posterior, around its heaviest mode, is close to a standard normal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesreg.accelerate.density import Density
from bayesreg.accelerate.given_sigma import GivenSigma
from bayesreg.inference.modes import hierarchy, masses, search, starts, suspects
from bayesreg.inference.modes.climbing import at_mode
from bayesreg.inference.modes.masses import Basin, Modes
from bayesreg.model import identifiability
from bayesreg.model.conjugacy import GeneralisedSVD
from bayesreg.model.spec import Spec
from bayesreg.numerics import newton
from bayesreg.numerics.whitening import Whitening, inverse_root

# Chains cross a dip in the log density of up to about this.
_PASSABLE = 3.5


@dataclass(frozen=True, eq=False)
class Geometry:
    """A density with its whitening. Chains begin at ``starts``; ``modes`` is None for just one."""

    density: Density
    whitening: Whitening
    starts: np.ndarray
    modes: Modes | None = None


def _around(basin: Basin, modes: Modes | None = None) -> Geometry:
    return Geometry(basin.density, basin.whitening, np.zeros((1, basin.density.size)), modes)


def _heaviest(basins: list[Basin], complete: bool = True) -> Geometry:
    modes = masses.weigh(basins, complete=complete) if len(basins) > 1 else None
    if modes is None:
        return _around(basins[0])
    return _around(modes.basins[0], modes if len(modes.basins) > 1 else None)


def find(spec: Spec, density: Density, *, given_sigma: bool = True) -> Geometry:
    """Whiten by the curvature at the heaviest mode; without one, by a least-squares guess."""
    if spec.hierarchical:
        return _heaviest(hierarchy.find(spec, density))
    guess = starts.first_guess(spec)
    if given_sigma and spec.moments.n < 3 * spec.layout.width + 10 and starts.conjugate(spec):
        return _heaviest(_given_sigma(spec, density, guess.theta[-1]))
    if not identifiability.fits_exactly(spec):
        modes = search.find(spec, density, 1e-3)
        suspects.refuse_pole(spec, density.theta(modes[0].point)[0])
        usable = [m for m in modes if m.converged and (m.definite or search.kinks(spec))]
        if usable:
            return _heaviest(
                [_basin(spec, density, mode) for mode in usable], not spec.needs_passes
            )
    elif starts.conjugate(spec):
        guess = starts.guess_at(spec, starts.over_sigma(spec, marginal=True)[0], guess)
    return _around(Basin(density, Whitening.full(*search.start(density, guess)), np.nan))


def _given_sigma(spec: Spec, density: Density, near: float) -> list[Basin]:
    """With few rows the coefficients' spread follows sigma, so they are whitened given it."""
    root, width = spec.root(), spec.layout.width
    assert root is not None
    gsvd = GeneralisedSVD.of(spec.moments.r, root, near)
    indices, needs = np.arange(width), np.array([width])
    block = GivenSigma(name="coef", indices=indices, needs=needs, labels=(), gsvd=gsvd, prior=root)
    density = density.with_blocks([spec.blocks[0], block])
    centres = density.unconstrain(np.array(starts.over_sigma(spec, marginal=True)))
    return [at_mode(density, Whitening.full(centre, np.eye(width + 1))) for centre in centres]


def _basin(spec: Spec, density: Density, mode: newton.Mode) -> Basin:
    """The mode, with each kinked prior counted as a Gaussian of its own variance."""
    basis = mode.basis
    if search.kinks(spec) is not None:
        local = search.objective(spec, density)(mode.point, basis)
        assert local.nonsmooth is not None
        _, along, left, right = local.nonsmooth
        basis = basis @ inverse_root(local.curvature + (along.T / (left**-2 + right**-2)) @ along)
    return Basin(density, Whitening.full(mode.point, basis), mode.value)


def weigh(spec: Spec, density: Density, modes: list[newton.Mode]) -> Modes | None:
    """Weigh the modes from Newton's method, if there are several."""
    if len(modes) == 1:
        return None
    basins = [_basin(spec, density, mode) for mode in modes]
    # Where each evaluation of the likelihood is a costly pass, ``density`` is the prior alone.
    return masses.weigh(basins, complete=not spec.needs_passes)


def spanning(geometry: Geometry) -> Geometry:
    """Cover the second mode too, if it has mass and chains can cross to it."""
    if not (geometry.modes and geometry.modes.contested):
        return geometry
    first, second = geometry.modes.basins[:2]
    if first.density is not second.density or masses.dip(first, second) > _PASSABLE:
        return geometry
    one, other = first.whitening, second.whitening
    spread = np.vstack([one.columns, other.columns, (one.centre - other.centre) / np.sqrt(2)])
    basis = np.linalg.qr(spread / np.sqrt(2), mode="r").T
    whitening = Whitening.full((one.centre + other.centre) / 2, basis)
    points = whitening.whiten(np.array([one.centre, other.centre]))
    return Geometry(geometry.density, whitening, points, geometry.modes)
