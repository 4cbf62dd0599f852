"""The kinds of response that are labels. Each class holds only what differs from its parents."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import (
    BayesRegError,
    check_choice,
)
from bayesreg.data import limits, response_levels, table
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.design import Design
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.moments import Moments, norms
from bayesreg.data.response import Coding, binary_coding
from bayesreg.data.response_levels import Categories
from bayesreg.data.rows import MU, Rows
from bayesreg.model.families import normal_integrals
from bayesreg.model.families.base import ETA, Values
from bayesreg.model.families.mean_function import MeanFunction
from bayesreg.model.families.normal_integrals import ByPredictor, Shares
from bayesreg.model.families.of_levels import OfLevels
from bayesreg.model.responses.checks import NoiseChecks
from bayesreg.model.responses.display import PriorView
from bayesreg.model.responses.encoding import (
    Confounded,
    DesignLearner,
    ResponseColumn,
    ScalarRules,
    collinear_columns,
)
from bayesreg.model.responses.numeric import Count, Proportion, Response
from bayesreg.model.responses.scoring import HeldOutPredictions, Metrics, RowPredictor, Statistic
from bayesreg.numerics.metrics import weighted_mean
from bayesreg.numerics.thinning import thinned


def _require_finite(y: ResponseColumn) -> None:
    """Refuse an infinite number among the labels of a response."""
    if not table.is_labels(y.values):
        table.require_finite(y.values.to_numpy(), y.values.index, y.text)


def _share_of(position: int) -> Statistic:
    """The predictive-check statistic that is the share of rows at one level."""
    return lambda replicates: (replicates.y == position).mean(axis=1)


class _Label(Count):
    """A label, whose probability is all that there is to predict, and fixes its variance."""

    def describe_new_response(
        self, values: Values, replicates: Any, probs: np.ndarray
    ) -> np.ndarray:
        """The predictive mean, sd and quantiles of the 0/1 indicator of the event or each level."""
        chances = np.atleast_2d(self.predicted_mean(values).mean(axis=-1))[..., None]
        return np.hstack([np.hstack([p, np.sqrt(p * (1 - p)), probs > 1 - p]) for p in chances])

    def check_survival(self) -> None:
        """Raise, since a survival probability P(y > t) has no meaning for labels."""
        raise BayesRegError(
            f"survival() is P(y > t) for a response of numbers, and the {self.family.name} family "
            f"has labels. Use predict() for the probability of each."
        )

    def label_sources(self, formula: Formula) -> tuple[Source, ...]:
        """The formula's response, whose values are read as labels even if they are numbers."""
        return (formula.response,)

    def noise_checks(self) -> NoiseChecks:
        """The name of the set of residual checks for a binary or categorical y: "labels"."""
        return "labels"

    def score_variance(self, estimate: float) -> float:
        """An overdispersion factor of 1, since a label's probability fixes its variance."""
        return 1.0

    def score_variance_df(self, spare: int) -> float:
        """Practically infinite degrees of freedom, as a label's variance is not estimated."""
        return 1e9


class Binary(_Label, Proportion):
    """One of two labels."""

    too_many_labels = "a binary model needs two. Recode it or change the family"
    r2_variance = Response.r2_variance
    special_plots = ("calibration",)
    closing_plots = (
        ("calibration", "Calibration on the {rows} rows: the curve should follow the diagonal."),
    )
    curve_style = "events"
    fitted_label = "fitted P({outcome})"
    pit_caption = "Binary labels make this a weak check; prefer calibration()."

    def learn_event(self, y: ResponseColumn) -> Coding:
        """Decide from the training column and ``event=`` which label is coded 1, and which 0."""
        _require_finite(y)
        return binary_coding(y.values, y.event)

    def coding_lines(self, name: str, coding: Coding | None) -> list[tuple[str, str]]:
        """The printout's (label, text) line that says which value of y is the event."""
        assert coding is not None
        against = "" if coding.other is None else f" (against {coding.other})"
        return [("event", f"{name} = {coding.event}{against}")]

    def distribution_name(self) -> str:
        """The name "binomial", since a binary outcome is a count of events in one trial."""
        return "binomial"  # A label is a count of one trial.

    def exported_responses(self, y: np.ndarray, recipe: Any) -> tuple[np.ndarray, Any]:
        """The 0/1 codes of y for export, with the labels that 0 and 1 stand for.

        If the user's 0 was the event, the codes are flipped back to the user's, and need no labels.
        """
        levels = recipe.coding.other, recipe.coding.event
        return (1 - y, None) if levels == ("1", "0") else (y, levels)

    def metrics(self, predictions: HeldOutPredictions) -> Metrics:
        """The log loss, Brier score, AUC and accuracy of predictions for held-out rows."""
        return self.trial_metrics(predictions)

    def loo_residual_method[T](self, from_distribution: T, from_log_score: T) -> T:
        """Choose ``from_log_score``, the quick way to leave-one-out residuals for two outcomes.

        The probability of the observed outcome then gives the whole predictive distribution.
        """
        return from_log_score

    def object_to_density(self, claim: str) -> None:
        """Refuse to compare a binary model with a continuous one; ``claim`` opens the message."""
        raise BayesRegError(f"{claim}. Compare binary models with each other.")

    def ppc_plot(self) -> str:
        """The name of the posterior predictive plot for a binary response: "event_rates"."""
        return "event_rates"

    def prior_view(self, simulate: Callable[[str], np.ndarray], y: np.ndarray | None) -> PriorView:
        """Simulate each row's probability, which says more of a prior than its label does."""
        return PriorView(simulate("mean"), None, self.mean_label, (0, 1))


class Level(_Label):
    """One of several labels, in an order or not."""

    too_many_labels = "the family is for a few levels. Merge some, or change the family"
    family: OfLevels
    mean_in_words = "each level's probability"
    special_plots = ("shares",)
    curve_style = "levels"
    mean_label = "P({outcome})"
    fitted_label = "fitted mean position among the levels"
    effects_heading = "Average effects on each level's probability"

    def learn_categories(self, y: ResponseColumn) -> Categories:
        """The response's levels in order, from the training column and any ``levels=``."""
        _require_finite(y)
        return response_levels.learn(y.values, y.levels, self.family.ordered, y.dtype)

    def equation_symbol(self) -> tuple[str, str]:
        """The symbol and link for the printed equation: a bare "eta", as labels have no mean."""
        return "eta", "identity"

    @property
    def mean_shape(self) -> tuple[int, ...]:
        """The shape of one row's prediction under one draw: (levels,), a probability for each."""
        return (len(self.family.levels),)

    def predicted_mean(self, values: Values) -> np.ndarray:
        """Each level's probability, as (levels, rows, draws), which stands in for a mean."""
        return self.family.probabilities(values)

    def shortcuts_to_means(self, shortcuts: Any) -> None:
        """None: the fast paths for predicted means need one number a row, not one per level."""
        return None

    def mean_derivatives(self, mean: MeanFunction, values: Values, *_: Any) -> list[np.ndarray]:
        """The derivatives of the levels' probabilities, an array for each linear predictor."""
        return self.family.probability_slopes(values)

    def mean_derivative_along(
        self, mean: MeanFunction, values: Values, steps: dict[str, Any], *_: Any
    ) -> np.ndarray:
        """The derivative of the levels' probabilities along ``steps`` in the linear predictors."""
        return self.family.probability_slope_along(values, list(steps.values()))

    def mean_diverges_in(self, *_: Any) -> None:
        """None: probabilities are bounded, so no group effect can make their mean infinite."""
        return None

    def normalised_means(self, means: np.ndarray) -> np.ndarray:
        """Rescale the levels' probabilities, along the first axis, so that they add up to 1."""
        return means / means.sum(axis=0)

    def observed_means(self, rows: Rows) -> None:
        """None, since a label is no number to set against a predicted mean."""
        return None

    def answer_axis(self, recipe: Any, kind: str = "mean") -> pd.Index | None:
        """The response's levels as a pandas index named "category", to label predictions."""
        return pd.Index(recipe.categories.values, name="category")

    def labelled_responses(self, y: np.ndarray, recipe: Any) -> np.ndarray:
        """Turn the integer codes ``y`` back into the response's original labels."""
        return recipe.categories.values[y.astype(np.intp)]

    def exported_responses(self, y: np.ndarray, recipe: Any) -> tuple[np.ndarray, Any]:
        """Responses for export: (original values, None) if numeric, else (codes, level names)."""
        if recipe.categories.numbers:
            return self.labelled_responses(y, recipe), None
        return y, recipe.categories.levels

    def check_median(self) -> None:
        """Raise, since a predicted median has no meaning for a response of labels."""
        raise BayesRegError(
            f"kind='median' is for a response of numbers, and the {self.family.name} family has "
            f"labels. Use kind='mean' for the probability of each."
        )

    def check_parameter(self, *_: Any) -> None:
        """Raise, since an ordinal or categorical model has no ``parameter=`` to predict."""
        raise BayesRegError(
            f"parameter= has no meaning for the {self.family.name} family. Leave it out for the "
            f"probability of each level, or use kind='link' for the linear predictor."
        )

    def metrics(self, predictions: HeldOutPredictions) -> Metrics:
        """Held-out log loss, Brier score, accuracy and, if ordinal, ranked probability score."""
        rows = predictions.rows
        blocks = map(self.family.probabilities, predictions.parameter_draws())
        p = np.hstack([block.mean(axis=2) for block in blocks])
        errors = p - (np.arange(len(p))[:, None] == rows.response)
        losses = {
            "log_loss": -predictions.log_densities(),
            "brier": (errors**2).sum(axis=0),
            "accuracy": p.argmax(axis=0) == rows.response,
        }
        if self.family.ordered:  # The ranked probability score, of the cumulative probabilities.
            losses["rps"] = (errors.cumsum(axis=0)[:-1] ** 2).mean(axis=0)
        return {name: weighted_mean(loss, rows.counts) for name, loss in losses.items()}

    def require_r2(self) -> None:
        """Raise, since a response of labels has no variance for an R2 to explain."""
        raise BayesRegError(
            f"R2 has no meaning for the {self.family.name} family, whose response has no variance. "
            f"Use metrics(test) for the log loss and the accuracy, or loo() to compare models."
        )

    def ppc_statistics(
        self, name: Any, label: str, known: Mapping[str, Statistic]
    ) -> dict[str, Statistic]:
        """The predictive-check statistics that ``name`` asks for, as functions by label.

        "shares" gives each level's share of the rows. The numeric statistics in ``known`` are
        allowed only if the levels are ordered.
        """
        if isinstance(name, str) and name == "shares":
            return {f"share: {level}": _share_of(k) for k, level in enumerate(self.family.levels)}
        if not self.family.ordered:
            raise BayesRegError(
                f"The statistic {name!r} has no meaning for unordered categories. Use 'shares', "
                f"with by= for a column, or a function of each row's position among the levels."
            )
        check_choice("statistic", name, [*known, "shares"])
        return {label: known[name]}

    def point_predictions(
        self, predictor: RowPredictor, rows: Rows, weights: np.ndarray
    ) -> np.ndarray:
        """The code of each row's likeliest level, with the draws weighted by ``weights``."""
        probabilities = self.family.probabilities(predictor.values(rows))
        return (weights * probabilities).sum(axis=-1).argmax(axis=0)

    def object_to_density(self, claim: str) -> None:
        """Refuse to compare a label model with a continuous one; ``claim`` opens the message."""
        raise BayesRegError(f"{claim}. Compare models of labels with each other.")

    def ppc_plot(self) -> str:
        """The name of the posterior predictive plot for several labels: "shares" of each level."""
        return "shares"

    def plots_by_predictor(self) -> tuple[str, ...]:
        """The plots that a report repeats for each predictor: the levels' "shares"."""
        return ("shares",)

    def report_tables(self) -> set[str]:
        """The names of the optional tables in a report: any odds ratios, but no R2."""
        return super().report_tables() - {"r2"}

    def effect_index_names(self, names: list[Any], y: str) -> list[Any]:
        """Name the last index level, which holds the response's levels, after the response."""
        return [*names[:-1], y]

    def fitted_positions(self, means: np.ndarray) -> np.ndarray:
        """Each row's expected position among the levels, from probabilities (rows, levels)."""
        return means @ np.arange(1, means.shape[1] + 1)

    def missing_mle_caution(self, sentence: str, missing: np.ndarray) -> list[str]:
        """Always caution: a cutpoint has no MLE if no row lies beyond it."""
        return [sentence]


class UnorderedLevel(Level):
    """One of several labels. Each but the first has its own copy of the formula."""

    def predictor_formulas(self, formula: Formula) -> list[tuple[Formula, str | None]]:
        """A (copy of the formula, level) pair for each level but the first, the reference."""
        by_level = self.family.by_level.items()
        return [(replace(formula, parameter=name), level) for name, level in by_level]

    def learn_design(self, formula: Formula, learn: DesignLearner, n_rows: int) -> Design:
        """Build the fixed-effects design, and raise if one for each level would be too large."""
        design = super().learn_design(formula, learn, n_rows)
        limits.enforce_levels(n_rows, len(design.names), len(self.family.levels))
        return design

    def coding_lines(self, name: str, coding: Coding | None) -> list[tuple[str, str]]:
        """The printout's (label, text) line that lists the levels, the reference level first."""
        first, *rest = self.family.levels
        return [("levels", f"{first} (whose eta is 0), {', '.join(rest)}")]

    @property
    def link_parameters(self) -> tuple[str, ...]:
        """The names of the linear predictors that ``kind="link"`` reports: one per later level."""
        return tuple(self.family.by_level)

    def predicted_link(self, predictors: list[np.ndarray]) -> np.ndarray:
        """Stack the levels' linear predictors along a first axis, after the reference's zeros."""
        return np.array([np.zeros_like(predictors[0]), *predictors])

    def mean_over_effects(
        self, mean: MeanFunction, values: Values, sds: ByPredictor, parameter: Any, shares: Shares
    ) -> np.ndarray:
        """Each level's probability, averaged over normal group effects by quasi-Monte Carlo."""
        # Each level has effects of its own, so a product of rules would be far too large.
        return normal_integrals.by_sobol(
            lambda shifts: self.predicted_mean(mean.shifted(values, shifts)), sds, shares
        )

    def check_predictors[T](self, one: Callable[[], T], each_level: Callable[[], T]) -> T:
        """Call ``each_level``, which checks the fit of every level's own linear predictor."""
        return each_level()

    def coefficient_label(self, escape: Callable[[str], str]) -> str:
        """A template for a coefficient plot's axis label: log odds against the reference level."""
        return "log odds against {outcome} = " + escape(self.family.levels[0])


class OrderedLevel(Level):
    """One of several labels that have an order. Cutpoints take the place of the intercept."""

    def learn_design(self, formula: Formula, learn: DesignLearner, n_rows: int) -> Design:
        """Build a fixed-effects design; the main formula's intercept gives way to cutpoints."""
        if formula.parameter != MU:  # The parameters of a curve keep their intercepts.
            return super().learn_design(formula, learn, n_rows)
        reserved = {"Intercept", "cut", *self.family.parameters}
        return learn(((), *filter(None, formula.terms)), reserved).without_intercept()

    def scalar_parameters(self) -> dict[str, ScalarRules]:
        """No scalar parameters: the cutpoints are the family's only ones, and form one vector."""
        return {}

    def empty_levels(self, rows: Rows) -> np.ndarray:
        """The indices of the ordinal levels that occur in none of the ``rows``."""
        return np.setdiff1d(np.arange(len(self.family.levels)), rows.response)

    def confounded_columns(self, moments: Moments, rows: Rows | None) -> Confounded:
        """The columns that add up to a constant, which the cutpoints supply already."""
        x = moments.r[:-1, :-1]
        ones = moments.ones
        columns = np.zeros(0, dtype=np.int64)
        if len(x) and ones @ ones > (1 - 1e-12) * moments.n:
            weights = np.linalg.lstsq(x / norms(x), ones / np.sqrt(moments.n))[0]
            columns = collinear_columns(weights[None])
        return Confounded(columns, "are collinear with the cutpoints")

    def coding_lines(self, name: str, coding: Coding | None) -> list[tuple[str, str]]:
        """The printout's (label, text) line that lists the levels in order, as "a < b < c"."""
        return [("levels", " < ".join(self.family.levels))]

    def mean_over_effects(
        self, mean: MeanFunction, values: Values, sds: ByPredictor, *_: Any
    ) -> np.ndarray:
        """Each level's probability, averaged over normal group effects with the sds ``sds``.

        Each cumulative probability is averaged, and adjacent ones are then subtracted.
        """
        cumulative = partial(normal_integrals.inverse_link_mean, self.family.link, sd=sds[MU])
        below = [cumulative(values[cut] - values[ETA]) for cut in self.family.cuts]
        return np.maximum(np.diff(below, axis=0, prepend=0, append=1), 0)

    def answer_axis(self, recipe: Any, kind: str = "mean") -> pd.Index | None:
        """The levels as an index to label predictions; None for the single linear predictor."""
        return None if kind == "link" else super().answer_axis(recipe)

    def noise_checks(self) -> NoiseChecks:
        """The name of the set of residual checks for an ordinal response: "cutpoints"."""
        return "cutpoints"

    def check_draws(self, theta: np.ndarray, draws: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Posterior draws of the cutpoints for simulated checks, recentred on their mean."""
        # The cutpoints' common level moves with eta, so only their distances are drawn.
        cuts = thinned(draws, len(theta))[:, indices]
        centred = cuts - cuts.mean(axis=1, keepdims=True) + draws[:, indices].mean()
        return np.resize(centred, (len(theta), len(indices)))

    def coefficient_label(self, escape: Callable[[str], str]) -> str:
        """A template for a coefficient plot's axis label: the link of being at a higher level."""
        return "{link} of higher {outcome}, up to " + escape(self.family.levels[-1])
