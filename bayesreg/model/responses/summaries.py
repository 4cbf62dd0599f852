"""How each kind of response is predicted, averaged and labelled, and what cannot be asked of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.polynomial import chebyshev

from bayesreg.base.errors import BayesRegError, EstimateWarning, check_choice, warn
from bayesreg.data.response import Coding
from bayesreg.data.response_levels import Categories
from bayesreg.data.rows import MU, Rows
from bayesreg.model.families import normal_integrals
from bayesreg.model.families.base import ETA, Values
from bayesreg.model.families.mean_function import MeanFunction
from bayesreg.model.families.normal_integrals import ByPredictor, Shares
from bayesreg.model.responses.base import Kind
from bayesreg.numerics.order_statistics import neighbours

# The nodes at which an average is found in order to interpolate it, and the relative error allowed.
_NODES, _TOLERANCE = 24, 1e-5
# The share of a censored response that may lie beyond all follow-up without a warning.
_UNSEEN = 0.25
_RANGES = {"identity": None, "log": (0.0, np.inf)}


class Labels(Protocol):
    """How a model coded its response, if that came as labels."""

    @property
    def coding(self) -> Coding | None:
        """Of a binary response."""

    @property
    def categories(self) -> Categories | None:
        """Of a response with several levels."""


def describe(draws: np.ndarray, probs: np.ndarray, interpolate: bool = True) -> np.ndarray:
    """Rows by 4: the mean, sd and two quantiles of rows by ``draws``, which get reordered.

    Unless it may ``interpolate``, each quantile is one of the draws.
    """
    count, mean = draws.shape[1], draws.mean(axis=1)
    centred = draws - mean[:, None]
    sd = np.sqrt(np.vecdot(centred, centred) / (count - 1))
    at, part = np.divmod(probs * (count - 1), 1) if interpolate else (np.ceil(probs * count) - 1, 0)
    low, high = neighbours(np.ascontiguousarray(draws), at.astype(int))
    return np.column_stack([mean, sd, low + part * (high - low) if interpolate else low])


def _describe_indicators(probabilities: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """`describe` each outcome's 0/1 indicator in turn, from outcomes by rows by draws."""
    chances = probabilities.mean(axis=-1, keepdims=True)
    return np.hstack([np.hstack([p, np.sqrt(p * (1 - p)), probs > 1 - p]) for p in chances])


def _no_survival(family: str) -> BayesRegError:
    """The error for asking a response of labels for its survival curve."""
    return BayesRegError(
        f"survival() is P(y > t) for a response of numbers, and the {family} family has labels. "
        f"Use predict() for the probability of each."
    )


class Number(Kind):
    """A real number."""

    mean_in_words = "the mean response"
    _instead_of_hazard_ratios = "effects()"

    # Predictions.

    @property
    def mean_shape(self) -> tuple[int, ...]:
        """The shape of one row's `predicted_mean` under one draw."""
        return ()

    def predicted_mean(self, values: Values) -> np.ndarray:
        """E[y] as rows by draws, for one trial; or each level's probability along a first axis."""
        return self.family.expectation(values)

    def shortcuts_to_means[T](self, shortcuts: T) -> T | None:
        """A fit's short cuts, or None where a row's mean is not the one number that they need."""
        return shortcuts

    @property
    def link_parameters(self) -> tuple[str, ...]:
        """The parameters whose linear predictors ``kind="link"`` reports."""
        return (MU,)

    def predicted_link(self, predictors: list[np.ndarray]) -> np.ndarray:
        """What ``kind="link"`` reports, from the predictors of the `link_parameters`."""
        return predictors[0]

    def describe_outcomes(self, y: np.ndarray, probs: np.ndarray) -> np.ndarray:
        """`describe` rows by draws of y, with quantiles that y can take."""
        return describe(y, probs)

    def describe_new_response(
        self, values: Values, replicates: Callable[[Values], np.ndarray], probs: np.ndarray
    ) -> np.ndarray:
        """`describe` a new observation, from ``replicates`` and from exact moments where it can."""
        family = self.family
        summary = self.describe_outcomes(replicates(values), probs)
        if moments := family.moments(values):
            mean, variance = moments
            summary[:, 0] = mean.mean(axis=1)
            summary[:, 1] = np.sqrt(mean.var(axis=1) + np.mean(variance, axis=-1))
        elif family.truncated:
            summary[:, 0] = (family.expectation(values) * values.get("trials", 1)).mean(axis=1)
        else:
            summary[~family.has_mean(values).all(axis=1), :2] = np.nan
        return summary

    # Averages and effects.

    def mean_derivatives(
        self, mean: MeanFunction, values: Values, names: Sequence[str], parameter: str | None
    ) -> list[np.ndarray]:
        """The derivative of the `predicted_mean`, or of a ``parameter``, in some predictors."""
        return [mean.derivative(values, name, parameter) for name in names]

    def mean_over_effects(
        self,
        mean: MeanFunction,
        values: Values,
        sds: ByPredictor,
        parameter: str | None,
        shares: Shares,
    ) -> np.ndarray:
        """The `predicted_mean` or a ``parameter``, averaged over normal effects with these sds."""
        return mean.over_effects(values, sds, parameter)

    def mean_diverges_in(self, mean: MeanFunction, values: Values, sds: ByPredictor) -> str | None:
        """A parameter whose effects make `mean_over_effects` infinite, if there is one."""
        return None if self.family.mu_is_mean else mean.diverging(values, sds)

    def average_at_shifts(
        self, average: Callable[[np.ndarray], np.ndarray], shifts: np.ndarray
    ) -> np.ndarray:
        """``average(shifts)``: a mean over rows, with each of some shifts added to a predictor.

        ``shifts`` is shifts by draws. Within a draw, a smooth mean is interpolated between
        Chebyshev nodes, so that the cost stops growing with the number of shifts.
        """
        if len(shifts) < 1.5 * _NODES or not self.family.smooth or self.mean_shape:
            return average(shifts)
        middle, half = (shifts.max(axis=0) + shifts.min(axis=0)) / 2, np.ptp(shifts, axis=0) / 2
        nodes = chebyshev.chebpts1(_NODES)
        with np.errstate(all="ignore"):
            known = average(middle + half * nodes[:, None])
            series = np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1)) @ known
            averages = chebyshev.chebval((shifts - middle) / half, series, tensor=False)
            sound = (np.abs(series[-4:]).sum(axis=0) < _TOLERANCE * np.abs(averages)).all(axis=1)
        if not sound.all():
            averages[~sound] = average(shifts[~sound])
        return averages

    def range_of_average(self, link: str, parameter: str | None) -> tuple[float, float] | None:
        """The bounds on E[y] or on a ``parameter``, whose link this is; None if it has none."""
        if parameter is None and self.family.free_parameters:
            return None
        return _RANGES.get(link, (0.0, 1.0))

    def normalised_means(self, means: np.ndarray) -> np.ndarray:
        """Means that noise has moved, with the probabilities of all levels adding up to 1 again."""
        return means

    def observed_means(self, rows: Rows) -> np.ndarray | None:
        """The recorded value whose expectation is each row's mean; None if there is no such one."""
        return None if self.family.censored else rows.response / np.maximum(rows.trials, 1)

    # Labels.

    def answer_axis(self, labels: Labels, kind: str = "mean") -> pd.Index | None:
        """The labels of one row's several answers; None if it has just one."""
        return None

    def labelled_responses(self, y: np.ndarray, labels: Labels) -> np.ndarray:
        """Simulated responses as ``predict_draws`` gives them."""
        return y

    def stored_responses(self, y: np.ndarray) -> np.ndarray:
        """Simulated responses in the type that ArviZ expects of them."""
        return y

    def exported_responses(self, y: np.ndarray, labels: Labels) -> tuple[np.ndarray, Any]:
        """Coded responses with the user's numbers restored; and the codes' labels, if any."""
        return y, None

    # Questions that only some responses can answer.

    def check_median(self) -> None:
        """Refuse to predict a median where there is none."""

    def check_parameter(self, parameter: Any, inner: Sequence[str]) -> None:
        """Refuse all but an estimated parameter: the family's, or a nonlinear formula's own."""
        if parameter == self.family.known:
            raise BayesRegError(
                f"{parameter} is known for each row, so the fit does not estimate it."
            )
        check_choice("parameter", parameter, (MU, *self.family.parameters, *inner))

    def check_survival(self) -> None:
        """Refuse P(y > t) for a response that is no number."""

    def check_meta_analysis(self, instead: str) -> None:
        """Refuse a response that is not an estimate with a known standard error."""
        if not self.family.known_noise:
            raise BayesRegError(
                "A meta-analysis needs each study's standard error, and this model has no sigma=. "
                "Fit br.linear('effect ~ 1 + (1 | study)', data, sigma='se'), or use "
                "plot.group_effects()."
            )
        if self.family.censored or self.family.truncated:
            raise BayesRegError(
                f"A censored or truncated estimate has no interval of its own to draw. {instead}"
            )

    def check_odds_ratios(self) -> None:
        """Refuse a model in which exp(slope) is no ratio of odds."""
        if not (family := self.family).odds:
            raise BayesRegError(
                f"Odds ratios need the logit link, and this {family.name} model has the "
                f"{family.link} link. Use effects() for changes on the scale of the response."
            )

    def check_rate_ratios(self, mean: MeanFunction, instead: str) -> None:
        """Refuse a model in which exp(slope) is no ratio of means."""
        if not (family := self.family).multiplicative:
            raise BayesRegError(
                f"Rate ratios need the log link, and this {family.name} model has the "
                f"{family.link} link. {instead}"
            )
        if not mean.is_proportional:
            raise BayesRegError(
                f"The mean of this {'truncated ' if family.truncated else ''}{family.name} model "
                f"is not proportional to exp(eta), so exp(slope) is no ratio of means. {instead}"
            )

    def check_time_ratios(self) -> None:
        """Refuse a model in which exp(slope) does not multiply every quantile."""
        raise BayesRegError(
            f"Time ratios are for the weibull and lognormal families, not for {self.family.name}. "
            f"Use effects() for changes on the scale of the response."
        )

    def hazard_exponent(self, scalars: Values) -> np.ndarray:
        """Draws of the a for which exp(a slope) is a hazard ratio; an error if there is none."""
        if (name := self.family.hazard_power) not in scalars:
            why = f"{name} has a formula" if name else f"the family is {self.family.name}"
            raise BayesRegError(
                f"Hazard ratios need proportional hazards, as in a weibull model with one shape, "
                f"and here {why}. Use {self._instead_of_hazard_ratios}."
            )
        return -scalars[name]


class Time(Number):
    """A positive number that is modelled on the log scale, such as a lifetime."""

    _instead_of_hazard_ratios = "time_ratios() or survival()"

    def check_time_ratios(self) -> None:
        pass


class Count(Number):
    """A whole number."""

    def describe_outcomes(self, y: np.ndarray, probs: np.ndarray) -> np.ndarray:
        return describe(y, probs, interpolate=False)

    def stored_responses(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.int64) if (np.abs(y) < 2**62).all() else y


class Proportion(Count):
    """A count of events among known trials."""

    mean_in_words = "the probability"


class Binary(Proportion):
    """One of two labels."""

    def describe_new_response(
        self, values: Values, replicates: Any, probs: np.ndarray
    ) -> np.ndarray:
        return _describe_indicators(self.predicted_mean(values)[None], probs)

    def exported_responses(self, y: np.ndarray, labels: Any) -> tuple[np.ndarray, Any]:
        levels = labels.coding.other, labels.coding.event
        return (1 - y, None) if levels == ("1", "0") else (y, levels)

    def check_survival(self) -> None:
        raise _no_survival(self.family.name)


class Level(Count):
    """One of several labels."""

    mean_in_words = "each level's probability"

    @property
    def mean_shape(self) -> tuple[int, ...]:
        return (len(self.family.levels),)

    def predicted_mean(self, values: Values) -> np.ndarray:
        return self.family.probabilities(values)

    def shortcuts_to_means(self, shortcuts: Any) -> None:
        return None

    @property
    def link_parameters(self) -> tuple[str, ...]:
        return tuple(self.family.by_level) or (MU,)

    def predicted_link(self, predictors: list[np.ndarray]) -> np.ndarray:
        return np.array([np.zeros_like(predictors[0]), *predictors])

    def describe_new_response(
        self, values: Values, replicates: Any, probs: np.ndarray
    ) -> np.ndarray:
        return _describe_indicators(self.predicted_mean(values), probs)

    def mean_derivatives(self, mean: MeanFunction, values: Values, *_: Any) -> list[np.ndarray]:
        return self.family.probability_slopes(values)

    def mean_over_effects(
        self, mean: MeanFunction, values: Values, sds: ByPredictor, parameter: Any, shares: Shares
    ) -> np.ndarray:
        # Each level has effects of its own, so a product of rules would be far too large.
        return normal_integrals.by_sobol(
            lambda shifts: self.predicted_mean(mean.shifted(values, shifts)), sds, shares
        )

    def mean_diverges_in(self, *_: Any) -> None:
        return None

    def normalised_means(self, means: np.ndarray) -> np.ndarray:
        return means / means.sum(axis=0)

    def observed_means(self, rows: Rows) -> None:
        return None

    def answer_axis(self, labels: Any, kind: str = "mean") -> pd.Index | None:
        return pd.Index(labels.categories.values, name="category")

    def labelled_responses(self, y: np.ndarray, labels: Any) -> np.ndarray:
        return labels.categories.values[y.astype(np.intp)]

    def exported_responses(self, y: np.ndarray, labels: Any) -> tuple[np.ndarray, Any]:
        if labels.categories.numbers:
            return self.labelled_responses(y, labels), None
        return y, labels.categories.levels

    def check_median(self) -> None:
        raise BayesRegError(
            f"kind='median' is for a response of numbers, and the {self.family.name} family has "
            f"labels. Use kind='mean' for the probability of each."
        )

    def check_parameter(self, *_: Any) -> None:
        raise BayesRegError(
            f"parameter= has no meaning for the {self.family.name} family. Leave it out for the "
            f"probability of each level, or use kind='link' for the linear predictor."
        )

    def check_survival(self) -> None:
        raise _no_survival(self.family.name)


class OrderedLevel(Level):
    """One of several labels that have an order."""

    def predicted_link(self, predictors: list[np.ndarray]) -> np.ndarray:
        return predictors[0]

    def mean_over_effects(
        self, mean: MeanFunction, values: Values, sds: ByPredictor, *_: Any
    ) -> np.ndarray:
        cumulative = partial(normal_integrals.inverse_link_mean, self.family.link, sd=sds[MU])
        below = [cumulative(values[cut] - values[ETA]) for cut in self.family.cuts]
        return np.maximum(np.diff(below, axis=0, prepend=0, append=1), 0)

    def answer_axis(self, labels: Any, kind: str = "mean") -> pd.Index | None:
        return None if kind == "link" else super().answer_axis(labels)


# Gives the largest response on record, and some rows' weights and parameters; None if not known.
type FollowUp = Callable[[], tuple[float, np.ndarray, Values] | None]


class Complete(Kind):
    """Every response was seen exactly."""

    def warn_of_unseen_tail(self, follow_up: FollowUp, what: str, instead: str) -> None:
        """Warn if the model puts much of the response beyond the largest value on record.

        ``what`` rests on the mean, and a model of times offers ``instead`` in its place.
        """


class Censored(Complete):
    """Some responses are known only to lie in a range."""

    def warn_of_unseen_tail(self, follow_up: FollowUp, what: str, instead: str) -> None:
        if not (found := follow_up()):
            return
        (last, counts, values), family = found, self.family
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
