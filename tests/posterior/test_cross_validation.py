"""LOO, refits and k-fold against closed forms, ArviZ and quadrature."""

import copy
import json
import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
import simulated
import statsmodels.api as sm
import xarray as xr
from conftest import REFERENCE
from scipy import special, stats

import bayesreg as br
from bayesreg import inference

WIDE = {"Intercept": br.Prior("Normal", mu=0, sigma=10), "*": br.Prior("Normal", mu=0, sigma=10)}


def known_noise(formula, data, **options):
    return br.linear(formula, data, sigma=0.8, priors=WIDE, **options)


def held_out(x, y, held):
    """Each held row's log density given the other rows, under `known_noise`."""
    cov = 100 * x @ x.T + 0.8**2 * np.eye(len(y))
    gain = np.linalg.solve(cov[np.ix_(~held, ~held)], cov[np.ix_(~held, held)]).T
    variance = np.diag(cov[np.ix_(held, held)] - gain @ cov[np.ix_(~held, held)])
    return stats.norm.logpdf(y[held], gain @ y[~held], np.sqrt(variance))


def exact_loo(x, y):
    return np.concatenate([held_out(x, y, row) for row in np.eye(len(y), dtype=bool)])


def design(data):
    return np.column_stack([np.ones(len(data)), data.x]), data.y.to_numpy()


def repeats(data):
    return data.loc[data.index.repeat(data.w)].reset_index(drop=True)


@pytest.fixture(scope="module")
def data():
    return simulated.table(n=40)


@pytest.fixture(scope="module")
def planted(data):
    """The last row has high leverage and misses the line."""
    found = data.copy()
    found.loc[39, ["x", "y"]] = 25.0, -4.0
    return found.set_axis([f"r{k}" for k in range(40)])


def test_loo_matches_the_closed_form(data):
    found = known_noise("y ~ x", data).fit("exact").loo()
    # An importance average over S draws has a relative variance of about p_i / S.
    error = np.sqrt(found.p_loo_i.values / 4000)
    assert (np.abs(found.elpd_i.values - exact_loo(*design(data))) < 5 * error).all()


def test_loo_matches_arviz(linear_fit):
    ours, theirs = (
        linear_fit.loo(),
        az.loo(linear_fit.to_arviz(log_likelihood=True), pointwise=True),
    )
    np.testing.assert_allclose([ours.elpd, ours.se, ours.p], [theirs.elpd, theirs.se, theirs.p])
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-6)


SCORES = [lambda fit: fit.loo(), lambda fit: fit.kfold(4)]


@pytest.mark.parametrize("score", SCORES)
def test_arviz_compares_weighted_rows_as_repeats(score):
    data = simulated.table(n=60)
    repeats = data.loc[data.index.repeat(data.w)].reset_index(drop=True)
    formulas = ("y ~ x", "y ~ x + z")
    ours = {f: score(br.linear(f, data, weights="w").fit("exact")) for f in formulas}
    plain = {f: score(br.linear(f, repeats).fit("exact")) for f in formulas}
    written_out = {f: result.as_repeats() for f, result in ours.items()}
    columns = ["elpd", "elpd_diff", "dse", "weight"]
    found, wanted = (az.compare(each, round_to="none")[columns] for each in (written_out, plain))
    pd.testing.assert_frame_equal(found, wanted, atol=1e-4)
    for result in (pickle.loads(pickle.dumps(ours["y ~ x"])), copy.deepcopy(ours["y ~ x"])):
        assert result.elpd_i.values @ data.w == pytest.approx(result.elpd)
    xr.testing.assert_identical(plain["y ~ x"].as_repeats().elpd_i, plain["y ~ x"].elpd_i)


@pytest.mark.parametrize("score", SCORES)
def test_arviz_never_counts_a_weighted_row_once(score):
    data = simulated.table(n=60)
    fits = [br.linear("y ~ x", data, weights=weights).fit("exact") for weights in ("w", None)]
    weighted, plain = map(score, fits)
    for other in (weighted, plain, fits[1].to_arviz(log_likelihood=True)):
        with pytest.raises(br.BayesRegError, match=r"Use br.compare, or .*as_repeats"):
            az.compare({"a": other, "b": weighted})
    assert f"Independent units of the SE: {data.w.sum()} rows" in repr(weighted)


def test_weights_too_large_for_arviz_are_refused():
    data = simulated.table(n=20).assign(w=10**6)
    with pytest.raises(br.BayesRegError, match="Use br.compare"):
        br.linear("y ~ x", data, weights="w").fit("exact").loo().as_repeats()


def test_changing_a_result_does_not_change_the_next(linear_fit):
    first = linear_fit.loo()
    first.elpd_i.values[:] = 0
    assert linear_fit.loo().elpd == first.elpd


def test_refit_repairs_an_influential_row(planted):
    fit, truth = known_noise("y ~ x", planted).fit("exact"), exact_loo(*design(planted))
    with pytest.warns(br.ApproximationWarning, match="'r39'.*refit=True"):
        rough = fit.loo()
    found = fit.loo(refit=True)
    assert rough.elpd_i.sel(obs="r39") > truth[-1] + 3
    assert found.elpd_i.sel(obs="r39") == pytest.approx(truth[-1], abs=1e-8)
    assert (rough.warning, found.warning) == (True, False)
    assert found.pareto_k.max() < 0.7 < found.influence_pareto_k.sel(obs="r39")
    assert found.elpd == pytest.approx(found.elpd_i.sum())


def test_refit_leaves_out_one_unit_of_a_weighted_row(planted):
    planted = planted.assign(w=[*planted.w[:-2], 1, 2])
    planted.loc["r39", "y"] = -25.0
    found = known_noise("y ~ x", planted, weights="w").fit("exact").loo(refit=True)
    assert found.influence_pareto_k.sel(obs="r39") > 0.7
    truth = exact_loo(*design(repeats(planted)))[-1]
    assert found.elpd_i.sel(obs="r39") == pytest.approx(truth, abs=1e-8)
    assert found.n_data_points == planted.w.sum()


@pytest.mark.parametrize("method", ["nuts", "laplace"])
def test_refit_reaches_a_row_that_no_draw_reaches(method):
    data = simulated.table("poisson", n=40)
    data.loc[0, "y"] = 150
    fit = br.glm("y ~ x", data, family="poisson", priors=WIDE).fit(method)
    a, b = np.meshgrid(np.linspace(-2.5, 3, 500), np.linspace(-0.8, 1, 500))
    terms = stats.poisson.logpmf(data.y.values, np.exp(a[..., None] + b[..., None] * data.x.values))
    joint = terms.sum(axis=2) - (a**2 + b**2) / 200
    truth = special.logsumexp(joint) - special.logsumexp(joint - terms[..., 0])
    # The average over the refit's own draws is tens of nats too low.
    assert fit.loo(refit=True).elpd_i[0] == pytest.approx(truth, abs=0.05)


def test_refit_admits_what_it_cannot_reach():
    data = simulated.table("poisson", n=40)
    data.loc[0, "y"] = 150
    model = br.glm("y ~ x", data, family="poisson", priors={"*": br.Prior("Flat")})
    with pytest.warns(br.EstimateWarning, match="Even after refitting"):
        assert model.fit("laplace").loo(refit=True).warning


def test_kfold_matches_the_closed_form(data):
    found = known_noise("y ~ x", data).fit("exact").kfold(3, seed=5)
    folds = found.elpd_i["fold"].values
    assert sorted(np.bincount(folds)) == [13, 13, 14]
    for fold in range(3):
        truth = held_out(*design(data), folds == fold)
        np.testing.assert_allclose(found.elpd_i[folds == fold], truth, atol=1e-8)
    assert found.elpd == pytest.approx(found.elpd_i.sum())
    assert found.se == pytest.approx(np.sqrt(40 * found.elpd_i.var(ddof=1)))


def test_as_many_folds_as_rows_is_loo(data):
    found = known_noise("y ~ x", data).fit("exact", draws=10).kfold(40)
    np.testing.assert_allclose(found.elpd_i, exact_loo(*design(data)), atol=1e-8)


def test_folds_follow_the_seed(data):
    fit = br.linear(data[["x"]].to_numpy(), data.y.to_numpy()).fit("exact")
    assert fit.kfold(4, seed=1).elpd == fit.kfold(4, seed=1).elpd != fit.kfold(4, seed=2).elpd


@pytest.mark.parametrize("groups", [None, "g"])
def test_kfold_of_weights_is_that_of_repeated_rows(data, groups):
    weighted = br.linear("y ~ x", data, weights="w").fit("exact").kfold(3, groups=groups)
    repeated = br.linear("y ~ x", repeats(data)).fit("exact").kfold(3, groups=groups)
    for name in ("elpd", "se", "p", "n_data_points"):
        assert weighted[name] == pytest.approx(repeated[name], rel=1e-6)


def test_huge_weights_are_not_written_out(data):
    fit = br.linear("y ~ x", data.assign(w=data.w * 10**6), weights="w").fit("exact")
    found = fit.kfold(3)
    assert found.elpd == pytest.approx(fit.log_likelihood().total, rel=1e-6)
    assert found.p > 0


def test_groups_are_held_out_whole(data):
    fit = known_noise("y ~ x", data).fit("exact")
    found = fit.kfold(6, groups="g")
    totals = [held_out(*design(data), (data.g == g).values).sum() for g in "abcdef"]
    assert found.elpd == pytest.approx(sum(totals))
    mean = sm.OLS(found.elpd_i.values, np.ones(40))
    robust = mean.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(data.g)[0]})
    assert found.se == pytest.approx(40 * robust.bse[0])
    assert fit.kfold(6, groups=data.g.to_numpy()).elpd == found.elpd
    folds = pd.Series(fit.kfold(3, groups="g").elpd_i["fold"].values)
    assert folds.groupby(data.g).nunique().eq(1).all()
    assert folds.nunique() == 3


def test_group_labels_follow_dropped_rows(data):
    gappy = data.assign(x=data.x.mask(data.index == 7))
    with pytest.warns(br.DataWarning, match="Dropped 1"):
        fit = br.linear("y ~ x", gappy, missing="drop").fit("exact")
    assert fit.kfold(3, groups=gappy.g.to_numpy()).elpd == fit.kfold(3, groups="g").elpd


def test_a_level_missing_from_a_fold_is_predicted_by_its_prior(data):
    data = data.assign(f=np.where(data.g == "c", "rare", "common"))
    with pytest.warns(br.DataWarning, match=r"In 1 of 6 refits.*f\[T.rare\]") as caught:
        found = known_noise("y ~ x + f", data).fit("exact").kfold(6, groups="g")
    x, y = design(data)
    rare = (data.f == "rare").values
    truth = held_out(np.column_stack([x, rare]), y, rare)
    np.testing.assert_allclose(found.elpd_i[rare], truth, atol=1e-8)
    assert len(caught) == 1
    flat = br.linear("y ~ x + f", data, priors={"*": br.Prior("Flat")}).fit("exact")
    with pytest.raises(br.BayesRegError, match="cannot be fitted without fold .*improper"):
        flat.kfold(6, groups="g")


def test_a_held_out_group_is_scored_as_a_new_one():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(12), 5)
    y = rng.normal(0, 1.5, 12)[g] + rng.normal(0, 0.8, 60)
    priors = {"Intercept": WIDE["Intercept"], "sd(Intercept|g)": br.Prior("Exponential", lam=1)}
    fit = br.linear("y ~ 1 + (1 | g)", {"y": y, "g": g}, sigma=0.8, priors=priors).fit()
    found = fit.kfold(2, groups="g")
    held, taus = found.elpd_i["fold"].values == 0, np.linspace(0.01, 8, 200)
    log_weights, terms = [], []
    for tau in taus:
        cov = 100 + tau**2 * (g[:, None] == g) + 0.8**2 * np.eye(60)
        inner, cross = cov[np.ix_(~held, ~held)], cov[np.ix_(~held, held)]
        log_weights.append(stats.multivariate_normal.logpdf(y[~held], cov=inner) - tau)
        gain = np.linalg.solve(inner, cross).T
        sd = np.sqrt(np.diag(cov)[held] - np.diag(gain @ cross))
        terms.append(stats.norm.logpdf(y[held], gain @ y[~held], sd))
    truth = special.logsumexp(terms + special.log_softmax(log_weights)[:, None], axis=0)
    # A density under the noise alone has a relative variance near N(0, .8 / sqrt 2) / p(y).
    error = np.sqrt(1 / (2 * np.sqrt(np.pi) * 0.8) / np.exp(truth) / 1000)
    assert (np.abs(found.elpd_i.values[held] - truth) < 4 * error).all()


@pytest.mark.parametrize("family", ["bernoulli", "binomial", "poisson", "gamma"])
def test_kfold_is_a_refit_and_a_test_score(family):
    data = simulated.table(family, n=300)
    model = br.glm("y ~ x + offset(o)", data, **simulated.options(family), weights="w")
    found = model.fit("laplace").kfold(2, groups="g")
    held = found.elpd_i["fold"].values == 1
    score = model.with_data(data[~held]).fit(seed=1).test_log_likelihood(data[held])
    assert found.elpd_i.values[held] @ data.w[held] == pytest.approx(
        score.total, abs=6 * score.mcse
    )


def test_refits_of_an_unaccelerated_fit_are_unaccelerated(planted, monkeypatch):
    fit, run, refits = (
        known_noise("y ~ x", planted).fit("exact", accelerate=False),
        inference.run,
        [],
    )

    def recorded(*arguments, **options):
        refits.append(run(*arguments, **options))
        return refits[-1]

    monkeypatch.setattr(inference, "run", recorded)
    for refit in (
        lambda: fit.kfold(40),
        lambda: fit.loo(refit=True),
        lambda: br.asymptotics(fit.model, sizes=[30]),
    ):
        refits.clear()
        refit()
        assert refits
        assert all(each.options["accelerate"] is False for each in refits)


def test_failed_refits_warn_once():
    with pytest.warns(br.ConvergenceWarning):
        fit = br.linear("y ~ x", simulated.table()).fit(draws=50, chains=2)
    with pytest.warns(br.ConvergenceWarning, match="3 of 3 refits") as caught:
        assert fit.kfold(3).warning
    assert len(caught) == 1


def test_loaded_fits_cross_validate_alike(planted, tmp_path):
    fit = br.linear("y ~ scale(x) + g", planted).fit("exact")
    fit.save(tmp_path / "fit.nc")
    fit.save(tmp_path / "bare.nc", include_data=False)
    loaded, bare = br.load(tmp_path / "fit.nc"), br.load(tmp_path / "bare.nc")
    assert loaded.loo(refit=True).elpd == pytest.approx(fit.loo(refit=True).elpd)
    assert loaded.kfold(10).elpd == pytest.approx(fit.kfold(10).elpd)
    for name in ("loo", "kfold", "loo_pit", "influence", "sensitivity", "r2", "effects"):
        with pytest.raises(br.BayesRegError, match="not saved"):
            getattr(bare, name)()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 1}, "at least 2"),
        ({"k": 2.5}, "whole number"),
        ({"k": 41}, "than the 40 rows"),
        ({"k": 7, "groups": "g"}, "than the 6 groups. Use k=6"),
        ({"groups": "gg"}, "Did you mean 'g'"),
        ({"groups": [1, 2]}, "2 values for 40 rows"),
        ({"groups": [None, *range(39)]}, "missing at rows 0"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_folds_are_refused(data, options, message):
    with pytest.raises(br.BayesRegError, match=message):
        br.linear("y ~ x", data).fit("exact").kfold(**options)


@pytest.mark.slow
@pytest.mark.skipif(not REFERENCE.exists(), reason="needs the reference cases")
def test_roaches_refit_against_importance_sampled_evidence():
    folder = REFERENCE / "roaches-loo-poisson"
    case, data = json.loads((folder / "case.json").read_text()), pd.read_csv(folder / "data.csv")
    fit = br.glm(case["formula"], data, family="poisson", priors=case["priors"]).fit()
    with pytest.warns(br.ApproximationWarning, match="Pareto k"):
        rough = fit.loo()
    assert rough.elpd == pytest.approx(case["published"]["elpd_loo"], abs=30)
    found = fit.loo(refit=True)
    x = data.assign(Intercept=1.0)[list(case["priors"])].to_numpy()
    sds = np.array([prior["sigma"] for prior in case["priors"].values()])

    def evidence(kept):
        rows, y, offset = x[kept], data.y.values[kept], data.log_exposure.values[kept]
        w = fit.draws().mean().to_numpy()
        for _ in range(20):
            mu = np.exp(rows @ w + offset)
            precision = (rows.T * mu) @ rows + np.diag(sds**-2)
            w = w + np.linalg.solve(precision, (y - mu) @ rows - w / sds**2)
        q = stats.multivariate_normal(w, np.linalg.inv(precision), seed=0)
        draws = q.rvs(2000)
        logp = stats.poisson.logpmf(y, np.exp(draws @ rows.T + offset)).sum(axis=1)
        logp += stats.norm.logpdf(draws, 0, sds).sum(axis=1)
        return special.logsumexp(logp - q.logpdf(draws))

    refitted, everything = np.flatnonzero(rough.pareto_k > 0.7), np.arange(len(data))
    truth = [evidence(everything >= 0) - evidence(everything != at) for at in refitted]
    assert 10 <= len(refitted) <= 25
    # A refit is trusted once its own error is 0.1 or less.
    np.testing.assert_allclose(found.elpd_i[refitted], truth, atol=0.4)
    assert found.elpd < rough.elpd - 20
    assert not found.warning
