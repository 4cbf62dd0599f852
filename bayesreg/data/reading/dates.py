"""Recognise a column of dates, so that a model does not take it for a factor."""

from __future__ import annotations

import pandas as pd

from bayesreg.base.errors import DataWarning, warn

_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:?\d\d)?)?"
# The shape of a column, and the formats that it may stand for.
_SHAPES = {
    _ISO: ["ISO8601"],
    r"\d{4}/\d\d?/\d\d?": ["%Y/%m/%d"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y", "%m.%d.%Y"],
    r"\d\d? [A-Za-z]{3} \d{4}": ["%d %b %Y"],
    r"\d\d?-[A-Za-z]{3}-\d{4}": ["%d-%b-%Y"],
    r"\d\d?/\d\d?/\d\d(?:\d\d)?(?: \d\d?:\d\d.*)?": [],
}


def as_dates(name: str, values: pd.Series) -> pd.Series | None:
    """Convert dates that read only one way; others stay text. Give None if they are not dates."""
    present = values.dropna()
    for shape, formats in _SHAPES.items():
        if present.iloc[:1].str.fullmatch(shape).all() and present.str.fullmatch(shape).all():
            readings = [dates for form in formats if (dates := _parse(values, form)) is not None]
            if readings and readings[0].equals(readings[-1]):
                return readings[0]
            warn(
                f"Column {name!r} was read as text: it looks like dates, such as "
                f"{present.iloc[0]!r}, but they have no single reading. Pass text=[{name!r}], and "
                f"convert it with pandas.to_datetime(..., format=...) if you need dates.",
                DataWarning,
            )
            return values
    return None


def _parse(values: pd.Series, form: str) -> pd.Series | None:
    try:
        return pd.to_datetime(values, format=form)
    except ValueError:
        return None
