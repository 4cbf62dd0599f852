"""Read a column that is not numbers: its dates, and the gaps among its labels."""

from __future__ import annotations

import re

import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data.reading.spellings import NEVER_LABELS

# In other letter cases these are names: Nan, Nat, the null genotype.
_NEVER_LABELS_AS_SPELT = ("NaN", "nan", "NAN", "NaT", "NULL")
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
        if re.fullmatch(shape, present.iloc[0]) and present.str.fullmatch(shape).all():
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


def is_gap_among_labels(word: str, name: str, values: pd.Series, gaps_in_numbers: set[str]) -> bool:
    """Whether a word that is a gap among numbers is also one beside these other ``values``."""
    if word.lower() in NEVER_LABELS or word in _NEVER_LABELS_AS_SPELT:
        return True
    labels = pd.Series(values.dropna().unique())
    settle = (
        f"Pass na_values={{{name!r}: [{word!r}]}} if it is a missing value, or "
        f"keep_values={{{name!r}: [{word!r}]}} if it is a label."
    )
    are_codes = labels.str.fullmatch("[A-Z]{2,5}").all() and not labels.isin(["YES", "NO"]).all()
    if word == "NA" and are_codes:
        raise BayesRegError(
            f"Column {name!r} has 'NA' among codes such as {listing(labels[:3])}, so it may be "
            f"North America or Namibia. {settle}"
        )
    if word in ("-", "–", "--") and labels.str.fullmatch(r"\++").any():
        return False
    if word in gaps_in_numbers or word == "NA":
        if word.lower() == "none" or word not in gaps_in_numbers:
            warn(f"Read {word!r} in column {name!r} as missing. {settle}", DataWarning)
        return True
    if word.lower() not in ("none", "nil") and word not in ("Na", "Nan", "Nat"):
        warn(f"Kept {word!r} in column {name!r} as a label. {settle}", DataWarning)
    return False
