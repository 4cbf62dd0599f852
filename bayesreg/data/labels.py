"""Spell levels, and match them, so that a label means the same however it was stored."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress, filterfalse
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import DataWarning, listing, printable, warn

_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")
# A band of whole numbers, by its ends: 3+, 3 or more, <5, under 18, 4-6.
_BANDS = (
    r"(?P<low>\d+) ?(?:\+|plus|(?:or |and |& )?(?:more|over|above|up|older|higher))",
    r"(?:>=?|≥|over|above|more than|at least) ?(?P<low>\d+)",
    r"(?P<high>\d+) (?:or|and|&) (?:less|fewer|under|below|younger|lower)",
    r"(?:<=?|≤|under|below|less than|fewer than|up to) ?(?P<high>\d+)",
    r"(?P<low>\d+) ?(?:-|–|to) ?(?P<high>\d+)",
)
_MOST_BANDS = 20
_TRUTH = {"False": "0", "True": "1"}


def as_name(text: str) -> str:
    """Escape the control characters in text that becomes part of a parameter's name.

    pandas would otherwise print them as they are, and they could corrupt a terminal.
    """
    return printable(text, keep="\0\t\n\r")  # NUL is inert, and pandas escapes the other three.


def label_of(value: Any) -> str:
    """The text that names a level. The values 2, 2.0 and a nullable 2 all give "2"."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return as_name(text)


def time_label(value: Any) -> str:
    """The text that names a date or a time, whichever type and time zone held it."""
    if not isinstance(value, dt.date):
        return str(pd.Timedelta(value) if isinstance(value, dt.timedelta) else value)
    moment = pd.Timestamp(value)
    return str(moment.tz_convert("UTC") if moment.tz else moment).removesuffix(" 00:00:00")


# Making a dtype would be a fifth of the time that it takes to predict one row.
_small_dtype = lru_cache(maxsize=256)(pd.CategoricalDtype)


def categorical(codes: np.ndarray, values: Sequence[Any], name: str, declared: bool) -> Any:
    """A ``pandas.Categorical`` of ``values[codes]`` as text. A code of -1 is a missing value.

    It is ordered as given if the order was ``declared``, and otherwise sorted and unordered. Values
    with the same label are merged, with a warning.
    """
    labels = [label_of(value) for value in values]
    distinct = list(dict.fromkeys(labels))
    if len(distinct) < len(labels):
        repeats = pd.Index(labels).duplicated(keep=False)
        warn(
            f"Column {name!r} holds values that differ only in their type, and count as one level: "
            f"{listing(compress(values, repeats))}. Convert it to one type, "
            f"or rename those that should stay apart.",
            DataWarning,
        )
    distinct = distinct if declared else sorted(distinct)
    at = {label: k for k, label in enumerate(distinct)}
    recoded = np.array([*map(at.get, labels), -1])[codes]
    make = _small_dtype if 0 < len(distinct) <= 32 else pd.CategoricalDtype
    return pd.Categorical.from_codes(recoded, dtype=make(tuple(distinct), declared))


def number_like(labels: Iterable[str]) -> np.ndarray:
    """A mask of the labels that can be read as numbers."""
    return pd.to_numeric(pd.Series(list(labels), dtype=object), errors="coerce").notna().to_numpy()


def are_bands(labels: Collection[str]) -> bool:
    """Whether labels are a few whole numbers and ranges of them, such as 0, 1, 2 and "3+".

    Such a column is a real factor, and not a numeric column with typing errors.

    A band that holds one of the numbers, such as 2-3 beside 2, is rather a slip or a guess.
    """
    if len(labels) > _MOST_BANDS:
        return False
    numbers = [float(label) for label in labels if label.isdecimal()]
    for label in filterfalse(str.isdecimal, labels):
        matches = (re.fullmatch(pattern, label.strip(), re.IGNORECASE) for pattern in _BANDS)
        if (band := next(filter(None, matches), None)) is None:
            return False
        ends = {name: float(end) for name, end in band.groupdict().items()}
        low = ends.get("low", -np.inf)
        high = ends.get("high", np.inf)
        # Beside 3, the band 3+ means more than 3, so an open band may touch a number.
        touching = len(ends) == 2 and (low in numbers or high in numbers)
        if low >= high or touching or any(low < number < high for number in numbers):
            return False
    return True


def from_numbers(labels: Iterable[str]) -> bool:
    """Whether every text label could have come from a number or a boolean, as "2" or "True".

    "02" and "2.0" could not, since `label_of` writes that number as "2".
    """
    try:
        return all(
            label in _TRUTH or label == label_of(int(label) if label.isdecimal() else float(label))
            for label in labels
        )
    except ValueError:
        return False


def sort(labels: Iterable[Any]) -> list[Any]:
    """Sort labels: by value if all of them read as numbers, and otherwise as text."""
    ordered = sorted(labels)
    return sorted(ordered, key=float) if number_like(ordered).all() else ordered


def agreed_order(parts: Sequence[Sequence[Any]], declared: bool) -> list[Any]:
    """Merge the lists of levels from several chunks of one column into one ordered list.

    A ``declared`` order is kept if all the parts agree with it. Otherwise the levels are sorted.
    """
    longest = max(parts, key=len)
    position = {label: k for k, label in enumerate(longest)}
    places = [np.array([position.get(label, -1) for label in part]) for part in parts]
    if declared and all((at >= 0).all() and (np.diff(at) > 0).all() for at in places):
        return list(longest)
    labels = set().union(*parts)
    return sort(labels) if declared else sorted(labels)


def _canonical(label: str) -> str:
    """Normalise the text of a level, so that one value matches however a table stored it.

    Dates get one format, "True" and "False" become "1" and "0", and a float32 that was widened to
    "0.10000000149011612" becomes "0.1".
    """
    with suppress(ValueError):
        if _MOMENT.fullmatch(label):
            return time_label(pd.Timestamp(label))
        if "." in label and abs(value := float(label)) < 1e38:
            narrow = np.float32(value)
            if repr(value) == label and narrow.item() == value:
                return label_of(float(str(narrow)))  # 0.1, as float32 widened it.
    return _TRUTH.get(label, label)


def joined(parts: Iterable[str]) -> str:
    """The label of a level of ``g:h``: its parts joined by colons, which are escaped in them."""
    return ":".join(part.replace("\\", "\\\\").replace(":", "\\:") for part in parts)


def parts_of(level: str) -> list[str]:
    """Split the label of a level of ``g:h`` into its parts; the inverse of `joined`."""
    parts = re.findall(r"((?:[^\\:]|\\.)*):", f"{level}:", re.DOTALL)
    return [re.sub(r"\\([\\:])", r"\1", part) for part in parts]


def _canonical_parts(level: str, compound: bool) -> tuple[str, ...]:
    """Normalise a level's text for matching; a ``compound`` "a:b" is split at its colons first."""
    return tuple(map(_canonical, parts_of(level) if compound else [level]))


@lru_cache(maxsize=16)
def _canonical_positions(levels: tuple[str, ...], compound: bool) -> dict[tuple[str, ...], int]:
    """Map the normalised text of each level to its position in ``levels``, for matching labels."""
    return {_canonical_parts(level, compound): k for k, level in enumerate(levels)}


def positions(labels: Sequence[str], levels: tuple[str, ...], compound: bool = False) -> np.ndarray:
    """The position of each label among ``levels``, or -1 if it is not there.

    A label also matches another spelling of the same value. ``compound`` ones come from `joined`.
    """
    at = {level: k for k, level in enumerate(levels)}
    codes = np.array([at.get(label, -1) for label in labels], dtype=np.intp)
    if len(unseen := np.flatnonzero(codes < 0)):
        respelt = _canonical_positions(levels, compound)
        codes[unseen] = [
            respelt.get(_canonical_parts(labels[k], compound), -1) for k in unseen.tolist()
        ]
    return codes
