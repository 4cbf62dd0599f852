"""ArviZ's cross-validation results, with a Monte Carlo error, their units and frequency weights.

The elpd is the expected log predictive density: the sum over rows of each one's log density under
a fit that did not see it (Vehtari, Gelman and Gabry, 2017).
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from arviz_stats import ELPDData, ELPDDataLOO, ELPDDataLOOKFold

from bayesreg.base.errors import BayesRegError
from bayesreg.data.row_labels import obs_labels
from bayesreg.data.units import Units
from bayesreg.inference.posterior import Posterior
from bayesreg.model.units import describe

_MOST_REPEATS = 10**7


@dataclass(kw_only=True, repr=False)
class _CrossValidation(ELPDData):
    """ArviZ's result, with the Monte Carlo error of ``elpd`` and what its ``se`` rests on."""

    mcse: float
    units: str
    df: float
    # For weighted rows, (row, counts, elpd): so many repeats of that row each got that score.
    _weighted: tuple[np.ndarray, ...] | None

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        units: Units,
        row: np.ndarray,
        scores: np.ndarray,
        coords: dict[str, Any],
        **fields: Any,
    ) -> Self:
        """Build ArviZ's result from held-out log ``scores``: their total, and its standard error.

        ``row`` gives each score's training row, and ``units`` its weight and independent unit. Each
        array among the other ``fields`` gets the rows' labels, and any other ``coords``.
        """
        spec = posterior.spec
        se, df = units.error(scores)
        coords = {"obs": obs_labels(spec.training.index), **coords}
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                fields[name] = xr.DataArray(value, coords, "obs", name="y")
        return cls(
            elpd=float(units.weights @ scores),
            se=se,
            df=df,
            units=describe(spec.recipe, units),
            n_samples=len(posterior.flat),
            n_data_points=int(units.weights.sum()),
            scale="log",
            _weighted=(row, units.weights.copy(), scores)
            if (spec.training.counts != 1).any()
            else None,
            **fields,
        )

    @property
    def kind(self) -> str:
        """The name of the estimator, by which ``arviz.compare`` decides what it may compare.

        It would count each weighted row once, so the result of such rows refuses to give a name.
        """
        if self._weighted:
            raise BayesRegError(
                "These scores are of weighted rows, and ArviZ knows no weights: it would count "
                "each row once. Use br.compare, or give ArviZ result.as_repeats()."
            )
        return super().kind

    def as_repeats(self) -> Self:
        """Return a copy in which each row stands as often as its weight, for ``arviz.compare``."""
        result = copy.deepcopy(replace(self, _weighted=None))
        if not self._weighted:
            return result
        if self.n_data_points > _MOST_REPEATS:
            raise BayesRegError(
                f"ArviZ knows no weights, and these add up to {self.n_data_points:,}: more than "
                f"{_MOST_REPEATS:,} rows cannot be written out. Use br.compare."
            )
        row, counts, elpd = self._weighted
        order = np.argsort(row, kind="stable")
        at = order.repeat(counts[order].astype(np.int64))
        for name, value in vars(result).items():
            if isinstance(value, xr.DataArray):
                setattr(result, name, value.isel(obs=row[at]))
        result.elpd_i.values = elpd[at]  # A row's repeats may have been in different folds.
        return result

    def __str__(self) -> str:
        """ArviZ's summary table, then the Monte Carlo error and the independent units."""
        # ArviZ's table asks for the `kind`.
        table = ELPDData.__str__(replace(self, _weighted=None))
        return (
            f"{table.rstrip()}\n\nMonte Carlo error of the elpd: {self.mcse:.2g}\n"
            f"Independent units of the SE: {self.units}"
        )


@dataclass(kw_only=True, repr=False)
class Loo(_CrossValidation, ELPDDataLOO):
    """The result of `Fit.loo`; ``mcse`` is the Monte Carlo error of ``elpd``."""


@dataclass(kw_only=True, repr=False)
class KFold(_CrossValidation, ELPDDataLOOKFold):
    """The result of `Fit.kfold`; ``mcse`` is the Monte Carlo error of ``elpd``, given the folds."""
