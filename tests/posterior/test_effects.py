"""Effects, odds ratios and probabilities against algebra and statsmodels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import simulated
import statsmodels.formula.api as smf
from scipy import special, stats

import bayesreg as br


@pytest.fixture(scope="module")
def data():
    found = simulated.table(n=200)
    return found.assign(p=np.exp(2 * found.z + found.w), b=found.t > 4, k=found.w * 1.5)


def exact(formula, data, **options):
    return br.linear(formula, data, **options).fit("exact", draws=250)


def assert_draws(row, draws, rtol=1e-5):
    expected = [np.mean(draws), np.std(draws, ddof=1), *np.quantile(draws, [0.05, 0.95])]
    np.testing.assert_allclose(
        row[["mean", "sd", "lower", "upper"]], expected, rtol=rtol, atol=1e-9
    )


def test_a_slope_goes_through_transforms_and_interactions(data):
    fit = exact("y ~ x * z + I(x**2) + log(p):x + scale(o)", data)
    w, found = fit.draws(), fit.effects()
    assert list(found.columns) == ["mean", "sd", "lower", "upper"]
    crossed = w.filter(like="log(p)").squeeze()
    slope = w["x"] + w["x:z"] * data.z.mean() + 2 * w["I(x ** 2)"] * data.x.mean()
    assert_draws(found.loc["x"], slope + crossed * np.log(data.p).mean())
    assert_draws(found.loc["p"], crossed * (data.x / data.p).mean())
    assert_draws(found.loc["o"], w["scale(o)"] / data.o.std())


def test_a_spline_is_differentiated_up_to_its_ends():
    x = np.linspace(1, 3, 60)
    fit = br.linear("y ~ bs(x, df=5)", {"x": x, "y": x**3}, sigma=1e-5).fit("exact")
    assert fit.effects("x").loc["x", "mean"] == pytest.approx(np.mean(3 * x**2), rel=1e-4)


def test_a_slope_survives_a_large_origin_and_tiny_units(data):
    for x in (data.x + 1e9, data.x * 1e-9):
        fit = exact("y ~ x", data.assign(x=x))
        np.testing.assert_allclose(fit.effect_draws("x")["x"], fit.draws()["x"])


def test_levels_are_contrasted_with_the_baseline(data):
    fit = exact("y ~ C(g, Treatment('c')) * x + C(k) + b", data)
    w, found = fit.draws(), fit.effects()
    assert list(found.index[:5]) == [f"g: {level} - c" for level in "abdef"]
    main, crossed = w.filter(like="[T.e]").T.to_numpy()
    assert_draws(found.loc["g: e - c"], main + crossed * data.x.mean())
    assert_draws(found.loc["k: 4.5 - 1.5"], w["C(k)[T.4.5]"])
    assert_draws(found.loc["b"], w["b"])
    reverse = fit.effects("g", values=["e", "c"])
    assert reverse.loc["g: c - e", "mean"] == pytest.approx(-found.loc["g: e - c", "mean"])


def test_a_comparison_of_labels_has_contrasts(data):
    fit = exact("y ~ I(g == 'b')", data)
    found = fit.effects("g")
    assert_draws(found.loc["g: b - a"], fit.draws().iloc[:, 1])
    assert found.loc["g: c - a", "sd"] == 0


@pytest.mark.parametrize("term", ["I(t > 4)", "floor(t / 5)", "C(t > 4)", "step(t)"])
def test_a_step_is_contrasted_across_the_quartiles(data, term):
    fit = exact(f"y ~ {term}", data, functions={"step": lambda t: 1.0 * (t > 4)})
    low, high = np.quantile(data.t, [0.25, 0.75], method="inverted_cdf")
    assert_draws(fit.effects("t").loc[f"t: {high} - {low}"], fit.draws().iloc[:, 1])


@pytest.mark.parametrize(
    ("term", "own"),
    [
        ("own(x)", lambda x: x + 3.0 * (x > 2.2)),
        ("own(x)", lambda x: np.exp(x) + 0.5 * (x > 2.2)),
        ("own(x)", lambda x: x + np.round(20 * x)),
        ("own(x, z)", lambda x, z: x + (x > z)),
        ("I(x + abs(x - 2.2) / (x - 2.2))", None),
        ("z + offset(own(x))", lambda x: x + (x > 2.2)),
    ],
)
def test_a_jump_between_the_rows_is_not_lost(data, term, own):
    fit = exact(f"y ~ {term}", data, functions={"own": own} if own else None)
    low, high = np.quantile(data.x, [0.25, 0.75], method="inverted_cdf")
    ends = [fit.predict_draws(data.assign(x=x), kind="mean").mean("obs") for x in (low, high)]
    assert_draws(fit.effects("x").loc[f"x: {high:.6g} - {low:.6g}"], np.ravel(ends[1] - ends[0]))


@pytest.mark.parametrize(
    ("own", "slope"),
    [
        (lambda x: np.maximum(x - 2, 0), lambda x: 1.0 * (x > 2)),
        (lambda x: np.tanh(30 * x), lambda x: 30 / np.cosh(30 * x) ** 2),
        (lambda x: np.cbrt(x - 1), lambda x: np.abs(x - 1) ** (-2 / 3) / 3),
    ],
)
def test_a_kink_or_a_steep_bend_is_no_jump(data, own, slope):
    fit = exact("y ~ own(x)", data, functions={"own": own})
    assert_draws(fit.effects("x").loc["x"], fit.draws()["own(x)"] * slope(data.x).mean(), 1e-4)


@pytest.mark.parametrize("size", [1, 1e4, 1e9])
@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("log1p(v)", lambda v: 1 / (1 + v)),
        ("log(v + 0.01)", lambda v: 1 / (v + 0.01)),
        ("sqrt(v + 1)", lambda v: 0.5 / np.sqrt(v + 1)),
        ("arctan(v)", lambda v: 1 / (1 + v**2)),
    ],
)
def test_a_slope_at_zeros_among_large_values(data, term, slope, size):
    data = data.assign(v=size * np.exp(data.z) * (data.t > 3))
    fit = exact(f"y ~ {term}", data)
    assert_draws(fit.effects("v").loc["v"], fit.draws()[term] * slope(data.v).mean(), 1e-4)


def test_an_infinite_slope_is_not_reported(data):
    fit = exact("y ~ sqrt(t)", data.assign(t=data.t - 1))
    assert fit.effects("t").index[0].startswith("t: ")
    assert_draws(fit.effects("t", values=[1, 9]).loc["t: 9 - 1"], 2 * fit.draws()["sqrt(t)"])


def test_another_columns_step_leaves_a_slope_alone(data):
    fit = exact("y ~ I(x * (t > 4))", data)
    assert_draws(fit.effects("x").loc["x"], fit.draws().iloc[:, 1] * (data.t > 4).mean())


def test_logistic_effects_by_algebra(logistic_fit, anes):
    w = logistic_fit.draws()
    p = special.expit(anes.assign(Intercept=1)[w.columns].to_numpy(float) @ w.to_numpy().T)
    assert_draws(logistic_fit.effects("educ").loc["educ"], (p * (1 - p)).mean(axis=0) * w["educ"])


@pytest.mark.parametrize(
    ("family", "link", "peer"),
    [
        ("bernoulli", "logit", "logit"),
        ("bernoulli", "probit", "probit"),
        ("poisson", None, "poisson"),
    ],
)
def test_effects_match_statsmodels(family, link, peer):
    data = simulated.table(family, link, n=3000).assign(b=lambda d: 1.0 * (d.z > 0))
    found = br.glm("y ~ x + b", data, family=family, link=link).fit("laplace").effects()
    theirs = getattr(smf, peer)("y ~ x + b", data).fit(disp=0).get_margeff(dummy=True)
    # Monte Carlo error is 0.016 sd, and the posterior is O(n^-1/2) = 0.02 sd from the MLE's normal.
    assert (np.abs(found["mean"] - theirs.margeff) < 0.12 * theirs.margeff_se).all()
    np.testing.assert_allclose(found["sd"], theirs.margeff_se, rtol=0.05)


@pytest.mark.parametrize(("family", "link"), simulated.EVERY_LINK)
@pytest.mark.filterwarnings("ignore:.* for 'alpha'")  # Beside extra zeros, it mixes slowly.
def test_effects_are_averaged_differences_of_predictions(family, link):
    data = simulated.table(family, link, n=400)
    model = br.glm("y ~ x + z + offset(o)", data, weights="w", **simulated.options(family, link))
    fit = model.fit()

    def average(**changes):
        draws = fit.predict_draws(data.assign(**changes), kind="mean").values
        draws = draws[..., 1] if model.levels else draws
        trials = model._spec.training.trials
        return np.average(draws.reshape(-1, len(data)), axis=1, weights=data.w * trials)

    def effect(label, *column, **options):
        found = fit.effects(*column, **options).loc[label]
        return found.iloc[1] if model.levels else found

    slope = (average(x=data.x + 1e-4) - average(x=data.x - 1e-4)) / 2e-4
    assert_draws(effect("x", "x"), slope)
    change = effect("z: 2 - (-1)", "z", values=[-1, 2])
    assert_draws(change, average(z=2.0) - average(z=-1.0))
    assert_draws(effect("o", "o"), (average(o=data.o + 1e-6) - average()) / 1e-6, 1e-4)
    assert list(fit.effects().index.unique(0)) == ["x", "z"]


def test_varying_slopes_are_averaged_over_the_rows_or_the_population(data):
    rng = np.random.default_rng(0)
    g, (intercepts, slopes) = rng.integers(20, size=200), rng.normal(size=(2, 20))
    data = data.assign(g=g, x=data.z, y=data.y + intercepts[g] + slopes[g] * data.z)
    fit = br.linear("y ~ x + (1 + x | g)", data).fit()
    w, shares = fit.draws(), data.g.value_counts(normalize=True)
    slope = w["x"] + sum(share * w[f"x|g[{level}]"] for level, share in shares.items())
    assert_draws(fit.effects("x", groups=True).loc["x"], slope)
    assert_draws(fit.effects("x", values=[0, 1], data=data).iloc[0], slope)
    assert_draws(fit.effects("x").loc["x"], w["x"])
    with pytest.raises(br.BayesRegError, match="only labels groups"):
        fit.effects("g")
    assert list(fit.sensitivity().index) == fit.model.parameters[:6]


def test_weights_count_as_repeated_rows(data):
    fit = exact("y ~ x * z + I(t > 4)", data, weights="w")
    repeated = data.loc[data.index.repeat(data.w)].drop(columns=["w", "y"])
    pd.testing.assert_frame_equal(fit.effects(), fit.effects(data=repeated))
    pd.testing.assert_frame_equal(fit.effects(), fit.effects(data=data))


def test_other_rows_arrays_and_fits_without_rows(data, tmp_path):
    fit = exact("y ~ I(x**2) + g", data)
    fit.save(tmp_path / "fit.nc", include_data=False)
    bare = br.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bare.effects(data=data), fit.effects())
    for each in (fit, bare):
        found = each.effects("x", data={"x": 3.0, "g": "a"})
        assert_draws(found.loc["x"], 6 * fit.draws()["I(x ** 2)"])
    x = data[["x", "z"]].to_numpy()
    arrays = exact(x, data.y.to_numpy())
    assert_draws(arrays.effects("x1", data=x[:5]).loc["x1"], arrays.draws()["x1"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("flipper", {}, "Unknown predictor column 'flipper'.*'flipper_length_mm'"),
        ("species[T.Gentoo]", {}, "Expected one of: 'flipper_length_mm', 'species'"),
        ("species", {"values": ["Adelie", "Gento"]}, "Did you mean 'Gentoo'"),
        ("species", {"values": ["Adelie"]}, "two or more"),
        ("flipper_length_mm", {"values": [1, np.nan]}, "finite"),
        (None, {"values": [1, 2]}, "one column"),
        ("species", {"prob": 90}, "between 0 and 1"),
    ],
)
def test_bad_effects_are_refused(linear_fit, name, options, message):
    with pytest.raises(br.BayesRegError, match=message):
        linear_fit.effects(name, **options)


def test_odds_ratios(logistic_fit, linear_fit):
    found = logistic_fit.odds_ratios()
    assert list(found.index) == ["age", "educ", "selfLR"]
    assert_draws(found.loc["selfLR"], np.exp(logistic_fit.draws()["selfLR"]))
    with pytest.raises(br.BayesRegError, match="identity link. Use effects"):
        linear_fit.odds_ratios()


@pytest.mark.parametrize(
    ("terms", "ratios"),
    [
        ("0 + f", None),
        ("0 + f:h", None),
        ("0 + yes + no", None),
        ("0 + f + x", ["x"]),
        ("0 + f + h", ["h[T.v]"]),
        ("0 + f + f:x", ["f[p]:x", "f[q]:x"]),
        ("0 + yes + no + x", ["x"]),
        ("0 + x + one", ["x"]),
        ("0 + cr(z, df=3) + x", ["x"]),
        ("0 + x + yes", ["x", "yes"]),
        ("1", []),
    ],
)
def test_odds_are_not_given_as_ratios(terms, ratios):
    data = simulated.table("bernoulli", n=600).assign(
        f=lambda d: np.where(d.t > 4, "p", "q"),
        h=lambda d: np.where(d.w > 1, "u", "v"),
        yes=lambda d: d.t > 4,
        no=lambda d: d.t <= 4,
        one=1.0,
    )
    fit = br.logistic(f"y ~ {terms}", data, weights="w").fit("laplace", draws=50)
    if ratios is None:
        with pytest.raises(br.BayesRegError, match="are odds, not ratios"):
            fit.odds_ratios()
    else:
        assert list(fit.odds_ratios().index) == ratios


def test_probability_matches_the_closed_form(data):
    flat = {"Intercept": br.Prior("Flat"), "*": br.Prior("Flat")}
    fit = br.linear("y ~ x + z", data, sigma=0.8, priors=flat).fit("exact")
    ols, weights = smf.ols("y ~ x + z", data).fit(), np.array([0, 1, 0.5])
    truth = stats.norm(
        ols.params @ weights, 0.8 * np.sqrt(weights @ ols.normalized_cov_params @ weights)
    )
    low, high = truth.ppf([0.2, 0.9])
    for bounds, p in [
        ({"above": low}, 0.8),
        ({"below": low}, 0.2),
        ({"above": low, "below": high}, 0.7),
    ]:
        found = fit.probability("x + z / 2", **bounds)
        assert found == pytest.approx(p, abs=4 * found.mcse)
        assert found.mcse == pytest.approx(np.sqrt(p * (1 - p) / 4000), rel=0.2)
    assert pickle.loads(pickle.dumps(found)).mcse == found.mcse
    assert fit.probability("x") == 1
    assert fit.probability("x").mcse > 0


def test_contrasts_are_read_whatever_the_names(data):
    table = data.assign(**{"x - z": data.o, "e3": data.t, "g": data.g.replace("b", "b+1>0")})
    fit = exact("y ~ x * z + `x - z` + e3 + g + log(p + 1)", table)
    w = fit.draws()
    cases = {
        "x - z": w["x - z"],
        "x-z": w["x"] - w["z"],
        "`x` - `z`": w["x"] - w["z"],
        "x:z-.1*z": w["x:z"] - 0.1 * w["z"],
        "1e3*e3 - 2e-1": 1000 * w["e3"] - 0.2,
        "-(g[T.b+1>0] + g[T.c]) / 2 + log(p + 1) * 3": (
            3 * w["log(p + 1)"] - (w["g[T.b+1>0]"] + w["g[T.c]"]) / 2
        ),
    }
    for text, values in cases.items():
        assert fit.probability(text, above=values.quantile(0.3)) == pytest.approx(0.7), text
    assert fit.probability({"g[T.c]": 1, "g[T.d]": -1}) == (w["g[T.c]"] > w["g[T.d]"]).mean()


@pytest.mark.parametrize(
    ("contrast", "options", "message"),
    [
        ("age - edu", {}, "Unknown parameter 'edu'. Did you mean 'educ'"),
        ("age:educ", {}, "Unknown parameter 'age:educ'"),
        ("open('ran', 'w')", {}, "Unknown parameter"),
        ("age * educ", {}, "not a linear contrast"),
        ("age ** 2", {}, "not a linear contrast"),
        ("1 / age", {}, "not a linear contrast"),
        ("age educ", {}, "not a linear contrast"),
        ("-" * 3000 + "age", {}, "not a linear contrast"),
        ("", {}, "not a linear contrast"),
        ("age / 0", {}, "finite weights"),
        ("age - age", {}, "not all zero"),
        ("age > 0", {}, "above= or below="),
        ({"age": "1"}, {}, "cannot be read"),
        ({"ages": 1}, {}, "Did you mean 'age'"),
        ("age", {"above": 1, "below": 0}, "swap"),
        ("age", {"above": np.nan}, "must be a number"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_contrasts_are_refused(logistic_fit, contrast, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(br.BayesRegError, match=message):
        logistic_fit.probability(contrast, **options)
    assert not list(tmp_path.iterdir())
