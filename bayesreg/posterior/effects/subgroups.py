"""Weighted sums within each subgroup of the rows, in one pass however many subgroups there are."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg.data.rows import Rows
from bayesreg.posterior.prediction.predictor import Predictor


class Runs(NamedTuple):
    """The ``weights`` of a block's rows, and the ``slices`` of them that each share a subgroup."""

    weights: np.ndarray
    slices: list[slice]

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The weighted sums of (..., rows, draws) within each run, as (..., runs, draws)."""
        return np.stack([self.weights[at] @ values[..., at, :] for at in self.slices], axis=-2)


class Subgroups:
    """A partition of some rows, from the positions of each subgroup's ``members``.

    ``codes`` gives each row's subgroup, and ``ranks`` its position within that.
    """

    def __init__(self, members: Sequence[np.ndarray]) -> None:
        """Number the subgroups, and the rows within each."""
        self.members = members
        sizes = np.array([len(at) for at in members])
        order = np.concatenate(members)
        self.codes = np.empty_like(order)
        self.codes[order] = np.arange(len(sizes)).repeat(sizes)
        self.ranks = np.empty_like(order)
        self.ranks[order] = np.arange(len(order)) - (sizes.cumsum() - sizes).repeat(sizes)

    def __len__(self) -> int:
        """The number of subgroups."""
        return len(self.members)

    def as_shares(self, rows: Rows) -> Rows:
        """``rows`` with weights that add up to 1 in each subgroup, and labelled by position."""
        counts = rows.counts
        shares = counts / np.array([counts[at].sum() for at in self.members])[self.codes]
        return replace(rows, index=pd.RangeIndex(len(rows)), weights=shares)

    def column_sums(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The weighted sums of a matrix that has every row, as subgroups by columns."""
        if len(self) == 1:
            return (weights @ values)[None]
        return sparse.csr_array((weights, (self.codes, np.arange(len(weights))))) @ values

    def total(self, predictor: Predictor, rows: Rows, sums: Callable[[Rows, Runs], Any]) -> Any:
        """Add up ``sums(block, runs)``, which is (..., runs, draws), into (..., subgroups, draws).

        ``rows`` are labelled by position, and need not be all of them. No rows sum to 0.
        """
        if not len(rows):
            return 0.0
        if len(self) > 1:
            rows = rows.take(np.argsort(self.codes[rows.index], kind="stable"))

        total: Any = None
        lock = threading.Lock()

        def of_piece(piece: Rows) -> tuple[int, np.ndarray]:
            """Store the sums of one thread's rows, and return those of its first subgroup.

            Earlier pieces may have rows of that subgroup too. Its sums are added up afterwards, in
            order, so that the rounding does not depend on which thread ends first.
            """
            nonlocal total
            first, last = self.codes[piece.index[[0, -1]]]
            own: Any = None
            for block in predictor.blocks(piece, doubled=True):
                codes = self.codes[block.index]
                edges = [0, *np.flatnonzero(codes[1:] != codes[:-1]) + 1, len(codes)]
                runs = Runs(block.counts, [slice(*ends) for ends in pairwise(edges)])
                added = np.asarray(sums(block, runs))
                *leading, _, draws = added.shape
                if own is None:
                    own = np.zeros((*leading, last + 1 - first, draws))
                own[..., codes[edges[:-1]] - first, :] += added
            with lock:
                if total is None:
                    total = np.zeros((*leading, len(self), draws))
            total[..., first + 1 : last + 1, :] = own[..., 1:, :]
            return first, own[..., 0, :].copy()

        for first, own in predictor.map_pieces(of_piece, rows):
            total[..., first, :] += own
        return total

    def weighted_sum(self, predictor: Predictor, rows: Rows, values: Callable[[Rows], Any]) -> Any:
        """Each subgroup's weighted sum of a function that gives a block's rows by draws.

        It may give several such arrays in turn, whose sums are then stacked.
        """

        def sums(block: Rows, runs: Runs) -> Any:
            """The sums over one block of the rows."""
            if isinstance(results := values(block), np.ndarray):
                return runs.sum(results)
            return [runs.sum(result) for result in results]

        return self.total(predictor, rows, sums)
