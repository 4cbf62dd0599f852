"""The facts about a fit that stand at the foot of its column."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from bayesreg.data.rows import LEAST, MOST, MU
from bayesreg.inference.posterior import Posterior
from bayesreg.model import surveys
from bayesreg.model.terms import Offset
from bayesreg.tables import wording
from bayesreg.tables.cells import Cell, count
from bayesreg.tables.sheet import FACTS, Entry, Heading

_METHODS = {"nuts": "NUTS", "laplace": "Laplace", "vi": "variational"}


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


def _facts(posterior: Posterior, labels: Mapping[str, str]) -> Iterator[tuple[str, Cell]]:
    """Each fact, under its label."""
    spec = posterior.spec
    recipe = spec.recipe
    yield "Response", wording.outcome(spec, labels)
    link = "" if spec.link == "identity" else f", {spec.link} link"
    yield "Family", spec.family.name.replace("_", " ") + link
    for term in recipe.terms_of(Offset).values():
        owner = "" if term.parameter == MU or term.category else f" of {term.parameter}"
        yield f"Offset{owner}", " + ".join(term.texts)
    if recipe.known and recipe.known.role == "sigma":
        column = recipe.known.column
        yield "Known sd", labels.get(column, column) if column else f"{recipe.known.constant:g}"
    for label, text in recipe.observation.describe(None):
        if label == "truncated":
            yield "Truncated", text
    yield from _sizes(posterior)
    for group in recipe.groups:
        name = " and ".join(labels.get(column, column) for column in group.by)
        yield f"Levels of {name}", count(len(group.levels))
    yield "Method", _METHODS.get(posterior.method, posterior.method)


def entries(posterior: Posterior, labels: Mapping[str, str]) -> list[Entry]:
    """The rows at the foot of a fit's column."""
    return [Entry(FACTS, Heading("facts"), *fact) for fact in _facts(posterior, labels)]


def notes(posterior: Posterior) -> list[str]:
    """What a reader must know of a survey's design, or of a check that failed."""
    found = [f"The survey has {text}." for _, text in surveys.describe(posterior.spec)]
    return found if posterior.diagnostics.ok else [*found, wording.FAILED_CHECKS]
