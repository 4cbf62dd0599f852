"""Spell a spread that changes as code for ``sigma=``, in terms of the user's ``data``."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from bayesreg.analysis.misfit.sample import Sample
from bayesreg.analysis.misfit.variables import Variable

_MOST_LEVELS = 30
_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
_KNOTS = np.array([1, 15, 50, 85, 99])


def _rounded(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")


def _by_level(column: str, values: pd.Series, sd: np.ndarray) -> str | None:
    # Booleans, categoricals and dates all map reliably once they are numbers or text.
    kind = float if pd.api.types.is_numeric_dtype(values) else str
    sds = pd.Series(sd).groupby(values.astype(kind).to_numpy()).mean()
    if len(sds) > _MOST_LEVELS:
        return None
    pairs = dict(zip(sds.index.tolist(), map(_rounded, sds), strict=True))
    # Among other times pandas spells midnight out, and our labels do not.
    timed = any(_TIME.fullmatch(str(label)) for label in pairs)
    trim = ".str.removesuffix(' 00:00:00')" if timed else ""
    return f"{column}.astype({kind.__name__}){trim}.map({pairs})"


def _along(column: str, values: np.ndarray, sd: np.ndarray) -> str:
    order = np.argsort(values)
    at = _KNOTS * len(sd) // 100
    at = at[np.unique(values[order[at]], return_index=True)[1]]
    knots, reach = values[order[at]], len(sd) // 100
    sds = [_rounded(np.median(sd[order[max(k - reach, 0) : k + reach + 1]])) for k in at]
    # Years or timestamps need more digits to stay apart.
    digits = 3 + int(np.log10(np.abs(knots).max() / np.diff(knots).min(initial=np.inf) + 1))
    places = ", ".join(f"{_rounded(knot, digits):.15g}" for knot in knots)
    return f"np.interp({column}, [{places}], {sds})"


def code(
    scales: list[tuple[Variable, np.ndarray]],
    residuals: np.ndarray,
    sample: Sample,
    eta: np.ndarray,
) -> str | None:
    """A product with a factor for each of ``scales``, or None if it would be too long.

    ``residuals`` are rows by draws, and ``eta`` is the fit's own linear predictor.
    """
    if not scales:
        return None
    unit = (residuals / np.prod([scale for _, scale in scales], axis=0)[:, None]).std()
    parts: list[str | None] = []
    for x, scale in scales:
        sd, column = scale * (1.0 if parts else unit), f"data[{x.name!r}]"
        if x.role == "fitted":
            parts.append(_along('fit.predict(data, kind="link")["mean"]', eta, sd))
        elif x.levels is None:
            parts.append(_along(column, sample.frame[x.name].to_numpy(float), sd))
        else:
            table = sample.table if x.name in sample.table else sample.frame
            parts.append(_by_level(column, table[x.name], sd))
    return None if None in parts else " * ".join(map(str, parts))
