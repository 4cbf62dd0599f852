"""Coordinates for monotone effects, in which what the data pin down does not follow the shares.

The first level often has few rows. The intercept and the whole change then swing together with the
first step's share, while the mean and the trend over the rows stay put. So those are sampled.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.data.rows import MU
from bayesreg.model import predictors
from bayesreg.model.priors.block import Block, Tuned
from bayesreg.model.priors.cuts import Cuts
from bayesreg.model.priors.scalar import Intercept, Scalar
from bayesreg.model.priors.steps import Rises
from bayesreg.model.spec import Spec


@dataclass(frozen=True, eq=False, kw_only=True)
class Rebased(Block):
    """The ``inner`` block, whose first ``u`` has a weighted sum of the last ``needs`` added.

    If it is ``scaled``, it is multiplied by that sum instead.
    """

    inner: Block
    weights: np.ndarray
    scaled: bool

    @classmethod
    def of(cls, inner: Block, slots: np.ndarray, weights: np.ndarray, scaled: bool) -> Rebased:
        """With the sum over ``slots``."""
        own: dict[str, Any] = {"name": inner.name, "slots": inner.slots, "labels": inner.labels}
        needs = np.append(inner.needs, slots)
        return cls(**own, needs=needs, inner=inner, weights=weights, scaled=scaled)

    @property
    def key(self) -> Hashable:
        """See `Block`."""
        return "Rebased", self.scaled, self.inner.key

    def data(self) -> dict[str, np.ndarray]:
        """See `Block`."""
        return self.inner.data() | {"weights": self.weights, "first": np.eye(self.size)[0]}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """See `Block`."""
        import pytensor.tensor as pt

        own = needed.shape[0] - data["weights"].shape[0]
        total = (data["weights"] * needed[own:]).sum()
        if not self.scaled:
            return self.inner.tuned(u - total * data["first"], data, needed[:own])
        plain = self.inner.tuned(u / total, data, needed[:own])
        return plain._replace(log_jacobian=plain.log_jacobian - pt.log(total))

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """The inverse of `tuned`."""
        total = theta[:, self.needs[-len(self.weights) :]] @ self.weights[:, None]
        u = self.inner.unconstrain(theta)
        return u * total if self.scaled else u + total * np.eye(self.size)[0]


def rebased(spec: Spec, blocks: Sequence[Block]) -> list[Block]:
    """``blocks``, in an order in which each still follows what it needs."""
    if not (every := [block for block in blocks if isinstance(block, Rises)]):
        return list(blocks)
    rows, rest, later = spec.training, list(blocks), list[Block]()

    def take(slot: int) -> Block:
        return rest.pop(next(k for k, block in enumerate(rest) if slot in block.slots))

    for name in rows.parameters:
        if not (own := [block for block in every if block.parameter == name]):
            continue
        slots, x = predictors.dense(spec.layout, rows, name)
        means = []
        for block in own:
            passed = x[:, np.isin(slots, block.slots)]
            means.append(np.average(passed, axis=0, weights=rows.counts))
            score = (passed - means[-1]).mean(axis=1)
            trend = (rows.counts * score) @ passed / (rows.counts @ score**2)
            whole = take(block.needs[0])
            if isinstance(whole, Scalar) and whole.unbounded:
                whole = Rebased.of(whole, block.needs[1:], trend, True)
            later += [whole, take(block.slots[0])]
        cuts = name == MU and spec.family.cuts
        first = spec.layout.slots("family") if cuts else spec.layout.coefficients(name)
        level = next(block for block in rest if first[0] in block.slots)
        if isinstance(level, Intercept | Cuts):
            rises, weights = np.concatenate([b.slots for b in own]), np.concatenate(means)
            later.append(Rebased.of(take(first[0]), rises, -weights if cuts else weights, False))
    return rest + later
