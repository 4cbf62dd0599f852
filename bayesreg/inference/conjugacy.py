"""A linear model with Gaussian or flat coefficient priors, given sigma, in closed form."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from bayesreg.model.priors.block import HALF_LOG_2PI, Block, Root, Tuned, matvec
from bayesreg.model.spec import Spec


class GeneralisedSVD(NamedTuple):
    """A basis in which the data's and the prior's precision are both diagonal.

    With coef = basis @ v, entry k of v has the precision ``data[k] / sigma^2 + prior[k]``.
    ``rotation`` is the SVD's own factor of the basis, whose signs are set by rounding.
    """

    basis: np.ndarray
    log_det: float
    data: np.ndarray
    prior: np.ndarray
    data_pull: np.ndarray
    prior_pull: np.ndarray
    data_matrix: np.ndarray
    prior_matrix: np.ndarray
    rotation: np.ndarray

    @classmethod
    def of(cls, r: np.ndarray, root: Root, sigma: float) -> GeneralisedSVD:
        """A generalised SVD of the R factor and the prior's root, balanced at ``sigma``."""
        q, t = np.linalg.qr(np.vstack([r[:, :-1] / sigma, root.matrix]))
        v = np.linalg.svd(q[: len(r)], full_matrices=False)[2].T
        upper, lower = sigma * q[: len(r)] @ v, q[len(r) :] @ v
        return cls(
            linalg.solve_triangular(t, v),
            -float(np.log(np.abs(np.diag(t))).sum()),
            (upper**2).sum(axis=0),
            (lower**2).sum(axis=0),
            r[:, -1] @ upper,
            root.target @ lower,
            upper,
            lower,
            v,
        )

    def conditional(self, sigmas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances of v, for each sigma."""
        weight = sigmas[:, None] ** -2.0
        variances = 1 / (self.data * weight + self.prior)
        return (self.data_pull * weight + self.prior_pull) * variances, variances

    def evidence(self, spec: Spec, root: Root, sigmas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Log p(y | sigma) in two parts: its constant, and -2 times the rest."""
        moments, (means, variances) = spec.summary, self.conditional(sigmas)
        squares = ((means @ self.data_matrix.T - moments.r[:, -1]) ** 2).sum(axis=1) / sigmas**2
        squares += ((means @ self.prior_matrix.T - root.target) ** 2).sum(axis=1)
        count = moments.n + len(root.target) - len(self.data)
        constant = root.log_det + self.log_det - moments.log_sigma - count * HALF_LOG_2PI
        return constant - moments.n * np.log(sigmas) + np.log(variances).sum(axis=1) / 2, squares


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenSigma(Block):
    """All coefficients, whitened exactly given sigma, which removes the funnel of few rows."""

    gsvd: GeneralisedSVD
    prior: Root

    @property
    def key(self) -> Hashable:
        """Its graph is always the same."""
        return "GivenSigma"

    def data(self) -> dict[str, np.ndarray]:
        """The decomposition, and the prior with a row of zeros so that it is never empty."""
        names = ("basis", "data", "prior", "data_pull", "prior_pull")
        constant = self.prior.log_det - len(self.prior.target) * HALF_LOG_2PI
        return {name: getattr(self.gsvd, name).ravel() for name in names} | {
            "matrix": np.append(self.gsvd.prior_matrix, np.zeros(self.size)),
            "target": np.append(self.prior.target, 0.0),
            "constants": np.array([constant, self.gsvd.log_det]),
        }

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """See `Block.tuned`."""
        import pytensor.tensor as pt

        weight, constants = needed[0] ** -2, data["constants"]
        variance = 1 / (data["data"] * weight + data["prior"])
        v = (data["data_pull"] * weight + data["prior_pull"]) * variance + pt.sqrt(variance) * u
        squares = ((matvec(data["matrix"], v) - data["target"]) ** 2).sum()
        stretch = constants[1] + pt.log(variance).sum() / 2
        return Tuned(matvec(data["basis"], v), constants[0] - squares / 2, stretch)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """See `Block.unconstrain`."""
        means, variances = self.gsvd.conditional(theta[:, self.needs[0]])
        v = np.linalg.solve(self.gsvd.basis, theta[:, self.slots].T).T
        return (v - means) / np.sqrt(variances)
