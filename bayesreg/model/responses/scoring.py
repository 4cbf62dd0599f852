"""How predictions of each kind of response are scored, checked and compared.

Each kind says which metrics, R2, predictive-check statistics and residuals apply to it, and which
other responses its log scores can be compared with.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from bayesreg.base.errors import (
    BayesRegError,
    DataWarning,
    EstimateWarning,
    check_choice,
    listing,
    warn,
)
from bayesreg.data.rows import Rows
from bayesreg.data.units import StandardError, Units
from bayesreg.model.families import domains
from bayesreg.model.families.base import Values
from bayesreg.model.responses.base import Kind
from bayesreg.model.responses.records import RecordedResponses
from bayesreg.numerics.metrics import Metric

type Metrics = dict[str, Metric]
# A statistic of a predictive check: it maps `Replicates` to one number for each replicate.
type Statistic = Callable[[Any], np.ndarray]


class HeldOutPredictions(Protocol):
    """What a fit predicts for some held-out ``rows``, from which a response takes its metrics."""

    rows: Rows

    def parameter_draws(self, most: int | None = None) -> Iterator[Values]:
        """The family's parameters as rows by draws, a block of rows at a time."""

    def log_densities(self) -> np.ndarray:
        """The log predictive density of each row."""

    def numeric_metrics(self) -> Metrics:
        """The RMSE, the mean absolute error, the CRPS and the coverage of the interval."""


class RowPredictor(Protocol):
    """Maps rows to arrays of rows by draws."""

    def values(self, rows: Rows) -> Values:
        """The linear predictor and auxiliary parameters for ``rows``, by name, under each draw."""

    def forecast(self, rows: Rows) -> np.ndarray:
        """The mean of the response, for one trial if there are trials."""


class Number(Kind):
    """A real number."""

    # What the R2 is a share of.
    r2_variance = "the variance"

    def metrics(self, predictions: HeldOutPredictions) -> Metrics:
        """The held-out RMSE, mean absolute error, CRPS and interval coverage of a numeric y."""
        return predictions.numeric_metrics()

    def metric_error(self, influence: np.ndarray, rows: Rows, units: Units) -> StandardError:
        """The standard error of a held-out metric, from each row's ``influence`` on it.

        ``units`` holds the rows' weights, and any survey's clusters and strata.
        """
        return units.error(influence / units.weights.sum())

    def require_r2(self) -> None:
        """Do nothing, since R2 applies to any numeric response; one of several labels raises."""

    def r2_baseline_direction(self, means: np.ndarray) -> np.ndarray:
        """The direction in which the intercept moves the ``means`` of a model of no predictors.

        They are shifted under an identity link, and are taken to be scaled under any other.
        """
        return np.ones_like(means) if self.family.additive else means

    def ppc_statistics(
        self, name: Any, label: str, known: Mapping[str, Statistic]
    ) -> dict[str, Statistic]:
        """``{label: function}`` for the predictive-check statistic ``name``, or an error.

        ``known`` holds the valid statistics, such as the mean, by name.
        """
        check_choice("statistic", name, known)
        return {label: known[name]}

    def loo_residual_method[T](self, from_distribution: T, from_log_score: T) -> T:
        """Choose ``from_distribution``, the way to leave-one-out residuals that serves every y.

        ``from_log_score`` is quicker, but needs a response of two outcomes, where the probability
        of the observed one gives the whole distribution.
        """
        return from_distribution

    def point_predictions(
        self, predictor: RowPredictor, rows: Rows, weights: np.ndarray
    ) -> np.ndarray:
        """One predicted y for each row, with the draws weighted by ``weights`` (rows by draws).

        It is the mean, or for several labels the likeliest.
        """
        return (weights * predictor.forecast(rows)).sum(axis=-1) * rows.trials

    def comparable_summaries(self, other: Number, summaries: np.ndarray) -> np.ndarray:
        """Those ``summaries`` of y that must be equal if ``other`` models the same rows.

        They are the mean, sd, least and greatest value, as (4, 2): a column for each model.
        """
        # Of levels they are summaries of positions, which another order of the same ones changes.
        mine = self.family.levels
        theirs = other.family.levels
        return summaries[:0] if mine != theirs and set(mine) == set(theirs) else summaries

    def check_same_measure(self, other: Number, models: str, rows: Rows | None) -> None:
        """Refuse, or warn, if one response is scored by a probability and the other by a density.

        A density depends on the units of y, and a probability does not. ``models`` names the two
        in the message.
        """
        one = self.family
        two = other.family
        claim = f"{models} set a probability against a density ({one.name}, {two.name})"
        if one.discrete != two.discrete:
            (self if one.discrete else other).object_to_density(claim)
        elif rows is not None:
            y = rows.response
            if (odd := (one.atoms(y) != two.atoms(y)) & ~RecordedResponses.of(rows).censored).any():
                raise BayesRegError(
                    f"{claim} on the {odd.sum():,} rows where the response is "
                    f"{listing(np.unique(y[odd]), 3)}, so the units of y would pick the winner. "
                    f"Give both the same hurdle or censoring, or compare the CRPS from metrics()."
                )

    def object_to_density(self, claim: str) -> None:
        """Warn on comparing a count model with a continuous one; ``claim`` opens the message."""
        warn(
            f"{claim}. That is fair only if the density barely changes from one count to the "
            f"next, as for large counts. Otherwise compare the CRPS from metrics().",
            EstimateWarning,
        )

    def check_same_trials(
        self, other: Number, models: str, mine: Rows | None, theirs: Rows | None, same_source: bool
    ) -> None:
        """Refuse a comparison of events out of different trials. A label is one trial.

        Where either model's rows are not at hand, warn unless the trials have the ``same_source``.
        """
        if {self.family.domain, other.family.domain} - {domains.EVENTS, domains.BINARY}:
            return
        advice = "Events out of other trials are other observations; give both the same trials=."
        if mine is not None and theirs is not None:
            if np.any(mine.trials != theirs.trials):
                raise BayesRegError(f"{models} have different numbers of trials. {advice}")
        elif not same_source:
            warn(f"{models} take their trials from different places. {advice}", DataWarning)
