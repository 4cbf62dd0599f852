"""The standard errors of scores rest on the independent units."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

import bayesreg as br
from bayesreg.data.units import Grouping, Units


def robust(values, groups):
    """The cluster-robust standard error of a sum."""
    fitted = sm.OLS(np.asarray(values), np.ones(len(values))).fit(
        cov_type="cluster", cov_kwds={"groups": pd.factorize(groups)[0]}
    )
    return len(values) * fitted.bse[0]


def terms(**codes):
    rows = len(next(iter(codes.values())))
    unseen = np.zeros(rows, dtype=bool)
    return Units(np.ones(rows), tuple(Grouping(name, c, unseen) for name, c in codes.items()))


@pytest.fixture(scope="module")
def data():
    rng, g = np.random.default_rng(1), np.repeat(np.arange(30), 20)
    d = pd.DataFrame({"g": g, "u": rng.normal(size=30)[g], "w": rng.integers(1, 4, 600)})
    return d.assign(y=1.5 * rng.normal(size=30)[g] + rng.normal(size=600))


@pytest.fixture(scope="module")
def fits(data):
    train = data[data.g < 20]
    return {
        "grouped": br.linear("y ~ u + (1 | g)", train).fit(),
        "plain": br.linear("y ~ u", train).fit("exact"),
    }


def test_crossed_factors_give_the_two_way_variance():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 15, 500), rng.integers(0, 12, 500)
    values = rng.normal(size=15)[a] + rng.normal(size=12)[b] + rng.normal(size=500)
    theirs = cov_cluster_2groups(sm.OLS(values, np.ones(500)).fit(), a, b)[0]
    assert terms(a=a, b=b).error(values).se == pytest.approx(500 * np.sqrt(theirs[0, 0]))
    assert terms(a=a, b=b).describe() == "15 levels of a, crossed with 12 levels of b"


def test_a_nested_factor_adds_nothing():
    rng = np.random.default_rng(0)
    inner = rng.integers(0, 40, 500)
    values = rng.normal(size=10)[inner // 4] + rng.normal(size=500)
    for units in (terms(inner=inner, outer=inner // 4), terms(outer=inner // 4, inner=inner)):
        assert units.error(values).se == pytest.approx(robust(values, inner // 4))
        assert units.describe() == "10 levels of outer"


@pytest.mark.parametrize("sizes", [[10] * 3, [10] * 8, [60, 20, 5, 5, 5, 5, 2, 2]])
def test_intervals_cover_with_few_and_unequal_groups(sizes):
    rng, g, runs = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes), 1000
    units, covered = terms(g=g), 0
    for _ in range(runs):
        values = rng.normal(size=len(sizes))[g] + rng.normal(size=len(g))
        se, df = units.error(values)
        covered += abs(values.sum()) < stats.t.ppf(0.95, df) * se
    assert covered / runs > 0.9 - 4 * np.sqrt(0.09 / runs)


def test_scores_of_new_groups_are_clustered(fits, data):
    fit, test = fits["grouped"], data[data.g >= 20]
    score = fit.test_log_likelihood(test)
    assert score.se == pytest.approx(robust(score.pointwise, test.g))
    assert (score.units, score.df) == ("10 levels of g", pytest.approx(9))
    assert "10 levels of g" in repr(score)
    lazy = fit.test_log_likelihood(dd.from_pandas(test, npartitions=3))
    assert (lazy.se, lazy.df, lazy.units) == (
        pytest.approx(score.se),
        pytest.approx(9),
        score.units,
    )

    measures = fit.metrics(test)
    errors = (test.y - fit.predict(test, kind="response")["mean"]).abs()
    assert measures.attrs["se"]["mae"] == pytest.approx(robust(errors, test.g) / len(test))
    assert measures.attrs["units"] == "10 levels of g"


def test_one_new_group_has_no_standard_error_and_one_known_group_has_its_rows(fits, data):
    assert np.isnan(fits["grouped"].test_log_likelihood(data[data.g == 25]).se)
    assert "no standard error" in br.compare(fits, by="test", data=data[data.g == 25]).verdict
    known = fits["grouped"].test_log_likelihood(data[data.g == 5])
    assert known.se == pytest.approx(20 * stats.sem(known.pointwise))


def test_a_comparison_uses_the_groups_of_any_model(fits, data):
    test = data[data.g >= 20]
    one, other = (fit.test_log_likelihood(test).pointwise for fit in fits.values())
    table = br.compare(fits, by="test", data=test)
    assert table["dse"].max() == pytest.approx(robust(one - other, test.g))
    assert table.loc["plain", "se"] == pytest.approx(robust(other, test.g))
    assert "10 levels of g" in repr(table)

    one, other = (fit.loo().elpd_i.values for fit in fits.values())
    table = br.compare(fits)
    assert table["dse"].max() == pytest.approx(robust(one - other, data.g[data.g < 20]))
    assert table.attrs["units"] == fits["grouped"].loo().units == "20 levels of g"


def test_a_lead_in_a_few_known_groups_is_said_to_hold_for_those(fits, data):
    misses = (data.y - fits["plain"].predict(data)["mean"]).groupby(data.g).mean().abs()[:20]
    test = data[data.g.isin([misses.idxmax(), misses.idxmin()])]
    verdict = br.compare(fits, by="test", data=test).verdict
    assert verdict.startswith("'grouped' predicts best for the groups that were fitted")
    assert "2 levels of g" in verdict


def test_clusters_can_be_named_for_a_model_without_them(fits, data):
    fit, test = fits["plain"], data[data.g >= 20]
    score = fit.test_log_likelihood(test, clusters="g")
    assert score.se == pytest.approx(robust(score.pointwise, test.g))
    assert fit.test_log_likelihood(test, clusters=test.g.to_numpy()).se == score.se
    assert fit.metrics(test, clusters="g").attrs["df"]["mae"] == pytest.approx(9)
    table = br.compare({"a": fit, "b": fit}, by="test", data=test, clusters="g")
    assert table["se"].tolist() == pytest.approx([score.se] * 2)
    with pytest.raises(br.BayesRegError, match="clusters has 2 values for 200 rows"):
        fit.test_log_likelihood(test, clusters=[1, 2])
    with pytest.raises(br.BayesRegError, match="clusters= goes with by='test'"):
        br.compare(fits, clusters="g")


def test_a_surveys_scores_follow_its_design(data):
    d = data.assign(s=data.g // 5, c=data.g % 5, w=data.w + 0.5)
    fit = br.linear("y ~ u", d, survey_weights="w", clusters="c", strata="s").fit("exact")
    # A subpopulation: the clusters that it misses still count.
    test = d.assign(w=d.w * (d.c > 0))
    score = fit.test_log_likelihood(test)
    weights = test.w / test.w[test.w > 0].mean()
    totals = (weights * (score.pointwise - score.mean)).groupby([d.s, d.c]).sum()
    assert score.se == pytest.approx(np.sqrt(5 * totals.groupby(level=0).var().sum()), rel=1e-6)
    assert (score.units, score.df) == ("30 clusters in 6 strata", 24)
    assert fit.metrics(test).attrs["df"]["rmse"] == 24
    own = br.linear("y ~ 1", test, survey_weights="w", clusters="c", strata="s").fit("exact")
    assert own.log_likelihood().se == pytest.approx(own.test_log_likelihood(test).se)
    bare = fit.test_log_likelihood(test.drop(columns="c"))
    assert np.isnan(bare.se)
    assert "with the column 'c'" in repr(bare)


def test_weights_and_trials_have_the_errors_of_their_single_rows(data):
    rng = np.random.default_rng(0)
    d = data[::5].assign(k=lambda d: rng.binomial(4, stats.norm.cdf(d.y)))
    single = d.loc[d.index.repeat(d.w * 4)]
    single = single.assign(k=1 * (single.groupby(level=0).cumcount() % 4 < single.k))
    single = single.reset_index(drop=True)
    counts = br.logistic("k ~ u", d, trials=4, weights="w").fit("laplace")
    labels = br.logistic("k ~ u", single).fit("laplace")
    for clusters in (None, "g"):
        ours, theirs = (
            counts.metrics(d, clusters=clusters),
            labels.metrics(single, clusters=clusters),
        )
        for name in ("brier", "auc"):
            assert ours.attrs["se"][name] == pytest.approx(theirs.attrs["se"][name], rel=0.05)
    assert "not trial by trial" in counts.loo().units
    assert "not trial by trial" in counts.test_log_likelihood(d).units
