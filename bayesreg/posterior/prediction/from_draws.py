"""The predictive distribution as an average over posterior draws."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.model.spec import Spec
from bayesreg.numerics import psis
from bayesreg.posterior.prediction import normal_scores
from bayesreg.posterior.prediction.predictor import Predictor, rows_where


class LogDensity(NamedTuple):
    """Each row's log mean density, and each (chain, draw)'s influence on their weighted sum.

    To first order the sum's Monte Carlo error is that of the mean of ``influence``, which adds
    up over sets of rows. ``effective`` is the number of draws that each row's mean rests on, and
    ``thin`` counts the rows in which one draw gives most of it.
    """

    pointwise: np.ndarray
    influence: np.ndarray
    effective: np.ndarray
    thin: int

    @classmethod
    def exact(cls, pointwise: np.ndarray) -> LogDensity:
        """Wrap the rows' log densities as a result with no Monte Carlo error."""
        return cls(pointwise, np.zeros((1, 1)), np.full(len(pointwise), np.inf), 0)


def sum_over_draws(logs: np.ndarray, counts: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Log-sum-exp each row of ``logs``, rows by draws, in place, with Monte Carlo diagnostics.

    Returns each row's log sum, its effective number of terms, and its sum as a multiple of its
    largest term; and each draw's share in those sums, added over the rows with weights ``counts``.
    """
    top = np.maximum(logs.max(axis=1), -1e300)
    with np.errstate(divide="ignore", invalid="ignore"):
        logs -= top[:, None]
        terms = np.exp(logs, out=logs)
        total = terms.sum(axis=1)
        effective = np.nan_to_num(total**2 / np.vecdot(terms, terms))
        return [np.log(total) + top, effective, total], counts / total @ terms


def joined(parts: Iterable[tuple[Any, Any]]) -> tuple[np.ndarray, Any]:
    """Merge (table, total) results of blocks of rows: stack the tables, and add the totals."""
    tables = []
    total = 0.0
    for table, own in parts:
        tables.append(table)
        total += own
    return np.hstack(tables), total


class Draws:
    """The predictive distribution under ``theta``, which is chains by draws by parameters.

    ``log_ratio`` and ``shortcuts`` are those of `Posterior`. A short cut's result ends with a mask
    of the rows that it leaves to the full sum. ``method`` says how densities are computed.
    """

    def __init__(
        self,
        spec: Spec,
        theta: np.ndarray,
        seed: int = 0,
        parameter: str | None = None,
        log_ratio: Any = None,
        shortcuts: Any = None,
    ) -> None:
        """Pool the chains into one predictor, and keep their shape for Monte Carlo errors."""
        flat = theta.reshape(-1, theta.shape[-1])
        self.predictor = Predictor(spec, flat, seed, parameter)
        self._shape = theta.shape[:2]
        self._log_ratio = log_ratio
        self._shortcuts = shortcuts
        self.method = f"average over {len(flat):,} posterior draws"

    def summarise(self, rows: Rows, kind: str, prob: float) -> np.ndarray:
        """Each row's predictive mean, sd and central interval of mass ``prob``, over the draws."""
        predictor = self.predictor
        shortcuts = predictor.response.shortcuts_to_means(self._shortcuts)
        if not shortcuts or kind not in ("mean", "link"):
            return predictor.summarise(rows, kind, prob)
        summary, rest = shortcuts.summarise(rows, kind, prob, predictor.parameter)
        if rest.any():
            summary[rest] = predictor.summarise(rows_where(rows, rest), kind, prob)
        return summary

    def log_density(self, rows: Rows, corrected: bool = False) -> LogDensity:
        """Each row's log predictive density: the log of its likelihood averaged over the draws.

        If ``corrected``, an approximation's draws get Pareto-smoothed importance weights towards
        the posterior.
        """
        predictor = self.predictor
        count = len(self.predictor.theta)
        log_weights = psis.smooth(self._log_ratio)[0] if corrected else -np.log(count)

        def of_piece(piece: Rows) -> tuple[np.ndarray, Any]:
            """The `sum_over_draws` of the weighted densities of some rows."""
            return joined(
                sum_over_draws(predictor.logpdf(block) + log_weights, block.counts)
                for block in predictor.blocks(piece)
            )

        table = np.full((3, len(rows)), np.inf)
        rest = np.ones(len(rows), dtype=bool)
        influence = np.zeros(count)
        if self._shortcuts and not corrected:
            table[0], influence, rest = self._shortcuts.log_density(rows)
        if rest.any():
            table[:, rest], shares = joined(predictor.map_pieces(of_piece, rows_where(rows, rest)))
            influence = influence + count * (shares - rows.counts @ rest * np.exp(log_weights))
        pointwise, effective, multiple = table
        thin = int((multiple < min(2, count / 100)).sum())
        return LogDensity(pointwise, influence.reshape(self._shape), effective, thin)

    def residuals(self, rows: Rows, keys: Callable[[], np.ndarray]) -> np.ndarray:
        """Quantile residuals of new rows. ``keys`` gives each a random integer, to break ties."""
        predictor = self.predictor
        left = keys()
        parts = []
        even = -np.log(len(predictor.theta))
        for block in predictor.blocks(rows):
            values = predictor.values(block)
            own, left = np.split(left, [len(block)])
            parts.append(normal_scores.of_mixture(predictor.family, block, values, even, own))
        return np.concatenate(parts)
