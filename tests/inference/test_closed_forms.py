"""Linear and logistic posteriors against closed forms and quadrature."""

import numpy as np
import pandas as pd
import pytest
import simulated
from scipy import integrate, special, stats

import bayesreg as br
from bayesreg.posterior.scores.evidence import _USELESS, bridge

P = br.Prior
MEAN = np.array([0.5, -0.2, 0.1])
COV = np.array([[2.0, 0.3, 0], [0.3, 1.0, -0.2], [0, -0.2, 0.5]])
JOINT = {("Intercept", "x", "z"): P("MvNormal", mu=MEAN, cov=COV)}
DATA = simulated.table(n=60)
TRAIN, TEST = DATA[:40], DATA[40:]


def matrix(data):
    return np.column_stack([np.ones(len(data)), data.x, data.z])


def update(sigma):
    """The textbook posterior of w ~ N(MEAN, COV) under known noise."""
    x, precision = matrix(TRAIN), np.linalg.inv(COV)
    cov = np.linalg.inv(precision + x.T @ x / sigma**2)
    return cov @ (precision @ MEAN + x.T @ TRAIN.y / sigma**2), cov


def spread(x, cov):
    return np.einsum("ij,jk,ik->i", x, cov, x)


def log_evidence(sigma):
    x = matrix(TRAIN)
    return stats.multivariate_normal(x @ MEAN, x @ COV @ x.T + sigma**2 * np.eye(40)).logpdf(
        TRAIN.y
    )


@pytest.fixture(scope="module")
def known():
    return br.linear("y ~ x + z", TRAIN, sigma=0.8, priors=JOINT)


@pytest.mark.parametrize("method", ["nuts", "exact", "laplace", "vi"])
def test_known_noise(known, method):
    fit, (mean, cov), x = known.fit(method), update(0.8), matrix(TEST)
    simulated.assert_moments(fit, mean, np.sqrt(np.diag(cov)))
    np.testing.assert_allclose(fit.point_estimates()["map"], mean, rtol=1e-9)
    ess = fit.summary()[["ess_bulk", "ess_tail"]].min(axis=None)
    for kind, noise in (("mean", 0), ("response", 0.8)):
        found = fit.predict(TEST, kind=kind)
        oracle = stats.norm(x @ mean, np.sqrt(spread(x, cov) + noise**2))
        error = 1e-8 if method == "exact" else oracle.std() / np.sqrt(ess)
        assert (np.abs(found["mean"] - oracle.mean()) < 4 * error).all()
        # The error of a 5% quantile is 2.1 times that of the mean.
        assert (np.abs(found["lower"] - oracle.ppf(0.05)) < 4 * 2.1 * error).all()
        assert (np.abs(found["upper"] - oracle.ppf(0.95)) < 4 * 2.1 * error).all()
    score = fit.test_log_likelihood(TEST)
    assert abs(score.total - oracle.logpdf(TEST.y).sum()) < 4 * score.mcse + 1e-9
    plugged = fit.test_log_likelihood(TEST, using="map")
    np.testing.assert_allclose(plugged.pointwise, stats.norm(x @ mean, 0.8).logpdf(TEST.y))
    assert fit.log_evidence().value == pytest.approx(log_evidence(0.8), abs=1e-9)


def test_known_noise_under_the_prior(known):
    x = matrix(TEST)
    oracle = stats.norm(x @ MEAN, np.sqrt(spread(x, COV) + 0.64))
    score = known.test_log_likelihood(TEST)
    np.testing.assert_allclose(score.pointwise, oracle.logpdf(TEST.y))
    assert score.mcse == 0
    tree = known.prior_predictive(TEST, draws=4000)
    y = tree["prior_predictive"]["y"].values[0]
    assert stats.kstest(oracle.cdf(y)[:, 0], "uniform").pvalue > 0.001
    np.testing.assert_allclose(np.cov(tree["prior"]["coef"].values[0].T), COV, atol=4 * 2 * 0.023)


@pytest.mark.parametrize("method", ["exact", "nuts"])
def test_normal_inverse_gamma(method):
    prior = br.NormalInverseGamma(mean=MEAN, cov=COV, shape=3, rate=2)
    model, x, new = br.linear("y ~ x + z", TRAIN, priors=prior), matrix(TRAIN), matrix(TEST)
    fit, (mean, cov), marginal = model.fit(method), update(1.0), np.eye(40) + x @ COV @ x.T
    residual = TRAIN.y - x @ MEAN
    shape, rate = 3 + 20, 2 + residual @ np.linalg.solve(marginal, residual) / 2
    sigma = np.sqrt(rate) * special.poch(shape, -0.5)
    variances = np.append(np.diag(cov), 1) * rate / (shape - 1) - [0, 0, 0, sigma**2]
    simulated.assert_moments(fit, np.append(mean, sigma), np.sqrt(variances))
    oracle = stats.t(2 * shape, new @ mean, np.sqrt(rate / shape * (1 + spread(new, cov))))
    score = fit.test_log_likelihood(TEST)
    assert abs(score.total - oracle.logpdf(TEST.y).sum()) < 4 * score.mcse + 1e-9
    if method == "exact":
        np.testing.assert_allclose(fit.predict(TEST, kind="response").upper, oracle.ppf(0.95))
    evidence = stats.multivariate_t(x @ MEAN, 2 / 3 * marginal, df=6).logpdf(TRAIN.y)
    assert fit.log_evidence().value == pytest.approx(evidence, abs=1e-9)
    before = stats.t(6, new @ MEAN, np.sqrt(2 / 3 * (1 + spread(new, COV))))
    np.testing.assert_allclose(model.test_log_likelihood(TEST).pointwise, before.logpdf(TEST.y))


def test_any_prior_on_sigma_by_quadrature():
    prior = stats.halfcauchy(scale=2.5)
    model = br.linear("y ~ x + z", TRAIN, priors=JOINT | {"sigma": P("HalfCauchy", beta=2.5)})
    fit, x = model.fit("exact"), matrix(TEST)

    def weighted(sigma):
        mean, cov = update(sigma)
        predictive = stats.norm(x @ mean, np.sqrt(spread(x, cov) + sigma**2)).pdf(TEST.y)
        terms = [1, *mean, sigma, *(mean**2 + np.diag(cov)), sigma**2, *predictive]
        return np.array(terms) * np.exp(log_evidence(sigma) + 55) * prior.pdf(sigma)

    total = integrate.quad_vec(weighted, 0.2, 4, epsrel=1e-10)[0]
    means, squares, predictive = np.split(total[1:] / total[0], [4, 8])
    simulated.assert_moments(fit, means, np.sqrt(squares - means**2))
    assert fit.log_evidence().value == pytest.approx(np.log(total[0]) - 55, abs=1e-7)
    np.testing.assert_allclose(fit.test_log_likelihood(TEST).pointwise, np.log(predictive), 1e-7)
    np.testing.assert_allclose(fit.predict(TEST)["mean"], x @ means[:3], rtol=1e-7)

    def before(sigma):
        sd = np.sqrt(spread(x, COV) + sigma**2)
        return stats.norm(x @ MEAN, sd).pdf(TEST.y) * prior.pdf(sigma)

    expected = np.log(integrate.quad_vec(before, 0, np.inf, epsrel=1e-9)[0])
    np.testing.assert_allclose(model.test_log_likelihood(TEST).pointwise, expected, rtol=1e-6)


@pytest.mark.parametrize("method", ["nuts", "exact", "laplace", "vi"])
def test_one_observation(method):
    prior = {"Intercept": P("Normal", mu=0, sigma=1)}
    fit = br.linear("y ~ 1", pd.DataFrame({"y": [10.0]}), sigma=0.5, priors=prior).fit(method)
    simulated.assert_moments(fit, [8], [0.2**0.5])
    assert fit.diagnostics().ok
    if method != "nuts":
        assert fit.elbo().value == pytest.approx(stats.norm(0, 1.25**0.5).logpdf(10), abs=1e-5)


def test_logistic_against_a_grid():
    data = simulated.table("bernoulli", n=50)
    train, test = data[:30], data[30:]
    model, axis = br.logistic("y ~ x", train), np.linspace(-12, 12, 601)
    slope_sd, centre = 2.5 / train.x.std(), train.x.mean()

    def rows(a, b, part):
        eta = a[..., None] + b[..., None] * part.x.to_numpy()
        return special.log_expit((2 * part.y.to_numpy() - 1) * eta)

    def prior(a, b):
        return stats.norm(0, slope_sd).logpdf(b) + stats.norm(0, 2.5).logpdf(a + centre * b)

    def joint(a, b):
        return prior(a, b) + rows(a, b, train).sum(axis=-1)

    evidence, means, sds = simulated.grid_posterior(joint, axis, axis / 4)
    fit = model.fit()
    simulated.assert_moments(fit, means, sds)
    assert abs(fit.log_evidence().value - evidence) < 4 * fit.log_evidence().mcse
    a, b = np.meshgrid(axis, axis / 4)
    weights = special.log_softmax(joint(a, b))[..., None]
    score = fit.test_log_likelihood(test)
    expected = special.logsumexp(weights + rows(a, b, test), axis=(0, 1))
    assert abs(score.total - expected.sum()) < 4 * score.mcse
    a, b = np.meshgrid(axis * 3, axis)
    weights = special.log_softmax(prior(a, b))[..., None]
    expected = special.logsumexp(weights + rows(a, b, test), axis=(0, 1))
    np.testing.assert_allclose(model.test_log_likelihood(test).pointwise, expected, rtol=1e-6)


def test_a_prior_score_without_a_closed_form_carries_its_error():
    model = br.linear("y ~ 0 + z", TRAIN, sigma=1.0, priors={"z": P("Laplace", mu=0, b=1)})
    score = model.test_log_likelihood(TEST)

    def weighted(w):
        return stats.norm(w * TEST.z).pdf(TEST.y) * stats.laplace.pdf(w)

    expected = np.log(integrate.quad_vec(weighted, -30, 30, points=[0])[0]).sum()
    assert 0 < abs(score.total - expected) < 4 * score.mcse < 2


def test_a_bridge_is_refused_before_its_error_stops_growing():
    """A Gaussian log ratio with sd s has the mean s^2 / 2 or -s^2 / 2, and the evidence is 0."""
    rng = np.random.default_rng(0)
    found = np.array(
        [
            bridge(rng.normal(s**2 / 2, s, (4, 500)), rng.normal(-(s**2) / 2, s, 4000))
            for s in np.linspace(2, 12, 100)
        ]
    )
    value, error = found.T
    accepted = error < _USELESS
    assert accepted.sum() > 25
    assert (abs(value) < 4 * error)[accepted].all()
    assert error[abs(value) > 4 * error].min() > 2 * _USELESS
