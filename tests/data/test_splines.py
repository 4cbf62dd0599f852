"""Splines and polynomials: full rank beside other terms, and weights as repeated rows."""

import tracemalloc

import formulaic
import numpy as np
import pytest
import simulated
from dask_tables import cut
from numpy.testing import assert_allclose
from scipy import interpolate
from simulated import design

import bayesreg as br
from bayesreg import BayesRegError

DATA = simulated.table(n=150).assign(h=np.repeat(["u", "v"], 75))


def assert_same_span(found, expected):
    rank = np.linalg.matrix_rank
    assert rank(found) == found.shape[1] == rank(expected) == rank(np.c_[found, expected])


@pytest.mark.parametrize("name", ["cr", "cc"])
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("{0}(x, df=4)", "{0}(x, df=4, {1})"),
        ("0 + {0}(x, df=4)", "0 + {0}(x, df=4)"),
        ("0 + h + {0}(x, df=4)", "0 + h + {0}(x, df=4, {1})"),
        ("0 + {0}(x, df=4) + {0}(z, df=3)", "0 + {0}(x, df=4) + {0}(z, df=3, {1})"),
        ("{0}(x, df=4) * h", "{0}(x, df=4, {1}) * h"),
        ("h + h:{0}(x, df=4)", "h + h:{0}(x, df=4, {1})"),
        ("0 + h:{0}(x, df=4)", "0 + h:{0}(x, df=4)"),
        ("z:{0}(x, df=4)", "z:{0}(x, df=4)"),
        ("z + z:{0}(x, df=4)", "z + z:{0}(x, df=4, {1})"),
        ("{0}(x, df=3) * {0}(z, df=3)", "{0}(x, df=3, {1}) * {0}(z, df=3, {1})"),
    ],
)
def test_a_cubic_spline_is_centred_just_where_its_constant_is_spanned(name, typed, meant):
    model = br.linear(f"y ~ {typed.format(name)}", DATA)
    expected = formulaic.model_matrix(meant.format(name, "constraints='center'"), DATA)
    names = [column.replace(", constraints='center'", "") for column in expected.columns]
    assert model.parameters[:-1] == names
    assert_allclose(design(model), expected, atol=1e-12)
    assert np.linalg.matrix_rank(design(model)) == len(names)


@pytest.mark.parametrize(
    "term",
    ["cr(x, knots=[1, 3])", "cc(x, knots=[1, 2, 3])", "bs(x, knots=[2], include_intercept=True)"],
)
def test_given_knots_keep_their_curves_at_full_rank_also_on_dask(term):
    held, streamed = (br.linear(f"y ~ {term}", table) for table in (DATA, cut(DATA, (40, 90))))
    assert_same_span(design(held), formulaic.model_matrix(f"0 + {term}", DATA))
    assert_allclose(design(streamed, DATA), design(held))


def test_a_spline_in_a_group_term_is_centred():
    effects = br.linear("y ~ (cr(x, df=3) | g)", DATA)._spec.rows.groups[0].values
    assert np.linalg.matrix_rank(effects) == 4


@pytest.mark.parametrize("term", ["ns(v, 3)", "ns(v, df=3) - 1"])
def test_ns_spans_the_natural_splines_with_knots_at_the_quantiles(term):
    v = np.round(np.exp(DATA.z), 1)
    basis = interpolate.CubicSpline(
        np.quantile(v, [0, 1 / 3, 2 / 3, 1]), np.eye(4), bc_type="natural"
    )
    found = design(br.linear(f"y ~ {term}", DATA.assign(v=v)))
    assert_same_span(found, basis(v)[:, "-" in term :])


WEIGHTED = [
    *["bs(x, df=7)", "bs(t, df=4, degree=1)", "bs(x, 5, lower_bound=0, extrapolation='clip')"],
    *["cr(x, df=4)", "cc(x, df=4)", "ns(x, df=4)", "poly(x, 4)", "scale(x)", "standardize(x)"],
    "cr(x, knots=[2], constraints='center', upper_bound=4, extrapolation='zero')",
]


@pytest.mark.parametrize("term", WEIGHTED)
def test_weights_teach_what_repeated_rows_would(term):
    table = DATA.assign(w=np.where(DATA.x > 3, 9, DATA.w))
    repeated = br.linear(f"y ~ {term}", table.loc[table.index.repeat(table.w)])
    found = design(br.linear(f"y ~ {term}", table, weights="w"))
    assert_allclose(found, design(repeated, table), atol=1e-10)


@pytest.mark.parametrize("term", WEIGHTED)
@pytest.mark.parametrize("weight", [10**5, 10**12])
def test_huge_weights_take_no_memory(term, weight):
    br.linear(f"y ~ {term}", DATA)
    tracemalloc.start()
    try:
        br.linear(f"y ~ {term}", DATA, weights=weight)
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("bs(x, degree=400)", "degree.*the limit is 20"),
        ("bs(x, None, None, 21)", "degree.*the limit is 20"),
        ("ns(x, 501)", "the limit is 500"),
        ("poly(x * 1e30, 8)", "too large or too small"),
        ("ns(w, 6)", "many ties"),
        ("cr(x, 4, df=4)", "given twice"),
        ("cr(x, k=4)", "takes 'df', 'knots'"),
    ],
)
def test_bases_that_cannot_be_built_are_refused(term, message):
    with pytest.raises(BayesRegError, match=message):
        br.linear(f"y ~ {term}", DATA)
