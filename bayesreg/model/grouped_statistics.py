"""A linear model's rows, summarised so that one group term can be integrated out.

The residual without that term is ``[Q, Z] @ v``: Q is an orthonormal basis of [X y], and Z has the
other terms' columns. On each level, the term's own columns are ``q @ root`` with q orthonormal.
Only the part ``a = q' [Q, Z] v`` of the residual feels the effects, and without them it has the
covariance ``sigma^2 I + root Sigma root'``.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from bayesreg.data.moments import RANK_TOLERANCE
from bayesreg.data.rows import Columns, Rows


class LevelStatistics(NamedTuple):
    """Sufficient statistics of a linear model, by the levels of one group term.

    v is ``r @ [-coef, 1]``, then the other effects negated. ``gram`` is [Q, Z]'[Q, Z]. ``roots`` is
    levels by effects by effects. a is ``dense`` and ``crossings`` side by side, times v; their rows
    run over the effects, and within each over the levels.
    """

    r: np.ndarray
    gram: sparse.csr_array
    roots: np.ndarray
    dense: np.ndarray
    crossings: sparse.csr_array


def group_design(values: np.ndarray, level: np.ndarray) -> sparse.csr_array:
    """A group term's sparse design, rows by (effects x levels), from rows' values and levels."""
    (n, width) = values.shape
    count = level.max() + 1
    places = level[:, None] + count * np.arange(width)
    parts = values.ravel(), places.ravel(), np.arange(n + 1) * width
    return sparse.csr_array(parts, shape=(n, width * count))


def _qr_by_level(z: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The QR factorisation of every level's rows, by Gram and Schmidt's method done twice."""
    total = partial(np.bincount, level)
    width = z.shape[1]
    q = np.array(z.T)
    roots = np.zeros((level.max() + 1, width, width))
    for k, column in enumerate(q):
        before = total(column**2)
        for j in [*range(k)] * 2:
            roots[:, j, k] += (shared := total(q[j] * column))
            column -= shared[level] * q[j]
        left = total(column**2)
        roots[:, k, k] = length = np.sqrt(left * (left > RANK_TOLERANCE**2 * before))
        column /= np.where(length > 0, length, np.inf)[level]
    return q.T, roots


def summarise(rows: Rows, x: np.ndarray, own: Columns, others: list[Columns]) -> LevelStatistics:
    """The statistics that integrate out the group term ``own``, beside ``x`` and the ``others``."""
    scale = (np.sqrt(rows.counts) / rows.known.get("sigma", 1.0))[:, None]
    y = rows.less_offset(rows.response)
    basis, r = linalg.qr(np.column_stack([x, y]) * scale, mode="economic")
    parts = [group_design(term.values * scale, term.codes) for term in others]
    z = sparse.hstack([sparse.csr_array((len(rows), 0)), *parts], format="csr")
    q, roots = _qr_by_level(own.values * scale, own.codes)
    project = group_design(q, own.codes).T
    shared = sparse.csr_array(z.T @ basis)
    gram = sparse.block_array([[sparse.eye_array(len(r)), shared.T], [shared, z.T @ z]])
    return LevelStatistics(r, gram.tocsr(), roots, project @ basis, (project @ z).tocsr())
