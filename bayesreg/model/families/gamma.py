"""Positive responses whose sd is proportional to their mean."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.data.table import require
from bayesreg.model.families import saddle
from bayesreg.model.families.base import Aux, Derivatives, Likelihood


class Gamma(Likelihood):
    """y ~ Gamma with mean exp(eta) and shape alpha."""

    name = "gamma"
    links = ("log",)
    parameters = ("alpha",)
    equation = "Gamma(shape alpha, mean mu)"
    statistics = ("mean", "sd", "median", "min", "max")

    @property
    def kernel(self) -> str:
        return "gamma"

    def default_priors(self, scale: float) -> dict[str, Any]:
        return {"alpha": {"dist": "LogNormal", "mu": 2, "sigma": 4}}

    def check(self, y: np.ndarray, given: Any, index: pd.Index, name: str) -> None:
        claim = f"The gamma response {name!r} must be above zero"
        require(y > 0, y, index, claim, "Choose another family for data with zeros.")

    def distribution(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Gamma, {"alpha": aux["alpha"], "beta": aux["alpha"] * pm.math.exp(-eta)}

    def logpdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        alpha = aux["alpha"]
        norm = 0.5 * np.log(alpha / (2 * np.pi)) - saddle.stirling(alpha)
        return norm - alpha * saddle.excess(np.log(y) - eta) - np.log(y)

    def constant(self, y: Any, given: Any) -> Any:
        return -np.log(y)

    def derivatives(self, y: Any, eta: Any, aux: Aux, given: Any) -> Derivatives:
        alpha, log_ratio = aux["alpha"], np.log(y) - eta
        ratio, excess = self.mean(log_ratio), saddle.excess(log_ratio)
        change = np.where(ratio < 0.5, ratio - 1, excess + log_ratio)
        shape = 0.5 / alpha - saddle.stirling(alpha, 1) - excess
        bend = np.zeros_like(ratio) - 0.5 / alpha / alpha - saddle.stirling(alpha, 2)
        return [alpha * change, shape], [[-alpha * ratio], [change, bend]]

    def cdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return special.gammainc(aux["alpha"], aux["alpha"] * y * self.mean(-eta))

    def sf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return special.gammaincc(aux["alpha"], aux["alpha"] * y * self.mean(-eta))

    def simulate(self, rng: np.random.Generator, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return self.mean(eta) * rng.standard_gamma(aux["alpha"], np.shape(eta)) / aux["alpha"]

    def moments(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, Any]:
        mu = self.mean(eta)
        return mu, mu**2 / aux["alpha"]

    def quantile(self, u: np.ndarray, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return self.mean(eta) * (special.gammaincinv(aux["alpha"], u) / aux["alpha"])
