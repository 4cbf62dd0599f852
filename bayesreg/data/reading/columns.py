"""Give each column of text its type, with one decimal mark for the whole file."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.base.threads import cores
from bayesreg.data.labels import are_bands
from bayesreg.data.reading.grid import Grid
from bayesreg.data.reading.options import Options, spellings_for
from bayesreg.data.reading.spellings import SHEET_ERRORS, Kind, group_marks, matches
from bayesreg.data.reading.words import as_dates, means_missing

_READS_WITH = {".": Kind.POINT_NUMBER, ",": Kind.COMMA_NUMBER}
_EITHER = Kind.POINT_NUMBER | Kind.COMMA_NUMBER
_HAS = {".": Kind.HAS_POINT, ",": Kind.HAS_COMMA}
_OTHER = {".": ",", ",": "."}


@dataclass(frozen=True)
class _Column:
    """One column of text ``cells``, with each cell's `Kind` and its row number in the file."""

    name: str
    cells: pa.ChunkedArray
    kinds: np.ndarray
    rows: np.ndarray

    def has(self, kind: Kind) -> np.ndarray:
        """A mask of the cells that have any of the flags in ``kind``, such as "is a number"."""
        return (self.kinds & kind.value) != 0

    def is_all(self, kind: Kind) -> bool:
        """Whether every cell that is not missing has a flag in ``kind``, such as INTEGER."""
        return bool(self.has(kind | Kind.ABSENT).all())

    @cached_property
    def values(self) -> pa.ChunkedArray:
        """The cells, with nulls for all that may be missing values."""
        absent = self.has(Kind.ABSENT)
        return pc.if_else(absent, None, self.cells) if absent.any() else self.cells

    @cached_property
    def missing_words(self) -> list[str]:
        """The distinct spellings of a missing value, such as "NA", that occur in the column."""
        marked = self.has(Kind.MAYBE_MISSING)
        return self.cells.filter(marked).unique().to_pylist() if marked.any() else []

    def example(self, where: np.ndarray) -> str:
        """Quote the first cell of the mask ``where`` with its column and row, for a message."""
        first = int(where.argmax())
        return f"{self.cells[first].as_py()!r} (column {self.name!r}, row {self.rows[first]})"


def typed_frame(table: Grid, options: Options) -> pd.DataFrame:
    """Convert every wanted column to numbers, booleans, dates or labels."""
    kinds = dict(zip(table.cells.column_names, table.kinds.T, strict=True))
    columns = [
        _Column(name, table.cells[name], kinds[name], table.rows)
        for name in options.columns or kinds
    ]
    candidates = [column for column in columns if not _must_stay_text(column, options)]
    mark = options.decimal or _decimal_mark(candidates, table.sep)
    typed = {}
    missing_in_numbers = set()
    with ThreadPoolExecutor(cores()) as pool:
        converted = pool.map(lambda column: _as_numbers(column, mark, options), candidates)
    for column, numbers in zip(candidates, converted, strict=True):
        if not column.is_all(_READS_WITH[mark]):
            _report_words(column, mark, options)
        elif numbers is not None:
            typed[column.name] = numbers
            missing_in_numbers.update(column.missing_words)
    for column in columns:
        if errors := [word for word in column.missing_words if word.lower() in SHEET_ERRORS]:
            warn(
                f"Read the spreadsheet errors {listing(errors)} as missing, first "
                f"{column.example(pc.equal(column.cells, errors[0]).to_numpy())}. Correct them, "
                f"or list them in na_values= to confirm that.",
                DataWarning,
            )
        if column.name not in typed:
            typed[column.name] = _as_booleans_dates_or_text(column, missing_in_numbers, options)
    return pd.DataFrame({column.name: typed[column.name] for column in columns}, copy=False)


def _must_stay_text(column: _Column, options: Options) -> bool:
    """Whether a column is text although it could pass for numbers, such as IDs like 007."""
    if column.name in options.numbers + options.text:
        return column.name in options.text
    if column.is_all(Kind.ABSENT):
        # With no number in sight, "None" on every row is a label.
        return any(word.lower() in ("none", "nil") for word in column.missing_words)
    # Leading zeros mark identifiers, and 01 and 1 may be different ones.
    padded = column.has(Kind.LEADING_ZERO).any()
    return bool(padded and matches(column.values.drop_null(), "[0-9]+").all())


def _decimal_mark(columns: list[_Column], sep: str | None) -> str:
    """The file's decimal mark, "." or ",", as shown by numbers that can be read only one way."""
    proof: dict[str, str] = {}
    unsure: dict[str, str] = {}
    for column in (column for column in columns if column.is_all(_EITHER)):
        for mark in ".,":
            only = column.has(_READS_WITH[mark]) & ~column.has(_READS_WITH[_OTHER[mark]])
            if only.any():
                proof.setdefault(mark, column.example(only))
            elif (both := column.has(_HAS[mark]) & ~column.has(Kind.STORED)).any():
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
    """Convert a column to integers or floats; None if it has words, or integers beyond 64 bits."""
    if not column.is_all(_READS_WITH[mark]):
        return None
    cells = column.values
    whole = column.is_all(Kind.INTEGER)
    if grouped := column.has(Kind.HAS_OTHER | _HAS[_OTHER[mark]]).any():
        for sign in group_marks(mark, options.thousands) + "+":
            cells = pc.replace_substring(cells, sign, "")
        cells = pc.replace_substring(cells, "\u2212", "-")
    if mark == "," and not whole:
        cells = pc.replace_substring(cells, ",", ".")
    if grouped:
        cells = pc.if_else(column.has(Kind.STORED), column.values, cells)
    # -999 in na_values also covers -999.0 and -999,00.
    if codes := spellings_for(column.name, options.na_values):
        coded = np.isin(cells.cast(pa.float64()), pd.to_numeric(codes, errors="coerce"))
        cells = pc.if_else(coded, None, cells)
    if grouped or codes:
        whole = bool(matches(cells.drop_null(), "-?[0-9]+").all())
    try:
        numbers = cells.cast(pa.int64() if whole else pa.float64())
    except pa.ArrowInvalid:
        return cells.cast(pa.float64()).to_pandas() if column.name in options.numbers else None
    series = numbers.to_pandas()
    if whole and numbers.null_count and (series.abs() >= 2**53).any():
        return numbers.to_pandas(types_mapper=lambda _: pd.Int64Dtype())  # floats would merge them
    return series


def _report_words(column: _Column, mark: str, options: Options) -> None:
    """Warn that a column of mostly numbers is read as text; raise if it must be numbers."""
    words = ~column.has(_READS_WITH[mark] | Kind.ABSENT)
    required = column.name in options.numbers
    are_labels = 2 * column.has(Kind.AMOUNT).sum() < (~column.has(Kind.ABSENT)).sum()
    if not required and (
        are_labels
        or column.has(Kind.KEPT)[words].all()
        or are_bands(column.values.drop_null().unique().to_pylist())
    ):
        return
    cause = (
        f"{column.example(words)} is not a plain number with the decimal mark {mark!r}"
        + (f", nor are {words.sum() - 1:,} more cells" if words.sum() > 1 else "")
        + f". Correct the file, or pass na_values=[{column.cells[words.argmax()].as_py()!r}] if "
        f"that is a missing value"
    )
    if required:
        raise BayesRegError(f"{cause}.")
    warn(
        f"Column {column.name!r} was read as text: {cause}, or text=[{column.name!r}] if the "
        f"column holds labels.",
        DataWarning,
    )


def _as_booleans_dates_or_text(
    column: _Column, missing_in_numbers: set[str], options: Options
) -> pd.Series:
    """Convert a column that is not numbers to booleans, dates or text with missing values."""
    values = pd.Series(column.values, dtype="str")
    if not column.is_all(Kind.ABSENT):
        if column.name not in options.text:
            if column.is_all(Kind.BOOLEAN):
                truth = column.values.cast(pa.bool_()).to_pandas()
                return truth.astype("boolean") if values.hasnans else truth
            if (dates := as_dates(column.name, values)) is not None:
                return dates
        if column.is_all(Kind.NUMBER):
            return values
    labels = [
        word
        for word in column.missing_words
        if not means_missing(word, column.name, values, missing_in_numbers)
    ]
    if not labels:
        return values
    cells = pd.Series(column.cells, dtype="str")
    return cells.where(values.notna() | cells.isin(labels))
