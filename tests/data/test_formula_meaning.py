"""The formula fitted is the one typed: nothing is dropped, merged or counted twice in silence."""

import re

import numpy as np
import pandas as pd
import pytest
import simulated
from dask_tables import cut
from numpy.testing import assert_allclose, assert_array_equal
from simulated import design

import bayesreg as br
from bayesreg import BayesRegError, DataWarning

DATA = simulated.table(n=120).assign(
    h=np.repeat(["u", "v"], 60), k=np.resize(np.repeat(["p", "q", "r"], 6), 120)
)
DATA["on"] = (DATA.o > 0).astype(int)
x, z, y, t, w, g, on = (DATA[name] for name in ("x", "z", "y", "t", "w", "g", "on"))


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        ("y - z", y - z),
        ("y + z", y + z),
        ("y/t", y / t),
        ("y*100", y * 100),
        ("y*y", y * y),
        ("y - 1", y - 1),
        ("-y", -y),
        ("y^2 + 1", y**2 + 1),
        ("log(t) - log(w)", np.log(t / w)),
        ("((y - z)) / (t + 1)", (y - z) / (t + 1)),
        ("{y - z}", y - z),
        ("y > 0 & z > 0", (y > 0) & (z > 0)),
        ("y -\n z", y - z),
    ],
)
def test_the_left_side_is_arithmetic(left, expected):
    model = br.linear(f"{left} ~ x", DATA)
    assert_allclose(model._spec.rows.y, expected)
    streamed = br.linear(f"{left} ~ x", cut(DATA, (50,)))
    assert streamed._spec.moments.mean[-1] == pytest.approx(expected.mean())


def test_the_dot_leaves_out_every_column_of_the_left_side():
    assert br.linear("y - z ~ .", DATA[["y", "z", "x"]]).predictors == ["x"]


def test_a_factor_on_the_left_is_a_binary_response():
    assert_array_equal(br.logistic("factor(on) ~ x", DATA)._spec.rows.y, on)


@pytest.mark.parametrize(
    ("terms", "fitted", "advice"),
    [
        ("(x - 3)^2", "x", "I((x - 3) ** 2)"),
        ("(x - z)**2", "x", "I((x - z) ** 2)"),
        ("(x:z)^2", "x:z", "I((x * z) ** 2)"),
        ("x*x", "x", "I(x * x)"),
        ("x:x", "x", "I(x * x)"),
        ("x*z*x", "x*z", "I(x * z * x)"),
        ("x + z + x", "x + z", "I(x + x)"),
        ("log(t) + log( t )", "log(t)", "I(log(t) + log(t))"),
        ("C(w) + factor(w)", "C(w)", "added twice"),
        ("x - z", "x", "I(x - z)"),
        ("x - 3", "x", "I(x - 3)"),
        ("x - 2*z", "x", "I(x - 2 * z)"),
        ("-x + z", "z", "I(-x)"),
        ("(x + 1)", "x", "I(x + 1)"),
        ("(x - 1)", "x", "I(x - 1)"),
        ("z:(x - 1)", "z:x", "I(x - 1)"),
        ("z*(1 + x)", "z*x", "I(z * (1 + x))"),
        ("1/t", "t", "I(1 / t)"),
        ("x/t", "x + x:t", "I(x / t)"),
        ("x/(t + w)", "x + x:t + x:w", "I(x / (t + w))"),
        ("0 + x + 1", "x", "added again"),
        ("x + offset(o) + offset( o )", "x + offset(o)", "offset(2 * o)"),
        ("(x*x | g)", "(x | g)", "I(x * x)"),
        ("(x - z | g)", "(x | g)", "I(x - z)"),
        ("(1 | g/g)", "(1 | g)", "crossed with itself"),
    ],
)
def test_what_is_lost_is_named_with_its_spelling(terms, fitted, advice):
    with pytest.warns(DataWarning, match=re.escape(advice)):
        model = br.linear(f"y ~ {terms}", DATA)
    meant = br.linear(f"y ~ {fitted}", DATA)
    assert model.parameters == meant.parameters
    assert_array_equal(model._spec.rows.offset, meant._spec.rows.offset)


def test_a_loss_is_named_each_time_and_on_dask():
    for table in (DATA, DATA, cut(DATA, (50,))):
        with pytest.warns(DataWarning, match=r"I\(x \* x\).*The model is y ~ x$") as caught:
            br.linear("y ~ x*x", table)
        assert len(caught) == 1


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("log(t) ~ t + x", "predicts the response from itself"),
        ("y ~ x + I(y > 0)", "predicts the response from itself"),
        ("y ~ g + (1 | g)", "intercept twice"),
        ("y ~ C(w) + (x | w)", "intercept twice"),
        ("y ~ (1 | g) + (1 | copy)", "same groups"),
        ("y ~ (1 | h/half)", "same groups"),
    ],
)
def test_what_enters_twice_is_named(formula, message):
    with pytest.warns(DataWarning, match=message):
        br.linear(formula, DATA.assign(copy=g.str.upper(), half=DATA.h))


@pytest.mark.parametrize(
    "formula",
    [
        *["y ~ x*z + x*h", "y ~ x + z + x*z", "y ~ (x + z + h)^2", "y ~ x*z*h - x:z:h"],
        *["y ~ 1 + x", "y ~ x + 1", "y ~ -1 + x", "y ~ 0 + x - 1", "y ~ (1 + x):h - 1", "y ~ x^1"],
        *["y ~ g/x", "y ~ on/x", "y ~ x + I(x^2)", "y ~ x + offset(x)", "y - z ~ z", "y/t ~ t"],
        *[
            "y ~ . - y",
            "y ~ . + x:z",
            "y ~ x * (. - g - k)",
            "y ~ . - g + (1 | g)",
            "y ~ (1 | t/w)",
        ],
        *["y ~ w + (1 | w)", "y ~ g + (0 + x | g)", "y ~ (x - 1 | g) + (1 | g)"],
    ],
)
def test_ordinary_formulas_pass_without_a_notice(formula, recwarn):
    br.linear(formula, DATA)
    assert not recwarn.list


@pytest.mark.parametrize(
    ("typed", "ours"),
    [
        ("x %in% h", "x:h"),
        ("h + x %in% h", "h/x"),
        ("z * x %in% h", "z + x:h + z:x:h"),
        ("x %in% (h + k)", "x:h:k"),
        ("I(x^2)", "I(x**2)"),
        ("factor(w) + as.factor(on)", "C(w) + C(on)"),
        ("factor(w, levels = c(3, 1, 2))", "C(w, levels=[3, 1, 2])"),
        ("relevel(g, ref = 'c')", "C(g, Treatment('c'))"),
        ("relevel(factor(w), '2')", "C(w, Treatment('2'))"),
        ("stats::poly(x, 2, raw = TRUE)", "poly(x, 2, raw=True)"),
        ("scale(x, scale = F)", "scale(x, scale=False)"),
        ("bs(x, knots = c(1, 2), intercept = TRUE)", "bs(x, knots=[1, 2], include_intercept=True)"),
        ("(x > 2) * h", "I(x > 2) * h"),
        ("factor(w, levels = 3:1)", "C(w, levels=[3, 2, 1])"),
        ("poly(x, 2L)", "poly(x, 2)"),
        ("C(k, sum)", "C(k, contr.sum)"),
        ("C(w, contr.sum(3)) + C(k, contr.poly(3))", "C(w, contr.sum) + C(k, contr.poly)"),
        ("(1 | factor(w)) + (0 + x | C(g):h)", "(1 | w) + (0 + x | g:h)"),
    ],
)
def test_r_spellings_give_our_model(typed, ours):
    found, expected = (br.linear(f"y ~ {terms}", DATA) for terms in (typed, ours))
    assert found.parameters == expected.parameters
    assert_array_equal(design(found), design(expected))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x^2 + 1)", x**2 + 1),
        ("I(-x^2 * 3)", -(x**2) * 3),
        ("I(t^(1 + 2))", t**3),
        ("I(5 * t %% 3)", 5 * (t % 3)),
        ("I((5 * t) %% 3)", (5 * t) % 3),
        ("I(t %/% 2 %% 3 + 7 * t % 4)", t // 2 % 3 + 7 * t % 4),
        ("I(on | x > 2)", (on == 1) | (x > 2)),
        ("I(x > 2 & z < 0 || !t == 3)", (x > 2) & (z < 0) | (t != 3)),
        ("I(t != 3)", t != 3),
        ("I(1 < x < 3)", (x > 1) & (x < 3)),
        ("I(g %in% c('a', 'c'))", g.isin(["a", "c"])),
        ("I('a' == g)", g == "a"),
        ("I(on == TRUE)", on),
        ("I(on != T)", 1 - on),
        ("I(t %in% 2:4 & x > 2)", t.between(2, 4) & (x > 2)),
        ("I(t %in% c(-1:2, 5L))", t.isin([-1, 0, 1, 2, 5])),
        ("ifelse(x > 2, yes = z, no = -1)", z.where(x > 2, -1)),
        ("pmin(x, z, 0.5)", np.minimum(np.minimum(x, z), 0.5)),
        ("pmax(x, 2)", np.maximum(x, 2)),
        ("as.numeric(g == 'b')", g == "b"),
        ("as.integer(x > 2)", x > 2),
        ("sin(pi * ceiling(x) / 2)", np.sin(np.pi * np.ceil(x) / 2)),
    ],
)
def test_r_expressions_have_r_values(term, expected):
    assert_allclose(design(br.linear(f"y ~ {term}", DATA))[:, 1], expected)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ 2*x", "I(2 * x)"),
        ("y ~ x/2", "I(x / 2)"),
        ("y ~ z + x + 3", "I(x + 3)"),
        ("y ~ (x + 3)^2", "I((x + 3) ** 2)"),
        ("y ~ log(t)^2", "I(log(t)**2)"),
        ("y ~ t^0.5", "I(t**0.5)"),
        ("y ~ t^-1", "I(t^-1)"),
        ("y ~ z + t %% 2", "I(t %% 2)"),
        ("y ~ z + x > 2", "I(x > 2)"),
        ("y ~ x %*% z", "I(a * b)"),
        ("y ~ t %/% w", "I(t %/% w)"),
        ("y ~ h:(x %z% t)", "the only % operator"),
        ("y ~ (x %+% z | g)", "cannot be read"),
        ("y ~ (x > 2 | z > 0)", "I(x > 2 | z > 0)"),
        ("y ~ I(t %in% 1:2 * 3)", "cannot be read"),
        ("y ~ I(t %in% 1:999999999)", "the limit is"),
        ("y ~ C(w, contr.treatment(3, base = 2))", "C(w, Treatment("),
        ("y ~ C(w, base = 2)", "C(w, Treatment("),
        ("y ~ x - offset(log(t))", "offset(-log(t))"),
        ("y ~ x + offset(y)", "also an offset"),
        ("y ~ (1 | g:h) + (1 | h:g)", "two parameters"),
        ("y ~ (0 + x:z | g) + (0 + z:x | g)", "two parameters"),
        ("y ~ (1 + . | g)", "name the columns"),
        ("y ~ (1 | interaction(g, h))", "Write g:h"),
        ("y ~ lo(z, span = 0.5)", "s(z)"),
        ("y ~ log(t, base = 10)", "log10(t)"),
        ("y ~ relevel(factor(w), ref = 2)", "C(w, Treatment("),
        ("y ~ ifelse(x > 2, 'high', 'low')", "C(x > 2)"),
        ("y ~ as.numeric(g)", "'g' must hold numbers"),
        ("y ~ d$x", "as x."),
        ("y # z ~ x", "cannot be read"),
        ("cbind(w, t - w) ~ x", "br.logistic('w ~ x', data, trials='t')"),
        ("cbind(w, t) ~ x", "holds w + t"),
        ("w | trials(9) ~ x", "br.logistic('w ~ x', data, trials=9)"),
        ("y | weights(w) ~ x", "'y ~ x', and pass weights='w'"),
        ("y | cens(on) ~ x", "censored='censored'"),
        ("y | on ~ x", "I(y | on)"),
    ],
)
def test_a_refusal_gives_our_spelling_of_that_term(formula, advice):
    with pytest.raises(BayesRegError, match=re.escape(advice)):
        br.linear(formula, DATA)


@pytest.mark.parametrize("name", ["factor", "ifelse", "relevel", "ns", "s", "c", "pmin", "float"])
def test_a_function_of_ones_own_beats_a_new_name(name):
    model = br.linear(f"{name}(y) ~ {name}(x)", DATA, functions={name: lambda v: 3 * v})
    assert model.parameters == ["Intercept", f"{name}(x)", "sigma"]
    assert_array_equal([design(model)[:, 1], model._spec.rows.y], [3 * x, 3 * y])


def test_a_function_of_ones_own_does_not_change_what_an_r_name_means():
    model = br.linear("y ~ ifelse(x > 2, z, 0)", DATA, functions={"where": lambda *v: v[0]})
    assert_array_equal(design(model)[:, 1], z.where(x > 2, 0))


@pytest.mark.parametrize("name", ["pi", "TRUE", "T"])
def test_a_column_beats_an_r_constant(name):
    model = br.linear(f"y ~ I(x * {name})", DATA.assign(**{name: w}), weights=name)
    assert_array_equal(design(model)[:, 1], x * w)


def test_labels_are_compared_by_value():
    other = np.resize(["b", "a", "a", "e"], len(DATA))
    table = DATA.assign(other=pd.Categorical(other, ["e", "b", "a"]))
    assert_array_equal(design(br.linear("y ~ I(g == other)", table))[:, 1], g == other)
    model = br.linear(
        "y ~ I(w != 2) + I(g != '1:2L')",
        DATA.astype({"w": "category"}).assign(g=g.replace("a", "1:2L")),
    )
    assert_array_equal(design(model)[:, 1:].T, [w != 2, g != "a"])


def test_a_baseline_that_r_would_read_as_the_number_of_levels():
    with pytest.warns(DataWarning, match=r"3 is the baseline.*the baseline is '1'"):
        typed = br.linear("y ~ C(w, contr.treatment(3))", DATA)
    assert_array_equal(design(typed), design(br.linear("y ~ C(w, Treatment(3))", DATA)))


def test_a_label_may_hold_brackets():
    table = DATA.assign(band=pd.cut(x, [-9, 2, 9]).astype(str))
    model = br.linear("y ~ C(band, Treatment('(2, 9]'))", table)
    assert_array_equal(design(model)[:, 1], x <= 2)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ " + ":".join(["x", "z"] * 3000),
        "y ~ " + "-" * 9000 + "x" + " *" * 9,
        "-" * 20_000 + "y ~ x",
        "y" + " + z" * 9000 + " ~ x",
        "y ~ I(" + "x^" * 9000 + "x)",
        "y ~ I(" + "on & " * 5000 + "on)",
        "y ~ " + "log(" * 5000 + "x" + ")" * 5000,
        "y ~ offset(" + "!" * 9000 + "x)",
    ],
    ids=range(8),
)
def test_deep_formulas_are_refused(formula):
    with pytest.raises(BayesRegError):
        br.linear(formula, DATA)
