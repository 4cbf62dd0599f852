"""From the terms' columns and theta to what a family receives.

``theta`` is one vector, which gives a value for each row, or draws by indices, which gives rows by
draws.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.data.rows import MU, Columns, Rows
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA
from bayesreg.model.priors.layout import Layout

# Gives a group term's effects, as draws by columns, for a level that training did not see.
type NewLevel = Callable[[Columns, str], np.ndarray]


def linear_predictor(
    layout: Layout,
    rows: Rows,
    theta: np.ndarray,
    parameter: str = MU,
    new: NewLevel | None = None,
    shifts: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """The sum of a parameter's terms. Without ``new``, the effects of new levels are zero.

    ``shifts`` are added to the predictors that they name, before any term reads those.
    """
    if theta.ndim == 1:
        shifts = {name: np.reshape(shift, (-1, 1)) for name, shift in (shifts or {}).items()}
        return linear_predictor(layout, rows, theta[None], parameter, new, shifts)[:, 0]
    first, *rest = (columns for columns in rows.terms if columns.parameter == parameter)
    total = _added(layout, first, theta, new)
    for columns in rest:
        if columns.function:
            inner = {p: linear_predictor(layout, rows, theta, p, new, shifts) for p in layout.inner}
            total = total + _function_value(layout, columns, inner)
        else:
            total += _added(layout, columns, theta, new)
    return total + shifts[parameter] if shifts and parameter in shifts else total


def _function_value(layout: Layout, columns: Columns, inner: dict[str, np.ndarray]) -> np.ndarray:
    """What a term that is not linear adds, given the linear predictor of each inner parameter."""
    assert columns.function is not None
    values = {name: links.inverse(layout.links[name], each) for name, each in inner.items()}
    return columns.function(columns.values, values)


def inner_slopes(layout: Layout, rows: Rows, theta: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's derivative of eta in each inner parameter's predictor, by central differences."""
    inner = {name: linear_predictor(layout, rows, theta[None], name) for name in layout.inner}
    slopes = {}
    for name, predictor in inner.items():
        step = 1e-6 * (np.abs(predictor).max() or 1.0)
        moved = inner | {name: predictor + np.array([step, -step])}
        ends: Any = sum(_function_value(layout, c, moved) for c in rows.terms if c.function)
        slopes[name] = (ends[:, 0] - ends[:, 1]) / (2 * step)
    return slopes


def tangent(layout: Layout, rows: Rows, theta: np.ndarray) -> Rows:
    """The rows of the additive model that has the same predictors and gradients at one theta.

    Each inner parameter's terms join the first formula, times the derivative of eta in that
    parameter's predictor, and an offset makes up the rest. So whatever is worked out from constant
    columns serves any model, to first order.
    """
    if layout.additive:
        return rows
    terms = [c for c in rows.terms if not c.function and c.parameter not in layout.inner]
    for name, slope in inner_slopes(layout, rows, theta).items():
        terms += [
            c._replace(parameter=MU, values=c.values * slope[:, None]) for c in _weighed(rows, name)
        ]
    terms = [c for c in terms if c.term is not None or c.parameter != MU]
    rest = linear_predictor(layout, rows, theta)
    rest -= linear_predictor(layout, replace(rows, terms=tuple(terms)), theta)
    terms.append(Columns(MU, None, rest[:, None]))
    return replace(rows, terms=tuple(sorted(terms, key=lambda c: c.parameter != MU)))


def part(
    layout: Layout, rows: Rows, theta: np.ndarray, parameter: str, new: NewLevel | None = None
) -> Any:
    """The sum of whichever of a parameter's terms ``rows`` have; it broadcasts as rows by draws."""
    return sum(_added(layout, c, theta, new) for c in rows.terms if c.parameter == parameter)


def _added(layout: Layout, columns: Columns, theta: np.ndarray, new: NewLevel | None) -> np.ndarray:
    """What one term adds to its predictor, as rows by draws."""
    if columns.term is None:
        return columns.values
    (start, count) = layout.places[columns.term]
    level = columns.level
    z = columns.values
    if level is None:
        own = slice(start, start + z.shape[1]) if columns.which is None else start + columns.which
        # The longer axis is the contiguous one.
        return z @ theta[:, own].T if len(z) <= len(theta) else (theta[:, own] @ z.T).T
    seen = level < count
    total: Any = None
    for k, column in enumerate(z.T * seen):
        added = theta.T[start + k * count + level * seen]
        if (column != 1).any():
            added *= column[:, None]
        total = added if total is None else np.add(total, added, out=total)
    for unseen in np.unique(level[~seen]) if new else ():
        assert new is not None
        at = level == unseen
        total[at] += z[at] @ new(columns, columns.new[unseen - count]).T
    return total


def indices(layout: Layout, rows: Rows, parameter: str) -> np.ndarray:
    """The positions in theta that a parameter is made from."""
    if parameter in layout.scalars:
        return np.array([layout.scalars[parameter]])
    each = [np.zeros(0, dtype=np.int64)]
    for columns in _weighed(rows, parameter):
        start, count = layout.places[columns.term]
        levels = 1 if columns.level is None else count
        each.append(start + np.arange(levels * columns.values.shape[1]))
    return np.concatenate(each)


def _weighed(rows: Rows, parameter: str) -> list[Any]:
    """The terms of a parameter's formula that have coefficients."""
    return [c for c in rows.terms if c.parameter == parameter and c.has_coefficients]


def dense(
    layout: Layout, rows: Rows, parameter: str = MU, below: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of a parameter's terms that have no levels, and their columns side by side.

    Only the terms whose indices are ``below`` that number are taken.
    """
    starts = {k: place.start for k, place in layout.places.items()}
    own = (c for c in _weighed(rows, parameter) if c.level is None and starts[c.term] < below)
    none = np.zeros((len(rows), 0))
    rows = replace(rows, terms=tuple(own))
    columns = [term.values for term in rows.terms] or [none]
    return indices(layout, rows, parameter), np.hstack(columns) if columns[1:] else columns[0]


def along(layout: Layout, rows: Rows, parameter: str, axes: np.ndarray) -> np.ndarray:
    """Axes by rows: how far a parameter's predictor moves along each column of ``axes``.

    ``axes`` has a row for each of the parameter's `indices`.
    """
    if parameter in layout.scalars:
        return np.repeat(axes.T, len(rows), axis=1)
    if len(own := _weighed(rows, parameter)) == 1:
        return axes.T @ own[0].values.T
    theta = np.zeros((axes.shape[1], len(layout.labels)))
    theta[:, indices(layout, rows, parameter)] = axes.T
    return linear_predictor(layout, replace(rows, terms=tuple(own)), theta, parameter).T


def unlinked(layout: Layout, parameter: str, predictor: np.ndarray) -> dict[str, np.ndarray]:
    """The entry of `values` that a parameter's predictor gives."""
    if parameter == MU:
        return {ETA: predictor}
    return links.parameter(parameter, layout.links[parameter], predictor)


def values(
    layout: Layout,
    rows: Rows,
    theta: np.ndarray,
    new: NewLevel | None = None,
    shifts: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Every parameter that ``rows`` were encoded for, and what is known of them.

    ``shifts`` are added to the linear predictors of the parameters that they name.
    """
    known = {name: v[:, None] if theta.ndim > 1 else v for name, v in rows.known.items()}
    parameters = {name: theta[..., index] for name, index in layout.scalars.items()}
    for name in rows.parameters:
        predictor = linear_predictor(layout, rows, theta, name, new, shifts)
        parameters |= unlinked(layout, name, predictor)
    return known | parameters
