"""A censored or truncated response in the plain PyMC model.

``pm.Censored`` knows no intervals, and ``pm.Truncated`` no mixtures. So this is a ``CustomDist``,
made of the base's own log density and tails. Its draws are truncated, and not censored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.data.rows import LEAST, MOST, Rows
from bayesreg.model.families.base import BaseFamily, Values
from bayesreg.model.families.core import Bounds, PyMCForm
from bayesreg.model.families.quantiles import by_sides


def _ranges(family: BaseFamily, rows: Rows, least: Any, most: Any) -> Bounds:
    """Each row's [least, most] as a range (first, last], infinite where it cuts nothing off."""
    (low, high) = family.support(rows.known)
    ones = np.ones(len(rows))
    first, last = family.ends(least * ones, most * ones)
    return np.where(least > low, first, -np.inf), np.where(most < high, last, np.inf)


@dataclass(frozen=True, eq=False)
class _BoundedDistribution:
    """A censored or truncated version of the PyMC class ``kind``, called as such a class is.

    A row that is not ``exact`` is scored by the probability of its ``recorded`` range. Every row is
    conditioned on lying in the range that truncation ``kept``. Both are from `_ranges`.
    """

    base: Any  # A `Boundable` family.
    kind: Any
    exact: np.ndarray
    recorded: Bounds
    kept: Bounds

    def _log_masses(
        self, of: Callable[..., Any], ranges: Bounds, among: Any
    ) -> Iterator[tuple[Any, Any]]:
        """Yield (row indices, log probability of their ranges) as PyTensor graphs.

        The rows in the mask ``among`` are grouped by which ends of their ``ranges`` are finite.
        Each group has its own term, or an unused one could spoil the gradient. ``of(rows)`` gives
        the distribution's arguments in those rows.
        """
        import pytensor.tensor as pt

        for sides, mask in by_sides(*np.isfinite(ranges)).items():
            rows = np.flatnonzero(among & mask)
            if not (any(sides) and len(rows)):
                continue

            def tail(end: int, upper: bool, rows: np.ndarray = rows) -> Any:
                """The log of a tail at the first (0) or the last (1) end of these rows' ranges."""
                return self.base.symbolic_tail(self.kind, of(rows), ranges[end][rows], upper)

            if not all(sides):
                yield rows, tail(0, True) if sides[0] else tail(1, False)
                continue
            low = tail(0, False) < np.log(0.5)
            larger = pt.switch(low, tail(1, False), tail(0, True))
            yield rows, larger + pt.log1mexp(pt.switch(low, tail(0, False), tail(1, True)) - larger)

    def _custom_dist_options(self, arguments: Values) -> dict[str, Any]:
        """The keywords of ``pm.CustomDist``, given the distribution's arguments by name."""
        import pymc as pm
        import pytensor.tensor as pt

        def dist(*values: Any) -> Any:
            """The PyMC variable from which to draw: truncated, but not censored."""
            whole = self.kind.dist(**dict(zip([*arguments, "size"], values, strict=True)))
            ends = self.kept[0] + self.base.discrete, self.kept[1]
            lower, upper = (end if np.isfinite(end).any() else None for end in ends)
            if lower is None and upper is None:
                return whole
            return pm.Truncated.dist(whole, lower, upper, size=values[-1])

        def logp(y: Any, *values: Any) -> Any:
            """Each row's log density or censored log mass, less the log mass that is kept."""

            def of(rows: np.ndarray) -> dict[str, Any]:
                """The distribution's arguments in these rows."""
                own = (v.ravel()[0] if all(v.broadcastable) else v[rows] for v in values)
                return dict(zip(arguments, own, strict=True))

            total = pt.zeros(len(self.exact))
            if len(rows := np.flatnonzero(self.exact)):
                total = total[rows].set(pm.logp(self.kind.dist(**of(rows)), y[rows]))
            for rows, mass in self._log_masses(of, self.recorded, ~self.exact):
                total = total[rows].set(mass)
            for rows, mass in self._log_masses(of, self.kept, True):
                total = total[rows].inc(-mass)
            return total

        truncated = np.isfinite(self.kept).any()
        options = {"logp": logp, "class_name": "Truncated" if truncated else "Censored"}
        return options | ({} if truncated and "psi" in arguments else {"dist": dist})

    def __call__(self, name: str, *, observed: Any, dims: str, **arguments: Any) -> Any:
        """Add the observed variable to the current PyMC model."""
        import pymc as pm

        options = self._custom_dist_options(arguments)
        return pm.CustomDist(name, *arguments.values(), observed=observed, dims=dims, **options)

    def dist(self, **arguments: Any) -> Any:
        """The censored or truncated PyMC variable outside any model, like PyMC's own ``dist``."""
        import pymc as pm

        options = self._custom_dist_options(arguments)
        return pm.CustomDist.dist(*arguments.values(), size=len(self.exact), **options)


def observation(family: BaseFamily, values: Values, rows: Rows) -> PyMCForm:
    """A stand-in for a PyMC class, and its arguments, to score censored or truncated ``rows``."""
    base = family.untruncated
    y = rows.response
    (low, high) = family.support(rows.known)
    least = rows.known.get(LEAST, y)
    most = rows.known.get(MOST, y)
    recorded = _ranges(base, rows, np.maximum(least, low), np.minimum(most, high))
    kind, arguments = base.distribution(values)
    return _BoundedDistribution(
        base, kind, least == most, recorded, _ranges(base, rows, low, high)
    ), arguments
