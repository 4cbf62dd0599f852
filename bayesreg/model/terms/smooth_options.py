"""What a call of ``s`` may ask for, and the size of basis that its columns can carry."""

from __future__ import annotations

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.data import limits
from bayesreg.data.formulas.specials import Special, spelling
from bayesreg.model.terms import splines

# By the number of columns, as in mgcv.
DEFAULT_K = {1: 10, 2: 30}
FEWEST_VALUES = 5
_OPTIONS = ("k", "cyclic", "period")
_INSTEAD = {
    "cc": "For a cyclic curve, write cyclic=True and period=.",
    "cp": "For a cyclic curve, write cyclic=True and period=.",
    "re": "For group effects, write (1 | g).",
    "fs": "For a curve in each level, write s(x, by=g).",
}


def check(call: Special) -> None:
    """Refuse the arguments and options of a call of ``s`` that are wrong whatever the data."""
    options = dict(call.options)
    count = len(call.arguments)
    if count > 2 or len(set(call.sources)) < len(call.sources):
        raise BayesRegError(
            f"{call} cannot be fitted: a smooth takes one column, or two different ones for a "
            f"surface, and perhaps another as by=. Add further columns as smooths of their own."
        )
    if strange := [key for key in options if key not in _OPTIONS]:
        hint = _INSTEAD.get(options.get("bs", ""), "Remove it; the basis is a thin-plate spline.")
        raise BayesRegError(
            f"{call} has the unknown option {strange[0]}=; s takes k=, by=, cyclic= and period=. "
            f"{hint}"
        )
    k = options.get("k", DEFAULT_K[count])
    period = options.get("period")
    if not isinstance(k, int | float) or not k >= count + 2 or k % 1:
        raise BayesRegError(f"In {call}, k must be a whole number, {count + 2} or more; got {k!r}.")
    limits.enforce(k, limits.SMOOTH_K, f"In {call}, k", "Use a smaller one.")
    if not isinstance(cyclic := options.get("cyclic", period is not None), bool):
        raise BayesRegError(f"In {call}, cyclic must be True or False; got {cyclic!r}.")
    if period is not None and not cyclic:
        raise BayesRegError(f"{call} has a period, but is not cyclic. Remove one of the options.")
    if cyclic and count > 1:
        raise BayesRegError(f"{call} cannot be fitted: only a curve of one column can be cyclic.")
    if period is not None and (type(period) not in (int, float) or not 0 < period < np.inf):
        raise BayesRegError(f"In {call}, period must be a number above zero; got {period!r}.")


def period_of(call: Special, x: np.ndarray) -> float | None:
    """The period of a cyclic smooth, or None for another.

    It is never guessed: hours from 0 to 23 span 23, and repeat after 24.
    """
    options = dict(call.options)
    if options.get("cyclic") and "period" not in options:
        values = np.unique(x)
        even = len(values) > 2 and np.allclose(np.diff(values), values[1] - values[0])
        guess = float(f"{np.ptp(values) + even * np.diff(values).min(initial=np.inf):.6g}")
        example = call.with_options(period=int(guess) if guess % 1 == 0 else guess)
        raise BayesRegError(
            f"The period of {call} is unclear: the values run from {values[0]:g} to "
            f"{values[-1]:g}, which does not say when they repeat. Give it, as "
            f"{f'in {example}' if even else 'period=24 for hours or period=12 for months'}."
        )
    return float(options["period"]) if "period" in options else None


def size(call: Special, x: np.ndarray, period: float | None, sample_size: float) -> int:
    """The basis size k of a call of ``s``; refuses predictors with too few distinct values.

    By default k is at most the number of distinct values, and two thirds of the sample size.
    """
    options = dict(call.options)
    dimensions = x.shape[1]
    count = len(splines.distinct(x, period))
    names = [*map(spelling, call.arguments)]
    for name, column in zip(names, x.T, strict=True):
        own = count if dimensions == 1 else len(splines.distinct(column[:, None]))
        if own < (3 if "k" in options or dimensions > 1 else FEWEST_VALUES):
            other = f"C({name}) for a factor, mo({name}) for rising or falling steps, or {name}"
            values = "values" if own > 1 else "value"
            within = " in a period" if period else ""
            raise BayesRegError(
                f"{name} has {own} distinct {values}{within}, "
                f"which is too few for {call}. Write {other if own > 2 else name} by itself"
                f"{f', or pass it as by={name}' if dimensions > 1 else ''}."
            )
    if dimensions == 2 and (count < 4 or abs(np.corrcoef(x.T)[0, 1]) > 1 - 1e-12):
        raise BayesRegError(
            f"The values of {names[0]} and {names[1]} lie on a line or at three points, so they "
            f"span no surface for {call}. Write s({names[0]})."
        )
    default = min(DEFAULT_K[dimensions], count, max(2 * sample_size // 3, dimensions + 2))
    if (k := int(options.get("k", default))) > count:
        raise BayesRegError(
            f"{call} has too few distinct values for k={k}: there are {count}. Write "
            f"{call.with_options(k=count)}."
        )
    return k
