"""How each kind of response is checked: which tests apply, and on what scale they judge a misfit.

The tests themselves are in ``diagnostics/misfit``, which looks them up by the names given here.
A row's score is the derivative of its log-likelihood in the linear predictor eta, and its
information is the variance of that score.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from bayesreg.model.responses.base import Kind

type NoiseChecks = Literal[
    "continuous", "counts", "counts with a dispersion", "labels", "cutpoints", "censored"
]
type CensoredCheck = Literal["dispersion", "estimated dispersion", "zeros", "skew", "tails"]
type CountCheck = Literal["dispersion", "zeros"]
type ClusterTest = Literal["likelihood ratio", "ranks"]


class Number(Kind):
    """A real number."""

    def noise_checks(self) -> NoiseChecks:
        """The name of the set of residual checks for an uncensored response: "continuous"."""
        return "continuous"

    def censored_checks(self) -> tuple[CensoredCheck, ...]:
        """The checks of the noise's distribution that apply under censoring."""
        return "estimated dispersion" if self.family.dispersion else "dispersion", "skew", "tails"

    def count_checks(self, trials: np.ndarray) -> tuple[CountCheck, ...]:
        """The names of the checks of overdispersion and zeros to run: none, as y is no count."""
        return ()

    def cluster_tests(self, information: np.ndarray) -> tuple[ClusterTest, ...]:
        """The tests for clustered residuals that are valid besides the score test: here, both.

        They are the likelihood-ratio test and the rank test. ``information`` is each row's Fisher
        information, which matters only for counts.
        """
        return "likelihood ratio", "ranks"

    def check_predictors[T](self, one: Callable[[], T], each_level: Callable[[], T]) -> T:
        """Call ``one``, which checks the fit of a model with a single linear predictor.

        A categorical response calls ``each_level`` instead, as it has a predictor for each level.
        """
        return one()

    def check_by_refitting[T](self, one_step: T, refit: Callable[[], T]) -> T:
        """Return ``one_step`` for a Gaussian model, where it is exact; else call ``refit``.

        ``one_step`` is a test's result from a linear approximation, and ``refit`` computes it in
        full.
        """
        return one_step if self.family.normal else refit()

    def check_draws(self, theta: np.ndarray, draws: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Values of the auxiliary parameters for simulated checks: ``theta[:, indices]``.

        ``theta`` holds evenly spaced posterior quantiles of each. An ordinal response uses
        ``draws``, the whole posterior, instead.
        """
        return theta[:, indices]

    def score_variance(self, estimate: float) -> float:
        """The overdispersion factor that a score test should assume: here, the ``estimate``."""
        return estimate

    def score_variance_df(self, spare: int) -> float:
        """The denominator degrees of freedom of an F test of misfit: ``spare``, the residual df."""
        return spare

    def least_score_variance(self) -> float:
        """The least overdispersion to assume: 1, or about 0 if a normal sd is estimated."""
        return 1e-12 if self.family.normal and self.family.parameters else 1.0

    def capped_score_variance(self, estimate: float, mean_square: float) -> float:
        """The overdispersion ``estimate``, under an identity link capped at ``mean_square``.

        That is the scores' own mean square, which is small if they fade far out, as Student's do.
        """
        return min(estimate, mean_square) if self.family.additive else estimate

    def pearson_floor(self, information: np.ndarray) -> float:
        """The floor under each row's variance in Pearson's chi-square: 0 for a continuous y."""
        return 0.0

    def pearson_threshold(self) -> float:
        """The information per row above which Pearson's statistic is chi-square: here, infinite."""
        return np.inf

    def relative_misfit(self, on_link: float) -> float:
        """A change of eta as a rough share of the mean or odds; 0 if eta is in y's own units."""
        return 0.0 if self.family.additive else on_link

    def describe_misfit(self, in_sds: float, on_link: float) -> str:
        """Say how far off the fitted mean is, as a factor where the link gives one."""
        family = self.family
        if family.link in ("log", "logit") and on_link < 3:
            what = "mean is" if family.multiplicative else "odds are"
            return f"the fitted {what} typically off by a factor of {np.exp(on_link):.3g}"
        return f"the fitted mean is typically off by {in_sds:.2f} noise sds"
