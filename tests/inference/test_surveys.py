"""Survey fits against sandwiches by hand, the jackknife, R's survey package and simulation."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import simulated
import surveys
from conftest import REFERENCE
from scipy import linalg, stats

import bayesreg as br
from bayesreg.data import survey
from bayesreg.data.moments import Moments
from bayesreg.model import likelihood

DESIGN = {"survey_weights": "w", "clusters": "cluster", "strata": "stratum"}
NAMES = ["Intercept", "x", "z"]


@pytest.fixture(scope="module")
def people():
    return surveys.population("gaussian", clusters=1000)


@pytest.fixture(scope="module")
def data(people):
    return surveys.sample(people, 60, seed=0)


@pytest.fixture(scope="module")
def fit(data):
    return br.linear(surveys.FORMULA, data, **DESIGN).fit()


def exact(data, formula=surveys.FORMULA, **options):
    return br.linear(formula, data, **options).fit("exact", draws=5000)


def widest(fit):
    """How much wider than a Gaussian's the interval with the fewest degrees of freedom is."""
    return stats.t.ppf(0.95, fit.diagnostics().values["min_degrees_of_freedom"]) / stats.norm.ppf(
        0.95
    )


def sandwich(data, survey_weights=None, clusters=None, strata=None):
    """Weighted least squares, and its covariance on the whole design's degrees of freedom."""
    x, y = np.c_[np.ones(len(data)), data.x, data.z], data.y.to_numpy()
    w = data[survey_weights].to_numpy() if survey_weights else np.ones(len(data))
    bread = np.linalg.inv(x.T * w @ x)
    estimate = bread @ (x.T * w @ y)
    scores, meat, degrees = x * (w * (y - x @ estimate))[:, None], 0, 0
    rows = data.assign(unit=data[clusters] if clusters else data.index, at=range(len(data)))
    for _, part in rows.groupby(data[strata] if strata else np.zeros(len(data))):
        units = [own["at"].to_numpy() for _, own in part.groupby("unit")]
        totals = np.array([scores[at].sum(axis=0) for at in units])
        if clusters:
            leverages = np.array([x[at].T * w[at] @ x[at] @ bread for at in units])
            totals += np.matvec(leverages, totals - totals.mean(axis=0)) / 2
        meat, degrees = meat + len(units) * np.cov(totals.T), degrees + len(units) - 1
    return estimate, bread @ meat @ bread * (stats.t.ppf(0.95, degrees) / stats.norm.ppf(0.95)) ** 2


@pytest.mark.parametrize("method", ["nuts", "exact"])
def test_the_schools_survey_matches_svyglm(method):
    if not (folder := REFERENCE / "schools-survey").exists():
        pytest.skip("no reference data")
    case = json.loads((folder / "case.json").read_text())
    model = br.linear(case["formula"], pd.read_csv(folder / "data.csv"), **case["options"])
    theirs = pd.DataFrame(case["design_based"]).T
    ours = model.fit(method).summary().loc[theirs.index]
    assert (abs(ours["mean"] - theirs.estimate) < 0.15 * theirs.se).all()
    np.testing.assert_allclose(ours.sd, theirs.se, rtol=0.1)


@pytest.mark.parametrize(
    "options", [*DESIGN, "survey_weights clusters", "survey_weights strata", " ".join(DESIGN)]
)
def test_the_covariance_is_the_sandwich(data, options):
    design = {key: DESIGN[key] for key in options.split()}
    # With sigma known, the formula has the coefficients alone.
    fit, (estimate, covariance) = exact(data, sigma=2, **design), sandwich(data, **design)
    draws = fit.draws()
    assert (abs(draws.mean() - estimate) < 0.05 * draws.std()).all()
    # In every direction; 20,000 draws leave an error of 1% in a variance.
    ratios = linalg.eigvalsh(draws.cov(), covariance)
    assert ratios.min() > 0.96
    assert ratios.max() < widest(fit) ** 2 + 0.04


@pytest.mark.filterwarnings("ignore::bayesreg.ApproximationWarning")
@pytest.mark.parametrize("family", simulated.EVERY_FAMILY)
def test_every_family_matches_the_jackknife(family):
    rng, data = np.random.default_rng(0), simulated.table(family, n=1200)
    # Rows with like responses share a cluster, which makes the design effects large.
    order = np.argsort(data.y.rank(pct=True) + rng.normal(0, 0.25, len(data))).to_numpy()
    data = data.iloc[order].assign(cluster=np.arange(1200) // 12, w=rng.gamma(5, 1, 1200))
    options = simulated.options(family) | {"survey_weights": "w"}
    fit = br.glm("y ~ x + z", data, clusters="cluster", **options).fit("laplace", draws=5000)
    spec, layout = fit.model._spec, fit.model._spec.layout
    near = likelihood.Guess(fit.draws().median().to_numpy(), np.diag(fit.draws().std()))
    rest = (spec.training.take(data.cluster.to_numpy() != k) for k in range(100))
    specs = (spec.on_rows(rows, Moments.of(rows)) for rows in rest)
    jackknife = np.array([likelihood.maximise(s.curvature, near, layout).point for s in specs])
    ratios = layout.unbounded(fit.draws().to_numpy()).std(axis=0) / jackknife.std(axis=0) / 99**0.5
    # The prior decides much of nu, which is skewed even on the log scale.
    ratios = ratios[np.array(layout.labels) != "nu"]
    assert ratios.min() > 0.9
    assert ratios.max() < widest(fit) + 0.1  # The jackknife has no Student factor.
    assert fit.diagnostics().values["max_design_effect"] > 1.5


def test_rescaling_the_weights_changes_nothing(fit, data):
    for factor in (1e-7, 3.7, 1e200):
        other = br.linear(surveys.FORMULA, data.assign(w=data.w * factor), **DESIGN).fit()
        pd.testing.assert_frame_equal(other.draws(), fit.draws(), check_exact=True)
    assert other.model.priors == fit.model.priors


def test_arrays_labels_and_the_order_of_rows_change_nothing(data):
    expected = exact(data, **DESIGN).summary()[["mean", "sd"]]
    numbered = data.groupby("stratum").cluster.rank("dense")
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.cluster, "D")
    arrays = {key: data[name].to_numpy() for key, name in DESIGN.items()}
    for other in (
        exact(data, **arrays),
        exact(data.assign(cluster=numbered, stratum=data.stratum.map(str)), **DESIGN),
        exact(data.assign(cluster=days), **DESIGN),
        exact(data.sample(frac=1, random_state=0), **DESIGN),
        exact(pd.concat([data, data[:9].assign(w=0.0, y=99.0)]), **DESIGN),
        exact(data[[*"yxz", *DESIGN.values()]], "y ~ .", **DESIGN),
        br.linear(data[["x", "z"]], data.y, **arrays).fit("exact", draws=5000),
        br.linear(surveys.FORMULA, data, **DESIGN).with_data(data).fit("exact", draws=5000),
    ):
        np.testing.assert_allclose(other.summary()[["mean", "sd"]], expected, rtol=1e-6)


def test_a_far_origin_changes_no_slope(data):
    near, far = (exact(rows, **DESIGN).draws() for rows in (data, data.assign(x=data.x + 1e9)))
    np.testing.assert_allclose(far[["x", "z"]].std(), near[["x", "z"]].std(), rtol=0.02)


@pytest.mark.parametrize("option", ["clusters", "strata"])
def test_frequency_weights_are_repeated_rows(data, option):
    data, design = data.assign(n=1 + data.index % 3), {option: DESIGN[option]}
    counted = exact(data, weights="n", **design)
    written = exact(data.loc[data.index.repeat(data.n)], **design)
    np.testing.assert_allclose(counted.draws(), written.draws(), rtol=1e-6)


def test_clusters_of_one_row_are_no_clusters(data):
    own = exact(data.assign(cluster=data.index), **DESIGN)
    plain = exact(data, survey_weights="w", strata="stratum")
    pd.testing.assert_frame_equal(own.draws(), plain.draws())


def test_what_the_prior_decides_keeps_its_spread(data):
    priors = {"x": br.Prior("Normal", mu=0.5, sigma=1e-4)}
    assert exact(data, priors=priors, **DESIGN).draws().x.std() == pytest.approx(1e-4, rel=0.02)


def test_what_one_cluster_decides_keeps_its_spread(data):
    """The usual sandwich gives these means no spread, since their residuals add up to zero."""
    formula = "y ~ 0 + C(cluster)"
    with pytest.warns(br.DataWarning, match=r"'C\(cluster\).* 55 more rests on few clusters"):
        ours, plain = (exact(data, formula, **o).draws() for o in ({"clusters": "cluster"}, {}))
    np.testing.assert_allclose((ours.std() / plain.std())[:-1], 1, atol=0.25)


@pytest.mark.filterwarnings("ignore::bayesreg.EstimateWarning")
def test_a_level_with_no_events_keeps_its_spread():
    """Its residuals are all near zero, so the usual sandwich would make it look well known."""
    data = simulated.table("bernoulli", n=300).eval("b = (y == 0) & (index < 20)")
    ours, plain = (br.logistic("y ~ x + b", data, **o).fit() for o in ({"survey_weights": 1}, {}))
    assert ours.draws().b.std() == pytest.approx(plain.draws().b.std(), rel=0.1)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | g)", "y ~ s(x)", "y ~ x; sigma ~ z"])
def test_a_design_that_does_not_matter_changes_little(formula):
    data = simulated.table(n=3000)
    data["y"] += np.sin(data.index % 6) * ("|" in formula)
    ours, plain = (br.linear(formula, data, **o).fit() for o in ({"survey_weights": 1}, {}))
    np.testing.assert_allclose(ours.predict(data[:50]).sd, plain.predict(data[:50]).sd, rtol=0.15)


def test_copies_in_a_cluster_add_nothing_to_a_hierarchy():
    data = simulated.table(n=600).eval("y = y + sin(index % 6)")
    copied = br.linear(
        "y ~ x + (1 | g)", data.loc[data.index.repeat(9)].reset_index(), clusters="index"
    )
    ours, plain = copied.fit(), br.linear("y ~ x + (1 | g)", data).fit()
    np.testing.assert_allclose(
        ours.average(data, by="g").sd, plain.average(data, by="g").sd, rtol=0.2
    )


@pytest.mark.slow
def test_a_likelihood_with_a_kink_gets_its_curvature_from_the_draws():
    """The median of Gaussian noise has the variance pi / 2 sigma^2 / n."""
    data = pd.DataFrame({"y": stats.norm.ppf((np.arange(4000) + 0.5) / 4000)})
    family = br.Family("median", dist="Laplace", priors={"b": br.Prior("HalfNormal", sigma=2)})
    fit = br.glm("y ~ 1", data, family=family, survey_weights=1).fit(draws=4000)
    assert fit.draws().Intercept.std() == pytest.approx(np.sqrt(np.pi / 2 / 4000), rel=0.06)


def test_oversampled_cases_of_a_rare_event_count_in_full():
    """The odds ratio of a case-control table, and Woolf's standard error of its log."""
    cells = np.array([120, 80, 60, 140])
    data = pd.DataFrame({"y": [1, 1, 0, 0], "x": [1, 0, 1, 0], "w": [1, 1, 900, 900]})
    data = data.loc[data.index.repeat(cells)]
    draws = br.logistic("y ~ x", data, survey_weights="w", strata="y").fit().draws().x
    se = np.sqrt((1 / cells).sum())
    assert draws.mean() == pytest.approx(np.log(120 * 140 / (80 * 60)), abs=0.1 * se)
    assert draws.std() == pytest.approx(se, rel=0.05)


def test_draws_stay_within_a_bounded_prior(data):
    data = data.assign(y=data.y + 0.3 * data.z)
    model = br.linear(surveys.FORMULA, data, priors={"z": br.Prior("HalfNormal")}, **DESIGN)
    with pytest.warns(br.DataWarning, match="past the bound of a prior"):
        assert model.fit().draws().z.min() > 0


class TestWarnings:
    def test_few_clusters(self, people):
        with pytest.warns(br.DataWarning, match="few clusters, only 10 in 2 strata.* 8 degrees"):
            fit = exact(surveys.sample(people, 10, 0), **DESIGN)
        assert not fit.diagnostics().ok

    def test_a_stratum_with_one_cluster(self, data):
        lonely = data.assign(stratum=np.where(data.cluster == 7, "isle", "main"))
        with pytest.warns(br.DataWarning, match="stratum with only one of the clusters.*'isle'"):
            fit = exact(lonely, **DESIGN)
        merged = exact(data, survey_weights="w", clusters="cluster")
        np.testing.assert_allclose(fit.draws().std(), merged.draws().std(), rtol=0.03)

    def test_a_few_clusters_that_hold_most_of_the_weight(self, data):
        with pytest.warns(br.DataWarning, match="so unequal in weight"):
            exact(data.assign(w=np.where(data.cluster < 3, 100.0, 1.0)), **DESIGN)

    def test_a_level_that_one_cluster_has(self, data):
        with pytest.warns(br.DataWarning, match="spread of 'rare' rests on few clusters"):
            exact(data.assign(rare=data.cluster == 0), "y ~ x + rare", **DESIGN)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"w": lambda d: -d.w}, {}, "survey_weights .column 'w'. must be finite and 0 or more"),
        ({"w": 0}, {}, "Every weight is zero"),
        ({"w": "heavy"}, {}, "must hold numbers"),
        ({"cluster": None}, {}, "Missing values in 'cluster'"),
        ({"cluster": 1, "stratum": 1}, {}, "there is 1 cluster"),
        ({}, {"strata": "stratun"}, "Did you mean 'stratum'"),
        ({}, {"clusters": ["cluster", "stratum"]}, "several stages, give the first"),
        ({}, {"clusters": True}, "takes one column"),
        ({}, {"weights": "chance"}, "pass one"),
        ({}, {"survey_weights": None, "weights": "w"}, "use survey_weights="),
        ({"z": lambda d: d.index % 4}, {"formula": "y ~ mo(z)"}, r"mo\(\) cannot"),
        ({"z": lambda d: d.index}, {"formula": "y ~ (x + size + chance + w | z)"}, "3,000"),
    ],
)
def test_a_bad_design_is_refused(data, change, options, message):
    with pytest.raises(br.BayesRegError, match=message):
        br.linear(**{"formula": "y ~ x", "data": data.assign(**change)} | DESIGN | options)


def test_other_rows_must_have_the_design_only_to_be_fitted(fit, data):
    bare = data[["y", "x", "z"]]
    with pytest.warns(br.errors.DataWarning, match="lack the survey weights 'w'"):
        assert fit.test_log_likelihood(bare).n == len(fit.predict(bare))
    with pytest.raises(br.BayesRegError, match="needs the column 'w'"):
        fit.model.with_data(bare)
    table = pytest.importorskip("dask.dataframe").from_pandas(data, 2)
    for call in (fit.model.with_data, lambda rows: br.linear("y ~ x", rows, clusters="cluster")):
        with pytest.raises(br.BayesRegError, match="need the rows in memory"):
            call(table)
    with pytest.raises(br.BayesRegError, match="scaled over the whole table"):
        fit.test_log_likelihood(table)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("The evidence", lambda fit: fit.log_evidence()),
        ("The ELBO", lambda fit: fit.elbo()),
        ("LOO", lambda fit: fit.loo()),
        ("LOO", lambda fit: fit.loo_pit()),
        ("LOO", lambda fit: fit.influence()),
        ("LOO", lambda fit: fit.plot.pareto_k()),
        ("LOO", lambda fit: fit.to_arviz(log_likelihood=True)),
        ("LOO", lambda fit: br.compare({"a": fit, "b": fit})),
        ("The evidence", lambda fit: br.compare({"a": fit, "b": fit}, by="evidence")),
        ("kfold", lambda fit: fit.kfold()),
        ("suggest", lambda fit: fit.suggest()),
        ("sensitivity", lambda fit: fit.sensitivity()),
        ("typicality", lambda fit: fit.typicality()),
        ("asymptotics", lambda fit: br.asymptotics(fit.model)),
    ],
)
def test_what_needs_a_likelihood_is_refused_by_name(fit, name, call):
    with pytest.raises(br.BayesRegError, match=f"{name}.* has no meaning for a survey fit"):
        call(fit)


def test_an_exact_fit_predicts_with_the_design_based_spread(data):
    fit = exact(data, **DESIGN)
    found = fit.predict({"x": [0.0], "z": [0.0]})
    assert found.sd.iloc[0] == pytest.approx(fit.draws().Intercept.std())


def test_it_says_so_and_survives_saving(fit, data, tmp_path):
    assert "weights (w), 60 clusters (cluster), 2 strata (stratum)" in str(fit)
    assert fit.idata["posterior"].attrs["spread"] == "design-based"
    for include in (True, False):
        fit.save(tmp_path / "fit.nc", include_data=include)
        loaded = br.load(tmp_path / "fit.nc")
        assert loaded.model.design_based
        assert "design-based" in str(loaded)
        pd.testing.assert_frame_equal(loaded.average(data), fit.average(data))
        with pytest.raises(br.BayesRegError, match="survey fit"):
            loaded.log_evidence()
        if include:
            pd.testing.assert_frame_equal(loaded.model.fit().draws(), fit.draws())
    page = fit.report(tmp_path / "page.html", test=data, suggest=True).read_text()
    assert "the spread is design-based" in page.partition("Verdict")[0]
    assert "<code>suggest()</code> has no meaning" in page


def test_results_on_rows_follow_the_weights(fit, data):
    mean = np.average(data.y, weights=data.w)
    assert abs(mean - data.y.mean()) > 0.3
    assert fit.average()["mean"].iloc[0] == pytest.approx(mean, abs=0.01)
    row = fit.ppc(["mean"]).iloc[0]
    assert row.observed == pytest.approx(mean, abs=0.01)
    assert 0.3 < row.p_value < 0.7
    assert np.average(fit.residuals(), weights=data.w) == pytest.approx(0, abs=0.01)
    score = fit.test_log_likelihood(data.assign(w=data.w * 50))
    w = data.w / data.w.mean()
    assert score.total == pytest.approx(score.pointwise @ w)
    totals = (w * (score.pointwise - score.mean)).groupby([data.stratum, data.cluster]).sum()
    strata = totals.groupby(level=0)
    assert score.se == pytest.approx(np.sqrt((strata.size() * strata.var()).sum()), rel=1e-5)
    tree = fit.to_arviz(posterior_predictive=True)
    np.testing.assert_allclose(tree["constant_data"]["weights"], w, rtol=1e-6)
    assert tree["posterior_predictive"].sizes["obs"] == len(data)


def test_checks_judge_the_population_and_allow_for_clusters(fit, data):
    table = fit.checks()
    assert table.ok.all()
    assert "serial" not in table.index
    assert "drawn by their survey weights" in table.attrs["notes"][0]
    assert not exact(data).checks().ok.all()
    bent = exact(data.assign(y=data.y + data.x**2), **DESIGN).checks()
    assert (bent.index[0], bent.ok.iloc[0]) == ("bend: x", False)


def test_a_subsample_looks_like_the_population():
    weights = survey.normalised(np.tile([1.0, 2.0, 5.0], 20_000))
    kept = survey.subsampled(weights, np.random.default_rng(0))
    np.testing.assert_allclose(kept.reshape(-1, 3).mean(axis=0), [0.2, 0.4, 1], atol=0.012)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson"])
def test_intervals_cover_under_informative_clustered_sampling(family):
    sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))
    from survey_study import coverage

    found = coverage(family, clusters=30, samples=600)
    assert found.pop("ignoring the design") < 70
    # Each has a Monte Carlo error of 1.2.
    assert found.between(85, 95).all(), found
