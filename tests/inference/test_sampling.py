"""NUTS as a user meets it: the plain model, checks, progress, Ctrl-C, caches and fallbacks."""

import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import simulated
from arviz_stats.base import array_stats
from scipy import special, stats

import bayesreg as br
from bayesreg.accelerate import nutpie_bridge
from bayesreg.inference import chains
from bayesreg.numerics import convergence, ess_rhat, psis

SCRIPT = """
import bayesreg as br
model = br.logistic("vote ~ age", br.datasets.load("anes96"))
"""


def start(code, **env):
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT + code],
        env=os.environ | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def assert_agree(first, second):
    a, b = first.summary(), second.summary()
    assert (np.abs(a["mean"] - b["mean"]) < 4 * np.hypot(a["mcse_mean"], b["mcse_mean"])).all()
    ess = np.minimum(a["ess_tail"], b["ess_tail"])
    assert (np.abs(a["sd"] / b["sd"] - 1) < 5 / np.sqrt(ess)).all()


def test_pymc_on_the_plain_model_agrees():
    model = br.linear("y ~ x + z", simulated.table(n=50))
    assert_agree(model.fit(), model.fit(sampler="pymc", chains=2, cores=1, draws=1500))


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "numpyro"])
@pytest.mark.parametrize("terms", ["z", "(1 + z | g)"])
def test_every_sampler_agrees(sampler, terms):
    """A chain that fails its checks has errors too wide, or too wrong, to show agreement."""
    model = br.logistic(f"y ~ x + {terms}", simulated.table("bernoulli"))
    options = {"draws": 1500, "target_accept": 0.99}
    ours, theirs = model.fit(**options), model.fit(sampler=sampler, cores=1, **options)
    assert ours.diagnostics().ok
    assert theirs.diagnostics().ok
    assert_agree(ours, theirs)


def test_equal_seeds_give_equal_draws_on_any_number_of_cores(logistic_fit):
    model = logistic_fit.model
    assert model.fit(cores=1).draws().equals(logistic_fit.draws())
    assert (
        model.fit(logistic_fit.method, **logistic_fit.options).draws().equals(logistic_fit.draws())
    )
    assert not model.fit(seed=1).draws().equals(logistic_fit.draws())


def test_arviz_accepts_the_draws(linear_fit):
    import arviz as az

    tree = linear_fit.to_arviz(log_likelihood=True)
    theirs, ours = az.summary(tree, round_to="none"), linear_fit.summary()
    for column in ("mean", "sd", "mcse_mean", "ess_bulk", "r_hat"):
        np.testing.assert_allclose(theirs[column], ours[column], rtol=1e-6)
    loo = az.loo(tree)
    assert linear_fit.loo().elpd == pytest.approx(loo.elpd, abs=0.01)
    assert linear_fit.loo().se == pytest.approx(loo.se, abs=0.01)


@pytest.mark.parametrize("draws", [11, 500])
def test_mixing_equals_arviz_with_ties_and_slow_chains(draws):
    walk = np.random.default_rng(0).normal(size=(3, draws, 2)).cumsum(axis=1)
    noise = np.random.default_rng(1).normal(size=(3, draws, 40))
    moving = noise + np.linspace(-0.9, 0.9, 40) * np.roll(noise, 1, axis=1)
    theta = np.dstack([walk, walk.round(), moving, moving.round(1)])
    ours, arviz, axes = ess_rhat.of(theta), array_stats, (0, 1)
    np.testing.assert_allclose(ours["ess_bulk"], arviz.ess(theta, *axes))
    np.testing.assert_allclose(ours["ess_tail"], arviz.ess(theta, *axes, "tail", prob=0.05))
    np.testing.assert_allclose(ours["r_hat"], arviz.rhat(theta, *axes))
    means = ess_rhat.ess_mean(np.moveaxis(theta, -1, 0))
    np.testing.assert_allclose(means, arviz.ess(theta, *axes, "mean"))
    np.testing.assert_allclose(ess_rhat.ess_bulk(np.moveaxis(theta, -1, 0)), ours["ess_bulk"])
    for series in np.moveaxis(theta, -1, 0)[::3]:
        assert convergence.mcse(series) == pytest.approx(arviz.mcse(series))
        assert convergence.mcse_sd(series) == pytest.approx(arviz.mcse(series, method="sd"))
        for prob in (0.05, 0.5):
            expected = arviz.mcse(series, method="quantile", prob=prob)
            assert convergence.mcse_quantile(series, prob) == pytest.approx(expected)
        np.testing.assert_allclose(convergence.bfmi(series), arviz.bfmi(series))


@pytest.mark.parametrize("draws", [20, 200, 4000])
def test_smoothing_a_block_equals_arviz_row_by_row(draws):
    z = np.random.default_rng(0).normal(size=(6, draws))
    odd = [z[0].round(), np.where(z[0] < -1, -np.inf, z[1])]
    ratios = np.vstack([z**2 * np.logspace(-2, 1, 6)[:, None], -(z**2), *odd])
    for ours, k, row in zip(*psis.smooth_rows(ratios, 0.8), ratios, strict=True):
        if draws == 20:  # That is too few to fit a tail.
            theirs, expected = special.log_softmax(row), np.inf
        else:
            theirs, expected = array_stats.psislw(-row, r_eff=0.8)
        np.testing.assert_allclose(np.sort(ours), np.sort(theirs), rtol=1e-8, atol=1e-8)
        assert k == pytest.approx(np.inf if np.isnan(expected) else expected, abs=1e-8)


def test_constant_or_capped_weights_have_no_tail():
    z = np.random.default_rng(0).normal(size=400)
    for ratios in (0 * z, 1e-5 * z, np.minimum(z, 0), np.where(z > 0, np.nan, 0)):
        log_weights, k = psis.smooth(ratios)
        assert k == 0
        expected = special.log_softmax(np.nan_to_num(ratios, nan=-np.inf))
        np.testing.assert_allclose(log_weights, expected)


def test_short_chains_warn_with_a_remedy(logistic_fit):
    with pytest.warns(br.ConvergenceWarning) as caught:
        fit = logistic_fit.model.fit(draws=20)
    assert any("ESS" in str(w.message) and "Raise draws=" in str(w.message) for w in caught)
    assert not fit.diagnostics().ok


def test_divergences_are_reported():
    model = br.linear("y ~ x + (1 | g)", simulated.table(n=12))
    with pytest.warns(br.ConvergenceWarning) as caught:
        model.fit(target_accept=0.2)
    assert any("divergent" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("fault", ["R-hat", "tree depth", "energy"])
def test_each_check_can_fail(fault):
    rng = np.random.default_rng(0)
    theta, never = rng.normal(size=(4, 1000, 1)), np.zeros((4, 1000), dtype=bool)
    stats = {"diverging": never, "reached_max_treedepth": never, "energy": theta[..., 0].copy()}
    sampled = chains.Chains(theta, stats, 0.8, {}, {})
    assert chains.check(sampled.mixed(), ("w",)).ok
    if fault == "R-hat":
        theta[0] += 1
    elif fault == "tree depth":
        stats["reached_max_treedepth"] = ~never
    else:
        stats["energy"] = stats["energy"].cumsum(axis=1)
    assert fault in str(chains.check(sampled.mixed(), ("w",)).problems[0])


def test_progress_goes_to_stderr_only_when_wanted(logistic_fit, capfd):
    logistic_fit.model.fit()
    assert capfd.readouterr() == ("", "")
    logistic_fit.model.fit(progress=True)
    out, err = capfd.readouterr()
    assert out == ""
    assert "Sampling" in err
    assert "100%" in err


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.usefixtures("logistic_fit")
def test_ctrl_c_stops_sampling_and_returns_no_fit():
    # Left alone, this tuning would take many seconds.
    process = start(
        """
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
model.fit()
threading.Timer(1, print, ["sampling"], {"flush": True}).start()
try:
    model.fit(tune=2 * 10**6)
except KeyboardInterrupt:
    print("interrupted", model.fit().diagnostics().ok)
"""
    )
    try:
        assert process.stdout.readline() == "sampling\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120)[0] == "interrupted True\n"
    finally:
        process.kill()


def test_without_nutpies_internals_the_public_route_gives_the_same_posterior(
    logistic_fit, monkeypatch
):
    monkeypatch.setattr(nutpie_bridge, "_extension", object)
    with pytest.warns(br.PerformanceWarning, match="through Python"):
        assert_agree(logistic_fit, logistic_fit.model.fit())


def test_importing_and_exact_fits_load_no_compiler():
    code = """
import sys
br.linear("age ~ educ", br.datasets.load("anes96")).fit("exact").summary()
print(sorted({"pymc", "pytensor", "matplotlib", "sklearn", "dask"} & set(sys.modules)))
"""
    assert start(code).communicate()[0] == "[]\n"


def test_many_nearly_gaussian_coordinates_keep_their_skew():
    """Under a flat prior each level's rate has a gamma posterior; 200 levels make a sharp test."""
    data = pd.DataFrame({"g": np.arange(200), "y": 20})
    priors = {"*": br.Prior("Flat")}
    fit = br.glm("y ~ 0 + C(g)", data, family="poisson", priors=priors).fit(draws=2000)
    assert fit.idata["sample_stats"]["step_size"].mean() > 0.6  # Leapfrog's is 0.42.
    below = stats.gamma(20).cdf(np.exp(fit.idata["posterior"]["coef"].values))
    for share in (0.01, 0.05, 0.5, 0.95, 0.99):
        series = (below < share).mean(axis=-1)
        assert abs(series.mean() - share) < 4 * convergence.mcse(series)


def test_a_process_that_ends_on_the_samplers_error_does_not_crash():
    process = start(
        "prior = br.Prior('Interpolated', x_points=[-1, 1, 2, 3], pdf_points=[0, 0, 1, 0])\n"
        "br.linear('vote ~ age', br.datasets.load('anes96'), priors={'age': prior}).fit()"
    )
    _, errors = process.communicate()
    assert "The sampler failed" in errors
    assert process.returncode == 1
