"""The kinds of term. A new one is a module here and a line in ``REGISTRY``."""

from __future__ import annotations

from bayesreg.model.terms.base import Term
from bayesreg.model.terms.call import Call
from bayesreg.model.terms.fixed import Fixed
from bayesreg.model.terms.group import Group
from bayesreg.model.terms.monotone import Monotone
from bayesreg.model.terms.nonlinear import Nonlinear
from bayesreg.model.terms.offset import Offset
from bayesreg.model.terms.smooth import Smooth

REGISTRY: list[type[Term]] = [
    Fixed,
    Nonlinear,
    Offset,
    Group,
    Smooth,
    Monotone,
]


def calls() -> dict[str, type[Call]]:
    """The kinds that a formula calls by name."""
    return {kind.name: kind for kind in REGISTRY if issubclass(kind, Call)}
