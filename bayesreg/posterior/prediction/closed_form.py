"""The exact predictive distribution of a conjugate linear model, which needs no draws.

Given sigma, a row's response is Normal(x m, x V x' + sigma^2), for the coefficients' posterior mean
m and covariance V. Over sigma it is a Student-t under the conjugate prior, and otherwise a mixture
of those normals at the nodes of a quadrature rule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.model.conjugacy import Mixture
from bayesreg.numerics.logs import logsumexp
from bayesreg.posterior.prediction import normal_scores
from bayesreg.posterior.prediction.from_draws import LogDensity
from bayesreg.posterior.prediction.predictor import interval_ends


def _student_logpdf(z: np.ndarray, df: float) -> np.ndarray:
    """The log density of Student's t, which is the normal one if ``df`` is infinite."""
    if np.isinf(df):
        return -(z**2 + np.log(2 * np.pi)) / 2
    constant = np.log(special.poch(df / 2, 0.5) / np.sqrt(df * np.pi))
    return constant - (df + 1) / 2 * np.log1p(z**2 / df)


class ClosedForm(Mixture):
    """The predictive distribution of a conjugate linear model, with the methods of `Draws`."""

    @property
    def method(self) -> str:
        """How its densities are computed, in words."""
        return "closed form" if len(self.sigmas) == 1 else "quadrature over sigma"

    def _noise(self, rows: Rows) -> np.ndarray:
        """The noise sd: sigma at each quadrature node, or a column of the rows' known sds."""
        return rows.known["sigma"][:, None] if rows.known else self.sigmas

    def components(self, rows: Rows, noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """The locations and scales of the predictive mixture, as rows by quadrature nodes of sigma.

        They are of the mean response, or with ``noise`` of a new observation.
        """
        x = rows.x @ self.basis
        location = x @ self.means.T + (0.0 if rows.offset is None else rows.offset[:, None])
        variance = x**2 @ self.variances.T
        if noise:
            variance += self._noise(rows) ** 2
        return location, np.sqrt(variance)

    def _blocks(self, rows: Rows, noise: bool) -> Iterator[tuple[Rows, np.ndarray, np.ndarray]]:
        """Yield (block of rows, locations, scales) of the predictive mixture, to bound memory."""
        for block in rows.blocks(len(self.sigmas) + len(self.basis)):
            yield block, *self.components(block, noise)

    def summarise(self, rows: Rows, kind: str, prob: float) -> np.ndarray:
        """Each row's exact predictive mean, sd and central interval of mass ``prob``: (rows, 4).

        They are of a new observation if ``kind`` is "response", and otherwise of its mean.
        """
        kept = self.log_weights > -30
        df = self.df
        nodes = (self.means, self.variances, self.sigmas, self.log_weights)
        heavy = ClosedForm._make([self.basis, *(values[kept] for values in nodes), df])
        weights = special.softmax(heavy.log_weights)
        parts = []
        inflation = 1.0 if np.isinf(df) else df / (df - 2) if df > 2 else np.inf
        for _, location, scale in heavy._blocks(rows, kind == "response"):
            mean = location @ weights
            sd = np.sqrt((inflation * scale**2 + (location - mean[:, None]) ** 2) @ weights)
            ends = [mixture_quantile(location, scale, weights, df, p) for p in interval_ends(prob)]
            parts.append(np.column_stack([mean, sd, *ends]))
        return np.vstack(parts)

    def log_density(self, rows: Rows, corrected: bool = False) -> LogDensity:
        """Each row's exact log predictive density, with no Monte Carlo error.

        ``corrected`` is ignored, since an exact posterior needs no importance weights.
        """
        parts = []
        for block, location, scale in self._blocks(rows, True):
            z = (block.response[:, None] - location) / scale
            logpdf = _student_logpdf(z, self.df)
            parts.append(logsumexp(logpdf - np.log(scale) + self.log_weights, axis=1))
        return LogDensity.exact(np.concatenate(parts))

    def residuals(self, rows: Rows, keys: Callable[[], np.ndarray] | None = None) -> np.ndarray:
        """The quantile residuals of new rows, from the exact predictive distribution.

        ``keys`` is ignored, since a continuous response has no ties to break.
        """
        parts = [
            _mixture_residuals(
                (block.response[:, None] - location) / scale, self.log_weights, self.df
            )
            for block, location, scale in self._blocks(rows, True)
        ]
        return np.concatenate(parts)

    def left_out_residuals(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Leave-one-out quantile residuals of training rows, and a mask of the unreliable ones.

        Those are the rows without which sigma would move beyond the nodes.
        """
        parts = []
        beyond = []
        df = self.df
        for block, location, scale in self._blocks(rows, False):
            noise = self._noise(block)
            kept = np.maximum(1 - (scale / noise) ** 2, 1e-12)
            t = (block.response[:, None] - location) / (noise * np.sqrt(kept))
            log_weights = self.log_weights + t**2 / 2 + np.log(noise / np.sqrt(kept))
            log_weights = special.log_softmax(log_weights, axis=1)
            if np.isfinite(df):
                t = t * np.sqrt((df - 1) / np.maximum(df - t**2, 1e-15 * df))
            parts.append(_mixture_residuals(t, log_weights, df - 1))
            beyond.append((log_weights[:, [0, -1]].max(axis=1) > -12) & (len(self.sigmas) > 1))
        return np.concatenate(parts), np.concatenate(beyond)


def _mixture_residuals(t: np.ndarray, log_weights: np.ndarray, df: float) -> np.ndarray:
    """The residuals under a mixture of normals, or under one Student-t, from standard scores."""
    if np.isinf(df):
        tails = (logsumexp(special.log_ndtr(s * t) + log_weights, 1) for s in (1, -1))
        return normal_scores.from_tails(*tails)
    t = t[:, 0]
    z = -special.ndtri(special.stdtr(df, -np.abs(t)))
    return np.sign(t) * np.where(z < 37, z, np.sqrt((df - 0.5) * np.log1p(t**2 / df)))


def mixture_quantile(
    location: np.ndarray, scale: np.ndarray, weights: np.ndarray, df: float, p: float
) -> np.ndarray:
    """Each row's ``p`` quantile of a mixture of normals, or of one Student-t if ``df`` is finite.

    ``location`` and ``scale`` are rows by components. It takes Newton steps inside a bracket,
    which is about twice as quick as SciPy's ``find_root``, and most of what `predict` costs.
    """
    own = location + scale * (special.ndtri(p) if np.isinf(df) else special.stdtrit(df, p))
    low = own.min(axis=1)
    high = own.max(axis=1)
    x = own @ weights
    at = np.flatnonzero(high > low)
    for _ in range(100):
        z = (x[at, None] - location[at]) / scale[at]
        miss = special.ndtr(z) @ weights - p
        slope = (np.exp(-0.5 * z**2) / scale[at]) @ weights / np.sqrt(2 * np.pi)
        low[at] = np.where(miss < 0, x[at], low[at])
        high[at] = np.where(miss > 0, x[at], high[at])
        step = x[at] - miss / (slope + 1e-300)
        x[at] = np.where((step >= low[at]) & (step <= high[at]), step, (low[at] + high[at]) / 2)
        if not len(at := at[np.abs(miss) > 1e-8]):
            break
    return x
