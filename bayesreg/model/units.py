"""What a model's independent blocks of rows are. Nothing else decides it.

They are its rows, with any repeats, unless something ties rows together:

* the levels of a group term (`groupings`);
* clusters that the user names for a score (`codes_of`);
* a survey's clusters within its strata (`sampled_units`), with those that lost all their rows.

`units_of` and `of_training_rows` give them as a `Units`, which has the standard error of a sum.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.rows import Columns, Rows
from bayesreg.data.survey import SampledUnits
from bayesreg.data.table import as_column
from bayesreg.data.units import Grouping, SurveyDesign, Units
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.model.sources.base import InMemory
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Group


def _group_term(recipe: Recipe, columns: Columns) -> Group:
    """The group term that these columns belong to."""
    assert columns.term is not None
    return recipe.group_terms[columns.term]


def groupings(recipe: Recipe, rows: Rows) -> tuple[Grouping, ...]:
    """Each row's level of every factor that has a group term, in any formula."""
    by_name = {}
    for columns in rows.groups:
        term = _group_term(recipe, columns)
        by_name[term.name] = Grouping(term.name, columns.codes, columns.codes < len(term.levels))
    return tuple(by_name.values())


def totals_by_level(recipe: Recipe, rows: Rows, values: np.ndarray) -> pd.DataFrame:
    """The weighted sums of 1, ``values`` and their squares, for each combination of levels.

    They are under the levels' labels, which unlike their codes are the same in every partition.
    """
    labels = {}
    for columns in rows.groups:
        term = _group_term(recipe, columns)
        labels[term.name] = np.array([*term.levels, *columns.new], dtype=object)[columns.codes]
    values = np.where(rows.counts > 0, values, 0.0)
    sums = rows.counts[:, None] * values[:, None] ** np.arange(3)
    index = pd.MultiIndex.from_arrays(list(labels.values()), names=list(labels))
    return merge_totals([pd.DataFrame(sums, index)])


def merge_totals(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The `totals_by_level` of all the rows, from those of their parts."""
    return pd.concat(parts).groupby(level=list(parts[0].index.names)).sum()


def from_totals(recipe: Recipe, totals: pd.DataFrame) -> tuple[Units, np.ndarray]:
    """Stand-in units and values that have these `totals_by_level`, and so the same error.

    Each combination of levels gets two rows, one sd on either side of its mean.
    """
    totals = totals[totals[0] > 0]
    weights, first, second = totals.to_numpy().T
    mean = first / weights
    sd = np.sqrt(np.maximum(second / weights - mean**2, 0))
    by_name = {}
    for term in recipe.groups:
        labels = totals.index.get_level_values(term.name)
        codes = pd.factorize(labels)[0]
        seen = labels.isin(term.levels)
        by_name[term.name] = Grouping(term.name, np.tile(codes, 2), np.tile(seen, 2))
    return Units(np.tile(weights / 2, 2), tuple(by_name.values())), np.append(mean - sd, mean + sd)


def codes_of(sample: InMemory, labels: Any, option: str) -> np.ndarray:
    """Number the clusters that the user gave as ``option``: a column, or a label for each row."""
    if isinstance(labels, str):
        return pd.factorize(sample.column(labels))[0]
    whole = sample.original
    used = sample.frame
    if whole is not None and whole.index.is_unique and np.shape(labels)[:1] == (len(whole),):
        # One label for each row that was passed in, including those that were dropped.
        column = as_column(labels, option, whole).loc[used.index]
    else:
        column = as_column(labels, option, used)
    codes = pd.factorize(column)[0]
    if (codes < 0).any():
        raise BayesRegError(
            f"{option} is missing at rows {listing(used.index[codes < 0][:5])}; label every row."
        )
    return codes


def _times_sampled(recipe: Recipe, rows: Rows) -> np.ndarray:
    """How often each row was sampled: its frequency weight, but once under a survey weight."""
    return np.ones(len(rows)) if recipe.survey_weights else rows.counts


def sampled_units(spec: Spec) -> SampledUnits:
    """The clusters, or else the rows, that a survey sampled, within their strata."""
    assert spec.recipe.survey is not None
    return spec.recipe.survey.units(spec.table, _times_sampled(spec.recipe, spec.training))


def with_emptied_units(recipe: Recipe, whole: pd.DataFrame, kept: pd.DataFrame) -> Recipe:
    """The recipe, told how many of a survey's units in ``whole`` have no row among ``kept``."""
    if recipe.survey is None:
        return recipe
    frequencies = recipe.weights.column if recipe.weights and not recipe.survey_weights else None
    counted = frequencies if frequencies in whole else None
    return replace(recipe, survey=recipe.survey.counting_emptied(whole, kept, counted))


def _survey_design(recipe: Recipe, sample: InMemory, clusters: np.ndarray | None) -> SurveyDesign:
    """The sampling units and strata of any rows of a survey, given each row's cluster or None.

    Rows that lack the strata are taken as one stratum, which can only widen an error.
    """
    assert recipe.survey is not None
    rows = sample.rows
    strata = recipe.survey.strata
    stratum = np.zeros(len(rows), dtype=np.int64)
    if strata is not None and sample.offers(strata):
        stratum = pd.factorize(sample.column(strata))[0]
    if clusters is None:
        repeats = _times_sampled(recipe, rows)
        # A row that was observed no times belongs to no unit; it adds nothing to the first.
        observed = repeats > 0
        unit = np.where(observed, np.cumsum(observed) - 1, 0)
        stratum = stratum[observed]
        repeats = repeats[observed]
        what = "sampled rows"
    else:
        # A cluster's label counts within its stratum, as surveys number them.
        cells = stratum * (clusters.max() + 1) + clusters
        _, first, unit = np.unique(cells, return_index=True, return_inverse=True)
        stratum = stratum[first]
        repeats = np.ones(len(first))
        what = "clusters"
    count = len(np.unique(stratum))
    within = f" in {count:,} strata" if count > 1 else ""
    return SurveyDesign(unit, stratum, repeats, f"{repeats.sum():,.0f} {what}{within}")


def unlabelled_clusters(recipe: Recipe, weights: np.ndarray) -> Units:
    """The units of a survey's rows that came without their clusters: every error is NaN."""
    assert recipe.survey is not None
    advice = f"pass them in memory, with the column {recipe.survey.clusters!r} or with clusters="
    return Units(weights, missing=f"the survey's clusters; {advice}")


def units_of(recipe: Recipe, sample: InMemory, clusters: Any = None) -> Units:
    """The independent units of training rows or new ones. ``clusters`` is the user's option."""
    rows = sample.rows
    survey = recipe.survey
    found = Units(rows.counts, groupings(recipe, rows))
    if survey is None:
        if clusters is None:
            return found
        name = clusters if isinstance(clusters, str) else "clusters="
        named = Grouping(name, codes_of(sample, clusters, "clusters"))
        return replace(found, groupings=(named, *found.groupings))
    if clusters is None and survey.clusters is not None:
        if not sample.offers(survey.clusters):
            return unlabelled_clusters(recipe, rows.counts)
        clusters = survey.clusters
    codes = None if clusters is None else codes_of(sample, clusters, "clusters")
    return replace(found, survey=_survey_design(recipe, sample, codes))


def of_training_rows(spec: Spec) -> Units:
    """`units_of` the training rows, with a survey's units that have no row left in the fit."""
    found = units_of(spec.recipe, spec.source.sample())
    if found.survey is None:
        return found
    sampled = sampled_units(spec)
    (stratum, repeats) = sampled.per_unit()
    emptied = np.flatnonzero(sampled.emptied)
    design = found.survey._replace(
        unit=sampled.codes,
        stratum=np.append(stratum, emptied),
        repeats=np.append(repeats, sampled.emptied[emptied]),
    )
    return replace(found, survey=design)


def describe(recipe: Recipe, units: Units) -> str:
    """`Units.describe`, which for counts of events also says that a row's trials go together."""
    if recipe.known and recipe.known.role == "trials":
        return f"{units.describe()}; a row is scored as one count, not trial by trial"
    return units.describe()


def common(each: Iterable[Units]) -> Units:
    """The units of rows that several models describe: what any of them ties together is tied."""
    all_units = list(each)
    designs = [units.survey for units in all_units if units.survey]
    return Units(
        all_units[0].weights,
        tuple(grouping for units in all_units for grouping in units.groupings),
        min(designs, key=lambda design: design.repeats.sum(), default=None),
        max(units.missing for units in all_units),
    )


def own_levels(spec: Spec) -> dict[int | None, np.ndarray]:
    """For each group term by its position, which of its levels have just one training row."""
    rows = spec.training
    alone = {}
    for columns in rows.groups:
        reached = rows.counts * columns.values.any(axis=1)
        if spec.recipe.survey:
            reached = 1.0 * (reached > 0)
        levels = len(_group_term(spec.recipe, columns).levels)
        alone[columns.term] = np.bincount(columns.codes, reached, levels) == 1
    return alone


def as_new(recipe: Recipe, rows: Rows, chosen: dict[int | None, np.ndarray]) -> Rows:
    """Training rows with the ``chosen`` levels of each term marked as ones the fit has not seen."""

    def marked(columns: Columns) -> Columns:
        """One term's columns, with its chosen levels moved past the training levels."""
        if columns.level is None or columns.term not in chosen:
            return columns
        if not (own := chosen[columns.term][columns.level]).any():
            return columns
        levels = _group_term(recipe, columns).levels
        return columns._replace(level=columns.level + len(levels) * own, new=levels)

    return replace(rows, terms=tuple(map(marked, rows.terms)))
