"""Zero-inflation and hurdles: a share ``zero`` of the rows is zero for a reason of its own.

Either way, a positive value has the density of the base times a weight, and zero has the rest.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, warn
from bayesreg.data.rows import LEAST, Rows
from bayesreg.data.table import require
from bayesreg.model.families import domains, tails
from bayesreg.model.families.base import ETA, BaseFamily, Events, Parameter, Values, Variation
from bayesreg.model.families.core import MeanAndVariance, PyMCForm
from bayesreg.model.families.derivatives import Case
from bayesreg.model.families.links import log_expit, log_odds
from bayesreg.model.families.scaling import PriorScale
from bayesreg.model.families.truncation import Truncated
from bayesreg.model.families.variation import Table
from bayesreg.model.families.wrapper import Wrapper

ZERO = Parameter("zero", lambda _: {"dist": "Beta", "alpha": 1, "beta": 1}, 0.3, "logit")


def _positive_rows(rows: Rows) -> Rows:
    """The rows whose response is above zero."""
    return rows.take(rows.response > 0)


class _Zeros(Wrapper):
    """A family with a probability ``zero`` of its own for y = 0: zero-inflated, or a hurdle.

    ``prefix`` starts its name, and that of its PyMC class.
    """

    prefix = ""

    def overrides(self) -> dict[str, Any]:
        """The attributes that extra zeros change, such as the name and the parameter ``zero``."""
        base = self.base
        return {
            "name": f"{self.prefix.lower()}_{base.name}",
            "equation": f"{self.prefix}(zero, {base.equation})",
            # Without a hurdle, the base alone may account for the zeros.
            "auxiliary": (ZERO._replace(levels_off=self.prefix != "Hurdle"), *base.auxiliary),
            "statistics": ("mean", "sd", "zeros", "q95", "max"),
            "mu_is_mean": False,
            "domain": domains.COUNTS if base.discrete else domains.POSITIVE,
        }

    def _log_weight(self, values: Values) -> Any:
        """The log of the factor that multiplies the base's density at a positive y."""
        return log_expit(-log_odds(values, "zero"))

    def _log_zero(self, values: Values) -> Any:
        """Log P(y = 0)."""
        return log_expit(log_odds(values, "zero"))

    def split(self, y: Any, values: Values) -> list[Case]:
        """(family, row mask) pairs for the zeros and the positive rows, whose formulas differ."""
        return self.crossed_cases({"zero": y == 0, "positive": y != 0}, y, values)

    def of_case(self, y: Any, values: Values) -> Any:
        """Log P(y = 0) for the zeros, or the base's weighted log density for positive rows."""
        if self.case == "zero":
            return self._log_zero(values)
        return self._log_weight(values) + self.base.logpdf(y, values)

    def prior_scale(self, response: Variation) -> PriorScale:
        """The (centre, sd, noise sd) of eta for default priors, from the positive rows alone."""
        return self.base.prior_scale(response.after(_positive_rows))

    def check_table(self, table: Table, name: str) -> None:
        """Raise if the response is zero in every row, and warn if it is zero in none."""
        if not table.moments.high[-1]:
            raise BayesRegError(
                f"The response {name!r} is zero in every row, so nothing is known of its positive "
                f"values. Check the column and the rows chosen; {self.name} needs both kinds."
            )
        # A left-censored row may be a zero.
        if table.moments.low[-1] > 0 and np.all(table.sample_rows().known.get(LEAST, 1.0) > 0):
            other = " with truncated=(1, None) if a zero cannot occur" if self.discrete else ""
            warn(
                f"The response {name!r} has no zeros, so its prior alone keeps the share 'zero' "
                f"from 0. Use family={self.base.name!r}{other}.",
                DataWarning,
            )

    def distribution(self, values: Values) -> PyMCForm:
        """PyMC's zero-inflated or hurdle class, and its keyword arguments, with psi = 1 - zero."""
        import pymc as pm

        kind, arguments = self.base.distribution(values)
        return getattr(pm, self.prefix + kind.__name__), {"psi": 1 - values["zero"], **arguments}

    def symbolic_tail(self, kind: Any, arguments: Values, y: np.ndarray, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), extra zeros included, in PyTensor."""
        import pymc as pm
        import pytensor.tensor as pt

        rest = dict(arguments)
        inner = getattr(pm, kind.__name__.removeprefix(self.prefix))
        tail = pt.log(rest.pop("psi"))
        above = partial(self.base.symbolic_tail, inner, rest, upper=True)
        if self.discrete:
            tail += above(y) - (above(0 * y) if self.positive else 0.0)
        else:
            tail += (y > 0) * above(np.where(y > 0, y, 1.0))
        return tail if upper else pt.log1mexp(tail)

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), extra zeros included."""
        weight = self._log_weight(values)
        positive = y > 0
        y = np.where(positive, y, 1.0)
        if upper:
            rest = self.base.log_tail(y, values, True)
            return weight + np.where(positive, rest, self._log_positive(values))
        some = (
            self.base.log_mass(0.0, y, values, (True, True))
            if self.discrete
            else self.base.log_tail(y, values, False)
        )
        zero = self._log_zero(values)
        return np.where(positive, np.logaddexp(zero, weight + some), zero)

    def _log_positive(self, values: Values) -> Any:
        """Log P(y > 0) under the base."""
        return self.base.log_tail(0.0, values, True) if self.discrete else 0.0

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        """The quantile whose log survival is ``upper``: 0 if within the mass at zero."""
        upper = upper - self._log_weight(values)
        zero = upper >= self._log_positive(values)
        upper = np.where(zero, np.log(0.5), upper)
        return np.where(zero, 0.0, self.base.invert(tails.log1mexp(upper), upper, values))

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random responses: 0 with probability ``zero``, and otherwise a draw from the base.

        Under a hurdle, that draw is kept above zero.
        """
        zero = rng.random(np.shape(values[ETA])) < values["zero"]
        return np.where(zero, 0.0, (self.positive or self.base).simulate(rng, values))

    def expectation(self, values: Values) -> np.ndarray:
        """E[y]: the base's mean, times the weight that its positive values have in the mixture."""
        return np.exp(self._log_weight(values)) * self.base.expectation(values)

    def moments(self, values: Values) -> MeanAndVariance:
        """The mean and the variance of y, for the mixture of zeros and the base."""
        (mean, variance) = self.base.moments(values)
        weight = np.exp(self._log_weight(values))
        return weight * mean, np.maximum(weight * (variance + (1 - weight) * mean**2), 0)

    def tail_deviation(self, y: Any, values: Values, log_unit: Any) -> np.ndarray:
        """E[(Y - E[Y]) 1(Y > y)] / exp(``log_unit``) with the extra zeros, for a truncated mean."""
        difference = self.base.expectation(values) - self.expectation(values)
        log_unit = log_unit - self._log_weight(values)
        beyond = np.exp(self.base.log_beyond(y, values, True) - log_unit)
        return self.base.tail_deviation(y, values, log_unit) + difference * beyond

    def events_of(self, values: Values) -> Events:
        """``{"zero": (0, log odds of y = 0)}``: the outcome that the parameter ``zero`` governs."""
        above = self._log_weight(values) + self._log_positive(values)
        return {"zero": (0.0, self._log_zero(values) - above)}


class ZeroInflated(_Zeros):
    """An extra zero with probability ``zero``, and otherwise a count, which may be zero too."""

    prefix = "ZeroInflated"
    unchanged = ("check", "support")

    def _log_zero(self, values: Values) -> Any:
        """Log P(y = 0), which adds the extra zeros and the count distribution's own."""
        own = self._log_weight(values) + self.base.logpdf(0.0, values)
        return np.logaddexp(super()._log_zero(values), own)


class Hurdle(_Zeros):
    """Zero with probability ``zero``, and otherwise the base, kept above zero."""

    prefix = "Hurdle"

    def _log_weight(self, values: Values) -> Any:
        """The log factor on the base's density at y > 0: log((1 - zero) / P(base > 0))."""
        return super()._log_weight(values) - self._log_positive(values)

    @property
    def positive(self) -> BaseFamily:
        """The family of the positive values: the base, truncated at 1 if it is a count."""
        return Truncated.of(self.base, low=1.0) if self.discrete else self.base

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        """Raise if a response is negative, or is positive but invalid for the base family."""
        claim = f"The {self.name} response {name!r} must be zero or above"
        require(y >= 0, y, index, claim, "Choose another family for negative values.")
        self.base.check(np.where(y == 0, 1.0, y), known, index, name)

    def atoms(self, y: np.ndarray) -> np.ndarray:
        """A mask of the values of y that are point masses: zeros, and every value of a count."""
        return self.base.atoms(y) | (y == 0)

    def expectation(self, values: Values) -> np.ndarray:
        """E[y]: (1 - zero) times the mean of the positive values."""
        if not self.discrete:
            return super().expectation(values)
        # The mean of a positive count tends to 1, as the ratio of two tiny numbers.
        return np.exp(self._log_weight(values) + values[ETA])
