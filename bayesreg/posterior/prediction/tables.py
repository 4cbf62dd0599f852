"""Predictions of a fit, labelled for the user."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, check_choice, check_flag, check_fraction
from bayesreg.data.partitions import SAMPLE_ADVICE
from bayesreg.data.rows import MU, Rows
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.recipes.recipe import BOUNDS, Only
from bayesreg.model.sources.base import RowSource
from bayesreg.model.spec import Spec
from bayesreg.posterior.prediction import heavy_tails, predictive_of
from bayesreg.posterior.prediction.from_draws import Predictive
from bayesreg.posterior.prediction.new_levels import correct_means
from bayesreg.posterior.prediction.predictor import (
    KINDS,
    Predictor,
    inner_parameters,
    parameters_behind,
)
from bayesreg.posterior.prediction.unseen_tail import warn_of_unseen_tail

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
        check_flag("groups", self.groups)
        response, inner = spec.response, inner_parameters(spec)
        if self.kind == "median":
            response.check_median()
        if self.parameter is not None:
            response.check_parameter(self.parameter, inner)
            if self.kind in ("response", "median"):
                raise BayesRegError(
                    f"parameter={self.parameter!r} asks for a parameter, and kind={self.kind!r} is "
                    f"about a new observation. Remove one."
                )
        if self.kind == "mean" or self.parameter:
            return parameters_behind(spec, self.parameter)
        if self.kind == "link":
            return (*response.link_parameters, *inner)
        # Only the encoding of everything reads a known sigma.
        if self.kind == "response" or ((known := spec.recipe.known) and known.role == "sigma"):
            return None
        return (MU, *spec.layout.links, BOUNDS)

    def open(self, spec: Spec, new: Any) -> RowSource:
        """The rows of the table ``new``, to be encoded as far as the question needs them."""
        return spec.open(new, response=False, only=self.needs(spec), groups=self.groups)

    def terms_of(self, rows: Rows) -> Rows:
        """``rows`` without their group terms, if the question leaves those out."""
        return rows if self.groups else rows.without_groups()


def crossed(outer: pd.Index, inner: pd.Index) -> pd.MultiIndex:
    """Each label of ``outer`` with each of ``inner``, which keep their order when unstacked."""

    def coded(index: pd.Index) -> pd.MultiIndex:
        """An index as a MultiIndex, with its labels in the order in which they first occur."""
        if isinstance(index, pd.MultiIndex):
            return index
        codes, labels = pd.factorize(index)
        return pd.MultiIndex([labels], [codes], names=["row" if index.name is None else index.name])

    first, second = coded(outer), coded(inner)
    codes = [own.repeat(len(inner)) for own in first.codes]
    codes += [np.tile(own, len(outer)) for own in second.codes]
    return pd.MultiIndex([*first.levels, *second.levels], codes, names=first.names + second.names)


def by_row_and(inner: pd.Index | None, rows: Rows, summaries: np.ndarray) -> pd.DataFrame:
    """Label summaries, of which each row has one for each of ``inner`` side by side."""
    index = rows.index if inner is None else crossed(rows.index, inner)
    return pd.DataFrame(summaries.reshape(-1, 4), index, _COLUMNS.view(), copy=False)


def no_rows(inner: pd.Index | None) -> pd.DataFrame:
    """An empty table with the columns and index levels that `by_row_and` gives."""
    index = None if inner is None else crossed(pd.RangeIndex(0), inner)
    return pd.DataFrame(index=index, columns=_COLUMNS.view(), dtype=float)


def _prediction_table(
    predictive: Predictive,
    for_new_levels: Predictor | None,
    question: Question,
    inner: pd.Index | None,
    prob: float,
    rows: Rows,
) -> pd.DataFrame:
    """The table of `predict` for some rows in memory, such as one partition of a Dask table."""
    rows = question.terms_of(rows)
    summary = predictive.summarise(rows, question.kind, prob)
    if for_new_levels:
        correct_means(for_new_levels, question.kind, question.parameter, rows, summary)
    return by_row_and(inner, rows, summary)


def predict(
    posterior: Posterior, new: Any, question: Question, prob: float, seed: int
) -> pd.DataFrame:
    """Mean, sd and interval for each row; for a Dask table, as a lazy one."""
    spec, (kind, parameter, _) = posterior.spec, question
    source, prob = question.open(spec, new), check_fraction("prob", prob)
    predictive, for_new_levels = predictive_of(posterior, check_seed(seed), parameter), None
    if spec.recipe.groups and kind != "link" and heavy_tails.may_be_heavy(spec, parameter):
        for_new_levels = Predictor(spec, posterior.flat, seed)
    inner = spec.response.answer_axis(spec.recipe, kind)
    if kind in ("mean", "response") and parameter is None:
        warn_of_unseen_tail(posterior, source.rows, "predictions of", "kind='median'")
    table = partial(_prediction_table, predictive, for_new_levels, question, inner, prob)
    return source.map(table, partial(no_rows, inner))


def simulate(
    predictor: Predictor, rows: Rows, kind: str, parameter: str | None = None
) -> np.ndarray:
    """`Predictor.simulate` for all rows, as draws by rows, and by answers if a row has several."""
    answers = 1 if kind == "response" else prod(predictor.response.mean_shape)
    limits.check_table(len(predictor.theta), len(rows) * answers)
    rng, start, draws = np.random.default_rng([predictor.stream, 1]), 0, np.empty(0)
    for block in predictor.blocks(rows):
        part = predictor.simulate(block, kind, rng, parameter).T
        draws = draws if start else np.empty((len(part), len(rows), *part.shape[2:]))
        draws[:, start : start + len(block)] = part
        start += len(block)
    return draws


def predict_draws(posterior: Posterior, new: Any, question: Question, seed: int) -> xr.DataArray:
    """Draws as (chain, draw, obs), with a last dimension if each row has several answers."""
    from bayesreg.storage.trees import per_row

    spec = posterior.spec
    source = question.open(spec, new)
    if source.out_of_core:
        raise BayesRegError(
            f"predict_draws holds every draw of every row, so it takes no Dask table. Use predict, "
            f"which is lazy, or pass rows in memory: {SAMPLE_ADVICE}."
        )
    rows = question.terms_of(source.all_rows())
    if question.kind == "mean" and question.parameter is None:
        warn_of_unseen_tail(posterior, rows, "predictions of", "kind='median'")
    values = simulate(Predictor(spec, posterior.flat, check_seed(seed)), rows, *question[:2])
    if question.kind == "response":
        values = spec.response.labelled_responses(values, spec.recipe)
    draws = per_row(values, posterior.shape, rows.index, spec.response.answer_axis(spec.recipe))
    return draws["y"].rename(question.parameter or "y")
