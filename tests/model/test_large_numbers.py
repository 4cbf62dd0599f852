"""Huge counts, shapes and weights: densities against mpmath, and fits against their limits."""

import itertools
from dataclasses import replace

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesreg as br
from bayesreg.accelerate.kernels import packing
from bayesreg.data.rows import Rows
from bayesreg.model import families
from bayesreg.model.families.base import ETA
from bayesreg.model.priors.layout import Layout, Variable

COUNTS = [0, 1, 7, 14, 256, 300, 4e9, 1e12, 1e15]
SHAPES = [1e-6, 0.3, 11.5, 1e4, 1e8, 1e13, 1e25]


@pytest.fixture(autouse=True)
def _many_digits():
    with mp.workdps(90):
        yield


def negativebinomial(y, eta, alpha):
    ways = mp.loggamma(y + alpha) - mp.loggamma(alpha) - mp.loggamma(y + 1)
    return ways + y * eta + alpha * mp.log(alpha) - (y + alpha) * mp.log(mp.exp(eta) + alpha)


def poisson(y, eta):
    return y * eta - mp.exp(eta) - mp.loggamma(y + 1)


def gamma(y, eta, alpha):
    rate = alpha * mp.exp(-eta)
    return alpha * mp.log(rate) + (alpha - 1) * mp.log(y) - rate * y - mp.loggamma(alpha)


def fused(family, y, theta, **known):
    rows = Rows.of(pd.RangeIndex(1), np.ones((1, 1)), np.array([float(y)]))
    rows = replace(rows, known={name: np.array([float(value)]) for name, value in known.items()})
    layout = Layout.of_columns(1)
    scalars = (Variable(name, k, (name,), "family") for k, name in enumerate(family.parameters, 1))
    layout = replace(layout, variables=(*layout.variables, *scalars))
    return packing.over_rows(family, layout, rows)(np.array(theta))


def hold_to(exact, y, theta):
    """NumPy and the loop equal ``exact``, but for what moving eta by 2e-14 would do."""
    family, size = families.get(exact.__name__), len(theta)

    def derivative(*along, moved=0):
        orders = [along.count(k) for k in range(size)]
        at = [mp.mpf(theta[0]) + moved, *theta[1:]]
        return mp.diff(lambda *p: exact(mp.mpf(y), *map(mp.mpf, p)), at, orders)

    def close(ours, *along):
        expected = derivative(*along)
        slack = abs(derivative(*along, moved=2e-14) - expected) + 1e-11 * abs(expected)
        # The sampler moves log alpha, so that is the unit in which errors count.
        unit = theta[-1] ** -along.count(1)
        assert abs(float(ours) - expected) <= slack + 1e-12 * unit * (1 + y**0.5), (along, theta)

    at = (np.float64(y), dict(zip((ETA, *family.parameters), theta, strict=True)))
    (first, second), (value, gradient) = family.derivatives(*at), fused(family, y, theta)
    close(family.logpdf(*at))
    close(family.logpdf(at[0], {name: np.array(value) for name, value in at[1].items()}))
    close(value)
    for k in range(size):
        close(first[k], k)
        close(gradient[k], k)
        for j in range(k + 1):
            close(second[k][j], k, j)


@pytest.mark.parametrize("y", COUNTS)
def test_count_densities_equal_mpmath(y):
    centre = np.log(max(y, 1))
    for z in (-2.0, 0.1, 3.0):
        hold_to(poisson, y, [centre + z / max(y, 1) ** 0.5])
        for alpha in SHAPES:
            sd = min(1 / max(y, 1) + 1 / alpha, 1) ** 0.5
            hold_to(negativebinomial, y, [centre + z * sd, alpha])
    for eta in (-900.0, -40.0, 60.0):
        hold_to(poisson, y, [eta])
    for eta, alpha in itertools.product((-900.0, -40.0, 60.0, 900.0), (0.3, 1e8)):
        hold_to(negativebinomial, y, [eta, alpha])


@pytest.mark.parametrize("alpha", [1e-3, 2.5, 1e4, 1e8, 1e14])
def test_gamma_density_equals_mpmath(alpha):
    for y, z in itertools.product((1e-9, 3.0), (-2.0, 0.1, 3.0)):
        hold_to(gamma, y, [np.log(y) + z / max(alpha, 1) ** 0.5, alpha])


@pytest.mark.parametrize("nu", [0.2, 5.0, 23.5, 1e6, 1e15])
def test_student_t_loop_equals_mpmath(nu):
    def exact(nu):
        norm = mp.loggamma((nu + 1) / 2) - mp.loggamma(nu / 2) - mp.log(nu * mp.pi) / 2
        return norm - (nu + 1) / 2 * mp.log1p(4 / nu)

    value, gradient = fused(families.get("studentt"), 2.0, [0.0, 1.0, nu])
    assert value == pytest.approx(float(exact(mp.mpf(nu))), abs=1e-12)
    assert nu * gradient[2] == pytest.approx(float(nu * mp.diff(exact, nu)), abs=1e-12)


@pytest.mark.parametrize(("y", "trials"), [(0, 0), (0, 1e15), (3, 1e15), (100, 1e12), (5, 9)])
def test_rare_events_in_many_trials_equal_mpmath(y, trials):
    family, eta = families.get("binomial"), np.log((y + 1) / (trials + 2))
    ways = mp.log(mp.binomial(trials, y))
    expected = float(ways + y * mp.mpf(eta) - trials * mp.log1p(mp.exp(eta)))
    ours = family.logpdf(np.float64(y), {ETA: eta, "trials": np.float64(trials)})
    compiled, _ = fused(family, y, [eta], trials=trials)
    np.testing.assert_allclose([ours, compiled], expected, atol=1e-10)


@pytest.mark.parametrize("alpha", [0.5, 1e8, 1e18])
def test_negative_binomial_tails_equal_sums(alpha):
    family, y = families.get("negativebinomial"), np.arange(20.0)
    terms = [mp.exp(negativebinomial(k, mp.mpf(1), mp.mpf(alpha))) for k in range(20)]
    below = np.cumsum(terms)
    for tail, expected in ((family.cdf, below), (family.sf, 1 - below)):
        ours = tail(y, {ETA: 1.0, "alpha": alpha})
        np.testing.assert_allclose(ours, expected.astype(float), rtol=1e-9)


def counts(level, alpha, n=100):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    mu = level * np.exp(0.3 * x)
    return pd.DataFrame({"x": x, "y": rng.poisson(mu * rng.gamma(alpha, 1 / alpha, n))})


def classical(name, data, alpha):
    """The MLE of the coefficients at a known alpha, and its sds, by Fisher scoring."""
    x = np.column_stack([np.ones(len(data)), data.x])
    coef, y = np.array([np.log(data.y.mean()), 0.0]), data.y.to_numpy(float)
    for _ in range(100):
        mu = np.exp(x @ coef)
        precision = 1 / ((name != "gamma") / mu + (name != "poisson") / alpha)
        cov = np.linalg.inv(x.T * precision @ x)
        coef += cov @ (x.T @ (precision * (y / mu - 1)))
    return coef, np.sqrt(np.diag(cov))


@pytest.mark.parametrize(
    ("name", "level", "alpha"),
    [
        ("negativebinomial", 4e9, 3.0),
        ("negativebinomial", 1e12, 3.0),
        ("negativebinomial", 1e12, 1e8),
        ("negativebinomial", 4e9, 1e16),
        ("poisson", 1e12, 1e30),
        ("poisson", 1e12, 0.5),
        ("gamma", 1e15, 1e4),
        ("gamma", 1e15, 1e8),
    ],
)
def test_huge_counts_and_shapes_fit(name, level, alpha):
    data = counts(level, alpha, n=120)
    prior = br.Prior("LogNormal", mu=np.log(alpha), sigma=1)
    priors = None if name == "poisson" else {"alpha": prior}
    fit = br.glm("y ~ x", data, family=name, priors=priors).fit()
    ours, draws = fit.summary(), fit.draws()
    if name != "poisson":
        assert abs(np.log(draws.alpha / alpha).mean()) < 4 * np.log(draws.alpha).std()
        alpha = 1 / (1 / draws.alpha).mean()
    coef, sd = classical(name, data, alpha)
    # The mean of a log rate lies a little off its mode.
    assert (abs(ours["mean"][:2] - coef) < 0.1 * sd + 4 * ours.mcse_mean[:2]).all()
    np.testing.assert_allclose(ours.sd[:2], sd, rtol=0.1)


@pytest.mark.parametrize("method", ["nuts", "laplace", "vi", "exact"])
def test_weights_fit_up_to_their_limit_and_are_refused_past_it(method):
    data = counts(5, 3).assign(w=10**11)
    ours = br.linear("y ~ x", data, weights="w").fit(method).summary().loc["x"]
    line = np.polyfit(data.x, data.y, 1)
    sd = (data.y - np.polyval(line, data.x)).std(ddof=0) / data.x.std(ddof=0) / 1e13**0.5
    assert abs(ours["mean"] - line[0]) < 4 * ours.mcse_mean
    assert ours.sd == pytest.approx(sd, rel=0.1)
    with pytest.raises(br.BayesRegError, match=r"weights add up to 1e\+20; the limit is 1e\+13"):
        br.linear("y ~ x", data.assign(w=1e18), weights="w").fit(method)


def test_trials_fit_up_to_their_limit():
    data, trials = counts(5, 3), 3 * 10**12
    p = special.expit(0.3 * data.x)
    data["y"] = np.round(trials * p)
    ours = br.logistic("y ~ 0 + x", data, trials=trials).fit().summary().loc["x"]
    assert abs(ours["mean"] - 0.3) < 4 * ours.mcse_mean
    assert ours.sd == pytest.approx((trials * p * (1 - p) @ data.x**2) ** -0.5, rel=0.1)


@pytest.mark.parametrize(
    ("scale", "options", "message"),
    [
        (1e14, {"family": "poisson"}, "limit for the poisson family is 2e"),
        (1e4, {"family": "poisson", "weights": np.full(100, 1e10)}, "limit for the poisson"),
        (1e14, {"family": "binomial", "trials": 10**17}, "limit for the binomial"),
        (1e30, {"family": "negativebinomial"}, "limit for the negativebinomial"),
        (1, {"sigma": 1e-9}, "times the known sigma"),
    ],
)
def test_a_likelihood_that_float64_cannot_resolve_is_refused(scale, options, message):
    data = counts(5, 3)
    with pytest.raises(br.BayesRegError, match=message):
        br.glm("y ~ x", data.assign(y=data.y * scale), **options).fit()
