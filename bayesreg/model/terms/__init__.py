"""The kinds of term. A new one is a module here and a line in ``REGISTRY``."""

from __future__ import annotations

from bayesreg.model.terms.base import Term
from bayesreg.model.terms.fixed import Fixed
from bayesreg.model.terms.group import Group
from bayesreg.model.terms.offset import Offset

# The first three have a syntax of their own. A formula calls any other by its key, as key(x).
REGISTRY: dict[str, type[Term]] = {
    "fixed": Fixed,
    "offset": Offset,
    "group": Group,
}


def calls() -> tuple[str, ...]:
    """The names that make a term when a formula calls them."""
    return tuple(REGISTRY)[3:]
