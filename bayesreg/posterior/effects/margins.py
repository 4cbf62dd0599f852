"""The mean response, averaged over the rows of a table within each draw."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_choice
from bayesreg.data.labels import label_of
from bayesreg.data.rows import Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model.recipes.recipe import Only
from bayesreg.model.spec import Spec
from bayesreg.posterior.effects import domains, population
from bayesreg.posterior.effects.additive import averager_of
from bayesreg.posterior.effects.answers import Answers
from bayesreg.posterior.effects.query import Query
from bayesreg.posterior.prediction.tables import Question
from bayesreg.posterior.prediction.unseen_tail import warn_of_unseen_tail


def checked_settings(spec: Spec, at: Any, only: Only) -> dict[str, list[Any]]:
    """Check ``at=``, and list the values that it gives each column."""
    if not isinstance(at, Mapping | None):
        raise BayesRegError(
            f"at must map columns to values, as in {{'x': [0, 1]}}; got {at!r:.80}."
        )
    settings = {}
    used = spec.recipe.reads(only)
    for name, values in (at or {}).items():
        check_choice("column for at=, which takes those that the answer depends on,", name, used)
        listed = population.listed(values, f"at= for {name!r}")
        numeric = not spec.recipe.kinds.get(name) and name not in spec.recipe.label_columns
        for value in listed:
            label = pd.api.types.is_scalar(value) and pd.notna(value)
            if not (population.is_finite(value) if numeric else label):
                kind = "finite numbers" if numeric else "labels"
                raise BayesRegError(f"at= must set {name!r} to {kind}; got {value!r:.80}.")
        if not listed or len(set(map(label_of, listed))) < len(listed):
            raise BayesRegError(f"at= needs different values for {name!r}; got {values!r:.80}.")
        settings[name] = listed
    return settings


def means_at(query: Query, settings: Mapping[str, list[Any]]) -> tuple[np.ndarray, Rows]:
    """Draws of the average prediction at each combination of column values in ``settings``.

    Returns an array of combinations by subgroups, with draws last, and the encoded rows of the last
    combination.
    """
    spec = query.spec
    means = []
    for k, values in enumerate(product(*settings.values())):
        frame = query.people.frame
        if settings:
            chosen = dict(zip(settings, values, strict=True))
            chosen |= {name: own[k] for name, own in query.along.items()}
            frame = population.with_columns(spec, frame, chosen)
            frame = spec.recipe.select(frame, response=False, only=query.only)
        whole = averager_of(query, frame)
        means.append(np.moveaxis(whole.average(whole.rows), -2, 0))
    return np.array(means), whole.rows


def averages(posterior: Posterior, at: Any, parameter: str | None, **options: Any) -> Answers:
    """Posterior draws of the average prediction, with columns set to the values in ``at``.

    This computes ``Fit.average``; the ``options`` are those of `Query`.
    """
    spec = posterior.spec
    settings = checked_settings(spec, at, Question("mean", parameter).needs(spec))
    return of_query(Query(posterior, parameter, settings, **options), settings)


def of_query(query: Query, settings: Mapping[str, list[Any]]) -> Answers:
    """The averages that a ``query`` asks for, at each combination of the ``settings``."""
    spec = query.spec
    query.check_size(prod(map(len, settings.values())), copies=3)
    means, rows = means_at(query, settings)
    if query.parameter is None:
        warn_of_unseen_tail(query.posterior, rows, "averages of")
        if not settings and not query.estimand.zeroed:
            domains.warn_of_missed_groups(spec, query.people, means[0])
    index = None
    groups = query.people.groups
    if settings:
        taken = [] if groups is None else groups.names
        names = [f"at {name}" if name in taken else name for name in settings]
        index = pd.MultiIndex.from_product(list(settings.values()), names=names)
        index = index if len(settings) > 1 else index.get_level_values(0)
    elif groups is None:
        index = pd.Index(["all"], name="rows")
    return query.answers(means, index, "The average of")
