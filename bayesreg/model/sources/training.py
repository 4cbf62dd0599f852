"""From a Dask table to a recipe, its summaries and a row source."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_choice
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.moments import Moments
from bayesreg.data.partitions import SAMPLE_ADVICE, Partitions, header, is_dask
from bayesreg.data.subsets import Reservoir
from bayesreg.model import responses
from bayesreg.model.families import BaseFamily
from bayesreg.model.recipes import column_values, learning
from bayesreg.model.recipes.column_values import FewValues
from bayesreg.model.sources import declared_categories, transforms
from bayesreg.model.sources.design_pass import DesignPass
from bayesreg.model.sources.partitioned import PartitionedTraining, Subsample
from bayesreg.model.sources.reader import Reader


class _Summary(NamedTuple):
    """What a pass keeps of some partitions."""

    moments: Moments
    sample: Reservoir
    few_values: FewValues


def _summarise(reader: Reader, frame: pd.DataFrame, number: int) -> _Summary:
    """The moments, a random sample and the two-valued columns of one partition."""
    with np.errstate(over="ignore", invalid="ignore"):
        moments = Moments.merge(
            [Moments.of(reader.encode(piece)) for piece in reader.pieces(frame)]
        )
    few = column_values.few_values(frame, reader.recipe.kinds)
    return _Summary(moments, Reservoir.at_random(frame, number), few)


def _merge(parts: list[_Summary]) -> _Summary:
    """Combine the partitions' moments, random samples and two-valued columns."""
    moments, samples, few = zip(*parts, strict=True)
    with np.errstate(over="ignore", invalid="ignore"):
        return _Summary(Moments.merge(moments), Reservoir.merge(samples), column_values.merged(few))


def _read(
    table: Any, partitions: Partitions, reader: Reader, missing: str, refit: bool = False
) -> PartitionedTraining:
    """Make one pass over a Dask table: check each row, and keep a QR factor and a subsample."""
    (moments, sample, few), counts = partitions.scan(
        "Summarising the rows", reader.usable, partial(_summarise, reader), _merge, missing=missing
    )
    counts.announce()
    update = reader.recipe.with_levels if refit else reader.recipe.with_values
    reader = replace(reader, recipe=update(sample.frame, few))
    subsample = Subsample(reader, sample.frame, share=len(sample.frame) / moments.rows)
    dropped = counts.rows - moments.rows
    return PartitionedTraining(
        reader, table, partitions=partitions, moments=moments, subsample=subsample, dropped=dropped
    )


def _refuse_penalised_terms(formula: Formula) -> None:
    """Refuse group terms and calls such as ``s(x)``, which need the rows in memory."""
    if formula.grouping:
        raise BayesRegError(
            f"Group terms such as (1 | g) cannot be fitted to a Dask table: they need NUTS on the "
            f"rows, which is thousands of passes. Use a fixed factor, C(g), or fit a sample in "
            f"memory: {SAMPLE_ADVICE}."
        )
    for call in (call for part in formula.parts for call in part.specials):
        raise BayesRegError(
            f"{call} cannot be fitted to a Dask table: its basis is learned from a whole column, "
            f"and its prior needs NUTS. Use a spline with fixed knots, bs(x, knots=[...]), or a "
            f"factor, C(x), or fit a sample in memory: {SAMPLE_ADVICE}."
        )


def _refuse_arrays(options: dict[str, Any]) -> None:
    """Refuse an option that gives each row's value as an array, and not by a column's name."""
    per_row: list[tuple[str, Any]]
    per_row = [(role, options.get(role)) for role in ("weights", "censored", "upper")]
    per_row.insert(1, options["known"] or ("", None))
    if isinstance(bounds := options.get("truncated"), tuple | list):
        per_row += [("truncated", bound) for bound in bounds]
    for role, value in per_row:
        if is_dask(value) or np.ndim(value):
            raise BayesRegError(
                f"With a Dask table, {role}= must be a column name or a number; got "
                f"{type(value).__name__}. Add it to the table with table.assign(...)."
            )


def learn(
    formula: Any, table: Any, family: BaseFamily, missing: str, **options: Any
) -> PartitionedTraining:
    """Learn the design and summarise the rows, in at most two passes."""
    check_choice("value of missing=", missing, ("raise", "drop"))
    empty = header(table if isinstance(formula, str) else (formula, table))
    _refuse_arrays(options)
    asked = learning.request(formula, empty, **options)
    response = responses.of(family)
    _refuse_penalised_terms(asked.formula)
    stateful = transforms.stateful_calls(asked.formula, response.label_sources(asked.formula))
    design = DesignPass(asked, response, missing, stateful)
    partitions = Partitions(
        declared_categories.as_stored(Partitions.of(table, asked.columns).table)
    )
    if recipe := design.shortcut(partitions):
        # If a later row does not fit this recipe, the full pass gives the right account of it.
        with suppress(BayesRegError):
            source = _read(table, partitions, Reader.of(recipe, family, asked.columns), missing)
            declared_categories.note_unknown_origin(partitions.table, recipe, asked.event)
            return source
    recipe = design.recipe(design.scan(partitions))
    declared_categories.note_unknown_origin(partitions.table, recipe, asked.event)
    return _read(table, partitions, Reader.of(recipe, family, asked.columns), missing)


def replay(reader: Reader, table: Any, missing: str) -> PartitionedTraining:
    """Summarise other training rows under a recipe that is already learned, in one pass."""
    check_choice("value of missing=", missing, ("raise", "drop"))
    _refuse_penalised_terms(reader.recipe.fitted)
    reader = reader.of_columns(header(table))
    return _read(table, Partitions.of(table, reader.columns), reader, missing, refit=True)
