"""Coordinates around a point, in which the posterior of the coefficients is about N(0, I)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from bayesreg.data.moments import r_factor
from bayesreg.data.rows import Rows
from bayesreg.model import predictors
from bayesreg.model.families import BaseFamily
from bayesreg.model.priors.layout import Layout


@dataclass(frozen=True, eq=False)
class WhiteningBasis:
    """The coordinates z, which are 0 at ``theta``.

    A parameter's ``positions`` in theta, in logs for a positive scalar, move by its ``roots`` @ z.
    """

    family: BaseFamily
    layout: Layout
    theta: np.ndarray
    positions: dict[str, np.ndarray]
    roots: dict[str, np.ndarray]

    @classmethod
    def of(
        cls,
        family: BaseFamily,
        layout: Layout,
        rows: Rows,
        names: Sequence[str],
        draws: np.ndarray,
        theta: np.ndarray | None = None,
    ) -> WhiteningBasis:
        """Whiten the parameters ``names`` by their ``draws``, around ``theta`` or else the mean.

        Of the ``rows``, only their terms matter.
        """
        positions = {name: predictors.indices(layout, rows, name) for name in names}
        axes = cls(family, layout, draws.mean(axis=0) if theta is None else theta, positions, {})
        linked = axes.linked(draws)
        if theta is None:
            axes.theta[axes.indices[axes.logged]] = np.exp(linked[:, axes.logged].mean(axis=0))
        linked = (linked - linked.mean(axis=0)) / np.sqrt(len(draws))
        roots = (r_factor(linked[:, part]).T for part in axes.parts)
        return replace(axes, roots=dict(zip(positions, roots, strict=True)))

    @cached_property
    def links(self) -> dict[str, str]:
        """The name of the link of each auxiliary parameter, such as "log" for sigma."""
        free = self.family.free
        scalars = {p: "log" if free[p].link == "log" else "identity" for p in self.layout.scalars}
        return scalars | self.layout.links

    @cached_property
    def parts(self) -> list[slice]:
        """The slice of z that belongs to each parameter."""
        edges = np.cumsum([0, *map(len, self.positions.values())]).tolist()
        return [slice(*ends) for ends in pairwise(edges)]

    @cached_property
    def indices(self) -> np.ndarray:
        """The index of theta behind each coordinate."""
        return np.concatenate(list(self.positions.values()))

    @cached_property
    def logged(self) -> np.ndarray:
        """Which coordinates stand for the log of a positive parameter."""
        positive = [index for p, index in self.layout.scalars.items() if self.links[p] == "log"]
        return np.isin(self.indices, positive)

    def linked(self, theta: np.ndarray) -> np.ndarray:
        """Select the whitened parameters from ``theta``, taking logs of the positive scalars."""
        values = theta[..., self.indices]
        values[..., self.logged] = np.log(values[..., self.logged])
        return values

    @cached_property
    def centre(self) -> np.ndarray:
        """The parameters at the origin of the whitened coordinates, positive scalars in logs."""
        return self.linked(self.theta)

    @cached_property
    def inverse(self) -> np.ndarray:
        """The matrix that whitens the parameters' deviations from the centre."""
        matrix = np.zeros((len(self.indices),) * 2)
        for part, root in zip(self.parts, self.roots.values(), strict=True):
            size = np.linalg.norm(root, axis=1)
            matrix[part, part] = np.linalg.inv(root / size[:, None]) / size
        return matrix

    def whiten(self, theta: np.ndarray) -> np.ndarray:
        """The coordinates z of each row of ``theta``."""
        return (self.linked(theta) - self.centre) @ self.inverse.T

    def predictors(self, rows: Rows) -> list[np.ndarray]:
        """Each row's linear predictor for each family parameter, at the expansion's centre."""
        return [
            np.full(len(rows), self.centre[part][0])
            if name in self.layout.scalars
            else predictors.linear_predictor(self.layout, rows, self.theta, name)
            for name, part in zip(self.positions, self.parts, strict=True)
        ]

    def directions(self, rows: Rows) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The gradient of each row's linear predictors in the whitened coordinates.

        Returns two lists over the family's parameters: unit vectors as (coordinates, rows), and
        their lengths, which are the predictors' posterior sds.
        """
        slopes = [predictors.along(self.layout, rows, p, root) for p, root in self.roots.items()]
        sds = [np.sqrt(np.einsum("kn,kn->n", each, each)) for each in slopes]
        for each, sd in zip(slopes, sds, strict=True):
            each *= 1 / np.where(sd > 0, sd, 1)
        return slopes, sds
