"""The same question in another form gets the same answer from every public call, or a refusal."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from instrument.features import completed, compose

import bayesreg as br

MODELS = [
    ("poisson", "product", "offset", "weights"),
    ("gaussian", "slopes"),
    ("binomial", "product"),
    ("weibull", "late_entry", "censoring"),
    ("bernoulli", "survey"),
    ("gaussian", "smooth", "further_formula"),
    ("ordinal", "product", "weights"),
]
COLUMN_OPTIONS = ("weights", "survey_weights", "clusters", "strata", "trials", "censored")
# Two independent runs with 1,000 effective draws differ by 0.045 sd in a mean, by 3.2% in an sd,
# and by 0.095 sd in the end of a 90% interval. These allow five times that.
MEAN, SD, END = 0.22, 0.16, 0.47


@dataclass(frozen=True)
class Form:
    """``recode`` puts any table in this form, in which x is multiplied by ``unit``."""

    options: dict
    table: pd.DataFrame
    recode: Callable = lambda d: d
    unit: float = 1.0
    saved_rows: bool | None = None
    # The answers that are of each row of the table, and so differ if a row means something else.
    different: tuple = ()
    may_refuse: bool = False


def arrays(form):
    given = {k: form.table[v].to_numpy() for k, v in form.options.items() if k in COLUMN_OPTIONS}
    return given and replace(form, options=form.options | given, may_refuse=True)


def series(form):
    given = {k: form.table[v] for k, v in form.options.items() if k in COLUMN_OPTIONS}
    return given and replace(form, options=form.options | given, may_refuse=True)


def repeated_rows(form):
    if "weights" not in form.options:
        return None
    options = {k: v for k, v in form.options.items() if k != "weights"}
    return replace(form, options=options, recode=lambda d: d.loc[d.index.repeat(d.n)])


def a_row_for_each_trial(form):
    if "trials" not in form.options:
        return None

    def recode(d):
        d = d.loc[d.index.repeat(d.trials)]
        return d.assign(y=1 * (d.groupby(level=0).cumcount() < d.y))

    # The scores differ by the binomial coefficients, and one trial is noisier than several.
    different = ("score", "loo", "r2", "metrics")
    return replace(form, options={"family": "bernoulli"}, recode=recode, different=different)


def one_and_two(form):
    return replace(form, recode=lambda d: d.assign(t=d.t + 1))


def labels(form):
    def recode(d):
        y = d.y.map({0: "no", 1: "yes"}) if form.options["family"] == "bernoulli" else d.y
        return d.assign(t=d.t.map({0: "control", 1: "drug"}), y=y)

    return replace(form, recode=recode)


def shifted_and_rescaled(form):
    return replace(form, recode=lambda d: d.assign(x=2000 + 30 * d.x), unit=30)


def shuffled(form):
    return replace(form, table=form.table.sample(frac=1, random_state=0))


def saved(form):
    return replace(form, saved_rows=True)


def saved_without_rows(form):
    return replace(form, saved_rows=False, may_refuse=True)


FORMS = [arrays, series, repeated_rows, a_row_for_each_trial, one_and_two, labels]
FORMS += [shifted_and_rescaled, shuffled, saved, saved_without_rows]


def questions(fit, form, rows):
    """Each gives a table of posteriors, or a number with the error that it may have."""
    given, unit = form.recode(rows), form.unit
    treated = form.recode(rows[rows.t == 1])
    first = form.recode(rows.head(3))
    first = first[~first.index.duplicated()]
    posterior = ["mean", "sd", "lower", "upper"]

    def scales():
        summary = fit.summary()
        return summary[summary.index.isin(["sigma", "alpha", "sd(s(z))"])]

    def metrics():
        found = fit.metrics(given)
        return found, 0.03 * abs(found) + 0.02

    return {
        "scales": scales,
        "effect of x": lambda: unit * fit.effects("x")[posterior],
        "effect of t": lambda: fit.effects("t"),
        "ratio": lambda: fit.effects("t", kind="ratio"),
        "effect by t": lambda: unit * fit.effects("x", by="t")[posterior],
        "effect on the treated": lambda: fit.effects("t", data=treated),
        "average": lambda: fit.average(),
        "average by t": lambda: fit.average(by="t"),
        "average of given rows": lambda: fit.average(given),
        "prediction": lambda: fit.predict(first),
        # An ordinal model's eta has no origin of its own: the cutpoints move with it.
        "link": lambda: None if fit.model.levels else fit.predict(first, kind="link"),
        "r2": lambda: fit.r2().to_frame().T,
        "score": lambda: (fit.test_log_likelihood(given).total, 1.0),
        "loo": lambda: (fit.loo(refit=True).elpd, 2.0),
        "metrics": metrics,
    }


def answers(formula, form, rows, folder=None):
    fit = br.glm(formula, form.recode(form.table), **form.options).fit()
    if form.saved_rows is not None:
        fit.save(folder / "fit.nc", include_data=form.saved_rows)
        fit = br.load(folder / "fit.nc")
    found = {}
    for name, ask in questions(fit, form, rows).items():
        try:
            found[name] = ask()
        except br.BayesRegError:
            found[name] = None
    return found


@cache
def first_form(model):
    family, *features = model
    truth = compose(family, completed(family, features))
    table = truth.simulate(np.random.default_rng(0))[0]
    return truth.formula, Form({"family": family, **truth.options}, table)


@cache
def first_answers(model):
    formula, form = first_form(model)
    return answers(formula, form, form.table[::3])


def agree(found, expected):
    if isinstance(expected, tuple):
        return bool(np.all(np.abs(found[0] - expected[0]) <= expected[1]))
    sd = expected["sd"].to_numpy()
    limits = {"mean": MEAN, "sd": SD, "lower": END, "upper": END}
    return len(found) == len(expected) and all(
        (np.abs(found[name].to_numpy() - expected[name].to_numpy()) <= limit * sd).all()
        for name, limit in limits.items()
    )


CASES = [(model, change) for model in MODELS for change in FORMS if change(first_form(model)[1])]


@pytest.mark.parametrize(
    ("model", "change"), CASES, ids=[f"{'+'.join(m)}-{change.__name__}" for m, change in CASES]
)
def test_every_answer_agrees(model, change, tmp_path):
    formula, first = first_form(model)
    form, expected = change(first), first_answers(model)
    found = answers(formula, form, first.table[::3], tmp_path)
    compared = [k for k in expected if expected[k] is not None and k not in form.different]
    assert len(compared) >= 10
    refused = [name for name in compared if found[name] is None]
    assert {
        k: found[k] for k in compared if k not in refused and not agree(found[k], expected[k])
    } == {}
    assert "prediction" not in refused
    assert form.may_refuse or not refused


def test_another_question_is_told_apart():
    formula, first = first_form(MODELS[0])
    unweighted = replace(first, options={"family": "poisson"}, table=first.table[::2])
    found = answers(formula, unweighted, first.table[::3])
    assert not agree(found["effect of t"], first_answers(MODELS[0])["effect of t"])
