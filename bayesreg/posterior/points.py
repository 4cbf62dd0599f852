"""The MAP and the MLE, or the reason why one does not exist."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np
from scipy import linalg

from bayesreg.base.errors import listing
from bayesreg.base.threads import single_threaded
from bayesreg.data.moments import r_factor
from bayesreg.inference.modes import leverage, search, starts
from bayesreg.inference.plan import Route
from bayesreg.inference.posterior import Point, Posterior
from bayesreg.model import empty_levels, exact_cells, identifiability, likelihood
from bayesreg.model.spec import Spec
from bayesreg.numerics import newton

_CACHE: WeakKeyDictionary[Spec, dict[str, Point]] = WeakKeyDictionary()
_NO_MODE = "a hierarchy has no useful joint mode: its density is unbounded as a scale falls to zero"


def _missing(spec: Spec, reason: str) -> Point:
    """An estimate that does not exist: all NaN, with the reason."""
    return Point(np.full(len(spec.layout.labels), np.nan), reason)


def _map(spec: Spec, near: likelihood.Guess | None) -> Point:
    """The posterior mode, with no Jacobian, or the reason why there is none."""
    if spec.hierarchical:
        return _missing(spec, _NO_MODE)
    if identifiability.fits_exactly(spec):
        reason = "the columns fit y exactly, so the density is unbounded at sigma = 0"
        return _missing(spec, reason)
    coefficients = spec.layout.indices("coef", "further")
    own = (block for block in spec.blocks if block.indices[0] in coefficients)
    if name := next(filter(None, (block.infinite_at_bound() for block in own)), None):
        return _missing(
            spec, f"the prior density of {name!r} is unbounded at the edge of its range"
        )
    density = Route(spec).density(rows=False).for_map()
    mode = search.find(spec, density, 1e-8 if near else 1e-14, near)[0]
    kinks = search.kinks(spec)
    if not mode.converged:
        return _missing(spec, "Newton's method found no maximum of the posterior density")
    theta = density.theta(mode.point)[0]
    if kinks:
        theta[kinks.indices[mode.on_kink]] = kinks.at[mode.on_kink]
    return Point(theta)


def _least_squares(spec: Spec) -> np.ndarray:
    """Least squares from the R factor, refined once with residuals in extended precision."""
    moments = spec.moments
    rows = spec.rows
    coef, residual = moments.least_squares
    if rows is not None and rows.x.size < 1e6:
        x = rows.x.astype(np.longdouble)
        r = moments.r[:-1, :-1]
        errors = rows.less_offset(rows.response) - x @ coef
        weights = rows.counts / rows.known.get("sigma", 1) ** 2
        half = linalg.solve_triangular(r, ((weights * errors) @ x).astype(float), trans="T")
        # The correction squares the condition number, so it is safe only if that stays in range.
        if np.linalg.cond(r / np.linalg.norm(r, axis=0)) < 1e6:
            coef = coef + linalg.solve_triangular(r, half)
    return np.append(coef, [residual / np.sqrt(moments.n)] * len(spec.family.parameters))


def _likeliest(spec: Spec, guess: likelihood.Guess) -> newton.Mode:
    """The highest maximum of the likelihood that is reached from ``guess`` or a resistant fit."""
    layout = spec.layout
    modes = [likelihood.maximise(spec.curvature, guess, layout)]
    fits = (starts.resistant if layout.additive else starts.of_terms)(spec, guess.theta)
    # The MAP has been through a wider search, and it is a start that saves passes.
    if (
        (fits or leverage.left_out(spec))
        and not spec.hierarchical
        and not (mode := of_spec(spec, "map", guess if spec.needs_passes else None)).reason
    ):
        fits = [mode.theta] if spec.needs_passes else [mode.theta, *fits]
    for theta in fits:
        basis = guess.basis if spec.needs_passes else starts.guess_at(spec, theta, guess).basis
        modes.append(likelihood.maximise(spec.curvature, likelihood.Guess(theta, basis), layout))
    if spec.family.noise in layout.scalars:
        # With heavy tails the likelihood has poles, where a few rows are fitted exactly.
        at = layout.scalars[str(spec.family.noise)]
        least = np.log(1e-13 * spec.scales.spread)
        modes = [m._replace(converged=m.converged and m.point[at] > least) for m in modes]
    return max(modes, key=lambda mode: (mode.converged, round(mode.value, 6)))


def _mle(spec: Spec, near: likelihood.Guess | None) -> Point:
    """The maximum-likelihood estimate, or the reason why there is none."""
    if spec.layout.penalised:
        what = (
            "group effects" if len(spec.layout.indices("effect")) else "smooth and monotone terms"
        )
        return _missing(spec, f"{what} have no maximum-likelihood estimate without their prior")
    if fewer := empty_levels.left_out(spec):
        found = _mle(fewer, None)
        theta = empty_levels.put_back(spec, found.theta)
        unbounded = "no row lies beyond an outer cutpoint" if np.isnan(theta).any() else ""
        return Point(theta, found.reason or unbounded)
    reason = identifiability.collinearity(spec)
    if reason := reason or identifiability.separation(spec):
        return _missing(spec, reason)
    family = spec.family
    layout = spec.layout
    theta = _missing(spec, "").theta
    reason = ""
    if identifiability.exact_in_logs(spec) or (
        family.additive
        and family.parameters
        and not family.known
        and not spec.moments.least_squares[1]
    ):
        return _missing(
            spec, "the columns fit y exactly, so the likelihood is unbounded at sigma = 0"
        )
    if cell := next(exact_cells.of_factors(spec), None):
        return _missing(spec, f"{cell}, so the likelihood is unbounded")
    if spec.linear_gaussian:
        theta[: layout.head] = _least_squares(spec)
        return Point(theta)
    mode = _likeliest(spec, near or likelihood.first_guess(family, layout, spec.moments))
    if not mode.converged:
        return _missing(spec, "Newton's method found no maximum of the likelihood")
    theta[: layout.head] = layout.bounded(mode.point)[0]
    if family.cuts and (np.diff(theta[layout.indices("family")]) < 0).any():
        return _missing(spec, "a level of the response has no rows")
    for name in family.parameters if not family.categorical else ():
        indices = np.array([layout.scalars.get(name)])
        sizes = np.ones(1)
        if name in layout.links:
            indices = layout.coefficients(name)
            sizes = spec.moments.part(name).rms[:-1]
        if (running := np.abs(mode.step[indices]) * sizes > 0.05).any():
            theta[indices[running]] = np.nan
            reason = f"the likelihood keeps rising as {name} runs to its limit"
    loose = [] if family.separable() else identifiability.unsettled(spec, mode)
    if names := listing(layout.labels[index] for index in loose if not np.isnan(theta[index])):
        return _missing(spec, f"the likelihood has no maximum in {names}")
    return Point(theta, reason)


@single_threaded
def of_spec(spec: Spec, kind: str, near: likelihood.Guess | None = None) -> Point:
    """The ``"map"`` or the ``"mle"``, computed once; the search starts ``near`` if given."""
    known = _CACHE.setdefault(spec, {})
    if kind not in known:
        known[kind] = (_map if kind == "map" else _mle)(spec, near)
    return known[kind]


def point(posterior: Posterior, kind: str) -> Point:
    """One point estimate of theta: the ``"map"``, ``"mle"``, ``"mean"`` or ``"median"``."""
    if kind in ("mean", "median"):
        return Point(getattr(np, kind)(posterior.flat, axis=0))
    spec = posterior.spec
    flat = posterior.flat
    near = None
    if spec.needs_passes:
        # Each step is a pass over the table, and from the draws' centre a few are enough.
        mean = flat.mean(axis=0)
        distinct = len(np.unique(flat[:, 0]))
        if distinct > 2 * len(mean):
            near = likelihood.Guess(mean, r_factor(flat - mean).T / np.sqrt(len(flat)))
    return posterior.points.get(kind) or of_spec(spec, kind, near)
