"""The bases of smooths, scaled so that independent coefficients of one sd give the spline's prior.

A curve or a surface is a thin-plate regression spline (Wood, 2003). A cyclic curve is a Fourier
series, whose terms are the eigenfunctions of the same penalty on a circle.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, special

# The knots for each dimension, which stand for the distinct values.
_KNOTS = 200
# Values closer than this many sds are one value, and a penalty below this share is rounding error.
_RESOLUTION = 1e-8
_RESOLVED = 1e-14
_BLOCK = 512


def mean_and_sd(x: np.ndarray, counts: np.ndarray | None) -> tuple[Any, Any]:
    """The mean and sd of each column of ``x``, whose rows are repeated ``counts`` times."""
    mean = np.average(x, axis=0, weights=counts)
    return mean, np.sqrt(np.average((x - mean) ** 2, axis=0, weights=counts))


def _radial(points: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Points by knots: the thin-plate kernel, r^3 in one dimension and r^2 log(r^2) in two."""
    squares = sum((points[:, [k]] - knots[:, k]) ** 2 for k in range(knots.shape[1]))
    return np.power(squares, 1.5) if knots.shape[1] == 1 else special.xlogy(squares, squares)


def _with_constant(points: np.ndarray) -> np.ndarray:
    """``points`` with a column of ones in front."""
    return np.column_stack([np.ones(len(points)), points])


def distinct(x: np.ndarray, period: float | None = None) -> np.ndarray:
    """The different rows of ``x``, in order. On a circle, they are shares of the period."""
    if period is not None:
        return np.unique((x / period % 1 / _RESOLUTION).round() % (1 / _RESOLUTION), axis=0)
    low = x.min(axis=0)
    span = np.ptp(x, axis=0)
    cells = ((x - low) / np.where(span > 0, span, 1) / _RESOLUTION).round().astype(np.int64)
    keys = cells @ (round(1 / _RESOLUTION) + 1) ** np.arange(x.shape[1])[::-1]
    return x[np.unique(keys, return_index=True)[1]]


@dataclass(frozen=True, eq=False)
class Spline:
    """A basis of x: first the `straight` ones, (x - ``centre``) / ``scale``, then curved ones.

    The curved ones are [1, straight, radial functions at the ``knots``] @ ``weights``; with a
    ``period`` they are cosines and sines times ``weights``. Their squares add up to 1 on average,
    so their coefficients' sd is that of the departure from a straight line.
    """

    centre: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    knots: np.ndarray
    weights: np.ndarray
    period: float | None = None

    @classmethod
    def learn(cls, x: np.ndarray, counts: Any, k: int, period: float | None = None) -> Spline:
        """A basis of up to ``k - 1`` columns, from rows by one or two predictors, weighted."""
        centre, scale = mean_and_sd(x, counts)
        frame = centre, scale, x.min(axis=0), x.max(axis=0)
        if period is not None:
            sizes = np.arange(1, (k + 1) // 2) ** -2.0
            return cls(*frame, np.zeros((0, 1)), sizes.repeat(2) / np.linalg.norm(sizes), period)
        values = distinct(x)
        count = min(len(values), max(_KNOTS * x.shape[1], 3 * k))
        knots = (
            values[np.linspace(0, len(values) - 1, count).round().astype(int)] - centre
        ) / scale
        return cls(*frame, knots, _thin_plate_weights(knots, k))

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Spline:
        """Rebuild a spline basis from the JSON form that `to_dict` gives."""
        arrays = {k: np.array(v, dtype=float) for k, v in saved.items() if k != "period"}
        return cls(**arrays, period=saved["period"])

    def to_dict(self) -> dict[str, Any]:
        """Its fields as JSON."""
        return {field.name: np.array(getattr(self, field.name)).tolist() for field in fields(self)}

    @property
    def straight(self) -> int:
        """The number of columns that the penalty leaves alone."""
        return 0 if self.period else len(self.centre)

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.straight + self.weights.shape[-1]

    def _penalised_columns(self, points: np.ndarray) -> np.ndarray:
        """The curved columns at standardised ``points``, from the radial functions."""
        return np.hstack([_with_constant(points), _radial(points, self.knots)]) @ self.weights

    @cached_property
    def _cubic_spline(self) -> Any:
        """The curved columns of one predictor as a natural cubic spline, which is quicker."""
        from scipy.interpolate import CubicSpline

        return CubicSpline(self.knots[:, 0], self._penalised_columns(self.knots), bc_type="natural")

    def line(self, x: np.ndarray) -> np.ndarray:
        """The `straight` columns alone: the standardised predictors."""
        return ((x - self.centre) / self.scale)[:, : self.straight]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Evaluate the basis at ``x``, as (rows, columns): linear ones first, then penalised."""
        if self.period:
            angles = 2 * np.pi * (x % self.period / self.period) * np.arange(1, self.width // 2 + 1)
            return np.dstack([np.cos(angles), np.sin(angles)]).reshape(len(x), -1) * self.weights
        points = self.line(x)
        if self.straight == 2:
            blocks = np.array_split(points, len(x) // _BLOCK + 1)
            return np.hstack([points, np.vstack([*map(self._penalised_columns, blocks)])])
        inside = points[:, 0].clip(self.knots[0, 0], self.knots[-1, 0])
        curved = self._cubic_spline(inside)
        beyond = inside != points[:, 0]
        curved[beyond] += self._cubic_spline(inside[beyond], 1) * (points - inside[:, None])[beyond]
        return np.hstack([points, curved])


def _thin_plate_weights(knots: np.ndarray, k: int) -> np.ndarray:
    """The matrix from [1, x, radial functions] to a rank-k thin-plate spline's penalised basis.

    The curved columns that they give are orthogonal at the knots, the largest first.
    """
    radial = _radial(knots, knots)
    flat = _with_constant(knots)
    values, vectors = np.linalg.eigh(radial)
    kept = vectors[:, np.argsort(-np.abs(values))[:k]]
    # Combinations that cancel far away, so that the spline goes on straight.
    free = kept @ linalg.qr(kept.T @ flat)[0][:, flat.shape[1] :]
    penalties, turn = np.linalg.eigh(free.T @ radial @ free)
    resolved = penalties > _RESOLVED * np.abs(values).max()
    weights = free @ turn[:, resolved] / np.sqrt(penalties[resolved])
    weights = np.vstack([-np.linalg.lstsq(flat, radial @ weights)[0], weights])
    shapes, sizes, turn = np.linalg.svd(np.hstack([flat, radial]) @ weights, full_matrices=False)
    # A sign from the solver would let rounding decide a seed's draws.
    signs = np.sign(np.exp(-np.arange(len(knots)) / 3) @ shapes)
    return weights @ turn.T * np.where(signs, signs, 1) / np.sqrt(sizes @ sizes / len(knots))
