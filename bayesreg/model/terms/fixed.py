"""The fixed columns of a formula, each with one coefficient."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas import design
from bayesreg.data.formulas.design import Design
from bayesreg.data.formulas.expression import Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula, Source
from bayesreg.data.rows import MU, Columns
from bayesreg.model.priors.coefficients import Coefficients
from bayesreg.model.priors.layout import Variable, named
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.terms.base import Term, Training, prefix_of


@dataclass(frozen=True)
class Fixed(Term):
    """Every formula has exactly one, and it comes first."""

    design: Design

    @classmethod
    def learn(cls, formula: Formula, training: Training) -> list[Term]:
        terms, name, category = formula.terms, formula.parameter, training.category
        terms = ((), *filter(None, terms)) if training.cuts else terms
        learned = design.learn(terms, training.evaluate, training.units, training.reserved)
        if not learned.names:
            what = "The model" if name == MU else f"The formula of {name}"
            if formula.specials:
                raise BayesRegError(
                    f"{what} has no intercept, and {formula.specials[0]} gives only the changes "
                    f"around one. Remove the 0 or the - 1."
                )
            raise BayesRegError(f"{what} has no intercept and no predictor; give it at least one.")
        learned = learned.without_intercept() if training.cuts else learned
        return [cls(learned.prefixed(prefix_of(name, category)), parameter=name, category=category)]

    @property
    def factors(self) -> tuple[Factor, ...]:
        return self.design.factors

    def written(self, formula: Formula) -> Formula:
        return replace(formula, terms=self.design.sources)

    def describe(self) -> list[str]:
        return [name.removeprefix(self.prefix) for name in self.design.terms]

    def encode(self, evaluate: Evaluator, position: int) -> Columns:
        return Columns(self.parameter, position, self.design.matrix(evaluate))

    def using(self, sources: Collection[Source]) -> tuple[Term, np.ndarray | None] | None:
        narrowed, which = self.design.using(sources)
        return (replace(self, design=narrowed), which) if len(which) else None

    @property
    def _owner(self) -> str:
        """The parameter whose variable holds its coefficients."""
        return self.parameter if self.category is None else MU

    def variables(self) -> list[Variable]:
        own, names = self._owner, self.design.names
        role = "coef" if own == MU else "further"
        return [Variable.of(named(own, "coef"), role, (named(own, "term"), names), names)]

    def add_priors(self, resolver: Resolver, variables: list[Variable]) -> None:
        if self.category is None:
            Coefficients(resolver, self.parameter, self.design, variables[0].start).add()
        elif self.parameter == MU:  # A prior may span the levels, so the first declares them all.
            levels = tuple(resolver.family.by_level.values())
            Coefficients(resolver, MU, self.design.unprefixed(self.prefix), 0, levels).add()

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        import pymc as pm

        if not self.design.names:
            return pm.math.zeros(len(columns.values))
        model, name = pm.modelcontext(None), named(self._owner, "X")
        if self.category is not None and name not in model:
            model.add_coord("column", self.design.unprefixed(self.prefix).names)
        dims = ("obs", named(self._owner, "term") if self.category is None else "column")
        x = model[name] if name in model else pm.Data(name, columns.values, dims=dims)
        return x @ coefficients[0]
