"""Predictions and scores for a Dask table. Whatever has one value a row stays lazy."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.data.formulas.transforms import Spread
from bayesreg.data.rows import Rows
from bayesreg.data.table import dates_as_text, select
from bayesreg.model.recipe import Recipe
from bayesreg.model.streaming import frames
from bayesreg.model.streaming.frames import Tally
from bayesreg.model.streaming.partitions import Partitions, transform
from bayesreg.model.streaming.rows import Reader

# Gives each row's score, each draw's influence on their sum, and a count of doubtful rows.
type Scorer = Callable[[Rows], tuple[np.ndarray, np.ndarray, int]]


def _by_pieces(
    function: Callable[[pd.DataFrame], Any], width: int, training: Reader | None, part: pd.DataFrame
) -> Any:
    part = part if training is None else training.keep(part)
    return pd.concat(map(function, frames.pieces(part, width))) if len(part) else None


def lazily(
    table: Any,
    function: Callable[[pd.DataFrame], Any],
    empty: pd.DataFrame | pd.Series,
    recipe: Recipe,
    training: Reader | None,
) -> Any:
    """The Dask table of ``function(rows)``; with ``training``, for the rows that it uses."""
    each = partial(_by_pieces, function, len(recipe.design.names), training)
    return transform(table, each, empty)


class Scored(NamedTuple):
    """The scores of some partitions: their spread, and the sums that a `Scorer` gives."""

    tally: Tally
    spreads: list[Spread]
    total: float
    influence: Any
    doubtful: int


def _merge(parts: list[Scored]) -> Scored:
    tallies, spreads, total, influence, doubtful = zip(*parts, strict=True)
    found = [spread for some in spreads for spread in some]
    with np.errstate(invalid="ignore"):
        merged = [Spread.merge(found)] if found else []
    return Scored(Tally.merge(tallies), merged, sum(total), sum(influence), sum(doubtful))


def _score(reader: Reader, scorer: Scorer, part: pd.DataFrame, number: int) -> Scored:
    frame, tally = reader.usable(part)
    parts = [Scored(tally, [], 0.0, 0.0, 0)]
    for rows in reader.encode(frame):
        values, influence, doubtful = scorer(rows)
        with np.errstate(invalid="ignore"):
            spread = Spread.of(values, rows.counts)
        parts.append(Scored(tally, [spread], rows.counts @ values, influence, doubtful))
    return _merge(parts)._replace(tally=tally)


def _pointwise(reader: Reader, scorer: Scorer, part: pd.DataFrame) -> pd.Series:
    rows = reader.recipe.encode(
        select(dates_as_text(part, reader.recipe.label_columns), reader.columns)
    )
    return pd.Series(scorer(rows)[0], rows.index, name="log_likelihood")


def score(table: Any, reader: Reader, scorer: Scorer, *, training: bool) -> tuple[Scored, Any]:
    """Reduce the scores in one pass, and give them row by row as a lazy Series."""
    each = partial(_score, reader, scorer)
    found = Partitions.of(table, reader.columns).reduce("Scoring the rows", each, _merge)
    missing = "drop" if training else "raise"
    found.tally.check(reader.columns, missing, left=bool(found.spreads), new=True)
    function = partial(_pointwise, reader, scorer)
    empty, used = pd.Series(name="log_likelihood", dtype=float), reader if training else None
    return found, lazily(table, function, empty, reader.recipe, used)
