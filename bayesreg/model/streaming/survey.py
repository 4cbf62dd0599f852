"""Learn a recipe from all partitions.

A pass collects a few telling rows: one for each level and each cell of an interaction, and the
extremes of every transformed column. The in-memory learner then runs on those rows, so levels,
codings, notices and refusals are its own.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data import limits, table
from bayesreg.data.formulas import expression, factors
from bayesreg.data.formulas.expression import Coded, Evaluator
from bayesreg.data.formulas.formula import Source
from bayesreg.data.formulas.transforms import Spread
from bayesreg.model import learning
from bayesreg.model.families import Likelihood
from bayesreg.model.learning import Request
from bayesreg.model.recipe import Recipe
from bayesreg.model.streaming import frames, transforms
from bayesreg.model.streaming.frames import Tally
from bayesreg.model.streaming.partitions import Partitions
from bayesreg.model.streaming.transforms import Learner

# Ordinary rows, on which the learner can see whether a user's function is row-wise.
_ORDINARY = 50


def _has_labels(found: Any) -> bool:
    return isinstance(found, pd.Series) and table.is_labels(found)


class Seen(NamedTuple):
    """What some partitions hold. ``units`` are the sums of the weights and of the trials."""

    tally: Tally
    telling: pd.DataFrame
    spreads: list[Spread]
    units: np.ndarray


@dataclass(frozen=True, eq=False)
class Survey:
    """The pass that learns a recipe. ``asked`` holds a frame without rows."""

    asked: Request
    family: Likelihood
    event: Any
    missing: str
    learners: list[Learner]

    @cached_property
    def _quoted(self) -> list[str]:
        """The labels that the formula spells out, as in ``I(city == 'Oslo')``."""
        nodes = (node for tree in transforms.trees(self.asked.formula) for node in ast.walk(tree))
        return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]

    def _evaluator(self, frame: pd.DataFrame) -> Evaluator:
        return Evaluator(frame, {}, self.asked.functions)

    def _argument(self, learner: Learner, frame: pd.DataFrame) -> np.ndarray:
        found = self._evaluator(frame)(learner.argument)
        if isinstance(found, pd.Series):
            found = table.numbers(found, " to be used in a calculation")
        return factors.numeric(found, learner.argument, frame.index)[0][:, 0]

    def _codes(self, source: Source, frame: pd.DataFrame) -> np.ndarray | None:
        """Each row's level, if this source has levels."""
        formula = self.asked.formula
        binary = self.family.labelled and source == formula.response
        calls = expression.parse(source.code, formula.functions).calls
        if not binary and "C" not in calls and not set(calls) <= {"I"}:
            return None
        found = factors.value_of(source, self._evaluator(frame))
        if isinstance(found, Coded):
            found = found.values
        elif not binary and not _has_labels(found):
            return None
        elif not isinstance(found, pd.Series):
            found = factors.numeric(found, source.text, frame.index)[0][:, 0]
        codes, labels = pd.factorize(found, use_na_sentinel=False)
        if len(labels) <= limits.COLUMNS:
            return codes
        if source == formula.response and not binary:
            return None  # Encoding it will say that it must hold numbers.
        problem = "a binary model needs two. Recode it or change the family"
        if not binary:
            problem = "it looks like an ID, or like numbers stored as text. Drop or convert it"
        raise BayesRegError(f"{source.text!r} has more than {limits.COLUMNS:,} labels; {problem}.")

    def _telling(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Rows that teach all that ``frame`` would, apart from means and sds."""
        formula = self.asked.formula
        sources = (formula.response, *formula.sources)
        coded = {s: codes for s in sources if (codes := self._codes(s, frame)) is not None}
        cells = [[source] for source in coded]
        terms = (term for part in formula.parts for term in part.terms if len(term) > 1)
        cells += [[s for s in term if s in coded] for term in terms]
        keep = [np.linspace(0, len(frame) - 1, _ORDINARY).astype(int)]
        for crossed in filter(None, cells):
            repeats = pd.DataFrame({k: coded[s] for k, s in enumerate(crossed)}).duplicated()
            keep.append(np.flatnonzero(~repeats))
            limits.enforce_design(1, len(keep[-1]))
        for name in frame.columns:
            if self._quoted and table.is_labels(column := frame[name]):
                keep.append(np.flatnonzero(column.isin(self._quoted) & ~column.duplicated()))
        for learner in self.learners:
            x = self._argument(learner, frame)
            keep.append(np.array([x.argmin(), x.argmax()]))
        return frames.take(frame, np.unique(np.concatenate(keep)))

    def _check(self, frame: pd.DataFrame) -> None:
        """Refuse inf and NaN here, so that the message counts the rows of a partition."""
        formula = self.asked.formula
        for source in (formula.response, *formula.sources):
            if set(expression.parse(source.code, formula.functions).calls) & {*expression.STATEFUL}:
                continue
            found = factors.value_of(source, self._evaluator(frame))
            if not isinstance(found, Coded) and not _has_labels(found):
                factors.numeric(found, source.text, frame.index)

    def _look(self, part: pd.DataFrame, number: int) -> Seen:
        asked = self.asked
        frame, tally = frames.usable(
            part, asked.columns, asked.weights, asked.formula.label_columns
        )
        if not len(frame):
            return Seen(tally, frame, [], np.zeros(2))
        self._check(frame)
        weights = asked.weights.read(frame) if asked.weights else np.ones(len(frame))
        trials = asked.known.read(frame).sum() if asked.known and self.family.events else 0
        spreads = [Spread.of(self._argument(x, frame), weights) for x in self.learners]
        return Seen(tally, self._telling(frame), spreads, np.array([weights.sum(), trials]))

    def _merge(self, parts: list[Seen]) -> Seen:
        tally = Tally.merge([part.tally for part in parts])
        if not (full := [part for part in parts if len(part.telling)]):
            return parts[0]._replace(tally=tally)
        return Seen(
            tally,
            self._telling(frames.concat([part.telling for part in full])),
            [Spread.merge(same) for same in zip(*(part.spreads for part in full), strict=True)],
            np.sum([part.units for part in full], axis=0),
        )

    def _learn(self, seen: Seen) -> Recipe:
        seen.tally.check(self.asked.columns, self.missing, left=bool(len(seen.telling)))
        evaluate = Evaluator(seen.telling, {}, self.asked.functions, learning=True)
        for learner, spread in zip(self.learners, seen.spreads, strict=True):
            if learner.scaling:  # A spline learns only its ends here, and those rows are kept.
                evaluate(learner.call)
                spread.correct(evaluate.state[learner.call])
        return learning.learn(
            self.asked,
            seen.telling,
            self.family,
            event=self.event,
            state=evaluate.state,
            units=float(seen.units.max()),
        )

    def recipe(self, partitions: Partitions) -> Recipe:
        """Learn from every partition, in one pass."""
        return self._learn(partitions.reduce("Learning the design", self._look, self._merge))

    def shortcut(self, partitions: Partitions) -> Recipe | None:
        """The recipe from the first partition, where no later row could change it."""
        asked, formula = self.asked, self.asked.formula
        numbers = all(asked.frame[name].dtype.kind in "biuf" for name in formula.predictors)
        if self.learners or asked.functions or "C" in formula.calls or not numbers:
            return None
        try:
            seen = partitions.reduce("", self._look, self._merge, False, first_only=True)
            if any(table.is_labels(seen.telling[name]) for name in formula.predictors):
                return None
            recipe = self._learn(seen)
        except BayesRegError:
            return None  # Only the whole table can say what is wrong, if anything is.
        if recipe.coding and np.ptp(recipe.encode(seen.telling).response) == 0:
            return None
        return recipe
