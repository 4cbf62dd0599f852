"""Tables as they really arrive: labels, gaps and shapes."""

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


def coded(model):
    return model._spec.rows.y


@pytest.fixture
def data():
    return simulated.table(n=60)


@pytest.fixture
def binary():
    return simulated.table("bernoulli", n=300)


@pytest.fixture(scope="module")
def fit():
    return br.linear("y ~ x + g", simulated.table(n=60)).fit("exact", **QUICK)


# The response of a binary model


@pytest.mark.parametrize(
    ("no", "yes"),
    [(0, 1), (0.0, 1.0), (1, 2), (False, True), ("no", "yes"), ("NO", "Yes"), ("False", "TRUE")],
)
@pytest.mark.parametrize("first", [0, 1])
def test_evident_labels_need_no_event(binary, no, yes, first):
    binary = binary.sort_values("y", ascending=not first)
    model = br.logistic("y ~ x", binary.assign(y=np.where(binary.y, yes, no)))
    assert_array_equal(coded(model), binary.y)


def test_yes_is_the_event_and_is_printed(binary):
    model = br.logistic("y ~ x", binary.assign(y=np.where(binary.y, "yes", "no")))
    assert "y = yes (against no)" in str(model)
    assert model.fit("laplace").summary().loc["x", "lower"] > 0


@pytest.mark.parametrize(
    ("categories", "event"), [(["control", "case"], "case"), (["case", "control"], "control")]
)
def test_the_later_category_is_the_event(binary, categories, event):
    y = pd.Categorical(np.where(binary.y, "case", "control"), categories)
    assert_array_equal(coded(br.logistic("y ~ x", binary.assign(y=y))), y == event)


@pytest.mark.parametrize(
    ("no", "yes"), [("case", "control"), ("yes", "no"), (1, 0), (True, False), (-1, 1), (3, 7.5)]
)
def test_event_chooses_the_label(binary, no, yes):
    model = br.logistic("y ~ x", binary.assign(y=np.where(binary.y, yes, no)), event=yes)
    assert_array_equal(coded(model), binary.y)


@pytest.mark.parametrize(
    ("labels", "event"),
    [
        (["no", "yes"], "Yes"),
        (["no", "yes", "maybe"], None),
        (["no", "yes", "maybe"], "yes"),
        (["case", "control"], None),
        ([-1, 1], None),
        ([0, 1, 2], None),
        ([0, 0.5, 1], None),
        ([0, 1], 2),
    ],
)
def test_doubtful_labels_are_listed(binary, labels, event):
    with pytest.raises(BayesRegError) as error:
        br.logistic("y ~ x", binary.assign(y=np.resize(labels, len(binary))), event=event)
    assert all(f"'{label}'" in str(error.value) for label in labels)


@pytest.mark.parametrize(("no", "yes"), [("case", "control"), (1, 2), (False, True)])
def test_test_rows_with_one_label_score_as_in_the_full_table(binary, no, yes):
    binary["y"] = np.where(binary.y, yes, no)
    fit = br.logistic("y ~ x", binary, event=yes).fit("laplace")
    whole = fit.test_log_likelihood(binary).pointwise
    for label in (no, yes):
        part = binary[binary.y == label]
        for rows in (part, part.astype({"y": "category"})):
            assert_allclose(fit.test_log_likelihood(rows).pointwise, whole[part.index])
    with pytest.raises(BayesRegError, match="'other'.*trained on"):
        fit.test_log_likelihood(binary.assign(y="other"))


# New rows


@pytest.mark.parametrize("term", ["g", "C(g)", "C(g, Sum)", "x:g"])
def test_an_unseen_level_is_named(data, term):
    fit = br.linear(f"y ~ {term}", data).fit("exact", **QUICK)
    for call in (fit.predict, fit.predict_draws, fit.test_log_likelihood, fit.model.with_data):
        with pytest.raises(BayesRegError, match="g.*level 'q'"):
            call(data.assign(g=data.g.replace("c", "q")))


@pytest.mark.parametrize(
    "form",
    [
        lambda row: row,
        lambda row: row[["g", "x"]],
        lambda row: row.assign(y=np.nan),
        lambda row: row.assign(g=pd.Categorical(row.g, list("zfedcba"))),
        lambda row: row.iloc[0],
        lambda row: row.iloc[0].to_dict(),
        lambda row: row.to_dict("list"),
        lambda row: row.to_dict("records"),
        lambda row: row.to_records(),
        pl.from_pandas,
        lambda row: pl.from_pandas(row).lazy(),
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
    ],
)
def test_one_row_in_any_form(fit, data, form):
    assert_allclose(fit.predict(form(data.iloc[[3]])), fit.predict(data).iloc[[3]], rtol=1e-9)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(list("aab")),
        pd.date_range("2020", periods=3),
        pd.MultiIndex.from_product([["a"], [3, 2, 1]]),
    ],
)
def test_the_index_is_kept(fit, data, index):
    new = data[:3].set_axis(index)
    assert fit.predict(new).index.equals(index)
    assert fit.test_log_likelihood(new).pointwise.index.equals(index)
    assert_allclose(fit.predict(new), fit.predict(data[:3]))


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
@pytest.mark.parametrize("column", ["x", "g"])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_gap_in_new_data_is_never_dropped(data, column, gap, rows):
    fit = br.linear("y ~ x + g", data, missing="drop").fit("exact", **QUICK)
    new = data[:rows].astype({column: object})
    new.loc[0, column] = gap
    for call in (fit.predict, fit.predict_draws, fit.test_log_likelihood):
        with pytest.raises(BayesRegError, match=rf"Missing values in '{column}' \(1\)"):
            call(new)


def test_a_column_must_keep_its_kind(fit, data):
    with pytest.raises(BayesRegError, match="'g' was a factor"):
        fit.predict(data.assign(g=1))
    for x in (data.g, data.x.astype(str), data.x.astype("category")):
        with pytest.raises(BayesRegError, match="'x' must hold numbers"):
            fit.predict(data.assign(x=x))


def test_new_rows_need_their_columns(fit, data):
    with pytest.raises(BayesRegError, match="Unknown column 'g'"):
        fit.predict(data[["x"]])
    with pytest.raises(BayesRegError, match="response column 'y'"):
        fit.test_log_likelihood(data[["x", "g"]])
    with pytest.raises(BayesRegError, match="no rows"):
        fit.predict(data[:0])


# Gaps and values that are not finite


def test_gaps_are_counted_or_dropped(data):
    holed = data.assign(unused=np.nan)
    holed.loc[[1, 2], "x"], holed.loc[5, "y"], holed.loc[9, "g"] = np.nan, np.nan, None
    with pytest.raises(BayesRegError, match=r"'y' \(1\), 'x' \(2\), 'g' \(1\), first") as error:
        br.linear("y ~ scale(x) + g", holed)
    assert "unused" not in str(error.value)
    with pytest.warns(DataWarning, match="Dropped 4 of 60"):
        model = br.linear("y ~ scale(x) + g", holed, missing="drop", weights=data.w.to_numpy())
    clean = br.linear("y ~ scale(x) + g", data.drop([1, 2, 5, 9]), weights="w")
    assert_array_equal(design(model), design(clean))
    assert model.priors == clean.priors
    assert "4 dropped" in str(model)


def test_dropping_every_row_is_an_error(data):
    with pytest.raises(BayesRegError, match="No rows are left.*'x'"):
        br.linear("y ~ x", data.assign(x=None), missing="drop")


@pytest.mark.parametrize(
    ("formula", "value", "term"),
    [
        ("y ~ t", np.inf, "t"),
        ("t ~ x", -np.inf, "t"),
        ("y ~ log(t)", 0, "log(t)"),
        ("y ~ sqrt(t)", -1, "sqrt(t)"),
        ("log(t) ~ x", -1, "log(t)"),
        ("y ~ I(1 / t)", 0, "I(1 / t)"),
        ("y ~ scale(t)", np.inf, "t"),
        ("y ~ poly(log(t), 2)", 0, "log(t)"),
        ("y ~ I(log(t) > 1)", -1, "I(log(t) > 1)"),
        ("y ~ offset(log(t))", 0, "log(t)"),
        ("y ~ (log(t) | g)", 0, "log(t)"),
    ],
)
def test_values_that_are_not_finite_name_the_term_and_rows(data, formula, value, term):
    bad = data.assign(t=np.where(data.index.isin([7, 11]), value, data.t))
    for call in (lambda: br.linear(formula, bad), lambda: br.linear(formula, data).with_data(bad)):
        with pytest.raises(BayesRegError, match="first rows 7, 11") as error:
            call()
        assert repr(term) in str(error.value)


# Bad input of other kinds


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda d: br.linear("y ~ x", d[:0]), "no rows"),
        (lambda d: br.linear("y ~ xx", d), "Unknown column 'xx'. Did you mean 'x'"),
        (lambda d: br.linear("yy ~ x", d), "Unknown column 'yy'"),
        (lambda d: br.linear("y ~ . - gg", d), "Unknown column 'gg'"),
        (lambda d: br.linear("y ~ x", pd.concat([d, d.x], axis=1)), "2 columns named 'x'"),
        (lambda d: br.linear("y ~ x"), "a formula and then a table"),
        (lambda d: br.linear(d, "y ~ x"), "a formula and then a table"),
        (lambda d: br.linear("y ~ x", "data.csv"), "read_table"),
        (lambda d: br.linear("y ~ x", {"y": [1, 2], "x": [1]}), "not a table"),
        (lambda d: br.linear("y ~ x", d, missing="fill"), "'raise', 'drop'"),
        (lambda d: br.linear("y ~ x", d, intercept=False), "0 \\+ x"),
        (lambda d: br.linear("y ~ x", d.assign(x=d.x * 1e200)), "'x' has values too large"),
        (lambda d: br.linear("g ~ x", d), "'g' must hold numbers"),
        (lambda d: br.linear("y ~ x", d, sigma=-1), "sigma must be"),
        (lambda d: br.linear("y ~ x", d, sigma="z"), "sigma \\(column 'z'\\)"),
        (lambda d: br.linear("y ~ x", d, sigma=True), "sigma=True"),
        (lambda d: br.logistic("y ~ x", d), "binary model needs two"),
        (lambda d: br.glm("y ~ x", d, event=1), "binary response"),
        (lambda d: br.glm("y ~ x", d, family="poisson"), "'y'.*first rows"),
        (lambda d: br.glm("y ~ x", d, family="gamma"), "'y'.*first rows"),
        (lambda d: br.glm("t ~ x", d, family="binomial", trials="w"), "'t'.*first rows"),
        (lambda d: br.glm("w ~ x", d, family="binomial", trials=3.5), "whole number"),
    ],
)
def test_bad_input_is_refused(data, build, message):
    with pytest.raises(BayesRegError, match=message):
        build(data)


@pytest.mark.parametrize(
    ("key", "prior", "message"),
    [
        ("xx", {"dist": "Normal"}, "Unknown prior key 'xx'.*'Intercept', 'x'"),
        ("x", {"dist": "Normal", "sigma": -1}, "sigma > 0"),
        (("x", "z"), {"dist": "MvNormal", "mu": 0, "cov": [[1, 2], [2, 1]]}, "positive definite"),
        (("x", "z"), {"dist": "MvNormal", "mu": 0, "cov": np.eye(3)}, "3"),
    ],
)
def test_bad_priors_are_refused_before_sampling(data, key, prior, message):
    with pytest.raises(BayesRegError, match=message):
        br.linear("y ~ x + z", data, priors={key: prior})


def test_a_dask_table_is_not_loaded_by_accident(fit, data):
    lazy = pytest.importorskip("dask.dataframe").from_pandas(data)
    for call in (lambda: br.split(lazy), lambda: br.linear("y ~ x", data, weights=lazy.w)):
        with pytest.raises(BayesRegError, match="Dask"):
            call()


# Arrays


@pytest.mark.parametrize(
    "convert",
    [
        lambda x, y: (x, y),
        lambda x, y: (x.tolist(), y.tolist()),
        lambda x, y: (np.asfortranarray(x), y[:, None]),
        lambda x, y: (x.astype(object), pd.Series(y)),
        lambda x, y: (pd.DataFrame(x), pd.DataFrame(y)),
        lambda x, y: (pl.DataFrame(x, ["x0", "x1"]), pl.Series(y)),
        lambda x, y: (pa.table({"x0": x[:, 0], "x1": x[:, 1]}), pa.array(y)),
        lambda x, y: (pytest.importorskip("scipy.sparse").csr_array(x), np.ma.array(y)),
    ],
)
@pytest.mark.parametrize("intercept", [True, False])
def test_arrays_equal_the_formula(data, convert, intercept):
    x, y = convert(data[["x", "z"]].to_numpy(), data.y.to_numpy())
    found = br.linear(x, y, intercept=intercept).fit("exact", draws=10)
    expected = br.linear(f"y ~ {intercept:d} + x + z", data).fit("exact", draws=10)
    assert found.model.parameters == ["Intercept"] * intercept + ["x0", "x1", "sigma"]
    assert_allclose(found.predict(x), expected.predict(data))
    assert found.test_log_likelihood((x, y)).total == pytest.approx(expected.log_likelihood().total)


def test_a_table_as_x_is_matched_by_name(data, fit):
    found = br.linear(data[["x", "g"]], data.y).fit("exact", **QUICK)
    assert found.model.parameters == fit.model.parameters
    for new in (data[["g", "z", "x"]], data[["x", "g"]].to_numpy()):
        assert_allclose(found.predict(new), fit.predict(data))


def test_bad_arrays_are_refused(data):
    x, y = data[["x", "z"]].to_numpy(), data.y.to_numpy()
    fit = br.linear(x, y).fit("exact", draws=10)
    for call, message in [
        (lambda: br.linear(x, y[1:]), "59 values for 60 rows"),
        (lambda: br.linear(x, x), "one column"),
        (lambda: br.linear(x[None], y), "shape \\(1, 60, 2\\)"),
        (lambda: br.linear([[1, 2], [3]], [1, 2]), "unequal length"),
        (lambda: br.linear(np.ma.masked_less(x, -1), y), "Missing values"),
        (lambda: br.linear(data[["x"]].sort_values("x"), data.y), "another index"),
        (lambda: fit.predict(x[0]), "X\\[:1\\]"),
        (lambda: fit.predict(x.T), "60 columns"),
        (lambda: fit.test_log_likelihood(x), "Pass \\(X, y\\)"),
    ]:
        with pytest.raises(BayesRegError, match=message):
            call()
