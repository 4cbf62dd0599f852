"""The offsets of a formula, whose coefficient is 1."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.rows import Columns
from bayesreg.model.priors.layout import named
from bayesreg.model.terms.base import Term, Training, one_column
from bayesreg.model.terms.records import Record


@dataclass(frozen=True)
class Offset(Term):
    """The sum of the expressions ``texts``, added to the predictor as it is."""

    texts: tuple[str, ...]

    @classmethod
    def learn(cls, formula: Formula, training: Training) -> list[Term]:
        """One term for all the formula's offsets; none if it has no offset."""
        for text in formula.offsets:
            training.evaluate(text)  # A transform in it learns here.
        offset = cls(formula.offsets, parameter=formula.parameter, category=training.category)
        return [offset] if formula.offsets else []

    def save(self, side: Record, calls: list[Record]) -> None:
        """Write the offsets' expressions into the formula's record in a saved fit."""
        side["offsets"] = self.texts

    @classmethod
    def restore(cls, side: Any, calls: dict[str, Any], **predictor: Any) -> list[Term]:
        """Rebuild the offset term, if any, from the formula's record in a saved fit."""
        return [cls(side.offsets, **predictor)] if side.offsets else []

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The numeric expressions that are summed to give the offset."""
        return tuple(Factor(Source(text, False), ("",)) for text in self.texts)

    @property
    def predictors(self) -> tuple[Factor, ...]:
        """No expressions, since an offset has no estimated effect."""
        return ()

    def written(self, formula: Formula) -> Formula:
        """A copy of the parsed ``formula`` with these offsets."""
        return replace(formula, offsets=self.texts)

    def describe(self) -> list[str]:
        """Each offset as text, such as ``offset(log(n))``, for the printed equation."""
        return [f"offset({text})" for text in self.texts]

    def encode(self, evaluate: Evaluator, position: int) -> Columns:
        """Compute the sum of the offsets on any rows, as one column."""
        total = np.sum([one_column(factor.source, evaluate) for factor in self.factors], axis=0)
        return Columns(self.parameter, None, total[:, None])

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        """Add each row's offset to the current PyMC model as data, and return it."""
        import pymc as pm

        return pm.Data(named(self.parameter, "offset"), columns.values[:, 0], dims="obs")
