"""The effects of one group term, with their LKJ correlations."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg.priors.block import Block, Tuned, conditional, standard_normal


def pairs(width: int) -> list[tuple[int, int]]:
    """The order of a group term's correlations."""
    return list(itertools.combinations(range(width), 2))


def correlation_factor(values: np.ndarray, width: int) -> np.ndarray:
    """Cholesky factors of the correlation matrices, from draws by `pairs`."""
    matrix = np.tile(np.eye(width), (len(values), 1, 1))
    for at, (j, i) in enumerate(pairs(width)[: values.shape[1]]):
        matrix[:, i, j] = matrix[:, j, i] = values[:, at]
    return np.linalg.cholesky(matrix)


@dataclass(frozen=True, eq=False, kw_only=True)
class Effects(Block):
    """Slots: the correlations, then each effect's levels. ``needs`` are the sds.

    ``u`` holds atanh of the canonical partial correlations, then the effects, each whitened given
    the earlier ones of its level (see ``block.conditional``).
    """

    effects: tuple[str, ...]
    variables: tuple[str, ...]
    dim: tuple[str, tuple[str, ...]]
    eta: float | None
    hierarchical = True
    target_accept = 0.9

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        return [] if self.eta is None else pairs(len(self.effects))

    @property
    def key(self) -> Hashable:
        return "Effects", len(self.effects), self.eta is None

    def local(self) -> np.ndarray:
        return np.arange(self.size) >= len(self._pairs)

    def describe(self) -> list[tuple[str, str]]:
        lines = [(f"cor({self.name})", f"LKJCorr(eta={self.eta:.4g})")] if self.eta else []
        names = [f"{effect}|{self.name}" for effect in self.effects]
        if self.eta:
            return [*lines, (", ".join(names), "MvNormal(0, those sds and correlations) per level")]
        return [(name, f"Normal(mu=0, sigma=sd({name})) per level") for name in names]

    def plain(self, needed: Any) -> Any:
        import pymc as pm

        model, width, count = pm.modelcontext(None), len(self.effects), len(self._pairs)
        model.add_coord(*self.dim)
        names = self.variables[count:]
        z = [pm.Normal(f"{name}_standard", dims=self.dim[0]) for name in names]
        found = []
        if self.eta is not None:
            factor = pm.LKJCorr(f"{names[0]}_cholesky", n=width, eta=self.eta)
            for name, (j, i) in zip(self.variables, self._pairs, strict=False):
                found.append(pm.Deterministic(name, (factor[i] * factor[j]).sum()))
            z = [sum(factor[i, j] * z[j] for j in range(i + 1)) for i in range(width)]
        for k, name in enumerate(names):
            found.append(pm.Deterministic(name, needed[k] * z[k], dims=self.dim[0]))
        return tuple(found)

    def data(self) -> dict[str, np.ndarray]:
        width = len(self.effects)
        names = [f"pull{i}" for i in range(width)]
        names += [f"precision{i},{j}" for i in range(width) for j in range(i + 1)]
        found = self._guide(*names, size=len(self.dim[1]))
        if self.eta is not None:
            # Under LKJ the partial correlations are independent Beta(a, a) on (-1, 1).
            a = np.array([self.eta + (width - 2 - j) / 2 for j, _ in self._pairs])
            found |= {"a": a, "constant": -special.betaln(a, a) - (2 * a - 1) * np.log(2)}
        return found

    @staticmethod
    def _given(i: int, data: dict[str, Any], earlier: list[Any]) -> tuple[Any, Any]:
        """The pilot's precision and pull for effect ``i``, given the earlier effects."""
        used = sum(data[f"precision{i},{j}"] * b for j, b in enumerate(earlier))
        return data[f"precision{i},{i}"], data[f"pull{i}"] - used

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        import pytensor.tensor as pt

        width, count = len(self.effects), len(self._pairs)
        factor: list[list[Any]] = [[] for _ in range(width)]
        log_rest: list[Any] = [0.0] * width  # Log of the length that row i has yet to place.
        log_prior = log_jacobian = 0.0
        correlations = []
        if count:
            partial = pt.tanh(u[:count])
            log_slack = 2 * (np.log(2) - u[:count] - pt.softplus(-2 * u[:count]))
            stretch: Any = 0.0
            for at, (j, i) in enumerate(self._pairs):
                factor[i].append(partial[at] * pt.exp(log_rest[i]))
                shared = sum(factor[i][m] * factor[j][m] for m in range(j))
                correlations.append((shared + factor[i][j] * pt.exp(log_rest[j]))[None])
                stretch += log_rest[i] + log_rest[j]
                log_rest[i] += log_slack[at] / 2
            log_prior = ((data["a"] - 1) * log_slack + data["constant"]).sum() - stretch
            log_jacobian = log_slack.sum() + stretch
        levels = data["pull0"].shape[0]
        effects: list[Any] = []
        standard: list[Any] = []
        for i in range(width):
            z = u if width == 1 else u[count + i * levels : count + (i + 1) * levels]
            mean = (
                needed[i] * sum(f * e for f, e in zip(factor[i], standard, strict=False))
                if factor[i]
                else 0.0
            )
            sd = needed[i] * pt.exp(log_rest[i]) if factor[i] else needed[i]
            centre, spread = conditional(mean, sd, *self._given(i, data, effects))
            standard.append(centre + spread * z)
            effects.append(mean + sd * standard[i])
            log_prior += standard_normal(standard[i]).sum() - levels * pt.log(sd)
            log_jacobian += pt.log(spread).sum() + levels * pt.log(sd)
        return Tuned(pt.concatenate(correlations + effects), log_prior, log_jacobian)

    def covariance_factor(self, theta: np.ndarray) -> np.ndarray:
        """Cholesky factor of one level's effects, for each draw."""
        values = theta[:, self.slots[: len(self._pairs)]]
        return theta[:, self.needs, None] * correlation_factor(values, len(self.effects))

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        width, count, factor = len(self.effects), len(self._pairs), self.covariance_factor(theta)
        effects = theta[:, self.slots[count:]].reshape(len(theta), width, -1)
        sd = np.diagonal(factor, axis1=1, axis2=2)
        found = standard_normal(np.linalg.solve(factor, effects)) - np.log(sd)[:, :, None]
        lkj = np.zeros((len(theta), count))
        if self.eta is not None:
            log_det = 2 * np.log(sd / theta[:, self.needs]).sum(axis=1, keepdims=True)
            lkj += ((self.eta - 1) * log_det + self.data()["constant"].sum()) / count
        return np.hstack([lkj, found.reshape(len(theta), -1)])

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        width, data, factor = len(self.effects), self.data(), self.covariance_factor(theta)
        found = [
            np.arctanh(factor[:, i, j] / np.linalg.norm(factor[:, i, j:], axis=1))[:, None]
            for j, i in self._pairs
        ]
        effects = np.split(theta[:, self.slots[len(found) :]], width, axis=1)
        standard: list[np.ndarray] = []
        for i in range(width):
            mean = sum(factor[:, i, j, None] * e for j, e in enumerate(standard))
            sd = factor[:, i, i, None]
            centre, spread = conditional(mean, sd, *self._given(i, data, effects[:i]))
            standard.append((effects[i] - mean) / sd)
            found.append((standard[i] - centre) / spread)
        return np.hstack(found)
