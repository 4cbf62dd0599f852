"""Orthonormal bases for columns that may be collinear.

Each function returns a matrix T with T' G T = I, for the cross-products G = X' X of the columns.
Directions in which G is negligible are left out, so T has as many columns as X has rank.
"""

from __future__ import annotations

import numpy as np


def orthonormal(columns: np.ndarray, floor: float = 1e-9) -> np.ndarray:
    """T such that ``columns @ T`` is an orthonormal basis of their span, however ill-scaled."""
    norms = np.linalg.norm(columns, axis=0) + 1e-300
    if not len(norms):
        return np.zeros((0, 0))
    _, values, vectors = np.linalg.svd(np.linalg.qr(columns / norms, mode="r"), full_matrices=False)
    kept = values > floor
    return vectors[kept].T / values[kept] / norms[:, None]


def whitening(gram: np.ndarray, floor: float = 1e-11, *, relative: bool = True) -> np.ndarray:
    """T with T' ``gram`` T = I: quicker than `orthonormal`, for columns of one scale.

    Eigenvalues up to ``floor`` are dropped. It is a share of the largest if ``relative``.
    """
    values, vectors = np.linalg.eigh(gram)
    kept = values > floor * (values.max(initial=1e-280) if relative else 1)
    return vectors[:, kept] / np.sqrt(values[kept])


def scaled_whitening(covariance: np.ndarray) -> np.ndarray:
    """T with T' ``covariance`` T = I, for variables on any scales, through their correlations."""
    sds = np.sqrt(np.diag(covariance)) + 1e-150
    return whitening(covariance / np.outer(sds, sds), 1e-9) / sds[:, None]
