"""Read CSV, TSV, xlsx and Parquet files as people really save them.

`delimited` and `workbook` give a `Grid` of text cells, `layout` finds the table in it, and
`columns` gives each column its type. Parquet has its own types and skips those steps.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal

from bayesreg.base.errors import BayesRegError
from bayesreg.data.reading.options import Options

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["read_table"]

_Spellings = str | float | Iterable[str | float]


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
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx or Parquet file into a pandas table.

    The format, encoding, separator, header row and decimal mark are found from the content.
    Where the content allows two readings, the error names the option that settles it.
    **Rows are counted from 1**, as an editor or a spreadsheet shows them.

    Parameters
    ----------
    path : str or path
        A local file, perhaps compressed with gzip, bzip2 or xz, or a folder of Parquet files.
    columns : list of str, optional
        Read only these columns, in this order. The one option that applies to Parquet.
    sheet : str, optional
        The name of the worksheet. Needed when several sheets hold tables.
    encoding : str, optional
        A Python codec name, such as ``"cp1250"``.
    sep : str, optional
        The character between fields. ``" "`` stands for any run of spaces.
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
        Refuse rows that look like totals, units, footnotes or a second header.
    decimal : {".", ","}, optional
        The decimal mark.
    thousands : str, optional
        The mark between groups of digits: a comma, point, space or apostrophe; ``""`` for none.
    text, numbers : list of str, optional
        Columns to keep as text, and columns that must be numbers, leading zeros or not.
    na_values, keep_values : list, or mapping of column name to list, optional
        More spellings of a missing value, and spellings that are real labels, such as ``"NA"``.

    Returns
    -------
    pandas.DataFrame
        Columns of integers, floats, booleans, dates or text, with the rows in file order.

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
    # Arrow's readers load on first use, to keep `import bayesreg` quick.
    from bayesreg.data.reading.formats import read_path

    if not isinstance(path, str | os.PathLike):
        raise BayesRegError(f"Expected the path of a file; got {type(path).__name__}.")
    options = Options.checked(
        columns=columns,
        sheet=sheet,
        encoding=encoding,
        sep=sep,
        quote=quote,
        header=header,
        skip_rows=skip_rows,
        pad_rows=pad_rows,
        check_rows=check_rows,
        decimal=decimal,
        thousands=thousands,
        text=text,
        numbers=numbers,
        na_values=na_values,
        keep_values=keep_values,
    )
    try:
        return read_path(path, options)
    except BayesRegError as error:
        raise BayesRegError(f"Cannot read {os.fspath(path)}: {error}") from error.__cause__
