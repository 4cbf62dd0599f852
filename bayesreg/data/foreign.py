"""Convert polars and Arrow tables to pandas, keeping only an order of labels that someone chose.

Arrow and polars can store any text as codes, numbered as the rows happen to arrive. pandas would
take that for declared categories, and a baseline or an event would follow the order of the rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.labels import agreed_order

_LONG_INTEGERS = ("int64", "uint64")
# What Arrow, and so pandas, has no type for. As Python's objects, they work if they are used.
_BEYOND_ARROW = ("Int128", "Object")


def merely_encoded(schema: Any) -> list[str]:
    """The names of a schema's dictionary-encoded columns that have no declared level order."""
    described = (schema.pandas_metadata or {}).get("columns", ())
    declared = {c.get("field_name") for c in described if c.get("pandas_type") == "categorical"}
    # Older versions of polars mark an Enum only in its field's metadata, and not as ordered.
    return [
        field.name
        for field in schema
        if getattr(field.type, "ordered", None) is False
        and field.name not in declared
        and b"_PL_ENUM_VALUES" not in (field.metadata or ())
    ]


def to_pandas(data: Any) -> pd.DataFrame:
    """A polars or Arrow table as a DataFrame. A column of an exotic type is no obstacle."""
    data = data.collect() if hasattr(data, "collect") else data
    return _from_arrow(data) if hasattr(data.schema, "types") else _from_polars(data)


def _from_polars(data: Any) -> pd.DataFrame:
    """Convert a polars table to pandas. Types that Arrow lacks become Python objects."""
    kinds = {name: str(kind) for name, kind in data.schema.items()}
    exotic = [
        name
        for name, kind in kinds.items()
        if any(word in kind for word in _BEYOND_ARROW) and not kind.startswith("Enum")
    ]
    columns = (
        dict(_from_arrow(data.drop(exotic).to_arrow()).items()) if len(exotic) < len(kinds) else {}
    )
    columns |= {name: pd.Series(data[name].to_list(), dtype=object) for name in exotic}
    return pd.DataFrame({name: columns[name] for name in kinds}, copy=False)


def _decoded(table: Any) -> Any:
    """An Arrow table with plain values in place of dictionary codes that have no declared order."""
    import pyarrow as pa

    encoded = merely_encoded(table.schema)
    for k, field in enumerate(table.schema):
        if field.name in encoded and pa.types.is_dictionary(field.type):
            values = field.type.value_type
            values = pa.large_string() if pa.types.is_string_view(values) else values
            chunks = [c.dictionary.cast(values).take(c.indices) for c in table.column(k).chunks]
            table = table.set_column(k, field.name, pa.chunked_array(chunks, values))
    return table


def _column_to_pandas(values: Any) -> pd.Series:
    """Convert one Arrow column to a Series. It keeps its Arrow type if pandas has no other."""
    import pyarrow as pa

    try:
        return values.to_pandas()
    except (pa.ArrowException, ValueError, OverflowError):
        return pd.Series(pd.arrays.ArrowExtensionArray(values))


def _from_arrow(data: Any) -> pd.DataFrame:
    """Convert an Arrow table to pandas, keeping long integers exact and levels in order."""
    import pyarrow as pa

    table = _decoded(pa.table(data) if isinstance(data, pa.RecordBatch) else data)
    try:
        frame = table.to_pandas()
    except (pa.ArrowException, ValueError, OverflowError):
        frame = pd.concat(map(_column_to_pandas, table.columns), axis=1, keys=table.column_names)
    names = list(frame.columns)
    for name, values in zip(table.column_names, table.columns, strict=True):
        if names.count(name) != 1:
            continue
        dtype = frame[name].dtype
        # pandas turns integers with missing values into floats, which would merge long identifiers.
        as_floats = str(values.type) in _LONG_INTEGERS and dtype.kind == "f"
        if as_floats and (frame[name].abs() >= 2**53).any():
            frame[name] = np.array(values.to_pylist(), dtype=object)
        elif values.num_chunks > 1 and isinstance(dtype, pd.CategoricalDtype):
            # Arrow joins the parts' categories in the order in which it meets them.
            parts = [chunk.dictionary.to_pandas().tolist() for chunk in values.chunks]
            frame[name] = frame[name].cat.set_categories(agreed_order(parts, True))
    return frame


def is_ordered(dtype: Any) -> bool:
    """Whether a column's dtype is an ordered categorical, of pandas or of Arrow."""
    return bool(getattr(getattr(dtype, "pyarrow_dtype", dtype), "ordered", False))
