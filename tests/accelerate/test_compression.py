"""NUTS on a cubic expansion of the likelihood, against NUTS on the rows."""

import dask
import numpy as np
import pandas as pd
import pytest
import simulated
from dask_tables import count_passes, cut

import bayesreg as br
from bayesreg.accelerate import compression
from bayesreg.accelerate.density import TunedDensity
from bayesreg.inference.modes import geometry

FORMULA = "y ~ x + z + offset(o)"
WEAK_DATA = pytest.mark.filterwarnings(
    "ignore::bayesreg.errors.PriorWarning", "ignore:The MLE does not exist"
)


def binary(n=4000, intercept=0.0, draw=lambda rng, n: rng.normal(size=n)):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"]).assign(x=draw(rng, n))
    eta = intercept + 0.5 * table.a + 0.3 * table.x
    return table.assign(y=(eta + rng.logistic(size=n) > 0).astype(int))


def rare_level():
    table = binary()
    return table.assign(rare=np.isin(table.index, table.index[table.y == 0][:8]).astype(int))


HARD = {
    "ordinary": (binary(), None),
    "a rare level with no event": (rare_level(), None),
    "a dozen events": (binary(intercept=-6.0), None),
    "a heavy-tailed predictor": (binary(draw=lambda rng, n: rng.standard_t(1.5, n)), None),
    "separation": (binary().assign(y=lambda t: (t.a > 0).astype(int)), None),
    "a tight prior": (binary(), {"*": br.Prior("Normal", sigma=0.01)}),
    "a kinked prior": (binary(), {"*": br.Prior("Laplace", mu=0, b=0.01)}),
    "a horseshoe": (binary(), {"*": br.Horseshoe(expected_nonzero=1)}),
}


def first_form(spec):
    around = geometry.find(spec, TunedDensity.of(spec))
    return around, next(compression.forms(spec, around.density, around.whitening))


@WEAK_DATA
@pytest.mark.parametrize("case", HARD)
def test_hard_cases_give_the_posterior_of_the_rows(case):
    table, priors = HARD[case]
    model = br.logistic("y ~ .", table, priors=priors)
    # A rare level's skewed coefficient mixes slowly in either form.
    quick, full = model.fit(draws=2000), model.fit(draws=2000, seed=1, compress=False)
    values = quick.diagnostics().values
    assert full.diagnostics().form == "full"
    assert values.get("compression_error", 0) < 0.5
    if case in ("ordinary", "a rare level with no event", "a heavy-tailed predictor"):
        assert 0 < values["exact_rows"] <= len(table) / 4
    simulated.assert_same_posterior(quick, full)


@pytest.mark.parametrize(
    ("family", "link", "more"),
    [
        *(
            simulated.tiered(*variant, "", quick=variant in simulated.TYPICAL)
            for variant in simulated.VARIANTS
            if variant[0] != "gaussian"
        ),
        ("gaussian", None, "; sigma ~ z"),
    ],
)
def test_every_family_has_an_expansion_whose_error_is_of_fourth_order(family, link, more):
    table = simulated.table(family, link, n=4000)
    spec = br.glm(FORMULA + more, table, weights="w", **simulated.options(family, link))._spec
    around, form = first_form(spec)
    z = np.random.default_rng(0).standard_normal((20, around.density.size))
    cubic, true = (
        [each(around.whitening(scale * z)) for scale in (0, 1, 2)]
        for each in (form.density, around.density)
    )
    none, near, far = (np.abs(a.logp - b.logp).sum() for a, b in zip(cubic, true, strict=True))
    assert none < 1e-6
    assert far / near == pytest.approx(16, rel=0.2)


@pytest.mark.parametrize("scale", [1, 30, 1000])
def test_the_far_tails_fall_and_their_gradient_is_right(scale):
    around, form = first_form(br.logistic("y ~ .", binary(intercept=-3.0))._spec)
    density, z = form.density, np.random.default_rng(0).standard_normal((200, 5))
    at = density(around.whitening(scale * z))
    fall = density(around.whitening.centre).logp - at.logp
    assert (fall > 0.05 * scale**2 * (z**2).sum(axis=1)).all()
    if scale > 100:
        return  # The guard turns too sharply out here for a difference in float32.
    ends = [density(around.whitening(scale * (z + s * z[::-1]))).logp for s in (1e-3, -1e-3)]
    slope = (around.whitening.pull(at.gradient) * z[::-1]).sum(axis=1)
    np.testing.assert_allclose(np.subtract(*ends) / (2e-3 * scale), slope, atol=1e-3 * scale)


def test_the_stated_error_bounds_what_importance_weights_would_change():
    model = br.logistic("y ~ .", binary(intercept=-3.0))
    fit, (around, _) = model.fit(), first_form(model._spec)
    values, draws = fit.diagnostics().values, fit.draws().to_numpy()
    forms = compression.forms(model._spec, around.density, around.whitening)
    form = next(form for form in forms if form.exact_rows == values["exact_rows"])
    w = np.array([around.density.kernel(t)[0] - form.density.kernel(t)[0] for t in draws])
    shift = np.average(draws, axis=0, weights=np.exp(w)) - draws.mean(axis=0)
    assert 0 < np.abs(shift / fit.summary()["mcse_mean"]).max() < values["compression_error"]


@WEAK_DATA
def test_a_form_that_fails_its_check_is_not_used():
    # With a dozen events the posterior is too skewed, whichever quarter of the rows is kept.
    model = br.logistic("y ~ .", HARD["a dozen events"][0])
    assert "cubic form" in model.plan().accelerators
    pd.testing.assert_frame_equal(model.fit().draws(), model.fit(compress=False).draws())


def test_the_evidence_is_that_of_the_true_likelihood():
    model = br.logistic("y ~ .", binary(intercept=-3.0))
    found, expected = model.fit().log_evidence(), model.fit("laplace").log_evidence()
    assert abs(found.value - expected.value) < 4 * np.hypot(found.mcse, expected.mcse)


def test_compress_is_true_or_false():
    with pytest.raises(br.BayesRegError, match="compress must be True or False; got 'no'"):
        br.logistic("y ~ .", binary(50)).fit(compress="no")


@pytest.mark.parametrize("family", ["bernoulli", "negativebinomial"])
def test_nuts_on_dask_takes_a_few_passes(family, tmp_path):
    table = simulated.table(family, n=12_000).sort_values("y", ignore_index=True)
    with dask.config.set(scheduler="synchronous"):
        lazy, passes = count_passes(cut(table, (0, 5000, 5001, 9000)))
        fit = br.glm(FORMULA, lazy, family=family, weights="w").fit()
        assert passes() <= 8
        found = fit.log_evidence()
        fit.save(tmp_path / "fit.nc")
    held = br.glm(FORMULA, table, family=family, weights="w").fit(seed=1, compress=False)
    simulated.assert_same_posterior(fit, held)
    expected = held.log_evidence()
    assert abs(found.value - expected.value) < 4 * np.hypot(found.mcse, expected.mcse)
    assert br.load(tmp_path / "fit.nc").diagnostics().values == fit.diagnostics().values


@pytest.mark.parametrize("options", [{"compress": False}, {"sampler": "pymc"}])
def test_on_dask_nuts_refuses_to_read_the_rows_at_every_step(options):
    with pytest.raises(br.BayesRegError, match="thousands of passes"):
        br.logistic("y ~ .", cut(binary(), (0, 1000))).fit(**options)
