"""Predict for the population of groups, and not for each row's own."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.data.rows import MU, Columns, Rows
from bayesreg.model.families.base import Values
from bayesreg.model.spec import Spec
from bayesreg.posterior.prediction.group_integration import GroupIntegral, Spreads
from bayesreg.posterior.prediction.predictor import Predictor

# Entries of `values` that no family sees. No parameter can have these names.
_SPREADS, _SHARES = "(spreads)", "(shares)"
_STEP = 1e-4


class PopulationPredictor(Predictor):
    """Leaves the effects of some group terms out of every predictor.

    Terms are given by their positions in the model. Those that are ``zeroed`` are simply absent.
    `quantity` averages over the fitted distribution of those that are ``integrated``; it is that
    of ``parameter``.
    """

    def __init__(
        self,
        spec: Spec,
        theta: np.ndarray,
        seed: int,
        parameter: str | None,
        integrated: Collection[int] = (),
        zeroed: Collection[int] = (),
    ) -> None:
        super().__init__(spec, theta, seed)
        self.integrated, self._absent = frozenset(integrated), {*integrated, *zeroed}
        self._integral = GroupIntegral(spec, theta, parameter) if integrated else None

    def present(self, rows: Rows) -> Rows:
        """Without the terms that are left out."""
        return replace(rows, terms=tuple(c for c in rows.terms if c.term not in self._absent))

    def widens(self, rows: Rows) -> bool:
        """Whether these columns include those of an integrated term."""
        return any(columns.term in self.integrated for columns in rows.terms)

    def link(self, rows: Rows, parameter: str = MU) -> np.ndarray:
        """See `Predictor.link`."""
        return super().link(self.present(rows), parameter)

    def part(self, rows: Rows, parameter: str) -> np.ndarray:
        """See `Predictor.part`."""
        return super().part(self.present(rows), parameter)

    def _loadings(self, columns: Columns) -> list[np.ndarray]:
        """How far each of a level's independent standard normal effects moves the predictor."""
        z = columns.values
        z = z[:1] if (z == z[:1]).all() else z
        return [z @ column for column in self._factor(columns)[1].T]

    def covariance(self, rows: Rows, other: Rows, parameter: str) -> Any:
        """Of what the integrated terms add to a predictor through two sets of their columns."""
        theirs = {c.term: c for c in other.terms if c.parameter == parameter}
        shared = (c for c in rows.terms if c.term in self.integrated and c.term in theirs)
        pairs = (
            zip(self._loadings(c), self._loadings(theirs[c.term]), strict=True) for c in shared
        )
        return sum(one * two for pair in pairs for one, two in pair)

    def _spreads(self, rows: Rows) -> Spreads:
        names = dict.fromkeys(c.parameter for c in rows.terms if c.term in self.integrated)
        return {name: np.sqrt(self.covariance(rows, rows, name)) for name in names}

    def unknowns(self, rows: Rows) -> dict[str, Any]:
        """What `quantity` needs to know of the integrated terms, as entries of `values`.

        Rows that have weights are taken to be the shares of an average, labelled by position.
        """
        if not self.integrated:
            return {}
        shares = None if rows.weights is None else (rows.index.to_numpy(), rows.weights.max())
        return {_SPREADS: self._spreads(rows), _SHARES: shares}

    def values(self, rows: Rows) -> dict[str, np.ndarray]:
        """What the family receives, with the `unknowns`."""
        return super().values(self.present(rows)) | self.unknowns(rows)

    def quantity(self, values: Values, parameter: str | None = None) -> np.ndarray:
        """See `Predictor.quantity`."""
        own = {name: v for name, v in values.items() if name not in (_SPREADS, _SHARES)}
        if self._integral is None or not values[_SPREADS]:
            return super().quantity(own, parameter)
        with np.errstate(over="ignore"):
            return self._integral(own, values[_SPREADS], values[_SHARES])

    def derivatives(self, values: Values, name: str, second: bool) -> list[np.ndarray]:
        """The first derivative of an integrated `quantity` in a predictor, and maybe the second.

        The second is also twice its derivative in the variance that group effects add there.
        """
        assert self._integral is not None
        step = _STEP * self._integral.scale(values, name)
        if name == MU and self.family.additive and MU in values[_SPREADS]:
            step = _STEP * values[_SPREADS][MU].max(axis=0) if np.isscalar(step) else step
        above, below = (
            self.quantity(self._integral.shifted(values, name, s)) for s in (step, -step)
        )
        first = (above - below) / (2 * step)
        return [first, (above + below - 2 * self.quantity(values)) / step**2] if second else [first]

    def diverging(self, rows: Rows) -> str | None:
        """See `GroupIntegral.diverging`."""
        if self._integral is None or all(name == MU for name in self._spreads(rows.take([0]))):
            return None
        some = rows.take(slice(None, None, len(rows) // 50 + 1))
        return self._integral.diverging(super().values(self.present(some)), self._spreads(some))
