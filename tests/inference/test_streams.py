"""Fits of different data or models have independent draws; the same question has the same ones."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.model import fingerprint

DRAWS = 4000
# Four standard errors of a correlation between independent draws.
CHANCE = 4 / np.sqrt(DRAWS)


def table(seed: int, n: int = 300) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z", "y"])
    return d.assign(
        g=rng.integers(0, 8, n),
        h=rng.integers(0, 8, n),
        w=rng.integers(1, 4, n),
        k=rng.integers(0, 5, n),
        late=rng.random(n) < 0.2,
    )


def stream(model: br.Model) -> int:
    return fingerprint.stream(model._spec, 0)


@pytest.mark.parametrize(
    ("method", "options"),
    [("exact", {}), ("laplace", {}), ("vi", {}), ("nuts", {}), ("exact", {"clusters": "id"})],
)
def test_fits_of_different_rows_have_independent_draws(method, options):
    tables = [table(seed).assign(id=np.arange(300) // 3) for seed in (0, 1)]
    one, other = (br.linear("y ~ x", d, **options).fit(method) for d in tables)
    assert abs(np.corrcoef(one.draws()["x"], other.draws()["x"])[0, 1]) < CHANCE
    assert one.options["seed"] == 0
    assert one.model.fit(one.method, **one.options).draws().equals(one.draws())


def test_every_part_of_a_model_changes_its_stream():
    d = table(0)
    formulas = ["x", "z", "x + offset(z)", "s(x)", "s(z)", "x + (1 | g)", "x + (1 | h)"]
    formulas += ["x; sigma ~ x", "x; sigma ~ z"]
    models = [br.linear(f"y ~ {right}", d) for right in formulas]
    models += [
        br.linear("y ~ x", d, **options)
        for options in (
            {"weights": "w"},
            {"survey_weights": "w"},
            {"sigma": "w"},
            {"sigma": 2.0},
            {"censored": "late"},
            {"censored": ~d.late},
            {"priors": {"x": br.Prior("Normal", mu=0, sigma=1)}},
            {"priors": {"x": br.Prior("Normal", mu=0, sigma=2)}},
        )
    ]
    models += [br.linear("y ~ x", d.assign(x=d.x.to_numpy()[::-1])), br.linear("y ~ x", d[1:])]
    models += [br.logistic("k ~ 1", d, trials=trials) for trials in (5, 6)]
    models += [br.glm("k ~ x", d, family=name) for name in ("poisson", "negativebinomial")]
    assert len({stream(model) for model in models}) == len(models)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x + (x | g)", "y ~ x; sigma ~ z"])
def test_the_same_question_in_another_form_keeps_its_stream(formula):
    d = table(0)
    # Their means are rounding error, which changes with the order of the rows.
    d[["x", "y"]] -= np.average(d[["x", "y"]], axis=0, weights=d.w)
    repeated = d.loc[d.index.repeat(d.w)].sample(frac=1, random_state=0)
    forms = [
        br.linear(formula, d, weights="w"),
        br.linear(formula, d, weights=d.w.to_numpy()),
        br.linear(formula, repeated),
        br.linear(formula.replace("x", "dose"), repeated.rename(columns={"x": "dose"})),
    ]
    assert len({stream(model) for model in forms}) == 1


def test_two_arms_with_the_same_number_of_events_have_independent_draws():
    rng, events = np.random.default_rng(0), np.arange(100) < 30
    single = [br.logistic("y ~ 1", {"y": rng.permutation(events)}) for _ in range(2)]
    counts = pd.DataFrame({"k": [30, 30], "n": 100})
    counted = [br.logistic("k ~ 1", counts.iloc[[arm]], trials="n") for arm in range(2)]
    for arms in (single, counted):
        draws = [model.fit("laplace").draws()["Intercept"] for model in arms]
        assert abs(np.corrcoef(*draws)[0, 1]) < CHANCE
