"""The checks pass right models of censored rows, and find what is wrong with others."""

import censored_tables
import misfits
import numpy as np
import pytest
from censored_tables import RIGHT, count_objections, objections
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bayesreg as br
from bayesreg.diagnostics.misfit import score_tests
from bayesreg.model import families
from bayesreg.model.families.base import ETA
from bayesreg.model.families.fisher import information
from bayesreg.posterior.penalised_fit import PenalisedFit


def test_right_models_with_few_events_pass():
    # At 3%, three objections in six have a chance of 0.0005.
    assert count_objections(*RIGHT[0], runs=6) <= 2


@pytest.mark.slow
@pytest.mark.parametrize(("family", "way", "share", "options"), RIGHT)
def test_right_models_pass_however_they_are_recorded(family, way, share, options):
    assert count_objections(family, way, share, options, 100) <= stats.binom.isf(1e-3, 100, 0.03)


@pytest.mark.parametrize(
    ("family", "way", "share", "options", "check", "advice"),
    [
        ("weibull", "right", 0.1, {"extra": ["bend"]}, "bend: x", "x"),
        ("weibull", "dropouts", 0.4, {"extra": ["spread"]}, "spread: x", "alpha ~ x"),
        ("weibull", "dropouts", 0.5, {"truth": "lognormal"}, "skew", "lognormal"),
        ("poisson", "right", 0.7, {"truth": "negativebinomial"}, "dispersion", "negativebinomial"),
        ("poisson", "right", 0.8, {"truth": "zeroinflated_poisson"}, "zeros", "zeroinflated"),
    ],
)
def test_a_misfit_is_found_through_the_censoring(family, way, share, options, check, advice):
    found = objections(censored_tables.model(family, way, share, 0, n=2000, **options))
    assert advice in found[check]


def test_a_dozen_events_under_late_entry_show_no_wrong_dispersion():
    assert count_objections("weibull", "late entry", 0.1, {"n": 150}, runs=12) <= 2


def test_a_prior_that_holds_the_dispersion_is_found():
    rng = np.random.default_rng(0)
    data = censored_tables.responses("lognormal", 600, rng, ())
    data, options = censored_tables.recorded(data, "dropouts", 0.4, rng)
    priors = {"sigma": br.Prior("LogNormal", mu=0.2, sigma=0.01)}
    model = br.glm("y ~ a + x", data, family="lognormal", priors=priors, **options)
    assert "prior of sigma" in objections(model)["dispersion"]


def test_a_level_without_events_is_no_bias():
    rng = np.random.default_rng(0)
    data = censored_tables.responses("weibull", 400, rng, ())
    data, options = censored_tables.recorded(data, "dropouts", 0.4, rng)
    data = data.assign(c=data.c | (data.g < 8), spared=data.g < 8)
    with pytest.warns(br.EstimateWarning, match="every row of a level is censored"):
        found = objections(br.glm("y ~ a + x + spared", data, family="weibull", **options))
    assert "bias" not in found


@pytest.mark.parametrize("recorded", ["censored", "truncated"])
def test_a_share_of_zeros_that_varies_is_found(recorded):
    rng = np.random.default_rng(0)
    data = censored_tables.responses("lognormal", 800, rng, ())
    data["y"] *= rng.random(800) > 0.15 + 0.3 * data.a
    data, options = {
        "censored": (data.assign(y=data.y.clip(upper=3), c=data.y > 3), {"censored": "c"}),
        "truncated": (data[data.y < 3], {"truncated": (None, 3)}),
    }[recorded]
    model = br.glm("y ~ a + x", data, family="hurdle_lognormal", **options)
    assert "zero ~ a" in objections(model)["zeros: a"]


def test_one_gross_outlier_is_named():
    rng = np.random.default_rng(0)
    data = censored_tables.responses("lognormal", 400, rng, ())
    data, options = censored_tables.recorded(data, "right", 0.6, rng)
    data.loc[7, ["y", "c"]] = 1e-4, False
    assert "row 7" in objections(br.glm("y ~ a + x", data, family="lognormal", **options))["tails"]


def test_a_score_is_the_mean_of_its_polynomial_over_the_range():
    def mean(low, high):
        def cubic(z):
            return (np.clip(z, -3.5, 3.5) ** 3 - 3 * np.clip(z, -3.5, 3.5)) * stats.norm.pdf(z)

        return integrate.quad(cubic, low, high)[0] / np.diff(stats.norm.cdf([low, high]))[0]

    ends = np.array([(-9, -1), (-0.5, 2), (1.5, 9), (1, 1 + 1e-10)])
    found = score_tests._mean_between(3, *stats.norm.cdf(ends.T))
    assert_allclose(found, [mean(*pair) for pair in ends], atol=1e-3)  # Its grid is of 0.01.


@pytest.mark.parametrize("name", ["zeroinflated_poisson", "zeroinflated_negativebinomial"])
def test_a_row_whose_mean_overflows_leaves_the_information_finite(name):
    values = {ETA: np.array([[0.0], [1.0], [950.0]]), "zero": 0.1, "alpha": 7.0}
    found = information(families.get(name), values)
    assert np.isfinite(found).all()
    assert (found[:2] > 0.3).all()


def test_the_information_of_a_weibull_row_is_its_cumulative_hazard():
    fit = misfits.fit(censored_tables.model("weibull", "late entry", 0.15, 0))
    model = PenalisedFit.of(fit._posterior, fit.model._spec.rows, priors=True)
    alpha, times = model.auxiliary["alpha"], (model.rows.response, model.rows.known["(low)"])
    upto, before = ((t / np.exp(model.eta)) ** alpha for t in times)
    assert_allclose(model.weights, alpha**2 * (upto - before), rtol=1e-6)
