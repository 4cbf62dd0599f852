"""Simulation-based calibration: the true value's rank among the draws is uniform."""

import re

import numpy as np
import pytest
import simulated
from scipy import stats

import bayesreg as br

P = br.Prior
RUNS, KEPT = 300, 99
SLOPES = {"Intercept": P("Normal", mu=0.3, sigma=0.7), "*": P("Normal", mu=0, sigma=0.5)}
POSITIVE = {"sigma": (4, 4), "nu": (6, 1), "alpha": (6, 2), "phi": (8, 1)}
# Ranks are uniform only if every run counts. One short chain fails the check of its ESS, and a
# small table drawn from the prior can be separated, lack zeros, or say less than the prior does.
EXPECTED = ("Convergence", "Estimate", "Data", "Prior")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(*(f"ignore::bayesreg.{kind}Warning" for kind in EXPECTED)),
]


def assert_calibrated(model, data, source=None, observe=lambda data, run: data):
    # PyMC draws from the plain model, so the truth owes nothing to the code under test.
    import pymc as pm

    truth = pm.sample_prior_predictive(RUNS, model=(source or model).to_pymc(), random_seed=0)
    prior, responses = truth["prior"], truth["prior_predictive"]["y"].values[0]
    ranks = []
    for run, y in enumerate(responses):
        try:
            again = model.with_data(observe(data.assign(y=y), run))
        except br.BayesRegError as error:
            # Ranks are uniform given any event of the data, such as that not all of it is zero.
            if not re.search("in every row|Every row", str(error)):
                raise
            continue
        tree = again.fit(draws=5 * KEPT, chains=1, seed=run).to_arviz()
        below = [
            (draws.values[0, ::5] < prior[name].values[0, run]).sum(axis=0)
            for name, draws in tree["posterior"].data_vars.items()
        ]
        ranks.append(np.hstack(below))
    assert len(ranks) > 0.9 * RUNS
    counts = np.array([np.bincount(column // 10, minlength=10) for column in np.array(ranks).T])
    assert stats.chisquare(counts, axis=1).pvalue.min() > 0.001 / len(counts), counts


def proper(name, link=None, data=None, **more):
    """A model whose priors give data of a sensible size, and its table."""
    family, priors = simulated.likelihood(name, link), dict(SLOPES)
    if data is None:
        data = simulated.table(name, link, n=25).eval("x = x - 1.5")
    for parameter in POSITIVE.keys() & family.parameters:
        priors[parameter] = P("Gamma", alpha=POSITIVE[parameter][0], beta=POSITIVE[parameter][1])
    if family.ordered:
        priors = {"*": SLOPES["*"], "cut": P("Normal", mu=0, sigma=1.5)}
    if "zero" in family.parameters:
        priors["zero"] = P("Beta", alpha=3, beta=6)
    if name == "beta":  # A mean near 0 or 1 gives draws that round to it.
        priors["*"], priors["phi"] = P("Normal", mu=0, sigma=0.2), P("Gamma", alpha=8, beta=0.4)
    options = simulated.options(name, link) | more
    return br.glm("y ~ x + z", data, priors=priors, **options), data


@pytest.mark.parametrize(("name", "link"), simulated.VARIANTS)
def test_every_family(name, link):
    assert_calibrated(*proper(name, link))


@pytest.mark.parametrize("name", ["gaussian", "weibull", "lognormal", "gamma", "poisson"])
def test_censoring(name):
    source, data = proper(name)
    discrete, hidden = name == "poisson", np.arange(len(data)) % 4 > 0

    def observe(data, run):
        return simulated.censor_at(data, np.array([1.0, 2.0, 4.0]), discrete, hidden)

    model = proper(name, data=observe(data, 0), censored="c", upper="up")[0]
    assert_calibrated(model, data, source, observe)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("gaussian", -1, 2), ("poisson", 1, None), ("lognormal", "entry", None)],
)
def test_truncation(name, low, high):
    data = simulated.table(name, n=25).eval("x = x - 1.5").eval("entry = t / 30")
    assert_calibrated(*proper(name, data=data.assign(y=1 + data.t // 5), truncated=(low, high)))


def test_a_formula_for_the_zeros():
    data = simulated.table("zeroinflated_poisson", n=36)
    priors = SLOPES | {f"zero~{k}": P("Normal", mu=-0.3, sigma=0.6) for k in ("Intercept", "*")}
    model = br.glm("y ~ z; zero ~ z", data, family="zeroinflated_poisson", priors=priors)
    assert_calibrated(model, data)


def test_varying_slopes():
    data = simulated.table(n=36)
    assert_calibrated(br.linear("y ~ z + (1 + z | g)", data), data)


@pytest.mark.parametrize(
    ("name", "parameter", "terms"),
    [("gaussian", "sigma", "z + (1 | g)"), ("studentt", "nu", "z"), ("gamma", "alpha", "z")],
)
def test_a_further_formula(name, parameter, terms):
    data = simulated.table(name, n=36)
    priors = SLOPES | {f"{parameter}~*": P("Normal", mu=0, sigma=0.4)}
    priors[f"{parameter}~Intercept"] = P("Normal", mu=1.5 * (parameter != "sigma"), sigma=0.4)
    formula = f"y ~ z; {parameter} ~ {terms}"
    assert_calibrated(br.glm(formula, data, family=name, priors=priors), data)


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        ("y ~ s(x, k=6) + mo(w)", "gaussian"),
        ("y ~ s(x, z, k=8) + (1 | g)", "gaussian"),
        ("y ~ z; sigma ~ s(x, k=5)", "gaussian"),
        ("y ~ s(x, k=6) + s(z, k=5, period=3)", "bernoulli"),
    ],
)
def test_smooth_and_monotone_terms(formula, name):
    data = simulated.table(name, n=40)
    keys = br.glm(formula, data, family=name).priors
    priors = {key: P("HalfNormal", sigma=0.7) for key in keys if key.startswith("sd(")}
    wide = [key for key in keys if key.startswith(("slope(", "mo(")) or key.endswith("Intercept")]
    priors |= dict.fromkeys(wide, P("Normal", mu=0, sigma=0.5))
    assert_calibrated(br.glm(formula, data, family=name, priors=priors), data)
