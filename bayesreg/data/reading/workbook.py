"""Take the cells of one worksheet from an xlsx file."""

from __future__ import annotations

import datetime
import io
import re
import unicodedata
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError, listing, silencing_libraries, unknown
from bayesreg.data.reading.grid import Grid
from bayesreg.data.reading.options import Options
from bayesreg.data.reading.spellings import Kind

# (row, column), both from 1, to value. None marks a cell that exists but holds nothing.
_Cells = dict[tuple[int, int], Any]
# Excel stores a carriage return as _x000D_. Any other such code is the user's own text.
_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-Fa-f])_")


def read_workbook(content: bytes, options: Options) -> Grid:
    """Read the values, never the displayed text, of the chosen sheet."""
    try:
        # openpyxl warns of the styles and extensions that it would lose on saving.
        with silencing_libraries():
            cells = _read_sheet(content, options)
    except (BayesRegError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise BayesRegError(
            f"It is a damaged workbook or another kind of zip file ({error}). Unpack it, or save "
            f"it again as xlsx or CSV."
        ) from error
    return _as_grid(cells, options)


def _read_sheet(content: bytes, options: Options) -> _Cells:
    """The values of the chosen worksheet, or of the only one with a table, by (row, column)."""
    from openpyxl import load_workbook

    book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if options.sheet is None:
        visible = {
            name: _sheet_cells(s) for name, s in sheets.items() if s.sheet_state == "visible"
        }
        name = _only_table(visible)
        cells = visible[name]
    elif options.sheet in sheets:
        name = options.sheet
        cells = _sheet_cells(sheets[options.sheet])
    else:
        raise unknown("sheet", options.sheet, sheets)
    values = {place: value for place, value in cells.items() if value is not None}
    box = len({row for row, _ in values}) * len({column for _, column in values})
    if len(values) < len(cells) or len(values) < box:
        # Only a second, slower pass shows whether an empty cell is a formula or is merged.
        _resolve_empty_cells(cells, values, load_workbook(io.BytesIO(content))[name], options)
    return values


def _sheet_cells(sheet: Any) -> _Cells:
    """The stored value of every cell of a worksheet, by (row, column)."""
    sheet.reset_dimensions()  # some programs declare a wrong size
    return {
        # A formula that gave empty text has the type "str"; one never calculated has not.
        (cell.row, cell.column): "" if cell.data_type == "str" else cell.value
        for row in sheet.iter_rows()
        for cell in row
        if hasattr(cell, "row")
    }


def _only_table(sheets: dict[str, _Cells]) -> str:
    """The name of the one sheet that holds a table, passing over empty sheets and notes."""
    used = []
    tables = []
    for name, cells in sheets.items():
        columns = {column for (_, column), value in cells.items() if value not in (None, "")}
        if columns:
            used.append(name)
        if len(columns) > 1 or any(map(_is_number, cells.values())):
            tables.append(name)
    candidates = tables or used
    if not candidates:
        raise BayesRegError("Every visible sheet is empty; expected column names and rows.")
    if len(candidates) > 1:
        raise BayesRegError(
            f"The sheets {listing(candidates)} all hold data. Choose one, as in "
            f"sheet={candidates[0]!r}."
        )
    return candidates[0]


def _resolve_empty_cells(cells: _Cells, values: _Cells, sheet: Any, options: Options) -> None:
    """Refuse formulas that were never calculated, and copy merged cells down into ``values``."""
    left_out = options.left_out(max((row for row, _ in cells), default=0))
    for row, column in sorted(cells.keys() - values.keys()):
        cell = sheet.cell(row, column)
        if cell.data_type == "f" and row not in left_out:
            raise BayesRegError(
                f"Cell {cell.coordinate} holds a formula that was never calculated. Open the "
                f"workbook in a spreadsheet program and save it, or pass skip_rows=[{row}]."
            )
    last = max((row for row, _ in values), default=0)
    for block in sheet.merged_cells.ranges:
        # A label merged down a column belongs to every row that it spans.
        corner = (block.min_row, block.min_col)
        if corner in values:
            for row in range(block.min_row, min(block.max_row, last) + 1):
                values[row, block.min_col] = values[corner]


def _is_number(value: Any) -> bool:
    """Whether a cell's value is a number, and not a boolean."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def _cell_text(value: Any) -> str:
    """A cell's value as text, with whole numbers and dates as a CSV file would have them."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    text = str(value)
    if "_x00" in text:
        text = _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), text)
    # Line ends become one character, as in a text file.
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n")


def _as_grid(cells: _Cells, options: Options) -> Grid:
    """Turn a worksheet's values into a grid of text, marking those that were stored as numbers."""
    rows = {row for row, _ in cells}
    columns = sorted({column for _, column in cells})
    rows -= options.left_out(max(rows, default=0))
    values = {row: [cells.get((row, column), "") for column in columns] for row in sorted(rows)}
    grid = Grid.of({row: list(map(_cell_text, values[row])) for row in values}, options.thousands)
    # A stored number is spelt with a point, whatever the mark of those typed in as text.
    stored = np.array([list(map(_is_number, row)) for row in values.values()])
    grid.kinds[stored] |= (Kind.STORED | Kind.POINT_NUMBER | Kind.COMMA_NUMBER).value
    return grid
