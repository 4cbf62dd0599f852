"""The mean response, averaged over the rows of a table within each draw."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import product
from math import prod
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis import population
from bayesreg.analysis.answers import Answers
from bayesreg.analysis.averages import Averager, caution
from bayesreg.analysis.predictions import Question
from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, unknown
from bayesreg.data import table
from bayesreg.data.partitions import header, is_dask
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.recipe import Only
from bayesreg.model.spec import Spec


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
        several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
        listed = list(values) if several else [values]
        if not listed or len(set(map(table.label_of, listed))) < len(listed):
            raise BayesRegError(f"at= needs different values for {name!r}; got {values!r:.80}.")
        numeric = not spec.recipe.kinds.get(name) and name not in spec.recipe.label_columns
        for value in listed:
            finite = isinstance(value, Real | np.bool_) and np.isfinite(float(value))
            if not (finite if numeric else pd.api.types.is_scalar(value) and pd.notna(value)):
                kind = "finite numbers" if numeric else "labels"
                raise BayesRegError(f"at= must set {name!r} to {kind}; got {value!r:.80}.")
        settings[name] = listed
    return settings


def _set(spec: Spec, frame: Any, values: Mapping[str, Any]) -> Any:
    """``frame`` with one value throughout each of some columns."""
    frame = frame.copy(deep=False)
    for name, value in values.items():
        spelt = spec.recipe.kinds.get(name) and isinstance(value, Real | np.bool_)
        frame[name] = table.label_of(value) if spelt else value
    return frame


def averages(
    posterior: Posterior,
    data: Any,
    by: Any,
    weights: Any,
    at: Any,
    parameter: str | None,
    seed: int,
) -> Answers:
    """See ``Fit.average``."""
    spec, recipe, seed = posterior.spec, posterior.spec.recipe, check_seed(seed)
    only = Question("mean", parameter).needs(spec)
    settings = _settings(spec, at, only)
    if settings and data is not None:  # The table need not have a column that is set.
        data = data if is_dask(data) else recipe.table(data, response=False)
        have = header(data) if is_dask(data) else data
        data = _set(spec, data, {k: v[0] for k, v in settings.items() if k not in have})
    people = population.of(spec, data, only, by, weights)
    count = prod(map(len, settings.values())) * len(people.parts) * max(len(spec.family.levels), 1)
    limits.check_table(len(posterior.flat), count, copies=3)
    if parameter is None:
        caution(posterior, "averages of")
    means, grouped = [], []
    for values in product(*settings.values()):
        changed = _set(spec, people.frame, dict(zip(settings, values, strict=True)))
        frame = recipe.select(changed, response=False, only=only) if settings else changed
        whole = Averager(posterior, people._replace(frame=frame), parameter, only, seed)
        means.append([part.mean() for part in whole.parts()])
        grouped.append(whole.rows.take(slice(0)))
    index = None
    if settings:
        taken = [] if people.groups is None else people.groups.names
        names = [f"at {name}" if name in taken else name for name in settings]
        index = pd.MultiIndex.from_product(list(settings.values()), names=names)
        index = index if len(settings) > 1 else index.get_level_values(0)
    elif people.groups is None:
        index = pd.Index(["all"], name="rows")
    new = population.new_levels(spec, grouped)
    return Answers.of(posterior, np.array(means), [index, people.groups], new)
