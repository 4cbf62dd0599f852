"""Derivatives of a family's log density: exact if its code can be traced, and numerical if not."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesreg.data.rows import HIGH, LEAST, LOW, MOST
from bayesreg.model.families import autodiff, differences, links
from bayesreg.model.families.autodiff import Paths
from bayesreg.model.families.core import ETA, CoreFamily, Values
from bayesreg.model.families.tracing import Node

# First derivatives in (eta, *parameters), and the second ones as a lower triangle.
type Derivatives = tuple[list[Any], list[list[Any]]]
# A family that has one formula for its log density, and a mask of the rows that it serves.
type Case = tuple[Any, Any]
# Auxiliary parameters, each with the link on whose scale it is given.
type Links = tuple[tuple[str, str], ...]


def unlinked(values: Values, scales: Links) -> dict[str, Any]:
    """The parameter ``values``, with some mapped back from their link's scale to their own.

    ``scales`` holds a (name, link) pair for each of those.
    """
    parts = (links.parameter(name, link, values[name]) for name, link in scales)
    return {**values, **{name: value for part in parts for name, value in part.items()}}


class _LinkedLogDensity(NamedTuple):
    """A family's log density, as a function of some parameters on the ``scales`` of their links."""

    family: CoreFamily
    scales: Links

    def __call__(self, y: Any, values: Values) -> Any:
        """The log density of y, after the inverse link of each parameter given on a link scale."""
        return self.family.logpdf(y, unlinked(values, self.scales))


@lru_cache(maxsize=256)
def traceable(family: Differentiable) -> bool:
    """Whether the family's log density can be differentiated automatically and compiled.

    It is tried on a few made-up rows: a zero, an exact value, and each kind of censored one.
    """
    y, least, most = np.array(
        [[0, 1, 0.5, 0.5, 0.5], [0, 1, 0.5, -np.inf, 0.2], [0, 1, np.inf, 0.5, 0.5]]
    )
    variable = Node()
    ones = np.ones_like(y)
    known = {
        LEAST: least,
        MOST: most,
        LOW: 0.1 * ones,
        HIGH: 0.9 * ones,
        str(family.known): 2 * ones,
    }
    values = known | dict.fromkeys((ETA, *family.parameters), variable)
    try:
        with np.errstate(all="ignore"):
            for case, _ in family.cases(y, known):
                autodiff.differentiate(case.logpdf(y, values), variable)
    except Exception:  # Code that expects arrays may raise anything.
        return False
    return True


def exact_partials(
    family: CoreFamily, y: Any, values: Values, wanted: Paths, scales: Links
) -> list[Any]:
    """Partial derivatives of the log density, by automatic differentiation."""
    inputs = [np.asarray(value, dtype=float) for value in (y, *values.values())]
    return autodiff.partials(_LinkedLogDensity(family, scales), tuple(values), wanted, inputs)


def _numerical_partials(
    family: CoreFamily, y: Any, values: Values, wanted: Paths, scales: Links
) -> list[Any]:
    """Partial derivatives of the log density, by central differences within its range."""
    predictors = dict(scales) | {ETA: family.link}
    values = dict(values)
    room = {}
    for name in dict.fromkeys(name for path in wanted for name in path):
        # `links.log_odds` would read this copy of the parameter, which is not moved.
        values.pop(f"link({name})", None)
        link = predictors.get(name) or family.free[name].scale
        value = values[name]
        if link == "identity":
            room[name] = np.inf
        elif name in predictors:
            room[name] = 1.0
        else:
            room[name] = np.abs(links.slopes(link, value)[0])
    return differences.partials(_LinkedLogDensity(family, scales), y, values, wanted, room)


class Differentiable(CoreFamily):
    """Derivatives of `logpdf`. A family need write none of them."""

    def cases(self, y: Any, values: Values) -> list[Case]:
        """(family, row mask) pairs, one for each formula of the density; here, one for all rows."""
        return [(self, np.True_)]

    def linked_partials(
        self, y: Any, values: Values, wanted: Paths, scales: Links = ()
    ) -> list[Any]:
        """The ``wanted`` partial derivatives of `logpdf`, each in any shape that broadcasts.

        The parameters that ``scales`` lists are given, and differentiated, on their link's scale.
        """
        method = exact_partials if traceable(self) else _numerical_partials
        return method(self, y, values, wanted, scales)

    def partials(self, y: Any, values: Values, wanted: Sequence[Sequence[str]]) -> list[Any]:
        """Derivatives of `logpdf` of any order: ``(ETA, ETA, ETA)`` asks for the third in eta."""
        results = self.linked_partials(y, values, tuple(map(tuple, wanted)))
        shape = np.broadcast(y, values[ETA], *(values[name] for name in self.parameters)).shape
        return [r if np.shape(r) == shape else np.full(shape, r, float) for r in results]

    def derivatives(self, y: Any, values: Values) -> Derivatives:
        """The gradient of `logpdf` in (eta, *parameters), and the lower triangle of its Hessian."""
        names = (ETA, *self.parameters)
        pairs = [(name, other) for k, name in enumerate(names) for other in names[: k + 1]]
        results = iter(self.partials(y, values, [*zip(names), *pairs]))
        first = [next(results) for _ in names]
        return first, [[next(results) for _ in range(k + 1)] for k in range(len(names))]

    def score(self, y: Any, values: Values) -> np.ndarray:
        """The derivative of `logpdf` in eta."""
        return self.partials(y, values, [(ETA,)])[0]

    def information(self, values: Values) -> np.ndarray | None:
        """The Fisher information about eta in each row; None if it has no closed form."""
        if (moments := self.moments(values)) is None:
            return None
        # If the score is linear in y, the curvature at the mean is the mean curvature.
        curvature = np.nan_to_num(-self.partials(moments[0], values, [(ETA, ETA)])[0])
        score = self.score(moments[0] + np.sqrt(moments[1]), values)
        linear = np.median(np.abs(score**2 - curvature) - 1e-3 * curvature) <= 1e-12
        return curvature if linear else None
