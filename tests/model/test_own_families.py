"""`br.Family`: means, tails and draws against SciPy, compiled loops, and whole fits."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bayesreg as br
from bayesreg.accelerate import tuned
from bayesreg.model.families.base import ETA
from bayesreg.model.priors.distributions import interpreted

FLAT, SHARE = br.Prior("HalfNormal", sigma=3), br.Prior("Beta", alpha=1, beta=1)
COUNTS = np.arange(3000)


class Oracle:
    """A SciPy distribution, truncated or censored to [low, high], with ``zero`` more mass at 0."""

    def __init__(self, base, low=-np.inf, high=np.inf, censored=False, zero=0.0):
        self.base, self.low, self.high, self.censored, self.zero = base, low, high, censored, zero
        self.discrete = hasattr(base, "pmf")
        self.below, self.above = base.cdf(low - self.discrete), base.sf(high)
        self.mass = base.sf(low - self.discrete) - self.above

    def cdf(self, y):
        inside = self.base.cdf(y)
        if not self.censored:
            inside = (self.base.sf(self.low - self.discrete) - self.base.sf(y)) / self.mass
        inside = np.where(y < self.low, 0, np.where(y >= self.high, 1, inside))
        return self.zero * (y >= 0) + (1 - self.zero) * inside

    def mean(self):
        if self.discrete:
            return (1 - self.cdf(COUNTS)).sum()
        ends = np.clip([self.low, self.high], *self.base.support())
        middle = np.clip(self.base.median(), *ends)
        total = sum(
            integrate.quad(lambda y: y * self.base.pdf(y) / self.mass, a, b)[0]
            for a, b in ((ends[0], middle), (middle, ends[1]))
        )
        if self.censored:
            piles = ((self.low, self.below), (self.high, self.above))
            total = total * self.mass + sum(at * mass for at, mass in piles if mass)
        return (1 - self.zero) * total


def wrapped(dist, **bounds):
    return lambda mu, s: {"dist": dist(mu, s), "lower": None, "upper": None} | bounds


def normal(mu, s):
    return pm.Normal.dist(mu, s)


def nbinom(mu, alpha):
    return stats.nbinom(alpha, alpha / (alpha + mu))


# Each has the log link and one parameter, s: the PyMC name, its arguments, and the oracle.
CASES = {
    "lognormal": (
        "LogNormal",
        lambda mu, s: {"mu": mu / 3, "sigma": s},
        lambda mu, s: Oracle(stats.lognorm(s, scale=np.exp(mu / 3))),
    ),
    "weibull": (
        "Weibull",
        lambda mu, s: {"alpha": 2 * s, "beta": mu},
        lambda mu, s: Oracle(stats.weibull_min(2 * s, scale=mu)),
    ),
    "gumbel": (
        "Gumbel",
        lambda mu, s: {"mu": mu, "beta": s},
        lambda mu, s: Oracle(stats.gumbel_r(mu, s)),
    ),
    "skew-normal": (
        "SkewNormal",
        lambda mu, s: {"mu": mu, "sigma": s, "alpha": 3},
        lambda mu, s: Oracle(stats.skewnorm(3, mu, s)),
    ),
    "binomial": (
        "Binomial",
        lambda mu, s: {"n": 12, "p": mu / (mu + 4 * s)},
        lambda mu, s: Oracle(stats.binom(12, mu / (mu + 4 * s))),
    ),
    "zero-inflated poisson": (
        "ZeroInflatedPoisson",
        lambda mu, s: {"mu": mu, "psi": s},
        lambda mu, s: Oracle(stats.poisson(mu), zero=1 - s),
    ),
    "zero-inflated negative binomial": (
        "ZeroInflatedNegativeBinomial",
        lambda mu, s: {"mu": mu, "psi": s, "alpha": 2},
        lambda mu, s: Oracle(nbinom(mu, 2), zero=1 - s),
    ),
    "hurdle poisson": (
        "HurdlePoisson",
        lambda mu, s: {"mu": mu, "psi": s},
        lambda mu, s: Oracle(stats.poisson(mu), 1, zero=1 - s),
    ),
    "hurdle negative binomial": (
        "HurdleNegativeBinomial",
        lambda mu, s: {"mu": mu, "psi": s, "alpha": 2},
        lambda mu, s: Oracle(nbinom(mu, 2), 1, zero=1 - s),
    ),
    "hurdle gamma": (
        "HurdleGamma",
        lambda mu, s: {"alpha": 3, "beta": 3 / mu, "psi": s},
        lambda mu, s: Oracle(stats.gamma(3, scale=mu / 3), zero=1 - s),
    ),
    "hurdle lognormal": (
        "HurdleLogNormal",
        lambda mu, s: {"mu": mu / 3, "sigma": 0.5, "psi": s},
        lambda mu, s: Oracle(stats.lognorm(0.5, scale=np.exp(mu / 3)), zero=1 - s),
    ),
    "tobit": (
        "Censored",
        wrapped(normal, lower=1),
        lambda mu, s: Oracle(stats.norm(mu, s), 1, censored=True),
    ),
    "censored logistic": (
        "Censored",
        wrapped(pm.Logistic.dist, lower=1, upper=4),
        lambda mu, s: Oracle(stats.logistic(mu, s), 1, 4, censored=True),
    ),
    "censored poisson": (
        "Censored",
        wrapped(lambda mu, s: pm.Poisson.dist(mu * s), lower=1, upper=4),
        lambda mu, s: Oracle(stats.poisson(mu * s), 1, 4, censored=True),
    ),
    "truncated normal": (
        "Truncated",
        wrapped(normal, lower=3),
        lambda mu, s: Oracle(stats.norm(mu, s), 3),
    ),
    "truncated gamma": (
        "Truncated",
        wrapped(lambda mu, s: pm.Gamma.dist(4 * s, 4 * s / mu), lower=2, upper=9),
        lambda mu, s: Oracle(stats.gamma(4 * s, scale=mu / 4 / s), 2, 9),
    ),
    "truncated cauchy": (
        "Truncated",
        wrapped(pm.Cauchy.dist, lower=0, upper=20),
        lambda mu, s: Oracle(stats.cauchy(mu, s), 0, 20),
    ),
    "truncated poisson": (
        "Truncated",
        wrapped(lambda mu, s: pm.Poisson.dist(mu * s), lower=3),
        lambda mu, s: Oracle(stats.poisson(mu * s), 3),
    ),
}


# In these, s and the intercept enter only together, so no fit can tell them apart.
UNIDENTIFIED = ("binomial", "censored poisson", "truncated poisson")


def family_of(name):
    dist, arguments, _ = CASES[name]
    return br.Family(name, dist=dist, arguments=arguments, link="log", priors={"s": SHARE})


@pytest.mark.parametrize("name", CASES)
def test_means_tails_and_draws_against_scipy(name):
    family, rng = family_of(name), np.random.default_rng(0)
    mu, s = np.array([0.6, 2.0, 7.0]), np.array([0.5, 0.9, 0.7])
    oracles = [CASES[name][2](*pair) for pair in zip(mu, s, strict=True)]
    eta, y = np.log(mu), np.array([-1, 0, 1, 2, 3, 4, 6, 10.0])[:, None]
    assert family.discrete == oracles[0].discrete
    assert_allclose(family.expectation({ETA: eta, "s": s}), [o.mean() for o in oracles], rtol=1e-5)
    below = np.hstack([oracle.cdf(y) for oracle in oracles])
    assert_allclose(family.cdf(y, {ETA: eta, "s": s}), below, atol=1e-6)
    assert_allclose(family.sf(y, {ETA: eta, "s": s}), 1 - below, atol=1e-6)
    draws = family.simulate(rng, {ETA: np.tile(eta, (4000, 1)), "s": s})
    # The Dvoretzky-Kiefer-Wolfowitz bound, at 1 in 100,000.
    assert np.abs((draws <= y[:, None]).mean(axis=1) - below).max() < np.sqrt(np.log(2e5) / 8000)


@pytest.mark.parametrize(
    "name", ["truncated normal", pytest.param("truncated gamma", marks=pytest.mark.slow)]
)
def test_derivatives_where_pytensor_has_none(name):
    y, eta, h = np.array([3.2, 4, 3.5]), np.array([1, 1.2, 0.5]), 1e-4

    def logp(up, wider):
        laws = (CASES[name][2](mu, 0.7 + wider * h) for mu in np.exp(eta + up * h))
        return np.array([o.base.logpdf(v) - np.log(o.mass) for o, v in zip(laws, y, strict=True)])

    first, second = family_of(name).derivatives(y, {ETA: eta, "s": 0.7})
    for k, (a, b) in enumerate([(1, 0), (0, 1)]):
        assert_allclose(first[k], (logp(a, b) - logp(-a, -b)) / (2 * h), atol=1e-5)
        assert_allclose(
            second[k][k], (logp(a, b) + logp(-a, -b) - 2 * logp(0, 0)) / h**2, atol=1e-3
        )


def simulated(name, n=300):
    rng = np.random.default_rng(1)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": family_of(name).simulate(rng, {ETA: 1 + 0.3 * x, "s": 0.7})})


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "tobit" else pytest.mark.slow)
        for name in CASES
        if name not in UNIDENTIFIED
    ],
)
# Under truncation Laplace is rightly doubted, but the means are checked on its own draws.
@pytest.mark.filterwarnings("ignore:The Laplace approximation fails its check")
def test_a_fit_recovers_the_truth_and_reports_the_mean_of_y(name):
    data, oracle = simulated(name), CASES[name][2]
    fit = br.glm("y ~ x", data, family=family_of(name)).fit("laplace", resample=True, draws=20)
    table = fit.summary()
    assert (np.abs(table["mean"] - [1, 0.3, 0.7]) < 4 * table["sd"]).all(), table

    def mean_at(x):
        return np.mean([oracle(np.exp(a + b * x), s).mean() for a, b, s in fit.draws().to_numpy()])

    new, (low, high) = pd.DataFrame({"x": [0.5]}), map(mean_at, (0.49, 0.51))
    assert_allclose(fit.predict(new)["mean"], (low + high) / 2, rtol=1e-4)
    assert_allclose(fit.effects("x", data=new)["mean"], (high - low) / 0.02, rtol=1e-3)
    assert_allclose(fit.effects("x", values=[0.49, 0.51])["mean"], high - low, rtol=1e-3)


def test_a_mean_that_does_not_exist_is_not_given():
    cauchy = br.Family("cauchy", dist="Cauchy", arguments=lambda mu: {"alpha": mu, "beta": 1})
    data = pd.DataFrame({"x": np.arange(80.0), "y": np.random.default_rng(0).standard_cauchy(80)})
    fit = br.glm("y ~ x", data, family=cauchy).fit("laplace", resample=True, draws=50)
    for ask in (fit.predict, fit.effects, fit.r2):
        with pytest.warns(br.EstimateWarning, match="too heavy for y to have a mean"):
            assert np.isnan(ask()["mean"]).all()
    with pytest.warns(br.EstimateWarning, match="too heavy"):
        result = fit.predict(kind="response")
    assert result["mean"].isna().all()
    assert result["upper"].notna().all()


def half_cauchy(mu, s):
    return pm.HalfCauchy.dist(mu * s)


# PyMC's name, its arguments, and whether there is a mean at s = 0.8 and at s = 3.
TAILS = {
    "half-cauchy": ("HalfCauchy", lambda mu, s: {"beta": mu * s}, [False, False]),
    "half-t": ("HalfStudentT", lambda mu, s: {"nu": s, "sigma": mu}, [False, True]),
    "t": ("StudentT", lambda mu, s: {"nu": s, "mu": mu}, [False, True]),
    "pareto": ("Pareto", lambda mu, s: {"alpha": s, "m": mu}, [False, True]),
    "inverse gamma": ("InverseGamma", lambda mu, s: {"alpha": s, "beta": mu}, [False, True]),
    "mixture of t": (
        "Mixture",
        lambda mu, s: {
            "w": [0.5, 0.5],
            "comp_dists": pm.StudentT.dist(nu=s[:, None], mu=stacked(mu, -mu)),
        },
        [False, True],
    ),
    "cut below": ("Truncated", wrapped(half_cauchy, lower=1), [False, False]),
    "cut above": ("Truncated", wrapped(half_cauchy, upper=9), [True, True]),
    "censored below": ("Censored", wrapped(half_cauchy, lower=1), [False, False]),
    "cauchy cut above": ("Censored", wrapped(pm.Cauchy.dist, upper=9), [False, False]),
}


@pytest.mark.filterwarnings("ignore:.*too heavy for y to have a mean")
@pytest.mark.parametrize("name", TAILS)
def test_only_light_tails_have_a_mean(name):
    dist, arguments, expected = TAILS[name]
    family = br.Family(name, dist=dist, arguments=arguments, link="log", priors={"s": SHARE})
    mean = family.expectation({ETA: 0.3, "s": np.array([0.8, 3.0])})
    assert np.isfinite(mean).tolist() == expected
    assert np.isnan(mean).tolist() == [not exists for exists in expected]


@pytest.mark.parametrize("name", ["zero-inflated poisson", "hurdle gamma", "tobit", "weibull"])
def test_an_invalid_parameter_spoils_only_its_own_case(name):
    family = family_of(name)
    result = family.logpdf(2.0, {ETA: 0.5, "s": np.array([0.7, -1])})
    assert result.tolist() == [family.logpdf(2.0, {ETA: 0.5, "s": 0.7}), -np.inf]


def test_a_response_outside_the_support_is_named():
    data = pd.DataFrame({"y": [0, 3, -1, 2]})
    with pytest.raises(br.BayesRegError, match="1 of 4 rows"):
        br.glm("y ~ 1", data, family=family_of("zero-inflated poisson"))


def test_a_mean_that_needs_quadrature():
    family = br.Family("share", dist="LogitNormal", priors={"sigma": FLAT})
    nodes, weights = special.roots_hermitenorm(120)
    eta = np.array([-6.0, 0.3, 2.0])
    wanted = special.expit(eta[:, None] + 1.5 * nodes) @ weights / weights.sum()
    assert_allclose(family.expectation({ETA: eta, "sigma": 1.5}), wanted, rtol=1e-5)


def stacked(*parts):
    return pt.stack(parts, axis=-1)


# Densities that index, join or sum along an axis of their own, or that need rarer functions.
SHAPED = {
    "Categorical": lambda mu, s: {"logit_p": stacked(mu, s, 0 * mu)},
    "OrderedLogistic": lambda mu, s: {"eta": mu, "cutpoints": stacked(-s, s)},
    "NormalMixture": lambda mu, s: {"w": [0.9, 0.1], "mu": mu[:, None], "sigma": stacked(s, 5 * s)},
    "HurdleNegativeBinomial": lambda mu, s: {"psi": s, "mu": mu, "alpha": s},
    "VonMises": lambda mu, s: {"mu": mu, "kappa": s},
    "TruncatedNormal": lambda mu, s: {"mu": mu, "sigma": s, "lower": -0.5},
}


@pytest.mark.parametrize("dist", SHAPED)
def test_the_compiled_loop_equals_pymc(dist):
    family = br.Family(dist, dist=dist, arguments=SHAPED[dist], link="log", priors={"s": SHARE})
    data = pd.DataFrame({"x": np.linspace(-1, 1, 9), "y": np.arange(9) % 3})
    kernel = tuned.kernel(br.glm("y ~ 0 + x", data, family=family)._spec)
    mu, s = pt.dvectors(2)
    logp = pm.logp(getattr(pm, dist).dist(**SHAPED[dist](mu, s)), data.y.to_numpy()).sum()

    def plain(slope, share):
        return logp.eval({mu: np.exp(slope * data.x), s: np.full(9, share)}, mode=interpreted())

    theta = np.array([0.4, 0.7])
    slopes = [(plain(*theta + h) - plain(*theta - h)) / 2e-5 for h in 1e-5 * np.eye(2)]
    assert_allclose(np.append(*kernel(theta)), [plain(*theta), *slopes], rtol=1e-7)


def test_distribution_functions_of_a_mixture_and_of_an_angle():
    y, values = np.array([-2.0, 0.3, 1.5]), {ETA: 0.2, "s": 0.7}
    mixture = 0.9 * stats.norm.cdf(y, 0.2, 0.7) + 0.1 * stats.norm.cdf(y, 0.2, 3.5)
    angle = stats.vonmises(0.7, 0.2).cdf
    for dist, expected in (("NormalMixture", mixture), ("VonMises", angle(y) - angle(-np.pi))):
        family = br.Family(dist, dist=dist, arguments=SHAPED[dist], priors={"s": SHARE})
        assert_allclose(family.cdf(y, values), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("mean", "message"),
    [
        (lambda mu: mu - mu.mean(), "depends on the other rows"),
        (pt.sort, "depends on the other rows"),
    ],
)
def test_a_density_that_is_not_row_by_row_is_refused(mean, message):
    with pytest.raises(br.BayesRegError, match=message):
        br.Family("bad", dist="Normal", arguments=lambda mu: {"mu": mean(mu)})


def test_a_density_with_an_op_that_cannot_be_traced_gives_the_same_posterior():
    def looped(mu, s):
        doubled = pytensor.scan(lambda x: 2 * x, sequences=[mu], return_updates=False)
        return {"mu": doubled / 2, "sigma": s}

    rng, priors = np.random.default_rng(0), {"s": br.Prior("HalfNormal", sigma=2)}
    data = pd.DataFrame({"x": rng.normal(size=150), "y": rng.normal(size=150), "w": 2})
    kinds = (looped, lambda mu, s: {"mu": mu, "sigma": s})
    slow, quick = (br.Family("own", dist="Normal", arguments=a, priors=priors) for a in kinds)
    with pytest.warns(br.PerformanceWarning, match="called through Python"):
        ours = br.glm("y ~ x", data, family=slow, weights="w").fit("laplace", draws=50)
    theirs = br.glm("y ~ x", data, family=quick, weights="w").fit("laplace", draws=50)
    assert_allclose(ours.draws(), theirs.draws(), atol=1e-6)
    assert ours.log_evidence().value == pytest.approx(theirs.log_evidence().value, abs=1e-6)
    assert_allclose(ours.predict(), theirs.predict(), atol=1e-6)
