"""Where a plot of predictions cuts through the predictors: a slice for each curve."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_choice
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.labels import label_of
from bayesreg.data.table import is_labels
from bayesreg.model.sources.base import InMemory
from bayesreg.model.spec import Spec
from bayesreg.plots.canvas import plain

_COLOURS = 10
_PANELS = 36
_LISTED = 6


class Slice(NamedTuple):
    """The ``rows`` under one curve, and the ``values`` of the columns that it does not vary."""

    panel: int
    line: int
    rows: np.ndarray
    values: dict[str, Any]


class Slices(NamedTuple):
    """Every slice of one plot, with the value of ``by`` on each line and what names each panel.

    The ``hidden`` group terms, by position, are those whose columns the plot does not show.
    ``notes`` are for the caption.
    """

    slices: list[Slice]
    by: str | None
    lines: list[Any]
    panels: list[dict[str, Any]]
    hidden: dict[int, Any]
    notes: list[str]


def coded_columns(spec: Spec) -> list[str]:
    """The columns that the formula makes into factors, as ``C(x)`` does even of numbers."""
    recipe = spec.recipe
    ungrouped = (term for term in recipe.terms if not term.grouped_by)
    terms = tuple((f.source,) for term in ungrouped for f in term.factors if f.levels is not None)
    return list(Formula("", recipe.response, terms, (), (), frozenset(recipe.functions)).predictors)


def has_levels(spec: Spec, column: pd.Series) -> bool:
    """Whether the model treats a column as categorical: labels, a grouping, or inside ``C()``."""
    grouping = any(column.name in group.by for group in spec.recipe.groups)
    return is_labels(column) or grouping or column.name in coded_columns(spec)


def _quantile(column: pd.Series, counts: np.ndarray, share: Any) -> Any:
    """The observed values at the quantiles ``share`` of a column whose rows have ``counts``."""
    values = column.to_numpy()
    if np.ptp(counts):
        return np.quantile(values, share, method="inverted_cdf", weights=counts)[()]
    # NumPy's quantile selects several ranks at once, which takes ten times as long as one.
    rank = np.ceil(np.multiply(share, len(values))).astype(int) - 1
    return np.partition(values, rank)[rank]


def _typical_value(spec: Spec, column: pd.Series, counts: np.ndarray) -> Any:
    """A column's weighted median, or its commonest value if it has levels."""
    if not has_levels(spec, column):
        return _quantile(column, counts, 0.5)
    codes, values = pd.factorize(column, sort=True)
    return values[np.bincount(codes, counts).argmax()]


def value_text(value: Any) -> str:
    """A predictor's value as text, with at most six digits unless it is whole."""
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return f"{value:.6g}" if isinstance(value, float) and not whole else label_of(value)


def short_text(value: Any) -> str:
    """A predictor's value as short, escaped text that is ready to draw."""
    return plain(value_text(value), 24)


def _curve_values(
    spec: Spec, column: pd.Series, counts: np.ndarray
) -> tuple[np.ndarray, list[Any]]:
    """Choose the values of a column that get a curve; return each row's choice, and the values.

    A number with more than five values gets its 10th, 50th and 90th percentiles.
    """
    codes, values = pd.factorize(column, sort=True)
    if not has_levels(spec, column) and len(values) > 5:
        chosen = np.unique(_quantile(column, counts, [0.1, 0.5, 0.9]))
        return np.digitize(column, (chosen[1:] + chosen[:-1]) / 2), list(chosen)
    return codes, list(values)


def panel_columns(spec: Spec, x: str, by: str | None, panels: str | None) -> tuple[str, ...]:
    """Check the column names given to a plot of predictions; return those that define panels.

    ``panels`` is a predictor or a group, and a nested group such as "a:b" gives two columns.
    """
    recipe = spec.recipe
    check_choice("predictor", x, recipe.kinds)
    others = [name for name in recipe.kinds if name != x]
    if by is not None:
        check_choice("predictor for by=", by, others)
    if panels is None:
        return ()
    choices = {group.name: group.by for group in recipe.groups if x not in group.by}
    choices |= {name: (name,) for name in others}
    choices.pop(str(by), None)
    check_choice("predictor or group for panels=", panels, choices)
    return choices[panels]


def _first_few(parts: list[str]) -> str:
    """Join the first few parts, and count the rest."""
    more = f" and {len(parts) - _LISTED:,} more" if len(parts) > _LISTED else ""
    return ", ".join(parts[:_LISTED]) + more


def cut(
    spec: Spec, sample: InMemory, x: str, by: str | None, panels: tuple[str, ...], coloured: bool
) -> Slices:
    """Plan a plot of predictions along ``x``: its curves, their panels, and the values held fixed.

    There is a curve for each combination of ``by`` and the columns ``panels`` that has rows. Other
    predictors are held at their median or commonest value. The values of ``by`` get panels, and not
    colours, if they are too many or ``coloured`` is off.
    """
    recipe = spec.recipe
    frame = sample.frame
    counts = sample.rows.counts
    named = dict.fromkeys([*panels, *([] if by is None else [by])])
    levels = {name: _curve_values(spec, frame[name], counts) for name in named}
    if by is not None and (count := len(levels[by][1])) > _COLOURS:
        if panels and coloured:
            raise BayesRegError(
                f"by={by!r} has {count:,} levels, and at most {_COLOURS} colours can be told "
                f"apart. Use panels={by!r}, or pass data= with the rows of a few."
            )
        panels = tuple(named)
        by = None
    known = [recipe.known.column] if recipe.known and recipe.known.column else []
    known += recipe.observation.bounds.values()
    others = [name for name in dict.fromkeys([*recipe.kinds, *known]) if name not in (x, *named)]
    codes = np.column_stack([np.zeros(len(frame), int), *(levels[name][0] for name in named)])
    cell = pd.DataFrame(codes).groupby(list(range(codes.shape[1]))).ngroup().to_numpy()
    first = np.unique(cell, return_index=True)[1]

    def follows(column: pd.Series) -> bool:
        """Whether a column is constant among the rows of each curve, as a subject's sex is."""
        each = pd.factorize(column)[0]
        return bool((each == each[first][cell]).all())

    # At any other sex or site, a subject's curve would not be its own.
    own = [name for name in others if panels and follows(frame[name])]
    held = {name: _typical_value(spec, frame[name], counts) for name in others if name not in own}
    if not coloured:
        panels = tuple(named)
        by = None
    places: dict[tuple[Any, ...], int] = {}
    slices = []
    for k, row in enumerate(first):
        at = {name: values[each[row]] for name, (each, values) in levels.items()}
        panel = places.setdefault(tuple(at[name] for name in panels), len(places))
        if panel < _PANELS:
            at |= {name: frame[name].iloc[row] for name in own}
            slices.append(
                Slice(panel, 0 if by is None else levels[by][0][row], cell == k, held | at)
            )
    varied = {x, *named, *own}
    hidden = {k: term for k, term in recipe.group_terms.items() if not set(term.by) <= varied}
    unused = {name for term in hidden.values() for name in term.by}
    fixed = [f"{plain(k, 30)} = {short_text(v)}" for k, v in held.items() if k not in unused]
    followed = _first_few([plain(name, 30) for name in own])
    left_out = (
        f"Showing the first {_PANELS} of {len(places):,} panels; for others, pass their rows as "
        f"data=."
    )
    titles = [dict(zip(panels, key, strict=True)) for key in list(places)[:_PANELS]]
    binned = [plain(n, 30) for n in panels if len(levels[n][1]) < frame[n].nunique()]
    near = f"Panels are at percentiles of {' and '.join(binned)}, over the nearest rows."
    notes = [
        near if binned else "",
        f"Each curve is at its own rows' {followed}." if own else "",
        f"Held at their median or commonest value: {_first_few(fixed)}." if fixed else "",
        left_out if len(places) > _PANELS else "",
    ]
    return Slices(slices, by, [None] if by is None else levels[by][1], titles, hidden, notes)
