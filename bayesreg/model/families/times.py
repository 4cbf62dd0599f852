"""What the lognormal and the Weibull share: log y is eta plus noise."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg.data.rows import Rows
from bayesreg.data.table import require
from bayesreg.model.families import domains
from bayesreg.model.families.base import Values, Variation
from bayesreg.model.families.boundable import Boundable


def _in_logs(rows: Rows) -> Rows:
    """The rows with log(y) in place of y."""
    return replace(rows, y=np.log(rows.response))


class AcceleratedTime(Boundable):
    """A positive response, all of whose quantiles exp(eta) multiplies."""

    links = ("log",)
    statistics = ("mean", "median", "q05", "q95", "max")
    domain = domains.TIMES
    mu_is_mean = False

    def prior_scale(self, response: Variation) -> tuple[float, float, float]:
        """The mean of log y, and its sd both as the sd of eta and as the noise."""
        logs = response.after(_in_logs).summary()
        centre, net = logs.net_of_offset(True)
        spread = max((logs.sd if response.centred else logs.rms)[-1], net)
        spread = spread if spread > 1e-12 else 1.0
        return centre, spread, spread

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        hint = (
            "Correct or remove those rows. A time too short to measure is left-censored at the "
            "first time that can be; for true zeros, use family='hurdle_lognormal'."
        )
        require(y > 0, y, index, f"The {self.name} response {name!r} must be above zero", hint)
