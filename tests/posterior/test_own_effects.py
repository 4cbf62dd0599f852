"""Leave-one-out and R2 where a row has an effect, an offset or a noise of its own."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.base.problems import FitChecks
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior.scores import loo

PRIORS = {
    "Intercept": br.Prior("Normal", mu=0, sigma=2),
    "sd(Intercept|id)": br.Prior("Exponential", lam=1),
}
MU, TAU = np.meshgrid(np.linspace(-3, 4, 141), np.linspace(0.01, 4, 120))


def left_out(rows):
    """From each row's log density on the grid: log weights without the row, and its score."""
    rest = rows.sum(axis=0) + stats.norm.logpdf(MU, 0, 2) - TAU - rows
    rest -= special.logsumexp(rest, axis=(1, 2), keepdims=True)
    return rest, special.logsumexp(rest + rows, axis=(1, 2))


@pytest.fixture(scope="module")
def studies():
    rng = np.random.default_rng(0)
    se = rng.uniform(0.05, 0.4, 15)
    return pd.DataFrame(
        {"id": range(15), "se": se, "x": rng.normal(size=15), "y": rng.normal(0.5, np.hypot(1, se))}
    )


@pytest.fixture(scope="module")
def meta(studies):
    return br.linear("y ~ 1 + (1 | id)", studies, sigma="se", priors=PRIORS).fit()


def test_a_meta_analysis_leaves_out_the_study_with_its_effect(meta, studies):
    y, se = (studies[name].to_numpy()[:, None, None] for name in ("y", "se"))
    law = stats.norm(MU, np.hypot(TAU, se))
    weights, exact = left_out(law.logpdf(y))
    found = meta.loo()
    assert found.elpd == pytest.approx(exact.sum(), abs=4 * found.mcse)
    assert found.mcse < 0.1
    assert meta.loo(refit=True).elpd == pytest.approx(exact.sum(), abs=4 * found.mcse)
    assert 0.5 < found.p < 3

    # A probability from about 2,000 effective draws has an sd of at most 0.011.
    pit = (np.exp(weights) * law.cdf(y)).sum(axis=(1, 2))
    np.testing.assert_allclose(meta.loo_pit(), pit, atol=0.045)
    np.testing.assert_allclose(stats.norm.cdf(meta.residuals()), pit, atol=0.045)
    table = meta.influence(n=None).sort_index()
    np.testing.assert_allclose(table.expected, (np.exp(weights) * MU).sum(axis=(1, 2)), atol=0.05)
    assert table.reliable.all()


@pytest.mark.slow
def test_counts_with_an_effect_for_each_row():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"id": range(25), "y": rng.poisson(np.exp(rng.normal(1.5, 1, 25)))})
    fit = br.glm("y ~ 1 + (1 | id)", d, family="poisson", priors=PRIORS).fit()
    eta = np.linspace(-16, 8, 1201)
    prior = special.softmax(-0.5 * ((eta - MU[..., None]) / TAU[..., None]) ** 2, axis=-1)
    chances = prior @ stats.poisson.pmf(d.y.to_numpy(), np.exp(eta)[:, None])
    exact = left_out(np.log(np.moveaxis(chances, -1, 0) + 1e-300))[1]
    found = fit.loo()
    assert found.elpd == pytest.approx(exact.sum(), abs=4 * found.mcse)
    assert fit.r2()["upper"] < 1e-10


def test_the_r2_of_a_meta_analysis_is_that_of_its_moderators(meta, studies):
    with pytest.raises(br.BayesRegError, match="without moderators"):
        meta.r2()
    fit = br.linear("y ~ x + (1 | id)", studies, sigma="se", priors=PRIORS).fit()
    draws = fit.draws()
    explained = draws["x"] ** 2 * studies.x.var()
    noise = (draws.filter(like="|id[") ** 2).mean(axis=1) + (studies.se**2).mean()
    assert fit.r2()["mean"] == pytest.approx((explained / (explained + noise)).mean())


@pytest.mark.parametrize("rows", [200, pytest.param(12_000, marks=pytest.mark.slow)])
def test_r2_is_of_what_the_offset_leaves(rows):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"e": np.exp(rng.normal(4, 1, rows)), "x": rng.normal(size=rows)})
    d["y"] = rng.poisson(d.e * np.exp(0.1 * d.x))
    d["none"] = rng.poisson(d.e)
    assert (
        br.glm("none ~ x + offset(log(e))", d, family="poisson").fit("laplace").r2()["mean"] < 0.1
    )
    fit = br.glm("y ~ x + offset(log(e))", d, family="poisson").fit("laplace", draws=150)
    mean = fit.predict_draws(kind="mean").values.reshape(-1, rows)
    beyond = mean - np.outer(mean.sum(axis=1) / d.e.sum(), d.e)
    explained = beyond.var(axis=1, ddof=1)
    expected = (explained / (explained + mean.mean(axis=1))).mean()
    assert fit.r2()["mean"] == pytest.approx(expected, abs=1e-4)
    assert "beyond the offset" in fit.r2().attrs["estimand"]


def test_a_linear_offset_gives_the_r2_of_the_shifted_response():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"o": rng.normal(0, 10, 100), "x": rng.normal(size=100)})
    d["y"] = d.o + d.x + rng.normal(size=100)
    prior = br.NormalInverseGamma(mean=0, cov=4 * np.eye(2), shape=2, rate=1)
    one, other = (
        br.linear(formula, d, priors=prior).fit("exact")
        for formula in ("y ~ x + offset(o)", "I(y - o) ~ x")
    )
    np.testing.assert_allclose(one.r2(), other.r2())
    np.testing.assert_allclose(one.r2(data=d[:50]), other.r2(data=d[:50]))


def test_a_logit_offset_explains_nothing():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"o": rng.normal(0, 2, 1000), "x": rng.normal(size=1000)})
    d["y"] = rng.random(1000) < special.expit(d.o - 1)
    assert br.logistic("y ~ x + offset(o)", d).fit("laplace").r2()["mean"] < 0.02


@pytest.mark.parametrize(
    ("formula", "family", "y"),
    [("y ~ 1 + (1 | id)", "poisson", 50), ("y ~ 1; sigma ~ 1 + (1 | id)", "gaussian", 6)],
)
def test_the_noise_of_the_integral_does_not_lower_the_score(formula, family, y):
    model = br.glm(formula, {"y": [y, 1, 2], "id": [0, 1, 2]}, family=family)
    # All draws are equal, so leaving a row out changes nothing but its own effect.
    theta = np.ones((4, 1000, len(model._spec.layout.labels)))
    posterior = Posterior(model._spec, theta, "nuts", {"seed": 0}, FitChecks((), None, {}))
    effect = np.linspace(-10, 10, 4001)
    law = stats.poisson(np.exp(1 + effect)) if family == "poisson" else None
    density = law.pmf(y) if law else stats.norm.pdf(y, 1, np.exp(1 + effect))
    exact = np.log(np.trapezoid(density * stats.norm.pdf(effect), effect))
    (part,) = loo.left_out(posterior, model._spec.training)
    variance = part.density[0].var()
    # With the same noise in weights and densities, the score would be low by that variance.
    found = special.logsumexp(part.log_weights[0] + part.density[0])
    assert found == pytest.approx(exact, abs=variance / 3)


def test_every_row_that_alone_determines_a_coefficient_is_refitted():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"f": np.maximum(np.arange(-20, 31), 0), "y": rng.normal(size=51)})
    wide = br.Prior("Normal", mu=0, sigma=10)
    fit = br.linear("y ~ C(f)", d, sigma=1.0, priors={"Intercept": wide, "*": wide}).fit("exact")
    with pytest.warns(br.ApproximationWarning, match="for 30 of 51 rows"):
        fit.loo()
    with pytest.warns(br.DataWarning, match="do not determine every coefficient"):
        found = fit.loo(refit=True)
    x = np.column_stack([np.ones(51), d.f.to_numpy()[:, None] == np.arange(1, 31)])
    precision = np.linalg.inv(100 * x @ x.T + np.eye(51))
    own = precision.diagonal()
    exact = stats.norm.logpdf(precision @ d.y / own, 0, own**-0.5).sum()
    assert found.elpd == pytest.approx(exact, abs=4 * found.mcse)


def test_the_r2_of_a_dask_table_allows_for_its_subsample():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=200_000)})
    d["y"] = d.x + rng.normal(size=len(d))
    fit = br.linear("y ~ x", dd.from_pandas(d, npartitions=2)).fit("exact", draws=250)
    with pytest.warns(br.DataWarning, match="random 10,000"):
        found = fit.r2()
    # R2 = v / (v + 1) has the slope 1 / 4 at v = 1, and a variance has the sd sqrt(2 / rows).
    # The sd from 50 batches is itself uncertain by 10%.
    assert found["sd"] == pytest.approx(np.sqrt(2 / 10_000) / 4, rel=0.4)
    assert found["mean"] == pytest.approx(d.x.corr(d.y) ** 2, abs=4 * found["sd"])
