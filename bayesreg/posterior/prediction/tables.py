"""Predictions of a fit, labelled for the user."""

from __future__ import annotations

from collections.abc import Callable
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
from bayesreg.posterior.prediction.new_levels import correct_means
from bayesreg.posterior.prediction.predictor import (
    KINDS,
    Predictor,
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
        """Validate the prediction's options, and name the parameters whose terms it must encode.

        None means that it needs all of the model's columns.
        """
        check_choice("kind", self.kind, KINDS)
        check_flag("groups", self.groups)
        response = spec.response
        inner = list(spec.layout.inner)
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
        """Open the table ``new`` as a source of rows, with only the terms this prediction needs."""
        return spec.open(new, response=False, only=self.needs(spec), groups=self.groups)

    def terms_of(self, rows: Rows) -> Rows:
        """``rows`` without their group terms, if the question leaves those out."""
        return rows if self.groups else rows.without_groups()


def crossed(outer: pd.Index, inner: pd.Index) -> pd.MultiIndex:
    """The Cartesian product of two indexes, whose labels keep their order when unstacked."""

    def coded(index: pd.Index) -> pd.MultiIndex:
        """An index as a MultiIndex, with its labels in the order in which they first occur."""
        if isinstance(index, pd.MultiIndex):
            return index
        codes, labels = pd.factorize(index)
        return pd.MultiIndex([labels], [codes], names=["row" if index.name is None else index.name])

    first = coded(outer)
    second = coded(inner)
    codes = [own.repeat(len(inner)) for own in first.codes]
    codes += [np.tile(own, len(outer)) for own in second.codes]
    return pd.MultiIndex([*first.levels, *second.levels], codes, names=first.names + second.names)


def summary_table(
    source: RowSource, inner: pd.Index | None, summarise: Callable[[Rows], np.ndarray], prob: float
) -> pd.DataFrame:
    """Build the table of mean, sd, lower and upper for each row; lazily for a Dask table.

    ``summarise`` gives those for some rows, side by side for each label of ``inner``, such as
    categories or times. It may be sent to a worker, so it must not hold the training rows.
    """

    def labelled(index: pd.Index, summaries: np.ndarray) -> pd.DataFrame:
        """The table of the rows that have this index."""
        index = index if inner is None else crossed(index, inner)
        table = pd.DataFrame(summaries.reshape(-1, 4), index, _COLUMNS.view(), copy=False)
        table.attrs = {"prob": prob, "interval": "eti"}
        return table

    empty = partial(labelled, pd.RangeIndex(0), np.empty(0))
    return source.map(lambda rows: labelled(rows.index, summarise(rows)), empty)


def predict(
    posterior: Posterior, new: Any, question: Question, prob: float, seed: int
) -> pd.DataFrame:
    """Mean, sd and interval for each row; for a Dask table, as a lazy one."""
    spec = posterior.spec
    (kind, parameter, _) = question
    source = question.open(spec, new)
    prob = check_fraction("prob", prob)
    predictive: Any = predictive_of(posterior, check_seed(seed), parameter)
    heavy = spec.recipe.groups and kind != "link" and heavy_tails.may_be_heavy(spec, parameter)
    inner = spec.response.answer_axis(spec.recipe, kind)
    if kind in ("mean", "response") and parameter is None:
        warn_of_unseen_tail(posterior, source.rows, "predictions of", "kind='median'")

    def summarise(rows: Rows) -> np.ndarray:
        """The summaries of some rows in memory, such as one partition of a Dask table."""
        rows = question.terms_of(rows)
        summary = predictive.summarise(rows, kind, prob)
        if heavy:
            correct_means(predictive.predictor, kind, rows, summary)
        return summary

    return summary_table(source, inner, summarise, prob)


def simulate(predictor: Predictor, rows: Rows, kind: str) -> np.ndarray:
    """Draws of the prediction ``kind`` for all rows, as draws by rows, and by any categories."""
    answers = 1 if kind == "response" else prod(predictor.response.mean_shape)
    limits.check_table(len(predictor.theta), len(rows) * answers)
    rng = np.random.default_rng([predictor.stream, 1])
    start = 0
    draws = np.empty(0)
    for block in predictor.blocks(rows):
        part = predictor.simulate(block, kind, rng).T
        draws = draws if start else np.empty((len(part), len(rows), *part.shape[2:]))
        draws[:, start : start + len(block)] = part
        start += len(block)
    return draws


def predict_draws(posterior: Posterior, new: Any, question: Question, seed: int) -> xr.DataArray:
    """Draws as (chain, draw, obs), with a last dimension if each row has several answers."""
    from bayesreg.storage.trees import per_row

    spec = posterior.spec
    (kind, parameter, _) = question
    source = question.open(spec, new)
    if source.out_of_core:
        raise BayesRegError(
            f"predict_draws holds every draw of every row, so it takes no Dask table. Use predict, "
            f"which is lazy, or pass rows in memory: {SAMPLE_ADVICE}."
        )
    rows = question.terms_of(source.all_rows())
    if kind == "mean" and parameter is None:
        warn_of_unseen_tail(posterior, rows, "predictions of", "kind='median'")
    values = simulate(Predictor(spec, posterior.flat, check_seed(seed), parameter), rows, kind)
    if kind == "response":
        values = spec.response.labelled_responses(values, spec.recipe)
    draws = per_row(values, posterior.shape, rows.index, spec.response.answer_axis(spec.recipe))
    return draws["y"].rename(parameter or "y")
