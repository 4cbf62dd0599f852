"""The facts about a fit that stand at the foot of its column."""

from __future__ import annotations

import math
from collections.abc import Iterator

from bayesreg.data.rows import LEAST, MOST, MU
from bayesreg.inference.posterior import Posterior
from bayesreg.model import identifiability, surveys
from bayesreg.model.recipes.recipe import PerRow
from bayesreg.model.terms import Offset
from bayesreg.tables import wording
from bayesreg.tables.cells import Cell, count
from bayesreg.tables.names import Names
from bayesreg.tables.sheet import FACTS, Entry

_METHODS = {"nuts": "NUTS", "laplace": "Laplace", "vi": "variational"}
# How the words in the names of the families are spelt in print.
_FAMILIES = {
    "bernoulli": "Bernoulli",
    "betabinomial": "beta-binomial",
    "gaussian": "Gaussian",
    "negativebinomial": "negative binomial",
    "poisson": "Poisson",
    "studentt": "Student t",
    "weibull": "Weibull",
    "zeroinflated": "zero-inflated",
}


def _per_row(values: PerRow, names: Names) -> str:
    """The column that holds a value for each row, or the one number."""
    if values.from_array:
        return "by row"
    return names.of(values.column) if values.column else f"{values.constant:g}"


def _sizes(posterior: Posterior) -> Iterator[tuple[str, Cell]]:
    """The numbers of observations, and of those that were dropped, censored or events."""
    spec = posterior.spec
    recipe = spec.recipe
    rows = spec.rows
    repeated = recipe.weights and not recipe.survey_weights
    # A survey's weights average 1, so they too add up to the number of its rows.
    yield "Observations", count(spec.scales.n if spec.source.moments is None else spec.moments.n)
    if spec.source.dropped:
        yield "Rows left out", count(spec.source.dropped)
    if rows is None:
        return
    counts = rows.counts if repeated else 1.0 * (rows.counts > 0)
    if "trials" in rows.known:
        yield "Trials", count(counts @ rows.trials)
    if recipe.observation.censoring:
        yield "Censored", count(counts @ (rows.known[LEAST] < rows.known[MOST]))
    elif recipe.coding or "trials" in rows.known:
        yield "Events", count(counts @ rows.response)


def _facts(posterior: Posterior, names: Names) -> Iterator[tuple[str, Cell]]:
    """Each fact, under its label."""
    spec = posterior.spec
    recipe = spec.recipe
    yield "Response", wording.outcome(spec, names)
    link = "" if spec.link == "identity" else f", {spec.link} link"
    words = (_FAMILIES.get(word, word) for word in spec.family.name.split("_"))
    yield "Family", " ".join(words) + link
    for term in recipe.terms_of(Offset).values():
        owner = "" if term.parameter == MU or term.category else f" of {names.of(term.parameter)}"
        yield f"Offset{owner}", " + ".join(names.expression(each.source) for each in term.factors)
    if (known := recipe.known) and known.role == "sigma":
        yield f"Known {spec.response.noise_in_words()}", _per_row(known, names)
    if recipe.observation.truncated:
        bounds = {"below": recipe.observation.low, "above": recipe.observation.high}
        sides = (
            f"{side} {names.of(bound) if isinstance(bound, str) else format(bound, 'g')}"
            for side, bound in bounds.items()
            if isinstance(bound, str) or math.isfinite(bound)
        )
        yield "Truncated", " and ".join(sides)
    if (weights := recipe.weights) and not weights.sampling:
        # The observations are their sum, and not the number of rows.
        yield "Frequency weights", _per_row(weights, names)
    yield from _sizes(posterior)
    for group in recipe.groups:
        yield f"Levels of {names.joined([*map(names.of, group.by)])}", count(len(group.levels))
    yield "Method", _METHODS.get(posterior.method, posterior.method)


def entries(posterior: Posterior, names: Names) -> list[Entry]:
    """The rows at the foot of a fit's column."""
    # Several terms may have the same groups, or the same offset.
    return [Entry(FACTS, "", *fact) for fact in dict.fromkeys(_facts(posterior, names))]


def notes(posterior: Posterior) -> list[str]:
    """What a reader must know of a survey's design, of separation, or of a check that failed."""
    spec = posterior.spec
    found = [f"The survey has {text}." for _, text in surveys.describe(spec)]
    if spec.rows is not None and (reason := identifiability.separation(spec)):
        found.append(wording.SEPARATED.format(reason))
    return found if posterior.diagnostics.ok else [*found, wording.FAILED_CHECKS]
