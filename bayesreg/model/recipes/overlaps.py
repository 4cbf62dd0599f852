"""Say what a formula drops, or counts twice."""

from __future__ import annotations

import itertools

import numpy as np

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data.formulas import formula as formulas
from bayesreg.data.formulas import syntax
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.formulas.names import spelt
from bayesreg.data.observation import Observation
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.model.terms.group import levels_of


def check_formula(formula: Formula) -> None:
    """Refuse or warn of terms that the formula's text repeats, loses or takes from the response."""
    for part in formula.auxiliary:
        if part.response.lookup and part.response.text in part.predictors:
            raise BayesRegError(
                f"The formula of {part.parameter} reads the response {part.response.text!r}, so "
                f"the model would be no distribution of it. Use the predictors of the mean."
            )
        check_formula(part)
    if formula.response.lookup and spelt(formula.response.text) in formula.offsets:
        raise BayesRegError(f"The response {formula.response.text!r} is also an offset; remove it.")
    for first, second in itertools.combinations(formula.specials, 2):
        if first.label == second.label:
            raise BayesRegError(
                f"{first} and {second} would both be named {first.label}. Remove one. For a trend "
                f"beside a cycle in one column, write the column as I(x) in one of them."
            )
    seen = set()
    for terms, by, _ in formula.groups:
        for term in terms:
            if (key := (frozenset(term), frozenset(by))) in seen:
                effect = ":".join(source.text for source in term) or "Intercept"
                raise BayesRegError(
                    f"The model would have two parameters named '{effect}|{':'.join(by)}', since "
                    f"two group terms hold it. Remove one; (x | g) has an intercept, and "
                    f"(0 + x | g) has none."
                )
            seen.add(key)
    if formula.losses:
        fitted = formulas.spell(formula)
        warn(
            f"Part of the formula is lost. {' '.join(formula.losses)} The model is "
            f"{fitted if len(fitted) < 200 else fitted[:197] + '...'}",
            DataWarning,
        )
    outcome = formula.columns(formula.response)
    if set(outcome) <= set(formula.parts[0].predictors):
        warn(
            f"The response is made of {listing(outcome)}, and the right side uses that too, so "
            f"the model predicts the response from itself. Remove it there unless you mean that.",
            DataWarning,
        )


def check_observation(formula: Formula, observation: Observation) -> None:
    """Refuse a column in two roles, and bounds whose scale is in doubt."""
    outcome = formula.columns(formula.response)
    if twice := [name for name in observation.censoring if name in (*outcome, *formula.predictors)]:
        raise BayesRegError(
            f"{twice[0]!r} says how the response is censored, so it is part of the outcome. "
            f"Remove it from the formula."
        )
    if not formula.response.lookup and (observation.upper or observation.truncated):
        raise BayesRegError(
            f"The response {formula.response.text!r} is a calculation, so upper= and truncated= "
            f"could be on its scale or on that of {listing(outcome)}. Make it a column, and give "
            f"them on that column's scale."
        )


def check_rows(formula: Formula, recipe: Recipe, evaluate: Evaluator) -> None:
    """Warn of a ratio that is read as nesting, and of intercepts or groupings that occur twice."""
    for part in formula.auxiliary:
        check_rows(part, recipe, evaluate)
    groups = [group for group in recipe.groups if group.parameter == formula.parameter]
    designs = (recipe.designs[formula.parameter], *(group.design for group in groups))
    numeric = {f.source: f for design in designs for f in design.factors if f.levels is None}
    for outer, inner, ratio in formula.ratios:
        # Nesting within an indicator is as sound as within a factor.
        if {*outer, *inner} <= set(numeric) and not all(
            np.isin(numeric[source].values(evaluate), (0, 1)).all() for source in outer
        ):
            warn(
                f"Outside a call, a / b nests b in a and gives the terms a + a:b, but "
                f"{listing(source.text for source in outer)} is no factor. For the ratio, write "
                f"{ratio}; for those terms, write them out.",
                DataWarning,
            )
    alone = {term[0] for term in formula.terms if len(term) == 1}
    fixed = {
        formula.columns(f.source): f.source.text
        for f in designs[0].factors
        if f.levels and f.source in alone
        if f.source.lookup or syntax.parse(f.source.text, formula.functions).plain_factor
    }
    for group in groups:
        if group.design.intercept and group.by in fixed:
            warn(
                f"Each level of {group.name!r} has an intercept twice: from the term "
                f"{fixed[group.by]}, and from its group term, whose sd the data then cannot "
                f"inform. Remove one; (0 + x | {spelt(group.name)}) varies only a slope.",
                DataWarning,
            )
    for first, second in itertools.combinations(groups, 2):
        shared = set(first.design.names) & set(second.design.names)
        if shared and len(first.levels) == len(second.levels):
            both = tuple(dict.fromkeys(first.by + second.by))
            if len(levels_of(both, evaluate.frame)[1]) == len(first.levels):
                warn(
                    f"{first.name!r} and {second.name!r} divide the rows into the same groups, so "
                    f"{listing(sorted(shared))} varies by them twice, and only the priors tell "
                    f"the two sds apart. Remove one of the group terms.",
                    DataWarning,
                )
