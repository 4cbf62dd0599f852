"""The cells of a text file or a worksheet, before anything is known of their meaning."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.base.errors import BayesRegError

# Spaces of every kind, and the NULs and zero-width marks that exports leave round a value.
_PADDING = "".join(c for c in map(chr, range(0x3001)) if c.isspace()) + "\0\u200b\ufeff"


@dataclass(frozen=True)
class Grid:
    """Trimmed text cells, row after row in one array, so that rows may differ in length."""

    cells: pa.Array
    starts: np.ndarray  # where each row begins in `cells`
    widths: np.ndarray  # cells in each row
    filled: np.ndarray  # cells in each row that are not empty
    rows: np.ndarray  # each row's number in the file, from 1; empty rows are left out
    sep: str | None = None  # None for a worksheet
    stored: np.ndarray | None = None  # which of `cells` a worksheet stores as numbers

    @classmethod
    def of(cls, records: Iterable[tuple[int, list[str]]], sep: str | None = None) -> Grid:
        """Collect numbered rows, in batches so that few Python strings are alive at once."""
        numbers, lists = [], []
        for batch in batched(records, 500):
            numbers.append(np.array([number for number, _ in batch]))
            lists.append(pa.array([row for _, row in batch], pa.large_list(pa.large_string())))
        if not lists:
            raise BayesRegError("There are no rows; expected column names and rows.")
        joined = pa.concat_arrays(lists)
        cells = _composed(pc.utf8_trim(joined.flatten(), _PADDING))
        ends = joined.offsets.to_numpy()
        running = np.append(0, np.cumsum(pc.binary_length(cells).to_numpy() > 0))
        filled = np.diff(running[ends])
        keep = filled > 0
        if not keep.any():
            raise BayesRegError("Every row is empty; expected column names and rows.")
        rows = np.concatenate(numbers)
        return cls(cells, ends[:-1][keep], np.diff(ends)[keep], filled[keep], rows[keep], sep)

    def row(self, index: int) -> list[str]:
        """Return the cells of one row."""
        return self.cells.slice(self.starts[index], self.widths[index]).to_pylist()

    def column(self, position: int, first: int) -> tuple[pd.Series, np.ndarray]:
        """Return a column from row index `first` on, and which cells are stored as numbers."""
        absent = self.widths[first:] <= position
        places = np.where(absent, 0, self.starts[first:] + position)
        cells = self.cells.take(pa.array(places, mask=absent)).fill_null("")
        stored = ~absent & (False if self.stored is None else self.stored[places])
        return pd.Series(cells, dtype="str"), stored


@dataclass(frozen=True)
class Table:
    """The named columns found in a grid, still as text."""

    cells: pd.DataFrame
    stored: dict[str, np.ndarray]  # which cells a worksheet stores as numbers
    rows: np.ndarray  # each row's number in the file
    sep: str | None


def _composed(cells: pa.Array) -> pa.Array:
    """Join accents to their letters, so that labels which look alike are alike."""
    accented = pc.invert(pc.string_is_ascii(cells))
    coded = cells.filter(accented).dictionary_encode()
    words = [unicodedata.normalize("NFC", word) for word in coded.dictionary.to_pylist()]
    return pc.replace_with_mask(cells, accented, pa.array(words, cells.type).take(coded.indices))


def shown(cells: Iterable[str]) -> str:
    """Quote the start of a row for a message."""
    text = " | ".join(cell for cell in cells if cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")
