"""Read a Parquet file or folder, whose types need no guessing."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data import foreign
from bayesreg.data.reading.options import Options

# What Dask and pandas call an index that has no name, when they store it.
_UNNAMED_INDEX = re.compile(r"__null_dask_index__|__index_level_\d+__")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


def _natural_order(file: str) -> list[Any]:
    """A sort key by which part.2 comes before part.10."""
    pieces = re.split(r"(\d+)", unquote(file))
    return [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)]


def _partition_key_type(values: set[str]) -> pa.DataType:
    """The Arrow type of a ``key=value`` folder's values: integers if none are merged, else text."""
    values = values - {_NULL_KEY}
    numbers = {int(value) for value in values if re.fullmatch(r"-?[0-9]{1,10}", value)}
    whole = len(numbers) == len(values) and all(abs(number) < 2**31 for number in numbers)
    return pa.int32() if whole else pa.string()


def _files_and_schemas(path: Path) -> tuple[list[str], pa.Schema, pa.Schema]:
    """The files in order, the columns that they store, and those that only folders' names hold.

    A ``key=value`` folder counts only below ``path``. A column that the files store beats it.
    """
    from pyarrow import dataset

    found = dataset.dataset(path, format="parquet").get_fragments()
    schemas = {part.path: part.physical_schema for part in found}
    if not (files := sorted(schemas, key=_natural_order)):
        raise BayesRegError("The folder is empty; expected Parquet files, or a file's path.")
    # Arrow would go by the first part alone, and drop or cast the others' columns.
    for file in files:
        if unshared := set(schemas[file].names) ^ set(schemas[files[0]].names):
            raise BayesRegError(
                f"The parts {files[0]} and {file} differ in the columns "
                f"{listing(sorted(unshared))}; expected parts of one table. Read them singly."
            )
    stored = pa.unify_schemas([schemas[file] for file in files], promote_options="permissive")
    keys: dict[str, set[str]] = {}
    for file in files:
        for folder in Path(file).relative_to(path).parts[:-1]:
            key, equals, value = folder.partition("=")
            if equals and unquote(key) not in stored.names:
                keys.setdefault(unquote(key), set()).add(value)
    return (
        files,
        stored,
        pa.schema({key: _partition_key_type(values) for key, values in keys.items()}),
    )


def _not_parquet(path: Path, error: Exception) -> BayesRegError:
    """The error for a file or a folder that Arrow cannot read as Parquet."""
    expected = "a folder of Parquet parts of one table" if path.is_dir() else "whole Parquet"
    return BayesRegError(f"It is not {expected}. Arrow says: {error}")


def _data_columns(table: Any) -> list[Any]:
    """The names of a table's columns, without a stored index that had no name."""
    return [name for name in table.columns if not _UNNAMED_INDEX.fullmatch(str(name))]


def read_parquet(path: Path, options: Options) -> pd.DataFrame:
    """Read one file, or every part in a folder, with ``key=value`` folders as columns."""
    from pyarrow import dataset

    path = path.absolute()
    try:
        files, stored, keys = _files_and_schemas(path)
        schema = pa.unify_schemas([stored, keys])
        options.check_names(schema.names)
        source = dataset.dataset(
            files,
            schema,
            format="parquet",
            partitioning=dataset.partitioning(keys, flavor="hive"),
            partition_base_dir=str(path),
        )
        frame = foreign.to_pandas(source.to_table(options.columns and list(options.columns)))
    except (pa.ArrowException, OSError) as error:
        raise _not_parquet(path, error) from error
    # A named index is data that a formula should see; an unnamed one repeats across parts.
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    return frame[list(options.columns or _data_columns(frame))]


def open_with_dask(path: Path, dask_dataframe: Any) -> Any:
    """The table that `read_parquet` gives, as a lazy one of the module ``dask.dataframe``."""
    path = path.absolute()
    try:
        files, _, keys = _files_and_schemas(path)
    except pa.ArrowException as error:
        raise _not_parquet(path, error) from error
    partitioning = {"schema": keys, "flavor": "hive"} if len(keys) else None
    table = dask_dataframe.read_parquet(
        files, dataset={"partitioning": partitioning, "partition_base_dir": str(path)}
    )
    if table.index.name is not None and table.index.name not in table.columns:
        table = table.reset_index()
    names = _data_columns(table)
    return table if len(names) == len(table.columns) else table[names]
