"""The MAP and the MLE against scikit-learn and statsmodels, and how typical a point is."""

import numpy as np
import pandas as pd
import pytest
import simulated
import statsmodels.api as sm
from scipy import stats
from sklearn import linear_model

import bayesreg as br

P = br.Prior
RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 6)) * [1, 3, 0.5, 1, 1, 2] + 2
ETA = (X - 2) @ [1, -0.3, 0, 0, 0.05, 0.4]
Y, LABELS = ETA + RNG.normal(size=80), (ETA + RNG.logistic(size=80) > 0).astype(int)


def coefficients(estimator):
    return np.append(estimator.intercept_, estimator.coef_)


def test_map_is_ridge():
    priors = {"Intercept": P("Flat"), "*": P("Normal", mu=0, sigma=0.2)}
    model = br.linear(X, Y, sigma=1.5, priors=priors)
    penalty = model.ridge_penalty()
    np.testing.assert_allclose(penalty, [np.nan] + [1 / (2 * 0.04)] * 6)
    ridge = linear_model.Ridge(alpha=2 * penalty["x0"] * 1.5**2).fit(X, Y)
    np.testing.assert_allclose(model.fit("exact").point_estimates()["map"], coefficients(ridge))


def test_map_is_penalised_logistic_regression():
    priors = {"Intercept": P("Flat"), "*": P("Normal", mu=0, sigma=0.2)}
    found = br.logistic(X, LABELS, priors=priors).fit("laplace").point_estimates()
    peer = linear_model.LogisticRegression(alpha=1 / 0.04, solver="newton-cholesky", tol=1e-12)
    np.testing.assert_allclose(found["map"], coefficients(peer.fit(X, LABELS)), rtol=1e-7)
    plain = sm.Logit(LABELS, sm.add_constant(X)).fit(disp=0)
    np.testing.assert_allclose(found["mle"], plain.params, rtol=1e-7)


@pytest.mark.filterwarnings("ignore:R-hat reaches")  # The MAP does not come from the chains.
def test_map_is_the_lasso_with_exact_zeros():
    priors = {"Intercept": P("Flat"), "*": P("Laplace", mu=0, b=0.08)}
    model = br.linear(X, Y, sigma=1.0, priors=priors)
    lasso = linear_model.Lasso(alpha=1 / (0.08 * 80), tol=1e-14).fit(X, Y)
    assert (lasso.coef_ == 0).sum() >= 2
    np.testing.assert_allclose(model.fit().point_estimates()["map"], coefficients(lasso), 1e-8)
    assert model.ridge_penalty().isna().all()
    with pytest.raises(br.BayesRegError, match="kink of the prior"):
        model.fit("laplace")


def test_mle_of_sigma_divides_by_n_and_the_map_has_no_jacobian():
    flat = {"Intercept": P("Flat"), "*": P("Flat"), "sigma": P("HalfFlat")}
    found = br.linear(X, Y, priors=flat).fit("exact").point_estimates()
    plain = sm.OLS(Y, sm.add_constant(X)).fit()
    np.testing.assert_allclose(found["mle"], [*plain.params, np.sqrt(plain.ssr / 80)])
    np.testing.assert_allclose(found["map"], found["mle"], rtol=1e-8)


def test_typicality_of_a_gaussian():
    table = br.linear(X, Y, sigma=1.0).fit("exact").typicality()
    assert table["gaussian"].iloc[0] == stats.chi2.median(7) / 2
    assert (np.abs(table["above_median"] - table["gaussian"]) < 4 * table["mcse"]).all()
    assert set(table["verdict"]) == {"as for a Gaussian"}


def test_the_mode_of_a_skewed_posterior_is_atypical():
    # The noise drowns the data, which leaves the log-normal prior.
    priors = {"*": P("LogNormal", mu=0, sigma=1.5)}
    fit = br.linear(X[:, :3], Y, sigma=1e9, intercept=False, priors=priors).fit()
    table, oracle = fit.typicality(), stats.lognorm(1.5)
    np.testing.assert_allclose(fit.point_estimates()["map"], np.exp(-2.25), rtol=1e-6)
    cloud = oracle.logpdf(oracle.rvs((400_000, 3), random_state=0)).sum(axis=1)
    expected = 3 * oracle.logpdf(np.exp(-2.25)) - np.median(cloud)
    assert abs(table.loc["map", "above_median"] - expected) < 4 * table.loc["map", "mcse"]
    assert table.loc["map", "verdict"].startswith("atypical")


@pytest.mark.filterwarnings("ignore:.* hit the maximum tree depth")  # The spike needs tiny steps.
# Chains cross between the modes slowly; the Monte Carlo errors below allow for that.
@pytest.mark.filterwarnings("ignore:R-hat reaches")
def test_the_mean_of_a_bimodal_posterior_is_unlikely():
    # A heavy-tailed prior at 0 against one observation at 4 gives two modes of similar mass.
    priors = {"Intercept": P("Cauchy", alpha=0, beta=0.012)}
    model = br.linear("y ~ 1", pd.DataFrame({"y": [4.0]}), sigma=1.0, priors=priors)

    def density(w):
        return stats.cauchy(0, 0.012).logpdf(w) + stats.norm(w).logpdf(4)

    grid = np.linspace(-6, 12, 36_001)
    _, mean, sd = simulated.grid_posterior(density, grid)
    with pytest.warns(br.ConvergenceWarning, match="more than one mode.*cover both"):
        fit = model.fit(draws=20_000, target_accept=0.995)
    simulated.assert_moments(fit, mean, sd)
    table = fit.typicality()
    assert table.loc["mean", "verdict"].startswith("unlikely")
    assert fit.point_estimates().loc["Intercept", "map"] == pytest.approx(
        grid[density(grid).argmax()], abs=5e-4
    )
    with pytest.warns(br.ApproximationWarning) as caught:
        model.fit("laplace")
    assert any("more than one mode" in str(warning.message) for warning in caught)


@pytest.mark.filterwarnings("ignore::bayesreg.ApproximationWarning")
def test_the_highest_of_several_modes_is_reported():
    y = np.array([181.0, 186, 211, 210])
    cauchy = br.Family("cauchy", dist="Cauchy", arguments=lambda mu: {"alpha": mu, "beta": 4})
    fit = br.glm("y ~ 1", pd.DataFrame({"y": y}), family=cauchy).fit("vi")
    grid = np.linspace(170, 220, 50_001)
    likelihood = stats.cauchy(grid[:, None], 4).logpdf(y).sum(axis=1)
    prior = stats.norm(y.mean(), 2.5 * y.std(ddof=1)).logpdf(grid)
    expected = grid[[likelihood.argmax(), (likelihood + prior).argmax()]]
    np.testing.assert_allclose(fit.point_estimates().iloc[0, :2], expected, atol=1e-3)
