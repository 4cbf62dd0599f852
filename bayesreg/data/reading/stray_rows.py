"""Refuse rows that are not observations: units, second headers, totals and footnotes."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data.reading.gaps import is_gap
from bayesreg.data.reading.grid import Table, shown
from bayesreg.data.reading.numerals import are_numbers, is_number, matches
from bayesreg.data.reading.options import Options, spellings_for

_TOTAL = r"(grand |sub-? ?)?(totals?|sum|summe|gesamt|totale|totaal|somme|итого|合計|合计)\s*:?"
_MEAN = ("mean", "average", "avg", "mittelwert", "moyenne")
_NOTE = r"(source|notes?|quelle)\s*:.*|[#*©]\s.*"
_SAMPLE = 1000


def check_rows(table: Table, options: Options) -> None:
    """Look at the cells, before they are given types."""
    cells = table.cells
    numeric = {}
    for name, column in cells.items():
        if name not in (options.text or ()):
            declared = spellings_for(name, options.na_values) + spellings_for(
                name, options.keep_values
            )
            column = column.mask(column.isin(declared), "") if declared else column
            if _mostly_numbers(column.head(_SAMPLE)):
                numeric[name] = column
    filled = cells.ne("").to_numpy()
    after_break = np.append(False, np.diff(table.rows) > 1)

    if cells.shape[1] > 1 and numeric:
        # A total's label is the first thing in its row.
        leading = filled.argmax(axis=1)
        totals = np.zeros(len(cells), dtype=bool)
        for position in np.unique(leading):
            labelled = matches(cells.iloc[:, position], f"(?i){_TOTAL}")
            totals |= labelled & (leading == position)
        _refuse(table, np.flatnonzero(totals), "a total")

    repeated = np.arange(len(cells))
    for name in cells:
        if len(repeated):
            repeated = repeated[cells[name].iloc[repeated].eq(name).to_numpy()]
    _refuse(table, repeated, "the header again")

    if numeric:
        wordy, words = np.arange(len(cells)), np.zeros(len(cells), dtype=int)
        for column in numeric.values():
            if len(wordy):
                wordy = wordy[~are_numbers(column.iloc[wordy])]
                words[wordy] += np.array([not is_gap(cell) for cell in column.iloc[wordy]], bool)
        words = words[wordy]
        # One word in one column is a stray value, unless it stands where a header would.
        suspect = (words > 1) | ((words == 1) & ((wordy == 0) | after_break[wordy]))
        advice = " For column names, pass the row's number as header=; for gaps, na_values=."
        _refuse(table, wordy[suspect], "units, a note or a second header", advice)

    if cells.shape[1] > 1:
        lone = (filled.sum(axis=1) == 1) & filled[:, 0]
        tail = np.arange(len(cells) - int(np.argmin(lone[::-1])), len(cells))
        if len(tail) and _is_word(note := cells.iloc[tail[0], 0]):
            worded = re.fullmatch(_NOTE, note, re.IGNORECASE | re.DOTALL)
            if worded or after_break[tail[0]] or cells.columns[0] in numeric:
                _refuse(table, tail, "a footnote")


def check_last_row(frame: pd.DataFrame, row: int) -> None:
    """Look at the numbers: a last row that sums the others is a total, whatever its label."""
    last = frame.iloc[-1]
    values = frame.select_dtypes("number").astype(float)
    values = values.loc[:, np.isfinite(values.iloc[-1])]
    if len(frame) < 4 or values.empty:
        return
    above, final = values.iloc[:-1], values.iloc[-1]
    with np.errstate(all="ignore"):
        sums = np.isclose(above.sum(), final, rtol=1e-9, atol=0) & (above.abs().gt(0).sum() > 2)
        means = np.isclose(above.mean(), final, rtol=1e-2, atol=0) & (above.max() > above.min())
    labels = [label for label in last if isinstance(label, str)]
    called_mean = any(
        label.casefold().rstrip(":") in _MEAN and frame.eq(label).sum().sum() == 1
        for label in labels
    )
    if sums.sum() > 1 or (sums.any() and last.isna().any()) or (called_mean and means.all()):
        raise BayesRegError(
            f"Row {row} holds the sum or the mean of the rows above it. Leave it out with "
            f"skip_rows=[{row}], or pass check_rows=False if it is an observation."
        )


def _is_word(cell: str) -> bool:
    return not is_gap(cell) and not is_number(cell)


def _mostly_numbers(column: pd.Series) -> bool:
    numbers = are_numbers(column)
    if numbers.all():
        return True
    return bool(numbers.any()) and numbers.sum() >= sum(map(_is_word, column[~numbers]))


def _refuse(table: Table, found: np.ndarray, what: str, advice: str = "") -> None:
    if len(found):
        more = f" (and {len(found) - 20:,} more)" if len(found) > 20 else ""
        raise BayesRegError(
            f"Row {table.rows[found[0]]} ({shown(table.cells.iloc[found[0]])}) looks like {what}. "
            f"Leave it out with skip_rows={table.rows[found[:20]].tolist()}{more}, or pass "
            f"check_rows=False if it is an observation.{advice}"
        )
