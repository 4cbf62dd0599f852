"""What a table calls its variables and its intervals, and what its coefficients estimate."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from typing import NamedTuple

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas import syntax
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.factors import Factor
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.posterior.effects.comparisons import factor_of
from bayesreg.posterior.prediction.predictor import mean_function

FAILED_CHECKS = "The fit did not pass all its checks; its diagnostics() say which."
_LOGS = {"log": "the log of {}", "logit": "the log odds of {}", "identity": "{}"}


def interval_heading(prob: float | None, interval: str | None) -> str:
    """The interval as a column's heading names it."""
    if prob is None:
        return "(interval)"
    return f"({100 * prob:g}% {'HDI' if interval == 'hdi' else 'interval'})"


def interval_note(centre: str, prob: float, interval: str) -> str:
    """The sentence that says what the estimates and their intervals are."""
    kind = "highest-density" if interval == "hdi" else "equal-tailed"
    return f"Estimates are posterior {centre}, with {100 * prob:g}% {kind} credible intervals."


def variable(source: Source, labels: Mapping[str, str]) -> str:
    """A column or an expression, with the labels of its columns in place of their names."""
    if source.text in labels or source.lookup:
        return labels.get(source.text, source.text)
    # A name that is followed by a bracket or an equals sign is a function or an option.
    tokens = r"""'[^']*'|"[^"]*"|`([^`]*)`|(?<![\w.])([^\W\d][\w.]*)(?![\w.]|\s*(?:\(|=[^=]))"""
    return re.sub(tokens, lambda found: labels.get(found[1] or found[2], found[0]), source.text)


def plain_source(spec: Spec, factor: Factor) -> Source:
    """The column whose own levels a factor has, as in ``C(g)``; or else the factor's expression."""
    if factor_of(spec, [factor]) is None:
        return factor.source
    return Source(spec.recipe.fitted.columns(factor.source)[0], True)


def outcome(spec: Spec, labels: Mapping[str, str]) -> str:
    """The response, with the value that counts as an event if it has one."""
    recipe = spec.recipe
    name = variable(recipe.response, labels)
    return f"{name} = {recipe.coding.event}" if recipe.coding else name


class Scale(NamedTuple):
    """The ``statistic`` that heads a column of coefficients, and the sentence on its meaning."""

    statistic: str
    meaning: str


def _subject(posterior: Posterior, y: str) -> str:
    """What the inverse link of the first formula gives, up to a factor under the log link."""
    spec = posterior.spec
    recipe = spec.recipe
    if spec.layout.cutpoints:
        return f"a higher level of {y}"
    if recipe.categories:
        return f"each level of {y} against {recipe.categories.levels[0]}"
    if recipe.coding:
        return y
    if "time_ratios" in spec.response.report_tables() and not recipe.auxiliary:
        hidden = ", before truncation" if recipe.observation.truncated else ""
        return f"the median of {y}{hidden}"
    mean = mean_function(spec, posterior.flat)
    if mean.sole_parameter(None) or (mean.is_proportional and not mean.auxiliary):
        trials = recipe.known and recipe.known.role == "trials"
        return f"an event in one trial of {y}" if trials else f"the mean of {y}"
    return f"mu, a parameter of the distribution of {y} that need not be its mean"


def _is_natural_log(spec: Spec) -> bool:
    """Whether the formula's left-hand side is the natural logarithm of something."""
    response = spec.recipe.response
    if response.lookup or "log" in spec.recipe.functions:
        return False
    node = syntax.parse(response.code, frozenset(spec.recipe.functions)).tree
    called = ast.unparse(node.func) if isinstance(node, ast.Call) and len(node.args) == 1 else ""
    return called.removeprefix("np.") == "log"


def _ratio(posterior: Posterior, y: str) -> tuple[str, str]:
    """The name of exp(coefficient), and what it is a ratio of; an error if it is no ratio."""
    spec = posterior.spec
    link = spec.link
    subject = _subject(posterior, y)
    if link == "logit":
        return "Odds ratio", f"the odds of {subject}"
    if link == "log":
        return spec.response.ratio_name if subject.startswith("the ") else "Ratio", subject
    if link == "cloglog" and not spec.layout.cutpoints:
        return "Hazard ratio", f"the cumulative hazard of {subject}"
    if link == "identity" and _is_natural_log(spec):
        return "Ratio", f"the exponential of {subject}"
    raise BayesRegError(
        f"exp=True needs a log or a logit link, or a response such as log(y). This "
        f"{spec.family.name} model of {spec.recipe.response.text} has the {link} link, so the "
        f"exponential of a coefficient is no ratio. Leave exp out, or pass a table from "
        f"effects(kind='ratio')."
    )


def scale(posterior: Posterior, labels: Mapping[str, str], exp: bool, unit: str) -> Scale:
    """What the coefficients of the first formula estimate; ``unit`` is the step of a number."""
    spec = posterior.spec
    y = outcome(spec, labels)
    if not spec.layout.additive:
        if exp:
            raise BayesRegError(
                "A nonlinear formula has no coefficients whose exponentials are ratios. Leave exp "
                "out, or pass a table from effects(kind='ratio')."
            )
        return Scale("Estimate", f"The estimates are of the parameters of {spec.recipe.formula}.")
    fixed = f"for {unit} of a number, or for a level against the reference, with the other terms"
    if exp:
        name, of = _ratio(posterior, y)
        return Scale(name, f"A ratio is the factor on {of}, {fixed} held fixed.")
    of = _LOGS.get(spec.link, f"the {spec.link} scale of {{}}").format(_subject(posterior, y))
    return Scale("Estimate", f"A coefficient is the change in {of}, {fixed} held fixed.")
