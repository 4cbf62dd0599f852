"""Draws as the labelled groups that ArviZ reads."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesreg.data.row_labels import obs_labels
from bayesreg.data.rows import Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model.priors.layout import Layout
from bayesreg.storage import constant_data

SAMPLE = ("chain", "draw")


def _sample_coords(shape: tuple[int, ...]) -> dict[str, Any]:
    """The coordinates ``chain`` and ``draw`` of an array that starts with those axes."""
    return {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}


def parameters(layout: Layout, theta: np.ndarray) -> xr.Dataset:
    """Convert draws of shape (chains, draws, parameters) to an xarray Dataset for ArviZ.

    ``layout`` says which positions make up each named variable, such as ``coef`` or ``sigma``.
    """
    coords = _sample_coords(theta.shape)
    variables: dict[str, Any] = {}
    for v in layout.variables:
        values = theta[..., v.start : v.start + len(v.labels)].copy()
        if v.dim:
            dim, labels = v.dim
            variables[v.name] = (*SAMPLE, dim), values
            coords[dim] = list(labels)
        else:
            variables[v.name] = SAMPLE, values[..., 0]
    return xr.Dataset(variables, coords)


def theta_of(layout: Layout, group: Any) -> np.ndarray:
    """Stack the variables of ArviZ's posterior ``group`` into (chains, draws, parameters)."""
    shape = (group.sizes["chain"], group.sizes["draw"], -1)
    return np.dstack([group[v.name].values.reshape(shape) for v in layout.variables])


def per_row(
    values: np.ndarray, shape: tuple[int, int], index: pd.Index, levels: Any = None
) -> xr.Dataset:
    """Label (draws, rows) values as an ArviZ Dataset whose ``y`` is (chain, draw, obs).

    ``shape`` is (chains, draws per chain). A third axis of ``values`` is labelled by the response's
    ``levels``.
    """
    coords = _sample_coords(shape) | {"obs": obs_labels(index)}
    if values.ndim > 2:
        coords["category"] = levels.tolist()
    return xr.Dataset({"y": (tuple(coords), values.reshape(*shape, *values.shape[1:]))}, coords)


def observed(rows: Rows, discrete: bool) -> xr.Dataset:
    """The response as ArviZ's group observed_data: one variable ``y``, integer if ``discrete``."""
    y = rows.response.astype(np.int64 if discrete else float)
    return xr.Dataset({"y": ("obs", y)}, {"obs": obs_labels(rows.index)})


def groups(posterior: Posterior) -> dict[str, xr.Dataset]:
    """Fresh copies of a fit's ArviZ groups that need no computing: draws, statistics and data."""
    spec = posterior.spec
    draws = parameters(spec.layout, posterior.theta)
    draws.attrs = {"inference_library": "bayesreg", "method": posterior.method}
    if spec.recipe.survey:
        draws.attrs["spread"] = "design-based"
    by_name = {"posterior": draws}
    if posterior.stats:
        stats = {name: (SAMPLE, values.copy()) for name, values in posterior.stats.items()}
        by_name["sample_stats"] = xr.Dataset(stats, _sample_coords(posterior.shape))
    if spec.rows is not None:
        by_name["observed_data"] = observed(spec.rows, spec.family.discrete)
        by_name |= constant_data.of_rows(spec.rows, by_name["observed_data"])
    return by_name


def for_pymc(posterior: Posterior) -> xr.DataTree:
    """A fit as an ArviZ DataTree that also has draws of every free variable of its PyMC model.

    PyMC's functions read only a model's free variables from a trace. They draw a missing one from
    its prior, and compute ``coef`` and the group effects anew from that.
    """
    by_name = groups(posterior)
    coords = {}
    variables = {}
    for block in posterior.spec.blocks:
        for name, values, dim in block.plain_draws(posterior.flat):
            if name in by_name["posterior"]:
                continue
            # PyMC names the axes of a variable without dims in this way.
            dims = [dim[0]] if dim else [f"{name}_dim_{k}" for k in range(values.ndim - 1)]
            by_chain = values.reshape(*posterior.shape, *values.shape[1:]).copy()
            variables[name] = (*SAMPLE, *dims), by_chain
            if dim:
                coords[dim[0]] = list(dim[1])
    by_name["posterior"].update(xr.Dataset(variables, coords))
    return xr.DataTree.from_dict(by_name)
