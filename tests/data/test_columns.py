"""Columns as they really arrive: their dtypes and their names."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import simulated
from numpy.testing import assert_allclose, assert_array_equal
from simulated import design

import bayesreg as br
from bayesreg import BayesRegError, DataWarning

QUICK = {"draws": 250, "chains": 2}


@pytest.fixture
def data():
    return simulated.table(n=60)


# Dtypes

NUMBERS = ["int8", "uint64", "float32", "Int64", "Float64", "int32[pyarrow]", "double[pyarrow]"]
TEXT = [object, "string[python]", "string[pyarrow]", "category", pd.ArrowDtype(pa.string())]
CASTS = [
    *[("t", kind) for kind in [*NUMBERS, object, pd.SparseDtype(float)]],
    *[("flag", kind) for kind in [bool, "boolean", "bool[pyarrow]", object]],
    *[("g", kind) for kind in [*TEXT, pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))]],
]


@pytest.mark.parametrize(("column", "kind"), CASTS, ids=str)
def test_pandas_dtypes_give_one_design(data, column, kind):
    data = data[::-1].assign(flag=lambda d: d.z > 0)
    formula = "y ~ t + I(t**4) + flag + g + flag:t"
    plain, cast = data.astype({"t": float, "flag": float}), data.astype({column: kind})
    expected, found = br.linear(formula, plain), br.linear(formula, cast)
    assert found.parameters == expected.parameters
    for matrix in (design(found), design(found, plain), design(expected, cast)):
        assert_array_equal(matrix, design(expected))


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: pl.from_pandas(d).cast({"g": pl.Categorical, "t": pl.UInt8}),
        lambda d: pl.from_pandas(d).cast({"g": pl.Enum(list("abcdef")), "t": pl.Decimal(5, 1)}),
        lambda d: pl.from_pandas(d).with_columns(unused=pl.lit([1, 2]), day=dt.date(2020, 1, 1)),
        lambda d: pa.table(d.to_dict("list") | {"g": pa.array(d.g).dictionary_encode()}),
        lambda d: d.assign(t=[Decimal(int(t)) for t in d.t], g=[g.encode() for g in d.g]),
    ],
)
def test_foreign_types_give_one_design(data, convert):
    data = data[::-1].assign(flag=lambda d: d.z > 0)
    expected, found = (br.linear("y ~ t + flag + g", d) for d in (data, convert(data)))
    assert found.parameters == expected.parameters
    assert_array_equal(design(found), design(expected))


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table])
def test_long_identifiers_stay_apart(data, library):
    ids = [None, *(2**60 + k % 3 for k in range(59))]
    with pytest.warns(DataWarning, match="Dropped 1 "):
        model = br.linear("y ~ (1 | id)", library({"y": list(data.y), "id": ids}), missing="drop")
    assert model.parameters[-3:] == [f"Intercept|id[{2**60 + k}]" for k in range(3)]


DAYS = pd.date_range("2021-03-01", periods=60)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([*np.arange(59.0), "n/a"], "the text 'n/a'"),
        ([*map(str, np.resize([0, 1], 59)), "?"], "the text '?'"),
        ([f"{k}.5" for k in np.arange(60) % 4], "stored as text"),
        ([f"{k},5" for k in np.arange(60) % 4], "stored as text"),
        ([f"${k}" for k in np.arange(60) % 30], "stored as text"),
        (DAYS, "dates"),
        (DAYS.tz_localize("UTC"), "dates"),
        (DAYS.date, "dates"),
        (DAYS - DAYS[0], "dates"),
        (DAYS.to_period("M"), "dates"),
        (pd.array(DAYS.date, "date32[pyarrow]"), "dates"),
        (np.resize(DAYS[:5].strftime("%Y-%m-%d"), 60), "dates as text"),
        (np.resize(DAYS[:5].strftime("%d.%m.%Y"), 60), "dates as text"),
        ([f"id{k}" for k in range(60)], "looks like an ID"),
        (pd.Categorical(range(60)), "looks like an ID"),
        (np.arange(60) * 1j, "complex"),
        ([[k] for k in range(60)], "lists"),
        (pd.array([[k] for k in range(60)], pd.ArrowDtype(pa.list_(pa.int8()))), "lists"),
        (["a"] * 60, "constant"),
    ],
)
def test_unusable_columns_are_named_with_the_cause(data, values, cause):
    with pytest.raises(BayesRegError, match="'v'") as error:
        br.linear("y ~ x + v", data.assign(v=values))
    assert cause in str(error.value)


def test_c_insists_on_a_factor(data):
    model = br.linear("y ~ C(v)", data.assign(v=np.resize(["1", "2", "3+"], 60)))
    assert model.parameters == ["Intercept", "C(v)[T.2]", "C(v)[T.3+]", "sigma"]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_declared_categories_set_the_baseline(data, convert):
    g = pd.Categorical(np.resize(list("abc"), 60), list("zcba"))
    table = convert(data.assign(g=g))
    if isinstance(table, pl.DataFrame):
        table = table.cast({"g": pl.String}).cast({"g": pl.Enum(list("zcba"))})
    with pytest.warns(DataWarning, match="'g' has no rows at the level 'z'"):
        model = br.linear("y ~ g", table)
    assert model.parameters == ["Intercept", "g[T.b]", "g[T.a]", "sigma"]
    assert "g = c" in str(model)
    assert_array_equal(design(model)[:, 1:].T, [g == "b", g == "a"])


# Names

NAMES = [
    *["my col", "2x", "größe", "sigma", "y", "C", "scale", "Intercept", "coef", "np", "I", "Q"],
    *["a.b", "a:b", "a|b", "a~b", "a/b", "it's", 'a"b', "a\\b", "1", "0", ".", "lambda", "class"],
    *[
        "True",
        "\N{MICRO SIGN}g",
        "x (cm)",
        "x)",
        "<b>x</b>",
        "=1+1",
        "_q0_",
        " x",
        "log(z)",
        "身長",
    ],
]


@pytest.mark.parametrize("name", NAMES)
def test_any_name_gives_the_same_numbers(data, name):
    data = data.rename(columns={"y": "out"})
    for column, formula in [
        ("x", "out ~ {} + z"),
        ("x", "out ~ scale(exp({0})) + {0}:C(g) + offset({0})"),
        ("g", "out ~ {} * z"),
        ("out", "{} ~ x"),
    ]:
        renamed = data.rename(columns={column: name})
        expected = br.linear(formula.format(column), data).fit("exact", draws=10)
        found = br.linear(formula.format(f"`{name}`"), renamed).fit("exact", draws=10)
        assert len(set(found.model.parameters)) == len(expected.model.parameters)
        assert_array_equal(found.draws(), expected.draws())
        assert_array_equal(found.predict(renamed[:2]), expected.predict(data[:2]))


@pytest.mark.parametrize("name", ["größe", "sigma", "C", "scale", "a.b", "class", "身長"])
def test_word_like_names_need_no_quotes(data, name):
    found = br.linear(f"y ~ {name} + scale(exp({name}))", data.rename(columns={"x": name}))
    assert_array_equal(design(found), design(br.linear("y ~ x + scale(exp(x))", data)))


def test_a_column_named_like_a_parameter_is_back_quoted(data):
    model = br.linear("y ~ sigma + Intercept", data.assign(sigma=data.x, Intercept=data.z))
    assert model.parameters == ["Intercept", "`sigma`", "`Intercept`", "sigma"]


def test_similar_names_keep_their_own_state(data):
    table = data.assign(**{"my col": data.x, "my_col": data.z})
    model = br.linear("y ~ scale(`my col`) + scale(my_col)", table)
    assert_allclose(
        design(model, table[:2]), design(br.linear("y ~ scale(x) + scale(z)", data))[:2]
    )
