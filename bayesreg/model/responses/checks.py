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
from bayesreg.numerics.thinning import thinned

type NoiseChecks = Literal[
    "continuous", "counts", "counts with a dispersion", "labels", "cutpoints", "censored"
]
type CensoredCheck = Literal["dispersion", "estimated dispersion", "zeros", "skew", "tails"]
type ClusterTest = Literal["likelihood ratio", "ranks"]


class Number(Kind):
    """A real number."""

    def noise_checks(self) -> NoiseChecks:
        """The set of checks of the noise that applies when every response was seen exactly."""
        return "continuous"

    def censored_checks(self) -> tuple[CensoredCheck, ...]:
        """The checks of the noise's distribution that apply under censoring."""
        return "estimated dispersion" if self.family.dispersion else "dispersion", "skew", "tails"

    def count_checks(self, trials: np.ndarray) -> tuple[Literal["dispersion", "zeros"], ...]:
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
        if (family.multiplicative or family.odds) and on_link < 3:
            what = "odds are" if family.odds else "mean is"
            return f"the fitted {what} typically off by a factor of {np.exp(on_link):.3g}"
        return f"the fitted mean is typically off by {in_sds:.2f} noise sds"


class Time(Number):
    """A positive number that is modelled on the log scale, such as a lifetime."""


class Count(Number):
    """A whole number."""

    def noise_checks(self) -> NoiseChecks:
        return "counts with a dispersion" if self.family.dispersion else "counts"

    def censored_checks(self) -> tuple[CensoredCheck, ...]:
        if "zero" in self.family.parameters:  # Its share of zeros has checks of its own.
            return "dispersion", "skew", "tails"
        return "dispersion", "zeros", "skew", "tails"

    def count_checks(self, trials: np.ndarray) -> tuple[Literal["dispersion", "zeros"], ...]:
        own_zeros = "zero" in self.family.parameters and not self.family.free_parameters
        return ("dispersion",) if own_zeros else ("dispersion", "zeros")

    def cluster_tests(self, information: np.ndarray) -> tuple[ClusterTest, ...]:
        # The scores of rare events are far from symmetric.
        return ("likelihood ratio",) if np.median(information) >= 2 else ()

    def pearson_floor(self, information: np.ndarray) -> float:
        # It keeps one improbable count among rare ones from passing for overdispersion.
        return 0.05 * information.mean()

    def pearson_threshold(self) -> float:
        # A count whose variance is this large, and follows from its mean, is nearly normal.
        family = self.family
        return np.inf if family.parameters or family.censored or family.categorical else 3.0


class Proportion(Count):
    """A count of events among known trials."""

    def count_checks(self, trials: np.ndarray) -> tuple[Literal["dispersion", "zeros"], ...]:
        # One trial can vary in only one way.
        return super().count_checks(trials) if trials.max() > 1 else ()


class _Label(Number):
    """A label, whose variance is fixed by its probability, and which has no shape to check."""

    def noise_checks(self) -> NoiseChecks:
        return "labels"

    def score_variance(self, estimate: float) -> float:
        return 1.0

    def score_variance_df(self, spare: int) -> float:
        return 1e9


class Binary(_Label, Proportion):
    """One of two labels."""


class Level(_Label, Count):
    """One of several labels."""

    def check_predictors[T](self, one: Callable[[], T], each_level: Callable[[], T]) -> T:
        return each_level()


class OrderedLevel(Level):
    """One of several labels that have an order."""

    def noise_checks(self) -> NoiseChecks:
        return "cutpoints"

    def check_predictors[T](self, one: Callable[[], T], each_level: Callable[[], T]) -> T:
        return one()

    def check_draws(self, theta: np.ndarray, draws: np.ndarray, indices: np.ndarray) -> np.ndarray:
        # The cutpoints' common level moves with eta, so only their distances are drawn.
        cuts = thinned(draws, len(theta))[:, indices]
        centred = cuts - cuts.mean(axis=1, keepdims=True) + draws[:, indices].mean()
        return np.resize(centred, (len(theta), len(indices)))


class Complete(Kind):
    """Every response was seen exactly."""

    def noise_checks(self, response: Number) -> NoiseChecks:
        """The set of checks of the noise that applies to a ``response`` recorded in this way."""
        return response.noise_checks()

    def cluster_tests(self, response: Number, information: np.ndarray) -> tuple[ClusterTest, ...]:
        """Those of `Number.cluster_tests` that hold for this recording."""
        return response.cluster_tests(information)

    def cluster_weights(self, information: np.ndarray) -> np.ndarray:
        """Each row's weight in a test of clustering, which must not depend on its outcome."""
        return information

    def pearson_statistic(
        self, scores: np.ndarray, information: np.ndarray, floor: float, penalty: float
    ) -> float:
        """The sum of squared scores over their information, at least ``floor``, plus a penalty."""
        floored = np.maximum(information, floor + 1e-300)
        return float((scores**2 / floored).sum() / (information / floored).mean() + penalty)


class Censored(Complete):
    """Some responses are known only to lie in a range.

    A row's information is then the observed one, which varies with the row's own outcome.
    """

    def noise_checks(self, response: Number) -> NoiseChecks:
        return "censored"

    def cluster_tests(self, response: Number, information: np.ndarray) -> tuple[ClusterTest, ...]:
        return ()

    def cluster_weights(self, information: np.ndarray) -> np.ndarray:
        return np.ones_like(information)

    def pearson_statistic(
        self, scores: np.ndarray, information: np.ndarray, floor: float, penalty: float
    ) -> float:
        return float(scores @ scores / information.mean())
