"""The coefficients that a formula would have if its predictors were centred.

Default priors apply to those, so that a column's origin does not change what they say.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesreg.data.moments import Moments
from bayesreg.model.priors.monomials import Derivative, Monomial

# A mean below this share of its column's size is rounding error, as that of center(x) is.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Centring:
    """The linear map from a formula's coefficients to those it would have if centred.

    For each of the ``entries`` (i, j, weight), centred coefficient i gains weight times coefficient
    j. Column j is of a higher degree than column i, so the map has the determinant 1. ``spreads``
    are the sds of the centred columns.
    """

    entries: tuple[tuple[int, int, float], ...]
    spreads: tuple[float, ...]

    @classmethod
    def of(
        cls,
        matrix: sparse.csr_array,
        spreads: Sequence[float] | np.ndarray,
        skip: Collection[int] = (),
    ) -> Centring | None:
        """Build the centring map from its sparse matrix; None if it is the identity.

        The rows ``skip`` are left as the identity's. ``spreads`` are the centred columns' sds.
        """
        cells = matrix.tocoo()
        every = zip(cells.row.tolist(), cells.col.tolist(), cells.data.tolist(), strict=True)
        entries = sorted((i, j, w) for i, j, w in every if i != j and w and i not in skip)
        return cls(tuple(entries), tuple(map(float, spreads))) if entries else None

    @property
    def matrix(self) -> np.ndarray:
        """The map from the coefficients as reported to the centred ones."""
        matrix = np.eye(len(self.spreads))
        for i, j, weight in self.entries:
            matrix[i, j] = weight
        return matrix


def _origin(
    derivative: Derivative, columns: list[Monomial], moments: Moments, means: Sequence[float]
) -> float:
    """The value at which to centre the predictor that has this ``derivative``.

    That is its mean, or the least-squares counterpart of that if it only occurs in products.
    """
    lowest = min(columns[k].degree for k in derivative)
    own = [k for k in derivative if columns[k].degree == lowest]
    if lowest == 1 and not columns[own[0]].cell:
        mean = means[own[0]]
        return (
            0.0 if abs(mean) < _ROUNDING * moments.rms[own[0]] else mean / columns[own[0]].multiple
        )
    r = moments.r
    slopes = np.column_stack([r[:, [*derivative[k]]] @ [*derivative[k].values()] for k in own])
    product = (r[:, own] * slopes).sum()
    if abs(product) <= _ROUNDING * np.linalg.norm(r[:, own]) * np.linalg.norm(slopes):
        return 0.0
    return float(product / (slopes**2).sum())


def maps(
    derivatives: Mapping[Hashable, Derivative],
    columns: list[Monomial],
    moments: Moments,
    means: Sequence[float],
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The matrices of `shifted` that centre every predictor which has a derivative."""
    shifts = [(own, _origin(own, columns, moments, means)) for own in derivatives.values()]
    return shifted(shifts, len(columns))


def shifted(
    shifts: Sequence[tuple[Derivative, float]], size: int
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The matrix M that gives ``size`` coefficients under shifted predictors, and its inverse T.

    ``shifts`` has the derivative in each predictor, and its new origin. The coefficients M @ coef
    go with the columns X @ T. By Taylor's theorem M = exp(N), where N is the sum of each origin
    times its derivative. The series ends at the highest degree.
    """
    entries = [(0, 0, 0.0)]
    for derivative, origin in shifts:
        entries += [(i, j, origin * w) for j, own in derivative.items() for i, w in own.items()]
    rows, at, weights = zip(*entries, strict=True)
    step = sparse.csr_array((weights, (rows, at)), shape=(size, size))
    forward = back = term = sparse.eye_array(size, format="csr")
    order = 0
    while (term := term @ step / (order := order + 1)).count_nonzero():
        forward = forward + term
        back = back + (-1) ** order * term
    return forward, back


def centred_spreads(
    back: sparse.csr_array, moments: Moments, spreads: Sequence[float], intercept: bool
) -> np.ndarray:
    """The scale of each centred column X @ ``back``, given the scales of X's own.

    A scale is an sd beside an ``intercept``, and otherwise a root mean square.
    """
    r = moments.r[:-1, :-1]
    changed = changed_columns(back, intercept)
    if intercept:
        # A known noise has scaled the rows of r, and with them its column of ones.
        unit = r[0, 0] * np.sqrt(max(moments.n - 1, 1) / moments.n)
    else:
        unit = np.sqrt(moments.n) * np.exp(-moments.log_sigma / moments.n)
    r = r[intercept:]
    own = back[:, changed]
    sizes, terms = (np.linalg.norm(each, axis=0) for each in (r @ own, abs(r) @ abs(own)))
    centred = np.array(spreads)
    centred[changed] = np.where(sizes > 1e-14 * terms, sizes / unit, 0.0)
    return centred


def changed_columns(back: sparse.csr_array, intercept: bool) -> np.ndarray:
    """The indices of the design columns that change when the predictors are centred.

    ``back`` maps the columns to their centred versions. With an ``intercept``, a shift by a
    constant does not count.
    """
    cells = back.tocoo()
    return np.unique(
        cells.col[(cells.row != cells.col) & (cells.row >= intercept) & (cells.data != 0)]
    )
