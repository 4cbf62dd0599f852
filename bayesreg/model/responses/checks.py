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
        """The set of checks of the noise that applies when every response was seen exactly."""
        return "continuous"

    def censored_checks(self) -> tuple[CensoredCheck, ...]:
        """The checks of the noise's distribution that apply under censoring."""
        return "estimated dispersion" if self.family.dispersion else "dispersion", "skew", "tails"

    def count_checks(self, trials: np.ndarray) -> tuple[CountCheck, ...]:
        """The checks that apply only to counts, on rows with these ``trials``."""
        return ()

    def cluster_tests(self, information: np.ndarray) -> tuple[ClusterTest, ...]:
        """The tests of small clusters that hold, beside the score test, with this information."""
        return "likelihood ratio", "ranks"

    def check_predictors[T](self, one: Callable[[], T], each_level: Callable[[], T]) -> T:
        """Run the checks of ``one`` linear predictor, or those of one for ``each_level``."""
        return one()

    def check_by_refitting[T](self, one_step: T, refit: Callable[[], T]) -> T:
        """The result of ``refit``, or ``one_step`` where a single linear step is exact."""
        return one_step if self.family.normal else refit()

    def check_draws(self, theta: np.ndarray, draws: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """The family's parameters, at ``indices``, to pair with independent draws of eta.

        ``theta`` holds evenly spaced quantiles of each, and ``draws`` is the whole posterior.
        """
        return theta[:, indices]

    def score_variance(self, estimate: float) -> float:
        """The scores' variance over their information that a test assumes, given an estimate."""
        return estimate

    def score_variance_df(self, spare: int) -> float:
        """The degrees of freedom of `score_variance`, with ``spare`` residual ones."""
        return spare

    def least_score_variance(self) -> float:
        """The floor under that estimate: 1, unless a Gaussian's sd is itself estimated."""
        return 1e-12 if self.family.normal and self.family.parameters else 1.0

    def capped_score_variance(self, estimate: float, mean_square: float) -> float:
        """The ``estimate``, but for additive noise at most the scores' own ``mean_square``.

        A score that fades far out, as a Student-t's does, is small.
        """
        return min(estimate, mean_square) if self.family.additive else estimate

    def pearson_floor(self, information: np.ndarray) -> float:
        """The least information by which a row's squared score is divided."""
        return 0.0

    def pearson_threshold(self) -> float:
        """The information in a row from which Pearson's statistic is a chi-square, if any."""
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
