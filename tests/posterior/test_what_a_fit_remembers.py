"""A question has one answer, however its columns were coded, passed or saved."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesreg as br


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    t, x = rng.integers(0, 2, 300), rng.gamma(4, size=300)
    frame = pd.DataFrame({"t": t, "x": x, "w": np.where(t, 1, 9), "n": rng.integers(1, 30, 300)})
    frame["city"] = rng.choice(["Oslo", "Rome", "Riga"], 300)
    frame["y"] = 10 + 5 * t + x + rng.normal(size=300)
    return frame.assign(k=rng.binomial(frame.n, special.expit(2 * t - 0.4 * x)))


def without_rows(fit, folder):
    fit.save(folder / "fit.nc", include_data=False)
    return br.load(folder / "fit.nc")


@pytest.mark.parametrize(("low", "high", "label"), [(1, 2, "t"), (-1, 1, "t: 1 / (-1)")])
def test_two_values_are_two_levels(data, tmp_path, low, high, label):
    data = data.assign(t=np.where(data.t, high, low))
    fit = br.linear("y ~ t * x", data).fit("exact", draws=50)
    treated = data[data.t == high]
    means = fit.average_draws(treated, at={"t": [low, high]})
    for each in (fit, without_rows(fit, tmp_path)):
        found = each.effect_draws("t", data=treated, kind="ratio")
        np.testing.assert_allclose(found[label], means[high] / means[low])


def test_a_subset_does_not_change_what_is_compared(data, tmp_path):
    fit = br.linear("y ~ t + I(x > 3) + I(city == 'Oslo') + n", data).fit("exact", draws=50)
    few = data[(data.n < 3) & (data.city == "Rome")]
    found = without_rows(fit, tmp_path).effects(data=few)
    pd.testing.assert_frame_equal(found, fit.effects())
    assert found.index[-1] == "n"


def test_a_refit_keeps_two_values_only_while_there_are_no_more(data):
    model = br.linear("y ~ t + x", data.assign(t=10 * data.t))
    assert model.fit("exact").effects("t").index == ["t: 10 - 0"]
    assert model.with_data(data.assign(t=data.n)).fit("exact").effects("t").index == ["t"]


def test_every_partition_has_a_say_in_a_columns_kind(data):
    dd = pytest.importorskip("dask.dataframe")
    data = data.sort_values("t").assign(t=lambda d: 10 * d.t, u=lambda d: 10 * (d.n % 2))
    data.loc[data.index[202], "u"] = 5
    fit = br.linear("y ~ t + u", dd.from_pandas(data, 4, sort=False)).fit("exact")
    assert list(fit.effects().index) == ["t: 10 - 0", "u"]


def test_an_average_over_a_subsample_allows_for_it():
    dd, rng = pytest.importorskip("dask.dataframe"), np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=40_000), "side": rng.integers(0, 2, 40_000)})
    rows["y"] = 10 * rows.x + rng.normal(size=40_000)
    parts = dd.from_pandas(rows, 4)
    fit = br.linear("y ~ x", parts).fit("exact")
    with pytest.warns(br.DataWarning, match="random 10,000"):
        own, sides, slope = fit.average(), fit.average(parts, by="side"), fit.effect_draws("x")
    np.testing.assert_allclose(own.sd, 10 * np.sqrt(0.75 / 10_000), rtol=0.08)
    np.testing.assert_allclose(sides.sd, 10 * np.sqrt(0.75 / 5_000), rtol=0.08)
    np.testing.assert_allclose(slope["x"], fit.draws()["x"])


@pytest.mark.parametrize("role", ["weights", "survey_weights"])
def test_weights_are_used_or_asked_for(data, role):
    named, series, array = (
        br.linear("y ~ t", data, **{role: w}).fit("exact", draws=50)
        for w in ("w", data.w, data.w.to_numpy())
    )
    calls = [
        lambda fit: fit.average(data).iloc[0, 0],
        lambda fit: fit.metrics(data)["rmse"],
        lambda fit: fit.test_log_likelihood(data).pointwise.sum(),
        lambda fit: fit.model.with_data(data).fit("exact", draws=50).draws().iloc[0, 0],
    ]
    for call in calls:
        assert call(series) == pytest.approx(call(named))
        with pytest.raises(br.BayesRegError, match=f"{role}= was given as an array"):
            call(array)
    pd.testing.assert_frame_equal(array.average(data, weights="w"), named.average(data))


def test_arrays_bring_their_weights_as_a_third(data):
    x, y, w = (data[name].to_numpy() for name in (["t"], "y", "w"))
    fit = br.linear(x, y, weights=w).fit("exact", draws=50)
    with pytest.raises(br.BayesRegError, match=r"Pass \(X, y, weights\)"):
        fit.metrics((x, y))
    errors = (fit.predict(x)["mean"] - y) ** 2
    assert fit.metrics((x, y, w))["rmse"] == pytest.approx(np.average(errors, weights=w) ** 0.5)
    assert fit.metrics((x, y, 1))["rmse"] == pytest.approx(errors.mean() ** 0.5)


def test_a_weighted_estimator_scores_new_rows_once_each(data):
    from bayesreg.estimators import BayesianLinearRegression

    x, y, w = (data[name].to_numpy() for name in (["t"], "y", "w"))
    score = BayesianLinearRegression(draws=50).fit(x, y, w).log_likelihood(x, y)
    assert score.total == pytest.approx(score.pointwise.sum())


def test_binomial_rows_count_by_their_trials(data):
    fit = br.logistic("k ~ t + x", data, trials="n", weights="w").fit("laplace", draws=50)
    means = fit.predict_draws(kind="mean").stack(s=("chain", "draw")).to_numpy()
    for options, weights in (
        ({}, data.n * data.w),
        ({"data": data}, data.n * data.w),
        ({"weights": "n"}, data.n),
        ({"data": data[["t", "x"]]}, None),
    ):
        np.testing.assert_allclose(
            fit.average_draws(**options)["all"], np.average(means, 0, weights)
        )
    assert "weighted by the weights and the trials" in fit.effects().attrs["estimand"]


def test_a_mean_beyond_the_follow_up_warns(data, tmp_path):
    time = np.random.default_rng(1).exponential(size=300)
    rows = data.assign(time=np.minimum(time, 0.5), open=time > 0.5)
    fit = br.glm("time ~ t", rows, family="weibull", censored="open").fit()
    for each in (fit, without_rows(fit, tmp_path)):
        with pytest.warns(br.EstimateWarning, match=r"above 0.5.*kind='median' or survival\(\)"):
            each.predict(rows[:5])
        each.predict(rows[:5], kind="median")


def test_values_may_come_as_arrays_of_no_dimension(data):
    fit = br.linear("y ~ x + city", data).fit("exact", draws=50)
    expected = fit.average(at={"x": 2.0, "city": "Rome"})
    for wrap in (np.array, lambda value: [np.array(value)]):
        np.testing.assert_allclose(fit.average(at={"x": wrap(2.0), "city": wrap("Rome")}), expected)
    for huge in (10**400, [1, -(10**5000)]):
        for name in ("x", "city"):
            with pytest.raises(br.BayesRegError, match="too large for float64"):
                fit.average(at={name: huge})
        with pytest.raises(br.BayesRegError, match="too large for float64"):
            fit.effects("x", values=huge)


class TestASurveysRowsAreASample:
    """Against the linearised standard errors of weighted means, as in R's svymean."""

    @pytest.fixture(scope="class")
    @classmethod
    def survey(cls):
        rng = np.random.default_rng(0)
        rows = pd.DataFrame({"x": rng.normal(size=600), "t": rng.integers(0, 2, 600)})
        rows = rows.assign(w=rng.uniform(1, 3, 600), side=rng.integers(0, 2, 600))
        rows["y"] = 30 + 5 * rows.x * (1 + rows.t) + rows.x**2 + rng.normal(size=600)
        formula = "y ~ x * t + I(x**2) + side"
        return rows, br.linear(formula, rows, survey_weights="w").fit("exact")

    def error(self, values, weights):
        deviations = weights * (values - np.average(values, weights=weights))
        return np.linalg.norm(deviations) / weights.sum()

    def test_an_average_has_the_error_of_the_weighted_mean(self, survey):
        rows, fit = survey
        assert fit.average().iloc[0].sd == pytest.approx(self.error(rows.y, rows.w), rel=0.05)
        expected = [self.error(own.y, own.w) for _, own in rows.groupby("side")]
        np.testing.assert_allclose(fit.average(by="side").sd, expected, rtol=0.05)
        assert "sampling of its rows" in fit.average().attrs["estimand"]
        assert fit.average(rows).iloc[0].sd < 0.2 * fit.average().iloc[0].sd

    def test_an_effect_adds_the_spread_of_the_rows_own(self, survey):
        rows, fit = survey
        for name, own in (("t", 5 * rows.x), ("x", 5 * rows.t + 2 * rows.x)):
            expected = np.hypot(fit.effects(name, data=rows).sd, self.error(own, rows.w))
            np.testing.assert_allclose(fit.effects(name).sd, expected, rtol=0.08)
        np.testing.assert_allclose(fit.effect_draws("side")["side"], fit.draws()["side"])

    def test_the_answers_share_their_noise(self, survey):
        fit = survey[1]
        means = fit.average_draws(at={"t": [0, 1]})
        np.testing.assert_allclose(fit.effect_draws("t", kind="ratio")["t"], means[1] / means[0])
        effect = fit.effect_draws("t")["t"]
        assert (effect - (means[1] - means[0])).std() < 0.05 * effect.std()
