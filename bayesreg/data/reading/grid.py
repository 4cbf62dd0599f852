"""The cells of a text file or a worksheet, still as text, each with its kind."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.base.errors import BayesRegError
from bayesreg.base.threads import cores
from bayesreg.data import limits
from bayesreg.data.reading.spellings import Kind, classify

# Spaces of every kind, and the NULs and zero-width marks that exports leave round a value.
_PADDING = "".join(c for c in map(chr, range(0x3001)) if c.isspace()) + "\0\u200b\ufeff"
_MOST_FILLERS = 50_000_000


@dataclass(frozen=True)
class Grid:
    """A rectangle of trimmed text cells; rows that end early are filled with blanks."""

    cells: pa.Table
    kinds: np.ndarray  # rows by columns
    rows: np.ndarray  # each row's number in the file, from 1
    widths: np.ndarray  # the number of fields that each row had in the file
    sep: str | None = None  # None for a worksheet
    quoted: bool = False  # whether the rows are quoted as R quotes them

    @classmethod
    def of(
        cls, records: Mapping[int, list[str]], thousands: str | None, rest: pa.Table | None = None
    ) -> Grid:
        """Build a rectangle of trimmed text cells from a file's rows, and classify each cell.

        ``records`` maps row numbers to fields, and ``rest`` holds any further rows that Arrow
        parsed. Each cell is flagged as blank, a number and so on, allowing for the ``thousands``
        mark.
        """
        rows = np.array(list(records))
        widths = np.array([len(row) for row in records.values()])
        if not widths.any():
            raise BayesRegError("Every row is empty; expected column names and rows.")
        rest = pa.table({}) if rest is None else rest
        rows = np.append(rows, rows[-1] + 1 + np.arange(len(rest)))
        widths = np.append(widths, np.full(len(rest), rest.num_columns))
        what = "The number of fields that rows lack, against the longest,"
        limits.enforce((widths.max() - widths).sum(), _MOST_FILLERS, what, "Check that row.")
        columns = [[pa.array(cells)] for cells in zip_longest(*records.values(), fillvalue="")]
        for k, chunks in enumerate(columns):
            chunks += rest[k].chunks if k < rest.num_columns else [pa.repeat("", len(rest))]

        # Columns of numbers have millions of spellings but few shapes, so only those are judged.
        with ThreadPoolExecutor(cores()) as pool:
            coded = pa.chunked_array(
                pool.map(_digit_patterns, chain(*columns))
            ).unify_dictionaries()
        padded = coded.chunk(0).dictionary
        shapes = pc.utf8_trim(padded, _PADDING)
        shape_kinds = classify(shapes, thousands)
        kinds = np.concatenate([shape_kinds.take(c.indices.to_numpy()) for c in coded.chunks])
        columns = list(map(pa.chunked_array, columns))
        if not shapes.equals(padded):
            columns = [pc.utf8_trim(column, _PADDING) for column in columns]
        cells = pa.table(columns, names=[""] * len(columns))
        return cls(cells, kinds.reshape(len(columns), -1).T, rows, widths)

    def __len__(self) -> int:
        """The number of rows of cells."""
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> Grid:
        """The rows that a slice or a mask selects, which keep their row numbers in the file."""
        cells = self.cells[which] if isinstance(which, slice) else self.cells.filter(which)
        kinds = self.kinds[which]
        rows = self.rows[which]
        widths = self.widths[which]
        return replace(self, cells=cells, kinds=kinds, rows=rows, widths=widths)

    def has(self, kind: Kind) -> np.ndarray:
        """A mask, rows by columns, of the cells with any flag in ``kind``, such as BLANK."""
        return (self.kinds & kind.value) != 0

    def numeric(self) -> np.ndarray:
        """Which columns hold numbers, and at least as many of them as words."""
        numbers = self.has(Kind.NUMBER).sum(axis=0)
        return (numbers > 0) & (numbers >= (~self.has(Kind.NOT_WORD)).sum(axis=0))

    def row(self, index: int) -> list[str]:
        """Return the cells of one row."""
        return [column[index].as_py() for column in self.cells.columns]

    def cite(self, index: int) -> str:
        """Quote a row for a message: its number in the file, and the start of its text."""
        text = " | ".join(filter(None, self.row(index)))
        return f"{self.rows[index]} ({text if len(text) <= 60 else text[:57] + '...'!r})"


def _digit_patterns(cells: pa.Array) -> pa.DictionaryArray:
    """Dictionary-encode cells by their pattern of digits, so that 27.15 and 21.19 are alike.

    Every digit that follows a digit is written as 0.
    """
    nulls, offsets, content = cells.buffers()
    text = np.frombuffer(content, np.uint8)
    digits = text - ord("0")
    is_digit = digits < 10
    after_digit = np.append(False, is_digit)
    after_digit[np.frombuffer(offsets, np.int32, len(cells) + 1)] = False
    shapes = pa.py_buffer(text - digits * (is_digit & after_digit[:-1]))
    return pa.Array.from_buffers(
        cells.type, len(cells), [nulls, offsets, shapes]
    ).dictionary_encode()
