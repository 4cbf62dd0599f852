"""Give each column of text its type, with one decimal mark for the whole file."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.data.reading import gaps, numerals
from bayesreg.data.reading.grid import Table
from bayesreg.data.reading.options import Options, spellings_for
from bayesreg.errors import BayesRegError, DataWarning, listing, warn

_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:?\d\d)?)?"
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

    @property
    def present(self) -> np.ndarray:
        return self.cells.notna().to_numpy() & ~self.doubtful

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
            spellings |= set(column.cells[column.doubtful].unique())
    for column in columns:
        _report_sheet_errors(column)
        if column.name not in typed:
            typed[column.name] = _as_other(column, spellings, options)
    return pd.DataFrame({column.name: typed[column.name] for column in columns})


def _survey(table: Table, name: str, options: Options) -> _Column:
    cells, stored = table.cells[name], table.stored[name]
    cells = cells.mask(cells.isin(["", *spellings_for(name, options.na_values)]))
    fits = {
        mark: stored | numerals.are_numbers(cells, numerals.pattern(mark, options.thousands))
        for mark in options.decimal or ".,"
    }
    doubtful = cells.str.lower().isin(gaps.SPELLINGS)
    doubtful &= ~cells.isin(spellings_for(name, options.keep_values))
    return _Column(name, cells, doubtful.to_numpy(), stored, fits, table.rows)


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
    return bool(values.str.match("0[0-9]").any() and values.str.fullmatch("[0-9]+").all())


def _decimal_mark(columns: list[_Column], sep: str | None) -> str:
    """Let the numbers that read only one way decide for those that read both ways."""
    proof: dict[str, str] = {}
    unsure: dict[str, str] = {}
    for column in columns:
        point, comma = column.fits["."], column.fits[","]
        if not (point | comma)[column.present].all():
            continue
        for mark, only in ((".", point & ~comma), (",", comma & ~point)):
            if only.any():
                proof.setdefault(mark, column.example(only))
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
    cells = column.cells.where(column.present)
    written = numerals.plain(cells, mark, options.thousands)
    cells = written.mask(column.stored, cells) if column.stored.any() else written
    if cells.isna().all():
        return pd.Series(np.nan, index=cells.index)
    # -999 in na_values also covers -999.0 and -999,00.
    codes = pd.to_numeric(spellings_for(column.name, options.na_values), errors="coerce")
    if len(codes):
        cells = cells.mask(cells.astype(float).isin(codes))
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
        if 2 * numerals.are_numbers(column.cells, numeric).sum() < column.present.sum():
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
    found = column.cells[column.doubtful]
    found = found[found.str.lower().isin(gaps.SHEET_ERRORS)]
    if len(found):
        warn(
            f"Read the spreadsheet errors {listing(found.unique())} in column {column.name!r} as "
            f"missing, first at row {column.rows[found.index[0]]}. Correct them, or list them in "
            f"na_values= to confirm that.",
            DataWarning,
        )


def _as_other(column: _Column, used_for_numbers: set[str], options: Options) -> pd.Series:
    values = column.cells.where(column.present)
    labels = values.dropna()
    if len(labels) and column.name not in (options.text or ()):
        if labels.str.lower().isin(["true", "false"]).all():
            truth = values.str.lower().eq("true")
            return truth.astype("boolean").mask(values.isna()) if values.hasnans else truth
        if labels.str.fullmatch(_ISO_DATE).all():
            try:
                return pd.to_datetime(values, format="ISO8601")
            except ValueError:
                # No such day, or several time zones: the text loses nothing.
                return values
    if len(labels) and numerals.are_numbers(labels).all():
        return values
    doubtful = column.cells[column.doubtful].unique()
    missing = gaps.gaps_among_labels(column.name, labels, doubtful, used_for_numbers)
    return column.cells.mask(column.cells.isin(missing))
