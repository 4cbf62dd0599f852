"""The table of parameters that a printed fit shows."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesreg.inference.posterior import Posterior
from bayesreg.numerics import rounding
from bayesreg.posterior.intervals import interval

# The effects of the groups' levels are shown only if all of them fit in this many rows.
_ROWS_WITH_LEVELS = 20
# More coefficients than this cannot be read on a screen, and would hide the sds below them.
_MOST_COEFFICIENTS = 500
_DIGITS = 3


def _places(spread: float) -> int | None:
    """The decimal places of a row whose posterior has this spread."""
    places = rounding.decimals_for(spread, _DIGITS)
    # Whole numbers are written out, since rounding them to tens would save no room.
    return max(places, 0) if places and places > -_DIGITS else places


def _written(value: float, places: int | None, positive: bool) -> str:
    """A rounded number. One that cannot be zero, such as the lower end of an sd, keeps a digit."""
    if positive and places is not None and not round(value, places):
        places = rounding.decimals_for(value, 1)
    return rounding.written(value, places)


def of(posterior: Posterior) -> tuple[pd.DataFrame, str]:
    """The rows as text, with every coefficient, sd and correlation first, and their footnote."""
    layout = posterior.spec.layout
    cut = layout.indices("coef", "further")[_MOST_COEFFICIENTS:]
    shown = np.setdiff1d(layout.overall, cut)
    levels = layout.indices("effect")
    hidden = [f"{len(cut):,} more coefficients"] if len(cut) else []
    if len(shown) + len(levels) <= _ROWS_WITH_LEVELS:
        shown = np.append(shown, levels)
    elif len(levels):
        hidden.append(f"{len(levels):,} group effects")
    draws = posterior.flat[:, shown]
    columns = interval(draws, 0.9)
    # A long tail inflates the sd far beyond the interval, whose ends would be rounded away.
    places = list(map(_places, np.fmin(columns["sd"], columns["upper"] - columns["lower"])))
    positive = draws.min(axis=0) > 0
    texts = {name: list(map(_written, own, places, positive)) for name, own in columns.items()}
    more = f"; {' and '.join(hidden)} are in summary()" if hidden else ""
    return pd.DataFrame(texts, [layout.labels[k] for k in shown]), f"90% intervals{more}"
