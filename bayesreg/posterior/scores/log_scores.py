"""Log predictive scores under the posterior, or with a point plugged in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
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


def _merge_totals(parts: list[_Totals]) -> _Totals:
    """Combine the sums and moments of log scores from several partitions of a table."""
    moments, total, influence, thin, by_level = zip(*parts, strict=True)
    return _Totals(
        ColumnSummary.merge(moments),
        sum(total),
        np.sum(np.broadcast_arrays(*influence), 0),
        sum(thin),
        None if by_level[0] is None else units.merge_totals(by_level),
    )


def _units_of_totals(recipe: Recipe, totals: _Totals) -> tuple[Units, np.ndarray]:
    """Rebuild, from a Dask table's sums, enough to give its total log score's standard error.

    Returns independent units and stand-in scores, which have the same error as the rows' own.
    """
    n = totals.moments.n
    # Two scores, one sd either side of their mean, have the variance of all the rows.
    weights = np.full(2, n / 2)
    scores = np.sqrt(totals.moments.squares / n) * np.array([-1, 1])
    if recipe.survey and recipe.survey.clusters:
        return units.unlabelled_clusters(recipe, weights), scores
    if totals.by_level is not None and n >= 2 and np.isfinite(totals.total):
        return units.from_totals(recipe, totals.by_level)
    return Units(weights), scores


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
    grouped = recipe if source.out_of_core and recipe.groups else None

    def each(rows: Rows) -> tuple[pd.Series, _Totals]:
        """The log density of some rows in memory, and their totals."""
        values, influence, _, thin = density(rows)
        with np.errstate(invalid="ignore"):
            by_level = units.totals_by_level(grouped, rows, values) if grouped else None
            sums = ColumnSummary.of(values, rows.counts), rows.counts @ values
        return _series(values, rows.index), _Totals(*sums, influence, thin, by_level)

    pointwise, totals, count = source.map_reduce("Scoring the rows", each, _merge_totals, _series)
    n = float(totals.moments.n)
    total = float(totals.total)
    if not n > 0:
        raise BayesRegError("Every weight is zero, so there are no rows to score.")
    if source.out_of_core:
        independent, scores = _units_of_totals(recipe, totals)
    else:
        independent = known or units.units_of(recipe, source.sample())
        scores = pointwise.to_numpy()
    se, df = independent.error(scores)
    note = ""
    if totals.thin:
        note = (
            f"{totals.thin:,} of {count:,} rows lie so far out that one {origin} draw gives most "
            f"of their density, so their scores are noisy and too low. Use more draws, and look at "
            f"those rows in .pointwise."
        )
        warn(note, EstimateWarning)
    return Score(
        total=total,
        mean=total / n,
        se=se,
        mcse=convergence.mcse(totals.influence),
        pointwise=pointwise,
        n=n,
        method=method,
        note=note,
        units=units.describe(recipe, independent),
        df=df,
    )


def _plug_in_density(posterior: Posterior, using: str) -> Callable[[Rows], LogDensity]:
    """The log density of rows at the point estimate that ``using`` names, if that exists."""
    theta, reason = points.point(posterior, using)
    if reason:
        raise BayesRegError(
            f"using={using!r} is not possible: the {using.upper()} does not exist, because "
            f"{reason}. Use using='posterior' or 'mean'."
        )
    once, repeated = (
        Draws(posterior.spec, np.broadcast_to(theta, (1, count, len(theta))))
        for count in (1, _NEW_GROUPS)
    )

    def density(rows: Rows) -> LogDensity:
        """The rows' log densities at the point, averaged over the effect of any unseen group."""
        if any(group.new for group in rows.groups):
            return repeated.log_density(rows)
        return LogDensity.exact(once.log_density(rows).pointwise)

    return density


def of_source(
    posterior: Posterior, source: RowSource, using: str = "posterior", known: Units | None = None
) -> Score:
    """The total log predictive score of a source's rows, with its standard error.

    ``using`` is "posterior", or a point estimate to plug in. ``known`` are the rows' independent
    units, where the caller has them.
    """
    check_choice("value of using=", using, USING)
    if using == "posterior":
        predictive = predictive_of(posterior)
        return total_log_score(
            predictive.log_density, source, predictive.method, "posterior", known
        )
    density = _plug_in_density(posterior, using)
    return total_log_score(density, source, f"plug-in at the {using}", "new-group", known)


def score(posterior: Posterior, data: Any, using: str = "posterior", clusters: Any = None) -> Score:
    """The log score of a table, or with None of the training rows, as `Fit` returns it."""
    source = posterior.spec.open(data)
    known = None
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
