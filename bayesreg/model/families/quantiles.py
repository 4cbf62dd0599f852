"""Tail probabilities on the log scale, and the quantiles that invert them."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.model.families import inversion
from bayesreg.model.families.core import ETA, Bounds, Values
from bayesreg.model.families.facts import Facts


def by_sides(below: Any, above: Any) -> dict[Any, Any]:
    """Split rows by which ends of their range are bounded, given a boolean array for each end.

    Returns a mask of rows for each of the four keys (bounded below, bounded above).
    """
    return {(a, b): (below == a) & (above == b) for b in (False, True) for a in (False, True)}


class TailsAndQuantiles(Facts):
    """Log tails and quantiles. The defaults follow from the distribution function."""

    def ends(self, least: Any, most: Any) -> Bounds:
        """The half-open range (first, last] that holds the same values of y as [least, most]."""
        return (np.ceil(least) - 1, np.floor(most)) if self.discrete else (least, most)

    def atoms(self, y: np.ndarray) -> np.ndarray:
        """A mask of the values of y that have a probability of their own, and not a density."""
        return np.full(len(y), self.discrete)

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, or else log P(Y <= y), for y inside the `support`."""
        return np.log((self.sf if upper else self.cdf)(y, values))

    def log_beyond(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, or else log P(Y <= y), for any y. It cannot be traced."""
        low, high = self.support(values)
        y = np.floor(y) if self.discrete else y
        under = np.isneginf(y) | (y < low)
        over = y >= high
        outside = under | over
        known = np.where(under == upper, 0.0, -np.inf)
        if np.all(outside):
            return known + np.zeros(np.shape(values[ETA]))
        with np.errstate(all="ignore"):
            if np.any(outside):
                y = np.where(outside, np.clip(0.0, low, high), y)
            tail = self.log_tail(y, values, upper)
        return np.where(outside, known, np.minimum(tail, 0.0))

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        """The quantile y at which log P(Y <= y) is ``lower`` and log P(Y > y) is ``upper``.

        Both are given because only the smaller tail keeps its digits.
        """
        return inversion.search(self, lower, upper, values)

    def quantile(self, u: np.ndarray, values: Values) -> np.ndarray | None:
        """Quantiles of y at the probabilities ``u``, one for each draw; None if they are costly."""
        return None
