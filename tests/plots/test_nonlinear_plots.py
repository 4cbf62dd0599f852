"""What the plots and the report say of a nonlinear formula."""

import numpy as np
import pandas as pd
import pytest
from artists import caption, drawn
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.report import document, findings

DOSES = [0, 0.1, 0.3, 1, 3, 10, 30, 100]
LOG_SCALE = "The coefficients of ED are on the log scale."


@pytest.fixture(scope="module")
def fit():
    x, arm = np.tile(DOSES, 10), np.repeat(["a", "b"], 40)
    p = 0.2 + np.where(arm == "a", 0.4, 0.6) * x / (0.5 + x)
    data = pd.DataFrame({"x": x, "arm": arm, "y": np.random.default_rng(0).binomial(40, p)})
    formula = "y ~ lo + rise * x / (ED + x); lo ~ 1; rise ~ arm; ED ~ 1"
    model = br.nonlinear(formula, data, family="binomial", trials=40, links={"ED": "log"})
    return model.fit("laplace", draws=100)


def test_coefficients_are_labelled_with_their_own_links_and_not_the_familys(fit):
    labels = [ax.get_xlabel().removeprefix("coefficient: ") for ax in fit.plot.forest().axes]
    assert labels == ["lo", "rise", "rise", "log ED"]
    figure = br.forest({"fit": fit}, fit.model.parameters)
    assert figure.axes[0].get_xlabel() == "coefficient: lo, rise, log ED"
    assert "family's" not in caption(figure)
    assert LOG_SCALE in caption(fit.plot.forest())


def test_the_curve_is_computed_at_doses_that_an_even_grid_steps_over(fit):
    x, y = drawn(fit.plot.predictions("x").axes[0], "mean")[0].get_data()
    expected = fit.predict(pd.DataFrame({"x": DOSES, "arm": "a"}), parameter="mu")["mean"]
    assert_allclose(np.interp(DOSES, x, y), expected)


def test_the_report_has_the_effect_on_the_response_of_a_parameters_predictor(fit):
    found = findings.gather(fit, None)
    assert list(found.effects.value.index) == ["x", "arm: b - a", "arm: b - a, on rise"]
    assert LOG_SCALE in document.assemble({"fit": found}, plots=False).html().decode()
