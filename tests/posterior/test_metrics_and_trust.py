"""R2, held-out metrics, sensitivity, LOO-PIT and influence against independent answers."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import simulated
import statsmodels.formula.api as smf
from arviz_stats.base import array_stats
from scipy import stats
from sklearn import metrics

import bayesreg as br
from bayesreg.base.results import Diagnostics

FLAT = {"Intercept": br.Prior("Flat"), "*": br.Prior("Flat")}


def repeats(data):
    return data.loc[data.index.repeat(data.w)].drop(columns="w")


def means(fit, rows=None):
    draws = fit.predict_draws(rows, kind="mean")
    return draws.values.reshape(-1, draws.sizes["obs"])


def assert_draws(found, draws):
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.05, 0.95])]
    np.testing.assert_allclose(found[["mean", "sd", "lower", "upper"]], expected)


def test_r2_matches_arviz(linear_fit, logistic_fit):
    sigma = linear_fit.draws()["sigma"].to_numpy()
    assert_draws(linear_fit.r2(), array_stats.bayesian_r2(means(linear_fit), sigma))
    assert_draws(logistic_fit.r2(), array_stats.bayesian_r2(means(logistic_fit), None))


def test_r2_without_a_variance_uses_the_residuals():
    data = simulated.table("studentt")
    fit = br.glm("y ~ x + z", data, family="studentt").fit()
    assert_draws(fit.r2(), array_stats.residual_r2(data.y.to_numpy(), means(fit)))


def test_gaussian_metrics_match_the_closed_forms():
    train, test = simulated.table(n=30), simulated.table(n=300, seed=1)
    fit = br.linear("y ~ x + z", train, sigma=0.8, priors=FLAT).fit("exact")
    ols, x = smf.ols("y ~ x + z", train).fit(), np.column_stack([np.ones(300), test.x, test.z])
    mean, sd = x @ ols.params, 0.8 * np.sqrt(1 + (x @ ols.normalized_cov_params.values * x).sum(1))
    z = (test.y.values - mean) / sd
    crps = sd * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi))
    found = fit.metrics(test, prob=0.8)
    assert list(found.index) == ["rmse", "mae", "crps", "coverage"]
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(test.y, mean))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(test.y, mean))
    assert found["coverage"] == pytest.approx(np.mean(np.abs(z) < stats.norm.ppf(0.9)))
    # The draws' error in the predictive mean, 0.25 / sqrt(4000), bounds that of the CRPS.
    assert found["crps"] == pytest.approx(crps.mean(), abs=0.004)
    assert found.attrs["se"]["crps"] == pytest.approx(stats.sem(crps), rel=0.02)


def test_count_crps_matches_the_sum_over_counts():
    train, test = simulated.table("poisson"), simulated.table("poisson", n=30, seed=1)
    fit, counts = br.glm("y ~ x + z", train, family="poisson").fit(), np.arange(40)
    cdf = stats.poisson.cdf(counts, means(fit, test)[::4, :, None]).mean(axis=0)
    crps = ((cdf - (counts >= test.y.values[:, None])) ** 2).sum(axis=1)
    # Each row's error is about sd(y) / sqrt(4000) = 0.02, and 30 rows partly cancel.
    assert fit.metrics(test)["crps"] == pytest.approx(crps.mean(), abs=0.02)


def test_binary_metrics_match_scikit_learn(logistic_fit, anes):
    test = anes.iloc[::2]  # Many rows are equal, so the AUC has ties.
    p, found = logistic_fit.predict(test)["mean"].round(12), logistic_fit.metrics(test)
    y = test.vote == test.vote.max() if test.vote.dtype.kind in "if" else test.vote.cat.codes
    assert found.to_dict() == pytest.approx(
        {
            "log_loss": metrics.log_loss(y, p),
            "brier": metrics.brier_score_loss(y, p),
            "auc": metrics.roc_auc_score(y, p),
            "accuracy": metrics.accuracy_score(y, p > 0.5),
        }
    )
    wins = (np.sign(p[y == 1].values[:, None] - p[y == 0].values) + 1) / 2
    delong = np.hypot(stats.sem(wins.mean(axis=0)), stats.sem(wins.mean(axis=1)))
    assert found.attrs["se"]["auc"] == pytest.approx(delong)
    with pytest.warns(br.EstimateWarning, match="both outcomes"):
        assert np.isnan(logistic_fit.metrics(test[y == 1])["auc"])


def test_a_binomial_is_measured_trial_by_trial():
    train, test = simulated.table("binomial"), simulated.table("binomial", seed=1)
    fit = br.logistic("y ~ x + z", train, trials="t").fit()
    p, found = np.tile(fit.predict(test)["mean"], 2), fit.metrics(test)
    y, weights = np.repeat([1, 0], 150), np.concatenate([test.y, test.t - test.y])
    assert found["log_loss"] == pytest.approx(metrics.log_loss(y, p, sample_weight=weights))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, p, sample_weight=weights))
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(test.y, p[:150] * test.t))


@pytest.mark.parametrize("family", simulated.EVERY_FAMILY)
@pytest.mark.filterwarnings("ignore:.* for 'alpha'")  # Beside extra zeros, it mixes slowly.
def test_every_family_with_weights_and_offsets(family):
    train, test = simulated.table(family), simulated.table(family, n=60, seed=1)
    test.loc[0, "w"] = 0
    model = br.glm("y ~ x + z + offset(o)", train, weights="w", **simulated.options(family))
    fit = model.fit()
    found, written_out = fit.metrics(test), fit.metrics(repeats(test))
    pd.testing.assert_series_equal(found, written_out)
    assert found.attrs["se"] == pytest.approx(written_out.attrs["se"])
    if not model.levels:
        pd.testing.assert_series_equal(fit.r2(data=train), fit.r2(data=repeats(train)))
        assert 0 < fit.r2()["lower"] < fit.r2()["upper"] < 1
    if "coverage" in found:
        ends = fit.predict(test, kind="response")
        inside = test.y.between(ends["lower"], ends["upper"])
        assert found["coverage"] == pytest.approx(np.average(inside, weights=test.w))
    assert stats.kstest(fit.loo_pit(), "uniform").pvalue > 0.001
    theirs = az.psense_summary(fit.to_arviz(log_likelihood=True, log_prior=True), round_to=8)
    columns = ["prior", "likelihood"]
    np.testing.assert_allclose(fit.sensitivity()[columns], theirs[columns], atol=1e-6)


def test_r2_of_a_users_family_is_about_the_mean_of_y():
    data = simulated.table().assign(y=lambda d: np.exp(d.y))
    family = br.Family(
        "lognormal", dist="LogNormal", priors={"sigma": br.Prior("Exponential", lam=1)}
    )
    fit = br.glm("y ~ x", data, family=family).fit("laplace", draws=100, resample=True)
    a, b, sigma = fit.draws().to_numpy().T[..., None]
    mean = np.exp(a + b * data.x.to_numpy() + sigma**2 / 2)
    assert_draws(fit.r2(), array_stats.residual_r2(data.y.to_numpy(), mean))
    assert fit.metrics(data)["coverage"] == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / 150))


def test_a_binomial_r2_is_of_the_proportions():
    data = simulated.table("binomial").assign(t=lambda d: d.t * (d.index > 0))
    data.loc[0, "y"] = 0
    fit, rows = br.logistic("y ~ x + z", data, trials="t").fit("laplace"), data[1:]
    p, trials = means(fit, rows), rows.t.to_numpy()
    spread = p.var(axis=1, ddof=1)
    assert_draws(fit.r2(), spread / (spread + (p * (1 - p) / trials).mean(axis=1)))
    squares = ((rows.y.to_numpy() / trials - p) ** 2).mean(axis=1)
    assert fit.r2(data=data)["mean"] == pytest.approx((spread / (spread + squares)).mean())
    assert br.logistic("y ~ 1", data, trials="t").fit("laplace").r2()["upper"] < 1e-20


@pytest.mark.parametrize("change", [lambda y: y, lambda y: -y, lambda y: y + 2000])
def test_held_out_r2_uses_the_held_out_errors(linear_fit, penguins, change):
    test = penguins[::3].assign(body_mass_g=lambda d: change(d.body_mass_g))
    mean = means(linear_fit, test)
    spread, squares = mean.var(axis=1, ddof=1), (test.body_mass_g.to_numpy() - mean) ** 2
    draws = spread / (spread + squares.mean(axis=1))
    found = linear_fit.r2(data=test)
    assert found["mean"] == pytest.approx(draws.mean())
    # Its variance is that of the draws, plus that of a bootstrap of the rows.
    at = np.random.default_rng(0).integers(len(test), size=(4000, len(test)))
    spread, squares = mean.mean(axis=0)[at].var(axis=1, ddof=1), squares.mean(axis=0)[at]
    resampled = spread / (spread + squares.mean(axis=1))
    assert found["sd"] == pytest.approx(np.hypot(draws.std(), resampled.std()), rel=0.05)
    assert found.attrs["estimand"].endswith(f"independent units: {len(test)} rows.")


def test_held_out_r2_rests_on_the_groups_of_its_rows():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(40), 10)
    x = rng.normal(size=40)[g]
    data = pd.DataFrame({"g": g, "x": x, "y": x + rng.normal(size=40)[g]})
    data["y"] += 0.1 * rng.normal(size=400)
    fit = br.linear("y ~ x + (1 | g)", data[:300]).fit()
    test = data[300:]
    # Ten near copies of each row say no more than one does.
    with pytest.warns(br.EstimateWarning, match="only 10 (levels of g|rows)"):
        every, single = fit.r2(data=test), fit.r2(data=test[::10])
    assert every["sd"] == pytest.approx(single["sd"], rel=0.2)
    assert every.attrs["estimand"].endswith("10 levels of g.")
    assert "in the very rows given" in fit.r2(data=test[:10].assign(x=x[::40])).attrs["estimand"]


def test_held_out_r2_of_a_large_fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60_000)
    data = pd.DataFrame({"x": x, "y": x + rng.normal(size=len(x))})
    fit = br.linear("y ~ x", data).fit(draws=250)
    assert fit._posterior.shortcuts
    test = data[:10_000].assign(y=lambda d: d.y + 1)
    mean = means(fit, test)
    spread, squares = mean.var(axis=1, ddof=1), (test.y.to_numpy() - mean) ** 2
    expected = spread / (spread + squares.mean(axis=1))
    assert fit.r2(data=test)["mean"] == pytest.approx(expected.mean())


def test_held_out_r2_does_not_count_clusters_without_weight():
    data = simulated.table().assign(psu=np.arange(150) // 10)
    fit = br.linear("y ~ x", data, survey_weights="w", clusters="psu").fit()
    found = fit.r2(data=data.assign(w=data.w * (data.psu == 0)))
    pd.testing.assert_series_equal(found, fit.r2(data=data[:10]))
    assert "in the very rows given" in found.attrs["estimand"]


def test_metrics_need_rows_with_a_response(linear_fit, penguins, tmp_path):
    linear_fit.save(tmp_path / "fit.nc", include_data=False)
    bare = br.load(tmp_path / "fit.nc")
    pd.testing.assert_series_equal(bare.metrics(penguins), linear_fit.metrics(penguins))
    pd.testing.assert_series_equal(bare.r2(data=penguins), linear_fit.r2(data=penguins))
    with pytest.raises(br.BayesRegError, match="test is None"):
        bare.metrics(None)
    with pytest.raises(br.BayesRegError, match="response column"):
        bare.metrics(penguins.drop(columns="body_mass_g"))
    with pytest.raises(br.BayesRegError, match="at least 2 rows"):
        bare.r2(data=penguins[:1])


@pytest.mark.parametrize(
    ("prior", "diagnosis"),
    [
        (br.Prior("Normal", mu=0, sigma=10), "ok"),
        (br.Prior("Flat"), "ok"),
        (br.Prior("Normal", mu=1, sigma=0.05), "prior-data conflict"),
        (br.Prior("Normal", mu=0.3, sigma=0.002), "strong prior, weak likelihood"),
    ],
)
def test_sensitivity_names_the_trouble(prior, diagnosis):
    model = br.linear("y ~ x + z", simulated.table(), sigma=0.8, priors=FLAT | {"x": prior})
    assert model.fit("exact").sensitivity().loc["x", "diagnosis"] == diagnosis


@pytest.fixture(scope="module")
def labelled():
    return simulated.table(n=60).set_axis(pd.date_range("2020-01-01", periods=60))


def test_loo_pit_is_the_normal_cdf_of_the_deleted_residual(labelled):
    found = br.linear("y ~ x", labelled, sigma=0.8, priors=FLAT).fit("exact").loo_pit()
    ols = smf.ols("y ~ x", labelled).fit()
    truth = stats.norm.cdf(ols.resid / 0.8 / np.sqrt(1 - ols.get_influence().hat_matrix_diag))
    assert found.index.equals(labelled.index)
    assert (np.abs(found - truth) < 5 * np.sqrt(truth * (1 - truth) / 2000)).all()


def test_loo_pit_shows_overdispersion():
    data = simulated.table("negativebinomial", n=400).assign(y=lambda d: 3 * d.y)
    found = br.glm("y ~ x + z", data, family="poisson").fit("laplace", draws=500).loo_pit()
    assert stats.kstest(found, "uniform").pvalue < 1e-4


def test_influence_matches_deletion_diagnostics(labelled):
    fit = br.linear("y ~ x", labelled, sigma=0.8, priors=FLAT).fit("exact", draws=5000)
    found, ols = fit.influence(n=None).loc[labelled.index], smf.ols("y ~ x", labelled).fit()
    deleted = ols.get_influence()
    shifts = deleted.dfbeta / (0.8 * np.sqrt(np.diag(ols.normalized_cov_params)))
    chosen = shifts[np.arange(60), (found["parameter"] == "x").astype(int)]
    np.testing.assert_allclose(found["shift"], chosen, atol=0.04)
    np.testing.assert_allclose(found["expected"], labelled.y - deleted.resid_press, atol=0.01)
    assert fit.influence(n=1).index[0] == labelled.index[deleted.cooks_distance[0].argmax()]


def test_a_planted_row_comes_first_and_is_marked(labelled):
    data = labelled.copy()
    data.loc["2020-01-20", ["x", "y"]] = 25.0, -6.0
    fit = br.linear("y ~ x", data).fit("exact")
    found = fit.influence()
    assert len(found) == 10
    assert found.index[0] == pd.Timestamp("2020-01-20")
    assert list(found["reliable"]) == [False] + [True] * 9
    with pytest.warns(br.ApproximationWarning, match="1 of 60 rows"):
        fit.loo_pit()


@pytest.mark.parametrize(
    ("k", "problems", "harmless"),
    [(0.75, (), True), (0.75, ("It fails.",), False), (0.2, (), False)],
)
def test_a_high_pareto_k_that_passes_says_why(k, problems, harmless):
    assert ("harmless" in repr(Diagnostics(problems, k, {"pareto_k": k}))) == harmless


def test_the_r2_of_a_few_rows_warns(linear_fit, penguins):
    with pytest.warns(br.EstimateWarning, match="too narrow.*only 12 rows"):
        linear_fit.r2(data=penguins[::28])
