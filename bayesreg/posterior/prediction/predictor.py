"""Predictions and pointwise densities from draws, in blocks of rows. Nothing is compiled."""

from __future__ import annotations

import copy
import hashlib
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.base import streams, threads
from bayesreg.data.rows import BLOCK_CELLS, MU, Columns, Rows
from bayesreg.model import predictors
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA, Values, take
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Group
from bayesreg.numerics.logs import logsumexp
from bayesreg.numerics.order_statistics import neighbours
from bayesreg.posterior.prediction import new_groups

_LOG_HALF = np.log(0.5)
KINDS = ("link", "mean", "median", "response")


class Predictor:
    """Maps rows to (rows, draws) arrays, for draws by theta.

    A new level of a group term gets a draw of a new group, fixed by its label and ``seed``; in
    summaries all new levels share one. A density integrates over that group's effect instead.
    """

    def __init__(self, spec: Spec, theta: np.ndarray, seed: int = 0) -> None:
        # The spec itself is not kept, so that this can go to a worker without the training rows.
        self.theta, self.seed = theta, seed
        self.family, self.layout, self._effects = spec.family, spec.layout, spec.group_priors
        self._groups = [k for k, term in enumerate(spec.recipe.terms) if isinstance(term, Group)]
        self._factors: dict[int, np.ndarray] = {}
        self._alike = False

    @property
    def alike(self) -> Self:
        """One that gives all new levels of a term the same effects, at evenly spread quantiles."""
        other = copy.copy(self)
        other._alike = True
        return other

    @cached_property
    def stream(self) -> int:
        """The seed of simulated values, which must be independent of another fit's."""
        return streams.following(self.seed, self.theta)

    def blocks(self, rows: Rows) -> Iterator[Rows]:
        """Split ``rows`` so that no result is large."""
        return rows.blocks(len(self.theta))

    def spread[T](self, each: Callable[[Rows], T], rows: Rows) -> list[T]:
        """``each`` of some pieces of the rows, in order, on all cores."""
        size = max(4 * BLOCK_CELLS // len(self.theta), len(rows) // 64, 1)
        return threads.spread(each, rows.pieces(size))

    def total(self, rows: Rows, each: Callable[[Rows], np.ndarray]) -> np.ndarray:
        """The sum of ``each`` of the blocks."""
        return np.sum(self.spread(lambda piece: sum(map(each, self.blocks(piece))), rows), axis=0)

    def _factor(self, columns: Columns) -> tuple[int, np.ndarray]:
        """A group term's position among its kind, and the root covariance of a level's effects."""
        assert columns.term is not None
        if (k := self._groups.index(columns.term)) not in self._factors:
            self._factors[k] = self._effects[k].covariance_factor(self.theta)
        return k, self._factors[k]

    def _new_level(self, columns: Columns, label: str) -> np.ndarray:
        k, factor = self._factor(columns)
        if self._alike:
            even = special.ndtri((np.arange(len(factor)) + 0.5) / len(factor))
            rng = np.random.default_rng([self.seed, 11, k])
            normal = rng.permuted(np.tile(even[:, None], factor.shape[1]), axis=0)
            return (factor @ normal[..., None])[..., 0]
        digest = hashlib.sha256(f"{k}:{label}".encode()).digest()
        rng = np.random.default_rng([self.stream, int.from_bytes(digest[:8])])
        return (factor @ rng.standard_normal((*factor.shape[:2], 1)))[..., 0]

    def link(self, rows: Rows, parameter: str = MU) -> np.ndarray:
        """The linear predictor of a parameter that has a formula."""
        return predictors.linear_predictor(
            self.layout, rows, self.theta, parameter, self._new_level
        )

    def part(self, rows: Rows, parameter: str) -> np.ndarray:
        """What some of a model's columns add to a predictor."""
        return predictors.part(self.layout, rows, self.theta, parameter, self._new_level)

    def weighted_part(self, counts: np.ndarray, gain: np.ndarray, columns: Columns) -> np.ndarray:
        """The sum over rows of ``counts * gain`` times what ``columns`` add to their predictor."""
        if columns.which is None or columns.term is None:
            return counts @ (
                gain * self.part(Rows(pd.RangeIndex(0), (columns,)), columns.parameter)
            )
        own = self.theta[:, self.layout.places[columns.term].start + columns.which]
        return ((columns.values.T * counts) @ gain * own.T).sum(axis=-2)

    def values(self, rows: Rows) -> dict[str, np.ndarray]:
        """What the family receives."""
        return predictors.values(self.layout, rows, self.theta, self._new_level)

    def _unseen(self, rows: Rows, parameter: str) -> tuple[np.ndarray, np.ndarray]:
        """Which rows a new level's effects reach, and the sd that those add to the predictor."""
        reached = [
            (c, c.values * (c.codes >= self.layout.places[c.term].levels)[:, None])
            for c in rows.groups
            if c.parameter == parameter and c.new and c.term is not None
        ]
        at = np.any([np.zeros(len(rows)), *(z.any(axis=1) for _, z in reached)], axis=0)
        variance = np.zeros((at.sum(), len(self.theta)))
        for columns, z in reached:
            variance += sum((z[at] @ column) ** 2 for column in self._factor(columns)[1].T)
        return at, np.sqrt(variance)

    def is_new(self, rows: Rows) -> np.ndarray:
        """Which rows have a level that the fit has not seen."""
        new = (c.codes >= self.layout.places[c.term or 0].levels for c in rows.groups if c.new)
        return np.any([np.zeros(len(rows)), *new], axis=0)

    def new_spreads(self, rows: Rows) -> dict[str, np.ndarray]:
        """The sd that the effects of new levels add to each predictor, as rows by draws."""
        spreads = {}
        for name in dict.fromkeys(columns.parameter for columns in rows.groups if columns.new):
            at, sd = self._unseen(rows, name)
            spreads[name] = np.zeros((len(rows), len(self.theta)))
            spreads[name][at] = sd
        return spreads

    def _over_further(self, rows: Rows) -> tuple[np.ndarray, Iterator[Values]]:
        """The rows with a new level in a further formula, and values at nodes of its effect."""
        auxiliary = rows.parameters[1:]
        at = np.any([np.zeros(len(rows)), *(self._unseen(rows, p)[0] for p in auxiliary)], axis=0)

        def moved(part: Rows, k: int, name: str) -> Iterator[Values]:
            own, sd = self._unseen(part, name)
            for node in new_groups.further_nodes(len(self.theta), self.seed, k):
                predictor = predictors.linear_predictor(self.layout, part, self.theta, name)
                predictor[own] += sd * node
                yield predictors.unlinked(self.layout, name, predictor)

        def each() -> Iterator[Values]:
            values = predictors.values(self.layout, part := rows.take(at), self.theta)
            for changes in zip(*(moved(part, *pair) for pair in enumerate(auxiliary)), strict=True):
                yield ChainMap(*changes, values)

        return at, each()

    def _logpdf(self, rows: Rows, values: Values) -> np.ndarray:
        density, (at, sd) = (
            self.family.logpdf(rows.response[:, None], values),
            self._unseen(rows, MU),
        )
        if len(sd):
            density[at] = new_groups.logpdf(
                self.family, rows.take(at), take(values, at), sd, self.seed
            )
        return density

    def logpdf(self, rows: Rows) -> np.ndarray:
        """The log-likelihood of one unit of each row."""
        with np.errstate(all="ignore"):
            density = self._logpdf(rows, predictors.values(self.layout, rows, self.theta))
            at, nodes = self._over_further(rows)
            if at.any():
                each = [self._logpdf(rows.take(at), values) for values in nodes]
                density[at] = logsumexp(each, axis=0) - np.log(len(each))
        return density

    def _forecast(self, rows: Rows, values: Values) -> np.ndarray:
        mean, (at, sd) = self.family.expectation(values), self._unseen(rows, MU)
        if len(sd):
            mean[at] = new_groups.expectation(self.family, take(values, at), sd)
        return mean

    def forecast(self, rows: Rows) -> np.ndarray:
        """E[y] given only what each draw knows, so averaged over the effects of a new level."""
        mean = self._forecast(rows, predictors.values(self.layout, rows, self.theta))
        at, nodes = self._over_further(rows)
        if at.any() and not self.family.mu_is_mean:
            mean[at] = np.mean([self._forecast(rows.take(at), values) for values in nodes], axis=0)
        return mean

    def quantity(self, values: Values, parameter: str | None = None) -> np.ndarray:
        """A parameter on its own scale; by default E[y], which for a binomial is of one trial.

        For a response of categories it is their probabilities, along a first axis.
        """
        if parameter is None:
            family = self.family
            return (
                family.probabilities(values) if family.categorical else family.expectation(values)
            )
        return self.family.mu(values) if parameter == MU else values[parameter]

    def expected(self, rows: Rows, kind: str, parameter: str | None) -> np.ndarray:
        """Draws of a linear predictor, of a `quantity`, or of the median."""
        if parameter in self.layout.scalars:
            draws = self.theta[:, self.layout.scalars[parameter]]
            link = self.family.free[parameter].link if kind == "link" else None
            return np.tile(links.forward(link or "identity", draws), (len(rows), 1))
        if kind == "link" and self.family.by_level:
            etas = [self.link(rows, name) for name in self.family.by_level]
            return np.array([np.zeros_like(etas[0]), *etas])
        if kind == "link":
            return self.link(rows, parameter or MU)
        if kind == "median":
            return self.family.invert(_LOG_HALF, _LOG_HALF, self.values(rows))
        return self.quantity(self.values(rows), parameter)

    def simulate(
        self, rows: Rows, kind: str, rng: np.random.Generator, parameter: str | None = None
    ) -> np.ndarray:
        """Draws of a linear predictor, of a `quantity`, or of a new observation."""
        if kind == "response":
            return self.family.simulate(rng, self.values(rows))
        return self.expected(rows, kind, parameter)

    def summarise(
        self, rows: Rows, kind: str, prob: float, parameter: str | None = None
    ) -> np.ndarray:
        """Mean, sd and interval, for each category in turn if there are any.

        Each row's result depends on that row alone.
        """
        levels, alike = _levels(prob), self.alike

        def each(block: Rows) -> np.ndarray:
            if kind == "response":
                return self._response(alike.values(block), levels)
            draws = alike.expected(block, kind, parameter)
            if draws.ndim > 2:
                return np.hstack([_describe(own, levels, False) for own in draws])
            return _describe(draws, levels, kind == "median" and self.family.discrete)

        return self.stacked(each, rows)

    def stacked(self, each: Callable[[Rows], np.ndarray], rows: Rows) -> np.ndarray:
        """The tables that ``each`` of the blocks gives, one below the other."""
        return np.vstack(self.spread(lambda p: np.vstack([*map(each, self.blocks(p))]), rows))

    def describe_each(
        self, rows: Rows, quantities: Callable[[Values], Iterable[np.ndarray]], prob: float
    ) -> np.ndarray:
        """`summarise` several ``quantities``, side by side."""

        def each(block: Rows) -> np.ndarray:
            return np.hstack(
                [_describe(q, _levels(prob), False) for q in quantities(self.alike.values(block))]
            )

        return self.stacked(each, rows)

    @cached_property
    def _probabilities(self) -> np.ndarray:
        """Evenly spaced and shared by all rows, which adds far less noise than random ones."""
        count = len(self.theta)
        return (np.random.default_rng(self.seed).permutation(count) + 0.5) / count

    def replicates(self, values: Values) -> np.ndarray:
        """New responses, from random numbers that all rows share."""
        y = self.family.quantile(self._probabilities, values)
        if y is None:
            y = np.empty_like(values[ETA])
            for k in range(len(y)):
                y[k] = self.family.simulate(np.random.default_rng(self.seed), take(values, k))
        return y

    def _response(self, values: Values, levels: np.ndarray) -> np.ndarray:
        family = self.family
        if family.qualitative:  # Of the indicator of each outcome.
            chances = self.quantity(values).mean(axis=-1).reshape(-1, len(values[ETA]), 1)
            return np.hstack(
                [np.hstack([p, np.sqrt(p * (1 - p)), levels > 1 - p]) for p in chances]
            )
        summary = _describe(self.replicates(values), levels, family.discrete)
        if moments := family.moments(values):
            mean, variance = moments
            summary[:, 0] = mean.mean(axis=1)
            summary[:, 1] = np.sqrt(mean.var(axis=1) + np.mean(variance, axis=-1))
        elif family.truncated:
            summary[:, 0] = (family.expectation(values) * values.get("trials", 1)).mean(axis=1)
        else:
            summary[~family.has_mean(values).all(axis=1), :2] = np.nan
        return summary


def _levels(prob: float) -> np.ndarray:
    return np.array([(1 - prob) / 2, (1 + prob) / 2])


def _describe(values: np.ndarray, levels: np.ndarray, discrete: bool) -> np.ndarray:
    """It reorders ``values``."""
    count, mean = values.shape[1], values.mean(axis=1)
    centred = values - mean[:, None]
    sd = np.sqrt(np.vecdot(centred, centred) / (count - 1))
    at, part = (np.ceil(levels * count) - 1, 0) if discrete else np.divmod(levels * (count - 1), 1)
    low, high = neighbours(np.ascontiguousarray(values), at.astype(int))
    return np.column_stack([mean, sd, low if discrete else low + part * (high - low)])
