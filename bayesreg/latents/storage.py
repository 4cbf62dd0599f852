"""A latent fit as plain arrays and JSON. docs/latent.md describes the layout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesreg.base.errors import BayesRegError
from bayesreg.data.response import Coding
from bayesreg.latents.checks import DIMENSIONS
from bayesreg.latents.network import Weights
from bayesreg.latents.spec import Spec
from bayesreg.latents.training import HISTORY
from bayesreg.storage import schema


@dataclass(frozen=True, eq=False)
class Rows:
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


def pack(spec: Spec, rows: Rows | None, learned: Learned) -> tuple[xr.DataTree, dict[str, Any]]:
    """Return the tree and the description to write."""
    weights = {
        name: ([f"{name}_dim{k}" for k in range(array.ndim)], array)
        for name, array in learned.weights.items()
    }
    groups = {
        "weights": xr.Dataset(weights),
        "columns": xr.Dataset({"centre": ("column", spec.centre), "scale": ("column", spec.scale)}),
        "history": _columns(HISTORY, "round", learned.history),
        "dimensions": _columns(DIMENSIONS, "latent", learned.dimensions),
    }
    if rows is not None:
        index = rows.index
        plain = isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufM"
        labels = index.to_numpy() if plain else np.array([str(row) for row in index], dtype=object)
        groups["data"] = xr.Dataset(
            {"x": (("obs", "column"), rows.values), "index": ("obs", labels)}
        )
    model = schema.LatentModel(
        family=spec.family,
        noise=spec.noise,
        n_latent=spec.n_latent,
        hidden=spec.hidden,
        encoder_hidden=spec.encoder_hidden,
        columns=spec.columns,
        codings=tuple(schema.Coding(c.event, c.other, c.fold) for c in spec.codings),
        constant=spec.constant,
        n_rows=spec.n_rows,
        array_width=spec.array_width,
    )
    saved = schema.Latent(
        model, learned.options, learned.converged, learned.problems, learned.measured
    )
    return xr.DataTree.from_dict(groups), schema.encode(saved)


def _columns(names: tuple[str, ...], dim: str, table: np.ndarray) -> xr.Dataset:
    return xr.Dataset({name: (dim, column) for name, column in zip(names, table.T, strict=True)})


def unpack(tree: xr.DataTree, description: dict[str, Any]) -> tuple[Spec, Rows | None, Learned]:
    """Undo `pack`, refusing a file whose parts do not agree."""
    try:
        return _unpack(tree, schema.decode(description, schema.Latent))
    except (KeyError, TypeError, ValueError) as error:
        raise BayesRegError(
            f"The file does not hold a complete latent fit ({type(error).__name__}: {error}). "
            f"Expected one written by fit.save(path); restore a copy, or fit and save again."
        ) from error


def _unpack(tree: xr.DataTree, saved: schema.Latent) -> tuple[Spec, Rows | None, Learned]:
    def array(path: str, shape: tuple[int, ...]) -> np.ndarray:
        values = np.array(tree[path].values, dtype=float)
        if values.shape != shape or not np.isfinite(values).all():
            raise ValueError(f"{path} should be finite with shape {shape}; it has {values.shape}")
        return values

    def table(group: str, names: tuple[str, ...]) -> np.ndarray:
        return np.column_stack([np.asarray(tree[f"{group}/{name}"].values) for name in names])

    model, width = saved.model, len(saved.model.columns)
    spec = Spec(
        family=model.family,
        noise=model.noise,
        n_latent=model.n_latent,
        hidden=model.hidden,
        encoder_hidden=model.encoder_hidden,
        columns=model.columns,
        codings=tuple(Coding(c.event, c.other, c.fold) for c in model.codings),
        constant=model.constant,
        centre=array("columns/centre", (width,)),
        scale=array("columns/scale", (width,)),
        n_rows=model.n_rows,
        array_width=model.array_width,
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
