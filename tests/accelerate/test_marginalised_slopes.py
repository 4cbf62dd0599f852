"""The large part of a wide horseshoe's slopes, integrated out for NUTS and drawn afterwards."""

import numpy as np
import pandas as pd
import pytest
import simulated
from scipy import linalg, special, stats

import bayesreg as br
from bayesreg.accelerate import marginalised_slopes, pilot, slope_likelihoods
from bayesreg.base import limits
from bayesreg.errors import DataWarning
from bayesreg.inference import nutpie_sampler
from bayesreg.inference.modes import starts

ROWS, SLOPES = 24, 30
NAMES = [f"x{k}" for k in range(SLOPES)]
WIDE = "y ~ " + " + ".join(NAMES)
HORSESHOE = {"*": br.Horseshoe(expected_nonzero=2)}
NOISE = {"sigma": br.Prior("LogNormal", mu=0, sigma=0.2)}
CASES = {
    "plain": (WIDE, {}, {}),
    # Repeated rows can be fitted exactly, so the prior must keep sigma off zero.
    "weights and an offset": (WIDE + " + offset(t)", NOISE, {"weights": "w"}),
    "known sigma": (WIDE, {}, {"sigma": "s"}),
    "no intercept": (WIDE + " - 1", {}, {}),
    "other priors": (
        WIDE + " + t",
        {
            "Intercept": br.Prior("StudentT", nu=4, mu=0, sigma=5),
            "x3": br.Prior("HalfNormal", sigma=1),
            "t": br.Prior("Normal", mu=0, sigma=2),
            "sigma": br.Prior("Uniform", lower=0.5, upper=3),
        },
        {},
    ),
}


@pytest.fixture(autouse=True)
def few_slopes_suffice(monkeypatch):
    monkeypatch.setattr(marginalised_slopes, "FEWEST_SLOPES", SLOPES - 1)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, (ROWS, SLOPES)) * rng.uniform(0.5, 2, SLOPES)
    y = 3 * x[:, 0] - 2 * x[:, 1] + rng.normal(size=ROWS)
    known = {"w": rng.integers(1, 3, ROWS), "s": rng.uniform(1, 2, ROWS), "g": np.arange(ROWS) % 4}
    return pd.DataFrame(x, columns=NAMES).assign(y=y, t=rng.normal(size=ROWS), **known)


def model_of(table, formula=WIDE, priors=None, options=None):
    with pytest.warns(DataWarning, match="more columns"):
        return br.linear(formula, table, priors=HORSESHOE | (priors or {}), **options or {})


@pytest.fixture(params=CASES)
def form(request, table):
    model = model_of(table, *CASES[request.param])
    assert "marginalised slopes" in model.plan().accelerators
    return marginalised_slopes.Integrated(model._spec)


def point_of(form, shift):
    """Coordinates near the typical ones, with the local scales moved by ``shift``."""
    u = form.rough.centre + np.random.default_rng(1).normal(0, 0.2, form.density.size)
    return u + shift * np.isin(form._order, form.slopes.needs[2 : 2 + form.slopes.size])


def second_parts(form, point):
    """The model's theta without them, and the move in theta for one sd of each that is there."""
    size = len(form.spec.layout.labels)
    moves = np.zeros((form.slopes.size, size))
    moves[np.arange(form.slopes.size), form.slopes.indices] = 1
    moves[:, 0] -= form.means
    return point[:size], (moves * point[size:, None])[point[size:] > 0]


def gaussian(form, theta, moves):
    """Each row repeated by its weight: the residuals, the moves' columns, and the noise's sds."""
    rows = form.spec.training
    rows = rows.take(np.repeat(np.arange(len(rows)), rows.counts.astype(int)))
    width = rows.x.shape[1]
    residual = rows.less_offset(rows.y) - rows.x @ theta[:width]
    sds = rows.known.get("sigma", np.full(len(rows), theta[width]))
    return residual, rows.x @ moves[:, :width].T, sds


# No slope has a second part, fewer have than there are rows, and more have.
SHIFTS = {-12: (0, 0), -1: (1, ROWS - 1), 3: (ROWS, SLOPES)}


@pytest.mark.parametrize("shift", SHIFTS)
def test_the_density_is_the_models_with_the_second_parts_integrated_out(form, shift):
    spec, density, slopes = form.spec, form.density, form.slopes
    u = point_of(form, shift)
    found = density(u)
    theta, moves = second_parts(form, point := found.theta[0])
    assert SHIFTS[shift][0] <= len(moves) <= SHIFTS[shift][1]
    residual, z, sds = gaussian(form, theta, moves)
    root = stats.Covariance.from_cholesky(np.linalg.cholesky(np.diag(sds**2) + z @ z.T))
    likelihood = stats.multivariate_normal.logpdf(residual, cov=root)

    # The two parts' variances add up to the prior's, and no other prior feels the second.
    standard = u[np.isin(form._order, slopes.indices)]
    variances = (theta[slopes.indices] / standard) ** 2 + point[len(theta) :] ** 2
    np.testing.assert_allclose(variances, slopes.sds(theta) ** 2, rtol=1e-10)
    others = np.delete(np.arange(len(theta)), slopes.indices)
    priors = spec.log_prior(np.array([theta, theta + moves.sum(axis=0)]))[:, others]
    np.testing.assert_allclose(*priors, atol=1e-8)

    steps = 1e-5 * np.eye(len(u))
    up, down = density(u + steps), density(u - steps)
    own = ~np.isin(form._order, slopes.indices)
    jacobian = ((up.theta - down.theta) / 2e-5)[np.ix_(own, others)]
    expected = likelihood + priors[0].sum() + stats.norm.logpdf(standard).sum()
    assert found.logp[0] == pytest.approx(expected + np.linalg.slogdet(jacobian)[1], abs=1e-5)
    slope = (up.logp - down.logp) / 2e-5
    np.testing.assert_allclose(found.gradient[0], slope, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(density.unconstrain(theta)[0, own], u[own], atol=1e-8)


@pytest.mark.parametrize("shift", [-1, 3])
def test_the_second_parts_are_drawn_from_their_conditional_distribution(form, shift):
    theta, moves = second_parts(form, point := form.density.theta(point_of(form, shift))[0])
    residual, z, sds = gaussian(form, theta, moves)
    precision = np.eye(len(moves)) + (z.T / sds**2) @ z
    mean = np.linalg.solve(precision, z.T @ (residual / sds**2))
    count, size = 3000, len(mean)
    change = form.complete(np.tile(point, (1, count, 1)), seed=0)[0] - theta
    drawn = np.linalg.lstsq(moves.T, change.T)[0].T
    np.testing.assert_allclose(drawn @ moves, change, atol=1e-8)
    white = (drawn - mean) @ linalg.cholesky(precision, lower=True)
    assert np.abs(white.mean(axis=0)).max() < 5 / np.sqrt(count)
    errors = (white.T @ white / count - np.eye(size)) / np.sqrt((1 + np.eye(size)) / count)
    assert np.abs(errors).max() < 5.5


def test_the_posterior_is_that_of_sampling_the_slopes(table):
    # This prior keeps the full form out of the funnel, in which it would diverge.
    model = model_of(table, priors=NOISE)
    quick, full = model.fit(), model.fit(seed=1, compress=False, draws=2000)
    assert quick.diagnostics().values["integrated_slopes"] == SLOPES
    assert (quick.diagnostics().form, full.diagnostics().form) == ("integrated", "full")
    assert len(quick.draws()) == 4000
    simulated.assert_same_posterior(quick, full)
    pd.testing.assert_frame_equal(quick.draws(), model.fit(cores=1).draws())


@pytest.mark.parametrize(
    ("formula", "priors", "reason"),
    [
        (WIDE + " + (1 | g)", {}, "only learned prior"),
        (WIDE, {"*": br.R2D2()}, "only learned prior"),
        (WIDE + "; sigma ~ t", {}, "only learned prior"),
        (WIDE, dict.fromkeys(NAMES[:2], br.Prior("Normal", mu=0, sigma=1)), "fewer than"),
    ],
)
def test_other_models_are_declined(table, formula, priors, reason):
    assert reason in model_of(table, formula, priors).plan().declined["marginalised slopes"]


def test_a_signal_that_dwarfs_the_noise_is_sampled(table):
    model = model_of(table.assign(s=1e-6), options={"sigma": "s"})
    assert not marginalised_slopes.Integrated(model._spec).keeps_its_digits


@pytest.mark.parametrize(("mu", "count"), [(3, 0), (-3, 1)])
def test_a_prior_that_conflicts_with_the_data_gets_a_start(table, mu, count):
    spec = model_of(table, priors={"x0": br.Prior("StudentT", nu=3, mu=mu, sigma=0.3)})._spec
    form = marginalised_slopes.Integrated(spec)
    others = form.rival_starts(starts.prior_centre(spec, form.typical))
    assert [form.density.theta(u)[0, 1] for u in others] == pytest.approx([mu] * count, abs=0.3)


def test_two_columns_that_act_only_by_their_difference_are_found(table):
    noise = np.random.default_rng(2).normal(0, 0.02, ROWS)
    data = table.assign(x6=table.x5 + 0.03 * table.t, y=table.t + noise)
    slopes = model_of(data).fit().draws()[["x5", "x6"]]
    np.testing.assert_allclose(slopes.mean(), [-1 / 0.03, 1 / 0.03], rtol=0.02)


def test_a_sum_does_not_stand_in_for_its_terms(table):
    total = table.x5 + table.x6
    data = table.assign(x7=total + 0.2 * table.s, y=total + 0.002 * table.t)
    typical = marginalised_slopes.Integrated(model_of(data)._spec).typical
    np.testing.assert_allclose(typical[6:9], [1, 1, 0], atol=0.02)


@pytest.mark.parametrize("case", ["plain", "known sigma"])
def test_a_near_copy_of_a_strong_column_gets_a_start(table, case):
    data = table.assign(x6=table.x5 + 1e-4 * table.x6, y=1000 * table.x5 + table.t)
    spec = model_of(data, *CASES[case])._spec
    form = marginalised_slopes.Integrated(spec)
    (rival,) = form.rival_starts(starts.prior_centre(spec, form.typical))
    slopes = form.complete(form.density.theta(rival)[None], seed=0)[0, 0, 6:8]
    np.testing.assert_allclose(np.sort(slopes), [0, 1000], atol=2)
    assert np.abs(slopes - form.typical[6:8]).min() > 100


def test_the_transitions_that_are_dropped_count_against_the_memory(table, monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 1.5e7)
    with pytest.raises(br.BayesRegError, match="21,600 transitions of 64 parameters"):
        model_of(table).fit()


def test_splitting_undoes_the_draw_of_the_second_parts(form):
    point = form.density.theta(u := point_of(form, -1))[0]
    theta = form.complete(np.tile(point, (1, 50, 1)), seed=0)[0]
    back = form.split(theta, seed=0)
    own = ~np.isin(form._order, form.slopes.indices)
    if form.means.any() or not form.spec.recipe.design.intercept:
        np.testing.assert_allclose(back[:, own] - u[own], 0, atol=1e-8)
    # What is left of each slope is a move of its second part alone.
    first, moves = second_parts(form, form.density.theta(back)[0])
    change = theta[0] - first
    np.testing.assert_allclose(np.linalg.lstsq(moves.T, change)[0] @ moves, change, atol=1e-8)


def test_the_evidence_is_the_mean_likelihood_under_the_prior(table):
    data = table.assign(y=0.5 * table.x0 + table.t)
    model = model_of(data, WIDE + " - 1", options={"sigma": "s"})
    (slopes,) = (block for block in model._spec.blocks if block.hierarchical)
    prior = {block.name: block.arguments for block in model._spec.blocks if block.size == 1}
    rng, count = np.random.default_rng(0), 20_000
    tau = prior["tau(*)"]["beta"] * rng.standard_cauchy((count, 1))
    slab = prior["slab_variance(*)"]["beta"] / rng.gamma(2, size=(count, 1))
    variances = 1 / ((slopes.noise * tau * rng.standard_cauchy((count, SLOPES))) ** -2 + 1 / slab)
    x, y = data[NAMES].to_numpy() / slopes.spreads, data.y.to_numpy()
    covariances = (x * variances[:, None]) @ x.T + np.diag(data.s**2)
    logs = (
        -(np.linalg.slogdet(2 * np.pi * covariances)[1] + np.linalg.solve(covariances, y) @ y) / 2
    )
    expected = special.logsumexp(logs) - np.log(count)
    error = np.exp(logs - expected).std() / np.sqrt(count)
    found = model.fit().log_evidence()
    assert found.value == pytest.approx(expected, abs=4 * np.hypot(error, found.mcse))


def test_no_divergence_is_thinned_away():
    diverging = np.array([[[True, False], [False, False]]])
    assert nutpie_sampler._thinned("diverging", diverging).tolist() == [[True, False]]


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_the_pilot_from_few_rows_is_that_from_the_columns(table, family, monkeypatch):
    data = table if family == "gaussian" else table.assign(y=1 * (table.t > 0))
    with pytest.warns(DataWarning):
        spec = br.glm(WIDE, data, family=family, priors=HORSESHOE)._spec
    theta = starts.first_guess(spec).theta
    sds = np.append(np.inf, np.geomspace(0.01, 3, SLOPES))
    seen, by_rows = [], slope_likelihoods.by_rows
    monkeypatch.setattr(slope_likelihoods, "by_rows", lambda *a: seen.append(a[0]) or by_rows(*a))
    precision, pull = pilot._for_coefficients(spec, theta, sds, "mu")
    x, y = seen[0][:, :-1], seen[0][:, -1]
    covariance = np.linalg.inv(x.T @ x + np.diag(sds**-2.0))
    variance = np.diag(covariance)
    np.testing.assert_allclose(precision[1:], (1 / variance - sds**-2.0)[1:], rtol=1e-6)
    np.testing.assert_allclose(pull[1:], (covariance @ (y @ x) / variance)[1:], rtol=1e-6)
