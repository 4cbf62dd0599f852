"""Scores of rows under a latent model."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.display import Facts
from bayesreg.base.errors import ApproximationWarning, BayesRegError, listing, warn
from bayesreg.base.results import Score, total_and_se
from bayesreg.latents.autoencoder import Autoencoder, log_mean_exp, normal_points

_REPEATS = 8
_MOST_SLACK = 0.5  # nats per row


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ElboScore(Score):
    """A `Score` of the ELBO, E_q[log p(x | z)] - KL(q(z | x) || p(z)), with its two terms.

    Attributes
    ----------
    reconstruction, kl : float
        The terms summed over rows, so that ``total = reconstruction - kl``.
    terms : pandas.DataFrame
        Columns ``reconstruction`` and ``kl``, for each row.
    total, mean, se, mcse, pointwise, n, method, note, units, df
        As in `Score`.
    """

    reconstruction: float
    kl: float
    terms: pd.DataFrame

    def _card(self) -> Facts:
        """The printed score, with its reconstruction and KL terms."""
        rows = super()._card()[1]
        rows[2:2] = [
            (label, f"{value:.2f} ({value / self.n:.4f} per row)")
            for label, value in (("reconstruction", self.reconstruction), ("KL", self.kl))
        ]
        return "ELBO", rows


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LikelihoodScore(Score):
    """A `Score` of log p(x), or of a lower bound on it.

    Attributes
    ----------
    exact : bool
        False for the importance-weighted bound.
    slack : float
        How much the bound rises per row when its repeats are pooled into one larger sample.
        Near 0, the bound is tight. 0 for an exact score.
    total, mean, se, mcse, pointwise, n, method, note, units, df
        As in `Score`.
    """

    exact: bool
    slack: float

    def _card(self) -> Facts:
        """The printed score, whose title says whether it is exact or a bound."""
        rows = super()._card()[1]
        if self.exact:
            return "Log likelihood", rows
        rows.insert(3, ("slack", f"{self.slack:.2g} per row"))
        return "Lower bound on the log likelihood", rows


def _averaged[S: Score](
    kind: type[S], name: str, repeats: np.ndarray, index: pd.Index, **rest: Any
) -> S:
    """Build a score of the class ``kind`` from Monte Carlo ``repeats``, of shape (repeats, rows).

    Each row's score is its mean over the repeats. The total gets a standard error across rows, and
    a Monte Carlo error across repeats.
    """
    pointwise = repeats.mean(axis=0)
    if not np.isfinite(pointwise).all():
        raise BayesRegError(
            f"The score overflows at rows {listing(index[~np.isfinite(pointwise)][:5])}: they "
            f"are very far from the training rows. Check their values and units."
        )
    totals = repeats.sum(axis=1)
    mcse = float(totals.std(ddof=1) / np.sqrt(len(totals))) if len(totals) > 1 else 0.0
    total, se, n = total_and_se(pointwise, None)
    rest |= {"units": f"{n:,.0f} rows", "df": n - 1}
    return kind(total, total / n, se, mcse, pd.Series(pointwise, index, name=name), n, **rest)


def elbo(net: Autoencoder, values: np.ndarray, index: pd.Index, draws: int, seed: int) -> ElboScore:
    """Score rows by the ELBO."""
    points = normal_points(_REPEATS, math.ceil(draws / _REPEATS), net.spec.n_latent, seed)
    reconstruction, kl = net.elbo_terms(values, points)
    terms = pd.DataFrame({"reconstruction": reconstruction.mean(axis=0), "kl": kl}, index=index)
    sampled = f"analytic KL, reconstruction from {points[..., 0].size:,} quasi-random draws"
    method = "closed form" if net.spec.linear_gaussian else sampled
    totals = terms.sum().to_dict()
    return _averaged(
        ElboScore, "elbo", reconstruction - kl, index, method=method, terms=terms, **totals
    )


def log_likelihood(
    net: Autoencoder, values: np.ndarray, index: pd.Index, draws: int, seed: int
) -> LikelihoodScore:
    """Score rows by log p(x), or by the importance-weighted bound with ``draws`` samples."""
    if exact := net.spec.linear_gaussian:
        points = np.empty(0)
        method = "exact: the closed form of the linear-Gaussian decoder"
    else:
        # Few samples make a noisy bound, so it is repeated more often.
        count = max(_REPEATS, 512 // draws)
        points = normal_points(count, draws, net.spec.n_latent, seed)
        method = f"importance-weighted lower bound, {draws:,} samples, mean of {count} repeats"
    repeats = net.log_likelihood(values, points)
    slack = float(log_mean_exp(repeats - repeats.mean(axis=0)).mean())
    score = _averaged(
        LikelihoodScore, "log_likelihood", repeats, index, method=method, exact=exact, slack=slack
    )
    if slack > _MOST_SLACK:
        warn(
            f"The importance-weighted bound is loose: pooling its repeats raises it by "
            f"{slack:.2g} per row. Raise draws above {draws:,} before comparing models by it.",
            ApproximationWarning,
        )
    return score
