"""Averages over the draws of a smooth function of a row's predictors, from a few of its values.

Each predictor is standardised, to t. Values on a Gauss-Hermite grid give the function's series in
Hermite polynomials of t. Its terms up to some degree are averaged exactly, by the draws' own
moments, and the size of the next two degrees bounds the error.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache, cached_property, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import hermite_e
from scipy.sparse import linalg

from bayesreg.accelerate.taylor.polynomial import Path, Polynomial, paths
from bayesreg.accelerate.taylor.whitening_basis import WhiteningBasis
from bayesreg.data.rows import MU, Rows
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA


class Rule(NamedTuple):
    """A Gauss-Hermite grid, with the matrices that turn values on it into a series.

    ``nodes`` are parameters by points. ``values @ powers`` are the coefficients of 1 and of the
    monomials ``paths``; ``values @ rest`` are the higher terms, each with a root mean square of 1.
    """

    nodes: np.ndarray
    paths: list[Path]
    powers: np.ndarray
    rest: np.ndarray


@cache
def rule(count: int, degree: int) -> Rule:
    """A Gauss-Hermite grid in ``count`` dimensions, with maps from its values to a polynomial.

    Terms up to ``degree`` are kept, and the higher ones serve to bound the error.
    """
    size = degree + 3
    nodes, weights = hermite_e.hermegauss(size)
    factorials = np.array([math.factorial(n) for n in range(size)], dtype=float)
    basis = hermite_e.hermevander(nodes, size - 1)
    single = basis * (weights / weights.sum())[:, None] / factorials
    monomials = np.array([np.pad(hermite_e.herme2poly(e), (0, size))[:size] for e in np.eye(size)])
    series = reduce(np.kron, [single] * count)
    orders = np.array([*product(range(size), repeat=count)])
    low = orders.sum(axis=1) <= degree
    own = paths(count, degree)
    powers = series[:, low] @ reduce(np.kron, [monomials] * count)[low]
    places = [0, *(sum(size ** (count - 1 - k) for k in path) for path in own)]
    rest = series[:, ~low] * np.sqrt(factorials[orders[~low]].prod(axis=1))
    return Rule(nodes[orders].T, own, powers[:, places], rest)


class Cubature:
    """The draws of some parameters, as standardised coordinates ``z`` and their moments."""

    def __init__(self, axes: WhiteningBasis, draws: np.ndarray) -> None:
        """Whiten the posterior ``draws`` in the basis ``axes``, and keep a float32 copy."""
        self.axes = axes
        self.z = axes.whiten(draws)
        self.singles = np.ascontiguousarray(self.z.T, dtype=np.float32)

    @cached_property
    def moments(self) -> Polynomial:
        """The draws' moments up to the third."""
        parts = self.axes.parts
        count = len(self.z)
        moments = Polynomial.constant(self.z.shape[1])
        each = np.full(count, 1 / count)
        units = [np.ascontiguousarray(self.z[:, part].T) for part in parts]
        moments.add(parts, units, dict.fromkeys(paths(len(parts), 3), each))
        return moments.symmetric()

    @cached_property
    def inflation(self) -> float:
        """A bound on the mean of a scaled higher term: 1, or more if some direction has a high
        kurtosis. The kurtosis less 3 is a quadratic form in the direction's outer product.
        """  # noqa: D205
        z = self.singles
        size = len(self.singles)
        second = (z @ z.T / z.shape[1]).astype(float)

        def excess(flat: np.ndarray) -> np.ndarray:
            """Multiply the draws' fourth-cumulant tensor by a flattened matrix."""
            a = (flat.reshape(size, size) + flat.reshape(size, size).T) / 2
            fourth = (z * np.einsum("js,js->s", a.astype(np.float32) @ z, z)) @ z.T / z.shape[1]
            return (fourth - 2 * second @ a @ second - np.vdot(a, second) * second).ravel()

        if size == 1:
            return max(1.0, abs(excess(np.ones(1))[0]) / 24**0.5)
        operator = linalg.LinearOperator((size**2, size**2), excess, dtype=float)
        start = np.random.default_rng(0).standard_normal(size**2)
        (largest,) = linalg.eigsh(operator, 1, v0=start, ncv=min(8, size**2), tol=0.1)[0]
        return max(1.0, abs(largest) / 24**0.5)


class Grid:
    """Some rows, with their parameters at the nodes of a `Rule` in place of the draws."""

    def __init__(self, cubature: Cubature, rows: Rows, degree: int = 3) -> None:
        """Find the posterior mean, sd and direction of each row's linear predictors."""
        axes = cubature.axes
        self.cubature = cubature
        self.rule = rule(len(axes.parts), degree)
        self.centres = axes.predictors(rows)
        (self.units, self.sds) = axes.directions(rows)
        self.known = {name: values[:, None] for name, values in rows.known.items()}

    def at(self, t: Any) -> dict[str, Any]:
        """Each row's likelihood parameters, with their predictors ``t`` sds from the mean."""
        axes = self.cubature.axes
        values = dict(self.known)
        for name, centre, sd, own in zip(axes.positions, self.centres, self.sds, t, strict=True):
            if name in axes.layout.scalars:
                linked = centre[0] + sd[0] * own
            else:
                linked = centre[:, None] + sd[:, None] * own
            values[ETA if name == MU else name] = links.inverse(
                axes.links.get(name, "identity"), linked
            )
        return values

    @cached_property
    def values(self) -> dict[str, Any]:
        """Each row's likelihood parameters at the quadrature nodes, as (rows, nodes)."""
        return self.at(self.rule.nodes)

    @cached_property
    def moments(self) -> np.ndarray:
        """The posterior moments of each row's standardised predictors, as (rows, monomials).

        The first column is 1, and the others follow `Rule.paths`.
        """
        moments = self.cubature.moments
        parts = self.cubature.axes.parts
        singles = [each.astype(np.float32) for each in self.units]
        table = np.ones((1 + len(self.rule.paths), len(self.sds[0])))
        for row, path in enumerate(self.rule.paths, 1):
            at = tuple(parts[k] for k in path)
            if len(path) == 1:
                table[row] = 0
            elif len(path) == 2:
                first, second = (self.units[k] for k in path)
                table[row] = np.einsum("jn,jn->n", moments.second[at] @ second, first)
            else:
                # The loop is over the last parameter, which has the fewest coordinates.
                a, b, c = (singles[k] for k in path[::-1])
                third = zip(moments.third[at[::-1]].astype(np.float32), a, strict=True)
                table[row] = sum(own * np.einsum("jn,jn->n", m @ c, b) for m, own in third)
        return table.T

    def error(self, values: np.ndarray) -> np.ndarray:
        """Bound each row's error in a posterior mean taken from ``values`` at the nodes."""
        return np.abs(values @ self.rule.rest).sum(axis=1) * self.cubature.inflation

    def average(self, values: np.ndarray, moments: np.ndarray | None = None) -> np.ndarray:
        """Each row's posterior mean of a function, from its ``values`` at quadrature nodes."""
        return np.vecdot(values @ self.rule.powers, self.moments if moments is None else moments)

    def total(self, values: np.ndarray, weights: np.ndarray, degree: int = 3) -> Polynomial:
        """A function's weighted sum over the rows, as a polynomial in the whitened parameters.

        ``values`` are the function's at the quadrature nodes, as (rows, nodes).
        """
        constant, *powers = (
            np.where(weights[:, None] > 0, values, 0).dot(self.rule.powers).T * weights
        )
        slopes: Mapping[Path, np.ndarray] = {
            path: power * math.prod(math.factorial(path.count(k)) for k in set(path))
            for path, power in zip(self.rule.paths, powers, strict=True)
            # A linear function's higher terms are rounding, and would take most of the time.
            if len(path) <= degree and np.abs(power).max() > 1e-13 * np.abs(constant).max()
        }
        polynomial = Polynomial.constant(len(self.cubature.singles), float(constant.sum()))
        polynomial.add(self.cubature.axes.parts, self.units, slopes)
        return polynomial
