"""Effects and averages of the population, against integrals over the group effects by hand."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bayesreg as br
from bayesreg.base.problems import FitChecks
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families.normal_integrals import inverse_link_mean
from bayesreg.posterior.prediction.predictor import Predictor

DRAWS = 6


def table(n=48):
    rng = np.random.default_rng(0)
    g = np.arange(n) % 8
    data = pd.DataFrame({"g": g, "h": rng.integers(0, 5, n), "area": g // 2})
    data["x"], data["t"] = rng.normal(size=n), rng.integers(0, 2, n)
    data["number"], data["time"] = rng.normal(size=n), rng.gamma(2, size=n)
    data["count"], data["level"] = rng.poisson(1.2, n), rng.integers(0, 3, n)
    return data.assign(event=rng.integers(0, 2, n), region=np.where(g < 4, "north", "south"))


def at_made_up_draws(formula, data=None, sds=(0.2, 1.4), draws=DRAWS, **options):
    """A fit whose draws are any valid parameters, since integration does not need a posterior."""
    model = br.glm(formula, table() if data is None else data, **options)
    spec = model._spec
    rng, layout = np.random.default_rng(1), spec.layout
    theta = rng.uniform(-0.5, 0.5, (draws, len(layout.labels)))
    theta[:, layout.indices("sd")] = rng.uniform(*sds, (draws, len(layout.indices("sd"))))
    scalars = list(layout.scalars.values())
    theta[:, scalars] = np.sort(rng.uniform(0.3, 0.9, (draws, len(scalars))))
    return br.Fit(Posterior(spec, theta[None], "nuts", {"seed": 0}, FitChecks((), None, {})), model)


def by_hand(fit, data, kept=(), parameter=None, nodes=40):
    """Any categories by rows by draws: every level gets the effects at each node of a grid."""
    spec, theta = fit.model._spec, fit._posterior.flat.copy()
    rows = spec.recipe.encode(spec.recipe.select(data, response=False), response=False)
    terms = [
        (spec.layout.places[columns.term], block.covariance_factor(theta))
        for term, block, columns in zip(
            spec.recipe.groups, spec.group_priors, rows.groups, strict=True
        )
        if term.name not in kept
    ]
    points, weights = special.roots_hermitenorm(nodes)
    grid = np.array(list(product(range(nodes), repeat=sum(f.shape[1] for _, f in terms))))
    thetas, used = np.tile(theta, (len(grid), 1, 1)), 0
    for (start, levels), factor in terms:
        own = points[grid[:, used : used + factor.shape[1]]]
        effects = np.einsum("dij,nj->ndi", factor, own).repeat(levels, axis=-1)
        thetas[..., start : start + effects.shape[-1]], used = effects, used + factor.shape[1]
    predictor = Predictor(spec, thetas.reshape(-1, theta.shape[1]), parameter=parameter)
    means = predictor.quantity(predictor.values(rows))
    means = means.reshape(*means.shape[:-1], len(grid), len(theta))
    return np.einsum("...nd,n->...d", means, (weights / weights.sum())[grid].prod(axis=1))


def assert_close(draws, by_row, atol=3e-5):
    expected = by_row.mean(axis=-2).reshape(-1, len(draws))
    np.testing.assert_allclose(draws.T, expected, rtol=1e-4, atol=atol)


@pytest.mark.parametrize("link", ["identity", "log", "logit", "probit", "cloglog"])
def test_each_link_is_integrated_at_any_sd(link):
    inverse = {"identity": np.asarray, "log": np.exp, "logit": special.expit}
    inverse |= {"probit": special.ndtr, "cloglog": lambda x: -np.expm1(-np.exp(min(x, 50)))}
    etas, sds = np.array([-9.0, -1.5, 0.4, 5]), np.array([0, 0.44, 1, 1.45, 2, 3.7, 9])
    sds = sds[:-1] if link == "log" else sds
    found = inverse_link_mean(link, np.tile(etas[:, None], len(sds)), sds[None])
    for (i, eta), (j, sd) in product(enumerate(etas), enumerate(sds)):
        expected = integrate.quad(
            lambda e: inverse[link](eta + sd * e) * np.exp(-(e**2) / 2),  # noqa: B023
            *(-12, 12),
            points=[-1, 0, 1],
        )[0] / np.sqrt(2 * np.pi)
        assert found[i, j] == pytest.approx(expected, rel=1e-4, abs=2e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("number ~ x + t + (x | g)", {"family": "gaussian"}),
        ("number ~ x + t + (x | g)", {"family": "gaussian", "truncated": (-5, 3)}),
        ("event ~ x * t + (x | g)", {"family": "bernoulli"}),
        ("event ~ x + t + (t | g)", {"family": "bernoulli", "link": "probit"}),
        ("event ~ x + t + (1 | g) + (1 | h)", {"family": "bernoulli", "link": "cloglog"}),
        ("event ~ t + (1 | area) + (0 + x | area:g)", {"family": "bernoulli"}),
        ("count ~ x + I(x**2) + t + (x || g)", {"family": "poisson"}),
        ("count ~ x + t + (1 | g); zero ~ x + (1 | h)", {"family": "zeroinflated_poisson"}),
        ("count ~ x + t + (1 | g); zero ~ (0 + x | h)", {"family": "hurdle_poisson"}),
        ("count ~ x + t + (1 | g); alpha ~ (1 | h)", {"family": "hurdle_negativebinomial"}),
        ("time ~ x + t + (t | g); sigma ~ x", {"family": "lognormal"}),
        ("level ~ x + t + (x | g)", {"family": "ordinal"}),
        ("level ~ x + t + (1 | g)", {"family": "categorical"}),
    ],
)
def test_group_terms_are_integrated_within_each_draw(formula, options):
    data = table()
    fit = at_made_up_draws(formula, sds=(0.2, 1.0), **options)
    # A softmax takes 3,000 Sobol points in place of a Gauss-Hermite rule.
    atol = 1e-3 if options["family"] == "categorical" else 5e-5
    plain = by_hand(fit, data)
    off, on = (by_hand(fit, data.assign(t=value)) for value in (0, 1))
    down, up = (by_hand(fit, data.assign(x=data.x + step)) for step in (-1e-5, 1e-5))
    assert_close(fit.average_draws(), plain, atol)
    assert_close(fit.average_draws(at={"t": [0, 1]}), np.array([off, on]), atol)
    assert_close(fit.effect_draws("t"), on - off, atol)
    assert_close(fit.effect_draws("x"), (up - down) / 2e-5, 3 * atol)
    first = fit.effect_draws("x", data=data[:1], groups="population")
    assert_close(first, (up - down)[..., :1, :] / 2e-5, 10 * atol)
    if plain.min() > 0:
        ratios = (on.mean(axis=-2) / off.mean(axis=-2)).reshape(-1, DRAWS)
        np.testing.assert_allclose(fit.effect_draws("t", kind="ratio").T, ratios, rtol=10 * atol)


def test_a_further_parameter_is_averaged_over_its_groups():
    fit = at_made_up_draws("number ~ x; sigma ~ x + (1 | g)", family="gaussian")
    assert_close(fit.average_draws(parameter="sigma"), by_hand(fit, table(), parameter="sigma"))


def test_a_mean_that_does_not_exist_is_refused():
    fit = at_made_up_draws("time ~ x; sigma ~ (1 | g)", family="lognormal")
    with pytest.raises(br.BayesRegError, match="does not exist: sigma varies.*groups=True"):
        fit.effects("x")
    assert np.isfinite(fit.effects("x", groups=True).to_numpy()).all()
    assert "no finite mean" in " ".join(fit.plot.predictions("x").get_supxlabel().split())
    small = at_made_up_draws("time ~ x; sigma ~ (1 | g)", sds=(0.02, 0.1), family="lognormal")
    assert_close(small.average_draws(), by_hand(small, table(), nodes=10))


def test_with_an_identity_link_the_effect_is_the_coefficient():
    fit = at_made_up_draws("number ~ x + t + (x + t | g)", family="gaussian")
    np.testing.assert_allclose(fit.effect_draws(), fit.draws()[["x", "t"]])


class TestWhichLevelsAreKept:
    @pytest.fixture(scope="class")
    @classmethod
    def fit(cls):
        return at_made_up_draws("event ~ x + (1 | area) + (1 | g) + (1 | h)", family="bernoulli")

    def cells(self, fit, by, kept):
        data = table()
        means = by_hand(fit, data, kept, nodes=20)
        return np.array([means[at].mean(axis=0) for at in data.groupby(by).indices.values()])

    @pytest.mark.parametrize(
        ("by", "kept"),
        [
            ("h", ["h"]),
            ("area", ["area"]),
            ("g", ["g", "area"]),
            (["area", "h"], ["area", "h"]),
            ("region", []),
        ],
    )
    def test_by_keeps_the_terms_that_it_names_and_those_they_lie_in(self, fit, by, kept):
        expected = self.cells(fit, by, kept)
        np.testing.assert_allclose(fit.average_draws(by=by).T, expected, atol=5e-5)
        arrays = [table()[name].to_numpy() for name in np.atleast_1d(by)]
        np.testing.assert_allclose(fit.average_draws(by=arrays).T, expected, atol=5e-5)

    def test_a_series_that_only_has_the_name_of_a_group_keeps_none(self, fit):
        found = fit.average_draws(by=table().g >= 4)
        np.testing.assert_allclose(found, fit.average_draws(by="region"))

    def test_at_keeps_the_term_that_it_names(self, fit):
        assert_close(fit.average_draws(at={"h": 2}), by_hand(fit, table().assign(h=2), ["h"]))

    def test_rows_that_are_passed_keep_their_own_levels(self, fit):
        data = table()
        for groups in (True, False):
            expected = fit.predict_draws(kind="mean", groups=groups)[0].mean("obs")
            np.testing.assert_allclose(fit.average_draws(groups=groups)["all"], expected)
        np.testing.assert_allclose(fit.average_draws(data), fit.average_draws(groups=True))

    @pytest.mark.parametrize("groups", ["population", False])
    def test_labels_that_are_not_used_need_not_be_there(self, fit, groups):
        found = fit.effects("x", data=table()[["x"]], groups=groups)
        pd.testing.assert_frame_equal(found, fit.effects("x", groups=groups))
        assert "new_levels" not in found.attrs

    def test_each_table_says_what_it_is_of(self, fit):
        said = fit.effects("x", by="h").attrs["estimand"]
        assert "population" in said
        assert "distribution of the area and g effects" in said
        assert "each row's own h" in said
        assert "rows given" in fit.average_draws(table()).attrs["estimand"]
        assert "at zero" in fit.average(groups=False).attrs["estimand"]
        assert said in " ".join(fit.plot.effects("x", by="h").get_supxlabel().split())

    def test_a_curve_is_of_the_population(self, fit):
        def curve(**options):
            lines = fit.plot.predictions("x", **options).axes[0].lines
            return next(line for line in lines if line.get_label() == "mean").get_xydata().T

        x, y = curve()
        grid = pd.DataFrame({"x": x, "area": 0, "g": 0, "h": 0})
        np.testing.assert_allclose(y, by_hand(fit, grid, nodes=14).mean(axis=1), atol=5e-5)
        np.testing.assert_allclose(curve(groups=False)[1], fit.predict(grid, groups=False)["mean"])

    def test_bad_choices_are_refused(self, fit):
        with pytest.raises(br.BayesRegError, match="groups must be 'population'.*got 'all'"):
            fit.effects(groups="all")
        nested = at_made_up_draws("event ~ x + (1 | area:g)", family="bernoulli")
        with pytest.raises(br.BayesRegError, match="sets 'g'.*together with 'area'"):
            nested.average(at={"g": 1})

    def test_a_census_with_other_spellings_is_refused(self):
        poll = table().assign(state=lambda d: "S" + d.g.astype(str))
        fit = at_made_up_draws("event ~ x + (1 | state)", poll, family="bernoulli")
        census = poll.assign(state=poll.state.str.replace("S", "State "))
        for ask in (fit.average, fit.effects):
            with pytest.raises(br.BayesRegError, match="data has 'State 0'.*the fit has 'S0'"):
                ask(data=census)
        assert len(fit.average(census, groups=True).attrs["new_levels"]["state"]) == 8


class TestNewLevelsUnderALogLink:
    new = pd.DataFrame({"g": range(97, 102)})

    def fit(self, sds):
        fit = at_made_up_draws("count ~ 1 + (1 | g)", draws=len(sds), family="poisson")
        posterior = fit._posterior
        theta = posterior.theta.copy()
        theta[0, :, posterior.spec.layout.indices("sd")] = sds
        return br.Fit(replace(posterior, theta=theta), fit.model)

    @pytest.mark.parametrize("kind", ["mean", "response"])
    def test_all_get_the_mean_over_groups(self, kind):
        fit = self.fit(np.linspace(1.9, 2.1, 500))
        found, draws = fit.predict(self.new, kind=kind), fit.draws()
        expected = np.exp(draws["Intercept"] + draws["sd(Intercept|g)"] ** 2 / 2).mean()
        np.testing.assert_allclose(found["mean"], expected)
        assert len(found.drop_duplicates()) == 1

    def test_a_mean_that_a_few_draws_decide_gives_way_to_the_median(self):
        # The posterior of the sd from five groups under a flat prior.
        fit = self.fit(1.2 * np.sqrt(4 / stats.chi2.ppf(np.linspace(0.002, 0.998, 1000), 4)))
        expected = fit.average_draws()["all"].median()
        with pytest.warns(br.EstimateWarning, match="so few groups.*median"):
            tables = [fit.predict(self.new, seed=0), fit.predict(self.new, seed=1), fit.average()]
        for found in tables:
            np.testing.assert_allclose(found["mean"], expected)
            assert (found["lower"] < expected).all()
            assert (found["sd"] < found["upper"]).all()
        assert tables[-1].attrs["medians"] == ["all"]

    @pytest.mark.parametrize("family", ["poisson", "hurdle_poisson"])
    def test_a_huge_sd_overflows_nothing(self, family):
        fit = at_made_up_draws("count ~ x + t + (x | g)", sds=(5, 80), family=family)
        assert np.isfinite(fit.effect_draws().to_numpy()).all()
