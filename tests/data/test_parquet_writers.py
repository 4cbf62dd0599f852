"""Parquet comes back as it was written, whoever wrote it, in memory and through Dask."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

import bayesreg as br
from bayesreg.cli import config, sources

ROW = np.arange(24)
TABLE = pd.DataFrame({"y": ROW**2 / 2, "k": ROW // 2, "g": np.repeat(["a", "b c", "dé"], 8)})


def by_dask(table, **options):
    return lambda path: dd.from_pandas(table, npartitions=12).to_parquet(path, **options)


def by_polars(*keys):
    return lambda path: pl.from_pandas(TABLE).write_parquet(path, partition_by=list(keys))


def below_a_key(path):
    (path / "g=all").mkdir(parents=True)
    TABLE.to_parquet(path / "g=all" / "table.parquet")


WRITERS = {
    "one file": TABLE.to_parquet,
    "a named index": TABLE.set_index("y").to_parquet,
    "an unnamed index": TABLE.set_axis(ROW**2).to_parquet,
    "pandas by keys": lambda path: TABLE.to_parquet(path, partition_cols=["g", "k"]),
    "dask": by_dask(TABLE),
    "dask with _metadata": by_dask(TABLE, write_metadata_file=True),
    "dask with a named index": by_dask(TABLE.set_index("y")),
    "dask by a key": by_dask(TABLE, partition_on=["g"]),
    "polars by labels": by_polars("g"),
    "polars by numbers": by_polars("k"),
    "polars by both": by_polars("g", "k"),
    "a stored column beats a key": below_a_key,
}
READERS = {
    "read_table": br.read_table,
    "the command line's Dask": lambda path: sources.read(
        config.source({"path": str(path), "dask": True}, Path())
    ).compute(scheduler="sync"),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("writer", WRITERS)
def test_the_table_comes_back_as_written(tmp_path, writer, reader):
    (above := tmp_path / "year=2024" / "g=all").mkdir(parents=True)
    WRITERS[writer](path := above / "table.parquet")
    found = READERS[reader](path).reset_index(drop=True)
    assert sorted(found) == sorted(TABLE)
    assert found["k"].dtype.kind == "i"
    assert_frame_equal(found[list(TABLE)].astype(TABLE.dtypes), TABLE)


@pytest.mark.parametrize("writer", ["pandas by keys", "dask by a key", "polars by both"])
def test_both_readers_give_one_model(tmp_path, writer):
    WRITERS[writer](tmp_path / "parts")
    lazy = sources.read(config.source({"path": str(tmp_path / "parts")}, Path()))
    models = [br.linear("y ~ .", table) for table in (lazy, br.read_table(tmp_path / "parts"))]
    assert [model.in_memory for model in models] == [False, True]
    assert models[0].priors == models[1].priors


@pytest.mark.parametrize("reader", READERS)
def test_keys_that_are_one_number_stay_apart(tmp_path, reader):
    table = TABLE.assign(g=np.repeat(["01", "1", "2"], 8))
    table.to_parquet(tmp_path, partition_cols=["g"])
    assert sorted(READERS[reader](tmp_path)["g"].astype(str)) == list(table["g"])


@pytest.mark.parametrize("reader", READERS)
def test_parts_of_different_tables_are_refused(tmp_path, reader):
    TABLE[["y"]].to_parquet(tmp_path / "1.parquet")
    TABLE.to_parquet(tmp_path / "2.parquet")
    with pytest.raises(br.BayesRegError, match="differ in the columns 'g', 'k'"):
        READERS[reader](tmp_path)
