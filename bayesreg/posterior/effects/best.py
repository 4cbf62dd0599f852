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
from bayesreg.data.labels import parts_of
from bayesreg.inference.posterior import Posterior
from bayesreg.model.recipes.recipe import Only
from bayesreg.model.spec import Spec
from bayesreg.posterior import monte_carlo
from bayesreg.posterior.effects import (
    comparisons,
    estimand,
    marginal_effects,
    margins,
    population,
    ranked_groups,
)
from bayesreg.posterior.effects.query import Query
from bayesreg.posterior.intervals import Summariser
from bayesreg.posterior.prediction.tables import Question

# Averages that differ by less than this share of their size differ only by rounding.
_ROUNDING = 1e-13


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
    columns = ranked_groups.columns_of(spec, only)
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
    choices = margins.checked_settings(spec, {name: choices}, only)[name]
    groups = ranked_groups.Ranked(choices, [], {}, {})
    if of_groups:
        groups = ranked_groups.find(spec, name, choices, only, options["data"], by)
    choices, _, traits, _ = groups
    query = Query(posterior, parameter, {name: choices}, along=traits, **options)
    among, within = ranked_groups.competing(groups, query.people)
    if not among.any():
        raise BayesRegError(
            f"None of these levels of {name!r} lies in the rows' {listing(within)}, so there is "
            f"nothing to rank. Leave by= out, or pass other rows."
        )
    answers = margins.of_query(query, {name: choices})
    # A typical group is of no use where the groups themselves are ranked.
    remedy = (
        "groups=True for the fitted groups" if of_groups else "groups=False for a typical group"
    )
    if not np.isfinite(answers.values).all():
        raise BayesRegError(
            f"The mean is not finite in every draw, so the levels of {name!r} cannot be ranked. "
            f"Pass {remedy}, or give the model firmer priors."
        )
    means = sign * answers.values.reshape(len(answers.values), len(choices), -1)
    # A response with levels has a column for each of them in every subgroup.
    among = among.repeat(means.shape[2] // among.shape[1], axis=1)
    competing = among.ravel()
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
    if within:
        own += f" Each {name} competes only within its own {' and '.join(within)}."
    result.attrs["estimand"] += (
        f"{own} The best level is that with the {'highest' if higher else 'lowest'} average."
    )
    return result
