"""Eliminate sparse group effects from the normal equations of a mixed model.

With dense columns X, sparse columns Z whose effects are standard normal, and row weights W, the
equations of Henderson's mixed model have the matrix

    | X'WX   X'WZ     |
    | Z'WX   Z'WZ + I |

Only the lower right block is large, and it is sparse. Eliminating it leaves the Schur complement
X'WX - X'WZ (Z'WZ + I)^-1 Z'WX: the information in the coefficients, with the effects integrated
out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu


class Elimination(NamedTuple):
    """The pieces of the factorised equations.

    Attributes
    ----------
    solve_effects : callable
        Multiplies by (Z'WZ + I)^-1.
    gram : ndarray
        X'WX.
    cross : ndarray
        Z'WX, as effects by coefficients.
    absorbed : ndarray
        (Z'WZ + I)^-1 Z'WX: how far each effect falls as a coefficient rises by 1.
    """

    solve_effects: Callable[[np.ndarray], np.ndarray]
    gram: np.ndarray
    cross: np.ndarray
    absorbed: np.ndarray

    @property
    def information(self) -> np.ndarray:
        """The Schur complement: the information in the coefficients, net of the effects."""
        return self.gram - self.cross.T @ self.absorbed


def eliminate(
    x: np.ndarray, z: Any, weights: np.ndarray, gram: np.ndarray | None = None
) -> Elimination:
    """Factorise the equations for dense ``x`` and sparse ``z``, which may have no columns.

    ``gram`` is X'WX, if the caller has a quicker way to it.
    """
    solve: Any = np.asarray
    if size := z.shape[1]:
        precision = z.T @ (z * weights[:, None]) + sparse.eye_array(size)
        solve = splu(precision.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}).solve
    gram = (x.T * weights) @ x if gram is None else gram
    cross = (z * weights[:, None]).T @ x
    return Elimination(solve, gram, cross, solve(cross))
