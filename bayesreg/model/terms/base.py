"""What every term provides.

A term adds to one predictor. It turns rows into `Columns`, which are its NumPy form, and `symbolic`
is its PyTensor form. Most terms are their columns times coefficients, which the accelerators need.
Any other gives its columns a ``function`` of `inner` parameters, which have formulas of their own.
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
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.evaluation import Coded, Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.rows import MU, Columns
from bayesreg.model.families.base import Parameter
from bayesreg.model.priors.layout import Variable
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.responses import Response
from bayesreg.model.terms.records import Record


class Training(NamedTuple):
    """The rows that terms learn from, which stand for ``sample_size`` observations.

    The columns ``ordered`` came as ordered categoricals. ``category`` is the level of the response
    whose formula is being learned, if each has one, and the terms ``before`` are learned already.
    """

    evaluate: Evaluator
    sample_size: float
    response: Response
    ordered: Collection[str] = ()
    category: str | None = None
    before: Sequence[Term] = ()


def prefix_of(parameter: str, category: str | None = None) -> str:
    """What the names of a formula's coefficients start with, such as ``sigma~``."""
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
        """The expressions whose effects are estimated: all that it reads, except in an offset."""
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
    def spline_width(self) -> int:
        """How many columns it adds to the model's spline bases, whose total is limited."""
        return 0

    @property
    def off_centre(self) -> float:
        """How many sds its columns' mean lies from zero; the intercept's prior widens by that."""
        return 0.0

    @property
    def intercept_widening(self) -> float:
        """The factor by which the intercept's default prior widens to allow for this term."""
        return 1.0

    @property
    def inner(self) -> dict[str, Parameter]:
        """The parameters of a nonlinear curve, with their links and scales; none by default."""
        return {}

    @property
    def link(self) -> str | None:
        """The link under which it gives mu, if that is not the family's."""
        return None

    @property
    def starts(self) -> list[dict[str, list[float]]]:
        """Starting coefficients for a nonlinear curve's parameters; none by default."""
        return []

    @classmethod
    def prepare(cls, formula: Formula, training: Training) -> Formula:
        """Rewrite ``formula`` to add terms this kind needs, and drop those it replaces."""
        return formula

    @classmethod
    def learn(cls, formula: Formula, training: Training) -> Sequence[Term]:
        """Build the terms of this kind in one formula, from the training rows."""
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
        """Compute its design columns on any rows; ``position`` is its index among the terms."""
        raise NotImplementedError

    def straight_columns(self, evaluate: Evaluator) -> np.ndarray | None:
        """Its unpenalised columns, which a smooth in the same formula must not repeat; or None."""
        return None

    def using(self, sources: Collection[Source]) -> tuple[Term, np.ndarray | None] | None:
        """The term cut down to the columns that read any of ``sources``; None if none does.

        With it come those columns' positions, or None if they are all of them.
        """
        return (self, None) if any(factor.source in sources for factor in self.factors) else None

    def with_levels(self, frame: pd.DataFrame) -> Term:
        """The term with the group levels that occur in other training rows."""
        return self

    def variables(self) -> list[Variable]:
        """Its parameters. Those that multiply its columns are adjacent, in the columns' order."""
        return []

    def add_priors(self, resolver: Resolver, variables: list[Variable]) -> None:
        """Register the priors of its parameters, which now have their positions in theta."""

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        """What it adds to the predictor in the current PyMC model.

        ``coefficients`` are its variables that multiply its columns, then its `inner` parameters.
        """
        raise NotImplementedError

    def save(self, side: Record, calls: list[Record]) -> None:
        """Write all that it learned into its formula's record, or append it to ``calls``.

        ``side`` has the fixed keys of `schema.RightHandSide`. A new kind of term uses ``calls``,
        which have those of `schema.Call`, whose ``state`` may hold any JSON.
        """
        raise NotImplementedError

    @classmethod
    def restore(cls, side: Any, calls: dict[str, Any], **predictor: Any) -> Sequence[Term]:
        """The terms of this kind that `save` wrote for one formula.

        It removes its own entry from ``calls``, which lists that formula's records by name.
        ``predictor`` has the terms' ``parameter`` and ``category``.
        """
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
    """Add a whole number for each row to the current PyMC model, as 64-bit data.

    ``pm.Data`` would narrow them to 32 bits, or to 16 under float32.
    """
    import pymc as pm
    import pytensor

    data = pytensor.shared(values.astype(np.int64), name=name)
    pm.modelcontext(None).register_data_var(data, dims=("obs",))
    return data
