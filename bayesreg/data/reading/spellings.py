"""What a cell's spelling says by itself: whether it is a number, a missing value or a word."""

from __future__ import annotations

import re
from enum import IntFlag, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!")
NEVER_LABELS = ("n/a", "n.a.", "#n/a", "#na", "#nv", "<na>", "\\n", "(null)", *SHEET_ERRORS)
DASHES = ("-", "--", "–", "—")
_MAYBE_LABELS = ("na", "nan", "-nan", "nat", "null", "none", "nil", "missing", ".", "..", "?")
_TOTAL = r"(grand |sub-? ?)?(totals?|sum|summe|gesamt|totale|totaal|somme|итого|合計|合计)\s*:?"
_GROUP_MARKS = {" ": " \u00a0\u202f\u2009", "'": "'\u2019"}


class Kind(IntFlag):
    """Facts about a cell. One with none of `NOT_WORD` is a word."""

    BLANK = auto()
    MAYBE_MISSING = auto()  # missing among numbers; perhaps a label among labels
    AMOUNT = auto()
    NUMBER = auto()  # in any convention
    POINT_NUMBER = auto()  # with a decimal point, and the thousands mark asked for
    COMMA_NUMBER = auto()
    INTEGER = auto()
    LEADING_ZERO = auto()
    HAS_POINT = auto()
    HAS_COMMA = auto()
    HAS_OTHER = auto()  # any character that a bare number lacks
    BOOLEAN = auto()
    TOTAL = auto()
    STORED = auto()  # a worksheet stores it as a number
    MISSING = auto()  # listed in na_values
    KEPT = auto()  # listed in keep_values
    ABSENT = BLANK | MAYBE_MISSING | MISSING
    NOT_WORD = NUMBER | ABSENT | KEPT


def group_marks(decimal: str, thousands: str | None) -> str:
    """List the characters that may stand between groups of digits."""
    if thousands is None:
        return {".": ",", ",": "."}[decimal] + "".join(_GROUP_MARKS.values())
    return _GROUP_MARKS.get(thousands, thousands)


def _number_pattern(decimal: str, thousands: str | None = None) -> str:
    """Build a regular expression, for Python and Arrow alike, for numbers in one convention."""
    whole = ["[0-9]+"]
    if marks := group_marks(decimal, thousands):
        whole.append(f"[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}})+")
    if "," in marks:
        whole.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # lakhs and crores
    digits = f"(?:(?:{'|'.join(whole)})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return f"(?:[-+\u2212]?(?:{digits}(?:[eE][-+]?[0-9]+)?|[iI]nf(?:inity)?|INF))"


NUMBER = f"(?:{_number_pattern('.')}|{_number_pattern(',')})"
# A number, perhaps with its unit, as a bound, or negative as accountants write it.
_AMOUNT = (
    rf"(?:-?[$€£¥₹] ?|[<>] ?)?{NUMBER}|\({NUMBER}\)"
    rf"|{NUMBER}(?:[ \xa0]?[%$€£¥₹]|-|[ \xa0][A-Za-zµ°/]{{1,4}})"
)


def matches(cells: pa.Array, regex: str) -> np.ndarray:
    """A mask of the cells whose whole text matches ``regex``."""
    matched = pc.match_substring_regex(cells, f"^(?:{regex})$")
    return matched.fill_null(False).to_numpy(zero_copy_only=False)


def classify(cells: pa.Array, thousands: str | None) -> np.ndarray:
    """Flag each text cell as blank, missing, a number, a boolean and so on; one bit mask each.

    The flags are those of `Kind`. They depend only on the length and the first digit of each run of
    digits, so a caller may classify one cell for all that share a pattern.
    """
    patterns = {
        Kind.BLANK: "",
        Kind.MAYBE_MISSING: "(?i)"
        + "|".join(map(re.escape, NEVER_LABELS + _MAYBE_LABELS + DASHES)),
        Kind.AMOUNT: _AMOUNT,
        Kind.NUMBER: NUMBER,
        Kind.POINT_NUMBER: _number_pattern(".", thousands),
        Kind.COMMA_NUMBER: _number_pattern(",", thousands),
        Kind.INTEGER: "-?[0-9]+",
        Kind.LEADING_ZERO: "0[0-9]+",
        Kind.HAS_POINT: r".*\..*",
        Kind.HAS_COMMA: ".*,.*",
        Kind.HAS_OTHER: ".*[^-0-9.,eE].*",
        Kind.BOOLEAN: "(?i)true|false",
        Kind.TOTAL: f"(?i){_TOTAL}",
    }
    kinds = np.zeros(len(cells), np.uint16)
    for kind, pattern in patterns.items():
        kinds[matches(cells, pattern)] |= kind.value
    return np.where(kinds & Kind.MAYBE_MISSING.value, np.uint16(Kind.MAYBE_MISSING), kinds)
