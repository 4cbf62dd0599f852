"""Correlated group effects whose default priors apply at the predictors' means.

A level's effects b are reported at x = 0, where the intercepts of lines that fan out far from there
vary hugely, and follow the slopes almost exactly. The effects at the means, c = M b, have no such
tie, so the priors of the sds and correlations are put on those. Cov(b) = M^-1 Cov(c) M^-T.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.model.priors.block import ExponentialScale, FreeDraws, Tuned
from bayesreg.model.priors.group_effects import GroupEffectsPrior, pairs, sds_and_correlations

_WHERE = " at the predictors' means"


@dataclass(frozen=True, eq=False, kw_only=True)
class CentredEffects(GroupEffectsPrior):
    """Group effects whose sds and correlations have their priors at the predictors' means.

    ``matrix`` is M. The effects that it has ``moved`` have exponential sds with the ``rates``.
    Those sds are the first ``indices``, and the first ``variables``. The sds of the other effects
    are the same at any origin, so they have priors of their own, and are the first ``needs``. ``u``
    is the logs of the moved sds at the means, and then that of `GroupEffectsPrior` at the means.
    """

    matrix: np.ndarray
    moved: tuple[int, ...]
    rates: np.ndarray

    def _merged(self, own: Any, needed: Any) -> list[Any]:
        """One item for each effect, in order: from ``own`` if it is moved, else from ``needed``."""
        kept = (k for k in range(len(self.effects)) if k not in self.moved)
        merged = {k: own[at] for at, k in enumerate(self.moved)}
        merged |= {k: needed[at] for at, k in enumerate(kept)}
        return [merged[k] for k in range(len(self.effects))]

    @property
    def sds(self) -> np.ndarray:
        return np.array(self._merged(self.indices, self.needs))

    @cached_property
    def _back(self) -> np.ndarray:
        """M^-1, which maps effects at the means to those at zero; a series keeps its zeros."""
        step = np.eye(len(self.matrix)) - self.matrix
        return np.sum([np.linalg.matrix_power(step, n) for n in range(len(step))], axis=0)

    @property
    def _links(self) -> list[tuple[int, int]]:
        """The (row, column) of each off-diagonal entry of M^-1 that may be non-zero."""
        return [(i, j) for i in self.moved for j in range(len(self.effects)) if j != i]

    @property
    def key(self) -> Hashable:
        return super().key, self.moved

    @cached_property
    def _centred(self) -> GroupEffectsPrior:
        """The ordinary group prior that the effects at the means follow, at the same indices."""
        count = len(self.moved)
        same = {field.name: getattr(self, field.name) for field in fields(GroupEffectsPrior)}
        same |= {name: same[name][count:] for name in ("indices", "labels", "variables")}
        same["needs"] = np.append(self.sds, self.needs[len(self.effects) - count :])
        same["pilot"] = self._centred_pilot()
        return GroupEffectsPrior(**same)

    def _centred_pilot(self) -> dict[str, np.ndarray]:
        """The pilot's Gaussian likelihood of the effects, rewritten for those at the means."""
        width, back, pilot = len(self.effects), self._back, dict[str, np.ndarray]()
        if not self.pilot:
            return pilot
        names = ["pull{}", "overlap{}", *(f"coupling{{}},{k}" for k in range(self._outer))]
        for name in names:
            turned = back.T @ np.array([self.pilot[name.format(i)] for i in range(width)])
            pilot |= {name.format(i): row for i, row in enumerate(turned)}
        cells = list(itertools.product(range(width), repeat=2))
        precision = np.array([self.pilot[f"precision{i},{j}"] for i, j in cells])
        turned = np.kron(back, back).T @ precision
        return pilot | {f"precision{i},{j}": row for (i, j), row in zip(cells, turned, strict=True)}

    def as_stated(self, theta: np.ndarray) -> np.ndarray:
        """A copy of ``theta`` with the sds, correlations and effects at the means."""
        mapped, factor = theta.copy(), self.matrix @ self.covariance_factor(theta)
        mapped[:, self.sds], mapped[:, self.correlations] = sds_and_correlations(factor)
        effects = theta[:, self.effect_indices].reshape(len(theta), len(self.effects), -1)
        mapped[:, self.effect_indices] = (self.matrix @ effects).reshape(len(theta), -1)
        return mapped

    def sds_at_means(self, theta: np.ndarray) -> np.ndarray:
        """The sd of each moved effect at the predictors' means, as (draws, moved effects)."""
        return np.linalg.norm(self.matrix[[*self.moved]] @ self.covariance_factor(theta), axis=2)

    def uncorrelated_at_means(self, sds: np.ndarray) -> dict[int, float]:
        """The sds and correlations at zero, by index, of effects independent at the means."""
        values = np.hstack(sds_and_correlations((self._back * sds)[None]))[0]
        indices = np.append(self.sds, self.correlations)
        return dict(zip(indices.tolist(), values.tolist(), strict=True))

    def exponential_scales(
        self, theta: np.ndarray, defaults: Collection[int]
    ) -> list[ExponentialScale]:
        at_means, reported = self.sds_at_means(theta).T, theta[:, self.sds[[*self.moved]]]
        return list(map(ExponentialScale, self.labels, self.rates, at_means, reported.mean(axis=0)))

    def describe(self) -> list[tuple[str, str]]:
        (key, lkj), effects = self._centred.describe()
        own = zip(self.labels, self.rates, strict=False)
        sds = [(label, f"Exponential(lam={rate:.4g}){_WHERE}") for label, rate in own]
        return [*sds, (key, lkj + _WHERE), effects]

    def _reported(
        self, factor: dict[tuple[int, int], Any], effects: list[Any], weights: Any
    ) -> tuple[list[Any], list[Any], list[Any]]:
        """The sds, correlations and effects at zero, in PyTensor.

        They come from the Cholesky ``factor`` and the ``effects`` at the means, and the ``weights``
        of the `_links`.
        """
        width = len(effects)
        rows = [[factor.get((i, k), 0.0) for k in range(width)] for i in range(width)]
        shifted, at_zero = list(rows), list(effects)
        for at, (i, j) in enumerate(self._links):
            shifted[i] = [a + weights[at] * b for a, b in zip(shifted[i], rows[j], strict=True)]
            at_zero[i] = at_zero[i] + weights[at] * effects[j]

        def covariance(i: int, j: int) -> Any:
            """The covariance of effects i and j at zero."""
            return sum(a * b for a, b in zip(shifted[i], shifted[j], strict=True))

        sds = [covariance(i, i) ** 0.5 for i in range(width)]
        return sds, [covariance(i, j) / (sds[i] * sds[j]) for j, i in pairs(width)], at_zero

    def plain(self, needed: Any) -> Any:
        import pymc as pm

        width, count = len(self.effects), len(self.moved)
        own = zip(self.variables, self.rates, strict=False)
        sds = self._merged([pm.Exponential(f"{name}_at_means", lam) for name, lam in own], needed)
        z, lkj = self._centred.free_variables()
        factor = {(i, j): sds[i] * lkj[i, j] for i in range(width) for j in range(i + 1)}
        effects = [sum(factor[i, j] * z[j] for j in range(i + 1)) for i in range(width)]
        sds, correlations, effects = self._reported(factor, effects, self.data()["back"])
        values = [*(sds[k] for k in self.moved), *correlations, *effects]
        dims = [None] * (count + len(correlations)) + [self.dim[0]] * width
        return tuple(
            pm.Deterministic(name, value, dims=dim)
            for name, value, dim in zip(self.variables, values, dims, strict=True)
        )

    def plain_draws(self, theta: np.ndarray) -> list[FreeDraws]:
        centred = self.as_stated(theta)
        own = zip(self.variables[: len(self.moved)], self.indices, strict=False)
        sds = [FreeDraws(f"{name}_at_means", centred[:, index]) for name, index in own]
        return sds + self._centred.plain_draws(centred)

    def data(self) -> dict[str, np.ndarray]:
        back = np.array([self._back[link] for link in self._links])
        return self._centred.data() | {"rates": self.rates, "back": back}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        import pytensor.tensor as pt

        width, count = len(self.effects), len(self.moved)
        own = pt.exp(u[:count])
        sds = self._merged(own, needed)
        parts = self._centred.parts(u[count:], data, sds, needed[width - count :])
        sds, correlations, effects = self._reported(parts.factor, parts.effects, data["back"])
        moved = pt.stack([sds[k] for k in self.moved])
        stretch = width * (pt.log(moved) - u[:count]).sum()  # See log_prior.
        log_prior = parts.log_prior + (pt.log(data["rates"]) - data["rates"] * own).sum() + stretch
        theta = pt.concatenate([moved, pt.stack(correlations), *effects])
        return Tuned(theta, log_prior, parts.log_jacobian + u[:count].sum() - stretch)

    def log_prior_as_stated(self, theta: np.ndarray) -> np.ndarray:
        centred = self.as_stated(theta)
        sds = centred[:, self.indices[: len(self.moved)]]
        return np.hstack([np.log(self.rates) - self.rates * sds, self._centred.log_prior(centred)])

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        # From w sds and their correlations to a covariance, the Jacobian is prod(2 sd^w). M has the
        # determinant 1, so only the ratio of those products is left.
        densities, count = self.log_prior_as_stated(theta), len(self.moved)
        ratios = theta[:, self.indices[:count]] / self.sds_at_means(theta)
        densities[:, :count] += len(self.effects) * np.log(ratios)
        return densities

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        centred = self.as_stated(theta)
        sds = centred[:, self.indices[: len(self.moved)]]
        return np.hstack([np.log(sds), self._centred.unconstrain(centred)])
