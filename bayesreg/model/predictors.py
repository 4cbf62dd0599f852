"""From the terms' columns and theta to what a family receives.

``theta`` is one vector, which gives a value for each row, or draws by slots, which gives rows by
draws.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesreg.data.rows import MU, Columns, Rows
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA
from bayesreg.model.priors.layout import Layout

# Gives a group term's effects, as draws by columns, for a level that training did not see.
type NewLevel = Callable[[Columns, str], np.ndarray]


def linear_predictor(
    layout: Layout, rows: Rows, theta: np.ndarray, parameter: str = MU, new: NewLevel | None = None
) -> np.ndarray:
    """The sum of a parameter's terms. Without ``new``, the effects of new levels are zero."""
    if theta.ndim == 1:
        return linear_predictor(layout, rows, theta[None], parameter, new)[:, 0]
    first, *rest = (columns for columns in rows.terms if columns.parameter == parameter)
    total = _added(layout, first, theta, new)
    for columns in rest:
        total += _added(layout, columns, theta, new)
    return total


def _added(layout: Layout, columns: Columns, theta: np.ndarray, new: NewLevel | None) -> np.ndarray:
    if columns.term is None:
        return columns.values
    (start, count), level, z = layout.places[columns.term], columns.level, columns.values
    if level is None:
        return z @ theta[:, start : start + z.shape[1]].T
    seen = level < count
    effects = (theta[:, start + k * count + level * seen].T for k in range(z.shape[1]))
    total: Any = sum(own * (z[:, k] * seen)[:, None] for k, own in enumerate(effects))
    for unseen in np.unique(level[~seen]) if new else ():
        assert new is not None
        at = level == unseen
        total[at] += z[at] @ new(columns, columns.new[unseen - count]).T
    return total


def unlinked(layout: Layout, parameter: str, predictor: np.ndarray) -> dict[str, np.ndarray]:
    """The entry of `values` that a parameter's predictor gives."""
    if parameter == MU:
        return {ETA: predictor}
    return {parameter: links.inverse(layout.links[parameter], predictor)}


def values(
    layout: Layout, rows: Rows, theta: np.ndarray, new: NewLevel | None = None
) -> dict[str, Any]:
    """Every parameter that ``rows`` were encoded for, and what is known of them."""
    known = {name: v[:, None] if theta.ndim > 1 else v for name, v in rows.known.items()}
    parameters = {name: theta[..., slot] for name, slot in layout.scalars.items()}
    for name in rows.parameters:
        parameters |= unlinked(layout, name, linear_predictor(layout, rows, theta, name, new))
    return known | parameters
