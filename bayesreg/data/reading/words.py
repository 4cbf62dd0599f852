"""Read a column that is not numbers: its dates, and the missing values among its labels."""

from __future__ import annotations

import re
from contextlib import suppress

import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data.reading.spellings import NEVER_LABELS

# In other letter cases these are names: Nan, Nat, the null genotype.
_NEVER_LABELS_AS_SPELT = ("NaN", "nan", "NAN", "NaT", "NULL")
_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:?\d\d)?)?"
# The shape of a column's dates, and the formats that it may stand for.
_SHAPES = {
    r"\d{4}-\d\d?-\d\d?": ["%Y-%m-%d"],
    r"\d{4}/\d\d?/\d\d?": ["%Y/%m/%d"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y", "%m.%d.%Y"],
    r"\d\d? [A-Za-z]{3,9} \d{4}": ["%d %b %Y", "%d %B %Y"],
    r"[A-Za-z]{3,9} \d\d?, \d{4}": ["%b %d, %Y", "%B %d, %Y"],
    r"\d\d?-[A-Za-z]{3}-\d{4}": ["%d-%b-%Y"],
    r"\d\d?/\d\d?/\d\d(?:\d\d)?": [],  # The century would be a guess.
}
_TIME = r"(?:,? \d\d?:\d\d.*)?"
# A column may mix these, since spreadsheets leave out a time of midnight and seconds of zero.
_TIME_FORMATS = ("", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f")


def as_dates(name: str, values: pd.Series) -> pd.Series | None:
    """Convert dates that read only one way; others stay text. Give None if they are not dates."""
    present = values.dropna()

    def all_match(pattern: str) -> bool:
        """Whether every value that is present matches the regular expression."""
        return bool(re.fullmatch(pattern, present.iloc[0]) and present.str.fullmatch(pattern).all())

    if all_match(_ISO):
        with suppress(ValueError):
            return pd.to_datetime(values, format="ISO8601")
    elif shape := next((shape for shape in _SHAPES if all_match(shape + _TIME)), None):
        plain = values.str.replace(r", (\d+:)", r" \1", regex=True)
        plain = plain.str.replace(r"(\d)([AaPp][Mm])$", r"\1 \2", regex=True)
        readings = [_parse(plain, date_format) for date_format in _SHAPES[shape]]
        valid = [dates for dates in readings if dates is not None]
        if valid and valid[0].equals(valid[-1]):
            return valid[0]
    else:
        return None
    warn(
        f"Column {name!r} was read as text: it looks like dates, such as {present.iloc[0]!r}, but "
        f"they have no single reading. Pass text=[{name!r}], and convert it with "
        f"pandas.to_datetime(..., format=...) if you need dates.",
        DataWarning,
    )
    return values


def _parse(values: pd.Series, date_format: str) -> pd.Series | None:
    """Read each value as this date and any time of day. Give None if one does not fit."""
    unread = values.dropna()
    parts = []
    for time_format in _TIME_FORMATS:
        dates = pd.to_datetime(unread, format=date_format + time_format, errors="coerce")
        if dates.notna().any():
            parts.append(dates.dropna())
        if (unread := unread[dates.isna()]).empty:
            return pd.concat(parts).reindex(values.index)
    return None


def means_missing(word: str, name: str, values: pd.Series, missing_in_numbers: set[str]) -> bool:
    """Whether a word such as "NA" or "-" is a missing value in a column of labels.

    It depends on the other ``values``, and on which words mark missing values in the file's columns
    of numbers. A doubtful case warns or raises.
    """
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
    if word in missing_in_numbers or word == "NA":
        if word.lower() == "none" or word not in missing_in_numbers:
            warn(f"Read {word!r} in column {name!r} as missing. {settle}", DataWarning)
        return True
    if word.lower() not in ("none", "nil") and word not in ("Na", "Nan", "Nat"):
        warn(f"Kept {word!r} in column {name!r} as a label. {settle}", DataWarning)
    return False
