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
        for text in formula.offsets:
            training.evaluate(text)  # A transform in it learns here.
        offset = cls(formula.offsets, parameter=formula.parameter, category=training.category)
        return [offset] if formula.offsets else []

    def save(self, side: Record, calls: list[Record]) -> None:
        side["offsets"] = self.texts

    @classmethod
    def restore(cls, side: Any, calls: dict[str, Any], **predictor: Any) -> list[Term]:
        return [cls(side.offsets, **predictor)] if side.offsets else []

    @property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(Factor(Source(text, False), ("",)) for text in self.texts)

    @property
    def predictors(self) -> tuple[Factor, ...]:
        return ()

    def written(self, formula: Formula) -> Formula:
        return replace(formula, offsets=self.texts)

    def describe(self) -> list[str]:
        return [f"offset({text})" for text in self.texts]

    def encode(self, evaluate: Evaluator, position: int) -> Columns:
        total = np.sum([one_column(factor.source, evaluate) for factor in self.factors], axis=0)
        return Columns(self.parameter, None, total[:, None])

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        import pymc as pm

        return pm.Data(named(self.parameter, "offset"), columns.values[:, 0], dims="obs")
