"""What a family may ask of the training rows, to scale its priors and to check them as a whole."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayesreg.data.moments import Moments
from bayesreg.data.rows import Rows

type Change = Callable[[Rows], Rows]


class Table(Protocol):
    """The training rows, wherever they are."""

    @property
    def moments(self) -> Moments: ...
    @property
    def out_of_core(self) -> bool: ...
    def sample_rows(self) -> Rows: ...
    def reduce(self, label: str, each: Any, merge: Any) -> Any: ...


def _summarise(changes: tuple[Change, ...], rows: Rows) -> Moments | None:
    rows = rows.fixed().with_x(np.ones((len(rows), 1)))
    for change in changes:
        rows = change(rows)
    return Moments.of(rows) if len(rows) else None


def _merge(parts: list[Moments | None]) -> Moments | None:
    some = [part for part in parts if part is not None]
    return Moments.merge(some) if some else None


class Variation(NamedTuple):
    """How the response varies: its ``sd``, and the ``net`` mean and spread of y less any offset.

    These are about the mean if the formula is ``centred``, and come before any ``changes``.
    """

    table: Table
    centred: bool
    sd: float
    net: tuple[float, float]
    changes: tuple[Change, ...] = ()

    def after(self, change: Change) -> Variation:
        """With the rows changed, as by taking logs or leaving out the zeros."""
        return self._replace(changes=(*self.changes, change))

    def summary(self) -> Moments:
        """Of all rows; after any change it takes a pass, and has only a constant beside y."""
        if not self.changes:
            return self.table.moments
        return self.table.reduce("Scaling the priors", partial(_summarise, self.changes), _merge)
