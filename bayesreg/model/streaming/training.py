"""From a Dask table to a recipe, its summaries and a `DaskRows`."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_choice
from bayesreg.data.moments import Moments
from bayesreg.model import learning
from bayesreg.model.families import Likelihood
from bayesreg.model.recipe import Recipe
from bayesreg.model.streaming import categories, transforms
from bayesreg.model.streaming.frames import Least, Tally
from bayesreg.model.streaming.partitions import SAMPLE_ADVICE, Partitions, header, is_dask
from bayesreg.model.streaming.rows import DaskRows, Reader
from bayesreg.model.streaming.survey import Survey


class _Summary(NamedTuple):
    tally: Tally
    moments: Moments | None = None
    sample: Least | None = None


def _summarise(reader: Reader, part: pd.DataFrame, number: int) -> _Summary:
    frame, tally = reader.usable(part)
    if not len(frame):
        return _Summary(tally)
    with np.errstate(over="ignore", invalid="ignore"):
        moments = Moments.merge([Moments.of(rows) for rows in reader.encode(frame)])
    return _Summary(tally, moments, Least.at_random(frame, number))


def _merge(parts: list[_Summary]) -> _Summary:
    tally = Tally.merge([part.tally for part in parts])
    if not (moments := [part.moments for part in parts if part.moments]):
        return _Summary(tally)
    with np.errstate(over="ignore", invalid="ignore"):
        merged = Moments.merge(moments)
    return _Summary(tally, merged, Least.merge([part.sample for part in parts if part.sample]))


def _read(table: Any, partitions: Partitions, reader: Reader, missing: str) -> DaskRows:
    """The pass that checks every row, and takes the QR factor and the subsample."""
    found = partitions.reduce("Summarising the rows", partial(_summarise, reader), _merge)
    found.tally.check(reader.columns, missing, left=found.moments is not None)
    assert found.moments is not None
    assert found.sample is not None
    found.tally.announce(reader.columns)
    dropped = found.tally.rows - found.moments.rows
    return DaskRows(table, partitions, reader, found.moments, found.sample.frame, dropped)


def _refuse_groups() -> BayesRegError:
    return BayesRegError(
        f"Group terms such as (1 | g) cannot be fitted to a Dask table: they need NUTS on the "
        f"rows, which is thousands of passes. Use a fixed factor, C(g), or fit a sample in "
        f"memory: {SAMPLE_ADVICE}."
    )


def learn(
    formula: Any,
    table: Any,
    family: Likelihood,
    *,
    known: tuple[str, Any] | None,
    event: Any,
    missing: str,
    **options: Any,
) -> DaskRows:
    """Learn the design and summarise the rows, in at most two passes."""
    check_choice("value of missing=", missing, ("raise", "drop"))
    empty = header(table if isinstance(formula, str) else (formula, table))
    per_row: list[tuple[str, Any]] = [("weights", options.get("weights")), known or ("", None)]
    for role, value in per_row:
        if is_dask(value) or np.ndim(value):
            raise BayesRegError(
                f"With a Dask table, {role}= must be a column name or a number; got "
                f"{type(value).__name__}. Add it to the table with table.assign(...)."
            )
    asked = learning.request(formula, empty, known=known, **options)
    if asked.formula.grouping:
        raise _refuse_groups()
    learners = transforms.learners(asked.formula, family.labelled)
    survey = Survey(asked, family, event, missing, learners)
    partitions = Partitions(categories.as_stored(Partitions.of(table, asked.columns).table))
    if recipe := survey.shortcut(partitions):
        # If a later row does not fit this recipe, the full survey gives the right account of it.
        with suppress(BayesRegError):
            found = _read(table, partitions, Reader(recipe, family, asked.columns), missing)
            categories.note_unknown_origin(partitions.table, recipe, event)
            return found
    reader = Reader(survey.recipe(partitions), family, asked.columns)
    categories.note_unknown_origin(partitions.table, reader.recipe, event)
    return _read(table, partitions, reader, missing)


def replay(recipe: Recipe, family: Likelihood, table: Any, missing: str) -> DaskRows:
    """Summarise other training rows under a recipe that is already learned, in one pass."""
    check_choice("value of missing=", missing, ("raise", "drop"))
    if recipe.groups:
        raise _refuse_groups()
    reader = Reader.of(recipe, family, table)
    return _read(table, Partitions.of(table, reader.columns), reader, missing)
