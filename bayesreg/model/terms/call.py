"""The base of every term that a formula writes as ``name(x)``."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bayesreg.base.errors import BayesRegError, DataWarning, warn
from bayesreg.data.formulas.expression import Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula, Source
from bayesreg.data.formulas.specials import Special, spelling
from bayesreg.data.labels import as_name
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
    def check(cls, call: Special) -> None:
        """Refuse arguments that this kind does not take, before any row is read."""
        if len(call.sources) > 1 or call.options:
            raise BayesRegError(f"{call} cannot be read. Expected one column, as in {cls.name}(x).")

    @classmethod
    def calls_in(cls, formula: Formula) -> list[Special]:
        """The calls of this kind in one parameter's formula."""
        return [call for call in formula.specials if call.name == cls.name]

    @classmethod
    def learn(cls, formula: Formula, training: Training) -> list[Term]:
        whose: dict[str, Any] = {"parameter": formula.parameter, "category": training.category}
        sources = (call.arguments[0] for call in cls.calls_in(formula))
        return [cls(x, cls.summarise(one_column(x, training.evaluate)), **whose) for x in sources]

    @property
    def call(self) -> Special:
        """As the parser would give it."""
        return Special(self.name, (self.source,))

    @property
    def label(self) -> str:
        """What the names of its parameters are made from."""
        return self.prefix + as_name(self.call.label)

    @property
    def factors(self) -> tuple[Factor, ...]:
        return (Factor(self.source, ("",)),)

    def written(self, formula: Formula) -> Formula:
        return replace(formula, specials=(*formula.specials, self.call))

    def describe(self) -> list[str]:
        return [str(self.call)]

    def encode(self, evaluate: Evaluator, position: int) -> Columns:
        return Columns(self.parameter, position, self.basis(one_column(self.source, evaluate)))

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        import pymc as pm

        (vector,) = coefficients
        return pm.Data(f"{vector.name}_basis", columns.values) @ vector


def without(formula: Formula, call: Special) -> Formula:
    """Drop the plain terms that ``call`` holds too. One that is also crossed stays."""
    for source in call.arguments:
        if [term for term in formula.terms if source in term] == [(source,)]:
            name = spelling(source)
            warn(
                f"{name} + {call} is fitted as {call}, which holds the straight effect of {name} "
                f"already. Leave {name} out, and read its effect from fit.effects().",
                DataWarning,
            )
            formula = replace(formula, terms=tuple(t for t in formula.terms if t != (source,)))
    return formula
