"""All that the training table taught, frozen, and replayed on any other table."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data import table
from bayesreg.data.formulas import factors
from bayesreg.data.formulas.design import Design
from bayesreg.data.formulas.expression import Coded, Evaluator, Functions
from bayesreg.data.formulas.formula import Formula, GroupSyntax, Source
from bayesreg.data.labels import as_name, from_numbers, joined, parts_of, positions
from bayesreg.data.response import Coding
from bayesreg.data.rows import Membership, Rows


@dataclass(frozen=True)
class Group:
    """One group term: the columns that label a row's level, and the effects of each level."""

    by: tuple[str, ...]
    design: Design
    correlated: bool
    levels: tuple[str, ...]

    @property
    def name(self) -> str:
        """The grouping factor, as in the formula."""
        return as_name(":".join(self.by))


def levels_of(by: tuple[str, ...], frame: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """The combinations of the columns ``by`` that occur, and each row's position among them."""
    coded = [factors.labels_of(frame[name]) for name in by]
    if len(by) == 1:
        return coded[0]
    cells, codes = np.unique(np.column_stack([c for c, _ in coded]), axis=0, return_inverse=True)
    parts = [labels for _, labels in coded]
    return codes, [joined(p[k] for p, k in zip(parts, cell, strict=True)) for cell in cells]


@dataclass(frozen=True)
class PerRow:
    """A value for each row: a ``constant`` or a ``column``, which may have come as an array."""

    role: str
    column: str | None = None
    constant: float | None = None
    from_array: bool = False

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """The checked values on these rows."""
        if self.column is None:
            values = np.full(len(frame), self.constant, dtype=float)
        else:
            values = table.numbers(frame[self.column], f" to be used as {self.role}=")
        if self.role == "sigma":
            ok, claim, hint = values > 0, "above zero", "It is the known sd of the noise."
        else:
            ok, claim = (values >= 0) & (values == np.floor(values)), "a whole number, 0 or more"
            hint = (
                "It counts trials."
                if self.role == "trials"
                else ("A weight counts repeats of its row; for unequal precision use sigma=.")
            )
        named = "" if self.column is None or self.from_array else f" (column {self.column!r})"
        claim = f"{self.role}{named} must be finite and {claim}"
        table.require(ok & np.isfinite(values), values, frame.index, claim, hint)
        return values


@dataclass(frozen=True, eq=False)
class Recipe:
    """Turns a table into `Rows`. ``kinds`` says of each predictor column whether it has labels."""

    formula: str
    response: Source
    response_columns: tuple[str, ...]
    kinds: dict[str, bool]
    design: Design
    state: dict[str, Any]
    offsets: tuple[str, ...] = ()
    groups: tuple[Group, ...] = ()
    coding: Coding | None = None
    weights: PerRow | None = None
    given: PerRow | None = None
    arrays: bool = False
    functions: Functions = field(default_factory=dict)

    @cached_property
    def fitted(self) -> Formula:
        """The formula as it was fitted, whatever its text would mean today."""
        groups = tuple(GroupSyntax(g.design.sources, g.by, g.correlated) for g in self.groups)
        own = frozenset(self.functions)
        return Formula(self.formula, self.response, self.design.sources, self.offsets, groups, own)

    @cached_property
    def label_columns(self) -> frozenset[str]:
        """See `Formula.label_columns`."""
        return self.fitted.label_columns

    def table(self, data: Any, *, response: bool) -> pd.DataFrame:
        """Any accepted input as one DataFrame; ``(X, y)`` gets y as its response column."""
        y = None
        if isinstance(data, tuple) and len(data) == 2 and not np.isscalar(data[0]):
            data, y = data
        if isinstance(data, pd.Series) and self.kinds and all(c in data.index for c in self.kinds):
            data = data.to_frame().T  # One row, as from table.iloc[0].
        frame = table.as_frame(data)
        named = table.is_table(data) or isinstance(data, pd.Series) or "x0" not in frame
        if self.arrays and not named:
            if frame.shape[1] != len(self.kinds):
                raise BayesRegError(
                    f"X has {frame.shape[1]} columns, but the model has {len(self.kinds)}. "
                    f"Pass rows by columns; a single row is X[:1], not X[0]."
                )
            frame = frame.set_axis(list(self.kinds), axis=1)
        if y is not None and response:
            frame = frame.copy(deep=False)
            frame[self.response_columns[0]] = table.as_column(y, "y", frame).array
        return frame

    def select(
        self, data: Any, *, response: bool, given: bool = True, groups: bool = True
    ) -> pd.DataFrame:
        """The columns that these rows need, checked against what training saw."""
        frame = self.table(data, response=response)
        names = list(self.kinds if groups else replace(self.fitted, groups=()).predictors)
        if response:
            if absent := [name for name in self.response_columns if name not in frame]:
                hint = "Pass (X, y)." if self.arrays else f"The columns are {listing(frame)}."
                raise BayesRegError(f"The response column {listing(absent)} is missing. {hint}")
            names += self.response_columns
            if self.weights and self.weights.column in frame:
                names.append(str(self.weights.column))
        if given and self.given and self.given.column:
            if self.given.from_array and self.given.column not in frame:
                raise BayesRegError(
                    f"{self.given.role}= was given as an array, so its value on new rows is not "
                    f"known. Pass a table with the column {self.given.column!r}, or build the "
                    f"model with a column name."
                )
            names.append(self.given.column)
        return table.select(table.dates_as_text(frame, self.label_columns), names)

    def new_rows(
        self, data: Any, *, response: bool, given: bool = True, groups: bool = True
    ) -> Rows:
        """Encode rows other than the training ones. Gaps are errors, never dropped."""
        frame = self.select(data, response=response, given=given, groups=groups)
        frame = table.complete_rows(frame, "raise", new=True)
        return self.encode(frame, response=response, given=given, groups=groups)

    def encode(
        self, frame: pd.DataFrame, *, response: bool = True, given: bool = True, groups: bool = True
    ) -> Rows:
        """Encode a complete frame from `select`."""
        for name, dtype in frame.dtypes.items():
            labels = isinstance(dtype, pd.CategoricalDtype)
            if self.kinds.get(name, labels) != labels and not self._same_labels(frame[name]):
                if labels:
                    table.numbers(frame[name], ", as it did in training")
                raise BayesRegError(
                    f"Column {name!r} was a factor in training, but arrives as numbers. "
                    f"Pass its labels, as text or as a categorical."
                )
        evaluate = Evaluator(frame, self.state, self.functions)
        offsets = [self._column(Source(text, False), evaluate) for text in self.offsets]
        weighted = self.weights and (self.weights.column is None or self.weights.column in frame)
        return Rows(
            frame.index,
            self.design.matrix(evaluate),
            self._response(evaluate) if response else None,
            np.sum(offsets, axis=0) if offsets else None,
            self.weights.read(frame) if self.weights and weighted and response else None,
            self.given.read(frame) if self.given and given else None,
            tuple(self._membership(group, evaluate) for group in self.groups if groups),
        )

    def _same_labels(self, column: pd.Series) -> bool:
        """Whether numbers that only label levels have moved into a categorical, or out of one."""
        if (name := str(column.name)) not in self.label_columns:
            return False
        if table.is_labels(column):
            return bool(column.cat.ordered) and from_numbers(factors.labels_of(column)[1])
        for group in (group for group in self.groups if name in group.by):
            if len(group.by) == 1:
                return from_numbers(group.levels)
            return from_numbers(parts_of(level)[group.by.index(name)] for level in group.levels)
        designs = (self.design, *(group.design for group in self.groups))
        coded = (f for d in designs for f in d.factors if name in self.fitted.columns(f.source))
        return from_numbers(next(coded).levels or ())

    def _column(self, source: Source, evaluate: Evaluator) -> np.ndarray:
        found = factors.value_of(source, evaluate)
        if isinstance(found, Coded):
            raise BayesRegError(
                f"{source.text!r} is a factor, where numbers are expected. Name the column alone; "
                f"for a binary response, choose the label that counts as 1 with event=."
            )
        if isinstance(found, pd.Series):
            found = table.numbers(found, " for this model")
        values = factors.numeric(found, source.text, evaluate.frame.index)[0]
        if values.shape[1] != 1:
            raise BayesRegError(f"{source.text!r} must give one column; got {values.shape[1]}.")
        return values[:, 0]

    def labels(self, evaluate: Evaluator) -> pd.Series:
        """The response before it is coded as 0 and 1."""
        found = factors.value_of(self.response, evaluate)
        if isinstance(found, Coded) and found.contrast is None and found.levels is None:
            found = found.values  # As in R's factor(y) ~ x.
        if isinstance(found, pd.Series):
            return found
        return pd.Series(self._column(self.response, evaluate), name=self.response.text)

    def _response(self, evaluate: Evaluator) -> np.ndarray:
        if self.coding:
            return self.coding.encode(self.labels(evaluate))
        return self._column(self.response, evaluate)

    @staticmethod
    def _membership(group: Group, evaluate: Evaluator) -> Membership:
        codes, labels = levels_of(group.by, evaluate.frame)
        position = positions(labels, group.levels, len(group.by) > 1)
        unseen = np.flatnonzero(position < 0)
        position[unseen] = len(group.levels) + np.arange(len(unseen))
        new = tuple(labels[k] for k in unseen)
        return Membership(position[codes], group.design.matrix(evaluate), new)

    def with_levels(self, frame: pd.DataFrame) -> Recipe:
        """The same recipe, with the group levels that occur in ``frame``."""
        groups = (replace(g, levels=tuple(levels_of(g.by, frame)[1])) for g in self.groups)
        return replace(self, groups=tuple(groups))
