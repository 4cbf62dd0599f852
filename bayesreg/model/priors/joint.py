"""Joint Gaussian priors: w ~ N(m, S), and the conjugate Normal-inverse-gamma."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, special

from bayesreg.base.errors import BayesRegError
from bayesreg.model.priors.block import (
    Dim,
    FreeDraws,
    PriorBlock,
    SqrtPrecision,
    Tuned,
    declare,
    standard_normal,
)
from bayesreg.model.priors.prior import Prior, Value, array_of, cholesky_of, show


class NormalInverseGamma(Value):
    """The conjugate prior of a linear model, given as the whole of ``priors=``.

    sigma^2 ~ InverseGamma(shape, rate), and w | sigma ~ N(mean, sigma^2 cov).

    Parameters
    ----------
    mean : float or array of shape (D,)
        In the order of the coefficients, the intercept first.
    cov : array of shape (D, D)
        The covariance of the coefficients, in units of sigma^2. It must be positive definite.
    shape, rate : float
        Both above zero.
    """

    def __init__(self, *, mean: Any, cov: Any, shape: float, rate: float) -> None:
        """Store the arguments; ``cov`` must be positive definite, and shape and rate above 0."""
        arguments = {"mean": mean, "cov": cov, "shape": shape, "rate": rate}
        arrays = {k: array_of(v, f"{k} of NormalInverseGamma") for k, v in arguments.items()}
        cholesky_of(arrays["cov"], "cov of NormalInverseGamma")
        if any(arrays[k].ndim or arrays[k] <= 0 for k in ("shape", "rate")):
            raise BayesRegError(f"shape and rate must be numbers above zero; got {shape}, {rate}.")
        self._freeze("NormalInverseGamma", arrays)


def mean_and_factor(prior: Value, labels: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the Cholesky factor of a joint prior on ``labels``."""
    arguments = prior.arguments
    size = len(labels)
    mean = arguments.pop("mu" if isinstance(prior, Prior) else "mean", np.zeros(()))
    forms = list(arguments) if isinstance(prior, Prior) else ["cov"]
    if forms not in (["cov"], ["tau"], ["chol"]):
        raise BayesRegError(f"MvNormal takes mu and one of cov, tau and chol; got {prior!r}.")
    matrix = arguments[forms[0]]
    if matrix.shape != (size, size) or mean.shape not in ((), (size,)):
        raise BayesRegError(
            f"{prior.name} covers the {size} coefficients {list(labels)}, so its mean must have "
            f"length {size} and {forms[0]} the shape {(size, size)}; got {mean.shape} and "
            f"{matrix.shape}."
        )
    if forms == ["chol"]:
        if np.triu(matrix, 1).any():
            raise BayesRegError("chol of MvNormal must be lower triangular; pass cov instead.")
        matrix = matrix @ matrix.T
    factor = cholesky_of(matrix, f"{forms[0]} of {prior.name}")
    if forms == ["tau"]:
        factor = np.linalg.cholesky(linalg.cho_solve((factor, True), np.eye(size)))
    return np.broadcast_to(mean, size), factor


@dataclass(frozen=True, eq=False, kw_only=True)
class Joint(PriorBlock):
    """A multivariate normal prior on coefficients, with the covariance ``factor @ factor.T``."""

    mean: np.ndarray
    factor: np.ndarray
    dim: Dim

    log_concave = True

    def describe(self) -> list[tuple[str, str]]:
        """One (coefficient names, MvNormal as text) pair, for the model's printout."""
        text = f"MvNormal(mu={show(self.mean)}, cov={show(self.factor @ self.factor.T)})"
        return [(", ".join(self.labels), text)]

    def _variable(self, scale: Any) -> Any:
        """Add the MvNormal to the current PyMC model, with its sds multiplied by ``scale``."""
        import pymc as pm

        return pm.MvNormal(
            self.name, mu=self.mean, chol=scale * self.factor, dims=declare(self.dim)
        )

    def plain(self, needed: Any) -> Any:
        """Add the coefficients to the current PyMC model as one MvNormal."""
        return self._variable(1.0)

    def plain_draws(self, theta: np.ndarray) -> list[FreeDraws]:
        """Draws of the PyMC model's MvNormal variable, which is the coefficients themselves."""
        coefficients = theta[:, self.indices[: len(self.mean)]]
        return [FreeDraws(self.name, coefficients, self.dim)]

    def _inverse(self) -> np.ndarray:
        """The inverse of the covariance's Cholesky factor."""
        return linalg.solve_triangular(self.factor, np.eye(len(self.mean)), lower=True)

    def _conditionals(self, coef: np.ndarray, scale: Any) -> np.ndarray:
        """Each coefficient's log density given the earlier ones, with the sds times ``scale``."""
        e = (coef - self.mean) @ self._inverse().T / scale
        return standard_normal(e) - np.log(np.diag(self.factor) * scale)

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """The MvNormal log density, split into each coefficient's given the earlier ones."""
        return self._conditionals(theta[:, self.indices], 1.0)

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: the mean, the inverse Cholesky factor, and its sds."""
        return {"mean": self.mean, "inverse": self._inverse(), "sd": np.diag(self.factor)}

    def _logp(self, coef: Any, data: dict[str, Any], scale: Any) -> Any:
        """The joint log density in `tuned`, with the sds multiplied by ``scale``."""
        e = data["inverse"] @ (coef - data["mean"]) / scale
        return (standard_normal(e) - np.log(data["sd"] * scale)).sum()

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """The coefficients, which are ``u`` itself, and their log prior."""
        return Tuned(u, self._logp(u, data, 1.0), 0.0)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """The coefficients' draws as they are, since they have no constraint."""
        return theta[:, self.indices]

    def root(self, width: int) -> SqrtPrecision:
        """A square root of the prior precision, as a matrix with ``width`` columns."""
        inverse = self._inverse()
        matrix = np.zeros((len(self.mean), width))
        matrix[:, self.indices[: len(self.mean)]] = inverse
        return SqrtPrecision(matrix, inverse @ self.mean, -np.log(np.diag(self.factor)).sum())


@dataclass(frozen=True, eq=False, kw_only=True)
class Conjugate(Joint):
    """The `NormalInverseGamma` prior of the coefficients and then sigma.

    `root` gives the coefficients' prior at sigma = 1.
    """

    shape: float
    rate: float

    vanishes_at_zero = True

    @property
    def inverse_gamma(self) -> tuple[float, float]:
        """The (shape, rate) of the inverse-gamma prior of sigma^2."""
        return self.shape, self.rate

    def map_adjustment(self, values: Any) -> Any:
        """The log Jacobian from sigma to the free variable sigma^2."""
        return np.log(2 * values[-1])

    def gaussian_part(self, theta: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A square root of the coefficients' prior precision at theta's sigma; sigma's index."""
        return self.root(len(theta)).matrix / theta[self.indices[-1]], self.indices[-1:]

    def describe(self) -> list[tuple[str, str]]:
        """(label, prior as text) pairs of the coefficients and sigma^2, for printing."""
        label, text = super().describe()[0]
        noise = f"InverseGamma(alpha={show(self.shape)}, beta={show(self.rate)})"
        return [(label, text.replace("cov=", "cov=sigma^2 * ")), ("sigma^2", noise)]

    def plain(self, needed: Any) -> Any:
        """Add sigma^2 and the coefficients to the PyMC model; return (coefficients, sigma)."""
        import pymc as pm

        variance = pm.InverseGamma("sigma_squared", alpha=self.shape, beta=self.rate)
        sigma = pm.Deterministic("sigma", pm.math.sqrt(variance))
        return self._variable(sigma), sigma

    def plain_draws(self, theta: np.ndarray) -> list[FreeDraws]:
        """Draws of the free PyMC variables: sigma^2, and the coefficients."""
        variance = FreeDraws("sigma_squared", theta[:, self.indices[-1]] ** 2)
        return [variance, *super().plain_draws(theta)]

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """The log prior of each coefficient given sigma, and last that of sigma (not sigma^2)."""
        sigma = theta[:, self.indices[-1:]]
        constant = self.data()["noise"][2]
        noise = constant - (2 * self.shape + 1) * np.log(sigma) - self.rate / sigma**2
        return np.hstack([self._conditionals(theta[:, self.indices[:-1]], sigma), noise])

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: the normal's, and the inverse gamma's constants."""
        constant = np.log(2) + self.shape * np.log(self.rate) - special.gammaln(self.shape)
        return super().data() | {"noise": np.array([self.shape, self.rate, constant])}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map coefficients and log sigma to the log prior and log Jacobian."""
        coef = u[:-1]
        log_sigma = u[-1]
        noise = data["noise"]
        sigma = np.exp(log_sigma)
        logp = noise[2] - (2 * noise[0] + 1) * log_sigma - noise[1] / sigma**2
        theta = np.hstack([coef, sigma])
        return Tuned(theta, logp + self._logp(coef, data, sigma), log_sigma)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map draws to the sampler's coordinates: the coefficients, and log sigma."""
        return np.column_stack([theta[:, self.indices[:-1]], np.log(theta[:, self.indices[-1]])])
