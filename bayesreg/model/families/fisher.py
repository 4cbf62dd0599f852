"""Each row's score and Fisher information in the linear predictor eta, for any family.

The score is u = d log p(y | eta) / d eta, and the information is its variance. They are what
Fisher scoring and score tests need. Arrays are rows by draws, as in `base`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.data.rows import LEAST, MOST
from bayesreg.model.families.base import ETA, BaseFamily, Values


def scores(family: BaseFamily, y: Any, values: Values, order: int = 1) -> np.ndarray:
    """The derivative of each log density in eta, of this ``order``; 0 where that is not finite."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(family.partials(y, values, [(ETA,) * order])[0], posinf=0, neginf=0)


def _observed_information(family: BaseFamily, values: Values) -> np.ndarray:
    """Minus the second derivative in eta of each censored row's log-likelihood, made positive."""
    least = values[LEAST]
    most = values[MOST]
    curvature = -scores(family, np.where(np.isinf(least), most, least), values, order=2)[:, 0]
    # Heavy tails and mixtures curve the other way in some rows; the others make up for those.
    positive = curvature.clip(0)
    return (positive * max(curvature.sum() / (positive.sum() + 1e-300), 0.2)).clip(1e-300)


def information(family: BaseFamily, values: Values) -> np.ndarray:
    """The variance of each row's score, from a formula or by simulation; ``values`` have one draw.

    Under censoring that depends on limits that the table does not hold, so the observed
    information stands in. It is right in a sum over rows, but varies with each row's outcome.
    """
    if family.censored:
        return _observed_information(family, values)

    def simulated(eta: np.ndarray, count: int) -> np.ndarray:
        """The mean squared score of ``count`` responses simulated at each ``eta``."""
        cells = {**values, ETA: np.repeat(eta[:, None], count, axis=1)}
        y = family.simulate(np.random.default_rng(0), cells)
        # A trial fit can explain a zero as an extra one, and send its row's mean to overflow.
        return np.nan_to_num((scores(family, y, cells) ** 2).mean(axis=1), posinf=0) + 1e-300

    with np.errstate(all="ignore"):
        if (exact := family.information(values)) is not None:
            return exact[:, 0].clip(1e-300)
        eta = values[ETA][:, 0]
        if sum(np.ndim(value) == 2 for value in values.values()) > 1:
            return simulated(eta, 60)
        grid = np.unique(np.quantile(eta, np.linspace(0, 1, 17)))
        return np.exp(np.interp(eta, grid, np.log(simulated(grid, 600))))


def scoring_steps(family: BaseFamily) -> int:
    """The most steps of Fisher scoring to take. One reaches the mode of a quadratic."""
    return 1 if family.normal else 25


def quadratic_range(family: BaseFamily, values: Values) -> float:
    """How far eta can move before a normal approximation of the likelihood is not to be trusted.

    It is one noise sd for a censored continuous y, infinite for other additive noise, and else 1.
    """
    if family.censored and not family.discrete:
        return information(family.untruncated, values).mean() ** -0.5
    return np.inf if family.additive else 1.0


def net_of_cutpoints(family: BaseFamily, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The design matrix ``x``, centred on its weighted means if the family is ordinal.

    The cutpoints absorb those means, as an intercept would. Other families get ``x`` back.
    """
    return x - weights @ x / weights.sum() if family.cuts else x
