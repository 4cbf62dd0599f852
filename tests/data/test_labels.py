"""A label means the same however it was stored."""

import datetime as dt
import os

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import simulated
from dask_tables import cut
from numpy.testing import assert_array_equal
from pyarrow import feather, parquet

import bayesreg as br
from bayesreg import BayesRegError, DataWarning

# The rows meet "control" and "c" first, so an order that follows them is not the sorted one.
DATA = simulated.table(n=60)[["x", "y"]].assign(
    arm=np.resize(["control", "case"], 60), g=np.repeat(list("cab"), 20)
)
CODES = np.arange(60) % 3


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set(scheduler="synchronous"):
        yield


def encoded(table=DATA):
    """Dictionary columns, under pandas metadata that calls them text."""
    found = pa.Table.from_pandas(table)
    for name in ("arm", "g"):
        found = found.set_column(
            found.schema.get_field_index(name), name, found[name].dictionary_encode()
        )
    return found


def file(table, **options):
    if isinstance(table, pl.DataFrame):
        table.write_parquet("t.parquet", **options)
    else:
        parquet.write_table(pa.table(table), "t.parquet", **options)
    return "t.parquet"


def folder(parts):
    for k, part in enumerate(parts):
        parquet.write_table(pa.table(part), f"{k}.parquet")
    return "."


def by_feather(table):
    feather.write_feather(table, "t.arrow")
    return feather.read_table("t.arrow")


def by_hive():
    DATA.to_parquet("hive", partition_cols=["arm", "g"])
    return "hive"


def polars_with(kind, arm):
    return pl.from_pandas(DATA).cast({"g": kind, "arm": arm})


STORED = {
    "arrow": encoded,
    "batch": lambda: encoded().combine_chunks().to_batches()[0],
    "arrow dtypes": lambda: encoded().to_pandas(types_mapper=pd.ArrowDtype),
    "feather": lambda: by_feather(encoded()),
    "polars": lambda: polars_with(pl.Categorical, pl.Categorical),
    "file": lambda: br.read_table(file(encoded())),
    "bare file": lambda: br.read_table(file(encoded().replace_schema_metadata())),
    "polars file": lambda: br.read_table(file(STORED["polars"](), row_group_size=7)),
    "folder": lambda: br.read_table(folder([encoded(DATA[:25]), encoded(DATA[25:])])),
    "hive": lambda: br.read_table(by_hive()),
    "dask": lambda: dd.read_parquet(file(encoded())),
    "dask by arrow": lambda: dd.read_parquet(os.path.abspath(file(encoded())), filesystem="arrow"),
    "dask hive": lambda: dd.read_parquet(by_hive()),
    "dask, filtered and renamed": lambda: (
        dd.read_parquet(file(encoded().rename_columns({"g": "old"}).replace_schema_metadata()))
        .query("x < 99")
        .rename(columns={"old": "g"})
    ),
}


@pytest.mark.parametrize("how", STORED)
def test_an_order_from_storage_decides_nothing(how):
    table = STORED[how]()
    assert br.linear("y ~ g", table).parameters == ["Intercept", "g[T.b]", "g[T.c]", "sigma"]
    with pytest.raises(BayesRegError, match="event="):
        br.logistic("arm ~ x", table)
    assert "arm = case (against control)" in str(br.logistic("arm ~ x", table, event="case"))


def declared(ordered=False):
    kinds = {"g": list("cba"), "arm": ["control", "case"]}
    rows = DATA.sort_values(["g", "arm"], ignore_index=True)
    return rows.astype({name: pd.CategoricalDtype(kind, ordered) for name, kind in kinds.items()})


def as_old_polars_enums():
    """As polars 1.30 gives them to Arrow and to Parquet: unordered, with a mark on each field."""
    table = pa.table(declared())
    marks = {"g": "1;c1;b1;a", "arm": "7;control4;case"}
    fields = [
        field.with_metadata({"_PL_ENUM_VALUES": marks[field.name]})
        if field.name in marks
        else field
        for field in table.schema
    ]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


DECLARED = {
    "pandas": declared,
    "arrow": lambda: pa.table(declared()),
    "ordered arrow": lambda: pa.table(declared(True)).replace_schema_metadata(),
    "feather": lambda: by_feather(pa.table(declared())),
    "enum": lambda: polars_with(pl.Enum(list("cba")), pl.Enum(["control", "case"])),
    "old enum": as_old_polars_enums,
    "old enum file": lambda: br.read_table(file(as_old_polars_enums())),
    "file": lambda: br.read_table(file(declared(), row_group_size=7)),
    "enum file": lambda: br.read_table(file(DECLARED["enum"](), row_group_size=7)),
    "folder": lambda: br.read_table(folder([declared()[:25], declared()[25:]])),
    "dask": lambda: dd.read_parquet(folder([declared()[:25], declared()[25:]])),
    "dask enum": lambda: dd.read_parquet(file(DECLARED["enum"]())),
    "dask, declared after reading": lambda: STORED["dask"]().astype(dict(declared().dtypes)),
    "dask, persisted": lambda: dd.from_pandas(declared(), npartitions=3).persist(),
}


@pytest.mark.parametrize("how", DECLARED)
def test_a_declared_order_holds(how):
    table = DECLARED[how]()
    assert br.linear("y ~ g", table).parameters == ["Intercept", "g[T.b]", "g[T.a]", "sigma"]
    assert "arm = case (against control)" in str(br.logistic("arm ~ x", table))


def test_parts_that_disagree_on_their_categories_are_sorted():
    parts = [part.astype({"g": "category"}) for part in (DATA[:20], DATA[20:])]
    for read in (br.read_table, dd.read_parquet):
        assert "g = a" in str(br.linear("y ~ g", read(folder(parts))))


def test_an_order_of_unknown_origin_is_named():
    table = STORED["dask"]().persist()
    with pytest.warns(DataWarning, match="the baseline 'c' of 'g', the event 'case'"):
        br.logistic("arm ~ g", table)


@pytest.mark.parametrize("wrap", [pd.Series, pd.Categorical, None])
def test_values_that_differ_only_in_type_merge_with_a_notice(wrap):
    values = np.array([1, "1", "b"], dtype=object)[CODES]
    table = DATA.assign(k=wrap(values) if wrap else values)
    with dask.config.set({"dataframe.convert-string": False}):
        table = table if wrap else cut(table, (30,))
        with pytest.warns(DataWarning, match="'k' holds values that differ only.*1, '1'"):
            assert br.linear("y ~ C(k)", table).parameters == ["Intercept", "C(k)[T.b]", "sigma"]


DAYS = pd.date_range("2021-03-01", periods=3)
SAME_VALUES = {
    "integers": [
        np.array([2, 10, 30]),
        np.array([2.0, 10, 30]),
        pd.Categorical([2, 10, 30]),
        pd.Categorical([2.0, 10.0, 30.0], [30.0, 2.0, 10.0, 7.5]).remove_unused_categories(),
        pd.array([2, 10, 30], pd.ArrowDtype(pa.dictionary(pa.int8(), pa.int64()))),
    ],
    "floats": [
        np.array([0.1, 0.2, 1.7]),
        np.array([0.1, 0.2, 1.7], "float32"),
        pd.Categorical([0.1, 0.2, 1.7]),
    ],
    "booleans": [
        np.array([True, False, True]),
        pd.Categorical([True, False, True]),
        pd.array([1, 0, 1]),
    ],
    "dates": [
        DAYS,
        DAYS.as_unit("s"),
        DAYS.date,
        pd.array(DAYS.date, "date32[pyarrow]"),
        pd.Categorical(DAYS),
        pd.Categorical(DAYS.date),
    ],
    "instants": [DAYS.tz_localize("UTC"), DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")],
    "durations": [DAYS - DAYS[0], (DAYS - DAYS[0]).to_pytimedelta()],
    "months": [pd.period_range("2021-01", periods=3, freq="M")],
}


@pytest.mark.parametrize("kind", SAME_VALUES)
@pytest.mark.parametrize("term", ["(1 | k)", "(1 | arm:k)", "C(k)"])
def test_levels_are_found_again_in_any_container(kind, term):
    tables = [DATA.assign(k=values[CODES]) for values in SAME_VALUES[kind]]
    for train in tables:
        spec = br.linear(f"y ~ {term}", train)._spec
        for new in tables:
            rows = spec.rows_of(new, response=False)
            assert_array_equal(rows.x, spec.rows.x)
            assert_array_equal([g.level for g in rows.groups], [g.level for g in spec.rows.groups])


def test_text_and_numbers_do_not_pass_for_each_other_as_groups():
    numbers, text = DATA.assign(g=CODES), DATA
    for train, new in [(numbers, text), (text, numbers), (numbers, text.astype({"g": "category"}))]:
        with pytest.raises(BayesRegError, match="'g'"):
            br.linear("y ~ (1 | g)", train)._spec.rows_of(new, response=False)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.from_pandas, pa.table, lambda d: cut(d, (9,))]
)
def test_dates_label_levels_in_any_table(convert):
    table = convert(DATA.assign(day=DAYS[CODES]))
    fit = br.linear("y ~ C(day)", table).fit("exact", draws=10)
    assert fit.model.parameters[1:3] == ["C(day)[T.2021-03-02]", "C(day)[T.2021-03-03]"]
    expected = br.linear("y ~ C(day)", DATA.assign(day=CODES)).fit("exact", draws=10)
    found = dask.compute(fit.test_log_likelihood(table).pointwise, fit.predict(table)["mean"])
    np.testing.assert_allclose(
        found, [expected.log_likelihood().pointwise, expected.predict()["mean"]]
    )
    with pytest.raises(BayesRegError, match=r"dates.*\(1 \| day\)"):
        br.linear("y ~ day + C(day)", table)


def exotic_polars():
    return pl.from_pandas(DATA).with_columns(
        wide=pl.Series([2**100 + int(k) for k in CODES], dtype=pl.Int128),
        wides=pl.Series([[1]] * 60, dtype=pl.List(pl.Int128)),
        thing=pl.Series([object()] * 60, dtype=pl.Object),
        record=pl.struct("x", "g"),
        nothing=None,
        clock=dt.time(1),
    )


def exotic_arrow():
    union = pa.UnionArray.from_sparse(pa.array([0] * 60, pa.int8()), [pa.array(CODES)])
    far = pa.array([2**31 - 1] * 60, pa.int32()).cast(pa.date32())
    return pa.table(DATA).append_column("union", union).append_column("far", far)


@pytest.mark.parametrize(
    "table",
    [exotic_polars, exotic_arrow, lambda: br.read_table(file(exotic_arrow().drop("union")))],
)
def test_an_unused_column_may_be_of_any_type(table):
    found, expected = (br.linear("y ~ x + g", rows) for rows in (table(), DATA))
    assert_array_equal(simulated.design(found), simulated.design(expected))


def test_an_exotic_column_in_use_works_or_is_named():
    model = br.linear("y ~ (1 | wide)", exotic_polars())
    assert model.group_effects == [f"Intercept|wide[{2**100 + k}]" for k in range(3)]
    for name, table in [("wides", exotic_polars), ("union", exotic_arrow), ("far", exotic_arrow)]:
        for term in (name, f"C({name})"):
            with pytest.raises(BayesRegError, match=name):
                br.linear(f"y ~ {term}", table())


def test_folder_names_that_are_one_number_stay_apart():
    table = DATA.assign(code=np.resize(["01", "1", "2"], len(DATA)))
    table.to_parquet("codes", partition_cols=["code"])
    found, expected = (
        br.linear("y ~ code", rows).fit("exact").point_estimates()["mle"]
        for rows in (br.read_table("codes"), table)
    )
    pd.testing.assert_series_equal(found, expected)


def test_dates_in_an_arrow_dictionary_label_groups():
    days = pa.array(np.resize(np.array(["2020-01-02", "2020-01-01"], "M8[D]"), len(DATA)))
    table = pa.table({"y": DATA.y, "day": days.dictionary_encode()})
    model = br.linear("y ~ (1 | day)", table.to_pandas(types_mapper=pd.ArrowDtype))
    assert model.group_effects == ["Intercept|day[2020-01-01]", "Intercept|day[2020-01-02]"]
