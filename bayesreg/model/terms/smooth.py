"""``s(x)``: a penalised spline, whose wiggliness is a parameter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from bayesreg.base.errors import BayesRegError, DataWarning, warn
from bayesreg.data import limits
from bayesreg.data.formulas import factors
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.formulas.specials import Special, spelling
from bayesreg.data.labels import as_name
from bayesreg.data.moments import norms, r_factor
from bayesreg.data.rows import Columns
from bayesreg.model.priors import splines
from bayesreg.model.priors.layout import Variable, safe
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.terms import smooth_options
from bayesreg.model.terms.base import Term, Training, one_column
from bayesreg.model.terms.call import Call, without_plain_terms
from bayesreg.model.terms.splines import Spline, mean_and_sd

# A column whose part outside earlier ones is below this share of it is theirs already.
_SPANNED = 1e-9


class Curve(NamedTuple):
    """One curve or surface. Of [1, the spline's columns] less ``means``, it has those ``kept``.

    The first ``straight`` of them are not penalised, and ``at`` is their place in the term's.
    """

    label: str
    means: np.ndarray
    kept: np.ndarray
    straight: int
    at: slice


def _predictor_values(call: Special, evaluate: Evaluator) -> np.ndarray:
    """Rows by the one or two predictors of a call of ``s``; refuses one that holds labels."""
    for source in call.arguments:
        if evaluate.learning and factors.has_levels(source, evaluate):
            name = spelling(source)
            raise BayesRegError(
                f"{call} needs numbers, but {name} holds text or labels. If they are numbers, "
                f"convert them with pandas.to_numeric. For a factor write {name} by itself, "
                f"mo({name}) if its levels are ordered, or s(x, by={name}) for a curve in each."
            )
    return np.column_stack([one_column(source, evaluate) for source in call.arguments])


@dataclass(frozen=True)
class Smooth(Call):
    """A penalised spline of one or two predictors.

    ``state`` has the call, the `Spline`, and each `Curve`'s ``means`` and ``kept``. A factor as
    ``by`` has ``levels``, each with a curve. A number has its mean and sd in ``unit``.
    """

    name = "s"

    @classmethod
    def check(cls, call: Special) -> None:
        """Refuse arguments of ``s`` that are wrong whatever the data, such as a bad ``k``."""
        smooth_options.check(call)

    @classmethod
    def prepare(cls, formula: Formula, training: Training) -> Formula:
        """Drop a plain x that ``s(x)`` repeats, and give a ``by`` factor its intercepts."""
        for call in cls.calls_in(formula):
            labelled = call.by is not None and factors.has_levels(call.by, training.evaluate)
            if (labelled or call.by is None) and "period" not in dict(call.options):
                formula = without_plain_terms(formula, call)
            if labelled and call.by is not None and not _has_intercepts(formula, call.by):
                formula = replace(
                    formula, terms=tuple(sorted((*formula.terms, (call.by,)), key=len))
                )
        return formula

    @classmethod
    def learn(cls, formula: Formula, training: Training) -> list[Term]:
        """Build a term for each ``s(...)``, without linear parts that earlier terms span."""
        learned: list[Term] = []
        for call in cls.calls_in(formula):
            before = [*training.before, *learned]
            term = cls.of(call, training._replace(before=before), formula.parameter)
            learned.append(term._without_collinear_columns(before, formula, training.evaluate))
        return learned

    @classmethod
    def learn_state(cls, call: Special, training: Training) -> dict[str, Any]:
        """Learn the spline basis, its column means and any ``by`` levels, as JSON."""
        evaluate = training.evaluate
        x = _predictor_values(call, evaluate)
        counts = evaluate.weights
        counts = np.ones(len(x)) if counts is None else counts
        period = smooth_options.period_of(call, x)
        k = smooth_options.size(call, x, period, training.sample_size)
        levels = None
        unit = None
        if call.by is not None and factors.has_levels(call.by, evaluate):
            levels = factors.learn(call.by, evaluate, training.sample_size).levels
        elif call.by is not None:
            z = one_column(call.by, evaluate)
            if not np.ptp(z):
                raise BayesRegError(f"In {call}, {spelling(call.by)} is constant; remove by=.")
            unit = list(map(float, mean_and_sd(z, counts)))
        count = len(levels) if levels else 1
        width = count * (k - 1)
        earlier = sum(term.spline_width for term in training.before)
        what = f"With {call}, the number of basis columns"
        remedy = "Lower k, or use fewer curves."
        limits.enforce(earlier + width, limits.SMOOTH_COLUMNS, what, remedy)
        limits.enforce_design(len(x), width)
        spline = Spline.learn(x, counts, k, period)
        # Each curve averages zero over all rows, as in mgcv. Over its own level's rows, the levels'
        # intercepts would be at different x, and their differences would hold the curves' rise.
        means = np.average(spline(x), axis=0, weights=counts)
        return {
            "more": [list(source) for source in call.arguments[1:]],
            "by": call.by and list(call.by),
            "options": dict(call.options),
            "spline": spline.to_dict(),
            "levels": levels and list(levels),
            "unit": unit,
            "means": [means.tolist()] * count,
            "kept": [list(range(unit is None, spline.width + 1))] * count,
        }

    def _without_collinear_columns(
        self, terms: Sequence[Term], formula: Formula, evaluate: Evaluator
    ) -> Smooth:
        """The smooth without the straight columns that other ``terms`` of its formula span."""
        held = []
        read = set[str]()
        for term in terms:
            if (
                term.parameter == self.parameter
                and (x := term.straight_columns(evaluate)) is not None
            ):
                held.append(x)
                read.update(*(formula.columns(factor.source) for factor in term.factors))
        own = self.straight_columns(evaluate)
        r = r_factor(np.column_stack([np.ones(len(own)), *held, own]))
        r, first, spanned = r / norms(r), len(r) - own.shape[1], []
        for k in range(first, len(r)):
            rest = r[:, k] - r[:, :k] @ np.linalg.lstsq(r[:, :k], r[:, k], rcond=1e-12)[0]
            spanned.append(bool(r[:, k].any() and np.linalg.norm(rest) < _SPANNED))
        if any(spanned) and not any(read & {*formula.columns(s)} for s in self.call.sources):
            warn(
                f"The straight part of {self.label} is collinear with other columns, so their "
                f"coefficients hold it, and the smooth only bends. Remove those columns if that "
                f"is not what you meant.",
                DataWarning,
            )
        gone = iter(spanned)
        kept = [
            [k for j, k in enumerate(c.kept.tolist()) if j >= c.straight or not next(gone)]
            for c in self.curves
        ]
        return replace(self, state=self.state | {"kept": kept})

    @cached_property
    def call(self) -> Special:
        """The parsed call, such as ``s(x, by=g, k=5)``, rebuilt from what was stored."""
        more = (Source(*source) for source in self.state["more"])
        by = self.state["by"]
        call = Special(self.name, (self.source, *more), by and Source(*by))
        return call.with_options(**self.state["options"])

    @cached_property
    def spline(self) -> Spline:
        """The basis that all its curves share."""
        return Spline.from_dict(self.state["spline"])

    @cached_property
    def by_levels(self) -> Factor | None:
        """The factor whose levels have a curve each."""
        by = self.call.by
        levels = self.state["levels"]
        return Factor(by, (), tuple(levels)) if by and levels else None

    @cached_property
    def curves(self) -> tuple[Curve, ...]:
        """Its curves: one, or one for each level of a factor ``by``."""
        levels = self.state["levels"] or [None]
        curves = []
        start = 0
        for level, means, kept in zip(levels, self.state["means"], self.state["kept"], strict=True):
            label = self.label if level is None else f"{self.label}[{as_name(level)}]"
            straight = sum(k <= self.spline.straight for k in kept)
            at = slice(start, start := start + len(kept))
            curves.append(Curve(label, np.append(0, means), np.array(kept), straight, at))
        return tuple(curves)

    @property
    def k(self) -> int:
        """The size of its basis, counting the constant."""
        return int(self.state["options"].get("k", self.spline.width + 1 + bool(self.spline.period)))

    @property
    def width(self) -> int:
        """The number of its columns."""
        return int(self.curves[-1].at.stop)

    @property
    def spline_width(self) -> int:
        """The number of its basis columns, which counts towards the model's limit on them."""
        return self.width

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The expressions that it reads: one or two predictors, and any ``by``."""
        by = self.by_levels
        return tuple(by if by and s == by.source else Factor(s, ("",)) for s in self.call.sources)

    @property
    def multiplier(self) -> str:
        """The name of a numeric ``by`` column, as z in ``s(x, by=z)``; or else empty."""
        return self.factors[-1].source.text if self.state["unit"] else ""

    @property
    def off_centre(self) -> float:
        """How many sds a numeric ``by`` lies from zero, if the smooth holds its slope; or 0."""
        mean, sd = self.state["unit"] or (0.0, 1.0)
        return float(abs(mean) / sd * (0 in self.curves[0].kept))

    def values(self, evaluate: Evaluator) -> np.ndarray:
        """The values of the smooth's one or two predictors, as (rows, predictors)."""
        return _predictor_values(self.call, evaluate)

    def columns_of(self, curve: Curve, x: np.ndarray) -> np.ndarray:
        """One curve's centred basis columns at ``x``, before any ``by`` multiplies them."""
        basis = self.spline(x) if len(curve.kept) > curve.straight else self.spline.line(x)
        return np.column_stack([np.ones(len(x)), basis])[:, curve.kept] - curve.means[curve.kept]

    def _warn_outside_range(self, x: np.ndarray) -> None:
        """Warn of rows at which the curve is extrapolated beyond the training range."""
        spline = self.spline
        beyond = ((x < spline.low) | (x > spline.high)).any(axis=1)
        if beyond.any() and not spline.period:
            ends = " by ".join(map("{:.6g} to {:.6g}".format, spline.low, spline.high))
            warn(
                f"{beyond.sum():,} of {len(x):,} rows lie outside the training range of "
                f"{self.label}, {ends}. It goes on straight there, which the data cannot confirm.",
                DataWarning,
            )

    def _columns(self, evaluate: Evaluator, x: np.ndarray, curves: Sequence[Curve]) -> np.ndarray:
        """The columns of ``curves`` side by side at the predictors ``x``, with ``by`` applied."""
        limits.enforce_design(len(x), width := curves[-1].at.stop)
        if self.by_levels is None:
            by = self.call.by
            columns = self.columns_of(curves[0], x)
            return columns if by is None else columns * one_column(by, evaluate)[:, None]
        level = self.by_levels.values(evaluate)
        columns = np.zeros((len(x), width))
        for k in np.unique(level):
            columns[level == k, curves[k].at] = self.columns_of(curves[k], x[level == k])
        return columns

    def straight_columns(self, evaluate: Evaluator) -> np.ndarray:
        """The columns of the smooth's unpenalised linear part, with any ``by`` applied."""
        ends = pairwise(accumulate((curve.straight for curve in self.curves), initial=0))
        lines = [
            curve._replace(kept=curve.kept[: curve.straight], at=slice(*at))
            for curve, at in zip(self.curves, ends, strict=True)
        ]
        return self._columns(evaluate, self.values(evaluate), lines)

    def encode(self, evaluate: Evaluator, position: int) -> Columns:
        """Compute the spline basis on any rows, and warn of those outside the training range."""
        self._warn_outside_range(x := self.values(evaluate))
        return Columns(self.parameter, position, self._columns(evaluate, x, self.curves))

    def variables(self) -> list[Variable]:
        """Its parameters: each curve's smoothing sd, then each curve's basis coefficients."""
        sds = [Variable.of(f"sd({curve.label})", "sd") for curve in self.curves]
        dims = ((safe(f"{c.label}_basis"), tuple(map(str, c.kept))) for c in self.curves)
        pairs = zip(self.curves, dims, strict=True)
        return sds + [Variable.of(curve.label, "basis", dim) for curve, dim in pairs]

    def add_priors(self, resolver: Resolver, variables: list[Variable]) -> None:
        """Register the priors of each curve's smoothing sd and basis coefficients."""
        mean, sd = self.state["unit"] or (0.0, 1.0)
        size = float(np.hypot(mean, sd))
        count = len(self.curves)
        unit = resolver.scales.part(self.parameter).spread / size
        for curve, scale, basis in zip(self.curves, variables, variables[count:], strict=False):
            plain = (label.removeprefix(self.prefix) for label in (curve.label, self.label))
            names = [curve.label, self.label, *(plain if self.category is not None else ())]
            # The constant of a numeric by is that column's slope, and has a slope's prior.
            widths = np.where(curve.kept[: curve.straight] == 0, size / sd, 1.0)
            splines.add(resolver, scale, basis, names, unit, widths, self.parameter)

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        """The spline basis times all curves' coefficients, in the current PyMC model."""
        import pymc as pm

        basis = pm.Data(safe(f"{self.label}_columns"), columns.values)
        return basis @ (pm.math.concatenate(coefficients) if coefficients[1:] else coefficients[0])


def _has_intercepts(formula: Formula, by: Source) -> bool:
    """Whether each level of a factor has its own intercept, fixed or as a group effect."""
    columns = formula.columns(by)
    fixed = any(len(term) == 1 and formula.columns(term[0]) == columns for term in formula.terms)
    return fixed or any(group.by == columns and () in group.terms for group in formula.groups)
