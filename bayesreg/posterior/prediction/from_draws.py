"""The interface of a predictive distribution, and its form as an average over posterior draws."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.model.spec import Spec
from bayesreg.numerics import psis
from bayesreg.numerics.logs import logsumexp
from bayesreg.posterior.prediction import normal_scores
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.prediction.shortcuts import Shortcuts, rows_where


class LogDensity(NamedTuple):
    """Each row's log mean density, and each (chain, draw)'s influence on their weighted sum.

    To first order the sum's Monte Carlo error is that of the mean of ``influence``, which adds
    up over sets of rows. ``thin`` counts the rows whose average rests on very few draws.
    """

    pointwise: np.ndarray
    influence: np.ndarray
    thin: int

    @classmethod
    def exact(cls, pointwise: np.ndarray) -> LogDensity:
        """Densities that have no Monte Carlo error."""
        return cls(pointwise, np.zeros((1, 1)), 0)


class CorrectedDensity(NamedTuple):
    """Each row's log predictive density, and the effective number of draws that it rests on.

    The Monte Carlo error of their weighted sum is that of the mean of ``influence`` over draws.
    """

    elpd: np.ndarray
    effective: np.ndarray
    influence: np.ndarray


class Predictive(Protocol):
    """A predictive distribution. It holds no training rows, so it can be sent to a worker."""

    @property
    def method(self) -> str:
        """How its densities are computed, in words."""

    def summarise(self, rows: Rows, kind: str, prob: float) -> np.ndarray:
        """Each row's mean, sd and interval."""

    def log_density(self, rows: Rows) -> LogDensity:
        """Score rows under the fit as it stands."""

    def corrected_density(self, rows: Rows) -> CorrectedDensity:
        """Score rows with an approximation weighted back to the posterior, as in PSIS-LOO."""

    def residuals(self, rows: Rows, keys: Callable[[], np.ndarray]) -> np.ndarray:
        """Quantile residuals of new rows. ``keys`` gives each a random integer, to break ties."""


def influence(counts: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Each draw's share in the error of a sum over rows of log(weighted mean density).

    ``before`` are the normalised weights, and ``after`` those times the density, normalised again.
    """
    return counts @ (after - before) * after.shape[1]


class Draws:
    """The `Predictive` that averages over ``theta``, which is chains by draws by parameters."""

    def __init__(
        self,
        spec: Spec,
        theta: np.ndarray,
        seed: int = 0,
        parameter: str | None = None,
        log_ratio: np.ndarray | float = 0.0,
        shortcuts: Shortcuts | None = None,
    ) -> None:
        flat = theta.reshape(-1, theta.shape[-1])
        self._predictor, self._shape = Predictor(spec, flat, seed), theta.shape[:2]
        self._parameter, self._log_ratio = parameter, log_ratio + np.zeros(len(flat))
        self._shortcuts = shortcuts
        self.method = f"average over {len(flat):,} posterior draws"

    def summarise(self, rows: Rows, kind: str, prob: float) -> np.ndarray:
        """See `Predictive.summarise`."""
        predictor = self._predictor
        shortcuts = predictor.response.shortcuts_to_means(self._shortcuts)
        if not shortcuts or kind not in ("mean", "link"):
            return predictor.summarise(rows, kind, prob, self._parameter)
        summary, rest = shortcuts.summarise(rows, kind, prob, self._parameter)
        if rest.any():
            summary[rest] = predictor.summarise(rows_where(rows, rest), kind, prob, self._parameter)
        return summary

    def _log_density(self, rows: Rows) -> LogDensity:
        """`log_density` from every draw, with no short cut, and with a flat ``influence``."""
        predictor, count = self._predictor, len(self._predictor.theta)
        parts, shares, thin = [], np.zeros(count), 0
        for block in predictor.blocks(rows):
            density = predictor.logpdf(block)
            top = np.maximum(density.max(axis=1), -1e300)
            density = np.exp(np.subtract(density, top[:, None], out=density), out=density)
            mean = density.mean(axis=1)
            with np.errstate(divide="ignore", invalid="ignore"):
                parts.append(np.log(mean) + top)
                shares += (block.counts / mean) @ density
            thin += int((mean < min(2 / count, 0.01)).sum())
        return LogDensity(np.concatenate(parts), shares, thin)

    def log_density(self, rows: Rows) -> LogDensity:
        """See `Predictive.log_density`."""
        pointwise, rest = np.empty(len(rows)), np.ones(len(rows), dtype=bool)
        shares, thin = np.zeros(len(self._log_ratio)), 0
        if self._shortcuts:
            pointwise, shares, rest = self._shortcuts.log_density(rows)
        if rest.any():
            parts = self._predictor.map_pieces(self._log_density, rows_where(rows, rest))
            pointwise[rest] = np.concatenate([part.pointwise for part in parts])
            shares = shares + sum(part.influence for part in parts)
            thin = sum(part.thin for part in parts)
        return LogDensity(pointwise, shares.reshape(self._shape), thin)

    def corrected_density(self, rows: Rows) -> CorrectedDensity:
        """See `Predictive.corrected_density`."""
        log_weights = psis.smooth(self._log_ratio)[0]
        values, sizes, total = [], [], np.zeros(len(log_weights))
        for block in self._predictor.blocks(rows):
            terms = self._predictor.logpdf(block) + log_weights
            values.append(logsumexp(terms, axis=1))
            with np.errstate(invalid="ignore"):
                shares = np.exp(terms - values[-1][:, None])
            sizes.append(1 / (shares**2).sum(axis=1))
            total += influence(block.counts, np.exp(log_weights), shares)
        return CorrectedDensity(np.concatenate(values), np.nan_to_num(np.concatenate(sizes)), total)

    def residuals(self, rows: Rows, keys: Callable[[], np.ndarray]) -> np.ndarray:
        """See `Predictive.residuals`."""
        predictor, left, parts = self._predictor, keys(), []
        even = -np.log(len(predictor.theta))
        for block in predictor.blocks(rows):
            values, (own, left) = predictor.values(block), np.split(left, [len(block)])
            parts.append(normal_scores.of_mixture(predictor.family, block, values, even, own))
        return np.concatenate(parts)
