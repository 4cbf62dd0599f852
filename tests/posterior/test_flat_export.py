"""``to_arviz(flat=True)``: the same numbers as the nested tree, under the user's names."""

import json

import arviz as az
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import simulated
import xarray as xr

import bayesreg as br

ALL = {"log_likelihood": True, "log_prior": True, "posterior_predictive": True, "prior": True}
OF_RESPONSE = ("observed_data", "log_likelihood", "posterior_predictive", "prior_predictive")
rough = pytest.mark.filterwarnings("ignore::bayesreg.errors.ApproximationWarning")


def columns(group):
    return pd.DataFrame({name: v.to_numpy().ravel() for name, v in group.data_vars.items()})


def texts(collection):
    figure = collection.viz["figure"].item()
    plt.close(figure)
    return {text.get_text() for text in figure.findobj(mpl.text.Text)}


def assert_saves(tree, path):
    tree.to_netcdf(path / "flat.nc", engine="h5netcdf")
    xr.testing.assert_identical(xr.load_datatree(path / "flat.nc"), tree)


@pytest.fixture(scope="module")
def fit():
    table = simulated.table().rename(columns={"x": "km/h", "y": "mg/l"})
    return br.linear("`mg/l` ~ `km/h` + z", table, weights="w").fit("exact", draws=100)


def test_every_group_keeps_its_numbers(fit, tmp_path):
    flat, nested = fit.to_arviz(flat=True, seed=3, **ALL), fit.to_arviz(seed=3, **ALL)
    assert set(flat.children) == set(nested.children)
    for group in ("posterior", "prior", "log_prior"):
        assert list(flat[group].data_vars) == ["Intercept", "km over h", "z", "sigma"]
        np.testing.assert_array_equal(
            flat[group]["km over h"], nested[group]["coef"].sel(term="km/h")
        )
        np.testing.assert_array_equal(flat[group]["sigma"], nested[group]["sigma"])
    for group in OF_RESPONSE:
        assert list(flat[group].data_vars) == ["mg over l"]
        xr.testing.assert_equal(flat[group]["mg over l"], nested[group]["y"])
    assert flat["posterior"].attrs["method"] == "exact"
    assert_saves(flat, tmp_path)
    xr.testing.assert_equal(fit.to_arviz(flat=True)["constant_data"], fit.idata["constant_data"])


def test_arviz_shows_the_users_names(fit):
    tree, names = fit.to_arviz(flat=True, **ALL), ["Intercept", "km over h", "z", "sigma"]
    summary = az.summary(tree, kind="stats", round_to="none")
    assert list(summary.index) == names
    np.testing.assert_allclose(summary["mean"], fit.summary()["mean"])
    assert az.loo(tree, reff=1).elpd == pytest.approx(fit.loo().elpd, abs=0.1)
    np.testing.assert_allclose(
        az.psense(tree)["km over h"], az.psense(fit.to_arviz(**ALL))["coef"].sel(term="km/h")
    )
    for plot in (az.plot_trace, az.plot_forest, az.plot_dist):
        assert set(names) <= texts(plot(tree, backend="matplotlib"))
    assert "mg over l" in texts(az.plot_ppc_dist(tree, num_samples=5, backend="matplotlib"))


def test_names_that_clash_are_kept_apart_with_a_warning(tmp_path):
    names = [
        "a/b",
        "a over b",
        "a over b_",
        "chain",
        "draw",
        "draw_",
        "model",
        "column",
        "posterior",
    ]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 10)), columns=[*names, "obs"])
    fit = br.linear("obs ~ .", table).fit("exact", draws=100)
    with pytest.warns(br.DataWarning) as caught:
        tree = fit.to_arviz(flat=True, log_likelihood=True)
    assert "'a/b', 'chain', 'draw', 'model', 'column' under the name 'a over b__'" in str(
        caught[0].message
    )
    assert "'obs' under the name 'obs_'" in str(caught[1].message)
    moved = {"a/b": "a over b__", "chain": "chain_", "draw": "draw__"}
    expected = fit.draws().rename(columns=moved | {"model": "model_", "column": "column_"})
    pd.testing.assert_frame_equal(columns(tree["posterior"]), expected, check_names=False)
    np.testing.assert_array_equal(tree["observed_data"]["obs_"], table.obs)
    assert "model_" in texts(az.plot_forest(tree, backend="matplotlib"))
    assert_saves(tree, tmp_path)


@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")  # Any draws will do.
@pytest.mark.parametrize(
    ("formula", "unlisted"),
    [
        ("y ~ x + (1 | g)", False),
        ("y ~ s(x)", True),
        pytest.param("y ~ mo(t) + (x | g); sigma ~ z", True, marks=pytest.mark.slow),
    ],
)
def test_the_variables_are_the_summarys_rows_and_the_rest_is_kept(formula, unlisted, tmp_path):
    fit = br.linear(formula, simulated.table().replace({"g": {"a": "n/a."}})).fit(draws=100)
    flat, nested = fit.to_arviz(flat=True, log_prior=True), fit.to_arviz(log_prior=True)
    expected = fit.draws().rename(columns=lambda name: name.replace("/", " over "))
    pd.testing.assert_frame_equal(columns(flat["posterior"]), expected, check_names=False)
    assert ("posterior_unlisted" in flat.children) == unlisted

    def values(tree, *groups):
        each = [v for g in groups if g in tree.children for v in tree[g].data_vars.values()]
        return np.sort(np.hstack([v.to_numpy().reshape(400, -1) for v in each]))

    for groups in (["posterior", "posterior_unlisted"], ["log_prior"]):
        np.testing.assert_array_equal(values(flat, *groups), values(nested, *groups))
    assert_saves(flat, tmp_path)


@rough
@pytest.mark.parametrize("family", ["ordinal", "categorical"])
def test_categories_are_their_own_numbers_or_come_with_their_labels(family, tmp_path):
    table = simulated.table(family)
    codes, words = table.y.to_numpy(int), ["no", "yes/no", "yes", "sure"]
    for levels in ([10, 5, 2, 1], words):
        data = table.assign(grade=np.array(levels)[codes])
        fit = br.glm("grade ~ x + z", data, family=family, levels=levels).fit("laplace", draws=50)
        flat, nested = (fit.to_arviz(flat=f, posterior_predictive=True) for f in (True, False))
        names = [name.replace("/", " over ") for name in fit.summary().index]
        assert list(flat["posterior"].data_vars) == names
        for group in ("observed_data", "posterior_predictive"):
            y = flat[group]["grade"]
            found = np.array(json.loads(y.attrs["levels"]))[y] if levels is words else y
            np.testing.assert_array_equal(found, np.array(levels)[nested[group]["y"]])
        assert_saves(flat, tmp_path)


@rough
def test_a_binary_response_reads_as_in_the_table_whichever_label_is_the_event(anes):
    def observed(table, event):
        fit = br.logistic("vote ~ age", table, event=event).fit("laplace", draws=50)
        return fit.to_arviz(flat=True)["observed_data"]["vote"]

    np.testing.assert_array_equal(observed(anes, 0), anes.vote)
    named = anes.assign(vote=np.where(anes.vote, "Dole", "Clinton"))
    vote = observed(named, "Clinton")
    np.testing.assert_array_equal(np.array(json.loads(vote.attrs["levels"]))[vote], named.vote)


def test_a_fit_without_its_rows_has_its_parameters(fit, tmp_path):
    fit.save(tmp_path / "fit.nc", include_data=False)
    loaded = br.load(tmp_path / "fit.nc")
    tree = loaded.to_arviz(flat=True, log_prior=True, prior=True)
    assert set(tree.children) == {"posterior", "log_prior", "prior"}
    xr.testing.assert_equal(tree["posterior"], fit.to_arviz(flat=True)["posterior"])
    with pytest.raises(br.BayesRegError, match="were not saved"):
        loaded.to_arviz(flat=True, log_likelihood=True)
