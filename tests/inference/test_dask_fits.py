"""Fits, predictions, scores and checks on Dask tables, against the same rows in memory."""

import contextlib
import html
import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import simulated
import xarray as xr
from dask_tables import count_passes, cut

import bayesreg as br
from bayesreg.accelerate.kernels import batches
from bayesreg.base.errors import ApproximationWarning, BayesRegError, DataWarning, EstimateWarning
from bayesreg.data import subsets
from bayesreg.model import predictors
from bayesreg.model.families.base import ETA

EDGES = (0, 700, 701, 1500)
FORMULA = "y ~ x + z + offset(o)"
SUBSAMPLE = "a random 300 of the Dask table's 2,000 rows"


@pytest.fixture(autouse=True, scope="module")
def _small_subsample_on_one_thread():
    with dask.config.set(scheduler="synchronous"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(subsets, "SAMPLE_ROWS", 300)
        yield


@pytest.fixture(scope="module")
def binary():
    return simulated.table("bernoulli", n=2000).sort_values("y", ignore_index=True)


@pytest.fixture(scope="module")
def fit(binary):
    model = br.logistic(FORMULA, cut(binary, EDGES), weights="w")
    return model.fit("laplace", draws=100)


def assert_same_approximation(streamed, held):
    """Both fits turn the same random numbers into draws, so they agree draw by draw."""
    # Newton's passes end with a step below 0.03 sd, and the curvature is taken before that step.
    assert ((streamed.draws() - held.draws()) / held.draws().std()).abs().max().max() < 0.03
    assert streamed.log_evidence().value == pytest.approx(held.log_evidence().value, abs=1e-3)
    assert streamed.elbo().value == pytest.approx(held.elbo().value, abs=2e-3)


@pytest.mark.parametrize(("family", "link"), simulated.EVERY_LINK)
def test_laplace_is_that_of_the_rows_in_memory(family, link):
    table = simulated.table(family, link, n=2000).sort_values("y", ignore_index=True)
    options = simulated.options(family, link) | {"weights": "w"}
    streamed, held = (
        br.glm(FORMULA, rows, **options).fit("laplace", draws=100, check_draws=400)
        for rows in (cut(table, EDGES), table)
    )
    assert streamed.model.priors == held.model.priors
    found, expected = (f.point_estimates()[["map", "mle"]] for f in (streamed, held))
    if family in simulated.GLMS or family == "studentt":
        assert_same_approximation(streamed, held)
        pd.testing.assert_frame_equal(found, expected, rtol=1e-6)
        return
    # These start further off, so only the stopping rule holds: a last step of 0.03 sd, squared.
    sd, evidence = held.draws().std(), held.log_evidence()
    assert ((streamed.draws() - held.draws()) / sd).abs().max().max() < 0.03
    assert (found - expected).div(sd, axis=0).abs().max(skipna=False).max(skipna=False) < 0.03**2
    assert abs(streamed.log_evidence().value - evidence.value) < evidence.mcse


@pytest.mark.slow
def test_a_family_of_your_own_streams():
    table = simulated.table("poisson", n=2000)
    family = br.Family("counts", dist="Poisson", link="log")
    streamed = br.glm(FORMULA, cut(table, EDGES), family=family).fit("laplace", draws=125)
    held = br.glm(FORMULA, table, family=family).fit("laplace", draws=125, check_draws=500)
    assert_same_approximation(streamed, held)
    # Another model has draws of its own, so it agrees only within Monte Carlo error.
    ours, theirs = streamed.summary(), br.glm(FORMULA, table, family="poisson").fit().summary()
    assert (
        abs(ours["mean"] - theirs["mean"]) < 4 * np.hypot(ours.mcse_mean, theirs.mcse_mean)
    ).all()


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("family", "link"), simulated.EVERY_LINK)
def test_a_batch_of_draws_is_scored_as_numpy_would(family, link, weights):
    options = simulated.options(family, link)
    spec = br.glm(FORMULA, simulated.table(family, link, n=300), weights=weights, **options)._spec
    rng, rows, layout = np.random.default_rng(0), spec.rows, spec.layout
    theta = rng.normal(0, 0.3, (131, len(layout.labels)))
    for name, index in layout.scalars.items():
        theta[:, index] = simulated.TRUTH[name] * rng.uniform(0.7, 1.3, 131)
    values = predictors.values(layout, rows, theta)
    slopes = theta[:, layout.coefficients("mu")]
    np.testing.assert_allclose(values[ETA], rows.x @ slopes.T + rows.offset[:, None])
    expected = rows.counts @ spec.family.logpdf(rows.y[:, None], values)
    np.testing.assert_allclose(
        batches.log_likelihood(spec.family, spec.layout, rows, theta), expected, 1e-11
    )


@pytest.mark.parametrize(
    ("method", "priors"),
    [
        ("nuts", None),
        ("vi", None),
        pytest.param("nuts", {"*": br.Horseshoe(expected_nonzero=1)}, marks=pytest.mark.slow),
    ],
)
def test_a_linear_model_takes_any_method_and_prior_with_no_further_pass(method, priors):
    table = simulated.table(n=2000)
    lazy, passes = count_passes(cut(table, EDGES))
    model = br.linear(FORMULA, lazy, priors=priors)
    before, found = passes(), model.fit(method).summary()
    assert passes() == before
    expected = br.linear(FORMULA, table, priors=priors).fit(method, seed=1).summary()
    error = np.hypot(found["mcse_mean"], expected["mcse_mean"])
    assert (np.abs(found["mean"] - expected["mean"]) < 4 * error).all()


def test_logistic_takes_at_most_eight_passes_and_repeats_itself(binary):
    table, passes = count_passes(cut(binary, EDGES))
    first = br.logistic("y ~ scale(x) + z + g", table).fit("laplace")
    assert passes() <= 8
    assert first.diagnostics().values["importance_ess"] <= 500
    pd.testing.assert_frame_equal(
        first.draws(), first.model.fit("laplace").draws(), check_exact=True
    )


def test_resampling_corrects_the_draws_towards_quadrature():
    model = br.logistic("y ~ 1", cut(pd.DataFrame({"y": np.arange(2000) % 100 == 0}), EDGES))
    _, means, sds = simulated.grid_posterior(
        lambda b: 20 * b - 2000 * np.logaddexp(0, b) - b**2 / 12.5, np.linspace(-8, -3, 2001)
    )
    found = model.fit("laplace", resample=True, check_draws=12_000)
    simulated.assert_moments(found, means, sds)
    # Uncorrected draws would be centred on the mode, which would not have passed.
    assert (abs(found.point_estimates()["map"] - means) > 4 * found.summary()["mcse_mean"]).all()


@pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")  # It weighs as one event to three.
def test_the_check_fails_where_the_posterior_is_skewed():
    table = pd.DataFrame({"y": np.arange(2000) % 700 == 0})
    model = br.logistic("y ~ 1", cut(table, EDGES))
    with pytest.warns(ApproximationWarning, match="sample in memory"):
        plain = model.fit("laplace", check_draws=4000)
    grid = np.linspace(-12, -3, 2001)
    _, (mean,), (sd,) = simulated.grid_posterior(
        lambda b: 3 * b - 2000 * np.logaddexp(0, b) - b**2 / 12.5, grid
    )
    assert not plain.diagnostics().ok
    assert abs(plain.draws().mean().item() - mean) > 0.1 * sd


@pytest.mark.parametrize("method", ["vi", "exact"])
def test_methods_of_many_passes_are_refused_with_the_alternative(fit, method):
    with pytest.raises(BayesRegError, match=f"method='{method}'.*Use method='nuts' or 'laplace'"):
        fit.model.fit(method)


def test_what_needs_all_rows_in_memory_says_so(fit, binary):
    lazy = cut(binary, EDGES)
    shrunk = br.logistic(FORMULA, lazy, priors={"*": br.Horseshoe(expected_nonzero=1)})
    for call in (
        fit.loo,
        fit.model.to_pymc,
        fit.model.log_likelihood,
        fit.predict_draws,
        lambda: fit.predict_draws(lazy),
        lambda: fit.model.test_log_likelihood(lazy),
        lambda: fit.to_arviz(log_likelihood=True),
        lambda: shrunk.fit("laplace"),
    ):
        with pytest.raises(BayesRegError, match=r"Dask table.*table\.sample"):
            call()


@pytest.mark.parametrize("case", ["complete", "one row against", "rare level", "rare but mixed"])
def test_separation_is_judged_on_all_rows(binary, case):
    table, formula = binary.copy(), "y ~ x + z"
    if case.startswith("rare"):
        formula, table["g"] = "y ~ x + g", "common"
        table.loc[[5, 6, 1999 if case == "rare but mixed" else 7], "g"] = "rare"
    else:
        table["y"] = 1.0 * (table.x + table.z > 2)
        table.loc[1234, "y"] = abs(table.y[1234] - (case == "one row against"))
    flat = dict.fromkeys(["Intercept", "*"], br.Prior("Flat"))
    separated = case in ("complete", "rare level")
    for rows in (table, cut(table, EDGES)):
        with (
            pytest.raises(BayesRegError, match="separated")
            if separated
            else contextlib.nullcontext()
        ):
            model = br.logistic(formula, rows, priors=flat)
    if not separated:
        # The subsample alone would have judged otherwise.
        assert len(model._spec.source.cache["separation"]) > 300


def test_separation_is_announced_and_the_mle_is_missing(binary):
    table = binary.assign(g=np.where(binary.index.isin([5, 6, 7]), "rare", "common"))
    model = br.logistic("y ~ x + g", cut(table, EDGES))
    with pytest.warns(br.errors.BayesRegWarning) as caught:
        found = model.fit("laplace")
    assert any("g[T.rare]' can predict" in str(w.message) for w in caught)
    with pytest.warns(EstimateWarning, match="separated"):
        assert found.point_estimates()["mle"].isna().all()


def test_a_table_that_changes_between_passes_is_refused(binary, tmp_path):
    binary.to_csv(path := tmp_path / "rows.csv", index=False)
    model = br.logistic("y ~ x", dd.from_map(pd.read_csv, [path]))
    fit = br.linear("y ~ x", dd.from_map(pd.read_csv, [path])).fit("exact")
    binary.iloc[1:].to_csv(path, index=False)
    for call in (lambda: model.fit("laplace"), fit.log_likelihood):
        with pytest.raises(BayesRegError, match="had 2,000 usable rows.*now has 1,999"):
            call()


def test_rows_of_no_weight_cannot_be_scored(binary):
    fit = br.linear("y ~ x", binary.assign(w=1), weights="w").fit("exact")
    for rows in (binary.assign(w=0), cut(binary.assign(w=0), EDGES)):
        with pytest.raises(BayesRegError, match="Every weight is zero"):
            fit.test_log_likelihood(rows)


@pytest.mark.parametrize("kind", ["mean", "link", "response"])
def test_predict_is_lazy(fit, binary, kind):
    table, passes = count_passes(cut(binary.drop(columns=["y", "w"]), EDGES))
    found = fit.predict(table, kind=kind, prob=0.5)
    assert isinstance(found, dd.DataFrame)
    assert passes() == 0
    pd.testing.assert_frame_equal(found.compute(), fit.predict(binary, kind=kind, prob=0.5))


def test_predictions_line_up_with_a_parquet_table(fit, binary, tmp_path):
    dd.from_pandas(binary, npartitions=5).to_parquet(tmp_path, write_index=False)
    table = dd.read_parquet(tmp_path)
    found = table.assign(p=fit.predict(table)["mean"])[["x", "p"]].compute()
    np.testing.assert_allclose(found.p, fit.predict(binary)["mean"])


def test_bad_new_rows_are_refused_at_once_where_that_takes_no_pass(fit, binary):
    table = cut(binary, EDGES)
    with pytest.raises(BayesRegError, match="Unknown column 'z'"):
        fit.predict(table.drop(columns="z"))
    with pytest.raises(BayesRegError, match="prob"):
        fit.predict(table, prob=2)
    with pytest.raises(BayesRegError, match="response column"):
        fit.test_log_likelihood(table.drop(columns="y"))
    gappy = cut(binary.assign(x=binary.x.mask(binary.index % 1000 == 5)), EDGES)
    with pytest.raises(BayesRegError, match="Missing values in 'x'"):
        fit.predict(gappy).compute()
    for call in (fit.test_log_likelihood, lambda rows: fit.ppc(data=rows)):
        with pytest.raises(BayesRegError, match=r"'x' \(2\), first at rows 5, 1005"):
            call(gappy)


def assert_same_score(found, expected):
    for name in ("total", "mean", "se", "mcse", "n"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=1e-7), name
    assert found.method == expected.method
    assert isinstance(found.pointwise, dd.Series)
    pd.testing.assert_series_equal(found.pointwise.compute(), expected.pointwise)


@pytest.mark.parametrize("using", ["posterior", "map"])
def test_scores_are_reduced_across_partitions(fit, binary, using):
    expected = fit.test_log_likelihood(binary, using=using)
    assert_same_score(fit.test_log_likelihood(cut(binary, (3, 3, 900)), using=using), expected)
    training = fit.log_likelihood(using=using)
    assert_same_score(training, expected)
    assert "Optimistic" in training.note


def test_a_fit_from_memory_or_from_a_file_takes_dask_tables(linear_fit, penguins, tmp_path):
    exact = linear_fit.model.fit("exact")
    exact.save(tmp_path / "fit.nc", include_data=False)
    table = cut(penguins, (100, 100))
    for one in (linear_fit, br.load(tmp_path / "fit.nc")):
        assert_same_score(one.test_log_likelihood(table), one.test_log_likelihood(penguins))
        pd.testing.assert_frame_equal(one.predict(table).compute(), one.predict(penguins))


@pytest.mark.slow
def test_new_groups_are_scored_as_in_memory():
    table = simulated.table(n=300).sort_values("g", ignore_index=True)
    found = br.linear("y ~ x + (1 | g)", table[table.g != "f"]).fit()
    for using in ("posterior", "mean"):
        expected = found.test_log_likelihood(table, using=using)
        assert_same_score(found.test_log_likelihood(cut(table, (99, 270)), using=using), expected)


def test_the_training_rows_are_those_that_were_kept():
    table = simulated.table(n=200)
    table.loc[[3, 150], "x"], table.loc[7, "w"] = np.nan, 0
    with pytest.warns(DataWarning, match="Dropped 2"):
        streamed, held = (
            br.linear("y ~ x", rows, weights="w", missing="drop").fit("exact", draws=100)
            for rows in (cut(table, (3, 4, 100)), table)
        )
    pd.testing.assert_frame_equal(streamed.predict().compute(), held.predict(), rtol=1e-7)
    assert_same_score(streamed.log_likelihood(), held.log_likelihood())
    # A table that fits in the subsample is checked whole, and with no warning.
    for by in (None, "g"):
        pd.testing.assert_series_equal(streamed.ppc(by=by).observed, held.ppc(by=by).observed)


def test_checks_use_a_subsample_and_say_so(fit, binary):
    sample = binary.loc[fit.model._spec.source.subsample.frame.index]
    for options in ({}, {"by": "g"}, {"data": cut(binary, EDGES), "by": "g"}):
        with pytest.warns(DataWarning, match=SUBSAMPLE):
            found = fit.ppc(**options)
        pd.testing.assert_frame_equal(found, fit.ppc(data=sample, by=options.get("by")))
    with pytest.raises(BayesRegError, match="by= must name a column"):
        fit.ppc(by=binary.g)


def test_plots_use_the_subsample_and_say_so(fit, binary):
    for call in (fit.plot.ppc, lambda: fit.plot.predictions("x", data=cut(binary, EDGES))):
        with pytest.warns(DataWarning, match=SUBSAMPLE):
            assert call().axes


def test_the_report_states_its_subsample(fit, binary, tmp_path):
    page = fit.report(tmp_path / "report.html", test=cut(binary, EDGES)).read_text()
    assert SUBSAMPLE in html.unescape(page)


def test_a_saved_fit_holds_no_rows_and_keeps_its_results(fit, binary, tmp_path):
    fit.save(path := tmp_path / "fit.nc")
    tree = xr.load_datatree(path)
    assert set(tree.children) == {"posterior", "point_estimates"}
    loaded = br.load(path)
    pd.testing.assert_frame_equal(loaded.point_estimates(), fit.point_estimates())
    assert loaded.log_evidence().value == fit.log_evidence().value
    assert loaded.diagnostics().values == fit.diagnostics().values
    pd.testing.assert_frame_equal(loaded.predict(binary), fit.predict(binary))


def test_ties_in_a_sorted_table_are_no_misfit(binary):
    found = br.logistic("y ~ I(x > 2)", cut(binary, EDGES)).fit("laplace", draws=100)
    with pytest.warns(DataWarning, match=SUBSAMPLE):
        assert found.ppc().p_value.between(0.005, 0.995).all()


def test_a_fit_survives_pickle(fit):
    again = pickle.loads(pickle.dumps(fit))
    assert again.log_likelihood(using="mean").total == fit.log_likelihood(using="mean").total
