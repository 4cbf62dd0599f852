"""What the rows cannot determine, and whether the priors make up for it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data.moments import Moments, norms, null_space, r_factor
from bayesreg.data.rows import MU, Rows
from bayesreg.model import empty_levels, exact_cells, likelihood, predictors
from bayesreg.model.families import BaseFamily
from bayesreg.model.priors.layout import Layout
from bayesreg.model.priors.shrinkage import ShrunkSlopes
from bayesreg.model.responses.encoding import Confounded, collinear_columns
from bayesreg.model.spec import Spec
from bayesreg.numerics import newton

_SAMPLE = 4000
_SEPARATING: WeakKeyDictionary[Spec, list[int]] = WeakKeyDictionary()


def _confounded(spec: Spec) -> Confounded:
    """The columns that are undetermined for this kind of response, though not collinear."""
    if len(spec.moments.null):
        return Confounded(np.zeros(0, dtype=np.int64), "")
    return spec.response.confounded_columns(spec.moments, spec.rows)


def _tangent_rows(spec: Spec) -> Rows | None:
    """The fixed columns of a model that is not additive, linearised at its best start."""
    starts = [start for term in spec.recipe.terms for start in term.starts]
    if not starts or spec.rows is None:
        return None
    layout = spec.layout
    theta = np.zeros(len(spec.layout.labels))
    for name, coefficients in starts[0].items():
        theta[layout.coefficients(name)] = coefficients
    rows = predictors.tangent(layout, spec.rows, theta)
    x = predictors.dense(layout, rows, below=layout.mu_width)[1]
    return rows.fixed().with_x(np.nan_to_num(x))


def not_told_apart(spec: Spec) -> np.ndarray:
    """The inner coefficients whose effects on the curve cancel, or vanish, at its best start."""
    if not (rows := _tangent_rows(spec)):
        return np.zeros(0, dtype=np.int64)
    x = rows.x.copy()
    for name in spec.layout.inner:  # Slopes are taken about the means, so that no origin matters.
        if spec.recipe.designs[name].intercept:
            first, *slopes = spec.layout.coefficients(name)
            x[:, slopes] -= np.outer(x[:, first], spec.scales.part(name).means[1:])
    _, values, axes = np.linalg.svd(r_factor(x / norms(x)))
    # Central differences leave an error of about 1e-10 in each column.
    return np.flatnonzero(np.abs(axes[values < 1e-6]).max(axis=0, initial=0) > 1e-3)


def undetermined(spec: Spec) -> list[int]:
    """The indices of the coefficients of collinear columns, in any formula."""
    parts = {MU: spec.moments} | spec.moments.auxiliary
    indices = (spec.layout.coefficients(p)[collinear_columns(m.null)] for p, m in parts.items())
    return np.concatenate([*indices, _confounded(spec).columns, not_told_apart(spec)]).tolist()


def collinearity(spec: Spec) -> str | None:
    """Why the rows do not determine the coefficients, in words; None if they do."""
    if not (indices := undetermined(spec)):
        return None
    (columns, reason) = _confounded(spec)
    labels = spec.layout.labels
    width = spec.layout.width
    if len(columns):
        return f"the columns {listing(labels[k] for k in columns)} {reason}"
    if len(cancelling := not_told_apart(spec)):
        return f"the curve stays the same along a ridge in {listing(labels[k] for k in cancelling)}"
    if spec.moments.rows < width:
        return f"there are more columns ({width}) than rows ({spec.moments.rows})"
    return f"the columns {listing(labels[k] for k in indices)} are collinear"


def _sample_then_all(rows: Rows) -> list[Rows]:
    """A regular sample of the rows if they are many, and then all of them.

    If part of the rows already pins the coefficients down, all of them do.
    """
    if len(rows) > 2 * _SAMPLE:
        return [rows.take(slice(None, None, len(rows) // _SAMPLE)), rows]
    return [rows]


def separating_direction(family: BaseFamily, rows: Rows, shrink: bool = True) -> np.ndarray | None:
    """A direction of the coefficients in which the likelihood never falls, if there is one.

    Newton's steps shrink at a maximum, but keep their length along such a direction.
    """
    if (concave := family.separable()) is None:
        return None
    rows, layout = rows.fixed(), Layout.of_columns(rows.x.shape[1])
    for part in _sample_then_all(rows):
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
    return separating_direction(family, rows.with_x(x), shrink=False)


def unsettled(spec: Spec, mode: newton.Mode) -> list[int]:
    """The coefficients that the likelihood does not pin down where Newton's method stopped."""
    layout = spec.layout
    sizes = np.zeros(len(mode.point))
    for name in spec.recipe.designs:
        moments = spec.moments.part(name)
        unit = spec.scales.part(name).spread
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


def _separating_by_search(spec: Spec) -> list[int]:
    """`separating`, found by maximising the whole likelihood. A Dask table is not searched."""
    spec = empty_levels.left_out(spec) or spec
    if spec.rows is None or undetermined(spec) or spec.layout.penalised:
        return []

    def maximise(rows: Rows) -> tuple[list[int], bool]:
        """The coefficients that these rows leave `unsettled`, and whether it is a true maximum."""
        guess = likelihood.first_guess(spec.family, spec.layout, spec.moments)
        mode = likelihood.maximise(spec.on_rows(rows).curvature, guess, spec.layout)
        return unsettled(spec, mode), mode.definite

    return spec.response.search_for_separation(_sample_then_all(spec.rows), maximise)


def _find_separating(spec: Spec) -> list[int]:
    """Compute `separating`, which may take a fit by maximum likelihood."""
    if not spec.layout.additive:
        return []
    if indices := _separating_by_search(spec):
        return indices
    rows = spec.source.separation_rows(separating_direction)
    if rows is None or len(spec.moments.null) or len(spec.layout.indices("effect")):
        return []
    direction = separating_direction(spec.family, rows)
    if direction is None:
        return []
    size = np.abs(direction) * spec.moments.rms[:-1]
    return np.flatnonzero(size > 1e-3 * size.max()).tolist()


def separating(spec: Spec) -> list[int]:
    """The coefficients that can grow without bound because they separate the outcomes."""
    if spec not in _SEPARATING:
        _SEPARATING[spec] = _find_separating(spec)
    return _SEPARATING[spec]


def separation(spec: Spec) -> str | None:
    """Why the likelihood has no maximum, in words, if some coefficients are `separating`."""
    indices = separating(spec)
    names = listing(spec.layout.labels[index] for index in indices)
    if not indices:
        return None
    return spec.response.separation_reason(names, max(indices) < spec.layout.width)


def _sigma_kept_from_zero(spec: Spec) -> bool:
    """Whether sigma is one number, whose prior falls faster than any power towards zero."""
    sigma = spec.layout.scalars.get(str(spec.family.noise))
    return any(sigma in block.indices and block.vanishes_at_zero for block in spec.blocks)


def _noise_scale_moments(spec: Spec) -> Moments | None:
    """The moments of y or log(y), to whichever the noise adds, if its sd could fall to zero."""
    if _sigma_kept_from_zero(spec):
        return None
    if rows := _tangent_rows(spec):
        return spec.response.noise_scale_moments(Moments.of(rows), rows)
    return spec.response.noise_scale_moments(spec.moments, spec.rows)


def _no_residual(moments: Moments | None) -> bool:
    """Whether there are moments, and least squares on them leaves no error."""
    return moments is not None and not moments.least_squares[1]


def exact_in_logs(spec: Spec) -> bool:
    """Whether the noise adds to log(y), and the fixed columns fit that exactly."""
    return _no_residual(spec.response.log_scale_moments(spec.rows))


def fits_exactly(spec: Spec) -> bool:
    """Whether the fixed columns fit y so well that the density is unbounded at sigma = 0."""
    return _no_residual(_noise_scale_moments(spec))


def _exact_within_levels(spec: Spec, rows: Rows) -> str | None:
    """A grouping whose intercepts, with the fixed columns, fit y exactly with rows to spare."""
    for group, columns in zip(spec.recipe.groups, rows.groups, strict=True):
        if not group.design.intercept or group.parameter != MU:
            continue
        # Differences from each level's first row remove its intercept, without rounding error.
        first = np.unique(columns.codes, return_index=True)[1][columns.codes]
        y = rows.less_offset(rows.response)
        within = Moments.of(Rows.of(rows.index, rows.x - rows.x[first], y - y[first]))
        if not within.least_squares[1] and spec.moments.n > within.rank + len(group.levels):
            return group.name
    return None


def _exact_with_smooths(spec: Spec) -> bool:
    """Whether the smooths' columns, with the fixed ones, fit y exactly with rows to spare."""
    if not len(spec.layout.indices("basis")):
        return False
    moments = spec.widened[1]
    return not moments.least_squares[1] and moments.n > moments.rank


def _refuse_exact_fit(spec: Spec) -> None:
    """Refuse a response that the terms fit with no error, so that sigma's posterior is improper."""
    response = f"The response {spec.recipe.response.text!r}"
    moments = _noise_scale_moments(spec)
    if moments and _no_residual(moments) and moments.n > moments.rank:
        what = "is fitted exactly by the predictors" if moments.sd[-1] else "is constant"
        raise BayesRegError(
            f"{response} {what}, so the posterior of sigma piles up at zero and is improper. Look "
            f"for a predictor that copies the response, give the known noise with sigma=, or give "
            f"sigma an InverseGamma prior."
        )
    if moments is not spec.moments:  # The other terms are tried on y alone, and not on its log.
        return
    if _exact_with_smooths(spec):
        raise BayesRegError(
            f"{response} is fitted exactly by the smooth or monotone terms, so the posterior of "
            f"sigma is improper. Look for a predictor that it was calculated from, or give the "
            f"known noise with sigma=."
        )
    if spec.rows is not None and (name := _exact_within_levels(spec, spec.rows)):
        raise BayesRegError(
            f"{response} is fitted exactly once each level of {name!r} has its own intercept, so "
            f"the posterior of sigma is improper. If it was measured once per level, use one row "
            f"per level and no group term. Otherwise give the known noise with sigma=, or give "
            f"sigma an InverseGamma prior."
        )


def _width_is_shrunk(spec: Spec) -> bool:
    """Whether columns outnumber rows, but those without a shrinkage prior are determined."""
    shrunk = [k for block in spec.blocks if isinstance(block, ShrunkSlopes) for k in block.indices]
    if not shrunk or spec.moments.rows >= spec.layout.width:
        return False
    others = np.setdiff1d(np.arange(spec.layout.width), shrunk)
    return not len(null_space(spec.moments.r[:, others]))


def check(spec: Spec) -> None:
    """Refuse an improper posterior, and warn of collinear columns."""
    _refuse_exact_fit(spec)
    empty_levels.check(spec)
    if reason := next(_improper_under_flat_priors(spec), None):
        raise BayesRegError(
            f"The posterior is improper: {reason}. Use proper priors, such as the defaults."
        )
    exact_cells.check(spec)
    if reason := collinearity(spec):
        advice = "Remove columns if that is not what you meant."
        if _width_is_shrunk(spec):
            advice = "A shrinkage prior is meant for this, but check that it says what you believe."
        warn(
            f"The data do not determine every coefficient: {reason}. The priors settle the rest, "
            f"and there is no MLE. {advice}",
            DataWarning,
        )


def _improper_under_flat_priors(spec: Spec) -> Iterator[str]:
    """Each way, in words, in which a flat prior leaves the posterior improper."""
    blocks = [block for block in spec.blocks if not block.proper]
    if not blocks:
        return
    layout = spec.layout
    names = {block.labels[0] for block in blocks}
    one_sided = {
        int(k): block.bounds(np.zeros(0))[0] is not None for block in blocks for k in block.indices
    }
    coefficients = {k: one for k, one in one_sided.items() if k < layout.width}
    sigma = layout.scalars.get(str(spec.family.noise))
    if sigma in one_sided and spec.moments.n - len(coefficients) < 2:
        yield f"{spec.moments.n:g} rows are too few for flat priors on sigma and the coefficients"
    for name, parameter in spec.family.free.items():
        formula = layout.coefficients(name) if name in layout.links else ()
        if parameter.levels_off and (name in names or any(k in one_sided for k in formula)):
            way = "falls" if parameter.link == "logit" else "grows"
            yield f"the likelihood levels off as {name} {way}"
    if separated := [layout.labels[k] for k in _separating_by_search(spec) if k in one_sided]:
        yield f"the outcomes are separated, and {listing(separated)} have flat priors"
    # Otherwise the first formula's are judged last, with those that other priors hold in place.
    judged = one_sided if len(_confounded(spec).columns) else one_sided.keys() - coefficients
    if collinear := [layout.labels[k] for k in undetermined(spec) if k in judged]:
        yield f"{listing(collinear)} have flat priors and are collinear"
    for group in spec.recipe.groups:
        sds = {f"sd({effect}|{group.name})" for effect in group.design.names}
        if sds & names and len(group.levels) < 2 + bool(coefficients):
            yield f"{group.name!r} has too few levels for a flat sd"
    if coefficients:
        indices, signed = map(np.array, zip(*coefficients.items(), strict=True))
        yield from _unbounded_coefficients(spec, indices, signed)


def _unbounded_coefficients(
    spec: Spec, indices: np.ndarray, one_sided: np.ndarray
) -> Iterator[str]:
    """Why the rows leave the first formula's flat coefficients unbounded, if they do.

    Those are at ``indices``, and the ``one_sided`` among them cannot fall below zero.
    """
    moments = spec.moments
    directions = np.eye(spec.layout.width)[:, indices]
    for block in spec.blocks:  # A default prior holds its coefficients at the predictors' means.
        directions = block.follow(directions, spec.layout.head)
    names = [spec.recipe.design.names[index] for index in indices]
    columns = moments.r[:, :-1] @ directions
    columns[:, (moments.sd[indices] == 0) & (directions[0] != 0) & (indices > 0)] = 0
    for direction in null_space(columns):
        if _stays_positive(direction, one_sided) or _stays_positive(-direction, one_sided):
            collinear = [names[k] for k in collinear_columns(direction[None])]
            yield f"{listing(collinear)} have flat priors and are collinear"
    if (rows := spec.source.separation_rows(separating_direction)) is not None:
        direction = separating_direction(spec.family, rows.with_x(rows.x @ directions))
        if direction is not None and _stays_positive(direction, one_sided):
            yield f"the outcomes are separated, and {listing(names)} have flat priors"


def _stays_positive(direction: np.ndarray, one_sided: np.ndarray) -> bool:
    """Whether none of the ``one_sided`` coefficients falls along ``direction``."""
    return bool((direction[one_sided] > -1e-8 * np.abs(direction).max()).all())
