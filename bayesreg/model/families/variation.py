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
    """The training rows, in memory or on Dask."""

    @property
    def moments(self) -> Moments:
        """The means, sds and ranges of the columns, of which the response is the last."""

    @property
    def out_of_core(self) -> bool:
        """Whether the rows are on Dask, so that `sample_rows` may be only some of them."""

    def sample_rows(self) -> Rows:
        """The rows, or a sample of them that fits in memory."""

    def reduce(self, label: str, each: Any, merge: Any) -> Any:
        """Map ``each`` over the blocks of rows, and ``merge`` the results; ``label`` names it."""


def _summarise(changes: tuple[Change, ...], rows: Rows) -> Moments | None:
    """Means and sds of one block's response, after each of the functions ``changes`` in turn.

    They come as `Moments`, or as None if no row is left.
    """
    rows = rows.fixed().with_x(np.ones((len(rows), 1)))
    for change in changes:
        rows = change(rows)
    return Moments.of(rows) if len(rows) else None


def _merge(parts: list[Moments | None]) -> Moments | None:
    """The moments of all blocks together; None if all are empty."""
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
        """A copy that will transform the rows by ``change``, such as logs, before summarising y."""
        return self._replace(changes=(*self.changes, change))

    def summary(self) -> Moments:
        """The means and sds of the training rows, after any transformations added by `after`.

        With transformations, that takes a pass over the data and covers the response alone.
        """
        if not self.changes:
            return self.table.moments
        return self.table.reduce("Scaling the priors", partial(_summarise, self.changes), _merge)
