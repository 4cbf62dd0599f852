"""Numbers that once differed from their names: sensitivity, VI's spread, new groups, counts."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import released
import simulated
from scipy import special, stats

import bayesreg as br
from bayesreg.data.rows import Rows
from bayesreg.diagnostics import sensitivity
from bayesreg.model import families
from bayesreg.model.families.base import ETA
from bayesreg.model.priors.distributions import traced_logp
from bayesreg.posterior.prediction import new_groups


@pytest.mark.slow
def test_sensitivity_sees_the_prior_of_a_correlation():
    rng = np.random.default_rng(0)
    effects = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 30)
    g, x = np.repeat(np.arange(30), 10), rng.normal(size=300)
    data = {"g": g, "x": x, "y": effects[g, 0] + effects[g, 1] * x + rng.normal(0, 0.3, 300)}
    fit = br.linear("y ~ x + (x | g)", data, priors={"cor(g)": br.Prior("LKJCorr", eta=50)}).fit()
    assert fit.sensitivity().loc["cor(Intercept,x|g)", "diagnosis"] != "ok"


def test_sensitivity_scales_the_lkj_density():
    folder = Path(__file__).parents[1] / "files" / "released" / "4ea22c2"
    spec = released.load(folder, "correlated-groups")._posterior.spec
    scaled = [spec.layout.labels[index] for index in sensitivity._top_level(spec)]
    assert scaled == spec.layout.names[:6]
    assert scaled[-1].startswith("cor(")


@pytest.mark.parametrize("resample", [False, True])
@pytest.mark.parametrize("rho", [0, 0.3, 0.65, 0.75, 0.85])
def test_a_mean_field_fit_that_passes_has_the_right_sds(rho, resample):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], 200)
        model = br.linear(x, x.sum(axis=1) + rng.normal(size=200))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", br.ApproximationWarning)
            fit = model.fit("vi", approximation="meanfield", resample=resample, seed=seed)
        ratio = (fit.draws().std() / model.fit("exact").draws().std()).min()
        assert ratio > 0.8 or not fit.diagnostics().ok
        assert ratio < 0.9 or fit.diagnostics().ok or resample
        if not resample and rho > 0.5:  # Each of the two sds has an error of 1.1%.
            assert fit.diagnostics().values["worst_sd_ratio"] == pytest.approx(ratio, rel=0.06)


@pytest.mark.parametrize(
    ("name", "y", "aux", "given"),
    [
        ("gaussian", [-4, 0.3, 9], {"sigma": 0.1}, None),
        ("studentt", [-4, 0.3, 9], {"sigma": 0.1, "nu": 3.0}, None),
        ("poisson", [0, 3, 20_000], {}, None),
        ("negativebinomial", [0, 3, 900], {"alpha": 50.0}, None),
        ("gamma", [0.01, 3, 900], {"alpha": 400.0}, None),
        ("bernoulli", [0, 1, 1], {}, None),
        ("binomial", [0, 400, 999], {}, [1000, 1000, 1000]),
    ],
)
def test_a_new_groups_effect_is_integrated_out(name, y, aux, given):
    family, rng, y = families.get(name, None), np.random.default_rng(0), np.array(y, dtype=float)
    rows = Rows.of(pd.RangeIndex(3), np.ones((3, 1)), y)
    known = {"trials": np.array(given, dtype=float)[:, None]} if given else {}
    # Forty kinds of draw, each fifty times over.
    eta, sd = rng.normal(0.5, 0.7, 40), rng.uniform(2, 4, 40)
    grid = np.linspace(-40, 40, 80_001)
    prior = stats.norm.pdf(grid, eta[:, None], sd[:, None]).mean(axis=0)
    wanted = np.exp(family.logpdf(y[:, None], {ETA: grid, **aux, **known})) @ prior * 1e-3
    many = (np.tile(values, (3, 50)) for values in (eta, sd))
    found = np.exp(
        new_groups.logpdf(family, rows, {ETA: next(many), **aux, **known}, next(many), 0)
    )
    # Against the error of independent draws, of which a single effect each would have 10 to 60%.
    error = found.reshape(3, 50, 40).std(axis=1).mean(axis=1) / np.sqrt(2000)
    assert (np.abs(found.mean(axis=1) - wanted) < 5 * error + 1e-6 * wanted).all()
    assert (error < 0.005 * wanted).all()


def test_new_groups_are_scored_without_noise_of_their_own():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(12), 8)
    data = pd.DataFrame({"g": g, "y": rng.normal(0, 3, 12)[g] + rng.normal(0, 0.1, 96)})
    fit, new = br.linear("y ~ 1 + (1 | g)", data[:64]).fit(), data[64:]
    w = fit.draws()
    sd = np.hypot(w["sigma"], w["sd(Intercept|g)"])
    terms = stats.norm.logpdf(new.y.to_numpy()[:, None], w["Intercept"], sd)
    wanted = special.logsumexp(terms, axis=1) - np.log(len(w))
    np.testing.assert_allclose(fit.test_log_likelihood(new).pointwise, wanted)
    with pytest.warns(br.EstimateWarning, match="only 4 levels of g"):
        assert fit.r2(data=new)["upper"] < 1e-20


def test_a_learned_argument_stays_in_its_range():
    prior = br.Prior("Triangular", lower=-10, upper=10, c=br.Prior("Normal", mu=0, sigma=20))
    data = simulated.table()
    model = br.linear("y ~ 0 + x", data, sigma=8, priors={"x": prior})

    def log_density(b, c):
        likelihood = (b * (data.x @ data.y) - b**2 * (data.x @ data.x) / 2) / 8**2
        return likelihood + stats.triang.logpdf(b, (c + 10) / 20, -10, 20) - c**2 / 800

    axes = np.linspace(-2, 2, 200), np.linspace(-9.99, 9.99, 1000)
    fit = model.fit(draws=4000)
    assert fit.draws()["c(x)"].abs().max() < 10
    simulated.assert_moments(fit, *simulated.grid_posterior(log_density, *axes)[1:])
    with pytest.raises(br.BayesRegError, match="left its valid range"):
        model.prior_predictive()


def test_the_tuned_prior_is_zero_where_pymc_refuses_its_arguments():
    found = traced_logp("Beta", {"mu": 0.5, "sigma": np.array([0.1, 0.6])}, np.full(2, 0.3))
    assert list(found) == pytest.approx([stats.beta.logpdf(0.3, 12, 12), -np.inf])


COUNTS = """
import numpy as np, bayesreg as br
data = {{"y": np.array([1, 2, 3]) * {size}, "n": np.array([5, 6, 7]) * {size}}}
model = br.glm("y ~ 1", data, family="binomial", trials="n").to_pymc()
assert (model.rvs_to_values[model["y"]].eval(mode="FAST_COMPILE") == data["y"]).all()
assert (model["trials"].get_value() == data["n"]).all()
"""


def test_large_counts_reach_pymc_whole():
    exec(COUNTS.format(size=2**31 + 1))


@pytest.mark.slow
def test_large_counts_reach_pymc_whole_under_float32(monkeypatch):
    monkeypatch.setenv("PYTENSOR_FLAGS", "floatX=float32")
    subprocess.run([sys.executable, "-c", COUNTS.format(size=2**24 + 1)], check=True)
