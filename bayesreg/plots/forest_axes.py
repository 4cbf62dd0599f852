"""Which parameters a forest plot shows by default, and which of them can share an axis."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bayesreg.data.rows import MU
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Fixed, Monotone, Term

# A row's term, and then the parts of its name.
type Key = tuple[str, ...]

# A term is lost at zero if it stays within the first share of the largest term's reach. That is put
# down to its units, and not to a small effect, if its intervals are also narrower by the second.
_LOST_REACH = 1 / 12
_LOST_WIDTH = 1 / 8
# Fewer lost rows can be read from their numbers, which spares a small plot a second axis.
_FEWEST_TO_SPLIT = 3
_MOST_AXES = 5


class Place(NamedTuple):
    """A parameter's ``term``, and the ``formula`` on whose scale it is, such as mu or sigma.

    One that is ``apart`` shares no axis with that formula's slopes.
    """

    term: str
    formula: str
    apart: str = ""


def _place(term: Term, name: str) -> Place:
    """The place of a term's slopes. Those of a categorical response's levels stand together."""
    if term.category is None:
        return Place(name, term.parameter)
    return Place(name.removeprefix(term.prefix), MU)


def slopes(spec: Spec) -> dict[int, Place]:
    """The slopes of every formula, by their positions in a draw.

    They include the total change of a monotone term. A nonlinear curve's intercepts are its
    parameters, so those are included too, and stand apart.
    """
    layout = spec.layout
    found: dict[int, Place] = {}
    for fixed in spec.recipe.terms_of(Fixed).values():
        positions = layout.coefficients(fixed.parameter)
        for name, columns in fixed.design.terms.items():
            intercept = fixed.design.intercept and columns == [0]
            if not intercept or fixed.parameter in layout.inner:
                place = _place(fixed, name)._replace(apart=name if intercept else "")
                found |= dict.fromkeys(positions[columns].tolist(), place)
    for monotone in spec.recipe.terms_of(Monotone).values():
        found[layout.labels.index(monotone.label)] = _place(monotone, monotone.label)
    return found


def intercepts_and_scales(spec: Spec) -> dict[int, Place]:
    """The parameters to show for a model without slopes; only those of one kind share an axis."""
    overall = set(spec.layout.overall.tolist())
    return {
        int(index): Place(v.name, "", v.role if v.role in ("sd", "cor") else v.name)
        for v in spec.layout.variables
        for index in v.indices
        if index in overall
    }


def lost_at_zero(ends: Mapping[Key, np.ndarray]) -> list[Key]:
    """The rows that their units would leave as dots at zero, on one axis with the others.

    ``ends`` has each row's (mean, lower, upper) in every fit. A term's rows are judged together.
    """
    reach: dict[str, float] = {}
    width: dict[str, float] = {}
    for (term, *_), own in ends.items():
        reach[term] = max(reach.get(term, 0), np.abs(own).max())
        width[term] = max(width.get(term, 0), (own[:, 2] - own[:, 1]).max())
    widest = max(width.values())
    farthest = max(reach.values())
    return [
        key
        for key in ends
        if reach[key[0]] < _LOST_REACH * farthest and width[key[0]] < _LOST_WIDTH * widest
    ]


def by_units(ends: Mapping[Key, np.ndarray]) -> list[list[Key]]:
    """Share out rows among up to five axes, so that those lost on one get the next."""
    axes = [list(ends)]
    while len(axes) < _MOST_AXES:
        lost = lost_at_zero({key: ends[key] for key in axes[-1]})
        if not lost or (len(axes) == 1 and len(lost) < _FEWEST_TO_SPLIT):
            break
        axes[-1:] = [[key for key in axes[-1] if key not in lost], lost]
    return axes
