"""The class from which every family derives: the core, and a default for each optional part.

======================  ====================================================================
`core`                  Parameters, links, density, distribution function, mean and draws
`derivatives`           Derivatives of the log density, and the Fisher information
`quantiles`             Log tails and quantiles
`scaling`               The scale of the default priors, and starting values
`facts`                 What fast paths and checks may rely on
======================  ====================================================================

Only some families are `boundable.Boundable`, for censoring and truncation, or `of_levels.OfLevels`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.rows import Rows
from bayesreg.model.families.core import ETA, Parameter, PyMCForm, Values
from bayesreg.model.families.derivatives import Derivatives as Derivatives
from bayesreg.model.families.derivatives import Differentiable
from bayesreg.model.families.derivatives import unlinked as unlinked
from bayesreg.model.families.quantiles import TailsAndQuantiles
from bayesreg.model.families.scaling import Scaling
from bayesreg.model.families.variation import Table
from bayesreg.model.families.variation import Variation as Variation

# For each parameter that sets the chance of one value of y: that y, and its log odds.
type Events = dict[str, tuple[float, Any]]

SIGMA = Parameter("sigma", lambda sd: {"dist": "Exponential", "lam": 1 / sd}, in_units=True)
SHAPE = Parameter("alpha", lambda _: {"dist": "LogNormal", "mu": 2, "sigma": 4}, centre=2, width=4)


class BaseFamily(Differentiable, TailsAndQuantiles, Scaling):
    """A family. The members here are those that censoring, truncation, zeros or levels change."""

    censored = truncated = False
    levels = ()  # type: tuple[str, ...]  # the labels among which y is a position
    cuts = ()  # type: tuple[str, ...]  # the names of the cutpoints between ordered levels

    @property
    def by_level(self) -> dict[str, str]:
        """For a categorical response, the level that each linear predictor is for; else {}."""
        return {}

    @property
    def uncensored(self) -> BaseFamily:
        """The same family without any censoring; truncation is kept."""
        return self

    @property
    def untruncated(self) -> BaseFamily:
        """The same family without any censoring or truncation."""
        return self

    @property
    def positive(self) -> BaseFamily | None:
        """The family of the positive values, under a hurdle; None for any other family."""
        return None

    def with_levels(self, levels: tuple[str, ...]) -> BaseFamily:
        """The same ordinal or categorical family, for a response with these levels."""
        raise NotImplementedError

    def check_known(self, known: Values, index: pd.Index) -> None:
        """Raise if the known quantities of some row, such as its bounds, leave y no support."""

    def check_table(self, table: Table, name: str) -> None:
        """Raise or warn if the training data cannot inform some parameter; by default, pass."""

    def separable(self) -> BaseFamily | None:
        """A log-concave family whose data are separated exactly when this one's are, or None.

        Data are separated if some predictors tell the outcomes apart perfectly, so that the
        likelihood has no maximum.
        """
        return self if self.discrete and self.log_concave else None

    def observation(self, values: Values, rows: Rows) -> PyMCForm:
        """The PyMC class and arguments that score ``rows``, with any censoring or truncation."""
        return self.distribution(values)

    def events_of(self, values: Values) -> Events:
        """For each parameter that governs one outcome, such as a zero: (that y, its log odds).

        Empty here; zero-inflated, hurdle and categorical families have such parameters.
        """
        return {}


def take(values: Values, rows: Any) -> dict[str, Any]:
    """Select ``rows`` of each (rows, draws) array in the dict ``values``; keep the others."""
    return {name: v[rows] if np.ndim(v) == 2 else v for name, v in values.items()}


def cells(values: Values, mask: np.ndarray) -> Values:
    """The entries of each of ``values`` where a mask of rows by draws is true, as vectors."""
    return {name: np.broadcast_to(v, mask.shape)[mask] for name, v in values.items()}


def typical(values: Values) -> dict[str, Any]:
    """The median of each of ``values`` over the draws."""
    return {
        name: np.median(v, axis=1, keepdims=True) if np.ndim(v) == 2 else np.median(v)
        for name, v in values.items()
    }


def shifted(values: Values, change: Any) -> dict[str, Any]:
    """``values`` with ``change`` added to eta."""
    return {**values, ETA: values[ETA] + change}
