"""The training columns as a netCDF group, and back."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesreg.data.table import is_labels
from bayesreg.storage.schema import Column, IndexLevel, Table


def _encode_index_level(values: pd.Index) -> tuple[np.ndarray, IndexLevel]:
    """One level of the index as numbers or text, with what is needed to restore it."""
    name = values.name if isinstance(values.name, int | None) else str(values.name)
    if isinstance(values, pd.DatetimeIndex):
        zone = None
        if values.tz is not None:
            zone = str(values.tz)
            try:
                values[:1].tz_convert(zone)
            except (LookupError, ValueError):
                zone = "UTC"  # pandas could not read its name back.
        return values.asi8, IndexLevel(name, values.unit, zone)
    numeric = isinstance(values.dtype, np.dtype) and values.dtype.kind in "iufb"
    plain = values if numeric else pd.Index(values.tolist(), tupleize_cols=False)
    if plain.dtype.kind in "iufb":
        return plain.to_numpy(), IndexLevel(name)
    return np.array([str(value) for value in values], dtype=object), IndexLevel(name)


def _encode_column(name: str, values: pd.Series) -> tuple[np.ndarray, Column]:
    """One column as an array that netCDF can hold, with what is needed to restore it."""
    if is_labels(values):
        labels = values.cat
        return labels.codes.to_numpy(float), Column(name, tuple(labels.categories), labels.ordered)
    if values.dtype == object:
        return values.astype(str).to_numpy(), Column(name, long_integers=True)
    return values.to_numpy(), Column(name)


def to_group(frame: pd.DataFrame, means: np.ndarray) -> tuple[xr.Dataset, Table]:
    """The training table as a netCDF group, and the record that describes its columns and index.

    Variables are numbered, since a column's name may be any text.
    """
    variables: dict[str, Any] = {}
    columns = []
    levels = []
    floats = []
    for k, name in enumerate(frame):
        values, column = _encode_column(name, frame[name])
        columns.append(column)
        if values.dtype == float:
            floats.append(values)
        else:
            variables[f"column_{k}"] = "row", values
    # Each variable takes milliseconds to write and to read, whatever its size.
    if floats:
        variables["floats"] = ("column", "row"), np.array(floats)
    for k in range(frame.index.nlevels):
        values, level = _encode_index_level(frame.index.get_level_values(k))
        levels.append(level)
        variables[f"index_{k}"] = "row", values
    return xr.Dataset(variables), Table(tuple(columns), tuple(levels), tuple(means))


def from_group(group: Any, table: Table) -> pd.DataFrame:
    """Rebuild the training table from its netCDF group; the inverse of `to_group`."""
    # Indexing the group itself would look through all its variables, for each of them.
    levels = []
    columns = {}
    variables = dict(group.variables)
    for k, level in enumerate(table.index):
        values = variables[f"index_{k}"].values
        index = pd.Index(
            values.view(f"M8[{level.unit}]") if level.unit else values, name=level.name
        )
        levels.append(index.tz_localize("UTC").tz_convert(level.zone) if level.zone else index)
    floats = iter(variables["floats"].values if "floats" in variables else ())
    for k, column in enumerate(table.columns):
        own = variables.get(f"column_{k}")
        if (values := next(floats, None) if own is None else own.values) is None:
            raise KeyError(f"column_{k}")
        if column.levels is not None:
            values = pd.Categorical.from_codes(values.astype(int), column.levels, column.declared)
        elif column.long_integers:
            values = np.array([int(text) for text in values], dtype=object)
        columns[column.name] = values
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    return pd.DataFrame(columns, index=index)
