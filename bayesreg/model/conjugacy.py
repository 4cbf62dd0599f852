"""A linear model with Gaussian or flat coefficient priors, given sigma, in closed form.

The posterior precision is X'X / sigma^2 + P. One change of basis makes both terms diagonal, so the
posterior and the marginal likelihood at each further sigma need no new factorisation.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesreg.data.moments import Moments
from bayesreg.model import likelihood
from bayesreg.model.priors.block import HALF_LOG_2PI, PriorBlock, SqrtPrecision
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
    data_gradient: np.ndarray
    prior_gradient: np.ndarray
    data_matrix: np.ndarray
    prior_matrix: np.ndarray
    rotation: np.ndarray
    root: SqrtPrecision

    @classmethod
    def of(cls, r: np.ndarray, root: SqrtPrecision, sigma: float) -> GeneralisedSVD:
        """Decompose the R factor of [X, y] and the prior's ``root``, best scaled near ``sigma``."""
        q, t = np.linalg.qr(np.vstack([r[:, :-1] / sigma, root.matrix]))
        v = np.linalg.svd(q[: len(r)], full_matrices=False)[2].T
        upper = sigma * q[: len(r)] @ v
        lower = q[len(r) :] @ v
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
            root,
        )

    def conditional(self, sigmas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior means and variances of v given each sigma, as (sigmas, coefficients)."""
        weight = sigmas[:, None] ** -2.0
        variances = 1 / (self.data * weight + self.prior)
        return (self.data_gradient * weight + self.prior_gradient) * variances, variances

    def evidence(self, moments: Moments, sigmas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log marginal likelihood at each sigma, as the (c, s) of c - s / 2.

        s is the penalised sum of squares at the posterior mean.
        """
        root = self.root
        (means, variances) = self.conditional(sigmas)
        squares = ((means @ self.data_matrix.T - moments.r[:, -1]) ** 2).sum(axis=1) / sigmas**2
        squares += ((means @ self.prior_matrix.T - root.target) ** 2).sum(axis=1)
        count = moments.n + len(root.target) - len(self.data)
        constant = root.log_det + self.log_det - moments.log_sigma - count * HALF_LOG_2PI
        return constant - moments.n * np.log(sigmas) + np.log(variances).sum(axis=1) / 2, squares


def sigma_prior(spec: Spec) -> PriorBlock | None:
    """A linear model's prior of sigma, if sigma is estimated and its prior stands on its own."""
    own = (b for b in spec.blocks if b.indices.tolist() == [spec.layout.width] and not len(b.needs))
    return next(own, None)


def diagonalised(spec: Spec) -> tuple[GeneralisedSVD, float]:
    """The `GeneralisedSVD` of a linear model with Gaussian or flat priors, and a guess of sigma."""
    root = spec.root()
    near = 1.0
    assert root is not None
    if sigma_prior(spec):
        near = likelihood.first_guess(spec.family, spec.layout, spec.moments).theta[-1]
    return GeneralisedSVD.of(spec.moments.r, root, near), near


class Mixture(NamedTuple):
    """A linear model's posterior, as a mixture of Gaussians over a grid of ``sigmas``.

    At each node, coef = basis @ v with independent v of these ``means`` and ``variances``. With
    finite ``df`` there is one node, and the marginals are Student-t.
    """

    basis: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    sigmas: np.ndarray
    log_weights: np.ndarray
    df: float
