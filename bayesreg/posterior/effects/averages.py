"""Draws of a mean, averaged over rows, as one column of their table changes.

This serves any model: it encodes whole rows again and predicts them. `additive` has quicker ways.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg.base import threads
from bayesreg.base.errors import BayesRegError
from bayesreg.data.rows import MU, Columns, Rows
from bayesreg.model.families.base import Values
from bayesreg.numerics.thinning import thinned
from bayesreg.posterior.effects.comparisons import Comparison
from bayesreg.posterior.effects.query import Query
from bayesreg.posterior.effects.slopes import differentiate
from bayesreg.posterior.effects.subgroups import Subgroups
from bayesreg.posterior.prediction.population_predictor import PopulationPredictor
from bayesreg.posterior.prediction.predictor import rows_where

# On fewer rows a short cut costs more than it saves.
_FEWEST_FOR_SHORTCUTS = 2000
# The steps of a difference quotient are chosen under this many draws, in this many tries. After
# more tries, the difference of two predictions would be lost to rounding.
_STEP_DRAWS = 8
_TRIES = 5
# A row's own value only sizes the error of sampling the rows, so it is a mean over this many draws.
_FEW_DRAWS = 64

# How to differentiate in a column of the table. An array, of 2 by rows, has the column's values on
# either side of a difference quotient. `Rows` have the derivatives of the design's columns, for the
# chain rule, in one row if all rows agree.
type Slope = np.ndarray | Rows


def _without_zero_columns(rows: Rows) -> Rows:
    """Drop a term's all-zero design columns if most are, as when a factor is set to one level."""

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

    `average`, `averages_at`, `differences` and `slopes` are its answers. Each average is
    (..., subgroups, draws), for the subgroups that the user's ``by=`` defines. Where the rows are a
    sample, they include the error of that sampling. ``at`` places the rows among the query's.
    """

    def __init__(self, query: Query, frame: pd.DataFrame) -> None:
        """Encode ``frame`` with normalised weights; an error if the average is infinite."""
        self.query = query
        self.spec = query.spec
        self.frame = frame
        self.at: Any = slice(None)
        rows = self.spec.recipe.encode(frame, response=False, only=query.only)
        self.spec.family.check_known(rows.known, rows.index)
        self.subgroups = Subgroups(query.people.parts)
        self.rows = self.subgroups.as_shares(replace(rows, weights=query.people.weights))
        self.predictor = self._predictor_of(query.posterior.flat)
        query.group_terms += self.predictor.present(rows.take([])).groups
        self._shortcuts = None
        if self._large_subgroups():
            self._shortcuts = self.spec.response.shortcuts_to_means(query.posterior.shortcuts)
        if name := self.predictor.diverging(self.rows):
            raise BayesRegError(
                f"The mean over the population of groups does not exist: {name} varies by group, "
                f"and the rare groups with an extreme {name} make it infinite. Pass groups=True "
                f"for the fitted levels, groups=False for a typical group, or parameter='mu'."
            )

    def _predictor_of(self, theta: np.ndarray) -> PopulationPredictor:
        """A predictor of these rows, as shares of their averages, under the draws ``theta``."""
        return self.query.predictor(theta, self.subgroups.ranks)

    @property
    def _few_draws(self) -> PopulationPredictor:
        """A cheap predictor from 64 posterior draws, to estimate the error of sampling the rows."""
        return self._predictor_of(thinned(self.predictor.theta, _FEW_DRAWS))

    def _large_subgroups(self) -> dict[int, np.ndarray]:
        """The members of each subgroup that a large-sample approximation is worth trying on."""
        fewest = _FEWEST_FOR_SHORTCUTS if len(self.subgroups) > 1 else 0
        return {k: at for k, at in enumerate(self.subgroups.members) if len(at) >= fewest}

    @property
    def is_quick(self) -> bool:
        """Whether it has a way to avoid predicting every row under every draw."""
        return bool(self._shortcuts)

    def at_draws(self, at: np.ndarray) -> Self:
        """A copy that gives the same averages, under only the draws at these positions."""
        other = copy.copy(self)
        other.predictor = self._predictor_of(self.predictor.theta[at])
        other._shortcuts = None
        return other

    def of_each_row(self, at: np.ndarray) -> Self:
        """A copy for the rows at these positions, in which each is a subgroup of its own."""
        other = copy.copy(self)
        other.at = at
        other.frame = self.frame.iloc[at]
        other.subgroups = Subgroups(list(np.arange(len(at))[:, None]))
        other.rows = other.subgroups.as_shares(self.rows.take(at))
        other.predictor = other._predictor_of(self.predictor.theta)
        other._shortcuts = None
        return other

    # Changes in one column of the table.

    def _encode(self, frame: pd.DataFrame, name: str) -> Rows:
        """Build all the design columns from ``frame``, since any may depend on ``name``."""
        return self.spec.recipe.encode(frame, response=False, only=self.query.only)

    def _columns(self, name: str, value: Any = None, at: Any = slice(None)) -> Rows:
        """The design columns of the rows ``at``, with the column ``name`` set to ``value``.

        That is one label, one number, a number for each row, or None to leave it as observed. A
        subclass may give only the columns that depend on ``name``.
        """
        frame = self.frame.iloc[at]
        if isinstance(value, str):
            value = pd.Categorical.from_codes(np.zeros(len(frame), dtype=int), [value])
        if value is not None:
            frame[name] = value
        return self._encode(frame, name)

    def rows_with(self, name: str, value: Any, at: Any = slice(None)) -> Rows:
        """The encoded rows ``at``, counterfactually with the column ``name`` set to ``value``.

        Each keeps its weight and its group levels.
        """
        rows = self.rows.take(at)
        terms = {(columns.parameter, columns.term): columns for columns in rows.terms}
        for new in self._columns(name, value, at).terms:
            key = (new.parameter, new.term)
            values = new.values
            if new.which is not None:
                values = terms[key].values.copy(order="K")
                values[:, new.which] = new.values
            terms[key] = terms[key]._replace(values=values)
        return replace(rows, terms=tuple(terms.values()))

    # Averages over the rows as they are, with no error of sampling them.

    def _sum(self, rows: Rows, values: Callable[[Rows], Any]) -> Any:
        """Each subgroup's weighted sum of the rows by draws that ``values`` gives for a block."""
        return self.subgroups.weighted_sum(self.predictor, rows, values)

    def _totals(self, rows: Rows, functions: Callable[..., Any], quickly: bool = False) -> Any:
        """Weighted sums over ``rows`` of each array that ``functions(rows, parameters)`` gives.

        The result is (arrays, ..., subgroups, draws). With ``quickly``, it is None unless a
        large-sample approximation covers some of the rows.
        """
        sums: Any = 0.0
        if self._shortcuts:
            rest = np.ones(len(rows), dtype=bool)
            each = [0.0] * len(self.subgroups)
            for k, at in self._large_subgroups().items():
                own = rows if len(at) == len(rows) else rows.take(at)
                each[k], rest[at] = self._shortcuts.totals(own, self.query.only, functions)
            if not rest.all():
                sums = np.stack(np.broadcast_arrays(*each), axis=-2)
            elif quickly:
                return None
            rows = rows_where(rows, rest)
        total = self._sum(
            _without_zero_columns(rows),
            lambda block: functions(block, self.predictor.values(block)),
        )
        total += sums
        return total

    def _quantity(self, rows: Rows, values: Values) -> list[np.ndarray]:
        """The predicted mean or parameter of each row and draw, in a list of one array to sum."""
        return [self.predictor.quantity(values)]

    def _mean(self, rows: Rows) -> np.ndarray:
        """Draws of the weighted mean prediction over ``rows``, with no sampling error added."""
        if self.query.parameter in self.spec.layout.scalars:
            draws = self.predictor.quantity(self.predictor.mean_function.scalars)
            return np.tile(draws, (len(self.subgroups), 1))
        return self._totals(rows, self._quantity)[0]

    def _means_at(self, name: str, values: list[Any]) -> np.ndarray:
        """The average prediction with the column ``name`` set to each of the values in turn.

        A subclass may omit a part that is the same for all values, which `_left_out` then gives.
        """
        return np.array([self._mean(self.rows_with(name, value)) for value in values])

    def _left_out(self, name: str) -> Any:
        """The part of the average that ``name`` cannot change and `_means_at` omits: here, 0."""
        return 0.0

    def slope_in(self, name: str, known: np.ndarray) -> Slope | None:
        """Choose each row's finite difference for the derivative in the column ``name``.

        Returns its lower and upper ends as (2, rows), within the range of the ``known`` values; or
        None if the derivative does not converge.
        """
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
        """A function from a block of rows to d(prediction) / d(``name``), as rows by draws.

        It takes finite differences, between the two values for each row in ``slope``.
        """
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
        """The average marginal effects that the chain rule can give: none, for a general model."""
        return {}

    # The error of sampling the rows.

    def _with_noise(self, draws: np.ndarray, values: np.ndarray, bounds: Any = None) -> np.ndarray:
        """Add to ``draws`` of an average the error from its rows being only a sample.

        ``values`` holds each row's own value of what is averaged, and ``bounds`` the average's
        range.
        """
        positions = self.query.people.positions[self.at]
        added = partial(self.query.sampling.added, bounds=bounds)
        noisy = [
            added(draws[..., k, :], positions[at], self.rows.counts[at], values[..., at])
            for k, at in enumerate(self.subgroups.members)
        ]
        return np.stack(noisy, axis=-2)

    def _by_row(self, rows: Rows, function: Callable[[Rows], Any] | None = None) -> np.ndarray:
        """Each row's mean, over a few draws, of its prediction or of another function of it."""
        few = self._few_draws
        each = map(function or few.predict, few.blocks(rows))
        return np.concatenate([draws.mean(axis=-1) for draws in each], axis=-1)

    def _as_sampled(self, draws: np.ndarray, rows: Rows) -> np.ndarray:
        """Add to ``draws`` of the mean prediction the error from ``rows`` being only a sample.

        The result stays in its range, such as 0 to 1 for a probability.
        """
        response = self.spec.response
        parameter = self.query.parameter
        link = self.predictor.mean_function.link_of[parameter or MU]
        bounds = response.range_of_average(link, parameter)
        return response.normalised_means(self._with_noise(draws, self._by_row(rows), bounds))

    # Answers.

    def average(self, rows: Rows) -> np.ndarray:
        """Draws of the weighted mean prediction over ``rows``, with any error of sampling them."""
        draws = self._mean(rows)
        return self._as_sampled(draws, rows) if self.query.sampling else draws

    def averages_at(self, name: str, values: list[Any]) -> np.ndarray:
        """Draws of the average prediction with the column ``name`` set to each value in turn."""
        means = self._means_at(name, values) + self._left_out(name)
        if not self.query.sampling:
            return means
        rows = (self.rows_with(name, value) for value in values)
        return np.array([*map(self._as_sampled, means, rows)])

    def differences(self, name: str, comparison: Comparison) -> np.ndarray:
        """Draws of each contrast among the average predictions at some values of ``name``."""
        differences = comparison.differences(self._means_at(name, comparison.values))
        if not self.query.sampling:
            return differences
        by_row = np.array([self._by_row(self.rows_with(name, v)) for v in comparison.values])
        return np.array([*map(self._with_noise, differences, comparison.differences(by_row))])

    @threads.single_threaded
    def slopes(self, slopes: dict[str, Slope]) -> dict[str, np.ndarray]:
        """Draws of the average derivative in each of some columns, by name."""
        draws = self._by_chain_rule(slopes)
        for name, slope in slopes.items():
            if name not in draws:
                of_block = self._row_slopes(self.predictor, name, slope)
                draws[name] = self._sum(self.rows, of_block)
            if self.query.sampling:
                of_block = self._row_slopes(self._few_draws, name, slope)
                draws[name] = self._with_noise(draws[name], self._by_row(self.rows, of_block))
        return draws
