"""Shares that lie strictly between 0 and 1."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.data.table import require
from bayesreg.model.families import domains, inversion, links, saddle, tails
from bayesreg.model.families.base import ETA, SHAPE, Values, Variation
from bayesreg.model.families.boundable import Boundable
from bayesreg.model.families.core import MeanAndVariance, PyMCForm
from bayesreg.model.families.scaling import PriorScale

PRECISION = SHAPE._replace(name="phi", start=5.0)
# Past this eta the log density is a straight line, and the smaller shape would underflow.
REACH = 100.0


def shapes(values: Values) -> tuple[Any, Any]:
    """The beta distribution's two shapes: mu phi, and (1 - mu) phi."""
    eta = np.clip(values[ETA], -REACH, REACH)
    phi = values["phi"]
    return phi * special.expit(eta), phi * special.expit(-eta)


def symbolic_shapes(values: Values) -> dict[str, Any]:
    """The beta's shapes, mu phi and (1 - mu) phi, as PyMC's ``alpha`` and ``beta``."""
    import pytensor.tensor as pt

    eta = values[ETA]
    phi = values["phi"]
    return {"alpha": phi * pt.sigmoid(eta), "beta": phi * pt.sigmoid(-eta)}


class Beta(Boundable):
    """y ~ Beta with mean logistic(eta), and variance mu (1 - mu) / (1 + phi)."""

    name = "beta"
    sharpening = 1
    links = ("logit",)
    auxiliary = (PRECISION,)
    equation = "Beta(mean mu, precision phi)"
    statistics = ("mean", "sd", "median", "min", "max")
    domain = domains.UNIT_INTERVAL

    def prior_scale(self, response: Variation) -> PriorScale:
        """The (centre, sd, noise sd) of eta for default priors, centred on logit(mean y)."""
        centre, spread, noise = super().prior_scale(response)
        return centre + self.level(response.table.moments), spread, noise

    def level(self, moments: Any) -> float:
        """The logit of the mean response, as a starting value for the intercept."""
        return float(special.logit(np.clip(moments.mean[-1], 1e-300, 1 - 1e-16)))

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        """Raise unless every response is strictly between 0 and 1."""
        claim = f"The beta response {name!r} must be strictly between 0 and 1"
        hint = "Divide a percentage by 100."
        if ((y >= 0) & (y <= 1)).all():
            hint = (
                "An exact 0 or 1 has no density. For a count out of a total, use "
                "family='betabinomial' with trials=. For a rounded share, record a limit such as "
                "0.005 and mark it with censored=; or model the exact values apart, with "
                "br.logistic."
            )
        require((y > 0) & (y < 1), y, index, claim, hint)

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.Beta`` and its keyword arguments, the shapes mu phi and (1 - mu) phi."""
        import pymc as pm

        return pm.Beta, symbolic_shapes(values)

    def symbolic_tail(self, kind: Any, arguments: Values, y: np.ndarray, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), as a PyTensor graph.

        The upper tail is the lower one of 1 - Y, which keeps its digits.
        """
        if upper:
            arguments = {"alpha": arguments["beta"], "beta": arguments["alpha"]}
            y = 1 - y
        return super().symbolic_tail(kind, arguments, y, False)

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The beta log density of y, in a form that stays accurate at a large precision phi."""
        eta = np.clip(values[ETA], -REACH, REACH)
        phi = values["phi"]
        (a, b) = shapes(values)
        log_mu = links.log_expit(eta)
        log_rest = links.log_expit(-eta)
        log_y = np.log(y)
        log_other = np.log1p(-y)
        deviance = a * (log_mu - log_y) + b * (log_rest - log_other)
        peak = 0.5 * (log_mu + log_rest) - saddle.stirling(a) - saddle.stirling(b)
        norm = 0.5 * np.log(phi) + saddle.stirling(phi) - (saddle.HALF_LOG_2PI + log_y + log_other)
        return peak - deviance - np.maximum(np.abs(values[ETA]) - REACH, 0.0) + norm

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), by the incomplete beta function."""
        (a, b) = shapes(values)
        t = special.logit(y)
        return tails.log_betainc(b, a, -t) if upper else tails.log_betainc(a, b, t)

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        """The beta quantile whose log CDF is ``lower`` and whose log survival is ``upper``."""
        inverses = special.betaincinv, special.betainccinv
        return inversion.from_smaller_tail(lower, upper, *inverses, *shapes(values))

    def stein_kernel(self, y: Any, values: Values) -> Any:
        """Stein's kernel, y (1 - y) / phi, from which a truncated mean is computed."""
        return y * (1 - y) / values["phi"]

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random beta responses in the shape of eta, kept strictly between 0 and 1."""
        # A tiny shape gives values that round to an end, which the family would refuse.
        return np.clip(rng.beta(*shapes(values)), 1e-300, np.nextafter(1, 0))

    def moments(self, values: Values) -> MeanAndVariance:
        """The mean mu and the variance mu (1 - mu) / (1 + phi) of y."""
        return self.mu(values), links.slope("logit", values[ETA]) / (1 + values["phi"])

    def information(self, values: Values) -> np.ndarray:
        """Each row's Fisher information about the linear predictor, by trigamma functions."""
        a, b = shapes(values)
        return (a * b / values["phi"]) ** 2 * special.polygamma(1, [a, b]).sum(axis=0)
