"""Modes of a hierarchy. In guided coordinates its effects are near N(0, 1), so modes exist."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayesreg.data.rows import MU, Columns
from bayesreg.inference.modes import starts
from bayesreg.inference.modes.climbing import at_mode, climb
from bayesreg.inference.modes.masses import Basin
from bayesreg.model import likelihood
from bayesreg.model.density import Density
from bayesreg.model.priors.group_effects import GroupEffectsPrior
from bayesreg.model.priors.monotone import MonotonePrior
from bayesreg.model.spec import Spec
from bayesreg.numerics.whitening import Whitening

_DENSE = 150  # Up to here a full matrix costs less per gradient than it saves.
_ALIKE = 0.2  # Whitenings whose sds differ by less than this share serve a sampler equally.
_LEAP = 3.0  # From a scale to a small or a large one, in logs.
_CONFLICT = 2.0  # The fall in a log prior from which its centre is worth a start.


def _local(density: Density) -> np.ndarray:
    """Which entries of ``u`` are one of many, such as a group's effect, and near N(0, 1)."""
    return np.concatenate([block.local() for block in density.blocks])


def _conditional_sds(spec: Spec, guess: likelihood.Guess) -> np.ndarray:
    """Rough sds of the coefficients and family parameters; the intercept's is at the means."""
    sd = np.linalg.norm(guess.basis, axis=1)
    for name, design in spec.recipe.designs.items():
        if design.intercept:
            indices = spec.layout.coefficients(name)
            means = np.array(spec.scales.part(name).means)
            sd[indices[0]] = np.linalg.norm(means @ guess.basis[indices])
    return sd


def _rough(spec: Spec, density: Density, guess: likelihood.Guess) -> Whitening:
    """A diagonal whitening around the origin, with axes of about one posterior sd."""
    theta = guess.theta
    scalars = spec.layout.indices("family")
    indices = density.indices
    local = _local(density)
    scales = np.where(local, 1.0, 0.3)
    sd = _conditional_sds(spec, guess)
    blocks = [block for block in spec.blocks if block.indices[0] < len(sd)]
    # A small step in each block carries its sds over from theta to u.
    stepped = np.tile(theta, (len(blocks) + 1, 1))
    for row, block in zip(stepped, blocks, strict=False):
        row[block.indices] += 1e-3 * np.resize(sd, len(theta))[block.indices]
    with np.errstate(all="ignore"):
        u = density.unconstrain(stepped)
        changes = 1e3 * np.abs(u[:-1] - u[-1])
    for block, moved in zip(blocks, changes, strict=True):
        if not block.hierarchical:
            own = np.isin(indices, block.indices)
            change = moved[own]
            # Cutpoints that all move alike keep their gaps.
            bounded = np.minimum(np.maximum(change, spec.moments.n**-0.5 * (block.size > 1)), 0.3)
            scales[own] = np.where(np.isin(block.indices, scalars), bounded, change)
        elif block.indices[0] not in scalars:
            scales[np.isin(indices, block.indices)] = 1.0
    # The ``u`` of a monotone term's whole change has its units, unless its prior has a bound.
    whole_line = {index for block in spec.blocks if block.unbounded for index in block.indices}
    for block in spec.blocks:
        if isinstance(block, MonotonePrior) and block.needs[0] in whole_line:
            scales[indices == block.needs[0]] = block.unit / np.sqrt(spec.moments.n)
    dense = np.flatnonzero(~local)
    columns = np.where(dense[:, None] == np.arange(len(scales)), np.nan_to_num(scales, nan=1.0), 0)
    return Whitening(np.zeros(len(scales)), np.where(local, scales, 0), dense, columns)


def _near(basin: Basin, theta: np.ndarray) -> bool:
    """Whether ``theta`` is within one sd of a mode, ignoring group effects and their like."""
    with np.errstate(all="ignore"):
        z = basin.whitening.whiten(basin.density.unconstrain(theta))[0]
    return bool(np.linalg.norm(z[~_local(basin.density)]) < 1)


def _ascend(
    spec: Spec,
    density: Density,
    guess: likelihood.Guess,
    held: Sequence[int] = (),
    known: Sequence[Basin] = (),
) -> Basin | None:
    """Climb from a guess to a mode, refitting the coordinates on the way; None at a known mode.

    At first the parameters ``held`` stay where they are.
    """
    theta = guess.theta
    rough = _rough(spec, density, guess)
    if len(held):
        density = density.guided(spec, theta)
        free = ~np.isin(density.indices[rough.dense], held)
        axes = replace(rough, columns=rough.columns * free[:, None])
        axes = replace(axes, centre=density.unconstrain(theta)[0])
        theta = density.theta(climb(density, axes, 25))[0]
    for iterations in (30, 30, 60):
        if not np.isfinite(theta).all():
            return None
        density = density.guided(spec, theta)
        rough = replace(rough, centre=density.unconstrain(theta)[0])
        basin = at_mode(density, rough, iterations, couple=not _sparse(density))
        theta = basin.theta
        rough = basin.whitening
        if any(_near(other, theta) for other in known):
            return None
    return _in_full(basin)


def _sparse(density: Density) -> bool:
    """Whether a shrinkage prior holds most coefficients at zero."""
    return any(block.sparse for block in density.blocks)


def _in_full(basin: Basin) -> Basin:
    """The mode whitened by its full Hessian, if the coordinates are few and that changes much."""
    density = basin.density
    rough = basin.whitening
    if density.size > _DENSE or _sparse(density):
        return basin
    axes = rough.along(np.eye(density.size))
    full = at_mode(density, Whitening.full(rough.centre, axes.T))
    if abs(full.height - basin.height) < _ALIKE:
        with suppress(np.linalg.LinAlgError):
            stretches = np.linalg.svdvals(np.linalg.solve(axes.T, full.whitening.columns.T))
            if stretches.min() > 1 - _ALIKE and stretches.max() < 1 + _ALIKE:
                return basin
    return full


def whitened(density: Density, rough: Whitening) -> Basin:
    """Climb to the mode near ``rough`` and whiten there, keeping the parametrisation as it is."""
    return _in_full(at_mode(density, rough, couple=not _sparse(density)))


def _rescaled(
    spec: Spec, first: Basin, guess: np.ndarray
) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Yield starts for a mode search with the learned prior scales made small or large.

    Each comes with the indices of the parameters to hold fixed at first.
    """
    indices = first.density.indices
    width = spec.layout.width
    scales = spec.layout.indices("sd", "hyper").tolist()
    # A learned scale is large once it lets the coefficients be what least squares gives.
    up = _LEAP
    for block in spec.blocks:
        if block.indices[0] < width and (sds := block.learned_sds(first.theta)) is not None:
            up = max(up, float(np.log(np.max(np.abs(guess[block.indices]) / sds) + 1e-300)))
    moves = [(scales, -_LEAP), (scales, up)]
    moves += [([index], -_LEAP) for index in scales if 1 < len(scales) <= 4]
    for moved, leap in moves:
        yield first.density.theta(first.whitening.centre + leap * np.isin(indices, moved))[0], moved
    if up > _LEAP:
        # The noise may have grown so far that the guided coefficients no longer follow the data.
        theta = first.density.theta(first.whitening.centre + up * np.isin(indices, scales))[0]
        size = spec.layout.head
        yield np.append(guess[:size], theta[size:]), scales


def _groups_of_mean(spec: Spec) -> list[tuple[GroupEffectsPrior, Columns]]:
    """The prior and the columns of each group term in the first formula."""
    pairs = zip(spec.group_priors, spec.training.groups if spec.group_priors else (), strict=True)
    return [(block, columns) for block, columns in pairs if block.parameter == MU]


def _absorbed(spec: Spec, theta: np.ndarray) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Starts with coefficients that conflict with their priors moved to those priors' centres.

    The noise, or a group term, then takes up what they explained.
    """
    width = spec.layout.width
    centre = starts.prior_centre(spec, theta)
    fall = (spec.log_prior(centre[None]) - spec.log_prior(theta[None]))[0, :width]
    moved = np.flatnonzero(fall > _CONFLICT)
    choices = [moved, *moved[np.argsort(-fall[moved])[:3], None]] if len(moved) > 1 else [moved]
    for chosen in filter(len, choices):
        start = theta.copy()
        start[chosen] = centre[chosen]
        if spec.recipe.design.intercept and not (0 in chosen or "Intercept" in spec.priors):  # type: ignore[operator]
            start[0] += np.array(spec.scales.means) @ (theta - start)[:width]
        yield start, chosen.tolist()
        for block, member in _groups_of_mean(spec):
            explained = spec.training.x @ (theta - start)[:width]
            count = member.codes.max() + 1
            size = member.values.shape[1]
            weights = spec.training.counts
            gram = np.zeros((count, size, size))
            products = np.zeros((count, size, 1))
            np.add.at(
                gram, member.codes, np.einsum("n,ni,nj->nij", weights, member.values, member.values)
            )
            np.add.at(products, member.codes, (member.values.T * weights * explained).T[..., None])
            change = (np.linalg.pinv(gram, hermitian=True) @ products)[..., 0].T
            other = start.copy()
            first = block.first
            other[first : first + change.size] += change.ravel()
            sds = block.sds
            other[sds] = np.hypot(other[sds], np.sqrt((change**2).mean(axis=1)))
            yield other, chosen.tolist()


def _resistant(spec: Spec, theta: np.ndarray) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Starts at outlier-resistant fits: of all rows, and within the finest group's levels."""
    fits = starts.resistant(spec, theta)[:2]
    if fits and (groups := _groups_of_mean(spec)):
        level = max((member.codes for _, member in groups), key=np.max)
        fits = [
            starts.with_effects(spec, fit)
            for fit in fits + starts.resistant(spec, theta, level)[:2]
        ]
    # The intercept is left free, since a group term can take its place.
    slopes = list(range(spec.recipe.design.intercept, spec.layout.width))
    return ((fit, slopes or [0]) for fit in fits)


def find(spec: Spec, density: Density) -> list[Basin]:
    """Find a hierarchical posterior's distinct modes, from least squares and from other starts."""
    guess = starts.first_guess(spec)
    first = _ascend(spec, density, guess)
    assert first is not None
    basins = [first]
    theta = first.theta
    with np.errstate(all="ignore"):
        others = [(start, list[int]()) for start in starts.of_terms(spec, guess.theta)[1:]]
        if spec.layout.additive:
            others += [*_absorbed(spec, theta), *_resistant(spec, theta)]
        others += [start for block in spec.blocks for start in block.restarts(theta)]
        for start, held in (*others, *_rescaled(spec, first, guess.theta)):
            try:
                basin = _ascend(spec, density, starts.guess_at(spec, start, guess), held, basins)
            except np.linalg.LinAlgError:
                continue  # A start so remote that no pilot can be built there.
            if basin and _settled(basin) and not any(_near(other, basin.theta) for other in basins):
                basins.append(basin)
    return basins


def _settled(basin: Basin) -> bool:
    """Whether the climb ended near enough to a mode for its mass to be estimated."""
    slope = basin.whitening.pull(basin.density(basin.whitening.centre).gradient[0])
    return bool(np.isfinite(basin.log_mass) and np.abs(slope).max() < 3)
