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

import pyarrow as pa
import pyarrow.csv

from bayesreg.base.errors import BayesRegError
from bayesreg.data.reading import separators
from bayesreg.data.reading.decoding import decode
from bayesreg.data.reading.grid import Grid
from bayesreg.data.reading.options import Options
from bayesreg.data.reading.spellings import NUMBER, matches

_SAMPLE = 200  # lines that show the separator
_HEAD = 200  # rows among which a title may be


def read_delimited(content: bytes, options: Options) -> Grid:
    """Decode the file and split it at its separator."""
    # Accents are joined to their letters, so that labels which look alike are alike.
    text = unicodedata.normalize("NFC", decode(content, options.encoding))
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    sep = options.sep
    quote = '"' if options.quote is None else options.quote
    if hint := re.match(r'"?sep=([^\n"])"?[,;]*\n', text, re.IGNORECASE):
        # Excel's hint. An empty line takes its place, so that row numbers stay true.
        sep = sep or hint[1]
        text = text[hint.end() - 1 :]
    if options.skip_rows or isinstance(options.header, int):
        # Likewise for the lines ruled out, whose quotes and commas then do no harm.
        left_out = options.left_out(text.count("\n") + 1)
        lines = enumerate(text.split("\n", max(left_out, default=0)), 1)
        text = "\n".join("" if row in left_out else line for row, line in lines)
    sample = list(islice(filter(str.strip, text[: 2**20].split("\n")), _SAMPLE))
    if sample and "\0" in sample[0].rstrip("\0"):
        raise BayesRegError(
            "Its first row holds zero bytes; expected text. If it is UTF-16 without a byte-order "
            "mark, pass encoding='utf-16-le' or 'utf-16-be'. Otherwise save the table as CSV, xlsx "
            "or Parquet."
        )
    sep = sep or separators.find_separator(sample, quote)
    if aligned := sep.startswith(separators.SPACES):
        text, sep = separators.without_alignment(text, sep, quote)
    try:
        grid = _split_into_cells(text.encode(), sep, quote, options)
    except _QuoteError:
        # The csv module allows spaces before a quoted field but not after one.
        text = re.sub(rf"(?<={re.escape(quote)}) +(?={re.escape(sep)}|\n|\Z)", "", text)
        grid = _split_into_cells(text.encode(), sep, quote, options)
    quoted = all(map(_is_quoted_as_by_r, sample))
    return replace(grid, sep=separators.SPACES if aligned else sep, quoted=quoted)


def _is_quoted_as_by_r(line: str) -> bool:
    """Whether a line starts with a quoted field but has no quoted number, as R writes rows."""
    all_quoted = re.fullmatch(r'"[^"]*"(."[^"]*")*', line)
    return line[0] == '"' and not (all_quoted and re.search(f'."{NUMBER}"', line))


class _QuoteError(BayesRegError):
    """The quotation marks do not pair up."""


def _split_into_cells(content: bytes, sep: str, quote: str, options: Options) -> Grid:
    """Split delimited text into a grid.

    The csv module reads the first rows, where titles may be. Arrow, which is faster, reads the rest
    if they are regular.
    """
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
    """Parse the content from byte ``start`` with Arrow; None unless each line is one whole row.

    Quotes are checked first, since Arrow would overlook a stray one.
    """
    if sep == " " or (quote and content.find(quote.encode(), start) >= 0):
        s = re.escape(sep)
        q = re.escape(quote)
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


def _records(
    lines: Iterable[str], sep: str, quote: str, options: Options
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the fields of each row. Unbalanced quotes are an error."""
    reader = separators.csv_reader(lines, sep, quote, strict=True)
    start = 1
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
