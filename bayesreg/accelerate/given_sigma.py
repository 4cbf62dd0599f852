"""Coordinates in which a linear model's coefficients are N(0, I) at every sigma."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.model.conjugacy import GeneralisedSVD
from bayesreg.model.priors.block import HALF_LOG_2PI, PriorBlock, SqrtPrecision, Tuned, matvec


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenSigma(PriorBlock):
    """All coefficients, whitened exactly given sigma, which removes the funnel of few rows."""

    gsvd: GeneralisedSVD
    prior: SqrtPrecision

    @property
    def key(self) -> Hashable:
        """The cache key of its compiled graph, which is the same for every model."""
        return "GivenSigma"

    def data(self) -> dict[str, np.ndarray]:
        """The compiled graph's inputs: the joint diagonalisation of data and prior precisions.

        The prior's matrix gets a row of zeros, so that it is never empty.
        """
        names = ("basis", "data", "prior", "data_gradient", "prior_gradient")
        constant = self.prior.log_det - len(self.prior.target) * HALF_LOG_2PI
        return {name: getattr(self.gsvd, name).ravel() for name in names} | {
            "matrix": np.append(self.gsvd.prior_matrix, np.zeros(self.size)),
            "target": np.append(self.prior.target, 0.0),
            "constants": np.array([constant, self.gsvd.log_det]),
        }

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Build the graph from standard normal ``u`` to the coefficients, given sigma.

        It shifts and scales by their exact conditional posterior. The result also has the log prior
        and the log Jacobian.
        """
        import pytensor.tensor as pt

        weight = needed[0] ** -2
        constants = data["constants"]
        variance = 1 / (data["data"] * weight + data["prior"])
        v = (data["data_gradient"] * weight + data["prior_gradient"]) * variance + pt.sqrt(
            variance
        ) * u
        squares = ((matvec(data["matrix"], v) - data["target"]) ** 2).sum()
        stretch = constants[1] + pt.log(variance).sum() / 2
        return Tuned(matvec(data["basis"], v), constants[0] - squares / 2, stretch)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Standardise each draw's coefficients by their exact posterior given its sigma."""
        means, variances = self.gsvd.conditional(theta[:, self.needs[0]])
        v = np.linalg.solve(self.gsvd.basis, theta[:, self.indices].T).T
        return (v - means) / np.sqrt(variances)
