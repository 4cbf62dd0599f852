"""Divide rows at random into a training set and a test set."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_count
from bayesreg.data.table import library

__all__ = ["split"]


def split(data: Any, *, test_size: float = 0.25, seed: int = 0) -> tuple[Any, Any]:
    """Divide the rows of a table or an array at random into training rows and test rows.

    The choice depends only on the number of rows, ``test_size`` and ``seed``, so separate calls
    on ``X`` and ``y`` line up, whatever their types.

    Parameters
    ----------
    data : table or array
        A pandas, polars or Arrow table or column, a mapping of columns, an array or a list.
        A tuple ``(X, y)`` is split member by member, and gives two such tuples.
    test_size : float or int, default 0.25
        A share of the rows, rounded to the nearest row and at least one, or a number of rows.
    seed : int, default 0
        Equal seeds choose equal rows.

    Returns
    -------
    train, test
        Of the same type as ``data``, with the rows in their original order. pandas objects keep
        their index labels.

    Examples
    --------
    >>> import bayesreg as br
    >>> train, test = br.split(br.datasets.load("penguins"), test_size=44)
    >>> len(train), len(test)
    (300, 44)
    """
    rows = _count_rows(data)
    held = _count_test_rows(test_size, rows)
    order = np.random.default_rng(check_count("seed", seed, least=0)).permutation(rows)
    return _take(data, np.sort(order[held:])), _take(data, np.sort(order[:held]))


def _count_rows(data: Any) -> int:
    """The number of rows in a table, an array or a tuple of them. Lazy tables are refused."""
    if isinstance(data, Mapping | tuple):
        members = data.values() if isinstance(data, Mapping) else data
        counts = list(map(_count_rows, members))
        if len(set(counts)) > 1:
            raise BayesRegError(f"The parts to split must be equally long; got {counts} rows.")
        return counts[0] if counts else 0
    if library(data) == "polars" and hasattr(data, "collect"):
        # A lazy query need not give its rows in the same order twice.
        raise BayesRegError("A polars LazyFrame has no fixed rows to split. Call .collect() first.")
    if library(data) == "dask":
        raise BayesRegError("A Dask table is not in memory. Split it with its .random_split().")
    known = isinstance(data, pd.DataFrame | pd.Series | pd.Index | pd.Categorical | list)
    array = isinstance(data, np.ndarray) and data.ndim > 0
    if known or array or (library(data) in ("polars", "pyarrow") and hasattr(data, "__len__")):
        return len(data)
    hint = " Read a file with br.read_table(path)." if isinstance(data, str) else ""
    raise BayesRegError(
        f"Expected a pandas, polars or Arrow table, a mapping of columns, or an array; "
        f"got {type(data).__name__}.{hint}"
    )


def _count_test_rows(test_size: Any, rows: int) -> int:
    """The number of rows to hold out, given ``test_size`` as a share or a count."""
    if isinstance(test_size, Integral) and not isinstance(test_size, bool) and int(test_size) > 0:
        held = int(test_size)
    elif isinstance(test_size, Real) and 0 < float(test_size) < 1:
        held = max(1, int(float(test_size) * rows + 0.5))
    else:
        raise BayesRegError(
            f"test_size must be a share between 0 and 1, such as 0.25, or a whole number of rows, "
            f"such as 50; got {test_size!r}."
        )
    if rows < 2:
        raise BayesRegError(f"A split needs at least 2 rows; got {rows}.")
    if held >= rows:
        raise BayesRegError(
            f"test_size={test_size!r} leaves none of the {rows:,} rows for training. Lower it."
        )
    return held


def _take(data: Any, rows: np.ndarray) -> Any:
    """The rows of ``data`` at the positions ``rows``, in a container of the same type."""
    if isinstance(data, Mapping):
        return {name: _take(column, rows) for name, column in data.items()}
    if isinstance(data, tuple):
        return tuple(_take(member, rows) for member in data)
    if isinstance(data, list):
        return [data[row] for row in rows]
    if isinstance(data, pd.DataFrame | pd.Series) or library(data) == "pyarrow":
        return data.take(rows)
    return data[rows]
