"""Which level of a factor has the best mean, and what choosing each is expected to lose."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, EstimateWarning, check_choice, check_flag, warn
from bayesreg.data.formulas.names import spelt
from bayesreg.data.labels import parts_of
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.posterior import monte_carlo
from bayesreg.posterior.effects import comparisons, estimand, margins
from bayesreg.posterior.intervals import Summariser
from bayesreg.posterior.prediction.tables import Question

# Averages that differ by less than this share of their size differ only by rounding.
_ROUNDING = 1e-13


def _choices(spec: Spec, name: Any, values: Any, parameter: str | None) -> list[Any]:
    """The values of a column to choose among: those given, or else all its levels."""
    recipe = spec.recipe
    only = Question("mean", parameter).needs(spec)
    readers = estimand.readers(spec, only, offsets=False)
    groups = [term for term in recipe.groups if only is None or term.parameter in only]
    columns = dict.fromkeys([*readers, *(column for term in groups for column in term.by)])
    check_choice("column to choose a level of,", name, columns)
    labelled = recipe.kinds[name]
    learned = recipe.values
    levels = None
    if factor := comparisons.factor_of(spec, readers.get(name, [])):
        levels = list(factor.levels or ())
    elif term := next((term for term in groups if name in term.by), None):
        at = term.by.index(name)
        own = (parts_of(level)[at] if len(term.by) > 1 else level for level in term.levels)
        levels = list(dict.fromkeys(own))
    elif labelled and learned:
        levels = list(learned.labels[name])
    if values is not None:
        values = comparisons.checked_values(name, values, levels, labelled)
    elif levels is not None:
        values = levels if labelled else [float(level) for level in levels]
    elif learned and name in learned.pairs:
        values = list(learned.pairs[name])
    else:
        raise BayesRegError(
            f"best() chooses among the levels of a factor, and {name!r} is a numeric column. List "
            f"the numbers to choose among in values=, or write C({spelt(name)}) in the formula. "
            f"For its slope, use effects({name!r})."
        )
    return [v if labelled or not v.is_integer() else int(v) for v in values]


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
    sign = 1.0 if check_flag("higher", higher) else -1.0
    choices = _choices(posterior.spec, name, values, parameter)
    answers = margins.averages(posterior, {name: choices}, parameter, **options)
    means = sign * answers.values.reshape(len(answers.values), len(choices), -1)
    if not np.isfinite(means).all():
        raise BayesRegError(
            f"The mean is not finite in every draw, so the levels of {name!r} cannot be ranked. "
            f"Pass groups=False for a typical group, or give the model firmer priors."
        )
    top = means.max(axis=1, keepdims=True)
    losses = top - means
    winners = losses <= _ROUNDING * np.abs(top)
    shares = (winners / winners.sum(axis=1, keepdims=True)).reshape(len(means), -1)
    losses = np.where(winners, 0.0, losses).reshape(len(means), -1)

    result = answers.table(summariser).drop(columns="sd")
    result["p_best"] = shares.mean(axis=0)
    result["expected_loss"] = losses.mean(axis=0)
    if medians := result.attrs.get("medians"):
        unstable = result.index.isin(medians).reshape(len(choices), -1).any(axis=0)
        result.loc[np.tile(unstable, len(choices)), "expected_loss"] = np.nan
        warn(
            "expected_loss is NaN where a mean has no stable expectation; p_best is as usual. For "
            "the loss in a typical group, pass groups=False.",
            EstimateWarning,
        )
    for column, draws in (("p_best", shares), ("expected_loss", losses)):
        errors = monte_carlo.of_means(draws, answers.shape)
        result.attrs[f"mcse_{column}"] = dict(zip(result.index, errors, strict=True))
    result.attrs["estimand"] += (
        f" Each row has {name} set to its level. The best level is that with the "
        f"{'highest' if higher else 'lowest'} average."
    )
    return result
