"""The compiled model has the density and gradient of ``to_pymc()``, for every family and prior.

PyMC's model runs through NumPy here, so that its many graphs need no compilation.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import simulated

import bayesreg as br
from bayesreg.accelerate import pilot, tuned
from bayesreg.accelerate.density import TunedDensity
from bayesreg.accelerate.given_sigma import GivenSigma
from bayesreg.inference.modes import starts
from bayesreg.model import priors
from bayesreg.model.conjugacy import GeneralisedSVD
from bayesreg.model.priors import common
from bayesreg.model.priors.distributions import SUPPORTS, interpreted, log_density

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
    ours = TunedDensity(tuple(blocks), tuned.program(blocks), tuned.kernel(spec))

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
    for _ in range(2):
        v = rng.normal(0, 0.3, size)
        u, theta, jacobian = to_u(v), theta_of(*split(v)), slopes(to_u, v, 1e-5)
        found = ours(u)
        value, slope = theirs(*split(v))
        np.testing.assert_allclose(found.theta[0], theta, atol=1e-9)
        np.testing.assert_array_equal(ours.theta(u), found.theta)
        assert found.logp[0] + stretch(v) == pytest.approx(value, rel=1e-7, abs=1e-6)
        assert found.prior[0] == pytest.approx(spec.log_prior(theta[None]).sum(), rel=1e-7)
        direction = rng.normal(size=size)
        change = (stretch(v + 1e-3 * direction) - stretch(v - 1e-3 * direction)) / 2e-3
        carried = direction @ jacobian @ found.gradient[0] + change
        assert carried == pytest.approx(direction @ slope, rel=1e-5, abs=1e-4)


@pytest.mark.parametrize(("name", "link"), simulated.EVERY_LINK)
def test_every_family(name, link):
    data = simulated.table(name, link, n=40)
    check(br.glm("y ~ x + z + offset(o)", data, weights="w", **simulated.options(name, link)))


def test_the_table_of_supports_covers_pymc():
    assert set(SUPPORTS) == set(pm.distributions.continuous.__all__)
    # PolyaGamma needs a package that PyMC does not install.
    assert set(ARGUMENTS) == set(SUPPORTS) - {"PolyaGamma"}
    assert set(priors.REGISTRY) <= set(STRUCTURES)


@pytest.mark.parametrize("name", sorted(ARGUMENTS))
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
        ("(1 + x + z | w)", "gaussian"),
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


def test_a_tape_that_is_reused_has_the_new_models_numbers():
    first, second = (
        br.linear("y ~ x * z + (x | w)", simulated.table(n=n, seed=n)) for n in (40, 60)
    )
    tapes = [tuned.program(pilot.arranged(model._spec)).tape for model in (first, second)]
    assert tapes[0] is tapes[1]
    check(second)


@pytest.mark.parametrize(
    "prior",
    [
        P("TruncatedNormal", mu=0, sigma=P("HalfNormal", sigma=1), lower=0),
        P("TruncatedNormal", mu=P("Normal", mu=0, sigma=1), sigma=0.01, lower=-9, upper=9),
        P("Triangular", lower=0, c=0, upper=1),
        P("Triangular", lower=0, c=1, upper=1),
    ],
    ids=repr,
)
def test_a_branch_that_is_not_taken_leaves_the_gradient_alone(prior):
    model = br.linear("y ~ x + z", simulated.table(n=20), priors={"*": prior})
    density = TunedDensity.of(model._spec, rows=False)
    u = np.linspace(-0.4, 0.3, density.size)
    steps = 1e-6 * np.eye(density.size)
    expected = (density(u + steps).logp - density(u - steps).logp) / 2e-6
    np.testing.assert_allclose(density(u).gradient[0], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("key", common.FORMS, ids=lambda key: key[0])
@pytest.mark.parametrize("numbers", [(0.4, 2.5, 0.3), (1.0, 1.0, 1.0), (30.0, 0.7, 1e3)])
def test_the_densities_that_are_written_out_are_pymcs(key, numbers):
    name, arguments = key[0], dict(zip(key[1:], map(np.array, numbers), strict=False))
    values = np.array([-1e6, -2, 1e-12, 0.01, 0.5, 0.999, 3, 1e6])
    expected = pm.logp(getattr(pm, name).dist(**arguments), values).eval(mode=interpreted())
    np.testing.assert_allclose(log_density(name, arguments, values), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("key", [key for key in common.FORMS if key[1:]], ids=lambda key: key[0])
def test_each_argument_of_a_density_that_is_written_out_can_be_learned(key):
    learned = dict.fromkeys(key[1:], P("LogNormal", mu=0.5, sigma=0.5))
    check(br.linear("y ~ x + z", simulated.table(n=20), priors={"*": P(key[0], **learned)}))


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


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_a_hierarchy_has_the_same_coordinates_in_any_units(unit):
    def gradient(data):
        spec = br.linear("y ~ x + (1 | g)", data)._spec
        theta = starts.first_guess(spec).theta
        density = TunedDensity.of(spec).guided(spec, theta)
        of_sd = np.isin(density.order, spec.group_priors[0].sds)
        return density(density.unconstrain(theta)).gradient[0, of_sd]

    data = simulated.table(n=30)
    np.testing.assert_allclose(gradient(data.assign(y=unit * data.y)), gradient(data), rtol=1e-6)
