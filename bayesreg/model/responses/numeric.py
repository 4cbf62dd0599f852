"""The kinds of response that are numbers. Each class holds only what differs from its parent."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesreg.base.errors import (
    BayesRegError,
)
from bayesreg.data.rows import Rows
from bayesreg.data.units import StandardError, Units
from bayesreg.model.families.times import hazard_power
from bayesreg.model.responses import checks, display, encoding, scoring, summaries
from bayesreg.model.responses.checks import CensoredCheck, ClusterTest, CountCheck, NoiseChecks
from bayesreg.model.responses.recording import Censored, Recording
from bayesreg.model.responses.scoring import HeldOutPredictions, Metrics
from bayesreg.numerics.logs import logsumexp
from bayesreg.numerics.metrics import auc, weighted_mean


class Response(encoding.Number, summaries.Number, scoring.Number, checks.Number, display.Number):
    """A real number. Its parents say what can be asked of any kind of response, by subject."""

    @property
    def recording(self) -> Recording:
        """The object that handles how y was recorded: `Censored`, or `Recording` if exactly."""
        return (Censored if self.family.censored else Recording)(self.family)

    def require_plot(self, plot: str) -> None:
        """Refuse a plot that does not suit this kind of response, or the way it was recorded."""
        if plot not in self.special_plots or plot in self.recording.unsuited_plots:
            raise BayesRegError(display.PLOT_REFUSALS[plot].format(self.family.name))

    def ppc_plot(self) -> str:
        """The name of the plot that best sets simulated responses against the observed ones."""
        return self.recording.distribution_plot

    def plots_by_predictor(self) -> tuple[str, ...]:
        """The names of the predictive checks that a report repeats, split by each predictor."""
        return self.recording.grouped_plots


class Time(Response):
    """A positive number that is modelled on the log scale, such as a lifetime."""

    _instead_of_hazard_ratios = "time_ratios() or survival()"
    ratio_name = "Ratio of medians"

    def check_time_ratios(self) -> None:
        """Allow time ratios, since exp(slope) multiplies every quantile of a time."""
        pass

    def report_tables(self) -> set[str]:
        """The optional tables in a report: R2, time ratios and, for a Weibull, hazard ratios."""
        return {"r2", "time_ratios", *(["hazard_ratios"] if hazard_power(self.family) else [])}


class Count(Response):
    """A whole number."""

    special_plots: tuple[str, ...] = ("survival", "rootogram")
    residual_caption = "Ties are broken at random."
    ratio_name = "Rate ratio"

    def collapsible_parameter(self) -> str:
        """An empty string: no exact fit to counts makes the likelihood infinite in a dispersion."""
        return ""

    def log_scale_moments(self, rows: Rows | None) -> None:
        """None: noise does not add to the log of a count, so log(y) needs no summaries."""
        return None

    def proportional_part(self, y: np.ndarray) -> np.ndarray:
        """The counts with which to test an exposure offset: y, or y - 1 above a hurdle."""
        # Past a hurdle, it is y - 1 that shrinks to zero with the exposure.
        return super().proportional_part(y) - 1 if self.family.positive else y

    def log_link_step(self, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The working response and weights of one Poisson IRLS step at the predictor ``eta``."""
        mean = np.exp(eta)
        return eta + (y - mean) / mean, mean

    def small_counts(self, y: np.ndarray, span: float) -> list[float]:
        """All the counts as a list, whatever their range, to go into the model's random seed."""
        return y.tolist()

    def stored_responses(self, y: np.ndarray) -> np.ndarray:
        """Simulated counts as int64 for ArviZ, or as floats if some are too large for that."""
        return y.astype(np.int64) if (np.abs(y) < 2**62).all() else y

    def noise_checks(self) -> NoiseChecks:
        """The name of the set of residual checks for counts, with or without a dispersion."""
        return "counts with a dispersion" if self.family.dispersion else "counts"

    def censored_checks(self) -> tuple[CensoredCheck, ...]:
        """The checks for censored counts: dispersion, skew, tails and, unless modelled, zeros."""
        if "zero" in self.family.parameters:  # Its share of zeros has checks of its own.
            return "dispersion", "skew", "tails"
        return "dispersion", "zeros", "skew", "tails"

    def count_checks(self, trials: np.ndarray) -> tuple[CountCheck, ...]:
        """The checks for counts: "dispersion", and "zeros" unless the family models their share."""
        own_zeros = "zero" in self.family.parameters and not self.family.free_parameters
        return ("dispersion",) if own_zeros else ("dispersion", "zeros")

    def cluster_tests(self, information: np.ndarray) -> tuple[ClusterTest, ...]:
        """The further tests for clustered residuals: likelihood ratio, unless events are rare."""
        # The scores of rare events are far from symmetric.
        return ("likelihood ratio",) if np.median(information) >= 2 else ()

    def pearson_floor(self, information: np.ndarray) -> float:
        """The floor under each row's variance in Pearson's chi-square: 5% of the rows' mean."""
        # It keeps one improbable count among rare ones from passing for overdispersion.
        return 0.05 * information.mean()

    def pearson_threshold(self) -> float:
        """The variance of a count above which Pearson's statistic is taken as chi-square: 3.

        It is infinite if the family has auxiliary parameters, is censored, or has several levels.
        """
        # A count whose variance is this large, and follows from its mean, is nearly normal.
        family = self.family
        return np.inf if family.parameters or family.censored or family.categorical else 3.0

    def ppc_plot(self) -> str:
        """The name of the posterior predictive plot for counts: "rootogram"."""
        return "rootogram"


class Proportion(Count):
    """A count of events among known trials."""

    mean_in_words = "the probability"
    r2_variance = "the variance of the rows' proportions"
    special_plots: tuple[str, ...] = ("survival", "rootogram", "calibration")
    mean_label = "P({outcome})"
    fitted_label = "fitted probability"
    effects_heading = "Average effects on the probability of {outcome}"

    def equation_symbol(self) -> tuple[str, str]:
        """The symbol "p" and the link, for the left side of the model's printed equation."""
        return "p", self.family.link

    def metrics(self, predictions: HeldOutPredictions) -> Metrics:
        """Held-out accuracy of the counts and, unless they are truncated, of the single trials."""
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
        """The standard error of a held-out metric, from each observation's ``influence`` on it.

        For a metric of single trials, that is (2, rows): of an event, and of a non-event. The
        trials count as independent unless the rows are a survey's or the family is overdispersed.
        """
        if influence.ndim == 1:
            return super().metric_error(influence, rows, units)
        outcomes = _events_and_others(rows)
        influence = influence / (units.weights @ rows.trials)
        if units.survey or self.family.parameters:
            # The trials of a row were sampled together, or share more than their probability.
            return units.error(np.where(outcomes > 0, outcomes * influence, 0).sum(axis=0))
        twice = units.take(np.tile(np.arange(len(rows)), 2))
        return replace(twice, weights=twice.weights * outcomes.ravel()).error(influence.ravel())

    def count_checks(self, trials: np.ndarray) -> tuple[CountCheck, ...]:
        """The checks of overdispersion and zeros, or none if no row has more than one trial."""
        # One trial can vary in only one way.
        return super().count_checks(trials) if trials.max() > 1 else ()


def _events_and_others(rows: Rows) -> np.ndarray:
    """The number of events in each row, and of trials without one, as (2, rows)."""
    return np.array([rows.response, rows.trials - rows.response])
