"""Quantile residuals (Dunn and Smyth, 1996): z = ndtri(P(Y < y) + u P(Y = y)), for a uniform u.

The probabilities come from the family's tails, or else from y's rank among simulations.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.model.families.base import ETA, BaseFamily, Values, take
from bayesreg.model.families.tail_probabilities import log_tails
from bayesreg.numerics.logs import logsumexp


def from_tails(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The standard normal quantile z, from log P(Z < z) and log P(Z > z).

    It uses the smaller tail, which is the more precise.
    """
    least = np.clip(np.minimum(lower, upper), -1e300, np.log(0.5))
    return np.where(lower < upper, 1.0, -1.0) * special.ndtri_exp(least)


def _from_ranks(below: Any, tied: Any, own: Any, share: Any) -> np.ndarray:
    """The normal score of a response, from the weight of the simulations ``below`` and ``tied``.

    The response itself has the weight ``own``, and a ``share`` of the ties count as below it.
    """
    return special.ndtri((below + share * (tied + own)) / (1 + own))


def of_cells(family: BaseFamily, y: Any, values: Values, rng: np.random.Generator) -> np.ndarray:
    """The quantile residual of each row under each draw, with ties broken at random."""
    eta = values[ETA]
    # Evenly spaced along a row, so that an average over the row keeps little of the noise.
    share = (rng.random((len(eta), 1)) + np.arange(eta.shape[1]) / eta.shape[1]) % 1
    share = rng.permuted(share, axis=1).clip(1e-12, 1 - 1e-12)
    if tails := log_tails(family, y, values, share):
        return from_tails(*tails)
    count = int(np.clip(4e6 // eta.size, 30, 1000))
    below = 0.0
    tied = 0.0
    for _ in range(count):
        other = family.simulate(rng, values)
        below = below + (other < y) / count
        tied = tied + (other == y) / count
    return _from_ranks(below, tied, 1 / count, share)


def shares(keys: np.ndarray) -> np.ndarray:
    """Turn random 64-bit integers into uniform numbers strictly between 0 and 1."""
    return ((keys >> np.uint64(12)) + 0.5) / 2**52


def of_mixture(
    family: BaseFamily, rows: Rows, values: Values, log_weights: Any, keys: np.ndarray
) -> np.ndarray:
    """Quantile residuals under a weighted mixture of draws; each row's key breaks its ties."""
    share = shares(keys)
    y = rows.response[:, None]
    if tails := log_tails(family, y, values, share[:, None]):
        return from_tails(*(logsumexp(t + log_weights, 1) for t in tails))
    rngs = enumerate(map(np.random.default_rng, keys))
    others = np.array([family.simulate(rng, take(values, k)) for k, rng in rngs])
    weights = np.broadcast_to(np.exp(log_weights), others.shape)
    below, tied, own = ((weights * part).sum(axis=1) for part in (others < y, others == y, weights))
    return _from_ranks(below, tied, own, share)
