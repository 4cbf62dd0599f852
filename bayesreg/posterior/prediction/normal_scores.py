"""Where a response falls in its distribution, as a normal score that stays exact in the tails."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.data.rows import LEAST, MOST, Rows
from bayesreg.model.families.base import ETA, BaseFamily, Values, take
from bayesreg.numerics.logs import logsumexp

# Below this, a tail that was found as 1 - cdf has no digits left.
_SUBTRACTED = 1e-13
_SMALLEST = 1e-290
_ROUNDED = 0.01


def from_tails(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The normal score with these log tail probabilities; the smaller one has the digits."""
    least = np.clip(np.minimum(lower, upper), -1e300, np.log(0.5))
    return np.where(lower < upper, 1.0, -1.0) * special.ndtri_exp(least)


def _far(family: BaseFamily, side: int, y: Any, values: Values) -> np.ndarray:
    """Log P(Y is beyond y), by continuing the fall of the log density at y in a straight line."""
    step = 1.0 if family.discrete else 1e-6 * np.where(y == 0, 1.0, np.abs(y))
    here, there = (family.logpdf(at, values) for at in (y, y + side * step))
    fall = np.maximum(here - there, 1e-300)
    log_tail = there - np.log(-np.expm1(-fall)) if family.discrete else here + np.log(step / fall)
    return np.nan_to_num(log_tail, nan=-np.inf, neginf=-np.inf)


def log_tails(
    family: BaseFamily, y: Any, values: Values, share: Any
) -> tuple[np.ndarray, np.ndarray] | None:
    """Log P(Y < y) and log P(Y > y), with ``share`` of P(Y = y) in the first and the rest in the
    second. None for a family with no distribution function.
    """  # noqa: D205
    shape = values[ETA].shape
    if family.censored:
        return _of_ranges(family, y, values, share)

    def at(cells: np.ndarray) -> tuple[Any, Values]:
        own = {name: np.broadcast_to(value, shape)[cells] for name, value in values.items()}
        return np.broadcast_to(y, shape)[cells], own

    with np.errstate(all="ignore"):
        if not family.quick_tails or (upto := family.cdf(y, values)) is None:
            return None
        below, above, tied = np.array(upto), 1 - upto, np.full(shape, -np.inf)
        if family.discrete:
            tied = family.logpdf(y, values)
            below = upto - np.exp(tied)
            if (lost := below < 1e-6 * upto).any():
                value, rest = at(lost)
                below[lost] = family.cdf(value - 1, rest)
        elif family.atoms(np.ravel(y)).any():  # As of a hurdle, or a censored response.
            less = family.cdf(y - 1e-12 * np.abs(y) - 1e-300, values)
            atom = upto - np.nan_to_num(np.asarray(less))
            below, tied = np.where(atom > 1e-6, upto - atom, upto), np.log(atom * (atom > 1e-6))
        if family.truncated and not family.discrete:
            # A value on its bound was rounded to it, and is not infinitely far out.
            edge = np.equal(y, family.support(values)[0]) | np.equal(y, family.support(values)[1])
            tied = np.where(
                edge & ~family.atoms(np.ravel(y)).reshape(np.shape(y)), np.log(_ROUNDED), tied
            )
        if (high := above < 1e-4).any():
            above[high] = family.sf(*at(high))
        sides = []
        for side, tail in ((-1, below), (1, above)):
            floor = _SUBTRACTED if side > 0 and family.free_parameters else _SMALLEST
            log_tail = np.log(np.nan_to_num(tail).clip(0))
            # Beside an atom that holds far more, what lies beyond it does not matter.
            if (far := ~(tail > floor) & (tied < np.log(floor) + 20)).any():
                log_tail[far] = np.minimum(_far(family, side, *at(far)), np.log(floor))
            sides.append(np.logaddexp(log_tail, tied + np.log(share if side < 0 else 1 - share)))
    return sides[0], sides[1]


def _of_ranges(
    family: BaseFamily, y: Any, values: Values, share: Any
) -> tuple[np.ndarray, np.ndarray]:
    """`log_tails`, where a censored response is tied with all that lies in its range."""
    exact = log_tails(family.uncensored, y, values, share)
    assert exact is not None
    ends, tied = family.ends(values[LEAST], values[MOST]), family.logpdf(y, values)
    lower, upper = (
        np.logaddexp(family.log_beyond(end, values, side), tied + np.log(part))
        for end, side, part in zip(ends, (False, True), (share, 1 - share), strict=True)
    )
    censored = values[LEAST] < values[MOST]
    return np.where(censored, lower, exact[0]), np.where(censored, upper, exact[1])


def from_ranks(below: Any, tied: Any, own: Any, share: Any) -> np.ndarray:
    """The score of a rank among simulations, in which the observation has the weight ``own``."""
    return special.ndtri((below + share * (tied + own)) / (1 + own))


def of_cells(family: BaseFamily, y: Any, values: Values, rng: np.random.Generator) -> np.ndarray:
    """A score for each cell of ``eta``, with ties broken at random."""
    eta = values[ETA]
    # Evenly spaced along a row, so that an average over the row keeps little of the noise.
    share = (rng.random((len(eta), 1)) + np.arange(eta.shape[1]) / eta.shape[1]) % 1
    share = rng.permuted(share, axis=1).clip(1e-12, 1 - 1e-12)
    if tails := log_tails(family, y, values, share):
        return from_tails(*tails)
    count, below, tied = int(np.clip(4e6 // eta.size, 30, 1000)), 0.0, 0.0
    for _ in range(count):
        other = family.simulate(rng, values)
        below, tied = below + (other < y) / count, tied + (other == y) / count
    return from_ranks(below, tied, 1 / count, share)


def shares(keys: np.ndarray) -> np.ndarray:
    """Random integers as numbers between 0 and 1."""
    return ((keys >> np.uint64(12)) + 0.5) / 2**52


def of_mixture(
    family: BaseFamily, rows: Rows, values: Values, log_weights: Any, keys: np.ndarray
) -> np.ndarray:
    """Quantile residuals under a weighted mixture of draws; each row's key breaks its ties."""
    share, y = shares(keys), rows.response[:, None]
    if tails := log_tails(family, y, values, share[:, None]):
        return from_tails(*(logsumexp(t + log_weights, 1) for t in tails))
    rngs = enumerate(map(np.random.default_rng, keys))
    others = np.array([family.simulate(rng, take(values, k)) for k, rng in rngs])
    weights = np.broadcast_to(np.exp(log_weights), others.shape)
    below, tied, own = ((weights * part).sum(axis=1) for part in (others < y, others == y, weights))
    return from_ranks(below, tied, own, share)
