"""Laplace and VI: the ELBO, the evidence, their errors, and the checks that they carry."""

import numpy as np
import pandas as pd
import pytest
import simulated
from scipy import special, stats

import bayesreg as br

P = br.Prior
UNIT = {"Intercept": P("Normal", mu=0, sigma=1), "*": P("Normal", mu=0, sigma=1)}


def correlated(n, width, rho, seed=0):
    rng = np.random.default_rng(seed)
    cov = rho ** np.abs(np.subtract.outer(*[np.arange(width)] * 2))
    x = rng.multivariate_normal(np.ones(width), cov, n)
    return x, (x - 1) @ rng.normal(0, 0.3, width), rng


def gaussian_kl(mean, cov, other_mean, other_cov):
    ratio, apart = np.linalg.solve(other_cov, cov), mean - other_mean
    distance = apart @ np.linalg.solve(other_cov, apart)
    return (np.trace(ratio) + distance - len(mean) - np.linalg.slogdet(ratio)[1]) / 2


@pytest.mark.filterwarnings("ignore::bayesreg.ApproximationWarning")
def test_elbo_of_a_conjugate_model():
    x, eta, rng = correlated(60, 4, 0.7)
    y, design = eta + rng.normal(size=60), np.column_stack([np.ones(60), x])
    model = br.linear(x, y, sigma=1.0, priors=UNIT)
    evidence = stats.multivariate_normal(cov=design @ design.T + np.eye(60)).logpdf(y)
    cov = np.linalg.inv(design.T @ design + np.eye(5))
    mean = cov @ design.T @ y
    full = model.fit("vi").elbo()
    assert full.value == pytest.approx(evidence, abs=1e-4)
    assert full.gap == pytest.approx(0, abs=1e-4)
    assert full.history[-1] == pytest.approx(evidence, abs=1e-6)
    # Each term averages 4,000 draws of a log-likelihood with an sd below sqrt(5 / 2).
    kl = gaussian_kl(mean, cov, np.zeros(5), np.eye(5))
    assert full.kl_to_prior == pytest.approx(kl, abs=4 * np.sqrt(2.5 / 4000))
    expected = stats.norm(design @ mean).logpdf(y).sum() - np.trace(design @ cov @ design.T) / 2
    assert full.expected_log_likelihood == pytest.approx(expected, abs=4 * np.sqrt(2.5 / 4000))

    # The best mean-field q has the conditional variances, with the intercept at the means.
    to_means = np.eye(5)
    to_means[0, 1:] = x.mean(axis=0)
    moved = to_means @ cov @ to_means.T
    short = gaussian_kl(mean, np.diag(1 / np.diag(np.linalg.inv(moved))), mean, moved)
    fit = model.fit("vi", approximation="meanfield")
    field = fit.elbo()
    assert field.history[-1] == pytest.approx(evidence - short, abs=1e-6)
    assert abs(field.gap - short) < 4 * field.mcse < short / 4
    independent = np.corrcoef((fit.draws().to_numpy() @ to_means.T).T)
    np.testing.assert_allclose(independent, np.eye(5), atol=4 / np.sqrt(4000))


def test_full_rank_with_unknown_noise_on_unscaled_columns(penguins):
    model = br.linear("body_mass_g ~ flipper_length_mm * bill_length_mm + year", penguins)
    fit, exact = model.fit("vi"), model.fit("exact")
    elbo = fit.elbo()
    assert -4 * elbo.mcse < exact.log_evidence().value - elbo.value < 0.05
    assert (np.diff(elbo.history) >= 0).all()
    assert fit.summary()["r_hat"].isna().all()
    # The exact fit's first term is the mean log-likelihood, whose sd is near sqrt(parameters / 2).
    scores = exact.to_arviz(log_likelihood=True)["log_likelihood"]["y"].sum("obs")
    error = 4 * np.sqrt(3 / 4000)
    assert exact.elbo().expected_log_likelihood == pytest.approx(float(scores.mean()), abs=error)
    assert exact.elbo().kl_to_prior == pytest.approx(elbo.kl_to_prior, abs=0.05 + 2 * error)


@pytest.mark.filterwarnings("ignore::bayesreg.ApproximationWarning")
@pytest.mark.parametrize(
    "options",
    [{"method": "laplace"}, {"method": "vi"}, {"method": "vi", "approximation": "meanfield"}],
)
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gamma"])
def test_the_elbo_is_a_lower_bound(family, options):
    model = br.glm("y ~ x * z", simulated.table(family, n=40), family=family)
    elbo, evidence = model.fit(**options).elbo(), model.fit().log_evidence()
    assert elbo.value < evidence.value + 3 * np.hypot(elbo.mcse, evidence.mcse)
    assert elbo.value > evidence.value - 2


@pytest.fixture(scope="module")
def separated():
    x = np.linspace(-1, 1, 12)
    model = br.logistic("y ~ x", pd.DataFrame({"x": x, "y": x > 0}))

    def joint(a, b):
        rows = special.log_expit(np.sign(x) * (a[..., None] + b[..., None] * x)).sum(axis=-1)
        return rows + stats.norm(0, 2.5).logpdf(a) + stats.norm(0, 2.5 / x.std(ddof=1)).logpdf(b)

    return model, simulated.grid_posterior(joint, np.linspace(-9, 9, 181), np.linspace(-5, 30, 351))


@pytest.mark.filterwarnings("ignore:The MLE does not exist")
@pytest.mark.parametrize("seed", range(10))
def test_a_biased_laplace_fit_warns_whatever_the_seed(separated, seed):
    model, (_, means, sds) = separated
    with pytest.warns(br.ApproximationWarning, match="NUTS"):
        fit = model.fit("laplace", seed=seed)
    assert (means[1] - fit.draws()["x"].mean()) / sds[1] > 0.25
    assert not fit.diagnostics().ok


@pytest.mark.filterwarnings("ignore:The MLE does not exist")
def test_resampling_removes_the_bias(separated):
    model, (_, means, sds) = separated
    found = model.fit("laplace", resample=True).summary()
    assert (np.abs(found["mean"] - means) < 0.1 * sds).all()


def test_a_poor_proposal_is_replaced():
    x, eta, rng = correlated(400, 25, 0.9)
    model = br.logistic(x, (eta + rng.logistic(size=400) > 0).astype(int))
    with pytest.warns(br.ApproximationWarning):
        fit = model.fit("vi", approximation="meanfield")
    assert fit.diagnostics().pareto_k > 0.7
    found, expected = fit.log_evidence(), model.fit("vi").log_evidence()
    assert "new NUTS run" in found.method
    assert abs(found.value - expected.value) < 4 * np.hypot(found.mcse, expected.mcse) < 0.3


@pytest.mark.filterwarnings("ignore:Pareto k is above")
def test_loo_corrects_for_the_approximation():
    x, eta, rng = correlated(50, 3, 0.5)
    model = br.logistic(x, (3 * eta + rng.logistic(size=50) > 0).astype(int))
    with pytest.warns(br.ApproximationWarning, match="biased"):
        fit = model.fit("laplace", draws=5000)
    import arviz as az

    expected = model.fit(draws=5000).loo().elpd
    uncorrected = az.loo(fit.to_arviz(log_likelihood=True)).elpd
    assert abs(fit.loo().elpd - expected) < abs(uncorrected - expected) / 2


@pytest.mark.parametrize("method", ["nuts", "laplace", "vi"])
def test_monte_carlo_errors_are_honest(method):
    data = simulated.table("bernoulli", n=260)
    model, found = br.logistic("y ~ x + z", data[:200]), []
    for seed in range(20):
        fit = model.fit(method, seed=seed)
        score, slope = fit.test_log_likelihood(data[200:]), fit.summary().loc["x"]
        estimates = [fit.log_evidence()] + ([] if method == "nuts" else [fit.elbo()])
        pairs = [(score.total, score.mcse), (slope["mean"], slope["mcse_mean"])]
        found.append(pairs + [(estimate.value, estimate.mcse) for estimate in estimates])
    values, errors = np.array(found).T
    ratios = values.std(axis=1, ddof=1) / np.sqrt((errors**2).mean(axis=1))
    assert ((ratios > 0.5) & (ratios < 2)).all(), ratios


def test_an_unconverged_elbo_warns():
    model = br.logistic("y ~ x * z", simulated.table("bernoulli", n=30))
    with pytest.warns(br.ApproximationWarning) as caught:
        model.fit("vi", approximation="meanfield", max_iterations=1)
    assert any("did not converge" in str(warning.message) for warning in caught)


def test_refusals(logistic_fit):
    data = simulated.table()
    fit = br.linear("y ~ x", data, priors={"x": P("Flat")}).fit("exact")
    for call in (fit.log_evidence, fit.elbo):
        with pytest.raises(br.BayesRegError, match="improper prior"):
            call()
    with pytest.raises(br.BayesRegError, match="method='vi'"):
        logistic_fit.elbo()
    with pytest.raises(br.BayesRegError, match="not Gaussian.*'nuts', 'laplace' or 'vi'"):
        logistic_fit.model.fit("exact")
    with pytest.raises(br.BayesRegError, match="prior of 'x' is neither"):
        br.linear("y ~ x", data, priors={"x": P("Laplace", mu=0, b=1)}).fit("exact")
    with pytest.raises(br.BayesRegError, match="no useful joint mode"):
        br.linear("y ~ x + (1 | g)", data).fit("laplace")
    with pytest.raises(br.BayesRegError, match="option for method='laplace'"):
        logistic_fit.model.fit("laplace", tune=10)


@pytest.mark.parametrize("family", ["bernoulli", "negativebinomial"])
def test_a_large_table_is_scored_in_batches_with_the_same_weights(family, monkeypatch):
    data = simulated.table(family, n=9000)
    model = br.glm("y ~ x + z + offset(o)", data, family=family)
    plain = model.fit("laplace", draws=50, check_draws=200)
    monkeypatch.setattr("bayesreg.accelerate.kernels.batches._BATCHED", 0)
    batched = model.fit("laplace", draws=50, check_draws=200)
    ratios = [fit.idata["sample_stats"]["log_ratio"] for fit in (plain, batched)]
    np.testing.assert_allclose(*ratios, rtol=1e-11)
