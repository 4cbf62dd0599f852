"""Save and restore a regression fit."""

from __future__ import annotations

from dataclasses import astuple, replace
from typing import Any

import numpy as np
import xarray as xr

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.base.problems import FitChecks, Problem
from bayesreg.base.results import Estimate
from bayesreg.data.rows import MU
from bayesreg.inference.posterior import Bound, Point, Posterior
from bayesreg.model import specify
from bayesreg.model.conjugacy import Mixture
from bayesreg.model.spec import Spec
from bayesreg.storage import container, description, frames, schema, trees
from bayesreg.storage.files import FilePath

# The arrays of an exact posterior in the order of `Mixture`, each with its dimensions.
_MIXTURE = {
    "basis": ("term", "axis"),
    "means": ("node", "axis"),
    "variances": ("node", "axis"),
    "sigmas": "node",
    "log_weights": "node",
    "df": (),
}


def _design_fingerprint(spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and root mean square of each design column and of the response.

    They show whether the saved rows still give the design that was fitted. Each formula's columns
    are followed by its response, which is 0 for an auxiliary parameter.
    """
    rows = spec.training
    parts = []
    shares = rows.counts / rows.counts.sum()
    for parameter in rows.parameters:
        response = rows.response if parameter == MU else np.zeros(len(rows))
        parts += [rows.fixed(parameter).x, response[:, None]]
    squares = [np.einsum("i,ij,ij->j", shares, part, part) for part in parts]
    return np.concatenate([shares @ part for part in parts]), np.sqrt(np.concatenate(squares))


def save(posterior: Posterior, path: FilePath, include_data: bool) -> None:
    """Write a posterior and its model to one netCDF file, with or without the training rows."""
    spec = posterior.spec
    groups = trees.groups(posterior)
    table = None
    if include_data and spec.rows is not None:
        groups["training_data"], table = frames.to_group(spec.table, _design_fingerprint(spec)[0])
    else:
        groups = {name: groups[name] for name in ("posterior", "sample_stats") if name in groups}
    if posterior.mixture:
        entries = zip(_MIXTURE.items(), posterior.mixture, strict=True)
        groups["exact_posterior"] = xr.Dataset({name: (dims, v) for (name, dims), v in entries})
    if posterior.points:
        arrays = {kind: ("slot", point.theta) for kind, point in posterior.points.items()}
        groups["point_estimates"] = xr.Dataset(arrays)
    checks = posterior.diagnostics
    saved = schema.Regression(
        model=description.describe(spec),
        table=table,
        method=posterior.method,
        options=posterior.options,
        diagnostics=schema.Diagnostics(
            tuple(map(str, checks.problems)),
            checks.pareto_k,
            checks.values,
            tuple(problem.kind for problem in checks.problems),
        ),
        evidence=schema.Evidence(*astuple(posterior.evidence)) if posterior.evidence else None,
        elbo=schema.Elbo(*posterior.bound) if posterior.bound else None,
        point_notes={kind: point.reason for kind, point in posterior.points.items()},
    )
    container.write(path, xr.DataTree.from_dict(groups), "regression", schema.encode(saved))


def restore(tree: xr.DataTree, saved: schema.Regression, functions: Any, family: Any) -> Posterior:
    """Rebuild a posterior from a file's arrays and its description."""
    spec = description.restore(saved.model, functions, family)
    if saved.table is not None:
        frame = frames.from_group(tree["training_data"], saved.table)
        if spec.recipe.values is None:  # Format 6 and those before it did not hold them.
            spec = replace(spec, recipe=spec.recipe.with_values(frame))
        spec = specify.with_saved_rows(spec, frame)
    theta = trees.theta_of(spec.layout, tree["posterior"])
    if theta.shape[-1] != len(spec.layout.labels):
        raise ValueError(f"{theta.shape[-1]} parameters are stored for {len(spec.layout.labels)}")
    stats = tree["sample_stats"].data_vars if "sample_stats" in tree.children else {}
    mixture = None
    if "exact_posterior" in tree.children:
        *arrays, df = (np.asarray(tree["exact_posterior"][name]) for name in _MIXTURE)
        mixture = Mixture._make([*arrays, float(df)])
    checks = saved.diagnostics
    problems = tuple(map(Problem.saying, checks.kinds, checks.problems))
    return Posterior(
        spec=spec,
        theta=theta,
        method=saved.method,
        options=saved.options,
        diagnostics=FitChecks(problems, checks.pareto_k, checks.values),
        stats={str(name): values.values for name, values in stats.items()},
        evidence=description.from_record(Estimate, saved.evidence),
        mixture=mixture,
        bound=description.from_record(Bound, saved.elbo),
        points={
            kind: Point(np.array(tree["point_estimates"][kind].values), reason)
            for kind, reason in saved.point_notes.items()
        },
    )


def check_design(spec: Spec, table: schema.Table) -> None:
    """Raise an error if a loaded fit's training rows no longer give the design that was fitted.

    The column means are compared with those saved in ``table``. They differ if the user passed
    other ``functions=`` to ``load`` than to the model.
    """
    (means, sizes) = _design_fingerprint(spec)
    response = spec.recipe.response.text
    names = [name for d in spec.recipe.designs.values() for name in (*d.names, response)]
    moved = (np.abs(means - table.means) > 1e-8 * sizes) | ~np.isfinite(sizes)
    if moved.any():
        raise BayesRegError(
            f"On the saved training rows, {listing(np.array(names)[moved])} no longer gives the "
            f"values that were fitted. Pass the same functions= as then, or fit again."
        )
