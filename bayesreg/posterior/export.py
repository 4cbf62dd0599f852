"""The heavy ArviZ groups, built on request."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesreg.base import limits
from bayesreg.data.rows import LEAST, Rows, repeated
from bayesreg.data.survey import unequal
from bayesreg.inference import check_seed
from bayesreg.inference.options import check_room
from bayesreg.inference.posterior import Posterior
from bayesreg.model import fingerprint
from bayesreg.model.spec import Spec
from bayesreg.posterior.censoring.simulate_censoring import CensoringScheme
from bayesreg.posterior.flat import flatten
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.prediction.tables import simulate
from bayesreg.storage import constant_data, trees


def rows_as_repeats(rows: Rows) -> Rows:
    """Repeat each row by its frequency weight, for ArviZ. Survey weights are left as they are."""
    if rows.weights is None or unequal(rows.weights):
        return rows
    return replace(rows.take(repeated(np.arange(len(rows)), rows.weights)), weights=None)


def replicates(
    spec: Spec, theta: np.ndarray, shape: tuple[int, int], rows: Rows, seed: int
) -> xr.Dataset:
    """A dataset of simulated responses, a set for each draw in ``theta``, censored like y."""
    values = simulate(Predictor(spec, theta, seed), rows, "response")
    if LEAST in rows.known:  # They stand beside the observed ones.
        values = (
            CensoringScheme(spec.family, rows, np.random.default_rng([seed, 10])).record(values).y
        )
    return trees.per_row(spec.response.stored_responses(values), shape, rows.index)


def prior_draws(spec: Spec, draws: int, seed: int) -> np.ndarray:
    """Draws from the prior, as draws by parameters."""
    from bayesreg.model import plain

    spec.require_proper("A draw from the prior")
    check_room(spec, draws := limits.check_draws(draws))
    return plain.draw_prior(spec, draws, fingerprint.prior_stream(spec, check_seed(seed)))


def _prior_groups(spec: Spec, rows: Rows | None, draws: int, seed: int) -> dict[str, xr.Dataset]:
    """ArviZ's ``prior`` dataset, and its ``prior_predictive`` one if there are ``rows``."""
    theta = prior_draws(spec, draws, seed)
    groups = {"prior": trees.parameters(spec.layout, theta[None])}
    if rows is not None:
        groups["prior_predictive"] = replicates(spec, theta, (1, draws), rows, seed)
    return groups


def prior_predictive(spec: Spec, data: Any, draws: int, seed: int) -> xr.DataTree:
    """An ArviZ tree of prior draws and simulated responses; with no ``data``, observed ones too."""
    rows = rows_as_repeats(spec.rows_of(data, response=False))
    limits.check_table(limits.check_draws(draws), len(rows))
    groups = _prior_groups(spec, rows, draws, seed)
    if data is None:
        groups["observed_data"] = trees.observed(rows, spec.family.discrete)
    return xr.DataTree.from_dict(groups)


def to_arviz(
    posterior: Posterior,
    *,
    flat: bool = False,
    log_likelihood: bool = False,
    log_prior: bool = False,
    posterior_predictive: bool = False,
    prior: bool = False,
    seed: int = 0,
) -> xr.DataTree:
    """The fit as an ArviZ DataTree, with the optional groups that the flags ask for."""
    spec = posterior.spec
    draws = posterior.flat
    groups = trees.groups(posterior)
    seed = check_seed(seed)
    rows: Any = spec.rows
    if log_likelihood:
        spec.refuse_survey("A log_likelihood group, which is for LOO,")
    if log_likelihood or posterior_predictive or (prior and rows is not None):
        rows = rows_as_repeats(spec.training)
        groups["observed_data"] = trees.observed(rows, spec.family.discrete)
        groups.pop("constant_data", None)
    if rows is not None:
        groups |= constant_data.of_rows(rows, groups["observed_data"])
    if log_likelihood:
        limits.check_table(len(draws), len(rows), copies=2)
        predictor = Predictor(spec, draws)
        values = predictor.stacked(predictor.logpdf, rows).T
        groups["log_likelihood"] = trees.per_row(values, posterior.shape, rows.index)
    if posterior_predictive:
        groups["posterior_predictive"] = replicates(spec, draws, posterior.shape, rows, seed)
    if log_prior:
        values = spec.log_prior(draws).reshape(posterior.theta.shape)
        groups["log_prior"] = trees.parameters(spec.layout, values)
    if prior:
        groups |= _prior_groups(spec, rows, 1000, seed)
    return xr.DataTree.from_dict(flatten(spec, groups) if flat else groups)
