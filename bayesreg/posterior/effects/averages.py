"""Draws of a mean, averaged over rows, as one column of their table changes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial import chebyshev

from bayesreg.accelerate.taylor.hermite import TOLERANCE
from bayesreg.base import threads
from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas.formula import Source
from bayesreg.data.rows import MU, Columns, Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model import predictors
from bayesreg.model.families.base import Values
from bayesreg.model.recipes.recipe import Only
from bayesreg.posterior.effects import slopes
from bayesreg.posterior.effects.estimand import Estimand
from bayesreg.posterior.effects.population import Population
from bayesreg.posterior.prediction.population_predictor import PopulationPredictor

# The most cells of changed columns that are held at once.
_HELD_CELLS = 1 << 24
_NODES = 24
# On fewer rows a short cut costs more than it saves.
_FEWEST_SHORTENED = 2000


def _trimmed(rows: Rows) -> Rows:
    """Without the fixed columns that are zero throughout, as most of a factor's are."""

    def trim(columns: Columns) -> Columns:
        if columns.which is None:
            return columns
        used = columns.values.any(axis=0)
        return columns._replace(values=columns.values[:, used], which=columns.which[used])

    return replace(rows, terms=tuple(map(trim, rows.terms)))


def _varies(change: Rows) -> bool:
    """Whether a change must be taken row by row."""
    return len(change) > 1 or bool(change.groups)


def _as_shares(rows: Rows) -> Rows:
    """With positions for labels, by which a block finds its part of a change."""
    return replace(rows, index=pd.RangeIndex(len(rows)), weights=rows.counts / rows.counts.sum())


class Averager:
    """Averages over one set of rows, with the group terms treated as the estimand says.

    A change is given as `Rows` with only the columns that it touches. ``positions`` are as in
    `Population`.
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
        self.spec, self._estimand, self._seed = posterior.spec, estimand, seed
        self.parameter, self.only, family = parameter, only, posterior.spec.family
        self.frame, self._parts, self.positions = people.frame, people.parts, people.positions
        rows = self.spec.recipe.encode(self.frame, response=False, only=only)
        family.check_known(rows.known, rows.index)
        self.rows = _as_shares(replace(rows, weights=people.weights))
        self.linear = family.additive and (parameter == MU or (not parameter and family.mu_is_mean))
        self._narrow = None if family.categorical else posterior.shortcuts
        self._names = list(only or ())
        # Of one average: each category has its own.
        self._shape = (*[len(family.levels)] * family.categorical, len(posterior.flat))
        self.predictor = self.predictor_of(posterior.flat)
        if name := self.predictor.diverging(self.rows):
            raise BayesRegError(
                f"The mean over the population of groups does not exist: {name} varies by group, "
                f"and the rare groups with an extreme {name} make it infinite. Pass groups=True "
                f"for the fitted levels, groups=False for a typical group, or parameter='mu'."
            )

    def predictor_of(self, theta: np.ndarray) -> PopulationPredictor:
        """What predicts for this estimand from some draws."""
        _, integrated, zeroed = self._estimand
        if self.linear or self.parameter in self.spec.layout.scalars:  # Effects average to zero.
            integrated, zeroed = {}, integrated | zeroed
        return PopulationPredictor(self.spec, theta, self._seed, self.parameter, integrated, zeroed)

    def parts(self) -> Iterator[Averager]:
        """One for each group of the population."""
        if len(self._parts) == 1:
            yield self
            return
        for at in self._parts:
            part = copy.copy(self)
            part.frame, part.rows = self.frame.iloc[at], _as_shares(self.rows.take(at))
            part._narrow = self._narrow if len(at) >= _FEWEST_SHORTENED else None
            part.positions = self.positions[at]
            yield part

    def mean(self, change: Rows | None = None) -> np.ndarray:
        """The average, of the rows as they are or after a change in each."""
        rows = self.rows if change is None else self.changed(change)
        if self.linear:
            return self._mean_change(rows)
        if self.parameter in self.spec.layout.scalars:
            return self.predictor.theta[:, self.spec.layout.scalars[self.parameter]]
        sums, rest = self._shortened(rows, self._quantity)
        plain = partial(self._sum, self._quantity)
        return (sums + (self.predictor.total(rest, plain) if len(rest) else 0.0))[0]

    def _mean_change(self, change: Rows) -> np.ndarray:
        """The average of what it adds to the linear predictor."""
        weights = self.rows.counts if len(change) > 1 else np.ones(1)
        if not (change := self.predictor.present(change)).terms:
            return np.zeros(len(self.predictor.theta))
        if change.groups:
            add = partial(self.predictor.part, parameter=MU)
            return self.predictor.total(
                replace(change, weights=weights), lambda b: b.counts @ add(b)
            )
        terms = tuple(c._replace(values=(weights @ c.values)[None]) for c in change.terms)
        mean = self.predictor.part(Rows(change.index[:1], terms), MU)
        return np.zeros(len(self.predictor.theta)) + np.ravel(mean)

    def _quantity(self, rows: Rows, values: Values) -> list[np.ndarray]:
        return [self.predictor.quantity(values, self.parameter)]

    def _shortened(
        self, rows: Rows, functions: Callable[[Rows, Values], Sequence[Any]]
    ) -> tuple[Any, Rows]:
        """The sums of ``functions`` over the rows that have a short cut, and the other rows."""
        if self._narrow is None:
            return 0.0, rows
        sums, rest = self._narrow.totals(rows, self._names, functions)
        return sums, rows if rest.all() else rows.take(rest)

    def changed(self, change: Rows) -> Rows:
        """All columns, after a change."""
        terms = {(c.parameter, c.term): c for c in self.rows.terms}
        for new in change.terms:
            values = terms[key := (new.parameter, new.term)].values.copy(order="K")
            values[:, slice(None) if new.which is None else new.which] = new.values
            terms[key] = terms[key]._replace(values=values)
        return replace(self.rows, terms=tuple(terms.values()))

    def _in_one_pass(self, own: Rows, changes: Sequence[Rows | Values]) -> np.ndarray:
        """The average with each of the ``changes`` in place of the rows' ``own`` columns.

        A change that is the same for all rows may come as what it adds to each predictor.
        """
        predictor, layout, moving = self.predictor, self.spec.layout, own.parameters

        def each(block: Rows) -> np.ndarray:
            at, sums = block.index.to_numpy(), np.empty((len(changes), *self._shape))
            fixed = predictor.values(
                replace(block, terms=tuple(c for c in block.terms if c.parameter not in moving))
            )
            fixed |= predictor.unknowns(block)
            rest = {p: predictor.link(block, p) - predictor.part(own.take(at), p) for p in moving}
            for k, change in enumerate(changes):
                for p, without in rest.items():
                    added = (
                        predictor.part(change.take(at), p)
                        if isinstance(change, Rows)
                        else change[p]
                    )
                    fixed |= predictors.unlinked(layout, p, without + added)
                sums[k] = block.counts @ predictor.quantity(fixed, self.parameter)
            return sums

        return predictor.total(self.rows, each)

    def _after(self, own: Rows, changes: Sequence[Rows]) -> np.ndarray:
        """`_in_one_pass`, at a cost that stops growing with the levels of a plain factor."""
        if len(changes[0]) > 1:
            return self._in_one_pass(own, changes)
        name, *others = moving = own.parameters
        added = [{p: self.predictor.part(change, p) for p in moving} for change in changes]
        family = self.spec.family
        if others or len(changes) < 1.5 * _NODES or not family.smooth or family.categorical:
            return self._in_one_pass(own, added)
        # Within a draw the average is a smooth function of one shift, which can be interpolated.
        shifts = np.vstack([one[name] + np.zeros(len(self.predictor.theta)) for one in added])
        middle, half = (shifts.max(axis=0) + shifts.min(axis=0)) / 2, np.ptp(shifts, axis=0) / 2
        nodes = chebyshev.chebpts1(_NODES)
        with np.errstate(all="ignore"):
            known = self._in_one_pass(own, [{name: middle + half * node} for node in nodes])
            series = np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1)) @ known
            averages = chebyshev.chebval((shifts - middle) / half, series, tensor=False)
            sound = (np.abs(series[-4:]).sum(axis=0) < TOLERANCE * np.abs(averages)).all(axis=1)
        if not sound.all():
            averages[~sound] = self._in_one_pass(own, list(compress(added, ~sound)))
        return averages

    def raising(self, name: str, sources: Collection[Source]) -> Rows:
        """The change that gives every row one unit more of a column."""
        encode, columns = self.spec.recipe.encoder(sources, self.only)
        frame = self.frame[columns]
        frame[name] += 1
        return encode(frame)

    def untouched(self, sources: Collection[Source]) -> Any:
        """What `at` leaves out of each average."""
        if not self.linear:
            return 0.0
        encode, columns = self.spec.recipe.encoder(sources, self.only)
        return self.mean() - self._mean_change(encode(self.frame[columns]))

    def setting(
        self, name: str, sources: Collection[Source], values: list[Any]
    ) -> tuple[Rows, Callable[[int], Rows]]:
        """The columns that ``name`` touches, and the change that sets it to the k-th value."""
        encode, columns = self.spec.recipe.encoder(sources, self.only)
        labelled, own = isinstance(values[0], str), encode(self.frame[columns])
        alone = columns == [name] and not own.groups
        if alone:
            every = encode(pd.DataFrame({name: pd.Categorical(values) if labelled else values}))

        def changed(k: int) -> Rows:
            if alone:
                return every.take(slice(k, k + 1))
            frame, codes = self.frame[columns], np.zeros(len(self.frame), dtype=int)
            frame[name] = pd.Categorical.from_codes(codes, [values[k]]) if labelled else values[k]
            pairs = zip(own.terms, encode(frame).terms, strict=True)
            return replace(own, terms=tuple(c._replace(values=new.values) for c, new in pairs))

        return own, changed

    def at(self, name: str, sources: Collection[Source], values: list[Any]) -> np.ndarray:
        """Values by draws: the average mean, had every row that value of a column.

        With an identity link, what the column does not touch is left out, so that differences keep
        their digits.
        """
        own, changed = self.setting(name, sources, values)
        if self.linear:
            return np.array([self._mean_change(_trimmed(changed(k))) for k in range(len(values))])
        if self.predictor.widens(own):
            return np.array([self.mean(changed(k)) for k in range(len(values))])
        averages = np.zeros((len(values), *self._shape))
        held: dict[int, Rows] = {}
        for k in range(len(values)):
            change, rest = changed(k), self.rows
            if self._narrow and self._narrow.serves(self.rows, self._names):
                sums, rest = self._shortened(self.changed(change), self._quantity)
                averages[k] = sums[0]
            if len(rest) == len(self.rows):
                held[k] = _trimmed(change)
            elif len(rest):
                plain = partial(self._sum, self._quantity)
                averages[k] += self.predictor.total(rest, plain)[0]
            cells = sum(c.values.size for one in held.values() for c in one.terms)
            if held and (cells > _HELD_CELLS or len(held) >= 1024 or k == len(values) - 1):
                averages[list(held)], held = self._after(own, [*held.values()]), {}
        return averages

    def _sum(self, functions: Callable[[Rows, Values], Sequence[Any]], block: Rows) -> np.ndarray:
        return np.array([block.counts @ v for v in functions(block, self.predictor.values(block))])

    def design_slope(
        self, name: str, sources: Collection[Source], known: np.ndarray
    ) -> Rows | None:
        """The change for each unit of a column; None if the design has no usable one."""
        encode, columns = self.spec.recipe.encoder(sources, self.only)
        frame = self.frame[columns]
        rows = encode(frame)
        plain = all(c.which is not None or c.term is None for c in rows.terms)
        if plain and sources == {Source(name, True)} and columns == [name]:
            terms = tuple(c._replace(values=np.ones((1, 1))) for c in rows.terms)
            return Rows(rows.index[:1], terms)
        return slopes.derivative(encode, rows, frame, name, known)

    def _gains(self, rows: Rows, values: Values) -> list[np.ndarray]:
        return slopes.gains(self.predictor, self.parameter, rows, values)[0]

    @threads.single_threaded
    def slopes(self, changes: list[Rows]) -> list[np.ndarray]:
        """Draws of the average derivative of the mean along each change, from one pass in all."""
        if self.linear or not changes:
            return [self._mean_change(change) for change in changes]
        predictor, names = self.predictor, self.rows.parameters
        varying = [change for change in changes if _varies(change)]
        widened = slopes.widened(predictor, varying)
        sums: Any
        sums, rest = (0.0, self.rows) if varying else self._shortened(self.rows, self._gains)

        def each(block: Rows) -> np.ndarray:
            values, at = predictor.values(block), block.index.to_numpy()
            gains, second = slopes.gains(predictor, self.parameter, block, values, widened)
            rows = [block.counts @ gain for gain in gains]
            for change in varying:
                part = change.take(at)
                pairs = ((gains[names.index(c.parameter)], c) for c in part.terms)
                direct = sum(predictor.weighted_part(block.counts, gain, c) for gain, c in pairs)
                indirect = slopes.through_variance(predictor, block, part, second)
                rows.append(direct + sum(block.counts @ own for own in indirect))
            return np.array(rows)

        sums = sums + (predictor.total(rest, each) if len(rest) else 0.0)
        others, numbered = iter(sums[len(names) :]), list(enumerate(names))
        return [
            next(others)
            if _varies(change)
            else np.sum([sums[k] * np.ravel(predictor.part(change, p)) for k, p in numbered], 0)
            for change in changes
        ]
