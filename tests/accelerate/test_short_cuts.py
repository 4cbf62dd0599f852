"""What follows a fit to many rows, against the same draws without the short cuts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import simulated
from scipy import special, stats

import bayesreg as br
from bayesreg.accelerate.taylor import events
from bayesreg.accelerate.taylor.hermite import TOLERANCE
from bayesreg.model import families
from bayesreg.model.families.base import ETA
from bayesreg.numerics.logs import logsumexp
from bayesreg.posterior import likelihoods

CASES = [
    ("gaussian", None, ""),
    ("gaussian", None, "; sigma ~ z"),
    ("bernoulli", "logit", ""),
    ("bernoulli", "cloglog", ""),
    ("binomial", "probit", ""),
    ("negativebinomial", None, ""),
    ("studentt", None, ""),
]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "-".join(filter(None, case)))
def fits(request):
    """A fit, the same without short cuts, and rows of which some lie far out."""
    family, link, more = request.param
    table = simulated.table(family, link, n=12_000).replace({"g": {"d": "a", "e": "b", "f": "c"}})
    table.loc[:11, "g"] = "rare"
    table.loc[12:20, "x"] *= 2
    model = br.glm("y ~ x * z + g + offset(o)" + more, table, **simulated.options(family, link))
    fit = model.fit()
    vars(plain := replace(fit._posterior))["shortcuts"] = None
    rows = table[:600].assign(x=lambda t: t.x * np.where(t.index % 10, 1, 6))
    return fit, br.Fit(plain, fit.model), rows


def test_most_rows_take_a_short_cut_and_those_of_a_rare_level_do_not(fits):
    posterior = fits[0]._posterior
    rest = posterior.shortcuts.left_out(posterior.spec.rows)[3]
    assert rest[:12].all()
    assert rest.mean() < 0.2


@pytest.mark.parametrize(("kind", "prob"), [("mean", 0.9), ("link", 0.5), ("mean", 0.9999)])
def test_predictions(fits, kind, prob):
    found, expected = (fit.predict(fits[2], kind=kind, prob=prob) for fit in fits[:2])
    unit = np.maximum(expected["mean"].abs(), expected["sd"])
    assert (found - expected).abs().div(unit, axis=0).max().max() < TOLERANCE


def test_scores(fits):
    found, expected = (fit.test_log_likelihood(fits[2][fits[2].index % 10 > 0]) for fit in fits[:2])
    np.testing.assert_allclose(found.pointwise, expected.pointwise, rtol=0, atol=TOLERANCE)
    assert found.mcse == pytest.approx(expected.mcse, rel=0.01)


def test_leave_one_out(fits):
    found, expected = (fit.loo() for fit in fits[:2])
    np.testing.assert_allclose(found.elpd_i, expected.elpd_i, rtol=0, atol=TOLERANCE)
    assert found.mcse == pytest.approx(expected.mcse, rel=0.02)
    assert (np.asarray(expected.pareto_k)[np.asarray(found.pareto_k) == 0] < 0.5).all()


@pytest.mark.filterwarnings("ignore:R-hat reaches")  # So short a run can pass 1.01 by chance.
def test_leave_one_out_smooths_more_rows_of_a_fit_with_few_draws():
    table = simulated.table("bernoulli", "logit", n=12_000)
    fit = br.logistic("y ~ x * z + g + offset(o)", table).fit(draws=200)
    vars(plain := replace(fit._posterior))["shortcuts"] = None
    found, expected = fit.loo(), br.Fit(plain, fit.model).loo()
    assert (np.asarray(found.pareto_k) == 0).any()
    np.testing.assert_allclose(found.elpd_i, expected.elpd_i, rtol=0, atol=TOLERANCE)


def test_effects_and_r2(fits):
    found, expected = (fit.effects(data=fits[2]) for fit in fits[:2])
    size = fits[1].predict(fits[2])["mean"].abs().mean()
    np.testing.assert_allclose(found, expected, rtol=0, atol=2 * TOLERANCE * size)
    np.testing.assert_allclose(fits[0].r2(), fits[1].r2(), rtol=0, atol=TOLERANCE)


def test_the_cubic_log_likelihood_is_used_only_where_it_passes_its_check(fits):
    posterior = fits[0]._posterior
    scored = []

    def exact(theta):
        scored.append(len(theta))
        return likelihoods.total(posterior.spec, theta)

    draws = posterior.flat[::12]
    found = likelihoods.near_draws(posterior, draws, exact)
    assert scored == [64] or fits[0].model.family != "bernoulli"
    errors = found - exact(draws)
    assert np.sqrt(np.mean(errors**2)) < 0.002
    draws = np.vstack([draws[:5], draws[5] + 30 * (draws[5] - draws.mean(axis=0)), draws[6:]])
    np.testing.assert_array_equal(likelihoods.near_draws(posterior, draws, exact), exact(draws))


def test_counted_events_are_those_of_the_plain_simulation(fits):
    if fits[0].model.family != "bernoulli":
        assert fits[0]._posterior.shortcuts.event_counts(None, None, 0) is None
        return
    names = ["mean_highest_fifth", "mean", "mean_lowest_fifth", "mean_middle_fifth"]
    found, expected = (fit.ppc(names) for fit in fits[:2])
    assert not found.equals(expected)
    np.testing.assert_array_equal(found["observed"], expected["observed"])
    # Each bound is four Monte Carlo errors of a difference.
    draws = len(fits[0]._posterior.flat)
    sd = (expected["upper"] - expected["lower"]) / 3.29
    ends = (found - expected)[["lower", "upper"]].abs().max(axis=1)
    assert (ends < 4 * 2.11 * sd * np.sqrt(2 / draws)).all()
    np.testing.assert_allclose(found["p_value"], expected["p_value"], atol=4 * np.sqrt(0.5 / draws))


@pytest.mark.parametrize("p", [0, 1e-4, 1 / 256, 0.3, 0.999, 1])
def test_outcomes_from_a_byte_have_their_probability(p):
    outcomes = events._outcomes(np.full((1001, 999), p, np.float32), np.random.default_rng(0))
    assert abs(outcomes.mean() - p) <= 4 * np.sqrt(p * (1 - p) / outcomes.size)


def test_a_row_does_not_depend_on_those_beside_it(fits):
    fit, _, rows = fits
    rows = rows[(rows.index % 10 > 0) | (rows.index < 30)]
    together, scores = fit.predict(rows), fit.test_log_likelihood(rows[30:]).pointwise
    for k in (0, 10, 31, 44, 500):
        pd.testing.assert_frame_equal(fit.predict(rows[k : k + 1]), together[k : k + 1], rtol=1e-9)
    for k in (31, 44, 500):
        alone = fit.test_log_likelihood(rows[k : k + 1]).total
        assert alone == pytest.approx(scores.iloc[k - 30], rel=1e-9)


def test_simulated_gaussian_noise_is_normal_and_independent():
    values = {ETA: np.full((1001, 999), 1e9), "sigma": np.array(2.0)}
    z = (families.get("gaussian", None).simulate(np.random.default_rng(0), values) - 1e9) / 2
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert stats.binomtest(int((abs(z) > 4).sum()), z.size, 2 * stats.norm.sf(4)).pvalue > 1e-3
    # These pairs share a radius and an angle.
    first, second = z.ravel()[:499_999], z.ravel()[500_000:]
    assert stats.pearsonr(first**2, second**2).pvalue > 1e-3


def test_sums_of_logs_are_scipys():
    logs = np.array([[-1e4, -1e4, 3], [-np.inf] * 3, [np.inf, 0, 1], [np.nan, 0, 1], [800, 799, 0]])
    np.testing.assert_allclose(logsumexp(logs, 1), special.logsumexp(logs, 1), rtol=1e-15)


# Both sides use the same draws, however good those are.
@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:The MLE does not exist")  # Ten rows of a level can be alike.
@pytest.mark.parametrize(("family", "sd"), [("bernoulli", 1), ("bernoulli", 9), ("poisson", 2)])
def test_the_effects_of_many_levels_are_those_of_a_few_at_a_time(family, sd):
    rng = np.random.default_rng(0)
    level, x = np.arange(400) % 40, rng.standard_normal(400)
    eta = x + rng.normal(0, sd, 40)[level]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.random(400) < special.expit(eta)
    table = pd.DataFrame({"y": y.astype(int), "x": x, "g": [f"g{k:02}" for k in level]})
    model = br.glm(
        "y ~ x + g", table, family=family, priors={"*": br.Prior("Normal", mu=0, sigma=sd)}
    )
    fit, levels = model.fit(draws=500), sorted(set(table.g))
    parts = [fit.effects("g", values=["g00", *some]) for some in (levels[1:20], levels[20:])]
    pd.testing.assert_frame_equal(fit.effects("g"), pd.concat(parts), rtol=0, atol=TOLERANCE)


def test_without_acceleration_the_effects_of_many_levels_are_not_interpolated(monkeypatch):
    rng = np.random.default_rng(0)
    labels = [f"g{k % 40:02}" for k in range(800)]
    table = pd.DataFrame({"y": rng.poisson(5, 800), "x": rng.standard_normal(800), "g": labels})
    fit = br.glm("y ~ x + g", table, family="poisson").fit("laplace", accelerate=False)
    monkeypatch.setattr(type(fit._posterior.spec.response), "average_at_shifts", None)
    means = fit.average_draws(at={"g": ["g00", "g39"]}).to_numpy()
    found = fit.effect_draws("g")["g: g39 - g00"]
    np.testing.assert_allclose(found, means[:, 1] - means[:, 0], rtol=0, atol=1e-12)
