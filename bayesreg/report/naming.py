"""How a model and a fit are named in a report."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bayesreg import Fit, Model

_METHODS = {
    "nuts": "NUTS",
    "exact": "the exact method",
    "laplace": "the Laplace approximation",
    "vi": "variational inference",
}


def title(model: Model) -> str:
    """One line that names the model."""
    return str(model).partition("\n")[0]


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
