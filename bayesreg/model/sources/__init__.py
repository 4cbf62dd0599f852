"""Row sources: rows in memory, on Dask or not saved, behind `reduce`, `map` and `sample`.

Dask itself is imported only when such a table arrives.
"""

from __future__ import annotations

from typing import Any

from bayesreg.data.partitions import header, is_dask
from bayesreg.model.sources.base import InMemory, RowSource
from bayesreg.model.sources.partitioned import Partitioned
from bayesreg.model.sources.reader import Reader


def open_table(reader: Reader, data: Any) -> RowSource:
    """Any table of new rows. An absent column is refused at once, and no row is dropped."""
    if is_dask(data):
        return Partitioned(reader.of_columns(header(data)), data)
    return InMemory.open(reader, data)
