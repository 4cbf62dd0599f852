"""``summary(standardized=True)``, against a second fit to columns that are z-scores."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import simulated
import statsmodels.formula.api as smf

import bayesreg as br


def z_scores(data, *names):
    return data.assign(**{k: (data[k] - data[k].mean()) / data[k].std() for k in names})


def table(family="gaussian"):
    data = simulated.table(family, n=600)
    rng = np.random.default_rng(1)
    data = data.assign(x=40 + 7 * data.x, z=data.z / 50 + 0.1, site=np.arange(600) // 30)
    if family in ("gaussian", "studentt"):
        own = rng.normal(size=(2, 20))[:, data.site]
        data["y"] = 300 + 25 * (data.y + own[0] + own[1] * (data.x - 54) / 25)
    return data.assign(dose=rng.integers(0, 4, 600))


def assert_same_posterior(found, expected):
    assert list(found.index) == list(expected.index)
    error = np.hypot(found.mcse_mean, expected.mcse_mean)
    assert (abs(found["mean"] - expected["mean"]) < 4.5 * error).all()
    np.testing.assert_allclose(found.sd, expected.sd, rtol=0.12)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x * z + g * x + I(x**2)", "gaussian"),
        ("y ~ 0 + g + g:x", "gaussian"),
        ("y ~ x + mo(dose) + (x | site); sigma ~ z", "gaussian"),
        ("y ~ x + z", "studentt"),
        ("y ~ x * z + g", "bernoulli"),
        ("y ~ x + z + offset(o)", "negativebinomial"),
        ("y ~ x * z", "ordinal"),
        ("y ~ x * z", "categorical"),
    ],
)
def test_it_is_the_fit_to_z_scores(formula, family):
    data = table(family)
    scaled = z_scores(data, "x", "z", *["y"] * (family in ("gaussian", "studentt")))
    # Without an intercept the default priors depend on the origin of y, so they are made flat.
    priors = {"*": br.Prior("Flat")} if "0 +" in formula else None
    found, expected = (
        br.glm(formula, rows, family=family, priors=priors).fit() for rows in (data, scaled)
    )
    assert_same_posterior(found.summary(standardized=True), expected.summary())


def test_it_gives_the_classical_beta_weights():
    data = table()
    fit = br.linear("y ~ x + log(z + 1)", data).fit("exact")
    expected = fit.summary()["mean"][1:3] * [data.x.std(), np.log1p(data.z).std()] / data.y.std()
    found = fit.summary(standardized=True)
    np.testing.assert_allclose(found["mean"][1:3], expected)
    assert "and so is the response" in found.attrs["estimand"]
    theirs = smf.ols("y ~ x", z_scores(data, "x", "y")).fit().params["x"]
    simple = br.linear("y ~ x", data).fit("exact").summary(standardized=True).loc["x"]
    assert abs(simple["mean"] - theirs) < 4 * simple.mcse_mean


def factor_on(fit, name="x"):
    return fit.summary(standardized=True).sd[name] / fit.summary().sd[name]


def test_rows_count_by_their_weights_and_trials():
    data = table("binomial")
    fit = br.glm("y ~ x", data, family="binomial", trials="t", weights="w").fit("laplace")
    assert factor_on(fit) == pytest.approx(data.x.repeat(data.t * data.w).std())


def test_a_censored_response_keeps_its_units():
    data = table().assign(c=lambda d: d.y > 330, y=lambda d: d.y.clip(upper=330))
    fit = br.linear("y ~ x", data, censored="c").fit("laplace")
    assert factor_on(fit) == pytest.approx(data.x.std())
    assert "keeps its own scale" in fit.summary(standardized=True).attrs["estimand"]


def test_a_zero_that_is_part_of_the_model_is_kept():
    data = table()
    fit = br.linear("y ~ x:z", data).fit("exact")
    assert factor_on(fit, "x:z") == pytest.approx(data.x.std() * data.z.std() / data.y.std())
    assert "depends on the zero of x, z" in fit.summary(standardized=True).attrs["estimand"]


def test_independent_slopes_add_to_the_sd_at_the_mean():
    data = table().assign(x=lambda d: d.x - 45)
    fit = br.linear("y ~ x + (1 | site) + (0 + x | site)", data).fit()
    draws = fit.draws()
    at_mean = np.hypot(draws["sd(Intercept|site)"], data.x.mean() * draws["sd(x|site)"])
    found = fit.summary(standardized=True)["mean"]["sd(Intercept|site)"]
    assert found == pytest.approx(at_mean.mean() / data.y.std())
    assert "correlated at their means" in fit.summary(standardized=True).attrs["estimand"]


@pytest.mark.parametrize("term", ["I(-2 * x)", "I(x ** 2)", "I(x ** 2 * z)"])
def test_an_expression_alone_is_scaled_by_its_own_sd(term):
    data = table()
    fit = br.linear(f"y ~ {term}", data).fit("exact")
    ratio = fit.summary(standardized=True)["mean"][term] / fit.summary()["mean"][term]
    assert ratio == pytest.approx(data.eval(term[1:]).std() / data.y.std())


def test_the_estimand_says_what_became_of_the_response_and_of_booleans():
    data = table().assign(on=lambda d: d.dose > 1)
    said = br.linear("y ~ 0 + x + on", data).fit("exact").summary(standardized=True).attrs
    assert "the zero of y, x, on" in said["estimand"]
    assert "booleans, counts as numeric" in said["estimand"]
    fit = br.linear("y ~ x; sigma ~ 0 + x", data).fit("laplace")
    assert factor_on(fit) == pytest.approx(data.x.std())
    assert "keeps its own scale" in fit.summary(standardized=True).attrs["estimand"]


def test_a_dask_table_uses_all_its_rows():
    data = table()
    fit = br.linear("y ~ x * z", dd.from_pandas(data, npartitions=3)).fit("exact")
    assert factor_on(fit, "x:z") == pytest.approx(data.x.std() * data.z.std() / data.y.std())
    fit = br.linear("y ~ x:z", dd.from_pandas(data, npartitions=3)).fit("exact")
    with pytest.raises(br.BayesRegError, match="no term of its own"):
        fit.summary(standardized=True)


def test_scales_with_no_standardised_form_are_left_out():
    fit = br.linear("y ~ s(x) + z", table()).fit()
    assert list(fit.summary(standardized=True).index) == ["Intercept", "z", "sigma"]


def test_it_survives_saving_and_needs_the_rows(tmp_path):
    fit = br.linear("y ~ x * z", table()).fit("exact")
    fit.save(tmp_path / "fit.nc")
    found = br.load(tmp_path / "fit.nc").summary(standardized=True)
    pd.testing.assert_frame_equal(found, fit.summary(standardized=True))
    fit.save(tmp_path / "fit.nc", include_data=False)
    with pytest.raises(br.BayesRegError, match="not saved with this fit"):
        br.load(tmp_path / "fit.nc").summary(standardized=True)


def test_a_column_named_like_a_term_keeps_its_own_sd():
    data = table().assign(**{"log(x)": lambda d: d.z})
    fit = br.linear("y ~ log(x) + `log(x)`", data).fit("exact")
    assert factor_on(fit, "log(x)") == pytest.approx(np.log(data.x).std() / data.y.std())
    assert factor_on(fit, "`log(x)`") == pytest.approx(data.z.std() / data.y.std())
