"""Find the header and the body of the table in a grid of cells."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from statistics import median_high

import numpy as np
import pyarrow.compute as pc

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data.reading.grid import Grid
from bayesreg.data.reading.options import Options, spellings_for
from bayesreg.data.reading.spellings import Kind
from bayesreg.data.reading.stray_rows import without_stray_rows

_SAMPLE = 200


def find_table(grid: Grid, options: Options) -> Grid:
    """The table within a grid: its columns named, and titles and empty rows and columns removed."""
    empty = grid.has(Kind.BLANK).all(axis=1)
    if empty.all():
        raise BayesRegError("Every row is empty; expected column names and rows.")
    grid = grid[~empty] if empty.any() else grid
    if isinstance(options.header, int) and grid.rows[0] != options.header:
        raise BayesRegError(
            f"header={options.header}, but that row is empty or skipped. Rows are counted from 1; "
            f"the next with content is row {grid.cite(0)}."
        )
    top = _find_header(grid[:_SAMPLE]) if options.header == "auto" else 0
    header = [re.sub(r"\s*\n\s*", " ", cell) for cell in grid.row(top)[: grid.widths[top]]]
    body = grid[top + 1 :]
    if options.header is None:
        header = [""] * len(header)
        body = grid
    if not len(body):
        raise BayesRegError(
            f"There are no rows of data below row {grid.cite(top)}. If that row is data, pass "
            f"header=None."
        )
    header_row = grid.rows[top]
    if options.header is not None and _has_row_names(body, len(header), options):
        header.insert(0, "")
    if grid.sep is not None:
        _check_widths(body, header, header_row, options)
    names = _column_names(body, header, header_row, options)
    if len(names) == 1 and not options.skip_rows and (skips := np.diff(body.rows) > 1).any():
        warn(
            f"Left out empty rows, first row {body.rows[skips.argmax()] + 1}. In a table of one "
            f"column they may be missing values; write NA there to keep them.",
            DataWarning,
        )
    cells = body.cells.select(list(names)).rename_columns(list(names.values()))
    kinds = body.kinds[:, list(names)]
    for name, column, kind in zip(names.values(), cells.columns, kinds.T, strict=True):
        if labels := spellings_for(name, options.keep_values):
            kept = column.to_pandas().isin(labels)
            kind[kept] = kind[kept] & (~Kind.MAYBE_MISSING).value | Kind.KEPT.value
        if codes := spellings_for(name, options.na_values):
            kind[column.to_pandas().isin(codes)] = Kind.MISSING
    table = replace(body, cells=cells, kinds=kinds)
    return without_stray_rows(table, header_row, options) if options.check_rows else table


def _find_header(grid: Grid) -> int:
    """The position of the row of column names.

    It is the first row that is as full as the data, unless there is evidence against that. A
    doubtful choice warns, and a row that looks like data is an error.
    """
    filled = ~grid.has(Kind.BLANK)
    numbers = grid.has(Kind.NUMBER).sum(axis=1)
    if grid.quoted and set(grid.widths[1:] - grid.widths[0]) == {1} and numbers[1]:
        return 0  # R's header, one field short, which would pass for a title
    counts = filled.sum(axis=1)
    # One cell is a title, even above rows so sparse that most have one value.
    usual = max(median_high(counts[len(grid) // 2 :]), min(2, counts.max()))
    # Split at spaces, a title can have more fields than the data.
    top = int(np.argmax(counts == usual if grid.sep == " " else counts >= usual))
    if not _names_numbers(grid, top):
        # A header may lack a name, as above row names.
        pairs = (grid.widths == 2) & ~filled[:, 0]
        partial = (numbers == 0) & ((counts > 1) | pairs)
        top = max(np.flatnonzero(partial[:top]).tolist(), default=top)
    if len(grid) == 1:
        return 0
    if _names_numbers(grid, top):
        doubtful = bool((numbers[:top] > 1).any())  # what is above may be another table
    else:
        below = zip(grid.row(top), grid[top + 1 :].cells.columns, strict=True)
        repeats = np.array([name in column.to_pylist() for name, column in below])
        if numbers[top] or (repeats & ~grid.has(Kind.ABSENT)[top]).any():
            above = (
                f" If the names are higher up, as in row {grid.rows[top - 1]}, pass that number."
            )
            raise BayesRegError(
                f"Row {grid.cite(top)} looks like data, not column names. Pass header="
                f"{grid.rows[top]} if these are the names, or header=None if there are none."
                + (above if top else "")
            )
        doubtful = top > 0
    if doubtful:
        warn(
            f"Took row {grid.cite(top)} for the column names and left out the rows above it. Pass "
            f"header={grid.rows[top]} to confirm that, or another row.",
            DataWarning,
        )
    return top


def _names_numbers(grid: Grid, row: int) -> bool:
    """Whether ``row`` looks like a header: it has a word above a column of numbers."""
    return bool((~grid.has(Kind.NOT_WORD)[row] & grid[row + 1 :].numeric()).any())


def _has_row_names(body: Grid, named: int, options: Options) -> bool:
    """Whether every row begins with a name of its own that the header omits, as R writes."""
    if (body.widths != named + 1).any() or body.has(Kind.BLANK)[:, named].all():
        return False
    if pc.count_distinct(body.cells[0]).as_py() < len(body) or body.has(Kind.ABSENT)[:, 0].any():
        return False
    if body.quoted or "unnamed_1" in options.text:
        return True
    # Without quotes, a decimal comma splits a number into two fields in the same way.
    whole = body.has(Kind.INTEGER).all(axis=0)
    if len(body) == 1 or (body.sep == "," and (whole[:-1] & whole[1:]).any()):
        return False
    warn(
        f"The header is one field short, so the first field of each row, as in row {body.cite(0)}, "
        f"was taken for a row name. Pass text=['unnamed_1'] to confirm that; if the last name is "
        f"the missing one, add it to the file.",
        DataWarning,
    )
    return True


def _check_widths(body: Grid, header: list[str], header_row: int, options: Options) -> None:
    """Refuse rows whose cells may have slipped into the wrong columns."""
    named = max((k + 1 for k, name in enumerate(header) if name), default=len(header))
    # A separator that ends every row is harmless; one extra in a single row is not.
    long = (body.widths > len(header)) & (body.widths != np.bincount(body.widths).argmax())
    long |= ~body.has(Kind.BLANK)[:, len(header) :].all(axis=1)
    short = (body.widths < named) & (not options.pad_rows)
    if not len(bad := np.flatnonzero(long | short)):
        return
    if body.sep == " ":
        remedy = "Between spaces, write NA for an empty cell and quote any cell that holds a space"
    elif short[bad[0]]:
        remedy = "Pass pad_rows=True if the last cells are just empty"
    else:
        remedy = f"Put quotes round any cell that holds {body.sep!r}, and name every column"
    others = f", and {len(bad) - 1:,} more rows differ" if len(bad) > 1 else ""
    raise BayesRegError(
        f"Row {body.cite(bad[0])} has {body.widths[bad[0]]} fields, but row {header_row} has "
        f"{len(header)}{others}. {remedy}; leave rows out with skip_rows="
        f"{body.rows[bad[:5]].tolist()}; or, if the separator is not {body.sep!r} or the names "
        f"are in another row, pass sep= or header=."
    )


def _column_names(
    body: Grid, header: list[str], header_row: int, options: Options
) -> dict[int, str]:
    """Map the position of every column that has a name or a value to its name."""
    names: dict[int, str] = {}
    for k, (name, filled) in enumerate(zip(header, ~body.has(Kind.BLANK).T, strict=False)):
        if name:
            names[k] = name
        elif options.header is None and (filled.any() or (body.sep and k < len(header) - 1)):
            names[k] = f"x{len(names)}"
        elif filled.any():
            # pandas and R write their row names as a first column with no name.
            if names and options.header == "auto":
                raise BayesRegError(
                    f"Row {body.cite(filled.argmax())} has a value in a column with no name, to "
                    f"the right of {names[max(names)]!r}. Name it, or pass header={header_row} to "
                    f"confirm the row with the names."
                )
            names[k] = f"unnamed_{len(names) + 1}"
    options.check_names(list(names.values()))
    counts = Counter(names.values())
    if twice := [name for name in options.columns or counts if counts[name] > 1]:
        raise BayesRegError(
            f"More than one column is named {listing(twice)}. Rename them, read the others "
            f"with columns=, or pass header= if the names are in another row."
        )
    return names
