"""What the lognormal and the Weibull share: log y is eta plus noise."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.rows import Rows
from bayesreg.data.table import require
from bayesreg.model.families import domains, tails
from bayesreg.model.families.base import ETA, BaseFamily, Values, Variation
from bayesreg.model.families.boundable import EtaPlusNoise
from bayesreg.model.families.core import MeanAndVariance
from bayesreg.model.families.scaling import PriorScale


def _in_logs(rows: Rows) -> Rows:
    """The rows with log(y) in place of y."""
    return replace(rows, y=np.log(rows.response))


class AcceleratedTime(EtaPlusNoise):
    """A positive response, all of whose quantiles exp(eta) multiplies."""

    links = ("log",)
    statistics = ("mean", "median", "q05", "q95", "max")
    domain = domains.TIMES
    mu_is_mean = False
    hazard_power = ""  # the parameter a, if the hazard is proportional to exp(-a eta)

    def log_moment(self, order: int, values: Values) -> Any:
        """Log E[Y^order] at eta = 0."""
        raise NotImplementedError

    def size_biased_log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """The log upper or lower tail at y of the size-biased density, y p(y) / E[Y]."""
        raise NotImplementedError

    def expectation(self, values: Values) -> np.ndarray:
        """E[y]: exp(eta), times the mean of the multiplicative noise."""
        return self.mu({ETA: values[ETA] + self.log_moment(1, values)})

    def moments(self, values: Values) -> MeanAndVariance:
        """The mean and the variance of y, from the first two moments of the noise."""
        mean = self.expectation(values)
        return mean, mean**2 * np.expm1(self.log_moment(2, values) - 2 * self.log_moment(1, values))

    def tail_deviation(self, y: Any, values: Values, log_unit: Any) -> np.ndarray:
        """E[(Y - E[Y]) 1(Y > y)] / exp(``log_unit``), from which a truncated mean follows."""
        # It is E[Y] times the mass that the size-biased distribution lacks below y.
        below, above = (
            (self.size_biased_log_tail(y, values, upper), self.log_tail(y, values, upper))
            for upper in (False, True)
        )
        log_mass = np.where(y > 0, tails.between(below, above), -np.inf)
        return np.exp(values[ETA] + self.log_moment(1, values) + log_mass - log_unit)

    def prior_scale(self, response: Variation) -> PriorScale:
        """The (centre, sd, noise sd) of eta for default priors, from the mean and sd of log y."""
        logs = response.after(_in_logs).summary()
        centre, net = logs.net_of_offset(True)
        spread = max((logs.sd if response.centred else logs.rms)[-1], net)
        spread = spread if spread > 1e-12 else 1.0
        return centre, spread, spread

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        """Raise unless every response is above zero."""
        hint = (
            "Correct or remove those rows. A time too short to measure is left-censored at the "
            "first time that can be; for true zeros, use family='hurdle_lognormal'."
        )
        require(y > 0, y, index, f"The {self.name} response {name!r} must be above zero", hint)


def hazard_power(family: BaseFamily) -> str:
    """The name of the parameter a, if the hazard is proportional to exp(-a eta); or else ""."""
    base = family.untruncated
    return base.hazard_power if isinstance(base, AcceleratedTime) else ""
