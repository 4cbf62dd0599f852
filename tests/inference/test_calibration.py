"""Simulation-based calibration: the true value's rank among the draws is uniform."""

import numpy as np
import pytest
import simulated
from scipy import stats

import bayesreg as br

P = br.Prior
RUNS, KEPT = 300, 99
SLOPES = {"Intercept": P("Normal", mu=0.3, sigma=0.7), "*": P("Normal", mu=0, sigma=0.5)}
POSITIVE = {"sigma": (4, 4), "nu": (6, 1), "alpha": (6, 2)}
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayesreg.BayesRegWarning")]


def assert_calibrated(model, data):
    # PyMC draws from the plain model, so the truth owes nothing to the code under test.
    import pymc as pm

    truth = pm.sample_prior_predictive(RUNS, model=model.to_pymc(), random_seed=0)
    prior, responses = truth["prior"], truth["prior_predictive"]["y"].values[0]
    ranks = []
    for run, y in enumerate(responses):
        tree = model.with_data(data.assign(y=y)).fit(draws=5 * KEPT, chains=1, seed=run).idata
        below = [
            (draws.values[0, ::5] < prior[name].values[0, run]).sum(axis=0)
            for name, draws in tree["posterior"].data_vars.items()
        ]
        ranks.append(np.hstack(below))
    counts = np.array([np.bincount(column // 10, minlength=10) for column in np.array(ranks).T])
    assert stats.chisquare(counts, axis=1).pvalue.min() > 0.001 / len(counts), counts


@pytest.mark.parametrize(("name", "link"), simulated.VARIANTS)
def test_every_family(name, link):
    data, priors = simulated.table(name, link, n=25), dict(SLOPES)
    data["x"] -= 1.5
    for parameter in br.glm("y ~ x", data, **simulated.options(name, link)).parameters[2:]:
        priors[parameter] = P("Gamma", alpha=POSITIVE[parameter][0], beta=POSITIVE[parameter][1])
    model = br.glm("y ~ x + z", data, priors=priors, **simulated.options(name, link))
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
