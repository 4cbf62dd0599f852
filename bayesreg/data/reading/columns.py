"""Give each column of text its type, with one decimal mark for the whole file."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data.reading import gaps, numerals
from bayesreg.data.reading.dates import as_dates
from bayesreg.data.reading.grid import Table
from bayesreg.data.reading.options import Options, spellings_for

_CURRENCY = "[$€£¥₹]"
# An amount with its unit, or a negative one as accountants write it.
_DRESSED = (
    rf"(?:-?{_CURRENCY} ?{numerals.ANY_NUMBER}|\({numerals.ANY_NUMBER}\)"
    rf"|[<>] ?{numerals.ANY_NUMBER}"
    rf"|{numerals.ANY_NUMBER}(?:[ \xa0]?(?:%|{_CURRENCY})|-|[ \xa0][A-Za-zµ°/]{{1,4}}))"
)


@dataclass(frozen=True)
class _Column:
    name: str
    cells: pd.Series  # NaN where the cell is empty or in na_values
    doubtful: np.ndarray  # cells that are gaps if the rest are numbers
    stored: np.ndarray  # cells that a worksheet stores as numbers
    fits: dict[str, np.ndarray]  # decimal mark to the cells that are numbers with it
    rows: np.ndarray

    @cached_property
    def present(self) -> np.ndarray:
        return self.cells.notna().to_numpy() & ~self.doubtful

    @cached_property
    def doubtful_words(self) -> list[str]:
        return list(self.cells[self.doubtful].unique()) if self.doubtful.any() else []

    def reads_with(self, mark: str) -> bool:
        return bool(self.fits[mark][self.present].all())

    def example(self, where: np.ndarray) -> str:
        first = int(where.argmax())
        return f"{self.cells.iloc[first]!r} (column {self.name!r}, row {self.rows[first]})"


def typed_frame(table: Table, options: Options) -> pd.DataFrame:
    """Convert every wanted column to numbers, booleans, dates or labels."""
    columns = [_survey(table, name, options) for name in options.columns or table.cells.columns]
    candidates = [column for column in columns if not _must_stay_text(column, options)]
    mark = options.decimal or _decimal_mark(candidates, table.sep)
    typed, spellings = {}, set()
    for column in candidates:
        values = _as_numbers(column, mark, options)
        if values is not None:
            typed[column.name] = values
            spellings.update(column.doubtful_words)
    for column in columns:
        _report_sheet_errors(column)
        if column.name not in typed:
            typed[column.name] = _as_other(column, spellings, options)
    return pd.DataFrame({column.name: typed[column.name] for column in columns})


def _survey(table: Table, name: str, options: Options) -> _Column:
    cells, stored = table.cells[name], table.stored[name]
    absent = cells.isin(["", *spellings_for(name, options.na_values)])
    cells = cells.mask(absent) if absent.any() else cells
    fits = {
        mark: stored | numerals.matches(cells, numerals.pattern(mark, options.thousands))
        for mark in options.decimal or ".,"
    }
    doubtful = np.zeros(len(cells), dtype=bool)
    rest = ~(absent.to_numpy() | np.logical_or.reduce(list(fits.values())))
    if rest.any():
        words, kept = cells[rest], spellings_for(name, options.keep_values)
        doubtful[rest] = words.str.lower().isin(gaps.SPELLINGS) & ~words.isin(kept)
    return _Column(name, cells, doubtful, stored, fits, table.rows)


def _must_stay_text(column: _Column, options: Options) -> bool:
    if column.name in (options.numbers or ()):
        return False
    if column.name in (options.text or ()):
        return True
    values = column.cells[column.present]
    if values.empty:
        # With no number in sight, "None" on every row is a label.
        return bool(column.cells.str.lower().isin(["none", "nil"]).any())
    # Leading zeros mark identifiers, and 01 and 1 may be different ones.
    return bool(
        numerals.matches(values, "0[0-9]+").any() and numerals.matches(values, "[0-9]+").all()
    )


def _decimal_mark(columns: list[_Column], sep: str | None) -> str:
    """Let the numbers that read only one way decide for those that read both ways."""
    proof: dict[str, str] = {}
    unsure: dict[str, str] = {}
    for column in columns:
        point, comma = column.fits["."], column.fits[","]
        if not (point | comma)[column.present].all():
            continue
        for mark, only in ((".", point & ~comma), (",", comma & ~point)):
            if mark not in proof and only.any():
                proof[mark] = column.example(only)
            if proof:
                continue
            both = point & comma & ~column.stored
            both &= column.cells.str.contains(mark, regex=False).to_numpy(dtype=bool)
            if both.any():
                unsure.setdefault(mark, column.example(both))
    if len(proof) == 2:
        raise BayesRegError(
            f"The file mixes decimal marks: {proof['.']} and {proof[',']}. Correct it, or pass "
            f"decimal='.' or decimal=',' and list in text= any column that is not numbers."
        )
    if proof:
        return next(iter(proof))
    for mark in sorted(unsure):
        doubt = (
            f"In {unsure[mark]}, {mark!r} may be a decimal mark or a thousands mark, and no "
            f"other number shows which."
        )
        settle = f"Pass decimal={mark!r} or thousands={mark!r}."
        if mark == "," or sep == ";":
            raise BayesRegError(f"{doubt} {settle}")
        # Where commas divide the fields, the point is the decimal mark.
        if sep != ",":
            warn(f"{doubt} It was read as a decimal mark. {settle}", DataWarning)
    return "."


def _as_numbers(column: _Column, mark: str, options: Options) -> pd.Series | None:
    required = column.name in (options.numbers or ())
    if not column.reads_with(mark):
        _report_words(column, mark, options, required=required)
        return None
    cells = column.cells.mask(column.doubtful) if column.doubtful.any() else column.cells
    written = numerals.plain(cells, mark, options.thousands)
    cells = written.mask(column.stored, cells) if column.stored.any() else written
    if not column.present.any():
        return pd.Series(np.nan, index=cells.index)
    # -999 in na_values also covers -999.0 and -999,00.
    if codes := spellings_for(column.name, options.na_values):
        cells = cells.mask(cells.astype(float).isin(pd.to_numeric(codes, errors="coerce")))
    values = numerals.to_numbers(cells)
    return cells.astype(float) if values is None and required else values


def _report_words(column: _Column, mark: str, options: Options, *, required: bool) -> None:
    """Say why a column that seems meant for numbers is text."""
    words = column.present & ~column.fits[mark]
    if not required:
        if set(column.cells[words].unique()) <= set(
            spellings_for(column.name, options.keep_values)
        ):
            return
        numeric = f"(?:{numerals.ANY_NUMBER}|{_DRESSED})"
        if 2 * numerals.matches(column.cells, numeric).sum() < column.present.sum():
            return
    first = column.cells[words].iloc[0]
    cause = (
        f"{column.example(words)} is not a plain number with the decimal mark {mark!r}"
        + (f", nor are {words.sum() - 1:,} more cells" if words.sum() > 1 else "")
        + f". Correct the file, or pass na_values=[{first!r}] if that is a missing value"
    )
    if required:
        raise BayesRegError(f"{cause}.")
    warn(
        f"Column {column.name!r} was read as text: {cause}, or text=[{column.name!r}] if the "
        f"column holds labels.",
        DataWarning,
    )


def _report_sheet_errors(column: _Column) -> None:
    if found := [word for word in column.doubtful_words if word.lower() in gaps.SHEET_ERRORS]:
        warn(
            f"Read the spreadsheet errors {listing(found)} as missing, first "
            f"{column.example(column.cells.isin(found).to_numpy())}. Correct them, or list them "
            f"in na_values= to confirm that.",
            DataWarning,
        )


def _as_other(column: _Column, used_for_numbers: set[str], options: Options) -> pd.Series:
    values = column.cells.where(column.present)
    labels = values.dropna()
    if len(labels) and column.name not in (options.text or ()):
        if labels.str.lower().isin(["true", "false"]).all():
            truth = values.str.lower().eq("true")
            return truth.astype("boolean").mask(values.isna()) if values.hasnans else truth
        if (dates := as_dates(column.name, values)) is not None:
            return dates
    if len(labels) and numerals.are_numbers(labels).all():
        return values
    missing = gaps.gaps_among_labels(column.name, labels, column.doubtful_words, used_for_numbers)
    return column.cells.mask(column.cells.isin(missing))
