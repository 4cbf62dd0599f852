"""Student-t noise: linear regression that resists outliers."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families.base import Aux, Derivatives, Likelihood


class StudentT(Likelihood):
    """y ~ StudentT(nu, eta, sigma)."""

    name = "studentt"
    parameters = ("sigma", "nu")
    equation = "StudentT(nu, mu, sigma)"
    statistics = ("median", "iqr", "q05", "q95", "min", "max")

    @property
    def kernel(self) -> str:
        return "studentt"

    def default_priors(self, scale: float) -> dict[str, Any]:
        return {
            "sigma": {"dist": "Exponential", "lam": 1 / scale},
            "nu": {"dist": "Gamma", "alpha": 2, "beta": 0.1},
        }

    def start(self, residual_sd: float) -> list[float]:
        return [0.8 * residual_sd, 8.0]

    def distribution(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.StudentT, {"nu": aux["nu"], "mu": eta, "sigma": aux["sigma"]}

    def logpdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        sigma, nu = aux["sigma"], aux["nu"]
        norm = special.betaln(nu / 2, 0.5) + 0.5 * np.log(nu) + np.log(sigma)
        return -norm - (nu + 1) / 2 * np.log1p(((y - eta) / sigma) ** 2 / nu)

    def derivatives(self, y: Any, eta: Any, aux: Aux, given: Any) -> Derivatives:
        sigma, nu = aux["sigma"], aux["nu"]
        z = (y - eta) / sigma
        q = z**2
        d = nu + q
        psi = special.digamma((nu + 1) / 2) - special.digamma(nu / 2)
        psi1 = special.polygamma(1, (nu + 1) / 2) - special.polygamma(1, nu / 2)
        first = [
            (nu + 1) * z / (d * sigma),
            nu * (q - 1) / (d * sigma),
            0.5 * (psi - np.log1p(q / nu) + (q - 1) / d),
        ]
        bend = 1 / (d * sigma) ** 2
        second = [
            [(nu + 1) * (q - nu) * bend],
            [-2 * nu * (nu + 1) * z * bend, -nu * ((q - 1) * d + 2 * q * (nu + 1)) * bend],
            [
                z * (q - 1) * sigma * bend,
                q * (q - 1) * sigma * bend,
                psi1 / 4 + 0.5 * (q / (nu * d) - (q - 1) / d**2),
            ],
        ]
        return first, second

    def cdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return special.stdtr(aux["nu"], (y - eta) / aux["sigma"])

    def sf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return special.stdtr(aux["nu"], (eta - y) / aux["sigma"])

    def simulate(self, rng: np.random.Generator, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return eta + aux["sigma"] * rng.standard_t(aux["nu"], np.shape(eta))

    def quantile(self, u: np.ndarray, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return eta + aux["sigma"] * special.stdtrit(aux["nu"], u)
