"""The training columns as a netCDF group, and back."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesreg.data.table import is_labels


def _zone(values: pd.DatetimeIndex) -> str | None:
    """The name of the time zone; UTC for one whose name pandas could not read back."""
    if values.tz is None:
        return None
    try:
        values[:1].tz_convert(str(values.tz))
    except (LookupError, ValueError):
        return "UTC"
    return str(values.tz)


def _level(values: pd.Index) -> tuple[np.ndarray, dict[str, Any]]:
    """One level of the index as numbers or text, with what is needed to restore it."""
    about: dict[str, Any] = {
        "name": values.name if isinstance(values.name, int) else values.name and str(values.name)
    }
    if isinstance(values, pd.DatetimeIndex):
        times = values if values.tz is None else values.tz_convert(None)
        about |= {"unit": values.unit, "zone": _zone(values)}
        return times.to_numpy().view(np.int64), about
    numeric = isinstance(values.dtype, np.dtype) and values.dtype.kind in "iufb"
    plain = values if numeric else pd.Index(values.tolist(), tupleize_cols=False)
    if plain.dtype.kind in "iufb":
        return plain.to_numpy(), about
    return np.array([str(value) for value in values], dtype=object), about


def to_group(frame: pd.DataFrame) -> tuple[xr.Dataset, dict[str, Any]]:
    """Variables are numbered, since a column's name may be any text."""
    variables, columns, levels = {}, [], []
    for k, name in enumerate(frame.columns):
        column, about = frame[name], {"name": name}
        if is_labels(column):
            about |= {"levels": list(column.cat.categories), "declared": bool(column.cat.ordered)}
            column = column.cat.codes.astype(float)
        elif column.dtype == object:
            about["long_integers"], column = True, column.astype(str)
        variables[f"column_{k}"] = ("row", column.to_numpy())
        columns.append(about)
    for k in range(frame.index.nlevels):
        values, about = _level(frame.index.get_level_values(k))
        variables[f"index_{k}"] = ("row", values)
        levels.append(about)
    return xr.Dataset(variables), {"columns": columns, "index": levels}


def from_group(group: Any, about: dict[str, Any]) -> pd.DataFrame:
    """The inverse of `to_group`."""
    levels = []
    for k, level in enumerate(about["index"]):
        values = pd.Index(group[f"index_{k}"].values, name=level["name"])
        if "unit" in level:
            values = pd.DatetimeIndex(
                values.to_numpy().view(f"M8[{level['unit']}]"), name=values.name
            )
            values = (
                values.tz_localize("UTC").tz_convert(level["zone"]) if level["zone"] else values
            )
        levels.append(values)
    columns = {}
    for k, column in enumerate(about["columns"]):
        found = group[f"column_{k}"].values
        if "levels" in column:
            found = pd.Categorical.from_codes(
                found.astype(int), column["levels"], column["declared"]
            )
        elif column.get("long_integers"):
            found = np.array([int(text) for text in found], dtype=object)
        columns[column["name"]] = found
    return pd.DataFrame(
        columns, index=levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    )
