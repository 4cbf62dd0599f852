"""When each uncensored row would have been censored, had its response been larger.

An uncensored row shows only that its limit lay beyond its value. So that limit is drawn from the
Kaplan-Meier curve of the limits (Davison and Hinkley, 1997, section 3.5). Where all rows share one
limit, as in a tobit model, every row gets just that.

The model lets the limits depend on the predictors, as when one arm or centre is followed for
longer. So a tree first splits the rows wherever they do, and each leaf has its own curve.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesreg.posterior.censoring.product_limit import events_and_risk_sets

# A split needs this chi-square, which is rare by chance even after the search for the best one.
_LEAST_CHI_SQUARE = 16.0
_LEAST_LEAF = 20
_MOST_DEPTH = 6
_PIECES = 8


class _FollowUp(NamedTuple):
    """Rows that were followed from ``entry`` to ``end``, where the ``censored`` met their limit."""

    end: np.ndarray
    censored: np.ndarray
    entry: np.ndarray

    def take(self, at: np.ndarray) -> _FollowUp:
        """The entry times, end times and censoring flags of the rows at the positions ``at``."""
        return _FollowUp(self.end[at], self.censored[at], self.entry[at])

    def residuals(self) -> np.ndarray:
        """Martingale residuals of being censored: what happened, less what was expected."""
        times, events, at_risk = events_and_risk_sets(*self)
        hazard = np.append(0, np.cumsum(events / at_risk))
        before, upto = (hazard[np.searchsorted(times, t, "right")] for t in (self.entry, self.end))
        return self.censored - (upto - before)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Draw each row's censoring limit beyond its end; inf where the curve never reaches it."""
        times, events, at_risk = events_and_risk_sets(*self)
        # The curve is taken in logs, and kept above 0, since rows may enter after all others left.
        hazard = np.append(0, -np.cumsum(np.log(np.maximum(1 - events / at_risk, 1e-12))))
        reached = hazard[np.searchsorted(times, self.end, "right")]
        reached = reached + rng.standard_exponential(len(reached))
        return np.append(times, np.inf)[np.searchsorted(hazard[1:], reached, "right")]

    def log_likelihood(self) -> float:
        """The log-likelihood of the censoring limits under a piecewise constant hazard."""
        limits = self.end[self.censored]
        edges, ties = np.unique(
            np.quantile(limits, np.linspace(0, 1, _PIECES + 1)), return_counts=True
        )
        # A limit that many rows share gets a narrow piece to itself.
        narrow = 1e-6 * np.ptp(np.append(self.end, self.entry))
        edges = np.union1d(edges, np.append(edges[0], edges[ties > 1]) - narrow)
        counts = np.diff(np.searchsorted(np.sort(limits), edges, "right"))
        exposed = np.diff([(np.clip(edge, self.entry, self.end)).sum() for edge in edges])
        return float(counts @ np.log(np.maximum(counts, 1) / np.maximum(exposed, 1e-300)))


def _best_split(
    residuals: np.ndarray, columns: np.ndarray, levels: np.ndarray
) -> np.ndarray | None:
    """A mask of one side of the best split of the ``residuals``, or None if none is clear.

    A split is at a value of one of the ``columns``, or between the ``levels`` of one grouping.
    """
    count = len(residuals)
    variance = residuals.var()
    if count < 2 * _LEAST_LEAF or variance < 1e-12:
        return None
    residuals = residuals - residuals.mean()
    candidates = []
    if columns.size:
        strength = np.abs(residuals @ columns) / np.maximum(columns.std(axis=0), 1e-9)
        candidates.append((columns[:, strength.argmax()], 0))
    for codes in levels.T:
        sizes = np.bincount(codes)
        if (used := int(np.count_nonzero(sizes))) * _LEAST_LEAF <= count:
            # Levels that are ordered by their own residuals differ this much by chance.
            candidates.append((np.bincount(codes, residuals)[codes] / sizes[codes], used))
    best = _LEAST_CHI_SQUARE
    side = None
    below = np.arange(1, count)
    for values, by_chance in candidates:
        order = np.argsort(values, kind="stable")
        squares = np.cumsum(residuals[order])[:-1] ** 2 / (variance * below * (1 - below / count))
        squares *= (np.diff(values[order]) > 0) & (np.minimum(below, count - below) >= _LEAST_LEAF)
        if squares.max() - by_chance > best:
            best = squares.max() - by_chance
            side = values <= values[order[squares.argmax()]]
    return side


def _tree_leaves(
    follow_up: _FollowUp, columns: np.ndarray, levels: np.ndarray
) -> Iterator[np.ndarray]:
    """Grow a tree of rows whose censoring limits are alike, and yield the rows of each leaf."""
    pending = [(np.arange(len(columns)), 0)]
    while pending:
        at, depth = pending.pop()
        side = _best_split(follow_up.take(at).residuals(), columns[at], levels[at])
        if side is None or depth == _MOST_DEPTH:
            yield at
        else:
            pending += [(at[side], depth + 1), (at[~side], depth + 1)]


def draw_limits(
    y: np.ndarray,
    censored: np.ndarray,
    entry: np.ndarray | None,
    columns: np.ndarray,
    levels: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each row's censoring limit: its own if it is ``censored``, or a draw beyond ``y``, or inf.

    The limits may depend on rows-by-k ``columns``, and on the integer ``levels`` of k groupings.
    """
    if not censored.any():
        return np.full(len(y), np.inf)
    origin = np.zeros(len(y))
    follow_up = _FollowUp(y, censored, np.full(len(y), -np.inf))
    if entry is not None and np.ptp(start := np.maximum(entry, min(y.min(), 0.0))) > 0:
        # Follow-up may end at some age, or some time after entry. Rounding keeps the ties of that.
        digits = 10 - int(np.log10(np.abs(y).max() + np.ptp(start)))
        since = _FollowUp((y - start).round(digits), censored, np.zeros(len(y)))
        follow_up = _FollowUp(y, censored, start)
        columns = np.column_stack([columns, start])
        if since.log_likelihood() > follow_up.log_likelihood():
            origin = start
            follow_up = since
    columns = (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-300)
    limits = np.empty(len(y))
    for at in _tree_leaves(follow_up, columns, levels):
        limits[at] = origin[at] + follow_up.take(at).draw(rng)
    return np.where(censored, y, limits)
