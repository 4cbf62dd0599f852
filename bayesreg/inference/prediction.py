"""Predictions and pointwise densities from draws, in blocks of rows. Nothing is compiled."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.inference import new_groups
from bayesreg.inference.posterior import Mixture
from bayesreg.model.priors.effects import Effects
from bayesreg.model.spec import Spec

KINDS = ("link", "mean", "response")
COLUMNS = pd.Index(["mean", "sd", "lower", "upper"])


class Predictor:
    """Maps rows to (rows, draws) arrays, for draws by theta.

    A new level of a group term gets a draw of a new group, fixed by its label and ``seed``. A
    density integrates over that group's effect instead.
    """

    def __init__(self, spec: Spec, theta: np.ndarray, seed: int = 0) -> None:
        self.spec, self.theta, self.seed = spec, theta, seed
        self.family, self.aux = spec.family, spec.layout.aux(theta)
        self._effects = [block for block in spec.blocks if isinstance(block, Effects)]
        self._factors: dict[int, np.ndarray] = {}

    def blocks(self, rows: Rows) -> Iterator[Rows]:
        """Split ``rows`` so that no result is large."""
        return rows.blocks(len(self.theta))

    def _factor(self, term: int) -> np.ndarray:
        if term not in self._factors:
            self._factors[term] = self._effects[term].covariance_factor(self.theta)
        return self._factors[term]

    def _new_level(self, term: int, label: str) -> np.ndarray:
        digest = hashlib.sha256(f"{term}:{label}".encode()).digest()
        rng = np.random.default_rng([self.seed, int.from_bytes(digest[:8])])
        noise = rng.standard_normal((len(self.theta), len(self._effects[term].effects), 1))
        return (self._factor(term) @ noise)[..., 0]

    def link(self, rows: Rows, draw_new: bool = True) -> np.ndarray:
        """The linear predictor; without ``draw_new``, the effects of new levels are zero."""
        layout = self.spec.layout
        eta = rows.x @ self.theta[:, : layout.width].T
        for term, (level, z, new) in enumerate(rows.groups):
            count, start = len(self._effects[term].dim[1]), layout.effect_starts[term]
            seen = level < count
            for k in range(z.shape[1]):
                effects = self.theta[:, start + k * count + level * seen]
                eta += effects.T * (z[:, k] * seen)[:, None]
            for unseen in np.unique(level[~seen]) if draw_new else ():
                at = level == unseen
                eta[at] += z[at] @ self._new_level(term, new[unseen - count]).T
        if rows.offset is not None:
            eta += rows.offset[:, None]
        return eta

    def _unseen(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Which rows a new level's effects reach, and the sd that those add to their predictor."""
        columns = [
            group.z * (group.level >= len(block.dim[1]))[:, None]
            for group, block in zip(rows.groups, self._effects, strict=False)
        ]
        at = np.any([np.zeros(len(rows)), *(z.any(axis=1) for z in columns)], axis=0)
        variance = np.zeros((at.sum(), len(self.theta)))
        for term, z in enumerate(columns if at.any() else ()):
            variance += sum((z[at] @ column) ** 2 for column in self._factor(term).T)
        return at, np.sqrt(variance)

    def logpdf(self, rows: Rows) -> np.ndarray:
        """The log-likelihood of one unit of each row."""
        eta, (at, sd), family = self.link(rows, False), self._unseen(rows), self.family
        with np.errstate(all="ignore"):
            found = family.logpdf(rows.response[:, None], eta, self.aux, rows.given_column)
            if len(sd):
                new = rows.take(at)
                found[at] = new_groups.logpdf(family, new, eta[at], sd, self.aux, self.seed)
        return found

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """E[y] at this linear predictor; for a binomial, of one trial."""
        return self.family.expectation(eta, self.aux)

    def forecast(self, rows: Rows) -> np.ndarray:
        """`mean` given only what each draw knows, so averaged over the effects of a new level."""
        eta, (at, sd) = self.link(rows, False), self._unseen(rows)
        found = self.mean(eta)
        if len(sd):
            found[at] = new_groups.expectation(self.family, eta[at], sd, self.aux)
        return found

    def simulate(self, rows: Rows, kind: str, rng: np.random.Generator) -> np.ndarray:
        """Draws of the linear predictor, the mean or a new observation."""
        eta = self.link(rows)
        if kind == "response":
            return self.family.simulate(rng, eta, self.aux, rows.given_column)
        return eta if kind == "link" else self.mean(eta)

    def summarise(self, rows: Rows, kind: str, prob: float) -> np.ndarray:
        """Mean, sd and interval; each row's result depends on that row alone."""
        levels = np.array([(1 - prob) / 2, (1 + prob) / 2])
        found = []
        for block in self.blocks(rows):
            eta = self.link(block)
            if kind == "response":
                found.append(self._response(block, eta, levels))
            else:
                values = eta if kind == "link" else self.mean(eta)
                found.append(_describe(values, levels, False))
        return np.vstack(found)

    @cached_property
    def _probabilities(self) -> np.ndarray:
        """Evenly spaced and shared by all rows, which adds far less noise than random ones."""
        count = len(self.theta)
        return (np.random.default_rng(self.seed).permutation(count) + 0.5) / count

    def replicates(self, rows: Rows, eta: np.ndarray) -> np.ndarray:
        """New responses, from random numbers that all rows share."""
        family, given = self.family, rows.given_column
        values = family.quantile(self._probabilities, eta, self.aux, given)
        if values is None:
            values = np.empty_like(eta)
            for k in range(len(rows)):
                rng, known = np.random.default_rng(self.seed), None if given is None else given[k]
                values[k] = family.simulate(rng, eta[k], self.aux, known)
        return values

    def _response(self, rows: Rows, eta: np.ndarray, levels: np.ndarray) -> np.ndarray:
        family = self.family
        if family.labelled:
            p = self.mean(eta).mean(axis=1, keepdims=True)
            return np.hstack([p, np.sqrt(p * (1 - p)), levels > 1 - p])
        found = _describe(self.replicates(rows, eta), levels, family.discrete)
        if moments := family.moments(eta, self.aux, rows.given_column):
            mean, variance = moments
            found[:, 0] = mean.mean(axis=1)
            found[:, 1] = np.sqrt(mean.var(axis=1) + np.mean(variance, axis=-1))
        elif not family.mu_is_mean:
            found[~family.has_mean(eta, self.aux).all(axis=1), :2] = np.nan
        return found


def _describe(values: np.ndarray, levels: np.ndarray, discrete: bool) -> np.ndarray:
    ordered, count = np.sort(values, axis=1), values.shape[1]
    if discrete:
        ends = ordered[:, np.ceil(levels * count).astype(int) - 1]
    else:
        at, part = np.divmod(levels * (count - 1), 1)
        low, high = (
            ordered[:, at.astype(int)],
            ordered[:, np.minimum(at + 1, count - 1).astype(int)],
        )
        # NaN sorts last, where it would pass for a large value.
        ends = np.where(np.isnan(ordered[:, -1:]), np.nan, low + part * (high - low))
    return np.column_stack([values.mean(axis=1), values.std(axis=1, ddof=1), ends])


def components(mixture: Mixture, rows: Rows, noise: bool) -> tuple[np.ndarray, np.ndarray]:
    """Location and scale of each row under each node."""
    x = rows.x @ mixture.basis
    location = x @ mixture.means.T + (0.0 if rows.offset is None else rows.offset[:, None])
    variance = x**2 @ mixture.variances.T
    if noise:
        variance += mixture.sigmas**2 if rows.given is None else rows.given[:, None] ** 2
    return location, np.sqrt(variance)


def exact_logpdf(mixture: Mixture, rows: Rows) -> np.ndarray:
    """The log predictive density of each row."""
    from scipy import stats

    found = []
    for block in rows.blocks(len(mixture.sigmas) + len(mixture.basis)):
        location, scale = components(mixture, block, True)
        z = (block.response[:, None] - location) / scale
        logpdf = stats.norm.logpdf(z) if np.isinf(mixture.df) else stats.t.logpdf(z, mixture.df)
        found.append(special.logsumexp(logpdf - np.log(scale) + mixture.log_weights, axis=1))
    return np.concatenate(found)


def exact_summary(mixture: Mixture, rows: Rows, kind: str, prob: float) -> np.ndarray:
    """Mean, sd and interval of the predictive distribution, without draws."""
    kept = mixture.log_weights > -30
    mixture = mixture._replace(
        means=mixture.means[kept],
        variances=mixture.variances[kept],
        sigmas=mixture.sigmas[kept],
        log_weights=mixture.log_weights[kept],
    )
    weights, df = special.softmax(mixture.log_weights), mixture.df
    inflation = 1.0 if np.isinf(df) else df / (df - 2) if df > 2 else np.inf
    found = []
    for block in rows.blocks(len(weights) + len(mixture.basis)):
        location, scale = components(mixture, block, kind == "response")
        mean = location @ weights
        sd = np.sqrt((inflation * scale**2 + (location - mean[:, None]) ** 2) @ weights)
        ends = [_quantile(location, scale, weights, df, (1 + side * prob) / 2) for side in (-1, 1)]
        found.append(np.column_stack([mean, sd, *ends]))
    return np.vstack(found)


def _quantile(
    location: np.ndarray, scale: np.ndarray, weights: np.ndarray, df: float, p: float
) -> np.ndarray:
    """Newton's method, kept inside a bracket, on each row's mixture."""
    own = location + scale * (special.ndtri(p) if np.isinf(df) else special.stdtrit(df, p))
    low, high, x = own.min(axis=1), own.max(axis=1), own @ weights
    at = np.flatnonzero(high > low)
    for _ in range(100):
        z = (x[at, None] - location[at]) / scale[at]
        miss = special.ndtr(z) @ weights - p
        slope = (np.exp(-0.5 * z**2) / scale[at]) @ weights / np.sqrt(2 * np.pi)
        low[at], high[at] = np.where(miss < 0, x[at], low[at]), np.where(miss > 0, x[at], high[at])
        step = x[at] - miss / (slope + 1e-300)
        x[at] = np.where((step >= low[at]) & (step <= high[at]), step, (low[at] + high[at]) / 2)
        if not len(at := at[np.abs(miss) > 1e-8]):
            break
    return x


def as_table(values: np.ndarray, index: pd.Index) -> pd.DataFrame:
    """Label a summary."""
    return pd.DataFrame(values, index=index, columns=COLUMNS.view(), copy=False)
