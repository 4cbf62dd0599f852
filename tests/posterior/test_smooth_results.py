"""What a fit with smooths gives afterwards: effects, checks, plots, a report and a file."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bayesreg as br

GRADES = ["none", "low", "mid", "high"]
FORMULA = "y ~ s(x, by=g) + s(z, v) + s(hour, cyclic=True, period=24) + s(w, by=u) + mo(grade)"


def table(n=600):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(size=(n, 4)), columns=["x", "z", "v", "w"])
    grade = pd.Categorical.from_codes(rng.integers(4, size=n), GRADES, ordered=True)
    data = data.assign(u=rng.normal(size=n), e=0.3 * rng.normal(size=n), grade=grade)
    return data.assign(g=rng.choice(list("abc"), n), hour=rng.integers(24, size=n))


@pytest.fixture(scope="module")
def data():
    d = table()
    y = np.sin(6 * d.x) * (d.g == "a") + d.x * (d.g == "b") + np.sin(3 * d.z) * np.cos(3 * d.v)
    y += np.sin(np.pi * d.hour / 12) + d.u * d.w**2 + np.array([0, 0.1, 0.9, 1])[d.grade.cat.codes]
    return d.assign(y=y + d.e, v=1000 * d.v)


@pytest.fixture(scope="module")
def fit(data):
    return br.linear(FORMULA, data).fit()


def test_every_kind_of_term_is_recovered_and_passes_the_checks(fit, data):
    found = fit.predict()
    errors = (found["mean"] - data.y + data.e) / found["sd"]
    assert 0.6 < np.sqrt((errors**2).mean()) < 1.3
    checks = fit.checks()
    assert checks.ok.all()
    assert {"bend: x", "bend: s(w):u", "bend: s(z, v)", "bend: hour", "bend: grade"} < set(
        checks.index
    )
    assert checks.p_value["bend: fitted mean"] > 0.001
    curves = [f"s(x):g[{level}]" for level in "abc"] + ["s(z, v)", "s(hour)", "s(w):u"]
    assert list(fit.smooths().index) == curves
    assert list(fit.smooths().max_edf) == [9, 9, 9, 29, 8, 10]
    assert [name for name in fit.summary().index if name.startswith(("s(", "rise"))] == []


def test_effects_are_averages_of_the_predictions(fit, data):
    rows = data[data[["x", "z", "w"]].sub(0.5).abs().max(axis=1) < 0.45]
    effects = fit.effects(data=rows)["mean"]

    def mean(**changes):
        return fit.predict(rows.assign(**changes))["mean"].mean()

    for name in ("x", "z", "hour", "w", "u"):
        slope = (mean(**{name: rows[name] + 1e-4}) - mean(**{name: rows[name] - 1e-4})) / 2e-4
        assert effects[name] == pytest.approx(slope, rel=1e-4)
    assert effects["g: b - a"] == pytest.approx(mean(g="b") - mean(g="a"))
    assert effects["grade: mid - none"] == pytest.approx(mean(grade="mid") - mean(grade="none"))


def test_beyond_the_data_the_band_grows(fit, data):
    with pytest.warns(br.DataWarning, match="goes on straight"):
        found = fit.predict(data.loc[[0] * 4].assign(x=[1.1, 2.1, 3.1, 4.1]))
    np.testing.assert_allclose(np.diff(found["mean"], 2), 0, atol=1e-9)
    assert (np.diff(found["upper"] - found["lower"]) > 0).all()


@pytest.mark.parametrize("include_data", [True, False])
def test_the_basis_is_saved(fit, data, tmp_path, include_data):
    fit.save(tmp_path / "fit.nc", include_data=include_data)
    again = br.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(again.predict(data[:20]), fit.predict(data[:20]))
    assert str(again.model.priors) == str(fit.model.priors)
    assert len(again.plot.smooths().axes) == len(fit.plot.smooths().axes)
    if include_data:
        pd.testing.assert_frame_equal(again.smooths(), fit.smooths())


def test_other_rows_keep_the_basis_and_a_dask_table_can_be_predicted(fit, data):
    other = fit.model.with_data(data[:200])._spec.training
    for ours, theirs in zip(other.terms, fit.model._spec.training.terms, strict=True):
        np.testing.assert_allclose(ours.values, theirs.values[:200], atol=1e-10)
    lazy = fit.predict(dd.from_pandas(data[:40], npartitions=2))
    pd.testing.assert_frame_equal(lazy.compute(scheduler="sync"), fit.predict(data[:40]))


def test_the_plot_draws_the_curves_that_predict(fit, data):
    (ax,) = fit.plot.smooths("s(x):g[a]", prob=0.5).axes
    lines = {line.get_label(): line for line in ax.lines}
    x, curve = lines["mean"].get_data()
    predicted = fit.predict(data.loc[[0] * len(x)].assign(x=x, g="a"))["mean"]
    np.testing.assert_allclose(curve - curve[0], predicted - predicted.iloc[0], atol=1e-9)
    np.testing.assert_array_equal(lines["rug"].get_xdata(), np.sort(data.x[data.g == "a"]))
    assert ax.get_title() == f"s(x):g[a], edf {fit.smooths().edf.iloc[0]:.1f}"
    band = fit.plot.smooths("mo(grade)", prob=0.5).axes[0].collections[0].get_segments()[-1][:, 1]
    np.testing.assert_allclose(band, fit.draws()["mo(grade)"].quantile([0.25, 0.75]))
    assert fit.plot.smooths("s(z, v)").axes[0].collections[0].filled
    assert len(fit.plot.smooths(["s(x):g", "s(hour)"]).axes) == 4
    with pytest.raises(br.BayesRegError, match=r"s\(q\)"):
        fit.plot.smooths("s(q)")


def test_the_report_shows_the_smooths(fit, tmp_path):
    page = fit.report(tmp_path / "report.html").read_text()
    assert "effective degrees of freedom" in page
    assert "What each smooth or monotone term adds" in page
    assert "A plot is left out" not in page
    assert "Check that you believe the priors" not in page


def test_a_model_without_smooths_says_so(data):
    plain = br.linear("y ~ x", data).fit("exact")
    for call in (plain.smooths, plain.plot.smooths):
        with pytest.raises(br.BayesRegError, match="This model has no s"):
            call()


@pytest.mark.parametrize(
    ("formula", "truth", "check", "advice"),
    [
        ("y ~ s(x)", "sin(70 * x)", "bend: x", "y ~ s(x, k=40)"),
        ("y ~ s(x)", "sin(30 * x)", "bend: x", "y ~ s(x, k=20)"),
        ("y ~ s(x, z)", "sin(14 * x) * sin(14 * z)", "bend: s(x, z)", "y ~ s(x, z, k=120)"),
        ("y ~ s(x, period=1)", "sin(43.98 * x)", "bend: x", "y ~ s(x, k=20, period=1)"),
        ("y ~ s(x, period=0.25)", "4 * x * (1 - x)", "bend: x", "period=0.25) + s(I(x))"),
        ("y ~ s(x) + z", "sin(7 * z)", "bend: z", "y ~ s(x) + s(z)"),
        ("y ~ x * g", "sin(7 * x)", "bend: x", "y ~ g + s(x, by=g)"),
    ],
)
def test_the_checks_say_when_k_is_too_small_and_their_advice_cures(formula, truth, check, advice):
    data = table().eval(f"y = {truth} + e")
    checks = br.linear(formula, data).fit().checks()
    assert checks.index[0] == check
    assert checks.advice[check].endswith(advice)
    assert ("is too small" in checks.advice[check]) == ("k=" in advice)
    better = br.linear(checks.advice[check].rpartition("Try ")[2], data).fit()
    assert better.checks().ok.all()


def test_a_smooth_of_sigma_whose_k_is_too_small_is_named():
    data = table().eval("y = e * exp(sin(45 * x))")
    checks = br.linear("y ~ s(z); sigma ~ s(x)", data).fit().checks()
    assert checks.advice["spread: x"].endswith("sigma ~ s(x, k=20)")


def test_a_dask_table_is_advised_a_spline_that_it_can_fit():
    lazy = dd.from_pandas(table().eval("y = sin(7 * x) + e")[["x", "y"]], npartitions=2)
    advice = br.linear("y ~ x", lazy).fit("exact").checks().advice["bend: x"]
    assert br.linear(advice.rpartition("Try ")[2], lazy).fit("exact").checks().ok["bend: x"]
