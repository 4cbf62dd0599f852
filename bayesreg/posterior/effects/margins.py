"""The mean response, averaged over the rows of a table within each draw."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, unknown
from bayesreg.data import table
from bayesreg.data.rows import Rows
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.recipes.recipe import Only
from bayesreg.model.spec import Spec
from bayesreg.posterior.effects import domains, estimand, population
from bayesreg.posterior.effects.answers import Answers
from bayesreg.posterior.effects.averages import Averager
from bayesreg.posterior.effects.estimand import Estimand
from bayesreg.posterior.effects.population import Population
from bayesreg.posterior.effects.sampled_rows import SampledRows, Sampling, sampling_of
from bayesreg.posterior.prediction import heavy_tails
from bayesreg.posterior.prediction.tables import Question
from bayesreg.posterior.prediction.unseen_tail import caution


def _settings(spec: Spec, at: Any, only: Only) -> dict[str, list[Any]]:
    """Check ``at=``."""
    if not isinstance(at, Mapping | None):
        raise BayesRegError(
            f"at must map columns to values, as in {{'x': [0, 1]}}; got {at!r:.80}."
        )
    settings, used = {}, spec.recipe.reads(only)
    for name, values in (at or {}).items():
        if name not in used:
            raise unknown(
                "column for at=, which takes those that the answer depends on,", name, used
            )
        listed = population.listed(values, f"at= for {name!r}")
        numeric = not spec.recipe.kinds.get(name) and name not in spec.recipe.label_columns
        for value in listed:
            label = pd.api.types.is_scalar(value) and pd.notna(value)
            if not (population.is_finite(value) if numeric else label):
                kind = "finite numbers" if numeric else "labels"
                raise BayesRegError(f"at= must set {name!r} to {kind}; got {value!r:.80}.")
        if not listed or len(set(map(table.label_of, listed))) < len(listed):
            raise BayesRegError(f"at= needs different values for {name!r}; got {values!r:.80}.")
        settings[name] = listed
    return settings


def _mean(posterior: Posterior, averager: Averager, sampling: Sampling | None) -> np.ndarray:
    draws = averager.mean()
    return SampledRows(posterior, averager, sampling).average(draws) if sampling else draws


def means_at(
    posterior: Posterior,
    people: Population,
    target: Estimand,
    settings: Mapping[str, list[Any]],
    parameter: str | None,
    only: Only,
    seed: int,
) -> tuple[np.ndarray, list[Rows], Rows]:
    """Draws of the average for each combination of ``settings``, and each group of rows.

    With them come the terms that name any new levels, and the rows at the last setting.
    """
    spec, means, grouped = posterior.spec, [], []
    sampling = sampling_of(posterior, people, parameter)
    for values in product(*settings.values()):
        changed = population.with_columns(
            spec, people.frame, dict(zip(settings, values, strict=True))
        )
        frame = spec.recipe.select(changed, response=False, only=only) if settings else changed
        whole = Averager(posterior, people._replace(frame=frame), target, parameter, only, seed)
        means.append([_mean(posterior, part, sampling) for part in whole.parts()])
        grouped.append(whole.predictor.present(whole.rows.take(slice(0))))
    return np.array(means), grouped, whole.rows


def averages(
    posterior: Posterior,
    data: Any,
    *,
    by: Any,
    weights: Any,
    at: Any,
    parameter: str | None,
    groups: Any,
    seed: int,
) -> Answers:
    """See ``Fit.average``."""
    spec, seed = posterior.spec, check_seed(seed)
    only, chosen = Question("mean", parameter).needs(spec), estimand.choice(groups, data)
    settings = _settings(spec, at, only)
    # The table need not have a column that is set.
    spare = estimand.placeholders(spec, chosen, by) | {k: v[0] for k, v in settings.items()}
    people = population.of(spec, population.completed(spec, data, spare), only, by, weights)
    target = estimand.of(spec, chosen, only, people, settings)
    if groups is None and data is not None:
        estimand.check_labels(target, people.frame, settings)
    count = prod(map(len, settings.values())) * len(people.parts) * max(len(spec.family.levels), 1)
    limits.check_table(len(posterior.flat), count, copies=3)
    means, grouped, rows = means_at(posterior, people, target, settings, parameter, only, seed)
    if parameter is None:
        caution(posterior, rows, "averages of")
        if not settings and not target.zeroed:
            domains.caution(spec, people, means[0])
    index = None
    if settings:
        taken = [] if people.groups is None else people.groups.names
        names = [f"at {name}" if name in taken else name for name in settings]
        index = pd.MultiIndex.from_product(list(settings.values()), names=names)
        index = index if len(settings) > 1 else index.get_level_values(0)
    elif people.groups is None:
        index = pd.Index(["all"], name="rows")
    new = population.new_levels(spec, grouped)
    what = f"The average of {estimand.subject(spec, parameter)}"
    return Answers.of(
        posterior,
        means,
        [index, people.groups],
        new,
        target.sentence(spec, what, people, new),
        heavy_tails.possible(spec, parameter) and bool(target.integrated or new),
    )
