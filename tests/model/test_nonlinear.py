"""Nonlinear formulas, against quadrature, SciPy's least squares and sums over their own draws."""

import json

import numpy as np
import pandas as pd
import pytest
import simulated
from conftest import REFERENCE
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesreg as br
from bayesreg.model import identifiability
from bayesreg.model.families.normal_integrals import curve_expectation

SATURATING = "y ~ Vm * x / (K + x); Vm ~ 1; K ~ 1"
GROUPED = "y ~ A * exp(-k * x); A ~ arm + (1 | g); k ~ 1 + (1 | g)"


def noisy(x, mean, sd, seed=0):
    return pd.DataFrame({"x": x, "y": mean + np.random.default_rng(seed).normal(0, sd, len(x))})


def saturating(n=40, sd=8.0):
    x = np.geomspace(0.02, 1.2, n)
    return noisy(x, 200 * x / (0.06 + x), sd)


@pytest.fixture(scope="module")
def fit():
    return br.nonlinear(SATURATING, saturating(), sigma=8.0).fit()


@pytest.fixture(scope="module")
def decays():
    rng, g = np.random.default_rng(1), np.repeat(np.arange(12), 8)
    x, arm = np.tile(np.arange(8.0), 12), np.array(["a", "b"])[g % 2]
    a, k = 10 + 3 * (arm == "b") + rng.normal(0, 1.5, 12)[g], 0.3 * rng.lognormal(0, 0.3, 12)[g]
    return noisy(x, a * np.exp(-k * x), 0.3).assign(g=g, arm=arm)


@pytest.fixture(scope="module")
def grouped(decays):
    return br.nonlinear(GROUPED, decays, links={"k": "log"}).fit()


def test_the_posterior_and_the_evidence_equal_quadrature(fit):
    data, state = saturating(), fit.model._spec.recipe.inner

    def log_density(vm, k):
        means = vm[..., None] * data.x.to_numpy() / (k[..., None] + data.x.to_numpy())
        priors = (
            stats.norm.logpdf(v, p.centre, p.width)
            for v, p in zip((vm, k), state.values(), strict=True)
        )
        return stats.norm.logpdf(data.y.to_numpy(), means, 8).sum(axis=-1) + sum(priors)

    axes = np.linspace(180, 220, 201), np.linspace(0.035, 0.09, 201)
    evidence, means, sds = simulated.grid_posterior(log_density, *axes)
    simulated.assert_moments(fit, means, sds)
    estimate = fit.log_evidence()
    assert abs(estimate.value - evidence) < 4 * estimate.mcse
    assert_allclose(fit.model.fit("laplace").summary()["sd"], sds, rtol=0.06)


def test_the_mle_equals_least_squares(fit):
    data = saturating()
    expected = optimize.curve_fit(lambda x, vm, k: vm * x / (k + x), data.x, data.y, [200, 0.06])[0]
    assert_allclose(fit.point_estimates()["mle"], expected, rtol=1e-5)


def test_the_general_path_gives_the_same_posterior(fit):
    simulated.assert_same_posterior(fit, fit.model.fit(accelerate=False, seed=1))


def test_predictions_effects_and_scores_follow_from_the_draws(fit):
    data, (vm, k) = saturating(), fit.draws().to_numpy().T[..., None]
    x, y = data.x.to_numpy(), data.y.to_numpy()
    means = vm * x / (k + x)
    assert_allclose(fit.predict(data)["mean"], means.mean(axis=0))
    assert_allclose(fit.predict(data, parameter="K")["mean"], k.mean())
    assert_allclose(fit.effects("x")["mean"], (vm * k / (k + x) ** 2).mean(), rtol=1e-4)
    pointwise = special.logsumexp(stats.norm.logpdf(y, means, 8), axis=0) - np.log(len(vm))
    assert_allclose(fit.test_log_likelihood(data).pointwise, pointwise)
    assert pointwise.sum() - 4 < fit.loo().elpd < pointwise.sum()
    assert fit.checks()["ok"].all()


X = np.linspace(0.02, 1, 60)
# The curve, its parameters, and its x; each at sizes that no fixed start would reach.
CURVES = {
    "logistic in years": ("A / (1 + exp((mid - x) / w))", (3e6, 1985, 6), 1950 + 70 * X),
    "fast decay": ("c + A * exp(-k * x)", (-40, 15, 4e4), 1e-4 * X),
    "Gompertz": ("A * exp(-b * exp(-k * x))", (0.02, 5, 0.01), 500 * X),
    "power": ("a * x ** b", (2e-4, 2.7), 900 * X),
    "Hill": ("E0 + Emax * x ** h / (ED ** h + x ** h)", (5, -30, 2, 3e-8), 2e-7 * (X - X[0])),
    "peak": ("A * exp(-((x - c) / w) ** 2)", (7, 620, 25), 400 + 400 * X),
    "two decays": ("A * exp(-a * x) + B * exp(-b * x)", (9, 3, 2, 0.2), 10 * X**2),
}


@pytest.mark.parametrize("name", CURVES)
def test_the_search_finds_the_best_curve_with_no_start(name):
    text, truth, x = CURVES[name]
    words = pd.unique(pd.Series(text).str.findall(r"[A-Za-z]\w*").explode())
    names = [word for word in words if word not in ("x", "exp")]

    def curve(x, *values):
        return eval(text, {"exp": np.exp, "x": x, **dict(zip(names, values, strict=True))})

    data = noisy(x, curve(x, *truth), 0.03 * curve(x, *truth).std())
    best = optimize.curve_fit(curve, x, data.y, truth, x_scale=np.abs(truth), method="trf")[0]
    model = br.nonlinear(f"y ~ {text}; " + "; ".join(f"{p} ~ 1" for p in names), data)
    start = model._spec.recipe.terms[1].starts[0]
    assert_allclose([start[p][0] for p in names], best, rtol=1e-3)


def test_origins_and_units_do_not_change_what_the_default_priors_say():
    data, text = noisy(X, 5 * special.expit(10 * X - 5), 0.1), CURVES["logistic in years"][0]
    formula = f"y ~ {text}; A ~ 1; mid ~ 1; w ~ 1"
    moved = data.assign(x=2000 + 50 * data.x, y=1e-3 * data.y)
    first, second = (br.nonlinear(formula, d)._spec.recipe.inner for d in (data, moved))
    for name, origin, unit in (("A", 0, 1e-3), ("mid", 2000, 50), ("w", 0, 50)):
        assert second[name].centre == pytest.approx(origin + unit * first[name].centre, rel=1e-4)
        assert second[name].width == pytest.approx(unit * first[name].width, rel=1e-3)


def test_population_effects_integrate_over_group_effects_inside_the_curve(grouped):
    draws, new = grouped.draws(), pd.DataFrame({"x": [4.0], "arm": ["b"], "g": [99]})
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    k = np.exp(draws[["k~Intercept"]].values + draws[["sd(k~Intercept|g)"]].values * nodes)
    a = draws["A~Intercept"] + draws["A~arm[T.b]"]
    expected = (a * (np.exp(-4 * k) @ weights / weights.sum())).mean()
    average = grouped.average(at={"x": [4.0], "arm": ["b"]})
    assert average["mean"].item() == pytest.approx(expected, rel=1e-3)
    predicted = grouped.predict(new).iloc[0]
    assert abs(predicted["mean"] - expected) < 4 * predicted["sd"] / np.sqrt(len(draws))


def test_a_grouped_fit_is_checked_drawn_reported_and_saved(grouped, decays, tmp_path):
    assert grouped.diagnostics().ok
    assert grouped.checks()["ok"].all()
    assert grouped.plot.predictions("x").axes[0].lines
    assert "k~Intercept" in grouped.report(tmp_path / "report.html").read_text(encoding="utf-8")
    for include_data in (True, False):
        grouped.save(tmp_path / "fit.nc", include_data=include_data)
        loaded = br.load(tmp_path / "fit.nc")
        assert loaded.model.priors == grouped.model.priors
        pd.testing.assert_frame_equal(loaded.predict(decays), grouped.predict(decays))
    with pytest.raises(br.BayesRegError, match="cannot edit a nonlinear formula"):
        grouped.suggest()


def test_the_checks_name_ignored_groups_and_a_wrong_shape(decays):
    pooled = br.nonlinear("y ~ A * exp(-k * x); A ~ arm; k ~ 1", decays).fit()
    assert pooled.checks()["advice"].str.contains("(1 | g) to the formulas", regex=False).any()
    data = noisy(X, 200 * special.expit(12 * X - 4), 3)
    wrong = br.nonlinear(SATURATING, data, links={"K": "log"}).fit("laplace", resample=True)
    assert "another shape" in wrong.checks().loc["bend: x", "advice"]


def doses(family):
    """A curve from 0.15 to 0.75, with rows at a dose of 0."""
    rng, x = np.random.default_rng(2), np.tile([0, 0.1, 0.3, 1, 3, 10, 30, 100], 40)
    mu = 0.15 + 0.6 * x**1.5 / (2**1.5 + x**1.5)
    likelihood = simulated.likelihood(family)
    mu = mu if likelihood.link == "logit" else 20 * mu
    eta = {"logit": special.logit, "log": np.log, "identity": np.asarray}[likelihood.link](mu)
    values = {simulated.ETA: eta, "trials": 6, **simulated.TRUTH}
    return pd.DataFrame({"x": x, "t": 6, "y": likelihood.simulate(rng, values)}), mu


@pytest.mark.parametrize(
    "family",
    [
        simulated.tiered(name, quick=name == "binomial")
        for name in simulated.families.REGISTRY
        if name not in ("ordinal", "categorical")
    ],
)
def test_the_curve_is_mu_in_every_family(family):
    data, mu = doses(family)
    formula = "y ~ lo + rise / (1 + (ED / x) ** 1.5); lo ~ 1; rise ~ 1; ED ~ 1"
    options = simulated.options(family) | {"links": {"ED": "log"}}
    fit = br.nonlinear(formula, data, **options).fit()
    predicted = fit.predict(data[:8], parameter="mu")
    assert (abs(predicted["mean"] - mu[:8]) < 4 * predicted["sd"]).all()
    assert fit.model.link == "identity"
    assert_allclose(fit.predict(data[:8], kind="link"), predicted)


P = br.Prior
WIDE = P("Normal", mu=0, sigma=3)
LINES = {
    "a log link, with weights": ("poisson", {"link": "log", "weights": "w"}),
    "censored": ("weibull", {"link": "log", "censored": "c", "upper": "up"}),
    "truncated": ("gaussian", {"truncated": (-5, None)}),
    "a survey": ("bernoulli", {"link": "logit", "survey_weights": "w", "clusters": "id"}),
}


@pytest.mark.parametrize("name", [simulated.tiered(n, quick=n == "a survey") for n in LINES])
def test_a_straight_curve_gives_the_posterior_of_glm(name):
    family, options = LINES[name]
    data = simulated.table(family, n=400).assign(id=np.arange(400) % 40)
    data = simulated.censor(data, discrete=False) if "censored" in options else data
    priors = {"a~Intercept": WIDE, "b~Intercept": WIDE}
    curve = br.nonlinear(
        "y ~ a + b * x; a ~ 1; b ~ 1", data, family=family, priors=priors, **options
    )
    line = br.glm("y ~ x", data, family=family, priors={"Intercept": WIDE, "x": WIDE}, **options)
    ours, theirs = curve.fit(), line.fit()
    for table in (lambda fit: fit.summary()[:2], lambda fit: fit.effects("x")):
        a, b = table(ours), table(theirs)
        assert (abs(a["mean"].values - b["mean"].values) < 0.12 * b["sd"].values).all()
        assert_allclose(a["sd"], b["sd"], rtol=0.1)


def test_a_mirror_image_is_named_as_a_second_mode_unless_start_chooses():
    data = noisy(X, 2 + 5 * special.expit(10 * X - 5), 0.1)
    formula = "y ~ lo + (hi - lo) / (1 + exp((m - x) / w)); lo ~ 1; hi ~ 1; m ~ 1; w ~ 1"
    with pytest.warns(br.ConvergenceWarning, match="more than one mode.*'w~Intercept' = -0"):
        assert br.nonlinear(formula, data).fit().draws()["w~Intercept"].min() > 0
    chosen = br.nonlinear(formula, data, start={"w": -0.1}).fit()
    assert chosen.diagnostics().ok
    assert chosen.draws()["w~Intercept"].max() < 0


@pytest.mark.filterwarnings("ignore::bayesreg.errors.ConvergenceWarning")
def test_parameters_that_the_data_do_not_determine_are_named():
    with pytest.warns(br.DataWarning, match="ridge in 'a~Intercept', 'b~Intercept'\\."):
        br.nonlinear("y ~ a * b * x + c; a ~ 1; b ~ 1; c ~ 1", noisy(X, 3 * X, 0.1))
    still_rising = br.nonlinear(SATURATING, noisy(X, 10 * X / (4 + X), 0.15))
    with pytest.warns(br.PriorWarning, match="do not determine 'Vm~Intercept', 'K~Intercept'"):
        assert not still_rising.fit(draws=500, chains=2).diagnostics().ok


def test_a_curve_that_leaves_the_range_of_mu_on_new_rows_is_refused():
    x = np.tile(np.arange(1.0, 9), 10)
    data = pd.DataFrame({"x": x, "y": np.random.default_rng(0).poisson(30 - 2 * x)})
    fit = br.nonlinear("y ~ a - b * x; a ~ 1; b ~ 1", data, family="poisson").fit("laplace")
    with pytest.raises(br.BayesRegError, match=r"outside the range of mu.*rows 1 under 100\.0%"):
        fit.predict(pd.DataFrame({"x": [3.0, 40.0]}))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ Vm * x / (K + x); Vm ~ 1", {}, "'K' in the curve is neither a column nor a param"),
        (SATURATING + "; h ~ 1", {}, "'h' has a formula, but the curve .* never uses it"),
        ("y ~ a * log(-x * x - b * b); a ~ 1; b ~ 1", {}, "not finite.*every one of"),
        ("y ~ 2 * x", {}, "has no parameter"),
        ("y ~ a * x + (1 | x); a ~ 1", {}, "cannot hold a group term"),
        ("y ~ a * (x == 1) + (1 | one); a ~ 1", {}, "cannot hold a group term"),
        ("y ~ a + h * (x > c); a ~ 1; h ~ 1; c ~ 1", {}, "'x > c' compares a parameter"),
        ("y ~ a * exp(-one * x); a ~ one; one ~ 1", {}, "formula of a cannot read it"),
        ("y ~ sigma * x; sigma ~ 1", {}, "'sigma' is a name of the gaussian family's own"),
        ("y ~ a * y; a ~ 1", {}, "response 'y' is also in the curve"),
        ("y ~ f(a) * x; a ~ 1", {"functions": {"f": np.exp}}, "must be applied to columns alone"),
        ("y ~ a * sqrt(x - 0.5); a ~ 1", {}, "in the curve must be a number"),
        ("I(2 * x) ~ a * one; a ~ 0 + copy", {}, "fitted exactly"),
        (SATURATING, {"links": {"k": "log"}}, "parameter in links=, 'k'"),
        (SATURATING, {"links": {"K": "log"}, "start": {"K": -1}}, "the log link allows"),
        (SATURATING, {"start": {"V": 1}}, "parameter in start=, 'V'"),
        (SATURATING, {"family": "categorical"}, "one for each level"),
        (SATURATING, {"priors": {"K": WIDE}}, "K~Intercept"),
    ],
)
def test_bad_input_is_refused(formula, options, message):
    data = saturating().assign(one=1.0, copy=lambda table: table.x)
    with pytest.raises(br.BayesRegError, match=message):
        br.nonlinear(formula, data, **options)


def test_awkward_names_own_functions_and_a_caret():
    data = saturating().rename(columns={"x": "dose (mg)"})
    formula = "y ~ Vm * f(`dose (mg)`)^1 / (K + `dose (mg)`); Vm ~ 1; K ~ 1"
    model = br.nonlinear(formula, data, functions={"f": lambda x: x}, sigma=8.0)
    assert model.predictors == ["dose (mg)"]
    assert model.priors == br.nonlinear(SATURATING, saturating(), sigma=8.0).priors


@pytest.mark.parametrize("name", ["puromycin-nonlinear", "orange-nonlinear"])
def test_the_reference_cases_hold_at_the_defaults(name):
    if not (REFERENCE / name).exists():
        pytest.skip("../shared/reference is absent")
    case = json.loads((REFERENCE / name / "case.json").read_text())
    fit = br.nonlinear(case["formula"], pd.read_csv(REFERENCE / name / "data.csv")).fit()
    classical = pd.DataFrame(case["classical"]).T
    summary = fit.summary().loc[classical.index]
    assert (abs(summary["mean"] - classical["estimate"]) < 0.5 * classical["se"]).all(), summary
    assert (summary["sd"] / classical["se"]).between(0.85, 1.35).all()


def test_a_comparison_of_columns_may_hold_an_or():
    data = saturating()
    model = br.nonlinear("y ~ a + h * ((x > 0.5) | (x < 0.1)); a ~ 1; h ~ 1", data)
    assert model.parameters == ["a~Intercept", "h~Intercept", "sigma"]


@pytest.mark.slow
def test_an_ordinal_curve_is_the_latent_variable_and_its_level_is_left_to_the_data():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 600)
    y = np.digitize(9 * x / (2 + x) + rng.logistic(size=600), [3, 5, 7])
    model = br.nonlinear(SATURATING, pd.DataFrame({"x": x, "y": y}), family="ordinal")

    def loss(theta):
        below = special.expit(
            np.r_[-np.inf, theta[2:], np.inf][[y, y + 1]] - theta[0] * x / (theta[1] + x)
        )
        return -np.log(below[1] - below[0]).sum()

    best = optimize.minimize(loss, [9, 2, 3, 5, 7], method="BFGS")
    # K and the cutpoints lie on a bent ridge, where 1,000 draws give an ESS near 400.
    points = model.fit(draws=3000).point_estimates()
    assert_allclose(points["mle"], best.x, rtol=1e-3)
    assert (abs(points["map"] - best.x) < 0.15 * np.sqrt(np.diag(best.hess_inv))).all()


def test_the_average_over_groups_is_accurate_for_a_steep_curve_and_refused_over_a_pole():
    rng = np.random.default_rng(0)
    top, middle = rng.normal(100, 2, (1, 200)), rng.normal(1, 0.6, (1, 200))
    sds = {"A": np.full((1, 200), 10.0), "m": np.full((1, 200), 3.0)}

    def steep(shifts):
        return (top + shifts["A"]) * special.ndtr((middle + shifts["m"]) / 0.5)

    exact = top * special.ndtr(middle / np.hypot(0.5, 3))
    assert abs(curve_expectation(steep, sds, None) - exact).max() < 0.01 * exact.std()
    with pytest.raises(br.BayesRegError, match="links={'m': 'log'}"):
        curve_expectation(lambda shifts: top / (middle + shifts["m"]), sds, None)


def test_a_rival_optimum_that_runs_away_does_not_set_the_priors():
    x = np.tile([0.1, 0.5, 1, 2, 4, 6, 8, 10], 8)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        y = rng.poisson((1 + 6 * x / (2 + x)) * rng.gamma(5, 0.2, len(x)))
        formula = "y ~ b + V * x / (K + x); b ~ 1; V ~ 1; K ~ 1"
        model = br.nonlinear(formula, pd.DataFrame({"x": x, "y": y}), family="negativebinomial")
        assert model._spec.recipe.inner["K"].width < 1e4, seed


def test_a_far_origin_in_a_parameters_formula_is_no_ridge():
    data = saturating().assign(z=1e7 + np.arange(40) % 3)
    model = br.nonlinear("y ~ Vm * x / (K + x); Vm ~ z; K ~ 1", data)
    assert not identifiability.undetermined(model._spec)


@pytest.mark.filterwarnings("ignore::bayesreg.errors.ConvergenceWarning")
def test_loo_keeps_an_effect_that_a_row_has_to_itself_inside_the_curve():
    data = noisy(X, 1 + 2 * X, 1.0).assign(g=np.arange(len(X)))
    fit = br.nonlinear("y ~ a + b * x; a ~ 1 + (1 | g); b ~ 1", data, sigma=0.05).fit(draws=300)
    with pytest.warns(br.BayesRegWarning, match="refit=True"):
        loo = fit.loo()
    assert loo.p < 2 * len(data)
