"""The ways of writing a number, with either decimal mark."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_SPACES = " \u00a0\u202f\u2009"
_SIMPLE = r"-?[0-9]+(?:\.[0-9]+)?"
_APOSTROPHES = "'\u2019"


def _group_marks(decimal: str, thousands: str | None) -> str:
    if thousands is None:
        return {".": ",", ",": "."}[decimal] + _SPACES + _APOSTROPHES
    return {" ": _SPACES, "'": _APOSTROPHES}.get(thousands, thousands)


def pattern(decimal: str, thousands: str | None = None) -> str:
    """Build a regular expression, for Python and Arrow alike, for numbers in one convention."""
    marks = _group_marks(decimal, thousands)
    whole = ["[0-9]+"]
    if marks:
        whole.append(f"[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}})+")
    if "," in marks:
        whole.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # lakhs and crores
    digits = f"(?:(?:{'|'.join(whole)})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return f"(?:[-+\u2212]?(?:{digits}(?:[eE][-+]?[0-9]+)?|[iI]nf(?:inity)?|INF))"


ANY_NUMBER = f"(?:{pattern('.')}|{pattern(',')})"
_ANY_NUMBER = re.compile(ANY_NUMBER)


def is_number(cell: str) -> bool:
    """Whether a cell is a number in some convention."""
    return _ANY_NUMBER.fullmatch(cell) is not None


def matches(cells: pd.Series, regex: str) -> np.ndarray:
    """Which cells match as a whole. Straight through Arrow: wide files ask this very often."""
    found = pc.match_substring_regex(pa.array(cells, pa.large_string()), f"^(?:{regex})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def are_numbers(cells: pd.Series) -> np.ndarray:
    """Which cells are numbers in some convention."""
    found = matches(cells, _SIMPLE)
    return found if found.all() else matches(cells, ANY_NUMBER)


def plain(cells: pd.Series, decimal: str, thousands: str | None) -> pd.Series:
    """Respell numbers with a decimal point, no groups and no plus sign."""
    changes = dict.fromkeys(_group_marks(decimal, thousands), "") | {decimal: ".", "\u2212": "-"}
    if decimal == "," or not matches(cells.dropna(), r"[-0-9.][-+0-9.eE]*").all():
        for old, new in changes.items():
            cells = cells.str.replace(old, new, regex=False)
        cells = cells.str.removeprefix("+")
    return cells


def to_numbers(cells: pd.Series) -> pd.Series | None:
    """Convert `plain` numbers exactly. Give None for whole numbers too long for 64 bits."""
    array = pa.array(cells)
    if not matches(cells.dropna(), "-?[0-9]+").all():
        return array.cast(pa.float64()).to_pandas()
    try:
        whole = array.cast(pa.int64()).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    except pa.ArrowInvalid:
        return None
    if not whole.hasnans:
        return whole.astype("int64")
    return whole if (whole.abs() > 2**53).any() else whole.astype(float)
