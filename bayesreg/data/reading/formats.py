"""Tell what a file is from its first bytes, and send it to its reader."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data.reading.columns import typed_frame
from bayesreg.data.reading.delimited import read_delimited
from bayesreg.data.reading.layout import find_table
from bayesreg.data.reading.options import Options
from bayesreg.data.reading.parquet import read_parquet
from bayesreg.data.reading.stray_rows import check_last_row, check_rows
from bayesreg.data.reading.workbook import read_workbook

_COMPRESSED: dict[bytes, Callable[[bytes], bytes]] = {
    rb"\x1f\x8b": gzip.decompress,
    rb"BZh\d1AY&SY": bz2.decompress,
    rb"\xfd7zXZ": lzma.decompress,
}
_FOREIGN = {
    rb"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook",
    rb"%PDF": "a PDF",
    rb"\x89HDF|CDF[\x01\x02]": "HDF5 or netCDF (open a saved fit with br.load)",
    rb"ARROW1": "an Arrow file",
    rb"SQLite format": "an SQLite database",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|\?xml|html|table|stata_dta)": "HTML, XML or Stata",
    rb'(\xef\xbb\xbf)?\s*(\[\s*[\[{]|\{\s*")': "JSON",
}


def read_path(path: str | os.PathLike[str], options: Options) -> pd.DataFrame:
    """Read a file or a Parquet folder."""
    file = Path(os.path.expanduser(path))
    try:
        if file.is_dir() or _starts(file) == b"PAR1":
            options.refuse({field.name for field in fields(options)} - {"columns"}, "Parquet")
            return read_parquet(file, options)
        content = _unpacked(file.read_bytes())
    except OSError as error:
        hint = "Download it first" if "://" in str(path) else "Check the path"
        raise BayesRegError(f"{error.strerror or error}. {hint}.") from None
    _refuse_foreign(content, file.suffix.lower())
    if content.startswith(b"PK\x03\x04"):
        options.refuse(("encoding", "sep", "quote", "pad_rows"), "a workbook")
        grid = read_workbook(content, options)
    else:
        options.refuse(("sheet",), "a text file")
        grid = read_delimited(content, options)
    table = find_table(grid, options)
    if options.check_rows:
        check_rows(table, options)
    frame = typed_frame(table, options)
    if options.check_rows:
        check_last_row(frame, int(table.rows[-1]))
    return frame


def _starts(file: Path) -> bytes:
    if file.exists() and not file.is_file():
        raise BayesRegError("It is a pipe or a device; expected a file. Save the data first.")
    with file.open("rb") as stream:
        return stream.read(4)


def _unpacked(content: bytes) -> bytes:
    for magic, unpack in _COMPRESSED.items():
        if re.match(magic, content):
            try:
                return unpack(content)
            except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
                raise BayesRegError(f"The compressed file is damaged: {error}.") from None
    return content


def _refuse_foreign(content: bytes, suffix: str) -> None:
    if not content:
        raise BayesRegError("The file is empty; expected column names and rows.")
    for magic, kind in _FOREIGN.items():
        if re.match(magic, content):
            raise BayesRegError(f"It looks like {kind}. Save the table as CSV, xlsx or Parquet.")
    if suffix == ".parquet" or (suffix == ".xlsx" and not content.startswith(b"PK")):
        raise BayesRegError(
            f"Its name ends in {suffix}, but its content is not of that format. If it is "
            f"text, rename it to .csv; otherwise export it again."
        )
