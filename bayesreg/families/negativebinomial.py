"""Overdispersed counts, with variance mu + mu^2 / alpha."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.families.base import Aux, Derivatives
from bayesreg.families.poisson import Poisson, draw_counts


class NegativeBinomial(Poisson):
    """y ~ NegativeBinomial(exp(eta), alpha): a Poisson whose rate is gamma-distributed."""

    name = "negativebinomial"
    parameters = ("alpha",)
    equation = "NegativeBinomial(mu, alpha)"
    log_concave = False

    def default_priors(self, scale: float) -> dict[str, Any]:
        return {"alpha": {"dist": "Exponential", "lam": 1}}

    def distribution(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.NegativeBinomial, {"mu": pm.math.exp(eta), "alpha": aux["alpha"]}

    def logpdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        alpha = aux["alpha"]
        logit = eta - np.log(alpha)
        ways = -special.betaln(y + 1, alpha) - np.log(y + alpha)
        return ways + y * logit - (y + alpha) * np.logaddexp(0, logit)

    def derivatives(self, y: Any, eta: Any, aux: Aux, given: Any) -> Derivatives:
        alpha = aux["alpha"]
        logit = eta - np.log(alpha)
        p, q, total = special.expit(logit), special.expit(-logit), y + alpha
        slope = y - total * p
        psi = special.digamma(total) - special.digamma(alpha)
        psi1 = special.polygamma(1, total) - special.polygamma(1, alpha)
        first = [slope, psi - np.logaddexp(0, logit) - slope / alpha]
        second = [[-total * p * q], [p * slope / alpha, psi1 + p / alpha + q * slope / alpha**2]]
        return first, second

    def cdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        share = special.expit(np.log(aux["alpha"]) - eta)
        return np.where(y < 0, 0.0, special.betainc(aux["alpha"], y + 1, share))

    def sf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        share = special.expit(np.log(aux["alpha"]) - eta)
        return np.where(y < 0, 1.0, special.betaincc(aux["alpha"], y + 1, share))

    def simulate(self, rng: np.random.Generator, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        alpha = aux["alpha"]
        return draw_counts(rng, self.mean(eta) * rng.standard_gamma(alpha, np.shape(eta)) / alpha)

    def moments(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, Any]:
        mu = self.mean(eta)
        return mu, mu + mu**2 / aux["alpha"]
