"""What a formula means, what it may not do, and the limits."""

import itertools
import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import pytest
import simulated
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from simulated import design

import bayesreg as br
from bayesreg import BayesRegError, DataWarning

DATA = simulated.table(n=120).assign(
    h=np.repeat(["u", "v"], 60), k=np.resize(np.repeat(["p", "q", "r"], 6), 120)
)


@pytest.mark.parametrize(
    "terms",
    [
        *["1", "x - 1", "0 + x + g + h", "x * g", "g * h", "g:h", "0 + g:h", "x:g", "g / x"],
        *["(x + z + h)**2", "g * h * x", "h + h:k + x:h:k", "x * z - x", "0 + x:z + h"],
        *["C(w)", "C(g, contr.sum)", "C(g, contr.helmert)", "C(g, contr.poly)", "C(g, contr.diff)"],
        *["C(g, contr.treatment('c')) * x", "C(k, levels=['r', 'q', 'p'])", "C(w, contr.SAS())"],
        *["0 + C(g, contr.sum)", "log(t) + np.sqrt(t) + I(x**2) + {x * z}", "poly(x, 2):h"],
        *["scale(x) + center(z)", "poly(x, 3, raw=True)", "bs(x, df=5)", "cc(x, df=4) - 1"],
        *["bs(x, knots=[1, 2], degree=2)", "cr(x, df=4, constraints='center')", "standardize(x)"],
    ],
)
def test_the_design_is_formulaics(terms):
    model, expected = br.linear(f"y ~ {terms}", DATA), formulaic.model_matrix(terms, DATA)
    assert model.parameters[:-1] == list(expected.columns)
    assert_allclose(design(model), expected, atol=1e-12)


def test_the_dot_leaves_out_columns_with_other_roles():
    table = DATA[["y", "x", "z", "o", "w", "t", "g"]]
    model = br.linear("y ~ . - z + offset(o) + (x | g)", table, weights="w", sigma="t")
    assert model._spec.recipe.design.names == ("Intercept", "x")


def test_comparisons_and_branches():
    model = br.linear("y ~ 0 + I(g == 'a') + I((x > 1) & ~(z > 0)) + where(x < 2, x, -z)", DATA)
    x, z = DATA.x, DATA.z
    assert_array_equal(design(model).T, [DATA.g == "a", (x > 1) & (z <= 0), x.where(x < 2, -z)])


STATEFUL = [
    *["scale(x)", "center(x)", "standardize(x)", "poly(x, 2)", "bs(x, df=4)", "cc(x, df=3) - 1"],
    *["cr(x, df=3, constraints='center')", "I(center(x)**2)", "scale(log(t)):h"],
    *["poly(scale(x), 2)", "C(center(x) > 0)"],
]


@pytest.mark.parametrize("term", STATEFUL)
@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_training_state_is_reused(term, family):
    table = DATA.assign(y=simulated.table(family, n=120).y)
    model = br.glm(f"y ~ {term}", table, family=family)
    for rows in ([5], [5, 5], list(np.argsort(DATA.x)[-9:])):
        assert_allclose(design(model, table.iloc[rows]), design(model)[rows], atol=1e-12)


def test_state_is_reused_in_the_response_offsets_and_group_terms():
    spec = br.linear("scale(y) ~ offset(center(z)) + (scale(x) | g)", DATA)._spec
    rows = spec.rows_of(DATA[:2], response=True)
    assert_allclose(rows.y, ((DATA.y - DATA.y.mean()) / DATA.y.std())[:2])
    assert_allclose(rows.offset, (DATA.z - DATA.z.mean())[:2])
    assert_allclose(rows.groups[0].values[:, 1], ((DATA.x - DATA.x.mean()) / DATA.x.std())[:2])


def test_a_spline_is_extended_past_its_range_with_a_notice():
    new = pd.DataFrame({"x": [DATA.x.min(), DATA.x.max(), DATA.x.max() + 0.1]})
    model = br.linear("y ~ bs(x, df=4)", DATA)
    with pytest.warns(DataWarning, match="1 of 3 rows lie outside the training range"):
        found = design(model, new)
    assert_allclose(found[:2], design(model, new[:2]))
    extended = br.linear("y ~ bs(x, df=4, extrapolation='extend')", DATA)
    assert_allclose(found, design(extended, new))
    with pytest.raises(BayesRegError, match="bs"):
        design(br.linear("y ~ bs(x, df=4, extrapolation='raise')", DATA), new)


@pytest.mark.parametrize("term", ["x - mean(x)", "x - x.mean()", "x / np.std(x)", "x / max(x)"])
def test_whole_columns_are_refused(term):
    with pytest.raises(BayesRegError, match=r"center\(x\)"):
        br.linear(f"y ~ I({term})", DATA)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        *[(f, "one response") for f in ("", "y", "~ x", "y ~", "y:z ~ x", "y, z ~ x", "y ~ x ~ z")],
        ("y ~ (x", "brackets"),
        ("y ~ x z", "cannot be read"),
        ("y ~ x +", "cannot be read"),
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ 2:x", r"I\(2 \* x\)"),
        ("y ~ 0", "no intercept and no predictor"),
        ("y ~ x + y", "also a predictor"),
        ("cbind(w, t) ~ x", "trials="),
        ("y ~ x:offset(o)", "term of its own"),
        ("y ~ x - offset(o)", "not subtracted"),
        ("y ~ offset(g)", "'g' must hold numbers"),
        ("y ~ log(g)", "'g' must hold numbers"),
        ("y ~ log(t, 2)", "1 argument"),
        ("y ~ I(g == 'A')", "Unknown level"),
        ("y ~ C(g, Treatment('q'))", "does not suit the levels"),
        ("y ~ C(g, levels=['a', 'b'])", "leaves out"),
        ("y ~ poly(w, 3)", "4 different values"),
        ("y ~ scale(x * 0)", "constant"),
        ("y ~ scale(x, z)", "must be a constant"),
        ("poly(x, 2) ~ z", "one column"),
        ("y ~ x + 1 | g", "in brackets"),
        *[(f"y ~ ({t})", "group term") for t in ("1 |", "| g", "0 | g", "1 | log(t)", "1 | g | h")],
        ("y ~ (1 | g) + (x | g)", "two parameters named"),
    ],
)
def test_slips_get_advice(formula, message):
    with pytest.raises(BayesRegError, match=message):
        br.linear(formula, DATA)


PIECES = ["x", "z", "g", "1", "0", "2", ".", "'a'", "`x`", "C(", "I(", "scale(", "offset(", "bs("]
PIECES += [*"+-*/:^|~(),`[]{}=' ", "**", "||", "+", ")", "%in%"]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=9))
@pytest.mark.filterwarnings("ignore::bayesreg.errors.DataWarning", "ignore::SyntaxWarning")
def test_any_text_gives_a_model_or_our_error(pieces):
    try:
        model = br.linear("y ~ " + " ".join(pieces), DATA[["y", "x", "z", "g"]])
    except BayesRegError:
        return
    assert np.isfinite(design(model)).all()


# Group terms

G, H = [f"[{g}]" for g in "abcdef"], ["[u]", "[v]"]
CELLS = [f"[{h}:{g}]" for h, g in itertools.product("uv", "abcdef")]


@pytest.mark.parametrize(
    ("terms", "effects", "correlations"),
    [
        ("(1 | g)", {"Intercept|g": G}, []),
        ("(1 + x | g)", {"Intercept|g": G, "x|g": G}, ["cor(Intercept,x|g)"]),
        ("(x|g)", {"Intercept|g": G, "x|g": G}, ["cor(Intercept,x|g)"]),
        ("(0 + x | g)", {"x|g": G}, []),
        ("(x - 1 | g)", {"x|g": G}, []),
        ("(1 + x || g)", {"Intercept|g": G, "x|g": G}, []),
        ("(1 | g) + (0 + x | g)", {"Intercept|g": G, "x|g": G}, []),
        ("(1 | h/g)", {"Intercept|h": H, "Intercept|h:g": CELLS}, []),
        ("(1 | h:g)", {"Intercept|h:g": CELLS}, []),
        ("(1 | g) + (1 | h)", {"Intercept|g": G, "Intercept|h": H}, []),
        ("(h | g)", {"Intercept|g": G, "h[T.v]|g": G}, ["cor(Intercept,h[T.v]|g)"]),
        ("(1 | w)", {"Intercept|w": ["[1]", "[2]", "[3]"]}, []),
    ],
)
def test_group_syntax(terms, effects, correlations):
    sds = [f"sd({name})" for name in effects]
    levels = [name + level for name, found in effects.items() for level in found]
    for formula in (f"y ~ x + {terms}", f"y ~ {terms} + x"):
        found = br.linear(formula, DATA).parameters
        assert found == ["Intercept", "x", "sigma", *sds, *correlations, *levels]


def test_rows_find_their_levels_and_new_ones_are_kept_apart():
    spec = br.linear("y ~ (x | h/g)", DATA)._spec
    new = pd.DataFrame({"x": [1, 2, 3, 4], "h": ["v", "v", "new", "v"], "g": ["b", "q", "b", "q"]})
    found = []
    for group, rows in zip(
        spec.recipe.groups, spec.rows_of(new, response=False).groups, strict=True
    ):
        found.append([(group.levels + rows.new)[k] for k in rows.level])
        assert_array_equal(rows.values.T, [[1, 1, 1, 1], new.x])
    assert found == [list(new.h), ["v:b", "v:q", "new:b", "v:q"]]


def test_labels_with_colons_do_not_merge():
    table = DATA.assign(a=np.resize(["p:q", "p"], 120), b=np.resize(["r", "q:r"], 120))
    assert len(br.linear("y ~ (1 | a:b)", table)._spec.recipe.groups[0].levels) == 2


# The allow-list

OFF_THE_LIST = [
    "open('marker', 'w')",
    "I(x + len(open('marker', 'w').name))",
    "__import__('os').mkdir('marker')",
    "np.save('marker', x)",
    "x.to_csv('marker')",
    "eval('x')",
    "getattr(x, 'real')",
    "I(x.real)",
    "I(x.__class__)",
    "I(x[0])",
    "np.log.reduce(x)",
    "I((lambda: x)())",
    "I([v for v in x])",
    "I((v := x))",
    "I(f'{x}')",
    "log(*x)",
    "scale(x, **z)",
    "scale(x, _state=1)",
    "C(g, open('marker', 'w'))",
    "poly(x, degree=int('2'))",
    "{open('marker', 'w')}",
]
PLACES = ["y ~ {}", "{} ~ x", "y ~ z:{}", "y ~ offset({})", "y ~ ({} | g)", "y ~ (1 | {})"]


@pytest.mark.parametrize("term", OFF_THE_LIST)
def test_code_is_refused_before_anything_is_evaluated(term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = []
    for place in [*PLACES, "y ~ z - {}", "y ~ [{} ~ z]", "{} ~ ."]:
        with pytest.raises(BayesRegError):
            br.linear(place.format(term) + " + spy(z)", DATA, functions={"spy": calls.append})
    with pytest.raises(BayesRegError, match="not allowed|cannot be read"):
        br.linear(f"y ~ {term}", DATA)
    assert not calls
    assert not list(tmp_path.iterdir())


def test_the_callers_variables_are_out_of_reach():
    with pytest.raises(BayesRegError, match="Unknown column 'DATA'"):
        br.linear("y ~ I(x + DATA)", DATA)


def test_own_functions():
    functions = {"hinge": lambda x, at: np.maximum(x - at, 0), "wave": lambda x: np.c_[x, x**2]}
    model = br.linear("y ~ 0 + hinge(x, at=1) + wave(z)", DATA, functions=functions)
    assert model.parameters == ["hinge(x, at=1)", "wave(z)[0]", "wave(z)[1]", "sigma"]
    expected = np.c_[np.maximum(DATA.x - 1, 0), DATA.z, DATA.z**2]
    assert_array_equal(design(model, DATA[:1]), expected[:1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x - x.mean(), "from that row alone"),
        (np.cumsum, "from that row alone"),
        (np.mean, "one value per row"),
        (lambda x: x.nothing, "could not be evaluated"),
        ("log", "must map names to functions"),
    ],
)
def test_own_functions_are_checked(function, message):
    with pytest.raises(BayesRegError, match=message):
        br.linear("y ~ f(x)", DATA, functions={"f": function})


# Limits


def columns(count, mark):
    return mark.join(f"c{k}" for k in range(count))


@pytest.fixture(scope="module")
def wide():
    rows = np.arange(200_000)
    table = {f"c{k}": rows[:1].repeat(len(rows)).astype("int8") for k in range(60)}
    labels = {f"f{k}": pd.Categorical((rows >> k) % 2) for k in range(12)}
    factors = {"a": rows % 3000, "b": rows % 2999, "id": rows % 20_000}
    return pd.DataFrame(table | labels | factors | {"y": np.sin(rows), "x": np.cos(rows)})


LIMITS = {
    "length": "x + " * 20_000 + "x",
    "nesting": "(" * 500 + "x" + ")" * 500,
    "cannot be read": "I(" + "-" * 5000 + "x)",
    "A term's nesting": "I(" + "x + " * 300 + "x)",
    "expansion comes": columns(40, " * "),
    "formula's expansion": f"({columns(60, ' + ')})**6",
    "The formula's expansion": ".**9",
    "order": "(c0 + c1)**999999999999",
    "columns of poly": "poly(x, 10**9)",
    "columns of bs": "bs(x, df=1e9)",
    "levels of": "C(id)",
    "design columns": "C(a % 100):C(b % 101)",
    "size of the design": "C(a)",
    "levels in the contrast": "C(a, Sum)",
    "factors in one interaction": ":".join(f"f{k}" for k in range(12)),
    "effects per level": f"({columns(11, ' + ')} | a)",
    "group terms": " + ".join(f"(1 | c{k})" for k in range(60)),
}


@pytest.mark.parametrize("what", LIMITS)
def test_limits_refuse_before_the_memory_is_taken(wide, what):
    tracemalloc.start()
    try:
        with pytest.raises(BayesRegError, match=what):
            br.linear(f"y ~ {LIMITS[what]}", wide)
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()


def test_huge_numbers_overflow_rather_than_grow():
    with pytest.raises(BayesRegError, match="must be finite"):
        br.linear("y ~ I(x * 9**9**9**9)", DATA)


def test_huge_weights_are_not_written_out():
    assert "120,000,000,000" in str(br.linear("y ~ x", DATA, weights=10**9))


def test_real_use_is_far_below_the_limits():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(700, 601))).add_prefix("c")
    assert len(br.linear(f"c600 ~ {columns(600, ' + ')}", table).parameters) == 602
    assert len(br.linear(f"c600 ~ ({columns(30, ' + ')})**2", table).parameters) == 467


def test_a_large_numeric_table_is_copied_only_for_the_frame_and_the_design():
    x = np.random.default_rng(0).normal(size=(100_000, 20))
    y = np.sin(x[:, 0])
    tracemalloc.start()
    try:
        br.linear(x, y)
        assert tracemalloc.get_traced_memory()[1] < 2.5 * x.nbytes
    finally:
        tracemalloc.stop()
