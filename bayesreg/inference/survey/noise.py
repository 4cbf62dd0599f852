"""A working model of how noisy a weighted sum of scores is, pooled over all rows.

A row's score has the variance ``dispersion * information``, and each cluster shifts its rows'
predictor by a random amount. The sandwich needs no such model, but it says little where few units
contribute. This one gives the degrees of freedom (Imbens and Kolesár, 2016), and the information
that each level of a group term really has.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesreg.data.survey import SampledUnits

# A dispersion this near 1 is the model's own: residuals of fitted levels are off by as much.
_NEAR = 0.15


def ratio_or(above: np.ndarray, below: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    """``above / below``, or ``otherwise`` where ``below`` is not positive."""
    return np.where(below > 0, above / np.where(below > 0, below, 1), otherwise)


def cross_codes(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cell among the combinations of two codes, and each cell's ``first`` code."""
    _, at, cell = np.unique(first * (second.max() + 1) + second, True, True)
    return cell, first[at]


class Noise(NamedTuple):
    """A working model of the variance of the scores for one linear predictor.

    ``cluster_variance`` is that of the clusters' shifts, and rests on ``degrees`` of freedom.
    """

    information: np.ndarray
    dispersion: float = 1.0
    cluster_variance: float = 0.0
    degrees: int = 0

    @classmethod
    def estimate(
        cls,
        scores: np.ndarray,
        information: np.ndarray,
        weights: np.ndarray,
        units: SampledUnits,
        groupings: Sequence[np.ndarray] = (),
    ) -> Noise:
        """Estimate the dispersion and the variance between clusters from the rows' ``scores``.

        It is a method of moments. Only contrasts within the levels of the ``groupings`` count as
        noise.
        """
        groupings = groupings or [np.zeros(len(scores), dtype=np.intp)]
        cell = max(groupings, key=np.max)
        if units.cluster is not None:
            cell = cross_codes(cell, units.cluster)[0]
        rows = cls(information, _dispersion(scores, information, weights, units.repeats, cell))
        if units.cluster is None:
            return rows
        variance, degrees = max(rows._between(scores, weights, units, own) for own in groupings)
        return rows._replace(cluster_variance=variance, degrees=degrees)

    def _between(
        self, scores: np.ndarray, weights: np.ndarray, units: SampledUnits, level: np.ndarray
    ) -> tuple[float, int]:
        """The variance between the clusters of a level, and its degrees of freedom.

        It is DerSimonian and Laird's moment estimate. A cluster's precision is tempered by the mean
        information, since an observed information near zero does not make a score certain.
        """
        cell, level = cross_codes(level, units.codes)
        totals, size = (np.bincount(cell, weights * own) for own in (scores, self.information))
        squared = weights**2 / units.repeats
        within = np.bincount(cell, squared * self.information)
        typical = np.bincount(cell, squared) * np.average(self.information, weights=weights)
        precision = ratio_or(np.ones(len(size)), within + typical / 2)
        curvature = np.bincount(level, precision * size**2)
        shifts = ratio_or(np.bincount(level, precision * size * totals), curvature)
        squares = precision @ (totals - size * shifts[level]) ** 2
        left = precision * (1 - ratio_or(precision * size**2, curvature[level]))
        degrees = int(np.count_nonzero(size) - np.count_nonzero(curvature))
        if degrees < 1 or (slope := left @ size**2) <= 0:
            return 0.0, 0
        return max(float((squares - self.dispersion * left @ within) / slope), 0.0), degrees

    def design_effects(
        self, weights: np.ndarray, units: SampledUnits, level: np.ndarray, column: np.ndarray
    ) -> np.ndarray:
        """Each level's design effect: the variance of its score for a column over the curvature."""
        curvature = weights * self.information * column**2
        variance = self.dispersion * np.bincount(level, weights * curvature / units.repeats)
        if self.cluster_variance:
            cell, level_of_cell = cross_codes(level, units.codes)
            shifts = np.bincount(cell, weights * self.information * column)
            variance += self.cluster_variance * np.bincount(level_of_cell, shifts**2)
        return ratio_or(variance, np.bincount(level, curvature), 1.0)


def _dispersion(
    scores: np.ndarray,
    information: np.ndarray,
    weights: np.ndarray,
    repeats: np.ndarray,
    cell: np.ndarray,
) -> float:
    """The scores' variance within cells, over their information; 1 unless it clearly differs."""
    curvature = weights * information
    variance = weights**2 * information / repeats
    share = ratio_or(curvature, np.bincount(cell, curvature)[cell])
    squares = (weights * scores - share * np.bincount(cell, weights * scores)[cell]) ** 2 / repeats
    expected = variance * (1 - 2 * share / repeats)
    expected += share**2 * np.bincount(cell, variance)[cell] / repeats
    if expected.sum() <= 1e-6 * variance.sum():
        return 1.0
    found = squares.sum() / expected.sum()
    error = np.sqrt(((squares - found * expected) ** 2 / repeats).sum()) / expected.sum()
    return float(found) if abs(found - 1) > max(2 * error, _NEAR) else 1.0
