"""``bayesreg predict``: the rows of a table, with their predictions beside them."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import bayesreg as br
from bayesreg.base.errors import BayesRegError, listing, unknown
from bayesreg.cli import arguments, config, console, sources, writing

_ADDED = ("mean", "sd", "lower", "upper")
_PARTS_AT_ONCE = 4


def execute(options: argparse.Namespace) -> int:
    """Predict, and write to ``--out`` or to stdout."""
    source = config.source(arguments.data_section(options), Path())
    out = None if options.out is None else _target(options.out, options.fit, source.path)
    fit = sources.regression(options.fit)
    with sources.cluster(options.scheduler):
        table = sources.read(source)
        keep = list(dict.fromkeys(table.columns if options.keep is None else options.keep))
        if absent := [name for name in keep if name not in table.columns]:
            raise unknown("column in --keep,", absent[0], table.columns)
        if taken := [
            options.prefix + name for name in _added(fit, options) if options.prefix + name in keep
        ]:
            raise BayesRegError(
                f"{source.name} already has the columns {listing(taken)}. Name the new ones "
                f"apart, such as with --prefix predicted_, or use --keep."
            )
        parts = _parts(fit, table, keep, options)
        if out is None:
            writing.csv(parts)
        else:
            writing.table(parts, out)
            console.tell(f"Wrote {out}")
    return 0


def _added(fit: br.Fit, options: argparse.Namespace) -> list[str]:
    """The new columns: four, for each level of a response that has levels."""
    levels = fit.model.levels
    if levels is None or (options.kind == "link" and fit.model.family == "ordinal"):
        return list(_ADDED)
    return [f"{name}[{level}]" for level in levels for name in _ADDED]


def _target(name: str, *inputs: str | Path | None) -> Path:
    out = Path(os.path.expanduser(name))
    if out.exists() and not out.is_file():
        raise BayesRegError(f"--out must be a plain file, and {out} is not. Omit it for stdout.")
    writing.protect_inputs(out, inputs)
    if out.suffix.lower() in (".xlsx", ".xls", ".tsv", ".json", ".gz", ".nc"):
        raise BayesRegError(f"Cannot write a {out.suffix} file; name it .csv or .parquet.")
    return out


def _parts(
    fit: br.Fit, table: Any, keep: list[str], options: argparse.Namespace
) -> Iterator[pd.DataFrame]:
    """The finished table in order, a few partitions at a time, so that memory stays bounded."""
    if isinstance(table, pd.DataFrame):
        yield _beside(table, fit, keep, options)
        return
    import dask

    shared, pieces, empty = dask.delayed(fit, traverse=False), table.to_delayed(), True
    for start in range(0, len(pieces), _PARTS_AT_ONCE):
        batch = pieces[start : start + _PARTS_AT_ONCE]
        for part in dask.compute(*(dask.delayed(_part)(p, shared, keep, options) for p in batch)):
            if part is not None:
                empty = False
                yield part
    if empty:
        raise BayesRegError("The table has no rows; expected at least one.")


def _part(rows: pd.DataFrame, *rest: Any) -> pd.DataFrame | None:
    return _beside(rows.reset_index(drop=True), *rest) if len(rows) else None


def _beside(
    rows: pd.DataFrame, fit: br.Fit, keep: list[str], options: argparse.Namespace
) -> pd.DataFrame:
    unused = [] if options.groups else fit.model.groups
    needed = [name for name in fit.model.predictors if name not in unused]
    gaps = rows[[name for name in needed if name in rows]].isna()
    complete = ~gaps.any(axis=1)
    if options.missing == "raise" and not complete.all():
        raise BayesRegError(
            f"Missing values in {listing(gaps.columns[gaps.any()])}, first at data rows "
            f"{listing(rows.index[~complete][:5])}. Fill them, or pass --missing blank."
        )
    if len(rows) and not complete.any() and set(needed) <= set(rows):
        predictions = pd.DataFrame(columns=_added(fit, options), dtype=float)
    else:
        keys = ("kind", "parameter", "prob", "seed", "groups")
        predictions = fit.predict(rows[complete], **{key: getattr(options, key) for key in keys})
        if predictions.index.nlevels > 1:  # A row of the file stays one row.
            wide = predictions.to_numpy().reshape(complete.sum(), -1)
            predictions = pd.DataFrame(wide, rows.index[complete], _added(fit, options))
    return rows[keep].join(predictions.add_prefix(options.prefix))
