"""The search for interactions among many predictors."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.diagnostics import misfit
from bayesreg.diagnostics.misfit import directions, mean


def wide(product, seed=0):
    """Forty predictors, of which x0, x1 and the factor g have no effect by themselves."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(600, 40))).add_prefix("x")
    data["y"] = data.iloc[:, 2:].sum(axis=1) + rng.normal(size=600)
    data["g"] = rng.choice(list("abc"), 600)
    return data.assign(y=data.y + product(data))


@pytest.mark.parametrize(
    ("product", "expected"),
    [
        (lambda data: 0, []),
        (lambda data: data.x0 * data.x1, ["interaction: x0:x1"]),
        (lambda data: data.x0 * (1.0 * (data.g == "b") - (data.g == "c")), ["interaction: x0:g"]),
    ],
)
def test_an_interaction_of_weak_predictors_is_found_and_not_blamed_on_the_spread(product, expected):
    table = br.linear("y ~ .", wide(product)).fit("exact").checks()
    assert list(table.index[~table.ok]) == expected


def test_screened_pairs_share_the_false_alarms_with_all_that_they_were_chosen_from():
    posterior = br.linear("y ~ .", wide(lambda data: 0)).fit("exact")._posterior
    pairs = [
        f for f in misfit.examine(posterior, None, None, 0).findings if f.kind == "interaction"
    ]
    tested, chosen = 32 * 31 // 2, 50
    assert len(pairs) == tested + chosen
    assert sum(f.among for f in pairs) / len(pairs) >= 41 * 40 // 2


@pytest.mark.parametrize(
    ("formula", "family", "method"),
    [
        ("y ~ x0 * x1 + x2 + x3", "gaussian", "exact"),
        ("b ~ x0 * x1 + x2 + x3", "bernoulli", "laplace"),
        ("y ~ x0 * x1 + x2 + x3 + (1 | g)", "gaussian", "nuts"),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")  # Any posterior will serve.
def test_products_in_a_batch_get_the_tests_that_they_get_alone(formula, family, method):
    data = wide(lambda data: 3 * data.x2 * data.x3).iloc[:300]
    data = data.assign(b=data.y > 0, g=np.arange(300) % 20)
    posterior = br.glm(formula, data, family=family).fit(method, draws=250)._posterior
    adviser = misfit.examine(posterior, None, None, 0)
    model = adviser.base
    wanted = mean.suspects(model, adviser.sample.variables)[0]
    trials = mean._test_each(wanted, model, None)
    assert [suspect.about for suspect in wanted if not trials[suspect]] == ["x0:x1"]
    assert any(t.p_value > directions.PROMISING for s, t in trials.items() if t and s.parts[1:])
    for suspect, trial in trials.items():
        alone = suspect.test(model, None)
        assert (trial is None) == (alone is None)
        if trial:
            assert trial[:3] == pytest.approx(alone[:3], rel=1e-6, abs=1e-9)
            assert trial[3:] == alone[3:]


def test_shrunken_slopes_are_not_taken_for_a_bend_in_the_fitted_mean():
    def bend(seed, link=lambda eta: eta):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(300, 32))).add_prefix("x")
        data["y"] = link(0.5 * data.x0 + 0.3 * data.x1 + 0.3 * data.x2) + rng.normal(size=300)
        model = br.linear("y ~ .", data, priors={"*": br.Horseshoe(expected_nonzero=3)})
        return model.fit().checks().p_value

    # Under a right model, four p-values are all below 0.1 once in 10,000 times.
    assert max(bend(seed)["bend: fitted mean"] for seed in range(4)) > 0.1
    assert bend(0, lambda eta: eta + eta**2).filter(like="bend").min() < 1e-3
