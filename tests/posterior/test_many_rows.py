"""The quick routes to LOO and effects, against the plain ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special
from test_population import at_made_up_draws, table

import bayesreg as br
from bayesreg.data import rows
from bayesreg.posterior.effects import interpolation
from bayesreg.posterior.effects.averages import Averager
from bayesreg.posterior.prediction import predictor
from bayesreg.posterior.scores import loo

MODELS = [
    ("event ~ x + t + region + (1 | g)", "bernoulli"),
    ("event ~ x * t + region + (x | g)", "bernoulli"),
    ("count ~ x + t + region + offset(log(time)) + (1 | g) + (1 | h)", "poisson"),
    ("number ~ x * t + region + (x | g)", "gaussian"),
    ("level ~ x + t + region + (1 | g)", "ordinal"),
]


def with_normal_draws(formula, family, data, sd, **changes):
    """A fit with 1,000 made-up draws, which have this sd around some valid parameters."""
    fit = at_made_up_draws(formula, data, sds=(0.5, 0.9), draws=1, family=family)
    centre = fit._posterior.theta
    centre = centre * np.where(np.isin(fit.model._spec.layout.labels, "cut[1]"), 3, 1)
    theta = centre + sd * np.random.default_rng(2).normal(size=(2, 500, centre.shape[-1]))
    return br.Fit(replace(fit._posterior, theta=theta, **changes), fit.model)


def assert_loo_equals_that_in_logs(posterior):
    """Compare every score, and each draw's influence; return the mask of rows left to logs."""
    training = posterior.spec.training
    parts = list(loo.left_out(posterior, training))
    density, log_weights, k, failed = (
        np.concatenate(same) for same in [*zip(*parts, strict=True)][1:]
    )
    full = loo.importance.smooth(posterior.log_ratio)[0]
    shares = special.softmax(density + log_weights, axis=1) - np.exp(log_weights)
    found = loo.pointwise(posterior, training)
    np.testing.assert_allclose(found.elpd, special.logsumexp(density + log_weights, 1), atol=1e-12)
    np.testing.assert_allclose(found.fitted, special.logsumexp(density + full, 1), atol=1e-12)
    np.testing.assert_allclose(found.k, k, atol=1e-8)
    np.testing.assert_array_equal(found.failed, failed)
    np.testing.assert_allclose(found.influence, len(full) * shares[~failed].sum(0), atol=1e-8)
    return loo._of_ordinary_rows(posterior, training)[2]


@pytest.mark.parametrize(("formula", "family"), MODELS)
@pytest.mark.parametrize("sd", [1e-6, 0.05])
def test_loo_on_likelihoods_equals_loo_in_logs(formula, family, sd):
    fit = with_normal_draws(formula, family, table(), sd)
    assert assert_loo_equals_that_in_logs(fit._posterior).mean() < 0.5


def test_loo_corrects_an_approximation_as_it_does_in_logs():
    stats = {"log_ratio": 0.3 * np.random.default_rng(3).normal(size=(2, 500))}
    fit = with_normal_draws(*MODELS[0], table(), 0.05, stats=stats)
    assert not assert_loo_equals_that_in_logs(fit._posterior).any()


def test_loo_leaves_an_outlier_and_a_lone_level_to_logs():
    data = table()
    data.loc[0, "count"] = 5000
    data.loc[1, "g"] = 99
    fit = with_normal_draws("count ~ x + (1 | g)", "poisson", data, 0.05)
    assert np.flatnonzero(assert_loo_equals_that_in_logs(fit._posterior)).tolist() == [0, 1]


def test_loo_leaves_a_row_of_high_leverage_to_logs():
    data = table().assign(alone=np.arange(48) == 5)
    fit = with_normal_draws("number ~ alone", "gaussian", data, 0.0)
    theta = fit._posterior.theta.copy()
    # The row's predictor has an sd of 0.96 sigma: its leverage is 0.92, and its tail is cut short.
    even = np.random.default_rng(0).permutation(special.ndtri(np.linspace(0.002, 0.998, 1000)))
    shift = 0.96 * theta[..., -1] * (even / even.std()).reshape(2, 500)
    theta[..., 1] = data.number[5] - theta[..., 0] + shift
    posterior = replace(fit._posterior, theta=theta)
    assert 0.3 < loo._of_ordinary_rows(posterior, posterior.spec.training)[0][1, 5] < 0.66
    assert np.flatnonzero(assert_loo_equals_that_in_logs(posterior)).tolist() == [5]


@pytest.mark.filterwarnings("ignore:The average that divides")
@pytest.mark.parametrize(("formula", "family"), MODELS)
@pytest.mark.parametrize("groups", [True, "population"])
def test_subgroups_in_one_pass_equal_each_alone(monkeypatch, formula, family, groups):
    data = table().assign(cell=np.random.default_rng(0).choice(3, 48, p=[0.7, 0.1, 0.2]))
    fit = at_made_up_draws(formula, data, family=family)
    options = {"groups": groups, "weights": "time"}
    for ask in (fit.effect_draws, fit.average_draws):
        with monkeypatch.context() as patch:
            # Subgroups then start and end within blocks, and span the threads' pieces.
            patch.setattr(rows, "BLOCK_CELLS", 12)
            patch.setattr(predictor, "BLOCK_CELLS", 18)
            together = ask(data=data, by="cell", **options)
        for cell, own in data.groupby("cell"):
            found = together.loc[:, together.columns.get_level_values("cell") == cell]
            # A varying slope's quadrature rule depends on the other rows of its block.
            error = 1e-4 if groups is not True and "(x |" in formula else 1e-9
            np.testing.assert_allclose(found, ask(data=own, **options), atol=error)


def interpolated_and_exact(monkeypatch, fit, **options):
    """Draws of the effects by both routes, and how many sizes of sample the first one tried."""
    exact = fit.effect_draws(**options)
    tries = []
    at_draws = Averager.at_draws
    monkeypatch.setattr(Averager, "at_draws", lambda *both: tries.append(1) or at_draws(*both))
    monkeypatch.setattr("bayesreg.inference.plan._FEWEST_INTERPOLATED", 0)
    return fit.effect_draws(**options), exact, len(tries)


@pytest.mark.parametrize(("formula", "family"), [*MODELS[:3], MODELS[4]])
@pytest.mark.parametrize("kind", ["difference", "ratio"])
def test_interpolated_effects_equal_the_exact_in_every_draw(monkeypatch, formula, family, kind):
    fit = with_normal_draws(formula, family, table(300), 0.005)
    found, exact, _ = interpolated_and_exact(monkeypatch, fit, by="t", kind=kind)
    errors = (found - exact).abs().max()
    assert errors.any()
    assert (errors <= interpolation.TOLERANCE * exact.std()).all()


def test_a_heavy_tailed_posterior_falls_back_to_every_draw(monkeypatch):
    fit = with_normal_draws(*MODELS[0], table(300), 0.0)
    theta = fit._posterior.theta
    theta = theta + 0.1 * np.random.default_rng(0).standard_t(2, theta.shape)
    fit = br.Fit(replace(fit._posterior, theta=theta), fit.model)
    found, exact, tries = interpolated_and_exact(monkeypatch, fit, name="x")
    assert tries
    assert found.equals(exact)


def test_a_level_that_the_sampled_rows_lack_is_noticed(monkeypatch):
    data = table(300)
    unsampled = np.setdiff1d(range(300), np.random.default_rng(0).choice(300, 120, replace=False))
    data["rare"] = data.index == unsampled[0]
    fit = with_normal_draws("event ~ x + rare + (1 | g)", "bernoulli", data, 0.02)
    found, exact, tries = interpolated_and_exact(monkeypatch, fit, name="x", by="rare")
    assert tries
    assert found.equals(exact)


@pytest.mark.parametrize(("accelerate", "groups"), [(False, "population"), (True, True)])
def test_no_interpolation_without_acceleration_or_with_fitted_levels(
    monkeypatch, accelerate, groups
):
    fit = with_normal_draws(*MODELS[0], table(300), 0.005)
    spec = fit._posterior.spec.with_acceleration(accelerate)
    fit = br.Fit(replace(fit._posterior, spec=spec), fit.model)
    assert not interpolated_and_exact(monkeypatch, fit, groups=groups)[2]


def test_a_warning_counts_all_the_rows_and_not_those_sampled(monkeypatch):
    data = table(300)
    fit = with_normal_draws("event ~ bs(x, df=4) + (1 | g)", "bernoulli", data, 0.005)
    monkeypatch.setattr("bayesreg.inference.plan._FEWEST_INTERPOLATED", 0)
    with pytest.warns(br.errors.DataWarning) as caught:
        fit.effects("x", kind="ratio")
    beyond = (data.x + 1 > data.x.max()).sum()
    assert {str(each.message).split(" rows")[0] for each in caught} == {f"{beyond} of 300"}
