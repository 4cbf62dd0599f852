"""Ordinal and categorical responses: their levels, priors, predictions and checks."""

import itertools

import numpy as np
import pandas as pd
import pytest
import simulated
import statsmodels.api as sm
from dask_tables import cut
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayesreg as br
from bayesreg.model import families
from bayesreg.model.families.base import ETA
from bayesreg.model.families.derivatives import exact_partials

WORDS = ["poor", "fair", "good", "best"]
both = pytest.mark.parametrize("family", ["ordinal", "categorical"])


def worded(family, n=400, link=None):
    data = simulated.table(family, link, n=n)
    return data.assign(y=np.array(WORDS)[data.y.astype(int)], k=data.y.astype(int))


@pytest.fixture(scope="module")
def fits():
    names = ("ordinal", "categorical")
    return {f: br.glm("y ~ x + z", worded(f), family=f, levels=WORDS).fit() for f in names}


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_the_ordinal_mle_equals_statsmodels(link):
    data = worded("ordinal", link=link)
    distr = stats.gumbel_l if link == "cloglog" else link
    other = OrderedModel(data.k, data[["x", "z"]], distr=distr)
    theirs = other.fit(method="newton", disp=0).params.to_numpy()
    expected = [*theirs[:2], *other.transform_threshold_params(theirs)[1:-1]]
    fit = br.glm("y ~ x + z", data, family="ordinal", link=link, levels=WORDS).fit()
    found = fit.point_estimates()["mle"]
    assert list(found.index) == ["x", "z", "cut[poor|fair]", "cut[fair|good]", "cut[good|best]"]
    assert_allclose(found, expected, atol=1e-5)


def test_the_categorical_mle_equals_statsmodels(fits):
    data = worded("categorical")
    theirs = sm.MNLogit(data.k, sm.add_constant(data[["x", "z"]])).fit(disp=0).params
    found = fits["categorical"].point_estimates()["mle"]
    names = [f"{level}~{term}" for level in WORDS[1:] for term in ("Intercept", "x", "z")]
    assert_allclose(found[names], theirs.to_numpy().T.ravel(), atol=1e-6)


@pytest.mark.parametrize(
    "mu", [0.0, pytest.param([-1.0, 0.5], marks=pytest.mark.slow)], ids=["alike", "each its own"]
)
def test_cutpoints_and_their_evidence_equal_quadrature(mu):
    counts, means = [5, 2, 8], np.broadcast_to(mu, 2)
    data = pd.DataFrame({"y": np.repeat([1, 2, 3], counts)})
    priors = {"cut": br.Prior("Normal", mu=mu, sigma=1.5)}
    fit = br.glm("y ~ 1", data, family="ordinal", priors=priors).fit()

    def density(a, b):
        p = np.array([special.expit(a), special.expit(b) - special.expit(a), special.expit(-b)])
        prior = stats.norm.logpdf(a, means[0], 1.5) + stats.norm.logpdf(b, means[1], 1.5)
        rising = stats.norm.logcdf(np.diff(means)[0] / (1.5 * 2**0.5))
        return np.tensordot(counts, np.log(p.clip(1e-300)), 1) + prior - rising

    evidence, *moments = simulated.grid_posterior(density, *[np.linspace(-5, 5, 800)] * 2)
    simulated.assert_moments(fit, *moments)
    found = fit.log_evidence()
    assert abs(found.value - evidence) < 4 * found.mcse


@both
def test_two_levels_are_logistic_regression(family):
    data = simulated.table("bernoulli", n=300)
    expected = br.logistic("y ~ x + z", data).fit().log_likelihood(using="mle").pointwise
    found = br.glm("y ~ x + z", data, family=family).fit().log_likelihood(using="mle").pointwise
    assert_allclose(found, expected, atol=1e-6)


def test_predictions_are_each_levels_probability(fits):
    new = worded("ordinal")[10:13]
    w = fits["ordinal"].draws()
    eta = w[["x", "z"]].to_numpy() @ new[["x", "z"]].to_numpy().T
    below = special.expit(w.filter(like="cut").to_numpy()[:, None] - eta[..., None])
    found = fits["ordinal"].predict(new)
    assert list(found.index) == [(row, level) for row in new.index for level in WORDS]
    assert_allclose(found["mean"], np.diff(below, prepend=0, append=1).mean(axis=0).ravel())


@both
def test_probabilities_sum_to_one_and_effects_to_zero(family, fits):
    fit, data = fits[family], worded(family)
    far = data[:4].assign(x=[-1e4, -50, 50, 1e4])
    p = fit.predict(far)["mean"].to_numpy().reshape(4, -1)
    assert_allclose(p.sum(axis=1), 1)
    assert np.isfinite(fit.test_log_likelihood(far, using="map").pointwise).all()
    assert set(np.unique(fit.predict_draws(data[:5]))) == set(WORDS)
    assert fit.effects("x")["mean"].sum() == pytest.approx(0, abs=1e-9)
    shares = fit.ppc()
    assert_allclose(shares["observed"], data.y.value_counts(normalize=True)[WORDS])
    assert shares["p_value"].between(0.3, 0.7).all()


@both
def test_metrics_equal_scikit_learn(family, fits):
    from sklearn import metrics

    fit, test = fits[family], worded(family, 700)[400:]
    p, found = fit.predict(test)["mean"].to_numpy().reshape(len(test), -1), fit.metrics(test)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(test.k, p))
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(test.k, p))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(test.k, p.argmax(axis=1)))


@both
def test_what_has_no_meaning_names_what_to_use(family, fits):
    with pytest.raises(br.BayesRegError, match=r"R2 has no meaning.*Use metrics"):
        fits[family].r2()
    with pytest.raises(br.BayesRegError, match=r"Use predict\(\)"):
        fits[family].survival(times=[1])
    with pytest.raises(br.BayesRegError, match=r"level 'superb'.*Recode"):
        fits[family].test_log_likelihood(worded(family)[:3].assign(y="superb"))


@both
def test_levels_come_from_an_ordered_column_or_from_whole_numbers(family):
    data = worded(family)
    expected = br.glm("y ~ x", data, family=family, levels=WORDS)._spec.rows.y
    for y in (pd.Categorical(data.y, WORDS, ordered=True), 5 * data.k, 5.0 * data.k - 5):
        assert_allclose(br.glm("y ~ x", data.assign(y=y), family=family)._spec.rows.y, expected)


@both
@pytest.mark.filterwarnings("ignore::bayesreg.ApproximationWarning")
def test_text_levels_stream_from_partitions_that_each_lack_some(family):
    data = worded(family, 2000).sort_values("k", ignore_index=True)
    lazy = cut(data, (0, 300, 301, 1500))
    streamed, held = (
        br.glm("y ~ x + z", rows, family=family, levels=WORDS).fit("laplace", draws=100)
        for rows in (lazy, data)
    )
    assert ((streamed.draws() - held.draws()) / held.draws().std()).abs().max().max() < 0.03
    assert_allclose(streamed.predict(lazy).compute(), streamed.predict(data))


TEXT = worded("ordinal", 80)


CHOICES = {"family": "categorical"}


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (TEXT.y, {}, r"no stated order. Pass levels="),
        (TEXT.y.astype("category"), {}, "no stated order"),
        (TEXT.y, CHOICES | {"levels": [*WORDS, "ideal"]}, "'ideal'.*declared but never seen"),
        (
            pd.Categorical(TEXT.y, ["nil", *WORDS], ordered=True),
            CHOICES,
            "remove_unused_categories",
        ),
        (TEXT.y, {"levels": WORDS[1:]}, "'poor', which is not in levels="),
        (TEXT.y, {"levels": [*WORDS, "poor"]}, "twice"),
        (TEXT.y, {"levels": set(WORDS)}, "in order"),
        (3, {}, "two or more levels"),
        (np.arange(80), {"family": "categorical"}, "number of levels"),
        (TEXT.k, {"family": "poisson", "levels": [0, 1, 2, 3]}, "levels="),
        (TEXT.k, {"priors": {"cut": br.Prior("HalfNormal", sigma=1)}}, "whole line"),
    ],
)
def test_bad_input_names_its_cause(y, options, message):
    with pytest.raises(br.BayesRegError, match=message):
        br.glm("y ~ x", TEXT.assign(y=y), **{"family": "ordinal"} | options)


def test_the_check_names_the_predictor_whose_odds_are_not_proportional(fits):
    found = fits["ordinal"].checks()
    assert {"proportional odds: x", "proportional odds: z"} <= set(found.index)
    assert found.ok.all()
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=1500), rng.uniform(-1, 1, 1500)
    cuts = np.array([-1.5, 0, 1.5]) + np.outer(z, [-0.7, 0, 0.7])
    y = ((x + rng.logistic(size=1500))[:, None] > cuts).sum(axis=1)
    data = pd.DataFrame({"x": x, "z": z, "y": y})
    found = br.glm("y ~ x + z", data, family="ordinal").fit().checks()
    assert not found.loc["proportional odds: z", "ok"]
    assert found.loc["proportional odds: x", "ok"]
    assert "categorical" in found.loc["proportional odds: z", "advice"]


@both
def test_a_separated_level_has_no_mle(family):
    data = TEXT.assign(k=np.digitize(TEXT.x, [1, 3]))
    with pytest.warns(br.BayesRegWarning, match="separat"):
        found = br.glm("k ~ x", data, family=family).fit().point_estimates()
    assert found["mle"].isna().all()


def test_the_plot_draws_each_groups_observed_shares(fits):
    data = worded("ordinal")
    expected = pd.crosstab(data.g, data.k, normalize="index").to_numpy()
    axes = fits["ordinal"].plot.shares(by=data.g).axes
    found = [line.get_ydata() for ax in axes for line in ax.lines if line.get_label() == "observed"]
    assert_allclose(found, expected)


def many_levels(family, levels=8):
    """A family of many levels, with a response and values as rows by draws."""
    own = families.get(family).with_levels(tuple(f"l{k}" for k in range(levels)))
    rng = np.random.default_rng(0)
    values = {name: rng.normal(size=(2 * levels, 3)) for name in (ETA, *own.parameters)}
    if own.cuts:
        values |= zip(own.cuts, np.sort(rng.normal(size=(levels - 1, 3)), axis=0), strict=True)
    return own, np.arange(2.0 * levels)[:, None] % levels, values


@both
def test_the_derivatives_of_many_levels_equal_the_traced_ones(family):
    own, y, values = many_levels(family)
    names = (ETA, *own.parameters)
    wanted = tuple(path for order in (1, 2) for path in itertools.product(names, repeat=order))
    found = np.array(own.partials(y, values, wanted))
    for case, rows in own.cases(y, values):
        at = np.broadcast_to(rows, y.shape)[:, 0]
        for ours, traced in zip(found, exact_partials(case, y, values, wanted, ()), strict=True):
            assert_allclose(ours[at], np.broadcast_to(traced, ours.shape)[at], atol=1e-12)


@both
def test_the_tails_of_many_levels_are_sums_of_probabilities(family):
    own, _, values = many_levels(family)
    p = own.probabilities(values)
    for y in range(-2, 10):
        assert_allclose(own.cdf(y, values), p[: max(y + 1, 0)].sum(axis=0))
        assert_allclose(own.sf(y, values), p[max(y + 1, 0) :].sum(axis=0))


def test_an_effect_on_many_levels_is_the_slope_of_their_average_probabilities():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=400), "y": rng.choice(list("abcdefgh"), 400)})
    fit = br.glm("y ~ x + I(x**2)", data, family="categorical").fit(draws=400)
    ends = (fit.predict(data.assign(x=data.x + h))["mean"].to_numpy() for h in (1e-5, -1e-5))
    slopes = np.subtract(*ends).reshape(400, 8).mean(axis=0) / 2e-5
    assert_allclose(fit.effects("x")["mean"], slopes, atol=1e-6)


def test_many_levels_share_one_warning_of_their_prior():
    # Each level differs from the first by far more than the default prior expects.
    x = np.tile(np.linspace(-1, 1, 40), 8) + np.repeat([1.8] + [0] * 7, 40)
    data = pd.DataFrame({"x": x, "y": np.repeat(list("abcdefgh"), 40)})
    with pytest.warns(br.PriorWarning, match="more of the response's levels") as caught:
        br.glm("y ~ x", data, family="categorical").fit()
    assert len(caught) == 1
