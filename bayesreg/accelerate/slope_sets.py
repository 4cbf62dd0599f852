"""Search the sets of large slopes for modes of a wide horseshoe that chains would not reach.

Chains, like the pilot, take up one slope at a time. So they miss two columns that explain the
response only together, as by their difference, and a near copy of a column whose slope is very
large. Each set's mass is estimated by Laplace's method, with every other slope at zero. That is
rough, so it only chooses where chains start.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesreg.numerics.logs import logsumexp

# A set whose log mass is lower than the best by more than this gets no start.
_SLIGHT = 5.0
# A set that leads by this much in log mass is the only one that matters.
_DECISIVE = 15.0
# Chains cross a fall in log density of this much often enough for R-hat to judge them.
_PASSABLE = 6.0
# A column is in the span of others once this share of its sum of squares is left.
_LEFT = 1e-10
_BLOCK = 128


class Large(NamedTuple):
    """The slopes ``at`` these places as the large ones, with their standardised ``sizes``."""

    log_mass: float
    at: list[int]
    sizes: np.ndarray
    z_scores: np.ndarray
    sigma: float


def _best_pair(units: np.ndarray, pulls: np.ndarray) -> list[int]:
    """The two columns of length 1 that explain most, given their products with the residuals."""
    best = []
    for start in range(0, len(pulls), _BLOCK):
        own = pulls[start : start + _BLOCK, None]
        cosines = units[:, start : start + _BLOCK].T @ units[:, start:]
        left = 1 - cosines**2
        gains = own**2 + (pulls[start:] - cosines * own) ** 2 / np.where(left > _LEFT, left, np.inf)
        i, j = divmod(int(gains.argmax()), gains.shape[1])
        best.append((gains[i, j], start + i, start + j))
    return sorted(set(max(best)[1:]))


@dataclass(frozen=True, eq=False)
class Search:
    """The standardised columns ``x`` and the response ``y``, net of the unshrunk columns.

    They have ``free`` degrees of freedom. ``sigmas`` is a grid, with its ``log_prior`` and the
    horseshoe's global ``scales``. A set has at most ``most`` slopes.
    """

    x: np.ndarray
    y: np.ndarray
    free: float
    most: int
    sigmas: np.ndarray
    log_prior: np.ndarray
    scales: np.ndarray
    slab_variance: float

    def _weighed(self, at: list[int]) -> Large:
        """The mass of one set, by the horseshoe's tails (Carvalho, Polson and Scott, 2010)."""
        x, sigmas = self.x[:, at], self.sigmas
        gram = x.T @ x
        gram += np.diag(_LEFT * gram.diagonal() + 1e-100)
        inverse = np.linalg.inv(gram)
        slopes = inverse @ (self.y @ x)
        squares = slopes**2 + np.outer(sigmas**2, inverse.diagonal())
        scales = self.scales[:, None]
        priors = np.log(np.log1p(2 * scales**2 / squares) / (np.pi * scales))
        priors -= 1.5 * np.log1p(squares / (4 * self.slab_variance))
        heights = self.log_prior + priors.sum(axis=1) - (self.free - len(at)) * np.log(sigmas)
        heights -= (np.linalg.norm(self.y - x @ slopes) / sigmas) ** 2 / 2
        top = heights.argmax()
        mass = float(logsumexp(heights) - np.linalg.slogdet(gram)[1] / 2)
        z_scores = np.abs(slopes) / np.sqrt(inverse.diagonal()) / sigmas[top]
        return Large(mass, at, np.sqrt(squares[top]), z_scores, sigmas[top])

    def _pruned(self, at: list[int]) -> Large:
        """The heaviest set on the way from these slopes to none, dropping the weakest first."""
        path = [self._weighed(at)]
        while (last := path[-1]).at and last.log_mass > path[0].log_mass - 2 * _DECISIVE:
            path.append(self._weighed(np.delete(last.at, last.z_scores.argmin()).tolist()))
        return max(path, key=lambda large: large.log_mass)

    def _beside(self, at: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Each column net of those ``at``, at a length of 1 or 0, and its product with y."""
        basis = np.linalg.qr(self.x[:, at])[0]
        rest = self.x - basis @ (basis.T @ self.x)
        squares = np.vecdot(rest.T, rest.T)
        new = squares > _LEFT * np.vecdot(self.x.T, self.x.T)
        units = rest / np.sqrt(np.where(new, squares, np.inf))
        return units, self.y @ units

    def _filled(self, at: list[int]) -> list[int]:
        """These slopes and more, each the one that explains most of what is left."""
        units, pulls = self._beside(at)
        filled, basis = list(at), np.empty((0, len(self.y)))
        left = np.vecdot(units.T, units.T)
        while len(filled) < self.most and (new := left > _LEFT).any():
            filled.append(k := int((pulls**2 / np.where(new, left, np.inf) - ~new).argmax()))
            axis = (units[:, k] - (basis @ units[:, k]) @ basis) / np.sqrt(left[k])
            basis, cosines = np.vstack([basis, axis]), axis @ units
            pulls, left = pulls - (axis @ self.y) * cosines, left - cosines**2
        return filled

    def _neighbours(self, at: list[int]) -> Iterator[list[int]]:
        """The set filled up greedily, with the best pair added, and with each slope swapped."""
        yield self._filled(at)
        if len(at) + 2 <= self.most:
            yield sorted({*at, *_best_pair(*self._beside(at))})
        for k in at:
            others = [j for j in at if j != k]
            pulls = np.abs(self._beside(others)[1])
            pulls[at] = -1
            yield [*others, int(pulls.argmax())]

    def _barrier(self, start: Large, end: Large) -> float:
        """About how far the log density falls as a chain takes up the slopes that ``end`` adds."""
        scale = np.interp(start.sigma, self.sigmas, self.scales)
        gains = (self._beside(start.at)[1][end.at] / start.sigma) ** 2 / 2
        falls = np.maximum(np.log(end.sizes / scale) - gains, 0)
        return float(falls[~np.isin(end.at, start.at)].sum())

    def modes(self, pilot: list[int]) -> tuple[Large | None, list[Large]]:
        """A set that makes the ``pilot``'s negligible, if any; and a rival of the one that stands.

        The pilot's slopes come strongest first.
        """
        found = [first := self._pruned(pilot[: self.most])]
        best = None
        for _ in range(self.most):
            if best is (top := max(found, key=lambda large: large.log_mass)):
                break
            best = top
            others = map(self._pruned, self._neighbours(best.at))
            found += [large for large in others if set(large.at) != set(top.at)]
        found.sort(key=lambda large: -large.log_mass)
        # With too many large slopes, the pilot has slid down the funnel towards a sigma of zero.
        leads = found[0].log_mass - first.log_mass > _DECISIVE or len(pilot) > self.most
        start = found[0] if leads else first
        heavy = (large for large in found if large.log_mass > found[0].log_mass - _SLIGHT)
        rivals = [large for large in heavy if self._barrier(start, large) > _PASSABLE]
        return start if leads else None, rivals[:1]
