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
    columns = interval(posterior.flat[:, shown], 0.9)
    # Whole numbers are written out, since rounding them to tens would save no room.
    places = [rounding.decimals_for(sd, _DIGITS) for sd in columns["sd"]]
    places = [max(each, 0) if each and each > -_DIGITS else each for each in places]
    texts = {name: list(map(rounding.written, own, places)) for name, own in columns.items()}
    more = f"; {' and '.join(hidden)} are in summary()" if hidden else ""
    return pd.DataFrame(texts, [layout.labels[k] for k in shown]), f"90% intervals{more}"
