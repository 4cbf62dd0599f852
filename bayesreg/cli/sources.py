"""Open the tables and saved fits that a command names."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

import bayesreg as br
from bayesreg.base.errors import BayesRegError, check_known
from bayesreg.base.progress import stage
from bayesreg.cli.config import Source
from bayesreg.data.reading.parquet import open_with_dask


def _import_dask(module: str) -> Any:
    """Import a module of Dask, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise BayesRegError(
            "Reading Parquet in parts needs Dask: pip install 'bayesreg[dask]'. Or read it into "
            "memory, with --no-dask or with dask = false in [data]."
        ) from None


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Send Dask's work to the scheduler at ``address``, if there is one."""
    if address is None:
        yield
        return
    distributed = _import_dask("distributed")
    try:
        client = distributed.Client(address, timeout=10)
    except (OSError, ValueError, TypeError) as error:
        raise BayesRegError(
            f"Cannot reach a Dask scheduler at {address!r} ({error}). Expected the address that "
            f"`dask scheduler` prints, such as tcp://HOST:8786."
        ) from None
    with client:
        yield


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its rows labelled from 1, which is how messages and reports cite them.

    The rows of an R data frame keep their names.
    """
    if table.index.dtype == "str" and table.index.is_unique:
        return table
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


@stage("Reading the table")
def read(source: Source) -> Any:
    """Read the file or bundled data set that ``source`` names, as a pandas or lazy Dask table."""
    if (path := source.path) is None:
        return _numbered(br.datasets.load(str(source.dataset)))
    if not path.exists() and path.name in br.datasets.names():
        raise BayesRegError(
            f"There is no file {path}. For the bundled table write dataset:{source.name}, "
            f'or dataset = "{source.name}" in a config.'
        )
    if not source.dask:
        return _numbered(br.read_table(path, **source.options))
    frames = _import_dask("dask.dataframe")
    try:
        table = open_with_dask(path, frames)
    except BayesRegError as error:
        raise BayesRegError(f"Cannot read {path}: {error}") from None
    except (OSError, ValueError) as error:
        raise BayesRegError(
            f"Cannot read {path} with Dask: {error}. Expected a Parquet file or a folder "
            f"of them, at the same path on every worker."
        ) from None
    wanted = source.options.get("columns", [])
    check_known("column", wanted, table.columns)
    return table[wanted] if wanted else table


def split(table: Any, test_size: float, seed: int) -> tuple[Any, Any]:
    """Hold rows out at random. On Dask each row is held out with the chance ``test_size``."""
    if isinstance(table, pd.DataFrame):
        return br.split(table, test_size=test_size, seed=seed)
    if test_size >= 1:
        raise BayesRegError(
            f"On Dask the test size must be a share, such as 0.25; got {test_size}. Or give the "
            f"test rows in a file of their own."
        )
    return table.random_split([1 - test_size, test_size], random_state=seed)


def count_incomplete(table: Any, columns: list[str]) -> int:
    """The number of rows with a missing value in any of ``columns``."""
    if not columns:
        return 0
    count = table[columns].isna().any(axis=1).sum()
    return int(count if isinstance(table, pd.DataFrame) else count.compute())


def regression(path: str) -> br.Fit:
    """Open a saved fit, which must be a regression."""
    fit = br.load(path)
    if not isinstance(fit, br.Fit):
        raise BayesRegError(f"{path} holds a latent model, not a regression. Open it with br.load.")
    return fit
