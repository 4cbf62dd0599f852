"""Whether some further columns would improve the mean, and by how much."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.diagnostics.misfit.finding import FEWEST_SPARE, MOVED
from bayesreg.posterior.penalised_fit import PenalisedFit, whitening

# A change of the mean matters from this many noise sds. Rare events tell so little each that a
# change of the linear predictor, which is about a share of the odds or of the rate, counts too.
LARGE, LARGE_ON_LINK = 0.1, 0.2
_PROMISING = 0.02

# How much serial correlation raises the variance of a sum of the scores with these weights.
type Inflation = Callable[[np.ndarray], float]


class Trial(NamedTuple):
    """``gain`` is twice the log-likelihood gained, less twice ``df`` in the same units.

    ``size`` is the root mean square change in noise sds, and ``on_link`` that of eta. ``moved``
    is the most that the change moves any combination of the present slopes, in its sds.
    """

    p_value: float
    gain: float
    df: int
    size: float
    on_link: float
    large: bool
    moved: float = 0.0


def sized(
    model: PenalisedFit, p_value: float, gain: float, df: int, size: float, noise: float
) -> Trial:
    """Judge a change whose sum of squares, weighted by the information, is ``size``."""
    in_sds, on_link = np.sqrt(size / noise / len(model.eta)), np.sqrt(size / model.weights.sum())
    large = in_sds >= LARGE or (not model.family.additive and on_link >= LARGE_ON_LINK)
    return Trial(float(p_value), gain, df, float(in_sds), float(on_link), bool(large))


def _noise(model: PenalisedFit, squares: float, spare: int) -> float:
    """How much more the scores vary than the family says."""
    if model.family.qualitative:
        return 1.0
    return max(squares / spare, 1e-12 if model.family.normal and model.auxiliary else 1.0)


def _squares(model: PenalisedFit) -> float:
    if model.family.censored:  # A row's observed information varies with its own outcome.
        return float(model.scores @ model.scores / model.weights.mean())
    # The floor keeps one improbable count among rare ones from passing for overdispersion.
    floor = 0.05 * model.weights.mean() * model.family.discrete
    weights = np.maximum(model.weights, floor + 1e-300)
    share = (model.weights / weights).mean()
    return float((model.scores**2 / weights).sum() / share + model.penalty)


def _moved(model: PenalisedFit, step: np.ndarray, size: float) -> float:
    """The squared length, in sds, of the ``step`` that the slopes take to mimic a change.

    The intercept's part of the step does not count. Nor does what the slopes would mimic by chance
    of an unrelated change of this ``size``.
    """
    count, width = model.dense.shape
    precision = np.linalg.inv(model.solve(np.zeros((count, 1)), np.eye(width))[0])
    constant = np.linalg.lstsq(model.dense, np.ones(count), rcond=None)[0]
    along = constant @ precision
    length = step @ precision @ step - (along @ step) ** 2 / (along @ constant + 1e-300)
    return max(length - 5 * width * size / count, 0.0)


def trial(
    model: PenalisedFit,
    columns: np.ndarray,
    inflation: Inflation | None = None,
    centred: bool = False,
) -> Trial | None:
    """Test ``columns`` at a mode; None if they add nothing, or if the rows are too few.

    The score test screens. A promising direction must also pass the likelihood-ratio test, with a
    variance that allows for an outlier, or for a larger spread, just where the columns differ.
    If they are ``centred``, so that the other slopes keep their meaning beside them, a change is
    also large if it moves those slopes.
    """
    w, root = model.weights, np.sqrt(model.weights)[:, None]
    columns = columns @ whitening((columns.T * w) @ columns)
    step = model.solve(w[:, None] * columns)
    rest = columns - model.moved(step)
    values, turn = np.linalg.eigh(columns.T @ (w[:, None] * rest))
    turn = turn[:, values > 1e-7] / np.sqrt(values[values > 1e-7])
    df, spare = turn.shape[1], model.spare - turn.shape[1]
    if not df or spare < max(FEWEST_SPARE, 2 * df):
        return None
    pull = model.scores @ rest + model.gap @ model.root @ step[0] + model.effects @ step[1]
    slopes, rest = pull @ turn, rest @ turn
    score_statistic, change = float(slopes @ slopes), rest @ slopes
    size = w @ change**2
    if len(model.effects):  # Group effects hide a misfit from the test, but it is still there.
        whole = columns @ (turn @ slopes)
        size = w @ (whole - model.projected(whole, w)) ** 2
    noise = spread = _noise(model, _squares(model) - score_statistic, spare)

    moved = 0.0
    if centred:
        moved = float(np.sqrt(_moved(model, step[0] @ (turn @ slopes), size) / noise))

    def result(statistic: float) -> Trial:
        ratio = max(statistic, 0) / spread
        p_value = special.fdtrc(df, 1e9 if model.family.qualitative else spare, ratio / df)
        real = size * max(1 - df * spread / (score_statistic + 1e-300), 0)
        judged = sized(model, p_value, statistic - 2 * df * noise, df, real, noise)
        return judged._replace(large=judged.large or moved >= MOVED, moved=moved)

    if (screened := result(score_statistic)).p_value > _PROMISING or not screened.large:
        return screened
    statistic, gain, left = score_statistic, score_statistic, model.scores - w * change
    if not model.family.normal:
        wider = model.extended(columns @ turn)
        gain, left = 2 * (wider.value - model.value), wider.scores
        statistic, noise = (
            min(score_statistic, gain),
            min(noise, _noise(model, _squares(wider), spare)),
        )
    spread = noise
    if not model.family.qualitative:
        leverage = w * (rest**2).sum(axis=1) + 1 - model.spare / len(w)
        left = np.where(leverage > 0.9, model.scores, left / (1 - leverage.clip(0, 0.9)))
        spread = max(noise, (change**2 @ left**2) / score_statistic)
    spread *= 1.0 if inflation is None else inflation(root[:, 0] * change)
    return result(statistic)._replace(gain=gain - 2 * df * noise)
