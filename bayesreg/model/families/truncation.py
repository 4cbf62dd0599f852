"""Truncation: a row outside its bounds would not be in the table at all."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import DataWarning, EstimateWarning, warn
from bayesreg.data.rows import HIGH, LEAST, LOW, MOST
from bayesreg.data.table import require
from bayesreg.model.families import inversion, symbolic, tails
from bayesreg.model.families.base import ETA, BaseFamily, Events, Values, cells
from bayesreg.model.families.core import Bounds
from bayesreg.model.families.derivatives import Case
from bayesreg.model.families.integrals import MassAndMean
from bayesreg.model.families.quantiles import by_sides
from bayesreg.model.families.variation import Table
from bayesreg.model.families.wrapper import Wrapper

_TRIES = 9
# A ratio of two probabilities whose logs are below this is lost to rounding, and can come out as 1
# however far the response is from the bound. With this floor under the divisor it falls instead.
_LEAST_LOG_TOTAL = -1e10


@dataclass(frozen=True)
class Truncated(Wrapper):
    """The base, given ``low`` <= y <= ``high``. A bound of None is known for each row.

    A case says which of the two bounds cut anything off.
    """

    low: float | None = field(default=-np.inf, kw_only=True)
    high: float | None = field(default=np.inf, kw_only=True)

    unchanged = ("prior_scale", "atoms")

    def overrides(self) -> dict[str, Any]:
        """The attributes that truncation changes: its flag, and that mu is no longer the mean."""
        return {"mu_is_mean": False, "truncated": True}

    @property
    def untruncated(self) -> BaseFamily:
        """The wrapped family, without the truncation."""
        return self.base

    def _bounds(self, values: Values) -> Bounds:
        """The lower and the upper bound: each a number, or every row's own."""
        low = values[LOW] if self.low is None else self.low
        return low, values[HIGH] if self.high is None else self.high

    def _keeps(self, y: Any, values: Values) -> np.ndarray:
        """A mask of the values of y that lie within the bounds."""
        low, high = self._bounds(values)
        return (y >= low) & (y <= high)

    def _ends(self, values: Values) -> Bounds:
        """The bounds as a half-open range: the rows that are kept have first < y <= last."""
        return self.base.ends(*self._bounds(values))

    def support(self, values: Values) -> Bounds:
        """The least and the greatest possible y: the base's support, cut to the bounds."""
        (low, high) = self._bounds(values)
        (least, most) = self.base.support(values)
        if self.discrete:
            low = np.ceil(low)
            high = np.floor(high)
        return np.maximum(low, least), np.minimum(high, most)

    def split(self, y: Any, values: Values) -> list[Case]:
        """(family, row mask) pairs for rows truncated below, above, on both sides or neither."""
        (low, high) = self.support(values)
        (least, most) = self.base.support(values)
        return self.crossed_cases(by_sides(low > least, high < most), y, values)

    def _log_mass_kept(self, values: Values) -> Any:
        """The log probability, under the base, that y lies within the bounds."""
        return self.base.log_mass(*self._ends(values), values, self.case)

    def of_case(self, y: Any, values: Values) -> Any:
        """The base's log density of y, less the log probability of lying within the bounds."""
        return self.base.logpdf(y, values) - np.maximum(
            self._log_mass_kept(values), _LEAST_LOG_TOTAL
        )

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The truncated log density of y, which is -inf outside the bounds."""
        density = super().logpdf(y, values)
        if self.case is not None:
            return density
        return np.where(self._keeps(y, values) & (density < np.inf), density, -np.inf)

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), given that Y is within the bounds."""
        first, last = self._ends(values)
        ends = (y, last) if upper else (first, y)
        sides = self.case and ((True, self.case[1]) if upper else (self.case[0], True))
        total = self._log_mass_kept(values)
        total = np.maximum(total, _LEAST_LOG_TOTAL) if upper else total
        return self.base.log_mass(*ends, values, sides) - total

    def check_known(self, known: Values, index: pd.Index) -> None:
        """Raise if some row's truncation bounds leave no possible value between them."""
        if (self.low is None and LOW not in known) or (self.high is None and HIGH not in known):
            return
        low, high = self.support({"trials": np.inf, **known})
        ok = np.broadcast_to(low <= high if self.discrete else low < high, len(index))
        claim = f"The bounds of truncated= must leave some {self.name} values between them"
        hint = "Give truncated=(low, high), with low below high, and None for an open end."
        require(ok, np.broadcast_to(self._bounds(known)[0], len(index)), index, claim, hint)

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        """Raise if a response is invalid for the base family, or lies outside its bounds."""
        self.base.check(y, known, index, name)
        claim = f"The response {name!r} must be within its truncation"
        hint = (
            "Truncation means that such rows cannot be in the table: correct the bounds, or "
            "remove the rows. If a value beyond a bound is recorded as that bound, use censored=."
        )
        require(self._keeps(y, known), y, index, claim, hint)

    def check_table(self, table: Table, name: str) -> None:
        """Warn if many rows lie exactly at a bound, which suggests censoring."""
        self.base.check_table(table, name)
        rows = table.sample_rows()
        y = rows.response
        exact = rows.known.get(LEAST, 0.0) == rows.known.get(MOST, 0.0)
        values, inverse = np.unique(y, return_inverse=True)
        counts = np.bincount(inverse, rows.counts * exact)
        for at, bound in ((0, self.low), (-1, self.high)):
            heaped = counts[at] > max(5 * np.quantile(counts, 0.9), 0.03 * counts.sum(), 5)
            if values[at] == bound and heaped and not self.atoms(values)[at]:
                warn(
                    f"{counts[at] / rows.counts.sum():.0%} of {name!r} is exactly at the bound "
                    f"{bound:g}, which truncation cannot explain. If values beyond it were "
                    f"recorded as {bound:g}, use censored= instead.",
                    DataWarning,
                )

    def events_of(self, values: Values) -> Events:
        """For each parameter that governs one outcome: (that y, its log odds after truncation)."""
        events = {}
        for name, (y, _) in self.base.events_of(values).items():
            log_chance = self.logpdf(np.full((1, 1), y), values)
            events[name] = y, log_chance - tails.log1mexp(log_chance)
        return events

    observation = symbolic.observation

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        """The truncated quantile whose log CDF is ``lower`` and whose log survival is ``upper``."""
        y = inversion.within(self.base, *self._ends(values), lower, upper, values)
        return np.clip(y, *self.support(values))

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random responses within the bounds: directly for positive counts, else by rejection."""
        if (self.low, self.high) == (1, np.inf):
            direct = self.base.simulate_positive(rng, values)
            if direct is not None:
                return direct
        return self._by_rejection(rng, values, _TRIES)

    def _by_rejection(self, rng: np.random.Generator, values: Values, tries: int) -> np.ndarray:
        """Draws by rejection, and by inverting the distribution function after so many tries."""
        if not tries:
            u = rng.random(len(values[ETA]))
            return self.invert(np.log1p(-u), np.log(u), values)
        y = np.array(self.base.simulate(rng, values))
        (low, high) = self._bounds(values)
        if (outside := (y < low) | (y > high)).any():
            y[outside] = self._by_rejection(rng, cells(values, outside), tries - 1)
        return y

    def expectation(self, values: Values) -> np.ndarray:
        """E[y] within the bounds, per trial if any; NaN, with a warning, if there is no mean."""
        base = self.base
        trials = np.maximum(values.get("trials", 1.0), 1.0)
        (low, high) = self.support(values)
        (least, most) = base.support(values)
        with np.errstate(all="ignore"):
            total = self._log_mass_kept(values)
            (first, last) = self._ends(values)
            gained, lost = (
                np.where(cuts, base.tail_deviation(end, values, total), 0.0)
                if np.any(cuts)
                else 0.0
                for end, cuts in ((first, low > least), (last, high < most))
            )
            mean = np.clip(base.expectation(values) * trials + gained - lost, low, high) / trials
        # A Student-t's formula turns negative where an open tail is too heavy for a mean.
        if np.any(heavy := ((gained < 0) & np.isinf(high)) | ((lost < 0) & np.isinf(low))):
            warn(
                f"Under some draws the tails of the truncated {self.name} response are too heavy "
                f"for a mean, so what rests on it is NaN. Use predict(kind='median').",
                EstimateWarning,
            )
        return np.where(heavy, np.nan, mean)


def mass_and_mean(
    base: Any, convert: Callable[..., Any], low: Any, high: Any, *params: Any
) -> MassAndMean:
    """P(``low`` < Y <= ``high``) under the family ``base``, and E[Y] given that.

    ``convert`` maps ``params``, those of the same distribution in PyTensor, to eta and any other.
    """
    values = dict(zip((ETA, *base.parameters), convert(*params), strict=True))
    values |= {LOW: np.floor(low) + 1 if base.discrete else low, HIGH: high}
    mean = Truncated.of(base, low=None, high=None).expectation(values)
    return np.exp(base.log_mass(low, high, values)), mean
