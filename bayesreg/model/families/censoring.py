"""Censoring: a row is in the table, but its response is known only to lie in a range."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, warn
from bayesreg.data.rows import LEAST, MOST, Rows
from bayesreg.data.table import require
from bayesreg.model.families import censoring_mistakes, symbolic
from bayesreg.model.families.base import BaseFamily, Values, Variation
from bayesreg.model.families.derivatives import Case
from bayesreg.model.families.quantiles import by_sides
from bayesreg.model.families.scaling import PriorScale
from bayesreg.model.families.variation import Table
from bayesreg.model.families.wrapper import Wrapper

# The observed sd of a normal variable falls about as this power of the share left uncensored.
_SHRINKING = 0.75
# On the scale of a link the factor stops at the first. The log of a time that is watched from its
# origin has a measured sd, which rare events shrink far more. Under late entry a wider prior would
# only let the estimates slide along the ridge where the hazard's shape trades against its scale.
_WIDEST_IN_LOGS = 4.0
_WIDEST_OF_TIMES = 16.0


def _count_by_side(rows: Rows) -> np.ndarray:
    """The weighted counts of right-censored rows, of left-censored ones, and of all others."""
    right = np.isinf(rows.known[MOST])
    left = np.isinf(rows.known[LEAST])
    return np.array([right, left, ~right & ~left]) @ rows.counts


class Censored(Wrapper):
    """A family that scores a censored row by the probability of the range that it lies in.

    The known values `LEAST` and `MOST` give each row's range, and are equal in a row that was seen
    exactly. All but the density describes the uncensored response. A case says which of the two
    ends cut anything off.
    """

    # These describe the response before it was censored.
    unchanged = (
        "check_known",
        "support",
        "atoms",
        "log_tail",
        "invert",
        "quantile",
        "simulate",
        "expectation",
        "moments",
    )

    def overrides(self) -> dict[str, Any]:
        """The attributes that censoring changes: its flags, and the predictive-check statistics."""
        names = tuple(name for name in self.base.statistics if name != "skewness")
        return {
            "statistics": ("censored", *names),
            "censored": True,
            "truncated": self.base.truncated,
        }

    @property
    def uncensored(self) -> BaseFamily:
        """The wrapped family, which has no censoring but keeps any truncation."""
        return self.base

    @property
    def untruncated(self) -> BaseFamily:
        """The underlying family, without the censoring or any truncation."""
        return self.base.untruncated

    def split(self, y: Any, values: Values) -> list[Case]:
        """(family, row mask) pairs for the exact rows, and left-, right- and interval-censored."""
        if LEAST not in values:
            return self.base.cases(y, values)
        least = values[LEAST]
        most = values[MOST]
        (low, high) = self.support(values)
        exact = least == most
        own = {sides: ~exact & rows for sides, rows in by_sides(least > low, most < high).items()}
        plain = [(family, exact & rows) for family, rows in self.base.cases(y, values)]
        return plain + self.crossed_cases(own, y, values)

    def of_case(self, y: Any, values: Values) -> Any:
        """The log-likelihood of censored rows: the log probability of each one's range."""
        return self.base.log_mass(*self.ends(values[LEAST], values[MOST]), values, self.case)

    def _move_off_zero(self, rows: Rows) -> Rows:
        """The rows, with y at half the upper end wherever an interval starts at or near zero.

        The log of such a start would say nothing of the scale of y.
        """
        y = rows.response
        most = rows.known[MOST]
        edge = (y <= np.maximum(self.support(rows.known)[0], most / 1000)) & np.isfinite(most)
        return replace(rows, y=np.where(edge, most / 2, y))

    def prior_scale(self, response: Variation) -> PriorScale:
        """The base's prior scale, with the sd widened because censoring hides some variation."""
        right, left, closed = response.table.reduce("Counting censored rows", _count_by_side, sum)
        response = response.after(self._move_off_zero) if self.multiplicative else response
        centre, spread, noise = self.base.prior_scale(response)
        share = max(closed + 2 * min(left, right), 1) / (right + left + closed)
        wider = min(share, 1.0) ** -_SHRINKING
        if not self.additive:
            from_origin = self.accelerated and not self.truncated
            wider = min(wider, _WIDEST_OF_TIMES if from_origin else _WIDEST_IN_LOGS)
        return centre, spread * wider, noise

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        """Raise if a response is invalid, or its censoring range lies outside the support."""
        (low, high) = self.support(known)
        least = known[LEAST]
        most = known[MOST]
        # An interval may start at the edge of the support, as (0, 3] does for a time.
        edge = (least == low) & (most > low) & np.isfinite(most) & (not self.discrete)
        self.base.check(np.where(edge, (y + np.minimum(most, high)) / 2, y), known, index, name)
        empty = (least < most) & ((most <= low) | (least >= high)) & ~self.atoms(y)
        claim = f"The range of a censored response {name!r} must be partly within its truncation"
        require(~empty, y, index, claim, "Correct the bounds, or the direction of the censoring.")

    def check_table(self, table: Table, name: str) -> None:
        """Raise if every row is censored on one side, or if the censoring seems mislabelled."""
        self.base.check_table(table, name)
        right, left, closed = _count_by_side(rows := table.sample_rows())
        if not closed and table.out_of_core:
            right, left, closed = table.reduce("Counting censored rows", _count_by_side, sum)
        if not closed and not (right and left):
            side, way = ("right", "large") if right else ("left", "small")
            raise BayesRegError(
                f"Every row of {name!r} is {side}-censored, so the data cannot tell how {way} it "
                f"is. True in censored= means that the event was not seen; if the column marks "
                f"the events, pass its negation. Otherwise, more follow-up is needed."
            )
        if not closed and table.moments.low[-1] == table.moments.high[-1]:
            warn(
                f"Every row of {name!r} is censored at the same value, so the priors alone set "
                f"its scale. Model which side it lies on with br.logistic.",
                DataWarning,
            )
        censoring_mistakes.check(self, rows, name)

    observation = symbolic.observation
