"""Summaries of the draws, point estimates side by side, and how typical each point is."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.base.errors import EstimateWarning, check_flag, warn
from bayesreg.inference.posterior import Posterior
from bayesreg.model import identifiability
from bayesreg.numerics import convergence, ess_rhat
from bayesreg.posterior import likelihoods, points, standardized
from bayesreg.posterior.intervals import Summariser


def _parameter_index(posterior: Posterior) -> pd.Index:
    """The names of the parameters that tables show, as an index."""
    return pd.Index(posterior.spec.layout.names, name="parameter")


def draws(posterior: Posterior) -> pd.DataFrame:
    """The posterior draws as a table, with a row for each draw and a column for each parameter."""
    return pd.DataFrame(
        posterior.flat[:, posterior.spec.layout.listed], columns=_parameter_index(posterior)
    )


def provenance(posterior: Posterior) -> dict[str, Any]:
    """What a table of answers records of their fit: the response, any labels and failed checks."""
    spec = posterior.spec
    recipe = spec.recipe
    found = {
        "response": (recipe.response.text, recipe.coding.event if recipe.coding else None),
        "labels": dict(spec.column_labels),
        "failed_checks": not posterior.diagnostics.ok,
    }
    return {name: value for name, value in found.items() if value}


def of_ratios(posterior: Posterior) -> dict[str, Any]:
    """What a table of ratios records too: any separation, under which a prior sets their size."""
    spec = posterior.spec
    reason = spec.rows is not None and identifiability.separation(spec)
    return {"ratio": True} | ({"separation": reason} if reason else {})


def summary(
    posterior: Posterior, summariser: Summariser, groups: bool = True, standardize: bool = False
) -> pd.DataFrame:
    """Moments, interval and Monte Carlo precision of each parameter.

    Without ``groups`` the effects of the groups' levels are left out.
    """
    layout = posterior.spec.layout
    theta = posterior.theta
    attrs = summariser.attrs | provenance(posterior)
    listed = layout.listed if check_flag("groups", groups) else layout.overall
    if check_flag("standardized", standardize):
        theta, attrs["estimand"] = standardized.of(posterior)
        listed = listed[~np.isnan(theta[0, 0, listed])]

    def describe(at: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of the summary, for the parameters at these positions."""
        series = ess_rhat.series(theta, at)
        columns = summariser.columns(series.reshape(len(at), -1))
        columns["mcse_mean"] = columns["sd"] / np.sqrt(ess_rhat.ess_mean(series))
        return columns | ess_rhat.of_series(series)

    index = pd.Index([layout.labels[k] for k in listed], name="parameter")
    table = pd.DataFrame(ess_rhat.in_blocks(describe, listed), index)
    table.attrs = attrs
    return table if "diverging" in posterior.stats else table.assign(r_hat=np.nan)


def _with_notes(table: pd.DataFrame, reasons: dict[str, str]) -> pd.DataFrame:
    """``table``, with a note and a warning for each point estimate that does not exist."""
    table.attrs["notes"] = {kind: reason for kind, reason in reasons.items() if reason}
    for kind, reason in table.attrs["notes"].items():
        message = f"The {kind.upper()} does not exist and is NaN: {reason}. Use the mean."
        warn(message, EstimateWarning)
    return table


def point_estimates(posterior: Posterior) -> pd.DataFrame:
    """MLE, MAP, mean, median and sd. ``attrs["notes"]`` holds the reason for any NaN."""
    listed = posterior.spec.layout.listed
    estimates = {kind: points.point(posterior, kind) for kind in ("mle", "map", "mean", "median")}
    table = pd.DataFrame(
        {k: p.theta[listed] for k, p in estimates.items()}, _parameter_index(posterior)
    )
    table["sd"] = draws(posterior).std()
    return _with_notes(table, {kind: point.reason for kind, point in estimates.items()})


def _typicality_in_words(above: float, gaussian: float, size: int) -> str:
    """A verdict on whether a point estimate lies in a typical region of the posterior.

    ``above`` is its log density less the median of the draws'. ``gaussian`` is what that would be
    at the mode of a Gaussian in ``size`` dimensions.
    """
    # Under a Gaussian the draws' log density has the sd sqrt(D / 2).
    margin = 0.5 * np.sqrt(size / 2) + 0.1 * gaussian
    if np.isnan(above):
        return "does not exist"
    if above < min(0, gaussian - margin):
        return "unlikely: less dense than the median draw"
    if above > gaussian + margin:
        return "atypical: a spike with little mass near it"
    return "as for a Gaussian" if above > gaussian - margin else "less dense than for a Gaussian"


def typicality(posterior: Posterior) -> pd.DataFrame:
    """The log density of the MAP and of the mean, above that of the median draw."""
    spec = posterior.spec
    spec.refuse_survey("The typicality of a point", "Use point_estimates().")
    estimates = {kind: points.point(posterior, kind) for kind in ("map", "mean")}
    usable = [kind for kind, point in estimates.items() if not point.reason]
    chosen = np.array([estimates[kind].theta for kind in usable])
    # As reported, so with no Jacobian.
    at_draws = likelihoods.at_draws(posterior) + spec.log_prior(posterior.flat).sum(axis=1)
    at_points = likelihoods.total(spec, chosen) + spec.log_prior(chosen).sum(axis=1)
    at_draws = at_draws.reshape(posterior.shape)
    above = pd.Series(at_points - np.median(at_draws), usable).reindex(list(estimates))
    size = sum(block.size for block in spec.blocks)
    gaussian = float(special.chdtri(size, 0.5) / 2)
    table = pd.DataFrame(
        {
            "above_median": above,
            "gaussian": gaussian,
            "mcse": convergence.mcse_quantile(at_draws, 0.5),
            "verdict": [_typicality_in_words(value, gaussian, size) for value in above],
        }
    )
    return _with_notes(table.rename_axis("point"), {"map": estimates["map"].reason})
