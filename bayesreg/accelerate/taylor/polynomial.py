"""Cubics in the coordinates of a `WhiteningBasis`, as sums of cubics in each row's predictors."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

# A derivative, or a product of predictors, as the positions of its parameters in rising order.
type Path = tuple[int, ...]


def paths(count: int, degree: int) -> list[Path]:
    """Every sorted choice, with repeats, of 1 to ``degree`` out of ``count`` parameters."""
    degrees = range(1, degree + 1)
    return [path for n in degrees for path in combinations_with_replacement(range(count), n)]


class Polynomial(NamedTuple):
    """A cubic's value and derivatives at 0. Until `symmetric`, only rising indices are filled."""

    value: float
    gradient: np.ndarray
    second: np.ndarray
    third: np.ndarray

    @classmethod
    def constant(cls, size: int, value: float = 0.0) -> Polynomial:
        """The constant polynomial in ``size`` variables."""
        return cls(value, *(np.zeros((size,) * order) for order in (1, 2, 3)))

    @classmethod
    def sum(cls, parts: Sequence[Polynomial]) -> Polynomial:
        """The sum of several polynomials."""
        return cls._make(sum(same) for same in zip(*parts, strict=True))

    def less(self, other: Polynomial) -> Polynomial:
        """The difference of two polynomials."""
        return Polynomial._make(map(operator.sub, self, other))

    def add(
        self, parts: list[slice], units: list[np.ndarray], slopes: Mapping[Path, np.ndarray]
    ) -> None:
        """Add some rows' Taylor terms to the cubic in place, by the chain rule.

        ``slopes`` has each row's derivatives in its linear predictors, of which the k-th is
        ``units[k].T @ z[parts[k]]``.
        """
        singles = None
        for path, weights in slopes.items():
            at = tuple(parts[k] for k in path)
            if len(path) == 1:
                self.gradient[at] += units[path[0]] @ weights
            elif len(path) == 2:
                self.second[at] += (units[path[0]] * weights) @ units[path[1]].T
            elif size := np.abs(weights).max():
                # The cubic term is a small correction, so float32 holds it.
                singles = singles or [each.astype(np.float32) for each in units]
                a, b, c = (singles[k] for k in path)
                for j, own in enumerate(a * (weights / size).astype(np.float32)):
                    k = j * (path[1] == path[0])
                    m = j * (path[2] == path[0])
                    self.third[at][j, k:, m:] += size * ((b[k:] * own) @ c[m:].T)

    def symmetric(self) -> Polynomial:
        """The same cubic, with its second and third derivatives filled in by symmetry."""
        size = len(self.gradient)
        second = np.triu(self.second) + np.triu(self.second, 1).T
        j, k, m = np.ogrid[:size, :size, :size]
        low = np.minimum(np.minimum(j, k), m)
        high = np.maximum(np.maximum(j, k), m)
        return self._replace(second=second, third=self.third[low, j + k + m - low - high, high])

    def at(self, z: np.ndarray) -> np.ndarray:
        """Its value at each row of ``z``."""
        _, gradient, second, third = self.symmetric()
        slopes = gradient + z @ second / 2
        for j in range(len(gradient)) if third.any() else ():
            slopes[:, j] += np.vecdot(z @ third[j], z) / 6
        return self.value + np.vecdot(slopes, z)
