"""Learn a recipe from all partitions.

A pass collects a few exemplars: a row for each level and each cell of an interaction, and the
extremes of every transformed column. The in-memory learner then runs on those rows, so levels,
codings, notices and refusals are its own.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data import limits, subsets, table
from bayesreg.data.formulas import factors, syntax
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.evaluation import Coded, Evaluator
from bayesreg.data.formulas.transforms import SCALINGS, STATEFUL, ColumnSummary
from bayesreg.data.partitions import Partitions
from bayesreg.model.recipes import learning
from bayesreg.model.recipes.learning import Request
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.model.responses import Response
from bayesreg.model.sources import transforms
from bayesreg.model.sources.reader import usable

# Ordinary rows, on which the learner can see whether a user's function is row-wise.
_ORDINARY = 50


def _has_labels(value: Any) -> bool:
    """Whether an expression's value is a column of labels."""
    return isinstance(value, pd.Series) and table.is_labels(value)


class DesignSummary(NamedTuple):
    """What some partitions hold: their exemplary rows and their `Request.totals`.

    ``spreads`` have the mean and sd of the argument of each transform that learns.
    """

    exemplars: pd.DataFrame
    spreads: list[ColumnSummary]
    totals: np.ndarray


@dataclass(frozen=True, eq=False)
class DesignPass:
    """The pass that learns a recipe. ``asked`` holds a frame without rows."""

    asked: Request
    response: Response
    missing: str
    stateful: dict[str, ast.Call]

    @cached_property
    def _parsed(self) -> dict[Source, syntax.Expression]:
        """Every expression of the formula, the response first, with its tree and its calls."""
        return transforms.parsed(self.asked.formula)

    @cached_property
    def _quoted_labels(self) -> list[str]:
        """The labels that the formula spells out, as in ``I(city == 'Oslo')``."""
        nodes = (node for each in self._parsed.values() for node in ast.walk(each.tree))
        return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]

    def _evaluator(self, frame: pd.DataFrame) -> Evaluator:
        """An evaluator of expressions on ``frame`` that has learned no transform yet."""
        return Evaluator(frame, {}, self.asked.functions)

    def _arguments(self, frame: pd.DataFrame) -> Iterator[np.ndarray]:
        """The values of the first argument of each transform that learns, as x in ``scale(x)``."""
        for text in (ast.unparse(call.args[0]) for call in self.stateful.values()):
            value = self._evaluator(frame)(text)
            if isinstance(value, pd.Series):
                value = table.numbers(value, " to be used in a calculation")
            yield factors.numeric(value, text, frame.index)[0][:, 0]

    def _level_codes(self, source: Source, frame: pd.DataFrame) -> np.ndarray | None:
        """Each row's level as an integer, if this expression has levels; refuses too many."""
        formula = self.asked.formula
        labelled = source in self.response.label_sources(formula)
        calls = set(self._parsed[source].calls)
        if not labelled and "C" not in calls and calls - {"I"}:
            return None
        value = factors.value_of(source, self._evaluator(frame))
        if isinstance(value, Coded):
            value = value.values
        elif not labelled and not _has_labels(value):
            return None
        elif not isinstance(value, pd.Series):
            value = factors.numeric(value, source.text, frame.index)[0][:, 0]
        codes, labels = pd.factorize(value, use_na_sentinel=False)
        if len(labels) <= limits.COLUMNS:
            return codes
        if source == formula.response and not labelled:
            return None  # Encoding it will say that it must hold numbers.
        problem = "it looks like an ID, or like numbers stored as text. Drop or convert it"
        if labelled:
            problem = self.response.too_many_labels
        raise BayesRegError(f"{source.text!r} has more than {limits.COLUMNS:,} labels; {problem}.")

    def _exemplars(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A few rows that show every level, cell and extreme value that ``frame`` has."""
        coded = {
            s: codes for s in self._parsed if (codes := self._level_codes(s, frame)) is not None
        }
        cells = [[source] for source in coded]
        terms = (term for part in self.asked.formula.parts for term in part.terms if len(term) > 1)
        cells += [[s for s in term if s in coded] for term in terms]
        keep = [np.linspace(0, len(frame) - 1, _ORDINARY).astype(int)]
        for crossed in filter(None, cells):
            repeats = pd.DataFrame({k: coded[s] for k, s in enumerate(crossed)}).duplicated()
            keep.append(np.flatnonzero(~repeats))
            limits.enforce_design(1, len(keep[-1]))
        for name in frame.columns:
            if self._quoted_labels and table.is_labels(column := frame[name]):
                keep.append(np.flatnonzero(column.isin(self._quoted_labels) & ~column.duplicated()))
        keep += [np.array([x.argmin(), x.argmax()]) for x in self._arguments(frame)]
        return subsets.take(frame, np.unique(np.concatenate(keep)))

    def _require_finite(self, frame: pd.DataFrame) -> None:
        """Refuse inf and NaN here, so that the message counts the rows of a partition."""
        for source in (s for s, each in self._parsed.items() if not set(each.calls) & {*STATEFUL}):
            value = factors.value_of(source, self._evaluator(frame))
            if not isinstance(value, Coded) and not _has_labels(value):
                factors.numeric(value, source.text, frame.index)

    def _summarise(self, frame: pd.DataFrame, number: int) -> DesignSummary:
        """Reduce one partition to a few representative rows, column means and sds, and counts."""
        asked = self.asked
        self._require_finite(frame)
        weights = asked.weights.read(frame) if asked.weights else np.ones(len(frame))
        spreads = [ColumnSummary.of(x, weights) for x in self._arguments(frame)]
        return DesignSummary(self._exemplars(frame), spreads, asked.totals(frame))

    def _merge(self, parts: list[DesignSummary]) -> DesignSummary:
        """Combine the partitions' representative rows, column means and sds, and counts."""
        return DesignSummary(
            self._exemplars(subsets.concat([part.exemplars for part in parts])),
            [
                ColumnSummary.merge(same)
                for same in zip(*(part.spreads for part in parts), strict=True)
            ],
            np.sum([part.totals for part in parts], axis=0),
        )

    def scan(self, partitions: Partitions, **options: Any) -> DesignSummary:
        """Make one pass over the partitions, and return their merged summary."""
        asked = self.asked
        labels = asked.formula.label_columns
        keep = partial(usable, asked.columns, asked.weights, labels, asked.observation)
        return partitions.scan(
            "Learning the design",
            keep,
            self._summarise,
            self._merge,
            missing=self.missing,
            **options,
        )[0]

    def recipe(self, summary: DesignSummary) -> Recipe:
        """Learn the design's encoding from representative rows of a Dask table.

        Transforms such as ``scale(x)`` get the whole table's means and sds.
        """
        evaluate = Evaluator(summary.exemplars, {}, self.asked.functions, learning=True)
        for (text, call), column in zip(self.stateful.items(), summary.spreads, strict=True):
            # A spline learns only its ends here, and those rows are kept.
            if ast.unparse(call.func) in SCALINGS:
                evaluate(text)
                column.correct(evaluate.state[text])
        return learning.learn(
            self.asked,
            summary.exemplars,
            self.response.family,
            state=evaluate.state,
            totals=summary.totals,
        )

    def shortcut(self, partitions: Partitions) -> Recipe | None:
        """Learn the encoding from the first partition; None if later rows could change it."""
        asked = self.asked
        formula = self.asked.formula
        numbers = all(asked.frame[name].dtype.kind in "biuf" for name in formula.predictors)
        if self.stateful or asked.functions or "C" in formula.calls or not numbers:
            return None
        try:
            summary = self.scan(partitions, first_only=True)
            if any(table.is_labels(summary.exemplars[name]) for name in formula.predictors):
                return None
            recipe = self.recipe(summary)
        except BayesRegError:
            return None  # Only the whole table can say what is wrong, if anything is.
        if recipe.coding and np.ptp(recipe.encode(summary.exemplars).response) == 0:
            return None
        return recipe
