"""Default priors give way to the data, or a `PriorWarning` says that they do not."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

import bayesreg as br
from bayesreg.diagnostics import default_priors

FLAT = {"*": br.Prior("Flat")}


def agree(fit, reference, names=("Intercept", "x")):
    found, size = fit.summary().loc[list(names)], len(names)
    mean, se = np.asarray(reference.params)[:size], np.asarray(reference.bse)[:size]
    assert (np.abs(found["mean"] - mean) < 0.3 * se).all()
    assert (found["sd"] / se).between(0.85, 1.2).all()


@pytest.fixture(scope="module")
def years():
    rng, year = np.random.default_rng(0), np.repeat(np.arange(2000, 2021), 5)
    g, noise = np.tile(np.arange(5), 21), rng.normal(0, 0.5, 105)
    bent, fanned = 0.1 * (year - 2010) ** 2 + noise, 0.3 * (year - 2010) * (g - 2) + noise
    # Worked out beforehand, so that the default priors cannot know it for a power.
    return pd.DataFrame({"year": year, "square": year**2, "g": g, "bent": bent, "fanned": fanned})


@pytest.mark.parametrize(("shape", "n"), [(0.3, 200), (100, 100), (10_000, 30)])
def test_the_gamma_shape_follows_the_data(shape, n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    y = rng.gamma(shape, np.exp(1 + 0.3 * x) / shape)
    fit = br.glm("y ~ x", pd.DataFrame({"x": x, "y": y}), family="gamma").fit()
    family = sm.families.Gamma(sm.families.links.Log())
    agree(fit, reference := sm.GLM(y, sm.add_constant(x), family).fit())
    alpha = np.log(fit.draws()["alpha"])
    likeliest = stats.gamma.fit(y / reference.mu, floc=0)[0]
    assert abs(alpha.mean() - np.log(likeliest)) < 0.6 * alpha.std()


def test_the_negative_binomial_shape_follows_the_data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y = rng.poisson(rng.gamma(500, np.exp(9 + 0.3 * x) / 500))
    fit = br.glm("y ~ x", pd.DataFrame({"x": x, "y": y}), family="negativebinomial").fit()
    agree(fit, sm.NegativeBinomial(y, sm.add_constant(x)).fit([9, 0.3, 0.002], disp=0))


@pytest.mark.parametrize("method", ["nuts", "exact", "laplace", "vi"])
def test_powers_that_were_worked_out_beforehand_are_named_with_a_remedy(years, method):
    options = {"resample": True} if method == "laplace" else {}
    with pytest.warns(br.PriorWarning, match=r"'year', 'square'.*in the formula") as caught:
        fit = br.linear("bent ~ year + square", years).fit(method, **options)
    assert fit.diagnostics().problems == (str(caught[0].message),)


def test_both_remedies_find_the_curve_in_silence(years):
    lowest = pd.DataFrame({"year": [2010], "square": [2010**2]})
    for formula, priors in (("bent ~ year + I(year**2)", None), ("bent ~ year + square", FLAT)):
        fit = br.linear(formula, years, priors=priors).fit("exact")
        assert fit.predict(lowest)["mean"].iloc[0] == pytest.approx(0, abs=0.25)


def test_the_warning_is_saved_with_the_fit(years, tmp_path):
    with pytest.warns(br.PriorWarning):
        fit = br.linear("bent ~ year + square", years).fit("exact")
    fit.save(tmp_path / "fit.nc")
    assert br.load(tmp_path / "fit.nc").diagnostics().problems == fit.diagnostics().problems


def test_a_warned_fit_keeps_its_evidence_without_its_rows(tmp_path):
    with pytest.warns(br.PriorWarning):
        fit = br.logistic("y ~ x", with_stray("bernoulli", 55, 1)).fit()
    fit.save(tmp_path / "fit.nc", include_data=False)
    assert br.load(tmp_path / "fit.nc").log_evidence().value == fit.log_evidence().value


def test_a_product_with_an_uncentred_predictor_is_found_in_silence(years):
    found = br.linear("fanned ~ year * C(g)", years).fit("exact").summary()
    assert found.loc["year:C(g)[T.4]", "mean"] == pytest.approx(1.2, abs=0.1)


def test_a_chosen_prior_is_never_warned_of(years):
    defaults = br.linear("bent ~ year + square", years)._spec.scales
    same = br.Prior("Normal", mu=0, sigma=2.5 * defaults.spread / np.array(defaults.spreads[1:]))
    for priors in ({"*": same}, {"*": br.Prior("Normal", mu=0, sigma=1e-6)}):
        fit = br.linear("bent ~ year + square", years, priors=priors).fit("exact")
        assert fit.diagnostics().ok


def test_a_collinear_pair_does_not_hide_another_fault(years):
    data = years.assign(twice=2.0 * years.g)
    with pytest.warns(br.DataWarning, match="collinear"):
        quiet, loud = (
            br.linear(f"bent ~ g + twice + {term}", data) for term in ("year", "year + square")
        )
    assert quiet.fit("exact").diagnostics().ok
    with pytest.warns(br.PriorWarning, match=r"for 'year', 'square':"):
        loud.fit("exact")


@pytest.mark.parametrize("gap", [0.03, 0.06, 0.15, 1.0])
def test_the_measured_influence_is_the_gap_to_least_squares(gap):
    rng = np.random.default_rng(0)
    a, apart = rng.normal(size=(2, 60))
    data = pd.DataFrame({"a": a, "b": a + gap * apart, "y": 0.3 * apart + rng.normal(size=60)})
    with warnings.catch_warnings(action="ignore", category=br.PriorWarning):
        fit = br.linear("y ~ a + b", data, sigma=1).fit("exact", draws=50_000)
    moved, narrowed = default_priors.influence(fit._posterior)
    reference, found = sm.OLS(data.y, sm.add_constant(data[["a", "b"]])).fit(), fit.summary()
    se = np.sqrt(np.diag(reference.normalized_cov_params))
    np.testing.assert_allclose(narrowed, found["sd"] / se, rtol=0.03)
    truth = np.abs(found["mean"].to_numpy() - reference.params.to_numpy()) / se
    np.testing.assert_allclose(moved, truth, rtol=0.05, atol=0.02)


def with_stray(family, x_value, y_value):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = {
        "bernoulli": 1.0 * (rng.random(200) < special.expit(1.7 * x)),
        "poisson": 1.0 * rng.poisson(np.exp(1 + x)),
        "studentt": 1 + 2 * x + rng.normal(size=200),
    }[family]
    data = pd.DataFrame({"x": x, "y": y})
    data.loc[123] = x_value, y_value
    return data


@pytest.mark.parametrize("size", [999, 1e8, 1e15])
@pytest.mark.parametrize(("family", "sign", "y"), [("bernoulli", 1, 1), ("poisson", -1, 0)])
def test_a_stray_value_that_agrees_with_the_trend_changes_nothing(family, sign, y, size):
    data = with_stray(family, sign * size, y)
    rest, law = data.drop(123), sm.families.Binomial if y else sm.families.Poisson
    reference = sm.GLM(rest.y, sm.add_constant(rest.x), law()).fit()
    fit = br.glm("y ~ x", data, family=family).fit()
    agree(fit, reference)
    np.testing.assert_allclose(fit.point_estimates()["mle"], reference.params, rtol=1e-5)


def test_a_robust_fit_lets_a_stray_value_go():
    fit = br.glm("y ~ x", with_stray("studentt", 1e8, 0), family="studentt").fit()
    assert fit.summary().loc["x", "mean"] == pytest.approx(2, abs=0.25)


def test_a_stray_value_is_left_out_of_the_scales_on_dask_too():
    import dask.dataframe as dd

    data = with_stray("bernoulli", 1e8, 1)
    means = [
        br.logistic("y ~ x", table).fit("laplace").summary()["mean"]
        for table in (data, dd.from_pandas(data, npartitions=3))
    ]
    np.testing.assert_allclose(*means, atol=0.01)


def test_a_stray_value_against_the_trend_is_named():
    with pytest.warns(br.ApproximationWarning) as caught:
        br.logistic("y ~ x", with_stray("bernoulli", -1e8, 1)).fit("laplace")
    assert "row 123" in str(caught[-1].message)


def test_a_far_row_that_narrows_the_prior_is_named():
    data = with_stray("bernoulli", 55, 1)
    with pytest.warns(br.PriorWarning, match="row 123"):
        br.logistic("y ~ x", data).fit()


def test_an_offset_does_not_set_the_intercept_against_its_prior():
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=150), rng.normal(1000, 30, 150)
    data = pd.DataFrame({"x": x, "o": offset, "y": 1000 + rng.normal(size=150), "far": -15.0})
    design = sm.add_constant(x)
    agree(br.linear("y ~ x + offset(o)", data).fit("exact"), sm.OLS(data.y - offset, design).fit())
    data["y"] = 1 * (rng.random(150) < special.expit(x))
    reference = sm.GLM(data.y, design, sm.families.Binomial(), offset=data.far).fit()
    agree(br.logistic("y ~ x + offset(far)", data).fit(), reference)


def said(model):
    with warnings.catch_warnings(action="ignore", category=br.PriorWarning):
        return " ".join(model.fit().diagnostics().problems)


def test_a_group_sd_that_is_held_down_is_named():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(6), 10)
    data = pd.DataFrame({"g": g, "y": rng.gamma(20, np.exp(6.0 * g))})
    assert "holding 'sd(Intercept|g)' down" in said(br.glm("y ~ (1 | g)", data, family="gamma"))


def test_a_varying_slope_far_from_zero_is_found_in_silence(years):
    fit = br.linear("fanned ~ year + (year | g)", years).fit()
    assert fit.draws()["sd(year|g)"].median() == pytest.approx(0.3 * np.sqrt(2.5), rel=0.25)


def test_a_default_that_your_own_prior_leaves_at_zero_is_named(years):
    own = {"sd(Intercept|g)": br.Prior("HalfNormal", sigma=1000)}
    spec = br.linear("fanned ~ year + (year | g)", years, priors=own)._spec
    (text,) = map(str, default_priors._varying_slopes(spec))
    assert "'cor(g)'" in text
    assert "center(year)" in text


def test_the_priors_of_all_levels_are_divided_out_together():
    # Each level's prior also pulls on the baseline, and so on the other levels' coefficients.
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": list("abcde") * 6, "x": rng.normal(size=30)})
    table["x"] += 1.5 * (table.y != "a")
    model = br.glm("y ~ x", table, family="categorical")
    wide = br.glm("y ~ x", table, family="categorical", priors={"*": br.Prior("Normal", sigma=1e3)})
    with warnings.catch_warnings(action="ignore", category=br.PriorWarning):
        fit = model.fit(seed=0)
    ours, free = (each.summary().loc["b~x"] for each in (fit, wide.fit(seed=0)))
    moved, _ = default_priors.influence(fit._posterior, list(model._spec.recipe.designs))
    assert moved[1] == pytest.approx(abs(ours["mean"] - free["mean"]) / free["sd"], abs=0.15)
