"""Rank every pair of predictors as an interaction, at the cost of two matrix products.

With u the rows' scores and a, b two centred columns, the statistic of their product is

    z^2 = (sum of u a b)^2 / sum of (u a b)^2,

which is about chi-square on one degree of freedom if the model needs no such term, whatever the
spread of the noise. It ignores what the model's own columns absorb, so it only chooses the pairs
that are worth a proper test.
"""

from __future__ import annotations

import numpy as np

from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.posterior.penalised_fit import PenalisedFit


def evidence(model: PenalisedFit, predictors: list[Variable]) -> np.ndarray:
    """The largest z^2 among the products of each two ``predictors``, as a square matrix.

    Factors have several products, and the largest of k exceeds one by about 2 log k by chance, so
    that much is taken off.
    """
    columns = np.hstack([x.columns for x in predictors])
    columns -= model.weights @ columns / model.weights.sum()
    scored = model.scores[:, None] * columns
    squares = (scored.T @ columns) ** 2 / ((scored**2).T @ columns**2 + 1e-300)
    df = np.array([x.df for x in predictors])
    starts = df.cumsum() - df
    largest = np.maximum.reduceat(np.maximum.reduceat(squares, starts, axis=0), starts, axis=1)
    return largest - 2 * np.log(np.outer(df, df))
