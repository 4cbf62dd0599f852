"""Rows as numbers: all that a likelihood needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.data import limits

# Cells in one rows-by-draws block: small enough to stay in cache.
BLOCK_CELLS = 1 << 17
# The parameter of the first formula.
MU = "mu"
# What is known of a row: the range of a censored response, and the bounds of a truncated one. No
# parameter can have these names.
LEAST, MOST, LOW, HIGH = "(least)", "(most)", "(low)", "(high)"


class Columns(NamedTuple):
    """One term on some rows: ``values`` times its coefficients go into a parameter's predictor.

    ``term`` is its position in the model, and None for an offset, which has no coefficient. With
    a ``level``, each row uses the coefficients of its own level. Positions past the training
    levels point into ``new``, the levels not seen in training. ``which`` says which of the term's
    columns these are, if they are not all.

    A term that is not linear has a ``function`` instead of coefficients. It maps ``values`` and the
    model's inner parameters, each as rows by draws, to what the term adds to its predictor.
    """

    parameter: str
    term: int | None
    values: np.ndarray
    level: np.ndarray | None = None
    new: tuple[str, ...] = ()
    which: np.ndarray | None = None
    function: Callable[[np.ndarray, dict[str, np.ndarray]], np.ndarray] | None = None

    def take(self, at: Any) -> Columns:
        """Select rows."""
        level = None if self.level is None else self.level[at]
        return self._replace(values=self.values[at], level=level)

    @property
    def has_coefficients(self) -> bool:
        """Whether the term is its ``values`` times coefficients: not an offset or a function."""
        return self.term is not None and self.function is None

    @property
    def codes(self) -> np.ndarray:
        """Each row's level in a group term. It is ``level``, which must not be None."""
        assert self.level is not None
        return self.level


@dataclass(frozen=True, eq=False)
class Rows:
    """The columns of every term, with the response, its weights and the ``known`` quantities.

    Each formula's terms start with its fixed columns.
    """

    index: pd.Index
    terms: tuple[Columns, ...]
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    known: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, index: pd.Index, x: np.ndarray, y: Any = None, weights: Any = None) -> Rows:
        """Build rows whose only term is the design matrix ``x``."""
        return cls(index, (Columns(MU, 0, x),), y, weights)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def x(self) -> np.ndarray:
        """The design matrix of the first formula."""
        return self.terms[0].values

    @property
    def width(self) -> int:
        """The number of the first formula's columns, with those of its smooths."""
        own = (c for c in self.terms if c.has_coefficients and c.level is None)
        return sum(c.values.shape[1] for c in own if c.parameter == self.terms[0].parameter)

    @property
    def cells(self) -> int:
        """The number of rows times `width`, as a measure of the design's size."""
        return len(self) * self.width

    @property
    def offset(self) -> np.ndarray | None:
        """The offset of the first formula."""
        own = (c for c in self.terms if c.term is None and c.parameter == self.terms[0].parameter)
        return next((columns.values[:, 0] for columns in own), None)

    def less_offset(self, values: np.ndarray) -> np.ndarray:
        """``values``, one for each row, minus any offset of the first formula."""
        return values if self.offset is None else values - self.offset

    @property
    def groups(self) -> tuple[Columns, ...]:
        """The group terms of all formulas."""
        return tuple(columns for columns in self.terms if columns.level is not None)

    @property
    def parameters(self) -> list[str]:
        """The parameters that have a formula."""
        return list(dict.fromkeys(columns.parameter for columns in self.terms))

    @property
    def response(self) -> np.ndarray:
        """The response ``y``, which must not be None."""
        assert self.y is not None
        return self.y

    @property
    def counts(self) -> np.ndarray:
        """The frequency weight of each row."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def trials(self) -> np.ndarray:
        """The trials of each row; one where none are known."""
        return self.known.get("trials", np.ones(len(self)))

    def fixed(self, parameter: str = MU) -> Rows:
        """The same rows, with only the fixed columns and the offset of one parameter's formula."""
        first, *rest = (columns for columns in self.terms if columns.parameter == parameter)
        return replace(self, terms=(first, *(c for c in rest if c.term is None)))

    def with_x(self, x: np.ndarray) -> Rows:
        """The same rows, with ``x`` as the design matrix of the first formula."""
        return replace(self, terms=(self.terms[0]._replace(values=x), *self.terms[1:]))

    def without_groups(self) -> Rows:
        """The same rows without their group terms, so that every group effect is zero."""
        return replace(self, terms=tuple(c for c in self.terms if c.level is None))

    def take(self, at: Any) -> Rows:
        """Select rows by a slice, a mask or positions."""
        y, weights = (None if v is None else v[at] for v in (self.y, self.weights))
        known = {name: values[at] for name, values in self.known.items()}
        return Rows(self.index[at], tuple(c.take(at) for c in self.terms), y, weights, known)

    @classmethod
    def join(cls, parts: Sequence[Rows]) -> Rows:
        """Stack the rows of several parts of one model's training table."""

        def joined(arrays: Sequence[Any]) -> Any:
            """Concatenate arrays, or give None where the parts have none."""
            return None if arrays[0] is None else np.concatenate(arrays)

        first = parts[0]
        terms = tuple(
            same[0]._replace(
                values=joined([c.values for c in same]), level=joined([c.level for c in same])
            )
            for same in zip(*(part.terms for part in parts), strict=True)
        )
        known = {name: joined([part.known[name] for part in parts]) for name in first.known}
        y = joined([p.y for p in parts])
        weights = joined([p.weights for p in parts])
        return cls(first.index.append([p.index for p in parts[1:]]), terms, y, weights, known)

    def pieces(self, size: int) -> list[Rows]:
        """Split into even pieces of at most ``size`` rows, whatever the number of cores."""
        if len(self) <= size:
            return [self]
        edges = np.linspace(0, len(self), 2 * math.ceil(len(self) / (2 * size)) + 1).astype(int)
        return [self.take(slice(*ends)) for ends in pairwise(edges)]

    def blocks(self, width: int) -> Iterator[Rows]:
        """Yield blocks of rows, each so small that a matrix of ``width`` columns fits in cache."""
        size = max(1, BLOCK_CELLS // max(width, 1))
        for start in range(0, len(self), size):
            yield self.take(slice(start, start + size)) if len(self) > size else self


def repeated(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Repeat each row by its frequency weight."""
    if weights is None:
        return values
    remedy = "This step writes the repeated rows out; use fewer, or precompute the column."
    limits.enforce(weights.sum(), limits.REPEATED_ROWS, "The sum of the weights", remedy)
    return np.repeat(values, weights.astype(np.int64), axis=0)
