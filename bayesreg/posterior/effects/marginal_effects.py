"""Average marginal effects and contrasts, on the scale of the response."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import (
    BayesRegError,
    EstimateWarning,
    check_choice,
    listing,
    warn,
)
from bayesreg.inference.posterior import Posterior
from bayesreg.model.recipes.column_values import ColumnValues, quartiles_of
from bayesreg.model.spec import Spec
from bayesreg.posterior import estimates
from bayesreg.posterior.effects import comparisons, estimand, margins, population, slopes
from bayesreg.posterior.effects.additive import averager_of
from bayesreg.posterior.effects.answers import Answers
from bayesreg.posterior.effects.averages import Averager, Slope
from bayesreg.posterior.effects.comparisons import Comparison, Contrast
from bayesreg.posterior.effects.estimand import readers
from bayesreg.posterior.effects.interpolation import interpolated
from bayesreg.posterior.effects.query import Query
from bayesreg.posterior.prediction.tables import Question
from bayesreg.posterior.prediction.unseen_tail import warn_of_unseen_tail

# The rows that stand in for a column's training values, where those are not at hand.
_SPAN = 129
# The arrays of draws, each the size of the answer, that are in memory at once.
_COPIES = 4
_ROUNDING = 4 * np.finfo(float).eps


class _Change(NamedTuple):
    """How a column is changed: among the values of a ``comparison``, along a ``slope``, or by 1."""

    name: str
    comparison: Comparison | None = None
    slope: Slope | None = None

    @property
    def contrasts(self) -> dict[str, Contrast]:
        """What each of its rows in the table compares, by the row's label."""
        return self.comparison.contrasts if self.comparison else {self.name: Contrast(self.name)}


def _training_values(averager: Averager, name: str, values: Any) -> ColumnValues:
    """The levels and quartiles of the training columns, which set an effect's default contrast.

    If a saved fit lacks them, those of ``name`` are computed from the rows at hand.
    """
    spec = averager.spec
    if spec.recipe.values is not None:
        return spec.recipe.values
    frame = averager.frame if spec.rows is None else spec.table
    if values is None and not spec.recipe.kinds[name] and frame[name].nunique() < 2:
        raise BayesRegError(
            f"{name!r} has one value in these rows, and this fit's file does not say which values "
            f"it had in training. Pass values= with those to compare, or fit and save again."
        )
    return ColumnValues.learn(
        frame, [name], [name], None if spec.rows is None else spec.rows.counts
    )


def _rows_over_range(averager: Averager, name: str, learned: ColumnValues) -> pd.DataFrame:
    """Rows in which a column of numbers runs over its range in training, if that is known."""
    if averager.spec.rows is not None:
        return averager.spec.table
    if name not in learned.quartiles:
        return averager.frame
    x = np.interp(np.linspace(0, 1, _SPAN), [0, 0.25, 0.75, 1], learned.quartiles[name])
    frame = averager.frame.iloc[np.arange(_SPAN) % len(averager.frame)]
    frame[name] = x
    return frame


def _plan_change(averager: Averager, name: str, values: Any, pairs: Any, ratio: bool) -> _Change:
    """Decide what a column's effect compares: given values, levels, a slope, or two quartiles."""
    spec = averager.spec
    factors = averager.query.readers[name]
    factor = comparisons.factor_of(spec, factors)
    levels = None if factor is None else list(factor.levels or ())
    if factor and levels and pairs != "sequential":
        levels.sort(key=lambda level: level != factor.baseline)
    labelled = spec.recipe.kinds[name]
    weighted = isinstance(pairs, Mapping)
    given = pairs if weighted else values
    learned = _training_values(averager, name, levels if given is None else given)
    if labelled and levels is None:
        levels = list(learned.labels[name])
    if weighted:
        return _Change(name, comparisons.by_weights(name, pairs, levels, labelled))
    by_one = False
    if values is not None:
        values = comparisons.checked_values(name, values, levels, labelled)
    elif levels is not None:
        values = comparisons.values_of(levels, labelled)
    elif name in learned.pairs:
        values = list(learned.pairs[name])
        by_one = values[1] - values[0] == 1
    else:
        frame = _rows_over_range(averager, name, learned)
        x = frame[name].to_numpy(dtype=float)
        smooth = not any(slopes.jumps(spec.recipe, factor, frame, name) for factor in factors)
        if smooth and ratio:
            return _Change(name)
        if smooth and (slope := averager.slope_in(name, x)) is not None:
            return _Change(name, slope=slope)
        least, low, high, most = learned.quartiles.get(name) or quartiles_of(x, None)
        values = [low, high] if low < high else sorted({least, most})
    averager.query.check_size(comparisons.count(values, pairs), copies=_COPIES)
    comparison = comparisons.in_pairs(name, values, pairs, "/" if ratio else "-", bool(levels))
    if by_one:
        comparison = comparison._replace(contrasts={name: Contrast(name)})
    return _Change(name, comparison)


def _differences(averager: Averager, changes: list[_Change]) -> np.ndarray:
    """Draws of each requested marginal effect: an average derivative, or a contrast of means."""
    of_slopes = averager.slopes({one.name: one.slope for one in changes if one.slope is not None})
    draws = [
        averager.differences(name, comparison) if comparison else of_slopes[name][None]
        for name, comparison, _ in changes
    ]
    return np.concatenate(draws) if len(draws) > 1 else draws[0]


def _ratio_terms(averager: Averager, changes: list[_Change]) -> np.ndarray:
    """Draws of the two average predictions, [numerator, denominator], of each ratio effect."""
    pairs: list[Any] = []
    usual = cache(lambda: averager.average(averager.rows))
    for name, comparison, _ in changes:
        if comparison:
            pairs += list(comparison.sides(averager.averages_at(name, comparison.values)))
            continue
        try:
            raised = averager.rows_with(name, averager.frame[name] + 1)
            pairs.append([averager.average(raised), usual()])
        except BayesRegError as error:
            raise BayesRegError(
                f"A ratio compares {name} + 1 with {name}, where this model has no value. Pass "
                f"values= with two that it covers. {error}"
            ) from None
    return np.array(pairs)


def _ratios(spec: Spec, pairs: np.ndarray, labels: list[str], on_mean: bool) -> np.ndarray:
    """Divide draws of average predictions to get ratio effects, and warn where they mislead.

    ``pairs`` is subgroups by effects by (numerator, denominator), with draws last.
    """
    above = pairs[:, :, 0]
    below = pairs[:, :, 1]
    unsure = (below.min(axis=-1) <= 0) & (below.max(axis=-1) >= 0)
    if len(at := np.unique(np.nonzero(unsure)[1])):
        warn(
            f"The average that divides {listing([labels[k] for k in at], 5)} may be zero, so that "
            f"ratio has no stable mean or sd. Use kind='difference'.",
            EstimateWarning,
        )
    text, lookup = spec.recipe.response
    if on_mean and not lookup and text.removeprefix("np.").startswith("log"):
        warn(
            f"These are ratios of averages of {text}, which change with the units. For ratios of "
            f"the response itself, use family='lognormal' without the log.",
            EstimateWarning,
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = above / below
    # Equal averages give exactly 1, however a contrast's weights were rounded.
    return np.where(np.abs(ratios - 1) < _ROUNDING, 1.0, ratios)


def check_reach(spec: Spec, column: Any, parameter: str | None, call: str) -> None:
    """Refuse a ``parameter`` that has no formula, and a column that only moves another one."""
    only = Question("mean", parameter).needs(spec)
    if parameter in spec.layout.scalars:
        raise BayesRegError(
            f"{parameter} is one number for all rows, so no column has an effect on it. Give it a "
            f"formula, as in 'y ~ x; {parameter} ~ x'."
        )
    if not isinstance(column, str) or column in readers(spec, only):
        return
    if others := [p for p in spec.recipe.designs if column in readers(spec, (p,))]:
        raise BayesRegError(
            f"{column!r} is only in the formula of {others[0]}, so it has no effect on "
            f"{parameter or 'the mean'}. Use {call}({column!r}, parameter={others[0]!r})."
        )


def _columns_asked(spec: Spec, name: Any, parameter: str | None) -> list[str]:
    """The columns whose effects were asked for, or all; an error for any that has none."""
    for column in population.as_list(name) or [None]:
        check_reach(spec, column, parameter, "effects")
    only = Question("mean", parameter).needs(spec)
    uses = readers(spec, only)
    names = list(readers(spec, only, offsets=False)) if name is None else population.as_list(name)
    for column in names:
        if isinstance(column, str) and column in estimand.grouping_only(spec):
            raise BayesRegError(
                f"{column!r} only labels groups, whose effects are in summary() and "
                f"plot.group_effects(); best({column!r}) ranks them. effects() takes one of: "
                f"{listing(uses) or 'none'}."
            )
        check_choice("predictor column", column, uses)
    if not names:
        raise BayesRegError("There is no predictor to give an effect for; see summary().")
    return list(dict.fromkeys(names))


def effects(
    posterior: Posterior,
    name: Any,
    *,
    values: Any = None,
    pairs: Any = "baseline",
    parameter: str | None = None,
    kind: str = "difference",
    **options: Any,
) -> Answers:
    """Posterior draws of the average marginal effects of the columns ``name``, or of all.

    This computes ``Fit.effects``; the other ``options`` are those of `Query`.
    """
    spec = posterior.spec
    ratio = kind == "ratio"
    check_choice("kind", kind, ("difference", "ratio"))
    names = _columns_asked(spec, name, parameter)
    if values is not None and len(names) > 1:
        raise BayesRegError(
            "values= belongs to one column; name it, as in effects('x', values=...)."
        )
    comparisons.check_pairs(pairs, names, values)
    query = Query(posterior, parameter, {}, **options)
    whole = averager_of(query, query.people.frame)
    if parameter is None:
        warn_of_unseen_tail(posterior, whole.rows, "effects on")
    changes = [_plan_change(whole, column, values, pairs, ratio) for column in names]
    if pairs != "baseline" and not any(change.comparison for change in changes):
        raise BayesRegError(
            f"pairs={pairs!r} compares levels, and there are only numbers in {listing(names)}. "
            f"List those to compare in values=, or write the column as a factor, C(x)."
        )
    labels = [label for change in changes for label in change.contrasts]
    query.check_size(len(labels), copies=_COPIES)
    draws = interpolated(
        whole,
        partial(_ratio_terms if ratio else _differences, changes=changes),
        lambda averages: averages[:, 0] / averages[:, 1] if ratio else averages,
    )
    draws = np.moveaxis(draws, -2, 0)
    treated = dict.fromkeys(names, query.estimand)
    ends = accumulate((len(change.contrasts) for change in changes), initial=0)
    for (column, compared, _), (start, stop) in zip(changes, pairwise(ends), strict=True):
        # In (1 | site:arm), another arm is another level, so whole rows are encoded again.
        if compared and estimand.varies_by_group(spec, own := estimand.of(query, [column]), column):
            query.estimand = treated[column] = own
            means = margins.means_at(query, {column: compared.values})[0]
            contrasts = compared.sides(means) if ratio else compared.differences(means)
            draws[:, start:stop] = np.moveaxis(contrasts, 2 if ratio else 1, 0)
    if ratio:
        draws = _ratios(spec, draws, labels, parameter is None)
    what = "The ratio of averages of" if ratio else "The average effect on"
    answers = query.answers(draws.swapaxes(0, 1), pd.Index(labels, name="effect"), what, treated)
    described = {k: tuple(v) for change in changes for k, v in change.contrasts.items()}
    kind_attrs = estimates.of_ratios(posterior) if ratio else {"ratio": False}
    return answers._replace(attrs=answers.attrs | {"effects": described} | kind_attrs)
