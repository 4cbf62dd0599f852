"""`compare` and `asymptotics` against ArviZ and closed forms."""

import io
import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
import simulated
from scipy import integrate, special, stats

import bayesreg as br
from bayesreg.posterior.scores.comparison import stacking

FORMULAS = {"x": "y ~ x", "z": "y ~ z", "none": "y ~ 1"}


@pytest.fixture(scope="module")
def data():
    return simulated.table(n=120)


def exact(formula, data, **options):
    return br.linear(formula, data, **options).fit("exact", draws=500)


@pytest.fixture(scope="module")
def fits(data):
    return {name: exact(formula, data) for name, formula in FORMULAS.items()}


def test_loo_comparison_matches_arviz(fits):
    found = br.compare(fits)
    theirs = az.compare(
        {k: f.to_arviz(log_likelihood=True) for k, f in fits.items()}, round_to="none"
    )
    assert list(found.index) == list(theirs.index)
    for column in ("elpd", "se", "elpd_diff", "p"):
        np.testing.assert_allclose(found[column], theirs[column], atol=1e-6)
    # For dse alone, ArviZ divides the variance by n and not by n - 1.
    np.testing.assert_allclose(found["dse"], theirs["dse"] * np.sqrt(120 / 119), atol=1e-6)
    np.testing.assert_allclose(found["weight"], theirs["weight"], atol=1e-3)
    assert 0.1 < found["weight"].iloc[0] < 0.9


def test_stacking_has_its_closed_form_even_where_densities_underflow():
    # Each model explains only its own rows, so its weight is their share.
    elpd = np.array(
        [[-2000.0, -9000, -9000], [-9000, -3000, -9000], [-9000, -9000, -1], [-9e3] * 3]
    )
    np.testing.assert_allclose(stacking(elpd, np.array([1.0, 2, 7])), [0.1, 0.2, 0.7, 0], atol=1e-6)


def test_evidence_comparison_matches_the_closed_form(data):
    priors = dict.fromkeys(("Intercept", "*"), br.Prior("Normal", mu=0, sigma=1))
    names = ["x", "o", "t"]
    fits = {x: exact(f"y ~ {x}", data, sigma=0.9, priors=priors) for x in names}
    covs = [1 + np.outer(data[x], data[x]) + 0.81 * np.eye(120) for x in names]
    truth = np.array([stats.multivariate_normal.logpdf(data.y, cov=cov) for cov in covs])
    found = br.compare(fits, by="evidence")
    assert found.index[0] == names[truth.argmax()]
    np.testing.assert_allclose(found.loc[names, "log_bayes_factor"], truth - truth.max(), atol=1e-8)
    np.testing.assert_allclose(found.loc[names, "probability"], special.softmax(truth))


def test_test_comparison_is_a_paired_t_test(fits):
    test = simulated.table(seed=3)
    found = br.compare(fits, by="test", data=test)
    best, worst = (fits[name].test_log_likelihood(test) for name in found.index[[0, -1]])
    row = found.iloc[-1]
    assert (row["elpd"], row["se"]) == pytest.approx((worst.total, worst.se))
    paired = stats.ttest_rel(worst.pointwise, best.pointwise)
    assert row["elpd_diff"] / row["dse"] == pytest.approx(paired.statistic)


@pytest.mark.parametrize("groups", [None, "g"])
def test_kfold_comparison_uses_the_same_folds(fits, groups):
    found = br.compare(fits, by="kfold", k=3, groups=groups, seed=4)
    alone = {name: fit.kfold(3, groups=groups, seed=4) for name, fit in fits.items()}
    for name, result in alone.items():
        np.testing.assert_allclose(
            found.loc[name, ["elpd", "se", "p"]], [result.elpd, result.se, result.p]
        )
    if groups is None:
        theirs = az.compare(alone, round_to="none")
        np.testing.assert_allclose(found["dse"], theirs["dse"] * np.sqrt(120 / 119))


@pytest.mark.parametrize("by", ["loo", "kfold", "test", "evidence"])
def test_weights_compare_as_repeated_rows(data, by):
    data, found = data[:50], []
    for table, weights in ((data, "w"), (data.loc[data.index.repeat(data.w)], None)):
        fits = {k: exact(formula, table, weights=weights) for k, formula in FORMULAS.items()}
        found.append(pd.DataFrame(br.compare(fits, by=by, data=table if by == "test" else None)))
    # Only PSIS has Monte Carlo error: about sqrt(p n / draws) in a total.
    pd.testing.assert_frame_equal(*found, rtol=1e-5, atol=0.3 if by == "loo" else 1e-5)


def test_an_unreliable_model_is_named_and_can_be_refitted(data):
    data = data[:40].copy()
    data.loc[3, ["x", "y"]] = 30.0, -1.0
    fits = {"line": exact("y ~ x", data), "flat": exact("y ~ 1", data)}
    with pytest.warns(br.ApproximationWarning, match="Model 'line'.*refit=True"):
        rough = br.compare(fits)
    assert rough["high_k"].to_dict() == {"line": 1, "flat": 0}
    assert "unreliable" in rough.verdict
    found = br.compare(fits, refit=True)
    assert found.loc["line", "elpd"] == pytest.approx(fits["line"].loo(refit=True).elpd)
    assert not found["high_k"].any()


@pytest.mark.parametrize("by", ["loo", "kfold", "test", "evidence"])
def test_different_responses_are_refused(data, by):
    data = data.assign(y=np.exp(data.y))
    fits = {"raw": exact("y ~ x", data), "log": exact("log(y) ~ x", data)}
    with pytest.raises(br.BayesRegError, match=r"different responses, 'y' and 'log\(y\)'"):
        br.compare(fits, by=by, data=data if by == "test" else None)


@pytest.mark.parametrize("by", ["loo", "evidence"])
def test_different_rows_are_refused(data, fits, by):
    others = {
        "120 and 119 rows": exact("y ~ x", data[1:]),
        "different values of the response": exact("y ~ x", data[::-1]),
        "weight their rows differently": exact("y ~ x", data, weights="w"),
        "different labels": exact("y ~ x", data.assign(x=data.z).set_axis(data.index + 500)),
    }
    for message, other in others.items():
        with pytest.raises(br.BayesRegError, match=message):
            br.compare({"a": fits["x"], "b": other}, by=by)


def test_arrays_compare_with_formulas(data):
    data = data.set_axis(data.index * 3)
    fits = {"formula": exact("y ~ x", data), "arrays": exact(data[["x"]].values, data.y.values)}
    found = br.compare(fits)
    assert list(found["weight"]) == pytest.approx([0.5, 0.5])
    assert found.verdict.startswith("No clear winner")


def test_probabilities_are_not_silently_set_against_densities(logistic_fit, anes):
    with pytest.raises(br.BayesRegError, match="probability against a density"):
        br.compare({"a": logistic_fit, "b": exact("vote ~ age", anes)})
    data = simulated.table("poisson")
    fits = {"counts": br.glm("y ~ x", data, family="poisson").fit(), "line": exact("y ~ x", data)}
    with pytest.warns(br.EstimateWarning, match="probability against a density"):
        br.compare(fits, by="evidence")


def test_fits_without_rows_compare_where_they_can(fits, data, tmp_path):
    bare = {}
    for name, fit in fits.items():
        fit.save(tmp_path / name, include_data=False)
        bare[name] = br.load(tmp_path / name)
    assert br.compare(bare, by="test", data=data).equals(br.compare(fits, by="test", data=data))
    with pytest.warns(br.DataWarning, match="cannot be checked"):
        assert br.compare(bare, by="evidence").equals(br.compare(fits, by="evidence"))
    with pytest.raises(br.BayesRegError, match="Model 'x': .*not saved"):
        br.compare(bare)


def test_bad_comparisons_are_refused(fits):
    cases = [
        (list(fits.values()), {}, "got a list"),
        ({"x": fits["x"]}, {}, "two or more"),
        (fits | {"m": fits["x"].model}, {}, r"'m' is a Model, not a Fit. Call its fit\(\)"),
        (fits, {"by": "waic"}, "Expected one of: 'loo'"),
        (fits, {"by": "test"}, "pass them as data="),
        (fits, {"data": {"y": [1]}}, "data= goes with by='test'"),
        (fits, {"by": "evidence", "refit": True}, "refit= goes with by='loo'"),
        (fits, {"refit": "yes"}, "True or False"),
    ]
    for given, options, message in cases:
        with pytest.raises(br.BayesRegError, match=message):
            br.compare(given, **options)


@pytest.mark.parametrize("by", ["loo", "test", "evidence"])
def test_a_comparison_is_a_table_with_a_verdict_and_a_plot(fits, data, by):
    name = r"<b>$\bad$"
    found = br.compare(
        {"none": fits["none"], name: fits["x"]}, by=by, data=data if by == "test" else None
    )
    assert isinstance(found, pd.DataFrame)
    assert type(found.round(1)) is pd.DataFrame
    assert found.verdict in repr(pickle.loads(pickle.dumps(found)))
    assert "<b>" not in found._repr_html_()
    assert "No clear" not in found.verdict
    figure = found.plot()
    figure.savefig(io.BytesIO())
    (dots,) = (line for line in figure.axes[0].lines if line.get_label() == "difference")
    assert list(dots.get_xdata()) == list(found.iloc[:, 2])


def test_asymptotics_matches_the_conjugate_closed_form():
    # With equal rows, every subset of a size has the same posterior.
    priors = {"Intercept": br.Prior("Normal", mu=0, sigma=0.5)}
    model = br.linear("y ~ 1", {"y": [1.0], "w": [400]}, sigma=1, priors=priors, weights="w")
    found = br.asymptotics(model, sizes=[400, 4, 40])
    assert list(found.index) == [4, 40, 400]
    for n, row in found.iterrows():
        p, q = stats.norm(n / (n + 4), (n + 4) ** -0.5), stats.norm(1, n**-0.5)
        grid = np.linspace(-3, 5, 20001)
        distance = integrate.trapezoid(np.abs(p.pdf(grid) - q.pdf(grid)), grid) / 2
        assert row["total_variation"] == pytest.approx(distance, abs=4 * row["mcse"])
        assert row["mcse"] < 0.02
        gap = (1 - p.mean()) / p.std()
        assert row["map_to_mle"] == pytest.approx(gap, rel=0.045)
        assert row["mean_to_mle"] == pytest.approx(gap, abs=0.065 + 0.045 * gap)
        assert row["sd_ratio"] == pytest.approx(p.std() / q.std(), rel=0.045)
    assert (
        found.verdict == "Laplace is adequate on all 400 rows, and at every size tried from 4 up."
    )


def test_total_variation_with_unknown_noise_matches_quadrature(data):
    y = data.y.to_numpy()[:12]
    priors = {"Intercept": br.Prior("Flat"), "sigma": br.Prior("Exponential", lam=1)}
    row = br.asymptotics(br.linear("y ~ 1", {"y": y}, priors=priors), sizes=[12]).iloc[0]
    mu, u = np.meshgrid(np.linspace(-3, 3, 400), np.linspace(-2, 2, 400))
    p = stats.norm.logpdf(y, mu[..., None], np.exp(u)[..., None]).sum(axis=2) - np.exp(u) + u
    q = stats.norm.logpdf(mu, y.mean(), y.std() / 12**0.5)
    q += stats.norm.logpdf(u, np.log(y.std()), 24**-0.5)
    distance = np.abs(special.softmax(p) - special.softmax(q)).sum() / 2
    assert row["total_variation"] == pytest.approx(distance, abs=4 * row["mcse"])


def test_laplace_fails_on_few_binary_rows_and_passes_on_many(logistic_fit):
    found = br.asymptotics(logistic_fit.model, sizes=[8, 60, 944])
    assert list(found["laplace_ok"][[8, 944]]) == [False, True]
    assert np.isnan(found.loc[8, "map_to_mle"])
    assert "With 8 rows: no MLE, because the outcomes are separated" in repr(found)
    assert found.loc[944, "total_variation"] < found.loc[60, "total_variation"] / 2
    figure = found.plot()
    figure.savefig(io.BytesIO())
    (failed,) = (line for line in figure.axes[2].lines if line.get_label() == "not adequate")
    assert 8 in failed.get_xdata()
    assert "not adequate on 8 of the 944" in br.asymptotics(logistic_fit.model, sizes=[8]).verdict


def test_a_subset_that_cannot_be_fitted_is_explained(data):
    found = br.asymptotics(br.linear("y ~ g", data, priors={"*": br.Prior("Flat")}), sizes=[3, 120])
    assert found.loc[3].drop("laplace_ok").isna().all()
    assert "improper" in found.attrs["notes"][3]
    assert found.loc[120].notna().all()


def test_bad_asymptotics_are_refused(data, fits):
    model = fits["x"].model
    cases = [
        (fits["x"], None, "Pass fit.model"),
        (br.linear("y ~ x + (1 | g)", data), None, "hierarchy"),
        (model, [10, 500], "up to 500, but the model has 120"),
        (model, [0.5], "whole number"),
        (model, 50, "must list"),
    ]
    for given, sizes, message in cases:
        with pytest.raises(br.BayesRegError, match=message):
            br.asymptotics(given, sizes=sizes)


def test_a_dask_table_is_subsampled_once_and_says_so():
    dd = pytest.importorskip("dask.dataframe")
    data = simulated.table(n=12_000)
    table = dd.from_pandas(data, npartitions=2)
    formulas = {"x": "y ~ x", "both": "y ~ x * z"}
    fits = {k: br.linear(f, table, weights="w").fit("exact", draws=50) for k, f in formulas.items()}
    assert br.compare(fits, by="evidence").index[0] == "both"
    with pytest.warns(br.DataWarning, match="random 10,000") as caught:
        assert br.compare(fits, by="test", data=table).index[0] == "both"
    assert len(caught) == 1
    whole = fits["both"].effects("x", data=data)
    for rows in (None, table):
        with pytest.warns(br.DataWarning, match="random 10,000"):
            found = fits["both"].effects("x", data=rows)
        pd.testing.assert_frame_equal(found, whole, atol=1e-3)
    assert set(fits["both"].sensitivity()["diagnosis"]) == {"ok"}
    with pytest.raises(br.BayesRegError, match="Model 'x': .*in memory"):
        br.compare(fits)
