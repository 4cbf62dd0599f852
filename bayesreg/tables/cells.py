"""The cells of a table, and their digits."""

from __future__ import annotations

import math
from typing import NamedTuple, SupportsFloat

from scipy import special

from bayesreg.numerics.rounding import decimals_for, written

# What a cell or a heading says, and its interval in brackets, which is empty if it has none.
type Texts = tuple[str, str]


class Estimate(NamedTuple):
    """A ``value`` with an interval of mass ``prob``. A ratio or an sd is ``positive``."""

    value: float
    lower: float
    upper: float
    prob: float
    positive: bool = False

    def _spread(self) -> float:
        """The sd of a normal distribution that has the interval's shorter side."""
        width = self.upper - self.lower
        side = min(self.value - self.lower, self.upper - self.value)
        # A long tail must not take the digits of the near end. It may put a mean past the far one.
        return (max(side, width / 200) if side > 0 else width / 20) / special.ndtri(
            (1 + self.prob) / 2
        )

    def decimals(self, digits: int) -> int | None:
        """The decimal places that show ``digits`` significant digits of its uncertainty."""
        return decimals_for(self._spread(), digits)

    def texts(self, digits: int) -> Texts:
        """The value, and the interval in brackets, rounded by the uncertainty."""
        numbers = self.value, self.lower, self.upper
        places = [self.decimals(digits)] * 3
        if self.positive and self.upper > 10 * self.lower:
            # Such an interval is read on the log scale, where its lower end is not nearly zero.
            places = [decimals_for(number, digits) for number in numbers]
        value, lower, upper = map(written, numbers, places)
        return value, f"({lower}, {upper})"


class Number(NamedTuple):
    """A number with no interval, and how it is written."""

    value: float
    text: str


type Cell = Estimate | Number | str


def probability(value: float) -> Number:
    """A share of the draws, which is never written as 0 or 1, since more draws might differ."""
    if math.isnan(value):
        return Number(value, "")
    if not 0.001 <= value <= 0.999:
        return Number(value, "< 0.001" if value < 0.5 else "> 0.999")
    return Number(value, f"{value:.{2 if 0.01 <= value <= 0.99 else 3}f}")


def count(value: SupportsFloat) -> Number:
    """A number of rows, events or levels."""
    return Number(float(value), f"{float(value):,.0f}")


def texts(cell: Cell, digits: int) -> Texts:
    """A cell's text, and that of its interval if it has one."""
    if isinstance(cell, Estimate):
        return cell.texts(digits)
    return cell.text if isinstance(cell, Number) else cell, ""
