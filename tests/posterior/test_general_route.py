"""The route that serves nonlinear formulas, forced on ordinary models, against their own route."""

import numpy as np
import pytest
from test_population import at_made_up_draws, table

import bayesreg as br
from bayesreg.model.priors.layout import Layout
from bayesreg.posterior.effects.additive import AdditiveAverager
from bayesreg.posterior.prediction.population_predictor import PopulationPredictor
from bayesreg.posterior.prediction.predictor import Predictor

MODELS = [
    ("number ~ x * region + t + (x | g)", {"family": "gaussian"}),
    ("number ~ x + t + region + (1 | g)", {"family": "gaussian", "truncated": (-5, 3)}),
    ("event ~ x * t + region + (x | g)", {"family": "bernoulli"}),
    ("count ~ I(x**2) + t + region + offset(log(time)) + (1 | g)", {"family": "poisson"}),
    ("count ~ x + t + region + (1 | g); zero ~ x + (1 | h)", {"family": "zeroinflated_poisson"}),
    ("time ~ x + t + region + (t | g); sigma ~ x", {"family": "lognormal"}),
    ("level ~ x + t + region + (x | g)", {"family": "ordinal"}),
    ("level ~ x + t + region + (1 | g)", {"family": "categorical"}),
]


def by_both_routes(monkeypatch, ask):
    additive = ask()
    with monkeypatch.context() as patch:
        patch.setattr(Layout, "additive", property(lambda _: False), raising=False)
        patch.setattr(AdditiveAverager, "__init__", None)
        patch.setattr(PopulationPredictor, "part", None)
        return additive, ask()


@pytest.mark.filterwarnings("ignore:The average that divides")
@pytest.mark.parametrize(("formula", "options"), MODELS)
@pytest.mark.parametrize("groups", [True, False, "population"])
def test_effects_and_averages_agree(monkeypatch, formula, options, groups):
    fit = at_made_up_draws(formula, sds=(0.2, 0.6), **options)

    def ask():
        return [
            fit.effect_draws(groups=groups),
            fit.effect_draws("x", by="region", groups=groups),
            fit.effect_draws(["x", "region"], kind="ratio", groups=groups, data=table()[:9]),
            fit.average_draws(at={"t": [0, 1]}, groups=groups),
        ]

    # Over a population, the two take different rules: for a softmax, one takes Sobol points.
    tolerance = 1e-6 if groups != "population" else 3e-3 if "categorical" in str(options) else 1e-4
    for additive, general in zip(*by_both_routes(monkeypatch, ask), strict=True):
        assert list(general) == list(additive)
        np.testing.assert_allclose(general, additive, rtol=tolerance, atol=tolerance)


@pytest.mark.filterwarnings("ignore::bayesreg.EstimateWarning")
@pytest.mark.parametrize(("formula", "options"), MODELS[:6])
def test_new_levels_agree(monkeypatch, formula, options):
    fit = at_made_up_draws(formula, sds=(0.2, 0.6), **options)
    data, spec = table().eval("g = g + 4").eval("h = h + 2"), fit.model._spec

    def ask():
        return [
            fit.predict(data, kind="mean"),
            fit.average_draws(data),
            Predictor(spec, fit._posterior.flat).forecast(spec.rows_of(data, response=False)),
        ]

    for additive, general in zip(*by_both_routes(monkeypatch, ask), strict=True):
        np.testing.assert_allclose(general, additive, rtol=1e-4, atol=1e-5)


def test_many_formulas_with_group_terms_are_integrated(monkeypatch):
    data = table().assign(level=np.arange(48) % 5)
    fit = at_made_up_draws("level ~ x + (1 | g)", data, family="categorical")
    np.testing.assert_allclose(*by_both_routes(monkeypatch, fit.effect_draws), atol=1e-6)


def test_an_infinite_slope_gives_way_to_the_quartiles(monkeypatch):
    fit = at_made_up_draws("number ~ sqrt(count)", family="gaussian")
    additive, general = by_both_routes(monkeypatch, fit.effect_draws)
    assert list(general) == list(additive) != ["count"]
    np.testing.assert_allclose(general, additive)


def test_a_survey_adds_the_same_sampling_error(monkeypatch):
    fit = br.linear("number ~ x * t + I(x**2)", table(), survey_weights="time").fit()
    np.testing.assert_allclose(*by_both_routes(monkeypatch, fit.effect_draws), atol=1e-6)
