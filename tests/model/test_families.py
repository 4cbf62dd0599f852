"""The conformance suite. Every family in the registry is held to SciPy, to PyMC and to itself.

A new family needs only its line in ``oracles.SCIPY``, and a value in ``SCALARS`` and in
``simulated.TRUTH`` for each new parameter.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import oracles
import pymc as pm
import pytest
import simulated
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.accelerate.kernels import batches, packing
from bayesreg.model import predictors
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA
from bayesreg.model.likelihood import linked_derivatives
from bayesreg.model.priors.distributions import interpreted

SCALARS = simulated.TRUTH | {"sigma": 0.7, "nu": 4.5, "alpha": 2.5}


class Variant(NamedTuple):
    """A family and link, with a ``known`` column or a formula for one ``auxiliary`` parameter."""

    name: str
    link: str
    known: str | None = None
    auxiliary: str | None = None

    def model(self, data, terms="x + z + offset(o)", auxiliary="z", **options):
        formula = f"y ~ {terms}" + (f"; {self.auxiliary} ~ {auxiliary}" if self.auxiliary else "")
        options |= simulated.options(self.name, self.link)
        return br.glm(formula, data, **options, **({self.known: "s"} if self.known else {}))

    def table(self, n):
        data = simulated.table(self.name, self.link, n)
        return data.assign(s=0.7 + 0.02 * data.t)

    def oracle(self, values):
        return oracles.of(self.name, self.link, values)


def variants():
    for name, link in simulated.VARIANTS:
        yield Variant(name, link)
        family = simulated.likelihood(name, link)
        for parameter in family.modelled:
            yield Variant(name, link, auxiliary=parameter)
            if family.additive and family.free[parameter].in_units:
                yield Variant(name, link, known=parameter)


def over_variants(quick):
    cases = [simulated.tiered(variant, quick=quick(variant)) for variant in variants()]
    return pytest.mark.parametrize("variant", cases, ids=lambda v: "-".join(filter(None, v)))


every = over_variants(lambda v: True)
# Each of these compiles, which takes a second or two.
each_kind = over_variants(lambda v: v[:2] in simulated.TYPICAL)


@cache
def case(variant, weights=None):
    """A model with every kind of term, a point in theta, and the family's values there."""
    terms = "x * z + I(x ** 2) + w + offset(o) + (1 + z || g)"
    auxiliary = "x * z + w + offset(o) + (1 | g)"
    spec = variant.model(variant.table(300), terms, auxiliary, weights=weights)._spec
    layout, rows = spec.layout, spec.training
    theta = np.random.default_rng(1).normal(0, 0.04, len(layout.labels))
    for name, index in layout.scalars.items():
        theta[index] = SCALARS[name]
    for name, link in layout.links.items():
        theta[layout.coefficients(name)[0]] = links.forward(link, SCALARS[name])
    values = predictors.values(layout, rows, theta)
    values.pop("link(zero)", None)  # It repeats `zero`, which the tests move.
    return spec, theta, rows.response, values


def test_a_family_without_an_oracle_is_named():
    with pytest.raises(pytest.fail.Exception, match="'newcomer' has no oracle"):
        oracles.of("newcomer", "log", {ETA: 0.0})


@every
def test_density_equals_scipy_and_pymc(variant):
    spec, _, y, values = case(variant)
    oracle = variant.oracle(values)
    expected = oracles.log_density(oracle, y)
    assert_allclose(spec.family.logpdf(y, values), expected, rtol=1e-10)
    dist, arguments = spec.family.distribution(values)
    plain = pm.logp(dist.dist(**arguments), y).eval(mode=interpreted())
    assert_allclose(plain, expected, rtol=1e-6)  # PyTensor keeps some constants single.


@every
def test_simulation_moments_and_quantiles_equal_scipy(variant):
    spec, _, _, values = case(variant)
    family, count = spec.family, 40_000
    values = {name: np.ravel(value)[0] for name, value in values.items()}
    oracle = variant.oracle(values)
    draws = family.simulate(np.random.default_rng(0), values | {ETA: np.full(count, values[ETA])})
    points = np.unique(oracle.ppf([0.05, 0.3, 0.6, 0.95]))
    assert_allclose(
        (draws[:, None] <= points).mean(axis=0), oracle.cdf(points), atol=2 / count**0.5
    )
    mean = family.expectation(values) * values.get("trials", 1)
    assert_allclose(mean, oracle.mean())
    assert abs(draws.mean() - mean) < 4 * np.sqrt(oracle.var() / count)
    if moments := family.moments(values):
        assert_allclose(moments, (oracle.mean(), oracle.var()))
    u = np.array([0.01, 0.5, 0.9])
    if (quantiles := family.quantile(u, values)) is not None:
        assert_allclose(quantiles, oracle.ppf(u))


@every
def test_both_tails_equal_scipy_far_out(variant):
    spec, _, y, values = case(variant)
    family, oracle = spec.family, variant.oracle(values)
    for at in (y, y - 1, y + 25) if family.discrete else (y, 8 * y):
        for ours, theirs in ((family.cdf, oracle.cdf), (family.sf, oracle.sf)):
            assert_allclose(ours(at, values), theirs(at), rtol=1e-9)


@every
def test_derivatives_equal_differences(variant):
    spec, _, y, values = case(variant)
    family = spec.family
    first, second = family.derivatives(y, values)

    def moved(name, h):
        at = values | {name: values[name] + h}
        slopes, bends = family.derivatives(y, at)
        return np.array([bends[0][0], family.logpdf(y, at), *slopes])

    for k, name in enumerate((ETA, *family.parameters)):
        (third,) = family.partials(y, values, [(ETA, ETA, name)])
        slopes = (moved(name, 1e-5) - moved(name, -1e-5)) / 2e-5
        assert_allclose([third, first[k], *second[k]], slopes[: k + 3], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", ["poisson", "negativebinomial"])
def test_the_information_in_a_count_is_the_variance_of_its_score(name):
    family, counts = simulated.likelihood(name, "log"), np.arange(300.0)[:, None]
    values = {ETA: np.log([0.1, 0.5, 2, 3, 4]), "alpha": 2.0}
    squares = np.exp(family.logpdf(counts, values)) * family.score(counts, values) ** 2
    assert_allclose(family.information(values), squares.sum(axis=0))


@each_kind
@pytest.mark.parametrize("weights", [None, "w"])
def test_compiled_loops_equal_numpy(variant, weights):
    spec, theta, y, values = case(variant, weights)
    family, layout, rows = spec.family, spec.layout, spec.training
    slopes = linked_derivatives(family, layout, y, values)[0]
    expected, unit = np.zeros(len(theta)), np.eye(len(theta))
    for name, slope in zip(("mu", *family.parameters), slopes, strict=True):
        if name in layout.scalars:
            expected[layout.scalars[name]] = rows.counts @ slope
        else:
            at = [predictors.linear_predictor(layout, rows, t, name) for t in (unit, 0 * unit)]
            expected += (rows.counts * slope) @ (at[0] - at[1])
    value, gradient = packing.over_rows(family, layout, rows)(theta)
    assert_allclose([value, *gradient], [rows.counts @ family.logpdf(y, values), *expected], 1e-10)
    if weights is None:
        draws = theta * np.linspace(0.5, 1.5, 130)[:, None]
        logpdf = family.logpdf(y[:, None], predictors.values(layout, rows, draws))
        assert_allclose(batches.log_likelihood(family, layout, rows, draws), logpdf.sum(0), 1e-11)


@each_kind
@pytest.mark.filterwarnings("ignore:The .* approximation fails its check")
def test_every_method_agrees_and_the_whole_product_works(variant, tmp_path):
    # Extra zeros and dispersion are told apart only by many rows.
    data = variant.table(3000 if variant.name.endswith("_negativebinomial") else 400)
    train, test = data[:-100], data[-100:]
    model = variant.model(train)
    fit = model.fit()
    summary = fit.summary()
    family = model._spec.family
    # A categorical's first level is compared with the second, and an ordinal has cutpoints.
    truth = {"x": 0.3, "z": -0.4} | ({} if family.ordered else {"Intercept": -0.3})
    truth = {f"1~{k}" if family.by_level else k: value for k, value in truth.items()}
    for parameter, value in truth.items():
        assert abs(summary.loc[parameter, "mean"] - value) < 4 * summary.loc[parameter, "sd"]
    bands = fit.predict(test, kind="response")
    if not family.categorical:
        assert test.y.between(bands.lower, bands.upper).mean() > 0.9 - 4 * 0.03
    fit.save(tmp_path / "fit.nc")
    assert br.load(tmp_path / "fit.nc").predict(test, kind="response").equals(bands)
    if variant.known or variant.auxiliary:
        return
    evidence = fit.log_evidence()
    for method in ("laplace", "vi"):
        other = model.fit(method, resample=True)
        # nu has a long right tail, which a Gaussian rightly reports that it may not cover.
        assert other.diagnostics().ok or variant.name == "studentt"
        ours = other.summary()
        error = np.hypot(ours["mcse_mean"], summary["mcse_mean"])
        assert (np.abs(ours["mean"] - summary["mean"]) < 4.5 * error).all()
        own = other.log_evidence()
        assert abs(own.value - evidence.value) <= 4 * np.hypot(own.mcse, evidence.mcse)
    assert fit.ppc(data=test).p_value.between(0.001, 0.999).all()
    assert model.test_log_likelihood(test, draws=10_000).total < fit.test_log_likelihood(test).total
    assert fit.loo().elpd < fit.log_likelihood().total


@pytest.mark.parametrize(
    ("name", "link"), [v for v in simulated.VARIANTS if v[0] in simulated.GLMS]
)
def test_mle_equals_statsmodels(name, link):
    import statsmodels.api as sm

    from bayesreg.posterior import points

    data = simulated.table(name, link, n=400)
    x, y = sm.add_constant(data[["x", "z"]]), data.y
    model = br.glm("y ~ x + z + offset(o)", data, **simulated.options(name, link))
    estimate = points.of_spec(model._spec, "mle").theta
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
    np.testing.assert_allclose(estimate[: len(expected)], expected, rtol=1e-6)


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
        ({"family": "gamma", "sigma": 1.0}, "sigma= is for the gaussian or studentt"),
    ],
)
def test_bad_family_or_response(options, message):
    with pytest.raises(br.BayesRegError, match=message):
        br.glm("y ~ x", simulated.table(), **options)
