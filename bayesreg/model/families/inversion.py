"""Quantiles, from the logs of both tail probabilities, of which the smaller has the digits.

``lower`` is log P(Y <= y) and ``upper`` is log P(Y > y), at the quantile y that is wanted.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.model.families.links import Values
from bayesreg.model.families.tracing import Function

_MOST_STEPS = 2200  # Enough to double across all floats, and then to halve back.


def from_smaller_tail(
    lower: Any, upper: Any, below: Function, above: Function, *shapes: Any
) -> Any:
    """Quantiles from SciPy's inverse of whichever tail is the smaller.

    ``below(*shapes, p)`` inverts the distribution function, and ``above`` the survival function.
    """
    lower, upper, *arrays = np.broadcast_arrays(lower, upper, *shapes)
    y = np.empty(lower.shape)
    low = lower < upper
    for function, at, log_p in ((below, low, lower), (above, ~low, upper)):
        y[at] = function(*(s[at] for s in arrays), np.exp(np.maximum(log_p[at], -700.0)))
    return y


def within(family: Any, first: Any, last: Any, lower: Any, upper: Any, values: Any) -> np.ndarray:
    """Quantiles of a family's distribution, truncated to ``first`` < y <= ``last``.

    ``lower`` and ``upper`` are the logs of the wanted probability and of its complement.
    """
    with np.errstate(all="ignore"):
        below, above = (
            np.logaddexp(
                upper + family.log_beyond(first, values, side),
                lower + family.log_beyond(last, values, side),
            )
            for side in (False, True)
        )
        return family.invert(below, above, values)


def search(family: Any, lower: Any, upper: Any, values: Values) -> np.ndarray:
    """Quantiles of any family, by doubling steps from mu and then by bisection.

    Each is the least y with P(Y <= y) >= exp(``lower``). For counts, this takes a third of the time
    of SciPy's ``bracket_root`` and ``find_root``.
    """
    start = np.clip(family.mu(values) * values.get("trials", 1), *family.support(values))
    arrays = np.broadcast_arrays(lower, upper, start, *values.values())
    lower, upper, y, *vectors = (np.ravel(array).astype(float) for array in arrays)
    cells = dict(zip(values, vectors, strict=True))
    y = np.nan_to_num(np.floor(y) if family.discrete else y).clip(-1e300, 1e300)
    low = np.full(len(y), -np.inf)
    high = np.full(len(y), np.inf)
    step = np.maximum(np.floor(np.sqrt(np.abs(y)) / 2), 1)
    at = np.arange(len(y))
    for _ in range(_MOST_STEPS):
        for side in (False, True):
            if len(own := at[(lower[at] > upper[at]) == side]):
                tail = family.log_beyond(y[own], {k: v[own] for k, v in cells.items()}, side)
                reached = tail <= upper[own] if side else tail >= lower[own]
                high[own[reached]] = y[own[reached]]
                low[own[~reached]] = y[own[~reached]]
        width = high[at] - low[at]
        size = np.minimum(np.abs(low[at]), np.abs(high[at]))
        at = at[
            (width > np.maximum(1e-13 * size, 1 if family.discrete else 1e-300)) & (size < 1e300)
        ]
        if not len(at):
            break
        middle = np.where(np.isinf(low[at]), high[at] - step[at], (low[at] + high[at]) / 2)
        middle = np.where(np.isinf(high[at]), low[at] + step[at], middle)
        y[at] = np.floor(middle) if family.discrete else middle
        step[at] = 2 * step[at]
    return high.reshape(arrays[0].shape)
