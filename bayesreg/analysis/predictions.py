"""Predictions of a fit, labelled for the user."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, check_choice, check_fraction
from bayesreg.data.rows import Rows
from bayesreg.inference import check_seed, prediction
from bayesreg.inference.posterior import Posterior
from bayesreg.inference.prediction import KINDS, Predictor
from bayesreg.model.streaming import results
from bayesreg.model.streaming.partitions import SAMPLE_ADVICE, header, is_dask

if TYPE_CHECKING:
    import xarray as xr


def _check(kind: str, groups: bool) -> None:
    check_choice("kind", kind, KINDS)
    if not isinstance(groups, bool):
        raise BayesRegError(f"groups must be True or False; got {groups!r}.")


def rows_for(posterior: Posterior, new: Any, kind: str, groups: bool) -> Rows:
    """Encode ``new`` as far as ``kind`` needs it."""
    _check(kind, groups)
    rows = posterior.spec.rows_of(new, response=False, given=kind == "response", groups=groups)
    return rows if groups else replace(rows, groups=())


def _streamed(posterior: Posterior, new: Any) -> bool:
    return posterior.spec.stream is not None if new is None else is_dask(new)


def _lazily(posterior: Posterior, new: Any, kind: str, prob: float, seed: int, groups: bool) -> Any:
    """`predict` on each partition, once the caller computes it."""
    _check(kind, groups)
    spec, stream = posterior.spec, posterior.spec.stream if new is None else None
    table = stream.table if stream else new
    wanted = {"response": False, "given": kind == "response", "groups": groups}
    spec.recipe.select(header(table), **wanted)  # A missing column is refused now, not later.
    prob, seed = check_fraction("prob", prob), check_seed(seed)
    light = replace(posterior, spec=spec.without_rows())
    each = partial(predict, light, kind=kind, prob=prob, seed=seed, groups=groups)
    empty = pd.DataFrame(columns=prediction.COLUMNS.view(), dtype=float)
    return results.lazily(table, each, empty, spec.recipe, stream.reader if stream else None)


def predict(
    posterior: Posterior, new: Any, kind: str, prob: float, seed: int, groups: bool = True
) -> pd.DataFrame:
    """Mean, sd and interval for each row; for a Dask table, as a lazy one."""
    if _streamed(posterior, new):
        return _lazily(posterior, new, kind, prob, seed, groups)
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
    limits.check_table(len(predictor.theta), len(rows))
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
    from bayesreg.storage.trees import per_row

    if _streamed(posterior, new):
        raise BayesRegError(
            f"predict_draws holds every draw of every row, so it takes no Dask table. Use predict, "
            f"which is lazy, or pass rows in memory: {SAMPLE_ADVICE}."
        )
    rows = rows_for(posterior, new, kind, groups)
    values = simulate(Predictor(posterior.spec, posterior.flat, check_seed(seed)), rows, kind)
    return per_row(values, posterior.shape, rows.index)["y"]
