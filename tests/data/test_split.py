import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bayesreg.base.errors import BayesRegError
from bayesreg.data.split import split

ROWS = np.arange(40)
KINDS = {
    "pandas": (pd.DataFrame({"a": ROWS}, index=ROWS % 3), lambda part: part["a"]),
    "pandas column": (pd.Series(ROWS, index=ROWS[::-1]), np.asarray),
    "polars": (pl.DataFrame({"a": ROWS}), lambda part: part["a"]),
    "polars column": (pl.Series(ROWS), np.asarray),
    "arrow": (pa.table({"a": ROWS}), lambda part: part["a"]),
    "arrow batch": (pa.record_batch({"a": ROWS}), lambda part: part["a"]),
    "arrow column": (pa.chunked_array([ROWS[:7], ROWS[7:]]), np.asarray),
    "matrix": (np.column_stack([ROWS, -ROWS]), lambda part: part[:, 0]),
    "list": (ROWS.tolist(), np.asarray),
    "mapping": ({"a": ROWS, "b": ROWS.tolist()}, lambda part: part["b"]),
    "pair": ((ROWS[:, None], pd.Series(ROWS)), lambda part: part[1]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_type_comes_back_as_itself_with_the_same_rows(kind):
    data, rows_of = KINDS[kind]
    for part, expected in zip(split(data, seed=3), split(ROWS, seed=3), strict=True):
        assert type(part) is type(data)
        np.testing.assert_array_equal(np.asarray(rows_of(part)), expected)


def test_the_parts_keep_index_and_order_and_make_up_the_table():
    table = pd.DataFrame({"a": ROWS}, index=[f"r{k:02}" for k in ROWS])
    train, test = split(table)
    assert train.a.is_monotonic_increasing
    assert test.a.is_monotonic_increasing
    pd.testing.assert_frame_equal(pd.concat([train, test]).sort_index(), table)


@pytest.mark.parametrize(
    ("rows", "size", "held"),
    [(40, 0.25, 10), (100, 0.07, 7), (10, 0.01, 1), (40, 1, 1), (40, np.int64(39), 39)],
)
def test_test_size_is_a_share_or_a_count(rows, size, held):
    train, test = split(np.arange(rows), test_size=size)
    assert (len(train), len(test)) == (rows - held, held)


def test_every_row_is_equally_likely_to_be_held_out():
    repeats = 2000
    held = np.concatenate([split(ROWS, seed=seed)[1] for seed in range(repeats)])
    error = np.sqrt(0.25 * 0.75 / repeats)
    np.testing.assert_allclose(np.bincount(held) / repeats, 0.25, atol=4.5 * error)


@pytest.mark.parametrize("size", [0, -1, 1.0, 2.5, True, "0.2", None, float("nan")])
def test_a_bad_test_size_is_refused(size):
    with pytest.raises(BayesRegError, match="test_size must be a share"):
        split(ROWS, test_size=size)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (ROWS, {"test_size": 40}, "none of the 40 rows"),
        (ROWS, {"test_size": 0.999}, "none of the 40 rows"),
        (ROWS, {"seed": -1}, "seed must be"),
        (ROWS[:1], {}, "at least 2 rows"),
        ("file.csv", {}, "read_table"),
        (np.array(1.0), {}, "Expected a pandas"),
        ((ROWS, ROWS[1:]), {}, "equally long"),
        (pl.LazyFrame({"a": ROWS}), {}, "collect"),
    ],
)
def test_what_cannot_be_split_says_why(data, options, message):
    with pytest.raises(BayesRegError, match=message):
        split(data, **options)
