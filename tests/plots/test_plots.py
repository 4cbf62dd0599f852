"""The plots, judged by the lines, bands and words that they draw."""

import io
import warnings

import arviz_base
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import simulated
from artists import band, bars, caption, drawn, filled, ticks, words
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from scipy import stats

import bayesreg as br
from bayesreg.diagnostics import calibration
from bayesreg.model import families

PARAMETER_PLOTS = ["trace", "rank", "forest", "pair", "prior_posterior", "point_estimates"]
ROW_PLOTS = ["prior_predictive", "ppc", "loo_pit", "pareto_k"]
rough = pytest.mark.filterwarnings("ignore::bayesreg.errors.ApproximationWarning")


def p_values(figure):
    return [float(text[2:6]) for text in words(figure) if text.startswith("p=")]


@pytest.fixture(scope="module")
def data():
    return simulated.table()


@pytest.fixture(scope="module")
def exact(data):
    return br.linear("y ~ x + z", data).fit("exact", draws=250)


@pytest.fixture(scope="module")
def counts(anes):
    return br.glm("TVnews ~ age", anes, family="poisson").fit("laplace", draws=250)


@pytest.fixture(scope="module")
def grouped():
    rng = np.random.default_rng(0)
    g, x = np.arange(240) % 12, rng.normal(size=240)
    y = x + 2 * rng.normal(size=12)[g] + rng.normal(size=240)
    table = pd.DataFrame({"y": y, "x": x, "g": [f"${k}^$" for k in g]})
    return br.linear("y ~ x + (1 | g)", table).fit(), table


@pytest.mark.parametrize("name", [*PARAMETER_PLOTS, *ROW_PLOTS, "elbo", "predictions"])
def test_a_plot_is_a_quiet_figure_and_users_text_stays_text(data, name):
    # As mathtext each of these names is a syntax error.
    table = data.rename(columns={"x": "$x^$", "y": "<b>$y_$"}).set_axis(
        [f"${k}^$" for k in range(len(data))]
    )
    fit = br.linear("`<b>$y_$` ~ `$x^$`", table).fit("exact", draws=100)

    def state():
        settings = {key: mpl.rcParams[key] for key in mpl.rcParams if key != "backend"}
        legacy = np.random.get_state()[1].tolist(), np.random.get_state()[2]  # noqa: NPY002
        return settings, dict(arviz_base.rcParams), plt.get_fignums(), legacy, np.geterr()

    # ArviZ imports JAX lazily. Any first axes finish that import, which draws from np.random.
    Figure().subplots().set_xlim(0, 1)
    before = state()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        figure = getattr(fit.plot, name)(*["$x^$"] * (name == "predictions"))
        figure.savefig(io.BytesIO(), dpi=40)
    assert type(figure) is Figure
    assert state() == before
    expected = {"pareto_k": r"^\$", "elbo": "nats"}.get(
        name, r"\$x^\$" if name in PARAMETER_PLOTS else r"<b>\$y_\$"
    )
    assert any(expected in text for text in words(figure))


@pytest.mark.parametrize("name", ["trace", "pair"])
def test_pyplot_takes_a_figure_to_show_it(exact, name):
    figure = getattr(exact.plot, name)()
    plt.figure(figure)
    assert plt.gcf() is figure
    plt.close(figure)


def test_arviz_settings_do_not_reach_the_plots(exact):
    expected = bars(exact.plot.forest().axes[0])
    settings = {"stats.ci_prob": 0.3, "stats.ci_kind": "hdi", "plot.backend": "none"}
    with arviz_base.rc_context(settings | {"plot.max_subplots": 1}):
        np.testing.assert_array_equal(bars(exact.plot.forest().axes[0]), expected)
        assert len(exact.plot.trace().axes) == 4


def test_trace_draws_each_chain_under_its_name(exact):
    for ax in exact.plot.trace(["sigma", "x"]).axes:
        chains = [line.get_ydata() for line in ax.lines]
        np.testing.assert_array_equal(np.ravel(chains), exact.draws()[ax.get_title()])


@pytest.mark.parametrize("prob", [0.5, 0.95])
def test_forest_draws_the_summary(exact, prob):
    summary = exact.summary(prob=prob)
    (ax,) = exact.plot.forest(summary.index, prob=prob).axes
    found = bars(ax)
    names = dict(zip(ax.get_yticks(), ticks(ax), strict=True))
    assert [names[y] for y in found[:, 0, 1]] == list(summary.index)
    np.testing.assert_allclose(found[..., 0], summary[["lower", "upper"]])


def test_pair_puts_the_named_draws_on_each_axis(exact):
    ax = exact.plot.pair(["z", "sigma"]).axes[2]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("z", "sigma")
    dots = np.vstack([chain.get_offsets() for chain in ax.collections])
    np.testing.assert_allclose(dots, exact.draws()[["z", "sigma"]])


def test_rank_and_energy_show_the_chains(linear_fit):
    figure = linear_fit.plot.rank("species")
    assert [ax.get_title() for ax in figure.axes] == ["species[T.Chinstrap]", "species[T.Gentoo]"]
    assert len(p_values(figure)) == 2
    energy = linear_fit.idata["sample_stats"]["energy"].to_numpy()
    bfmi = (np.diff(energy) ** 2).mean(axis=1) / energy.var(axis=1, ddof=1)
    dots = np.vstack([c.get_offsets() for c in linear_fit.plot.energy().axes[0].collections])
    np.testing.assert_allclose(dots[:, 0], bfmi, rtol=0.01)


def test_prior_posterior_draws_both_densities(data):
    priors = {"x": br.Prior("Normal", mu=3, sigma=2)}
    fit = br.linear("y ~ x", data, priors=priors).fit("exact")
    figure = fit.plot.prior_posterior("x")
    assert len(figure.legends) == 1
    curves = {mpl.colors.to_hex(a.get_color()): a.get_xydata().T for a in figure.axes[0].lines}
    x, height = curves[mpl.colors.to_hex("C1")]
    np.testing.assert_allclose(height, np.exp(-0.5 * ((x - 3) / 2) ** 2), atol=0.06)
    x, height = curves[mpl.colors.to_hex("C0")]
    assert x @ height / height.sum() == pytest.approx(fit.draws()["x"].mean(), abs=0.005)


@pytest.mark.parametrize("prob", [0.5, 0.95])
def test_point_estimates_are_marked_where_the_table_puts_them(exact, prob):
    table, summary = exact.point_estimates(), exact.summary(prob=prob)
    for ax in exact.plot.point_estimates(["x", "sigma"], prob=prob).axes:
        for label in ("MLE", "MAP", "mean", "median"):
            (line,) = drawn(ax, label)
            assert line.get_xdata()[0] == pytest.approx(table.loc[ax.get_title(), label.lower()])
        (span,) = drawn(ax, "interval")
        ends = span.get_x(), span.get_x() + span.get_width()
        np.testing.assert_allclose(ends, summary.loc[ax.get_title(), ["lower", "upper"]])


def test_a_missing_estimate_is_explained_and_not_drawn(grouped):
    figure = grouped[0].plot.point_estimates("x")
    assert not drawn(figure.axes[0], "MAP")
    assert "No MAP: a hierarchy has no useful joint mode" in caption(figure)


@pytest.mark.parametrize("prob", [0.5, 0.95])
def test_group_effects_are_sorted_and_named(grouped, prob):
    fit, _ = grouped
    figure = fit.plot.group_effects(prob=prob)
    figure.savefig(io.BytesIO(), dpi=40)
    names = [f"Intercept|g[{level.replace('\\', '')}]" for level in ticks(figure.axes[0])]
    summary = fit.summary(prob=prob).loc[names]
    assert len(names) == 12
    assert summary["mean"].is_monotonic_increasing
    np.testing.assert_allclose(bars(figure.axes[0])[..., 0], summary[["lower", "upper"]])


@pytest.mark.parametrize("prob", [0.5, 0.95])
def test_predictions_are_those_of_predict(exact, data, prob):
    figure = exact.plot.predictions("x", prob=prob)
    ax, held = figure.axes[0], data.z.quantile(0.5, interpolation="lower")
    assert f"z = {held:.6g}" in caption(figure)
    np.testing.assert_allclose(drawn(ax, "data")[0].get_offsets(), data[["x", "y"]])
    for label, kind in (("mean interval", "mean"), ("observation interval", "response")):
        x, *ends = band(drawn(ax, label)[0])
        expected = exact.predict(pd.DataFrame({"x": x, "z": held}), kind=kind, prob=prob)
        np.testing.assert_allclose(np.transpose(ends), expected[["lower", "upper"]])
        np.testing.assert_allclose(drawn(ax, "mean")[0].get_ydata(), expected["mean"])


def test_predictions_by_a_factor_stay_within_each_level(linear_fit, penguins):
    ax = linear_fit.plot.predictions("flipper_length_mm", by="species").axes[0]
    for line, (name, rows) in zip(drawn(ax, "mean"), penguins.groupby("species"), strict=True):
        x, y = line.get_xydata().T
        assert (x[0], x[-1]) == (rows.flipper_length_mm.min(), rows.flipper_length_mm.max())
        new = pd.DataFrame({"flipper_length_mm": x, "species": name})
        np.testing.assert_allclose(y, linear_fit.predict(new)["mean"])
    ax = linear_fit.plot.predictions("species").axes[0]
    assert [text.get_text() for text in ax.get_xticklabels()] == ["Adelie", "Chinstrap", "Gentoo"]


def test_predictions_without_the_group_are_for_a_new_one(grouped):
    fit, _ = grouped
    ax = fit.plot.predictions("x").axes[0]
    x, y = drawn(ax, "mean")[0].get_xydata().T
    np.testing.assert_allclose(y, fit.predict(pd.DataFrame({"x": x}), groups=False)["mean"])
    _, lower, upper = band(drawn(ax, "observation interval")[0])
    new = fit.predict(pd.DataFrame({"x": x, "g": "unseen"}), kind="response")
    np.testing.assert_allclose(upper - lower, new.upper - new.lower, rtol=0.1)


@pytest.mark.parametrize("kind", ["density", "rates", "rootogram", "calibration"])
def test_simulated_bands_nest(exact, logistic_fit, counts, kind):
    def ends(prob):
        if kind == "rootogram":
            return bars(counts.plot.rootogram(prob=prob).axes[0])[..., 1].T
        if kind == "calibration":
            return band(filled(logistic_fit.plot.calibration(prob=prob).axes[0]))[1:]
        ax = (exact if kind == "density" else logistic_fit).plot.ppc(prob=prob).axes[0]
        return band(drawn(ax, "interval")[0])[1:]

    narrow, wide = ends(0.5), ends(0.95)
    assert (wide[0] <= narrow[0]).all()
    assert (narrow[1] <= wide[1]).all()
    # Normal theory gives 2.9.
    assert 2 < np.sum(wide[1] - wide[0]) / np.sum(narrow[1] - narrow[0]) < 4


def test_ppc_of_held_out_rows_shows_those_rows(exact, data):
    figure = exact.plot.ppc(data.assign(y=data.y + 10)[:60])
    centres = [x @ y / y.sum() for x, y in (line.get_xydata().T for line in figure.axes[0].lines)]
    assert centres[-1] == pytest.approx(data.y[:60].mean() + 10, abs=0.1)
    assert max(centres[:-1]) < 2
    height = figure.axes[0].lines[-1].get_ydata()
    assert max(height[0], height[-1]) < 0.02 * height.max()
    assert "60 held-out rows" in caption(figure)


def test_rootogram_counts_and_keeps_a_misfit_in_view(counts, anes):
    ax = counts.plot.ppc().axes[0]
    observed = drawn(ax, "observed")[0].get_ydata()
    np.testing.assert_array_equal(observed, np.bincount(anes.TVnews, minlength=len(observed)))
    assert len(observed) > 8
    assert observed.max() < ax.get_ylim()[1]
    rates, ends = counts.predict()["mean"].to_numpy(), bars(ax)[:8, :, 1]
    expected = stats.poisson.pmf(np.arange(8)[:, None], rates).sum(axis=1)
    assert ((ends[:, 0] < expected) & (expected < ends[:, 1])).all()


def test_a_weight_counts_as_repeats(counts, anes):
    table = anes.groupby(["TVnews", "age"]).size().rename("n").reset_index()
    fit = br.glm("TVnews ~ age", table, family="poisson", weights="n").fit("laplace", draws=250)
    observed = drawn(fit.plot.rootogram().axes[0], "observed")[0].get_ydata()
    np.testing.assert_array_equal(observed[:8], np.bincount(anes.TVnews))


def test_calibration_sets_held_out_labels_against_their_own_predictions(logistic_fit, anes):
    from sklearn.isotonic import IsotonicRegression

    def curve(rows):
        figure = logistic_fit.plot.calibration(rows)
        assert f"{len(rows)} held-out rows" in caption(figure)
        return figure.axes[0].lines[-1].get_xydata().T

    test = anes.sample(300, random_state=0).sort_values("vote")
    p, (x, y) = logistic_fit.predict(test)["mean"], curve(test)
    np.testing.assert_allclose(x, np.sort(p), atol=0.02)
    oracle = np.sort(IsotonicRegression().fit_transform(p, test.vote))
    assert np.abs(y - oracle).mean() < 0.02
    # With the labels reversed, the best rising curve is flat.
    assert np.ptp(curve(test.assign(vote=1 - test.vote))[1][15:-15]) < 0.05


def test_calibration_pools_equal_predictions(anes):
    table = anes.assign(right=anes.PID > 3).sort_values("vote")
    figure = br.logistic("vote ~ right", table).fit("laplace", draws=250).plot.calibration()
    shares = np.unique(drawn(figure.axes[0], "observed")[0].get_ydata())
    np.testing.assert_allclose(shares, table.groupby("right").vote.mean())


def test_prior_predictive_follows_the_prior(data):
    priors = {"Intercept": br.Prior("Normal", mu=2, sigma=0.01)}
    figure = br.linear("y ~ 1", data, priors=priors, sigma=0.5).plot.prior_predictive(draws=7)
    *prior, observed = (line.get_xydata().T for line in figure.axes[0].lines)
    assert len(prior) == 7
    for x, share in prior:
        # The Kolmogorov bound at 1e-4 for 150 rows.
        assert np.abs(share - stats.norm.cdf(x, 2, 0.5)).max() < 0.19
    np.testing.assert_allclose(observed[1], [(data.y <= x).mean() for x in observed[0]], atol=0.02)


def test_elbo_draws_the_history_below_the_evidence(logistic_fit):
    fit = logistic_fit.model.fit("vi")
    found, widths = fit.elbo(), []
    for prob in (0.5, 0.95):
        ax = fit.plot.elbo(prob=prob).axes[0]
        np.testing.assert_array_equal(drawn(ax, "history")[0].get_ydata(), found.history)
        assert drawn(ax, "evidence")[0].get_ydata()[0] == pytest.approx(fit.log_evidence().value)
        widths.append(np.ptp(bars(ax)[0, :, 1]))
    np.testing.assert_allclose(widths, 2 * stats.norm.ppf([0.75, 0.975]) * found.mcse)


def test_loo_pit_matches_the_closed_form(data):
    # With a flat prior and known noise, a row's LOO residual is Normal(0, 1 / (1 - leverage)).
    flat = {"Intercept": br.Prior("Flat"), "*": br.Prior("Flat")}
    posterior = br.linear("y ~ x + z", data[:30], sigma=1, priors=flat).fit("exact")._posterior
    x, y = posterior.spec.training.x, data.y[:30].to_numpy()
    hat = x @ np.linalg.pinv(x)
    expected = stats.norm.cdf((y - hat @ y) / np.sqrt(1 - np.diag(hat)))
    found, _ = calibration.pit(posterior, posterior.spec.training, 0)
    np.testing.assert_allclose(found, expected, atol=4 * 0.5 / np.sqrt(2000))


def test_loo_pit_tells_a_wrong_family_from_a_right_one(exact, counts):
    figure = counts.plot.loo_pit()
    assert p_values(figure)[0] < 0.01 < p_values(exact.plot.loo_pit())[0]
    assert figure.axes[0].dataLim.y1 < figure.axes[0].get_ylim()[1]


def test_pareto_k_is_that_of_loo(exact):
    (dots,) = (c for c in exact.plot.pareto_k().axes[0].collections if type(c) is PathCollection)
    np.testing.assert_allclose(dots.get_offsets()[:, 1], exact.loo().pareto_k)


def test_a_long_table_is_sampled_and_its_outlier_is_still_named():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200_000), "y": rng.normal(size=200_000)})
    table.loc[123_456] = 300, 30
    plot = br.linear("y ~ x", table).fit("exact", draws=100).plot
    figure = plot.pareto_k()
    assert figure.axes[0].texts[0].get_text() == "123456"
    assert "5,000 of 200,000 rows" in caption(figure)
    figure = plot.predictions("x")
    assert len(drawn(figure.axes[0], "data")[0].get_offsets()) == 3000
    assert "3,000 of 200,000" in caption(figure)
    assert "10,000 of 200,000" in caption(plot.ppc())


def test_a_dask_table_is_subsampled_and_the_caption_says_so():
    dd = pytest.importorskip("dask.dataframe")
    table = dd.from_pandas(simulated.table(n=30_000)[["x", "y"]], npartitions=3)
    plot = br.linear("y ~ x", table).fit("exact", draws=50).plot
    for data, note in ((None, "the Dask table's 30,000"), (table, "from a Dask table")):
        with pytest.warns(br.errors.DataWarning, match="a random") as caught:
            figure = plot.predictions("x", data=data)
        assert len(caught) == 1
        assert note in caption(figure)


def test_a_wide_model_says_what_it_leaves_out():
    plot = br.linear(*simulated.sparse(200, 0)).fit("exact", draws=50).plot
    figure = plot.trace()
    assert "Showing 40 of 102 parameters" in caption(figure)
    assert figure.axes[-1].get_title() == "sigma"
    assert ticks(plot.forest(["x99", "x3"]).axes[0]) == ["x99", "x3"]
    assert plot.predictions("x99").axes[0].get_xlabel() == "x99"


@rough
@pytest.mark.parametrize(
    "family", [pytest.param(f, marks=pytest.mark.slow) for f in families.REGISTRY]
)
@pytest.mark.parametrize("method", ["laplace", "vi", "nuts"])
@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")  # 150 rows may not pin alpha.
def test_every_family_and_method(family, method):
    table, options = simulated.table(family), simulated.options(family)
    fit = br.glm("y ~ x + z + offset(o)", table, weights="w", **options).fit(method)
    for name in [*ROW_PLOTS, "prior_posterior", "point_estimates"]:
        ax = getattr(fit.plot, name)().axes[0]
        assert np.isfinite(ax.dataLim.bounds).all()
        assert ax.dataLim.width > 0
    x, y = drawn(fit.plot.predictions("x").axes[0], "mean")[0].get_xydata().T
    held = {c: np.quantile(table[c], 0.5, method="inverted_cdf", weights=table.w) for c in "zo"}
    means = fit.predict(pd.DataFrame(held | {"x": x}))["mean"].to_numpy()
    np.testing.assert_allclose(y, means.reshape(len(x), -1)[:, 0])  # Of the first level, if any.


@rough
@pytest.mark.slow
def test_a_family_of_the_users_own(data):
    beta = br.Family(
        "beta",
        dist="Beta",
        arguments=lambda mu, kappa: {"mu": mu, "nu": kappa},
        link="logit",
        priors={"kappa": br.Prior("Gamma", alpha=2, beta=0.1)},
    )
    plot = (
        br.glm("y ~ x", data.assign(y=1 / (1 + np.exp(-data.y))), family=beta).fit("laplace").plot
    )
    _, lower, upper = band(drawn(plot.predictions("x").axes[0], "observation interval")[0])
    assert ((lower > 0) & (lower < upper) & (upper < 1)).all()
    for name in ("ppc", "prior_predictive"):
        assert getattr(plot, name)().axes[0].get_xlabel() == "y"


def test_a_fit_saved_without_rows_plots_rows_that_are_passed(exact, data, tmp_path):
    exact.save(tmp_path / "fit.nc", include_data=False)
    plot = br.load(tmp_path / "fit.nc").plot
    for name in ROW_PLOTS:
        with pytest.raises(br.BayesRegError, match="were not saved"):
            getattr(plot, name)()
    assert drawn(plot.point_estimates("x").axes[0], "MLE")
    ours, theirs = plot.predictions("x", data=data), exact.plot.predictions("x")
    np.testing.assert_allclose(*(f.axes[0].lines[0].get_xydata() for f in (ours, theirs)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.energy(), "checks NUTS, and this fit used method='exact'"),
        (lambda p: p.rootogram(), "is for counts"),
        (lambda p: p.calibration(), "binary and binomial"),
        (lambda p: p.group_effects(), "no group effects"),
        (lambda p: p.trace("sigm"), "Did you mean 'sigma'"),
        (lambda p: p.forest([]), "parameters is empty"),
        (lambda p: p.forest(0.9), "Unknown parameter 0.9"),
        (lambda p: p.pair("x"), "two or more"),
        (lambda p: p.predictions("y"), "Expected one of: 'x', 'z'"),
        (lambda p: p.predictions("x", by="x"), "Expected one of: 'z'"),
        (lambda p: p.predictions("x", prob=90), "between 0 and 1"),
        (lambda p: p.forest(prob=1), "between 0 and 1"),
        (lambda p: p.point_estimates(prob=0), "between 0 and 1"),
        (lambda p: p.ppc(prob="0.9"), "between 0 and 1"),
        (lambda p: p.ppc(seed=-1), "seed"),
        (lambda p: p.prior_predictive(draws=0), "draws must be"),
        (lambda p: p.ppc(pd.DataFrame({"x": [1.0], "z": 1.0, "y": 1.0})), "at least 3 rows"),
    ],
)
def test_refusals_say_why(exact, call, message):
    with pytest.raises(br.BayesRegError, match=message):
        call(exact.plot)


def test_a_flat_prior_cannot_be_drawn(data):
    fit = br.linear("y ~ x", data, priors={"x": br.Prior("Flat")}).fit("exact", chains=1)
    for plot in (fit.plot.prior_posterior, fit.model.plot.prior_predictive):
        with pytest.raises(br.BayesRegError, match="improper prior"):
            plot()
    with pytest.raises(br.BayesRegError, match="this fit has 1"):
        fit.plot.rank()
