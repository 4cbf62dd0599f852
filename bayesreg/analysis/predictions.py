"""Predictions of a fit, labelled for the user."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.data.rows import Rows
from bayesreg.errors import BayesRegError, check_choice, check_fraction
from bayesreg.inference import check_seed, prediction
from bayesreg.inference.prediction import KINDS, Predictor
from bayesreg.posterior import Posterior

if TYPE_CHECKING:
    import xarray as xr


def rows_for(posterior: Posterior, new: Any, kind: str, groups: bool) -> Rows:
    """Encode ``new`` as far as ``kind`` needs it."""
    check_choice("kind", kind, KINDS)
    if not isinstance(groups, bool):
        raise BayesRegError(f"groups must be True or False; got {groups!r}.")
    rows = posterior.spec.rows_of(new, response=False, given=kind == "response", groups=groups)
    return rows if groups else replace(rows, groups=())


def predict(
    posterior: Posterior, new: Any, kind: str, prob: float, seed: int, groups: bool = True
) -> pd.DataFrame:
    """Mean, sd and interval for each row."""
    rows, prob, seed = (
        rows_for(posterior, new, kind, groups),
        check_fraction("prob", prob),
        check_seed(seed),
    )
    if posterior.mixture is not None:
        values = prediction.exact_summary(posterior.mixture, rows, kind, prob)
    else:
        values = Predictor(posterior.spec, posterior.flat, seed).summarise(rows, kind, prob)
    return prediction.as_table(values, rows.index)


def simulate(predictor: Predictor, rows: Rows, kind: str) -> np.ndarray:
    """The whole matrix of draws by rows."""
    rng, found, start = (
        np.random.default_rng([predictor.seed, 1]),
        np.empty((len(predictor.theta), len(rows))),
        0,
    )
    for block in predictor.blocks(rows):
        found[:, start : start + len(block)] = predictor.simulate(block, kind, rng).T
        start += len(block)
    return found


def predict_draws(
    posterior: Posterior, new: Any, kind: str, seed: int, groups: bool = True
) -> xr.DataArray:
    """Draws as (chain, draw, obs)."""
    from bayesreg.trees import per_row

    rows = rows_for(posterior, new, kind, groups)
    values = simulate(Predictor(posterior.spec, posterior.flat, check_seed(seed)), rows, kind)
    return per_row(values, posterior.shape, rows.index)["y"]
