"""Scores of rows under a latent model."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.base.errors import ApproximationWarning, BayesRegError, listing, warn
from bayesreg.base.results import Score
from bayesreg.latents import bounds
from bayesreg.latents.network import Weights
from bayesreg.latents.spec import Spec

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
    """

    reconstruction: float
    kl: float
    terms: pd.DataFrame

    def _card(self) -> tuple[str, list[tuple[str, str]]]:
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
    """

    exact: bool
    slack: float

    def _card(self) -> tuple[str, list[tuple[str, str]]]:
        """The printed score, whose title says whether it is exact or a bound."""
        rows = super()._card()[1]
        if self.exact:
            return "Log likelihood", rows
        rows.insert(3, ("slack", f"{self.slack:.2g} per row"))
        return "Lower bound on the log likelihood", rows


def _over_repeats(repeats: np.ndarray, index: pd.Index) -> tuple[pd.Series, float]:
    """Average the repeats of each row's score, and find the Monte Carlo error of the total."""
    pointwise = repeats.mean(axis=0)
    if not np.isfinite(pointwise).all():
        raise BayesRegError(
            f"The score overflows at rows {listing(index[~np.isfinite(pointwise)][:5])}: they "
            f"are very far from the training rows. Check their values and units."
        )
    totals = repeats.sum(axis=1)
    mcse = float(totals.std(ddof=1) / np.sqrt(len(totals))) if len(totals) > 1 else 0.0
    return pd.Series(pointwise, index=index), mcse


def elbo(
    spec: Spec, weights: Weights, values: np.ndarray, index: pd.Index, draws: int, seed: int
) -> ElboScore:
    """Score rows by the ELBO."""
    points = bounds.normal_points(_REPEATS, math.ceil(draws / _REPEATS), spec.n_latent, seed)
    with np.errstate(over="ignore", invalid="ignore"):
        reconstruction, kl = bounds.elbo_terms(spec, weights, values, points)
        pointwise, mcse = _over_repeats(reconstruction - kl, index)
    terms = pd.DataFrame({"reconstruction": reconstruction.mean(axis=0), "kl": kl}, index=index)
    sampled = f"analytic KL, reconstruction from {points[..., 0].size:,} quasi-random draws"
    return ElboScore._of(
        pointwise.rename("elbo"),
        mcse=mcse,
        method="closed form" if spec.linear_gaussian else sampled,
        reconstruction=float(terms["reconstruction"].sum()),
        kl=float(kl.sum()),
        terms=terms,
    )


def log_likelihood(
    spec: Spec, weights: Weights, values: np.ndarray, index: pd.Index, draws: int, seed: int
) -> LikelihoodScore:
    """Score rows by log p(x), or by the importance-weighted bound with ``draws`` samples."""
    with np.errstate(over="ignore", invalid="ignore"):
        if spec.linear_gaussian:
            repeats = bounds.exact_log_likelihood(spec, weights, values)[None]
            method = "exact: the closed form of the linear-Gaussian decoder"
        else:
            # Few samples make a noisy bound, so it is repeated more often.
            count = max(_REPEATS, 512 // draws)
            points = bounds.normal_points(count, draws, spec.n_latent, seed)
            repeats = bounds.importance_bounds(spec, weights, values, points)
            method = f"importance-weighted lower bound, {draws:,} samples, mean of {count} repeats"
        pointwise, mcse = _over_repeats(repeats, index)
    slack = float((bounds.log_mean_exp(repeats) - pointwise.to_numpy()).mean())
    if slack > _MOST_SLACK:
        warn(
            f"The importance-weighted bound is loose: pooling its repeats raises it by "
            f"{slack:.2g} per row. Raise draws above {draws:,} before comparing models by it.",
            ApproximationWarning,
        )
    pointwise, exact = pointwise.rename("log_likelihood"), spec.linear_gaussian
    return LikelihoodScore._of(pointwise, mcse=mcse, method=method, exact=exact, slack=slack)
