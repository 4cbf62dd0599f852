"""Save and restore a regression fit."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import xarray as xr

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.base.results import Diagnostics, Estimate
from bayesreg.inference.posterior import Bound, Mixture, Point, Posterior
from bayesreg.model import specify
from bayesreg.model.spec import Spec
from bayesreg.storage import container, description, frames, migrations, trees

_MIXTURE = {
    "basis": ("term", "axis"),
    "means": ("node", "axis"),
    "variances": ("node", "axis"),
    "sigmas": ("node",),
    "log_weights": ("node",),
}


def save(posterior: Posterior, path: str | os.PathLike[str], include_data: bool) -> None:
    """Write one netCDF file."""
    spec, groups, table = posterior.spec, trees.groups(posterior), None
    if include_data and spec.frame is not None:
        groups["training_data"], table = frames.to_group(spec.frame)
        table["means"] = spec.summary.mean
    else:
        groups = {name: groups[name] for name in ("posterior", "sample_stats") if name in groups}
    if mixture := posterior.mixture:
        arrays = {name: (dims, getattr(mixture, name)) for name, dims in _MIXTURE.items()}
        groups["exact_posterior"] = xr.Dataset(arrays | {"df": ((), mixture.df)})
    if posterior.points:
        arrays = {kind: (("slot",), point.theta) for kind, point in posterior.points.items()}
        groups["point_estimates"] = xr.Dataset(arrays)
    about = {
        "model": description.describe(spec),
        "table": table,
        "method": posterior.method,
        "options": posterior.options,
        "diagnostics": asdict(posterior.diagnostics),
        "evidence": posterior.evidence and asdict(posterior.evidence),
        "elbo": posterior.bound and posterior.bound._asdict(),
        "point_notes": {kind: point.reason for kind, point in posterior.points.items()},
    }
    container.write(path, xr.DataTree.from_dict(groups), "regression", about)


def restore(tree: xr.DataTree, about: dict[str, Any], functions: Any, family: Any) -> Posterior:
    """Rebuild a posterior from what ``container.read`` gave."""
    about = migrations.upgrade(about)
    spec = description.restore(about["model"], functions, family)
    if about["table"] is not None:
        frame = frames.from_group(tree["training_data"], about["table"])
        rows, moments = specify.encode(spec.recipe, spec.family, frame)
        spec = replace(spec, frame=frame, rows=rows, moments=moments)
    stats, mixture, checks = {}, None, about["diagnostics"]
    if "sample_stats" in tree.children:
        stats = {
            str(name): values.values for name, values in tree["sample_stats"].data_vars.items()
        }
    if "exact_posterior" in tree.children:
        group = tree.children["exact_posterior"].dataset
        mixture = Mixture(
            df=float(group["df"].values), **{name: group[name].values for name in _MIXTURE}
        )
    points = {
        kind: Point(np.array(tree["point_estimates"][kind].values), reason)
        for kind, reason in about["point_notes"].items()
    }
    theta = trees.theta_of(spec.layout, tree["posterior"])
    if theta.shape[-1] != len(spec.layout.labels):
        raise ValueError(f"{theta.shape[-1]} parameters are stored for {len(spec.layout.labels)}")
    return Posterior(
        spec,
        theta,
        about["method"],
        about["options"],
        Diagnostics(tuple(checks["problems"]), checks["pareto_k"], checks["values"]),
        stats,
        about["evidence"] and Estimate(**about["evidence"]),
        mixture,
        about["elbo"] and Bound(**about["elbo"]),
        points,
    )


def check_design(spec: Spec, about: dict[str, Any]) -> None:
    """Refuse functions that turn the saved rows into another design than the one fitted."""
    if about["table"] is None:
        return
    moments, names = spec.summary, [*spec.recipe.design.names, spec.recipe.response.text]
    moved = np.abs(moments.mean - about["table"]["means"]) > 1e-8 * moments.rms
    if moved.any():
        raise BayesRegError(
            f"On the saved training rows, {listing(np.array(names)[moved])} no longer gives the "
            f"values that were fitted. Pass the same functions= as then, or fit again."
        )
