"""What the families that wrap another have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg.model.families.base import BaseFamily, Values, Variation
from bayesreg.model.families.boundable import Boundable
from bayesreg.model.families.cases import ByCases
from bayesreg.model.families.derivatives import Case

_INHERITED = (
    *("name", "equation", "links", "auxiliary", "requires", "statistics", "domain"),
    *("most_events", "smooth", "mu_is_mean", "boundable", "quick_tails", "wider", "robust"),
    *("inflated", "rival", "hazard_power", "sharpening"),
)


@dataclass(frozen=True)
class Wrapper(ByCases, Boundable):
    """A family that changes another, its ``base``, by censoring, truncation or extra zeros."""

    base: Any = field(kw_only=True)  # A `Boundable` family.

    @classmethod
    def of(cls, base: BaseFamily, **own: Any) -> Self:
        """The wrapped version of ``base``; ``own`` are the wrapper's other fields."""
        return cls(base.link, base.known, base=base, **own)

    def __post_init__(self) -> None:
        """Copy the base's descriptive attributes, and apply the `overrides`."""
        vars(self).update(
            {name: getattr(self.base, name) for name in _INHERITED} | self.overrides()
        )

    def __getstate__(self) -> dict[str, Any]:
        """Only the fields: what it copies from the base holds lambdas, which cannot be pickled."""
        # What it inherits holds lambdas, which pickle cannot carry.
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def overrides(self) -> dict[str, Any]:
        """The attributes in which it differs from its base, with their values."""
        raise NotImplementedError

    def crossed_cases(self, own: Mapping[Any, Any], y: Any, values: Values) -> list[Case]:
        """Each pairing of one of its ``own`` cases with one of the base's, and the rows in both."""
        return [
            (replace(self, base=base, case=case), rows & within)
            for base, within in self.base.cases(y, values)
            for case, rows in own.items()
        ]

    @property
    def dispersion(self) -> str | None:
        return self.base.dispersion

    def with_other_links(self) -> list[BaseFamily]:
        return [replace(self, link=b.link, base=b) for b in self.base.with_other_links()]

    def prior_scale(self, response: Variation) -> tuple[float, float, float]:
        return self.base.prior_scale(response)

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        self.base.check(y, known, index, name)

    def support(self, values: Values) -> tuple[Any, Any]:
        return self.base.support(values)

    def atoms(self, y: np.ndarray) -> np.ndarray:
        return self.base.atoms(y)

    def separable(self) -> None:
        return None

    def information(self, values: Values) -> np.ndarray | None:
        return None
