"""Student-t noise: linear regression that resists outliers."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families.base import ETA, SIGMA, Derivatives, Likelihood, Parameter, Values

# With a formula, log nu has the mean and the sd that it has under the scalar's prior.
_NU = Parameter(
    "nu",
    lambda _: {"dist": "Gamma", "alpha": 2, "beta": 0.1},
    start=8.0,
    centre=2.7,
    width=0.8,
    spread=0.4,
    levels_off=True,
)


class StudentT(Likelihood):
    """y ~ StudentT(nu, eta, sigma)."""

    name = "studentt"
    further = (SIGMA._replace(start=0.8), _NU)
    equation = "StudentT(nu, mu, sigma)"
    statistics = ("median", "iqr", "q05", "q95", "min", "max")

    @property
    def kernel(self) -> str | None:
        return None if self.known else "studentt"

    def distribution(self, values: Values) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.StudentT, {"nu": values["nu"], "mu": values[ETA], "sigma": values["sigma"]}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        sigma, nu = values["sigma"], values["nu"]
        norm = special.betaln(nu / 2, 0.5) + 0.5 * np.log(nu) + np.log(sigma)
        return -norm - (nu + 1) / 2 * np.log1p(((y - values[ETA]) / sigma) ** 2 / nu)

    def derivatives(self, y: Any, values: Values) -> Derivatives:
        sigma, nu = values["sigma"], values["nu"]
        z = (y - values[ETA]) / sigma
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
        kept = [0, 2] if self.known else [0, 1, 2]
        return [first[k] for k in kept], [[second[k][j] for j in kept if j <= k] for k in kept]

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        return special.stdtr(values["nu"], (y - values[ETA]) / values["sigma"])

    def sf(self, y: Any, values: Values) -> np.ndarray:
        return special.stdtr(values["nu"], (values[ETA] - y) / values["sigma"])

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        return values[ETA] + values["sigma"] * rng.standard_t(values["nu"], np.shape(values[ETA]))

    def information(self, values: Values) -> np.ndarray:
        return (values["nu"] + 1) / (values["nu"] + 3) / values["sigma"] ** 2 + 0 * values[ETA]

    def quantile(self, u: np.ndarray, values: Values) -> np.ndarray | None:
        if np.ndim(values["nu"]) > 1:
            return None
        return values[ETA] + values["sigma"] * special.stdtrit(values["nu"], u)
