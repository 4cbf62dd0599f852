"""The probabilities below and above a response, on the log scale and accurate however small.

Ties are split at random, as the quantile residuals of Dunn and Smyth (1996) need.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.data.rows import LEAST, MOST
from bayesreg.model.families.base import BaseFamily, Values, cells
from bayesreg.model.families.betabinomial import BetaBinomial

# Below this, a tail that was found as 1 - cdf has no digits left.
_SUBTRACTED = 1e-13
_SMALLEST = 1e-290
# The probability given to a continuous response that lies on a bound of its truncation.
_ROUNDED = 0.01


def _extrapolated_tail(family: BaseFamily, side: int, y: Any, values: Values) -> np.ndarray:
    """Log P(Y is above y, or for ``side`` -1 below it), roughly.

    It is found by continuing the fall of the log density at y in a straight line.
    """
    step = 1.0 if family.discrete else 1e-6 * np.where(y == 0, 1.0, np.abs(y))
    here, there = (family.logpdf(at, values) for at in (y, y + side * step))
    fall = np.maximum(here - there, 1e-300)
    log_tail = there - np.log(-np.expm1(-fall)) if family.discrete else here + np.log(step / fall)
    return np.nan_to_num(log_tail, nan=-np.inf, neginf=-np.inf)


def log_tails(
    family: BaseFamily, y: Any, values: Values, share: Any
) -> tuple[np.ndarray, np.ndarray] | None:
    """Log P(Y < y) and log P(Y > y), or None for a family whose tails are too slow.

    The first includes a ``share`` of P(Y = y), and the second the rest of it.
    """
    if isinstance(family, BetaBinomial):  # The cost of its tails grows with y.
        return None
    if family.censored:
        return _censored_tails(family, y, values, share)
    atoms = family.atoms(np.ravel(y)).reshape(np.shape(y))

    def at(mask: np.ndarray) -> tuple[Any, Values]:
        """The response and the parameters in some cells of rows by draws."""
        return np.broadcast_to(y, mask.shape)[mask], cells(values, mask)

    with np.errstate(all="ignore"):
        upto = family.cdf(y, values)
        below = np.array(upto)
        above = 1 - upto
        tied = np.full(upto.shape, -np.inf)
        if family.discrete:
            tied = family.logpdf(y, values)
            below = upto - np.exp(tied)
            if (lost := below < 1e-6 * upto).any():
                value, rest = at(lost)
                below[lost] = family.cdf(value - 1, rest)
        elif atoms.any():  # As of a hurdle, or a censored response.
            less = family.cdf(y - 1e-12 * np.abs(y) - 1e-300, values)
            atom = upto - np.nan_to_num(less)
            below = np.where(atom > 1e-6, upto - atom, upto)
            tied = np.log(atom * (atom > 1e-6))
        if family.truncated and not family.discrete:
            # A value on its bound was rounded to it, and is not infinitely far out.
            least, most = family.support(values)
            edge = np.equal(y, least) | np.equal(y, most)
            tied = np.where(edge & ~atoms, np.log(_ROUNDED), tied)
        if (high := above < 1e-4).any():
            above[high] = family.sf(*at(high))
        sides = []
        for side, tail in ((-1, below), (1, above)):
            floor = _SUBTRACTED if side > 0 and family.free_parameters else _SMALLEST
            log_tail = np.log(np.nan_to_num(tail).clip(0))
            # Beside an atom that holds far more, what lies beyond it does not matter.
            if (far := ~(tail > floor) & (tied < np.log(floor) + 20)).any():
                log_tail[far] = np.minimum(
                    _extrapolated_tail(family, side, *at(far)), np.log(floor)
                )
            sides.append(np.logaddexp(log_tail, tied + np.log(share if side < 0 else 1 - share)))
    return sides[0], sides[1]


def _censored_tails(
    family: BaseFamily, y: Any, values: Values, share: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Log P(Y < y) and log P(Y > y) for quantile residuals, where some rows are censored.

    The probability of a censored row's range is split: a ``share`` goes to the first, and the rest
    to the second.
    """
    exact = log_tails(family.uncensored, y, values, share)
    assert exact is not None
    ends = family.ends(values[LEAST], values[MOST])
    tied = family.logpdf(y, values)
    lower, upper = (
        np.logaddexp(family.log_beyond(end, values, side), tied + np.log(part))
        for end, side, part in zip(ends, (False, True), (share, 1 - share), strict=True)
    )
    censored = values[LEAST] < values[MOST]
    return np.where(censored, lower, exact[0]), np.where(censored, upper, exact[1])
