"""Predictions and pointwise densities from draws, in blocks of rows. Nothing is compiled."""

from __future__ import annotations

import hashlib
from collections import ChainMap
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.data.rows import MU, Columns, Rows
from bayesreg.inference import new_groups
from bayesreg.model import predictors
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA, Values, take
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Group

KINDS = ("link", "mean", "response")


class Predictor:
    """Maps rows to (rows, draws) arrays, for draws by theta.

    A new level of a group term gets a draw of a new group, fixed by its label and ``seed``. A
    density integrates over that group's effect instead.
    """

    def __init__(self, spec: Spec, theta: np.ndarray, seed: int = 0) -> None:
        # The spec itself is not kept, so that this can go to a worker without the training rows.
        self.theta, self.seed = theta, seed
        self.family, self.layout, self._effects = spec.family, spec.layout, spec.effects
        self._groups = [k for k, term in enumerate(spec.recipe.terms) if isinstance(term, Group)]
        self._factors: dict[int, np.ndarray] = {}

    def blocks(self, rows: Rows) -> Iterator[Rows]:
        """Split ``rows`` so that no result is large."""
        return rows.blocks(len(self.theta))

    def _factor(self, columns: Columns) -> tuple[int, np.ndarray]:
        """A group term's position among its kind, and the root covariance of a level's effects."""
        assert columns.term is not None
        if (k := self._groups.index(columns.term)) not in self._factors:
            self._factors[k] = self._effects[k].covariance_factor(self.theta)
        return k, self._factors[k]

    def _new_level(self, columns: Columns, label: str) -> np.ndarray:
        k, factor = self._factor(columns)
        digest = hashlib.sha256(f"{k}:{label}".encode()).digest()
        rng = np.random.default_rng([self.seed, int.from_bytes(digest[:8])])
        return (factor @ rng.standard_normal((*factor.shape[:2], 1)))[..., 0]

    def link(self, rows: Rows, parameter: str = MU) -> np.ndarray:
        """The linear predictor of a parameter that has a formula."""
        return predictors.linear_predictor(
            self.layout, rows, self.theta, parameter, self._new_level
        )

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

    def _over_further(self, rows: Rows) -> tuple[np.ndarray, Iterator[Values]]:
        """The rows with a new level in a further formula, and values at nodes of its effect."""
        further = rows.parameters[1:]
        at = np.any([np.zeros(len(rows)), *(self._unseen(rows, p)[0] for p in further)], axis=0)

        def moved(part: Rows, k: int, name: str) -> Iterator[Values]:
            own, sd = self._unseen(part, name)
            for node in new_groups.further_nodes(len(self.theta), self.seed, k):
                predictor = predictors.linear_predictor(self.layout, part, self.theta, name)
                predictor[own] += sd * node
                yield predictors.unlinked(self.layout, name, predictor)

        def each() -> Iterator[Values]:
            values = predictors.values(self.layout, part := rows.take(at), self.theta)
            for changes in zip(*(moved(part, *pair) for pair in enumerate(further)), strict=True):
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
                density[at] = special.logsumexp(each, axis=0) - np.log(len(each))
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
        """A parameter on its own scale; by default E[y], which for a binomial is of one trial."""
        if parameter is None:
            return self.family.expectation(values)
        return self.family.mu(values) if parameter == MU else values[parameter]

    def _expected(self, rows: Rows, kind: str, parameter: str | None) -> np.ndarray:
        if parameter in self.layout.scalars:
            draws = self.theta[:, self.layout.scalars[parameter]]
            link = self.family.free[parameter].link if kind == "link" else None
            return np.tile(links.forward(link or "identity", draws), (len(rows), 1))
        if kind == "link":
            return self.link(rows, parameter or MU)
        return self.quantity(self.values(rows), parameter)

    def simulate(
        self, rows: Rows, kind: str, rng: np.random.Generator, parameter: str | None = None
    ) -> np.ndarray:
        """Draws of a linear predictor, of a `quantity`, or of a new observation."""
        if kind == "response":
            return self.family.simulate(rng, self.values(rows))
        return self._expected(rows, kind, parameter)

    def summarise(
        self, rows: Rows, kind: str, prob: float, parameter: str | None = None
    ) -> np.ndarray:
        """Mean, sd and interval; each row's result depends on that row alone."""
        levels = np.array([(1 - prob) / 2, (1 + prob) / 2])
        return np.vstack(
            [
                self._response(self.values(block), levels)
                if kind == "response"
                else _describe(self._expected(block, kind, parameter), levels, False)
                for block in self.blocks(rows)
            ]
        )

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
        if family.labelled:
            p = family.expectation(values).mean(axis=1, keepdims=True)
            return np.hstack([p, np.sqrt(p * (1 - p)), levels > 1 - p])
        summary = _describe(self.replicates(values), levels, family.discrete)
        if moments := family.moments(values):
            mean, variance = moments
            summary[:, 0] = mean.mean(axis=1)
            summary[:, 1] = np.sqrt(mean.var(axis=1) + np.mean(variance, axis=-1))
        else:
            summary[~family.has_mean(values).all(axis=1), :2] = np.nan
        return summary


def _describe(values: np.ndarray, levels: np.ndarray, discrete: bool) -> np.ndarray:
    ordered, count = np.sort(values, axis=1), values.shape[1]
    if discrete:
        ends = ordered[:, np.ceil(levels * count).astype(int) - 1]
    else:
        at, part = np.divmod(levels * (count - 1), 1)
        low, high = (
            ordered[:, at.astype(int)],
            ordered[:, np.minimum(at + 1, count - 1).astype(int)],
        )
        # NaN sorts last, where it would pass for a large value.
        ends = np.where(np.isnan(ordered[:, -1:]), np.nan, low + part * (high - low))
    return np.column_stack([values.mean(axis=1), values.std(axis=1, ddof=1), ends])
