"""Designs that the rows cannot pin down, and numbers of awkward size."""

import numpy as np
import pandas as pd
import pytest
import simulated
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br
from bayesreg import BayesRegError, DataWarning, EstimateWarning, inference
from bayesreg.model import identifiability

NORMAL, FLAT = br.Prior("Normal", mu=0, sigma=1), br.Prior("Flat")
ALL_FLAT = {"Intercept": FLAT, "*": FLAT}


@pytest.fixture
def data():
    return simulated.table(n=60)


def test_an_empty_cell_is_named_and_everything_works():
    data = simulated.table(n=180).assign(
        a=np.resize(list("pqr"), 180), b=np.resize(["u", "v"], 180)
    )
    kept = data[(data.a != "r") | (data.b != "v")]
    with pytest.warns(DataWarning) as notices:
        fit = br.linear("y ~ a * b", kept).fit("exact")
    assert "'a=r, b=v'" in str(notices[0].message)
    found, empty = fit.predict(data), ~data.index.isin(kept.index)
    assert_allclose(found["mean"][~empty], kept.groupby(["a", "b"]).y.transform("mean"), atol=0.02)
    assert found.sd[empty].min() > 10 * found.sd[~empty].max()
    assert fit.loo().pareto_k.max() < 0.7


@pytest.mark.parametrize("value", [0, 0.1, 1e9])
def test_a_constant_predictor_needs_a_prior_of_its_own(data, value):
    data["c"] = value
    with pytest.raises(BayesRegError, match="'c' is constant"):
        br.linear("y ~ x + c", data)
    with pytest.warns(DataWarning, match="'c'.*collinear"):
        fit = br.linear("y ~ x + c", data, priors={"c": NORMAL}).fit("exact")
    simulated.assert_moments(fit, 0, 1, ["c"])
    with pytest.raises(BayesRegError, match="improper"):
        br.linear("y ~ x + c", data, priors={"c": FLAT})


@pytest.mark.parametrize(
    ("formula", "response"),
    [
        ("y ~ x", "0 * x"),
        ("y ~ x", "0 * x + 0.1"),
        ("y ~ x + z", "0.1 + x / 3 - 1e6 * z"),
        ("y ~ x + offset(o)", "x + o"),
        ("y ~ C(w)", "w ** 2 / 7"),
        ("y ~ x + (1 | w)", "w ** 2 / 7"),
        ("y ~ x + (1 | g) + (1 | w)", "w ** 2 / 7 + x / 3"),
    ],
)
def test_an_exact_fit_is_improper_unless_sigma_is_kept_from_zero(data, formula, response):
    data["y"] = data.eval(response)
    for family in ("gaussian", "studentt"):
        with pytest.raises(BayesRegError, match="'y'.*improper.*InverseGamma"):
            br.glm(formula, data, family=family)
    inverse_gamma = {"sigma": br.Prior("InverseGamma", alpha=2, beta=0.001)}
    for options in ({"sigma": 0.001}, {"priors": inverse_gamma}):
        model = br.linear(formula, data, **options)
        if "|" not in formula:
            assert_allclose(model.fit("exact", draws=10).predict()["mean"], data.y, atol=1e-3)


def test_a_nearly_exact_fit_is_accepted(data):
    fit = br.linear("y ~ x", data.assign(y=data.x + 1e-9 * data.z)).fit("exact")
    assert fit.draws().sigma.mean() == pytest.approx(1e-9 * data.z.std(), rel=0.1)


def test_identical_columns_share_their_effect(data):
    with pytest.warns(DataWarning, match="'x', 'copy' are collinear"):
        fit = br.linear("y ~ x + z + copy", data.assign(copy=data.x)).fit("exact")
    with pytest.warns(EstimateWarning, match="collinear"):
        points = fit.point_estimates()
    assert points.mle.isna().all()
    single = br.linear("y ~ x + z", data).fit("exact").point_estimates()
    assert_allclose(points["map"][["x", "copy"]], single["map"]["x"] / 2, rtol=0.01)
    with pytest.raises(BayesRegError, match="improper.*'x', 'copy'"):
        br.linear("y ~ x + z + copy", data.assign(copy=data.x), priors={"*": FLAT})


@pytest.mark.parametrize("prior", [br.Horseshoe(expected_nonzero=2), br.R2D2()])
def test_columns_under_a_shrinkage_prior_need_not_be_removed(prior):
    x, y = simulated.sparse(10, 0, width=15)
    with pytest.warns(DataWarning, match="than rows.*A shrinkage prior is meant for this"):
        br.linear(x, y, priors={"*": prior})
    fixed = {f"x{k}": br.Prior("Normal", mu=0, sigma=1) for k in range(12)}
    with pytest.warns(DataWarning, match="than rows.*Remove columns"):
        br.linear(x, y, priors=fixed | {"*": prior})


def test_more_columns_than_rows():
    x, y = simulated.sparse(10, 0, width=15)
    with pytest.warns(DataWarning, match=r"more columns \(16\) than rows \(10\)"):
        model = br.linear(x, y)
    with pytest.warns(EstimateWarning) as notices:
        assert model.fit("exact").point_estimates()[["mle", "map"]].isna().all(axis=None)
    assert "unbounded at sigma = 0" in " ".join(str(notice.message) for notice in notices)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesreg.errors.DataWarning", "ignore:.*were divergent")
def test_nuts_finds_the_exact_posterior_where_there_is_no_mode():
    model = br.linear(*simulated.sparse(10, 0, width=15))
    expected, found = model.fit("exact").summary(), model.fit().summary()
    error = np.hypot(expected.mcse_mean, found.mcse_mean)
    assert (abs(found["mean"] - expected["mean"]) < 4 * error).all()


def separated():
    x = np.linspace(0, 20, 40)
    return pd.DataFrame({"x": x, "y": (x > 10).astype(int)})


def test_separation_leaves_a_finite_posterior_and_map():
    with pytest.warns(EstimateWarning, match="MLE does not exist.*'x'"):
        fit = br.logistic("y ~ x", separated()).fit()
    with pytest.warns(EstimateWarning, match="separated"):
        points = fit.point_estimates()
    assert points.mle.isna().all()
    assert np.isfinite(points.drop(columns="mle")).all(axis=None)
    assert -points["map"]["Intercept"] / points["map"]["x"] == pytest.approx(10)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_separation_under_flat_priors_is_improper(link, scale):
    data = separated().assign(x=lambda d: d.x * scale)
    for priors in (ALL_FLAT, {"x": FLAT}, {"x": br.Prior("HalfFlat")}):
        with pytest.raises(BayesRegError, match="improper.*separated"):
            br.logistic("y ~ x", data, link=link, priors=priors)
    data.loc[[19, 20], "y"] = [1, 0]
    overlapping = br.logistic("y ~ x", data, link=link, priors=ALL_FLAT)
    assert identifiability.separation(overlapping._spec) is None


@pytest.mark.parametrize("family", ["bernoulli", "binomial", "poisson", "negativebinomial"])
@pytest.mark.parametrize("n", [120, 12_000])
def test_a_level_without_events_is_separation(family, n):
    data, options = simulated.table(family, n=n), simulated.options(family)
    assert identifiability.separation(br.glm("y ~ x + g", data, **options)._spec) is None
    data.loc[data.g == "c", "y"] = 0
    reason = identifiability.separation(br.glm("y ~ x + g", data, **options)._spec)
    assert "separated: 'g[T.c]' can" in reason
    with pytest.raises(BayesRegError, match="improper"):
        br.glm("y ~ x + g", data, priors=ALL_FLAT, **options)


def test_flat_priors_need_enough_rows_and_levels(data):
    half = br.Prior("HalfFlat")
    with pytest.raises(BayesRegError, match="too few"):
        br.linear("y ~ x", data[:3], priors=ALL_FLAT | {"sigma": half})
    with pytest.raises(BayesRegError, match="too few levels"):
        br.linear("y ~ (1 | w)", data.assign(w=1), priors={"sd(Intercept|w)": half})
    with pytest.raises(BayesRegError, match="levels off as nu"):
        br.glm("y ~ x", data, family="studentt", priors={"nu": half})


@pytest.mark.parametrize("method", ["exact", "nuts"])
def test_the_intercept_prior_is_on_the_reported_intercept(data, method):
    prior = {"Intercept": br.Prior("Normal", mu=0, sigma=0.01)}
    fit = br.linear("y ~ x", data.assign(x=10 + data.z, y=data.y + 5), priors=prior).fit(method)
    assert abs(fit.draws().Intercept.mean()) < 0.005
    assert abs(fit.point_estimates()["map"]["Intercept"]) < 0.005


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
@pytest.mark.parametrize(("scale", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_the_size_of_a_predictor_changes_neither_answer_nor_work(family, scale, shift):
    data = simulated.table(family)
    plain, odd = (
        br.glm("y ~ x + z", d, family=family).fit()
        for d in (data, data.assign(x=data.x * scale + shift))
    )
    expected, found = plain.predict(kind="link"), odd.predict(kind="link")
    ess = min(plain.summary().ess_bulk.min(), odd.summary().ess_bulk.min())
    assert (abs(found["mean"] - expected["mean"]) < 4 * expected.sd * np.sqrt(2 / ess)).all()
    steps = [fit.idata.sample_stats.n_steps.mean() for fit in (plain, odd)]
    assert steps[1] < 1.5 * steps[0]


@pytest.mark.parametrize("method", inference.REGISTRY)
def test_one_observation_by_every_method(method):
    fit = br.linear("y ~ 1", {"y": [10]}, sigma=0.5, priors={"Intercept": NORMAL}).fit(method)
    simulated.assert_moments(fit, 8, np.sqrt(0.2))
    assert fit.diagnostics().ok
    truth, evidence = stats.norm.logpdf(10, 0, np.sqrt(1.25)), fit.log_evidence()
    assert abs(evidence.value - truth) < 4 * evidence.mcse + 1e-6
    if method in ("laplace", "vi"):
        assert fit.elbo().value == pytest.approx(truth, abs=1e-6)
