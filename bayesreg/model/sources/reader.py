"""From a table, or one partition of it, to `Rows`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from bayesreg.data import missing_values, subsets
from bayesreg.data.missing_values import GapCounts
from bayesreg.data.observation import Observation
from bayesreg.data.rows import Rows
from bayesreg.model import families
from bayesreg.model.families import BaseFamily
from bayesreg.model.recipes.recipe import Only, PerRow, Recipe


def usable(
    names: Sequence[str],
    weights: PerRow | None,
    labels: Collection[str],
    observation: Observation,
    part: pd.DataFrame,
) -> tuple[pd.DataFrame, GapCounts]:
    """The rows of a partition that have no gap and some weight; see `gaps.complete`."""
    frame, counts = missing_values.complete(observation.prepare(part), names, labels)
    if len(frame) and weights and (weights.column is None or weights.column in frame):
        kept = weights.read(frame) > 0
        frame = frame if kept.all() else frame[kept]
    return frame, counts._replace(usable=len(frame))


@dataclass(frozen=True, eq=False)
class Reader:
    """All that a worker needs to encode rows. ``columns`` are those to read from a partition.

    ``response``, ``only`` and ``groups`` say how much to encode, as in `Recipe.encode`.
    """

    recipe: Recipe
    family: BaseFamily
    columns: Sequence[str] = ()
    response: bool = True
    only: Only = None
    groups: bool = True

    @classmethod
    def of(cls, recipe: Recipe, family: BaseFamily, columns: Sequence[str] = ()) -> Reader:
        """With the family that the user named, shaped to the recipe's response."""
        return cls(recipe, families.shaped(family, recipe.categories, recipe.observation), columns)

    def select(self, table: pd.DataFrame) -> pd.DataFrame:
        """See `Recipe.select`."""
        return self.recipe.select(table, response=self.response, only=self.only, groups=self.groups)

    def of_columns(self, header: pd.DataFrame) -> Reader:
        """The reader of a table with these columns; refuses one that lacks any."""
        return replace(self, columns=list(self.select(header).columns))

    def encode(self, frame: pd.DataFrame) -> Rows:
        """Encode complete rows, and check their response."""
        rows = self.recipe.encode(frame, response=self.response, only=self.only, groups=self.groups)
        self.family.check_known(rows.known, rows.index)
        if self.response:
            self.family.check(rows.response, rows.known, rows.index, self.recipe.response.text)
        return rows

    def pieces(self, frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """Split rows so that no design is large."""
        return subsets.pieces(frame, len(self.recipe.design.names))

    def usable(self, part: pd.DataFrame) -> tuple[pd.DataFrame, GapCounts]:
        """See `usable`."""
        recipe = self.recipe
        return usable(self.columns, recipe.weights, recipe.label_columns, recipe.observation, part)

    def keep(self, part: pd.DataFrame) -> pd.DataFrame:
        """The usable rows of a partition as they came, with any other columns."""
        return part.iloc[self.usable(part.reset_index(drop=True))[0].index]
