"""PyMC's own functions work on the pair ``fit.idata`` and ``fit.model.to_pymc()``."""

import numpy as np
import pymc as pm
import pytensor
import pytest
import simulated
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bayesreg as br
from bayesreg.api.fit import Fit
from bayesreg.inference.posterior import FitChecks, Posterior
from bayesreg.model.priors.distributions import interpreted

P = br.Prior
QUIET = {"progressbar": False, "compile_kwargs": {"mode": interpreted()}}
SHRUNK = {"*": br.Horseshoe(expected_nonzero=1)}
MIXED = {"x": P("Laplace", mu=0, b=P("HalfNormal", sigma=1)), "z": P("HalfNormal", sigma=1)}
JOINT = {("z", "x"): P("MvNormal", mu=0, cov=[[2, 1], [1, 2]])}
CONJUGATE = br.NormalInverseGamma(mean=0, cov=np.eye(3), shape=3, rate=2)
STRUCTURES = {
    "slopes": ("y ~ x * z + g + offset(o)", "poisson", {}),
    "no intercept": ("y ~ 0 + x + z", "gaussian", {}),
    "intercept alone": ("y ~ 1", "bernoulli", {}),
    "several priors": ("y ~ x + z + o", "gaussian", {"priors": MIXED}),
    "joint": ("y ~ x + z + o", "gaussian", {"priors": JOINT}),
    "conjugate": ("y ~ x + z", "gaussian", {"priors": CONJUGATE}),
    "horseshoe": ("y ~ x + z + o", "gaussian", {"priors": SHRUNK}),
    "R2D2": ("y ~ x + z + o", "bernoulli", {"priors": {"*": br.R2D2()}}),
    "crossed groups": ("y ~ x + (1 + x || g) + (1 | w)", "binomial", {"trials": "t"}),
    "correlated groups": ("y ~ x + (1 + x | g) + (1 | g:w)", "gaussian", {}),
    "three correlated": ("y ~ x + (1 + x + z | g)", "gaussian", {}),
    "smooths": ("y ~ s(x, k=4) + s(z, by=C(w), k=3) + mo(t)", "gaussian", {}),
    "ordinal": ("y ~ x * z + (1 + x | g)", "ordinal", {}),
    "categorical": ("y ~ x * z + s(o, k=3) + (1 | g)", "categorical", {}),
    "further formulas": ("y ~ x; sigma ~ x * z + (1 + x | g) + s(o, k=3)", "gaussian", {}),
    "censored": ("y ~ x", "weibull", {"censored": "c", "upper": "up"}),
    "censored, with groups": (
        "y ~ x * z + (1 | g); sigma ~ x",
        "lognormal",
        {"censored": "c", "upper": "up"},
    ),
}


def at_random_points(name):
    """A fit that needs no sampler, its PyMC model, and that model's variables at its two draws."""
    formula, family, options = STRUCTURES[name]
    data = simulated.table(family, n=60)
    data = simulated.censor(data, discrete=False) if "censored" in options else data
    ours, rng = br.glm(formula, data, family=family, **options), np.random.default_rng(0)
    model, layout = ours.to_pymc(), ours._spec.layout
    variables = model.free_RVs + model.deterministics
    outputs = model.replace_rvs_by_values(variables)
    compute = pytensor.function(model.value_vars, outputs, mode=interpreted())
    start = model.initial_point()
    shapes = [start[value.name].shape for value in model.value_vars]
    points = [compute(*(rng.normal(0, 0.5, shape) for shape in shapes)) for _ in range(2)]
    expected = {v.name: np.stack(x) for v, *x in zip(variables, *points, strict=True)}
    theta = np.hstack([expected[v.name].reshape(2, -1) for v in layout.variables])
    fit = Fit(Posterior(ours._spec, theta[None], "laplace", {}, FitChecks((), None, {})), ours)
    return fit, model, expected


@pytest.mark.parametrize(
    "name", [simulated.tiered(name, quick=name != "three correlated") for name in STRUCTURES]
)
def test_idata_holds_the_free_variables_that_give_its_parameters(name):
    fit, model, expected = at_random_points(name)
    posterior = fit.idata["posterior"].dataset.isel(chain=0)
    assert set(posterior.data_vars) == set(expected)
    for variable, values in expected.items():
        assert_allclose(posterior[variable], values, rtol=1e-7, atol=1e-9, err_msg=variable)
        if dims := model.named_vars_to_dims.get(variable):
            assert posterior[variable].dims == ("draw", *dims)
            assert [tuple(posterior[dim].values) for dim in dims] == [model.coords[d] for d in dims]


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    data = simulated.table(n=60).set_axis([f"row {k}" for k in range(60)])
    path = tmp_path_factory.mktemp("handover") / "fit.nc"
    br.linear("y ~ x + z", data).fit("exact", draws=200, chains=2).save(path)
    return br.load(path)


def test_posterior_predictive_draws_have_the_fits_spread(loaded):
    tree = loaded.idata
    pm.sample_posterior_predictive(
        tree, model=loaded.model.to_pymc(), extend_inferencedata=True, random_seed=0, **QUIET
    )
    drawn = tree["posterior_predictive"]["y"]
    xr.align(drawn, tree["observed_data"]["y"], join="exact")
    means = loaded.predict_draws(kind="mean").values
    noise = (drawn - means) / tree["posterior"]["sigma"]
    assert abs(noise.mean()) < 4 / np.sqrt(noise.size)
    assert abs(noise.std() - 1) < 4 / np.sqrt(2 * noise.size)


def test_log_densities_equal_ours(loaded):
    tree, model = loaded.idata, loaded.model.to_pymc()
    pm.stats.compute_log_likelihood(tree, model=model, **QUIET)
    pm.stats.compute_log_prior(tree, model=model, **QUIET)
    ours = loaded.to_arviz(log_likelihood=True, log_prior=True)
    xr.testing.assert_allclose(tree["log_likelihood"]["y"], ours["log_likelihood"]["y"])
    totals = [
        sum(v.values.reshape(2, 200, -1).sum(-1) for v in each["log_prior"].data_vars.values())
        for each in (tree, ours)
    ]
    assert_allclose(*totals)


@pytest.mark.parametrize(
    "name", [simulated.tiered(name, quick=name == "correlated groups") for name in STRUCTURES]
)
def test_pymcs_functions_on_every_structure(name):
    fit, model, _ = at_random_points(name)
    tree = fit.idata
    pm.stats.compute_log_likelihood(tree, model=model, **QUIET)
    ours = fit.to_arviz(log_likelihood=True)["log_likelihood"]["y"]
    xr.testing.assert_allclose(tree["log_likelihood"]["y"], ours)
    pm.stats.compute_log_prior(tree, model=model, **QUIET)
    assert all(np.isfinite(v).all() for v in tree["log_prior"].data_vars.values())
    names = [v.name for v in model.deterministics]
    drawn = pm.sample_posterior_predictive(tree, model=model, var_names=[*names, "y"], **QUIET)
    for variable in names:
        assert_array_equal(drawn["posterior_predictive"][variable], tree["posterior"][variable])
