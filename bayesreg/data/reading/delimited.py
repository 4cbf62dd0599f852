"""Split CSV and TSV text into cells."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from bayesreg.base.errors import BayesRegError
from bayesreg.data.reading.decoding import decode
from bayesreg.data.reading.grid import Grid
from bayesreg.data.reading.numerals import is_number
from bayesreg.data.reading.options import Options

_SEPARATORS = ",;\t|"
_SAMPLE = 200


def read_delimited(content: bytes, options: Options) -> Grid:
    """Decode the file and split it at its separator."""
    text = decode(content, options.encoding).replace("\r\n", "\n").replace("\r", "\n")
    sep = options.sep
    if hint := re.match(r'"?sep=([^\n"])"?[,;]*\n', text, re.IGNORECASE):
        # Excel's hint. An empty line takes its place, so that row numbers stay true.
        sep, text = sep or hint[1], text[hint.end() - 1 :]
    if options.skip_rows or isinstance(options.header, int):
        text = _blank_unwanted(text, options)
    sep = sep or _find_separator(text, options)
    try:
        return Grid.of(_records(text, sep, options), sep)
    except _QuoteError:
        # The csv module allows spaces before a quoted field but not after one.
        mark = re.escape(options.quote or '"')
        text = re.sub(rf"(?<={mark}) +(?={re.escape(sep)}|\n|\Z)", "", text)
        return Grid.of(_records(text, sep, options), sep)


class _QuoteError(BayesRegError):
    """The quotation marks do not pair up."""


def _blank_unwanted(text: str, options: Options) -> str:
    """Empty the lines that were ruled out, so that their quotes and commas do no harm."""
    above = options.header - 1 if isinstance(options.header, int) else 0
    skipped = options.skip_rows or ()
    lines = text.split("\n", min(max(above, *skipped, 0), len(text)))
    for number in skipped:
        if number > len(lines):
            raise BayesRegError(f"skip_rows has row {number}, which is past the end of the file.")
        lines[number - 1] = ""
    lines[:above] = [""] * min(above, len(lines))
    return "\n".join(lines)


def _reader(lines: Iterable[str], sep: str, quote: str | None, *, strict: bool) -> Any:
    return csv.reader(
        lines,
        delimiter=sep,
        quotechar=quote or '"',
        quoting=csv.QUOTE_NONE if quote == "" else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )


def _records(text: str, sep: str, options: Options) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text)
    reader = _reader(map(_strip, lines) if sep == " " else lines, sep, options.quote, strict=True)
    start = 1
    try:
        for row in reader:
            if reader.line_num > start and options.quote is None:
                _check_line_breaks(row, sep, start, reader.line_num)
            yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise _QuoteError(
            f"Row {start} has a quotation mark that is not closed properly, or a huge field "
            f"({error}). Correct it, or pass quote='' if quotation marks are ordinary text here."
        ) from None


def _strip(line: str) -> str:
    return line.strip(" \n") + "\n"


def _check_line_breaks(row: list[str], sep: str, first: int, last: int) -> None:
    """Two stray quotation marks make valid CSV that swallows the rows between them."""
    lines = sep.join(row).split("\n")
    if len(row) > 1 and all(line.count(sep) == len(row) - 1 for line in lines):
        raise BayesRegError(
            f"Quotation marks join rows {first} to {last}, yet each looks like a whole row. Pass "
            f"quote='' if the marks are ordinary text, or quote='\"' if it is one long cell."
        )


def _find_separator(text: str, options: Options) -> str:
    """Choose the separator that gives rows of one length, and cells that are numbers."""
    lines = list(islice((line for line in io.StringIO(text[: 2**21]) if line.strip()), _SAMPLE))
    if _is_one_column_of_numbers(lines):
        return ";"
    scores = {sep: _score(lines, sep, options.quote) for sep in _SEPARATORS}
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if not scores[best]:
        _refuse_spaces(lines)
        return ","
    if scores[best] == scores[second]:
        raise BayesRegError(
            f"Both {best!r} and {second!r} split the rows evenly. Pass sep={best!r} or "
            f"sep={second!r}."
        )
    return best


def _is_one_column_of_numbers(lines: list[str]) -> bool:
    """Whether the only commas are decimal ones, under a single name."""
    if not lines or any(sep in lines[0] for sep in _SEPARATORS):
        return False
    with_commas = [line.strip() for line in lines if any(sep in line for sep in _SEPARATORS)]
    return bool(with_commas) and all(map(is_number, with_commas))


def _score(lines: list[str], sep: str, quote: str | None) -> float:
    try:
        rows = list(_reader(lines, sep, quote, strict=False))
    except csv.Error:
        return 0.0
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0.0
    width, count = widths.most_common(1)[0]
    cells = [cell.strip() for row in rows if len(row) == width for cell in row]
    even = count / len(rows)
    return even * (1 + sum(map(is_number, cells)) / len(cells))


def _refuse_spaces(lines: list[str]) -> None:
    rows = [line.split() for line in lines]
    even = len({len(row) for row in rows}) == 1 and len(rows) > 1 and len(rows[0]) > 1
    if even and any(map(is_number, rows[-1])):
        raise BayesRegError(
            "No comma, semicolon or tab divides the rows, but spaces do. Pass sep=' ' to split "
            "at spaces, or sep=',' to read a single column."
        )
