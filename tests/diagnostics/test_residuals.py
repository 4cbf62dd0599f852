"""Quantile residuals, against closed forms, SciPy and refits without the row."""

import misfits
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats

import bayesreg as br

NORMAL = br.Prior("Normal", mu=0, sigma=2)


def test_flat_priors_and_known_noise_give_the_studentised_residuals():
    data = misfits.table(n=40).rename(index="row {}".format)
    flat = dict.fromkeys(["Intercept", "*"], br.Prior("Flat"))
    found = misfits.fit(misfits.model("known sigma", data, priors=flat)).residuals()
    classical = smf.ols("y ~ x + z + g", data).fit()
    expected = classical.resid / np.sqrt(1 - classical.get_influence().hat_matrix_diag)
    pd.testing.assert_series_equal(found, expected.rename("residual"), atol=1e-8)


def test_a_linear_model_leaves_one_unit_out_exactly():
    data = misfits.table(n=25).assign(w=np.arange(25) % 3 + 1)
    data.loc[0, "y"] += 15  # Without this row, sigma is less than half as large.
    priors = {"x": NORMAL, "sigma": br.Prior("HalfNormal", sigma=5)}
    found = misfits.fit(br.linear("y ~ 0 + x", data, weights="w", priors=priors)).residuals()
    slope, sigma = np.linspace(-5, 5, 501)[:, None], np.geomspace(0.3, 10, 600)
    each = np.array([stats.norm.logpdf(row.y, slope * row.x, sigma) for row in data.itertuples()])
    total = np.tensordot(data.w, each, 1) - slope**2 / 8 - sigma**2 / 50 + np.log(sigma)
    for k in range(3):
        weights = special.softmax(total - each[k])
        above = (weights * stats.norm.sf(data.y[k], slope * data.x[k], sigma)).sum()
        assert found[k] == pytest.approx(stats.norm.isf(above), abs=0.01)
    assert found[0] > 6


def test_an_influential_row_is_left_out_as_by_quadrature():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=39), 6)
    y = np.append(rng.poisson(np.exp(1 + 0.3 * x[:-1])), 60)
    priors = {"Intercept": NORMAL, "x": NORMAL}
    fit = br.glm("y ~ x", pd.DataFrame({"x": x, "y": y}), family="poisson", priors=priors).fit()
    a, b = np.meshgrid(np.linspace(0, 2, 201), np.linspace(-0.6, 1.2, 401))
    rates = np.exp(a + b * x[:, None, None])
    each = stats.poisson.logpmf(y[:, None, None], rates)
    for k, z in enumerate(fit.residuals()):
        weights = special.softmax(each.sum(axis=0) - each[k] - (a**2 + b**2) / 8)
        ends = [(weights * stats.poisson.cdf(y[k] - step, rates[k])).sum() for step in (1, 0)]
        low, high = special.ndtri(ends)
        # Importance sampling errs by about 0.02, and the far row's normal approximation by 0.1.
        slack = 0.2 if k == 39 else 0.06
        assert low - slack < z < high + slack


def law(variant, fit, rows):
    """SciPy's distribution of each row under each draw."""
    draws = {name: values.to_numpy() for name, values in fit.draws().items()}
    eta = draws["Intercept"] + np.outer(rows.x, draws["x"]) + rows.u0.to_numpy()[:, None] / 9
    mean, trials = np.exp(eta), rows.t.to_numpy()[:, None]
    return {
        "gaussian": lambda: stats.norm(eta, draws["sigma"]),
        "known sigma": lambda: stats.norm(eta),
        "studentt": lambda: stats.t(draws["nu"], eta, draws["sigma"]),
        "logit": lambda: stats.bernoulli(special.expit(eta)),
        "probit": lambda: stats.bernoulli(special.ndtr(eta)),
        "cloglog": lambda: stats.bernoulli(-np.expm1(-mean)),
        "binomial": lambda: stats.binom(trials, special.expit(eta)),
        "poisson": lambda: stats.poisson(mean),
        "negativebinomial": lambda: stats.nbinom(draws["alpha"], 1 / (1 + mean / draws["alpha"])),
        "gamma": lambda: stats.gamma(draws["alpha"], scale=mean / draws["alpha"]),
    }[variant]()


@pytest.mark.parametrize("variant", misfits.GLMS)
def test_held_out_rows_are_scored_as_by_scipy(variant):
    data = misfits.table(variant, n=500)
    model = misfits.model(variant, data[:300], "y ~ x + offset(u0 / 9)")
    fit, rows = misfits.fit(model), data[300:]
    found, y, oracle = fit.residuals(rows), rows.y.to_numpy()[:, None], law(variant, fit, rows)
    high, u = oracle.cdf(y).mean(axis=1), special.ndtr(found)
    if variant in misfits.CONTINUOUS:
        # An exact fit does not use its 400 draws, whose Monte Carlo error is about 0.002.
        assert u.to_numpy() == pytest.approx(high, abs=0.01 if fit.method == "exact" else 1e-9)
    else:
        low = oracle.cdf(y - 1).mean(axis=1)
        share = (u - low) / (high - low)
        assert share.between(-1e-6, 1 + 1e-6).all()
        assert stats.kstest(share, "uniform").pvalue > 1e-4
        assert not found.equals(fit.residuals(rows, seed=1))
    pd.testing.assert_series_equal(fit.residuals(rows[::-7]), found[::-7])


@pytest.mark.parametrize("variant", [v for v in misfits.VARIANTS if v != "categorical"])
def test_a_right_model_has_standard_normal_residuals(variant):
    fit = misfits.fit(misfits.model(variant, misfits.table(variant, n=1500)))
    assert stats.kstest(fit.residuals(), "norm").pvalue > 1e-4


def test_a_far_outlier_keeps_its_size():
    data = misfits.table("poisson")
    fit = misfits.fit(misfits.model("poisson", data))
    found = fit.residuals(data[:1].loc[[0] * 4].assign(y=[40, 400, 4_000, 40_000])).to_numpy()
    assert np.isfinite(found).all()
    assert found[0] > 7
    assert (found[1:] > 2 * found[:-1]).all()


def test_equal_rows_break_their_ties_apart():
    fit = misfits.fit(br.logistic("y ~ 1", pd.DataFrame({"y": [0, 1] * 200})))
    assert stats.kstest(fit.residuals(), "norm").pvalue > 1e-4


def test_a_row_is_left_out_of_its_own_group():
    rng = np.random.default_rng(0)
    y = np.repeat(rng.normal(0, 3, 60), 2) + rng.normal(size=120)
    data = pd.DataFrame({"y": y, "id": np.arange(120) // 2})
    fit = misfits.fit(br.linear("y ~ 1 + (1 | id)", data), draws=1000, tune=500)
    mean = fit.summary()["mean"]
    noise, between = mean["sigma"] ** 2, mean["sd(Intercept|id)"] ** 2
    share, centred = between / (between + noise), y - mean["Intercept"]
    partner = centred.reshape(-1, 2)[:, ::-1].ravel()
    expected = (centred - share * partner) / np.sqrt(noise * (1 + share))
    # With the row left in, they would be about half as large.
    found = fit.residuals()
    assert np.polyfit(expected, found, 1)[0] == pytest.approx(1, abs=0.1)
    assert np.std(found - expected) < 0.2
    new = fit.residuals(pd.DataFrame({"y": [mean["Intercept"] + 4], "id": [99]}))
    assert new[0] == pytest.approx(4 / np.sqrt(between + noise), abs=0.15)


def test_a_saved_fit_gives_the_same_residuals_and_checks(tmp_path):
    data = misfits.table("poisson", "bend")
    fit = misfits.fit(misfits.model("poisson", data))
    fit.save(tmp_path / "whole.nc")
    fit.save(tmp_path / "bare.nc", include_data=False)
    whole, bare = br.load(tmp_path / "whole.nc"), br.load(tmp_path / "bare.nc")
    pd.testing.assert_series_equal(whole.residuals(), fit.residuals())
    pd.testing.assert_frame_equal(whole.checks(), fit.checks())
    pd.testing.assert_series_equal(bare.residuals(data), fit.residuals(data))
    assert misfits.failed(bare.checks(data)) == ["bend: x"]
    for call in (bare.residuals, bare.checks, bare.plot.residuals):
        with pytest.raises(br.BayesRegError, match="not saved with this fit"):
            call()


def test_a_dask_table_is_sampled():
    frames = pytest.importorskip("dask.dataframe")
    data = misfits.table(misfit="serial", n=12_000)[["x", "z", "g", "y"]]
    data = data.assign(y=data.y + data.x**2 / 3, time=data.index)
    fit = misfits.fit(misfits.model("gaussian", frames.from_pandas(data, npartitions=3)))
    with pytest.warns(br.BayesRegWarning, match="a random 10,000"):
        found, table, timed = fit.residuals(), fit.checks(), fit.checks(order="time")
    assert (len(found), found.std()) == (10_000, pytest.approx(1, abs=0.03))
    assert misfits.failed(table) == ["bend: x"]
    assert "pass order=" in table.attrs["notes"][0]
    assert misfits.failed(timed) == ["bend: x", "serial"]


def test_the_plot_shows_the_residuals():
    data = misfits.table(misfit="bend").assign(day=pd.date_range("2020", periods=300))
    fit = misfits.fit(misfits.model("gaussian", data))

    def line(figure, label):
        return next(line for line in figure.axes[0].lines if line.get_label() == label).get_xydata()

    expected = np.column_stack([fit.predict(data)["mean"], fit.residuals()])
    assert line(fit.plot.residuals(), "residuals") == pytest.approx(expected, abs=0.05)
    figure = fit.plot.residuals("x")
    assert line(figure, "residuals") == pytest.approx(np.column_stack([data.x, fit.residuals()]))
    means = line(figure, "mean")[:, 1]
    assert min(means[0], means[-1]) > 0 > means[len(means) // 2]
    by_level = line(fit.plot.residuals("g"), "mean")[:, 1]
    assert by_level == pytest.approx(fit.residuals().groupby(data.g).mean())
    assert len(line(fit.plot.residuals("day", data=data[:50]), "residuals")) == 50
    with pytest.raises(br.BayesRegError, match="Did you mean 'day'"):
        fit.plot.residuals("days")


@pytest.mark.slow
def test_a_family_of_the_users_own():
    priors = {"psi": br.Prior("Beta", alpha=1, beta=1), "sigma": br.Prior("HalfNormal", sigma=2)}
    family = br.Family("hurdle", dist="HurdleLogNormal", priors=priors)
    data = misfits.table(misfit="bend", size=2, n=600)
    data["y"] = np.exp(data.y / 2) * (data.u0 > -0.5)
    fit, rows = misfits.fit(br.glm("y ~ x + z", data[:400], family=family)), data[400:]
    draws, y = fit.draws(), rows.y.to_numpy()
    eta = draws.Intercept.to_numpy() + rows[["x", "z"]].to_numpy() @ draws[["x", "z"]].to_numpy().T
    above = (stats.lognorm.sf(y[:, None], draws.sigma, scale=np.exp(eta)) @ draws.psi) / len(draws)
    u = special.ndtr(fit.residuals(rows).to_numpy())
    assert u[y > 0] == pytest.approx(1 - above[y > 0])
    assert stats.kstest(u[y == 0] / (1 - above[y == 0]), "uniform").pvalue > 1e-4
    assert misfits.failed(fit.checks())[0] == "bend: x"
    assert stats.kstest(fit.residuals(), "norm").pvalue > 1e-4
