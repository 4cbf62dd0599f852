"""Rows as numbers: all that a likelihood needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# Cells in one rows-by-draws block: small enough to stay in cache.
BLOCK_CELLS = 1 << 19


class Membership(NamedTuple):
    """Each row's level of a group term, and its effect columns.

    Positions past the training levels point into ``new``, the levels not seen in training.
    """

    level: np.ndarray
    z: np.ndarray
    new: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Rows:
    """The design matrix ``x`` with its response, offset, weights and known quantity."""

    index: pd.Index
    x: np.ndarray
    y: np.ndarray | None = None
    offset: np.ndarray | None = None
    weights: np.ndarray | None = None
    given: np.ndarray | None = None
    groups: tuple[Membership, ...] = ()

    def __len__(self) -> int:
        return len(self.x)

    @property
    def response(self) -> np.ndarray:
        """``y``, for code that has asked for it."""
        assert self.y is not None
        return self.y

    @property
    def counts(self) -> np.ndarray:
        """The frequency weight of each row."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def given_column(self) -> np.ndarray | None:
        """``given``, shaped to broadcast over draws."""
        return None if self.given is None else self.given[:, None]

    def take(self, at: Any) -> Rows:
        """Select rows by a slice, a mask or positions."""
        vectors = (self.y, self.offset, self.weights, self.given)
        y, offset, weights, given = (None if v is None else v[at] for v in vectors)
        groups = tuple(Membership(g.level[at], g.z[at], g.new) for g in self.groups)
        return Rows(self.index[at], self.x[at], y, offset, weights, given, groups)

    def blocks(self, width: int) -> Iterator[Rows]:
        """Split into blocks whose matrix with ``width`` columns is small."""
        size = max(1, BLOCK_CELLS // max(width, 1))
        for start in range(0, len(self), size):
            yield self.take(slice(start, start + size))
