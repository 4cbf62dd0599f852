"""Gaussian noise, unknown or known."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families.base import Aux, Derivatives, Likelihood


class Gaussian(Likelihood):
    """y ~ Normal(eta, sigma)."""

    name = "gaussian"
    parameters: tuple[str, ...] = ("sigma",)
    equation = "Normal(mu, sigma)"
    normal = True

    @property
    def kernel(self) -> str:
        return "gaussian"

    def _sd(self, aux: Aux, given: Any) -> Any:
        return aux["sigma"] if self.parameters else given

    def with_given(self) -> Likelihood:
        return KnownGaussian(self.link)

    def default_priors(self, scale: float) -> dict[str, Any]:
        return {name: {"dist": "Exponential", "lam": 1 / scale} for name in self.parameters}

    def start(self, residual_sd: float) -> list[float]:
        return [residual_sd] * len(self.parameters)

    def distribution(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Normal, {"mu": eta, "sigma": self._sd(aux, given)}

    def logpdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        sd = self._sd(aux, given)
        return -0.5 * ((y - eta) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))

    def constant(self, y: Any, given: Any) -> Any:
        return np.zeros_like(y) - np.log(np.sqrt(2 * np.pi) * (1 if given is None else given))

    def derivatives(self, y: Any, eta: Any, aux: Aux, given: Any) -> Derivatives:
        sd = self._sd(aux, given)
        z = (y - eta) / sd
        first = [z / sd, (z**2 - 1) / sd]
        second = [[-np.ones_like(z) / sd**2], [-2 * z / sd**2, (1 - 3 * z**2) / sd**2]]
        size = 1 + len(self.parameters)
        return first[:size], second[:size]

    def cdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return special.ndtr((y - eta) / self._sd(aux, given))

    def sf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return special.ndtr((eta - y) / self._sd(aux, given))

    def simulate(self, rng: np.random.Generator, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return eta + self._sd(aux, given) * rng.standard_normal(np.shape(eta))

    def moments(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, Any]:
        return eta, self._sd(aux, given) ** 2

    def quantile(self, u: np.ndarray, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return eta + self._sd(aux, given) * special.ndtri(u)


class KnownGaussian(Gaussian):
    """The same with sigma given for each row."""

    parameters = ()
    given = "sigma"
    log_concave = True

    @property
    def kernel(self) -> str:
        return "known_gaussian"
