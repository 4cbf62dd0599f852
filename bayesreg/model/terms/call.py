"""The base of every term that a formula writes as ``name(x)``."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from bayesreg.base.errors import BayesRegError, DataWarning, warn
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.formulas.specials import Special, spelling
from bayesreg.data.labels import as_name
from bayesreg.data.rows import Columns
from bayesreg.model.terms.base import Term, Training, one_column
from bayesreg.model.terms.records import Record


@dataclass(frozen=True)
class Call(Term):
    """A basis of the numbers ``source``, whose coefficients shrink to a learned scale.

    ``state`` is what `learn_state` learned. A saved fit holds it as it is, so its keys are part of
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
        """The basis at the values ``x``: rows by columns, each row from its own value alone."""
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
        """Build a term for each call of this function in the formula, from the training rows."""
        return [cls.of(call, training, formula.parameter) for call in cls.calls_in(formula)]

    @classmethod
    def of(cls, call: Special, training: Training, parameter: str) -> Self:
        """Build the term of one call, such as ``s(x)``, ignoring the formula's other terms."""
        state = cls.learn_state(call, training)
        return cls(call.arguments[0], state, parameter=parameter, category=training.category)

    @classmethod
    def learn_state(cls, call: Special, training: Training) -> dict[str, Any]:
        """Learn what the basis needs from the training column, as JSON for a saved fit."""
        return cls.summarise(one_column(call.arguments[0], training.evaluate))

    def save(self, side: Record, calls: list[Record]) -> None:
        """Append its name, input expression and learned state to a saved fit's ``calls``."""
        calls.append(
            {
                "name": self.name,
                "parameter": self.parameter,
                "source": self.source,
                "state": self.state,
            }
        )

    @classmethod
    def restore(cls, side: Any, calls: dict[str, Any], **predictor: Any) -> list[Term]:
        """Rebuild the terms of this kind from a saved fit, removing them from ``calls``."""
        return [cls(Source(*c.source), c.state, **predictor) for c in calls.pop(cls.name, ())]

    @property
    def call(self) -> Special:
        """The call, such as ``s(x, k=5)``, as the parser would give it."""
        return Special(self.name, (self.source,))

    @property
    def label(self) -> str:
        """Its name in tables, such as ``s(x)``, from which its parameters' names are made."""
        return self.prefix + as_name(self.call.label)

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The one numeric expression that it reads from the table."""
        return (Factor(self.source, ("",)),)

    def written(self, formula: Formula) -> Formula:
        """A copy of the parsed ``formula`` with this call added."""
        return replace(formula, specials=(*formula.specials, self.call))

    def describe(self) -> list[str]:
        """The call as text, such as ``s(x, k=5)``, for the model's printed equation."""
        return [str(self.call)]

    def encode(self, evaluate: Evaluator, position: int) -> Columns:
        """Evaluate its input on any rows, and return the basis columns there."""
        return Columns(self.parameter, position, self.basis(one_column(self.source, evaluate)))

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        """Its basis matrix times its coefficients, as a graph in the current PyMC model."""
        import pymc as pm

        (vector,) = coefficients
        return pm.Data(f"{vector.name}_basis", columns.values) @ vector


def without_plain_terms(formula: Formula, call: Special) -> Formula:
    """The formula without x, if ``call`` holds the straight effect of x too; with a warning.

    An x that is also in an interaction stays.
    """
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
