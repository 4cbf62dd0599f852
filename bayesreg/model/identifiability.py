"""What the rows cannot determine, and whether the priors make up for it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data.moments import Moments, norms, null_space
from bayesreg.data.rows import MU, Rows
from bayesreg.model import empty_levels, exact_cells, likelihood
from bayesreg.model.families import BaseFamily
from bayesreg.model.priors.centred_slopes import CentredSlopes
from bayesreg.model.priors.joint import Conjugate
from bayesreg.model.priors.layout import Layout
from bayesreg.model.priors.relative import NoiseScaledPrior
from bayesreg.model.priors.scalar import Intercept, UnivariatePrior
from bayesreg.model.spec import Spec
from bayesreg.numerics import newton

_SAMPLE = 4000


def _involved(null: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.abs(null).max(axis=0, initial=0) > 1e-6)


def undetermined(spec: Spec) -> list[int]:
    """The coefficients of collinear columns."""
    parts = {MU: spec.moments} | spec.moments.auxiliary
    indices = (spec.layout.coefficients(name)[_involved(m.null)] for name, m in parts.items())
    return np.concatenate([*indices, _constant(spec), _past_the_hurdle(spec)]).tolist()


def _past_the_hurdle(spec: Spec) -> np.ndarray:
    """The columns that are collinear just in the positive rows, which alone speak of them."""
    rows, found = spec.rows, np.zeros(0, dtype=np.int64)
    if rows is None or not spec.family.untruncated.positive or len(spec.moments.null):
        return found
    positive = np.flatnonzero(rows.response > 0)
    for at in (positive[:: len(positive) // _SAMPLE + 1], positive) if len(positive) else ():
        if not len(found := _involved(Moments.of(rows.take(at).fixed()).null)):
            break
    return found


def _constant(spec: Spec) -> np.ndarray:
    """The columns that add up to a constant, which cutpoints supply already."""
    moments = spec.moments
    if not spec.family.cuts or not spec.layout.width or len(moments.null):
        return np.zeros(0, dtype=np.int64)
    x, ones = moments.r[:-1, :-1], moments.ones
    weights = np.linalg.lstsq(x / norms(x), ones / np.sqrt(moments.n))[0]
    return _involved(weights[None] * (ones @ ones > (1 - 1e-12) * moments.n))


def collinearity(spec: Spec) -> str | None:
    """Why the rows do not determine the coefficients, if they do not."""
    moments, width = spec.moments, spec.layout.width
    if not (indices := undetermined(spec)):
        return None
    if len(_constant(spec)):
        names = listing(spec.layout.labels[k] for k in indices)
        return f"the columns {names} are collinear with the cutpoints"
    if len(hidden := _past_the_hurdle(spec)):
        names = listing(spec.layout.labels[k] for k in hidden)
        return f"the columns {names} are constant or collinear where the response is above zero"
    if moments.rows < width:
        return f"there are more columns ({width}) than rows ({moments.rows})"
    return f"the columns {listing(spec.layout.labels[index] for index in indices)} are collinear"


def escape(family: BaseFamily, rows: Rows, shrink: bool = True) -> np.ndarray | None:
    """A direction of the coefficients in which the likelihood never falls, if there is one.

    Newton's steps shrink at a maximum, but keep their length along such a direction.
    """
    if (concave := family.separable()) is None:
        return None
    rows, layout = rows.fixed(), Layout.of_columns(rows.x.shape[1])
    # If part of the rows already pins the coefficients down, all of them do.
    parts = [rows.take(slice(None, None, len(rows) // _SAMPLE))] if len(rows) > 2 * _SAMPLE else []
    for part in [*parts, rows]:
        moments = Moments.of(part)
        if len(moments.null) and part is not rows:
            continue
        guess = likelihood.first_guess(concave, layout, moments)
        curvature = partial(likelihood.row_curvature, concave, layout, part)
        mode = likelihood.maximise(curvature, guess, layout)
        if mode.converged and np.abs(part.x @ mode.step).max() < 0.01:
            return None
    # A stray row makes Newton's steps look long. Shrinking a row does not change what separates.
    size = np.abs(rows.x)
    usual = np.array([np.median(column[column > 0]) if column.any() else 1 for column in size.T])
    reach = (size / usual).max(axis=1)
    if not shrink or reach.max() < 1000:
        return mode.step
    x = rows.x / np.where(reach > 100, reach, 1)[:, None]
    return escape(family, rows.with_x(x), shrink=False)


def unsettled(spec: Spec, mode: newton.Mode) -> list[int]:
    """The coefficients along which a likelihood that Newton's method has climbed stays level."""
    layout, sizes = spec.layout, np.zeros(len(mode.point))
    for name in spec.recipe.designs:
        moments, unit = spec.moments.part(name), spec.scales.part(name).spread
        sizes[layout.coefficients(name)] = (
            np.where(moments.sd > 0, moments.sd, moments.rms)[:-1] / unit
        )
    loose = np.abs(mode.step) * sizes > 0.01
    if not mode.definite:  # Some coefficient does not enter it at all.
        information = np.diag(
            spec.curvature(layout.bounded(mode.point)[0], np.eye(len(sizes))).information
        )
        loose |= (sizes > 0) & (np.abs(information) < 1e-9 * sizes**2)
    return np.flatnonzero(loose).tolist()


def _separating_any(spec: Spec) -> list[int]:
    """`separating`, by a search of the whole likelihood, which a Dask table does not get."""
    if spec.rows is None or undetermined(spec) or spec.layout.penalised:
        return []
    guess, rows = likelihood.first_guess(spec.family, spec.layout, spec.moments), spec.rows
    parts = [rows.take(slice(None, None, len(rows) // _SAMPLE))] if len(rows) > 2 * _SAMPLE else []
    for part in [*parts, rows]:
        mode = likelihood.maximise(spec.on_rows(part).curvature, guess, spec.layout)
        if not (indices := unsettled(spec, mode)) and mode.definite:
            break
    return indices


def separating(spec: Spec) -> list[int]:
    """The coefficients that can grow without bound because they separate the outcomes."""
    if spec.family.separates:
        return _separating_any(empty_levels.left_out(spec) or spec)
    rows = spec.source.separation_rows(escape)
    if rows is None or len(spec.moments.null) or len(spec.layout.indices("effect")):
        return []
    direction = escape(spec.family, rows)
    if direction is None:
        return []
    size = np.abs(direction) * spec.moments.rms[:-1]
    return np.flatnonzero(size > 1e-3 * size.max()).tolist()


def separation(spec: Spec, indices: list[int] | None = None) -> str | None:
    """Why the likelihood has no maximum, if some ``indices`` are `separating`."""
    indices = separating(spec) if indices is None else indices
    names = listing(spec.layout.labels[index] for index in indices)
    reason = f"the outcomes are separated: {names} can predict some rows perfectly"
    if spec.family.censored:
        reason = f"nothing bounds {names}, as when every row of a level is censored"
    elif spec.family.positive and max(indices, default=0) < spec.layout.width:
        reason = f"the likelihood of the positive values keeps rising along {names}"
    return reason if indices else None


def vanishes_at_zero(spec: Spec) -> bool:
    """Whether sigma is known, or its prior falls faster than any power towards zero."""
    for block in spec.blocks:
        if isinstance(block, UnivariatePrior) and block.labels == (spec.family.noise,):
            low = None if block.learned else block.bounds(np.zeros(0))[0]
            return block.dist in ("InverseGamma", "LogNormal", "Wald") or bool(np.any(low))
    return not spec.family.noise or isinstance(spec.blocks[0], Conjugate)


def _in_logs(spec: Spec) -> Moments | None:
    """The moments of the log of a positive response that has a spread, if its rows are at hand."""
    family, rows = spec.family, spec.rows
    if rows is None or family.discrete or not (family.multiplicative and family.noise):
        return None
    rows = rows.fixed().take(rows.response > 0)
    return Moments.of(replace(rows, y=np.log(rows.response))) if len(rows) else None


def exact_in_logs(spec: Spec) -> bool:
    """Whether the columns fit the log of such a response exactly."""
    return bool((moments := _in_logs(spec)) and not moments.least_squares[1])


def fits_exactly(spec: Spec) -> bool:
    """Whether the density is unbounded at sigma = 0."""
    if vanishes_at_zero(spec):
        return False
    return not spec.moments.least_squares[1] if spec.family.additive else exact_in_logs(spec)


def _exact_within_levels(spec: Spec) -> str | None:
    """A grouping whose intercepts, with the fixed columns, leave no noise and rows to spare."""
    if spec.rows is None or not spec.family.additive or vanishes_at_zero(spec):
        return None
    rows = spec.rows
    for group, columns in zip(spec.recipe.groups, rows.groups, strict=True):
        if not group.design.intercept or group.parameter != MU:
            continue
        # Differences from each level's first row remove its intercept, without rounding error.
        first = np.unique(columns.codes, return_index=True)[1][columns.codes]
        y = rows.response if rows.offset is None else rows.response - rows.offset
        within = Moments.of(Rows.of(rows.index, rows.x - rows.x[first], y - y[first]))
        if not within.least_squares[1] and spec.moments.n > within.rank + len(group.levels):
            return group.name
    return None


def _exact_with_smooths(spec: Spec) -> bool:
    """Whether those terms' columns, with the fixed ones, leave no noise and rows to spare."""
    if not len(spec.layout.indices("basis")) or not spec.family.additive or vanishes_at_zero(spec):
        return False
    moments = spec.widened[1]
    return not moments.least_squares[1] and moments.n > moments.rank


def check(spec: Spec) -> None:
    """Refuse an improper posterior, and give notice of collinear columns."""
    if fits_exactly(spec) and (moments := _in_logs(spec) or spec.moments).n > moments.rank:
        what = "is fitted exactly by the predictors" if moments.sd[-1] else "is constant"
        raise BayesRegError(
            f"The response {spec.recipe.response.text!r} {what}, so the posterior of sigma piles "
            f"up at zero and is improper. Look for a predictor that copies the response, give the "
            f"known noise with sigma=, or give sigma an InverseGamma prior."
        )
    if _exact_with_smooths(spec):
        raise BayesRegError(
            f"The response {spec.recipe.response.text!r} is fitted exactly by the smooth or "
            f"monotone terms, so the posterior of sigma is improper. Look for a predictor that it "
            f"was calculated from, or give the known noise with sigma=."
        )
    if name := _exact_within_levels(spec):
        raise BayesRegError(
            f"The response {spec.recipe.response.text!r} is fitted exactly once each level of "
            f"{name!r} has its own intercept, so the posterior of sigma is improper. If it was "
            f"measured once per level, use one row per level and no group term. Otherwise give "
            f"the known noise with sigma=, or give sigma an InverseGamma prior."
        )
    empty_levels.check(spec)
    _check_flat(spec)
    exact_cells.check(spec)
    if reason := collinearity(spec):
        warn(
            f"The data do not determine every coefficient: {reason}. The priors settle the rest, "
            f"and there is no MLE. Remove columns if that is not what you meant.",
            DataWarning,
        )


def _check_flat(spec: Spec) -> None:
    moments, width = spec.moments, spec.layout.width
    loose = [b for b in spec.blocks if isinstance(b, UnivariatePrior) and not b.proper]
    flat = [(s, b.dist == "HalfFlat") for b in loose for s in b.indices if s < width]
    improper = "The posterior is improper: {}. Use proper priors, such as the defaults."
    for block in loose:
        label = block.labels[0]
        if label == spec.family.noise and moments.n - len(flat) < 2:
            reason = f"{moments.n:g} rows are too few for flat priors on sigma and the coefficients"
            raise BayesRegError(improper.format(reason))
        for name, parameter in spec.family.free.items():
            formula = spec.layout.coefficients(name) if name in spec.layout.links else np.zeros(0)
            way = "falls" if parameter.link == "logit" else "grows"
            if parameter.levels_off and (label == name or np.isin(block.indices, formula).any()):
                raise BayesRegError(improper.format(f"the likelihood levels off as {name} {way}"))
    unseen = loose and len(_constant(spec)) + len(_past_the_hurdle(spec))
    auxiliary = [s for b in loose for s in b.indices if s >= width or unseen]
    if spec.family.separates and loose:
        separated = [s for s in separating(spec) if any(s in block.indices for block in loose)]
        if names := listing(spec.layout.labels[index] for index in separated):
            reason = f"the outcomes are separated, and {names} have flat priors"
            raise BayesRegError(improper.format(reason))
    if tangled := [spec.layout.labels[index] for index in undetermined(spec) if index in auxiliary]:
        raise BayesRegError(
            improper.format(f"{listing(tangled)} have flat priors and are collinear")
        )
    for group in spec.recipe.groups:
        flat_sds = {b.labels[0] for b in loose} & {
            f"sd({e}|{group.name})" for e in group.design.names
        }
        if flat_sds and len(group.levels) < 2 + bool(flat):
            raise BayesRegError(improper.format(f"{group.name!r} has too few levels for a flat sd"))
    if not flat:
        return
    indices, one_sided = (np.array(part) for part in zip(*flat, strict=True))
    directions = np.eye(width)[:, indices]
    # A default prior holds a slope, and then the intercept, in place at the predictors' means.
    for slopes in (b.inner if isinstance(b, NoiseScaledPrior) else b for b in spec.blocks):
        if isinstance(slopes, CentredSlopes) and slopes.indices[0] < width:
            root, own = slopes.root(spec.layout.head).matrix, slopes.indices < width
            rows_of_own, at = root[own], slopes.indices[own]
            directions[at] = -np.linalg.solve(rows_of_own[:, at], rows_of_own[:, indices])
    if any(isinstance(each, Intercept) and each.at_means for each in spec.blocks):
        directions[0] = -np.array(spec.scales.means) @ directions
    flats = [spec.recipe.design.names[index] for index in indices]
    columns = moments.r[:, :-1] @ directions
    columns[:, (moments.sd[indices] == 0) & (directions[0] != 0) & (indices > 0)] = 0
    for direction in null_space(columns):
        if _allowed(direction, one_sided) or _allowed(-direction, one_sided):
            tangled = [flats[k] for k in _involved(direction[None])]
            reason = f"{listing(tangled)} have flat priors and are collinear"
            raise BayesRegError(improper.format(reason))
    if (rows := spec.source.separation_rows(escape)) is not None:
        direction = escape(spec.family, rows.with_x(rows.x @ directions))
        if direction is not None and _allowed(direction, one_sided):
            reason = f"the outcomes are separated, and {listing(flats)} have flat priors"
            raise BayesRegError(improper.format(reason))


def _allowed(direction: np.ndarray, one_sided: np.ndarray) -> bool:
    return bool((direction[one_sided] > -1e-8 * np.abs(direction).max()).all())
