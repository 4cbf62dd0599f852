"""Draws of a mean, averaged over rows, as one column of their table changes.

This serves any model: it encodes whole rows again and predicts them. `additive` has quicker ways.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base import threads
from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.rows import Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families.base import Values
from bayesreg.model.recipes.recipe import Only
from bayesreg.posterior.effects.estimand import Estimand
from bayesreg.posterior.effects.population import Population
from bayesreg.posterior.effects.slopes import Slope, differentiate
from bayesreg.posterior.prediction.population_predictor import PopulationPredictor
from bayesreg.posterior.prediction.shortcuts import RowFunctions, Shortcuts, rows_where

# On fewer rows a short cut costs more than it saves.
_FEWEST_FOR_SHORTCUTS = 2000
# The steps of a difference quotient are chosen under this many draws, in this many tries. After
# more tries, the difference of two predictions would be lost to rounding.
_STEP_DRAWS, _TRIES = 8, 5


def _as_shares(rows: Rows) -> Rows:
    """``rows`` with weights that add up to 1, and labelled by position."""
    return replace(rows, index=pd.RangeIndex(len(rows)), weights=rows.counts / rows.counts.sum())


def with_value(frame: pd.DataFrame, name: str, value: Any) -> pd.DataFrame:
    """``frame`` with a column set to one label, to one number, or to a number for each row."""
    if isinstance(value, str):
        value = pd.Categorical.from_codes(np.zeros(len(frame), dtype=int), [value])
    frame = frame.copy(deep=False)
    frame[name] = value
    return frame


class Averager:
    """Averages the mean, or a ``parameter``, over one set of rows within each draw.

    Group terms are treated as the estimand says. ``positions`` are as in `Population`.
    """

    def __init__(
        self,
        posterior: Posterior,
        people: Population,
        estimand: Estimand,
        parameter: str | None,
        only: Only,
        seed: int,
    ) -> None:
        self.spec, self.only = posterior.spec, only
        self._options = seed, parameter, estimand.integrated, estimand.zeroed
        self.frame, self._parts, self.positions = people.frame, people.parts, people.positions
        rows = self._encode(self.frame)
        self.spec.family.check_known(rows.known, rows.index)
        self.rows = _as_shares(replace(rows, weights=people.weights))
        self.predictor = self.predictor_of(posterior.flat)
        self._shortcuts: Shortcuts | None = self.spec.response.shortcuts_to_means(
            posterior.shortcuts
        )
        if name := self.predictor.diverging(self.rows):
            raise BayesRegError(
                f"The mean over the population of groups does not exist: {name} varies by group, "
                f"and the rare groups with an extreme {name} make it infinite. Pass groups=True "
                f"for the fitted levels, groups=False for a typical group, or parameter='mu'."
            )

    def predictor_of(self, theta: np.ndarray) -> PopulationPredictor:
        """What predicts for this estimand from some draws."""
        return PopulationPredictor(self.spec, theta, *self._options)

    def parts(self) -> Iterator[Averager]:
        """An averager for each group of the rows that ``by`` forms."""
        if len(self._parts) == 1:
            yield self
            return
        for at in self._parts:
            part = copy.copy(self)
            part.frame, part.rows = self.frame.iloc[at], _as_shares(self.rows.take(at))
            part._shortcuts = self._shortcuts if len(at) >= _FEWEST_FOR_SHORTCUTS else None
            part.positions = self.positions[at]
            yield part

    def _encode(self, frame: pd.DataFrame) -> Rows:
        """A table's columns for every term that the average depends on."""
        return self.spec.recipe.encode(frame, response=False, only=self.only)

    def rows_with(self, name: str, value: Any, at: Any = slice(None)) -> Rows:
        """The rows ``at``, had a column this value. Each keeps its weight and its groups."""
        rows, changed = (
            self.rows.take(at),
            self._encode(with_value(self.frame.iloc[at], name, value)),
        )
        pairs = zip(rows.terms, changed.terms, strict=True)
        return replace(rows, terms=tuple(own._replace(values=new.values) for own, new in pairs))

    def _by_shortcut(self, rows: Rows, functions: RowFunctions) -> tuple[Any, Rows]:
        """The weighted sums of ``functions`` over the rows that have a short cut; and the rest."""
        if not self._shortcuts:
            return 0.0, rows
        sums, rest = self._shortcuts.totals(rows, list(self.only or ()), functions)
        return sums, rows_where(rows, rest)

    def _sums(self, rows: Rows, functions: RowFunctions) -> Any:
        """The weighted sums of ``functions`` over the rows, at every draw; 0 for no rows."""

        def of_block(block: Rows) -> np.ndarray:
            """Functions by draws: their weighted sums over one block."""
            results = functions(block, self.predictor.values(block))
            return np.array([block.counts @ result for result in results])

        return self.predictor.total(rows, of_block) if len(rows) else 0.0

    def _quantity(self, rows: Rows, values: Values) -> list[np.ndarray]:
        """What is averaged, as the one result of `RowFunctions`."""
        return [self.predictor.quantity(values)]

    def mean(self, rows: Rows) -> np.ndarray:
        """Draws of the average over ``rows``, which are the averager's own or `rows_with`."""
        if (name := self.predictor.parameter) and name in self.spec.layout.scalars:
            return self.predictor.mean_function.scalars[name]
        sums, rest = self._by_shortcut(rows, self._quantity)
        return (sums + self._sums(rest, self._quantity))[0]

    def means_at(self, name: str, sources: Collection[Source], values: list[Any]) -> np.ndarray:
        """Values by draws: the average, had every row that value of a column, less `left_out`.

        ``sources`` are the expressions that read the column.
        """
        return np.array([self.mean(self.rows_with(name, value)) for value in values])

    def left_out(self, sources: Collection[Source]) -> Any:
        """The part of each average that `means_at` omits, as it cancels in their differences."""
        return 0.0

    def slope_in(self, name: str, sources: Collection[Source], known: np.ndarray) -> Slope | None:
        """The `Slope` in a column whose ``known`` values are these; None if it has none."""
        theta = self.predictor.theta
        few = self.predictor_of(theta[:: len(theta) // _STEP_DRAWS + 1])

        def predictors(at: np.ndarray, x: np.ndarray) -> np.ndarray:
            """The linear predictors under a few draws, side by side, at these values of it."""
            rows = self.rows_with(name, x, at)
            return np.hstack([few.link(rows, parameter) for parameter in rows.parameters])

        found = differentiate(predictors, self.frame[name].to_numpy(dtype=float), known, _TRIES)
        return Slope(name, found[1]) if found else None

    def row_slopes(self, predictor: PopulationPredictor, slope: Slope) -> Callable[[Rows], Any]:
        """A function that gives each derivative in a block of the rows, as rows by draws."""
        sides = [self.rows_with(slope.name, end) for end in slope.ends]
        width = np.diff(slope.ends, axis=0).T

        def of_block(block: Rows) -> np.ndarray:
            """The difference quotients of one block's rows."""
            at = block.index.to_numpy()
            # Both sides go together, so that an integral over groups takes one rule for the two.
            both = predictor.values(Rows.join([side.take(at) for side in sides]))
            below, above = np.split(predictor.quantity(both), 2, axis=-2)
            return (above - below) / width[at]

        return of_block

    def _average_slope(self, slope: Slope) -> np.ndarray:
        """Draws of the average of the `row_slopes`."""
        of_block = self.row_slopes(self.predictor, slope)
        return self.predictor.total(self.rows, lambda block: block.counts @ of_block(block))

    @threads.single_threaded
    def average_slopes(self, slopes: list[Slope]) -> list[np.ndarray]:
        """Draws of the average derivative in each of some columns."""
        return [self._average_slope(slope) for slope in slopes]
