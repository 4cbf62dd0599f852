"""Read a Parquet file or folder, whose types need no guessing."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data import foreign
from bayesreg.data.reading.options import Options


def _merged_keys(files: Iterable[str]) -> set[str]:
    """The keys of ``key=value`` folders whose values, such as 01 and 1, are one number to Arrow."""
    pairs = {pair for file in files for pair in re.findall(r"([^/=]+)=(-?\d{1,10})(?=/)", file)}
    counts = Counter((key, int(value)) for key, value in pairs)
    return {unquote(key) for (key, _), count in counts.items() if count > 1}


def read_parquet(path: Path, options: Options) -> pd.DataFrame:
    """Read one file, or every part in a folder, with ``key=value`` folders as columns."""
    from pyarrow import dataset

    try:
        source = dataset.dataset(path, format="parquet", partitioning="hive")
        if not source.files:
            raise BayesRegError("The folder is empty; expected Parquet files, or a file's path.")
        # Arrow would go by the first part alone, and drop or cast the others' columns.
        parts = [part.physical_schema for part in source.get_fragments()]
        for file, part in zip(source.files, parts, strict=True):
            if unshared := set(part.names) ^ set(parts[0].names):
                raise BayesRegError(
                    f"The parts {source.files[0]} and {file} differ in the columns "
                    f"{listing(sorted(unshared))}; expected parts of one table. Read them singly."
                )
        schema = pa.unify_schemas([source.schema, *parts], promote_options="permissive")
        for name in _merged_keys(source.files) & (set(schema.names) - set(parts[0].names)):
            schema = schema.set(schema.get_field_index(name), pa.field(name, pa.string()))
        options.check_names(schema.names)
        source = dataset.dataset(path, schema, format="parquet", partitioning="hive")
        table = source.to_table(options.columns and list(options.columns))
        frame = foreign.to_pandas(table)
    except (pa.ArrowException, OSError) as error:
        expected = "a folder of Parquet parts of one table" if path.is_dir() else "whole Parquet"
        raise BayesRegError(f"It is not {expected}. Arrow says: {error}") from error
    # A named index is data that a formula should see; an unnamed one repeats across parts.
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    return frame[list(options.columns)] if options.columns else frame
