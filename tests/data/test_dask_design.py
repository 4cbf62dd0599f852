"""The design of a Dask table, and its refusals, against those of the same rows in memory."""

import sys
import warnings
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import simulated
from dask_tables import count_passes, cut
from scipy import stats

import bayesreg as br
from bayesreg.base.errors import BayesRegError, DataWarning
from bayesreg.base.progress import stage
from bayesreg.data import missing_values, partitions, subsets

FLAT = dict.fromkeys(["Intercept", "*"], br.Prior("Flat"))


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def data():
    table = simulated.table(n=300).sort_values(["g", "x"], ignore_index=True)
    table.loc[299, "g"] = "A last"
    return table.assign(h=np.where(table.z > 0, "up", "down"), k=table.t % 3, s=1 + table.t / 9)


def both(formula, table, edges=(0, 0, 50, 51, 200, 200), **options):
    return br.glm(formula, cut(table, edges), **options), br.glm(formula, table, **options)


def assert_same(streamed, held):
    assert str(streamed) == str(held)
    assert streamed.parameters == held.parameters
    a, b = streamed._spec, held._spec
    rows = b.table
    np.testing.assert_allclose(a.recipe.encode(rows).x, b.rows.x, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(a.scales.means, b.scales.means, atol=1e-12)
    np.testing.assert_allclose(a.scales.spreads, b.scales.spreads, rtol=1e-10)
    np.testing.assert_allclose(a.moments.r.T @ a.moments.r, b.moments.r.T @ b.moments.r, atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("y ~ 1", {}),
        ("y ~ 0 + g + x:h", {}),
        ("y ~ C(k) * h + C(g, contr.sum) + C(x > 2)", {}),
        ("y ~ I(g == 'A last') + x", {}),
        ("scale(y, center=1) ~ scale(x) + center(log(t)) + standardize(z)", {"weights": "w"}),
        ("y ~ scale(x, center=False) + scale(z, center=3) + scale(o, scale=2, ddof=0)", {}),
        ("y ~ poly(scale(x), 2, raw=True) + bs(z, knots=[-0.5, 0.5])", {}),
        ("y ~ 0 + cr(x, knots=[1, 2, 3])", {}),
        ("y ~ twice(x) + offset(o)", {"functions": {"twice": lambda x: 2 * x}, "sigma": "s"}),
        ("y ~ x + g", {"weights": "k"}),
        ("k ~ x", {"family": "binomial", "trials": "t"}),
        ("h ~ x", {"family": "bernoulli", "event": "down"}),
        ("I(x > 2) ~ z", {"family": "bernoulli"}),
    ],
)
def test_the_design_is_that_of_the_whole_table(data, formula, options):
    assert_same(*both(formula, data, **options))


@pytest.mark.parametrize("edges", [(), (1,), tuple(range(0, 300, 4))])
def test_the_exact_posterior_does_not_depend_on_the_partitions(data, edges):
    streamed, held = (m.fit("exact") for m in both("y ~ scale(x) + g", data, edges, weights="w"))
    assert streamed.log_evidence().value == pytest.approx(held.log_evidence().value, abs=1e-8)
    pd.testing.assert_frame_equal(streamed.predict(data), held.predict(data), rtol=1e-7)


def test_unknown_categories_are_sorted_as_in_memory(data):
    table = data.assign(n=data.t * 3).sort_values("n", ascending=False, ignore_index=True)
    kinds = {"g": "category", "n": "category"}
    lazy = cut(table, (40, 120, 220)).astype(kinds)
    assert not lazy.g.cat.known
    assert_same(br.linear("y ~ g + n", lazy), br.linear("y ~ g + n", table.astype(kinds)))


def test_declared_categories_keep_their_order_through_parquet(data, tmp_path):
    table = data.assign(h=pd.Categorical(data.h, ["up", "down"]))
    dd.from_pandas(table, npartitions=3).to_parquet(tmp_path)
    assert_same(br.linear("y ~ h", dd.read_parquet(tmp_path)), br.linear("y ~ h", table))


@pytest.mark.parametrize("labels", [(0, 1), (1, 2), ("No", "YES"), (False, True)])
def test_a_sorted_response_is_coded_from_all_partitions(data, labels):
    table = data.assign(y=np.where(data.index < 200, *labels))
    assert_same(*both("y ~ z", table, (100, 200), family="bernoulli"))


def outcome(formula, table, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = str(br.glm(formula, table, **options))
        except BayesRegError as error:
            found = f"Refused: {error}"
    return found, [str(w.message) for w in caught if w.category is DataWarning]


def spoilt(data):
    return data.assign(
        gap=data.x.mask(data.index.isin([3, 250]) | (data.index == 50)),
        hole=data.h.mask(data.index.isin([3, 120])),
        void=np.nan,
        none=0,
        same="a",
        twin=2 * data.x,
        three=(data.index > 100).astype(int) + 2 * (data.index == 299),
        half=data.index % 2 + (data.index == 299) * 5,
        id=[f"row {k}" for k in data.index],
        apart=(data.x > 2).astype(int),
        declared=pd.Categorical(data.h, ["up", "never", "down"]),
    )


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("y ~ gap + hole", {}, "'gap' (3), 'hole' (2)"),
        ("y ~ gap", {}, "'gap' (3)"),
        ("y ~ scale(gap) + hole", {"missing": "drop"}, "Dropped 4 of 300"),
        ("y ~ gap", {"missing": "drop", "weights": "k"}, "Dropped 3 of 300"),
        ("y ~ void", {"missing": "drop"}, "No rows are left"),
        ("y ~ x", {"missing": "skip"}, "missing="),
        ("y ~ x", {"weights": "none"}, "Every weight is zero"),
        ("y ~ same", {}, "is constant"),
        ("y ~ scale(none)", {}, "is constant"),
        ("y ~ x + twin", {}, "collinear"),
        ("twin ~ x", {}, "fitted exactly"),
        ("y ~ id", {}, "looks like an ID"),
        ("y ~ g:h", {}, "no rows in the cell"),
        ("y ~ declared", {}, "'never'"),
        ("y ~ absent", {}, "Unknown column"),
        ("three ~ x", {"family": "bernoulli"}, "needs two"),
        ("half ~ x", {"family": "bernoulli"}, "needs two"),
        ("h ~ x", {"family": "bernoulli"}, "Say which"),
        ("apart ~ x", {"family": "bernoulli", "priors": FLAT}, "separated"),
    ],
)
def test_errors_and_notices_are_word_for_word_those_in_memory(data, formula, options, expected):
    table = spoilt(data)
    found = outcome(formula, cut(table, (50, 51, 51, 200)), **options)
    assert found == outcome(formula, table, **options)
    assert expected in " ".join([found[0], *found[1]])


@pytest.mark.parametrize(
    ("column", "value", "formula", "options", "expected"),
    [
        ("x", np.inf, "y ~ x", {}, "'x' must be finite"),
        ("x", np.inf, "y ~ scale(x)", {}, "'x' must be finite"),
        ("t", -1, "y ~ log(t)", {}, r"'log\(t\)' must be finite"),
        ("t", -1, "t ~ x", {"family": "poisson"}, "must be a count"),
        ("w", -1, "y ~ x", {"weights": "w"}, "whole number"),
    ],
)
def test_a_bad_value_is_found_in_any_partition(data, column, value, formula, options, expected):
    table = data.copy()
    table.loc[[120, 280], column] = value
    with pytest.raises(BayesRegError, match=f"{expected}.*rows 120,.*partition 1; 1 more"):
        br.glm(formula, cut(table, (100, 200)), **options)


@pytest.mark.parametrize(
    ("formula", "named"),
    [
        ("y ~ poly(x, 2)", r"poly\(x, 2\) cannot"),
        ("y ~ bs(x, df=4)", r"bs\(x, df=4\) cannot.*knots="),
        ("y ~ cr(x, 4)", r"cr\(x, 4\) cannot"),
        ("y ~ cr(x, knots=[1, 2], constraints='center')", "constraint"),
        ("y ~ scale(center(x))", r"center\(x\) cannot"),
        ("y ~ C(scale(x) > 0)", r"scale\(x\) cannot"),
        ("y ~ x + (1 | g)", r"Group terms.*C\(g\)"),
    ],
)
def test_what_cannot_stream_is_refused_by_name_before_any_pass(data, formula, named):
    table, passes = count_passes(cut(data, (100,)))
    with pytest.raises(BayesRegError, match=named):
        br.linear(formula, table)
    assert passes() == 0


def test_other_kinds_of_input_are_refused(data):
    table = cut(data, (100,))
    with pytest.raises(BayesRegError, match="one Dask DataFrame"):
        br.linear(table[["x"]], table.y)
    with pytest.raises(BayesRegError, match="one Dask DataFrame"):
        br.linear("y ~ x", table.y)
    for weights in (table.w, data.w.to_numpy()):
        with pytest.raises(BayesRegError, match="weights= must be a column name"):
            br.linear("y ~ x", table, weights=weights)
    with pytest.raises(BayesRegError, match="no rows"):
        br.linear("y ~ x", table[table.x > 100])
    with pytest.raises(BayesRegError, match="from that row alone"):
        br.linear("y ~ f(x)", table, functions={"f": lambda x: x - x.mean()})
    with pytest.raises(BayesRegError, match="Group terms"):
        br.linear("y ~ (1 | g)", data).with_data(table)


def test_a_column_of_ids_is_refused_without_being_collected():
    table = pd.DataFrame({"y": np.arange(6000.0), "id": [f"r{k}" for k in range(6000)]})
    with pytest.raises(BayesRegError, match="'id' has more than 5,000 labels"):
        br.linear("y ~ id", cut(table, (3000,)))


def test_a_missing_extra_is_named(data, monkeypatch):
    table = cut(data, ())
    monkeypatch.setitem(sys.modules, "dask.dataframe", None)
    with pytest.raises(BayesRegError, match=r"bayesreg\[dask\]"):
        br.linear("y ~ x", table)


def test_with_data_keeps_the_design_and_the_priors(data):
    model, other = br.linear("y ~ scale(x) + h", data), data.iloc[40:]
    assert_same(model.with_data(cut(other, (100,))), model.with_data(other))
    assert br.linear("y ~ x", cut(data, (9,))).with_data(other).in_memory


@pytest.mark.parametrize(("formula", "most"), [("y ~ x + log(t)", 1.25), ("y ~ scale(x) + g", 2)])
def test_a_linear_model_takes_a_fixed_number_of_passes(data, formula, most):
    table, passes = count_passes(cut(data, (50, 100, 200)))
    br.linear(formula, table).fit("exact").log_evidence()
    assert passes() == most


def test_the_subsample_is_fair_to_sorted_and_uneven_partitions(monkeypatch):
    monkeypatch.setattr(subsets, "SAMPLE_ROWS", 500)
    table = pd.DataFrame({"x": np.arange(20_000.0), "y": np.arange(20_000.0) % 7})
    sample = br.linear("y ~ x", cut(table, (300, 600, 15_000)))._spec.source.subsample.frame
    assert len(sample) == 500
    pd.testing.assert_frame_equal(sample, table.loc[sample.index, ["y", "x"]])
    assert stats.kstest(sample.x / len(table), "uniform").pvalue > 1e-3


def test_a_long_pass_shows_its_progress(data, capsys):
    table = partitions.Partitions.of(cut(data, (100, 200)), ["x"])

    def count(progress):
        usable = partial(missing_values.complete, names=["x"], labels=())
        with stage("Fitting", progress=progress):
            return table.scan("Counting", usable, lambda part, _: len(part), sum)[0]

    assert count(True) == 300
    capsys.readouterr()
    count(False)
    assert not capsys.readouterr().err
    count(True)
    assert "3 of 3 partitions" in capsys.readouterr().err
