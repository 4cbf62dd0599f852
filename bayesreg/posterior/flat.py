"""ArviZ's groups with one variable per parameter, and the response, under the user's names."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from bayesreg.base.errors import DataWarning, listing, warn
from bayesreg.model.spec import Spec
from bayesreg.storage import trees

# ArviZ's summary or plots fail on a variable that is named like one of their dimensions, and netCDF
# reads a dot as the group itself.
_TAKEN = frozenset(
    {"chain", "draw", "obs", "sample", "summary", "ci_bound", "column", "model", "plot_axis", "."}
)
_OF_RESPONSE = ("observed_data", "log_likelihood", "posterior_predictive", "prior_predictive")


def _variable_names(labels: Sequence[str]) -> list[str]:
    """A unique netCDF-safe variable name for each parameter label, changed only if it must be."""
    wanted = [label.replace("/", " over ") for label in labels]
    names = list(wanted)
    used = set(_TAKEN)
    needed = set(wanted)
    for k in sorted(range(len(labels)), key=lambda k: wanted[k] != labels[k]):
        while names[k] in used or (names[k] != wanted[k] and names[k] in needed):
            names[k] += "_"
        used.add(names[k])
    if moved := [k for k, name in enumerate(names) if name != wanted[k]]:
        warn(
            f"The flat tree has {listing(labels[k] for k in moved)} under the name "
            f"{listing(names[k] for k in moved)}, to avoid a clash with another variable or with "
            f"one of ArviZ's dimensions. Rename the column to choose a name yourself.",
            DataWarning,
        )
    return names


def _named_response(spec: Spec, group: xr.Dataset, name: str) -> xr.Dataset:
    """An ArviZ dataset with ``y`` renamed to ``name``, and decoded to the user's values.

    Where the values stay codes, their labels go in the attribute ``levels``.
    """
    values, levels = spec.response.exported_responses(group["y"].to_numpy(), spec.recipe)
    y = group["y"].copy(data=values)
    if levels:
        y.attrs["levels"] = json.dumps(levels, ensure_ascii=False)
    return y.to_dataset(name=name)


def flatten(spec: Spec, groups: dict[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """ArviZ ``groups`` with a variable for each parameter, and the response under its own name.

    Parameters that tables leave out, such as a smooth's coefficients, get a group of their own.
    """
    layout = spec.layout
    flat = dict(groups)
    names = _variable_names(layout.labels)
    unlisted = np.setdiff1d(np.arange(len(names)), layout.listed)

    def split(group: xr.Dataset, indices: Iterable[int]) -> xr.Dataset:
        """A dataset with one variable for each of the parameters at these positions."""
        theta = np.moveaxis(trees.theta_of(layout, group), -1, 0).copy()
        variables = {names[index]: (trees.SAMPLE, theta[index]) for index in indices}
        return xr.Dataset(variables, {dim: group[dim] for dim in trees.SAMPLE}, group.attrs)

    for key in sorted(groups.keys() & {"posterior", "prior"}):
        flat[key] = split(groups[key], layout.listed)
        if len(unlisted):
            flat[f"{key}_unlisted"] = split(groups[key], unlisted)
    if "log_prior" in groups:  # Its sum must stay the whole prior.
        flat["log_prior"] = split(groups["log_prior"], range(len(names)))
    if keys := [key for key in _OF_RESPONSE if key in groups]:
        (name,) = _variable_names([spec.recipe.response.text])
        for key in keys:
            own = groups[key]
            flat[key] = (
                own.rename(y=name) if key == "log_likelihood" else _named_response(spec, own, name)
            )
        if "y" in groups.get("constant_data", ()):  # ArviZ finds the status by the response's name.
            own = groups["constant_data"]
            others = {name: f"{name}_"} if name in own and name != "y" else {}
            flat["constant_data"] = own.rename(others).rename(y=name)
    return flat
