"""Where censoring or truncation hides responses, the default priors follow the noise."""

import warnings
from functools import partial

import censored_tables
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesreg as br
from bayesreg.accelerate.density import TunedDensity
from bayesreg.diagnostics import default_priors

NOISE = {"weibull": stats.gumbel_l(scale=0.6), "lognormal": stats.norm(scale=0.6)}
TRUTH = {"x0": 0.3, "x1": -0.2, "alpha": 1 / 0.6, "sigma": 0.6}


def times(seed, family="weibull", *, predictors=2, late=False, rows=600):
    """About one row in five has its event. Two of the predictors matter."""
    rng, noise = np.random.default_rng(seed), NOISE[family]
    table = pd.DataFrame(rng.normal(size=(rows, predictors))).add_prefix("x")
    eta = 1 + TRUTH["x0"] * table.x0 + TRUTH["x1"] * table.x1
    entry = np.exp(0.8 + noise.ppf(rng.uniform(0.01, 0.4, rows)))
    gone = noise.cdf(np.log(entry) - eta) * late
    y, end = np.exp(eta + noise.ppf(rng.uniform(gone, 1))), entry + 0.5 if late else 1.0
    return table.assign(y=np.minimum(y, end), open=y > end, entry=entry)


def model_of(table, family="weibull", *, formula=None, late=False, **options):
    formula = formula or "y ~ " + " + ".join(table.filter(regex=r"^x\d"))
    options |= {"truncated": ("entry", None)} if late else {}
    return br.glm(formula, table, family=family, censored="open", **options)


@pytest.mark.parametrize(
    ("family", "late"),
    [
        pytest.param("weibull", False, marks=pytest.mark.slow),
        ("weibull", True),
        pytest.param("lognormal", True, marks=pytest.mark.slow),
    ],
)
def test_a_dozen_predictors_do_not_inflate_the_noise_or_the_slopes(family, late):
    """Priors of a fixed width put the noise 1.2 sds too high, or over 5 under late entry."""
    tables, errors = 20, []
    for seed in range(tables):
        model = model_of(times(seed, family, predictors=12, late=late), family, late=late)
        # Such short chains can warn of their length, which the mean over tables makes up for.
        with warnings.catch_warnings(action="ignore", category=br.ConvergenceWarning):
            found = model.fit(draws=200, chains=1).summary().filter(TRUTH, axis=0)
        errors.append((found["mean"] - pd.Series(TRUTH)[found.index]) / found["sd"])
    assert np.abs(np.mean(errors, axis=0)).max() < 3.5 / np.sqrt(tables)


def quantiles(law, rows=800):
    return law.ppf((np.arange(rows) + 0.5) / rows)


def power_of(table, **options):
    window = br.glm("y ~ 1", table, **options)._spec.scales.window
    return 0.8 * window.power if window else 0.0


@pytest.mark.parametrize("share", [0.05, 0.5, 0.95])
def test_the_power_of_a_weibull_has_its_closed_form(share):
    """It is 1 - cov(z, exp(z)) among the events, where z is the standardised log time."""
    law, end = stats.gumbel_l(), stats.gumbel_l.isf(share)
    z, mean = quantiles(law), partial(law.expect, ub=end, conditional=True)
    exact = 1 - mean(lambda z: z * np.exp(z)) + mean(lambda z: z) * mean(np.exp)
    table = pd.DataFrame({"y": np.exp(3 + np.minimum(z, end) / 2), "open": z > end})
    assert power_of(table, family="weibull", censored="open") == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("bound", [-2.0, 0.0])
def test_the_power_of_a_truncated_normal_has_its_closed_form(bound):
    """The scores are z and z**2, so a unit of log sigma moves the mean by minus their slope."""

    def drift(shift):
        one, two, three = (stats.truncnorm(bound - shift, np.inf).moment(k) for k in (1, 2, 3))
        return -(three - one * two) / (two - one**2)

    table = pd.DataFrame({"y": quantiles(stats.truncnorm(bound, np.inf))})
    exact = (drift(0.01) - drift(-0.01)) / 0.02
    assert power_of(table, truncated=(bound, None)) == pytest.approx(exact, abs=0.02)


def test_a_bound_that_hides_nothing_changes_no_prior():
    table = times(0).assign(far=lambda d: 20 + d.x0, zero=0.0)
    assert (
        br.linear("far ~ x1", table, truncated=(0, None)).priors
        == br.linear("far ~ x1", table).priors
    )
    window = model_of(table.assign(entry=0.0), late=True)._spec.scales.window
    assert_allclose(window, model_of(table)._spec.scales.window)


def test_truncated_rows_that_no_normal_fits_without_predictors_still_get_the_factor():
    table = pd.DataFrame({"y": quantiles(stats.expon()) ** 2})
    window = br.linear("y ~ 1", table, truncated=(0, None))._spec.scales.window
    assert window.spread <= table.y.std()
    assert window.power > 1


def test_an_interval_from_zero_is_a_left_censored_row():
    start = 20 * np.floor(quantiles(stats.weibull_min(1.5)))
    one = pd.DataFrame({"y": start, "end": start + 20, "how": "interval"})
    two = one.assign(y=np.maximum(start, 20), how=np.where(start > 0, "interval", "left"))
    powers = [power_of(t, family="weibull", censored="how", upper="end") for t in (one, two)]
    assert powers[0] > 0.1
    assert_allclose(*powers)


def test_a_long_table_is_thinned_without_losing_its_rare_events():
    z = quantiles(stats.gumbel_l(), 50_000)
    table = pd.DataFrame({"y": np.exp(np.minimum(z, z[40])), "open": z > z[40]})
    window = br.glm("y ~ 1", table, family="weibull", censored="open")._spec.scales.window
    assert_allclose([2 * window.spread, 0.8 * window.power], 1, rtol=0.15)


def test_the_prior_predictions_of_a_censored_gamma_can_be_drawn():
    model = model_of(times(0), "gamma")
    assert not model.prior_predictive()["prior_predictive"]["y"].isnull().any()
    assert np.isfinite(model.plot.prior_predictive().axes[0].get_xlim()).all()


def test_the_prior_is_the_one_that_the_manual_gives():
    table = times(0)
    spec, logs, exact = model_of(table)._spec, np.log(table.y), 1 - table.open.mean()
    recorded = stats.CensoredData.right_censored(table.y, table.open)
    noise = 1 / stats.weibull_min.fit(recorded, floc=0)[0]
    assert_allclose(spec.scales.window.spread, noise / 2, rtol=0.02)
    # Two slopes make up for the intercept.
    theta, power = np.array([1.0, 0.4, -0.1, 1.5]), 1.5 * spec.scales.window.power
    factor = np.hypot(1, 1 / theta[3] / spec.scales.window.spread) ** power
    factor /= min(np.hypot(1, 2) ** power, exact**-0.75)
    widths = 2.5 * logs.std() * exact**-0.75 / table[["x0", "x1"]].std() * factor
    assert_allclose(spec.log_prior(theta[None])[0, 1:3], stats.norm.logpdf(theta[1:3], 0, widths))


def test_the_map_is_that_of_the_pymc_model():
    model = model_of(times(1))
    plain = model.to_pymc()
    logp, names = plain.compile_logp(jacobian=False, mode="FAST_COMPILE"), plain.initial_point()
    assert list(names) == ["alpha_log__", "slopes_relative", "Intercept"]
    best = optimize.minimize(
        lambda v: -logp(dict(zip(names, (v[0], v[1:3], v[3]), strict=True))), [0.5, 0, 0, 1]
    )
    found = model.fit("laplace").point_estimates()["map"]
    assert_allclose(found[["alpha", "Intercept"]], [np.exp(best.x[0]), best.x[3]], rtol=1e-4)


@pytest.mark.parametrize("method", ["laplace", "nuts"])
def test_the_units_and_the_coding_change_nothing(method):
    table = times(2, rows=2000).assign(g=lambda d: np.where(d.x1 > 0, "a", "b"))
    other = table.assign(y=1e6 * table.y, x0=2000 + 1e-3 * table.x0)
    one = model_of(table, formula="y ~ g + x0").fit(method).summary().loc[["x0", "alpha"]]
    two = model_of(other, formula="y ~ 0 + g + x0").fit(method).summary().loc[["x0", "alpha"]]
    two = two.mul([1e-3, 1], axis=0)
    assert_allclose((two["mean"] - one["mean"]) / one["sd"], 0, atol=0.15)
    assert_allclose(two["sd"], one["sd"], rtol=0.1)


def test_only_the_defaults_of_hidden_responses_follow_the_noise():
    table, own = times(3), br.Prior("Normal", mu=0, sigma=1)

    def following(model):
        return [name for name, text in model.priors.items() if "hypot" in text]

    assert following(model_of(table)) == ["x0", "x1"]
    assert following(model_of(table, priors={"x0": own})) == ["x1"]
    assert following(model_of(table.assign(open=False))) == []
    grouped = model_of(table.assign(g=table.index % 9), formula="y ~ x0 + (1 | g); alpha ~ x1")
    assert following(grouped) == ["x0", "sd(Intercept|g)"]


def test_an_offset_in_the_formula_of_the_noise_changes_no_slope_prior():
    table = times(4).assign(o=2.0)
    plain = model_of(table, formula="y ~ x0; alpha ~ x1")._spec
    offset = model_of(table, formula="y ~ x0; alpha ~ x1 + offset(o)")._spec
    theta = np.array([[1.0, 0.3, 0.5, 0.1]])
    assert_allclose(offset.log_prior(theta - [0, 0, 2, 0])[0, 1], plain.log_prior(theta)[0, 1])


def test_a_saved_fit_keeps_them(tmp_path):
    fit = model_of(times(5)).fit("laplace")
    fit.save(tmp_path / "fit.nc", include_data=False)
    assert dict(br.load(tmp_path / "fit.nc").model.priors) == dict(fit.model.priors)


@pytest.mark.parametrize("formula", ["y ~ 0 + x0 + x1", "y ~ x0 * x1; alpha ~ x1"])
def test_the_search_for_modes_has_the_right_jacobian(formula):
    density = TunedDensity.of(model_of(times(6), formula=formula)._spec)
    u, steps = np.random.default_rng(0).normal(0, 0.3, density.size), 1e-6 * np.eye(density.size)
    by_differences = (density.theta(u + steps) - density.theta(u - steps)).T / 2e-6
    assert_allclose(density.jacobian(u), by_differences, rtol=1e-6, atol=1e-7)


def test_a_noise_that_the_rows_leave_open_is_not_blamed_on_the_slopes_priors():
    # Eight events. The slopes have heavy tails, but over their factor the data set them.
    model = censored_tables.model("weibull", "late entry", 0.1, 1, n=150)
    with warnings.catch_warnings(action="ignore", category=br.ConvergenceWarning):
        fit = model.fit(draws=500, chains=2, seed=0)
    moved, narrowed = default_priors.influence(fit._posterior)
    assert moved[1:].max() < 0.3
    assert narrowed[1:].min() > 0.9


def test_a_relative_prior_that_does_set_the_answer_is_named():
    table = times(0)
    table["twin"] = table.x0 + np.random.default_rng(1).normal(0, 0.003, len(table))
    model = br.glm("y ~ x0 + twin + x1", table, family="weibull", censored="open")
    with pytest.warns(br.PriorWarning, match="setting the answer for 'x0', 'twin':"):
        model.fit("laplace", seed=0)
