"""What `s(x)` and `mo(x)` mean in a formula, their bases and priors, and what they refuse."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import integrate, interpolate

import bayesreg as br
from bayesreg.model.terms.splines import Spline

P = br.Prior
RNG = np.random.default_rng(0)
GRADES = ["low", "middle", "high"]
DATA = pd.DataFrame(
    {
        "x": RNG.gamma(3, size=120),
        "z": RNG.normal(size=120),
        "u": RNG.normal(5, 1, 120),
        "g": RNG.choice(list("abc"), 120),
        "hour": np.arange(120) % 24,
        "few": np.arange(120) % 4,
        "grade": RNG.choice(GRADES, 120),
        "w": RNG.integers(1, 4, 120),
        "y": RNG.normal(size=120),
    }
)


def columns(formula, data=DATA, new=None, **options):
    terms = br.linear(formula, data, **options)._spec.rows_of(new, response=False).terms
    return np.hstack([term.values for term in terms])


def test_the_prior_of_a_curve_is_the_integral_of_its_squared_second_derivative():
    spline = Spline.learn(DATA[["x"]].to_numpy(), None, 12)
    grid = np.linspace(DATA.x.min(), DATA.x.max(), 20_001)
    bends = np.diff(spline(grid[:, None]), 2, axis=0) / (grid[1] - grid[0]) ** 2
    penalty = integrate.trapezoid(bends[:, :, None] * bends[:, None, :], grid[1:-1], axis=0)
    np.testing.assert_allclose(penalty / penalty[1, 1], np.diag([0] + [1] * 10), atol=1e-4)


def test_a_full_basis_gives_scipys_smoothing_spline():
    x, y = np.sort(DATA.x[:25].to_numpy()), DATA.y[:25].to_numpy()
    spline, grid = Spline.learn(x[:, None], None, 25), np.linspace(x[0], x[-1], 20_001)
    bends = np.diff(spline(grid[:, None])[:, 1], 2) / (grid[1] - grid[0]) ** 2
    ridge = np.diag([0, 0] + [0.3 * integrate.trapezoid(bends**2, grid[1:-1])] * 23)
    basis, there = (np.column_stack([np.ones(len(v)), spline(v[:, None])]) for v in (x, grid))
    ours = there @ np.linalg.solve(basis.T @ basis + ridge, basis.T @ y)
    np.testing.assert_allclose(
        ours, interpolate.make_smoothing_spline(x, y, lam=0.3)(grid), atol=1e-4
    )


def test_a_full_surface_is_scipys_thin_plate_spline_of_the_standardised_columns():
    x, y, new = DATA[["x", "z"]][:20].to_numpy(), DATA.y[:20], DATA[["x", "z"]][20:].to_numpy()
    spline = Spline.learn(x, None, 20)
    basis, there = (np.column_stack([np.ones(len(v)), spline(v)]) for v in (x, new))
    theirs = interpolate.RBFInterpolator(x / x.std(0), y, kernel="thin_plate_spline")
    np.testing.assert_allclose(there @ np.linalg.solve(basis, y), theirs(new / x.std(0)), atol=1e-7)


@pytest.mark.parametrize("term", ["s(x)", "s(x, z)", "s(x, by=g)"])
def test_the_basis_and_the_priors_are_free_of_units_and_of_the_order_of_rows(term):
    other = DATA.assign(x=1e6 + 1e3 * DATA.x, z=1e-7 * DATA.z)
    found = columns(f"y ~ {term}", other.sample(frac=1, random_state=0), other)
    np.testing.assert_allclose(found, columns(f"y ~ {term}"), atol=1e-7)
    assert br.linear(f"y ~ {term}", other).priors == br.linear(f"y ~ {term}", DATA).priors


def test_weights_are_repeats():
    formula, repeated = "y ~ s(x, by=g) + s(z, by=u) + mo(few)", DATA.loc[DATA.index.repeat(DATA.w)]
    np.testing.assert_allclose(
        columns(formula, weights="w"), columns(formula, repeated, DATA), atol=1e-9
    )
    assert br.linear(formula, DATA, weights="w").priors == br.linear(formula, repeated).priors


def test_a_rows_columns_do_not_depend_on_the_others():
    formula = "y ~ s(x, by=g) + s(z, u) + s(hour, period=24) + mo(few)"
    np.testing.assert_allclose(columns(formula, new=DATA[7:8]), columns(formula)[7:8], atol=1e-10)


def test_beyond_the_data_a_curve_goes_on_straight_and_a_cycle_wraps():
    end = DATA.x.max()
    new = pd.DataFrame({"x": end + np.array([-1e-5, 0, 1, 2, 50])})
    with pytest.warns(
        br.DataWarning, match=r"3 of 5 rows lie outside the training range of s\(x\)"
    ):
        slopes = np.diff(columns("y ~ s(x)", new=new), axis=0) / np.diff(new.x)[:, None]
    np.testing.assert_allclose(slopes, np.tile(slopes[0], (4, 1)), atol=1e-6)
    days = pd.DataFrame({"hour": [3.5, 27.5, -20.5, 24 - 1e-9, 0]})
    found = columns("y ~ s(hour, cyclic=TRUE, period=2 * 12)", new=days)
    np.testing.assert_allclose(found[[1, 2, 3]], found[[0, 0, 4]], atol=1e-8)


def test_a_factor_gives_centred_curves_and_its_main_effect_and_a_number_is_not_centred():
    model = br.linear("y ~ s(x, by=g, k=5)", DATA)
    sds = [f"sd(s(x):g[{level}])" for level in "abc"]
    assert model.parameters == ["Intercept", "g[T.b]", "g[T.c]", "sigma", *sds]
    assert br.linear("y ~ g + s(x, by=g)", DATA).parameters == model.parameters
    assert "g[T.b]" not in br.linear("y ~ s(x, by=g) + (1 | g)", DATA).parameters
    # Every level has the columns of the one smooth, which are centred on all rows.
    curves = sum(np.hsplit(columns("y ~ s(x, by=g)")[:, 3:], 3))
    np.testing.assert_allclose(curves, columns("y ~ s(x)")[:, 1:], atol=1e-12)
    np.testing.assert_allclose(curves.mean(axis=0), 0, atol=1e-12)
    assert br.linear("y ~ s(x, by=u)", DATA).parameters == ["Intercept", "sigma", "sd(s(x):u)"]
    assert np.linalg.lstsq(columns("y ~ s(x, by=u)"), DATA.u)[1] < 1e-18


@pytest.mark.parametrize(("plain", "term"), [("x", "s(x)"), ("z", "s(x, z)"), ("few", "mo(few)")])
def test_a_plain_term_beside_its_smooth_is_dropped_with_a_notice(plain, term):
    with pytest.warns(br.DataWarning, match="holds the straight effect"):
        both = columns(f"y ~ {plain} + {term}")
    np.testing.assert_array_equal(both, columns(f"y ~ {term}"))


@pytest.mark.parametrize(
    ("terms", "width"),
    [
        ("x * g + s(x)", 6 + 8),
        ("scale(x) + s(x)", 2 + 8),
        ("u + s(x, by=u)", 2 + 9),
        ("s(x) + s(x, by=g)", 3 + 9 + 26),
        ("s(x) + s(x, z)", 1 + 9 + 28),
        ("hour + s(hour, period=24)", 2 + 8),
    ],
)
def test_a_straight_part_is_in_the_model_once(terms, width):
    assert columns(f"y ~ {terms}").shape[1] == width


def test_a_straight_part_that_another_column_copies_is_pointed_out():
    with pytest.warns(br.DataWarning, match=r"straight part of s\(x\) is collinear"):
        br.linear("y ~ copy + s(x)", DATA.assign(copy=2 * DATA.x))


def test_a_dot_leaves_out_the_smoothed_column_and_your_own_function_wins():
    assert br.linear("y ~ . + s(x)", DATA[["y", "x", "z"]]).parameters[:3] == [
        *("Intercept", "z", "sigma")
    ]
    assert br.linear("y ~ s(x)", DATA, functions={"s": np.sqrt}).parameters[1] == "s(x)"
    odd = DATA.rename(columns={"x": "dose (mg/l)"})
    assert br.linear("y ~ s(`dose (mg/l)`)", odd).parameters[-1] == "sd(s(`dose (mg/l)`))"


def test_the_default_k_gives_way_to_few_values_or_rows():
    assert columns("y ~ s(v)", DATA.assign(v=DATA.hour % 7)).shape[1] == 7
    assert columns("y ~ s(x)", DATA[:9]).shape[1] == 6


def test_every_way_to_state_an_order_gives_the_same_steps():
    expected = DATA.grade.map(GRADES.index).to_numpy()[:, None] >= np.arange(3)
    ordered = DATA.assign(grade=pd.Categorical(DATA.grade, GRADES, ordered=True))
    enum = pl.from_pandas(DATA).with_columns(pl.col("grade").cast(pl.Enum(GRADES)))
    for term, data in [
        ("mo(grade)", ordered),
        ("mo(grade)", enum),
        ("mo(grade)", DATA.assign(grade=10 * DATA.grade.map(GRADES.index))),
        (f"mo(grade, levels={GRADES})", DATA),
        ("mo(factor(grade, levels=c('low', 'middle', 'high')))", DATA),
    ]:
        np.testing.assert_array_equal(columns(f"y ~ {term}", data), expected)
    steps = ["mo(grade)", "step(grade)[middle]", "step(grade)[high]"]
    assert br.linear("y ~ mo(grade)", ordered).parameters == ["Intercept", "sigma", *steps]


def test_priors_go_by_name_and_a_terms_name_covers_its_curves():
    half, wide = P("HalfNormal", sigma=2), P("Normal", mu=0, sigma=7)
    chosen = {"sd(s(x):g)": half, "sd(s(x):g[b])": P("Exponential", lam=3), "slope(s(x):g)": wide}
    chosen |= {"mo(few)": half, "step(few)": P("Dirichlet", a=2)}
    priors = br.linear("y ~ s(x, by=g) + mo(few)", DATA, priors=chosen).priors
    assert priors["sd(s(x):g[a])"] == priors["mo(few)"] == "HalfNormal(sigma=2)"
    assert priors["sd(s(x):g[b])"] == "Exponential(lam=3)"
    assert "sigma=7" in priors["slope(s(x):g[c])"]
    assert priors["step(few)"] == "Dirichlet(a=2)"
    model = br.glm("grade ~ s(x)", DATA, family="categorical", priors={"sd(s(x))": half})
    assert model.priors["sd(low~s(x))"] == model.priors["sd(middle~s(x))"] == "HalfNormal(sigma=2)"
    for key, prior in [("slope(s(x))", half), ("sd(s(x))", wide), ("step(few)", half)]:
        with pytest.raises(br.BayesRegError, match="must be|allows negative"):
            br.linear("y ~ s(x) + mo(few)", DATA, priors={key: prior})


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(g)", r"needs numbers, but g holds text.*s\(x, by=g\)"),
        ("s(few)", r"4 distinct values, which is too few.*mo\(few\)"),
        ("s(I(0 * x))", "1 distinct value, which is too few"),
        ("s(hour, k=30)", r"too few distinct values for k=30.*s\(hour, k=24\)"),
        ("s(hour, period=2)", "2 distinct values in a period"),
        ("s(x, k=1000000)", "the limit is 200"),
        ("s(x, k=2)", "whole number, 3 or more"),
        ("s(x, k=7.5)", "whole number"),
        ("s(x, k='ten')", "whole number"),
        ("s(x, k=size)", "written out as a constant"),
        ("s(x, k=open('f'))", "written out as a constant"),
        ("s(x, 10)", "each option by its name"),
        ("s()", "Expected a column first"),
        ("s(x, k=5, k=6)", "one value"),
        ("s(x, k=100, by=C(hour))", "basis columns comes to 2,376; the limit is 1,000"),
        ("s(hour, cyclic=True)", r"period of .* is unclear.*period=24\)"),
        ("s(x, cyclic=True)", "is unclear"),
        ("s(hour, cyclic=True, period=0)", "above zero"),
        ("s(hour, cyclic=False, period=24)", "is not cyclic"),
        ("s(hour, x, period=24)", "only a curve of one column"),
        ("s(hour, bs='cc')", "unknown option bs=.*cyclic=True"),
        ("s(x, z, u)", "one column, or two"),
        ("s(x, I(2 * x))", "lie on a line"),
        ("s(x, by=I(0 * z))", "is constant"),
        ("s(x) + s(x, k=5)", r"both be named s\(x\)"),
        ("s(x):g", r"s\(x, by=g\)"),
        ("(s(x) | g)", "a term of its own"),
        ("z - s(x)", "not subtracted"),
        ("0 + s(x)", "no intercept"),
        ("s(y)", "also a predictor"),
        ("s(absent)", "absent"),
        ("mo(g)", r"unordered.*mo\(g, levels=\[...\]\)"),
        ("mo(C(g))", "unordered"),
        ("mo(declared)", "unordered"),
        ("mo(g, levels=['a', 'b'])", "leaves out the levels 'c'"),
        ("mo(I(x > 2))", "3 or more levels"),
        ("mo(x)", r"the limit is 50.*s\(x\)"),
        ("mo(few, by=g)", "Expected one column"),
        ("mo(few) * z", "a term of its own"),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(br.BayesRegError, match=message):
        br.linear(f"y ~ {terms}", DATA.assign(declared=pd.Categorical(DATA.g)))


def test_what_cannot_be_fitted_or_predicted_says_why():
    for term, new in [("s(x, by=g)", DATA.assign(g="d")), ("mo(few)", DATA.assign(few=1.5))]:
        with pytest.raises(br.BayesRegError, match="which the model was not trained on"):
            columns(f"y ~ {term}", new=new)
    for method in ("exact", "laplace"):
        with pytest.raises(br.BayesRegError, match="a smooth or monotone term.*'nuts' or 'vi'"):
            br.linear("y ~ s(x)", DATA).fit(method)
    with pytest.raises(br.BayesRegError, match=r"s\(x\) cannot be fitted to a Dask table"):
        br.linear("y ~ z; sigma ~ s(x)", dd.from_pandas(DATA, npartitions=2))
    with pytest.raises(br.BayesRegError, match="fitted exactly by the smooth"):
        br.linear("y ~ s(x)", DATA.assign(y=3 * DATA.x))
