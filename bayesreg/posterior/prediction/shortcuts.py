"""What predictions and effects ask of ``Posterior.shortcuts``, which some large fits have."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.model.families.base import Values

# Gives some arrays of rows by draws, from rows and their parameters.
type RowFunctions = Callable[[Rows, Values], Sequence[np.ndarray]]


class Shortcuts(Protocol):
    """Quicker ways to results that hold one number for each row and draw.

    Each result ends with a mask of the rows that it leaves to the full computation.
    """

    def summarise(self, rows: Rows, kind: str, prob: float, parameter: str | None) -> Any:
        """Each row's mean, sd and interval; and the mask."""

    def log_density(self, rows: Rows) -> Any:
        """Each row's log mean density; each draw's influence on their sum; and the mask."""

    def totals(self, rows: Rows, names: Sequence[str], functions: RowFunctions) -> Any:
        """Each draw's weighted sums over rows of functions of some parameters; and the mask."""

    def serves(self, rows: Rows, names: Sequence[str]) -> bool:
        """Whether any `totals` of these parameters can be had."""


def rows_where(rows: Rows, mask: np.ndarray) -> Rows:
    """The rows that a mask selects, which are not copied if that is all of them."""
    return rows if mask.all() else rows.take(mask)
