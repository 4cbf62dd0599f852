"""Derived derivatives and loops: each primitive, the far tails, and what cannot be derived."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import bayesreg as br
from bayesreg.accelerate import routines
from bayesreg.accelerate.compiler import library
from bayesreg.accelerate.kernels import derived, packing
from bayesreg.accelerate.routines import blocks
from bayesreg.data.rows import Rows
from bayesreg.model import families
from bayesreg.model.families import autodiff, tracing
from bayesreg.model.families.base import ETA, BaseFamily
from bayesreg.model.families.derivatives import traceable
from bayesreg.model.priors.layout import Layout

# Every rule of a NumPy or SciPy function.
RULES = [
    (op, k)
    for op, rules in autodiff.RULES.items()
    if isinstance(op, np.ufunc)
    for k, rule in enumerate(rules)
    if rule
]


def family_of(function):
    """A family whose log density is ``function(y, eta)``."""
    methods = {"logpdf": lambda self, y, values: function(y, values[ETA])}
    return type("Made", (BaseFamily,), methods)("identity")


def compiled_and_numpy(family, x, y, theta, weights=None):
    rows, values = Rows.of(pd.RangeIndex(len(x)), x, y, weights), {ETA: x @ theta}
    value, gradient = packing.over_rows(family, Layout.of_columns(len(theta)), rows)(theta)
    slopes = (rows.counts * family.score(y, values)) @ x
    return [value, *gradient], [rows.counts @ family.logpdf(y, values), *slopes]


def applied(op, k, x):
    args = [0.6, 0.8, 0.35][-op.nin :]
    return op(*args[:k], x, *args[k + 1 :])


@pytest.mark.parametrize(("op", "k"), RULES, ids=lambda v: getattr(v, "__name__", None))
def test_each_rule_equals_differences(op, k):
    family, x = family_of(lambda y, x: applied(op, k, x)), np.array([0.2, 0.5, 0.9])
    slopes = family.partials(0.0, {ETA: x}, [(ETA,), (ETA, ETA)])
    above, below = (
        [family.logpdf(0, {ETA: at}), family.score(0, {ETA: at})] for at in (x + 1e-5, x - 1e-5)
    )
    assert_allclose(slopes, np.subtract(above, below) / 2e-5, rtol=1e-6, atol=1e-7)


def test_every_rule_compiles_to_what_numpy_gives():
    family = family_of(lambda y, x: sum(applied(op, k, x) for op, k in RULES))
    x = np.array([[0.2], [0.5], [0.9]])
    assert_allclose(*compiled_and_numpy(family, x, np.zeros(3), np.ones(1)), rtol=1e-10)


@pytest.mark.parametrize("op", [np.exp, np.expm1, np.log, np.log1p])
def test_elementary_functions_over_the_whole_line(op):
    family = family_of(lambda y, x: op(x))
    sizes = [0, 1e-300, 1e-17, 1e-5, 0.3, 0.999999, 1, 2.5, 700, 800, 1e300, np.inf, np.nan]
    for x in np.outer([1, -1], sizes).flat:
        with np.errstate(all="ignore"):
            # A whole block, since padding would multiply an infinity by its weight of 0.
            ours, theirs = compiled_and_numpy(
                family, np.full((128, 1), x), np.zeros(128), np.ones(1)
            )
        assert_allclose(ours[0], theirs[0], rtol=2e-14, err_msg=str(x))


def test_a_branch_not_taken_leaks_nothing():
    family = family_of(lambda y, x: np.where(x > 0, np.log(x), x) + np.sqrt(np.maximum(x, 0)))
    with np.errstate(invalid="ignore"):
        for result in compiled_and_numpy(family, np.array([[-2.0], [4]]), np.zeros(2), np.ones(1)):
            assert_allclose(result, [np.log(4), -2 + 4 * 0.5])


def test_tests_add_up_as_numbers():
    family = family_of(lambda y, x: x * (1.0 * (x > 0) + 1.0 * ((x > 1) & (y == 0))))
    for result in compiled_and_numpy(family, np.array([[2.0]]), np.zeros(1), np.ones(1)):
        assert_allclose(result, [4, 4])


def test_anything_may_be_done_to_the_data():
    family = family_of(lambda y, x: np.array([2.0, 5.0])[y.astype(int)] * x**2)
    for result in compiled_and_numpy(family, np.ones((2, 1)), np.arange(2.0), np.ones(1)):
        assert_allclose(result, [7, 14])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, x: special.dawsn(x), "applies dawsn"),
        (lambda y, x: np.cumsum(x), "applies cumsum"),
        (lambda y, x: x if x > 0 else y, "applies if"),
        (lambda y, x: np.asarray(x), "converts it to an array"),
        (lambda y, x: np.exp(x, out=y), "applies exp"),
    ],
)
def test_what_cannot_be_derived_is_named(function, message):
    family, x = family_of(function), tracing.Node()
    with pytest.raises(br.BayesRegError, match=message):
        autodiff.differentiate(family.logpdf(np.ones(2), {ETA: x}), x)
    assert not traceable(family)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("weight", [None, 2.0])
def test_binary_loops_keep_their_digits_in_the_far_tails(link, weight):
    family, ones = families.get("bernoulli", link), np.ones(130)
    reach = {"logit": [20, 40, 300, 700], "probit": [5, 9, 30, 37], "cloglog": [2, 4, 6]}[link]
    wrong_side = [(-1e4, 1), (-50, 1), (50, 0)]
    for eta, y in [(s * x, y) for x in reach for s in (-1, 1) for y in (0, 1)] + wrong_side:
        at = (ones[:, None], y * ones, np.array([float(eta)]), weight and weight * ones)
        ours, expected = compiled_and_numpy(family, *at)
        # At -1e4 the probit's ratio of two tiny densities is itself good to only 1e-8.
        assert_allclose(ours[0], expected[0], rtol=1e-10)
        assert_allclose(ours[1], expected[1], rtol=1e-10 if eta > -1e4 else 1e-7)


def test_identical_rows_are_merged_into_counts():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 2, (5000, 3)).astype(float), rng.integers(0, 2, 5000).astype(float)
    assert len(packing.collapse(Rows.of(pd.RangeIndex(5000), x, y))) == 16
    results = compiled_and_numpy(families.get("bernoulli"), x, y, np.array([0.3, -1, 2]))
    assert_allclose(*results, rtol=1e-11)


@pytest.mark.parametrize(
    "function",
    [
        *(np.sign, np.floor, np.ceil, np.trunc, np.rint, np.cbrt, np.isnan, np.isfinite),
        *(lambda x, b=b: np.abs(x) ** b for b in (-4, -1.5, -1, -0.5, 0.5, 2.5, 3, 4.5, 0.3)),
        *(lambda x, b=b: x // b + x % b for b in (0.7, -0.7)),
        lambda x: x**3,
    ],
)
def test_other_forms_give_what_numpy_gives(function):
    family = family_of(lambda y, x: function(autodiff.stop_gradient(x)) + x)
    for x in (-2.5, -0.3, 0.6, 1.4, 3.5):
        results = compiled_and_numpy(family, np.full((1, 1), x), np.zeros(1), np.ones(1))
        assert_allclose(*results, rtol=1e-13)


@pytest.mark.parametrize("name", ["by hand", "poisson", "negativebinomial"])
def test_loops_use_vector_instructions(name):
    if name == "by hand":
        code = str(library.module("", ["bayesreg_bernoulli_logit"], [blocks.bernoulli_logit]))
    else:
        eta, alpha = tracing.Node(), tracing.Node()
        logp = families.get(name).logpdf(np.arange(3.0), {ETA: eta, "alpha": alpha})
        own = sum(term for term in tracing.summands(logp) if tracing.depends(term, [eta]))
        text = derived.printed(own, [eta], [alpha])[0].text
        code = str(library.module(text, ["loop1"], routines.ELEMENTARY))
    for operation in ["@llvm.rint"] + [" fdiv "] * (name != "poisson"):
        assert any(operation in line and "x double>" in line for line in code.splitlines())
    assert "@exp(" not in code
    assert "@llvm.exp." not in code
