"""Average marginal effects and contrasts, on the scale of the response."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis import monte_carlo, slopes
from bayesreg.analysis.estimates import interval
from bayesreg.analysis.predictions import Question
from bayesreg.base.errors import BayesRegError, check_fraction, listing, unknown
from bayesreg.data import table
from bayesreg.data.formulas import expression
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Source
from bayesreg.data.moments import norms
from bayesreg.data.rows import MU, Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.inference.prediction import Predictor
from bayesreg.model import predictors
from bayesreg.model.recipe import Only
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Offset

_STEP = 1e-5


def population(spec: Spec, data: Any, only: Only) -> tuple[pd.DataFrame, np.ndarray]:
    """The predictors of the rows to average over, and their weights; no response is needed."""
    weights, source = spec.recipe.weights, spec.open(data, response=False, only=only)
    column = (
        weights.column if weights and weights.column and source.offers(weights.column) else None
    )
    sample = source.sample(column)
    frame, counts = sample.frame, np.ones(len(sample.frame))
    if weights and column:
        counts = weights.read(frame if column in frame else table.select(sample.table, [column]))
    if not counts.any():
        raise BayesRegError("Every weight in data is zero, so there are no rows to average over.")
    return frame[counts > 0], counts[counts > 0]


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


class _Averager:
    """Averages over one set of rows, with one column changed. Each row keeps its groups."""

    def __init__(self, posterior: Posterior, data: Any, parameter: str | None, only: Only) -> None:
        self.spec, self.predictor = posterior.spec, Predictor(posterior.spec, posterior.flat)
        self.parameter, self.only, family = parameter, only, posterior.spec.family
        self.frame, counts = population(self.spec, data, only)
        self.rows = replace(self._encode(self.frame), weights=counts / counts.sum())
        self.linear = family.additive and (parameter == MU or (not parameter and family.mu_is_mean))

    def _encode(self, frame: pd.DataFrame) -> Rows:
        return self.spec.recipe.encode(frame, response=False, only=self.only)

    def _with(self, name: str, values: Any) -> Rows:
        frame = self.frame.copy(deep=False)
        frame[name] = values
        pairs = zip(self.rows.terms, self._encode(frame).terms, strict=True)
        return replace(self.rows, terms=tuple(c._replace(values=new.values) for c, new in pairs))

    def _linear(self, rows: Rows) -> np.ndarray:
        """The average linear predictor, which without groups needs only the average row."""
        if rows.groups:
            return np.sum(
                [b.counts @ self.predictor.link(b) for b in self.predictor.blocks(rows)], 0
            )
        terms = tuple(c._replace(values=(rows.counts @ c.values)[None]) for c in rows.terms)
        return self.predictor.link(Rows(rows.index[:1], terms))[0]

    def at(self, name: str, value: Any) -> np.ndarray:
        """Draws of the average mean, had every row this value."""
        if isinstance(value, str):
            value = pd.Categorical.from_codes(np.zeros(len(self.frame), dtype=int), [value])
        rows, predictor = self._with(name, value), self.predictor
        if self.linear:
            return self._linear(rows)
        means = (
            b.counts @ predictor.quantity(predictor.values(b), self.parameter)
            for b in predictor.blocks(rows)
        )
        return sum(means, np.zeros(len(predictor.theta)))

    def slope(self, name: str, known: np.ndarray) -> np.ndarray | None:
        """Draws of the average derivative of the mean; None if the design has no usable one."""
        slope = slopes.derivative(self._encode, self.rows, self.frame, name, known)
        if slope is None or self.linear:
            return None if slope is None else self._linear(slope)
        predictor, total = self.predictor, np.zeros(len(self.predictor.theta))
        for block, change in zip(predictor.blocks(self.rows), predictor.blocks(slope), strict=True):
            for own in block.parameters:
                total += block.counts @ (self._gain(block, own) * predictor.link(change, own))
        return total

    def _gain(self, rows: Rows, name: str) -> np.ndarray:
        """The derivative of what is averaged in one parameter's predictor."""
        predictor, layout = self.predictor, self.spec.layout
        values, eta, step = predictor.values(rows), predictor.link(rows, name), np.array(_STEP)
        if self.spec.family.additive if name == MU else layout.links[name] == "identity":
            # Then eta may be in any units.
            spread = 1e-3 * eta.std(axis=1) + 1e-8 * np.abs(eta).max(axis=1)
            step = np.where(spread > 0, spread, _STEP)[:, None]
        ends = (values | predictors.unlinked(layout, name, eta + s) for s in (step, -step))
        above, below = (predictor.quantity(end, self.parameter) for end in ends)
        return (above - below) / (2 * step)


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
    averager: _Averager, name: str, factors: list[Factor], values: Any
) -> dict[str, np.ndarray]:
    spec, labelled = averager.spec, averager.spec.recipe.kinds[name]
    # What kind of effect a column has is decided by the training rows, if they are at hand.
    frame = averager.frame if spec.rows is None else spec.table
    known, levels = frame[name], _own_levels(spec, factors)
    if labelled and levels is None:
        levels = list(known.cat.remove_unused_categories().cat.categories)
    if values is not None:
        values = _checked(name, values, levels, labelled)
    elif levels is not None:
        values = levels if labelled else [float(level) for level in levels]
    else:
        x = known.to_numpy(dtype=float)
        if np.array_equal(np.unique(x), [0, 1]):
            return {name: averager.at(name, 1.0) - averager.at(name, 0.0)}
        smooth = not any(slopes.jumps(spec.recipe, factor, frame, name) for factor in factors)
        if smooth and (slope := averager.slope(name, x)) is not None:
            return {name: slope}
        weights = averager.rows.counts if spec.rows is None else spec.rows.counts
        values = np.quantile(x, [0.25, 0.75], weights=weights, method="inverted_cdf").tolist()
        values = values if values[0] < values[1] else sorted({x.min(), x.max()})
    if len(values) < 2:
        raise BayesRegError(f"{name!r} has one value in these rows; pass values= to contrast.")
    base, labels = averager.at(name, values[0]), _labels(values)
    return {
        f"{name}: {label} - {labels[0]}": averager.at(name, value) - base
        for label, value in zip(labels[1:], values[1:], strict=True)
    }


def _labels(values: list[Any]) -> list[str]:
    short = [v if isinstance(v, str) else f"{v:.6g}" for v in values]
    if len(set(short)) < len(short):
        short = [table.label_of(value) for value in values]
    return [f"({text})" if text.startswith("-") else text for text in short]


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
    averager = _Averager(posterior, data, parameter, only)
    by_label: dict[str, np.ndarray] = {}
    for column in names:
        by_label |= _of_column(averager, column, uses[column], values)
    draws = np.column_stack(list(by_label.values()))
    summary = pd.DataFrame(interval(draws, prob), pd.Index(list(by_label), name="effect"))
    return monte_carlo.of_means(summary, draws, posterior.shape)


def _baselines(spec: Spec) -> np.ndarray:
    """Which coefficients are levels of the linear predictor, and not changes in it.

    They are the intercept, or else the columns that add up to a constant in its place.
    """
    design, scales = spec.recipe.design, spec.scales
    whole = [
        all(design.factors[k].levels is not None and not reduced for k, reduced in product.parts)
        for product in design.products
    ]
    levels = np.repeat(whole, [design.width(product) for product in design.products]).astype(bool)
    if levels.any() or not len(levels):
        return levels
    if (moments := spec.source.moments) is None:
        # Without the rows, only a constant column gives itself away.
        return np.isclose(np.abs(scales.means), scales.spreads, rtol=1e-12, atol=0)
    # Regress a column of ones on X.
    r, n, ones = moments.r[:-1, :-1], moments.n, moments.ones
    used = np.abs(np.linalg.lstsq(r / norms(r), ones)[0]) > 1e-6 * np.sqrt(n)
    return used & (ones @ ones > (1 - 1e-10) * n)


def odds_ratios(posterior: Posterior, prob: float) -> pd.DataFrame:
    """The exponential of each slope of a logit model."""
    family, design = posterior.spec.family, posterior.spec.recipe.design
    if not family.odds:
        raise BayesRegError(
            f"Odds ratios need the logit link, and this {family.name} model has the {family.link} "
            f"link. Use effects() for changes on the scale of the response."
        )
    names, baselines = np.array(design.names, dtype=object), _baselines(posterior.spec)
    if baselines.any() and baselines.all() and not design.intercept:
        raise BayesRegError(
            f"The coefficients {listing(names, 5)} take the place of an intercept, so their "
            f"exponentials are odds, not ratios. Keep the intercept, or use effects()."
        )
    with np.errstate(over="ignore", invalid="ignore"):
        ratios = np.exp(posterior.flat[:, np.flatnonzero(~baselines)])
        summary = interval(ratios, prob) | {"median": np.median(ratios, axis=0)}
    odds = pd.DataFrame(summary, pd.Index(list(names[~baselines]), name="parameter"))
    return monte_carlo.of_means(odds, ratios, posterior.shape)
