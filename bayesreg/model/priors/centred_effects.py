"""Correlated group effects whose default priors apply at the predictors' means.

A level's effects b are reported at x = 0, where the intercepts of lines that fan out far from there
vary hugely, and follow the slopes almost exactly. The effects at the means, c = M b, have no such
tie, so the priors of the sds and correlations are put on those. Cov(b) = M^-1 Cov(c) M^-T.
"""

from __future__ import annotations

from bisect import bisect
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
        """Interleave two lists into one item for each group effect, in the effects' order.

        An effect that centring the predictors changes takes its item from ``own``, and any other
        from ``needed``.
        """
        return [
            own[self.moved.index(k)] if k in self.moved else needed[k - bisect(self.moved, k)]
            for k in range(len(self.effects))
        ]

    @property
    def sds(self) -> np.ndarray:
        """The indices in theta of all the effects' sds, whether centring changes them or not."""
        return np.array(self._merged(self.indices, self.needs))

    @property
    def _moved_sds(self) -> np.ndarray:
        """The indices in theta of the sds that change when the predictors are centred."""
        return self.indices[: len(self.moved)]

    @cached_property
    def _back(self) -> np.ndarray:
        """The matrix that maps group effects at the predictors' means to those at zero.

        It is the inverse of ``matrix``, summed as a series so that its zeros stay exact.
        """
        step = np.eye(len(self.matrix)) - self.matrix
        return np.sum([np.linalg.matrix_power(step, n) for n in range(len(step))], axis=0)

    @property
    def _links(self) -> list[tuple[int, int]]:
        """The off-diagonal (row, column) pairs that may be non-zero in the uncentring map."""
        return [(i, j) for i in self.moved for j in range(len(self.effects)) if j != i]

    @property
    def key(self) -> Hashable:
        """The key of its trace, which notes the effects that centring x changes."""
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
        """The Gaussian approximation to the effects' likelihood, for centred predictors."""
        pilot = dict(self.pilot)
        effects = range(len(self.effects))
        names = ["pull{}", "overlap{}", *(f"coupling{{}},{k}" for k in range(self._outer))]
        # The precision is a matrix over the effects, so its columns are mapped, and then its rows.
        names += [f"precision{{}},{k}" for k in effects] + [f"precision{k},{{}}" for k in effects]
        for name in names if pilot else ():
            keys = [name.format(k) for k in effects]
            mapped = np.tensordot(self._back.T, [pilot[key] for key in keys], 1)
            pilot |= zip(keys, mapped, strict=True)
        return pilot

    def as_stated(self, theta: np.ndarray) -> np.ndarray:
        """The draws, with group sds, correlations and effects taken at the predictors' means."""
        mapped = theta.copy()
        factor = self.matrix @ self.covariance_factor(theta)
        mapped[:, self.sds], mapped[:, self.correlations] = sds_and_correlations(factor)
        effects = theta[:, self.effect_indices].reshape(len(theta), len(self.effects), -1)
        mapped[:, self.effect_indices] = (self.matrix @ effects).reshape(len(theta), -1)
        return mapped

    def uncorrelated_at_means(self, sds: np.ndarray) -> dict[int, float]:
        """Starting values at x = 0 for effects that are independent at the predictors' means.

        ``sds`` are those at the means. Returns {index in theta: value} for the sds and
        correlations.
        """
        values = np.hstack(sds_and_correlations((self._back * sds)[None]))[0]
        indices = np.append(self.sds, self.correlations)
        return dict(zip(indices.tolist(), values.tolist(), strict=True))

    def exponential_scales(
        self, theta: np.ndarray, defaults: Collection[int]
    ) -> list[ExponentialScale]:
        """The group sds that have exponential priors at the predictors' means, with draws."""
        factor = self.matrix @ self.covariance_factor(theta)
        at_means = np.linalg.norm(factor[:, self.moved], axis=2).T
        reported = theta[:, self._moved_sds]
        return list(map(ExponentialScale, self.labels, self.rates, at_means, reported.mean(axis=0)))

    def describe(self) -> list[tuple[str, str]]:
        """(label, prior as text) pairs of the sds, correlations and effects, for printing."""
        (key, lkj), effects = self._centred.describe()
        own = zip(self.labels, self.rates, strict=False)
        sds = [(label, f"Exponential(lam={rate:.4g}){_WHERE}") for label, rate in own]
        return [*sds, (key, lkj + _WHERE), effects]

    def _reported(
        self, factor: dict[tuple[int, int], Any], effects: list[Any], weights: Any
    ) -> tuple[list[Any], list[Any], list[Any]]:
        """Convert sds, correlations and effects from the predictors' means to x = 0.

        ``factor`` is the covariance's Cholesky factor at the means, by entry, and ``weights`` are
        the entries `_links` of the map. They may be PyTensor graphs. Only the sds that change are
        returned.
        """
        width = len(effects)
        rows = [[factor.get((i, k), 0.0) for k in range(width)] for i in range(width)]
        shifted = list(rows)
        at_zero = list(effects)
        for at, (i, j) in enumerate(self._links):
            shifted[i] = [a + weights[at] * b for a, b in zip(shifted[i], rows[j], strict=True)]
            at_zero[i] = at_zero[i] + weights[at] * effects[j]

        def covariance(i: int, j: int) -> Any:
            """The covariance of effects i and j at zero."""
            return sum(a * b for a, b in zip(shifted[i], shifted[j], strict=True))

        sds = [covariance(i, i) ** 0.5 for i in range(width)]
        correlations = [covariance(i, j) / (sds[i] * sds[j]) for j, i in pairs(width)]
        return [sds[k] for k in self.moved], correlations, at_zero

    def plain(self, needed: Any) -> Any:
        """Add the priors at the predictors' means to the PyMC model; return values at x = 0."""
        import pymc as pm

        own = zip(self.variables, self.rates, strict=False)
        sds = self._merged([pm.Exponential(f"{name}_at_means", lam) for name, lam in own], needed)
        units, lkj = self._centred.free_variables()
        factor = {(i, j): sd * lkj[i, j] for i, sd in enumerate(sds) for j in range(i + 1)}
        effects = [sd * z for sd, z in zip(sds, units, strict=True)]
        sds, correlations, effects = self._reported(factor, effects, self.data()["back"])
        return self._deterministics(sds + correlations, effects)

    def plain_draws(self, theta: np.ndarray) -> list[FreeDraws]:
        """Draws of the free PyMC variables, which are those at the predictors' means."""
        centred = self.as_stated(theta)
        own = zip(self.variables, self._moved_sds, strict=False)
        sds = [FreeDraws(f"{name}_at_means", centred[:, index]) for name, index in own]
        return sds + self._centred.plain_draws(centred)

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`, with the sds' prior rates and the map back to x = 0."""
        back = np.array([self._back[link] for link in self._links])
        return self._centred.data() | {"rates": self.rates, "back": back}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map unconstrained ``u`` to the sds, correlations and effects.

        They are sampled at the predictors' means and returned at x = 0, with the log prior and the
        log Jacobian.
        """
        width = len(self.effects)
        count = len(self.moved)
        own = np.exp(u[:count])
        sds = self._merged(own, needed)
        parts = self._centred.parts(u[count:], data, sds, needed[width - count :])
        sds, correlations, effects = self._reported(parts.factor, parts.effects, data["back"])
        moved = np.hstack(sds)
        stretch = width * (np.log(moved) - u[:count]).sum()  # See log_prior.
        log_prior = parts.log_prior + (np.log(data["rates"]) - data["rates"] * own).sum() + stretch
        theta = np.hstack([moved, *correlations, *effects])
        return Tuned(theta, log_prior, parts.log_jacobian + u[:count].sum() - stretch)

    def log_prior_as_stated(self, theta: np.ndarray) -> np.ndarray:
        """The log prior of the sds, correlations and effects at the predictors' means."""
        centred = self.as_stated(theta)
        sds = np.log(self.rates) - self.rates * centred[:, self._moved_sds]
        return np.hstack([sds, self._centred.log_prior(centred)])

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """The log prior of the parameters at x = 0: that at the means, plus a Jacobian."""
        # From w sds and their correlations to a covariance, the Jacobian is prod(2 sd^w). M has the
        # determinant 1, so only the ratio of those products is left.
        densities = self.log_prior_as_stated(theta)
        ratios = theta[:, self._moved_sds] / self.as_stated(theta)[:, self._moved_sds]
        densities[:, : len(self.moved)] += len(self.effects) * np.log(ratios)
        return densities

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map draws to sampler coordinates: log sds at the means, then the group prior's own."""
        centred = self.as_stated(theta)
        return np.hstack([np.log(centred[:, self._moved_sds]), self._centred.unconstrain(centred)])
