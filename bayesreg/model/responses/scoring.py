"""How predictions of each kind of response are scored, checked and compared.

Each kind says which metrics, R2, predictive-check statistics and residuals apply to it, and which
other responses its log scores can be compared with.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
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
from bayesreg.data.rows import HIGH, LOW, Rows
from bayesreg.data.units import StandardError, Units
from bayesreg.model.families import censoring
from bayesreg.model.families.base import BaseFamily, Values
from bayesreg.model.responses.base import Kind
from bayesreg.model.responses.records import RecordedResponses, truncation
from bayesreg.numerics.concordance import concordance_and_influence
from bayesreg.numerics.logs import logsumexp
from bayesreg.numerics.metrics import Metric, auc, weighted_mean

type Metrics = dict[str, Metric]
# A statistic of a predictive check: it maps `Replicates` to one number for each replicate.
type Statistic = Callable[[Any], np.ndarray]

_CONCORDANCE_DRAWS = 200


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
        """The family's parameters."""

    def forecast(self, rows: Rows) -> np.ndarray:
        """The mean of the response, for one trial if there are trials."""


class Number(Kind):
    """A real number."""

    # What the R2 is a share of.
    r2_variance = "the variance"

    def metrics(self, predictions: HeldOutPredictions) -> Metrics:
        """The measures of accuracy that suit this response, if every row was seen exactly."""
        return predictions.numeric_metrics()

    def metric_error(self, influence: np.ndarray, rows: Rows, units: Units) -> StandardError:
        """The standard error, across the rows' ``units``, of a `Metric` with this ``influence``."""
        return units.error(influence / units.weights.sum())

    def require_r2(self) -> None:
        """Raise an error if the response has no variance for an R2 to be a share of."""

    def r2_baseline_direction(self, means: np.ndarray) -> np.ndarray:
        """The direction in which the intercept moves the ``means`` of a model of no predictors.

        They are shifted under an identity link, and are taken to be scaled under any other.
        """
        return np.ones_like(means) if self.family.additive else means

    def default_ppc_statistics(self) -> tuple[str, ...]:
        """The names of the statistics that a predictive check uses unless it is told which."""
        return self.family.statistics

    def ppc_statistics(
        self, name: Any, label: str, known: Mapping[str, Statistic]
    ) -> dict[str, Statistic]:
        """The rows of a predictive check that ``name`` asks for, by label, or an error.

        ``known`` are the statistics of numbers; one of those gets the ``label``.
        """
        check_choice("statistic", name, known)
        return {label: known[name]}

    def loo_residual_method[T](self, from_distribution: T, from_log_score: T) -> T:
        """Choose how leave-one-out residuals are computed.

        The first way serves every response. The second is quicker, but needs a response of two
        outcomes, where the probability of the observed one gives the whole distribution.
        """
        return from_distribution

    def point_predictions(
        self, predictor: RowPredictor, rows: Rows, weights: np.ndarray
    ) -> np.ndarray:
        """One predicted y for each row, with the draws weighted by ``weights`` (rows by draws).

        It is the mean, or for several labels the likeliest.
        """
        return (weights * predictor.forecast(rows)).sum(axis=-1) * rows.trials

    def as_in_table(self, y: np.ndarray, recipe: Any) -> np.ndarray:
        """Encoded responses as numbers, or as the levels that the model's ``recipe`` lists."""
        return y

    def comparable_summaries(self, other: Number, summaries: np.ndarray) -> np.ndarray:
        """Those ``summaries`` of y that must be equal if ``other`` models the same rows.

        They are the mean, sd, least and greatest value, as (4, 2): a column for each model.
        """
        return summaries

    def check_same_measure(self, other: Number, models: str, rows: Rows | None) -> None:
        """Refuse, or warn, if one response is scored by a probability and the other by a density.

        A density depends on the units of y, and a probability does not. ``models`` names the two
        in the message.
        """
        one, two = self.family, other.family
        claim = f"{models} set a probability against a density ({one.name}, {two.name})"
        discrete = [each for each in (self, other) if isinstance(each, Count)]
        if len(discrete) == 1:
            discrete[0].object_to_density(claim)
        elif rows is not None:
            y = rows.response
            if (odd := (one.atoms(y) != two.atoms(y)) & ~RecordedResponses.of(rows).censored).any():
                raise BayesRegError(
                    f"{claim} on the {odd.sum():,} rows where the response is "
                    f"{listing(np.unique(y[odd]), 3)}, so the units of y would pick the winner. "
                    f"Give both the same hurdle or censoring, or compare the CRPS from metrics()."
                )

    def check_same_trials(
        self, other: Number, models: str, mine: Rows | None, theirs: Rows | None, same_source: bool
    ) -> None:
        """Refuse a comparison of events out of different trials. A label is one trial.

        Where either model's rows are not at hand, warn unless the trials have the ``same_source``.
        """


class Time(Number):
    """A positive number that is modelled on the log scale, such as a lifetime."""


class Count(Number):
    """A whole number."""

    def object_to_density(self, claim: str) -> None:
        """Warn of, or refuse, a comparison with a continuous model; ``claim`` opens the message."""
        warn(
            f"{claim}. That is fair only if the density barely changes from one count to the "
            f"next, as for large counts. Otherwise compare the CRPS from metrics().",
            EstimateWarning,
        )


class Proportion(Count):
    """A count of events among known trials."""

    r2_variance = "the variance of the rows' proportions"

    def metrics(self, predictions: HeldOutPredictions) -> Metrics:
        # Truncation ties a row's trials together, so that no one of them has a probability.
        of_counts = predictions.numeric_metrics()
        return of_counts if self.family.truncated else of_counts | self.trial_metrics(predictions)

    def trial_metrics(self, predictions: HeldOutPredictions) -> Metrics:
        """The log loss, Brier score, AUC and accuracy, with each trial as an observation."""
        rows = predictions.rows
        weights = rows.counts * _events_and_others(rows)
        if not weights.any():
            raise BayesRegError("Every test row has zero trials, so there is nothing to measure.")
        blocks = []
        for values in predictions.parameter_draws():
            one_trial = {**values, "trials": np.ones((1, 1))}
            logs = np.array([self.family.logpdf(np.full((1, 1), y), one_trial) for y in (1.0, 0.0)])
            blocks.append(logsumexp(logs, 2) - np.log(logs.shape[2]))
        log_yes, log_no = log_p = np.hstack(blocks)
        return {
            "log_loss": weighted_mean(-log_p, weights),
            "brier": weighted_mean(np.exp(2 * log_p[::-1]), weights),
            "auc": auc(log_yes - log_no, *weights),
            "accuracy": weighted_mean(np.array([log_yes > log_no, log_yes <= log_no]), weights),
        }

    def metric_error(self, influence: np.ndarray, rows: Rows, units: Units) -> StandardError:
        if influence.ndim == 1:
            return super().metric_error(influence, rows, units)
        outcomes, influence = _events_and_others(rows), influence / (units.weights @ rows.trials)
        if units.survey or self.family.parameters:
            # The trials of a row were sampled together, or share more than their probability.
            return units.error(np.where(outcomes > 0, outcomes * influence, 0).sum(axis=0))
        twice = units.take(np.tile(np.arange(len(rows)), 2))
        return replace(twice, weights=twice.weights * outcomes.ravel()).error(influence.ravel())

    def check_same_trials(
        self, other: Number, models: str, mine: Rows | None, theirs: Rows | None, same_source: bool
    ) -> None:
        if not isinstance(other, Proportion):
            return
        advice = "Events out of other trials are other observations; give both the same trials=."
        if mine is not None and theirs is not None:
            if np.any(mine.trials != theirs.trials):
                raise BayesRegError(f"{models} have different numbers of trials. {advice}")
        elif not same_source:
            warn(f"{models} take their trials from different places. {advice}", DataWarning)


def _events_and_others(rows: Rows) -> np.ndarray:
    """The number of events in each row, and of trials without one, as (2, rows)."""
    return np.array([rows.response, rows.trials - rows.response])


class Binary(Proportion):
    """One of two labels."""

    r2_variance = Number.r2_variance

    def metrics(self, predictions: HeldOutPredictions) -> Metrics:
        return self.trial_metrics(predictions)

    def loo_residual_method[T](self, from_distribution: T, from_log_score: T) -> T:
        return from_log_score

    def object_to_density(self, claim: str) -> None:
        raise BayesRegError(f"{claim}. Compare binary models with each other.")


class Level(Count):
    """One of several labels."""

    def metrics(self, predictions: HeldOutPredictions) -> Metrics:
        rows = predictions.rows
        blocks = map(self.family.probabilities, predictions.parameter_draws())
        p = np.hstack([block.mean(axis=2) for block in blocks])
        errors = p - (np.arange(len(p))[:, None] == rows.response)
        losses = {
            "log_loss": -predictions.log_densities(),
            "brier": (errors**2).sum(axis=0),
            "accuracy": p.argmax(axis=0) == rows.response,
            **self.losses_of_order(errors),
        }
        return {name: weighted_mean(loss, rows.counts) for name, loss in losses.items()}

    def losses_of_order(self, errors: np.ndarray) -> dict[str, np.ndarray]:
        """Each row's losses that need the levels' order, from its errors in their probabilities.

        ``errors`` is levels by rows.
        """
        return {}

    def require_r2(self) -> None:
        raise BayesRegError(
            f"R2 has no meaning for the {self.family.name} family, whose response has no variance. "
            f"Use metrics(test) for the log loss and the accuracy, or loo() to compare models."
        )

    def ppc_statistics(
        self, name: Any, label: str, known: Mapping[str, Statistic]
    ) -> dict[str, Statistic]:
        if not (isinstance(name, str) and name == "shares"):
            return {label: self.statistic_of_positions(name, known)}
        return {f"share: {level}": _share_of(k) for k, level in enumerate(self.family.levels)}

    def statistic_of_positions(self, name: Any, known: Mapping[str, Statistic]) -> Statistic:
        """The ``known`` statistic of this name, to apply to positions among ordered levels."""
        raise BayesRegError(
            f"The statistic {name!r} has no meaning for unordered categories. Use 'shares', "
            f"with by= for a column, or a function of each row's position among the levels."
        )

    def point_predictions(
        self, predictor: RowPredictor, rows: Rows, weights: np.ndarray
    ) -> np.ndarray:
        probabilities = self.family.probabilities(predictor.values(rows))
        return (weights * probabilities).sum(axis=-1).argmax(axis=0)

    def as_in_table(self, y: np.ndarray, recipe: Any) -> np.ndarray:
        return recipe.categories.values[y.astype(int)]

    def comparable_summaries(self, other: Number, summaries: np.ndarray) -> np.ndarray:
        # The summaries are of positions, which another order of the same levels changes.
        mine, theirs = self.family.levels, other.family.levels
        return summaries[:0] if mine != theirs and set(mine) == set(theirs) else summaries

    def object_to_density(self, claim: str) -> None:
        raise BayesRegError(f"{claim}. Compare models of labels with each other.")


def _share_of(position: int) -> Statistic:
    """The predictive-check statistic that is the share of rows at one level."""
    return lambda replicates: (replicates.y == position).mean(axis=1)


class OrderedLevel(Level):
    """One of several labels that have an order."""

    def losses_of_order(self, errors: np.ndarray) -> dict[str, np.ndarray]:
        """The ranked probability score: the mean squared error of the cumulative probabilities."""
        return {"rps": (errors.cumsum(axis=0)[:-1] ** 2).mean(axis=0)}

    def statistic_of_positions(self, name: Any, known: Mapping[str, Statistic]) -> Statistic:
        check_choice("statistic", name, [*known, "shares"])
        return known[name]


def _share_open_ended(replicates: Any) -> np.ndarray:
    """The predictive-check statistic that is the share of rows censored on the left or right."""
    record, at = replicates.record, replicates.rows.at
    return np.isinf(record.most[:, at] - record.least[:, at]).mean(axis=1)


class Complete(Kind):
    """Every response was seen exactly."""

    def metrics(self, response: Number, predictions: HeldOutPredictions) -> Metrics:
        """The measures of accuracy that suit a ``response`` that was recorded in this way."""
        return response.metrics(predictions)

    def ppc_statistics(self) -> dict[str, Statistic]:
        """The predictive-check statistics that describe how the responses were recorded."""
        return {"censored": _share_open_ended}

    def require_residuals(self, rows: Rows) -> None:
        """Raise an error, for R2, if some row's response less its mean is not known."""

    def unexplained_differences(self, rows: Rows) -> list[str]:
        """In words, what makes the rows' means differ without any predictor; R2 leaves it out."""
        given = {"the offset": [rows.offset], "the truncation": map(rows.known.get, (LOW, HIGH))}
        return [
            name
            for name, columns in given.items()
            if any(column is not None and (column != column[0]).any() for column in columns)
        ]

    def check_same_recording(self, other: Complete, models: str) -> None:
        """Refuse a comparison in which only one model is censored; ``models`` names the two."""
        if isinstance(self, Censored) != isinstance(other, Censored):
            raise BayesRegError(
                f"Only one of {models[0].lower()}{models[1:]} is censored. Give both the same "
                f"censored=."
            )

    def check_same_ranges(self, mine: Rows, theirs: Rows, models: str) -> None:
        """Refuse a comparison in which two models censor the same rows differently."""
        ranges = (
            np.subtract(RecordedResponses.of(rows)[1:], rows.response) for rows in (mine, theirs)
        )
        if not np.array_equal(*ranges):
            raise BayesRegError(
                f"{models} censor their rows differently, so one sets a probability against a "
                f"density. Give both the same censored= and upper=."
            )

    def family_of_positives(self, rows: Rows) -> BaseFamily | None:
        """The family of a hurdle's positive rows; None without a hurdle, or if those are hidden."""
        return self.family.positive


class Censored(Complete):
    """Some responses are known only to lie in a range."""

    def metrics(self, response: Number, predictions: HeldOutPredictions) -> Metrics:
        """No error of a censored row is known, but its order against some other rows is."""
        family, rows = self.family, predictions.rows
        # Bounds such as a late entry say nothing of a row's risk.
        means = map(family.untruncated.expectation, predictions.parameter_draws(_CONCORDANCE_DRAWS))
        # Equal rows must tie, whatever order their sums were taken in.
        mantissa, exponent = np.frexp(np.concatenate([np.median(block, axis=1) for block in means]))
        predicted, record = np.ldexp(mantissa.round(12), exponent), RecordedResponses.of(rows)
        entry = truncation(family, rows)[0]
        metric = concordance_and_influence(predicted, *record.ends(family), rows.counts, entry)
        if np.isnan(metric.value):
            warn("The concordance is NaN: no two test rows have a known order.", EstimateWarning)
        of_numbers = {} if record.censored.any() else predictions.numeric_metrics()
        return {"concordance": metric} | of_numbers

    def require_residuals(self, rows: Rows) -> None:
        if RecordedResponses.of(rows).censored.any():
            raise BayesRegError(
                "This R2 needs each row's residual, which a censored row lacks. Use metrics(test) "
                "for the concordance, or test_log_likelihood(test)."
            )

    def family_of_positives(self, rows: Rows) -> BaseFamily | None:
        positive, (_, least, most) = self.family.uncensored.positive, RecordedResponses.of(rows)
        if positive is None or ((least <= 0) & (most > 0)).any():
            return None
        return censoring.Censored.of(positive)
