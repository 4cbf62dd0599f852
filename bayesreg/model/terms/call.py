"""The base of every term that a formula writes as ``name(x)``."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bayesreg.data.formulas.expression import Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula, Source, Special
from bayesreg.data.formulas.names import spelt
from bayesreg.data.rows import Columns
from bayesreg.model.terms.base import Term, Training, one_column


@dataclass(frozen=True)
class Call(Term):
    """A basis of the numbers ``source``, whose coefficients shrink to a learned scale.

    ``state`` is what `summarise` learned. A saved fit holds it as it is, so its keys are part of
    the file format.
    """

    source: Source
    state: dict[str, Any]
    name: ClassVar[str]

    @staticmethod
    def summarise(x: np.ndarray) -> dict[str, Any]:
        """What to keep of the training values, as JSON."""
        raise NotImplementedError

    def basis(self, x: np.ndarray) -> np.ndarray:
        """Rows by columns, each row from its own value alone."""
        raise NotImplementedError

    @classmethod
    def learn(cls, formula: Formula, training: Training) -> list[Term]:
        whose: dict[str, Any] = {"parameter": formula.parameter, "category": training.category}
        return [
            cls(x, cls.summarise(one_column(x, training.evaluate)), **whose)
            for name, x in formula.specials
            if name == cls.name
        ]

    @property
    def label(self) -> str:
        """What the names of its parameters are made from."""
        return self.prefix + self.describe()[0]

    @property
    def factors(self) -> tuple[Factor, ...]:
        return (Factor(self.source, ("",)),)

    def written(self, formula: Formula) -> Formula:
        return replace(formula, specials=(*formula.specials, Special(self.name, self.source)))

    def describe(self) -> list[str]:
        text, lookup = self.source
        return [f"{self.name}({spelt(text) if lookup else text})"]

    def encode(self, evaluate: Evaluator, position: int) -> Columns:
        return Columns(self.parameter, position, self.basis(one_column(self.source, evaluate)))

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        import pymc as pm

        (vector,) = coefficients
        return pm.Data(f"{vector.name}_basis", columns.values) @ vector
