"""Which level of a factor has the best mean, and what choosing each is expected to lose."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import (
    BayesRegError,
    EstimateWarning,
    check_choice,
    check_flag,
    listing,
    warn,
)
from bayesreg.data.formulas.names import spelt
from bayesreg.data.labels import label_of, parts_of, positions
from bayesreg.data.table import labels_of
from bayesreg.inference.posterior import Posterior
from bayesreg.model.recipes.recipe import Only
from bayesreg.model.spec import Spec
from bayesreg.posterior import monte_carlo
from bayesreg.posterior.effects import comparisons, estimand, marginal_effects, margins, population
from bayesreg.posterior.intervals import Summariser
from bayesreg.posterior.prediction.tables import Question

# Averages that differ by less than this share of their size differ only by rounding.
_ROUNDING = 1e-13


def _columns(spec: Spec, only: Only) -> list[str]:
    """The predictors and grouping columns of the parameters ``only``, without their offsets."""
    groups = [term for term in spec.recipe.groups if only is None or term.parameter in only]
    labelling = (column for term in groups for column in term.by)
    return list(dict.fromkeys([*estimand.readers(spec, only, offsets=False), *labelling]))


def _choices(spec: Spec, name: str, values: Any, only: Only) -> list[Any]:
    """The values of a column to choose among: those given, or else all its levels."""
    recipe = spec.recipe
    labelled = recipe.kinds[name]
    learned = recipe.values
    levels = None
    if factor := comparisons.factor_of(spec, estimand.readers(spec, only).get(name, [])):
        levels = list(factor.levels or ())
    elif term := next((term for term in recipe.groups if name in term.by), None):
        at = term.by.index(name)
        own = (parts_of(level)[at] if len(term.by) > 1 else level for level in term.levels)
        levels = list(dict.fromkeys(own))
    elif labelled and learned:
        levels = list(learned.labels[name])
    if values is not None:
        values = comparisons.checked_values(name, values, levels, labelled)
    elif levels is not None:
        values = comparisons.values_of(levels, labelled)
    elif learned and name in learned.pairs:
        values = list(learned.pairs[name])
    else:
        raise BayesRegError(
            f"best() chooses among the levels of a factor, and {name!r} is a numeric column. List "
            f"the numbers to choose among in values=, or write C({spelt(name)}) in the formula. "
            f"For its slope, use effects({name!r})."
        )
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]


def _traits(
    spec: Spec, name: str, choices: list[Any], only: Only, data: Any, by: list[str]
) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    """Each group's value of the columns that have one value in every group of ``name``.

    To choose a class is to choose its school, and to choose a variant of a page is to choose its
    colour. Averaging over those would rank the groups on what they leave unexplained. Returns the
    model's columns of that kind, and those among ``by``.
    """
    others = [column for column in _columns(spec, only) if column != name]
    if not (others or by):
        return {}, {}
    unknown = BayesRegError(
        f"This fit was saved without its rows, which show what else differs between the levels of "
        f"{name!r}. Pass the training rows as data=."
    )
    if spec.rows is None and data is None:
        raise unknown
    sample = spec.open(data if spec.rows is None else None, response=False, only=only).sample()
    groups = sample.frame[name]
    codes, labels = labels_of(groups)
    at = positions([label_of(value) for value in choices], tuple(labels))
    if (at < 0).any():
        raise unknown
    first = np.unique(codes, return_index=True)[1][at]
    found = {}
    for column in [*others, *by]:
        own = sample.frame.get(column, sample.table.get(column))
        if isinstance(own, pd.Series) and estimand.determines([groups], own):
            found[column] = own.iloc[first].tolist()
    traits = {column: found[column] for column in others if column in found}
    grouping = {column for term in spec.recipe.groups for column in term.by}
    if len(labels) == len(groups) and (adjusted := [c for c in traits if c not in grouping]):
        warn(
            f"Each {name!r} has one row, and the ranking is adjusted for {listing(adjusted)}, as "
            f"if all were alike in that. To rank them with their own values, compare the columns "
            f"of average_draws(by={name!r}).",
            EstimateWarning,
        )
        traits = {column: own for column, own in traits.items() if column in grouping}
    return traits, {column: found[column] for column in by if column in found}


def _competing(index: pd.Index, homes: dict[str, list[Any]]) -> np.ndarray:
    """A mask of the rows of a table whose level lies in their subgroup.

    ``homes`` has each level's value of some columns of ``by``. With by="school", the classes of
    other schools do not take part.
    """
    found = np.ones(len(index), dtype=bool)
    for column, own in homes.items():
        labels = tuple(map(label_of, own))
        home = positions(labels, labels).repeat(len(index) // len(labels))
        found &= home == positions([*map(label_of, index.get_level_values(column))], labels)
    return found


def table(
    posterior: Posterior,
    name: Any,
    summariser: Summariser,
    *,
    higher: Any,
    values: Any,
    parameter: str | None,
    **options: Any,
) -> pd.DataFrame:
    """Compute ``Fit.best``; the other ``options`` are those of `Query`.

    With m_k the adjusted mean at level k, p_best is P(m_k = max m), and the expected loss is
    E[max m - m_k]. Levels that tie in a draw share it.
    """
    spec = posterior.spec
    sign = 1.0 if check_flag("higher", higher) else -1.0
    only = Question("mean", parameter).needs(spec)
    columns = _columns(spec, only)
    if not (isinstance(name, str) and name in columns) or parameter in spec.layout.scalars:
        marginal_effects.check_reach(spec, name, parameter, "best")
    check_choice("column to choose a level of,", name, columns)
    choices = _choices(spec, name, values, only)
    of_groups = name not in estimand.readers(spec, only)
    if of_groups and not estimand.choice(options["groups"], None):
        raise BayesRegError(
            f"groups=False sets the effects of {name!r} to zero, which leaves nothing to choose "
            f"between. Leave groups= out."
        )
    by = [c for c in population.as_list(options["by"]) if isinstance(c, str) and c != name]
    traits, homes = (
        _traits(spec, name, choices, only, options["data"], by) if of_groups else ({}, {})
    )
    answers = margins.averages(posterior, {name: choices}, parameter, along=traits, **options)
    # A typical group is of no use where the groups themselves are ranked.
    remedy = (
        "groups=True for the fitted groups" if of_groups else "groups=False for a typical group"
    )
    if not np.isfinite(answers.values).all():
        raise BayesRegError(
            f"The mean is not finite in every draw, so the levels of {name!r} cannot be ranked. "
            f"Pass {remedy}, or give the model firmer priors."
        )
    competing = _competing(answers.index, homes)
    if not competing.any():
        raise BayesRegError(
            f"None of these levels of {name!r} lies in the rows' {listing(homes)}, so there is "
            f"nothing to rank. Leave by= out, or pass other rows."
        )
    means = sign * answers.values.reshape(len(answers.values), len(choices), -1)
    among = competing.reshape(len(choices), -1)
    top = means.max(axis=1, keepdims=True, where=among, initial=means.min())
    losses = top - means
    winners = among & (losses <= _ROUNDING * np.abs(top))
    shares = winners / np.maximum(winners.sum(axis=1, keepdims=True), 1)
    shares = shares.reshape(len(means), -1)[:, competing]
    losses = np.where(winners, 0.0, losses).reshape(len(means), -1)[:, competing]

    shown = answers._replace(values=answers.values[:, competing], index=answers.index[competing])
    result = shown.table(summariser).drop(columns="sd")
    result["p_best"] = shares.mean(axis=0)
    result["expected_loss"] = losses.mean(axis=0)
    if medians := result.attrs.get("medians"):
        unstable = answers.index.isin(medians).reshape(len(choices), -1).any(axis=0)
        result.loc[np.tile(unstable, len(choices))[competing], "expected_loss"] = np.nan
        warn(
            f"expected_loss is NaN where a mean has no stable expectation; p_best is as usual. "
            f"To get a loss, pass {remedy}.",
            EstimateWarning,
        )
    for column, draws in (("p_best", shares), ("expected_loss", losses)):
        errors = monte_carlo.of_means(draws, answers.shape)
        result.attrs[f"mcse_{column}"] = dict(zip(result.index, errors, strict=True))
    own = f" Each {name} keeps its own {', '.join(traits)}." if traits else ""
    result.attrs["estimand"] += (
        f"{own} The best level is that with the {'highest' if higher else 'lowest'} average."
    )
    return result
