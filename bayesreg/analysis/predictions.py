"""Predictions of a fit, labelled for the user."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, check_choice, check_fraction
from bayesreg.data.rows import MU, Rows
from bayesreg.inference import check_seed, prediction
from bayesreg.inference.posterior import Posterior
from bayesreg.inference.prediction import KINDS, Predictor
from bayesreg.model.recipe import Only
from bayesreg.model.spec import Spec
from bayesreg.model.streaming import results
from bayesreg.model.streaming.partitions import SAMPLE_ADVICE, header, is_dask

if TYPE_CHECKING:
    import xarray as xr


class Question(NamedTuple):
    """What to predict; see ``Fit.predict``."""

    kind: str
    parameter: str | None = None
    groups: bool = True

    def needs(self, spec: Spec) -> Only:
        """Check the question, and give the parameters whose terms answer it."""
        check_choice("kind", self.kind, KINDS)
        if not isinstance(self.groups, bool):
            raise BayesRegError(f"groups must be True or False; got {self.groups!r}.")
        if self.parameter is None:
            return {"response": None, "mean": spec.of_mean, "link": (MU,)}[self.kind]
        check_parameter(spec, self.parameter)
        if self.kind == "response":
            raise BayesRegError(
                f"parameter={self.parameter!r} asks for a parameter, and kind='response' for a new "
                f"observation. Remove one."
            )
        return (self.parameter if self.parameter in spec.recipe.designs else MU,)


def check_parameter(spec: Spec, parameter: Any) -> None:
    """Refuse anything but a parameter that the model estimates."""
    if parameter == spec.family.known:
        raise BayesRegError(f"{parameter} is known for each row, so the fit does not estimate it.")
    check_choice("parameter", parameter, (MU, *spec.family.parameters))


def rows_for(posterior: Posterior, new: Any, question: Question) -> Rows:
    """Encode ``new`` as far as the question needs it."""
    only, groups = question.needs(posterior.spec), question.groups
    rows = posterior.spec.rows_of(new, response=False, only=only, groups=groups)
    return rows if groups else rows.without_groups()


def _streamed(posterior: Posterior, new: Any) -> bool:
    return posterior.spec.stream is not None if new is None else is_dask(new)


def _lazily(posterior: Posterior, new: Any, question: Question, prob: float, seed: int) -> Any:
    """`predict` on each partition, once the caller computes it."""
    spec, stream = posterior.spec, posterior.spec.stream if new is None else None
    table = stream.table if stream else new
    wanted: dict[str, Any] = {
        "response": False,
        "only": question.needs(spec),
        "groups": question.groups,
    }
    spec.recipe.select(header(table), **wanted)  # A missing column is refused now, not later.
    prob, seed = check_fraction("prob", prob), check_seed(seed)
    light = replace(posterior, spec=spec.without_rows())
    each = partial(predict, light, question=question, prob=prob, seed=seed)
    empty = pd.DataFrame(columns=prediction.COLUMNS.view(), dtype=float)
    return results.lazily(table, each, empty, spec.recipe, stream.reader if stream else None)


def predict(
    posterior: Posterior, new: Any, question: Question, prob: float, seed: int
) -> pd.DataFrame:
    """Mean, sd and interval for each row; for a Dask table, as a lazy one."""
    if _streamed(posterior, new):
        return _lazily(posterior, new, question, prob, seed)
    rows, prob, seed = (
        rows_for(posterior, new, question),
        check_fraction("prob", prob),
        check_seed(seed),
    )
    kind, parameter, _ = question
    if posterior.mixture is not None and parameter in (None, MU):
        values = prediction.exact_summary(posterior.mixture, rows, kind, prob)
    else:
        values = Predictor(posterior.spec, posterior.flat, seed).summarise(
            rows, kind, prob, parameter
        )
    return prediction.as_table(values, rows.index)


def simulate(
    predictor: Predictor, rows: Rows, kind: str, parameter: str | None = None
) -> np.ndarray:
    """The whole matrix of draws by rows."""
    limits.check_table(len(predictor.theta), len(rows))
    rng, draws, start = (
        np.random.default_rng([predictor.seed, 1]),
        np.empty((len(predictor.theta), len(rows))),
        0,
    )
    for block in predictor.blocks(rows):
        draws[:, start : start + len(block)] = predictor.simulate(block, kind, rng, parameter).T
        start += len(block)
    return draws


def predict_draws(posterior: Posterior, new: Any, question: Question, seed: int) -> xr.DataArray:
    """Draws as (chain, draw, obs)."""
    from bayesreg.storage.trees import per_row

    if _streamed(posterior, new):
        raise BayesRegError(
            f"predict_draws holds every draw of every row, so it takes no Dask table. Use predict, "
            f"which is lazy, or pass rows in memory: {SAMPLE_ADVICE}."
        )
    rows = rows_for(posterior, new, question)
    values = simulate(
        Predictor(posterior.spec, posterior.flat, check_seed(seed)), rows, *question[:2]
    )
    return per_row(values, posterior.shape, rows.index)["y"].rename(question.parameter or "y")
