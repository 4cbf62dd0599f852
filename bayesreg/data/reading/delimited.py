"""Split CSV and TSV text into cells."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from statistics import mode
from typing import Any

import pyarrow as pa
import pyarrow.csv

from bayesreg.base.errors import BayesRegError
from bayesreg.data.reading.decoding import decode
from bayesreg.data.reading.grid import Grid
from bayesreg.data.reading.options import Options
from bayesreg.data.reading.spellings import NUMBER, matches

_SEPARATORS = ",;\t|"
_SAMPLE = 200  # lines that show the separator
_HEAD = 200  # rows among which a title may be
_is_number = re.compile(NUMBER).fullmatch


def read_delimited(content: bytes, options: Options) -> Grid:
    """Decode the file and split it at its separator."""
    # Accents are joined to their letters, so that labels which look alike are alike.
    text = unicodedata.normalize("NFC", decode(content, options.encoding))
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    sep, quote = options.sep, '"' if options.quote is None else options.quote
    if hint := re.match(r'"?sep=([^\n"])"?[,;]*\n', text, re.IGNORECASE):
        # Excel's hint. An empty line takes its place, so that row numbers stay true.
        sep, text = sep or hint[1], text[hint.end() - 1 :]
    if options.skip_rows or isinstance(options.header, int):
        # Likewise for the lines ruled out, whose quotes and commas then do no harm.
        left_out = options.left_out(text.count("\n") + 1)
        lines = enumerate(text.split("\n", max(left_out, default=0)), 1)
        text = "\n".join("" if row in left_out else line for row, line in lines)
    sample = list(islice(filter(str.strip, text[: 2**20].split("\n")), _SAMPLE))
    sep = sep or _find_separator(sample, quote)
    try:
        grid = _split(text.encode(), sep, quote, options)
    except _QuoteError:
        # The csv module allows spaces before a quoted field but not after one.
        text = re.sub(rf"(?<={re.escape(quote)}) +(?={re.escape(sep)}|\n|\Z)", "", text)
        grid = _split(text.encode(), sep, quote, options)
    return replace(grid, sep=sep, quoted=all(map(_is_quoted_as_by_r, sample)))


def _is_quoted_as_by_r(line: str) -> bool:
    """R quotes a row's name and its labels, whereas others quote its numbers as well."""
    all_quoted = re.fullmatch(r'"[^"]*"(."[^"]*")*', line)
    return line[0] == '"' and not (all_quoted and re.search(f'."{NUMBER}"', line))


class _QuoteError(BayesRegError):
    """The quotation marks do not pair up."""


def _split(content: bytes, sep: str, quote: str, options: Options) -> Grid:
    """The csv module takes the head, where titles are, and all that Arrow cannot."""
    stream = io.BytesIO(content)
    records = _records(map(bytes.decode, stream), sep, quote, options)
    head = dict(islice(records, _HEAD))
    rest = None
    # Arrow's rows are numbered on from the head's last, which must therefore be one line.
    if head and "\n" not in "".join(head[max(head)]):
        width = mode(map(len, head.values()))
        rest = _regular_rows(content, stream.tell(), width, sep, quote)
    return Grid.of(head | dict(records) if rest is None else head, options.thousands, rest)


def _regular_rows(content: bytes, start: int, width: int, sep: str, quote: str) -> pa.Table | None:
    """Parse by Arrow, if every line is one whole row. Arrow would overlook a stray quote."""
    if sep == " " or (quote and content.find(quote.encode(), start) >= 0):
        s, q = re.escape(sep), re.escape(quote)
        field = f"[^{s}{q}\n]{'+' if sep == ' ' else '*'}"
        field = f"(?:{field}|{q}(?:[^{q}\n]|{q}{q})*{q})" if quote else field
        lines = f"(?:(?:{field}(?:{s}{field})*)?(?:\n|$))*"
        if not matches(pa.array([content[start:]], pa.large_binary()), lines)[0]:
            return None
    types = {str(k): pa.string() for k in range(width)}
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(content)[start:],
            pyarrow.csv.ReadOptions(column_names=list(types), block_size=2**22),
            pyarrow.csv.ParseOptions(
                delimiter=sep, quote_char=quote or False, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=types, check_utf8=False),
        )
    except ValueError:
        return None


def _reader(lines: Iterable[str], sep: str, quote: str, *, strict: bool) -> Any:
    lines = (line.strip(" \n") + "\n" for line in lines) if sep == " " else lines
    marks: Any = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict, **marks)


def _records(
    lines: Iterable[str], sep: str, quote: str, options: Options
) -> Iterator[tuple[int, list[str]]]:
    reader, start = _reader(lines, sep, quote, strict=True), 1
    try:
        for row in reader:
            # Two stray quotation marks make valid CSV that swallows the rows between them.
            joined = reader.line_num > start and options.quote is None and len(row) > 1
            if joined and all(x.count(sep) == len(row) - 1 for x in sep.join(row).split("\n")):
                raise BayesRegError(
                    f"Quotation marks join rows {start} to {reader.line_num}, yet each looks like "
                    f"a whole row. Pass quote='' if the marks are ordinary text, or quote='\"' if "
                    f"it is one long cell."
                )
            if row:
                yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise _QuoteError(
            f"Row {start} has a quotation mark that is not closed properly, or a huge field "
            f"({error}). Correct it, or pass quote='' if quotation marks are ordinary text here."
        ) from None


def _find_separator(lines: list[str], quote: str) -> str:
    """Choose the separator that gives rows of one length, and cells that are numbers."""
    if quote == '"' and re.match(r'"[^"]*"(\n"[^"]*")? [^\s,;|]', "\n".join(lines[:2])):
        return " "  # as R's write.table leaves it; with any other separator it is not valid
    divided = [line.strip() for line in lines if any(sep in line for sep in _SEPARATORS)]
    if divided and not set(lines[0]) & set(_SEPARATORS) and all(map(_is_number, divided)):
        return ";"  # one column, whose commas are decimal marks
    scores = {sep: _score(lines, sep, quote) for sep in _SEPARATORS}
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if scores[best] and scores[best] == scores[second]:
        raise BayesRegError(
            f"Both {best!r} and {second!r} split the rows evenly. Pass sep={best!r} or "
            f"sep={second!r}."
        )
    widths = [len(line.split()) for line in lines]
    spaced = len(set(widths[1:])) == 1 and widths[0] > 1 and widths[1] - widths[0] in (0, 1)
    if not scores[best] and spaced and any(map(_is_number, lines[-1].split())):
        raise BayesRegError(
            "No comma, semicolon or tab divides the rows, but spaces do. Pass sep=' ' to split "
            "at spaces, or sep=',' to read a single column."
        )
    return best


def _score(lines: list[str], sep: str, quote: str) -> float:
    try:
        rows = list(_reader(lines, sep, quote, strict=False))
    except csv.Error:
        return 0.0
    width = mode([len(row) for row in rows if len(row) > 1] or [-1])
    cells = [cell.strip() for row in rows if len(row) == width for cell in row]
    numbers = matches(pa.array(cells, pa.string()), NUMBER).sum()
    return (len(cells) + numbers) / (width * len(rows)) if cells else 0.0
