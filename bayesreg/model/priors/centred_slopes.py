"""Normal priors on the coefficients that a formula would have with its predictors centred."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesreg.model.priors.block import SqrtPrecision, Tuned, declare, standard_normal
from bayesreg.model.priors.scalar import UnivariatePrior


@dataclass(frozen=True, eq=False, kw_only=True)
class CentredSlopes(UnivariatePrior):
    """Each slope plus a weighted sum of higher-order slopes is Normal(mu, sigma).

    In ``x * z`` that sum is the slope of x at the mean of z. Entry k adds ``weights[k]`` times
    slope ``sources[k]`` to slope ``targets[k]``. The slopes are numbered through the ``indices``
    and then the ``needs``, which are those with other priors. No Jacobian arises, since the map is
    triangular with a unit diagonal.
    """

    targets: np.ndarray
    sources: np.ndarray
    weights: np.ndarray

    @cached_property
    def _map(self) -> sparse.csr_array:
        """The sparse matrix from the reported slopes to the slopes under centred predictors.

        Its columns are this block's slopes, and then the higher-order ones that have other priors.
        """
        shape = self.size, self.size + len(self.needs)
        added = sparse.csr_array((self.weights, (self.targets, self.sources)), shape=shape)
        return sparse.eye_array(*shape, format="csr") + added

    def _text(self, k: int) -> str:
        """The k-th slope's prior as text, noting if it applies at the predictors' means."""
        return super()._text(k) + (" at the predictors' means" if k in self.targets else "")

    def plain(self, needed: Any) -> Any:
        """Add the slopes to the PyMC model, with normal priors on their centred versions."""
        import pymc as pm
        import pytensor.tensor as pt

        forward, given = np.hsplit(self._map.toarray(), [self.size])
        back = np.linalg.inv(forward)
        mu = pt.as_tensor(self.arguments["mu"])
        sigma = self.arguments["sigma"]
        return pm.CustomDist(
            self.name,
            mu - given @ needed if len(self.needs) else mu,
            logp=lambda slopes, mu: pm.logp(pm.Normal.dist(mu, sigma), slopes @ forward.T),
            dist=lambda mu, size: pm.Normal.dist(mu, sigma, size=size) @ back.T,
            support_point=lambda rv, size, mu: back @ mu,
            class_name="NormalAtTheMeans",
            dims=declare(self.dim),
        )

    def _subject(self, theta: np.ndarray) -> np.ndarray:
        """Draws of the slopes under centred predictors, which have the normal priors."""
        return theta[:, np.append(self.indices, self.needs)] @ self._map.T

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: the normal's arguments and the sparse centring map."""
        return super().data() | {"map": self._map}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """The slopes, which are ``u`` itself, and the log prior of their centred versions."""
        z = (data["map"] @ np.hstack([u, needed]) - data["mu"]) / data["sigma"]
        return Tuned(u, (standard_normal(z) - np.log(data["sigma"])).sum(), 0.0)

    def root(self, width: int) -> SqrtPrecision:
        """A square root of the slopes' prior precision, which centring makes non-diagonal."""
        root = super().root(width)
        assert root is not None
        columns = np.append(self.indices, self.needs)[self.sources]
        root.matrix[self.targets, columns] = self.weights / self.arguments["sigma"][self.targets]
        return root

    def follow(self, directions: np.ndarray, head: int) -> np.ndarray:
        """Adjust directions of change in the coefficients so that centred slopes stay fixed."""
        own = self.indices < len(directions)
        moved = directions.copy()
        rows = self.root(head).matrix[own, : len(moved)]
        at = self.indices[own]
        moved[at] -= np.linalg.solve(rows[:, at], rows @ moved)
        return moved
