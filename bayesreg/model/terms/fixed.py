"""The fixed columns of a formula, each with one coefficient."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas import design
from bayesreg.data.formulas.algebra import Source, Terms
from bayesreg.data.formulas.design import Design
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.rows import MU, Columns
from bayesreg.model.priors.coefficients import Coefficients
from bayesreg.model.priors.layout import Variable, named
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.terms import records
from bayesreg.model.terms.base import Term, Training, prefix_of


def _no_columns(formula: Formula) -> BayesRegError:
    """The error for a formula that has neither an intercept nor a fixed column."""
    what = "The model" if formula.parameter == MU else f"The formula of {formula.parameter}"
    if formula.specials:
        return BayesRegError(
            f"{what} has no intercept, and {formula.specials[0]} gives only the changes "
            f"around one. Remove the 0 or the - 1."
        )
    return BayesRegError(f"{what} has no intercept and no predictor; give it at least one.")


@dataclass(frozen=True)
class Fixed(Term):
    """The fixed-effect columns of a formula. Every formula has exactly one, which comes first."""

    design: Design

    @classmethod
    def learn(cls, formula: Formula, training: Training) -> list[Term]:
        """Learn the fixed-effect columns of a formula, such as factor codings, as one term."""
        name = formula.parameter
        category = training.category
        evaluate = training.evaluate

        def columns_of(terms: Terms, reserved: set[str]) -> Design:
            """The design of these terms, which must have a column."""
            learned = design.learn(terms, evaluate, training.sample_size, reserved)
            if not (learned.names or formula.given):
                raise _no_columns(formula)
            return learned

        learned = training.response.learn_design(formula, columns_of, len(evaluate.frame))
        return [cls(learned.prefixed(prefix_of(name, category)), parameter=name, category=category)]

    def save(self, side: records.Record, calls: list[records.Record]) -> None:
        """Write its design into the formula's record in a saved fit."""
        side["design"] = self.design

    @classmethod
    def restore(cls, side: Any, calls: dict[str, Any], **predictor: Any) -> list[Term]:
        """Rebuild the fixed-effects term from the formula's record in a saved fit."""
        return [cls(records.to_design(side.design), **predictor)]

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The expressions, numeric or categorical, that the fixed columns are made from."""
        return self.design.factors

    def written(self, formula: Formula) -> Formula:
        """A copy of the parsed ``formula`` with these as its fixed terms."""
        return replace(formula, terms=self.design.sources)

    def describe(self) -> list[str]:
        """The names of the fixed terms, for the model's printed equation."""
        return [name.removeprefix(self.prefix) for name in self.design.terms]

    def encode(self, evaluate: Evaluator, position: int) -> Columns:
        """Compute the fixed-effects design matrix on any rows."""
        return Columns(self.parameter, position, self.design.matrix(evaluate))

    def straight_columns(self, evaluate: Evaluator) -> np.ndarray:
        """The whole fixed design matrix, which a smooth's linear part must not repeat."""
        return self.design.matrix(evaluate)

    def using(self, sources: Collection[Source]) -> tuple[Term, np.ndarray | None] | None:
        """The term cut down to the columns that read ``sources``, and their positions; or None."""
        narrowed, which = self.design.using(sources)
        return (replace(self, design=narrowed), which) if len(which) else None

    @property
    def _owner(self) -> str:
        """The parameter whose variable holds its coefficients."""
        return self.parameter if self.category is None else MU

    def variables(self) -> list[Variable]:
        """Its one parameter vector: a coefficient for each design column."""
        own = self._owner
        names = self.design.names
        role = "coef" if own == MU else "further"
        return [Variable.of(named(own, "coef"), role, (named(own, "term"), names), names)]

    def add_priors(self, resolver: Resolver, variables: list[Variable]) -> None:
        """Register each fixed coefficient's prior: the user's, or else the default."""
        if self.category is None:
            Coefficients(resolver, self.parameter, self.design, variables[0].start).add()
        elif self.parameter == MU:  # A prior may span the levels, so the first declares them all.
            levels = tuple(resolver.family.by_level.values())
            Coefficients(resolver, MU, self.design.unprefixed(self.prefix), 0, levels).add()

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        """The design matrix times the coefficients, as a graph in the current PyMC model."""
        import pymc as pm

        if not self.design.names:
            return pm.math.zeros(len(columns.values))
        model = pm.modelcontext(None)
        name = named(self._owner, "X")
        if self.category is not None and name not in model:
            model.add_coord("column", self.design.unprefixed(self.prefix).names)
        dims = ("obs", named(self._owner, "term") if self.category is None else "column")
        x = model[name] if name in model else pm.Data(name, columns.values, dims=dims)
        return x @ coefficients[0]
