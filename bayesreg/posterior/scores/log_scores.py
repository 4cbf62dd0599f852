"""Log predictive scores under the posterior, or with a point plugged in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, EstimateWarning, check_choice, warn
from bayesreg.base.results import Score
from bayesreg.data.formulas.transforms import ColumnSummary
from bayesreg.data.partitions import SAMPLE_ADVICE
from bayesreg.data.rows import Rows
from bayesreg.data.units import Units
from bayesreg.inference.posterior import Posterior
from bayesreg.model import units
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.model.sources.base import RowSource
from bayesreg.numerics import convergence
from bayesreg.posterior import points
from bayesreg.posterior.prediction import predictive_of
from bayesreg.posterior.prediction.from_draws import Draws, LogDensity

USING = ("posterior", "map", "mean", "median", "mle")
OPTIMISTIC = "Optimistic: these are the training rows. Use loo() or test_log_likelihood()."
_NEW_GROUPS = 4000


class _Totals(NamedTuple):
    """What is added up over some rows' log scores: their moments, and their weighted ``total``.

    ``influence`` and ``thin`` are as in `LogDensity`. ``by_level`` has sums for each level of the
    group terms, and is kept only for a Dask table.
    """

    moments: ColumnSummary
    total: float
    influence: np.ndarray
    thin: int
    by_level: pd.DataFrame | None


def _series(values: Any = None, index: pd.Index | None = None) -> pd.Series:
    """The log scores of rows, under their labels; without arguments, an empty series."""
    return pd.Series(values, index, dtype=float, name="log_likelihood")


def _score_rows(
    density: Callable[[Rows], LogDensity], grouped: Recipe | None, rows: Rows
) -> tuple[pd.Series, _Totals]:
    """Each row's log ``density``, and their totals; by level too, given a ``grouped`` recipe."""
    values, influence, thin = density(rows)
    with np.errstate(invalid="ignore"):
        by_level = units.totals_by_level(grouped, rows, values) if grouped else None
        sums = ColumnSummary.of(values, rows.counts), rows.counts @ values
    return _series(values, rows.index), _Totals(*sums, influence, thin, by_level)


def _merge_totals(parts: list[_Totals]) -> _Totals:
    """The totals of all rows, from those of their parts."""
    moments, total, influence, thin, by_level = zip(*parts, strict=True)
    return _Totals(
        ColumnSummary.merge(moments),
        sum(total),
        np.sum(np.broadcast_arrays(*influence), 0),
        sum(thin),
        None if by_level[0] is None else units.merge_totals(by_level),
    )


def _units_of_totals(recipe: Recipe, totals: _Totals) -> tuple[Units, np.ndarray]:
    """Units and stand-in scores that give a Dask table's standard error, from one pass's sums."""
    n = totals.moments.n
    # Two scores, one sd either side of their mean, have the variance of all the rows.
    weights, scores = np.full(2, n / 2), np.sqrt(totals.moments.squares / n) * np.array([-1, 1])
    if recipe.survey and recipe.survey.clusters:
        return units.unlabelled_clusters(recipe, weights), scores
    if totals.by_level is not None and n >= 2 and np.isfinite(totals.total):
        return units.from_totals(recipe, totals.by_level)
    return Units(weights), scores


def _warn_of_thin_rows(thin: int, count: int, origin: str) -> str:
    """Warn of the ``thin`` rows, whose density rests on very few draws; returns the text."""
    if not thin:
        return ""
    note = (
        f"{thin:,} of {count:,} rows lie so far out that one {origin} draw gives most of their "
        f"density, so their scores are noisy and too low. Use more draws, and look at those rows "
        f"in .pointwise."
    )
    warn(note, EstimateWarning)
    return note


def total_log_score(
    density: Callable[[Rows], LogDensity],
    source: RowSource,
    method: str,
    origin: str = "",
    known: Units | None = None,
) -> Score:
    """Add up a log ``density`` over the rows of any source, in one pass, with standard errors.

    ``method`` describes the density, and ``origin`` says what its draws are of, if there are any.
    ``known`` are the independent units of rows in memory, where the caller has them.
    """
    recipe = source.reader.recipe if source.out_of_core else source.sample().reader.recipe
    each = partial(_score_rows, density, recipe if source.out_of_core and recipe.groups else None)
    pointwise, totals, count = source.map_reduce("Scoring the rows", each, _merge_totals, _series)
    n, total = float(totals.moments.n), float(totals.total)
    if not n > 0:
        raise BayesRegError("Every weight is zero, so there are no rows to score.")
    if source.out_of_core:
        independent, scores = _units_of_totals(recipe, totals)
    else:
        independent, scores = known or units.units_of(recipe, source.sample()), pointwise.to_numpy()
    error = independent.error(scores)
    return Score(
        total=total,
        mean=total / n,
        se=error.se,
        mcse=convergence.mcse(totals.influence),
        pointwise=pointwise,
        n=n,
        method=method,
        note=_warn_of_thin_rows(totals.thin, count, origin),
        units=units.describe(recipe, independent),
        df=error.df,
    )


def _plug_in_point(posterior: Posterior, using: str) -> np.ndarray:
    """The point estimate that ``using`` names, as (1, parameters), or an error if there is none."""
    point = points.point(posterior, using)
    if point.reason:
        raise BayesRegError(
            f"using={using!r} is not possible: the {using.upper()} does not exist, because "
            f"{point.reason}. Use using='posterior' or 'mean'."
        )
    return point.theta[None]


def _plug_in_density(point: Draws, repeated: Draws, rows: Rows) -> LogDensity:
    """The log density of rows at one ``point`` of the parameters.

    ``repeated`` holds that point many times, to average over the effects of new levels.
    """
    if any(group.new for group in rows.groups):
        # A new level's effect is still unknown, so it is averaged over.
        return repeated.log_density(rows)
    return LogDensity.exact(point.log_density(rows).pointwise)


def of_source(
    posterior: Posterior, source: RowSource, using: str = "posterior", known: Units | None = None
) -> Score:
    """Score rows under the posterior, or with a point plugged in."""
    check_choice("value of using=", using, USING)
    if using == "posterior":
        predictive = predictive_of(posterior)
        return total_log_score(
            predictive.log_density, source, predictive.method, "posterior", known
        )
    spec, theta = posterior.spec, _plug_in_point(posterior, using)[None]
    repeats = np.broadcast_to(theta, (1, _NEW_GROUPS, theta.shape[-1]))
    density = partial(_plug_in_density, Draws(spec, theta), Draws(spec, repeats))
    return total_log_score(density, source, f"plug-in at the {using}", "new-group", known)


def score(posterior: Posterior, data: Any, using: str = "posterior", clusters: Any = None) -> Score:
    """The log score of a table, or with None of the training rows, as `Fit` returns it."""
    source, known = posterior.spec.open(data), None
    if clusters is not None:
        if source.out_of_core:
            raise BayesRegError(
                f"clusters= needs rows in memory, not a Dask table. Pass a sample: {SAMPLE_ADVICE}."
            )
        known = units.units_of(posterior.spec.recipe, source.sample(), clusters)
    elif data is None and posterior.spec.recipe.survey:
        known = units.of_training_rows(posterior.spec)
    scored = of_source(posterior, source, using, known)
    if data is None:
        return replace(scored, note=f"{OPTIMISTIC} {scored.note}".strip())
    return scored
