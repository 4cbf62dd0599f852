"""Where a search for modes starts. Each kind of start answers one cause of a second mode."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesreg.data.rows import MU, Rows
from bayesreg.inference.modes import leverage
from bayesreg.model import likelihood, predictors
from bayesreg.model.conjugacy import diagonalised, sigma_prior
from bayesreg.model.families import likelihood_shape
from bayesreg.model.families.base import Values
from bayesreg.model.sigma_quadrature import SigmaIntegrand, local_maxima
from bayesreg.model.spec import Spec
from bayesreg.numerics import high_breakdown

_RESISTANT_ROWS = 1500
_MOST_NEIGHBOURS = 6


class Start(NamedTuple):
    """A point, and the parameters that are first fitted to it while the others are held."""

    theta: np.ndarray
    free: Literal["coef", "family"] | None


def first_guess(spec: Spec) -> likelihood.Guess:
    """Rough starting values inside the priors' support, with a square root of their covariance.

    The covariance is of the fixed coefficients and the family's parameters.
    """
    root = spec.root(partial=True)
    assert root is not None
    guess = likelihood.first_guess(spec.family, spec.layout, spec.moments, root[:2])
    theta = np.zeros(len(spec.layout.labels))
    theta[: len(guess.theta)] = guess.theta
    theta[list(spec.resolved.guesses)] = list(spec.resolved.guesses.values())
    theta = next(iter(of_terms(spec, theta)), theta)
    return likelihood.Guess(_inside(spec, theta, guess.basis), guess.basis)


def of_terms(spec: Spec, theta: np.ndarray) -> list[np.ndarray]:
    """Copies of ``theta`` at each starting point that a nonlinear curve gives, best first."""
    points = []
    for start in (start for term in spec.recipe.terms for start in term.starts):
        points.append(theta.copy())
        for name, coefficients in start.items():
            points[-1][spec.layout.coefficients(name)] = coefficients
    return points


def _inside(spec: Spec, theta: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Move ``theta``, in place, inside every prior's support, by about one sd under ``basis``."""
    step = np.abs(theta) / 2 + 1e-300
    step[: len(basis)] = np.linalg.norm(basis, axis=1)
    for block in spec.blocks:
        theta[block.indices] = block.start(theta, step)
    return theta


def guess_at(spec: Spec, theta: np.ndarray, rough: likelihood.Guess) -> likelihood.Guess:
    """A guess at ``theta``, moved inside the support, with a covariance adapted from ``rough``."""
    width = spec.layout.width
    basis = rough.basis.copy()
    basis[:width] *= leverage.inflation(spec)[:, None]
    for index in spec.layout.scalars.values():
        basis[index, index] = (abs(theta[index]) or 1) / np.sqrt(spec.moments.n + 1)
    return likelihood.Guess(_inside(spec, theta.copy(), basis), basis)


def unimodal(spec: Spec) -> bool:
    """Whether the posterior is known to have one mode: it is log-concave, or conjugate."""
    if spec.blocks[0].inverse_gamma and not spec.hierarchical:
        return True
    factors: list[Any] = [spec.family, *spec.blocks]
    return spec.layout.additive and all(factor.log_concave for factor in factors)


def conjugate(spec: Spec) -> bool:
    """Whether the coefficients are Gaussian given sigma, so that modes differ in sigma."""
    linear = spec.sufficient and not spec.hierarchical
    return linear and bool(sigma_prior(spec) and spec.root())


def over_sigma(spec: Spec, jacobian: float = 1.0, *, marginal: bool = False) -> list[np.ndarray]:
    """Find every mode of a linear model with Gaussian priors by scanning sigma; highest first.

    With ``marginal``, they are the modes of sigma's marginal posterior. ``jacobian`` is 1 for modes
    in log sigma, and 0 for modes in sigma.
    """
    (gsvd, near) = diagonalised(spec)
    prior = sigma_prior(spec)
    assert prior is not None

    def height(sigmas: np.ndarray) -> np.ndarray:
        """The log-likelihood of each sigma, with the coefficients maximised or integrated out."""
        constant, squares = gsvd.evidence(spec.moments, sigmas)
        volume = 0.0 if marginal else np.log(gsvd.conditional(sigmas)[1]).sum(axis=1) / 2
        return constant - squares / 2 - volume - (1 - jacobian) * np.log(sigmas)

    integrand = SigmaIntegrand(prior, height)
    # A lower mode can be the heavier one, so heights rule nothing out.
    peaks = integrand.peaks(near, 30 if marginal else np.inf)
    sigmas = integrand.sigma(np.array([peak.u for peak in peaks]))
    return list(np.column_stack([gsvd.conditional(sigmas)[0] @ gsvd.basis.T, sigmas]))


def prior_centre(spec: Spec, theta: np.ndarray) -> np.ndarray:
    """``theta`` with each coefficient at the centre of its prior, if it has a fixed one."""
    theta = theta.copy()
    width = spec.layout.width
    root = spec.root(partial=True)
    assert root is not None
    for block in spec.blocks:
        if block.indices[0] < width and not block.root(spec.layout.head):
            theta[block.indices] = block.centre(theta)
    unit = np.where(np.array(spec.scales.spreads) > 0, spec.scales.spreads, 1.0)
    misfit = root.target - root.matrix @ theta[:width]
    theta[:width] += np.linalg.lstsq(root.matrix / unit, misfit)[0] / unit
    return theta


def scales(spec: Spec, theta: np.ndarray, far: np.ndarray) -> Iterator[Start]:
    """Starts with each scalar of the family ten times smaller and larger, and nearer ``far``.

    ``far`` is a fit with the coefficients at their priors' centres.
    """
    layout = spec.layout
    indices = [index for name, index in layout.scalars.items() if layout.ranges[name] != "identity"]

    def moved(indices: list[int], steps: Any) -> Start:
        """A start with ``steps`` added to these parameters' logs, or logits."""
        other = theta.copy()
        for index, step in zip(indices, steps, strict=True):
            odds = layout.ranges[layout.labels[index]] == "logit"
            other[index] *= np.exp(step) / (1 + odds * theta[index] * np.expm1(step))
        return Start(other, "coef")

    for index in indices:
        yield from (moved([index], [step]) for step in (-np.log(10), np.log(10)))
    with np.errstate(all="ignore"):
        logs = np.nan_to_num(np.log(far[indices] / theta[indices]), posinf=0, neginf=0)
    # Where several priors conflict with the data, the noise may absorb only the smaller conflicts.
    count = min(int(np.abs(logs).max(initial=0) / 1.5), 6)
    for part in np.arange(1, count + 1) / (count + 1):
        yield moved(indices, part * logs)


def tilts(spec: Spec, theta: np.ndarray) -> Iterator[Start]:
    """Starts with each slope of an auxiliary formula, such as sigma's, steep in either direction.

    The mean then follows one part of the rows.
    """
    for name, scales in spec.scales.auxiliary.items():
        indices = spec.layout.coefficients(name)
        intercept = spec.recipe.designs[name].intercept
        for k in [k for k, sd in enumerate(scales.spreads) if sd][:_MOST_NEIGHBOURS]:
            for step in np.array([-1.5, 1.5]) * scales.spread / scales.spreads[k]:
                tilted = theta.copy()
                tilted[indices[0]] += intercept * (theta[indices[k]] - step) * scales.means[k]
                tilted[indices[k]] = step
                yield Start(tilted, "coef")


def thinned(spec: Spec, size: int) -> Rows:
    """At most ``size`` rows, at even quantiles of the response, weighted to stand for all."""
    rows = spec.source.sample_rows()
    order = np.argsort(rows.response, kind="stable")
    reach = np.cumsum(rows.counts[order])
    size = int(min(size, reach[-1]))
    at = order[np.searchsorted(reach, (np.arange(size) + 0.5) * reach[-1] / size)]
    return replace(rows.take(at), weights=np.full(size, spec.moments.n / size))


def _working_response(spec: Spec, rows: Rows) -> np.ndarray:
    """The response on the scale of the linear predictor, less any offset."""
    return rows.less_offset(spec.family.linked(rows.response))


def _redescends(spec: Spec, rows: Callable[[], Rows], theta: np.ndarray) -> bool:
    """Whether a fit near ``theta`` can treat a row as an outlier, judged on 100 of the ``rows``."""

    def sample() -> tuple[np.ndarray, Values]:
        """The responses of those rows, and the family's values there."""
        every = rows()
        some = every.take(slice(None, None, -(-len(every) // 100))).without_groups()
        return some.response[:, None], predictors.values(spec.layout, some, theta[None])

    return likelihood_shape.redescends(spec.family, sample)


def _level_medians(values: np.ndarray, level: np.ndarray) -> np.ndarray:
    """``values``, with each row replaced by the median of the rows in its ``level``."""
    import pandas as pd

    return pd.DataFrame(values).groupby(level).transform("median").to_numpy().reshape(values.shape)


def resistant(spec: Spec, theta: np.ndarray, level: np.ndarray | None = None) -> list[np.ndarray]:
    """Copies of ``theta`` at high-breakdown regression fits; none if no row can be an outlier.

    With the ``level`` of each training row, the slopes are fitted within levels.
    """
    if not _redescends(spec, lambda: thinned(spec, 100), theta):
        return []
    if level is not None:
        rows = spec.training
        x = rows.x - _level_medians(rows.x, level)
        y = _working_response(spec, rows)
        x[:, 0] = 1 if spec.recipe.design.intercept else x[:, 0]
        inner = Rows.of(rows.index, x, y - _level_medians(y, level), rows.weights)
        rows = thinned(spec.on_rows(inner), _RESISTANT_ROWS)
        y = rows.response
    else:
        rows = thinned(spec, _RESISTANT_ROWS)
        y = _working_response(spec, rows)
    width = spec.layout.width
    if len(rows) <= width:
        return []
    # Standardised by the bulk of the rows, and as a change from ``theta``.
    change = np.eye(width)
    if spec.recipe.design.intercept:
        change[0, 1:] = -np.median(rows.x[:, 1:], axis=0)
    change /= np.where(np.array(spec.scales.spreads) > 0, spec.scales.spreads, 1.0)
    base = np.append(np.median(y), np.zeros(width - 1)) * spec.recipe.design.intercept
    fits = []
    for coef, sd in high_breakdown.fits(rows.x @ change, y - rows.x @ base):
        fits.append(theta.copy())
        fits[-1][:width] = base + change @ coef
        start = dict(zip(spec.family.parameters, spec.family.start(sd), strict=True))
        fits[-1][spec.layout.indices("family")] = [start[name] for name in spec.layout.scalars]
    return fits


def with_effects(spec: Spec, theta: np.ndarray) -> np.ndarray:
    """Starting values with each group's intercept set to the median residual of its rows."""
    rows = spec.training
    theta = theta.copy()
    width = spec.layout.width
    theta[spec.layout.indices("effect")] = 0
    residual = _working_response(spec, rows) - rows.x @ theta[:width]
    if spec.recipe.design.intercept:
        theta[0] += (middle := np.median(residual))
        residual = residual - middle
    for group, columns, block in zip(
        spec.recipe.groups, rows.groups, spec.group_priors, strict=True
    ):
        if group.design.intercept and group.parameter == MU:
            effects = _level_medians(residual, columns.codes)
            theta[block.first + columns.codes] = effects
            residual = residual - effects
    return theta


def _outlier_swaps(spec: Spec, theta: np.ndarray, basis: np.ndarray) -> Iterator[np.ndarray]:
    """Starts near a mode that each change whether one influential row counts as an outlier.

    A start follows an outlier that few other rows oppose, or releases a row that the fit leans on.
    """
    rows = spec.training
    width = spec.layout.width
    eta = rows.x @ theta[:width]
    first, second = spec.family.derivatives(rows.y, predictors.values(spec.layout, rows, theta))
    along = rows.x @ basis[:width]
    curvature = -second[0][0]
    variance = (along**2).sum(axis=1)
    sharpest = np.nanmax(curvature)
    hat = np.clip(rows.counts * curvature * variance, 0, 0.999)
    released = -rows.counts * variance * first[0] / (1 - hat)
    shift = np.where(curvature < sharpest / 10, _working_response(spec, rows) - eta, released)
    sway = rows.counts * variance * sharpest * (shift**2 * sharpest > 4)
    for row in np.argsort(-sway)[:_MOST_NEIGHBOURS]:
        if sway[row] > 0.2:
            moved = theta.copy()
            moved[:width] += basis[:width] @ along[row] * shift[row] / variance[row]
            yield moved


def _prior_data_flips(
    spec: Spec, theta: np.ndarray, basis: np.ndarray, indices: list[int]
) -> list[np.ndarray]:
    """Starts that move one coefficient to a second peak between its prior and the data.

    ``indices`` are the coefficients with heavy-tailed priors. The mode ``theta`` has the covariance
    ``basis @ basis.T``.
    """
    covariance = basis @ basis[indices].T
    width = spec.layout.width
    directions = covariance / covariance[indices, np.arange(len(indices))]
    directions[width:] = 0
    data = spec.curvature(theta, directions)
    centre = prior_centre(spec, theta)
    slopes = data.gradient @ directions
    curvatures = np.diag(data.information)
    peaks = []
    for k, index in enumerate(indices):
        if not curvatures[k] > 0:
            continue
        steps = np.linspace(centre[index] - theta[index], slopes[k] / curvatures[k], 25)
        points = theta + steps[:, None] * directions[:, k]
        heights = spec.log_prior(points).sum(axis=1) + steps * (
            slopes[k] - curvatures[k] * steps / 2
        )
        own = np.abs(steps).argmin()
        peaks += [
            (heights[j] - heights[own], points[j])
            for j in local_maxima(heights)
            if abs(j - own) > 1
        ]
    peaks.sort(key=lambda pair: -pair[0])
    return [point for gain, point in peaks[:_MOST_NEIGHBOURS] if gain > -25]


def neighbours(spec: Spec, theta: np.ndarray, basis: np.ndarray) -> Iterator[Start]:
    """Starts for finding modes next to the mode ``theta``, whose covariance is ``basis basis'``.

    Each switches one row between outlier and not, or moves one coefficient between its heavy-tailed
    prior and the data.
    """
    width = spec.layout.width
    heavy = [int(s) for b in spec.blocks if not b.log_concave for s in b.indices if s < width]
    with np.errstate(all="ignore"):
        points = _prior_data_flips(spec, theta, basis, heavy) if heavy else []
        if not spec.sufficient and _redescends(spec, lambda: spec.training, theta):
            points += _outlier_swaps(spec, theta, basis)
    return (Start(point, None) for point in points)
