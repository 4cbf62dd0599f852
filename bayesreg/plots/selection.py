"""Which parameters, rows and draws a plot shows when it cannot show them all."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_choice
from bayesreg.data import survey
from bayesreg.data.labels import label_of
from bayesreg.data.rows import MU, Rows
from bayesreg.data.table import as_column
from bayesreg.inference import check_seed
from bayesreg.model.sources.base import InMemory
from bayesreg.model.spec import Spec
from bayesreg.model.terms.base import prefix_of
from bayesreg.plots.canvas import plain
from bayesreg.posterior.censoring.simulate_censoring import CensoringScheme

_FEW_VALUES = 6
_MOST_GROUPS = 10
_PANELS = 40


class Chosen(NamedTuple):
    """The chosen parameters: their positions in a draw, their names, and a note of any left out."""

    indices: np.ndarray
    names: list[str]
    note: str


def as_list(names: Any) -> list[Any]:
    """One name, or any collection of them, as a list."""
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def known_names(option: str, what: str, names: Any, valid: Collection[str]) -> list[str]:
    """Check the argument ``option``, one name or several, against ``valid``; return a list.

    An empty list or an unknown name is an error, whose message calls the name a ``what``.
    """
    if not (names := as_list(names)):
        raise BayesRegError(f"{option} is empty; give names, or leave it out.")
    for name in names:
        check_choice(what, name, valid)
    return names


def positions_by_name(spec: Spec) -> dict[str, list[int]]:
    """Map every name that ``parameters=`` takes to the positions in a draw that it stands for.

    A name is that of a term, of a vector such as one group effect, or of one parameter.
    """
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


def parameters(spec: Spec, wanted: Any, most: int = _PANELS) -> Chosen:
    """Choose at most ``most`` parameters: those ``wanted``, or all but the group effects."""
    layout = spec.layout
    if wanted is None:
        # Scales are few and are where trouble shows first, so coefficients give way to them.
        coef = layout.indices("coef")
        rest = layout.overall[len(coef) :]
        total = len(coef) + len(rest)
        room = max(most - len(rest), most // 2)
        indices = np.concatenate([coef[:room], rest])[:most]
    else:
        keys = positions_by_name(spec)
        names = known_names("parameters", "parameter", wanted, keys)
        named = list(dict.fromkeys(index for name in names for index in keys[name]))
        total = len(named)
        indices = np.array(named[:most])
    note = f"Showing {len(indices)} of {total:,} parameters; choose others with parameters=."
    return Chosen(
        indices, [layout.labels[s] for s in indices], note if total > len(indices) else ""
    )


def whole_counts(counts: np.ndarray, seed: int) -> tuple[np.ndarray, str]:
    """Turn any survey weights into whole counts of rows, at random; return those and a note."""
    kept = survey.subsampled(counts, np.random.default_rng([check_seed(seed), 11]))
    note = f"{kept.sum():,.0f} rows are drawn by their survey weights, to look like the population."
    return kept, "" if kept is counts else note


def sample_observations(
    counts: np.ndarray, most: int, seed: int
) -> tuple[np.ndarray, np.ndarray, str]:
    """Sample at most ``most`` observations from rows that stand for ``counts`` of them each.

    Returns each observation's row, its place among that row's observations, and a note.
    """
    counts, weighted = whole_counts(counts, seed)
    ends = np.cumsum(counts.astype(np.int64))
    total = int(ends[-1])
    if not total:
        raise BayesRegError("There is nothing to plot: every row has zero weight or no trials.")
    if total <= most:
        unit = np.arange(total)
        note = ""
    else:
        unit = np.sort(np.random.default_rng([seed, 3]).choice(total, most, replace=False))
        note = f"A random {most:,} of {total:,} observations are shown."
    at = np.searchsorted(ends, unit, side="right")
    return at, unit - (ends[at] - counts[at]), f"{weighted} {note}".strip()


def dask_note(spec: Spec, data: Any, rows: Rows) -> str:
    """A sentence for the caption if ``rows`` were drawn from a Dask table, or else nothing."""
    if not spec.open(data, response=False).out_of_core:
        return ""
    if data is not None:
        return "The rows are drawn from a Dask table."
    note = f"The rows are a random sample of the Dask table's {spec.moments.rows:,}."
    return note if len(rows) < spec.moments.rows else ""


def describe_rows(spec: Spec, data: Any, rows: Rows) -> str:
    """Describe the rows that a plot shows, for its caption, as in "150 training rows."."""
    unit = "rows" if rows.weights is None or survey.unequal(rows.counts) else "observations"
    count = f"{rows.counts.sum():,.0f} {'training' if data is None else 'held-out'} {unit}."
    return f"{count} {dask_note(spec, data, rows)}".strip()


def groups(sample: InMemory, by: Any) -> tuple[np.ndarray, list[str]]:
    """Split the rows by the column ``by``; return each row's group number and the groups' names.

    A numeric column with more than six values is cut into thirds.
    """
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
        return codes, [
            f"{low:.4g}" + (f" to {high:.4g}" if high > low else "") for low, high in ends
        ]
    if len(values) > _MOST_GROUPS:
        raise BayesRegError(
            f"by= has {len(values):,} levels, and at most {_MOST_GROUPS} can be told apart. Pass "
            f"data= with the rows of a few."
        )
    return codes, [plain(label_of(value), 24) for value in values]


def sample_rows(rows: Rows, most: int, seed: int) -> tuple[Rows, str]:
    """Sample at most ``most`` rows by their weights; return them unweighted, with a note."""
    at, _, note = sample_observations(rows.counts, most, seed)
    return replace(rows.take(at), weights=None), note


def as_recorded(spec: Spec, rows: Rows, simulated: np.ndarray, seed: int) -> tuple[np.ndarray, str]:
    """Censor simulated responses (draws, rows) as the observed ones were, for a fair comparison.

    Returns them with a sentence for the caption, which is empty if there is no censoring.
    """
    scheme = CensoringScheme(spec.family, rows, np.random.default_rng([seed, 10]))
    note = " The simulations are censored alike." if scheme.active else ""
    return scheme.record(simulated).y, note


def quantile_bins(x: np.ndarray, per_bin: int, fewest: int = 2, most: int = 10) -> np.ndarray:
    """Each value's bin, with about ``per_bin`` values in a bin; up to 10 values are their own bins.

    Equal values stay together, whatever their order.
    """
    if len(np.unique(x)) <= _MOST_GROUPS:
        return x
    cuts = np.linspace(0, 1, np.clip(len(x) // per_bin, fewest, most) + 1)[1:-1]
    return np.digitize(x, np.quantile(x, cuts))
