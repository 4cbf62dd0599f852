"""Turn any supported table into plain pandas columns, and refuse what is not usable."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from itertools import compress
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.api.internals import create_dataframe_from_blocks

from bayesreg.base.errors import BayesRegError, listing, unknown
from bayesreg.data import foreign, limits
from bayesreg.data.labels import categorical, label_of, number_like, time_label

_FEW_ROWS = 100
_TIMES = ("date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period")


def library(data: Any) -> str:
    """The name of the package that defines the type of ``data``, such as "polars"."""
    return type(data).__module__.partition(".")[0]


def is_table(data: Any) -> bool:
    """Whether ``data`` has named columns, as opposed to being an array."""
    is_arrow = library(data) in ("polars", "pyarrow") and hasattr(type(data), "schema")
    return is_arrow or isinstance(data, pd.DataFrame | Mapping)


def as_frame(data: Any) -> pd.DataFrame:
    """View a pandas, polars or Arrow table, a mapping or an array as a DataFrame.

    An array's columns are named x0, x1, ... The input is never changed.
    """
    if isinstance(data, pd.DataFrame):
        frame = data
    elif isinstance(data, Mapping):
        try:
            scalars = all(np.ndim(value) == 0 for value in data.values())
            frame = pd.DataFrame([dict(data)] if scalars else dict(data))
        except (ValueError, TypeError) as error:
            raise BayesRegError(f"The mapping is not a table: {error}.") from None
    elif is_table(data):
        frame = foreign.to_pandas(data)
    elif isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        frame = pd.DataFrame(map(dict, data))
    else:
        frame = _array_frame(data)
    if not all(isinstance(name, str) for name in frame.columns.tolist()):
        frame = frame.set_axis(
            [f"x{name}" if isinstance(name, int) else str(name) for name in frame.columns], axis=1
        )
    return frame


def _array_frame(data: Any) -> pd.DataFrame:
    """An array, a sparse matrix or a list of rows as a DataFrame with columns x0, x1, ..."""
    expected = "Expected a pandas, polars or Arrow table, or an array of rows by columns"
    if type(data).__module__.startswith("dask"):
        raise BayesRegError(
            f"{expected} in memory; got a Dask {type(data).__name__}. Call its .compute() if it "
            f"is small. To split a Dask table, use its .random_split()."
        )
    if isinstance(data, pd.Series):
        return data.to_frame(data.name if data.name is not None else "x0")
    if type(data).__module__.startswith("scipy.sparse"):
        limits.enforce_design(data.shape[0], data.shape[-1])
        data = data.toarray()
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        array = np.asarray(data)
        if array.dtype.kind == "U" and isinstance(data, list | tuple):
            array = np.array(data, dtype=object)  # Numbers beside text stay numbers.
    except ValueError:
        raise BayesRegError(f"{expected}; got rows of unequal length.") from None
    if array.dtype.names:
        return pd.DataFrame(array)
    if array.ndim not in (1, 2):
        hint = " Read a file with br.read_table(path)." if isinstance(data, str) else ""
        raise BayesRegError(f"{expected}; got {type(data).__name__} of shape {array.shape}.{hint}")
    array = array[:, None] if array.ndim == 1 else array
    return pd.DataFrame(array, columns=[f"x{k}" for k in range(array.shape[1])], copy=False)


def _indexes_conflict(rows: pd.Index, values: pd.Index) -> bool:
    """Whether a table's index and a separate column's differ, so that pairing rows is unsafe.

    ``rows`` is the table's index and ``values`` the column's. A default index 0, 1, 2, ... is no
    conflict, unless it is the column's and the table's is a shuffle of it.
    """
    default = pd.RangeIndex(len(rows))
    if values.equals(rows) or rows.equals(default):  # Rows from an array have only positions.
        return False
    return not values.equals(default) or bool(rows.is_unique and rows.isin(default).all())


def as_column(values: Any, name: str, frame: pd.DataFrame) -> pd.Series:
    """Convert the argument ``name``, an array or a column, to a Series indexed as ``frame``.

    Rows are matched by position. A wrong length or a conflicting index is an error.
    """
    indexed = isinstance(values, pd.Series | pd.DataFrame)
    if library(values) == "polars" and hasattr(values, "to_frame"):
        values = values.to_frame()
    elif library(values) == "pyarrow" and hasattr(values, "type"):
        import pyarrow

        values = pyarrow.table({name: values})
    elif isinstance(values, pd.api.extensions.ExtensionArray | pd.Index):
        values = pd.Series(values)
    table = as_frame(values)
    if table.shape[1] != 1:
        raise BayesRegError(f"{name} must be one column; got {table.shape[1]} columns.")
    if len(table) != len(frame):
        raise BayesRegError(f"{name} has {len(table):,} values for {len(frame):,} rows.")
    if indexed and _indexes_conflict(frame.index, table.index):
        raise BayesRegError(
            f"{name} has another index than the table, so their rows may not match. "
            f"Reindex it, or pass its .to_numpy() to match by position."
        )
    column = values if isinstance(values, pd.Series) else table.iloc[:, 0]
    return column.set_axis(frame.index)


def column_named(frame: pd.DataFrame, name: str) -> pd.Series:
    """The column ``name`` of a table, which must have exactly one such."""
    if name not in frame.columns:
        raise unknown("column", name, frame.columns)
    if isinstance(column := frame[name], pd.DataFrame):
        raise BayesRegError(f"The table has {column.shape[1]} columns named {name!r}.")
    return column


def select(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Copy the named columns, each as float64, a categorical, or objects for long integers.

    An unordered categorical came from plain text; an ordered one had declared categories.
    """
    columns = {
        name: _numbers_or_labels(column_named(frame, name), name) for name in dict.fromkeys(names)
    }
    index = frame.index.copy()
    if not columns or len(frame) > _FEW_ROWS:
        return pd.DataFrame(columns, index=index, copy=False)
    # On a few rows the time goes to pandas, which handles few blocks and plain labels fastest.
    arrays = list(columns.values())
    floats = np.array([array.dtype == np.float64 for array in arrays])
    blocks = [
        (array[None] if isinstance(array, np.ndarray) else array, np.array([k]))
        for k, array in enumerate(arrays)
        if not floats[k]
    ]
    if floats.any():
        blocks.append((np.array(list(compress(arrays, floats))), np.flatnonzero(floats)))
    return create_dataframe_from_blocks(blocks, index, pd.Index(list(columns), dtype=object))


def _numbers_or_labels(column: pd.Series, name: str) -> np.ndarray | pd.Categorical:
    """Convert a column to float64 or to a categorical of text, and refuse other types.

    Integers too long for a float stay exact, as Python objects.
    """
    compound = f"Column {name!r} holds lists or other compound values."
    if isinstance(column.dtype, pd.ArrowDtype):
        import pyarrow

        if column.dtype.pyarrow_dtype.num_fields:
            raise BayesRegError(compound)
        if hasattr(column.dtype.pyarrow_dtype, "index_type"):
            column = foreign.to_pandas(pyarrow.table({name: pyarrow.array(column)}))[name]
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return categorical(column.array.codes, list(dtype.categories), name, declared=True)
    if types.is_complex_dtype(dtype):
        raise BayesRegError(f"Column {name!r} holds complex numbers; expected real ones.")
    if isinstance(dtype, np.dtype) and dtype.kind in "fb":
        return column.to_numpy().astype(float)
    if types.is_numeric_dtype(dtype) or types.is_bool_dtype(dtype):
        values = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
        if types.is_integer_dtype(dtype) and (np.abs(values) >= 2**53).any():
            # Long identifiers would merge as floats; as objects they stay apart.
            return column.to_numpy(dtype=object, na_value=np.nan)
        return values
    if _holds_times(column):
        raise BayesRegError(
            f"Column {name!r} holds dates or times; expected numbers or labels. Convert it, "
            f"for instance to days since a start date. It may label groups, as in (1 | {name}), or "
            f"levels, as in C({name})."
        )
    if len(column) == 1 and isinstance(label := column.array[0], str):  # Nothing to factorise.
        return categorical(np.zeros(1, dtype=int), [label], name, declared=False)
    try:
        codes, levels = pd.factorize(column.array)
        levels = levels.tolist()
    except (TypeError, NotImplementedError):
        raise BayesRegError(compound) from None
    if all(isinstance(value, Real | Decimal | np.bool_) for value in levels):
        if all(isinstance(v, Integral) for v in levels) and any(abs(v) > 2**53 for v in levels):
            return np.array([*map(int, levels), np.nan], dtype=object)[codes]
        return np.array([*map(float, levels), np.nan])[codes]
    return categorical(codes, levels, name, declared=False)


def _holds_times(column: pd.Series) -> bool:
    """Whether a column holds dates, times or durations."""
    if isinstance(column.dtype, pd.ArrowDtype):
        kind = column.dtype.pyarrow_dtype
        kind = kind.value_type if getattr(kind, "ordered", None) is False else kind
        return str(kind).startswith(("date", "time", "duration"))
    if isinstance(column.dtype, pd.StringDtype | pd.CategoricalDtype):
        return False
    return column.dtype.kind in "mM" or types.infer_dtype(column, skipna=True) in _TIMES


def dates_as_text(frame: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """The table with any dates and times in the columns ``names`` turned into text labels."""
    for name in names:
        if isinstance(column := frame.get(name), pd.Series) and _holds_times(column):
            try:
                codes, levels = pd.factorize(column)
                text = np.array([*map(time_label, levels), None], dtype=object)
            except (OverflowError, ValueError) as error:
                raise BayesRegError(
                    f"Column {name!r} holds a date out of range ({error}). Convert it to text."
                ) from None
            frame = frame.copy(deep=False)
            frame[name] = text[codes]
    return frame


def is_labels(value: Any) -> bool:
    """Whether ``value`` is a categorical Series, which is how columns of labels are held."""
    return isinstance(value, pd.Series) and isinstance(value.dtype, pd.CategoricalDtype)


def declared_levels(value: Any) -> list[str]:
    """The levels of a column that the user made categorical, in their order; otherwise [].

    The column comes from `select`, which marks such declared categories as ordered.
    """
    return list(value.cat.categories) if is_labels(value) and value.cat.ordered else []


def labels_of(values: Any) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the labels that occur, and those labels in order."""
    if is_labels(values):
        codes = values.array.codes
        levels = values.array.categories.tolist()
        if codes.min(initial=0) == 0:
            present = np.bincount(codes, minlength=len(levels)) > 0
            return (present.cumsum() - 1)[codes], list(compress(levels, present))
    codes, levels = pd.factorize(values, sort=True)
    if (codes < 0).any():
        raise BayesRegError("A factor's expression gives NaN on some rows; expected a label.")
    return codes, list(map(label_of, levels))


def numbers(column: pd.Series, role: str = "") -> np.ndarray:
    """A column as an array of floats; an error that quotes its text if it holds labels.

    ``role`` is a phrase for that message, such as " to be used as upper=".
    """
    if not is_labels(column):
        return column.to_numpy(dtype=float)
    labels = column.cat.remove_unused_categories().cat.categories
    words = labels[~number_like(labels)]
    content = f"the text {listing(words, 5)}" if len(words) else "numbers stored as labels"
    hint = f" For the codes behind a file's value labels, read it with numbers=[{column.name!r}]."
    raise BayesRegError(
        f"Column {column.name!r} must hold numbers{role}, but it holds {content}. Correct those "
        f"values or mark them as missing, then convert it with pandas.to_numeric."
        f"{hint if column.cat.ordered else ''}"
    )


def require(ok: np.ndarray, values: np.ndarray, index: pd.Index, claim: str, hint: str) -> None:
    """Raise, naming the first offending rows and values, unless ``ok`` holds on every row.

    ``claim`` states the rule that was broken, and ``hint`` says how to mend it.
    """
    if ok.all():
        return
    bad = np.flatnonzero(~ok)
    raise BayesRegError(
        f"{claim}, but {len(bad):,} of {len(ok):,} rows are not: first rows "
        f"{listing(index[bad[:5]])}, with values {listing(values[bad[:5]])}. {hint}"
    )


def require_finite(values: np.ndarray, index: pd.Index, term: str) -> None:
    """Refuse inf and NaN in an evaluated term of one or several columns."""
    if np.isfinite(values).all():
        return
    flat = values.sum(axis=1) if values.ndim == 2 else values
    hint = "Look for inf, a division by zero, or a log or root of a value that is too small."
    require(np.isfinite(flat), flat, index, f"{term!r} must be finite", hint)


def require_squarable(values: np.ndarray, term: str) -> None:
    """Raise an error if a term's values are so large or small that their squares break float64.

    Their variance could not be computed. Values that are not finite are checked elsewhere.
    """
    if not values.size:
        return
    low = values.min()
    high = values.max()
    extreme = max(low, high, key=abs)
    with np.errstate(over="ignore"):
        too_large = 1e140 < abs(extreme) < np.inf and np.isinf(np.square(values).sum())
    if too_large or (abs(extreme) < 1e-150 and low < high):
        raise BayesRegError(
            f"{term!r} has values too {'large' if too_large else 'small'} to square in float64, "
            f"such as {extreme:.3g}; rescale it."
        )
