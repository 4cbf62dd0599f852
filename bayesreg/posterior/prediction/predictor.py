"""Predictions and pointwise densities from draws, in blocks of rows. Nothing is compiled."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import special

from bayesreg.base import allocator, streams, threads
from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.rows import BLOCK_CELLS, MU, Columns, Rows
from bayesreg.model import predictors
from bayesreg.model.families import links, normal_integrals
from bayesreg.model.families.base import ETA, Values, take
from bayesreg.model.families.mean_function import MeanFunction
from bayesreg.model.families.normal_integrals import ByPredictor, Shares
from bayesreg.model.responses.summaries import describe
from bayesreg.model.spec import Spec
from bayesreg.numerics.logs import logsumexp
from bayesreg.posterior.prediction import new_groups

_LOG_HALF = np.log(0.5)
KINDS = ("link", "mean", "median", "response")


def parameters_behind(spec: Spec, parameter: str | None) -> tuple[str, ...]:
    """The parameters whose terms must be encoded to find a ``parameter``, or by default E[y]."""
    if parameter in spec.layout.links:
        return (parameter,)
    return (*((None if parameter else spec.of_mean) or (MU,)), *spec.layout.inner)


def mean_function(spec: Spec, theta: np.ndarray) -> MeanFunction:
    """A model's E[y] under these draws, as a function of its linear predictors."""
    scalars = {name: theta[:, index] for name, index in spec.layout.scalars.items()}
    return MeanFunction(spec.family, {MU: spec.family.link, **spec.layout.links}, scalars)


class Predictor:
    """Maps rows to arrays of rows by draws, for ``theta`` as draws by parameters.

    A new level of a group term gets a draw of a new group, fixed by its label and ``seed``; in
    summaries all new levels share one. A density integrates over that group's effect instead.
    Predictions are of a ``parameter``, if one is given.
    """

    def __init__(
        self, spec: Spec, theta: np.ndarray, seed: int = 0, parameter: str | None = None
    ) -> None:
        # The spec itself is not kept, so that this can go to a worker without the training rows.
        self.theta = theta
        self._gathered = theta
        self.seed = seed
        self.parameter = parameter
        self.family = spec.family
        self.response = spec.response
        self.layout = spec.layout
        self.mean_function = mean_function(spec, theta)
        self.behind_mean, self._behind_mu = (parameters_behind(spec, name) for name in (None, MU))
        self._groups: list[Any] = list(spec.recipe.group_terms)
        self._group_priors = spec.group_priors
        self._factors: dict[int, np.ndarray] = {}
        self._alike = False
        self._link = spec.link

    @property
    def alike(self) -> Self:
        """A copy that gives all new levels of a term the same effects, at even quantiles."""
        other = copy.copy(self)
        other._alike = True
        return other

    @cached_property
    def stream(self) -> int:
        """The seed of simulated values, which must be independent of another fit's."""
        return streams.simulation_seed(self.seed, self.theta)

    # Passes over the rows.

    def _arrange_for(self, rows: Rows) -> None:
        """Ready the memory for a pass over these rows.

        In theta a level's draws lie far apart, so that each is a miss of the processor's cache. If
        the rows look up many group effects, each parameter's draws are stored side by side.
        """
        allocator.keep_freed_blocks()
        lookups = sum(columns.values.size for columns in rows.groups)
        if lookups > self.theta.shape[1] / 4:
            self._gathered = np.asfortranarray(self._gathered)

    def blocks(self, rows: Rows, doubled: bool = False) -> Iterator[Rows]:
        """Split ``rows`` so that no array of rows by draws is large.

        Threads that take many short steps on each block wait less for each other if it is
        ``doubled`` in size.
        """
        self._arrange_for(rows)
        return rows.blocks(len(self.theta) // (2 if doubled else 1))

    def map_pieces[T](self, function: Callable[[Rows], T], rows: Rows) -> list[T]:
        """Apply a function to pieces of the rows on all cores, and list the results in order."""
        self._arrange_for(rows)
        size = max(4 * BLOCK_CELLS // len(self.theta), len(rows) // 64, 1)
        return threads.parallel_map(function, rows.pieces(size))

    def total(self, rows: Rows, function: Callable[[Rows], np.ndarray]) -> np.ndarray:
        """Apply a function to each block of the rows, and add up the results."""
        return np.sum(self.map_pieces(lambda p: sum(map(function, self.blocks(p))), rows), axis=0)

    def weighted_sum(self, rows: Rows, function: Callable[[Rows], Any]) -> Any:
        """The sum over rows, times their weights, of a function that gives a block's rows by draws.

        It may give several such arrays in turn, whose sums are then stacked. No rows sum to 0.
        """

        def of_block(block: Rows) -> np.ndarray:
            """The sums over one block of the rows."""
            if isinstance(results := function(block), np.ndarray):
                return block.counts @ results
            return np.array([block.counts @ result for result in results])

        return self.total(rows, of_block)

    def stacked(self, function: Callable[[Rows], np.ndarray], rows: Rows) -> np.ndarray:
        """Apply a function to each block of the rows, and stack the tables that it gives."""
        return np.vstack(
            self.map_pieces(lambda p: np.vstack([*map(function, self.blocks(p))]), rows)
        )

    # Linear predictors.

    def _covariance_factor(self, columns: Columns) -> np.ndarray:
        """Draws of the Cholesky factor of the covariance of one level's effects in a group term."""
        if (k := self._groups.index(columns.term)) not in self._factors:
            self._factors[k] = self._group_priors[k].covariance_factor(self.theta)
        return self._factors[k]

    def _new_level(self, columns: Columns, label: str) -> np.ndarray:
        """Simulated effects, as draws by columns, of a level that the fit has not seen."""
        k = self._groups.index(columns.term)
        factor = self._covariance_factor(columns)
        if self._alike:
            even = special.ndtri((np.arange(len(factor)) + 0.5) / len(factor))
            rng = np.random.default_rng([self.seed, 11, k])
            normal = rng.permuted(np.tile(even[:, None], factor.shape[1]), axis=0)
        else:
            digest = hashlib.sha256(f"{k}:{label}".encode()).digest()
            rng = np.random.default_rng([self.stream, int.from_bytes(digest[:8])])
            normal = rng.standard_normal(factor.shape[:2])
        return (factor @ normal[..., None])[..., 0]

    def link(self, rows: Rows, parameter: str = MU) -> np.ndarray:
        """The linear predictor of a parameter that has a formula."""
        if parameter == MU and self._link != self.family.link:
            return links.forward(self._link, self.family.mu(self.values(rows)))
        return predictors.linear_predictor(
            self.layout, rows, self._gathered, parameter, self._new_level
        )

    def values(self, rows: Rows, shifts: ByPredictor | None = None) -> dict[str, np.ndarray]:
        """The parameters that the family receives, with any ``shifts`` added to predictors."""
        return self._values(rows, shifts, self._new_level)

    def _values(self, rows: Rows, shifts: ByPredictor | None, new: Any = None) -> dict[str, Any]:
        """`values`, in which new levels have no effects unless ``new`` gives them.

        It refuses a curve that has no value that the family allows, under some draw.
        """
        values = predictors.values(self.layout, rows, self._gathered, new, shifts)
        if self.layout.additive or np.isfinite(values.get(ETA, 0)).all():
            return values
        undefined = ~np.isfinite(values[ETA])
        raise BayesRegError(
            f"The curve is not finite, or is outside the range of mu that the {self.family.name} "
            f"family allows, in the rows {listing(rows.index[undefined.any(axis=1)], 5)} under "
            f"{undefined.any(axis=0).mean():.1%} of the draws. Keep its parameters in range, as "
            f"with links={{{next(iter(self.layout.inner))!r}: 'log'}}, or leave those rows out."
        )

    # Integrals over group effects.

    def effect_sds(self, terms: Iterable[Columns]) -> ByPredictor:
        """The sd that unknown effects of these group terms add to each predictor, rows by draws."""
        variances: dict[str, Any] = {}
        for columns in terms:
            added = sum((columns.values @ own) ** 2 for own in self._covariance_factor(columns).T)
            variances[columns.parameter] = variances.get(columns.parameter, 0) + added
        return {name: np.sqrt(variance) for name, variance in variances.items()}

    def _unseen(self, columns: Any) -> np.ndarray:
        """A mask of the rows whose level of a group term the fit has not seen."""
        return columns.codes >= self.layout.places[columns.term].levels

    def is_new(self, rows: Rows) -> np.ndarray:
        """A mask of the rows that have any level that the fit has not seen."""
        return np.any([np.zeros(len(rows)), *map(self._unseen, rows.groups)], axis=0)

    def new_effects(self, rows: Rows, names: Collection[str]) -> tuple[np.ndarray, ByPredictor]:
        """A mask of the rows whose new levels reach the named predictors; and `effect_sds`."""
        terms = [
            columns._replace(values=columns.values * self._unseen(columns)[:, None])
            for columns in rows.groups
            if columns.parameter in names
        ]
        at = np.any([np.zeros(len(rows)), *(c.values.any(axis=1) for c in terms)], axis=0)
        return at, self.effect_sds(c.take(at) for c in terms if at.any())

    def quantity_over_effects(
        self,
        values: Values,
        shifted: Callable[[ByPredictor], Values],
        sds: ByPredictor,
        shares: Shares = None,
    ) -> np.ndarray:
        """A `quantity`, averaged over normal effects that add these ``sds`` to some predictors.

        ``shifted`` gives the ``values`` again with shifts in those predictors, which serves any
        model. An additive one needs only the ``values``, and often has a closed form.
        """
        with np.errstate(over="ignore"):
            if self.layout.additive:
                mean = self.mean_function
                return self.response.mean_over_effects(mean, values, sds, self.parameter, shares)
            return normal_integrals.curve_expectation(
                lambda shifts: Predictor.quantity(self, shifted(shifts)), sds, shares
            )

    def _over_auxiliary(
        self, rows: Rows, names: Collection[str], function: Callable[..., Any], average: Any
    ) -> np.ndarray:
        """``function(rows, shifts)``, averaged over the new effects in named formulas but mu's.

        ``average`` combines its results at a few stratified values of those effects.
        """
        result = function(rows, {})
        auxiliary = [name for name in rows.parameters if name != MU]
        at, sds = self.new_effects(rows, set(auxiliary).intersection(names))
        nodes = (
            new_groups.auxiliary_nodes(len(self.theta), self.seed, auxiliary.index(name))
            for name in sds
        )
        shifts = (normal_integrals.shifts_at(sds, point) for point in zip(*nodes, strict=True))
        if each := [function(rows.take(at), own) for own in shifts]:
            result[at] = average(each)
        return result

    def _logpdf(self, rows: Rows, shifts: ByPredictor) -> np.ndarray:
        """`logpdf`, integrated over the new effects in the formula of mu alone."""
        values = self._values(rows, shifts)
        at, sds = self.new_effects(rows, [MU])
        density = self.family.logpdf(rows.response[:, None], values)
        if sds:
            density[at] = new_groups.logpdf(
                self.family, rows.take(at), take(values, at), sds[MU], self.seed
            )
        return density

    def logpdf(self, rows: Rows) -> np.ndarray:
        """The log-likelihood of one unit of each row, integrated over the effects of new levels."""
        with np.errstate(all="ignore"):
            return self._over_auxiliary(
                rows,
                rows.parameters,
                self._logpdf,
                lambda each: logsumexp(each, 0) - np.log(len(each)),
            )

    def over_new_levels(
        self, rows: Rows, shifts: ByPredictor, names: Collection[str]
    ) -> np.ndarray:
        """The `quantity` after some ``shifts``, averaged over the named formulas' new effects."""
        values = self._values(rows, shifts)
        at, sds = self.new_effects(rows, names)
        quantity = self.quantity(values)
        if sds:
            new = rows.take(at)
            own = take(shifts, at)
            quantity[..., at, :] = self.quantity_over_effects(
                take(values, at), lambda more: self._values(new, {**own, **more}), sds
            )
        return quantity

    def forecast(self, rows: Rows) -> np.ndarray:
        """E[y] given only what each draw knows, so averaged over the effects of new levels."""
        over_mu = partial(self.over_new_levels, names=self._behind_mu)
        others = {*self.behind_mean} - {*self._behind_mu}
        return self._over_auxiliary(rows, others, over_mu, partial(np.mean, axis=0))

    # Predictions.

    def quantity(self, values: Values) -> np.ndarray:
        """The parameter on its own scale, or without one the response's ``predicted_mean``."""
        if self.parameter is None:
            return self.response.predicted_mean(values)
        return self.family.mu(values) if self.parameter == MU else values[self.parameter]

    def simulate(self, rows: Rows, kind: str, rng: Any = None) -> np.ndarray:
        """Draws of one of the `KINDS`. Only a new response needs the generator ``rng``."""
        parameter = self.parameter
        if parameter in self.layout.scalars:
            link = self.family.free[parameter].link if kind == "link" else None
            draws = links.forward(link or "identity", self.mean_function.scalars[parameter])
            return np.tile(draws, (len(rows), 1))
        if kind == "link":
            names = [parameter] if parameter else self.response.link_parameters
            return self.response.predicted_link([self.link(rows, name) for name in names])
        values = self.values(rows)
        if kind == "median":
            return self.family.invert(_LOG_HALF, _LOG_HALF, values)
        if kind == "response":
            return self.family.simulate(rng, values)
        return self.quantity(values)

    def summarise(self, rows: Rows, kind: str, prob: float) -> np.ndarray:
        """Rows by 4: mean, sd and interval. A row's several answers stand side by side.

        Each row's result depends on that row alone.
        """
        probs = interval_ends(prob)
        alike = self.alike

        def of_block(block: Rows) -> np.ndarray:
            """The summaries of one block of the rows."""
            if kind == "response":
                values = alike.values(block)
                return self.response.describe_new_response(values, self.replicates, probs)
            draws = alike.simulate(block, kind)
            if kind == "median":
                return self.response.describe_outcomes(draws, probs)
            return np.hstack([describe(own, probs) for own in np.array(draws, copy=None, ndmin=3)])

        return self.stacked(of_block, rows)

    @cached_property
    def _uniforms(self) -> np.ndarray:
        """A probability for each draw, evenly spaced, which adds less noise than random ones."""
        count = len(self.theta)
        return (np.random.default_rng(self.seed).permutation(count) + 0.5) / count

    def replicates(self, values: Values) -> np.ndarray:
        """New responses as rows by draws, from random numbers that all rows share."""
        y = self.family.quantile(self._uniforms, values)
        if y is None:
            y = np.empty_like(values[ETA])
            for k in range(len(y)):
                y[k] = self.family.simulate(np.random.default_rng(self.seed), take(values, k))
        return y


def interval_ends(prob: float) -> np.ndarray:
    """The two probabilities whose quantiles bound the central interval of this mass."""
    return np.array([1 - prob, 1 + prob]) / 2


def rows_where(rows: Rows, mask: np.ndarray) -> Rows:
    """The rows that a mask selects, which are not copied if that is all of them."""
    return rows if mask.all() else rows.take(mask)
