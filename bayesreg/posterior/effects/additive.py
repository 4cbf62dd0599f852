"""Quicker averages for a model in which each predictor is a sum of columns times coefficients.

A change in one column of the table then moves only some terms of that sum, so only their columns
are encoded again. A slope follows from the chain rule: d mean / dx is the sum over predictors of
(d mean / d eta) (d columns / dx) coefficients.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import batched
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.formulas.algebra import Source
from bayesreg.data.rows import MU, Columns, Rows
from bayesreg.posterior.effects.averages import Averager, Slope
from bayesreg.posterior.effects.query import Query
from bayesreg.posterior.effects.slopes import differentiate
from bayesreg.posterior.effects.subgroups import Runs
from bayesreg.posterior.prediction.population_predictor import PopulationPredictor

# The most values of a column, and the most cells of changed columns, that share one pass.
_MOST_VALUES = 1024
_MOST_CELLS = 1 << 24
# The largest shift of a predictor whose exponential is far from overflow.
_MOST_SHIFT = 300.0
# How often the step of a design's derivative may shrink.
_TRIES = 10
# With more, the derivatives of each level's probability in each predictor take too much memory.
_MOST_PREDICTORS = 12


def _with_columns(rows: Rows, values: Sequence[np.ndarray]) -> Rows:
    """A copy of ``rows`` whose design columns are replaced by ``values``, an array per term."""
    pairs = zip(rows.terms, values, strict=False)
    return replace(rows, terms=tuple(columns._replace(values=own) for columns, own in pairs))


def _take(change: Rows, at: Any) -> Rows:
    """Select the rows ``at`` of some design columns; a single row broadcasts, and is kept."""
    return change.take(at) if len(change) > 1 else change


class AdditiveAverager(Averager):
    """An `Averager` that recomputes only the terms that a change touches.

    A change is `Rows` with only the columns of those terms, and one row if all rows agree.
    """

    def _sources(self, name: str) -> set[Source]:
        """The expressions in the formula, such as log(x), that use the table's column ``name``."""
        return {factor.source for factor in self.query.readers[name]}

    def _encode(self, frame: pd.DataFrame, name: str) -> Rows:
        """Build from ``frame`` only the design columns that depend on the column ``name``."""
        encode, _ = self.spec.recipe.encoder(self._sources(name), self.query.only)
        return encode(frame)

    def _is_alone(self, name: str) -> bool:
        """Whether the design's columns that depend on ``name`` read no other column."""
        return self.spec.recipe.encoder(self._sources(name), self.query.only)[1] == [name]

    def _common_columns(self, name: str, own: Rows, values: list[Any]) -> Rows | None:
        """The design columns that depend on ``name``, with one row for each of its ``values``.

        ``own`` has those columns as observed. None if the result would differ between the table's
        rows, as in an interaction, or if ``name`` is in the formulas of several parameters.
        """
        if own.groups or len(own.parameters) > 1 or not self._is_alone(name):
            return None
        column = pd.Categorical(values) if isinstance(values[0], str) else values
        return self._encode(pd.DataFrame({name: column}), name)

    def _changed(self, name: str, own: Rows, value: Any) -> Rows:
        """Recompute the design columns ``own`` with the column ``name`` set to ``value``.

        Each row keeps its group levels.
        """
        return _with_columns(own, [columns.values for columns in self._columns(name, value).terms])

    def _shifts(self, columns: Rows) -> np.ndarray:
        """What these design columns add to their linear predictor, as rows by draws."""
        added = self.predictor.part(columns, *columns.parameters)
        return added + np.zeros(len(self.predictor.theta))

    def _in_one_pass(self, own: Rows, changes: Any) -> np.ndarray:
        """The average prediction under each of several counterfactuals in turn.

        Each of ``changes`` replaces the design columns ``own``. It is either new columns, or draws
        of what they add to the linear predictor if that is the same in every row. One pass over the
        rows serves them all.
        """
        predictor = self.predictor
        mean = self.predictor.mean_function
        (name,) = own.parameters
        is_logistic = mean.sole_parameter(predictor.parameter) == name == MU
        is_logistic &= mean.link_of[name] == "logit" and not predictor.integrates(self.rows)
        factors = None
        if is_logistic and isinstance(changes, np.ndarray) and np.abs(changes).max() < _MOST_SHIFT:
            factors = np.exp(changes)

        def predictions(block: Rows) -> Iterator[np.ndarray]:
            """The predictions of a block of rows, after each change in turn."""
            at = block.index.to_numpy()
            values = predictor.values(block)
            rest = mean.predictor(values, name) - predictor.part(own.take(at), name)
            if factors is not None:
                # expit(rest + shift) = c / (c + exp(-rest)), so all shifts share one exponential.
                with np.errstate(over="ignore"):
                    odds = np.exp(np.negative(rest, out=rest), out=rest)
                for factor in factors:
                    total = odds + factor
                    yield np.divide(factor, total, out=total)
                return
            for change in changes:
                shift = (
                    predictor.part(change.take(at), name) if isinstance(change, Rows) else change
                )
                yield predictor.quantity(mean.with_predictor(values, name, rest + shift))

        return self._sum(self.rows, predictions)

    def _means_at(self, name: str, values: list[Any]) -> np.ndarray:
        """The average prediction with the column ``name`` set to each of the values in turn.

        Only the terms that use the column are recomputed, and the values share passes over the
        rows. An accelerated fit first tries its large-sample approximations, and interpolates among
        many values.
        """
        own = self._columns(name)
        common = self._common_columns(name, own, values)
        too_large = not common and own.cells * len(values) > _MOST_CELLS
        # A change in an integrated term also changes the sd of the group effects.
        if too_large or len(own.parameters) > 1 or self.predictor.integrates(own):
            return super()._means_at(name, values)
        means = {}
        if self._shortcuts and self._shortcuts.serves(self.rows, self.query.only):
            for k, value in enumerate(values):
                sums = self._totals(self.rows_with(name, value), self._quantity, quickly=True)
                if sums is not None:
                    means[k] = sums[0]
        means_after = partial(self._in_one_pass, own)
        if common and self.spec.accelerated:
            means_after = partial(self.spec.response.average_at_shifts, means_after)
        for batch in batched([k for k in range(len(values)) if k not in means], _MOST_VALUES):
            changes = (
                self._shifts(common.take([*batch]))
                if common
                else [self._changed(name, own, values[k]) for k in batch]
            )
            found = means_after(changes)
            if len(batch) == len(values):
                return found
            means.update(zip(batch, found, strict=True))
        return np.array([means[k] for k in range(len(values))])

    def slope_in(self, name: str, known: np.ndarray) -> Slope | None:
        """The derivatives of the design columns in the column ``name``, for the chain rule.

        Differences stay within the range of the ``known`` values. None if the derivatives are all
        zero or do not converge. If the column has a random slope that is integrated out, it gives
        the two ends of each row's finite difference instead.
        """
        own = self._columns(name)
        fixed = all(c.which is not None or c.term is None for c in own.terms)
        if fixed and self._sources(name) == {Source(name, True)} and self._is_alone(name):
            return _with_columns(own.take([0]), [np.ones((1, 1))] * len(own.terms))

        def design(at: Any, x: np.ndarray) -> np.ndarray:
            """The columns that depend on it, side by side, at these values of it."""
            return np.hstack([c.values for c in self._columns(name, x, at).terms])

        found = differentiate(design, self.frame[name].to_numpy(dtype=float), known, _TRIES)
        if not found or not found[0].any():
            return None
        if self.predictor.integrates(own):  # Then the sd of the group effects has a slope too.
            return found[1]
        parts = np.hsplit(found[0], np.cumsum([c.values.shape[1] for c in own.terms]))
        return _with_columns(own, parts)

    def _row_slopes(
        self, predictor: PopulationPredictor, name: str, slope: Any
    ) -> Callable[[Rows], Any]:
        """A function from a block of rows to d(prediction) / d(``name``), as rows by draws.

        It uses the chain rule if ``slope`` holds the design's derivatives, and else finite
        differences.
        """
        if not isinstance(slope, Rows):
            return super()._row_slopes(predictor, name, slope)
        change = _take(slope, self.at)

        def of_block(block: Rows) -> Any:
            """The derivatives of one block's rows, summed over the predictors."""
            own = _take(change, block.index.to_numpy())
            return predictor.derivative_along(block, predictor.values(block), own)

        return of_block

    def _along(self, change: Rows, derivatives: Any, predictor: PopulationPredictor) -> Any:
        """Apply the chain rule, to get the prediction's derivative in a column of the table.

        ``change`` holds the design columns' derivatives in that column, and ``derivatives`` the
        prediction's in each linear predictor.
        """
        pairs = zip(self.rows.parameters, derivatives, strict=True)
        return reduce(
            add, (derivative * predictor.part(change, name) for name, derivative in pairs)
        )

    def _sum_along(self, runs: Runs, factor: np.ndarray, columns: Columns) -> np.ndarray:
        """Each run's weighted sum of ``factor`` times what ``columns`` add to a predictor."""
        if columns.which is None or columns.term is None:
            rows = Rows(pd.RangeIndex(0), (columns,))
            return runs.sum(factor * self.predictor.part(rows, columns.parameter))
        own = self.predictor.theta[:, self.spec.layout.places[columns.term].start + columns.which]
        weighted = columns.values.T * runs.weights
        sums = [(weighted[:, at] @ factor[..., at, :] * own.T).sum(axis=-2) for at in runs.slices]
        return np.stack(sums, axis=-2)

    def _along_each(self, changes: list[Rows]) -> np.ndarray:
        """The average derivative along each of ``changes``, for a model with many predictors.

        The derivatives of every level's probability in every predictor are never formed.
        """
        predictor = self.predictor

        def derivatives(block: Rows) -> Iterator[np.ndarray]:
            """The derivatives of a block of rows, along each change in turn."""
            values = predictor.values(block)
            for change in changes:
                own = _take(change, block.index.to_numpy())
                yield predictor.derivative_along(block, values, own)

        return self._sum(self.rows, derivatives)

    def _by_chain_rule(self, slopes: dict[str, Slope]) -> dict[str, np.ndarray]:
        """Draws of each column's average marginal effect, by the chain rule in one pass.

        It covers the columns whose entry in ``slopes`` holds the design's derivatives, and omits
        others.
        """
        changes = {name: _take(s, self.at) for name, s in slopes.items() if isinstance(s, Rows)}
        if not changes:
            return {}
        predictor = self.predictor
        parameters = self.rows.parameters
        if len(parameters) > min(2 * len(changes) + 2, _MOST_PREDICTORS):
            return dict(zip(changes, self._along_each(list(changes.values())), strict=True))
        varying = {name: one for name, one in changes.items() if len(one) > 1 or one.groups}

        def of_block(block: Rows, runs: Runs) -> np.ndarray:
            """The sums of the derivatives in each predictor, and then along each varying change."""
            derivatives = predictor.derivatives(block, predictor.values(block))
            at = block.index.to_numpy()
            sums: list[Any] = [runs.sum(each) for each in derivatives]
            for change in varying.values():
                pairs = (
                    (derivatives[parameters.index(c.parameter)], c.take(at)) for c in change.terms
                )
                sums.append(sum(self._sum_along(runs, *pair) for pair in pairs))
            return np.array(sums)

        if varying:
            sums = self.subgroups.total(predictor, self.rows, of_block)
        else:
            sums = self._totals(self.rows, predictor.derivatives)
        derivatives, along_varying = np.split(sums, [len(parameters)])
        draws = dict(zip(varying, along_varying, strict=True))
        for name in changes.keys() - varying:
            draws[name] = self._along(changes[name], derivatives, predictor)
        return draws


class LinearAverager(AdditiveAverager):
    """An `Averager` of the linear predictor itself, which is the predictor of the average row."""

    @property
    def is_quick(self) -> bool:
        """True, since it predicts one row for each subgroup."""
        return True

    def _mean(self, rows: Rows) -> np.ndarray:
        """Draws of the weighted mean of what these design columns add to the linear predictor."""
        predictor = self.predictor
        weights = self.rows.counts
        each_row = len(rows) == len(weights)
        rows = predictor.present(rows)
        # Rows that are all set to one group, as in ranking groups, also have an average row.
        if rows.groups and (not each_row or any(np.ptp(c.codes) for c in rows.groups)):
            rows = replace(rows, index=self.rows.index, weights=weights)
            return self._sum(rows, partial(predictor.part, parameter=MU))
        if each_row:
            means = [self.subgroups.column_sums(weights, c.values) for c in rows.terms]
            rows = _with_columns(rows.take(np.zeros(len(self.subgroups), dtype=int)), means)
        return np.zeros((len(self.subgroups), len(predictor.theta))) + predictor.part(rows, MU)

    def _means_at(self, name: str, values: list[Any]) -> np.ndarray:
        """The mean contribution of the terms in ``name`` at each of the values in turn.

        The other terms do not change, and `_left_out` gives their part.
        """
        own = self._columns(name)
        if common := self._common_columns(name, own, values):
            return self._shifts(common)[:, None].repeat(len(self.subgroups), axis=1)
        return np.array([self._mean(self._changed(name, own, value)) for value in values])

    def _left_out(self, name: str) -> Any:
        """Draws of the mean linear predictor, without the terms that use the column ``name``."""
        return self._mean(self.rows) - self._mean(self._columns(name))

    def _by_chain_rule(self, slopes: dict[str, Any]) -> dict[str, np.ndarray]:
        """Draws of each column's average marginal effect on the linear predictor, by name.

        It is the mean of the design's derivatives, in ``slopes``, times the coefficients.
        """
        return {name: self._mean(_take(change, self.at)) for name, change in slopes.items()}


def averager_of(query: Query, frame: pd.DataFrame) -> Averager:
    """Choose and build the fastest way to average predictions over ``frame`` for this model."""
    if query.predictor(query.posterior.flat).is_linear:
        return LinearAverager(query, frame)
    return (AdditiveAverager if query.spec.layout.additive else Averager)(query, frame)
