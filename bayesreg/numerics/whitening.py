"""An affine map from standard normal coordinates to a density's own."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

# A coupling of this many sds does not slow a sampler, even if thousands of coordinates have one.
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True, eq=False)
class Whitening:
    """u = centre + diagonal * z + z[dense] @ columns: a fixed metric for the sampler."""

    centre: np.ndarray
    diagonal: np.ndarray
    dense: np.ndarray
    columns: np.ndarray

    @classmethod
    def full(cls, centre: np.ndarray, basis: np.ndarray) -> Whitening:
        """The dense whitening u = centre + basis @ z."""
        size = len(centre)
        return cls(centre, np.zeros(size), np.arange(size), np.ascontiguousarray(basis.T))

    @classmethod
    def cholesky(cls, centre: np.ndarray, basis: np.ndarray) -> Whitening:
        """`full`, with the one square root that does not depend on the path that Newton took."""
        r = np.linalg.qr(basis.T, mode="r")
        return cls.full(centre, r.T * np.sign(np.diag(r)))

    @property
    def dense_axes(self) -> np.ndarray:
        """The rows of the identity matrix that belong to the ``dense`` coordinates."""
        return 1.0 * (self.dense[:, None] == np.arange(len(self.centre)))

    def pruned(self) -> Whitening:
        """A copy with zeros for its negligible couplings, if nearly all of them are so.

        Those are the entries of ``columns`` that move a coordinate outside the ``dense`` ones.
        """
        small = np.abs(self.columns) < _NEGLIGIBLE * self.diagonal
        if small.sum() <= 0.9 * len(self.dense) * np.count_nonzero(self.diagonal):
            return self
        return replace(self, columns=np.where(small, 0.0, self.columns))

    def along(self, z: np.ndarray) -> np.ndarray:
        """Map a step in z to the step in u: the linear part of the map."""
        return self.diagonal * z + z.take(self.dense, axis=-1) @ self.columns

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Map z to u."""
        return self.centre + self.along(z)

    def pull(self, gradient: np.ndarray) -> np.ndarray:
        """Map a gradient in u to one in z."""
        pulled = self.diagonal * gradient
        pulled[..., self.dense] += gradient @ self.columns.T
        return pulled

    def whiten(self, u: np.ndarray) -> np.ndarray:
        """Map rows of u to z."""
        offset = u - self.centre
        head = np.linalg.solve(self.columns[:, self.dense].T, offset[:, self.dense].T).T
        z = (offset - head @ self.columns) / np.where(self.diagonal == 0, 1, self.diagonal)
        z[:, self.dense] = head
        return z

    @property
    def log_det(self) -> float:
        """Log of the volume that the map multiplies by."""
        rest = np.log(self.diagonal[self.diagonal > 0]).sum()
        return float(np.linalg.slogdet(self.columns[:, self.dense])[1] + rest)


def inverse_root(curvature: np.ndarray, floor: float = 1e-12) -> np.ndarray:
    """The symmetric inverse square root, which keeps each coordinate's meaning."""
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    return vectors / np.sqrt(np.maximum(np.abs(values), floor)) @ vectors.T
