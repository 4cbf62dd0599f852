"""Rows that are not observations: units, second headers, totals and footnotes."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from bayesreg.base.errors import BayesRegError, DataWarning, warn
from bayesreg.data.reading.grid import Grid
from bayesreg.data.reading.options import Options
from bayesreg.data.reading.spellings import DASHES, NUMBER, Kind

_MEAN = ("mean", "average", "avg", "mittelwert", "moyenne")
_NOTE = r"(?is)(source|notes?|quelle)\s*:.*|[#*©]\s.*"
# Digits only as powers or in 1/s, for "<5" and "about 3" are measurements.
_UNIT = r"\(?\[?(1/)?(\D|(?<=[A-Za-z^])-?\d)+"
_SAMPLE = 1000


def without_stray_rows(table: Grid, header_row: int, options: Options) -> Grid:
    """Drop a row of units under the header, and refuse every other row that is not data."""
    names = table.cells.column_names
    numeric = table[:_SAMPLE].numeric() & ~np.isin(names, options.text)
    if table.rows[0] == header_row + 1 and _starts_with_units(table, numeric):
        warn(
            f"Left out row {table.cite(0)}, which looks like units. Pass skip_rows="
            f"[{table.rows[0]}] to confirm that, check_rows=False if it is an observation, or "
            f"header={table.rows[0]} if it holds the column names.",
            DataWarning,
        )
        table = table[1:]
    filled = ~table.has(Kind.BLANK)
    words = ~table.has(Kind.NOT_WORD)
    after_break = np.append(False, np.diff(table.rows) > 1)

    if len(names) > 1 and numeric.any():
        # A total's label is the first thing in its row.
        rows = np.flatnonzero((totals := table.has(Kind.TOTAL)).any(axis=1))
        _refuse_rows(table, rows[totals[rows, filled[rows].argmax(axis=1)]], "a total")

    repeats = np.flatnonzero(pc.equal(table.cells[0], names[0]).to_numpy())
    for name, column in zip(names, table.cells.columns, strict=True):
        if len(repeats):
            repeats = repeats[pc.equal(column, name).to_numpy()[repeats]]
    _refuse_rows(table, repeats, "the header again")

    # One word in one column is a stray value, unless it stands where a header would.
    wordy = np.flatnonzero(~table.has(Kind.NUMBER)[:, numeric].any(axis=1) & numeric.any())
    counts = words[wordy][:, numeric].sum(axis=1)
    suspect = (counts > 1) | ((counts == 1) & ((wordy == 0) | after_break[wordy]))
    advice = " For column names, pass the row's number as header=; for gaps, na_values=."
    _refuse_rows(table, wordy[suspect], "units, a note or a second header", advice)

    lone = filled[:, 0] & ~filled[:, 1:].any(axis=1)
    tail = np.arange(len(table) - int(np.argmin(lone[::-1])), len(table))
    if len(tail) and words[tail[0], 0]:
        worded = re.fullmatch(_NOTE, table.row(tail[0])[0])
        if worded or after_break[tail[0]] or numeric[0]:
            _refuse_rows(table, tail, "a footnote")
    return table


def _starts_with_units(table: Grid, numeric: np.ndarray) -> bool:
    """Whether the first row holds no label and no measurement, but units or dashes for them."""
    cells = table.row(0)
    names = table.cells.column_names
    first = table[:1]
    # Otherwise the row may just as well be a stray value, or the true header.
    if len(names) == 1 or cells == names or any(re.fullmatch(NUMBER, name) for name in names):
        return False
    units = np.isin(cells, DASHES) & first.has(Kind.MAYBE_MISSING)[0]
    for k in np.flatnonzero(~first.has(Kind.NOT_WORD)).tolist():
        # A word that comes again further down, such as "refused", is a value.
        word = cells[k]
        if re.fullmatch(_UNIT, word) and pc.index(table.cells[k][1:], word).as_py() < 0:
            units[k] = numeric[k] or word[0] + word[-1] in ("()", "[]")
    return bool((units | first.has(Kind.BLANK)[0]).all() and (units & numeric).any())


def _refuse_rows(table: Grid, rows: np.ndarray, what: str, advice: str = "") -> None:
    """If there are any ``rows``, raise an error that says they look like ``what``."""
    if len(rows):
        more = f" (and {len(rows) - 20:,} more)" if len(rows) > 20 else ""
        raise BayesRegError(
            f"Row {table.cite(rows[0])} looks like {what}. Leave it out with skip_rows="
            f"{table.rows[rows[:20]].tolist()}{more}, or pass check_rows=False if it is an "
            f"observation.{advice}"
        )


def check_last_row(frame: pd.DataFrame, row: int) -> None:
    """Refuse a last row that holds the sums, or the labelled means, of the rows above it."""
    last = frame.iloc[-1]
    columns = [column.to_numpy(float) for _, column in frame.select_dtypes("number").items()]
    pairs = [(x[:-1][~np.isnan(x[:-1])], x[-1]) for x in columns if np.isfinite(x[-1])]
    if len(frame) < 4 or not pairs:
        return
    called_mean = any(
        str(label).casefold().rstrip(":") in _MEAN and frame.eq(label).sum().sum() == 1
        for label in last
    )
    with np.errstate(all="ignore"):
        sums = sum(np.isclose(x.sum(), end, 1e-9, 0) and (x != 0).sum() > 2 for x, end in pairs)
        is_mean = called_mean and all(
            len(x) and np.ptp(x) > 0 and np.isclose(x.mean(), end, 1e-2, 0) for x, end in pairs
        )
    if sums > 1 or (sums and last.isna().any()) or is_mean:
        raise BayesRegError(
            f"Row {row} holds the sum or the mean of the rows above it. Leave it out with "
            f"skip_rows=[{row}], or pass check_rows=False if it is an observation."
        )
