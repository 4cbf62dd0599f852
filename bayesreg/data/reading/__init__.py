"""Read text files, workbooks, Parquet and statistical files as people really save them.

`delimited` and `workbook` give a `Grid` of text cells, each with its `Kind`. `layout` finds the
table in it, and `columns` gives each column its type. Parquet and the `statistical` formats have
their own types.
"""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError
from bayesreg.base.progress import stage
from bayesreg.data.reading import statistical
from bayesreg.data.reading.columns import typed_frame
from bayesreg.data.reading.delimited import read_delimited
from bayesreg.data.reading.layout import find_table
from bayesreg.data.reading.options import Options
from bayesreg.data.reading.parquet import read_parquet
from bayesreg.data.reading.stray_rows import check_last_row
from bayesreg.data.reading.workbook import read_workbook

__all__ = ["read_table"]

_Spellings = str | float | Iterable[str | float]
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_CHUNK = 2**24
_FOREIGN = {
    rb"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook",
    rb"%PDF": "a PDF",
    rb"\x89HDF|CDF[\x01\x02]": "HDF5 or netCDF (open a saved fit with br.load)",
    rb"ARROW1": "an Arrow file",
    rb"SQLite format": "an SQLite database",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|\?xml|html|table)": "HTML or XML",
    rb"\0{12}\xc2\xea\x81\x63": "a SAS catalog (pass it as catalog= beside the data file)",
    rb"\*\*COMPRESSED\*\*|LIB CONTROL": "the output of SAS's PROC CPORT, which only SAS reads",
    rb"\x28\xb5\x2f\xfd": "a file compressed with zstd (gzip, bzip2 and xz are read)",
    rb'(\xef\xbb\xbf)?\s*(\[\s*[\[{]|\{\s*")': "JSON",
}


@stage("Reading the table")
def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Iterable[str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    quote: str | None = None,
    header: int | Literal["auto"] | None = "auto",
    skip_rows: int | Iterable[int] | None = None,
    pad_rows: bool = False,
    check_rows: bool = True,
    decimal: str | None = None,
    thousands: str | None = None,
    text: Iterable[str] | None = None,
    numbers: Iterable[str] | None = None,
    na_values: _Spellings | Mapping[str, _Spellings] | None = None,
    keep_values: _Spellings | Mapping[str, _Spellings] | None = None,
    value_labels: bool = True,
    catalog: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx, Parquet, Stata, SPSS, SAS or R file into a pandas table.

    The format, encoding, separator, header row and decimal mark are found from the content.
    Where the content allows two readings, the error names the option that settles it.
    **Rows are counted from 1**, as an editor or a spreadsheet shows them.

    In a statistical file (.dta, .sav, .zsav, .por, .sas7bdat, .xpt, .rds, .rda), declared missing
    codes become missing values, and a column whose values all have labels becomes an ordered
    categorical. All of these but Stata's need the extra ``files``.

    Parameters
    ----------
    path : str or path
        A local file, perhaps compressed with gzip, bzip2 or xz, or a folder of Parquet files.
    columns : list of str, optional
        Read only these columns, in this order. The one option that applies to Parquet.
    sheet : str, optional
        The name of the worksheet, or of the table in an R or .xpt file. Needed if there are
        several.
    encoding : str, optional
        A Python codec name, such as ``"cp1250"``.
    sep : str, optional
        The character between fields. ``" "`` stands for any run of spaces and tabs.
    quote : str, optional
        The character round quoted fields, by default ``'"'``. ``""`` turns quoting off.
    header : int, "auto" or None, default "auto"
        The row with the column names; rows above it are left out. With None there is no such
        row, and the columns are named x0, x1, ...
    skip_rows : int or list of int, optional
        The numbers of rows to leave out, such as units, totals and footnotes.
    pad_rows : bool, default False
        Fill rows that end early with missing values instead of refusing them.
    check_rows : bool, default True
        Drop a row of units, and refuse rows that look like totals, footnotes or a second header.
    decimal : {".", ","}, optional
        The decimal mark.
    thousands : str, optional
        The mark between groups of digits: a comma, point, space or apostrophe; ``""`` for none.
    text, numbers : list of str, optional
        Columns to keep as text, and columns that must be numbers, leading zeros or not. In a
        statistical file, ``numbers`` keeps a column's codes in place of its labels or dates, and
        ``text`` makes levels of a column that is only partly labelled.
    na_values, keep_values : list, or mapping of column name to list, optional
        More spellings of a missing value, and spellings that are real labels, such as ``"NA"``.
        In a statistical file these are codes or their labels.
    value_labels : bool, default True
        With False, every labelled column of a statistical file keeps its codes.
    catalog : str or path, optional
        The .sas7bcat file that holds the value labels of a SAS file.

    Returns
    -------
    pandas.DataFrame
        Columns of integers, floats, booleans, dates, text or levels, with the rows in file order.
        A statistical file's variable labels are in ``attrs["labels"]``, by the column's name.

    Raises
    ------
    BayesRegError
        If the file is missing, damaged, of another format, or ambiguous.

    Examples
    --------
    >>> import bayesreg as br
    >>> br.datasets.load("penguins").to_csv("penguins.csv", sep=";", decimal=",", index=False)
    >>> br.read_table("penguins.csv").shape
    (344, 8)
    """
    arguments = {name: value for name, value in locals().items() if name != "path"}
    if not isinstance(path, str | os.PathLike):
        raise BayesRegError(f"Expected the path of a file; got {type(path).__name__}.")
    options = Options.checked(**arguments)
    try:
        return _read_path(path, options)
    except BayesRegError as error:
        raise BayesRegError(f"Cannot read {os.fspath(path)}: {error}") from error.__cause__


def _read_path(path: str | os.PathLike[str], options: Options) -> pd.DataFrame:
    """Detect the format of a file or a folder from its content, and read it as a table."""
    file = Path(os.path.expanduser(path))
    try:
        if file.is_dir() or _is_parquet(file):
            options.refuse(vars(options).keys() - {"columns"}, "Parquet")
            return read_parquet(file, options)
        content = _decompressed(file.read_bytes())
    except OSError as error:
        hint = "Download it first" if "://" in str(path) else "Check the path"
        raise BayesRegError(f"{error.strerror or error}. {hint}.") from None
    if kind := statistical.format_of(content):
        return kind.read(content, options)
    _refuse_other_formats(content, file.suffix.lower())
    options.refuse(("value_labels", "catalog"), "a text file or a workbook")
    if content.startswith(b"PK\x03\x04"):
        options.refuse(("encoding", "sep", "quote", "pad_rows"), "a workbook")
        grid = read_workbook(content, options)
    else:
        options.refuse(("sheet",), "a text file")
        grid = read_delimited(content, options)
    table = find_table(grid, options)
    frame = typed_frame(table, options)
    if options.check_rows:
        check_last_row(frame, int(table.rows[-1]))
    return frame


def _is_parquet(file: Path) -> bool:
    """Whether a file starts as Parquet does. A pipe or a device is refused."""
    if file.exists() and not file.is_file():
        raise BayesRegError("It is a pipe or a device; expected a file. Save the data first.")
    with file.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def _decompressed(content: bytes) -> bytes:
    """The content, decompressed if it is gzip, bzip2 or xz."""
    for magic, unpack in _COMPRESSED.items():
        if re.match(magic, content):
            try:
                with unpack(io.BytesIO(content)) as stream:
                    return _read_within_memory(stream)
            except BayesRegError:
                raise
            except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
                raise BayesRegError(f"The compressed file is damaged: {error}.") from None
    return content


def _read_within_memory(stream: Any) -> bytes:
    """All of a stream, which is refused as soon as its table could not fit in the memory."""
    chunks = []
    while chunk := stream.read(_CHUNK):
        chunks.append(chunk)
        # Parsing holds the content about four times, and a float64 takes 8 bytes.
        numbers = 4 * sum(map(len, chunks)) // 8
        limits.check_memory(numbers, "Unpacking even a part of it", "Save fewer rows or columns.")
    return b"".join(chunks)


def _refuse_other_formats(content: bytes, suffix: str) -> None:
    """Refuse a file that is empty, of a format that we do not read, or not what its name says."""
    if not content:
        raise BayesRegError("The file is empty; expected column names and rows.")
    for magic, kind in _FOREIGN.items():
        if re.match(magic, content):
            raise BayesRegError(f"It looks like {kind}. Save the table as CSV, xlsx or Parquet.")
    not_workbook = suffix == ".xlsx" and not content.startswith(b"PK")
    if not_workbook or suffix in (".parquet", *statistical.SUFFIXES):
        raise BayesRegError(
            f"Its name ends in {suffix}, but its content is not of that format. If it is "
            f"text, rename it to .csv; otherwise export it again."
        )
