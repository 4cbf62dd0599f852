"""Whether some new columns would improve the mean, and by how much."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.diagnostics.misfit.finding import FEWEST_SPARE, MOVED
from bayesreg.numerics.orthonormal import whitening
from bayesreg.posterior.penalised_fit import PenalisedFit

# A change of the mean matters from this many noise sds. Rare events tell so little each that a
# change of the linear predictor, which is about a share of the odds or of the rate, counts too.
LARGE = 0.1
LARGE_ON_LINK = 0.2
PROMISING = 0.02
# A direction is new if the model leaves this share of its information.
_NEW = 1e-7

# How much serial correlation raises the variance of a sum of the scores with these weights.
type Inflation = Callable[[np.ndarray], float]


class Trial(NamedTuple):
    """The result of testing whether some new columns would improve the mean.

    ``gain`` is twice the log-likelihood gained, less twice the degrees of freedom in the same
    units. ``size`` is the root mean square change in noise sds, and ``words`` say how far off that
    leaves the fit. ``moved`` is the most that the change moves any combination of the present
    slopes, in its sds.
    """

    p_value: float
    gain: float
    size: float
    large: bool
    words: str
    moved: float = 0.0


def sized(model: PenalisedFit, p_value: float, gain: float, size: float, noise: float) -> Trial:
    """Package a test of the mean as a `Trial`, and judge whether the misfit is large.

    ``size`` is the sum of squares of the change in the linear predictor, weighted by the Fisher
    information. ``noise`` is the overdispersion. The result has the change in noise sds.
    """
    in_sds = np.sqrt(size / noise / len(model.eta))
    on_link = np.sqrt(size / model.weights.sum())
    large = in_sds >= LARGE or model.response.relative_misfit(on_link) >= LARGE_ON_LINK
    words = model.response.describe_misfit(in_sds, on_link)
    return Trial(p_value, gain, in_sds, large, words)


def _pearson(model: PenalisedFit) -> float:
    """Pearson's statistic of the model's scores."""
    response = model.response
    floor = response.pearson_floor(model.weights)
    return response.recording.pearson_statistic(model.scores, model.weights, floor, model.penalty)


def _overdispersion(model: PenalisedFit, pearson: float, spare: int) -> float:
    """How many times more the scores vary than the family says.

    ``pearson`` is the part of Pearson's statistic that the new columns leave unexplained.
    """
    response = model.response
    return response.score_variance(max(pearson / spare, response.least_score_variance()))


class _Score(NamedTuple):
    """The score ``statistic`` of ``df`` new columns, and the ``size`` of their change in eta."""

    statistic: float
    df: int
    size: float

    def f_test(self, model: PenalisedFit, statistic: float, noise: float, variance: float) -> Trial:
        """The F test of a chi-square ``statistic`` of these columns, with the size of the change.

        ``noise`` is the overdispersion of all the scores, and ``variance`` that along the columns.
        """
        df = self.df
        ratio = max(statistic, 0) / variance
        p_value = special.fdtrc(df, model.response.score_variance_df(model.spare - df), ratio / df)
        real = self.size * max(1 - df * variance / (self.statistic + 1e-300), 0)
        return sized(model, p_value, statistic - 2 * df * noise, real, noise)


def each_alone(model: PenalisedFit, columns: np.ndarray) -> list[Trial | None]:
    """The score test with which `trial` screens, for each of the ``columns`` by itself."""
    w = model.weights
    spare = model.spare - 1
    weighted = w[:, None] * columns
    step = model.solve(weighted)
    rest = columns - model.moved(step)
    whole = np.einsum("ij,ij->j", weighted, columns)
    information = np.einsum("ij,ij->j", weighted, rest)
    testable = (information > _NEW * whole) & (spare >= max(FEWEST_SPARE, 2))
    scores = model.gradient_along(step, -rest)
    estimates = scores / np.where(testable, information, np.inf)
    if len(model.effects):
        rest = columns - model.projected(columns, w)
    sizes = w @ rest**2 * estimates**2
    pearson = _pearson(model)

    def tested(k: int) -> Trial:
        """The test of one column."""
        score = _Score(float(scores[k] * estimates[k]), 1, sizes[k])
        noise = _overdispersion(model, pearson - score.statistic, spare)
        return score.f_test(model, score.statistic, noise, noise)

    return [tested(k) if testable[k] else None for k in range(len(testable))]


def _slope_shift(model: PenalisedFit, step: np.ndarray, size: float) -> float:
    """The squared omitted-variable bias of the slopes, in posterior sds.

    ``step`` is how far the coefficients move to mimic the omitted term. The intercept's part does
    not count. Nor does what the slopes would mimic by chance of an unrelated term of this ``size``.
    """
    count, width = model.dense.shape
    length = step @ model.slope_precision @ step
    return max(length - 5 * width * size / count, 0.0)


def trial(
    model: PenalisedFit,
    columns: np.ndarray,
    inflation: Inflation | None = None,
    centred: bool = False,
) -> Trial | None:
    """Test whether adding ``columns`` to a model at its mode improves the mean.

    Gives None if they add nothing new, or if the rows are too few. The score test screens. A
    promising direction must also pass the likelihood-ratio test, with a variance that allows for an
    outlier, or for more noise, just where the columns differ. If they are ``centred``, so that the
    other slopes keep their meaning beside them, a change is also large if it moves those slopes.
    """
    w = model.weights
    columns = columns @ whitening((columns.T * w) @ columns)
    step = model.solve(w[:, None] * columns)
    rest = columns - model.moved(step)
    turn = whitening(columns.T @ (w[:, None] * rest), _NEW, relative=False)
    df = turn.shape[1]
    spare = model.spare - turn.shape[1]
    if not df or spare < max(FEWEST_SPARE, 2 * df):
        return None
    # Along each column, the present parameters take the opposite of the step that mimics it.
    slopes = -model.gradient_along(step, -rest) @ turn
    rest = rest @ turn
    score_statistic = float(slopes @ slopes)
    change = rest @ slopes
    size = w @ change**2
    if len(model.effects):  # Group effects hide a misfit from the test, but it is still there.
        whole = columns @ (turn @ slopes)
        size = w @ (whole - model.projected(whole, w)) ** 2
    noise = variance = _overdispersion(model, _pearson(model) - score_statistic, spare)

    moved = 0.0
    if centred:
        moved = float(np.sqrt(_slope_shift(model, step[0] @ (turn @ slopes), size) / noise))

    def result(statistic: float) -> Trial:
        """The F test of a chi-square ``statistic``, with the size of the change."""
        judged = _Score(score_statistic, df, size).f_test(model, statistic, noise, variance)
        return judged._replace(large=judged.large or moved >= MOVED, moved=moved)

    if (screened := result(score_statistic)).p_value > PROMISING or not screened.large:
        return screened

    def refit() -> tuple[float, np.ndarray, float]:
        """The likelihood-ratio statistic, and the scores and overdispersion with the columns."""
        wider = model.extended(columns @ turn)
        ratio = 2 * (wider.value - model.value)
        return ratio, wider.scores, min(noise, _overdispersion(wider, _pearson(wider), spare))

    one_step = score_statistic, model.scores - w * change, noise
    gain, left, noise = model.response.check_by_refitting(one_step, refit)
    leverage = w * (rest**2).sum(axis=1) + 1 - model.spare / len(w)
    left = np.where(leverage > 0.9, model.scores, left / (1 - leverage.clip(0, 0.9)))
    variance = max(noise, (change**2 @ left**2) / score_statistic)
    if inflation:
        variance *= inflation(np.sqrt(w) * change)
    variance = model.response.score_variance(variance)
    return result(min(score_statistic, gain))._replace(gain=gain - 2 * df * noise)
