"""A formula for any parameter, against quadrature, SciPy's optimiser and closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesreg as br
from bayesreg.model.priors.distributions import interpreted

P = br.Prior
ignore_approximation = pytest.mark.filterwarnings("ignore::bayesreg.ApproximationWarning")
DENSITIES = {
    ("gaussian", "sigma"): lambda eta, s, _: stats.norm(eta, s),
    ("studentt", "sigma"): lambda eta, s, nu: stats.t(nu, eta, s),
    ("studentt", "nu"): lambda eta, nu, s: stats.t(nu, eta, s),
    ("negativebinomial", "alpha"): lambda eta, a, _: stats.nbinom(a, a / (a + np.exp(eta))),
    ("gamma", "alpha"): lambda eta, a, _: stats.gamma(a, scale=np.exp(eta) / a),
}


def table(family="gaussian", parameter="sigma", n=400, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(2, 1, n), "z": rng.normal(5, 2, n)})
    data["g"] = np.array(list("abcdefgh"))[np.arange(n) % 8]
    auxiliary = np.exp(-0.5 + 0.25 * data.z)
    y = DENSITIES[family, parameter](1 + 0.5 * data.x, auxiliary, 3.0).rvs(random_state=rng)
    return data.assign(y=y)


DATA = table()


@pytest.fixture(scope="module")
def fit():
    return br.linear("y ~ x; sigma ~ z", DATA).fit()


@pytest.fixture(scope="module")
def grouped():
    rng, data = np.random.default_rng(1), DATA.copy()
    shift, stretch = rng.normal(0, 1, 8), np.exp(rng.normal(0, 0.6, 8))
    level = np.arange(len(data)) % 8
    data["y"] = 1 + 0.5 * data.x + shift[level] + stretch[level] * rng.normal(size=len(data))
    return br.linear("y ~ x + (1 | g); sigma ~ z + (1 | g)", data).fit(), data, np.log(stretch)


@ignore_approximation
@pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")  # The MLE has no prior.
@pytest.mark.parametrize(("family", "parameter"), DENSITIES)
def test_the_mle_is_the_maximum_of_scipys_likelihood(family, parameter):
    data = table(family, parameter, 1000)
    mle = br.glm(f"y ~ x; {parameter} ~ z", data, family=family).fit("laplace").point_estimates()
    names = ["Intercept", "x", f"{parameter}~Intercept", f"{parameter}~z"]
    other = [name for name in mle.index if name not in names]

    def loss(t):
        dist = DENSITIES[family, parameter](
            t[0] + t[1] * data.x, np.exp(t[2] + t[3] * data.z), t[-1]
        )
        return -(dist.logpmf if family == "negativebinomial" else dist.logpdf)(data.y).sum()

    best = optimize.minimize(loss, [1, 0.5, -0.5, 0.25, *[3.0] * len(other)], tol=1e-8)
    ours = mle.loc[names + other]
    assert loss(ours["mle"].to_numpy()) <= best.fun + 1e-7
    assert (np.abs(ours["mle"] - best.x) < 0.01 * ours["sd"]).all()


def assert_posterior(fit, grids, log_density, log_cell):
    """The draws' moments and the evidence are those of a density on a grid."""
    weights, summary = special.softmax(log_density), fit.summary()
    for name, grid in grids.items():
        mean = (weights * grid).sum()
        sd = np.sqrt((weights * (grid - mean) ** 2).sum())
        assert abs(summary.loc[name, "mean"] - mean) < 4 * summary.loc[name, "mcse_mean"], name
        assert summary.loc[name, "sd"] == pytest.approx(sd, rel=0.08), name
    evidence = fit.log_evidence()
    assert abs(evidence.value - special.logsumexp(log_density) - log_cell) < 4 * evidence.mcse


def test_the_posterior_and_the_evidence_equal_quadrature():
    data = DATA[:25]
    y, z = data.y.to_numpy(), (data.z - data.z.mean()).to_numpy()
    axes = np.linspace(-1, 5, 61), np.linspace(-0.6, 2.2, 61), np.linspace(-0.4, 0.8, 61)
    mean, level, slope = np.meshgrid(*axes, indexing="ij")
    sigma, sd = np.exp(level[..., None] + slope[..., None] * z), y.std(ddof=1)
    density = stats.norm.logpdf(y, mean[..., None], sigma).sum(axis=-1)
    density += stats.norm.logpdf(mean, y.mean(), 2.5 * sd) + stats.norm.logpdf(
        level, np.log(sd), 2.5
    )
    density += stats.norm.logpdf(slope, 0, 2.5 / z.std(ddof=1))
    grids = {"Intercept": mean, "sigma~Intercept": level - slope * data.z.mean(), "sigma~z": slope}
    cell = sum(np.log(axis[1] - axis[0]) for axis in axes)
    assert_posterior(br.linear("y ~ 1; sigma ~ z", data).fit(), grids, density, cell)


def test_a_robust_meta_analysis_equals_quadrature_and_resists_an_outlier():
    rng = np.random.default_rng(2)
    se = rng.uniform(0.1, 0.5, 15)
    studies = pd.DataFrame({"se": se, "y": np.append(0.3 + se[:-1] * rng.normal(size=14), 6.0)})
    priors = {"Intercept": P("Normal", mu=0, sigma=2)}
    fit = br.glm("y ~ 1", studies, family="studentt", sigma="se", priors=priors).fit()
    axes = np.linspace(-0.5, 1.1, 161), np.linspace(0.05, 60, 1200)
    mean, nu = np.meshgrid(*axes, indexing="ij")
    density = stats.t.logpdf(studies.y, nu[..., None], mean[..., None], se).sum(axis=-1)
    density += stats.norm.logpdf(mean, 0, 2) + stats.lognorm.logpdf(nu, 1, scale=np.exp(2.3))
    cell = sum(np.log(axis[1] - axis[0]) for axis in axes)
    assert list(fit.summary().index) == ["Intercept", "nu"]
    assert_posterior(fit, {"Intercept": mean}, density, cell)
    others = np.average(studies.y[:-1], weights=se[:-1] ** -2)
    assert abs(fit.summary().loc["Intercept", "mean"] - others) < 0.1
    bands = fit.predict(pd.DataFrame({"se": [1.0, 10.0]}), kind="response")
    assert (bands.upper - bands.lower).pct_change().iloc[1] == pytest.approx(9, rel=0.02)


@ignore_approximation
@pytest.mark.parametrize("right", ["z", "0 + g + z", "z + offset(log(x2))"])
def test_default_priors_have_no_units(right):
    def densities(y_unit, z_unit):
        data = DATA[:40].assign(y=DATA.y * y_unit, z=DATA.z * z_unit, x2=z_unit * (1 + DATA.x**2))
        fit = br.linear(f"y ~ x; sigma ~ {right}", data).fit("laplace")
        # The draws of rescaled rows are independent of the others', so the modes are compared.
        return fit.log_likelihood(using="map").pointwise + np.log(y_unit)

    assert_allclose(densities(1e6, 1e-3), densities(1, 1), rtol=1e-5)


def test_names_and_dimensions(grouped):
    fit, _, _ = grouped
    head = [
        "Intercept",
        "x",
        "sigma~Intercept",
        "sigma~z",
        "sd(Intercept|g)",
        "sd(sigma~Intercept|g)",
    ]
    assert list(fit.draws().columns[:6]) == head
    assert "sigma~Intercept|g[c]" in fit.draws()
    posterior = fit.idata["posterior"]
    assert list(posterior["coef"].term.values) == ["Intercept", "x"]
    assert list(posterior["sigma_coef"].sigma_term.values) == head[2:4]
    assert "log(sigma) = Intercept + z + (Intercept | g)" in str(fit.model)


def test_group_effects_on_sigma_are_recovered(grouped):
    fit, _, truth = grouped
    assert fit.diagnostics().ok
    draws = fit.draws()
    effects = draws[[f"sigma~Intercept|g[{level}]" for level in "abcdefgh"]]
    contrasts = effects.sub(effects.mean(axis=1), axis=0)
    assert (np.abs(contrasts.mean() - (truth - truth.mean())) < 3.5 * contrasts.std()).all()
    assert contrasts.std().max() < 0.12  # 50 rows give log sigma an sd of 0.1.


def test_a_new_level_is_integrated_over_both_of_its_effects(grouped):
    fit, _, _ = grouped
    new = pd.DataFrame({"x": 2.0, "z": 5.0, "g": "new", "y": [2.0, 6.0, -9.0]})
    d = {name: values.to_numpy()[:, None] for name, values in fit.draws().items()}
    nodes, weights = special.roots_hermitenorm(80)
    sigma = np.exp(d["sigma~Intercept"] + 5 * d["sigma~z"] + d["sd(sigma~Intercept|g)"] * nodes)
    normal = stats.norm(d["Intercept"] + 2 * d["x"], np.hypot(sigma, d["sd(Intercept|g)"]))
    expected = [np.log((normal.pdf(y) @ weights).mean() / weights.sum()) for y in new.y]
    for k in range(3):
        score = fit.test_log_likelihood(new[k : k + 1])
        assert abs(score.total - expected[k]) < 4 * score.mcse
    assert "is not checked" in fit.checks(DATA.assign(g="new")).attrs["notes"][0]


def test_the_plain_model_scores_rows_as_the_fit_does(grouped):
    fit, data, _ = grouped
    model, point = fit.model.to_pymc(), fit.idata["posterior"].isel(chain=0, draw=7)
    names = ("coef", "sigma_coef", "Intercept|g", "sigma~Intercept|g")
    fixed = pm.do(model, {name: point[name].values for name in names})
    theirs = pm.logp(fixed["y"], data.y.to_numpy()).eval(mode=interpreted())
    ours = fit.to_arviz(log_likelihood=True)["log_likelihood"]["y"].isel(chain=0, draw=7)
    assert_allclose(ours, theirs, rtol=1e-7)


def test_predictions_and_effects_of_a_parameter(fit):
    d, new = fit.draws(), DATA[:6]
    link = d["sigma~Intercept"].to_numpy()[:, None] + np.outer(d["sigma~z"], new.z)
    only_z, only_x = new[["z"]], new[["x"]]
    assert_allclose(fit.predict(only_z, parameter="sigma", kind="link")["mean"], link.mean(axis=0))
    assert_allclose(fit.predict(only_z, parameter="sigma")["mean"], np.exp(link).mean(axis=0))
    assert_allclose(
        fit.predict_draws(only_z, parameter="sigma").values.reshape(-1, 6), np.exp(link)
    )
    assert fit.predict(only_x).equals(fit.predict(new, parameter="mu"))
    variance = fit.predict(new)["sd"] ** 2 + np.exp(2 * link).mean(axis=0)
    assert_allclose(fit.predict(new, kind="response")["sd"] ** 2, variance, rtol=1e-4)
    slope = (d["sigma~z"].to_numpy()[:, None] * np.exp(link)).mean()
    assert_allclose(fit.effects(parameter="sigma", data=only_z).loc["z", "mean"], slope, rtol=1e-6)
    assert list(fit.effects().index) == ["x"]


def test_a_scalar_parameter_is_predicted_too():
    fit = br.linear("y ~ x", DATA).fit("exact")
    sigma = fit.draws()["sigma"]
    assert_allclose(fit.predict(DATA[:2], parameter="sigma")["mean"], sigma.mean())
    assert_allclose(
        fit.predict(DATA[:2], parameter="sigma", kind="link")["sd"], np.log(sigma).std()
    )
    with pytest.raises(br.BayesRegError, match="Give it a formula"):
        fit.effects(parameter="sigma")


def test_checks_and_loo_see_the_formula(fit):
    plain = br.linear("y ~ x + z", DATA).fit("exact")
    assert plain.checks().advice["spread: z"].endswith("y ~ x + z; sigma ~ z")
    assert fit.checks().ok.all()
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.01
    loo, folds = fit.loo(), fit.kfold(5)
    assert abs(loo.elpd - folds.elpd) < loo.p  # Four fifths of the rows cost p / 8 on average.
    assert loo.p == pytest.approx(4, abs=1.2)
    # Under one sigma, the noisiest rows are outliers that PSIS cannot leave out.
    assert br.compare({"plain": plain, "varying": fit}, refit=True).index[0] == "varying"


@pytest.mark.parametrize("include_data", [True, False])
def test_a_saved_fit_is_whole(grouped, include_data, tmp_path):
    fit, data, _ = grouped
    fit.save(tmp_path / "fit.nc", include_data=include_data)
    loaded, new = br.load(tmp_path / "fit.nc"), data[:9].replace({"g": {"a": "new"}})
    assert loaded.summary().equals(fit.summary())
    assert loaded.model.priors == fit.model.priors
    for options in ({"kind": "response"}, {"parameter": "sigma"}):
        assert loaded.predict(new, **options).equals(fit.predict(new, **options))


def test_a_dask_table_gives_the_same_approximation():
    import dask.dataframe as dd

    data, formula = table(n=3000), "y ~ x; sigma ~ scale(z) + g"
    ours, theirs = (br.linear(formula, t).fit("laplace") for t in (dd.from_pandas(data, 3), data))
    assert ours.model.priors == theirs.model.priors
    points = theirs.point_estimates()
    assert (np.abs(ours.point_estimates()["map"] - points["map"]) < 0.01 * points["sd"]).all()


def test_prior_keys():
    narrow, wide = P("Normal", mu=0, sigma=0.1), P("Normal", mu=0, sigma=7)
    chosen = {"*": wide, "sigma~*": narrow, "sigma~g": P("Laplace", mu=0, b=1)}
    chosen |= {"sd(sigma~x|h)": P("HalfNormal", sigma=1), "cor(sigma~h)": P("LKJCorr", eta=5)}
    model = br.linear(
        "y ~ x; sigma ~ z + g + (x | h)", DATA.assign(h=DATA.index % 7), priors=chosen
    )
    used = model.priors
    assert (used["x"], used["sigma~z"]) == (repr(wide), repr(narrow))
    assert used["sigma~g[T.c]"].startswith("Laplace")
    assert (used["sd(sigma~x|h)"], used["cor(sigma~h)"]) == (
        "HalfNormal(sigma=1)",
        "LKJCorr(eta=5)",
    )


@ignore_approximation
@pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")  # The MLE has no prior.
def test_a_share_of_your_own_family_has_the_logit_link():
    rng, data = np.random.default_rng(3), DATA.copy()
    data["y"] = rng.poisson(np.exp(0.5 + 0.5 * data.x)) * (
        rng.random(400) < special.expit(data.z - 5)
    )
    family = br.Family(
        "zip", dist="ZeroInflatedPoisson", link="log", priors={"psi": P("Beta", alpha=1, beta=1)}
    )
    fit = br.glm("y ~ x; psi ~ z", data, family=family).fit("laplace")
    import statsmodels.api as sm

    theirs = sm.ZeroInflatedPoisson(data.y, sm.add_constant(data.x), sm.add_constant(data.z))
    theirs = theirs.fit(method="newton", disp=0).params.to_numpy()
    assert_allclose(fit.point_estimates()["mle"], [*theirs[2:], *-theirs[:2]], rtol=1e-5)
    d, row = fit.draws(), data[:1]
    mu = np.exp(d["Intercept"] + d["x"] * row.x[0])
    psi = special.expit(d["psi~Intercept"] + d["psi~z"] * row.z[0])
    assert_allclose(fit.predict(row)["mean"], (mu * psi).mean())
    assert_allclose(
        fit.effects("z", data=row)["mean"], (mu * psi * (1 - psi) * d["psi~z"]).mean(), 1e-6
    )


def test_a_semicolon_in_a_name_or_a_label_splits_nothing():
    data = DATA.assign(**{"a;b": DATA.z, "k": np.where(DATA.index % 2, "p;q", "r")})
    model = br.linear("y ~ `a;b` + I(k == 'p;q');\n sigma ~\n `a;b`;", data)
    assert model.parameters[-2:] == ["sigma~Intercept", "sigma~a;b"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x; nu ~ z", {}, "no parameter of the gaussian family, which has 'sigma'"),
        ("y ~ x; z ~ x", {}, "A model has one response"),
        ("y ~ x; sigma ~ z; sigma ~ x", {}, "sigma has two formulas"),
        ("y ~ x; mu ~ z", {}, "mu has two formulas"),
        ("y ~ x; log(sigma) ~ z", {}, "such as 'sigma ~ z'"),
        ("y ~ x\nsigma ~ z", {}, "Put a semicolon"),
        ("y ~ x; sigma ~ 0", {}, "formula of sigma has no intercept"),
        ("y ~ x; sigma ~ log(abs(y))", {}, "reads the response"),
        ("y ~ x; sigma ~ z", {"sigma": 1.0}, "both a formula and known values"),
        (
            "y ~ x; sigma ~ z",
            {"priors": {"sigma": P("HalfFlat")}},
            "Use the keys 'sigma~Intercept'",
        ),
        ("y ~ x; sigma ~ z", {"priors": {"sigma~x": P("Flat")}}, "sigma~z"),
        ("y ~ x; sigma ~ z", {"priors": {("x", "sigma~z"): P("Flat")}}, "of one formula"),
        ("y ~ x; nu ~ z", {"family": "studentt", "priors": {"nu~*": P("Flat")}}, "levels off"),
        ("y ~ x; sigma ~ z + I(2 * z)", {"priors": {"sigma~*": P("Flat")}}, "are collinear"),
        (
            "y ~ x; sigma ~ z",
            {"priors": br.NormalInverseGamma(mean=0, cov=np.eye(2), shape=1, rate=1)},
            "noise of one size",
        ),
    ],
)
def test_what_cannot_be_meant_is_refused(formula, options, message):
    with pytest.raises(br.BayesRegError, match=message):
        br.glm(formula, DATA, **options)


def test_what_does_not_apply_is_refused(fit):
    for call, message in [
        (lambda: fit.model.fit("exact"), "sigma has a formula"),
        (lambda: fit.predict(parameter="nu"), "'mu', 'sigma'"),
        (lambda: fit.predict(parameter="sigma", kind="response"), "Remove one"),
        (lambda: fit.predict(DATA[["x"]], kind="response"), "'z'"),
        (lambda: fit.effects("z"), r"effects\('z', parameter='sigma'\)"),
    ]:
        with pytest.raises(br.BayesRegError, match=message):
            call()


@ignore_approximation
def test_a_level_that_is_fitted_exactly_is_named():
    tied = DATA.assign(y=DATA.y.where(DATA.g != "c", 3.0))
    with pytest.raises(br.BayesRegError, match=r"'sigma~g' gives the rows 2, 10.*piles up at zero"):
        br.linear("y ~ x; sigma ~ g", tied)
    with pytest.warns(br.DataWarning, match="all equal within the levels 'c' of 'g'"):
        br.linear("y ~ x; sigma ~ (1 | g)", tied)
    pair = DATA.assign(g=DATA.g.where(DATA.index > 1, "pair"))
    br.linear("y ~ x + z; sigma ~ g", pair)  # The other rows keep the mean away from these two.
    with pytest.warns(br.DataWarning, match="gives the rows 0, 1 a separate spread"):
        br.linear("y ~ x * g; sigma ~ g", pair)
    lone = DATA.assign(g=DATA.g.where(DATA.index != 5, "lone"))
    with pytest.warns(br.DataWarning, match="gives the row 5 a separate spread"):
        model = br.linear(
            "y ~ x; sigma ~ g", lone, priors={"sigma~*": P("Normal", mu=0, sigma=0.5)}
        )
    with pytest.warns(br.EstimateWarning, match="likelihood is unbounded"):
        assert model.fit("laplace").point_estimates()["mle"].isna().all()


@ignore_approximation
def test_a_default_prior_is_warned_of_only_where_it_sets_a_slope():
    years = DATA.assign(z=2000 + DATA.z)
    problems = br.linear("y ~ x; sigma ~ z", years).fit("laplace").diagnostics().problems
    assert not [text for text in problems if "default prior" in text]
    with pytest.warns(br.PriorWarning, match=r"'nu~x'.*under the key 'nu~\*'"):
        br.glm("y ~ x; nu ~ x", table(n=60).assign(y=np.arange(60) % 7), family="studentt").fit()
