"""How the responses were recorded, exactly or censored, and what follows from that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import (
    BayesRegError,
    EstimateWarning,
    warn,
)
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.rows import HIGH, LOW, Rows
from bayesreg.model.families import censoring
from bayesreg.model.families.base import BaseFamily, Values
from bayesreg.model.responses import censoring_column
from bayesreg.model.responses.base import Kind
from bayesreg.model.responses.checks import ClusterTest, NoiseChecks
from bayesreg.model.responses.records import RecordedResponses, truncation
from bayesreg.model.responses.scoring import HeldOutPredictions, Metrics, Statistic
from bayesreg.numerics.concordance import concordance_and_influence

if TYPE_CHECKING:
    from bayesreg.model.responses.numeric import Response

# The share of a censored response that may lie beyond all follow-up without a warning.
_UNSEEN = 0.25
_CONCORDANCE_DRAWS = 200
# Gives the largest response on record, and some rows' weights and parameters; None if not known.
type FollowUp = Callable[[], tuple[float, np.ndarray, Values] | None]


def _share_open_ended(replicates: Any) -> np.ndarray:
    """The predictive-check statistic that is the share of rows censored on the left or right."""
    record = replicates.record
    at = replicates.rows.at
    return np.isinf(record.most[:, at] - record.least[:, at]).mean(axis=1)


class Recording(Kind):
    """Every response was seen exactly."""

    # The plot that shows a continuous response's distribution.
    distribution_plot = "densities"
    # Checks that a report splits by predictor, and plots that this recording rules out.
    grouped_plots: tuple[str, ...] = ()
    unsuited_plots: tuple[str, ...] = ()
    residual_caption = ""
    simulated_curves_caption = "simulated data sets."

    def check_censoring_column(self, formula: Formula, column: Any, evaluate: Evaluator) -> None:
        """Refuse, or warn of, a ``column`` of censoring that may be the wrong way round."""
        if self.family.censored:
            censoring_column.check(formula, column, evaluate)

    def warn_of_unseen_tail(self, follow_up: FollowUp, what: str, instead: str) -> None:
        """Do nothing: without censoring, no tail of the response lies beyond the follow-up."""

    def metrics(self, response: Response, predictions: HeldOutPredictions) -> Metrics:
        """The measures of accuracy that suit a ``response`` that was recorded in this way."""
        return response.metrics(predictions)

    def ppc_statistics(self) -> dict[str, Statistic]:
        """The predictive-check statistics that describe how the responses were recorded."""
        return {"censored": _share_open_ended}

    def require_residuals(self, rows: Rows) -> None:
        """Raise an error, for R2, if some row's response less its mean is not known."""
        if RecordedResponses.of(rows).censored.any():
            raise BayesRegError(
                "This R2 needs each row's residual, which a censored row lacks. Use metrics(test) "
                "for the concordance, or test_log_likelihood(test)."
            )

    def unexplained_differences(self, rows: Rows) -> list[str]:
        """In words, what makes the rows' means differ without any predictor; R2 leaves it out."""
        given = {"the offset": [rows.offset], "the truncation": map(rows.known.get, (LOW, HIGH))}
        return [
            name
            for name, columns in given.items()
            if any(column is not None and (column != column[0]).any() for column in columns)
        ]

    def check_same_recording(self, other: Recording, models: str) -> None:
        """Refuse a comparison in which only one model is censored; ``models`` names the two."""
        if type(self) is not type(other):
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

    def noise_checks(self, response: Response) -> NoiseChecks:
        """The set of checks of the noise that applies to a ``response`` recorded in this way."""
        return response.noise_checks()

    def cluster_tests(self, response: Response, information: np.ndarray) -> tuple[ClusterTest, ...]:
        """The tests for clustered residuals besides the score test: all ``response`` allows."""
        return response.cluster_tests(information)

    def cluster_weights(self, information: np.ndarray) -> np.ndarray:
        """Each row's weight in a test for clustered residuals: its Fisher ``information``."""
        return information

    def pearson_statistic(
        self, scores: np.ndarray, information: np.ndarray, floor: float, penalty: float
    ) -> float:
        """Pearson's chi-square, the sum of squared scores over information, plus ``penalty``.

        The information is raised to at least ``floor``, and the sum is rescaled to make up for
        that.
        """
        floored = np.maximum(information, floor + 1e-300)
        return float((scores**2 / floored).sum() / (information / floored).mean() + penalty)

    def r2_headline(self, sentence: str, cautions: Sequence[str]) -> list[str]:
        """``[sentence]``: without censoring, a report's verdict always has its sentence on R2."""
        return [sentence]


class Censored(Recording):
    """Some responses are known only to lie in a range.

    A row's information is then the observed one, which varies with the row's own outcome.
    """

    distribution_plot = "survival"
    grouped_plots = ("survival",)
    unsuited_plots = ("calibration",)
    residual_caption = "A censored row's is drawn within its range."
    simulated_curves_caption = (
        "simulated data that are censored alike. Ticks mark right-censored rows."
    )

    def warn_of_unseen_tail(self, follow_up: FollowUp, what: str, instead: str) -> None:
        """Warn if the model puts over 25% of the response beyond the largest value on record.

        ``follow_up()`` gives that value, with some rows' weights and parameters. In the message,
        ``what`` rests on the mean, and a model of times offers ``instead`` in its place.
        """
        if not (found := follow_up()):
            return
        (last, counts, values) = found
        family = self.family
        if any(each.name not in values for each in family.auxiliary):
            return  # Rows that are encoded for a mean may lack what only its tail depends on.
        beyond = np.exp(family.log_beyond(last, values, True))[:, 0]
        if (share := np.average(beyond, weights=counts)) > _UNSEEN:
            other = f"{instead} or survival()" if family.accelerated else "survival()"
            warn(
                f"The model puts {share:.0%} of the response above {last:g}, the largest value on "
                f"record, so {what} its mean rest on the shape assumed for that tail. Use {other}.",
                EstimateWarning,
            )

    def metrics(self, response: Response, predictions: HeldOutPredictions) -> Metrics:
        """The held-out concordance index, plus the usual errors if no test row is censored.

        No error of a censored row is known, but its order against some other rows is.
        """
        family = self.family
        rows = predictions.rows
        # Bounds such as a late entry say nothing of a row's risk.
        means = map(family.untruncated.expectation, predictions.parameter_draws(_CONCORDANCE_DRAWS))
        # Equal rows must tie, whatever order their sums were taken in.
        mantissa, exponent = np.frexp(np.concatenate([np.median(block, axis=1) for block in means]))
        predicted = np.ldexp(mantissa.round(12), exponent)
        record = RecordedResponses.of(rows)
        entry = truncation(family, rows)[0]
        metric = concordance_and_influence(predicted, *record.ends(family), rows.counts, entry)
        if np.isnan(metric.value):
            warn("The concordance is NaN: no two test rows have a known order.", EstimateWarning)
        of_numbers = {} if record.censored.any() else predictions.numeric_metrics()
        return {"concordance": metric} | of_numbers

    def family_of_positives(self, rows: Rows) -> BaseFamily | None:
        """The censored family of a hurdle's positive rows, for checking those alone.

        None without a hurdle, or if censoring hides whether some row is zero.
        """
        positive = self.family.uncensored.positive
        (_, least, most) = RecordedResponses.of(rows)
        if positive is None or ((least <= 0) & (most > 0)).any():
            return None
        return censoring.Censored.of(positive)

    def noise_checks(self, response: Response) -> NoiseChecks:
        """The name of the set of residual checks, which is "censored" for any kind of response."""
        return "censored"

    def cluster_tests(self, response: Response, information: np.ndarray) -> tuple[ClusterTest, ...]:
        """No tests for clustered residuals besides the score test, which alone allows censoring."""
        return ()

    def cluster_weights(self, information: np.ndarray) -> np.ndarray:
        """Equal weights in a test of clustering, as a row's information depends on its outcome."""
        return np.ones_like(information)

    def pearson_statistic(
        self, scores: np.ndarray, information: np.ndarray, floor: float, penalty: float
    ) -> float:
        """Pearson's chi-square under censoring: the sum of squared scores over mean information."""
        return float(scores @ scores / information.mean())

    def r2_headline(self, sentence: str, cautions: Sequence[str]) -> list[str]:
        """The ``sentence`` on R2 for a report's verdict, in a list; [] if R2 has ``cautions``."""
        # An R2 that rests on the unseen tail of a censored time is no headline.
        return [] if cautions else [sentence]
