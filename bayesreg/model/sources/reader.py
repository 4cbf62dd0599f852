"""From a table, or one partition of it, to `Rows`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from bayesreg.data import missing_values, subsets
from bayesreg.data.missing_values import MissingCounts
from bayesreg.data.observation import Observation
from bayesreg.data.rows import Rows
from bayesreg.model import families
from bayesreg.model.families import BaseFamily
from bayesreg.model.recipes.recipe import Only, PerRow, Recipe, with_some_weight


def usable(
    names: Sequence[str],
    weights: PerRow | None,
    labels: Collection[str],
    observation: Observation,
    part: pd.DataFrame,
) -> tuple[pd.DataFrame, MissingCounts]:
    """The rows of a partition that have no missing value and some weight, and counts of them."""
    frame, counts = missing_values.complete(observation.prepare(part), names, labels)
    frame = with_some_weight(frame, weights) if len(frame) else frame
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
        """The reader for a family as the user named it, given the recipe's levels and censoring."""
        return cls(recipe, families.shaped(family, recipe.categories, recipe.observation), columns)

    def select(self, table: pd.DataFrame) -> pd.DataFrame:
        """The columns of ``table`` that this reader needs; see `Recipe.select`."""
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
        """Split the rows into pieces whose design matrices are small."""
        return subsets.pieces(frame, len(self.recipe.design.names))

    def usable(self, part: pd.DataFrame) -> tuple[pd.DataFrame, MissingCounts]:
        """The rows of a partition that this model can use, and counts of them."""
        recipe = self.recipe
        return usable(self.columns, recipe.weights, recipe.label_columns, recipe.observation, part)

    def keep(self, part: pd.DataFrame) -> pd.DataFrame:
        """The usable rows of a partition as they came, with any other columns."""
        return part.iloc[self.usable(part.reset_index(drop=True))[0].index]
