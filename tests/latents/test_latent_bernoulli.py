"""Bernoulli latent models against quadrature, and on scikit-learn's digits."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn import datasets
from statsmodels.tools.numdiff import approx_hess

from bayesreg.base.errors import ApproximationWarning, EstimateWarning
from bayesreg.latents import latent

SLOPES = np.array([2.0, 1.5, 1.0, 0.7, 1.8, -1.2])
INTERCEPTS = np.array([0.0, 1.0, -1.0, 0.5, -2.0, 0.3])
NODES, MASS = np.polynomial.hermite_e.hermegauss(101)
MASS = MASS / MASS.sum()
PATTERNS = np.array(list(itertools.product([0, 1], repeat=6)))


def answers(n, seed):
    rng = np.random.default_rng(seed)
    chance = special.expit(INTERCEPTS + rng.normal(size=(n, 1)) * SLOPES)
    return (rng.random((n, 6)) < chance).astype(int)


TRAIN = answers(1500, 0)


def log_given(rows, z, intercepts, slopes):
    """log p(x | z) for z of shape (rows or 1, nodes)."""
    eta = intercepts + z[..., None] * slopes
    return special.log_expit((2 * rows[:, None, :] - 1) * eta).sum(axis=-1)


def log_marginal(rows, intercepts, slopes):
    return special.logsumexp(log_given(rows, NODES[None], intercepts, slopes), b=MASS, axis=1)


def decoder(fit):
    return fit.summary()["intercept"].to_numpy(), fit.loadings()["z1"].to_numpy()


@pytest.fixture(scope="module")
def fit():
    return latent(TRAIN, n_latent=1, family="bernoulli").fit()


def spoiled(fit, shift, widen):
    """The same decoder under a worse encoder, whose bounds are loose enough to tell apart."""
    bias = fit._net.weights["encoder_bias"] + [shift, np.log(widen)]
    weights = fit._net.weights | {"encoder_bias": bias}
    return replace(fit, _learned=replace(fit._learned, weights=weights))


@pytest.fixture(scope="module")
def rough(fit):
    return spoiled(fit, 0.5, 1.35)


@pytest.fixture(params=["fit", "rough"])
def either(request):
    return request.getfixturevalue(request.param)


def test_elbo_and_its_terms_match_quadrature(either):
    mean, sd = either.encode(PATTERNS).to_numpy().T[:, :, None]
    z = mean + sd * NODES
    reconstruction = log_given(PATTERNS, z, *decoder(either)) @ MASS
    kl = (stats.norm.logpdf(z, mean, sd) - stats.norm.logpdf(z)) @ MASS
    score = either.test_elbo(PATTERNS, draws=8192)
    np.testing.assert_allclose(score.terms["kl"], kl, atol=1e-10)
    np.testing.assert_allclose(score.terms["reconstruction"], reconstruction, atol=0.005)
    assert abs(score.total - (reconstruction - kl).sum()) < 5 * score.mcse
    assert score.total == pytest.approx(score.reconstruction - score.kl)


def test_the_importance_weighted_bound_matches_quadrature(either):
    score = either.test_log_likelihood(PATTERNS, draws=4096)
    exact = log_marginal(PATTERNS, *decoder(either))
    np.testing.assert_allclose(score.pointwise, exact, atol=0.01)
    assert np.exp(score.pointwise).sum() == pytest.approx(1, abs=0.002)
    assert not score.exact
    assert "lower bound" in score.method


def test_the_bound_starts_at_the_elbo_and_tightens(fit):
    # Far off, so each rung is well above the last; wide, so the weights have a finite variance.
    rows, rough = TRAIN[:100], spoiled(fit, 1.2, 1.2)
    with pytest.warns(ApproximationWarning, match="bound is loose"):
        scores = [rough.test_log_likelihood(rows, draws=draws) for draws in (1, 4, 256)]
    elbo = rough.test_elbo(rows)
    assert abs(scores[0].total - elbo.total) < 4 * np.hypot(scores[0].mcse, elbo.mcse)
    ladder = [elbo, *scores[1:]]
    for loose, tight in itertools.pairwise(ladder):
        assert tight.total - loose.total > 2 * np.hypot(loose.mcse, tight.mcse)
    assert scores[-1].total < log_marginal(rows, *decoder(rough)).sum() + 4 * scores[-1].mcse
    assert scores[0].slack > scores[1].slack > scores[2].slack


@pytest.mark.parametrize("method", ["test_elbo", "test_log_likelihood"])
def test_monte_carlo_error_is_the_spread_over_seeds(rough, method):
    scores = [getattr(rough, method)(TRAIN[:30], draws=16, seed=seed) for seed in range(60)]
    claimed = np.sqrt(np.mean([score.mcse**2 for score in scores]))
    # An sd from 60 values is good to 9%. Treating rows as independent would be out fivefold.
    assert np.std([score.total for score in scores], ddof=1) == pytest.approx(claimed, rel=0.35)


def test_the_fit_is_near_the_marginal_maximum_likelihood(fit):
    rows, counts = np.unique(TRAIN, axis=0, return_counts=True)

    def loss(p):
        return -counts @ log_marginal(rows, p[:6], p[6:])

    best = optimize.minimize(loss, np.append(INTERCEPTS, SLOPES))
    assert -best.fun / len(TRAIN) - 0.01 < fit.elbo(draws=128).mean < -best.fun / len(TRAIN)
    error = np.concatenate(decoder(fit)) - best.x
    # BFGS's own inverse Hessian is far from the true one, and differs between processors.
    assert (abs(error) < np.sqrt(np.diag(np.linalg.inv(approx_hess(best.x, loss))))).all()
    assert fit.diagnostics().ok


def test_the_encoder_is_near_the_exact_posterior(fit):
    rows = TRAIN[:300]
    posterior = special.softmax(log_given(rows, NODES[None], *decoder(fit)) + np.log(MASS), axis=1)
    mean = posterior @ NODES
    sd = np.sqrt(posterior @ NODES**2 - mean**2)
    q = fit.encode(rows)
    assert np.sqrt(np.mean(((q["z1"] - mean) / sd) ** 2)) < 0.05
    np.testing.assert_allclose(q["z1_sd"], sd, rtol=0.1)


def test_reconstruction_averages_probabilities_over_q(fit):
    intercepts, slopes = decoder(fit)
    mean, sd = fit.encode(PATTERNS).to_numpy().T[:, :, None]
    expected = MASS @ special.expit(intercepts + (mean + sd * NODES)[..., None] * slopes)
    np.testing.assert_allclose(fit.reconstruct(PATTERNS), expected, atol=0.002)


def test_samples_follow_the_marginal_distribution(fit):
    codes = fit.sample(50_000).to_numpy() @ 2 ** np.arange(5, -1, -1)
    expected = 50_000 * np.exp(log_marginal(PATTERNS, *decoder(fit)))
    assert stats.chisquare(np.bincount(codes, minlength=64), expected).pvalue > 1e-3


@pytest.mark.slow
def test_a_spare_dimension_is_called_unused():
    with pytest.warns(EstimateWarning, match="1 of 2 latent dimensions unused: 'z2'"):
        latent(TRAIN, n_latent=2, family="bernoulli").fit()


@pytest.mark.slow
def test_answers_that_imply_each_other_warn():
    ladder = np.random.default_rng(0).normal(size=(300, 1)) > np.linspace(-1, 1, 6)
    with pytest.warns(EstimateWarning, match="almost perfectly"):
        latent(ladder, n_latent=1, family="bernoulli").fit()


@pytest.fixture(scope="module")
def digits():
    pixels = np.random.default_rng(0).permutation(datasets.load_digits().data > 7)
    return pixels[:1500], pixels[1500:]


@pytest.fixture(scope="module")
def autoencoder(digits):
    return latent(digits[0], n_latent=2, family="bernoulli", hidden=(32,)).fit()


def test_a_hidden_layer_beats_the_linear_decoder_on_held_out_digits(digits, autoencoder):
    train, test = digits
    linear = latent(train, n_latent=2, family="bernoulli").fit().test_log_likelihood(test, draws=64)
    # The linear model's bound is tight, so this compares likelihoods and not only bounds.
    assert linear.slack < 0.01
    gain = autoencoder.test_log_likelihood(test, draws=64).pointwise - linear.pointwise
    assert gain.mean() > 4 * gain.sem()


def test_hidden_layers_stop_on_validation_rows(autoencoder):
    history = autoencoder.history()
    assert history["validation_elbo"].max() > history["validation_elbo"].iloc[0] + 1
    assert "on 225 rows" in repr(autoencoder)
    np.testing.assert_allclose(history["elbo"], history["reconstruction"] - history["kl"])


def test_a_pixel_that_was_never_on_keeps_a_finite_score(digits, autoencoder):
    off = digits[1][:1]
    on = off.copy()
    on[0, 0] = True
    assert "'x0'" in repr(autoencoder.model).partition("constant")[2]
    cost = autoencoder.test_elbo(off).total - autoencoder.test_elbo(on).total
    assert cost == pytest.approx(np.log(1275.5 / 0.5))
    assert (autoencoder.loadings().loc["x0"].abs() < 1e-12).all()


@pytest.mark.slow
def test_an_encoder_far_from_the_posterior_warns(digits):
    model = latent(digits[0], n_latent=1, family="bernoulli", hidden=(32,), encoder_hidden=())
    with pytest.warns(ApproximationWarning, match="sds from encode"):
        model.fit(validation=0)


@pytest.mark.slow
def test_nuts_on_the_generative_model_agrees_with_quadrature(fit):
    import arviz as az
    import pymc as pm

    rows = PATTERNS[::16]
    trace = pm.sample(model=fit.to_pymc(rows), chains=4, cores=1, random_seed=0, quiet=True)
    found = az.summary(trace, round_to="none")
    posterior = special.softmax(log_given(rows, NODES[None], *decoder(fit)) + np.log(MASS), axis=1)
    assert (abs(found["mean"] - posterior @ NODES) < 4 * found["mcse_mean"]).all()
