"""Predict for the population of groups, and not for each row's own."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesreg.data.rows import MU, Rows
from bayesreg.model import predictors
from bayesreg.model.families.base import Values
from bayesreg.model.families.normal_integrals import ByPredictor
from bayesreg.model.spec import Spec
from bayesreg.posterior.prediction.predictor import Predictor, parameters_behind

# The entry of `values` that no family sees. No parameter can have this name.
_EFFECTS = "(effects)"


class PopulationPredictor(Predictor):
    """A `Predictor` without the fitted effects of some group terms.

    Terms are given by their positions in the model. Those that are ``zeroed`` are simply absent.
    `quantity` averages over the fitted distribution of those that are ``integrated``. Where rows
    are averaged, ``ranks`` has the position of each among those of its own average.
    """

    def __init__(
        self,
        spec: Spec,
        theta: np.ndarray,
        seed: int,
        parameter: str | None,
        integrated: Collection[int] = (),
        zeroed: Collection[int] = (),
        ranks: np.ndarray | None = None,
    ) -> None:
        """Record which random-effect terms to integrate out, and which to set to zero."""
        super().__init__(spec, theta, seed, parameter)
        self._ranks = ranks
        self._absent = {*integrated, *zeroed}
        mean = self.mean_function
        terms = spec.recipe.terms
        is_mu = mean.sole_parameter(parameter) == MU
        # What is predicted may be a sum of terms, in which group effects average to zero.
        self.is_linear = spec.layout.additive and is_mu and mean.link_of[MU] == "identity"
        behind = () if self.is_linear else parameters_behind(spec, parameter)
        self._integrated = {k for k in integrated if terms[k].parameter in behind}

    def present(self, rows: Rows) -> Rows:
        """The encoded ``rows`` without the random effects that are zeroed or integrated out."""
        if not self._absent:
            return rows
        return replace(rows, terms=tuple(c for c in rows.terms if c.term not in self._absent))

    def integrates(self, rows: Rows) -> bool:
        """Whether the encoded ``rows`` include a random-effect term that is integrated out."""
        return any(columns.term in self._integrated for columns in rows.terms)

    def part(self, rows: Rows, parameter: str) -> np.ndarray:
        """What some of an additive model's columns add to a parameter's linear predictor."""
        return predictors.part(
            self.layout, self.present(rows), self._gathered, parameter, self._new_level
        )

    def _integrated_sds(self, rows: Rows) -> ByPredictor:
        """The sd that the integrated random effects add to each linear predictor, by parameter.

        Each is rows by draws, or has one row if all rows agree.
        """
        return self.effect_sds(
            columns.take([0]) if (columns.values == columns.values[0]).all() else columns
            for columns in rows.groups
            if columns.term in self._integrated
        )

    def values(self, rows: Rows, shifts: ByPredictor | None = None) -> dict[str, Any]:
        """The response distribution's parameters, without the zeroed or integrated random effects.

        An extra entry holds the sds of the integrated ones, which `quantity` averages over.
        """
        values: dict[str, Any] = super().values(self.present(rows), shifts)
        if sds := self._integrated_sds(rows):
            values[_EFFECTS] = rows, sds
        return values

    def quantity(self, values: Values) -> np.ndarray:
        """The predicted mean or parameter, as rows by draws, with random effects integrated out.

        With ``ranks``, the rows' weights are their shares of an average, and their labels are
        positions in ``ranks``.
        """
        own = dict(values)
        if _EFFECTS not in own:
            return super().quantity(own)
        rows, sds = own.pop(_EFFECTS)
        shares = None if self._ranks is None else (self._ranks[rows.index], rows.counts.max())
        shifted = partial(super().values, self.present(rows))
        return self.quantity_over_effects(own, shifted, sds, shares)

    def predict(self, rows: Rows) -> np.ndarray:
        """The mean or parameter of ``rows``, by draws, with random effects integrated out."""
        return self.quantity(self.values(rows))

    def derivatives(self, rows: Rows, values: Values) -> list[np.ndarray]:
        """The prediction's derivative in each linear predictor, as a list of rows by draws."""
        mean = self.mean_function
        names = rows.parameters
        if _EFFECTS in values:
            return [mean.central_difference(self.quantity, values, name) for name in names]
        return self.response.mean_derivatives(mean, values, names, self.parameter)

    def derivative_along(self, rows: Rows, values: Values, change: Rows) -> Any:
        """The prediction's derivative in a column of the table, by the chain rule.

        ``change`` holds the design columns' derivatives in that column.
        """
        steps = {name: self.part(change, name) for name in rows.parameters}
        if _EFFECTS in values:
            pairs = zip(self.derivatives(rows, values), steps.values(), strict=True)
            return sum(derivative * step for derivative, step in pairs)
        mean = self.mean_function
        return self.response.mean_derivative_along(mean, values, steps, self.parameter)

    def diverging(self, rows: Rows) -> str | None:
        """The parameter, if any, whose random effects make the population mean of y infinite."""
        some = rows.take(slice(None, None, len(rows) // 50 + 1))
        if self.parameter or (sds := self._integrated_sds(some)).keys() <= {MU}:
            return None
        values = super().values(self.present(some))
        return self.response.mean_diverges_in(self.mean_function, values, sds)
