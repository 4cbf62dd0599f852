"""What a table records of each response: its value, or the range in which it lies."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesreg.data.rows import HIGH, LEAST, LOW, MOST, Rows
from bayesreg.model.families.base import BaseFamily
from bayesreg.model.families.core import Bounds


class RecordedResponses(NamedTuple):
    """Responses ``y`` as a table would hold them, each between its ``least`` and its ``most``.

    The three are equal for a response that was seen exactly. The last axis is that of the rows.
    """

    y: np.ndarray
    least: np.ndarray
    most: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> RecordedResponses:
        """The observed responses of some rows."""
        y = rows.response
        return cls(y, rows.known.get(LEAST, y), rows.known.get(MOST, y))

    @property
    def censored(self) -> np.ndarray:
        """A mask of the responses that are known only by their range."""
        return self.least < self.most

    def ends(self, family: BaseFamily) -> Bounds:
        """The half-open range (first, last) of each response, such that first < y <= last."""
        first, last = family.ends(self.least, self.most)
        return np.where(first == last, np.nextafter(first, -np.inf), first), last


def truncation(family: BaseFamily, rows: Rows) -> Bounds:
    """Each row's truncation bounds (entry, exit): it is in the table only if entry < y <= exit.

    A bound is infinite where the row has none.
    """
    unbounded = np.full(len(rows), np.inf)
    low = rows.known.get(LOW, -unbounded)
    high = rows.known.get(HIGH, unbounded)
    low = np.where(low > family.untruncated.support(rows.known)[0], low, -np.inf)
    return family.ends(low, high)
