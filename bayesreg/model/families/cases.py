"""A family whose rows fall into a few cases, each with a log density of its own.

A compiled loop works out both sides of every ``where``. Each case gets its own loop instead, so
that a row pays only for what it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from bayesreg.model.families import tracing
from bayesreg.model.families.autodiff import Paths
from bayesreg.model.families.base import BaseFamily, Values
from bayesreg.model.families.derivatives import Case, Links, exact_partials, traceable


@dataclass(frozen=True)
class ByCases(BaseFamily):
    """A family with a formula for each of a few kinds of row, such as zeros and the rest.

    With ``case`` set, it is the family of that kind of row alone, whose density can be traced.
    """

    case: Any = field(default=None, kw_only=True)

    def split(self, y: Any, values: Values) -> list[Case]:
        """(family, row mask) pairs, one for each kind of row with its own density formula."""
        raise NotImplementedError

    def of_case(self, y: Any, values: Values) -> Any:
        """The log density of y by the formula for one kind of row, such as zeros alone."""
        raise NotImplementedError

    def cases(self, y: Any, values: Values) -> list[Case]:
        """(family, row mask) pairs for the kinds of row, such as zeros, that occur in y."""
        return [(family, rows) for family, rows in self.split(y, values) if np.any(rows)]

    def _by_case(
        self, y: Any, values: Values, count: int, work: Callable[..., Sequence[Any]]
    ) -> list[np.ndarray]:
        """Call ``work(family, y, values)`` on each kind of row, and reassemble the results.

        ``work`` returns ``count`` arrays for its rows, and this returns as many for all rows.
        """
        shape = np.broadcast_shapes(np.shape(y), *map(np.shape, values.values()))
        results = [np.zeros(shape) for _ in range(count)]
        cases = self.cases(y, values)
        for family, rows in cases:
            at: Any = ...
            own = {"": y, **values}
            if len(cases) > 1 and len(shape) == 2 and np.shape(rows) == (shape[0], 1):
                at = np.flatnonzero(rows)
                own = {k: v[at] if np.ndim(v) == 2 and len(v) > 1 else v for k, v in own.items()}
            elif len(cases) > 1:
                at = np.nonzero(np.broadcast_to(rows, shape))
                own = {
                    k: np.broadcast_to(v, shape)[at] if np.ndim(v) else v for k, v in own.items()
                }
            for result, part in zip(results, work(family, own.pop(""), own), strict=True):
                if not tracing.equals(part, 0):
                    result[at] = part
        return results

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The log density of y, with each kind of row evaluated by its own formula."""
        if self.case is not None:
            return self.of_case(y, values)
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._by_case(y, values, 1, lambda family, *own: [family.logpdf(*own)])[0]

    def linked_partials(
        self, y: Any, values: Values, wanted: Paths, scales: Links = ()
    ) -> list[Any]:
        """The ``wanted`` derivatives of the log density, each kind of row by its own formula.

        The parameters that ``scales`` lists are given, and differentiated, on their link's scale.
        """
        if self.case is not None or not traceable(self):
            return super().linked_partials(y, values, wanted, scales)
        return self._by_case(
            y, values, len(wanted), partial(exact_partials, wanted=wanted, scales=scales)
        )
