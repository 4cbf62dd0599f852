"""Coordinates in which a posterior, around its heaviest mode, is close to a standard normal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bayesreg.base.progress import stage
from bayesreg.inference.modes import hierarchy, masses, search, starts, suspects
from bayesreg.inference.modes.climbing import at_mode
from bayesreg.inference.modes.masses import Basin, Modes
from bayesreg.model import identifiability
from bayesreg.model.density import Density
from bayesreg.model.spec import Spec
from bayesreg.numerics import newton
from bayesreg.numerics.whitening import Whitening, inverse_root

# Chains cross a dip in the log density of up to about this.
_PASSABLE = 3.5


class Geometry(NamedTuple):
    """A density with its whitening. Chains begin at ``starts``; ``modes`` is None for just one.

    ``settings`` are options of the sampler that suit these coordinates better than its defaults.
    """

    density: Density
    whitening: Whitening
    starts: np.ndarray
    modes: Modes | None = None
    settings: Mapping[str, Any] = {}

    @classmethod
    def at(cls, basin: Basin, modes: Modes | None = None) -> Geometry:
        """The whitened density around one mode, with all chains starting there."""
        return cls(basin.density, basin.whitening, np.zeros((1, basin.density.size)), modes)


def _heaviest(basins: list[Basin], complete: bool = True) -> Geometry:
    """The whitened density around whichever of these modes holds the most posterior mass."""
    modes = masses.weigh(basins, complete=complete) if len(basins) > 1 else None
    if modes is None:
        return Geometry.at(basins[0])
    return Geometry.at(modes.basins[0], modes if len(modes.basins) > 1 else None)


@stage("Searching for modes")
def find(spec: Spec, density: Density, *, given_sigma: bool = True) -> Geometry:
    """Search for the posterior's modes, and whiten by the curvature at the heaviest.

    Without any mode, a least-squares guess gives the whitening.
    """
    if spec.hierarchical:
        return _heaviest(hierarchy.find(spec, density))
    guess = starts.first_guess(spec)
    # With few rows the coefficients' sds follow sigma, so they are whitened given it.
    few = given_sigma and spec.moments.n < 3 * spec.layout.width + 10 and starts.conjugate(spec)
    if few and (whitened := density.given_sigma(spec, guess.theta[-1])):
        centres = whitened.unconstrain(np.array(starts.over_sigma(spec, marginal=True)))
        unit = np.eye(whitened.size)
        return _heaviest([at_mode(whitened, Whitening.full(centre, unit)) for centre in centres])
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
    return Geometry.at(Basin(density, Whitening.full(*search.start(density, guess)), np.nan))


def _basin(spec: Spec, density: Density, mode: newton.Mode) -> Basin:
    """A mode from Newton's method with its whitening; a kinked prior counts as a Gaussian."""
    basis = mode.basis
    if search.kinks(spec) is not None:
        local = search.objective(spec, density)(mode.point, basis)
        assert local.nonsmooth is not None
        _, along, left, right = local.nonsmooth
        basis = basis @ inverse_root(local.curvature + (along.T / (left**-2 + right**-2)) @ along)
    return Basin(density, Whitening.full(mode.point, basis), mode.value)


@stage("Weighing the modes")
def weigh(spec: Spec, density: Density, modes: list[newton.Mode]) -> Modes | None:
    """Estimate each mode's share of the posterior mass; None if there is only one."""
    if len(modes) == 1:
        return None
    basins = [_basin(spec, density, mode) for mode in modes]
    # Where each evaluation of the likelihood is a costly pass, ``density`` is the prior alone.
    return masses.weigh(basins, complete=not spec.needs_passes)


def spanning(geometry: Geometry) -> Geometry:
    """A whitening that covers the second mode too, if that has mass and chains can reach it."""
    if not (geometry.modes and geometry.modes.contested):
        return geometry
    first, second = geometry.modes.basins[:2]
    if first.density is not second.density or masses.dip(first, second) > _PASSABLE:
        return geometry
    one = first.whitening
    other = second.whitening
    spread = np.vstack([one.columns, other.columns, (one.centre - other.centre) / np.sqrt(2)])
    basis = np.linalg.qr(spread / np.sqrt(2), mode="r").T
    whitening = Whitening.full((one.centre + other.centre) / 2, basis)
    points = whitening.whiten(np.array([one.centre, other.centre]))
    return Geometry(geometry.density, whitening, points, geometry.modes)
