"""With accelerate/ unimportable, the plain PyMC model gives the accelerated path's answers."""

import sys
import warnings
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import simulated
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br
from bayesreg.model import families
from bayesreg.model.priors import coefficients
from bayesreg.model.priors.block import FreeDraws, PriorBlock

P = br.Prior
CENSORED = {"censored": "c", "upper": "up"}
CONJUGATE = br.NormalInverseGamma(mean=0, cov=np.eye(3), shape=3, rate=2)
STRUCTURES = {
    "weights and an offset": ("y ~ x * z + offset(o)", "poisson", {"weights": "w"}),
    "conjugate": ("y ~ x + z", "gaussian", {"priors": CONJUGATE}),
    "joint": (
        "y ~ x + z",
        "gaussian",
        {"priors": {("z", "x"): P("MvNormal", mu=0, cov=[[2, 1], [1, 2]])}},
    ),
    "bounded": ("y ~ x + z", "gaussian", {"priors": {"x": P("HalfNormal", sigma=1)}}),
    "kinked": ("y ~ x + z", "gaussian", {"priors": {"*": P("Laplace", mu=0, b=1)}}),
    "a formula for sigma": ("y ~ x; sigma ~ z", "gaussian", {}),
    "censored": ("y ~ x", "weibull", CENSORED),
    "truncated": ("y ~ x", "gaussian", {"truncated": (-5, None)}),
    "survey": ("y ~ x + z", "bernoulli", {"survey_weights": "w", "clusters": "id"}),
}
HIERARCHIES = {
    "groups": ("y ~ x + (1 | id)", "poisson", {}),
    "correlated groups": ("y ~ x + (1 + x | id)", "gaussian", {}),
    "smooth": ("y ~ s(x, k=5) + z", "gaussian", {}),
    "monotone": ("y ~ x + mo(t)", "gaussian", {}),
    "horseshoe": ("y ~ x + z + o", "gaussian", {"priors": {"*": br.Horseshoe(expected_nonzero=2)}}),
    "R2D2": ("y ~ x + z + o", "bernoulli", {"priors": {"*": br.R2D2()}}),
    "ordinal groups": ("y ~ x + (1 | id)", "ordinal", {}),
}


@contextmanager
def without_accelerators():
    with pytest.MonkeyPatch.context() as patch:
        loaded = [name for name in sys.modules if name.startswith("bayesreg.accelerate")]
        for name in {"bayesreg.accelerate", *loaded}:
            patch.setitem(sys.modules, name, None)
        yield


def model_of(formula, family, options):
    data = simulated.table(family, n=240).assign(id=np.arange(240) % 24)
    data = simulated.censor(data, discrete=False) if "censored" in options else data
    return br.glm(formula, data, **simulated.options(family) | options), data


def use_in_every_way(fit, data, folder):
    """Predict, score, check, report, save and reload."""
    assert np.isfinite(fit.predict(data).to_numpy(float)).all()
    assert np.isfinite(fit.test_log_likelihood(data).total)
    assert np.isfinite(fit.effects("x")["mean"]).all()
    assert len(fit.checks())
    assert len(fit.ppc())
    assert "Verdict" in fit.report(folder / "report.html").read_text(encoding="utf-8")
    fit.save(folder / "fit.nc")
    loaded = br.load(folder / "fit.nc")
    assert loaded.options["accelerate"] is False
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict(data))
    return loaded


def assert_same_evidence(ours, other):
    theirs = other.log_evidence()
    assert abs(ours.value - theirs.value) < 5 * np.hypot(ours.mcse, theirs.mcse) + 1e-6


def test_a_fit_that_needs_an_accelerator_fails_without_them():
    with without_accelerators(), pytest.raises(ImportError):
        br.linear("y ~ x", simulated.table()).fit()


def cases(table, quick):
    return [
        pytest.param(*case, id=name, marks=[] if name in quick else pytest.mark.slow)
        for name, case in table.items()
    ]


EVERY_FAMILY = {name: ("y ~ x + z", name, {}) for name in families.REGISTRY}
# Whether a fit passes its checks is tested elsewhere; here both paths must give the same answer.
ANY_VERDICT = pytest.mark.filterwarnings("ignore::bayesreg.errors.BayesRegWarning")


@ANY_VERDICT
@pytest.mark.parametrize(
    ("formula", "family", "options"), cases(EVERY_FAMILY | STRUCTURES, {"conjugate"})
)
def test_every_method_agrees_without_a_hierarchy(formula, family, options, tmp_path):
    model, data = model_of(formula, family, options)
    with without_accelerators():
        fits = {method: model.fit(method, accelerate=False) for method in ("nuts", "laplace", "vi")}
        loaded = use_in_every_way(fits["nuts"], data, tmp_path)
        points = loaded.point_estimates()[["mle", "map"]]
        evidence = None if model.design_based else loaded.log_evidence()
    for method, fit in fits.items():
        quick = model.fit(method, seed=1)
        # Where VI fails its check its optimum varies by seed, which no Monte Carlo error counts.
        if method != "vi" or fit.diagnostics().ok or quick.diagnostics().ok:
            simulated.assert_same_posterior(fit, quick)
        assert fit.diagnostics().ok == quick.diagnostics().ok or method != "nuts"
    assert_allclose(points, quick.point_estimates()[["mle", "map"]], rtol=1e-5, atol=1e-6)
    if evidence:
        assert_same_evidence(evidence, model.fit())


@ANY_VERDICT
@pytest.mark.parametrize(("formula", "family", "options"), cases(HIERARCHIES, {"groups"}))
def test_hierarchies_agree(formula, family, options, tmp_path):
    model, data = model_of(formula, family, options)
    with without_accelerators():
        fit = model.fit(accelerate=False)
        evidence = use_in_every_way(fit, data, tmp_path).log_evidence()
        approximate = model.fit("vi", accelerate=False)
    quick = model.fit(seed=1)
    simulated.assert_same_posterior(fit, quick)
    assert not fit._posterior.diagnostics.of_kind("modes")
    assert_same_evidence(evidence, quick)
    assert approximate._posterior.bound.value < evidence.value + 5 * evidence.mcse


def test_many_rows_get_no_short_cut_after_the_fit():
    data = simulated.table(n=12_000)
    model = br.linear("y ~ x + z", data)
    with without_accelerators():
        fit = model.fit("exact", accelerate=False, draws=250)
        loo, effect = fit.loo(), fit.effects("x")
    quick = model.fit("exact", draws=250)
    assert quick._posterior.shortcuts
    assert loo.elpd == pytest.approx(quick.loo().elpd, abs=0.1)
    assert_allclose(effect["mean"], quick.effects("x")["mean"], rtol=1e-4)


def test_the_plan_says_what_is_used_and_why_not_the_rest():
    data = simulated.table("bernoulli", n=12_000).assign(id=np.arange(12_000) % 60)
    model = br.logistic("y ~ x + z", data)
    assert model.plan().accelerators == [
        "tuned coordinates",
        "compiled likelihood",
        "cubic form",
        "short cuts after the fit",
        "interpolated effects",
    ]
    assert model.plan(compress=False).declined["cubic form"] == "compress=False"
    assert "cubic form" not in model.plan("laplace").accelerators
    assert "marginalised groups" in br.linear("z ~ x + (1 | id)", data).plan().accelerators
    with without_accelerators():
        text = str(model.plan(accelerate=False))
    assert "to_pymc()" in text
    assert text.count("no: accelerate=False") == len(model.plan().declined)


@pytest.mark.parametrize("value", ["no", 0, None])
def test_accelerate_must_be_a_bool(value):
    with pytest.raises(br.BayesRegError, match="accelerate must be True or False"):
        br.linear("y ~ x", simulated.table()).fit(accelerate=value)


def test_a_dask_table_is_refused():
    table = pytest.importorskip("dask.dataframe").from_pandas(simulated.table(), npartitions=2)
    with warnings.catch_warnings(action="ignore"), pytest.raises(br.BayesRegError, match="Dask"):
        br.linear("y ~ x", table).fit(accelerate=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class PlainLogistic(PriorBlock):
    """Independent standard logistic priors, with only their PyMC and NumPy forms."""

    def describe(self):
        return [(label, "Logistic(mu=0, s=1)") for label in self.labels]

    def plain(self, needed):
        import pymc as pm

        return pm.Logistic(self.name, mu=0, s=1, shape=self.size)

    def plain_draws(self, theta):
        return [FreeDraws(self.name, theta[:, self.indices])]

    def log_prior(self, theta):
        return stats.logistic.logpdf(theta[:, self.indices])


def test_a_prior_with_only_its_plain_forms_is_fitted_by_default(monkeypatch):
    data, priors = simulated.table(n=30), {"*": P("Logistic", mu=0, s=1)}
    expected = br.linear("y ~ x + z", data, priors=priors).fit()
    monkeypatch.setattr(
        coefficients,
        "UnivariatePrior",
        lambda name, indices, labels, **_: PlainLogistic(name=name, indices=indices, labels=labels),
    )
    model = br.linear("y ~ x + z", data, priors=priors)
    assert "only its PyMC and NumPy forms" in model.plan().declined["tuned coordinates"]
    fit = model.fit(seed=1)
    simulated.assert_same_posterior(fit, expected)
    assert_allclose(fit.point_estimates()["map"], expected.point_estimates()["map"], rtol=1e-5)
    assert_same_evidence(fit.log_evidence(), expected)
