"""``mo(x)``: an effect that only rises or only falls (Bürkner and Charpentier, 2020)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data import limits
from bayesreg.data.formulas import factors
from bayesreg.data.formulas.evaluation import Coded, Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.formulas.specials import Special, spelling
from bayesreg.data.labels import as_name
from bayesreg.data.rows import Columns
from bayesreg.data.table import labels_of
from bayesreg.model.priors import monotone
from bayesreg.model.priors.layout import Variable, safe
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.terms.base import Training
from bayesreg.model.terms.call import Call, without_plain_terms
from bayesreg.model.terms.splines import mean_and_sd


def _learn_levels(call: Special, training: Training) -> Factor:
    """The column of a call of ``mo`` as a factor, in an order never taken from the alphabet."""
    (source,) = call.arguments
    evaluate = training.evaluate
    given = dict(call.options).get("levels")
    value = factors.value_of(source, evaluate)
    name = spelling(source)
    value = value if isinstance(value, Coded) else Coded(value)
    coded = Coded(value.values, levels=value.levels if given is None else list(given))
    labelled = getattr(coded.values, "dtype", None) == "category"
    if not labelled and factors.numeric(coded.values, name, evaluate.frame.index)[0].shape[1] > 1:
        raise BayesRegError(f"In {call}, {name} must give one column.")
    seen = labels_of(coded.values)[1]
    if labelled and coded.levels is None and coded.values.name not in training.ordered:
        raise BayesRegError(
            f"{call} needs an order, and the levels of {name} are unordered: {listing(seen)}. "
            f"Make it an ordered categorical, or list them from lowest to highest, as in "
            f"mo({name}, levels=[...])."
        )
    what = f"The number of levels in {call}"
    remedy = f"Merge some, or write s({name})."
    limits.enforce(len(seen), limits.MONOTONE_LEVELS, what, remedy)
    if len(seen) < 3:
        raise BayesRegError(
            f"{call} needs 3 or more levels, and {name} has only {listing(seen)}. With two, any "
            f"effect is monotone; write {name} by itself."
        )
    return factors.of_value(source, coded, evaluate, training.sample_size)


@dataclass(frozen=True)
class Monotone(Call):
    """A column for each step between the ``levels`` in ``state``, which is 1 from there on.

    ``state`` also has the ``mean`` and ``sd`` of a score that rises evenly from 0 to 1.
    """

    name = "mo"

    @classmethod
    def check(cls, call: Special) -> None:
        """Refuse a call of ``mo`` with anything but one column and an optional ``levels=``."""
        options = dict(call.options)
        if len(call.sources) > 1 or not isinstance(options.pop("levels", ()), tuple) or options:
            raise BayesRegError(
                f"{call} cannot be read. Expected one column, as in mo(x), or with its order, as "
                f"in mo(x, levels=['low', 'middle', 'high'])."
            )

    @classmethod
    def prepare(cls, formula: Formula, training: Training) -> Formula:
        """Drop a plain x from a formula that has ``mo(x)`` too, with a warning."""
        for call in cls.calls_in(formula):
            formula = without_plain_terms(formula, call)
        return formula

    @classmethod
    def learn_state(cls, call: Special, training: Training) -> dict[str, Any]:
        """Learn the ordered levels, and the mean and sd of their ranks scaled to [0, 1]."""
        factor = _learn_levels(call, training)
        counts = training.evaluate.weights
        levels = list(factor.levels or ())
        score = factor.values(training.evaluate) / (len(levels) - 1)
        mean, sd = map(float, mean_and_sd(score, counts))
        return {"levels": levels, "listed": bool(call.options), "mean": mean, "sd": sd}

    @cached_property
    def call(self) -> Special:
        """The parsed call ``mo(x)``, with ``levels=`` if the user listed them."""
        call = Special(self.name, (self.source,))
        return call.with_options(levels=self.levels) if self.state["listed"] else call

    @property
    def levels(self) -> tuple[str, ...]:
        """The levels of its column, from the first to the last."""
        return tuple(self.state["levels"])

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The one ordered factor that it reads, with its training levels."""
        return (Factor(self.source, (), self.levels, self.levels[0]),)

    @property
    def off_centre(self) -> float:
        """The mean level rank over its sd, by which the intercept's default prior widens."""
        return float(self.state["mean"] / self.state["sd"])

    def encode(self, evaluate: Evaluator, position: int) -> Columns:
        """Compute a 0/1 column for each step, which is 1 in rows at or above that level."""
        level = self.factors[0].values(evaluate)
        passed = level[:, None] >= np.arange(1, len(self.levels))
        return Columns(self.parameter, position, passed.astype(float))

    def _name_of(self, word: str) -> str:
        """The name of one of its variables, such as ``step(x)`` for the word ``step``."""
        return f"{self.prefix}{word}({as_name(spelling(self.source))})"

    def variables(self) -> list[Variable]:
        """Its parameters: the total change, each step's share of it, and each step's size."""
        dim = safe(f"{self.label}_step"), tuple(map(as_name, self.levels[1:]))
        return [
            Variable.of(self.label, "monotone"),
            Variable.of(self._name_of("step"), "monotone", dim),
            Variable.of(self._name_of("rise"), "basis", dim),
        ]

    def add_priors(self, resolver: Resolver, variables: list[Variable]) -> None:
        """Register the priors of the total change and of the steps' Dirichlet shares."""
        key = self._name_of("step")
        for own in (self.label, key) if self.category is not None else ():
            resolver.share(own, own.removeprefix(self.prefix))
        monotone.add(resolver, variables, key, self.state["sd"], self.parameter)
