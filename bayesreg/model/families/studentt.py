"""Student-t noise: linear regression that resists outliers."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families import tails
from bayesreg.model.families.base import ETA, SIGMA, Parameter, Values
from bayesreg.model.families.boundable import EtaPlusNoise
from bayesreg.model.families.core import PyMCForm
from bayesreg.model.families.gaussian import standardised
from bayesreg.model.families.saddle import HALF_LOG_2PI, stirling

# With a formula, log nu has the mean and the sd that it has under the scalar's prior.
_NU = Parameter(
    "nu",
    lambda _: {"dist": "LogNormal", "mu": 2.3, "sigma": 1},
    start=8.0,
    centre=2.3,
    width=1.0,
    spread=0.4,
    levels_off=True,
)


class StudentT(EtaPlusNoise):
    """y ~ StudentT(nu, eta, sigma)."""

    name = "studentt"
    auxiliary = (SIGMA._replace(start=0.8), _NU)
    equation = "StudentT(nu, mu, sigma)"
    costly_shape = "nu"
    statistics = ("median", "iqr", "q05", "q95", "min", "max")

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.StudentT`` and its keyword arguments: nu, the location eta and the scale sigma."""
        import pymc as pm

        return pm.StudentT, {"nu": values["nu"], "mu": values[ETA], "sigma": values["sigma"]}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The Student-t log density of y, in a form that stays accurate at a large nu."""
        nu = values["nu"]
        # Gamma((nu + 1) / 2) / Gamma(nu / 2), by Stirling, since the two logs cancel at a large nu.
        ratio = 0.5 * (nu * np.log1p(1 / nu) - 1) + stirling((nu + 1) / 2) - stirling(nu / 2)
        norm = ratio - HALF_LOG_2PI - np.log(values["sigma"])
        return norm - (nu + 1) / 2 * np.log1p(standardised(y, values) ** 2 / nu)

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """The Student-t log P(Y > y) if ``upper``, else log P(Y <= y)."""
        z = standardised(y, values)
        return tails.log_stdtr(values["nu"], -z if upper else z)

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        """The Student-t quantile whose log CDF is ``lower`` and whose log survival is ``upper``."""
        z = special.stdtrit(values["nu"], np.exp(np.maximum(np.minimum(lower, upper), -700.0)))
        return values[ETA] + values["sigma"] * np.where(lower < upper, z, -z)

    def stein_kernel(self, y: Any, values: Values) -> Any:
        """Stein's kernel, (nu sigma^2 + (y - eta)^2) / (nu - 1), for a truncated mean."""
        nu = values["nu"]
        return (nu * values["sigma"] ** 2 + (y - values[ETA]) ** 2) / (nu - 1)

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random responses, eta plus sigma times Student-t noise, in the shape of eta."""
        return values[ETA] + values["sigma"] * rng.standard_t(values["nu"], np.shape(values[ETA]))

    def information(self, values: Values) -> np.ndarray:
        """Each row's Fisher information about eta, (nu + 1) / ((nu + 3) sigma^2)."""
        return (values["nu"] + 1) / (values["nu"] + 3) / values["sigma"] ** 2 + 0 * values[ETA]
