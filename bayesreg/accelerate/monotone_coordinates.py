"""Coordinates for monotone effects, in which what the data pin down does not follow the shares.

The first level often has few rows. The intercept and the whole change then swing together with the
first step's share, while the mean and the trend over the rows stay put. So those are sampled.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.model import predictors
from bayesreg.model.priors.block import PriorBlock, Tuned
from bayesreg.model.priors.cutpoints import CutpointPrior
from bayesreg.model.priors.monotone import MonotonePrior
from bayesreg.model.priors.scalar import Intercept, UnivariatePrior
from bayesreg.model.spec import Spec


@dataclass(frozen=True, eq=False, kw_only=True)
class Rebased(PriorBlock):
    """The ``inner`` block, whose first ``u`` has a weighted sum of the last ``needs`` added.

    If it is ``scaled``, it is multiplied by that sum instead.
    """

    inner: PriorBlock
    weights: np.ndarray
    scaled: bool

    @classmethod
    def of(
        cls, inner: PriorBlock, indices: np.ndarray, weights: np.ndarray, scaled: bool
    ) -> Rebased:
        """Reparametrise a prior so that it is sampled relative to other parameters.

        The sum of ``weights`` times the parameters at ``indices`` multiplies its coordinate if
        ``scaled``, and is otherwise added to its first one.
        """
        own: dict[str, Any] = {"name": inner.name, "indices": inner.indices, "labels": inner.labels}
        needs = np.append(inner.needs, indices)
        return cls(**own, needs=needs, inner=inner, weights=weights, scaled=scaled)

    @property
    def key(self) -> Hashable:
        """The key of its trace: the wrapped prior's, and whether it is scaled."""
        return "Rebased", self.scaled, len(self.weights), self.inner.key

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: the wrapped prior's, and the weights of the sum."""
        return self.inner.data() | {"weights": self.weights, "first": np.eye(self.size)[0]}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Undo the shift or scaling of ``u``, and map it as the wrapped prior does."""
        own = len(self.inner.needs)
        total = (data["weights"] * needed[own:]).sum()
        if not self.scaled:
            return self.inner.tuned(u - total * data["first"], data, needed[:own])
        plain = self.inner.tuned(u / total, data, needed[:own])
        return plain._replace(log_jacobian=plain.log_jacobian - np.log(total))

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map draws to the wrapped prior's coordinates, shifted or scaled by a weighted sum."""
        total = theta[:, self.needs[-len(self.weights) :]] @ self.weights[:, None]
        u = self.inner.unconstrain(theta)
        return u * total if self.scaled else u + total * np.eye(self.size)[0]


def rebased(spec: Spec, blocks: Sequence[PriorBlock]) -> list[PriorBlock]:
    """Reparametrise monotone terms, so that the mean and trend over the rows are sampled.

    They replace the intercept and the total change, which are tied to the steps' shares. Returns
    all the prior blocks, in a valid order.
    """
    if not (every := [block for block in blocks if isinstance(block, MonotonePrior)]):
        return list(blocks)
    rows = spec.training
    rest = list(blocks)
    later = list[PriorBlock]()

    def take(index: int) -> PriorBlock:
        """Remove and return the prior block of the parameter at ``index``."""
        return rest.pop(next(k for k, block in enumerate(rest) if index in block.indices))

    for name in rows.parameters:
        if not (own := [block for block in every if block.parameter == name]):
            continue
        indices, x = predictors.dense(spec.layout, rows, name)
        means = []
        for block in own:
            passed = x[:, np.isin(indices, block.indices)]
            means.append(np.average(passed, axis=0, weights=rows.counts))
            score = (passed - means[-1]).mean(axis=1)
            trend = (rows.counts * score) @ passed / (rows.counts @ score**2)
            whole = take(block.needs[0])
            if isinstance(whole, UnivariatePrior) and whole.unbounded:
                whole = Rebased.of(whole, block.needs[1:], trend, True)
            later += [whole, take(block.indices[0])]
        # The level is the formula's intercept, or cutpoints, which are subtracted from it.
        first = spec.layout.coefficients(name)[:1]
        for level in [
            b
            for b in rest
            if isinstance(b, CutpointPrior) or (isinstance(b, Intercept) and b.indices[0] in first)
        ]:
            sign = -1 if isinstance(level, CutpointPrior) else 1
            rises = np.concatenate([b.indices for b in own])
            weights = np.concatenate(means)
            later.append(Rebased.of(take(level.indices[0]), rises, sign * weights, False))
    return rest + later
