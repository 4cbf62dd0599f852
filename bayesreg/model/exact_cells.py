"""Sets of rows that have a noise of their own, and that the mean can fit exactly.

The likelihood then grows without bound as their noise falls to zero.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data.moments import Moments, norms
from bayesreg.data.rows import Rows
from bayesreg.model.spec import Spec


class Cell(NamedTuple):
    """Rows, labelled ``index``, that ``term`` gives a noise of their own by the ``indices``.

    They are ``tied`` if there are more of them than the mean needs to fit them.
    """

    term: str
    indices: np.ndarray
    index: pd.Index
    tied: bool

    def __str__(self) -> str:
        rows = "rows" if len(self.index) > 1 else "row"
        return (
            f"{self.term!r} gives the {rows} {listing(self.index, 5)} a "
            f"separate spread, and the mean can leave no error there"
        )


def _linked_rows(spec: Spec, parameter: str) -> Rows | None:
    """The training rows with y on the scale of eta, if the noise ``parameter`` has a formula."""
    if spec.rows is None or parameter not in spec.recipe.auxiliary:
        return None
    return replace(spec.rows, y=spec.family.linked(spec.rows.response))


def of_factors(spec: Spec) -> Iterator[Cell]:
    """The levels of factors in the noise's formula whose rows the mean can fit exactly."""
    parameter = spec.response.collapsible_parameter()
    if (rows := _linked_rows(spec, parameter)) is None:
        return
    x = rows.fixed(parameter).x
    mean = rows.fixed()
    indices = spec.layout.coefficients(parameter)
    for term, columns in spec.recipe.designs[parameter].terms.items():
        # Equal rows give equal sums, and unequal ones almost surely do not.
        key = (x[:, columns] * np.random.default_rng(0).uniform(1, 2, len(columns))).sum(axis=1)
        patterns, cell = np.unique(key, return_inverse=True)
        for k in range(len(patterns)) if 1 < len(patterns) <= len(columns) + 1 else ():
            moments = Moments.of(part := mean.take(cell == k))
            tied = moments.n > moments.rank
            if not moments.least_squares[1] and (
                tied or moments.n == 1 or _have_full_leverage(spec, part)
            ):
                yield Cell(term, indices[columns], part.index, tied)


def _have_full_leverage(spec: Spec, rows: Rows) -> bool:
    """Whether the mean can pass through these rows without moving at any other: a leverage of 1."""
    r = spec.moments.r[:-1, :-1]
    whitened = np.linalg.lstsq((r / norms(r)).T, (rows.x / norms(r)).T)[0]
    return bool((rows.counts * (whitened**2).sum(axis=0) > 1 - 1e-8).all())


def _tied_levels(spec: Spec) -> Iterator[tuple[str, list[str]]]:
    """Each grouping in the noise's formula, with the levels whose responses are all equal."""
    parameter = spec.response.collapsible_parameter()
    if (rows := _linked_rows(spec, parameter)) is None:
        return
    for group, columns in zip(spec.recipe.groups, rows.groups, strict=True):
        if group.parameter == parameter:
            net = pd.Series(rows.less_offset(rows.response))
            equal = net.groupby(columns.codes).nunique().to_numpy() == 1
            if len(tied := np.flatnonzero(equal & (np.bincount(columns.codes, rows.counts) > 1))):
                yield group.name, [group.levels[k] for k in tied]


def check(spec: Spec) -> None:
    """Refuse a cell whose noise would collapse, and warn of one that the prior must settle."""
    name = spec.response.collapsible_parameter()
    cells = list(of_factors(spec))
    flat = {int(index) for block in spec.blocks if not block.proper for index in block.indices}
    remedy = f"Merge rare levels, or let the levels share information with {name} ~ (1 | g)"
    for cell in cells:
        own = set(cell.indices.tolist())
        if own & flat or (cell.tied and own & spec.resolved.defaults):
            raise BayesRegError(
                f"{cell}, so the posterior of their spread piles up at zero. {remedy}, or give "
                f"{name}~* a narrow prior."
            )
    if cells:
        warn(f"{cells[0]}, so only the prior keeps it from zero. {remedy}.", DataWarning)
    for group, levels in _tied_levels(spec):
        warn(
            f"The responses are all equal within the levels {listing(levels, 5)} of {group!r}, and "
            f"{name} varies by level, so the fit can shrink their spread without limit. If they "
            f"are rounded or at a ceiling, remove those levels or that group term.",
            DataWarning,
        )
