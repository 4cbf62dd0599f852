"""All that the training table taught, frozen, and replayed on any other table."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data import table
from bayesreg.data.formulas import factors
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.design import Design
from bayesreg.data.formulas.evaluation import Coded, Evaluator, Functions
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.labels import from_numbers, parts_of
from bayesreg.data.observation import Observation
from bayesreg.data.response import Coding
from bayesreg.data.response_levels import Categories
from bayesreg.data.rows import MU, Rows
from bayesreg.data.survey import Survey, normalised
from bayesreg.data.table import labels_of
from bayesreg.model.families.base import Parameter
from bayesreg.model.recipes.column_values import ColumnValues, FewValues, few_values, has_slope
from bayesreg.model.terms import Fixed, Group, Term
from bayesreg.model.terms.base import one_column

# The parameters whose terms to encode. None stands for all, with any known quantity.
type Only = Collection[str] | None
# Among them, it stands for what bounds the response: its truncation, and its trials.
BOUNDS = "(bounds)"
_MEANINGS = {
    "sigma": "It is the known sd of the noise.",
    "trials": "It counts trials.",
    "survey_weights": "It is the number of people a row stands for.",
    "weights": "A weight counts repeats of its row. For a survey's weights use survey_weights=, "
    "and for unequal precision sigma=.",
}


@dataclass(frozen=True)
class PerRow:
    """A value for each row: a ``constant`` or a ``column``, which may have come as an array."""

    role: str
    column: str | None = None
    constant: float | None = None
    from_array: bool = False

    @property
    def sampling(self) -> bool:
        """Whether these are survey weights."""
        return self.role == "survey_weights"

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """The checked values on these rows. Survey weights are scaled to average 1 over them."""
        if self.column is None:
            values = np.full(len(frame), self.constant, dtype=float)
        else:
            values = table.numbers(frame[self.column], f" to be used as {self.role}=")
        if self.role == "sigma":
            ok = values > 0
            claim = "above zero"
        elif self.sampling:
            ok = values >= 0
            claim = "0 or more"
        else:
            ok = (values >= 0) & (values == np.floor(values))
            claim = "a whole number, 0 or more"
        named = "" if self.column is None or self.from_array else f" (column {self.column!r})"
        claim = f"{self.role}{named} must be finite and {claim}"
        table.require(ok & np.isfinite(values), values, frame.index, claim, _MEANINGS[self.role])
        return normalised(values) if self.sampling else values


def weights_in(frame: pd.DataFrame, weights: PerRow | None) -> np.ndarray | None:
    """The weight of each row; None if the model has no weights, or the frame lacks their column."""
    if weights and (weights.column is None or weights.column in frame):
        return weights.read(frame)
    return None


def with_some_weight(frame: pd.DataFrame, weights: PerRow | None) -> pd.DataFrame:
    """The rows whose weight is above zero. The others count as absent."""
    values = weights_in(frame, weights)
    return frame if values is None or values.all() else frame[values > 0]


def uncoded_response(source: Source, evaluate: Evaluator) -> pd.Series:
    """The values of the response's expression, with any labels not yet coded as numbers."""
    value = factors.value_of(source, evaluate)
    if isinstance(value, Coded) and value.contrast is None and value.levels is None:
        value = value.values  # As in R's factor(y) ~ x.
    if isinstance(value, pd.Series):
        return value
    return pd.Series(one_column(source, evaluate), evaluate.frame.index, name=source.text)


@dataclass(frozen=True, eq=False)
class Recipe:
    """Turns a table into `Rows`. ``kinds`` says of each predictor column whether it has labels.

    ``terms`` are those of the first formula, and then of each other one. ``values`` is None only
    for a fit whose file holds neither them nor the rows that they are learned from. So is
    ``follow_up``, the largest value on record of a censored response, in a model that has one.
    ``column_labels`` describe the columns in use, for display alone.
    """

    formula: str
    response: Source
    response_columns: tuple[str, ...]
    kinds: dict[str, bool]
    terms: tuple[Term, ...]
    state: dict[str, Any]
    coding: Coding | None = None
    weights: PerRow | None = None
    known: PerRow | None = None
    arrays: bool = False
    functions: Functions = field(default_factory=dict)
    categories: Categories | None = None
    observation: Observation = field(default_factory=Observation)
    survey: Survey | None = None
    values: ColumnValues | None = None
    follow_up: float | None = None
    column_labels: dict[str, str] = field(default_factory=dict)

    def terms_of[T: Term](self, kind: type[T]) -> dict[int, T]:
        """The terms of one kind, by their positions in ``terms``, for code that serves only it."""
        return {k: term for k, term in enumerate(self.terms) if isinstance(term, kind)}

    @cached_property
    def designs(self) -> dict[str, Design]:
        """The fixed columns of each parameter that has a formula."""
        return {term.parameter: term.design for term in self.terms_of(Fixed).values()}

    @cached_property
    def inner(self) -> dict[str, Parameter]:
        """The parameters that have formulas but are not the family's, as a curve's are."""
        return {name: each for term in self.terms for name, each in term.inner.items()}

    @property
    def design(self) -> Design:
        """The fixed columns of the first formula."""
        return self.designs[MU]

    @property
    def auxiliary(self) -> list[str]:
        """The parameters, besides the first, that the user gave a formula."""
        return [] if self.categories else list(self.designs)[1:]

    @property
    def survey_weights(self) -> PerRow | None:
        """The weights, if they say how many people a row stands for and not its repeats."""
        return self.weights if self.weights and self.weights.sampling else None

    @property
    def sampled_by(self) -> list[str]:
        """The columns of a survey's clusters and strata, which only training rows need."""
        return self.survey.columns if self.survey else []

    @cached_property
    def group_terms(self) -> dict[int, Group]:
        """The group terms of all formulas, by their positions in ``terms``."""
        return self.terms_of(Group)

    @property
    def groups(self) -> tuple[Group, ...]:
        """The group terms of all formulas."""
        return tuple(self.group_terms.values())

    def _formula_of(self, terms: Collection[Term]) -> Formula:
        """The formula that has just these terms."""
        parts: dict[str, Formula] = {}
        for term in terms:
            own = frozenset(self.functions)
            blank = Formula(
                self.formula, self.response, (), functions=own, parameter=term.parameter
            )
            parts[term.parameter] = term.written(parts.get(term.parameter, blank))
        first, *auxiliary = parts.values()
        return replace(first, auxiliary=() if self.categories else tuple(auxiliary))

    @cached_property
    def fitted(self) -> Formula:
        """The formula as it was fitted, whatever its text would mean today."""
        return self._formula_of(self.terms)

    @cached_property
    def label_columns(self) -> frozenset[str]:
        """The columns that are read only as labels; see `Formula.label_columns`."""
        return self.fitted.label_columns

    def table(self, data: Any, *, response: bool) -> pd.DataFrame:
        """Any accepted input as one DataFrame; ``(X, y)`` gets y as its response column."""
        y = weights = None
        given = self.weights if self.weights and self.weights.from_array else None
        if self.arrays and given and isinstance(data, tuple) and len(data) == 3:
            data, weights = data[:2], data[2]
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
            if given and weights is not None:
                weights = np.full(len(frame), weights) if np.isscalar(weights) else weights
                frame[given.column] = table.as_column(weights, given.role, frame).array
        return frame

    def _terms_for(self, only: Only, groups: bool) -> dict[int, Term]:
        """The terms in the formulas of the parameters ``only`` (None for all), by position.

        Group terms are included only if ``groups``.
        """
        if only is not None and MU in only:
            only = (*only, *self.inner)
        return {
            position: term
            for position, term in enumerate(self.terms)
            if (only is None or term.parameter in only) and (groups or not term.grouped_by)
        }

    def _known_for(self, only: Only) -> PerRow | None:
        """The known trials or sigma, if the parameters ``only`` need them."""
        bounding = self.known and self.known.role == "trials"
        return self.known if only is None or (bounding and BOUNDS in only) else None

    def _bounding(self, only: Only) -> Observation:
        """The censoring and truncation settings if ``only`` asks for them; else empty ones."""
        return self.observation if only is None or BOUNDS in only else Observation()

    def reads(self, only: Only) -> list[str]:
        """The names of the table's columns that the parameters ``only`` depend on."""
        bounds = self._bounding(only).bounds.values()
        return [*self._formula_of(self._terms_for(only, True).values()).predictors, *bounds]

    def select(
        self, data: Any, *, response: bool, only: Only = None, groups: bool = True
    ) -> pd.DataFrame:
        """Pick from new data the columns that the model needs, and refuse if any is missing.

        ``response`` asks for the response's columns too. ``only`` names the parameters whose
        formulas are wanted, and ``groups`` keeps the group terms.
        """
        frame = self.table(data, response=response)
        terms = self._terms_for(only, groups).values()
        names = list(
            self.kinds if len(terms) == len(self.terms) else self._formula_of(terms).predictors
        )
        if response:
            if absent := [name for name in self.response_columns if name not in frame]:
                hint = "Pass (X, y)." if self.arrays else f"The columns are {listing(frame)}."
                raise BayesRegError(f"The response column {listing(absent)} is missing. {hint}")
            names += self.response_columns
            if (weights := self.weights) and weights.column in frame:
                names.append(str(weights.column))
            elif weights and weights.from_array:
                remedy = (
                    f"Build the model with a column's name, or add the column {weights.column!r}"
                )
                raise BayesRegError(
                    f"{weights.role}= was given as an array, so the weights of these rows are not "
                    f"known. {'Pass (X, y, weights)' if self.arrays else remedy}; weights of 1 "
                    f"count all rows alike."
                )
            names += self.observation.censoring
            frame = self.observation.prepare(frame)
        names += self._bounding(only).bounds.values()
        for name in (name for name in self.observation.columns if name in names):
            if name not in frame:
                how = "score rows" if name in self.observation.censoring else "bound the response"
                raise BayesRegError(
                    f"The column {name!r} is missing, which the model needs to {how}, as in "
                    f"training. Add it to these rows."
                )
        if (known := self._known_for(only)) and known.column:
            if known.from_array and known.column not in frame:
                raise BayesRegError(
                    f"{known.role}= was given as an array, so its value on new rows is not "
                    f"known. Pass a table with the column {known.column!r}, or build the "
                    f"model with a column name."
                )
            names.append(known.column)
        return table.select(table.dates_as_text(frame, self.label_columns), names)

    def encode(
        self, frame: pd.DataFrame, *, response: bool = True, only: Only = None, groups: bool = True
    ) -> Rows:
        """Turn a complete frame from `select` into the terms' columns and the coded response.

        ``only`` names the parameters whose terms are wanted; ``groups`` keeps the group terms.
        """
        for name, column in frame.items():
            labels = table.is_labels(column)
            if self.kinds.get(name, labels) != labels and not self._labels_are_numbers(column):
                if labels:
                    table.numbers(column, ", as it did in training")
                raise BayesRegError(
                    f"Column {name!r} was a factor in training, but arrives as numbers. "
                    f"Pass its labels, as text or as a categorical."
                )
        evaluate = Evaluator(frame, self.state, self.functions)
        terms = tuple(term.encode(evaluate, k) for k, term in self._terms_for(only, groups).items())
        y = self._coded_response(evaluate) if response else None
        given = {known.role: known.read(frame)} if (known := self._known_for(only)) else {}
        given |= self._bounding(only).limits(frame)
        if y is None:
            return Rows(frame.index, terms, known=given)
        given |= self.observation.ranges(frame, y)
        return Rows(frame.index, terms, y, weights_in(frame, self.weights), given)

    def encoder(
        self, sources: Collection[Source], only: Only
    ) -> tuple[Callable[[pd.DataFrame], Rows], list[str]]:
        """A function that encodes just the design columns that depend on ``sources``.

        With it come the names of the table's columns that it reads.
        """
        wanted = self._terms_for(only, True).items()
        parts = {k: part for k, term in wanted if (part := term.using(sources))}

        def encode(frame: pd.DataFrame) -> Rows:
            """Those design columns, on the rows of ``frame``."""
            evaluate = Evaluator(frame, self.state, self.functions)
            each = (term.encode(evaluate, k)._replace(which=at) for k, (term, at) in parts.items())
            return Rows(frame.index, tuple(each))

        return encode, list(self._formula_of([term for term, _ in parts.values()]).predictors)

    def _labels_are_numbers(self, column: pd.Series) -> bool:
        """Whether a column only labels levels by numbers, and so may be a categorical or not."""
        if (name := str(column.name)) not in self.label_columns:
            return False
        if table.is_labels(column):
            return bool(column.cat.ordered) and from_numbers(labels_of(column)[1])
        for group in (group for group in self.groups if name in group.by):
            if len(group.by) == 1:
                return from_numbers(group.levels)
            return from_numbers(parts_of(level)[group.by.index(name)] for level in group.levels)
        coded = (f for t in self.terms for f in t.factors if name in self.fitted.columns(f.source))
        return from_numbers(next(coded).levels or ())

    def _coded_response(self, evaluate: Evaluator) -> np.ndarray:
        """The response as the numbers that the family models."""
        if coding := self.coding or self.categories:
            return coding.encode(uncoded_response(self.response, evaluate))
        return one_column(self.response, evaluate)

    def with_levels(self, frame: pd.DataFrame, few: FewValues | None = None) -> Recipe:
        """The recipe for other training rows, with the group levels that occur in ``frame``.

        If that is a sample of them, ``few`` has the `few_values` of all.
        """
        terms = tuple(term.with_levels(frame) for term in self.terms)
        if values := self.values:
            values = values.for_refit(few_values(frame, values.pairs) if few is None else few)
        return replace(self, terms=terms, values=values, follow_up=self._longest_follow_up(frame))

    def _longest_follow_up(self, frame: pd.DataFrame) -> float | None:
        """The largest value on record of a censored response; None if it is not censored."""
        if not self.observation.censoring or self.coding or self.categories:
            return None
        largest = self._coded_response(Evaluator(frame, self.state, self.functions)).max()
        return float(f"{largest:.4g}")  # Rounded, as it is saved even when the rows are not.

    def with_values(self, frame: pd.DataFrame, few: FewValues | None = None) -> Recipe:
        """A copy that records the predictors' typical values and the longest follow-up time.

        A sample serves for a column's quartiles, but only all rows show that it has two values. So
        for a sample, ``few`` has the `few_values` of all.
        """
        sources = [factor.source for term in self.terms for factor in term.factors]
        columns = {source: self.fitted.columns(source) for source in sources}
        names = list(dict.fromkeys(name for own in columns.values() for name in own))
        functions = frozenset(self.functions)
        slopeless = {c for s, own in columns.items() if not has_slope(s, functions) for c in own}
        counts = weights_in(frame, self.weights) if slopeless else None
        values = ColumnValues.learn(frame, names, slopeless, counts, few)
        return replace(self, values=values, follow_up=self._longest_follow_up(frame))
