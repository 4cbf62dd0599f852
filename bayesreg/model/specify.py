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
from bayesreg.model import dialects, exposures, families, identifiability, surveys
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

_SURVEY_ON_DASK = (
    "survey_weights=, clusters= and strata= need the rows in memory, not in a Dask table. Call "
    "its .compute() on the columns that the model uses."
)


def family_of(family: Any, link: str | None, sigma: Any, trials: Any) -> tuple[BaseFamily, Any]:
    """The likelihood, and its known quantity as (role, value) or None."""
    likelihood = families.get(family, link, None if sigma is None else "sigma")
    if (likelihood.requires == "trials") != (trials is not None):
        hint = " For one outcome a row, as in R's binomial(), pass family='bernoulli'."
        raise BayesRegError(
            f"trials= goes with family='binomial' or 'betabinomial', and those need it; got "
            f"family={likelihood.name!r} {'without' if trials is None else 'with'} trials=."
            f"{hint if likelihood.name == 'binomial' else ''}"
        )
    return likelihood, likelihood.known and (likelihood.known, trials if sigma is None else sigma)


def _check_size(recipe: Recipe, moments: Moments) -> None:
    for parameter, part in ({MU: moments} | moments.auxiliary).items():
        if not (finite := np.isfinite(part.squares)).all():
            name = [*recipe.designs[parameter].names, recipe.response.text][finite.argmin()]
            raise BayesRegError(f"{name!r} has values too large to square in float64; rescale it.")


def _checked(
    source: InMemory | PartitionedTraining, priors: Chosen, scales: Scales | None = None
) -> Spec:
    recipe, family = source.reader.recipe, source.reader.family
    _check_size(recipe, source.moments)
    if scales is None:  # A new model, and not one on other rows.
        exposures.check(source if isinstance(source, InMemory) else source.subsample)
    family.check_table(source, recipe.response.text)
    intercepts = {name: design.intercept for name, design in recipe.designs.items()}
    if scales is None:
        scales = scales_of(source, family, intercepts)
        scales = with_centring(scales, source, family, recipe.designs, recipe.functions)
    spec = Spec(recipe, family, priors, scales, source)
    surveys.check(spec)
    identifiability.check(spec)
    return spec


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
    event: Any = None,
    missing: str = "raise",
    **options: Any,
) -> Spec:
    """See ``bayesreg.glm``."""
    likelihood, known = family_of(family, link, sigma, trials)
    chosen = normalise(priors)
    if is_dask((first, second)):
        if any(options.get(name) is not None for name in ("survey_weights", "clusters", "strata")):
            raise BayesRegError(_SURVEY_ON_DASK)
        options |= {"known": known, "event": event, "missing": missing}
        return _checked(training.learn(first, second, likelihood, **options), chosen)
    asked = learning.request(first, second, known=known, **options)
    selected = select(asked.frame, asked.columns)
    frame = learning.usable(selected, asked.weights, missing)
    recipe = learning.learn(asked, frame, likelihood, event=event)
    reader = Reader.of(surveys.with_emptied(recipe, selected, frame), likelihood)
    return _checked(InMemory(reader, frame, asked.frame, len(asked.frame) - len(frame)), chosen)


@single_threaded
def with_data(spec: Spec, data: Any, missing: str = "raise") -> Spec:
    """The same design and priors on other rows; only the levels of group terms are relearned."""
    recipe = spec.recipe
    if is_dask(data):
        if recipe.survey:
            raise BayesRegError(_SURVEY_ON_DASK)
        source = training.replay(Reader(recipe, spec.family), data, missing)
        return _checked(source, spec.priors, spec.scales)
    whole = recipe.table(data, response=True).copy(deep=False)
    frame = recipe.select(whole, response=True)
    weights = [recipe.weights.column] if recipe.weights and recipe.weights.sampling else []
    for name in (name for name in (*weights, *recipe.sampled_by) if name and name not in frame):
        if name not in whole:
            raise BayesRegError(f"The survey's design needs the column {name!r}; add it.")
        frame[name] = select(dates_as_text(whole, [name]), [name])[name].array
    selected, frame = frame, learning.usable(frame, recipe.weights, missing)
    reader = Reader(surveys.with_emptied(recipe.with_levels(frame), selected, frame), spec.family)
    return _checked(
        InMemory(reader, frame, whole, len(whole) - len(frame)), spec.priors, spec.scales
    )


def with_saved_rows(spec: Spec, frame: pd.DataFrame) -> Spec:
    """A restored model, with the training rows from its file."""
    source = InMemory(Reader(spec.recipe, spec.family), frame, dropped=spec.source.dropped)
    return replace(spec, source=source)
