"""Build a checked `Spec` from what the user passed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.base.threads import single_threaded
from bayesreg.data.moments import Moments
from bayesreg.data.rows import MU, Rows
from bayesreg.data.table import select
from bayesreg.model import families, identifiability, learning
from bayesreg.model.families import Likelihood
from bayesreg.model.priors.keys import Chosen, normalise
from bayesreg.model.priors.scales import Scales, scales_of
from bayesreg.model.recipe import Recipe
from bayesreg.model.spec import Spec
from bayesreg.model.streaming import separation, training
from bayesreg.model.streaming.partitions import is_dask
from bayesreg.model.streaming.rows import DaskRows


def family_of(family: Any, link: str | None, sigma: Any, trials: Any) -> tuple[Likelihood, Any]:
    """The likelihood, and its known quantity as (role, value) or None."""
    likelihood = families.get(family, link, None if sigma is None else "sigma")
    if (likelihood.requires == "trials") != (trials is not None):
        raise BayesRegError(
            f"trials= goes with family='binomial', and that family needs it; got "
            f"family={likelihood.name!r} {'without' if trials is None else 'with'} trials=."
        )
    return likelihood, likelihood.known and (likelihood.known, trials if sigma is None else sigma)


def encode(recipe: Recipe, family: Likelihood, frame: pd.DataFrame) -> tuple[Rows, Moments]:
    """Encode, check and summarise training rows."""
    rows = recipe.encode(frame)
    family.check(rows.response, rows.known, rows.index, recipe.response.text)
    with np.errstate(over="ignore", invalid="ignore"):
        moments = Moments.of(rows)
    _check_size(recipe, moments)
    return rows, moments


def _check_size(recipe: Recipe, moments: Moments) -> None:
    for parameter, part in ({MU: moments} | moments.further).items():
        if not (finite := np.isfinite(part.squares)).all():
            name = [*recipe.designs[parameter].names, recipe.response.text][finite.argmin()]
            raise BayesRegError(f"{name!r} has values too large to square in float64; rescale it.")


def _scales(recipe: Recipe, family: Likelihood, moments: Moments, rows: Rows) -> Scales:
    intercepts = {name: design.intercept for name, design in recipe.designs.items()}
    return scales_of(moments, family, intercepts, rows)


def with_witnesses(spec: Spec) -> Spec:
    """For checks of separation only: a stream's place is taken by the few rows that decide it."""
    if spec.stream is None:
        return spec
    return replace(spec, rows=separation.witnesses(spec.stream, identifiability.escape))


def _streamed(stream: DaskRows, priors: Chosen, scales: Scales | None = None) -> Spec:
    recipe, family, moments = stream.reader.recipe, stream.reader.family, stream.moments
    _check_size(recipe, moments)
    scales = scales or _scales(recipe, family, moments, stream.sample_rows)
    spec = Spec(recipe, family, priors, scales, moments, None, None, stream.dropped, stream)
    proper = all(block.proper for block in spec.blocks)
    identifiability.check(spec if proper else with_witnesses(spec))
    return spec


@single_threaded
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
        options |= {"known": known, "event": event, "missing": missing}
        return _streamed(training.learn(first, second, likelihood, **options), chosen)
    asked = learning.request(first, second, known=known, **options)
    frame = learning.usable(select(asked.frame, asked.columns), asked.weights, missing)
    recipe = learning.learn(asked, frame, likelihood, event=event)
    rows, moments = encode(recipe, likelihood, frame)
    scales = _scales(recipe, likelihood, moments, rows)
    dropped = len(asked.frame) - len(frame)
    spec = Spec(
        recipe, likelihood, chosen, scales, moments, frame, rows, dropped, None, asked.frame
    )
    identifiability.check(spec)
    return spec


@single_threaded
def with_data(spec: Spec, data: Any, missing: str = "raise") -> Spec:
    """The same design and priors on other rows; only the levels of group terms are relearned."""
    if is_dask(data):
        stream = training.replay(spec.recipe, spec.family, data, missing)
        return _streamed(stream, spec.priors, spec.scales)
    whole = spec.recipe.table(data, response=True).copy(deep=False)
    selected = spec.recipe.select(whole, response=True)
    frame = learning.usable(selected, spec.recipe.weights, missing)
    recipe = spec.recipe.with_levels(frame)
    rows, moments = encode(recipe, spec.family, frame)
    changes = {"moments": moments, "frame": frame, "rows": rows, "stream": None, "original": whole}
    other = replace(spec, recipe=recipe, dropped=len(selected) - len(frame), **changes)
    identifiability.check(other)
    return other
