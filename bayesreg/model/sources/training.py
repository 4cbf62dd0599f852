"""From a Dask table to a recipe, its summaries and a row source."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_choice
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.moments import Moments
from bayesreg.data.partitions import SAMPLE_ADVICE, Partitions, header, is_dask
from bayesreg.data.subsets import Reservoir
from bayesreg.model import learning
from bayesreg.model.families import Likelihood
from bayesreg.model.sources import categories, transforms
from bayesreg.model.sources.base import InMemory
from bayesreg.model.sources.design_pass import DesignPass
from bayesreg.model.sources.partitioned import PartitionedTraining
from bayesreg.model.sources.reader import Reader


def _summarise(reader: Reader, frame: pd.DataFrame, number: int) -> tuple[Moments, Reservoir]:
    with np.errstate(over="ignore", invalid="ignore"):
        moments = Moments.merge(
            [Moments.of(reader.encode(piece)) for piece in reader.pieces(frame)]
        )
    return moments, Reservoir.at_random(frame, number)


def _merge(parts: list[tuple[Moments, Reservoir]]) -> tuple[Moments, Reservoir]:
    moments, samples = zip(*parts, strict=True)
    with np.errstate(over="ignore", invalid="ignore"):
        return Moments.merge(moments), Reservoir.merge(samples)


def _read(table: Any, partitions: Partitions, reader: Reader, missing: str) -> PartitionedTraining:
    """The pass that checks every row, and takes the QR factor and the subsample."""
    (moments, sample), counts = partitions.scan(
        "Summarising the rows", reader.usable, partial(_summarise, reader), _merge, missing=missing
    )
    counts.announce()
    subsample, dropped = InMemory(reader, sample.frame), counts.rows - moments.rows
    return PartitionedTraining(
        reader, table, partitions=partitions, moments=moments, subsample=subsample, dropped=dropped
    )


def _refuse_groups() -> BayesRegError:
    return BayesRegError(
        f"Group terms such as (1 | g) cannot be fitted to a Dask table: they need NUTS on the "
        f"rows, which is thousands of passes. Use a fixed factor, C(g), or fit a sample in "
        f"memory: {SAMPLE_ADVICE}."
    )


def _refuse_calls(formula: Formula) -> None:
    for call in (call for part in formula.parts for call in part.specials):
        raise BayesRegError(
            f"{call} cannot be fitted to a Dask table: its basis is learned from a whole column, "
            f"and its prior needs NUTS. Use a spline with fixed knots, bs(x, knots=[...]), or a "
            f"factor, C(x), or fit a sample in memory: {SAMPLE_ADVICE}."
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
) -> PartitionedTraining:
    """Learn the design and summarise the rows, in at most two passes."""
    check_choice("value of missing=", missing, ("raise", "drop"))
    empty = header(table if isinstance(formula, str) else (formula, table))
    per_row: list[tuple[str, Any]] = [("weights", options.get("weights")), known or ("", None)]
    per_row += [(role, options.get(role)) for role in ("censored", "upper")]
    if isinstance(bounds := options.get("truncated"), tuple | list):
        per_row += [("truncated", bound) for bound in bounds]
    for role, value in per_row:
        if is_dask(value) or np.ndim(value):
            raise BayesRegError(
                f"With a Dask table, {role}= must be a column name or a number; got "
                f"{type(value).__name__}. Add it to the table with table.assign(...)."
            )
    asked = learning.request(formula, empty, known=known, **options)
    if asked.formula.grouping:
        raise _refuse_groups()
    _refuse_calls(asked.formula)
    stateful = transforms.stateful_calls(asked.formula, family.qualitative)
    design = DesignPass(asked, family, event, missing, stateful)
    partitions = Partitions(categories.as_stored(Partitions.of(table, asked.columns).table))
    if recipe := design.shortcut(partitions):
        # If a later row does not fit this recipe, the full pass gives the right account of it.
        with suppress(BayesRegError):
            source = _read(table, partitions, Reader.of(recipe, family, asked.columns), missing)
            categories.note_unknown_origin(partitions.table, recipe, event)
            return source
    reader = Reader.of(design.recipe(partitions), family, asked.columns)
    categories.note_unknown_origin(partitions.table, reader.recipe, event)
    return _read(table, partitions, reader, missing)


def replay(reader: Reader, table: Any, missing: str) -> PartitionedTraining:
    """Summarise other training rows under a recipe that is already learned, in one pass."""
    check_choice("value of missing=", missing, ("raise", "drop"))
    if reader.recipe.groups:
        raise _refuse_groups()
    _refuse_calls(reader.recipe.fitted)
    reader = reader.of_columns(header(table))
    return _read(table, Partitions.of(table, reader.columns), reader, missing)
