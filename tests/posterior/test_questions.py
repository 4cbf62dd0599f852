"""Effects and averages by group, against sums done by hand and the marginaleffects package."""

import numpy as np
import pandas as pd
import pytest
import simulated
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special

import bayesreg as br


def table(family="gaussian", n=150):
    data = simulated.table(family, n=n)
    rng = np.random.default_rng(1)
    sides = np.where(rng.random(n) < 0.4, "west", "east")
    return data.assign(treat=rng.integers(0, 2, n), side=sides, N=rng.gamma(2, 50, n))


def by_hand(fit, data, by="side", weights="N"):
    """Groups, by any categories, by draws."""
    means = fit.predict_draws(data, kind="mean").stack(s=("chain", "draw")).to_numpy()
    groups = data.groupby(by).indices.values()
    return np.array([np.average(means[at], 0, data[weights].to_numpy()[at]) for at in groups])


def assert_same(draws, expected, rtol=1e-9):
    np.testing.assert_allclose(draws.T, expected.reshape(draws.shape[::-1]), rtol, atol=1e-12)


@pytest.fixture(scope="module")
def data():
    return table()


@pytest.fixture(scope="module")
def linear(data):
    return br.linear("I(y + 9) ~ treat * x + I(x**2) + g", data).fit("exact", draws=100)


@pytest.mark.filterwarnings("ignore::bayesreg.ApproximationWarning")
@pytest.mark.parametrize("family", simulated.EVERY_FAMILY)
def test_every_family_averages_within_each_draw(family):
    data = table(family)
    model = br.glm("y ~ x * treat + z", data, **simulated.options(family))
    fit, asked = model.fit("laplace", draws=50), {"by": "side", "weights": "N"}
    plain = by_hand(fit, data)
    off, on = (by_hand(fit, data.assign(treat=value)) for value in (0, 1))
    assert_same(fit.average_draws(**asked), plain)
    assert_same(fit.average_draws(at={"treat": [0, 1]}, **asked), np.array([off, on]))
    assert_same(fit.effect_draws("treat", **asked), on - off)
    down, up, raised = (by_hand(fit, data.assign(x=data.x + d)) for d in (-1e-5, 1e-5, 1))
    np.testing.assert_allclose(
        fit.effect_draws("x", **asked).T, ((up - down) / 2e-5).reshape(-1, 200), atol=1e-6
    )
    if plain.min() > 0 and off.min() > 0:
        ratios = fit.effect_draws(["treat", "x"], kind="ratio", **asked)
        assert_same(ratios, np.array([on / off, raised / plain]))
    last = ["category"] * bool(model.levels)
    assert fit.effects("treat", **asked).index.names == ["effect", "side", *last]
    assert fit.average().index.names == ["rows", *last]


def test_a_linear_ratio_keeps_what_the_column_does_not_touch(linear, data):
    asked = {"by": "side", "weights": "N", "kind": "ratio"}
    base, *others = (by_hand(linear, data.assign(g=level)) for level in "abcdef")
    assert_same(linear.effect_draws("g", **asked), np.array(others) / base)
    assert linear.effects("g", kind="ratio").index[0] == "g: b / a"
    raised = by_hand(linear, data.assign(x=data.x + 1))
    assert_same(linear.effect_draws("x", **asked), raised / by_hand(linear, data))


def test_a_table_summarises_its_draws(linear):
    options = {"by": ["side", "treat"], "at": {"x": [1, 2.5], "g": "c"}}
    found, draws = linear.average(prob=0.8, **options), linear.average_draws(**options)
    assert list(found.columns) == ["mean", "sd", "lower", "upper"]
    assert found.index.names == ["x", "g", "side", "treat"]
    assert found.index[-1] == (2.5, "c", "west", 1)
    pd.testing.assert_index_equal(found.index, draws.columns)
    expected = np.c_[draws.mean(), draws.std(), draws.quantile([0.1, 0.9]).T]
    np.testing.assert_allclose(found, expected)
    assert list(found.attrs["mcse"]) == list(found.index)
    np.testing.assert_allclose(list(found.attrs["mcse"].values()), found.sd / 20, rtol=0.3)


def test_groups_keep_the_labels_and_the_order_that_they_came_with(linear, data):
    sides = pd.Categorical(data.side, ["west", "unused", "east"])
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.treat, "D")
    rows = data.assign(side=sides, day=days, big=data.x > 2)
    assert list(linear.average(rows, by="side").index) == ["west", "east"]
    assert list(linear.average(rows, by="day").index) == sorted(set(days))
    named, given = linear.average(rows, by="big"), linear.average(by=(data.x > 2).to_numpy())
    assert named.index.tolist() == [False, True]
    np.testing.assert_allclose(named, given)
    assert linear.average(by=["side", rows.big]).index.names == ["side", "big"]
    assert linear.average(by="treat", at={"treat": 1}).index.names == ["at treat", "treat"]


def test_the_effect_on_the_treated_uses_their_rows(linear, data):
    found = linear.effects("treat", by="treat").loc[("treat", 1)]
    np.testing.assert_allclose(found, linear.effects("treat", data=data[data.treat == 1]).iloc[0])


def test_weights_default_to_those_of_the_fit(data):
    fit = br.linear("y ~ x * treat", data, weights="w").fit("exact", draws=50)
    assert_same(fit.average_draws(by="side"), by_hand(fit, data, weights="w"))
    assert_same(fit.average_draws(data, by="side"), by_hand(fit, data, weights="w"))
    assert_same(fit.average_draws(data.assign(w=data.N), by="side"), by_hand(fit, data))
    alike = by_hand(fit, data.assign(N=1.0))
    assert_same(fit.average_draws(by="side", weights=1), alike)
    assert_same(fit.average_draws(data.drop(columns="w"), by="side"), alike)
    assert_same(fit.average_draws(by="side", weights=1e305 * data.N), by_hand(fit, data))


def test_a_column_that_is_set_need_not_be_in_the_table(linear, data):
    cells = data[["x", "g"]]
    found = linear.average(cells, at={"treat": [0, 1]})
    pd.testing.assert_frame_equal(found, linear.average(at={"treat": [0, 1]}))
    assert list(cells) == ["x", "g"]


def test_a_cell_without_people_may_hold_an_unknown_level(linear, data):
    cells = pd.concat([data, data[:1].assign(g="other", N=0.0)])
    np.testing.assert_allclose(linear.average(cells, weights="N"), linear.average(weights="N"))


def test_other_kinds_of_table_give_the_same(linear, data):
    polars, dd = pytest.importorskip("polars"), pytest.importorskip("dask.dataframe")
    asked = {"by": "side", "weights": "N", "at": {"treat": [0, 1]}}
    cells = data.drop(columns="treat")
    for other in (polars.from_pandas(cells), dd.from_pandas(cells, 3), cells.to_dict("list")):
        np.testing.assert_allclose(linear.average(other, **asked), linear.average(**asked))


def test_a_saved_fit_says_which_columns_it_lacks(linear, data, tmp_path):
    linear.save(tmp_path / "fit.nc")
    loaded = br.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.average(by="treat"), linear.average(by="treat"))
    with pytest.raises(br.BayesRegError, match="by='side' is not among the columns.*whole table"):
        loaded.average(by="side")
    linear.save(tmp_path / "bare.nc", include_data=False)
    found = br.load(tmp_path / "bare.nc").effects("treat", data=data, by="side", weights="N")
    pd.testing.assert_frame_equal(found, linear.effects("treat", by="side", weights="N"))


@pytest.mark.parametrize("call", ["effects", "effect_draws", "average", "average_draws"])
@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"by": "sides"}, "column for by=, 'sides'. Did you mean 'side'"),
        ({}, {"by": ["side", "side"]}, "different ones"),
        ({}, {"by": 3}, "by must name a column"),
        ({"side": None}, {"by": "side"}, "Missing values in 'side'"),
        ({}, {"weights": "M"}, "column for weights=, 'M'"),
        ({}, {"weights": True}, "weights=True is not valid"),
        ({}, {"weights": [1, 2]}, "2 values for 150 rows"),
        ({}, {"weights": "side"}, "must hold numbers"),
        ({"N": lambda d: d.N.mask(d.index == 7, -2)}, {"weights": "N"}, "0 or more.*rows 7.*-2"),
        ({"N": np.inf}, {"weights": "N"}, "must be finite"),
        ({"N": 0}, {"weights": "N"}, "Every weight in data is zero"),
        (
            {"N": lambda d: d.N * (d.side == "east")},
            {"weights": "N", "by": "side"},
            "sum to zero where side is 'west'",
        ),
    ],
)
def test_bad_groups_and_weights_are_refused(linear, data, call, change, options, message):
    with pytest.raises(br.BayesRegError, match=message):
        getattr(linear, call)(data=data.assign(**change), **options)


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ({"z": 1}, "column for at=.*'z'"),
        ({"x": []}, "different values"),
        ({"x": [1, 1.0]}, "different values"),
        ({"x": [np.nan]}, "finite numbers"),
        ({"x": "two"}, "finite numbers"),
        ({"g": [None]}, "labels"),
        ({"g": "zz"}, "zz"),
        ("x", "must map columns"),
    ],
)
def test_bad_settings_are_refused(linear, at, message):
    with pytest.raises(br.BayesRegError, match=message):
        linear.average(at=at)


def test_a_ratio_without_meaning_says_so(data):
    centred = br.linear("y ~ treat", data.assign(y=data.y - data.y.mean())).fit("exact")
    with pytest.warns(br.EstimateWarning, match="may be zero"):
        centred.effects("treat", kind="ratio")
    with pytest.warns(br.EstimateWarning, match="ratios of averages of log"):
        br.linear("log(N) ~ treat", data).fit("exact").effects("treat", kind="ratio")
    bounded = br.linear("N ~ log(9 - x)", data).fit("exact")
    with pytest.raises(br.BayesRegError, match="compares x \\+ 1 with x.*values="):
        bounded.effects("x", kind="ratio", data={"x": [8.5]})
    with pytest.raises(br.BayesRegError, match="Unknown kind 'odds'"):
        centred.effects(kind="odds")


def test_many_rows_take_the_short_cut_to_the_same_answer():
    data = table("bernoulli", n=12_000)
    data["side"] = data.side.mask(data.index < 30, "north")
    fit, asked = br.logistic("y ~ x * treat", data).fit(), {"by": "side", "weights": "N"}
    assert fit._posterior.shortcuts
    plain = by_hand(fit, data)
    assert_same(fit.average_draws(**asked), plain, rtol=2e-5)
    raised = by_hand(fit, data.assign(x=data.x + 1))
    assert_same(fit.effect_draws("x", kind="ratio", **asked), raised / plain, rtol=4e-5)


class TestPoststratification:
    @pytest.fixture(scope="class")
    @classmethod
    def fit(cls):
        rng = np.random.default_rng(0)
        state, x = rng.integers(12, size=900), rng.normal(size=900)
        chance = special.expit(0.3 + 0.6 * x + rng.normal(0, 0.8, 12)[state])
        poll = {"y": rng.random(900) < chance, "x": x, "state": [f"S{k}" for k in state]}
        return br.logistic("y ~ x + (1 | state)", poll).fit()

    @pytest.fixture
    def census(self):
        cells = pd.MultiIndex.from_product([["S0", "S1", "far", "near"], np.linspace(-1, 1, 20)])
        cells = cells.to_frame(False, ["state", "x"])
        return cells.assign(N=np.arange(1.0, 81), region=np.repeat(["a", "b", "b", "c"], 20))

    def test_it_is_the_weighted_sum_of_the_cells(self, fit, census):
        found = fit.average_draws(census, by="region", weights="N")
        assert_same(found, by_hand(fit, census, "region"))
        new = fit.average(census, weights="N").attrs["new_levels"]
        assert new == {"state": ["far", "near"]}

    def test_an_unseen_group_has_one_effect_for_all_its_cells(self, fit, census):
        draws, w = fit.average_draws(census, by="state", weights="N"), fit.draws()
        cells = census[census.state == "near"]
        effect = w["sd(Intercept|state)"] * np.random.default_rng(5).normal(size=len(w))
        eta = (w.Intercept + effect).to_numpy()[:, None] + np.outer(w.x, cells.x)
        expected = np.average(special.expit(eta), axis=1, weights=cells.N)
        error = expected.std() / np.sqrt(len(w))
        assert abs(draws["near"].mean() - expected.mean()) < 4 * np.sqrt(2) * error
        assert abs(draws["near"].std() - expected.std()) < 4 * error
        assert draws["near"].std() > 2 * draws["S0"].std()
        assert draws["near"].corr(draws["far"]) < 0.3

    def test_a_misspelt_group_is_pointed_out(self, fit, census):
        with pytest.warns(br.DataWarning, match="'s0 ' of 'state' count as new.*'S0'"):
            fit.average(census.replace("S0", "s0 "))


class TestMarginalEffects:
    """The package at some of our draws must give those draws, and at the MLE our summary."""

    @pytest.fixture
    def package(self, monkeypatch):
        # It asks whether floats are among [0, 1], which Polars 2 refuses without a cast.
        series = pytest.importorskip("polars").Series
        monkeypatch.setattr(series, "is_in", lambda own, rest: series(np.isin(own, list(rest))))
        return pytest.importorskip("marginaleffects")

    @pytest.fixture(scope="class", params=["bernoulli", "poisson"])
    @classmethod
    def pair(cls, request):
        data, formula = table(request.param, n=2000), "y ~ x * treat + z"
        family = sm.families.Binomial() if request.param == "bernoulli" else sm.families.Poisson()
        data["side"] = 1 * (data.x + data.z > 2)
        fit = br.glm(formula, data, family=request.param).fit()
        return fit, lambda: smf.glm(formula, data, family=family).fit()

    @pytest.mark.parametrize(
        ("name", "kind", "change", "comparison"),
        [
            ("treat", "difference", "treat", "difference"),
            ("treat", "ratio", "treat", "ratio"),
            ("x", "difference", "x", "dydx"),
            ("x", "ratio", {"x": 1}, "ratio"),
            (None, None, None, None),
        ],
    )
    def test_it_agrees(self, package, pair, name, kind, change, comparison):
        fit, peer = pair

        def theirs(model):
            asked = {"by": "side", "wts": "N"}
            if name is None:
                return package.avg_predictions(model, **asked).sort("side")
            # Its change of 1 runs from x - 0.5 to x + 0.5.
            asked["newdata"] = model.model.data.frame.drop(columns="g").eval(
                f"x = x + {0.5 * (change == {'x': 1})}"
            )
            return package.avg_comparisons(model, change, comparison=comparison, **asked).sort(
                "side"
            )

        asked = {"by": "side", "weights": "N"}
        ours = fit.effect_draws(name, kind=kind, **asked) if name else fit.average_draws(**asked)
        classical, moved = theirs(peer()), peer()
        se = classical["std_error"].to_numpy()
        assert (np.abs(ours.mean() - classical["estimate"].to_numpy()) < 0.15 * se).all()
        np.testing.assert_allclose(ours.std(), se, rtol=0.07)
        moved._results.params = fit.draws().iloc[7][moved.params.index].to_numpy()
        np.testing.assert_allclose(ours.iloc[7], theirs(moved)["estimate"], rtol=1e-4)


@pytest.mark.filterwarnings("ignore::bayesreg.ApproximationWarning")
class TestRateRatios:
    def fit(self, family, formula="y ~ x + z", **options):
        model = br.glm(formula, table(family), **simulated.options(family), **options)
        return model.fit("laplace", draws=50)

    @pytest.mark.parametrize("family", simulated.EVERY_FAMILY)
    def test_they_are_given_just_where_they_are_ratios_of_means(self, family):
        fit = self.fit(family)
        means = fit.predict_draws({"x": [1, 2], "z": [0, 0]}, kind="mean")
        ratio = (means.isel(obs=1) / means.isel(obs=0)).to_numpy().reshape(200, -1)[:, 0]
        slope = fit.draws().filter(like="x").iloc[:, 0]
        if np.allclose(ratio, np.exp(slope)):
            found = fit.rate_ratios()
            assert list(found.index) == ["x", "z"]
            assert found.loc["x", "median"] == pytest.approx(np.exp(slope).median())
            assert set(found.attrs["mcse"]) == {"x", "z"}
        else:
            with pytest.raises(br.BayesRegError, match=r"effects\(kind='ratio'\)"):
                fit.rate_ratios()

    def test_a_truncated_mean_has_none(self):
        data = table("poisson").query("y > 0")
        fit = br.glm("y ~ x + z", data, family="poisson", truncated=(1, None)).fit("laplace")
        with pytest.raises(br.BayesRegError, match="truncated poisson"):
            fit.rate_ratios()

    def test_a_column_that_moves_the_zeros_too_is_left_out(self):
        fit = self.fit("zeroinflated_poisson", "y ~ x + z; zero ~ z")
        with pytest.warns(br.EstimateWarning, match="'z' also move the mean.*zero"):
            assert list(fit.rate_ratios().index) == ["x"]
        with pytest.raises(br.BayesRegError, match="'z' also move the mean"):
            self.fit("zeroinflated_poisson", "y ~ z; zero ~ z").rate_ratios()

    def test_a_formula_that_leaves_the_mean_alone_does_no_harm(self):
        fit = self.fit("negativebinomial", "y ~ x + z; alpha ~ z")
        assert list(fit.rate_ratios().index) == ["x", "z"]
