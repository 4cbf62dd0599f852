"""Build a checked `Spec` from what the user passed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.base.threads import single_threaded
from bayesreg.data.moments import Moments
from bayesreg.data.partitions import is_dask
from bayesreg.data.rows import MU
from bayesreg.data.table import dates_as_text, select
from bayesreg.data.variable_labels import check_codes, labels_for
from bayesreg.model import dialects, exposures, families, identifiability, responses, surveys, units
from bayesreg.model.families import BaseFamily
from bayesreg.model.priors.keys import Chosen, normalise
from bayesreg.model.priors.scales import Scales, scales_of, with_centring
from bayesreg.model.recipes import learning
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.model.sources import training
from bayesreg.model.sources.base import InMemory
from bayesreg.model.sources.partitioned import PartitionedTraining
from bayesreg.model.sources.reader import Reader
from bayesreg.model.spec import Spec

type TrainingRows = InMemory | PartitionedTraining

_SURVEY_ON_DASK = (
    "survey_weights=, clusters= and strata= need the rows in memory, not in a Dask table. Call "
    "its .compute() on the columns that the model uses."
)


def _check_squares_finite(recipe: Recipe, moments: Moments) -> None:
    """Refuse a column or a response whose sum of squares overflows."""
    for parameter, part in ({MU: moments} | moments.auxiliary).items():
        if not (finite := np.isfinite(part.squares)).all():
            name = [*recipe.designs[parameter].names, recipe.response.text][finite.argmin()]
            raise BayesRegError(f"{name!r} has values too large to square in float64; rescale it.")


def _learn_scales(source: TrainingRows) -> Scales:
    """The summaries of the training rows from which the default priors follow."""
    recipe = source.reader.recipe
    family = source.reader.family
    intercepts = {name: design.intercept for name, design in recipe.designs.items()}
    # A term that is not linear holds the level of its predictor, as an intercept does.
    intercepts |= {term.parameter: True for term in recipe.terms if term.inner}
    scales = scales_of(source, family, intercepts, family.free | recipe.inner)
    return with_centring(scales, source, family, recipe.designs, recipe.functions)


def checked_spec(source: TrainingRows, priors: Chosen, scales: Scales | None = None) -> Spec:
    """The model on these rows, once they and its posterior pass every check before a fit.

    ``scales`` are those of an earlier model, whose default priors then stay as they were.
    """
    recipe = source.reader.recipe
    family = source.reader.family
    _check_squares_finite(recipe, source.moments)
    if scales is None:
        exposures.check(source if isinstance(source, InMemory) else source.subsample)
    family.check_table(source, recipe.response.text)
    spec = Spec(recipe, family, priors, scales or _learn_scales(source), source)
    surveys.check(spec)
    identifiability.check(spec)
    return spec


def learn_in_memory(
    first: Any, second: Any, family: BaseFamily, missing: str, **options: Any
) -> InMemory:
    """The training rows of a table in memory, with the recipe that is learned from them."""
    asked = learning.request(first, second, **options)
    selected = select(asked.frame, asked.columns)
    frame = learning.usable(selected, asked.weights, missing)
    recipe = units.with_emptied_units(learning.learn(asked, frame, family), selected, frame)
    check_codes(asked.frame, frame, (name for name in frame if name not in recipe.label_columns))
    return InMemory(Reader.of(recipe, family), frame, asked.frame, len(asked.frame) - len(frame))


def _replay_in_memory(spec: Spec, data: Any, missing: str) -> InMemory:
    """Other training rows in memory, under the model's recipe but with their own group levels."""
    recipe = spec.recipe
    whole = recipe.table(data, response=True).copy(deep=False)
    selected = recipe.select(whole, response=True)
    weights = recipe.survey_weights and recipe.survey_weights.column
    for name in (name for name in (weights, *recipe.sampled_by) if name and name not in selected):
        if name not in whole:
            raise BayesRegError(f"The survey's design needs the column {name!r}; add it.")
        selected[name] = select(dates_as_text(whole, [name]), [name])[name].array
    frame = learning.usable(selected, recipe.weights, missing)
    recipe = units.with_emptied_units(recipe.with_levels(frame), selected, frame)
    recipe = replace(recipe, column_labels=recipe.column_labels | labels_for(whole, selected))
    return InMemory(Reader(recipe, spec.family), frame, whole, len(whole) - len(frame))


@single_threaded
@dialects.advising
def build(
    first: Any,
    second: Any,
    *,
    family: Any,
    link: str | None = None,
    priors: Any = None,
    sigma: Any = None,
    trials: Any = None,
    missing: str = "raise",
    **options: Any,
) -> Spec:
    """The checked model of ``(formula, table)`` or ``(X, y)``; see ``bayesreg.glm``."""
    family = families.get(family, link, None if sigma is None else "sigma")
    known = responses.of(family).known_values(sigma, trials)
    chosen = normalise(priors)
    if not is_dask((first, second)):
        source = learn_in_memory(first, second, family, missing, known=known, **options)
        return checked_spec(source, chosen)
    if any(options.get(name) is not None for name in ("survey_weights", "clusters", "strata")):
        raise BayesRegError(_SURVEY_ON_DASK)
    return checked_spec(
        training.learn(first, second, family, missing, known=known, **options), chosen
    )


@single_threaded
def with_data(spec: Spec, data: Any, missing: str = "raise") -> Spec:
    """The same design and priors on other rows; only the levels of group terms are relearned."""
    if not is_dask(data):
        return checked_spec(_replay_in_memory(spec, data, missing), spec.priors, spec.scales)
    if spec.recipe.survey:
        raise BayesRegError(_SURVEY_ON_DASK)
    source = training.replay(Reader(spec.recipe, spec.family), data, missing)
    return checked_spec(source, spec.priors, spec.scales)


def with_saved_rows(spec: Spec, frame: pd.DataFrame) -> Spec:
    """A restored model, with the training rows from its file."""
    source = InMemory(Reader(spec.recipe, spec.family), frame, dropped=spec.source.dropped)
    return replace(spec, source=source)
