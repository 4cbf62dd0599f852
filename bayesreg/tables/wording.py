"""What a table says of its response and its intervals, and what its coefficients estimate."""

from __future__ import annotations

import ast
from typing import Literal, NamedTuple

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas import syntax
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.rows import MU
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Monotone
from bayesreg.posterior.prediction.predictor import mean_function
from bayesreg.tables.names import Names

FAILED_CHECKS = "The fit did not pass all its checks; its diagnostics() say which."
SEPARATED = "The priors set the size of some coefficients, because {}."
_LINKED = {
    "identity": "{}",
    "log": "the log of {}",
    "logit": "the log odds of {}",
    "probit": "the probit of {}",
    "cloglog": "the complementary log-log of {}",
}


def interval_heading(prob: float | None, interval: str | None) -> str:
    """The interval as a column's heading names it."""
    if prob is None:
        return "(interval)"
    return f"({100 * prob:g}% {'HDI' if interval == 'hdi' else 'interval'})"


def interval_note(centre: str, prob: float, interval: str, credible: bool = True) -> str:
    """The sentence that says what the estimates and their intervals are."""
    kind = "highest-density" if interval == "hdi" else "equal-tailed"
    intervals = "credible intervals" if credible else "intervals"
    return f"Estimates are posterior {centre}, with {100 * prob:g}% {kind} {intervals}."


def linked(link: str, subject: str) -> str:
    """The words for ``subject`` on the scale of a link."""
    return _LINKED.get(link, f"the {link} of {{}}").format(subject)


def outcome(spec: Spec, names: Names) -> str:
    """The response, with the value that counts as an event if it has one."""
    recipe = spec.recipe
    name = names.expression(recipe.response)
    return f"{name} = {recipe.coding.event}" if recipe.coding else name


class Scale(NamedTuple):
    """The ``statistic`` that heads a column of coefficients, and the sentence on its meaning."""

    statistic: str
    meaning: str


class _Subject(NamedTuple):
    """What a formula describes, in ``words``, and what kind of thing that is."""

    words: str
    kind: Literal["event", "average", "mu"]


def _subject(posterior: Posterior, y: str, average: str = "") -> _Subject:
    """What the inverse link of the first formula gives, up to a factor under the log link.

    ``average`` replaces the words for the mean of y.
    """
    spec = posterior.spec
    recipe = spec.recipe
    if spec.layout.cutpoints:
        return _Subject(f"a higher level of {y}", "event")
    if recipe.categories:
        return _Subject(f"each level of {y} against {recipe.categories.levels[0]}", "event")
    if recipe.coding:
        return _Subject(y, "event")
    if "time_ratios" in spec.response.report_tables() and not recipe.auxiliary:
        hidden = " before truncation" if recipe.observation.truncated else ""
        return _Subject(f"the median of {y}{hidden}", "average")
    mean = mean_function(spec, posterior.flat)
    if not (mean.sole_parameter(None) or (mean.is_proportional and not mean.auxiliary)):
        return _Subject(f"the parameter mu of {y} (which need not be its mean)", "mu")
    if recipe.known and recipe.known.role == "trials":
        return _Subject(f"an event in one trial of {y}", "event")
    hidden = " before censoring" if recipe.observation.censoring else ""
    return _Subject((average or f"the mean of {y}") + hidden, "average")


def _unlogged(spec: Spec, names: Names) -> str:
    """What the formula's left-hand side is the natural logarithm of; empty if it is not one."""
    response = spec.recipe.response
    if response.lookup or "log" in spec.recipe.functions:
        return ""
    node = syntax.parse(response.code, frozenset(spec.recipe.functions)).tree
    called = ast.unparse(node.func) if isinstance(node, ast.Call) and len(node.args) == 1 else ""
    if called.removeprefix("np.") != "log":
        return ""
    return names.expression(Source(response.text.partition("(")[2].rpartition(")")[0], False))


def _ratio(posterior: Posterior, names: Names, standardized: bool) -> tuple[str, str]:
    """The name of exp(coefficient), and what it is a ratio of; an error if it is no ratio."""
    spec = posterior.spec
    link = spec.link
    y = outcome(spec, names)
    subject, kind = _subject(posterior, y)
    of_mu = kind == "mu"
    if link == "logit":
        return "Odds ratio", f"the odds of {subject}"
    if link == "log":
        return "Ratio" if of_mu else spec.response.ratio_name, subject
    if link == "cloglog" and not spec.layout.cutpoints:
        return "Hazard ratio", f"the cumulative hazard of {subject}"
    if link == "identity" and (unlogged := _unlogged(spec, names)):
        if standardized and spec.response.standardized_noise():
            raise BayesRegError(
                f"standardized=True divides {spec.recipe.response.text} by its sd, so the "
                f"exponential of a coefficient is no ratio. Leave one of exp and standardized out. "
                f"For ratios per sd of a predictor x, write scale(x) in the formula."
            )
        if of_mu:
            return "Ratio", f"the exponential of {subject}"
        return "Ratio", _subject(posterior, y, f"the geometric mean of {unlogged}").words
    raise BayesRegError(
        f"exp=True needs a log or a logit link, or a response such as log(y). This "
        f"{spec.family.name} model of {spec.recipe.response.text} has the {link} link, so the "
        f"exponential of a coefficient is no ratio. Leave exp out, or pass a table from "
        f"effects(kind='ratio'). For a column that holds logarithms, such as log wages or log "
        f"risk ratios, put the log in the formula instead, as in log(wage) ~ x."
    )


def scale(posterior: Posterior, names: Names, exp: bool, standardized: bool) -> Scale:
    """What the coefficients of the first formula estimate."""
    spec = posterior.spec
    recipe = spec.recipe
    if not spec.layout.additive:
        if exp:
            raise BayesRegError(
                "A nonlinear formula has no coefficients whose exponentials are ratios. Leave exp "
                "out, or pass a table from effects(kind='ratio')."
            )
        return Scale("Estimate", f"The estimates are of the parameters of {recipe.formula}.")
    y = outcome(spec, names)
    if exp:
        name, of = _ratio(posterior, names, standardized)
    elif spec.layout.cutpoints and spec.link != "logit":
        name, of = "Estimate", f"the latent variable behind {y}"
    else:
        subject, kind = _subject(posterior, y)
        if kind == "event" and spec.link != "logit":
            subject = f"the probability of {subject}"
        name, of = "Estimate", linked(spec.link, subject)
    first = [term for term in recipe.terms if term.parameter == MU]
    if len(recipe.design.names) == recipe.design.intercept and not any(
        isinstance(term, Monotone) for term in first
    ):
        # With no slope there is no change to speak of, and no ratio.
        return Scale("Estimate", f"The model describes {of}.")
    unit = "standard deviation" if standardized else "unit"
    return Scale(
        name,
        f"{'A ratio is the factor on' if exp else 'A coefficient is the change in'} {of}, per "
        f"{unit} of a numeric term or for a level against the reference, with the other terms held "
        f"fixed.",
    )
