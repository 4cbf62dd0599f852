"""Levels of an ordinal response that no training row has.

Nothing in the likelihood keeps the cutpoints around such a level in order, so it is maximised with
those levels left out.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.model.sources.base import StandIn
from bayesreg.model.spec import Spec


def _seen(spec: Spec) -> np.ndarray:
    """Whether each level has a row. All count as seen if the rows are not at hand."""
    seen = np.ones(len(spec.family.levels), dtype=bool)
    if spec.rows is not None:
        seen[spec.response.empty_levels(spec.rows)] = False
    return seen


def left_out(spec: Spec) -> Spec | None:
    """The model without its empty levels, and with the same slopes; None if it has none."""
    if (seen := _seen(spec)).all() or seen.sum() < 2:
        return None
    rows = spec.training
    rows = replace(rows, y=(np.cumsum(seen) - 1.0)[rows.response.astype(int)])
    family = spec.family.with_levels(tuple(np.array(spec.family.levels)[seen].tolist()))
    return Spec(spec.recipe, family, {}, spec.scales, StandIn(rows, spec.moments))


def put_back(spec: Spec, theta: np.ndarray) -> np.ndarray:
    """The parameters of the whole model, from those of the model that `left_out` gave.

    The two cutpoints around an empty level meet. One beyond all the rows is unbounded, and NaN.
    """
    width = spec.layout.width
    whole = np.full(len(spec.layout.labels), np.nan)
    below = np.cumsum(seen := _seen(spec))[:-1]
    cuts = np.concatenate([[np.nan], theta[width : width + seen.sum() - 1], [np.nan]])
    whole[: spec.layout.head] = np.append(theta[:width], cuts[below])
    return whole


def check(spec: Spec) -> None:
    """Refuse a flat prior on a cutpoint that has no rows beyond it."""
    if not any(block.name == "cut" and not block.proper for block in spec.blocks):
        return
    seen = _seen(spec)
    levels = spec.family.levels
    if ends := [levels[k] for k in np.flatnonzero(~seen) if k in (0, len(seen) - 1)]:
        raise BayesRegError(
            f"The posterior is improper: no row has the level {listing(ends)}, so nothing bounds "
            f"its cutpoint under a flat prior. Use the default prior of 'cut', or leave that level "
            f"out of levels=."
        )
