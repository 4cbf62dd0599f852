"""A latent fit as plain arrays and JSON. docs/latent.md describes the layout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
import xarray as xr

from bayesreg.data.response import Coding
from bayesreg.latents.checks import DIMENSIONS
from bayesreg.latents.network import Weights
from bayesreg.latents.spec import Spec
from bayesreg.latents.training import HISTORY
from bayesreg.storage import container, schema
from bayesreg.storage.files import FilePath


class Rows(NamedTuple):
    """Checked rows as floats in the user's units, with the table's index."""

    values: np.ndarray
    index: pd.Index


@dataclass(frozen=True, eq=False)
class Learned:
    """All that fitting adds to a model."""

    weights: Weights
    history: np.ndarray
    dimensions: np.ndarray
    converged: bool
    problems: tuple[str, ...]
    measured: dict[str, float]
    options: dict[str, Any]


def write(path: FilePath, spec: Spec, rows: Rows | None, learned: Learned) -> None:
    """Write a latent fit as a netCDF tree of arrays with a JSON description."""
    weights = {
        name: ([f"{name}_dim{k}" for k in range(array.ndim)], array)
        for name, array in learned.weights.items()
    }
    groups = {
        "weights": xr.Dataset(weights),
        "columns": xr.Dataset({"centre": ("column", spec.centre), "scale": ("column", spec.scale)}),
        "history": _table_group(HISTORY, "round", learned.history),
        "dimensions": _table_group(DIMENSIONS, "latent", learned.dimensions),
    }
    if rows is not None:
        index = rows.index
        plain = isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufM"
        labels = index.to_numpy() if plain else np.array([str(row) for row in index], dtype=object)
        groups["data"] = xr.Dataset(
            {"x": (("obs", "column"), rows.values), "index": ("obs", labels)}
        )
    model = msgspec.convert(spec, schema.LatentModel, from_attributes=True)
    saved = schema.Latent(
        model, learned.options, learned.converged, learned.problems, learned.measured
    )
    container.write(path, xr.DataTree.from_dict(groups), "latent", schema.encode(saved))


def _table_group(names: tuple[str, ...], dim: str, table: np.ndarray) -> xr.Dataset:
    """A two-dimensional array as a netCDF group, with one named variable for each column."""
    return xr.Dataset({name: (dim, column) for name, column in zip(names, table.T, strict=True)})


def unpack(tree: xr.DataTree, description: schema.Mapping) -> tuple[Spec, Rows | None, Learned]:
    """Read a saved latent fit's arrays: its specification, any training rows, and its weights.

    The weights come with the history and the checks of training. This is the inverse of `write`.
    """

    def array(path: str, shape: tuple[int, ...]) -> np.ndarray:
        """Read one array of the file, which must be finite and have this shape."""
        values = np.array(tree[path].values, dtype=float)
        if values.shape != shape or not np.isfinite(values).all():
            raise ValueError(f"{path} should be finite with shape {shape}; it has {values.shape}")
        return values

    def table(group: str, names: tuple[str, ...]) -> np.ndarray:
        """Read the named variables of a group as the columns of one array."""
        return np.column_stack([np.asarray(tree[group][name]) for name in names])

    saved = schema.decode(description, schema.Latent)
    fields = msgspec.to_builtins(saved.model)
    fields["codings"] = tuple(Coding(**coding) for coding in fields["codings"])
    width = len(saved.model.columns)
    spec = Spec(
        **fields, centre=array("columns/centre", (width,)), scale=array("columns/scale", (width,))
    )
    rows = None
    if "data" in tree.children:
        rows = Rows(array("data/x", (spec.n_rows, width)), pd.Index(tree["data/index"].values))
    learned = Learned(
        weights={name: array(f"weights/{name}", shape) for name, shape in spec.shapes().items()},
        history=table("history", HISTORY),
        dimensions=table("dimensions", DIMENSIONS),
        converged=saved.converged,
        problems=saved.problems,
        measured=saved.measured,
        options=saved.options,
    )
    return spec, rows, learned
