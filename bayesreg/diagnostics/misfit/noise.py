"""Residuals from several draws of the corrected model: what the checks of the noise read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.model.families.base import Values
from bayesreg.posterior.penalised_fit import PenalisedFit
from bayesreg.posterior.prediction import normal_scores


@dataclass(frozen=True, eq=False)
class Noise:
    """A few draws of a model's parameters, and the residuals that they give.

    ``eta`` is rows by draws, and the ``auxiliary`` parameters have the same draws. Under a right
    model the residuals from one draw are independent, so a statistic's textbook distribution holds.
    Its mean over the draws varies less than that.
    """

    model: PenalisedFit
    eta: np.ndarray
    auxiliary: dict[str, np.ndarray]
    held_out: bool
    rng: np.random.Generator

    @property
    def values(self) -> Values:
        """The parameters of the response's distribution, by name, for each row and draw."""
        return self.model.values(self.eta, self.auxiliary)

    @cached_property
    def z(self) -> np.ndarray:
        """Quantile residuals, as rows by draws."""
        y = self.model.rows.response[:, None]
        return normal_scores.of_cells(self.model.family, y, self.values, self.rng).clip(-1e6, 1e6)

    @property
    def scores(self) -> np.ndarray:
        """The derivative of each row's log-likelihood in eta, as rows by draws."""
        return self.model.scores_at(self.values)

    @property
    def pearson(self) -> np.ndarray:
        """Pearson residuals, as rows by draws, shrunk where a row holds little information."""
        weights = self.model.weights
        return self.scores / np.sqrt(weights + weights.mean())[:, None]

    def p_value(self, statistics: np.ndarray) -> float:
        """A two-sided p-value, from a standard normal statistic for each draw.

        The training rows have drawn the posterior their way. On other rows, what the draws disagree
        about is one more source of error.
        """
        sd = np.sqrt(1 + 2 * self.held_out * statistics.var())
        return float(np.nan_to_num(2 * special.ndtr(-abs(statistics.mean()) / sd), nan=1.0))


def standardised(z: np.ndarray) -> np.ndarray:
    """Each column with mean 0 and sd 1."""
    return (z - z.mean(axis=0)) / (z.std(axis=0) + 1e-300)


def winsorised(z: np.ndarray) -> np.ndarray:
    """Each column about its median, with outliers moved in to about 3 sds of the bulk."""
    z = z - np.median(z, axis=0)
    limit = 2 * np.quantile(np.abs(z), 0.87, axis=0)
    return z.clip(-limit, limit)
