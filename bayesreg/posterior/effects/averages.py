"""Draws of a mean, averaged over rows, as one column of their table changes.

This serves any model: it encodes whole rows again and predicts them. `additive` has quicker ways.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base import threads
from bayesreg.base.errors import BayesRegError
from bayesreg.data.rows import MU, Columns, Rows
from bayesreg.model.families.base import Values
from bayesreg.posterior.effects.query import Query
from bayesreg.posterior.effects.slopes import differentiate
from bayesreg.posterior.prediction.population_predictor import PopulationPredictor
from bayesreg.posterior.prediction.predictor import rows_where

# On fewer rows a short cut costs more than it saves.
_FEWEST_FOR_SHORTCUTS = 2000
# The steps of a difference quotient are chosen under this many draws, in this many tries. After
# more tries, the difference of two predictions would be lost to rounding.
_STEP_DRAWS, _TRIES = 8, 5

# How to differentiate in a column of the table. An array, of 2 by rows, has the column's values on
# either side of a difference quotient. `Rows` have the derivatives of the design's columns, for the
# chain rule, in one row if all rows agree.
type Slope = np.ndarray | Rows


def _as_shares(rows: Rows) -> Rows:
    """``rows`` with weights that add up to 1, and labelled by position."""
    return replace(rows, index=pd.RangeIndex(len(rows)), weights=rows.counts / rows.counts.sum())


def _without_zero_columns(rows: Rows) -> Rows:
    """``rows`` without a term's zero columns, if most are, as once a large factor is set."""

    def trim(columns: Columns) -> Columns:
        """One term's columns, without those that multiply their coefficients by zero."""
        used = columns.values.any(axis=0)
        # Picking out coefficients costs more than multiplying a few by zero.
        if 4 * used.sum() >= len(used) or not columns.has_coefficients or columns.level is not None:
            return columns
        return columns._replace(values=columns.values[:, used], which=np.flatnonzero(used))

    return replace(rows, terms=tuple(map(trim, rows.terms)))


class Averager:
    """Averages what a ``query`` asks for over the rows of ``frame``, within each draw.

    `average`, `averages_at`, `differences` and `slopes` are its answers. Where the rows are a
    sample, they include the error of that sampling. ``at`` places the rows among the query's.
    """

    def __init__(self, query: Query, frame: pd.DataFrame) -> None:
        self.query, self.spec, self.frame = query, query.spec, frame
        self.at: Any = slice(None)
        rows = self.spec.recipe.encode(frame, response=False, only=query.only)
        self.spec.family.check_known(rows.known, rows.index)
        self.rows = _as_shares(replace(rows, weights=query.people.weights))
        self.predictor = query.predictor(query.posterior.flat)
        query.group_terms += self.predictor.present(rows.take([])).groups
        self._shortcuts = self.spec.response.shortcuts_to_means(query.posterior.shortcuts)
        if name := self.predictor.diverging(self.rows):
            raise BayesRegError(
                f"The mean over the population of groups does not exist: {name} varies by group, "
                f"and the rare groups with an extreme {name} make it infinite. Pass groups=True "
                f"for the fitted levels, groups=False for a typical group, or parameter='mu'."
            )

    def parts(self) -> Iterator[Averager]:
        """An averager for each group of the rows that ``by`` forms."""
        if len(every := self.query.people.parts) == 1:
            yield self
            return
        for at in every:
            part = copy.copy(self)
            part.at, part.frame, part.rows = at, self.frame.iloc[at], _as_shares(self.rows.take(at))
            if len(at) < _FEWEST_FOR_SHORTCUTS:
                part._shortcuts = None
            yield part

    # Changes in one column of the table.

    def _encode(self, frame: pd.DataFrame, name: str) -> Rows:
        """The design's columns that may depend on the column ``name``, which here is all."""
        return self.spec.recipe.encode(frame, response=False, only=self.query.only)

    def _columns(self, name: str, value: Any = None, at: Any = slice(None)) -> Rows:
        """`_encode` the rows ``at``: as they are, or had the column ``name`` a ``value``.

        That is one label, one number, or a number for each row.
        """
        frame = self.frame.iloc[at]
        if isinstance(value, str):
            value = pd.Categorical.from_codes(np.zeros(len(frame), dtype=int), [value])
        if value is not None:
            frame[name] = value
        return self._encode(frame, name)

    def rows_with(self, name: str, value: Any, at: Any = slice(None)) -> Rows:
        """The rows ``at``, had a column this value. Each keeps its weight and its groups."""
        rows = self.rows.take(at)
        terms = {(columns.parameter, columns.term): columns for columns in rows.terms}
        for new in self._columns(name, value, at).terms:
            key, values = (new.parameter, new.term), new.values
            if new.which is not None:
                values = terms[key].values.copy(order="K")
                values[:, new.which] = new.values
            terms[key] = terms[key]._replace(values=values)
        return replace(rows, terms=tuple(terms.values()))

    # Averages over the rows as they are, with no error of sampling them.

    def _totals(self, rows: Rows, functions: Callable[..., Any], quickly: bool = False) -> Any:
        """Functions by draws: the weighted sums over ``rows`` of ``functions(rows, values)``.

        If they are wanted ``quickly``, the result is None unless some rows have a short cut.
        """
        sums = 0.0
        if self._shortcuts:
            sums, rest = self._shortcuts.totals(rows, self.query.only, functions)
            if quickly and rest.all():
                return None
            rows = rows_where(rows, rest)
        return sums + self.predictor.weighted_sum(
            _without_zero_columns(rows),
            lambda block: functions(block, self.predictor.values(block)),
        )

    def _quantity(self, rows: Rows, values: Values) -> list[np.ndarray]:
        """What is averaged, as the one function of `_totals`."""
        return [self.predictor.quantity(values)]

    def _mean(self, rows: Rows) -> np.ndarray:
        """Draws of the mean over ``rows``, which are the averager's own or `rows_with`."""
        if self.query.parameter in self.spec.layout.scalars:
            return self.predictor.quantity(self.predictor.mean_function.scalars)
        return self._totals(rows, self._quantity)[0]

    def _means_at(self, name: str, values: list[Any]) -> np.ndarray:
        """Values by draws: the mean, had every row that value of a column, less `_left_out`."""
        return np.array([self._mean(self.rows_with(name, value)) for value in values])

    def _left_out(self, name: str) -> Any:
        """The part of each mean that `_means_at` omits, as it cancels in their differences."""
        return 0.0

    def slope_in(self, name: str, known: np.ndarray) -> Slope | None:
        """The `Slope` in a column whose ``known`` values are these; None if it has none."""
        theta = self.predictor.theta
        few = self.query.predictor(theta[:: len(theta) // _STEP_DRAWS + 1])

        def predictors(at: Any, x: np.ndarray) -> np.ndarray:
            """The linear predictors under a few draws, side by side, at these values of it."""
            rows = few.present(self.rows_with(name, x, at))
            return np.hstack([few.link(rows, parameter) for parameter in rows.parameters])

        found = differentiate(predictors, self.frame[name].to_numpy(dtype=float), known, _TRIES)
        return found[1] if found else None

    def _row_slopes(
        self, predictor: PopulationPredictor, name: str, slope: Any
    ) -> Callable[[Rows], Any]:
        """A function that gives each derivative in a block of the rows, as rows by draws."""
        ends = slope[:, self.at]
        sides = [self.rows_with(name, end) for end in ends]
        width = np.diff(ends, axis=0).T

        def of_block(block: Rows) -> np.ndarray:
            """The difference quotients of one block's rows."""
            at = block.index.to_numpy()
            # Both sides go together, so that an integral over groups takes one rule for the two.
            both = predictor.predict(Rows.join([side.take(at) for side in sides]))
            below, above = np.split(both, 2, axis=-2)
            return (above - below) / width[at]

        return of_block

    def _by_chain_rule(self, slopes: dict[str, Slope]) -> dict[str, np.ndarray]:
        """Draws of the mean of the `_row_slopes`, for those that can share one pass."""
        return {}

    # The error of sampling the rows.

    def _with_noise(self, draws: np.ndarray, values: np.ndarray, bounds: Any = None) -> np.ndarray:
        """Add the sampling error to ``draws`` of the mean of one of ``values`` for each row."""
        positions = self.query.people.positions[self.at]
        return self.query.sampling.added(draws, positions, self.rows.counts, values, bounds)

    def _by_row(self, rows: Rows, function: Callable[[Rows], Any] | None = None) -> np.ndarray:
        """Each row's mean, over a few draws, of its prediction or of another function of it."""
        few = self.query.few_draws
        each = map(function or few.predict, few.blocks(rows))
        return np.concatenate([draws.mean(axis=-1) for draws in each], axis=-1)

    def _as_sampled(self, draws: np.ndarray, rows: Rows) -> np.ndarray:
        """Add the sampling error to ``draws`` of the `_mean` of ``rows``, within its range."""
        response, parameter = self.spec.response, self.query.parameter
        link = self.predictor.mean_function.link_of[parameter or MU]
        bounds = response.range_of_average(link, parameter)
        return response.normalised_means(self._with_noise(draws, self._by_row(rows), bounds))

    # Answers.

    def average(self, rows: Rows) -> np.ndarray:
        """Draws of the average over ``rows``, which are the averager's own or `rows_with`."""
        draws = self._mean(rows)
        return self._as_sampled(draws, rows) if self.query.sampling else draws

    def averages_at(self, name: str, values: list[Any]) -> Any:
        """Values by draws: the average, had every row that value of a column."""
        means = self._means_at(name, values) + self._left_out(name)
        if not self.query.sampling:
            return means
        return map(self._as_sampled, means, (self.rows_with(name, value) for value in values))

    def differences(self, name: str, values: list[Any]) -> Any:
        """Draws of each of the `averages_at` the other ``values``, less that at the first."""
        means = self._means_at(name, values)
        differences = means[1:] - means[0]
        if not self.query.sampling:
            return differences
        first, *rest = (self._by_row(self.rows_with(name, value)) for value in values)
        return map(self._with_noise, differences, (own - first for own in rest))

    @threads.single_threaded
    def slopes(self, slopes: dict[str, Slope]) -> dict[str, np.ndarray]:
        """Draws of the average derivative in each of some columns, by name."""
        draws = self._by_chain_rule(slopes)
        for name, slope in slopes.items():
            if name not in draws:
                of_block = self._row_slopes(self.predictor, name, slope)
                draws[name] = self.predictor.weighted_sum(self.rows, of_block)
            if self.query.sampling:
                of_block = self._row_slopes(self.query.few_draws, name, slope)
                draws[name] = self._with_noise(draws[name], self._by_row(self.rows, of_block))
        return draws
