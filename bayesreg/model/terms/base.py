"""What every term provides.

A term turns rows into `Columns`, whose products with its coefficients are added to one predictor.
That is all that NumPy, the compiled likelihood and the checks need to know of it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data import table
from bayesreg.data.formulas import factors
from bayesreg.data.formulas.expression import Coded, Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula, Source
from bayesreg.data.rows import MU, Columns
from bayesreg.model.priors.layout import Variable
from bayesreg.model.priors.resolver import Resolver


class Training(NamedTuple):
    """The rows to learn from. They stand for ``units`` observations.

    No coefficient may take one of the ``reserved`` names, which are the family's. A formula is
    one ``category``'s, or shares its intercept among ``cuts``. The columns ``ordered`` came as
    ordered categoricals, and the model's terms ``before`` these are learned already.
    """

    evaluate: Evaluator
    units: float
    reserved: Collection[str]
    category: str | None = None
    cuts: bool = False
    ordered: Collection[str] = ()
    before: Sequence[Term] = ()


def prefix_of(parameter: str, category: str | None = None) -> str:
    """What the names of a formula's coefficients start with."""
    if category is not None:
        return f"{category}~"
    return "" if parameter == MU else f"{parameter}~"


@dataclass(frozen=True, kw_only=True)
class Term:
    """One part of the formula of ``parameter``, with all that it learned in training.

    Each ``category`` of a categorical response but the first has a copy of the first formula.
    """

    parameter: str = MU
    category: str | None = None

    @property
    def prefix(self) -> str:
        """What the names of its parameters start with."""
        return prefix_of(self.parameter, self.category)

    @property
    def grouped_by(self) -> tuple[str, ...]:
        """The columns whose levels have effects of their own; none, except in a group term."""
        return ()

    @property
    def predictors(self) -> tuple[Factor, ...]:
        """The `factors` whose effects are estimated, which an offset's are not."""
        return self.factors

    @property
    def multiplier(self) -> str:
        """The numeric column that multiplies it, as z does in ``s(x, by=z)``; or else ""."""
        return ""

    @property
    def penalised(self) -> bool:
        """Whether it has coefficients that shrink to a learned scale."""
        return any(variable.role in ("basis", "effect") for variable in self.variables())

    @property
    def off_centre(self) -> float:
        """How many sds its columns lie from zero, where the intercept's prior does not follow."""
        return 0.0

    @property
    def intercept_widening(self) -> float:
        """By how much the response's sd may understate how far it moves the intercept."""
        return 1.0

    @classmethod
    def prepare(cls, formula: Formula, training: Training) -> Formula:
        """``formula`` with the other terms that this kind needs, and without those it replaces."""
        return formula

    @classmethod
    def learn(cls, formula: Formula, training: Training) -> Sequence[Term]:
        """The terms of this kind in one parameter's formula."""
        raise NotImplementedError

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The expressions that it reads from the table."""
        raise NotImplementedError

    def written(self, formula: Formula) -> Formula:
        """``formula`` with this term added, as the parser would give it."""
        raise NotImplementedError

    def describe(self) -> list[str]:
        """Its pieces of the model's printed equation."""
        raise NotImplementedError

    def encode(self, evaluate: Evaluator, position: int) -> Columns:
        """Its columns on any rows; ``position`` is its own among the model's terms."""
        raise NotImplementedError

    def using(self, sources: Collection[Source]) -> tuple[Term, np.ndarray | None] | None:
        """The part of it that reads any of these, with `Columns.which`; None if there is none."""
        return (self, None) if any(factor.source in sources for factor in self.factors) else None

    def with_levels(self, frame: pd.DataFrame) -> Term:
        """The term for other training rows."""
        return self

    def variables(self) -> list[Variable]:
        """Its parameters. Those that multiply its columns are adjacent, in the columns' order."""
        return []

    def add_priors(self, resolver: Resolver, variables: list[Variable]) -> None:
        """Declare the prior blocks of its `variables`, which now have their slots."""

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        """What it adds to the predictor in the current PyMC model."""
        raise NotImplementedError


def one_column(source: Source, evaluate: Evaluator) -> np.ndarray:
    """The values of an expression that must give one column of numbers."""
    value = factors.value_of(source, evaluate)
    if isinstance(value, Coded):
        raise BayesRegError(
            f"{source.text!r} is a factor, where numbers are expected. Name the column alone; "
            f"for a binary response, choose the label that counts as 1 with event=."
        )
    if isinstance(value, pd.Series):
        value = table.numbers(value, " for this model")
    columns = factors.numeric(value, source.text, evaluate.frame.index)[0]
    if columns.shape[1] != 1:
        raise BayesRegError(f"{source.text!r} must give one column; got {columns.shape[1]}.")
    return columns[:, 0]


def whole_data(name: str, values: np.ndarray) -> Any:
    """Whole numbers as data. ``pm.Data`` would narrow them to 32 bits, or to 16 under float32."""
    import pymc as pm
    import pytensor

    data = pytensor.shared(values.astype(np.int64), name=name)
    pm.modelcontext(None).register_data_var(data, dims=("obs",))
    return data
