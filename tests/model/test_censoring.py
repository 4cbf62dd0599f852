"""Censoring and truncation, around every family that allows them."""

import itertools

import mpmath as mp
import numpy as np
import oracles
import pandas as pd
import pytest
import simulated
from dask_tables import cut
from numpy.testing import assert_allclose
from scipy import integrate, special

import bayesreg as br
from bayesreg.accelerate.kernels import packing
from bayesreg.model import families, predictors
from bayesreg.model.families.base import ETA
from bayesreg.model.families.boundable import is_boundable
from bayesreg.model.priors.distributions import interpreted
from bayesreg.posterior import likelihoods

NAMES = [name for name in families.REGISTRY if is_boundable(families.get(name))]
WAYS = ("censored", "truncated", "both")
FORMULA = "y ~ x + z + offset(o)"
CENSORED = {"censored": "c", "upper": "up"}


BOTH = [(name, "both") for name in NAMES]


def some(quick, slow):
    cases = [simulated.tiered(*case, quick=case in quick) for case in dict.fromkeys(quick + slow)]
    return pytest.mark.parametrize(("name", "way"), cases)


def observed(name, way, n=300):
    """A table with every kind of censoring, and bounds that differ by row or are open."""
    family, options = families.get(name), simulated.options(name)
    data = simulated.table(name, n=n).assign(low=-np.inf, high=np.inf)
    if way != "censored":
        low, high = np.quantile(data.y, [0.1, 0.93], method="lower")
        if "zero" not in family.parameters:
            data.loc[data.index % 3 > 0, "low"] = max(low, 1) if family.discrete else low
        data.loc[data.index % 2 > 0, "high"] = high
        data = data[data.y.between(data.low, data.high)]
        options["truncated"] = (None if "zero" in family.parameters else "low", "high")
    if way != "truncated":
        data = simulated.censor(data, family.discrete)
        options |= CENSORED
    return data, options


def at_the_truth(name, way, **more):
    data, options = observed(name, way)
    spec = br.glm(FORMULA, data, **options, **more)._spec
    theta = np.array([-0.3, 0.3, -0.4, *(simulated.TRUTH[k] for k in spec.family.parameters)])
    return data, spec, theta


def oracle(name, data):
    family = families.get(name)
    values = {ETA: (-0.3 + 0.3 * data.x - 0.4 * data.z + data.o).to_numpy()}
    values |= {k: simulated.TRUTH[k] for k in family.parameters}
    values |= {"trials": data.t.to_numpy()} if family.requires else {}
    return oracles.of(name, family.link, values), family.discrete


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", NAMES)
def test_the_likelihood_is_a_ratio_of_scipys_masses(name, way):
    data, spec, theta = at_the_truth(name, way)
    base, step = oracle(name, data)
    expected = oracles.log_density(base, data.y.to_numpy())
    if way != "truncated":
        assert {"none", "left", "right", "interval"} == set(data.c)
        least = np.maximum(data.y.where(data.c != "left", -np.inf), data.low)
        most = np.minimum(data.y.where(data.c == "left", data.up.fillna(np.inf)), data.high)
        with np.errstate(divide="ignore"):
            mass = np.log(base.cdf(most) - base.cdf(least - step))
        expected = np.where(data.c == "none", expected, mass)
    expected -= np.log(base.cdf(data.high) - base.cdf(data.low - step))
    values = predictors.values(spec.layout, spec.training, theta)
    assert_allclose(spec.family.logpdf(data.y.to_numpy(), values), expected, 1e-8, 1e-12)


@some([("gaussian", "both"), ("gamma", "censored")], BOTH)
def test_the_compiled_loop_equals_differences_of_that_likelihood(name, way):
    _, spec, theta = at_the_truth(name, way, weights="w")
    value, gradient = packing.over_rows(spec.family, spec.layout, spec.training)(theta)
    steps = 1e-5 * np.eye(len(theta))
    up, down = (likelihoods.total(spec, theta + sign * steps) for sign in (1, -1))
    assert value == pytest.approx(likelihoods.total(spec, theta[None])[0], rel=1e-10)
    assert_allclose(gradient, (up - down) / 2e-5, rtol=1e-6, atol=1e-5)


@some([("weibull", "both"), ("poisson", "both")], BOTH)
def test_the_plain_model_has_that_likelihood(name, way):
    data, options = observed(name, way)
    model = br.glm(FORMULA, data, weights="w", **options)
    spec, plain = model._spec, model.to_pymc()
    point, mode = plain.initial_point(), interpreted()
    reported = plain.replace_rvs_by_values([plain[v.name] for v in spec.layout.variables])
    at = plain.compile_fn(reported, inputs=plain.value_vars, on_unused_input="ignore", mode=mode)
    theta = np.hstack(at(point))[None]
    prior = sum(block.log_prior_as_stated(theta).sum() for block in spec.blocks)
    expected = likelihoods.total(spec, theta)[0] + prior
    assert plain.compile_logp(jacobian=False, mode=mode)(point) == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_a_truncated_mean_and_simulation_equal_quadrature(name):
    data, spec, theta = at_the_truth(name, "truncated")
    values = predictors.values(spec.layout, spec.training, theta)
    means, count = spec.family.expectation(values) * values.get("trials", 1), 20_000
    for k in range(8):
        (base, step), (low, high) = oracle(name, data[k : k + 1]), data.iloc[k][["low", "high"]]

        def above(t, base=base, step=step, low=low, high=high):
            return np.ravel((base.sf(t) - base.sf(high)) / (base.sf(low - step) - base.sf(high)))

        start = max(low, -300 if spec.family.additive else 0)
        if step:
            rest = above(np.arange(start, min(high, 300))).sum()
        else:
            edges = np.clip([start, -5, 0, 1, 5, 300], start, high)
            parts = itertools.pairwise(edges)
            rest = sum(integrate.quad(lambda t: above(t)[0], *ends)[0] for ends in parts)
        assert means[k] == pytest.approx(start + rest, abs=1e-5)
        one = {key: v[k] if np.ndim(v) else v for key, v in values.items()}
        y = spec.family.simulate(np.random.default_rng(k), one | {ETA: np.full(count, one[ETA])})
        assert low <= y.min() <= y.max() <= high
        for t in np.quantile(y, [0.3, 0.8], method="lower"):
            assert (y > t).mean() == pytest.approx(above(t)[0], abs=2.2 / count**0.5)


def _gamma(a, low, high):
    return mp.gammainc(a, low, high, regularized=True)


def _beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


# A family, its link's value, y, which tail, and that tail to any precision.
FAR = [
    ("gaussian", 0, 800, True, lambda: mp.ncdf(-800 / mp.mpf(0.8))),
    ("lognormal", 0, 1e-80, False, lambda: mp.ncdf(mp.log(1e-80) / 0.8)),
    ("weibull", 0, 50, True, lambda: mp.exp(-(50**3))),
    ("weibull", 300, 1, False, lambda: -mp.expm1(-mp.exp(-900))),
    ("studentt", 0, 8e90, True, lambda: _beta(2.5, 0.5, 5 / (5 + mp.mpf(1e91) ** 2)) / 2),
    ("gamma", 0, 900, True, lambda: _gamma(3, 2700, mp.inf)),
    ("gamma", 300, 1, False, lambda: _gamma(3, 0, 3 * mp.exp(-300))),
    ("poisson", 0, 500, True, lambda: _gamma(501, 0, 1)),
    ("poisson", 8, 2, False, lambda: _gamma(3, mp.exp(8), mp.inf)),
    ("negativebinomial", 0, 2000, True, lambda: _beta(2001, 3, mp.mpf(1) / 4)),
    ("beta", 0, 1e-120, False, lambda: _beta(4, 4, mp.mpf(1e-120))),
    ("binomial", 0, 3, False, lambda: _beta(1997, 4, mp.mpf(1) / 2)),
    ("zeroinflated_poisson", 0, 500, True, lambda: 0.75 * _gamma(501, 0, 1)),
    ("hurdle_gamma", 0, 900, True, lambda: 0.75 * _gamma(3, 2700, mp.inf)),
]


@pytest.mark.parametrize(("name", "eta", "y", "upper", "exact"), FAR)
def test_a_tail_too_small_for_a_float_keeps_its_digits(name, eta, y, upper, exact):
    values = simulated.TRUTH | {ETA: np.array([float(eta)]), "trials": 2000.0}
    with mp.workdps(50):
        expected = float(mp.log(exact()))
    assert expected < -745
    found = families.get(name).log_beyond(np.array([float(y)]), values, upper)
    assert found == pytest.approx(expected, rel=1e-11)


@some([("weibull", "censored")], [("gaussian", "both"), ("poisson", "truncated")])
@pytest.mark.filterwarnings("ignore::bayesreg.ApproximationWarning")  # Of Laplace, at few draws.
def test_the_whole_product_works(name, way, tmp_path):
    data, options = observed(name, way, n=900)
    train, test = data[:600], data[600:]
    model = br.glm(FORMULA, train, **options)
    fit = model.fit()
    summary = fit.summary().loc[["Intercept", "x", "z"]]
    assert (abs(summary["mean"] - [-0.3, 0.3, -0.4]) < 4 * summary["sd"]).all()
    evidence = fit.log_evidence()
    for method in ("laplace", "vi"):
        own = model.fit(method).log_evidence()
        assert abs(own.value - evidence.value) < 4 * np.hypot(own.mcse, evidence.mcse)
    # The bounds and the visits are values of this very table, so its extremes are no test.
    assert (
        fit.ppc(data=test).p_value.drop(["min", "max"], errors="ignore").between(1e-3, 0.999).all()
    )
    assert fit.checks().ok.all()
    loo, folds = fit.loo(), fit.kfold(5)
    assert folds.elpd == pytest.approx(loo.elpd, abs=2 * len(model.parameters))
    fit.save(tmp_path / "fit.nc")
    loaded = br.load(tmp_path / "fit.nc")
    assert loaded.test_log_likelihood(test).total == fit.test_log_likelihood(test).total
    # New rows need their bounds, but no response and no word of its censoring.
    new = test[["x", "z", "o", "t", "low", "high"]][:5]
    assert loaded.predict(new, kind="median").equals(fit.predict(test[:5], kind="median"))


@some([("weibull", "censored")], [("gaussian", "both"), ("poisson", "truncated")])
@pytest.mark.filterwarnings("ignore::bayesreg.ApproximationWarning")
def test_dask_gives_the_fit_of_the_rows_in_memory(name, way):
    data, options = observed(name, way, n=2000)
    data = data.sort_values("y", ignore_index=True)
    lazy = cut(data, (0, 700, 701, 1500))
    streamed, held = (br.glm(FORMULA, d, **options).fit("laplace", draws=100) for d in (lazy, data))
    assert ((streamed.draws() - held.draws()) / held.draws().std()).abs().max().max() < 0.03
    found, expected = (streamed.survival(d, times=[0.5, 2]) for d in (lazy, data))
    assert_allclose(found.compute(), expected)


def test_a_tobit_posterior_and_evidence_equal_quadrature():
    y = np.maximum(np.random.default_rng(0).normal(-0.3, 1, 25), 0)
    data = pd.DataFrame({"y": y, "c": np.where(y == 0, "left", "none")})
    priors = {
        "Intercept": br.Prior("Normal", mu=0, sigma=1),
        "sigma": br.Prior("Exponential", lam=1),
    }
    fit = br.linear("y ~ 1", data, censored="c", priors=priors).fit()

    def density(mu, sigma):
        seen = sum(-0.5 * ((v - mu) / sigma) ** 2 - np.log(sigma) for v in y[y > 0])
        hidden = (y == 0).sum() * special.log_ndtr(-mu / sigma)
        return seen + hidden - mu**2 / 2 - sigma - ((y > 0).sum() + 1) * np.log(2 * np.pi) / 2

    axes = np.linspace(-6, 3, 600), np.linspace(0.02, 9, 600)
    evidence, means, sds = simulated.grid_posterior(density, *axes)
    simulated.assert_moments(fit, means, sds)
    found = fit.log_evidence()
    assert abs(found.value - evidence) < 4 * found.mcse
    with pytest.raises(br.BayesRegError, match="censored"):
        fit.model.fit("exact")


TIMES = simulated.table("weibull", n=60).assign(c=np.arange(60) % 3 == 0)


@pytest.mark.parametrize(
    "spelled",
    [
        TIMES.c.astype("boolean"),
        TIMES.c.astype(object),
        TIMES.c.map({True: "TRUE", False: "FALSE"}),
        TIMES.c.map({True: " Right", False: "none"}).astype("category"),
    ],
)
def test_any_spelling_of_censoring_means_the_same(spelled):
    expected = br.glm("y ~ x", TIMES, family="weibull", censored="c")._spec.rows.known
    for data, censored in ((TIMES.assign(c=spelled), "c"), (TIMES, spelled)):
        found = br.glm("y ~ x", data, family="weibull", censored=censored)._spec.rows.known
        np.testing.assert_equal(dict(found), dict(expected))


def test_a_dot_leaves_out_the_columns_that_describe_the_response():
    data = TIMES[["y", "x", "c"]].assign(entry=0.0)
    model = br.glm("y ~ .", data, family="weibull", censored="c", truncated=("entry", None))
    assert list(model.parameters) == ["Intercept", "x", "alpha"]
    assert "20 rows, as marked by c" in str(model)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"c": TIMES.c.astype(int)}, {}, "got numbers in 'c'.*If 1 marks an event"),
        ({"c": 2.0 - TIMES.c}, {}, "got numbers in 'c'"),
        ({"c": "dead"}, {}, "got 'dead' in 'c'. Expected booleans"),
        ({"c": True}, {}, "Every row of 'y' is right-censored.*negation"),
        ({"c": "left"}, {}, "Every row of 'y' is left-censored"),
        ({"c": "interval"}, {}, "Name the column of the other end with upper="),
        ({"c": "interval", "up": TIMES.y / 2}, {"upper": "up"}, "ends are reversed"),
        ({"c": "interval", "up": np.nan}, {"upper": "up"}, "'up'"),
        ({"y": TIMES.y.where(TIMES.index != 4, 0)}, {}, "weibull response 'y' must be above zero"),
        ({"y": -TIMES.y}, {"family": "lognormal"}, "must be above zero"),
        ({}, {"truncated": (1, None)}, "must be within its truncation.*use censored="),
        ({}, {"truncated": (3, 1)}, "leaves no range"),
        ({}, {"truncated": 0}, r"must be \(low, high\)"),
        ({}, {"censored": None, "upper": "t"}, "upper= goes with censored="),
        ({}, {"censored": "cc"}, "'cc'"),
        ({"y": TIMES.t % 3}, {"family": "ordinal"}, "not available for the ordinal family"),
        ({"y": TIMES.t}, {"family": "hurdle_poisson", "truncated": (1, None)}, "removes the zeros"),
    ],
)
def test_bad_input_names_its_cause(changes, options, message):
    options = {"family": "weibull", "censored": "c"} | options
    with pytest.raises(br.BayesRegError, match=message):
        br.glm("y ~ x", TIMES.assign(**changes), **options)


def test_a_heap_at_a_bound_is_censoring_and_not_truncation():
    with pytest.warns(br.DataWarning, match="exactly at the bound 1.*use censored="):
        br.linear("y ~ x", TIMES.assign(y=TIMES.y.clip(1)), truncated=(1, None))
