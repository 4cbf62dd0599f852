"""The tuned PyMC model has the plain model's density and gradient, for every family and prior.

Both run through NumPy here, so that the many graphs need no compilation.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import simulated

import bayesreg as br
from bayesreg.accelerate import pilot, tuned
from bayesreg.accelerate.given_sigma import GivenSigma
from bayesreg.inference.modes import starts
from bayesreg.model import priors
from bayesreg.model.conjugacy import GeneralisedSVD
from bayesreg.model.priors.distributions import SUPPORTS, interpreted

P = br.Prior
COV = [[2.0, 0.3, 0], [0.3, 1.0, -0.2], [0, -0.2, 0.5]]
ARGUMENTS = {
    "AsymmetricLaplace": {"kappa": 1.5, "mu": 0.1, "b": 2},
    "Beta": {"alpha": 2, "beta": 3},
    "Cauchy": {"alpha": 0.1, "beta": 2},
    "ChiSquared": {"nu": 3},
    "ExGaussian": {"mu": 0, "sigma": 1, "nu": 2},
    "Exponential": {"lam": 2},
    "Flat": {},
    "Gamma": {"mu": 1, "sigma": 0.5},
    "Gumbel": {"mu": 0, "beta": 2},
    "HalfCauchy": {"beta": 2},
    "HalfFlat": {},
    "HalfNormal": {"sigma": 2},
    "HalfStudentT": {"nu": 3, "sigma": 2},
    "Interpolated": {"x_points": [-2, 0, 3], "pdf_points": [0.1, 1, 0.1]},
    "InverseGamma": {"alpha": 3, "beta": 2},
    "Kumaraswamy": {"a": 2, "b": 3},
    "Laplace": {"mu": 0, "b": 2},
    "LogNormal": {"mu": 0, "sigma": 1},
    "Logistic": {"mu": 0, "s": 2},
    "LogitNormal": {"mu": 0, "sigma": 1},
    "Moyal": {"mu": 0, "sigma": 1},
    "Normal": {"mu": [1, 2], "tau": 4},
    "Pareto": {"alpha": 2, "m": 0.1},
    "Rice": {"nu": 1, "sigma": 1},
    "SkewNormal": {"mu": 0, "sigma": 1, "alpha": 2},
    "SkewStudentT": {"a": 2, "b": 3, "mu": 0, "sigma": 1},
    "StudentT": {"nu": 3, "mu": 0, "sigma": 2},
    "Triangular": {"lower": -2, "c": 0.5, "upper": 3},
    "TruncatedNormal": {"mu": 0, "sigma": 1, "upper": 2},
    "Uniform": {"lower": -2, "upper": 3},
    "VonMises": {"mu": 0, "kappa": 2},
    "Wald": {"mu": 1, "lam": 2},
    "Weibull": {"alpha": 2, "beta": 1},
}
STRUCTURES = {
    "named intercept": {
        "Intercept": P("StudentT", nu=3, mu=1, sigma=2),
        "z": P("HalfNormal", sigma=1),
    },
    "joint": {("z", "Intercept", "x"): P("MvNormal", mu=[1, 0, -1], cov=COV)},
    "joint slopes": {("x", "z"): P("MvNormal", mu=0, tau=[[2, 1], [1, 2]])},
    "learned scale": {"*": P("Normal", mu=0.2, sigma=P("HalfNormal", sigma=1))},
    "learned twice": {
        "*": P(
            "Laplace",
            mu=P("Normal", mu=0, sigma=1),
            b=P("Gamma", alpha=2, beta=P("Exponential", lam=1)),
        )
    },
    "learned bound": {"*": P("Uniform", lower=-3, upper=P("LogNormal", mu=0, sigma=1))},
    "NormalInverseGamma": br.NormalInverseGamma(mean=[1, 0, -1], cov=COV, shape=3, rate=2),
    "Horseshoe": {"*": br.Horseshoe(expected_nonzero=1)},
    "R2D2": {"*": br.R2D2(mean=0.4, precision=3)},
}


def check(model, blocks=None):
    """With v the plain model's free variables: logp(v) = tuned logp(u(v)) + log |du/dv|."""
    spec, plain = model._spec, model.to_pymc()
    if blocks is None:
        blocks = pilot.guided(spec, starts.first_guess(spec).theta)
    kernel = tuned.kernel(spec)
    data = tuned.inputs(blocks, kernel.table)
    form = tuned.build(blocks, data)
    ours = tuned.compile_model(form, interpreted())

    free, logp = plain.value_vars, plain.logp()
    reported = plain.replace_rvs_by_values([plain[v.name] for v in spec.layout.variables])
    options = {"mode": interpreted(), "on_unused_input": "ignore"}
    theta_of = pytensor.function(free, pt.concatenate([x.ravel() for x in reported]), **options)
    gradient = pt.concatenate([g.ravel() for g in pt.grad(logp, free)])
    theirs = pytensor.function(free, [logp, gradient], **options)
    shapes = [value.type.shape if None not in value.type.shape else None for value in free]
    lengths = {name: len(values) for name, values in plain.coords.items()}
    for k, rv in enumerate(plain.free_RVs):
        if shapes[k] is None or rv.name in plain.named_vars_to_dims:
            shapes[k] = tuple(lengths[d] for d in plain.named_vars_to_dims[rv.name])
            shapes[k] = (shapes[k][0] - 1,) if "simplex" in free[k].name else shapes[k]
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes])

    def split(v):
        return [x.reshape(s) for x, s in zip(np.split(v, ends[:-1]), shapes, strict=True)]

    def to_u(v):
        return np.hstack([block.unconstrain(theta_of(*split(v))[None]) for block in blocks])[0]

    def slopes(function, v, h):
        return np.array([(function(v + d) - function(v - d)) / (2 * h) for d in h * np.eye(len(v))])

    def stretch(v):
        return np.linalg.slogdet(slopes(to_u, v, 1e-5))[1]

    rng, size = np.random.default_rng(0), ends[-1]
    order = np.concatenate([block.indices for block in blocks])
    for _ in range(2):
        v = rng.normal(0, 0.3, size)
        u, theta, jacobian = to_u(v), theta_of(*split(v)), slopes(to_u, v, 1e-5)
        (outputs,) = ours(u, *data)
        value, slope = theirs(*split(v))
        np.testing.assert_allclose(outputs[4 + size :], theta[order], atol=1e-9)
        assert outputs[0] + stretch(v) == pytest.approx(value, rel=1e-7, abs=1e-6)
        assert outputs[2] == pytest.approx(spec.log_prior(theta[None]).sum(), rel=1e-7)
        direction = rng.normal(size=size)
        change = (stretch(v + 1e-3 * direction) - stretch(v - 1e-3 * direction)) / 2e-3
        carried = direction @ jacobian @ outputs[4 : 4 + size] + change
        assert carried == pytest.approx(direction @ slope, rel=1e-5, abs=1e-4)
    return form, u, outputs[0]


@pytest.mark.parametrize(("name", "link"), simulated.EVERY_LINK)
def test_every_family(name, link):
    data = simulated.table(name, link, n=40)
    check(br.glm("y ~ x + z + offset(o)", data, weights="w", **simulated.options(name, link)))


def test_the_table_of_supports_covers_pymc():
    assert set(SUPPORTS) == set(pm.distributions.continuous.__all__)
    # PolyaGamma needs a package that PyMC does not install.
    assert set(ARGUMENTS) == set(SUPPORTS) - {"PolyaGamma"}
    assert set(priors.REGISTRY) <= set(STRUCTURES)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_every_distribution(name):
    chosen = {"*": P(name, **ARGUMENTS[name])}
    check(br.linear("y ~ x + z", simulated.table(n=20), sigma="t", priors=chosen))


@pytest.mark.parametrize("name", STRUCTURES)
def test_every_structure(name):
    check(br.linear("y ~ x + z", simulated.table(n=20), priors=STRUCTURES[name]))


@pytest.mark.parametrize(
    ("terms", "name"),
    [
        ("(1 | g) + (1 | w)", "poisson"),
        ("(1 + x || g)", "bernoulli"),
        ("(1 | g:w) + (1 + x | w)", "gaussian"),
        pytest.param("(1 + x + z | w)", "gaussian", marks=pytest.mark.slow),
    ],
)
def test_group_terms(terms, name):
    check(br.glm(f"y ~ x + {terms}", simulated.table(name, n=40), family=name))


@pytest.mark.parametrize(
    ("formula", "name", "chosen"),
    [
        ("y ~ x + (1 | g); sigma ~ z + offset(o) + (1 | g)", "gaussian", {}),
        ("y ~ x; nu ~ 0 + z; sigma ~ x + (1 + z | w)", "studentt", {}),
        ("y ~ x; nu ~ z", "studentt", {"*": br.Horseshoe(expected_nonzero=0.5)}),
        ("y ~ x; alpha ~ x + z", "gamma", {"alpha~*": br.R2D2(), "alpha~Intercept": P("Flat")}),
    ],
)
def test_further_formulas(formula, name, chosen):
    check(br.glm(formula, simulated.table(name, n=40), family=name, priors=chosen, weights="w"))


@pytest.mark.parametrize(
    ("formula", "name", "chosen"),
    [
        ("y ~ z + s(x, k=4) + s(o, by=z, k=3) + mo(w)", "gaussian", {}),
        ("y ~ s(x, z, k=5); sigma ~ z + s(x, k=3, period=4)", "gaussian", {}),
        ("y ~ s(x, k=3) + (1 + z | w) + (1 | w:t)", "poisson", {}),
        ("y ~ s(x, k=3, by=C(w))", "gamma", {"sd(s(x):C(w)[2])": P("HalfNormal", sigma=1)}),
        ("y ~ s(x, k=4) + mo(w)", "ordinal", {"mo(w)": P("HalfNormal", sigma=1)}),
        ("y ~ s(x, k=3) + mo(w)", "categorical", {"step(w)": P("Dirichlet", a=2)}),
    ],
)
def test_smooth_and_monotone_terms(formula, name, chosen):
    check(br.glm(formula, simulated.table(name, n=40), family=name, priors=chosen))


@pytest.mark.parametrize(
    ("formula", "name", "chosen"),
    [
        ("y ~ I(x + 3) * t; sigma ~ t + I(t**2)", "gaussian", {}),
        ("y ~ x * t", "categorical", {"x:t": P("Laplace", mu=0, b=1)}),
        ("y ~ x * t", "ordinal", {"t": P("Normal", mu=1, sigma=2)}),
        ("y ~ x", "ordinal", {"cut": P("Normal", mu=0, sigma=2)}),
        ("y ~ (1 | w:t) + (t | w)", "gaussian", {"sd(t|w)": P("HalfNormal", sigma=1)}),
        ("y ~ (t | w)", "gaussian", {"cor(w)": P("LKJCorr", eta=1)}),
        pytest.param("y ~ (t + I(t**2) | w)", "gaussian", {}, marks=pytest.mark.slow),
    ],
)
def test_priors_at_the_predictors_means(formula, name, chosen):
    check(br.glm(formula, simulated.table(name, n=40), family=name, priors=chosen))


def test_coefficients_whitened_given_sigma():
    model = br.linear("y ~ x + z", simulated.table(n=6), priors={"z": P("Flat")})
    spec = model._spec
    fields = {"indices": np.arange(3), "needs": np.array([3]), "labels": ()}
    gsvd = GeneralisedSVD.of(spec.moments.r, spec.root(), 0.7)
    check(model, [spec.blocks[0], GivenSigma(name="coef", gsvd=gsvd, prior=spec.root(), **fields)])


def test_what_is_compiled_is_the_models_own_log_density():
    model = br.linear("y ~ x + z", simulated.table(n=20))
    form, u, value = check(model)
    kernel = tuned.kernel(model._spec)
    form["table"].set_value(kernel.table)
    assert isinstance(form, pm.Model)
    assert form.compile_logp(mode=interpreted())({"u": u}) == pytest.approx(value, rel=1e-12)


def test_the_graph_does_not_depend_on_the_table():
    small = br.linear("y ~ x", simulated.table(n=20))._spec
    large = br.linear("y ~ x + z + g", simulated.table(n=200, seed=1))._spec
    assert [b.key for b in small.blocks] == [b.key for b in large.blocks]
    two, many = (br.linear(f"y ~ {t}", simulated.table())._spec for t in ("x * z", "x * z * g"))
    assert [b.key for b in two.blocks] == [b.key for b in many.blocks]


def test_the_graph_does_not_depend_on_the_number_of_smooths():
    data = simulated.table()
    one, many = (br.linear(f"y ~ o + {t}", data)._spec for t in ("s(x)", "s(x, by=g) + s(x, z)"))
    assert [b.key for b in pilot.arranged(one)] == [b.key for b in pilot.arranged(many)]


@pytest.mark.parametrize(
    ("formula", "family", "chosen"),
    [
        ("y ~ 0 + x + z", "weibull", None),
        ("y ~ x * z + (1 | g)", "gaussian", {"x:z": P("Normal", mu=1, sigma=2)}),
        ("y ~ x; sigma ~ z + mo(o)", "lognormal", None),
    ],
)
def test_priors_that_follow_the_noise(formula, family, chosen):
    data = simulated.censor(simulated.table(family, n=40), discrete=False)
    data = data.assign(o=np.arange(40) % 3)
    check(br.glm(formula, data, family=family, censored="c", upper="up", priors=chosen))
