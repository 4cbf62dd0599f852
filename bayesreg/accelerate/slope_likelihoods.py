"""Each shrunk slope's Gaussian likelihood, the other coefficients integrated out, from few rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesreg.data.moments import norms


class Likelihoods(NamedTuple):
    """Each coefficient's ``precision`` and gradient at zero, and the posterior ``mean`` of all."""

    precision: np.ndarray
    pull: np.ndarray
    mean: np.ndarray


def by_rows(rows: np.ndarray, sds: np.ndarray) -> Likelihoods:
    """The likelihoods when ``rows`` is [X y] with unit noise, and the priors have these ``sds``.

    A coefficient whose sd is infinite has a flat prior, and gets no likelihood. By Woodbury's
    identity, only a matrix of rows by rows is factorised.
    """
    free = np.isinf(sds)
    sds = np.where(free, 0.0, sds)
    sizes = norms(rows[:, :-1][:, free])
    unshrunk = rows[:, :-1][:, free] / sizes
    inverse = np.linalg.pinv(unshrunk)
    rest = rows - unshrunk @ (inverse @ rows)
    scaled = rest[:, :-1] * sds
    values, vectors = linalg.eigh(scaled @ scaled.T, check_finite=False)
    white = (vectors / np.sqrt(1 + np.maximum(values, 0))).T @ rest
    precision = np.einsum("ij,ij->j", white, white)[:-1]
    pull = white[:, -1] @ white[:, :-1]
    mean = sds**2 * pull
    mean[free] = inverse @ (rows @ np.append(-mean, 1)) / sizes
    # This takes each slope's own prior out again.
    left = np.maximum(1 - sds**2 * precision, 1e-12)
    return Likelihoods(precision / left, pull / left, mean)
