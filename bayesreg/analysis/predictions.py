"""Predictions of a fit, labelled for the user."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, check_choice, check_fraction
from bayesreg.data.partitions import SAMPLE_ADVICE
from bayesreg.data.rows import MU, Rows
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.inference.prediction import KINDS, Predictor
from bayesreg.inference.predictive import Predictive
from bayesreg.model.recipe import Only
from bayesreg.model.sources.base import RowSource
from bayesreg.model.spec import Spec

if TYPE_CHECKING:
    import xarray as xr

_COLUMNS = pd.Index(["mean", "sd", "lower", "upper"])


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

    def open(self, spec: Spec, new: Any) -> RowSource:
        """``new``, to be encoded as far as the question needs it."""
        return spec.open(new, response=False, only=self.needs(spec), groups=self.groups)

    def terms_of(self, rows: Rows) -> Rows:
        """Training rows come with their group terms, asked for or not."""
        return rows if self.groups else rows.without_groups()


def check_parameter(spec: Spec, parameter: Any) -> None:
    """Refuse anything but a parameter that the model estimates."""
    if parameter == spec.family.known:
        raise BayesRegError(f"{parameter} is known for each row, so the fit does not estimate it.")
    check_choice("parameter", parameter, (MU, *spec.family.parameters))


def _summarise(predictive: Predictive, question: Question, prob: float, rows: Rows) -> pd.DataFrame:
    values = predictive.summarise(question.terms_of(rows), question.kind, prob)
    return pd.DataFrame(values, index=rows.index, columns=_COLUMNS.view(), copy=False)


def predict(
    posterior: Posterior, new: Any, question: Question, prob: float, seed: int
) -> pd.DataFrame:
    """Mean, sd and interval for each row; for a Dask table, as a lazy one."""
    source, prob = question.open(posterior.spec, new), check_fraction("prob", prob)
    predictive = posterior.predictive(check_seed(seed), question.parameter)
    empty = partial(pd.DataFrame, columns=_COLUMNS.view(), dtype=float)
    return source.map(partial(_summarise, predictive, question, prob), empty)


def simulate(
    predictor: Predictor, rows: Rows, kind: str, parameter: str | None = None
) -> np.ndarray:
    """The whole matrix of draws by rows."""
    limits.check_table(len(predictor.theta), len(rows))
    rng, start = np.random.default_rng([predictor.seed, 1]), 0
    draws = np.empty((len(predictor.theta), len(rows)))
    for block in predictor.blocks(rows):
        draws[:, start : start + len(block)] = predictor.simulate(block, kind, rng, parameter).T
        start += len(block)
    return draws


def predict_draws(posterior: Posterior, new: Any, question: Question, seed: int) -> xr.DataArray:
    """Draws as (chain, draw, obs)."""
    from bayesreg.storage.trees import per_row

    source = question.open(posterior.spec, new)
    if source.costly:
        raise BayesRegError(
            f"predict_draws holds every draw of every row, so it takes no Dask table. Use predict, "
            f"which is lazy, or pass rows in memory: {SAMPLE_ADVICE}."
        )
    rows = question.terms_of(source.all_rows())
    values = simulate(
        Predictor(posterior.spec, posterior.flat, check_seed(seed)), rows, *question[:2]
    )
    return per_row(values, posterior.shape, rows.index)["y"].rename(question.parameter or "y")
