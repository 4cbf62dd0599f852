"""Gaussian latent models against scikit-learn and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from sklearn import datasets
from sklearn.decomposition import PCA, FactorAnalysis

from bayesreg.base.errors import ConvergenceWarning, EstimateWarning
from bayesreg.latents import latent, training

SLOPES = np.array(
    [[1.0, 0.9, 0.8, 0.7, 0.9, 0.2, 0.5, -0.6], [0.5, -0.6, 0.4, -0.8, 0, 1, 0.7, 0.3]]
)
NOISE = np.array([0.4, 0.5, 0.6, 0.4, 0.7, 0.5, 0.6, 0.8])
UNITS = np.array([1, 30, 0.2, 5, 1, 12, 0.5, 3])


def measurements(n, seed, n_latent=2):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(n, n_latent))
    values = z @ SLOPES[:n_latent] + NOISE * rng.normal(size=(n, 8))
    return pd.DataFrame(values * UNITS + 1000, columns=list("abcdefgh"))


TRAIN, TEST = measurements(500, 0), measurements(100, 1)


def reference(noise, table, n_latent=2):
    if noise == "shared":
        return PCA(n_latent, svd_solver="full").fit(table)
    # Started from unit noise on raw columns, scikit-learn can stop far below the maximum.
    start = np.var(np.asarray(table), axis=0) / 2
    return FactorAnalysis(n_latent, svd_method="lapack", tol=1e-6, noise_variance_init=start).fit(
        table
    )


def parts(fit):
    summary = fit.summary()
    return summary["intercept"].to_numpy(), fit.loadings().to_numpy(), summary["sigma"].to_numpy()


def exact_posterior(fit, table):
    intercept, w, sigma = parts(fit)
    precision = np.eye(w.shape[1]) + w.T @ (w / sigma[:, None] ** 2)
    return np.linalg.solve(
        precision, w.T @ ((table.to_numpy() - intercept) / sigma**2).T
    ).T, precision


@pytest.fixture(scope="module", params=["shared", "per_column"])
def noise(request):
    return request.param


# The default start is the direct solution, so only the random one tests the optimiser.
@pytest.fixture(scope="module", params=["pca", "random"])
def fit(request, noise):
    return latent(TRAIN, noise=noise).fit(init=request.param)


def test_elbo_reaches_the_maximum_likelihood(fit, noise):
    best = reference(noise, TRAIN).score(TRAIN)
    # PCA divides by n - 1, which costs it about D / 4n^2; nothing can be further above.
    assert best - 0.05 < fit.elbo().mean < best + 1e-4
    assert fit.diagnostics().ok


def test_log_likelihood_is_the_multivariate_normal_in_user_units(fit):
    intercept, w, sigma = parts(fit)
    expected = stats.multivariate_normal(intercept, w @ w.T + np.diag(sigma**2)).logpdf(TEST)
    score = fit.test_log_likelihood(TEST)
    np.testing.assert_allclose(score.pointwise, expected, rtol=1e-9)
    assert (score.exact, score.mcse, score.slack) == (True, 0, 0)
    assert "exact" in score.method


def assert_elbo_plus_gap_is_log_likelihood(fit):
    mean, precision = exact_posterior(fit, TEST)
    q = fit.encode(TEST)
    error, variance = q[["z1", "z2"]].to_numpy() - mean, q[["z1_sd", "z2_sd"]].to_numpy() ** 2
    gap = 0.5 * (
        variance @ np.diag(precision)
        + np.einsum("ij,jk,ik->i", error, precision, error)
        - 2
        - np.linalg.slogdet(precision)[1]
        - np.log(variance).sum(axis=1)
    )
    np.testing.assert_allclose(
        fit.test_elbo(TEST).pointwise + gap, fit.test_log_likelihood(TEST).pointwise, rtol=1e-10
    )
    return gap


def test_elbo_plus_kl_to_the_posterior_is_log_p_row_by_row(fit):
    assert assert_elbo_plus_gap_is_log_likelihood(fit).mean() < 0.05


def test_the_identity_holds_for_an_untrained_encoder_which_warns():
    with pytest.warns((ConvergenceWarning, EstimateWarning)) as caught:
        fit = latent(TRAIN, noise="per_column").fit(init="random", max_steps=10)
    assert "max_steps=10" in str(caught.pop(ConvergenceWarning).message)
    assert not fit.diagnostics().ok
    assert "not converged after 10 steps" in repr(fit)
    assert assert_elbo_plus_gap_is_log_likelihood(fit).mean() > 0.01  # so the gap is really tested
    best = reference("per_column", TRAIN).score(TRAIN)
    assert fit.diagnostics().values["shortfall"] == pytest.approx(best - fit.elbo().mean, abs=1e-4)


def test_noise_is_shared_in_the_users_units_or_not_at_all(fit, noise):
    expected = np.sqrt(reference(noise, TRAIN).noise_variance_)
    sigma = fit.summary()["sigma"].to_numpy()
    # Within the sampling error of an sd from these rows.
    np.testing.assert_allclose(sigma, expected, rtol=1 / np.sqrt(2 * len(TRAIN)))
    assert (np.ptp(sigma) < 1e-9) == (noise == "shared")


def test_latents_are_standard_ordered_and_signed(fit):
    q = fit.encode()
    mean, sd = q[["z1", "z2"]].to_numpy(), q[["z1_sd", "z2_sd"]].to_numpy()
    np.testing.assert_allclose(mean.mean(axis=0), 0, atol=1e-9)
    np.testing.assert_allclose((mean**2 + sd**2).mean(axis=0), 1)
    dimensions = fit.dimensions()
    assert dimensions["kl"].is_monotonic_decreasing
    assert dimensions["kl"].sum() == pytest.approx(fit.elbo().kl / len(TRAIN))
    assert dimensions["used"].all()
    loadings = fit.loadings(standardized=True)
    assert (loadings.max() > -loadings.min()).all()
    np.testing.assert_allclose(loadings.mul(TRAIN.std(ddof=0), axis=0), fit.loadings())


def test_reconstruction_is_the_decoder_at_the_latent_mean(fit):
    intercept, w, _ = parts(fit)
    expected = intercept + fit.encode(TEST, sd=False).to_numpy() @ w.T
    np.testing.assert_allclose(fit.reconstruct(TEST), expected)


def test_samples_have_the_fitted_mean_and_covariance(fit):
    intercept, w, sigma = parts(fit)
    n = 40_000
    root = np.linalg.cholesky(w @ w.T + np.diag(sigma**2))
    white = np.linalg.solve(root, (fit.sample(n).to_numpy() - intercept).T)
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=4.5 / np.sqrt(n))
    np.testing.assert_allclose(np.cov(white), np.eye(8), atol=4.5 * np.sqrt(2 / n))


def test_unscaled_real_columns_converge_at_the_defaults(noise):
    wine = datasets.load_wine().data  # sds from 0.12 to 314
    best = reference(noise, wine).score(wine)
    assert latent(wine, noise=noise).fit().elbo().mean == pytest.approx(best, abs=0.05)


def test_factor_analysis_ignores_units():
    factors = np.array([1e9, 1e-9, 1, 1e200, 1e-200, 1, 1, 1e3])
    plain = latent(TRAIN, noise="per_column").fit()
    scaled = latent(TRAIN * factors, noise="per_column").fit()
    np.testing.assert_allclose(scaled.encode(TEST * factors), plain.encode(TEST), atol=1e-4)
    np.testing.assert_allclose(
        scaled.test_elbo(TEST * factors).pointwise + np.log(factors).sum(),
        plain.test_elbo(TEST).pointwise,
        atol=1e-3,
    )


def test_a_huge_and_a_constant_column_under_shared_noise():
    table = TRAIN.assign(a=TRAIN["a"] * 1e9, same=0.1)
    model = latent(table)
    assert "the widest ('a') dominate" in repr(model)
    eigen = np.linalg.svd(table - table.mean(), compute_uv=False) ** 2 / len(table)
    best = -0.5 * (
        9 * np.log(2 * np.pi * np.e) + np.log(eigen[:2]).sum() + 7 * np.log(eigen[2:].mean())
    )
    assert model.fit().elbo().mean == pytest.approx(best, abs=0.05)


def test_a_spare_dimension_is_called_unused(noise):
    table = (measurements(500, 2, n_latent=1) - 1000) / UNITS
    if noise == "shared":
        rng = np.random.default_rng(2)
        table = rng.normal(size=(500, 1)) @ SLOPES[:1] + 0.5 * rng.normal(size=(500, 8))
    with pytest.warns(EstimateWarning) as caught:
        fit = latent(table, noise=noise).fit()
    assert "1 of 2 latent dimensions unused: 'z2'" in str(caught[0].message)
    assert fit.dimensions()["used"].tolist() == [True, False]


def test_a_repeated_column_is_a_heywood_case():
    with pytest.warns(EstimateWarning, match="noise sd of 'a', 'copy' is heading for zero"):
        latent(TRAIN.assign(copy=TRAIN["a"]), noise="per_column").fit()


def test_too_few_columns_for_the_factors_warn():
    with pytest.warns(EstimateWarning, match="4 columns are too few to identify n_latent=2"):
        latent(TRAIN, columns=list("abcd"), noise="per_column").fit()


@pytest.mark.slow
def test_a_hidden_layer_learns_a_curve_and_its_bound_matches_quadrature():
    rng = np.random.default_rng(0)
    z = rng.normal(size=700)
    table = np.column_stack([100 * z, z**2, np.tanh(2 * z)]) + [20, 0.3, 0.2] * rng.normal(
        size=(700, 3)
    )
    train, test = table[:600], table[600:]
    fit = latent(train, n_latent=1, noise="per_column", hidden=(16,)).fit()
    score = fit.test_log_likelihood(test)
    gain = score.pointwise - stats.multivariate_normal(train.mean(0), np.cov(train.T)).logpdf(test)
    assert gain.mean() > 3 * gain.sem()

    grid = np.linspace(-6, 6, 1201)
    model = fit.to_pymc(test[:1])
    logp = model.compile_logp(mode="FAST_COMPILE")
    exact = np.log(integrate.trapezoid(np.exp([logp({"z": np.array([[g]])}) for g in grid]), grid))
    assert score.pointwise[0] == pytest.approx(exact, abs=0.02)
    assert not score.exact


@pytest.mark.slow
def test_nuts_on_the_generative_model_agrees_with_the_encoder():
    import arviz as az
    import pymc as pm

    fit = latent(TRAIN, noise="per_column").fit()
    trace = pm.sample(model=fit.to_pymc(TEST[:5]), chains=4, cores=1, random_seed=0, quiet=True)
    found = az.summary(trace, round_to="none")
    q = fit.encode(TEST[:5])
    assert (abs(found["mean"] - q[["z1", "z2"]].to_numpy().ravel()) < 4 * found["mcse_mean"]).all()
    assert (
        abs(found["sd"] - q[["z1_sd", "z2_sd"]].to_numpy().ravel()) < 4 * found["mcse_sd"]
    ).all()


def test_a_stall_below_the_direct_solution_warns(monkeypatch):
    monkeypatch.setattr(training, "_STEP_SIZES", (1e-9,))  # an optimiser that gets nowhere
    with pytest.warns((ConvergenceWarning, EstimateWarning)) as caught:
        fit = latent(TRAIN).fit(init="random")
    assert "stalled" in str(caught.pop(ConvergenceWarning).message)
    assert "not converged" in repr(fit)
