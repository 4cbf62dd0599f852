"""How each kind of response is predicted, averaged and labelled, and what cannot be asked of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.polynomial import chebyshev

from bayesreg.base.errors import BayesRegError, check_choice
from bayesreg.data.rows import MU, Rows
from bayesreg.model.families import links
from bayesreg.model.families.base import Values
from bayesreg.model.families.custom import Family
from bayesreg.model.families.mean_function import MeanFunction
from bayesreg.model.families.normal_integrals import ByPredictor, Shares
from bayesreg.model.families.times import hazard_power
from bayesreg.model.responses.base import Kind
from bayesreg.numerics.order_statistics import neighbours

if TYPE_CHECKING:
    from bayesreg.model.recipes.recipe import Recipe

# The nodes at which an average is found in order to interpolate it, and the relative error allowed.
_NODES = 24
_TOLERANCE = 1e-5
_RANGES = {"identity": None, "log": (0.0, np.inf)}


def describe(draws: np.ndarray, probs: np.ndarray, interpolate: bool = True) -> np.ndarray:
    """Each row's mean, sd and two quantiles over its ``draws``, as (rows, 4).

    ``draws`` is (rows, draws), and gets reordered in place. ``probs`` are the quantiles'
    probabilities. Unless it may ``interpolate``, each quantile is one of the draws.
    """
    count = draws.shape[1]
    mean = draws.mean(axis=1)
    centred = draws - mean[:, None]
    sd = np.sqrt(np.vecdot(centred, centred) / (count - 1))
    at, part = np.divmod(probs * (count - 1), 1) if interpolate else (np.ceil(probs * count) - 1, 0)
    low, high = neighbours(np.ascontiguousarray(draws), at.astype(int))
    return np.column_stack([mean, sd, low + part * (high - low) if interpolate else low])


class Number(Kind):
    """A real number."""

    mean_in_words = "the mean response"
    _instead_of_hazard_ratios = "effects()"

    # Predictions.

    @property
    def mean_shape(self) -> tuple[int, ...]:
        """The shape of one row's predicted mean under one draw: (), since it is a scalar."""
        return ()

    def predicted_mean(self, values: Values) -> np.ndarray:
        """E[y] as rows by draws, for one trial if the response has trials."""
        return self.family.expectation(values)

    def shortcuts_to_means[T](self, shortcuts: T) -> T | None:
        """Return ``shortcuts``, a fit's fast paths for predicted means, which suit a numeric y."""
        return shortcuts

    @property
    def link_parameters(self) -> tuple[str, ...]:
        """The parameters whose linear predictors ``kind="link"`` reports."""
        return (MU,)

    def predicted_link(self, predictors: list[np.ndarray]) -> np.ndarray:
        """The prediction on the link scale: the first and only one of the linear ``predictors``."""
        return predictors[0]

    def describe_outcomes(self, y: np.ndarray, probs: np.ndarray) -> np.ndarray:
        """Each row's mean, sd and quantiles of simulated y; a count's quantiles are counts."""
        return describe(y, probs, interpolate=not self.family.discrete)

    def describe_new_response(
        self, values: Values, replicates: Callable[[Values], np.ndarray], probs: np.ndarray
    ) -> np.ndarray:
        """The posterior predictive mean, sd and two quantiles of each row, as (rows, 4).

        ``replicates(values)`` simulates responses. Exact moments replace theirs where they can.
        """
        family = self.family
        summary = self.describe_outcomes(replicates(values), probs)
        if moments := family.moments(values):
            mean, variance = moments
            summary[:, 0] = mean.mean(axis=1)
            summary[:, 1] = np.sqrt(mean.var(axis=1) + np.mean(variance, axis=-1))
        elif family.truncated:
            summary[:, 0] = (family.expectation(values) * values.get("trials", 1)).mean(axis=1)
        elif isinstance(family, Family):
            summary[~family.has_mean(values).all(axis=1), :2] = np.nan
        return summary

    # Averages and effects.

    def mean_derivatives(
        self, mean: MeanFunction, values: Values, names: Sequence[str], parameter: str | None
    ) -> list[np.ndarray]:
        """The derivative of E[y], or of a ``parameter``, in each linear predictor in ``names``."""
        if mean.sole_parameter(parameter):
            return [links.slope(mean.link_of[name], mean.predictor(values, name)) for name in names]
        return [mean.central_difference(self.family.expectation, values, name) for name in names]

    def mean_derivative_along(
        self,
        mean: MeanFunction,
        values: Values,
        steps: dict[str, Any],
        parameter: str | None,
    ) -> Any:
        """The sum of the `mean_derivatives`, each times the step in its linear predictor."""
        each = self.mean_derivatives(mean, values, list(steps), parameter)
        return sum(slope * step for slope, step in zip(each, steps.values(), strict=True))

    def mean_over_effects(
        self,
        mean: MeanFunction,
        values: Values,
        sds: ByPredictor,
        parameter: str | None,
        shares: Shares,
    ) -> np.ndarray:
        """E[y], or a ``parameter``, averaged over normal group effects with these ``sds``."""
        return mean.over_effects(values, sds, parameter)

    def mean_diverges_in(self, mean: MeanFunction, values: Values, sds: ByPredictor) -> str | None:
        """The parameter, if any, whose group effects make the population mean of y infinite."""
        return None if self.family.mu_is_mean else mean.diverging(values, sds)

    @property
    def has_smooth_mean(self) -> bool:
        """Whether E[y] has no kink or jump in any parameter, so that it can be interpolated."""
        return self.family.smooth

    def average_at_shifts(
        self, average: Callable[[np.ndarray], np.ndarray], shifts: np.ndarray
    ) -> np.ndarray:
        """``average(shifts)``: a mean over rows, with each of some shifts added to a predictor.

        ``shifts`` is shifts by draws, and the result is shifts by subgroups by draws. Within a
        draw, a smooth mean is interpolated between Chebyshev nodes, so that the cost stops growing
        with the number of shifts.
        """
        if len(shifts) < 1.5 * _NODES or not self.has_smooth_mean or self.mean_shape:
            return average(shifts)
        middle = (shifts.max(axis=0) + shifts.min(axis=0)) / 2
        half = np.ptp(shifts, axis=0) / 2
        nodes = chebyshev.chebpts1(_NODES)
        with np.errstate(all="ignore"):
            known = average(middle + half * nodes[:, None])
            inverse = np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1))
            series = np.tensordot(inverse, known, 1)
            averages = chebyshev.chebval(((shifts - middle) / half)[:, None], series, tensor=False)
            errors = np.abs(series[-4:]).sum(axis=0)
            sound = (errors < _TOLERANCE * np.abs(averages)).all(axis=(1, 2))
        if not sound.all():
            averages[~sound] = average(shifts[~sound])
        return averages

    def range_of_average(self, link: str, parameter: str | None) -> tuple[float, float] | None:
        """The bounds on E[y] or on a ``parameter``, whose link this is; None if it has none."""
        if parameter is None and self.family.free_parameters:
            return None
        return _RANGES.get(link, (0.0, 1.0))

    def normalised_means(self, means: np.ndarray) -> np.ndarray:
        """``means`` unchanged; only the probabilities of levels need rescaling to add up to 1."""
        return means

    def observed_means(self, rows: Rows) -> np.ndarray | None:
        """Each row's observed y, per trial, to set against its predicted mean; None if censored."""
        return None if self.family.censored else rows.response / np.maximum(rows.trials, 1)

    # Labels.

    def answer_axis(self, recipe: Recipe, kind: str = "mean") -> pd.Index | None:
        """None: a row has one prediction, so needs no index of levels to label several."""
        return None

    def labelled_responses(self, y: np.ndarray, recipe: Recipe) -> np.ndarray:
        """``y`` unchanged, since a numeric response has no labels to restore from codes."""
        return y

    def stored_responses(self, y: np.ndarray) -> np.ndarray:
        """Simulated responses for ArviZ, unchanged, since a continuous y stays a float."""
        return y

    def exported_responses(self, y: np.ndarray, recipe: Recipe) -> tuple[np.ndarray, Any]:
        """``(y, None)``: a numeric response is exported as it is, with no labels for its codes."""
        return y, None

    # Questions that only some responses can answer.

    def standardized_noise(self) -> str | None:
        """The name of the noise's sd if standardising divides y by its own sd; otherwise None.

        It does in a linear model, unless censoring or truncation hides the spread of y.
        """
        family = self.family
        hidden = family.censored or family.truncated
        return family.noise if family.additive and not (hidden or family.free_parameters) else None

    def check_median(self) -> None:
        """Do nothing, since a numeric response has a median to predict; several labels raise."""

    def check_parameter(self, parameter: Any, inner: Sequence[str]) -> None:
        """Raise unless ``parameter`` is mu, an estimated one of the family's, or in ``inner``.

        ``inner`` names the parameters of a nonlinear formula.
        """
        if parameter == self.family.known:
            raise BayesRegError(
                f"{parameter} is known for each row, so the fit does not estimate it."
            )
        check_choice("parameter", parameter, (MU, *self.family.parameters, *inner))

    def check_survival(self) -> None:
        """Do nothing, since P(y > t) applies to any numeric response; one of labels raises."""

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
        if (family := self.family).link != "logit":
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
        if (name := hazard_power(self.family)) not in scalars:
            why = f"{name} has a formula" if name else f"the family is {self.family.name}"
            raise BayesRegError(
                f"Hazard ratios need proportional hazards, as in a weibull model with one shape, "
                f"and here {why}. Use {self._instead_of_hazard_ratios}."
            )
        return -scalars[name]
