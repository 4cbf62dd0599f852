"""Coordinates in which a linear model's coefficients are N(0, I) at every sigma."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.model.conjugacy import GeneralisedSVD
from bayesreg.model.priors.block import HALF_LOG_2PI, PriorBlock, SqrtPrecision, Tuned


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenSigma(PriorBlock):
    """All coefficients, whitened exactly given sigma, which removes the funnel of few rows."""

    gsvd: GeneralisedSVD
    prior: SqrtPrecision

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: the joint diagonalisation of data and prior precisions."""
        names = ("basis", "data", "prior", "data_gradient", "prior_gradient", "prior_matrix")
        constant = self.prior.log_det - len(self.prior.target) * HALF_LOG_2PI
        own = {"target": self.prior.target, "constants": np.array([constant, self.gsvd.log_det])}
        return {name: getattr(self.gsvd, name) for name in names} | own

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map standard normal ``u`` to the coefficients, given sigma.

        It shifts and scales by their exact conditional posterior. The result also has the log prior
        and the log Jacobian.
        """
        weight = needed[0] ** -2
        constants = data["constants"]
        variance = 1 / (data["data"] * weight + data["prior"])
        mean = (data["data_gradient"] * weight + data["prior_gradient"]) * variance
        v = mean + np.sqrt(variance) * u
        squares = ((data["prior_matrix"] @ v - data["target"]) ** 2).sum()
        stretch = constants[1] + np.log(variance).sum() / 2
        return Tuned(data["basis"] @ v, constants[0] - squares / 2, stretch)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Standardise each draw's coefficients by their exact posterior given its sigma."""
        means, variances = self.gsvd.conditional(theta[:, self.needs[0]])
        v = np.linalg.solve(self.gsvd.basis, theta[:, self.indices].T).T
        return (v - means) / np.sqrt(variances)
