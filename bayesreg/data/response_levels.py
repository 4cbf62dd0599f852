"""Code an ordinal or a categorical response by its position among the levels."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data import limits
from bayesreg.data.labels import from_numbers, label_of, positions
from bayesreg.data.table import declared_levels, is_labels, labels_of

_NO_ANSWER = re.compile(
    r"\b(do(n['’]?t| not) know|dk|refus(ed|al)|no (answer|response)|not (applicable|asked)"
    r"|inapplicable|missing|prefer not to)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Categories:
    """The levels of an ordinal or categorical response, in order, as text.

    ``numbers`` says that the column held numbers, so that results can show them as such.
    """

    levels: tuple[str, ...]
    numbers: bool

    @property
    def values(self) -> np.ndarray:
        """The response's levels in order, as numbers if its column held numbers, else as text."""
        levels = np.array(self.levels, dtype=object)
        return pd.to_numeric(levels) if self.numbers else levels

    def encode(self, column: pd.Series) -> np.ndarray:
        """Each row's position among the levels. A level not seen in training is an error."""
        codes, labels = labels_of(column)
        if ((at := positions(labels, self.levels)) < 0).any():
            raise BayesRegError(
                f"The response {column.name!r} has the level {listing(np.array(labels)[at < 0])}, "
                f"which the model has no probability for: it was trained on "
                f"{listing(self.levels)}. Recode those rows, or fit again with some of them."
            )
        return at[codes].astype(float)


def _checked_levels(levels: Any, name: str, seen: list[str]) -> list[str]:
    """Check the user's ``levels=`` for the response ``name``, and return them as text.

    They must be distinct, and include every level that was ``seen`` in the data.
    """
    if isinstance(levels, str | Set | Mapping) or not isinstance(levels, Iterable):
        raise BayesRegError(f"levels= must list the levels of {name!r} in order; got {levels!r}.")
    labels = list(map(label_of, levels))
    at = positions(labels, tuple(seen))
    labels = [seen[k] if k >= 0 else label for k, label in zip(at, labels, strict=True)]
    if twice := [label for k, label in enumerate(labels) if label in labels[:k]]:
        raise BayesRegError(f"levels= lists {listing(twice)} twice. Name each level once.")
    if unlisted := [label for label in seen if label not in labels]:
        raise BayesRegError(
            f"The response {name!r} has the level {listing(unlisted)}, which is not in "
            f"levels={labels}. Add it in its place, or recode or remove those rows."
        )
    return labels


def _with_holes_filled(name: str, seen: list[str], values: np.ndarray) -> list[str]:
    """The levels of an ordinal response of whole numbers, with unused ones between filled in.

    Ratings ``seen`` as 1, 2, 4 and 5 get the levels 1 to 5.

    Numbers that are evenly spaced or far apart, such as 10, 20 and 50, are only labels.
    """
    steps = np.diff(values.astype(float))
    if np.ptp(steps) == 0:
        return seen
    holes = steps.sum() - len(steps)
    if holes <= len(seen) and len(seen) + holes <= limits.RESPONSE_LEVELS and steps.min() == 1:
        return list(map(str, range(int(values[0]), int(values[-1]) + 1)))
    warn(
        f"The values of the ordinal response {name!r} are unevenly spaced: {listing(seen)}. They "
        f"are taken as its only levels, in that order. Pass levels=[...] to confirm that, or to "
        f"add levels that nobody chose.",
        DataWarning,
    )
    return seen


def learn(column: pd.Series, levels: Any, ordered: bool, original: Any) -> Categories:
    """Find the levels of an ordinal or categorical response, and their order, in training.

    They come from the user's ``levels`` if given, and otherwise from the ``column``, whose dtype in
    the user's table was ``original``. The order of an ``ordered`` response is never guessed.
    """
    name = str(column.name)
    seen = labels_of(column)[1]
    labelled = is_labels(column)
    what = f"The number of levels of {name!r}"
    remedy = "Merge some, or use a family for numbers."
    limits.enforce(len(seen), limits.RESPONSE_LEVELS, what, remedy)
    declared = declared_levels(column) or seen
    numbers = not labelled
    if isinstance(original, pd.CategoricalDtype):
        numbers = original.categories.dtype.kind in "iuf" and from_numbers(declared)
    if levels is not None:
        declared = _checked_levels(levels, name, seen)
    elif ordered and (
        not getattr(original, "ordered", False) if labelled else (column % 1 != 0).any()
    ):
        raise BayesRegError(
            f"The ordinal response {name!r} has the levels {listing(seen)}, which have no stated "
            f"order. Pass levels=[...], from lowest to highest, or make it an ordered categorical."
        )
    if len(seen) < 2:
        raise BayesRegError(
            f"The response {name!r} is {listing(seen)} in every row; expected two or more levels."
        )
    if ordered and levels is None and not labelled:
        declared = _with_holes_filled(name, seen, np.unique(column))
    # A survey's codes for no answer lie beyond the ends of its scale.
    if ordered and levels is None and any(map(_NO_ANSWER.search, (seen[0], seen[-1]))):
        warn(
            f"The ordinal response {name!r} ranks {listing(filter(_NO_ANSWER.search, seen))} on "
            f"its scale, which runs from {seen[0]!r} to {seen[-1]!r}. Make such answers missing, "
            f"as with na_values= of read_table, or pass levels=[...] to confirm the order.",
            DataWarning,
        )
    limits.enforce(len(declared), limits.RESPONSE_LEVELS, what, remedy)
    # An ordered level's neighbours say where it lies. The family gives notice of it.
    if not ordered and (unseen := [label for label in declared if label not in seen]):
        how = (
            "levels=" if levels is not None else "the column, with .cat.remove_unused_categories()"
        )
        raise BayesRegError(
            f"The level {listing(unseen)} of the response {name!r} is declared but never seen, so "
            f"the data say nothing of its probability. Check its spelling, or remove it from {how}."
        )
    return Categories(tuple(declared), numbers)
