"""Advice on a peer's spelling is followed: pasted, it must give the model that the peer fits."""

import ast
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.model.families import REGISTRY, peer_names

RNG, N = np.random.default_rng(0), 120
x, z, g = RNG.normal(size=N), RNG.normal(size=N), np.resize([*"abc"], N)
t, seen, kind = RNG.weibull(1.5, N) + 0.1, RNG.random(N) < 0.7, RNG.integers(0, 4, N)
a, b, c = RNG.poisson(3, (3, N)) + [[0], [1], [0]]
LABELS = np.array(["right", "none", "left", "interval"])[kind]
DATA = pd.DataFrame(
    {"x": x, "z": z, "g": g, "k": np.resize([1, 2, 5, 5], N), "id": np.arange(N) // 4}
    | {"t": t, "start": t / 3, "end": t + 1, "seen": seen, "s": seen * 1, "s12": seen + 1}
    | {"dead at.end": seen * 1, "code": kind, "brms": np.array([1, 0, -1, 2])[kind], "how": LABELS}
    | {"lo": np.where(kind == 2, np.nan, t), "hi": np.choose(kind, [np.nan, t, t, t + 1])}
    | {"a": a, "b": b, "c": c, "n": a + b, "share": a / (a + b), "u": RNG.beta(3, 4, N)}
    | {"y": a * (RNG.random(N) < 0.7), "rating": RNG.choice(["lo", "mid", "hi"], N)}
)
LONG = pd.concat([DATA.assign(level=name, count=DATA[name]) for name in "abc"], ignore_index=True)
RIGHT, MIXED = {"censored": ~seen}, {"censored": "how", "upper": "end"}


def refusal(formula, family, data=DATA, **options):
    with pytest.raises(br.BayesRegError) as caught:
        br.glm(formula, data, family=family, **options)
    return str(caught.value)


def followed(message, family, data=DATA, **kept):
    """The model that the code after "Write" builds."""
    code = re.search(r"Write (.*?['\")\]\d])\.(?: [A-Za-z]|$)", message)[1]
    if not code.startswith("br."):
        formula, _, options = code.partition(", and pass ")
        code = f"br.glm({formula}, data, family={family!r}, **{kept}, {options})"
    return eval(code, {"br": br, "np": np, "data": data})


def assert_same(found, expected):
    """One likelihood of the same rows, under the same names and priors."""
    assert (found.family, found.link) == (expected.family, expected.link)
    assert (found.priors, found.design_based) == (expected.priors, expected.design_based)
    ours, theirs = found._spec.rows, expected._spec.rows
    assert_allclose(ours.y, theirs.y)
    assert_allclose(ours.counts, theirs.counts)
    assert ours.known.keys() == theirs.known.keys()
    for key, values in ours.known.items():
        assert_allclose(values, theirs.known[key])
    for one, other in zip(ours.terms, theirs.terms, strict=True):
        assert_allclose(one.values, other.values)
    assert found._spec.family == expected._spec.family


# The peer's formula and family; our formula and options, which may name another family or table.
SAME = [
    *[
        (f"Surv({arguments}) ~ x", "weibull", "t ~ x", RIGHT)
        for arguments in (
            *("t, s", "t, s12", "t, seen", "t, s12 == 2", "t, `dead at.end`", "t, !(s12 - 2)"),
            *("event = s, time = t", "t, s, type = 'right'", "t, 1 - (code < 0 | !seen)"),
        )
    ],
    ("survival::Surv(t) ~ x", "lognormal", "t ~ x", {}),
    ("Surv(t / 7, s) ~ x", "gaussian", "t / 7 ~ x", RIGHT),
    ("Surv(start, t, s) ~ x", "weibull", "t ~ x", RIGHT | {"truncated": ("start", None)}),
    ("Surv(t, s, type='left') ~ x", "gamma", "t ~ x", {"censored": np.where(seen, "none", "left")}),
    ("Surv(lo, hi, type='interval2') ~ x", "weibull", "t ~ x", MIXED),
    ("Surv(t, end, code, type='interval') ~ x", "weibull", "t ~ x", MIXED),
    ("Surv(t, s) ~ x + strata(g)", "weibull", "t ~ x; alpha ~ g", RIGHT),
    ("t ~ strata(k)", "lognormal", "t ~ 1; sigma ~ C(k)", {}),
    ("t ~ strata(g) + x + strata(s)", "weibull", "t ~ x; alpha ~ g * C(s)", {}),
    ("Surv(t, s) ~ x + cluster(id)", "weibull", "t ~ x", RIGHT | {"clusters": "id"}),
    ("t | cens(1 - s) ~ x", "weibull", "t ~ x", RIGHT),
    ("t | cens(!s) ~ x", "weibull", "t ~ x", RIGHT),
    ("t | cens(s) ~ x", "weibull", "t ~ x", {"censored": seen}),
    ("t | cens(how, y2 = end) ~ x", "weibull", "t ~ x", MIXED),
    ("t | resp_cens(brms, end) ~ x", "weibull", "t ~ x", MIXED),
    ("censored(t, end, how) ~ x", "weibull", "t ~ x", MIXED),
    ("censored(t, seen) ~ x", "weibull", "t ~ x", {"censored": seen}),
    ("b | trunc(lb = 1) ~ x", "poisson", "b ~ x", {"truncated": (1, None)}),
    ("t | trunc(-Inf, end) ~ x", "gaussian", "t ~ x", {"truncated": (None, "end")}),
    ("truncated(t, ub=9) ~ x", "gaussian", "t ~ x", {"truncated": (None, 9)}),
    ("t | weights(b) + cens(!s) ~ x", "weibull", "t ~ x", RIGHT | {"weights": "b"}),
    ("weighted(t, b) ~ x", "gaussian", "t ~ x", {"weights": "b"}),
    ("x | se(sqrt(t)) ~ z", "gaussian", "x ~ z", {"sigma": np.sqrt(t)}),
    (
        "x | se(t, sigma = TRUE) ~ z",
        "gaussian",
        "x ~ z + (1 | row)",
        {"sigma": "t", "data": DATA.assign(row=range(N))},
    ),
    ("a | rate(t) ~ x", "poisson", "a ~ x + offset(log(t))", {}),
    ("t | subset(seen) ~ x", "gaussian", "t ~ x", {"data": DATA[seen]}),
    ("cbind(a, b) ~ x", "binomial", "a ~ x", {"trials": "n"}),
    ("cbind(a, n - a) ~ x", "betabinomial", "a ~ x", {"trials": "n"}),
    ("cbind(a, 30 - b - a) ~ x", "binomial", "a ~ x", {"trials": 30 - b}),
    ("p(a, n) ~ x", "bernoulli", "a ~ x", {"trials": "n", "family": "binomial"}),
    ("a | trials(n) ~ x", "binomial", "a ~ x", {"trials": "n"}),
    ("cbind(a, b, c) ~ x", "categorical", "level ~ x", {"data": LONG, "weights": "count"}),
    (
        "cbind(a, b, c) | trials(n + c) ~ x",
        "ordinal",
        "level ~ x",
        {"data": LONG, "weights": "count", "levels": [*"abc"]},
    ),
    (
        "factor(rating, levels = c('lo', 'mid', 'hi'), ordered = TRUE) ~ x",
        "ordinal",
        "rating ~ x",
        {"levels": ["lo", "mid", "hi"]},
    ),
    ("ordered(k, c(5, 2, 1)) ~ x", "ordinal", "k ~ x", {"levels": [5, 2, 1]}),
    ("factor(k, levels = c(5, 2, 1)) ~ x", "ordinal", "k ~ x", {"levels": [5, 2, 1]}),
    ("factor(s, levels = c(1, 0)) ~ x", "bernoulli", "s ~ x", {"event": 0}),
    ("y ~ x + g | z", "zeroinflated_poisson", "y ~ x + g; zero ~ z", {}),
    ("y ~ x | 1", "zeroinflated_negativebinomial", "y ~ x", {}),
    ("y ~ 1 | z + x", "hurdle_poisson", "y ~ 1; zero ~ z + x", {}),
    ("u ~ x | z", "beta", "u ~ x; phi ~ z", {}),
    ("y ~ x; hu ~ z; shape ~ g", "hurdle_gamma", "y ~ x; zero ~ z; alpha ~ g", {}),
    ("t ~ (x | gr(id, cor = FALSE)) - 1 + z", "gaussian", "t ~ 0 + z + (x || id)", {}),
    ("t ~ diag(x | id) + us(1 | g)", "gaussian", "t ~ (x || id) + (1 | g)", {}),
]


@pytest.mark.parametrize(("theirs", "family", "ours", "options"), SAME, ids=[s[0] for s in SAME])
def test_the_advice_gives_the_same_model(theirs, family, ours, options):
    expected = br.glm(ours, **{"data": DATA, "family": family} | options)
    assert_same(followed(refusal(theirs, family), family), expected)


@pytest.mark.parametrize("formula", ["share ~ x", "a / n ~ x"])
@pytest.mark.parametrize(
    ("family", "role"), [("binomial", "trials"), ("binomial", "weights"), ("bernoulli", "weights")]
)
def test_a_share_leads_to_the_count_of_events(formula, family, role):
    message = refusal(formula, family, link="probit", **{role: "n"})
    expected = br.logistic("a ~ x", DATA, trials="n", link="probit")
    assert_same(followed(message, family, link="probit"), expected)


def test_a_share_of_an_array_of_trials_is_not_sent_to_an_offset():
    assert "Multiply a share by its trials" in refusal("share ~ x", "binomial", trials=a + b)


def test_the_status_does_not_become_a_predictor_through_a_dot():
    data = DATA[["t", "s", "x"]]
    model = followed(refusal("Surv(t, s) ~ .", "weibull", data), "weibull", data)
    assert model.predictors == ["x"]


def test_a_row_with_no_status_does_not_become_an_event():
    data = DATA.assign(s=DATA.s.mask(DATA.index < 9))
    model = followed(refusal("Surv(t, s) ~ x", "weibull", data), "weibull", data)
    assert_same(model, br.glm("t ~ x", DATA[9:], family="weibull", censored=~seen[9:]))


def test_the_advice_works_on_a_dask_table():
    data = dd.from_pandas(DATA, npartitions=2)
    model = followed(refusal("Surv(t, s12) ~ x", "weibull", data), "weibull", data)
    assert model.priors == br.glm("t ~ x", DATA, family="weibull", **RIGHT).priors


@pytest.mark.parametrize(
    ("formula", "family", "reason"),
    [
        ("t ~ (1 | gr(g, cov = A))", "gaussian", "no cov="),
        ("t ~ (1 | gr(id, by = g))", "gaussian", "no by="),
        ("t ~ (1 | mm(g, k))", "gaussian", "one level"),
        ("t ~ (1 | p | g)", "gaussian", "not correlated"),
        ("t ~ ar1(0 + k | id)", "gaussian", "no covariance"),
        ("t ~ x + ar(start, id)", "gaussian", "no covariance"),
        ("t ~ me(x, u)", "gaussian", "taken as known"),
        ("t | mi() ~ x", "gaussian", "not imputed.*missing='drop'"),
        ("t | weights(u) ~ x", "gaussian", "whole numbers"),
        ("k ~ cs(x)", "ordinal", "same effect at every cutpoint"),
        ("s ~ x + strata(id)", "bernoulli", "no conditional likelihood"),
        ("Surv(t, s) ~ x + frailty(id)", "weibull", "nearest is a group term"),
        ("mvbind(x, z) ~ g", "gaussian", "one response"),
        ("t ~ te(x, z)", "gaussian", r"nearest is the surface s\(x, z\)"),
    ],
)
def test_a_model_that_we_lack_is_said_to_be_lacking(formula, family, reason):
    assert re.search(f"no counterpart here.*{reason}", refusal(formula, family))


def test_a_status_of_three_kinds_is_not_guessed():
    assert "one kind of event" in refusal("Surv(t, code) ~ x", "weibull")


@pytest.mark.parametrize("term", ["lag(x)", "dplyr::lag(x, 1)", "I(x - shift(x))"])
def test_a_lag_leads_to_a_shifted_column(term):
    message = refusal(f"t ~ {term}", "gaussian")
    table = eval(re.search(r"data\.assign\(.*?\)\)", message)[0], {"data": DATA})
    assert_allclose(table.previous[1:], x[:-1])
    assert "center" not in message


def test_rounding_keeps_its_digits():
    term = re.search(r"Write (.*)\.$", refusal("t ~ round(x, 1)", "gaussian"))[1]
    assert_allclose(br.linear(f"t ~ {term}", DATA)._spec.rows.x[:, 1], x.round(1))


@pytest.mark.parametrize("left", ["Surv(t, sen)", "t | cens(sen)", "cbind(a, sen)"])
def test_a_misspelt_column_in_a_peers_call_is_named(left):
    assert "Unknown column 'sen'. Did you mean 'seen'" in refusal(f"{left} ~ x", "gaussian")


def test_other_errors_are_left_alone():
    assert "'C(a)' is a factor" in refusal("C(a) ~ x", "binomial", trials="n")
    assert "Put each group term in brackets" in refusal("y ~ x + 1 | g", "hurdle_poisson")
    own = {"strata": np.exp}
    assert "Unknown column 'w'" in refusal("t ~ strata(x) + w", "weibull", functions=own)


@pytest.mark.parametrize(
    ("theirs", "ours", "response"),
    [
        ("nbinom2", "negativebinomial", "y"),
        ("negbinomial", "negativebinomial", "y"),
        ("Negative.Binomial", "negativebinomial", "y"),
        ("multinomial", "categorical", "k"),
        ("cumulative", "ordinal", "code"),
        ("zero_inflated_poisson", "zeroinflated_poisson", "y"),
        ("zero_inflated_negbinomial", "zeroinflated_negativebinomial", "y"),
        ("hurdle_negbinomial", "hurdle_negativebinomial", "y"),
        ("ziGamma", "hurdle_gamma", "y"),
        ("beta_family()", "beta", "u"),
        ("student", "studentt", "t"),
        ("logistic", "bernoulli", "s"),
        ("binomial", "bernoulli", "s"),
    ],
)
def test_a_peers_name_for_a_family_leads_to_ours(theirs, ours, response):
    advised = re.search(r"[Pp]ass family='(\w+)'", refusal(f"{response} ~ x", theirs))[1]
    assert br.glm(f"{response} ~ x", DATA, family=advised).family == ours


@pytest.mark.parametrize("name", ["zero_one_inflated_beta", "nbinom1", "quasipoisson", "sratio"])
def test_a_family_that_we_lack_is_not_taken_for_a_slip(name):
    message = refusal("y ~ x", name)
    assert "no such family" in message
    assert "Did you mean" not in message


def test_the_tables_of_names_agree_with_the_registry():
    """A family that is added must leave the list of those that we lack."""
    absent = {name for names in peer_names._ABSENT.values() for name in names.split()}
    assert not absent & set(REGISTRY)
    for advice in peer_names._SAME:
        arguments = advice.partition(".")[0]
        call = ast.parse(f"glm({arguments})", mode="eval").body
        assert call.keywords[0].value.value in REGISTRY
