"""Save and restore a regression fit."""

from __future__ import annotations

import os
from dataclasses import replace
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


def _mixture_group(mixture: Mixture) -> xr.Dataset:
    """An exact posterior, which is a mixture over values of sigma, as a netCDF group."""
    return xr.Dataset(
        {
            "basis": (("term", "axis"), mixture.basis),
            "means": (("node", "axis"), mixture.means),
            "variances": (("node", "axis"), mixture.variances),
            "sigmas": ("node", mixture.sigmas),
            "log_weights": ("node", mixture.log_weights),
            "df": ((), mixture.df),
        }
    )


def _mixture_from_group(group: Any) -> Mixture:
    """Rebuild an exact posterior from its netCDF group."""
    arrays = {name: values.values for name, values in group.data_vars.items()}
    return Mixture(
        basis=arrays["basis"],
        means=arrays["means"],
        variances=arrays["variances"],
        sigmas=arrays["sigmas"],
        log_weights=arrays["log_weights"],
        df=float(arrays["df"]),
    )


def _design_fingerprint(spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and root mean square of each design column and of the response.

    They show whether the saved rows still give the design that was fitted. Each formula's columns
    are followed by its response, which is 0 for an auxiliary parameter.
    """
    rows, parts = spec.training, []
    shares = rows.counts / rows.counts.sum()
    for parameter in rows.parameters:
        response = rows.response if parameter == MU else np.zeros(len(rows))
        parts += [rows.fixed(parameter).x, response[:, None]]
    squares = [np.einsum("i,ij,ij->j", shares, part, part) for part in parts]
    return np.concatenate([shares @ part for part in parts]), np.sqrt(np.concatenate(squares))


def save(posterior: Posterior, path: str | os.PathLike[str], include_data: bool) -> None:
    """Write a posterior and its model to one netCDF file, with or without the training rows."""
    spec, groups, table = posterior.spec, trees.groups(posterior), None
    if include_data and spec.rows is not None:
        groups["training_data"], table = frames.to_group(spec.table, _design_fingerprint(spec)[0])
    else:
        groups = {name: groups[name] for name in ("posterior", "sample_stats") if name in groups}
    if posterior.mixture:
        groups["exact_posterior"] = _mixture_group(posterior.mixture)
    if posterior.points:
        arrays = {kind: (("slot",), point.theta) for kind, point in posterior.points.items()}
        groups["point_estimates"] = xr.Dataset(arrays)
    checks, e, b = posterior.diagnostics, posterior.evidence, posterior.bound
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
        evidence=schema.Evidence(e.value, e.mcse, e.method) if e else None,
        elbo=schema.Elbo(b.value, b.mcse, b.expected_log_likelihood, b.history) if b else None,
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
    checks, e, b = saved.diagnostics, saved.evidence, saved.elbo
    return Posterior(
        spec=spec,
        theta=theta,
        method=saved.method,
        options=saved.options,
        diagnostics=FitChecks(
            tuple(map(Problem.saying, checks.kinds, checks.problems)),
            checks.pareto_k,
            checks.values,
        ),
        stats={str(name): values.values for name, values in stats.items()},
        evidence=Estimate(e.value, e.mcse, e.method) if e else None,
        mixture=_mixture_from_group(tree["exact_posterior"])
        if "exact_posterior" in tree.children
        else None,
        bound=Bound(b.value, b.mcse, b.expected_log_likelihood, b.history) if b else None,
        points={
            kind: Point(np.array(tree["point_estimates"][kind].values), reason)
            for kind, reason in saved.point_notes.items()
        },
    )


def check_design(spec: Spec, table: schema.Table) -> None:
    """Refuse functions that turn the saved rows into another design than the one fitted."""
    (means, sizes), response = _design_fingerprint(spec), spec.recipe.response.text
    names = [name for d in spec.recipe.designs.values() for name in (*d.names, response)]
    moved = (np.abs(means - table.means) > 1e-8 * sizes) | ~np.isfinite(sizes)
    if moved.any():
        raise BayesRegError(
            f"On the saved training rows, {listing(np.array(names)[moved])} no longer gives the "
            f"values that were fitted. Pass the same functions= as then, or fit again."
        )
