"""Which parameters, rows and draws a plot shows when it cannot show them all."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, unknown
from bayesreg.data import survey
from bayesreg.data.rows import MU, Rows
from bayesreg.data.table import as_column, label_of
from bayesreg.model.sources.base import InMemory
from bayesreg.model.spec import Spec
from bayesreg.model.terms.base import prefix_of
from bayesreg.plots.canvas import plain

_FEW_VALUES, _MOST_GROUPS = 6, 10


class Chosen(NamedTuple):
    """Positions in theta, their names ready to draw, and a note of what was left out."""

    indices: np.ndarray
    names: list[str]
    note: str


def _keys(spec: Spec) -> dict[str, list[int]]:
    """Every name that ``parameters=`` takes: a term, a vector of effects, or one parameter."""
    layout = spec.layout
    keys = {
        term: layout.coefficients(parameter)[columns].tolist()
        for parameter, design in spec.recipe.designs.items()
        for term, columns in design.terms.items()
    }
    keys |= {
        v.name: v.indices.tolist()
        for v in layout.variables
        if v.role == "effect" or v.name == "cut"
    }
    keys |= {layout.labels[index]: [int(index)] for index in layout.listed}
    # In a categorical model, a name without a level stands for all the levels.
    bare: dict[str, list[int]] = {}
    for level, (name, indices) in product(spec.family.by_level.values(), keys.items()):
        if name.startswith(prefix := prefix_of(MU, level)):
            bare.setdefault(name.removeprefix(prefix), []).extend(indices)
    return bare | keys


def parameters(spec: Spec, wanted: Any, most: int) -> Chosen:
    """The named parameters, or by default all but the group effects; at most ``most``."""
    layout = spec.layout
    if wanted is None:
        # Scales are few and are where trouble shows first, so coefficients give way to them.
        coef = layout.indices("coef")
        rest = layout.overall[len(coef) :]
        total, room = len(coef) + len(rest), max(most - len(rest), most // 2)
        indices = np.concatenate([coef[:room], rest])[:most]
    else:
        keys = _keys(spec)
        many = hasattr(wanted, "__iter__") and not isinstance(wanted, str)
        named: list[int] = []
        for name in wanted if many else [wanted]:
            if not isinstance(name, str) or name not in keys:
                raise unknown("parameter", name, keys)
            named += keys[name]
        if not named:
            raise BayesRegError("parameters is empty; give names, or leave it out.")
        total, indices = len(set(named)), np.array(list(dict.fromkeys(named))[:most])
    note = f"Showing {len(indices)} of {total:,} parameters; choose others with parameters=."
    return Chosen(
        indices, [plain(layout.labels[s]) for s in indices], note * (total > len(indices))
    )


def whole(counts: np.ndarray, seed: int) -> tuple[np.ndarray, str]:
    """Whole numbers in place of any survey weights, and a note."""
    kept = survey.subsampled(counts, np.random.default_rng([seed, 11]))
    note = f"{kept.sum():,.0f} rows are drawn by their survey weights, to look like the population."
    return kept, note * (kept is not counts)


def positions(counts: np.ndarray, most: int, seed: int) -> tuple[np.ndarray, np.ndarray, str]:
    """Sample from rows that stand for ``counts`` units each, without writing the repeats out.

    Returns each unit's row, its place among that row's units, and a note.
    """
    counts, thinned = whole(counts, seed)
    ends = np.cumsum(counts.astype(np.int64))
    total = int(ends[-1])
    if not total:
        raise BayesRegError("There is nothing to plot: every row has zero weight or no trials.")
    if total <= most:
        unit, note = np.arange(total), ""
    else:
        unit = np.sort(np.random.default_rng([seed, 3]).choice(total, most, replace=False))
        note = f"A random {most:,} of {total:,} observations are shown."
    at = np.searchsorted(ends, unit, side="right")
    return at, unit - (ends[at] - counts[at]), f"{thinned} {note}".strip()


def subsampled(spec: Spec, data: Any, rows: Rows) -> str:
    """A note for rows that were drawn from a Dask table; a picture outlives its warning."""
    if data is None:
        total = spec.moments.rows if spec.source.out_of_core else len(rows)
        return f"The rows are a random sample of the Dask table's {total:,}." * (len(rows) < total)
    return "The rows are drawn from a Dask table." * spec.open(data, response=False).out_of_core


def source(spec: Spec, data: Any, rows: Rows) -> str:
    """Which rows a plot shows, for its caption."""
    unit = "rows" if rows.weights is None or survey.unequal(rows.counts) else "observations"
    count = f"{rows.counts.sum():,.0f} {'training' if data is None else 'held-out'} {unit}."
    return f"{count} {subsampled(spec, data, rows)}".strip()


def groups(sample: InMemory, by: Any) -> tuple[np.ndarray, list[str]]:
    """Each row's group, and their names ready to draw. A number is cut into thirds."""
    if by is None:
        return np.zeros(len(sample.frame), dtype=int), [""]
    column = sample.column(by) if isinstance(by, str) else as_column(by, "by", sample.frame)
    if column.isna().any():
        raise BayesRegError("by= has gaps; label every row.")
    codes, values = pd.factorize(column, sort=True)
    if column.dtype.kind in "iuf" and len(values) > _FEW_VALUES:
        counts = np.bincount(codes)  # Equal values stay together, in the third of their middle.
        thirds = 3 * (np.cumsum(counts) - counts / 2) // len(codes)
        codes = np.unique(thirds, return_inverse=True)[1][codes]
        ends = column.groupby(codes).agg(["min", "max"]).to_numpy()
        return codes, [f"{low:.4g}" + f" to {high:.4g}" * int(high > low) for low, high in ends]
    if len(values) > _MOST_GROUPS:
        raise BayesRegError(
            f"by= has {len(values):,} levels, and at most {_MOST_GROUPS} can be told apart. Pass "
            f"data= with the rows of a few."
        )
    return codes, [plain(label_of(value), 24) for value in values]


def units(rows: Rows, most: int, seed: int) -> tuple[Rows, str]:
    """At most ``most`` unweighted rows, and a note if that is a sample."""
    at, _, note = positions(rows.counts, most, seed)
    return replace(rows.take(at), weights=None), note


def grouped_units(
    sample: InMemory, by: Any, most: int, seed: int
) -> tuple[Rows, np.ndarray, list[str], str]:
    """`units`, with the group of each and the names from `groups`."""
    at, _, note = positions(sample.rows.counts, most, seed)
    codes, names = groups(sample, by)
    return replace(sample.rows.take(at), weights=None), codes[at], names, note
