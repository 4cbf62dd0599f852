"""Find the header and the body of the table in a grid of cells."""

from __future__ import annotations

import re
from collections import Counter
from statistics import median_high

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data.reading.gaps import is_gap
from bayesreg.data.reading.grid import Grid, Table, shown
from bayesreg.data.reading.numerals import is_number
from bayesreg.data.reading.options import Options

_SAMPLE = 200


def find_table(grid: Grid, options: Options) -> Table:
    """Name the columns, leaving out titles above the table and columns with nothing in them."""
    if options.header is None:
        first, header = 0, [""] * int(grid.widths[0])
    else:
        top = _find_header(grid) if options.header == "auto" else _given_header(grid, options)
        first, header = top + 1, [re.sub(r"\s*\n\s*", " ", cell) for cell in grid.row(top)]
    if first == len(grid.rows):
        raise BayesRegError(
            f"There are no rows of data below row {grid.rows[-1]} ({shown(header)}). If that row "
            f"is data, pass header=None."
        )
    if grid.sep is not None:
        _check_widths(grid, first, header, options)
    cells, stored = {}, {}
    names = _names(grid, first, header, options)
    options.check_names(list(names.values()))
    _check_unique(list(names.values()), options)
    for position, name in names.items():
        cells[name], stored[name] = grid.column(position, first)
    rows = grid.rows[first:]
    if len(names) == 1 and not options.skip_rows and (np.diff(rows) > 1).any():
        warn(
            f"Left out empty rows, first row {rows[np.argmax(np.diff(rows) > 1)] + 1}. In a "
            f"table of one column they may be missing values; write NA there to keep them.",
            DataWarning,
        )
    return Table(pd.DataFrame(cells), stored, rows, grid.sep)


def _given_header(grid: Grid, options: Options) -> int:
    if grid.rows[0] != options.header:
        raise BayesRegError(
            f"header={options.header}, but that row is empty or skipped. Rows are counted from 1; "
            f"the next with content is row {grid.rows[0]} ({shown(grid.row(0))})."
        )
    return 0


def _find_header(grid: Grid) -> int:
    """Take the first row that is as full as the data, then look for evidence against it."""
    rows = [grid.row(index) for index in range(min(len(grid.rows), _SAMPLE))]
    filled = grid.filled[: len(rows)].tolist()
    usual = median_high(filled[len(rows) // 2 :])
    # One cell is a title, even above rows so sparse that most have one value.
    top = next(k for k, count in enumerate(filled) if count >= max(usual, min(2, max(filled))))
    if not _names_numbers(rows[top], rows[top + 1 :]):
        top = next((k for k in reversed(range(top)) if _is_partial_header(rows[k])), top)
    header, body = rows[top], rows[top + 1 :]
    if not body and not top:
        return top
    if _names_numbers(header, body):
        if any(sum(map(is_number, row)) > 1 for row in rows[:top]):
            _report_guess(grid, top)  # what is above may be another table
        return top
    repeats = any(cell and cell in _below(body, k) for k, cell in enumerate(header))
    if repeats or any(map(is_number, header)):
        above = f" If the names are higher up, as in row {grid.rows[top - 1]}, pass that number."
        raise BayesRegError(
            f"Row {grid.rows[top]} ({shown(header)}) looks like data, not column names. Pass "
            f"header={grid.rows[top]} if these are the names, or header=None if there are none."
            + (above if top else "")
        )
    if top:
        _report_guess(grid, top)
    return top


def _report_guess(grid: Grid, top: int) -> None:
    warn(
        f"Took row {grid.rows[top]} ({shown(grid.row(top))}) for the column names and left out "
        f"the rows above it. Pass header={grid.rows[top]} to confirm that, or another row.",
        DataWarning,
    )


def _below(rows: list[list[str]], position: int) -> list[str]:
    return [row[position] for row in rows if position < len(row) and not is_gap(row[position])]


def _names_numbers(row: list[str], below: list[list[str]]) -> bool:
    """Whether some word in the row stands above a column of numbers, as only a name does."""
    for position, cell in enumerate(row):
        if not is_gap(cell) and not is_number(cell):
            values = _below(below, position)
            if values and 2 * sum(map(is_number, values)) >= len(values):
                return True
    return False


def _is_partial_header(row: list[str]) -> bool:
    """Whether a row may be a header with a name missing, as above a written index."""
    if any(map(is_number, row)):
        return False
    return sum(map(bool, row)) > 1 or (len(row) == 2 and not row[0])


def _check_widths(grid: Grid, first: int, header: list[str], options: Options) -> None:
    """Refuse rows whose cells may have slipped into the wrong columns."""
    widths = grid.widths[first:]
    named = max((k + 1 for k, name in enumerate(header) if name), default=len(header))
    usual = int(np.bincount(widths).argmax())
    # A separator that ends every row is harmless; one extra in a single row is not.
    long = (widths > len(header)) & (widths != usual)
    for position in range(len(header), usual):
        long |= (grid.column(position, first)[0] != "").to_numpy()
    short = (widths < named) & (not options.pad_rows)
    bad = np.flatnonzero(long | short) + first
    if not len(bad):
        return
    if short[bad[0] - first]:
        remedy = "Pass pad_rows=True if the last cells are just empty"
    else:
        remedy = f"Put quotes round any cell that holds {grid.sep!r}, and name every column"
    others = f", and {len(bad) - 1:,} more rows differ" if len(bad) > 1 else ""
    raise BayesRegError(
        f"Row {grid.rows[bad[0]]} ({shown(grid.row(bad[0]))}) has {grid.widths[bad[0]]} fields, "
        f"but row {grid.rows[max(first - 1, 0)]} has {len(header)}{others}. {remedy}; leave rows "
        f"out with skip_rows={grid.rows[bad[:5]].tolist()}; or, if the separator is not "
        f"{grid.sep!r} or the names are in another row, pass sep= or header=."
    )


def _names(grid: Grid, first: int, header: list[str], options: Options) -> dict[int, str]:
    """Map the position of every column that has a name or a value to its name."""
    names: dict[int, str] = {}
    for position, name in enumerate(header):
        if name:
            names[position] = name
            continue
        used = (grid.column(position, first)[0] != "").to_numpy()
        if options.header is None and (used.any() or (grid.sep and position < len(header) - 1)):
            names[position] = f"x{len(names)}"
        elif used.any():
            # pandas and R write their row labels as a first column with no name.
            if names and options.header == "auto":
                index = first + int(used.argmax())
                raise BayesRegError(
                    f"Row {grid.rows[index]} has {grid.row(index)[position]!r} in a column with "
                    f"no name, to the right of {names[max(names)]!r}. Name it, or pass "
                    f"header={grid.rows[first - 1]} to confirm the row with the names."
                )
            names[position] = f"unnamed_{len(names) + 1}"
    return names


def _check_unique(names: list[str], options: Options) -> None:
    twice = [name for name, count in Counter(names).items() if count > 1]
    if twice := [name for name in twice if name in (options.columns or names)]:
        raise BayesRegError(
            f"More than one column is named {listing(twice)}. Rename them, read the others "
            f"with columns=, or pass header= if the names are in another row."
        )
