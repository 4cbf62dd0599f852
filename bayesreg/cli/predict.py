"""``bayesreg predict``: the rows of a table, with their predictions beside them."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import pandas as pd

import bayesreg as br
from bayesreg.base.errors import BayesRegError, check_known, listing
from bayesreg.cli import arguments, config, console, sources, writing
from bayesreg.data.reading.statistical import SUFFIXES

_ADDED = ("mean", "sd", "lower", "upper")
_PARTS_AT_ONCE = 4


def execute(options: argparse.Namespace) -> int:
    """Run ``bayesreg predict``: predict a table from a saved fit, to ``--out`` or to stdout."""
    source = config.source(arguments.data_section(options), Path())
    out = None if options.out is None else _output_path(options.out, options.fit, source.path)
    fit = sources.regression(options.fit)
    with sources.cluster(options.scheduler):
        table = sources.read(source)
        if not source.dask and table.index.dtype == "str" and "unnamed_1" not in table:
            # R's row names, under the name that they get when read from a text file.
            table.insert(0, "unnamed_1", table.index)
        keep = list(dict.fromkeys(table.columns if options.keep is None else options.keep))
        check_known("column in --keep,", keep, table.columns)
        added = [options.prefix + name for name in _added_columns(fit, options)]
        if taken := [name for name in added if name in keep]:
            raise BayesRegError(
                f"{source.name} already has the columns {listing(taken)}. Name the new ones "
                f"apart, such as with --prefix predicted_, or use --keep."
            )
        parts = _predicted_parts(table, fit, keep, options)
        if out is None:
            writing.csv(parts)
        else:
            writing.table(parts, out)
            console.tell(f"Wrote {out}")
    return 0


def _added_columns(fit: br.Fit, options: argparse.Namespace) -> list[str]:
    """The names of the columns of predictions: four, or four for each level of the response."""
    levels = fit.model.levels
    if levels is None or (options.kind == "link" and fit.model.family == "ordinal"):
        return list(_ADDED)
    return [f"{name}[{level}]" for level in levels for name in _ADDED]


def _output_path(name: str, *inputs: str | Path | None) -> Path:
    """The path for ``--out``. It must be a CSV or Parquet file that overwrites no input."""
    out = Path(os.path.expanduser(name))
    if out.exists() and not out.is_file():
        raise BayesRegError(f"--out must be a plain file, and {out} is not. Omit it for stdout.")
    writing.protect_inputs(out, inputs)
    if out.suffix.lower() in (".xlsx", ".xls", ".tsv", ".json", ".gz", ".nc", *SUFFIXES):
        raise BayesRegError(f"Cannot write a {out.suffix} file; name it .csv or .parquet.")
    return out


def _predicted_parts(table: Any, fit: br.Fit, *rest: Any) -> Iterator[pd.DataFrame]:
    """Yield the table with its predictions, in order. ``rest`` goes to `_with_predictions`.

    A Dask table is computed a few partitions at a time, so that memory stays bounded.
    """
    if isinstance(table, pd.DataFrame):
        yield _with_predictions(table, fit, *rest)
        return
    import dask

    shared = dask.delayed(fit, traverse=False)
    empty = True
    for batch in batched(table.to_delayed(), _PARTS_AT_ONCE):
        for part in dask.compute(
            *(dask.delayed(_predicted_partition)(p, shared, *rest) for p in batch)
        ):
            if part is not None:
                empty = False
                yield part
    if empty:
        raise BayesRegError("The table has no rows; expected at least one.")


def _predicted_partition(rows: pd.DataFrame, *rest: Any) -> pd.DataFrame | None:
    """One Dask partition with its predictions, or None if it has no rows."""
    return _with_predictions(rows.reset_index(drop=True), *rest) if len(rows) else None


def _with_predictions(
    rows: pd.DataFrame, fit: br.Fit, keep: list[str], options: argparse.Namespace
) -> pd.DataFrame:
    """The columns ``keep`` of ``rows``, with the fit's predictions joined on the right.

    A row with a missing predictor is an error, or with ``--missing blank`` gets empty predictions.
    """
    unused = [] if options.groups else fit.model.groups
    needed = [name for name in fit.model.predictors if name not in unused]
    absent = rows[[name for name in needed if name in rows]].isna()
    complete = ~absent.any(axis=1)
    if options.missing == "raise" and not complete.all():
        raise BayesRegError(
            f"Missing values in {listing(absent.columns[absent.any()])}, first at data rows "
            f"{listing(rows.index[~complete][:5])}. Fill them, or pass --missing blank."
        )
    if len(rows) and not complete.any() and set(needed) <= set(rows):
        predictions = pd.DataFrame(columns=_added_columns(fit, options), dtype=float)
    else:
        keys = ("kind", "parameter", "prob", "seed", "groups")
        predictions = fit.predict(rows[complete], **{key: getattr(options, key) for key in keys})
        if predictions.index.nlevels > 1:  # A row of the file stays one row.
            wide = predictions.to_numpy().reshape(complete.sum(), -1)
            predictions = pd.DataFrame(wide, rows.index[complete], _added_columns(fit, options))
    return rows[keep].join(predictions.add_prefix(options.prefix))
