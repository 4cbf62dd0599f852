"""How well predictions put censored responses in order."""

from __future__ import annotations

import numpy as np


def _above(
    key: np.ndarray, rank: np.ndarray, weights: np.ndarray, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the weight of the rows whose ``key`` is at least its ``least``; and that of
    those with a higher ``rank``, in which ties count half. It takes a sort for each bit of a rank.
    """  # noqa: D205
    size = int(max(key.max(), least.max())) + 2

    def within(theirs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        order = np.argsort(cells := theirs * size + key)
        ends = np.searchsorted(cells[order], [wanted * size + least, (wanted + 1) * size])
        return np.diff(np.append(0, np.cumsum(weights[order]))[ends], axis=0)[0]

    higher = within(rank, rank) / 2
    for bit in range(int(rank.max()).bit_length()):
        higher += (rank >> bit & 1 == 0) * within(rank >> bit, rank >> bit | 1)
    return within(0 * rank, 0 * rank), higher


def concordance_and_influence(
    predicted: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    weights: np.ndarray,
    entry: np.ndarray | None = None,
) -> tuple[float, np.ndarray]:
    """Harrell's C, and for each row a value whose weighted mean has C's error, to first order.

    A pair counts only if the later row's ``entry`` came before the earlier row's event: had it
    not, the order would have been certain.
    """
    rank = np.unique(predicted, return_inverse=True)[1]
    entry = np.full(len(rank), -np.inf) if entry is None else entry
    watched, late = entry < last, np.isfinite(entry).any()
    times = [np.maximum(first, entry), last, entry]
    first, last, entry = np.unique(times, return_inverse=True)[1].reshape(3, -1)
    top = max(first.max(), last.max())

    def ordered(start: np.ndarray) -> np.ndarray:
        """For each row, the pairs with one ``last`` at most the other ``start``; and the right."""
        later = _above(start, rank, weights * watched, last)
        earlier = _above(top - last, rank.max() - rank, weights * watched, top - start)
        return np.add(later, earlier) * watched

    pairs, right = ordered(first) - (ordered(entry) if late else 0)
    if (total := weights @ pairs) <= 1e-12 * weights.sum() ** 2 * late:
        return np.nan, np.full(len(rank), np.nan)
    value = weights @ right / total
    return value, 2 * (right - value * pairs) * weights.sum() / total
