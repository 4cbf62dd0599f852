"""Write CSV that a spreadsheet will not run, strict JSON, and files that appear whole."""

from __future__ import annotations

import json
import math
import re
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, printable
from bayesreg.base.progress import cleared
from bayesreg.storage.files import replacing

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
# A signed number, or a lone sign, starts the same way but computes nothing.
_HARMLESS = re.compile(r"[+-](\d+\.?\d*|\.\d+)?([eE][+-]?\d+)?")


def _defused(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and _FORMULA.match(value) and not _HARMLESS.fullmatch(value)
    return f"'{value}" if risky else value


def csv(parts: Iterable[pd.DataFrame], file: IO[bytes] | None = None) -> None:
    """Write tables one under another as UTF-8, by default to stdout.

    Text that a spreadsheet would take for a formula gets an apostrophe in front.
    """
    for k, part in enumerate(parts):
        safe = part.copy(deep=False)
        for name, column in part.items():
            if column.dtype.kind not in "biufmM":
                safe[name] = column.astype(object).map(_defused)
        # With CR LF as the line end, as RFC 4180 has it, a label that holds either is quoted.
        text = safe.rename(columns=_defused).to_csv(
            index=False, header=not k, lineterminator="\r\n"
        )
        if file is None and sys.stdout.isatty():  # A file or a pipe gets the cells as they are.
            text = printable(text, keep="\r\n")
        data = memoryview(text.encode(errors="backslashreplace"))
        stream = file or sys.stdout.buffer
        with cleared():
            while data:  # An unbuffered stdout may take only a part.
                data = data[stream.write(data) :]
            stream.flush()


def table(parts: Iterable[pd.DataFrame], path: Path) -> None:
    """Write tables one under another to a CSV or Parquet file."""
    with replacing(path) as scratch:
        if path.suffix.lower() != ".parquet":
            with scratch.open("wb") as file:
                csv(parts, file)
            return
        import pyarrow as pa
        from pyarrow import parquet

        pieces = (pa.Table.from_pandas(part, preserve_index=False) for part in parts)
        first = next(pieces)
        with parquet.ParquetWriter(scratch, first.schema) as writer:
            writer.write_table(first)
            for piece in pieces:
                writer.write_table(piece.cast(first.schema))


def _json_value(value: Any) -> Any:
    """Convert tables, NumPy scalars and containers to what `json` can write; NaN becomes None."""
    if isinstance(value, pd.DataFrame):
        if isinstance(value.index, pd.MultiIndex):
            value = {key: part.droplevel(0) for key, part in value.groupby(level=0, sort=False)}
        else:
            value = value.to_dict("index")
    elif isinstance(value, pd.Series):
        value = value.to_dict()
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_json_value, value))
    missing = value is pd.NA or (isinstance(value, float) and not math.isfinite(value))
    return None if missing else value


def strict_json(value: Any) -> str:
    """Write ``value`` as JSON. Tables become objects keyed by row; NaN and inf become null."""
    return json.dumps(_json_value(value), indent=2, allow_nan=False)


def protect_inputs(target: Path, inputs: Iterable[str | Path | None]) -> None:
    """Raise an error if writing ``target`` would overwrite an input or go inside its folder."""
    for source in (Path(name).expanduser() for name in inputs if name):
        if source.is_dir() and target.resolve().is_relative_to(source.resolve()):
            raise BayesRegError(
                f"{target} is inside the input folder {source}. Choose another place with --out."
            )
        if source.exists() and target.exists() and target.samefile(source):
            raise BayesRegError(f"Writing {target} would overwrite an input. Choose another --out.")


def folder(path: Path) -> None:
    """Create an output folder and test that it is writable, so as to fail before any long work."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        reason = "it is a file" if path.is_file() else error.strerror
        raise BayesRegError(
            f"Cannot write into {path}: {reason}. Choose another folder with --out."
        ) from None
