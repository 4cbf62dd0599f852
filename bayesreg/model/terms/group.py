"""A group term, such as (1 + x | g): effects that vary by level, around zero."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data import limits
from bayesreg.data.formulas import design, factors
from bayesreg.data.formulas.design import Design
from bayesreg.data.formulas.expression import Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula, GroupSyntax
from bayesreg.data.labels import as_name, joined, positions
from bayesreg.data.moments import Moments
from bayesreg.data.rows import Columns, Rows
from bayesreg.model.priors.centring import Centring
from bayesreg.model.priors.effects import Effects, pairs
from bayesreg.model.priors.layout import Variable, safe
from bayesreg.model.priors.prior import Prior
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.terms.base import Term, Training, prefix_of, whole_data


def levels_of(by: tuple[str, ...], frame: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """The combinations of the columns ``by`` that occur, and each row's position among them."""
    coded = [factors.labels_of(frame[name]) for name in by]
    if len(by) == 1:
        return coded[0]
    cells, codes = np.unique(np.column_stack([c for c, _ in coded]), axis=0, return_inverse=True)
    parts = [labels for _, labels in coded]
    return codes, [joined(p[k] for p, k in zip(parts, cell, strict=True)) for cell in cells]


def _spreads(effects: Design, evaluate: Evaluator) -> tuple[float, ...]:
    z = effects.matrix(evaluate)
    with np.errstate(over="ignore", invalid="ignore"):
        moments = Moments.of(Rows.of(evaluate.frame.index, z, np.zeros(len(z)), evaluate.weights))
    return tuple(np.where(moments.sd > 0, moments.sd, moments.rms)[:-1].tolist())


@dataclass(frozen=True)
class Group(Term):
    """The columns ``by`` label a row's level. ``spreads`` of the design scale the priors.

    With a ``centring``, the default priors apply to the effects at the predictors' means. They are
    ``widening`` times as wide where the training rows had few levels.
    """

    by: tuple[str, ...]
    design: Design
    correlated: bool
    levels: tuple[str, ...]
    spreads: tuple[float, ...]
    centring: Centring | None = None
    widening: float = 1.0

    @classmethod
    def learn(cls, formula: Formula, training: Training) -> list[Term]:
        groups, name, evaluate = [], formula.parameter, training.evaluate
        for terms, by, correlated in formula.groups:
            effects = design.learn(terms, evaluate, training.units, {"Intercept"})
            what = f"The number of effects per level of {':'.join(by)!r}"
            limits.enforce(len(effects.names), limits.GROUP_COLUMNS, what, "Let fewer slopes vary.")
            spreads, category = _spreads(effects, evaluate), training.category
            own = effects.prefixed(prefix_of(name, category)), correlated and len(spreads) > 1
            group = cls(by, *own, (), spreads, parameter=name, category=category)
            groups.append(group.with_levels(evaluate.frame))
        return groups

    @property
    def name(self) -> str:
        """The grouping factor, as in the formula."""
        return as_name(":".join(self.by))

    @property
    def bar(self) -> str:
        """As a formula writes it; one effect has nothing to correlate with."""
        return "|" if self.correlated or len(self.design.names) == 1 else "||"

    @property
    def factors(self) -> tuple[Factor, ...]:
        return self.design.factors

    def written(self, formula: Formula) -> Formula:
        syntax = GroupSyntax(self.design.sources, self.by, self.correlated)
        return replace(formula, groups=(*formula.groups, syntax))

    def describe(self) -> list[str]:
        names = [name.removeprefix(self.prefix) for name in self.design.names]
        return [f"({' + '.join(names)} {self.bar} {self.name})"]

    def encode(self, evaluate: Evaluator, position: int) -> Columns:
        codes, labels = levels_of(self.by, evaluate.frame)
        level = positions(labels, self.levels, len(self.by) > 1)
        unseen = np.flatnonzero(level < 0)
        level[unseen] = len(self.levels) + np.arange(len(unseen))
        new = tuple(labels[k] for k in unseen)
        return Columns(self.parameter, position, self.design.matrix(evaluate), level[codes], new)

    def with_levels(self, frame: pd.DataFrame) -> Term:
        return replace(self, levels=tuple(levels_of(self.by, frame)[1]))

    def variables(self) -> list[Variable]:
        names, dim = self.design.names, (safe(f"{self.name}_level"), self.levels)
        linked = pairs(len(names)) if self.correlated else []
        return [
            *(Variable.of(f"sd({name}|{self.name})", "sd") for name in names),
            *(Variable.of(f"cor({names[j]},{names[i]}|{self.name})", "cor") for j, i in linked),
            *(Variable.of(f"{name}|{self.name}", "effect", dim) for name in names),
        ]

    def add_priors(self, resolver: Resolver, variables: list[Variable]) -> None:
        sds, owned = variables[: len(self.spreads)], variables[len(self.spreads) :]
        key = f"cor({self.prefix}{self.name})"
        if self.category is not None:
            for label in [*(sd.labels[0] for sd in sds), *[key] * self.correlated]:
                resolver.share(label, label.replace(f"({self.prefix}", "(", 1))
        for sd, spread in zip(sds, self.spreads, strict=True):
            resolver.add_sd(sd, (spread or 1.0) / resolver.scales.part(self.parameter).spread)
        eta = None
        if self.correlated:
            prior = resolver.prior_of(key, Prior("LKJCorr", eta=2))
            eta = prior.arguments.get("eta", np.zeros(()))
            if prior.name != "LKJCorr" or len(prior.arguments) != 1 or eta.ndim or eta <= 0:
                raise BayesRegError(
                    f"The prior of {key} must be LKJCorr with one argument, eta above zero; got "
                    f"{prior!r}."
                )
        assert owned[-1].dim is not None
        resolver.blocks.append(
            Effects(
                name=self.name,
                key_of_correlations=key,
                parameter=self.parameter,
                slots=np.concatenate([v.slots for v in owned]),
                labels=tuple(label for v in owned for label in v.labels),
                needs=np.array([v.start for v in sds]),
                effects=self.design.names,
                variables=tuple(v.name for v in owned),
                dim=owned[-1].dim,
                eta=None if eta is None else float(eta),
            )
        )

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        import pymc as pm

        model, name = pm.modelcontext(None), safe(f"{self.name}_index")
        level = model[name] if name in model else whole_data(name, columns.codes)
        parts = [effects[level] for effects in coefficients]
        for k in range(self.design.intercept, len(parts)):
            parts[k] *= pm.Data(f"{coefficients[k].name}_column", columns.values[:, k], dims="obs")
        return sum(parts[1:], parts[0])
