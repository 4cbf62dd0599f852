"""Group effects and shrinkage priors."""

import numpy as np
import pandas as pd
import pytest
import simulated
from scipy import special, stats

import bayesreg as br

P = br.Prior


def clustered(levels, each, sd, seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(levels), each)
    x = rng.normal(size=len(g))
    y = 1 + 0.5 * x + rng.normal(0, sd, levels)[g] + rng.normal(size=len(g))
    return pd.DataFrame({"g": [f"g{k:03}" for k in g], "x": x, "y": y})


@pytest.fixture(scope="module")
def intercepts():
    """A random-intercept fit, and its log joint density in the two sds with all else integrated."""
    data = clustered(8, 5, 0.8)
    s, centred = data.y.std(), data.x - data.x.mean()
    fixed = (2.5 * s) ** 2 * (1 + np.outer(centred, centred) / data.x.var())
    same = np.equal.outer(*[data.g.to_numpy(str)] * 2)

    @np.vectorize
    def joint(sigma, tau):
        cov = fixed + tau**2 * same + sigma**2 * np.eye(40)
        residual = data.y.to_numpy() - data.y.mean()
        squares = residual @ np.linalg.solve(cov, residual) + np.linalg.slogdet(2 * np.pi * cov)[1]
        return -squares / 2 - (sigma + tau) / s - 2 * np.log(s)

    grid = simulated.grid_posterior(joint, np.arange(0.3, 2.5, 0.04), np.arange(0.01, 7, 0.02))
    return br.linear("y ~ x + (1 | g)", data).fit(), grid, data


def test_random_intercepts_against_quadrature(intercepts):
    fit, (evidence, means, sds), _ = intercepts
    simulated.assert_moments(fit, means, sds, ["sigma", "sd(Intercept|g)"])
    found = fit.log_evidence()
    assert abs(found.value - evidence) < 4 * found.mcse < 0.1


@pytest.mark.filterwarnings("ignore::bayesreg.ApproximationWarning")
@pytest.mark.parametrize("approximation", ["fullrank", "meanfield"])
def test_the_elbo_of_a_hierarchy(intercepts, approximation):
    fit, (evidence, *_), _ = intercepts
    elbo = fit.model.fit("vi", approximation=approximation).elbo()
    assert evidence - 3 < elbo.value < evidence
    assert abs(elbo.value + elbo.gap - evidence) < 4 * elbo.gap_mcse


def test_a_hierarchy_has_no_mode(intercepts):
    with pytest.warns(br.EstimateWarning) as caught:
        table = intercepts[0].point_estimates()
    assert table[["mle", "map"]].isna().all(axis=None)
    assert any("no useful joint mode" in str(warning.message) for warning in caught)


def test_a_new_level_is_a_draw_of_a_new_group(intercepts):
    fit, new = intercepts[0], pd.DataFrame({"g": ["new", "g003"], "x": 0.5, "y": 3.0})
    draws = fit.draws()
    fixed, tau = draws["Intercept"] + 0.5 * draws["x"], draws["sd(Intercept|g)"]
    found = fit.predict(new)
    assert found["sd"][0] == pytest.approx(np.sqrt(fixed.var() + (tau**2).mean()), rel=0.07)
    assert found["mean"][1] == pytest.approx((fixed + draws["Intercept|g[g003]"]).mean())
    np.testing.assert_allclose(fit.predict(new[["x"]], groups=False)["mean"], fixed.mean())
    marginal = stats.norm(fixed, np.hypot(tau, draws["sigma"])).logpdf(3.0)
    score = fit.test_log_likelihood(new[:1])
    assert abs(score.total - special.logsumexp(marginal) + np.log(4000)) < 4 * score.mcse


@pytest.mark.parametrize(("levels", "each", "sd"), [(8, 1, 0.1), (8, 3, 0.1), (30, 500, 3.0)])
def test_sparse_and_well_measured_groups_both_sample_cleanly(levels, each, sd):
    data = clustered(levels, each, sd)
    # With one row a level, only a known noise tells the two sds apart.
    fit = br.linear("y ~ x + (1 | g)", data, sigma=1.0 if each == 1 else None).fit()
    assert fit.diagnostics().ok
    # For 3 rows a level the ESS of the group sd is 1,130 with an sd of 210 across seeds.
    assert fit.diagnostics().values["min_ess_bulk"] > (500 if each == 3 else 1000)


def test_correlated_slopes_against_statsmodels():
    import statsmodels.formula.api as smf

    data, rng = clustered(60, 12, 0), np.random.default_rng(1)
    effects = np.repeat(rng.multivariate_normal([0, 0], [[4, -1.2], [-1.2, 1]], 60), 12, axis=0)
    data["y"] += effects[:, 0] + effects[:, 1] * data.x
    summary = br.linear("y ~ x + (1 + x | g)", data).fit().summary()
    peer = smf.mixedlm("y ~ x", data, groups="g", re_formula="~x").fit()
    sds = np.sqrt(np.diag(peer.cov_re))
    expected = [*peer.fe_params, peer.scale**0.5, *sds, peer.cov_re.iloc[0, 1] / sds.prod()]
    names = ["Intercept", "x", "sigma", "sd(Intercept|g)", "sd(x|g)", "cor(Intercept,x|g)"]
    assert list(summary.index[:7]) == [*names, "Intercept|g[g000]"]
    # REML is not the posterior mean, but with 60 levels the priors matter little.
    assert (np.abs(summary["mean"][:6] - expected) < 0.6 * summary["sd"][:6]).all()


def test_crossed_and_nested_factors():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 12, 900), rng.integers(0, 9, 900)
    first, second, cells = rng.normal(size=12), rng.normal(size=9), rng.normal(size=(12, 9))
    for terms, truth in (("(1 | a) + (1 | b)", second[b]), ("(1 | a/b)", cells[a, b])):
        mean = first[a] + truth
        data = pd.DataFrame({"a": a, "b": b, "y": mean + rng.normal(0, 0.5, 900)})
        found = br.linear(f"y ~ {terms}", data).fit().predict()
        errors = (found["mean"] - mean) / found["sd"]
        assert 0.5 < np.sqrt((errors**2).mean()) < 1.5


@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")
@pytest.mark.parametrize("prior", [br.Horseshoe(expected_nonzero=5), br.R2D2()], ids=repr)
def test_shrinkage_beats_the_default_prior(prior):
    train, test = simulated.sparse(200, 0), simulated.sparse(500, 1)
    fit = br.linear(*train, priors={"*": prior}).fit()
    default = br.linear(*train).fit("exact").test_log_likelihood(test)
    gain = fit.test_log_likelihood(test).pointwise - default.pointwise
    assert gain.mean() > 3 * gain.sem()
    checks = fit.diagnostics().values
    assert checks["divergences"] < 40
    assert checks["max_r_hat"] < 1.02


def test_a_learned_scale_against_quadrature():
    x, y = simulated.sparse(30, 0, width=6)
    x = x / x.std(axis=0)
    priors = {"*": P("Normal", mu=0, sigma=P("HalfNormal", sigma=1))}
    fit = br.linear(x, y, sigma=1.0, intercept=False, priors=priors).fit()

    @np.vectorize
    def joint(scale):
        marginal = stats.multivariate_normal(cov=scale**2 * x @ x.T + np.eye(30))
        return marginal.logpdf(y) + stats.halfnorm.logpdf(scale)

    evidence, mean, sd = simulated.grid_posterior(joint, np.arange(0.01, 6, 0.02))
    simulated.assert_moments(fit, mean, sd, ["sigma(*)"])
    assert abs(fit.log_evidence().value - evidence) < 4 * fit.log_evidence().mcse
