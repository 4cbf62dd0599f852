"""Average marginal effects and contrasts, on the scale of the response."""

from __future__ import annotations

import ast
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import (
    BayesRegError,
    EstimateWarning,
    check_choice,
    check_known,
    listing,
    warn,
)
from bayesreg.data.formulas import syntax
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.labels import label_of
from bayesreg.inference.posterior import Posterior
from bayesreg.model.recipes.column_values import ColumnValues, quartiles_of
from bayesreg.model.spec import Spec
from bayesreg.posterior.effects import estimand, margins, population, slopes
from bayesreg.posterior.effects.additive import averager_of
from bayesreg.posterior.effects.answers import Answers
from bayesreg.posterior.effects.averages import Averager, Slope
from bayesreg.posterior.effects.estimand import readers
from bayesreg.posterior.effects.interpolation import interpolated
from bayesreg.posterior.effects.query import Query
from bayesreg.posterior.prediction.tables import Question
from bayesreg.posterior.prediction.unseen_tail import warn_of_unseen_tail

# The rows that stand in for a column's training values, where those are not at hand.
_SPAN = 129


def _own_levels(spec: Spec, factors: list[Factor]) -> list[str] | None:
    """A column's levels, baseline first, if the formula uses it directly as a factor; or None.

    ``factors`` are the formula's expressions that use the column.
    """
    for factor in (factor for factor in factors if factor.levels is not None):
        node = syntax.parse(factor.source.code, frozenset(spec.recipe.functions)).tree
        while isinstance(node, ast.Call) and ast.unparse(node.func) in ("C", "I"):
            node = node.args[0]
        if isinstance(node, ast.Name) or ast.unparse(getattr(node, "func", node)) == "Q":
            return sorted(factor.levels or (), key=lambda level: level != factor.baseline)
    return None


def _checked_values(name: str, values: Any, levels: list[str] | None, labelled: bool) -> list[Any]:
    """Check ``values=``; give labels if the column is ``labelled``, and otherwise floats."""
    listed = population.listed(values, "values=")
    if len(listed) < 2 or len(set(map(str, listed))) < len(listed):
        raise BayesRegError(
            f"values must list two or more different values of {name!r}, the baseline first; "
            f"got {values!r}."
        )
    if labelled:
        listed = [label_of(value) for value in listed]
        check_known(f"level of {name!r},", listed, levels or listed)
        return listed
    if not all(map(population.is_finite, listed)):
        raise BayesRegError(
            f"{name!r} holds numbers, so values must be finite ones; got {values!r}."
        )
    return [float(value) for value in listed]


class _Change(NamedTuple):
    """How a column is changed: to each of some ``values``, along a ``slope``, or else by 1."""

    name: str
    labels: list[str]
    values: list[Any] | None = None
    slope: Slope | None = None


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


def _plan_change(averager: Averager, name: str, values: Any, ratio: bool) -> _Change:
    """Decide what a column's effect compares: given values, levels, a slope, or two quartiles."""
    spec = averager.spec
    factors = averager.query.readers[name]
    levels = _own_levels(spec, factors)
    labelled = spec.recipe.kinds[name]
    learned = _training_values(averager, name, levels if values is None else values)
    if labelled and levels is None:
        levels = list(learned.labels[name])
    if values is not None:
        values = _checked_values(name, values, levels, labelled)
    elif levels is not None:
        values = levels if labelled else [float(level) for level in levels]
    elif name in learned.pairs:
        values = list(learned.pairs[name])
        if values[1] - values[0] == 1:
            return _Change(name, [name], values)
    else:
        frame = _rows_over_range(averager, name, learned)
        x = frame[name].to_numpy(dtype=float)
        smooth = not any(slopes.jumps(spec.recipe, factor, frame, name) for factor in factors)
        if smooth and ratio:
            return _Change(name, [name])
        if smooth and (slope := averager.slope_in(name, x)) is not None:
            return _Change(name, [name], slope=slope)
        least, low, high, most = learned.quartiles.get(name) or quartiles_of(x, None)
        values = [low, high] if low < high else sorted({least, most})
    if len(values) < 2:
        raise BayesRegError(f"{name!r} has one value in these rows; pass values= to contrast.")
    first, *labels = _value_labels(values)
    sign = "/" if ratio else "-"
    return _Change(name, [f"{name}: {label} {sign} {first}" for label in labels], values)


def _differences(averager: Averager, changes: list[_Change]) -> np.ndarray:
    """Draws of each requested marginal effect: an average derivative, or a contrast of means."""
    of_slopes = averager.slopes({one.name: one.slope for one in changes if one.slope is not None})
    draws = [
        averager.differences(name, values) if values else of_slopes[name][None]
        for name, _, values, _ in changes
    ]
    return np.concatenate(draws) if len(draws) > 1 else draws[0]


def _ratio_terms(averager: Averager, changes: list[_Change]) -> np.ndarray:
    """Draws of the two average predictions, [numerator, denominator], of each ratio effect."""
    pairs = []
    usual = cache(lambda: averager.average(averager.rows))
    for name, _, values, _ in changes:
        if values:
            base, *others = averager.averages_at(name, values)
            pairs += [[other, base] for other in others]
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
        return above / below


def _value_labels(values: list[Any]) -> list[str]:
    """Short, distinct texts for the values that are compared, with negative ones in brackets."""
    short = [v if isinstance(v, str) else f"{v:.6g}" for v in values]
    if len(set(short)) < len(short):
        short = [label_of(value) for value in values]
    return [f"({text})" if text.startswith("-") else text for text in short]


def _columns_asked(spec: Spec, name: Any, parameter: str | None) -> list[str]:
    """The columns whose effects were asked for, or all; an error for any that has none."""
    only = Question("mean", parameter).needs(spec)
    if parameter in spec.layout.scalars:
        raise BayesRegError(
            f"{parameter} is one number for all rows, so no column has an effect on it. Give it a "
            f"formula, as in 'y ~ x; {parameter} ~ x'."
        )
    uses = readers(spec, only)
    names = list(readers(spec, only, offsets=False)) if name is None else population.as_list(name)
    for column in names:
        if isinstance(column, str) and column in spec.recipe.kinds and column not in uses:
            if others := [p for p in spec.recipe.designs if column in readers(spec, (p,))]:
                raise BayesRegError(
                    f"{column!r} is only in the formula of {others[0]}, so it has no effect on "
                    f"{parameter or 'the mean'}. Use effects({column!r}, parameter={others[0]!r})."
                )
            raise BayesRegError(
                f"{column!r} only labels groups, whose effects are in summary() and "
                f"plot.group_effects(). effects() takes one of: {listing(uses) or 'none'}."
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
    query = Query(posterior, parameter, {}, **options)
    whole = averager_of(query, query.people.frame)
    if parameter is None:
        warn_of_unseen_tail(posterior, whole.rows, "effects on")
    changes = [_plan_change(whole, column, values, ratio) for column in names]
    labels = [label for change in changes for label in change.labels]
    query.check_size(len(labels), copies=4)
    draws = interpolated(
        whole,
        partial(_ratio_terms if ratio else _differences, changes=changes),
        lambda averages: averages[:, 0] / averages[:, 1] if ratio else averages,
    )
    draws = np.moveaxis(draws, -2, 0)
    for column, own_labels, compared, _ in changes:
        # In (1 | site:arm), another arm is another level, so whole rows are encoded again.
        if compared and estimand.varies_by_group(spec, own := estimand.of(query, [column]), column):
            query.estimand = own
            base, *others = margins.means_at(query, {column: compared})[0]
            for label, other in zip(own_labels, others, strict=True):
                pair = np.stack([other, base], axis=1)
                draws[:, labels.index(label)] = pair if ratio else other - base
    if ratio:
        draws = _ratios(spec, draws, labels, parameter is None)
    what = "The ratio of averages of" if ratio else "The average effect on"
    return query.answers(draws.swapaxes(0, 1), pd.Index(labels, name="effect"), what)
