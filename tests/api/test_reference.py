"""Published answers, at the tolerances of their folder's README. Skipped without that folder."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import REFERENCE
from scipy import stats

import bayesreg as br

pytestmark = pytest.mark.skipif(not REFERENCE.is_dir(), reason="the reference cases are absent")
POSTERIORDB = [
    *("kidiq-main", "kidiq-interaction", "kidiq-work", "earnings-height"),
    *("earnings-log-interaction", "mesquite", "kilpisjarvi", "sblrc", "diamonds"),
]


def load(name):
    case = json.loads((REFERENCE / name / "case.json").read_text())
    data = pd.read_csv(REFERENCE / name / "data.csv", engine="pyarrow")  # Rounds correctly.
    options = {key: case[key] for key in ("family", "priors", "sigma") if key in case}
    return br.glm(case["formula"], data, **options, **case.get("options", {})), case, data


def assert_matches(summary, reference, sd_tolerance=0.07):
    theirs = pd.DataFrame(reference).T
    ours = summary.loc[theirs.index]
    errors = (ours["mean"] - theirs["mean"]) / np.hypot(ours["mcse_mean"], theirs["mcse"])
    assert errors.abs().max() < 4, errors
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=sd_tolerance)


@pytest.mark.parametrize("name", POSTERIORDB)
def test_posteriordb(name):
    model, case, _ = load(name)
    summary = model.fit().summary()
    assert_matches(summary, case["reference"])
    if name != "diamonds":  # Its intercept has a Student-t prior.
        exact = model.fit("exact").summary()
        assert_matches(exact, case["reference"])
        assert_matches(summary, exact.rename(columns={"mcse_mean": "mcse"}).T)


def test_eight_schools():
    import arviz as az

    model, case, _ = load("eight-schools")
    fit = model.fit()
    draws = fit.draws()
    for k in range(1, 9):
        draws[f"theta[{k}]"] = draws["Intercept"] + draws[f"Intercept|school[{k}]"]
    mcse = draws.apply(lambda column: float(az.mcse(column.to_numpy().reshape(4, -1))))
    summary = pd.DataFrame({"mean": draws.mean(), "sd": draws.std(), "mcse_mean": mcse})
    assert_matches(summary, case["reference"], 0.12)


@pytest.mark.parametrize(
    ("name", "digits"),
    [("norris", 9), ("pontius", 9), ("noint1", 9), ("longley", 9), ("wampler3", 8), ("filip", 6)],
)
@pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")  # The MLE has no prior.
def test_nist(name, digits):
    model, case, data = load(f"nist-{name}")
    sigma = case["certified"].pop("sigma")
    mle = model.fit("exact").point_estimates()["mle"]
    expected = {key: value["estimate"] for key, value in case["certified"].items()}
    np.testing.assert_allclose(mle[list(expected)], list(expected.values()), rtol=10.0**-digits)
    assert mle["sigma"] == pytest.approx(sigma * np.sqrt(1 - len(expected) / len(data)), rel=1e-6)


@pytest.mark.parametrize("name", ["radiata-m1", "radiata-m2"])
def test_exact_evidence(name):
    model, case, _ = load(name)
    assert model.fit("exact").log_evidence().value == pytest.approx(case["log_evidence"], abs=1e-3)


@pytest.mark.parametrize("name", ["pima-m1-sd1", "pima-m1-sd10"])
@pytest.mark.parametrize("method", ["nuts", "laplace", "vi"])
def test_estimated_evidence(name, method):
    model, case, _ = load(name)
    found = model.fit(method).log_evidence()
    assert found.value == pytest.approx(case["log_evidence"], abs=0.05)
    assert found.method.startswith("bridge" if method == "nuts" else "importance")


def assert_coefficients(fit, published, tolerance):
    draws, expected = fit.draws(), dict(published["coefficients"])
    if "uncentred_intercept" in published:
        means = pd.Series(published["column_means"])
        draws["Intercept"] -= draws[means.index] @ means
        expected["Intercept"] = published["uncentred_intercept"]
    measures = {"mean": np.mean, "sd": np.std, "median": np.median}
    measures["mad_sd"] = lambda x: stats.median_abs_deviation(x, scale="normal")
    for name, values in expected.items():
        for measure, value in values.items():
            assert measures[measure](draws[name]) == pytest.approx(value, abs=tolerance), name


@pytest.mark.parametrize(
    ("name", "allowed"), [("loo-arsenic", 0.3), ("ros-fit4", 0.4), ("ros-fit6", 0.4)]
)
def test_wells(name, allowed):
    model, case, _ = load(f"wells-{name}")
    fit, published = model.fit(), case["published"]
    assert_coefficients(fit, published, 0.02)
    loo = fit.loo()
    expected = [published[key] for key in ("elpd_loo", "elpd_loo_se", "p_loo")]
    np.testing.assert_allclose([loo.elpd, loo.se, loo.p], expected, atol=allowed)


def test_wells_in_metres_by_three_methods():
    data = load("wells-loo-arsenic")[2]
    model = br.logistic("switch ~ metres * arsenic", data.assign(metres=100 * data.dist100))
    fit = model.fit()
    assert fit.diagnostics().values["divergences"] == 0
    assert fit.idata["sample_stats"]["n_steps"].mean() < 8
    summary = fit.summary()
    for method in ("laplace", "vi"):
        moved = (model.fit(method).summary()["mean"] - summary["mean"]) / summary["sd"]
        assert moved.abs().max() < 0.15


def test_roaches_poisson():
    model, case, _ = load("roaches-ros-poisson")
    assert_coefficients(model.fit(), case["published"], 0.01)
    fit = load("roaches-loo-poisson")[0].fit()
    assert fit.ppc().loc["zeros", "p_value"] < 0.001
    with pytest.warns(br.ApproximationWarning, match="Pareto k is above"):
        assert (fit.loo().pareto_k > 0.7).sum() >= 10


@pytest.mark.filterwarnings("ignore:Pareto k is above")  # As published, for one row.
def test_roaches_negative_binomial():
    model, case, _ = load("roaches-loo-negbin")
    fit = model.fit()
    assert 0.05 < fit.ppc().loc["zeros", "p_value"] < 0.95
    assert fit.loo().elpd == pytest.approx(case["published"]["elpd_loo"], abs=0.5)


@pytest.mark.parametrize(
    "name",
    [
        *("cars-sigma", "housing-ordinal", "womenlf-categorical", "articles-zero-inflated"),
        *("articles-hurdle", "lung-weibull", "affairs-tobit", "food-beta"),
    ],
)
def test_maximum_likelihood_of_other_packages(name):
    model, case, data = load(name)
    fit, theirs = model.fit(), pd.DataFrame(case["mle"]).T
    ours = fit.point_estimates().loc[theirs.index]
    assert (np.abs(ours["mle"] - theirs.estimate) < 0.01 * theirs.se).all()
    maximum = fit.test_log_likelihood(data, using="mle").total
    assert maximum == pytest.approx(case["log_likelihood"], abs=0.001)
    coefficients = theirs.index.difference(["sigma", "alpha", "phi"])
    assert (np.abs(ours["mean"] - theirs.estimate) < 0.5 * theirs.se)[coefficients].all()
    assert (ours["sd"] / theirs.se)[coefficients].between(0.8, 1.25).all()
    if means := case.get("mean_of_first_rows"):
        np.testing.assert_allclose(fit.predict(data[:5])["mean"], means, rtol=0.03)


def test_a_smooth_against_mgcv():
    model, case, _ = load("mcycle-smooth")
    fit, theirs = model.fit(), case["curve"]
    ours = fit.predict(pd.DataFrame(theirs["rows"]), kind="link")
    assert ((ours["mean"] - theirs["link"]).abs() < 0.75 * np.array(theirs["se"])).all()
    assert (ours["sd"] / theirs["se"]).between(0.7, 1.5).all()
    assert fit.smooths()["edf"].to_dict() == pytest.approx(case["edf"], rel=0.25)
