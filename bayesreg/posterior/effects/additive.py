"""Quicker averages for a model in which each predictor is a sum of columns times coefficients.

A change in one column of the table then moves only some terms of that sum, so only their columns
are encoded again. A slope follows from the chain rule: d mean / dx is the sum over predictors of
(d mean / d eta) (d columns / dx) coefficients.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base import threads
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.rows import MU, Columns, Rows
from bayesreg.model.families.base import Values
from bayesreg.posterior.effects.averages import Averager, with_value
from bayesreg.posterior.effects.slopes import Slope, differentiate
from bayesreg.posterior.prediction.population_predictor import PopulationPredictor

# The most cells of changed columns, and the most changes, that are held at once.
_HELD_CELLS, _HELD_CHANGES = 1 << 24, 1024
# How often the step of a design's derivative may shrink.
_TRIES = 10


def _without_zero_columns(rows: Rows) -> Rows:
    """``rows`` without the fixed columns that are zero throughout, as most of a factor's are."""

    def trim(columns: Columns) -> Columns:
        """One term's columns, without the fixed ones that are all zero."""
        if columns.which is None:
            return columns
        used = columns.values.any(axis=0)
        return columns._replace(values=columns.values[:, used], which=columns.which[used])

    return replace(rows, terms=tuple(map(trim, rows.terms)))


def _with_columns(rows: Rows, values: Sequence[np.ndarray]) -> Rows:
    """``rows`` with these values for the columns of each term in turn."""
    pairs = zip(rows.terms, values, strict=False)
    return replace(rows, terms=tuple(columns._replace(values=own) for columns, own in pairs))


def _differs_by_row(change: Rows) -> bool:
    """Whether some columns add different amounts to the predictors of different rows."""
    return len(change) > 1 or bool(change.groups)


class AdditiveAverager(Averager):
    """An `Averager` that recomputes only the terms that a change touches.

    A change is `Rows` with only the columns of those terms, and one row if all rows agree.
    """

    def _changes(
        self, name: str, sources: Collection[Source], values: list[Any]
    ) -> tuple[Rows, Iterator[Rows]]:
        """The columns that depend on ``name``: as they are, and had it each value in turn."""
        encode, names = self.spec.recipe.encoder(sources, self.only)
        own = encode(frame := self.frame[names])
        if names == [name] and not own.groups:
            labelled = isinstance(values[0], str)
            every = encode(pd.DataFrame({name: pd.Categorical(values) if labelled else values}))
            return own, (every.take([k]) for k in range(len(values)))
        changed = (encode(with_value(frame, name, value)) for value in values)
        return own, (_with_columns(own, [c.values for c in new.terms]) for new in changed)

    def _in_one_pass(self, own: Rows, changes: Sequence[Rows | Values]) -> np.ndarray:
        """Changes by draws: the average with each change in place of the rows' ``own`` columns.

        A change that is the same for all rows may come as what it adds to each predictor.
        """
        predictor, mean, moving = self.predictor, self.predictor.mean_function, own.parameters

        def of_block(block: Rows) -> np.ndarray:
            """Changes by draws: one block's share of each average."""
            at, sums = block.index.to_numpy(), []
            values: Values = predictor.values(block)
            rest = {p: predictor.link(block, p) - predictor.part(own.take(at), p) for p in moving}
            for change in changes:
                for p, without in rest.items():
                    added = (
                        predictor.part(change.take(at), p)
                        if isinstance(change, Rows)
                        else change[p]
                    )
                    values = mean.with_predictor(values, p, without + added)
                sums.append(block.counts @ predictor.quantity(values))
            return np.array(sums)

        return predictor.total(self.rows, of_block)

    def _means_after(self, own: Rows, changes: Sequence[Rows]) -> np.ndarray:
        """`_in_one_pass`, at a cost that may stop growing with the levels of a plain factor."""
        if len(changes[0]) > 1:
            return self._in_one_pass(own, changes)
        name, *others = own.parameters
        added = [{p: self.predictor.part(change, p) for p in own.parameters} for change in changes]
        if others:
            return self._in_one_pass(own, added)
        return self.spec.response.average_at_shifts(
            lambda shifts: self._in_one_pass(own, [{name: shift} for shift in shifts]),
            np.vstack([one[name] + np.zeros(len(self.predictor.theta)) for one in added]),
        )

    def means_at(self, name: str, sources: Collection[Source], values: list[Any]) -> np.ndarray:
        """See `Averager.means_at`. The values that have no short cut share passes over the rows."""
        own, changes = self._changes(name, sources, values)
        if self.predictor.integrates(own):  # Then the sd of the group effects changes too.
            return super().means_at(name, sources, values)
        served = self._shortcuts and self._shortcuts.serves(self.rows, list(self.only or ()))
        averages: dict[int, np.ndarray] = {}
        held: dict[int, Rows] = {}
        for k, change in enumerate(changes):
            sums, rest = 0.0, self.rows
            if served:
                sums, rest = self._by_shortcut(self.rows_with(name, values[k]), self._quantity)
            if len(rest) < len(self.rows):
                averages[k] = (sums + self._sums(rest, self._quantity))[0]
            else:
                held[k] = _without_zero_columns(change)
            cells = sum(c.values.size for one in held.values() for c in one.terms)
            if held and (cells > _HELD_CELLS or len(held) >= _HELD_CHANGES or k == len(values) - 1):
                averages.update(zip(held, self._means_after(own, [*held.values()]), strict=True))
                held = {}
        return np.array([averages[k] for k in range(len(values))])

    def slope_in(self, name: str, sources: Collection[Source], known: np.ndarray) -> Slope | None:
        """See `Averager.slope_in`. It differentiates the design, and gives None if that is flat."""
        encode, names = self.spec.recipe.encoder(sources, self.only)
        own = encode(frame := self.frame[names])
        x = frame[name].to_numpy(dtype=float)
        fixed = all(c.which is not None or c.term is None for c in own.terms)
        if fixed and sources == {Source(name, True)} and names == [name]:
            ones = [np.ones((1, 1))] * len(own.terms)
            return Slope(name, np.broadcast_to(x, (2, len(x))), _with_columns(own.take([0]), ones))

        def design(at: np.ndarray, x: np.ndarray) -> np.ndarray:
            """The columns that depend on it, side by side, at these values of it."""
            return np.hstack([c.values for c in encode(with_value(frame.iloc[at], name, x)).terms])

        if not (found := differentiate(design, x, known, _TRIES)) or not found[0].any():
            return None
        if self.predictor.integrates(own):  # Then the sd of the group effects has a slope too.
            return Slope(name, found[1])
        parts = np.hsplit(found[0], np.cumsum([c.values.shape[1] for c in own.terms]))
        return Slope(name, found[1], _with_columns(own, parts))

    def row_slopes(self, predictor: PopulationPredictor, slope: Slope) -> Callable[[Rows], Any]:
        """See `Averager.row_slopes`. It takes the chain rule, if the slope has ``columns``."""
        if not slope.columns:
            return super().row_slopes(predictor, slope)

        def of_block(block: Rows) -> Any:
            """The derivatives of one block's rows, summed over the predictors."""
            change: Any = slope.take(block.index.to_numpy()).columns
            derivatives = predictor.derivatives(block, predictor.values(block))
            pairs = zip(block.parameters, derivatives, strict=True)
            return sum(derivative * predictor.part(change, name) for name, derivative in pairs)

        return of_block

    def _weighted_sum(self, counts: np.ndarray, factor: np.ndarray, columns: Columns) -> np.ndarray:
        """The sum over rows of ``counts * factor`` times what ``columns`` add to a predictor."""
        if columns.which is None or columns.term is None:
            rows = Rows(pd.RangeIndex(0), (columns,))
            return counts @ (factor * self.predictor.part(rows, columns.parameter))
        own = self.predictor.theta[:, self.spec.layout.places[columns.term].start + columns.which]
        return ((columns.values.T * counts) @ factor * own.T).sum(axis=-2)

    def _by_chain_rule(self, changes: list[Rows]) -> Iterator[Any]:
        """Draws of the average derivative along each change in the design, from one pass in all."""
        predictor, names = self.predictor, self.rows.parameters
        varying = list(filter(_differs_by_row, changes))

        def of_block(block: Rows) -> np.ndarray:
            """The sums of the derivatives in each predictor, and then along each varying change."""
            derivatives = predictor.derivatives(block, predictor.values(block))
            sums = [block.counts @ derivative for derivative in derivatives]
            for change in varying:
                terms = change.take(block.index.to_numpy()).terms
                pairs = ((derivatives[names.index(c.parameter)], c) for c in terms)
                sums.append(sum(self._weighted_sum(block.counts, *pair) for pair in pairs))
            return np.array(sums)

        if varying:
            sums = predictor.total(self.rows, of_block)
        else:
            sums, rest = self._by_shortcut(self.rows, predictor.derivatives)
            sums = sums + self._sums(rest, predictor.derivatives)
        others = iter(sums[len(names) :])
        for change in changes:
            parts = (sums[k] * np.ravel(predictor.part(change, p)) for k, p in enumerate(names))
            yield next(others) if _differs_by_row(change) else sum(parts)

    @threads.single_threaded
    def average_slopes(self, slopes: list[Slope]) -> list[np.ndarray]:
        """See `Averager.average_slopes`. Those that take the chain rule share one pass."""
        chained = self._by_chain_rule([slope.columns for slope in slopes if slope.columns])
        return [next(chained) if slope.columns else self._average_slope(slope) for slope in slopes]


class LinearAverager(AdditiveAverager):
    """An `Averager` of the linear predictor itself, which is the predictor of the average row."""

    def mean(self, rows: Rows) -> np.ndarray:
        """Draws of the average of what ``rows``, or a change, add to the linear predictor."""
        predictor, weights = self.predictor, self.rows.counts if len(rows) > 1 else np.ones(1)
        if (rows := predictor.present(rows)).groups:
            rows = replace(rows, weights=weights)
            return predictor.total(rows, lambda block: block.counts @ predictor.part(block, MU))
        average = _with_columns(rows, [(weights @ c.values)[None] for c in rows.terms])
        return np.zeros(len(predictor.theta)) + np.ravel(predictor.part(average, MU))

    def means_at(self, name: str, sources: Collection[Source], values: list[Any]) -> np.ndarray:
        """See `Averager.means_at`. Only the terms that read the column are counted."""
        changes = self._changes(name, sources, values)[1]
        return np.array([self.mean(_without_zero_columns(change)) for change in changes])

    def left_out(self, sources: Collection[Source]) -> Any:
        """Draws of what the terms that read none of the ``sources`` add to the average."""
        encode, names = self.spec.recipe.encoder(sources, self.only)
        return self.mean(self.rows) - self.mean(encode(self.frame[names]))

    def _by_chain_rule(self, changes: list[Rows]) -> Iterator[np.ndarray]:
        """Draws of each change's average, as the mean's derivative in its predictor is 1."""
        return map(self.mean, changes)
