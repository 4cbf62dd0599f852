"""What the families that wrap another have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayesreg.model.families.base import BaseFamily, Values
from bayesreg.model.families.boundable import Boundable
from bayesreg.model.families.cases import ByCases
from bayesreg.model.families.derivatives import Case

_INHERITED = (
    "name",
    "equation",
    "links",
    "auxiliary",
    "requires",
    "statistics",
    "domain",
    "most_events",
    "smooth",
    "mu_is_mean",
    "sharpening",
)


@dataclass(frozen=True)
class Wrapper(ByCases, Boundable):
    """A family that changes another, its ``base``, by censoring, truncation or extra zeros."""

    base: Any = field(kw_only=True)  # A `Boundable` family.

    unchanged = ()  # type: tuple[str, ...]  # the methods that are the base's own

    @classmethod
    def of(cls, base: BaseFamily, **own: Any) -> Self:
        """Wrap the family ``base`` in this class; ``own`` are further fields, such as bounds."""
        return cls(base.link, base.known, base=base, **own)

    def __post_init__(self) -> None:
        """Copy the base's descriptive attributes and `unchanged` methods; apply the `overrides`."""
        names = (*_INHERITED, *self.unchanged)
        vars(self).update({name: getattr(self.base, name) for name in names}, **self.overrides())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the fields: what it copies from the base holds lambdas."""
        return partial(
            type(self), **{each.name: vars(self)[each.name] for each in fields(self)}
        ), ()

    def overrides(self) -> dict[str, Any]:
        """The attributes in which it differs from its base, with their values."""
        raise NotImplementedError

    def crossed_cases(self, own: Mapping[Any, Any], y: Any, values: Values) -> list[Case]:
        """(family, row mask) pairs for each combination of its kinds of row and the base's.

        ``own`` maps each of the wrapper's kinds, such as "zero" or "positive", to a mask of rows.
        """
        return [
            (replace(self, base=base, case=case), rows & within)
            for base, within in self.base.cases(y, values)
            for case, rows in own.items()
        ]

    @property
    def dispersion(self) -> str | None:
        """The name of the wrapped family's parameter for the spread of y, if it has one."""
        return self.base.dispersion

    def information(self, values: Values) -> np.ndarray | None:
        """None: censoring, truncation or extra zeros leave no formula for Fisher information."""
        return None
