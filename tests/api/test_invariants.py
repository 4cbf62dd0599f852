"""What must not change an answer: other rows, order, names, dtypes, units, weights for repeats."""

import copy
import functools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import simulated
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import bayesreg as br
from bayesreg.model import families
from bayesreg.posterior import points

seeded = settings(max_examples=20, derandomize=True, deadline=None, database=None)
LIBRARIES = st.sampled_from(
    [
        pd.DataFrame,
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        pl.from_pandas,
        pa.Table.from_pandas,
    ]
)
FAMILIES = st.sampled_from(["gaussian", "bernoulli", "poisson"])
FEW = {"draws": 250, "chains": 2}
# These tests compare two answers with each other, however rough both are.
rough = pytest.mark.filterwarnings(
    "ignore::bayesreg.errors.ApproximationWarning", "ignore::bayesreg.errors.ConvergenceWarning"
)


def mode(model):
    return points.of_spec(model._spec, "map").theta


@functools.cache
def fitted(family, formula, method):
    return br.glm(formula, simulated.table(family), family=family).fit(method, **FEW)


@rough
@pytest.mark.parametrize(
    "case",
    [
        ("gaussian", "y ~ poly(x, 2) + scale(z):g", "exact"),
        ("bernoulli", "y ~ bs(x, df=4) + g", "laplace"),
        ("poisson", "y ~ center(x) + g + offset(o)", "laplace"),
        ("gaussian", "y ~ x + (1 | g)", "nuts"),
    ],
)
@seeded
@given(
    rows=st.lists(st.integers(0, 29), min_size=1, max_size=6),
    kind=st.sampled_from(["link", "mean", "response"]),
    convert=LIBRARIES,
)
def test_a_row_does_not_depend_on_the_others(case, rows, kind, convert):
    fit, new = fitted(*case), simulated.table(case[0])[:30]
    if "|" in case[1]:
        new["g"] = new.g.replace({"a": "new", "b": "newer"})
    part = convert(new.iloc[rows])
    assert_allclose(fit.predict(part, kind=kind), fit.predict(new, kind=kind).iloc[rows], rtol=1e-9)
    whole = fit.test_log_likelihood(new).pointwise
    assert_allclose(fit.test_log_likelihood(part).pointwise, whole.iloc[rows], rtol=1e-9)


@seeded
@given(
    family=FAMILIES,
    seed=st.integers(0, 99),
    names=st.lists(
        st.text(st.characters(exclude_characters="`\0", exclude_categories=["Cs"]), min_size=1),
        min_size=4,
        max_size=4,
        unique=True,
    ),
    convert=LIBRARIES,
)
def test_order_names_and_dtypes_leave_the_map_alone(family, seed, names, convert):
    data, formula = (
        simulated.table(family)[["y", "x", "t", "g"]],
        "`{}` ~ scale(`{}`) * `{}` + `{}`",
    )
    expected = mode(br.glm(formula.format(*data), data, family=family))
    other = data.set_axis(names, axis=1).sample(frac=1, random_state=seed, ignore_index=True)
    other = convert(other.sample(frac=1, axis=1, random_state=seed))
    assert_allclose(mode(br.glm(formula.format(*names), other, family=family)), expected, atol=1e-7)


@rough
@seeded
@given(
    family=FAMILIES,
    power=st.integers(-9, 9),
    sign=st.sampled_from([-1, 1]),
    shift=st.floats(-1e4, 1e4),
)
def test_units_leave_predictions_alone(family, power, sign, shift):
    method = "exact" if family == "gaussian" else "laplace"
    plain, data = fitted(family, "y ~ x + z + g", method), simulated.table(family)
    data["x"] = (data.x + shift) * sign * 10.0**power
    other = br.glm("y ~ x + z + g", data, family=family).fit(method, **FEW)
    found, expected = (fit.log_likelihood(using="map").pointwise for fit in (other, plain))
    assert_allclose(found, expected, atol=1e-6)
    found, expected = other.predict(kind="link"), plain.predict(kind="link")
    error = 1e-6 if method == "exact" else 4.5 * np.sqrt(2 / 500)
    assert (abs(found - expected).max(axis=1) < 2.2 * error * expected.sd).all()
    assert (abs(found - expected)["mean"] < error * expected.sd).all()


@seeded
@given(convert=LIBRARIES, arrays=st.booleans())
@pytest.mark.filterwarnings("ignore:Dropped 1 of")
def test_no_call_changes_its_input(convert, arrays):
    source = simulated.table(n=40)
    source.loc[3, "z"] = np.nan
    data, weights = convert(source[["x", "z", "g", "y"]]), source.w.to_numpy()
    x, y = source[["x", "z"]].to_numpy(copy=True), source.y.to_numpy(copy=True)
    priors = {"*": {"dist": "Normal", "mu": 0, "sigma": 1}}
    inputs = (data, x, y, weights, priors)
    before = copy.deepcopy(inputs)
    first, second = (x, y) if arrays else ("y ~ scale(x) + z + g", data)
    model = br.linear(first, second, weights=weights, priors=priors, missing="drop")
    new = (x[4:], y[4:]) if arrays else data[4:]
    weighted = convert(source.rename(columns={"w": "(weights)"}))[4:]
    weighted = (*new, weights[4:]) if arrays else weighted
    fit = model.fit("exact", draws=50)
    for call in (fit.predict, fit.predict_draws):
        call(new)
    for call in (fit.test_log_likelihood, model.with_data):
        call(weighted)
    fit.ppc(data=weighted)
    assert data.equals(before[0])
    np.testing.assert_equal(inputs[1:], before[1:])
    assert x.flags.writeable


def test_changing_the_input_afterwards_does_not_reach_the_model():
    data = simulated.table(n=40)
    x, y = data[["x", "z"]].to_numpy(copy=True), data.y.to_numpy(copy=True)
    fits = [br.linear(*pair).fit("exact", draws=50) for pair in ((x, y), ("y ~ x + g", data))]
    before = [fit.log_likelihood().total for fit in fits]
    x[:], y[:], data.loc[:, "x"], data.loc[:, "g"] = 0, 0, 0.0, "a"
    assert [fit.log_likelihood().total for fit in fits] == before


# Frequency weights


def weighted_and_repeated(family, formula, **options):
    data = simulated.table(family, n=90)
    data.loc[::7, "w"] = 0
    repeats = data.loc[data.index.repeat(data.w)]
    options |= simulated.options(family)
    models = br.glm(formula, data, weights="w", **options), br.glm(formula, repeats, **options)
    return data, repeats, models


@pytest.mark.parametrize("family", families.REGISTRY)
@pytest.mark.parametrize(
    "terms", ["scale(x) + g + offset(o)", "0 + bs(x, df=4) + poly(z, 2)", "x + (center(z) | g)"]
)
def test_weights_give_the_priors_and_design_of_repeated_rows(family, terms):
    data, _, (weighted, repeated) = weighted_and_repeated(family, f"y ~ {terms}")
    assert weighted.priors == repeated.priors
    found = np.repeat(weighted._spec.rows.x, data.w[data.w > 0], axis=0)
    assert_allclose(found, repeated._spec.rows.x, atol=1e-12)


@rough
@pytest.mark.parametrize(
    ("family", "method", "options"),
    [
        ("gaussian", "exact", {}),
        ("gaussian", "exact", {"sigma": "t"}),
        ("gaussian", "vi", {}),
        *[
            simulated.tiered(family, "laplace", {}, quick=family in dict(simulated.TYPICAL))
            for family in families.REGISTRY
        ],
    ],
)
@pytest.mark.filterwarnings("ignore:The log evidence is rough")
def test_weights_equal_repeated_rows(family, method, options):
    data, repeats, models = weighted_and_repeated(family, "y ~ x + z + offset(o)", **options)
    a, b = (model.fit(method, **FEW) for model in models)
    close = functools.partial(assert_allclose, rtol=1e-4, atol=1e-5)
    close(a.draws(), b.draws())
    close(*(points.of_spec(model._spec, "mle").theta for model in models))
    close(*map(mode, models))
    close(a.log_evidence().value, b.log_evidence().value)
    for score in (
        lambda fit, _: fit.log_likelihood(),
        lambda fit, rows: fit.test_log_likelihood(rows),
        lambda fit, rows: fit.test_log_likelihood(rows, using="map"),
    ):
        first, second = score(a, data), score(b, repeats)
        close([first.total, first.se, first.n], [second.total, second.se, second.n])
    first, second = a.loo(), b.loo()
    close([first.elpd, first.se, first.p], [second.elpd, second.se, second.p])
    assert_frame_equal(a.ppc(by="g"), b.ppc(by="g"), rtol=1e-3)
    assert_frame_equal(a.ppc(data=data), b.ppc(data=repeats), rtol=1e-3)


def test_weights_equal_repeated_rows_under_the_prior_and_in_nuts():
    _, _, (weighted, repeated) = weighted_and_repeated("gaussian", "y ~ x + z")
    assert weighted.log_likelihood().total == pytest.approx(repeated.log_likelihood().total)
    expected = repeated.fit("exact", draws=50_000).draws()
    simulated.assert_moments(weighted.fit(), expected.mean(), expected.std())


def test_a_row_of_weight_zero_is_absent():
    data = simulated.table(n=60).assign(w=lambda d: d.w * (d.g != "a"))
    fit = br.linear("y ~ log(t) + g", data, weights="w").fit("exact", draws=10)
    assert "g = b" in str(fit.model)
    assert fit.test_log_likelihood(data[data.g != "a"]).n == data.w.sum()


def test_test_rows_without_the_weight_column_count_once():
    data = simulated.table(n=60)
    fit = br.linear("y ~ x", data, weights="w").fit("exact", draws=10)
    assert fit.test_log_likelihood(data[["x", "y"]]).n == 60


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (0.5, "whole number"),
        ("x", "whole number"),
        (-np.ones(60), "whole number"),
        (np.full(60, np.inf), "finite"),
        (np.full(60, np.nan), "Missing values"),
        (np.zeros(60), "Every weight is zero"),
        (np.ones(59), "59 values for 60 rows"),
        ("g", "must hold numbers"),
        ("ww", "Unknown column"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(br.BayesRegError, match=message):
        br.linear("y ~ z", simulated.table(n=60), weights=weights)


# Offsets


@rough
@pytest.mark.parametrize(("family", "method"), [("gaussian", "exact"), ("poisson", "laplace")])
def test_an_offset_shifts_the_linear_predictor(family, method):
    fit, new = fitted(family, "y ~ x + offset(o)", method), {"x": [1, 1], "o": [0, 5]}
    assert_allclose(fit.predict(new, kind="link").diff().iloc[1], [5, 0, 5, 5], atol=1e-7)
    assert_allclose(fit.predict_draws(new, kind="link").diff("obs"), 5, rtol=1e-14)
    with pytest.raises(br.BayesRegError, match="Unknown column 'o'"):
        fit.predict({"x": [1]})


def test_a_linear_offset_is_a_shift_of_the_response():
    data, prior = (
        simulated.table(),
        br.NormalInverseGamma(mean=0, cov=4 * np.eye(2), shape=2, rate=1),
    )
    a, b = (
        br.linear(formula, data, priors=prior).fit("exact", **FEW)
        for formula in ("y ~ x + offset(o) + offset(log(t))", "I(y - o - log(t)) ~ x")
    )
    assert_allclose(a.draws(), b.draws())
    assert a.log_evidence().value == pytest.approx(b.log_evidence().value)
    assert a.loo().elpd == pytest.approx(b.loo().elpd)
    assert_allclose(a.test_log_likelihood(data).pointwise, b.test_log_likelihood(data).pointwise)


@rough
def test_a_poisson_offset_holds_in_the_fit_and_the_scores():
    import statsmodels.formula.api as smf

    fit, data = fitted("poisson", "y ~ x + offset(o)", "laplace"), simulated.table("poisson")
    expected = smf.poisson("y ~ x", data, offset=data.o).fit(disp=0)
    assert_allclose(fit.point_estimates().mle, expected.params, rtol=1e-7)
    new, draws = simulated.table("poisson", n=5, seed=1), fit.draws().to_numpy()
    rates = np.exp(draws @ [np.ones(5), new.x] + new.o.to_numpy())
    density = stats.poisson.pmf(new.y, rates).mean(axis=0)
    assert_allclose(fit.test_log_likelihood(new).pointwise, np.log(density))
    assert_array_equal(fit.predict(new).index, new.index)
    assert_allclose(fit.predict(new)["mean"], rates.mean(axis=0))
