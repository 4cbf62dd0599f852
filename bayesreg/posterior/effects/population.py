"""The rows that an average is taken over: their predictors, their weights and their groups."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, unknown, warn
from bayesreg.data import table
from bayesreg.data.labels import as_name, label_of
from bayesreg.data.missing_values import complete_rows
from bayesreg.data.partitions import header, is_dask
from bayesreg.data.rows import Columns
from bayesreg.model.recipes.recipe import Only
from bayesreg.model.sources.base import InMemory, RowSource
from bayesreg.model.sources.partitioned import Subsample
from bayesreg.model.spec import Spec


def _column(sample: InMemory, value: Any, option: str) -> pd.Series:
    """The column that an ``option`` such as by= names or gives; an error if a value is missing."""
    rows = sample.table
    if not isinstance(value, str):
        column = table.as_column(value, option, rows).rename(getattr(value, "name", None) or option)
    elif value in rows or value in sample.frame:
        column = (rows if value in rows else sample.frame)[value]
    elif rows is sample.frame:
        raise BayesRegError(
            f"{option}={value!r} is not among the columns that this fit has kept, which are "
            f"{listing(rows)}. Pass the whole table as data."
        )
    else:
        raise unknown(f"column for {option}=,", value, rows.columns)
    if isinstance(column, pd.DataFrame):
        raise BayesRegError(f"The table has {column.shape[1]} columns named {value!r}.")
    complete_rows(column.to_frame(), "raise", new=True)
    return column


def _checked_weights(sample: InMemory, weights: Any) -> np.ndarray:
    """One weight for each row, from a name, an array or a number; the largest is scaled to 1."""
    if isinstance(weights, Real) and not isinstance(weights, bool):
        weights = np.full(len(sample.frame), weights)
    elif np.isscalar(weights) and not isinstance(weights, str):
        raise BayesRegError(f"weights={weights!r} is not valid; pass a column, an array or 1.")
    column = _column(sample, weights, "weights")
    name = str(column.name)
    values = table.numbers(table.select(column.to_frame(name), [name])[name], " to be weights")
    claim = f"The weights ({name!r}) must be finite and 0 or more"
    hint = "Correct or drop them."
    table.require(np.isfinite(values) & (values >= 0), values, column.index, claim, hint)
    return values / (values.max() or 1.0)  # So that no sum overflows.


def _weights_in_words(weights: Any) -> str:
    """The user's ``weights=`` in words, to describe an estimand; "" for a constant."""
    if isinstance(weights, str):
        return as_name(weights)
    return "" if isinstance(weights, Real) else "the weights given"


def _default_weights(spec: Spec, source: RowSource) -> dict[str, str]:
    """The columns that weight an average by default: the fit's weights and binomial trials.

    Returns a map from a description, such as "the trials", to the column's name.
    """
    found = {}
    for own in (spec.recipe.weights, spec.recipe.known):
        if own is None or own.column is None or own.role == "sigma":
            continue
        if source.offers(own.column):
            found[f"the {own.role.replace('_', ' ')}"] = own.column
        elif own.from_array:
            raise BayesRegError(
                f"{own.role}= was given as an array, so the weights of these rows are not known. "
                f"Pass them as weights=, or weights=1 to count all rows alike."
            )
    return found


def as_list(names: Any) -> list[Any]:
    """An option that takes None, one column or a list of them, as a list."""
    if names is None:
        return []
    return list(names) if isinstance(names, list | tuple) else [names]


def listed(values: Any, option: str) -> list[Any]:
    """One value or several that a column is to be set to, as a list of plain scalars."""

    def scalar(value: Any) -> Any:
        """A 0-d array as its one value; an error for a number beyond float64."""
        value = np.asarray(value)[()] if getattr(value, "shape", None) == () else value
        if isinstance(value, int | Fraction) and abs(int(value)) > sys.float_info.max:
            raise BayesRegError(f"{option} has a number too large for float64; rescale the column.")
        return value

    values = scalar(values)
    several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    return [scalar(value) for value in values] if several else [values]


def is_finite(value: Any) -> bool:
    """Whether a value is a finite real number or a bool."""
    return isinstance(value, Real | np.bool_) and bool(np.isfinite(float(value)))


def with_columns(spec: Spec, frame: Any, values: Mapping[str, Any]) -> Any:
    """A copy of ``frame`` in which each column named in ``values`` is set to that constant."""
    frame = frame.copy(deep=False)
    for name, value in values.items():
        spelt = spec.recipe.kinds.get(name) and isinstance(value, Real | np.bool_)
        frame[name] = label_of(value) if spelt else value
    return frame


def completed(spec: Spec, data: Any, values: Mapping[str, Any]) -> Any:
    """The table ``data``, plus a constant column for each entry of ``values`` that it lacks."""
    if data is None or not values:
        return data
    data = data if is_dask(data) else spec.recipe.table(data, response=False)
    have = header(data) if is_dask(data) else data
    return with_columns(spec, data, {k: v for k, v in values.items() if k not in have})


def _split(columns: list[pd.Series], kept: np.ndarray) -> tuple[list[np.ndarray], Any]:
    """Group the rows in the mask ``kept`` by the values of ``columns``.

    Returns each group's positions among those rows, and a sorted index of the groups' labels, which
    is None without columns.
    """
    if not columns:
        return [np.arange(kept.sum())], None
    try:
        coded = [pd.factorize(column, sort=True) for column in columns]
    except TypeError:
        raise BayesRegError("by= needs labels or numbers, and got compound values.") from None
    levels = [_plain_index(own) for _, own in coded]
    cells, codes = np.unique(np.column_stack([c for c, _ in coded]), axis=0, return_inverse=True)
    index = pd.MultiIndex(levels, cells.T, names=[column.name for column in columns])
    groups = index if len(columns) > 1 else index.get_level_values(0)
    if not (sizes := np.bincount(codes[kept], minlength=len(groups))).all():
        raise BayesRegError(
            f"The weights sum to zero where {', '.join(map(str, groups.names))} is "
            f"{listing(groups[sizes == 0], 5)}, so there is nothing to average. Drop those rows, "
            f"or give them weights."
        )
    return np.split(np.argsort(codes[kept], kind="stable"), np.cumsum(sizes)[:-1]), groups


def _plain_index(values: pd.Index) -> pd.Index:
    """Labels that are easy to select by: not categorical, and with whole floats as integers.

    A fit keeps its columns as floats, even those that were given as integers.
    """
    values = pd.Index(np.asarray(values)) if values.dtype == "category" else values
    if values.dtype.kind == "f" and ((np.abs(values) < 2**53) & (values == np.floor(values))).all():
        return values.astype(np.int64)
    return values


class Population:
    """The rows to average over: those of ``data``, or the ``training`` rows, that have some weight.

    ``frame`` holds them, and ``positions`` places them among all that were read. Of a large Dask
    table, only a random ``share`` is read. ``parts`` has the positions of each of the ``groups``.
    ``by`` has the columns that form those groups, and ``by_names`` those given by name.
    """

    def __init__(self, spec: Spec, data: Any, only: Only, by: Any, weights: Any) -> None:
        """Read and check the rows and weights, drop those of weight 0, and group by ``by``."""
        source = spec.open(data, response=False, only=only)
        if data is None and spec.recipe.groups and source.moments is None:
            raise BayesRegError(
                "This needs the training rows, which were not saved with this fit. Pass rows as "
                "data=, with groups='population' for the same answer: data= alone is of the fitted "
                "levels."
            )
        names = as_list(by)
        self.by_names = named = [name for name in names if isinstance(name, str)]
        if len(set(named)) < len(named) or len(named) != sum(map(pd.api.types.is_scalar, names)):
            raise BayesRegError(
                f"by must name a column, or list different ones; got {by!r:.80}. Pass a label for "
                f"each row as an array."
            )
        weighed = (
            _default_weights(spec, source)
            if weights is None
            else {_weights_in_words(weights): weights}
        )
        sample = source.sample(*names, *(w for w in weighed.values() if not isinstance(w, Real)))
        counts = np.ones(len(sample.frame))
        for each in weighed.values():
            counts = counts * _checked_weights(sample, each)
        if not (kept := counts > 0).any():
            raise BayesRegError(
                "Every weight in data is zero, so there are no rows to average over."
            )
        self.frame = sample.frame[kept]
        self.weights = counts[kept]
        self.positions = np.flatnonzero(kept)
        self.training = data is None
        self.share = sample.share if isinstance(sample, Subsample) else 1.0
        self.weighted_by = " and ".join(filter(None, weighed))
        columns = [_column(sample, name, "by") for name in names]
        self.by = [column[kept] for column in columns]
        self.parts, self.groups = _split(columns, kept)


def new_levels(spec: Spec, group_terms: Iterable[Columns]) -> dict[str, list[str]]:
    """The levels of each group term that the fit has not seen; warns of any that look misspelt."""
    found: dict[str, dict[str, None]] = {}
    for columns in (columns for columns in group_terms if columns.new):
        term: Any = spec.recipe.terms[columns.term or 0]
        new = [label for label in columns.new if label not in found.setdefault(term.name, {})]
        found[term.name] |= dict.fromkeys(new)
        known = {level.strip().casefold(): level for level in term.levels}
        if alike := [label for label in new if label.strip().casefold() in known]:
            warn(
                f"The levels {listing(alike, 5)} of {term.name!r} count as new groups, but differ "
                f"only in case or spaces from those of the fit, such as "
                f"{known[alike[0].strip().casefold()]!r}. Spell them alike.",
                DataWarning,
            )
    return {name: list(labels) for name, labels in found.items()}
