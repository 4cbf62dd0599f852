"""ArviZ's cross-validation results, with a Monte Carlo error, their units and frequency weights."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDData, ELPDDataLOO, ELPDDataLOOKFold

from bayesreg.base.errors import BayesRegError

_MOST_UNITS = 10**7


class Repeats(NamedTuple):
    """The scores of weighted rows: ``repeats`` units of the row at ``row`` each got ``elpd``."""

    row: np.ndarray
    repeats: np.ndarray
    elpd: np.ndarray


@dataclass(kw_only=True, repr=False)
class _Result(ELPDData):
    mcse: float
    units: str
    df: float
    _repeats: Repeats | None = field(default=None)

    def _table(self) -> str:
        return (
            f"{super()._table()}\n\nMonte Carlo error of the elpd: {self.mcse:.2g}\n"
            f"Independent units of the SE: {self.units}"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Write weighted rows out as repeats.

        ``arviz.compare`` knows no weights, and adds up ``elpd_i`` of a deep copy.
        """
        clone = copy.copy(self)
        vars(clone).update(copy.deepcopy(vars(self), memo))
        if (units := self._repeats) is None:
            return clone
        if self.n_data_points > _MOST_UNITS:
            raise BayesRegError(
                f"ArviZ knows no weights, and these add up to {self.n_data_points:,}: more than "
                f"{_MOST_UNITS:,} rows cannot be written out. Use br.compare."
            )
        order = np.argsort(units.row, kind="stable")
        at = order.repeat(units.repeats[order].astype(np.int64))
        for name, value in vars(clone).items():
            if isinstance(value, xr.DataArray):
                setattr(clone, name, value.isel(obs=units.row[at]))
        clone.elpd_i, clone._repeats = clone.elpd_i.copy(data=units.elpd[at]), None
        return clone


@dataclass(kw_only=True, repr=False)
class Loo(_Result, ELPDDataLOO):
    """The result of `Fit.loo`; ``mcse`` is the Monte Carlo error of ``elpd``."""


@dataclass(kw_only=True, repr=False)
class KFold(_Result, ELPDDataLOOKFold):
    """The result of `Fit.kfold`; ``mcse`` is the Monte Carlo error of ``elpd``, given the folds."""
