"""One suite over the registry: each density against SciPy, PyMC and its fused loop."""

import numpy as np
import pymc as pm
import pytest
import simulated
from scipy import special, stats

import bayesreg as br
from bayesreg.data.rows import Rows
from bayesreg.inference.engine import blocks, native, packing
from bayesreg.model import families
from bayesreg.model.priors.distributions import interpreted

every = pytest.mark.parametrize(("name", "link"), simulated.VARIANTS)
AUX = {"sigma": 0.7, "nu": 4.5, "alpha": 2.5}
INVERSE = {
    "identity": lambda x: x,
    "log": np.exp,
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cloglog": stats.gumbel_l.cdf,
}
SCIPY = {
    "gaussian": lambda mu, t: stats.norm(mu, 0.7),
    "studentt": lambda mu, t: stats.t(4.5, mu, 0.7),
    "bernoulli": lambda mu, t: stats.bernoulli(mu),
    "binomial": lambda mu, t: stats.binom(t, mu),
    "poisson": lambda mu, t: stats.poisson(mu),
    "negativebinomial": lambda mu, t: stats.nbinom(2.5, 2.5 / (2.5 + mu)),
    "gamma": lambda mu, t: stats.gamma(2.5, scale=mu / 2.5),
}


def case(name, link, n=300):
    data, family = simulated.table(name, link, n), families.get(name, link)
    given = data.t.to_numpy(float) if family.given else None
    return family, data.y.to_numpy(), 0.6 * data.z.to_numpy(), given, data


@every
def test_density_equals_scipy_and_pymc(name, link):
    family, y, eta, given, _ = case(name, link)
    oracle = SCIPY[name](INVERSE[link](eta), given)
    expected = oracle.logpmf(y) if family.discrete else oracle.logpdf(y)
    np.testing.assert_allclose(family.logpdf(y, eta, AUX, given), expected, rtol=1e-10)
    dist, arguments = family.distribution(eta, AUX, given)
    found = pm.logp(dist.dist(**arguments), y).eval(mode=interpreted())
    np.testing.assert_allclose(found, expected, rtol=1e-6)  # PyTensor keeps some constants single.


@every
def test_simulation_moments_and_quantiles_equal_scipy(name, link):
    family, count = families.get(name, link), 40_000
    given = 6.0 if family.given else None
    oracle = SCIPY[name](INVERSE[link](0.3), given)
    draws = family.simulate(np.random.default_rng(0), np.full(count, 0.3), AUX, given)
    points = np.unique(oracle.ppf([0.05, 0.3, 0.6, 0.95]))
    np.testing.assert_allclose(
        (draws[:, None] <= points).mean(axis=0), oracle.cdf(points), atol=2 / count**0.5
    )
    if moments := family.moments(np.array(0.3), AUX, given):
        np.testing.assert_allclose(moments, oracle.stats("mv"))
    u = np.array([0.01, 0.5, 0.9])
    if (found := family.quantile(u, 0.3, AUX, given)) is not None:
        np.testing.assert_allclose(found, oracle.ppf(u))


@every
def test_both_tails_equal_scipy_far_out(name, link):
    family, y, eta, given, _ = case(name, link)
    for values in (y, y - 1, y + 25) if family.discrete else (y, 8 * y):
        oracle = SCIPY[name](INVERSE[link](eta), given)
        for ours, theirs in ((family.cdf, oracle.cdf), (family.sf, oracle.sf)):
            np.testing.assert_allclose(ours(values, eta, AUX, given), theirs(values), rtol=1e-9)


@every
def test_derivatives_equal_differences(name, link):
    family, y, eta, given, _ = case(name, link)
    first, second = family.derivatives(y, eta, AUX, given)

    def moved(k, h):
        aux = {p: AUX[p] + h * (k == j + 1) for j, p in enumerate(family.parameters)}
        at = (y, eta + h * (k == 0), aux, given)
        return np.array([family.logpdf(*at), *family.derivatives(*at)[0]])

    for k in range(len(first)):
        slopes = (moved(k, 1e-5) - moved(k, -1e-5)) / 2e-5
        np.testing.assert_allclose([first[k], *second[k]], slopes[: k + 2], rtol=1e-6, atol=1e-8)


def fused_and_numpy(family, rows, theta):
    width = rows.x.shape[1]
    eta = rows.x @ theta[:width] + (0 if rows.offset is None else rows.offset)
    aux = dict(zip(family.parameters, theta[width:], strict=True))
    value, slope, *rest = family.value_and_slopes(rows.y, eta, aux, rows.given)
    w = rows.counts
    expected = np.array([w @ value, *((w * slope) @ rows.x), *(w @ part for part in rest)])
    return np.append(*packing.over_rows(family, rows, len(theta))(theta)), expected


@every
@pytest.mark.parametrize("weighted", [False, True])
def test_fused_loop_equals_numpy(name, link, weighted):
    family, y, _, given, data = case(name, link)
    rng = np.random.default_rng(1)
    weights = data.w.to_numpy(float) if weighted else None
    rows = Rows(data.index, rng.normal(size=(300, 7)), y, data.o.to_numpy(), weights, given)
    theta = np.append(rng.normal(0, 0.4, 7), [AUX[p] for p in family.parameters])
    np.testing.assert_allclose(*fused_and_numpy(family, rows, theta), rtol=1e-10)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("weight", [None, 2.0])
def test_binary_loops_keep_their_digits_in_the_far_tails(link, weight):
    family, ones = families.get("bernoulli", link), np.ones(130)
    reach = {"logit": [20, 40, 300, 700], "probit": [5, 9, 30, 37], "cloglog": [2, 4, 6]}[link]
    wrong_side = [(-1e4, 1), (-50, 1), (50, 0)]
    for eta, y in [(s * x, y) for x in reach for s in (-1, 1) for y in (0, 1)] + wrong_side:
        rows = Rows(np.arange(130), ones[:, None], y * ones, None, weight and weight * ones)
        found, expected = fused_and_numpy(family, rows, np.array([float(eta)]))
        # At -1e4 the probit's ratio of two tiny densities is itself good to only 1e-8.
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-10)
        np.testing.assert_allclose(found[1], expected[1], rtol=1e-10 if eta > -1e4 else 1e-7)


def test_identical_rows_are_merged_into_counts():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 2, (5000, 3)).astype(float), rng.integers(0, 2, 5000).astype(float)
    rows = Rows(np.arange(5000), x, y)
    assert len(packing.collapse(rows)) == 16
    found, expected = fused_and_numpy(families.get("bernoulli"), rows, np.array([0.3, -1, 2]))
    np.testing.assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("name", ["bernoulli_logit", "poisson", "negativebinomial"])
def test_loops_use_vector_instructions(name):
    import numba

    # A function loaded from the disk cache cannot be inspected, so compile it afresh.
    code = numba.cfunc(native.BLOCK, **native._FLAGS)(getattr(blocks, name)).inspect_llvm()
    for operation in ["@llvm.rint"] + [" fdiv "] * (name != "poisson"):
        assert any(operation in line and "x double>" in line for line in code.splitlines())
    assert "@exp(" not in code
    assert "@llvm.exp." not in code


@every
@pytest.mark.filterwarnings("ignore:The .* approximation fails its check")
def test_every_method_agrees_and_the_whole_product_works(name, link, tmp_path):
    data = simulated.table(name, link, n=400)
    train, test = data[:300], data[300:]
    model = br.glm("y ~ x + z + offset(o)", train, **simulated.options(name, link))
    fit = model.fit()
    summary, evidence = fit.summary(), fit.log_evidence()
    truth = {"Intercept": -0.3, "x": 0.3, "z": -0.4}
    for parameter, value in truth.items():
        assert abs(summary.loc[parameter, "mean"] - value) < 4 * summary.loc[parameter, "sd"]
    for method in ("laplace", "vi"):
        other = model.fit(method, resample=True)
        # nu has a long right tail, which a Gaussian rightly reports that it may not cover.
        assert other.diagnostics().ok or name == "studentt"
        ours = other.summary()
        error = np.hypot(ours["mcse_mean"], summary["mcse_mean"])
        assert (np.abs(ours["mean"] - summary["mean"]) < 4.5 * error).all()
        found = other.log_evidence()
        assert abs(found.value - evidence.value) <= 4 * np.hypot(found.mcse, evidence.mcse)
    bands = fit.predict(test, kind="response")
    assert test.y.between(bands.lower, bands.upper).mean() > 0.9 - 4 * 0.03
    assert fit.ppc(data=test).p_value.between(0.001, 0.999).all()
    assert model.test_log_likelihood(test).total < fit.test_log_likelihood(test).total
    assert fit.loo().elpd < fit.log_likelihood().total
    fit.save(tmp_path / "fit.nc")
    assert br.load(tmp_path / "fit.nc").predict(test, kind="response").equals(bands)


@pytest.mark.parametrize(("name", "link"), [v for v in simulated.VARIANTS if v[0] != "studentt"])
def test_mle_equals_statsmodels(name, link):
    import statsmodels.api as sm

    from bayesreg.analysis import points

    data = simulated.table(name, link, n=400)
    x, y = sm.add_constant(data[["x", "z"]]), data.y
    model = br.glm("y ~ x + z + offset(o)", data, **simulated.options(name, link))
    found = points.of_spec(model._spec, "mle").theta
    links = {
        "logit": "Logit",
        "probit": "Probit",
        "cloglog": "CLogLog",
        "log": "Log",
        "identity": "Identity",
    }
    kinds = {"gaussian": "Gaussian", "poisson": "Poisson", "gamma": "Gamma"}
    if name == "negativebinomial":
        *coef, dispersion = (
            sm.NegativeBinomial(y, x, offset=data.o).fit(method="newton", disp=0).params
        )
        expected = [*coef, 1 / dispersion]
    else:
        y = np.column_stack([y, data.t - y]) if name == "binomial" else y
        family = getattr(sm.families, kinds.get(name, "Binomial"))(
            getattr(sm.families.links, links[link])()
        )
        expected = sm.GLM(y, x, family=family, offset=data.o).fit(tol=1e-14).params
    np.testing.assert_allclose(found[: len(expected)], expected, rtol=1e-6)


def test_student_t_resists_a_planted_outlier():
    data = simulated.table(n=80)
    clean = br.linear("y ~ x + z", data).fit("exact").summary().loc["x"]
    data.loc[data.x.idxmax(), "y"] += 40
    normal = br.linear("y ~ x + z", data).fit("exact").summary().loc["x", "mean"]
    robust = br.glm("y ~ x + z", data, family="studentt").fit().summary().loc["x", "mean"]
    assert abs(normal - clean["mean"]) > 5 * clean["sd"]
    assert abs(robust - clean["mean"]) < 1.5 * clean["sd"]


def test_a_family_of_your_own_equals_the_built_in_one(tmp_path):
    data = simulated.table("gamma")
    own = br.Family(
        "my gamma",
        dist="Gamma",
        arguments=lambda mu, shape: {"alpha": shape, "beta": shape / mu},
        link="log",
        priors={"shape": br.Prior("LogNormal", mu=2, sigma=4)},
    )
    fit = br.glm("y ~ x", data, family=own).fit()
    built_in = br.glm("y ~ x", data, family="gamma").fit()
    ours, theirs = fit.point_estimates(), built_in.point_estimates()
    np.testing.assert_allclose(ours[["mle", "map"]], theirs[["mle", "map"]], rtol=1e-6)
    error = np.hypot(fit.summary().mcse_mean.to_numpy(), built_in.summary().mcse_mean.to_numpy())
    assert (np.abs(ours["mean"].to_numpy() - theirs["mean"].to_numpy()) < 4 * error).all()
    assert fit.ppc().p_value.between(0.001, 0.999).all()
    fit.save(tmp_path / "own.nc")
    loaded = br.load(tmp_path / "own.nc", family=own)
    assert loaded.predict(data[:5], kind="response").equals(fit.predict(data[:5], kind="response"))
    with pytest.raises(br.BayesRegError, match="support of Gamma"):
        br.glm("y ~ x", data.assign(y=-data.y), family=own)
    with pytest.raises(br.BayesRegError, match="valid pm.Gamma"):
        br.Family("bad", dist="Gamma", arguments=lambda mu: {"nonsense": mu})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"family": "poisson"}, "must be a count"),
        ({"family": "gamma"}, "above zero"),
        ({"family": "poisson", "link": "logit"}, "Expected one of: 'log'"),
        ({"family": "binomial"}, "trials="),
        ({"family": "studentt", "sigma": 1.0}, "sigma= is for the gaussian"),
    ],
)
def test_bad_family_or_response(options, message):
    with pytest.raises(br.BayesRegError, match=message):
        br.glm("y ~ x", simulated.table(), **options)
