"""A model in words: its equation, rows, event class, baselines and priors as really used."""

from __future__ import annotations

import re

from bayesreg.base.errors import printable
from bayesreg.data.rows import MU
from bayesreg.model import surveys
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.model.spec import Spec

_MOST_PRIORS = 40


def _equation(recipe: Recipe, parameter: str, symbol: str, link: str) -> str:
    """One predictor's equation in words, such as ``log(mu) = Intercept + x``."""
    terms = [
        text for term in recipe.terms if term.parameter == parameter for text in term.describe()
    ]
    terms = terms if len(terms) <= 20 else [*terms[:10], "...", *terms[-6:]]
    return f"{symbol if link == 'identity' else f'{link}({symbol})'} = {' + '.join(terms) or 0}"


def facts(spec: Spec) -> list[tuple[str, str]]:
    """(label, text) lines about the model, apart from its priors."""
    recipe = spec.recipe
    family = spec.family
    moments = spec.source.moments
    n = spec.scales.n if moments is None else moments.n
    used = f"{n:,.0f}" if moments is None else f"{moments.rows:,}"
    repeated = recipe.weights and not recipe.survey_weights
    used += f", standing for {n:,.0f} by their weights" if repeated and moments else ""
    used += f" ({spec.source.dropped:,} dropped)" if spec.source.dropped else ""
    symbol, link = spec.response.equation_symbol()
    lines = [
        ("equation", f"{recipe.response.text} ~ {family.equation}"),
        ("", _equation(recipe, MU, symbol, link if spec.link == family.link else spec.link)),
        *(("", _equation(recipe, p, p, spec.layout.links[p])) for p in recipe.auxiliary),
        ("rows", used),
        *surveys.describe(spec),
    ]
    if known := recipe.known:
        source = "an array" if known.from_array else f"the column {known.column}"
        lines.append((f"known {known.role}", source if known.column else f"{known.constant:g}"))
    lines += recipe.observation.describe(spec.rows)
    lines += spec.response.coding_lines(recipe.response.text, recipe.coding)
    coded = (
        f for design in recipe.designs.values() for f in design.factors if f.baseline is not None
    )
    lines += dict.fromkeys(("baseline", f"{f.source.text} = {f.baseline}") for f in coded)
    sizes = {group.name: len(group.levels) for group in recipe.groups}
    lines += [("groups", f"{name}: {size:,} levels") for name, size in sizes.items()]
    return [(label, printable(text)) for label, text in lines]


def priors(spec: Spec) -> list[tuple[str, str]]:
    """(parameter, prior) lines, in the order of the tables."""
    position = {label: k for k, label in enumerate(spec.layout.labels)}
    lines = [
        (position.get(label, int(block.indices[0])), label, text)
        for block in spec.blocks
        for label, text in block.describe()
    ]
    return [(label, text) for _, label, text in sorted(lines, key=lambda line: line[0])]


def card(spec: Spec) -> list[tuple[str, str]]:
    """All (label, text) lines of a model's printout: its facts, and then its priors."""
    lines = priors(spec)
    width = min(max(len(label) for label, _ in lines), 30)
    shown = [f"{label:<{width}} ~ {text}" for label, text in lines]
    if len(shown) > _MOST_PRIORS:
        hidden = len(shown) - _MOST_PRIORS
        shown[_MOST_PRIORS - 10 : -10] = [f"... {hidden:,} more, in model.priors"]
    return facts(spec) + [("" if k else "priors", text) for k, text in enumerate(shown)]


def title(spec: Spec) -> str:
    """One line that names the model."""
    family = spec.family
    formula = printable(re.sub(r"\s*[\t\r\n]\s*", " ", spec.recipe.formula))
    formula = formula if len(formula) < 200 else formula[:197] + "..."
    kind = family.regression if spec.layout.additive else f"nonlinear {family.name}"
    return f"Bayesian {kind} regression: {formula}"
