"""Harrell's concordance: the share of pairs with a known order that a prediction orders alike.

Each response is known to lie in a range, first < y <= last, and two have a known order if their
ranges do not overlap. Tied predictions count half (Harrell, Califf, Pryor, Lee and Rosati, 1982).
The pairs are counted by sorting, in O(n log^2 n) time.
"""

from __future__ import annotations

import numpy as np

from bayesreg.numerics.metrics import Metric


def _weights_above(
    key: np.ndarray, rank: np.ndarray, weights: np.ndarray, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the total weight of the rows whose ``key`` is at least its ``least``.

    The second array counts only those that also have a higher ``rank``, and half of those with an
    equal one. It takes a sort for each bit of a rank.
    """
    size = int(max(key.max(), least.max())) + 2

    def weight_in_class(theirs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """For each row, the weight of such rows whose class, ``theirs``, is its ``wanted`` one."""
        order = np.argsort(cells := theirs * size + key)
        ends = np.searchsorted(cells[order], [wanted * size + least, (wanted + 1) * size])
        return np.diff(np.append(0, np.cumsum(weights[order]))[ends], axis=0)[0]

    higher = weight_in_class(rank, rank) / 2
    for bit in range(int(rank.max()).bit_length()):
        higher += (rank >> bit & 1 == 0) * weight_in_class(rank >> bit, rank >> bit | 1)
    return weight_in_class(0 * rank, 0 * rank), higher


def concordance_and_influence(
    predicted: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    weights: np.ndarray,
    entry: np.ndarray | None = None,
) -> Metric:
    """Harrell's C of ``predicted`` responses, with each row's influence on it; NaN without pairs.

    A pair counts only if the later row's ``entry`` came before the earlier row's event: had it
    not, the order would have been certain.
    """
    rank = np.unique(predicted, return_inverse=True)[1]
    entry = np.full(len(rank), -np.inf) if entry is None else entry
    watched = entry < last
    late = np.isfinite(entry).any()
    times = [np.maximum(first, entry), last, entry]
    first, last, entry = np.unique(times, return_inverse=True)[1].reshape(3, -1)
    top = max(first.max(), last.max())

    def count_pairs(start: np.ndarray) -> np.ndarray:
        """The weight of each row's pairs where one's ``last`` is at most the other's ``start``.

        The second line of the result counts those that the prediction orders rightly.
        """
        later = _weights_above(start, rank, weights * watched, last)
        earlier = _weights_above(top - last, rank.max() - rank, weights * watched, top - start)
        return np.add(later, earlier) * watched

    pairs, right = count_pairs(first) - (count_pairs(entry) if late else 0)
    if (total := weights @ pairs) <= 1e-12 * weights.sum() ** 2 * late:
        return Metric(np.nan, np.full(len(rank), np.nan))
    value = weights @ right / total
    return Metric(value, 2 * (right - value * pairs) * weights.sum() / total)
