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
from bayesreg.model.recipes.recipe import BOUNDS, Only
from bayesreg.model.sources.base import RowSource
from bayesreg.model.spec import Spec
from bayesreg.posterior.prediction import predictive_of
from bayesreg.posterior.prediction.from_draws import Predictive
from bayesreg.posterior.prediction.new_levels import NewLevelMeans
from bayesreg.posterior.prediction.predictor import KINDS, Predictor
from bayesreg.posterior.prediction.unseen_tail import caution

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
        family = spec.family
        if self.kind == "median" and family.categorical:
            raise BayesRegError(
                f"kind='median' is for a response of numbers, and the {family.name} family has "
                f"labels. Use kind='mean' for the probability of each."
            )
        if self.parameter is None:
            median = None if family.known_noise else (MU, *family.parameters, BOUNDS)
            link = tuple(family.by_level) or (MU,)
            return {"response": None, "mean": spec.of_mean, "median": median, "link": link}[
                self.kind
            ]
        check_parameter(spec, self.parameter)
        if self.kind in ("response", "median"):
            raise BayesRegError(
                f"parameter={self.parameter!r} asks for a parameter, and kind={self.kind!r} is "
                f"about a new observation. Remove one."
            )
        return (self.parameter if self.parameter in spec.recipe.designs else MU,)

    def open(self, spec: Spec, new: Any) -> RowSource:
        """``new``, to be encoded as far as the question needs it."""
        return spec.open(new, response=False, only=self.needs(spec), groups=self.groups)

    def categories(self, spec: Spec) -> pd.Index | None:
        """The levels that each row has an answer for, if it has several."""
        categories = spec.recipe.categories
        if categories is None or (self.kind == "link" and spec.family.ordered):
            return None
        return pd.Index(categories.values, name="category")

    def terms_of(self, rows: Rows) -> Rows:
        """Training rows come with their group terms, asked for or not."""
        return rows if self.groups else rows.without_groups()


def check_parameter(spec: Spec, parameter: Any) -> None:
    """Refuse anything but a parameter that the model estimates."""
    if spec.family.categorical:
        raise BayesRegError(
            f"parameter= has no meaning for the {spec.family.name} family. Leave it out for the "
            f"probability of each level, or use kind='link' for the linear predictor."
        )
    if parameter == spec.family.known:
        raise BayesRegError(f"{parameter} is known for each row, so the fit does not estimate it.")
    check_choice("parameter", parameter, (MU, *spec.family.parameters))


def crossed(outer: pd.Index, inner: pd.Index) -> pd.MultiIndex:
    """Each label of ``outer`` with each of ``inner``, which keep their order when unstacked."""

    def coded(index: pd.Index) -> pd.MultiIndex:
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
    """The same table for no rows."""
    index = None if inner is None else crossed(pd.RangeIndex(0), inner)
    return pd.DataFrame(index=index, columns=_COLUMNS.view(), dtype=float)


def _summarise(
    predictive: Predictive,
    new_levels: NewLevelMeans | None,
    question: Question,
    inner: pd.Index | None,
    prob: float,
    rows: Rows,
) -> pd.DataFrame:
    rows = question.terms_of(rows)
    summary = predictive.summarise(rows, question.kind, prob)
    if new_levels:
        new_levels.correct(rows, summary)
    return by_row_and(inner, rows, summary)


def predict(
    posterior: Posterior, new: Any, question: Question, prob: float, seed: int
) -> pd.DataFrame:
    """Mean, sd and interval for each row; for a Dask table, as a lazy one."""
    source, prob = question.open(posterior.spec, new), check_fraction("prob", prob)
    predictive = predictive_of(posterior, check_seed(seed), question.parameter)
    new_levels = NewLevelMeans.of(posterior, question.kind, question.parameter, seed)
    inner = question.categories(posterior.spec)
    if question.kind in ("mean", "response") and question.parameter is None:
        caution(posterior, source.rows, "predictions of", "kind='median'")
    return source.map(
        partial(_summarise, predictive, new_levels, question, inner, prob), partial(no_rows, inner)
    )


def simulate(
    predictor: Predictor, rows: Rows, kind: str, parameter: str | None = None
) -> np.ndarray:
    """The whole matrix of draws by rows, and by categories if each has its own."""
    count = len(predictor.family.levels) if kind != "response" else 0
    limits.check_table(len(predictor.theta), len(rows) * max(count, 1))
    rng, start, draws = np.random.default_rng([predictor.stream, 1]), 0, np.empty(0)
    for block in predictor.blocks(rows):
        part = predictor.simulate(block, kind, rng, parameter).T
        draws = draws if start else np.empty((len(part), len(rows), *part.shape[2:]))
        draws[:, start : start + len(block)] = part
        start += len(block)
    return draws


def predict_draws(posterior: Posterior, new: Any, question: Question, seed: int) -> xr.DataArray:
    """Draws as (chain, draw, obs), and category if each has its own."""
    from bayesreg.storage.trees import per_row

    spec = posterior.spec
    source = question.open(spec, new)
    if source.out_of_core:
        raise BayesRegError(
            f"predict_draws holds every draw of every row, so it takes no Dask table. Use predict, "
            f"which is lazy, or pass rows in memory: {SAMPLE_ADVICE}."
        )
    rows, categories = question.terms_of(source.all_rows()), spec.recipe.categories
    if question.kind == "mean" and question.parameter is None:
        caution(posterior, rows, "predictions of", "kind='median'")
    values = simulate(Predictor(spec, posterior.flat, check_seed(seed)), rows, *question[:2])
    if categories and question.kind == "response":
        values = categories.values[values.astype(np.intp)]
    draws = per_row(values, posterior.shape, rows.index, categories and categories.values)
    return draws["y"].rename(question.parameter or "y")
