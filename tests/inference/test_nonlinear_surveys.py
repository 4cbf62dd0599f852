"""Nonlinear formulas in a survey, against a jackknife of weighted least squares."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import bayesreg as br

CURVE = "y ~ Vm * x / (K + x); Vm ~ 1; K ~ 1"
DESIGN = {"survey_weights": "w", "clusters": "id"}
CLUSTERS = 120


def sample(power):
    """Clusters with curves of their own. With a ``power`` of 1, `CURVE` has the right shape."""
    rng, cluster = np.random.default_rng(0), np.repeat(np.arange(CLUSTERS), 10)
    w = rng.choice([1.0, 4.0], CLUSTERS)[cluster] * rng.uniform(0.7, 1.3, len(cluster))
    x = np.exp(rng.normal(-2, 0.8, CLUSTERS)[cluster] + rng.normal(0, 0.9, len(cluster)))
    top = 180 + 8 * w + rng.normal(0, 20, CLUSTERS)[cluster]
    y = top / (1 + (0.1 / x) ** power) + rng.normal(0, 10, len(x))
    return pd.DataFrame({"x": x, "y": y, "w": w, "id": cluster})


def estimates(data):
    """Vm and K by weighted least squares, then the population's mean response and mean slope."""
    x, w = data.x.to_numpy(), data.w.to_numpy()
    vm, k = optimize.curve_fit(
        lambda x, vm, k: vm * x / (k + x), x, data.y, [200, 0.1], sigma=w**-0.5
    )[0]
    return [vm, k, *np.average([vm * x / (k + x), vm * k / (k + x) ** 2], axis=1, weights=w)]


@pytest.mark.parametrize("power", [1, 3], ids=["the right shape", "a wrong shape"])
def test_a_curve_and_its_averages_match_the_jackknife(power):
    data = sample(power)
    replicates = np.array([estimates(data[data.id != k]) for k in range(CLUSTERS)])
    errors = replicates.std(axis=0) * np.sqrt(CLUSTERS - 1)
    fit = br.nonlinear(CURVE, data, **DESIGN).fit()
    found = pd.concat([fit.summary()[:2], fit.average(), fit.effects("x")])
    assert (abs(found["mean"] - estimates(data)) < 0.2 * errors).all()
    assert_allclose(found["sd"], errors, rtol=0.1)


def test_group_terms_are_refused():
    model = br.nonlinear(CURVE + " + (1 | id)", sample(1)[:100], **DESIGN)
    with pytest.raises(br.BayesRegError, match="cannot have group terms in a survey"):
        model.fit()
