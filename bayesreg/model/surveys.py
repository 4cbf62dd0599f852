"""What a survey's design means for a model: its sampled units, and what it rules out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data import limits
from bayesreg.data.survey import Sampled
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.model.spec import Spec


def units(spec: Spec) -> Sampled:
    """Of the training rows."""
    assert spec.recipe.survey is not None
    weights, rows = spec.recipe.weights, spec.training
    repeats = np.ones(len(rows)) if weights and weights.sampling else rows.counts
    return spec.recipe.survey.units(spec.table, repeats)


def with_emptied(recipe: Recipe, whole: pd.DataFrame, kept: pd.DataFrame) -> Recipe:
    """The recipe, told which of the ``whole`` sample's units have no row among those ``kept``."""
    if recipe.survey is None:
        return recipe
    weights = recipe.weights
    counted = weights and not weights.sampling and weights.column in whole
    frequencies = weights.column if weights and counted else None
    return replace(recipe, survey=recipe.survey.counting_emptied(whole, kept, frequencies))


def check(spec: Spec) -> None:
    """Refuse a survey's model whose spread cannot be adjusted."""
    if spec.recipe.survey is None:
        return
    if len(spec.layout.indices("monotone")):
        raise BayesRegError(
            "mo() cannot be fitted to a survey, since a design-based spread would not keep its "
            "steps in one direction. Write the column as a factor, C(x), or as a number."
        )
    limits.enforce(
        len(spec.layout.indices("coef", "family", "further", "basis", "effect")),
        limits.SURVEY_PARAMETERS,
        "The number of parameters with a design-based spread",
        "Drop a group term with many levels; clusters= allows for rows that are alike.",
    )
    sampled = units(spec)
    if sampled.occupied.sum() < 2:
        what = "row" if sampled.cluster is None else "cluster"
        raise BayesRegError(f"A design-based spread needs many {what}s, and there is 1 {what}.")


def describe(spec: Spec) -> list[tuple[str, str]]:
    """The lines of a model's printout about its design."""
    survey, weights = spec.recipe.survey, spec.recipe.weights
    if survey is None:
        return []

    def named(column: str | None) -> str:
        return f" ({column})" * bool(column and not column.startswith("("))

    parts = [f"weights{named(weights.column)}"] if weights and weights.sampling else []
    sizes = None if spec.rows is None else units(spec).occupied
    if survey.clusters:
        count = "" if sizes is None else f"{sizes.sum():,} "
        parts.append(f"{count}clusters{named(survey.clusters)}")
    if survey.strata:
        parts.append(f"{'' if sizes is None else f'{len(sizes):,} '}strata{named(survey.strata)}")
    if emptied := sum(count for _, count in survey.emptied):
        parts.append(f"{emptied:,} {'clusters' if survey.clusters else 'rows'} outside the fit")
    return [("survey", f"{', '.join(parts)}; the spread is design-based")]
