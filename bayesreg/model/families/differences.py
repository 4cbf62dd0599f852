"""Numerical derivatives of a log density, of any order, for code that cannot be traced.

A derivative is a product of central differences, D(h), with one factor for each variable. One step
of Richardson extrapolation, (4 D(h) - D(2 h)) / 3, leaves an error of order h^4. Each entry has its
own h, chosen from how fast its log density changes, so the units of y do not matter. A smooth
density's first and second derivatives are good to about six digits.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from bayesreg.model.families.autodiff import Paths
from bayesreg.model.families.links import Values

# The widest span of a variable that has a natural scale, as a share of that scale.
_WIDEST = 1 / 16
# Differences up to the fourth order reach this many steps from the point.
_STEPS_IN_A_SPAN = 8
_MOST_TRIES = 20


def _step(log_density: Callable[[Values], Any], name: str, scale: Any) -> np.ndarray:
    """The finite-difference step in the variable ``name``, for each entry of the log density.

    ``log_density`` takes changes of the variables. The search is for a span on either side over
    which it stays finite, and changes by a few hundredths. ``scale`` limits that span.
    """
    centre = log_density({})
    widest = _WIDEST * scale
    span = np.minimum(widest, 1.0)
    wanted = 0.03 + 1e-4 * np.abs(centre)
    for _ in range(_MOST_TRIES):
        change = np.maximum(*(np.abs(log_density({name: s}) - centre) for s in (span, -span)))
        widest = np.where(np.isfinite(change), widest, span / 8)
        # Near the mode, the change grows as the square of the span.
        better = np.fmin(span * np.sqrt(wanted / change).clip(0.01, 100), widest)
        unsettled = np.isfinite(centre) & (np.abs(np.log2(better / span)) > 0.5)
        if not unsettled.any():
            break
        span = np.where(unsettled, better, span)
    # A power of two is added to a large value without rounding.
    return 2 ** np.floor(np.log2(span)) / _STEPS_IN_A_SPAN


def partials(
    logpdf: Any, y: Any, values: Values, wanted: Paths, scales: Mapping[str, Any]
) -> list[Any]:
    """The ``wanted`` partial derivatives of ``logpdf(y, values)``, by central differences.

    ``scales`` has for each variable the distance over which the density may change its shape, or
    the distance to the end of its range. It is infinite for a variable in unknown units.
    """

    def log_density(changes: Values) -> Any:
        """The log density with these amounts added to some variables."""
        return logpdf(y, {**values, **{name: values[name] + by for name, by in changes.items()}})

    @cache
    def on_grid(*counts: int) -> Any:
        """The log density with each variable moved by its number of finite-difference steps."""
        return log_density({name: k * steps[name] for name, k in zip(steps, counts, strict=True)})

    def difference(path: tuple[str, ...], stride: int) -> Any:
        """The central difference quotient in each variable of ``path``, over ``stride`` steps."""
        variables = np.equal.outer(list(steps), path)
        total = 0.0
        for signs in itertools.product((1, -1), repeat=len(path)):
            total = total + math.prod(signs) * on_grid(*variables @ signs * stride)
        return total / math.prod(2 * stride * steps[name] for name in path)

    with np.errstate(all="ignore"):
        steps = {name: _step(log_density, name, scale) for name, scale in scales.items()}
        return [
            (4 * difference(path, 1) - difference(path, 2)) / 3 if path else log_density({})
            for path in wanted
        ]
