"""A family that has only its PyMC form and a NumPy density that cannot be traced."""

from itertools import chain

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import simulated
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesreg as br
from bayesreg.data.rows import LEAST, MOST
from bayesreg.model import families
from bayesreg.model.families import domains
from bayesreg.model.families.base import ETA, SIGMA, BaseFamily
from bayesreg.model.families.boundable import is_boundable
from bayesreg.model.families.censoring import Censored
from bayesreg.model.families.derivatives import traceable
from bayesreg.model.families.truncation import Truncated
from bayesreg.model.families.zeros import ZeroInflated


class Gumbel(BaseFamily):
    name = "gumbel"
    equation = "Gumbel(mu, sigma)"
    auxiliary = (SIGMA,)
    mu_is_mean = False

    def distribution(self, values):
        return pm.Gumbel, {"mu": values[ETA], "beta": values["sigma"]}

    def logpdf(self, y, values):
        return stats.gumbel_r.logpdf(y, values[ETA], values["sigma"])


class Successes(BaseFamily):
    name = "successes"
    domain = domains.EVENTS
    links = ("logit",)
    requires = "trials"

    def distribution(self, values):
        return pm.Binomial, {"n": values["trials"], "logit_p": values[ETA]}

    def logpdf(self, y, values):
        return stats.binom.logpmf(y, values["trials"], self.mu(values))


def untraceable(family, method="logpdf"):
    """The same family, but one method turns its arguments into arrays, as scipy.stats does."""

    def on_arrays(self, y, values, *more):
        return getattr(family, method)(y, {k: np.asarray(v) for k, v in values.items()}, *more)

    return type("Opaque", (type(family),), {method: on_arrays})(family.link, family.known)


def assert_same_derivatives(ours, exact, y, values):
    (first, second), (true_first, true_second) = (f.derivatives(y, values) for f in (ours, exact))
    for got, true in zip(chain(first, *second), chain(true_first, *true_second), strict=True):
        assert_allclose(got, true, rtol=2e-6, atol=1e-6 * np.abs(true).mean())
    got, true = (f.partials(y, values, [(ETA,) * 3])[0] for f in (ours, exact))
    assert_allclose(got, true, atol=1e-3 * (np.abs(true_second[0][0]) ** 1.5).mean())


@pytest.mark.parametrize(("name", "link"), simulated.VARIANTS)
def test_every_built_in_family_can_be_traced(name, link):
    family = simulated.likelihood(name, link)
    assert traceable(family)
    if is_boundable(family):
        assert traceable(Censored.of(Truncated.of(family, low=None, high=None)))


def test_a_density_or_a_tail_that_cannot_be_traced_is_noticed():
    assert traceable(br.Family("own", dist="Poisson", link="log"))
    assert not traceable(Gumbel("identity"))
    assert not traceable(Successes("logit", "trials"))
    family = untraceable(families.get("gamma"), "log_tail")
    assert traceable(family)
    assert not traceable(Censored.of(family))
    assert not traceable(Truncated.of(family, low=2.0))


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (0, 1e-9), (0, 1e9), (1e7, 1)])
def test_numerical_derivatives_do_not_depend_on_the_units(origin, unit):
    exact = families.get("studentt")
    y = origin + unit * np.array([-30, -2, 0, 0.01, 1, np.sqrt(3), 5])
    values = {ETA: np.full(len(y), float(origin)), "sigma": unit, "nu": 3.0}
    assert_same_derivatives(untraceable(exact), exact, y, values)


@pytest.mark.parametrize("name", ["poisson", "negativebinomial", "gamma", "weibull", "beta"])
@pytest.mark.parametrize("shape", [0.4, 300.0])
def test_numerical_derivatives_equal_exact_ones(name, shape):
    exact, rng = families.get(name), np.random.default_rng(0)
    values = {ETA: rng.normal(size=(30, 2))} | dict.fromkeys(exact.parameters, np.full(2, shape))
    values[ETA][:, 1] = values[ETA][:, 0] + 0.01
    y = exact.simulate(rng, values)[:, :1]
    assert_same_derivatives(untraceable(exact), exact, y, values)


def test_the_information_follows_from_numerical_derivatives():
    values = {ETA: np.array([-3.0, 0, 8]), "alpha": 2.5}
    assert_allclose(untraceable(families.get("gamma")).information(values), 2.5, rtol=1e-6)


def test_numerical_derivatives_of_a_censored_family_with_extra_zeros():
    poisson, y = families.get("poisson"), np.array([0.0, 0, 2, 3])
    ours, exact = (Censored.of(ZeroInflated.of(f)) for f in (untraceable(poisson), poisson))
    logit, known = np.array([-6, 0.2, 1, 4]), {LEAST: y, MOST: y + [0, 0, 0, np.inf]}
    values = known | {ETA: np.full(4, 0.5), "zero": special.expit(logit), "link(zero)": logit}
    assert_same_derivatives(ours, exact, y, values)
    linked, wanted = known | {ETA: values[ETA], "zero": logit}, (("zero",), ("zero", ETA))
    got, true = (f.linked_partials(y, linked, wanted, (("zero", "logit"),)) for f in (ours, exact))
    assert_allclose(got, true, atol=1e-8)


def test_differences_stay_inside_a_support_that_moves_with_eta():
    class Shifted(BaseFamily):
        def logpdf(self, y, values):
            return stats.expon.logpdf(y, values[ETA])

    assert_allclose(Shifted("identity").score(np.array([1e-5, 3]), {ETA: 0.0}), 1, rtol=1e-6)


def test_the_distribution_function_mean_and_draws_come_from_pymc():
    family, values = Gumbel("identity"), {ETA: np.array([-1.0, 2]), "sigma": 0.7}
    oracle, y = stats.gumbel_r(values[ETA], 0.7), np.array([[-1.5], [0], [3]])
    assert_allclose(family.cdf(y, values), oracle.cdf(y), rtol=1e-6)
    assert_allclose(family.expectation(values), oracle.mean(), rtol=1e-6)
    assert_allclose(family.invert(np.log(0.2), np.log(0.8), values), oracle.ppf(0.2), rtol=1e-6)
    draws = family.simulate(np.random.default_rng(0), {ETA: np.full(2000, 2.0), "sigma": 0.7})
    assert stats.kstest(draws, stats.gumbel_r(2, 0.7).cdf).pvalue > 1e-3
    counts = Successes("logit", "trials").cdf(y, {ETA: np.zeros(2), "trials": 7.0})
    assert_allclose(counts, stats.binom.cdf(y, 7, [0.5, 0.5]), rtol=1e-6)


def test_the_maximum_likelihood_estimate_equals_scipys():
    from bayesreg.posterior import points

    y = stats.gumbel_r(5000, 300).rvs(200, random_state=0)
    model = br.glm("y ~ 1", pd.DataFrame({"y": y}), family=Gumbel("identity"))
    assert_allclose(points.of_spec(model._spec, "mle").theta, stats.gumbel_r.fit(y), rtol=1e-7)


def test_a_fit_predicts_scores_checks_and_reloads(tmp_path, monkeypatch):
    monkeypatch.setitem(families.REGISTRY, "gumbel", Gumbel)
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    data = pd.DataFrame({"x": x, "y": rng.gumbel(1 + 0.5 * x, 0.7)})
    fit = br.glm("y ~ x", data, family="gumbel").fit("laplace", resample=True, draws=100)
    table, new = fit.summary(), pd.DataFrame({"x": [0.0]})
    assert (np.abs(table["mean"] - [1, 0.5, 0.7]) < 4 * table["sd"]).all()
    posterior = stats.gumbel_r(fit.draws()["Intercept"], fit.draws()["sigma"])
    assert_allclose(fit.predict(new)["mean"], posterior.mean().mean(), rtol=1e-6)
    assert_allclose(fit.predict(new, kind="median")["mean"], posterior.median().mean(), rtol=1e-6)
    assert_allclose(fit.effects("x")["mean"], table.loc["x", "mean"], rtol=1e-4)
    assert fit.loo().elpd < fit.log_likelihood().total
    assert fit.ppc().p_value.between(0.001, 0.999).all()
    assert np.isfinite(fit.residuals()).all()
    assert len(fit.checks())
    fit.save(tmp_path / "fit.nc")
    assert br.load(tmp_path / "fit.nc").predict(new).equals(fit.predict(new))


def test_nuts_runs_its_pymc_form_on_either_path():
    y = stats.gumbel_r(5, 3).rvs(60, random_state=0)
    model = br.glm("y ~ 1", pd.DataFrame({"y": y}), family=Gumbel("identity"))
    assert model.plan().accelerators == ["tuned coordinates"]
    spec = model._spec

    def log_density(location, sigma):
        priors = spec.log_prior(np.column_stack([location.ravel(), sigma.ravel()])).sum(axis=1)
        likelihood = stats.gumbel_r.logpdf(y, location[..., None], sigma[..., None]).sum(axis=-1)
        return likelihood + priors.reshape(sigma.shape)

    axes = np.linspace(2, 8, 121), np.linspace(1, 6, 101)
    _, means, sds = simulated.grid_posterior(log_density, *axes)
    for accelerate in (True, False):
        simulated.assert_moments(model.fit(accelerate=accelerate), means, sds)
