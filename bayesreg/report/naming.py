"""How a model and a fit are named in a report."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING

from bayesreg.report.prose import Code, Prose

if TYPE_CHECKING:
    from bayesreg import Fit, Model

_METHODS = {
    "nuts": "NUTS",
    "exact": "the exact method",
    "laplace": "the Laplace approximation",
    "vi": "variational inference",
}


def title(model: Model) -> Prose:
    """One line that names the kind of model, and gives its formula."""
    kind, colon, formula = str(model).partition("\n")[0].partition(" regression: ")
    return Prose(kind + colon, Code(formula))


def users_words(model: Model) -> set[str]:
    """The user's own text that a message may name without quotes: columns, terms and levels."""
    recipe = model._spec.recipe
    factors = [factor for term in recipe.terms for factor in term.factors]
    levels = [model.levels, *(f.levels for f in factors), *(g.levels for g in recipe.groups)]
    return {*map(str, chain(model.columns, model.parameters, *filter(None, levels)))}


def method(fit: Fit) -> str:
    """The fit's method as it reads in a sentence, such as "the Laplace approximation"."""
    return _METHODS.get(fit.method, fit.method)


def draws(fit: Fit) -> int:
    """The number of posterior draws, over all chains."""
    return int(fit.options["draws"] * fit.options["chains"])


def origin(fit: Fit) -> str:
    """One line that says how many rows were fitted, by which method and with how many draws."""
    count = fit.model.n_rows
    rows = "" if count is None else f" to {count:,} row{'s' if count != 1 else ''}"
    saved = " The fit was saved without its rows." if count is None else ""
    saved += " It is a survey, and the spread is design-based." if fit.model.design_based else ""
    return f"Fitted{rows} by {method(fit)}, with {draws(fit):,} draws.{saved}"
