"""Find what divides the fields of a text file, from a sample of its lines."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from statistics import mode
from typing import Any

import pyarrow as pa

from bayesreg.base.errors import BayesRegError
from bayesreg.data.reading.spellings import NUMBER, matches

# Any run of spaces and tabs; and only a run of two or more, so that a label may hold a space.
SPACES = " "
WIDE_SPACES = "  "
_SEPARATORS = ",;\t|"
# Web pages pad with no-break spaces, but a single one may stand between thousands.
_BLANKS = " \t\xa0"
_RUNS = {SPACES: f"[{_BLANKS}]{{2,}}|[ \t]", WIDE_SPACES: f"[{_BLANKS}]{{2,}}|\t"}
type _Rows = list[list[str]]  # The fields of each line.

_is_number = re.compile(NUMBER).fullmatch
_has_separator = re.compile(f"[{_SEPARATORS}]").search


def csv_reader(lines: Iterable[str], sep: str, quote: str, *, strict: bool) -> Any:
    """The csv module's reader of ``lines``."""
    marks: Any = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict, **marks)


def without_alignment(text: str, spaces: str, quote: str) -> tuple[str, str]:
    """Turn space-aligned text into delimited text; return it with its one-character separator.

    ``spaces`` says whether any run of blanks divides fields, or only a run of two or more. Quoted
    fields are left as they are.
    """
    sep = " " if spaces == SPACES else "\t"
    text = "\n".join(line.strip(_BLANKS) for line in text.split("\n"))
    if not any(blank in text for blank in ("  ", "\t", "\xa0")):
        return text, sep
    # The pieces at odd positions are the quoted fields.
    pieces = re.split(f"({_quoted_field(quote)})", text) if quote else [text]
    pieces[::2] = [re.sub(_RUNS[spaces], sep, piece) for piece in pieces[::2]]
    return "".join(pieces), sep


def _quoted_field(quote: str) -> str:
    """A pattern for a field in quotation marks that stands between spaces."""
    mark = re.escape(quote)
    return rf"(?<!\S){mark}(?:[^{mark}\n]|{mark}{mark})*{mark}(?!\S)"


def find_separator(lines: list[str], quote: str) -> str:
    """Choose the separator that gives rows of one length, and cells that are numbers."""
    if quote == '"' and re.match(r'"[^"]*"(\n"[^"]*")? [^\s,;|]', "\n".join(lines[:2])):
        return SPACES  # as R's write.table leaves it; with any other separator it is not valid
    divided = [line.strip() for line in lines if _has_separator(line)]
    if divided and not _has_separator(lines[0]) and all(map(_is_number, divided)):
        return ";"  # one column, whose commas are decimal marks
    if spaces := _aligning_spaces(lines, quote):
        return spaces
    scores = {sep: _separator_score(lines, sep, quote) for sep in _SEPARATORS}
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if any(scores[best]) and scores[best] == scores[second]:
        raise BayesRegError(
            f"Both {best!r} and {second!r} split the rows evenly. Pass sep={best!r} or "
            f"sep={second!r}."
        )
    return best


def _split_lines(lines: list[str], sep: str, quote: str) -> _Rows:
    """Split lines into fields at ``sep``; no rows if the csv module fails on them."""
    try:
        return list(csv_reader(lines, sep, quote, strict=False))
    except csv.Error:
        return []


def _even_rows(rows: _Rows) -> _Rows:
    """The rows that have the most common number of fields, counting only those with several."""
    width = mode([len(row) for row in rows if len(row) > 1] or [-1])
    return [row for row in rows if len(row) == width]


def _separator_score(lines: list[str], sep: str, quote: str) -> tuple[float, float]:
    """The share of rows that ``sep`` splits evenly, plus the share of cells that are numbers.

    The first score leaves out the numbers of any row in which a word still holds a separator: the
    5 of ``x;a;0,5``, split at the comma, is only half a number. The second, for ties, counts all.
    """
    rows = _split_lines(lines, sep, quote)
    if not (even := _even_rows(rows)):
        return 0.0, 0.0
    cells = pa.array([cell.strip() for row in even for cell in row])
    shape = (len(even), -1)
    numbers = matches(cells, NUMBER).reshape(shape)
    unsplit = matches(cells, f".*[{_SEPARATORS}].*").reshape(shape) & ~numbers
    whole = numbers[~unsplit.any(axis=1)]
    size = len(rows) * len(even[0])
    return (numbers.size + whole.sum()) / size, (numbers.size + numbers.sum()) / size


def _table_rows(rows: _Rows) -> _Rows:
    """The rows with the commonest number of fields, and any header above that is one field short.

    R writes such a header when the rows have names.
    """
    if not (even := _even_rows(rows)):
        return []
    above = rows[: rows.index(even[0])][-1:]
    return [row for row in above if 1 < len(row) == len(even[0]) - 1] + even


def _aligning_spaces(lines: list[str], quote: str) -> str | None:
    """Detect columns that are aligned by spaces, and return that separator; otherwise None.

    It is `SPACES` for any run of blanks, or `WIDE_SPACES` for runs of two or more. It must split
    more ``lines`` evenly than a comma, semicolon, tab or bar does.
    """
    if quote:  # A comma or a space in a quoted label divides nothing.
        lines = [re.sub(_quoted_field(quote), "label", line) for line in lines]
    to_beat = max(len(_table_rows(_split_lines(lines, sep, quote))) for sep in _SEPARATORS)
    if to_beat == len(lines):
        return None
    single, wide = (
        [re.split(_RUNS[spaces], line.strip(_BLANKS)) for line in lines]
        for spaces in (SPACES, WIDE_SPACES)
    )
    # Two numbers in one field show that single spaces divide columns too.
    merged = any(sum(map(bool, map(_is_number, c.split()))) > 1 for row in wide for c in row)
    labels_hold_spaces = not merged and len(_even_rows(wide)) > len(_even_rows(single))
    spaces, rows = (WIDE_SPACES, wide) if labels_hold_spaces else (SPACES, single)
    table = _table_rows(rows)
    # Padding shows columns even among many ragged rows, which then get their error.
    padded = len(_even_rows(wide)) > 1
    if len(table) <= max(to_beat, 1 if padded and not to_beat else len(lines) // 2, 1):
        return None
    header, *body = table
    if any(_has_separator(name) and not _is_number(name) for name in header):
        return None
    # Otherwise it may be one column of labels, such as "New York", or of amounts, such as "3 kg".
    numbers = any(_is_number(cell) for row in body for cell in row)
    has_names = rows.index(header) == 0 or not any(map(_is_number, header))
    return spaces if has_names and (numbers or padded) else None
