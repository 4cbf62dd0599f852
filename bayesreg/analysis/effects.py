"""Average marginal effects and contrasts, on the scale of the response."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis import monte_carlo, slopes
from bayesreg.analysis.averages import Averager
from bayesreg.analysis.estimates import interval
from bayesreg.analysis.predictions import Question, crossed
from bayesreg.base.errors import (
    BayesRegError,
    EstimateWarning,
    check_fraction,
    listing,
    unknown,
    warn,
)
from bayesreg.data import table
from bayesreg.data.formulas import expression
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Source
from bayesreg.data.rows import Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.inference.prediction import Predictor
from bayesreg.model.recipe import Only
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Offset

_UNSEEN = 0.25


def _tree(spec: Spec, source: Source) -> expression.Expression:
    return expression.parse(source.code, frozenset(spec.recipe.functions))


def _uses(spec: Spec, only: Only, offsets: bool = True) -> dict[str, list[Factor]]:
    """The factors that read each column; a mere grouping column has none."""
    uses: dict[str, list[Factor]] = {}
    for term in sorted(spec.recipe.terms, key=lambda term: isinstance(term, Offset)):
        wanted = (only is None or term.parameter in only) and (
            offsets or not isinstance(term, Offset)
        )
        for factor in term.factors if wanted else ():
            for column in _tree(spec, factor.source).columns:
                uses.setdefault(column, []).append(factor)
    return uses


def _own_levels(spec: Spec, factors: list[Factor]) -> list[str] | None:
    """The levels of a column that is a factor as it stands, the baseline first."""
    for factor in (factor for factor in factors if factor.levels is not None):
        node = _tree(spec, factor.source).tree
        while isinstance(node, ast.Call) and ast.unparse(node.func) in ("C", "I"):
            node = node.args[0]
        if isinstance(node, ast.Name) or ast.unparse(getattr(node, "func", node)) == "Q":
            return sorted(factor.levels or (), key=lambda level: level != factor.baseline)
    return None


def _checked(name: str, values: Any, levels: list[str] | None, labelled: bool) -> list[Any]:
    """Check ``values=``."""
    listed = [] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
    if len(listed) < 2 or len(set(map(str, listed))) < len(listed):
        raise BayesRegError(
            f"values must list two or more different values of {name!r}, the baseline first; "
            f"got {values!r}."
        )
    if labelled:
        listed = [table.label_of(value) for value in listed]
        if strange := [label for label in listed if levels and label not in levels]:
            raise unknown(f"level of {name!r},", strange[0], levels or ())
        return listed
    if not all(isinstance(v, Real | np.bool_) and np.isfinite(float(v)) for v in listed):
        raise BayesRegError(
            f"{name!r} holds numbers, so values must be finite ones; got {values!r}."
        )
    return [float(value) for value in listed]


def _of_column(
    averager: Averager, name: str, factors: list[Factor], values: Any
) -> Rows | dict[str, np.ndarray]:
    """The slope of the design in a column, or else the draws of each of its contrasts."""
    spec, labelled = averager.spec, averager.spec.recipe.kinds[name]
    # What kind of effect a column has is decided by the training rows, if they are at hand.
    frame = averager.frame if spec.rows is None else spec.table
    known, levels, sources = frame[name], _own_levels(spec, factors), {f.source for f in factors}
    if labelled and levels is None:
        levels = list(known.cat.remove_unused_categories().cat.categories)
    if values is not None:
        values = _checked(name, values, levels, labelled)
    elif levels is not None:
        values = levels if labelled else [float(level) for level in levels]
    else:
        x = known.to_numpy(dtype=float)
        if x.any() and not x.all() and (x[x != 0] == 1).all():
            return {name: np.diff(averager.at(name, sources, [0.0, 1.0]), axis=0)[0]}
        smooth = not any(slopes.jumps(spec.recipe, factor, frame, name) for factor in factors)
        if smooth and (slope := averager.design_slope(name, sources, x)) is not None:
            return slope
        weights = averager.rows.counts if spec.rows is None else spec.rows.counts
        values = np.quantile(x, [0.25, 0.75], weights=weights, method="inverted_cdf").tolist()
        values = values if values[0] < values[1] else sorted({x.min(), x.max()})
    if len(values) < 2:
        raise BayesRegError(f"{name!r} has one value in these rows; pass values= to contrast.")
    (base, *others), (first, *labels) = averager.at(name, sources, values), _labels(values)
    pairs = zip(labels, others, strict=True)
    return {f"{name}: {label} - {first}": average - base for label, average in pairs}


def _labels(values: list[Any]) -> list[str]:
    short = [v if isinstance(v, str) else f"{v:.6g}" for v in values]
    if len(set(short)) < len(short):
        short = [table.label_of(value) for value in values]
    return [f"({text})" if text.startswith("-") else text for text in short]


def _caution(posterior: Posterior) -> None:
    """Warn if much of the response lies beyond every row's follow-up."""
    spec, rows = posterior.spec, posterior.spec.rows
    if not spec.family.censored or rows is None:
        return
    last, rows = rows.response.max(), rows.take(slice(None, None, len(rows) // 2000 + 1))
    values = Predictor(spec, np.median(posterior.flat, axis=0)[None]).values(rows)
    beyond = np.exp(spec.family.log_beyond(last, values, True))[:, 0]
    if (share := np.average(beyond, weights=rows.counts)) > _UNSEEN:
        other = "time_ratios() or survival()" if spec.family.accelerated else "survival()"
        warn(
            f"The model puts {share:.0%} of the response above {last:g}, the largest value on "
            f"record, so effects on its mean rest on the shape assumed for that tail. Use {other}.",
            EstimateWarning,
        )


def effects(
    posterior: Posterior, name: Any, prob: float, data: Any, values: Any, parameter: str | None
) -> pd.DataFrame:
    """The effects of one column, of several, or of all."""
    spec, prob = posterior.spec, check_fraction("prob", prob)
    only = Question("mean", parameter).needs(spec)
    if parameter in spec.layout.scalars:
        raise BayesRegError(
            f"{parameter} is one number for all rows, so no column has an effect on it. Give it a "
            f"formula, as in 'y ~ x; {parameter} ~ x'."
        )
    uses = _uses(spec, only)
    if name is None:
        names = list(_uses(spec, only, offsets=False))
    else:
        names = list(name) if isinstance(name, list | tuple) else [name]
    for column in names:
        if isinstance(column, str) and column in spec.recipe.kinds and column not in uses:
            if others := [p for p in spec.recipe.designs if column in _uses(spec, (p,))]:
                raise BayesRegError(
                    f"{column!r} is only in the formula of {others[0]}, so it has no effect on "
                    f"{parameter or 'the mean'}. Use effects({column!r}, parameter={others[0]!r})."
                )
            raise BayesRegError(
                f"{column!r} only labels groups, whose effects are in summary() and "
                f"plot.group_effects(). effects() takes one of: {listing(uses) or 'none'}."
            )
        if not isinstance(column, str) or column not in uses:
            raise unknown("predictor column", column, uses)
    if not names:
        raise BayesRegError("There is no predictor to give an effect for; see summary().")
    if values is not None and len(names) > 1:
        raise BayesRegError(
            "values= belongs to one column; name it, as in effects('x', values=...)."
        )
    if parameter is None:
        _caution(posterior)
    averager = Averager(posterior, data, parameter, only)
    each = {column: _of_column(averager, column, uses[column], values) for column in names}
    changes = {column: one for column, one in each.items() if isinstance(one, Rows)}
    of_slopes = dict(zip(changes, averager.slopes(list(changes.values())), strict=True))
    by_label: dict[str, np.ndarray] = {}
    for column, one in each.items():
        by_label |= {column: of_slopes[column]} if isinstance(one, Rows) else one
    index: pd.Index = pd.Index(list(by_label), name="effect")
    if (categories := Question("mean").categories(spec)) is not None:
        index = crossed(index, categories)
    draws = np.vstack(list(by_label.values())).T
    return monte_carlo.of_means(pd.DataFrame(interval(draws, prob), index), draws, posterior.shape)
