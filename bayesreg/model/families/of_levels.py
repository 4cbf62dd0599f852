"""What the ordinal and the categorical share: y is a position among ``levels``."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesreg.base.errors import DataWarning, listing, warn
from bayesreg.data.rows import Rows
from bayesreg.model.families import domains
from bayesreg.model.families.base import ETA, BaseFamily, Values
from bayesreg.model.families.core import Bounds
from bayesreg.model.families.variation import Table


@dataclass(frozen=True)
class OfLevels(BaseFamily):
    """A family whose y is one of several ``levels``. It has `probabilities` for a mean."""

    levels: tuple[str, ...] = field(default=(), kw_only=True)

    statistics = ("shares",)
    domain = domains.LEVELS
    log_concave = True
    mu_is_mean = False
    dispersion = None
    modelled = ()

    def with_levels(self, levels: tuple[str, ...]) -> BaseFamily:
        """A copy of this family for a response with these ``levels``."""
        return replace(self, levels=levels)

    def probabilities(self, values: Values) -> np.ndarray:
        """The probability of each of the response's ``levels``, along a new first axis."""
        raise NotImplementedError

    def probability_slopes(self, values: Values) -> list[np.ndarray]:
        """For each linear predictor, the derivatives in it of the levels' `probabilities`."""
        raise NotImplementedError

    def probability_slope_along(self, values: Values, steps: list[Any]) -> Any:
        """The sum of the `probability_slopes`, each times the step in its linear predictor."""
        pairs = zip(self.probability_slopes(values), steps, strict=True)
        return sum(slope * step for slope, step in pairs)

    def separable(self) -> None:
        """None, since no simpler family can stand in for this one in a test of separation."""
        return None

    def support(self, values: Values) -> Bounds:
        """The least and the greatest code of a level: 0, and the number of levels less 1."""
        return 0.0, len(self.levels) - 1.0

    def check_table(self, table: Table, name: str) -> None:
        """Warn if some level occurs in no training row."""

        def count_levels(rows: Rows) -> np.ndarray:
            """The number of rows at each level."""
            return np.bincount(rows.response.astype(int), minlength=len(self.levels))

        if not (seen := count_levels(table.sample_rows())).all() and table.out_of_core:
            seen = table.reduce("Counting the levels", count_levels, sum)
        if not seen.all():
            warn(
                f"The response {name!r} is never {listing(np.array(self.levels)[seen == 0])} in "
                f"these rows. It stays a level, with a small probability whose size rests on the "
                f"priors. To leave it out, build the model with levels= that omits it.",
                DataWarning,
            )

    def _expected(self, weight: Any, values: Values) -> np.ndarray:
        """E[weight(Y)], where Y is the level's position."""
        return np.asarray(sum(weight(k) * p for k, p in enumerate(self.probabilities(values))))

    def expectation(self, values: Values) -> np.ndarray:
        """The expected position of y among the levels; it only orders rows in checks and plots."""
        return self._expected(float, values)

    def quantile(self, u: np.ndarray, values: Values) -> np.ndarray:
        """The position of the first level whose cumulative probability reaches ``u``."""
        return np.asarray(sum(u > p for p in self.probabilities(values)[:-1].cumsum(axis=0)), float)

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random levels, coded by position, in the shape of eta."""
        return self.quantile(rng.random(np.shape(values[ETA])), values)
