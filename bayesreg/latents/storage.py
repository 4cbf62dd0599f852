"""A latent fit as plain arrays and JSON. docs/latent.md describes the layout."""

from __future__ import annotations

from dataclasses import asdict, dataclass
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

_ARRAYS = ("centre", "scale")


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
        "columns": xr.Dataset({name: ("column", getattr(spec, name)) for name in _ARRAYS}),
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
    return xr.DataTree.from_dict(groups), {
        "model": {name: value for name, value in asdict(spec).items() if name not in _ARRAYS},
        "options": learned.options,
        "converged": learned.converged,
        "problems": learned.problems,
        "measured": learned.measured,
    }


def _columns(names: tuple[str, ...], dim: str, table: np.ndarray) -> xr.Dataset:
    return xr.Dataset({name: (dim, column) for name, column in zip(names, table.T, strict=True)})


def unpack(tree: xr.DataTree, description: dict[str, Any]) -> tuple[Spec, Rows | None, Learned]:
    """Undo `pack`, refusing a file whose parts do not agree."""
    try:
        return _unpack(tree, description)
    except (KeyError, TypeError, ValueError) as error:
        raise BayesRegError(
            f"The file does not hold a complete latent fit ({type(error).__name__}: {error}). "
            f"Expected one written by fit.save(path); restore a copy, or fit and save again."
        ) from error


def _unpack(tree: xr.DataTree, description: dict[str, Any]) -> tuple[Spec, Rows | None, Learned]:
    def array(path: str, shape: tuple[int, ...]) -> np.ndarray:
        found = np.array(tree[path].values, dtype=float)
        if found.shape != shape or not np.isfinite(found).all():
            raise ValueError(f"{path} should be finite with shape {shape}; it has {found.shape}")
        return found

    def table(group: str, names: tuple[str, ...]) -> np.ndarray:
        return np.column_stack([np.asarray(tree[f"{group}/{name}"].values) for name in names])

    stored = description["model"]
    width = len(stored["columns"])
    if stored["family"] not in ("gaussian", "bernoulli"):
        raise ValueError(f"unknown family {stored['family']!r}")
    spec = Spec(
        family=stored["family"],
        noise=stored["noise"],
        n_latent=stored["n_latent"],
        hidden=tuple(stored["hidden"]),
        encoder_hidden=tuple(stored["encoder_hidden"]),
        columns=tuple(stored["columns"]),
        codings=tuple(Coding(**coding) for coding in stored["codings"]),
        constant=tuple(stored["constant"]),
        centre=array("columns/centre", (width,)),
        scale=array("columns/scale", (width,)),
        n_rows=stored["n_rows"],
        array_width=stored["array_width"],
    )
    rows = None
    if "data" in tree.children:
        rows = Rows(array("data/x", (spec.n_rows, width)), pd.Index(tree["data/index"].values))
    learned = Learned(
        weights={name: array(f"weights/{name}", shape) for name, shape in spec.shapes().items()},
        history=table("history", HISTORY),
        dimensions=table("dimensions", DIMENSIONS),
        converged=description["converged"],
        problems=tuple(description["problems"]),
        measured=dict(description["measured"]),
        options=dict(description["options"]),
    )
    return spec, rows, learned
