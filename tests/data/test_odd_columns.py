"""Columns that are ordinary to their owners: counts in bands, odd names, extreme sizes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.estimators import BayesianLinearRegression

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(60, 3)), columns=[*"xzy"]).assign(g=[*"abc"] * 20)


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "1", "2", "3+"],
        ["1", "2", "3", "3+"],
        ["0", "1", "2", "3 or more"],
        ["2", "3", "4", "5more"],
        ["<1", "1", "2", "3", ">=4"],
        ["0", "1", "2", "3-5", "6 to 9", "Over 9"],
    ],
    ids=" ".join,
)
def test_counts_with_bands_are_a_factor(labels):
    table = DATA.assign(n=np.resize(labels, len(DATA)))
    expected = [f"n[T.{label}]" for label in sorted(labels)[1:]]
    assert br.linear("y ~ n", table).parameters[1:-1] == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "1", "2", "3x"],
        ["0", "1", "2", "unknown"],
        ["1", "2", "3", "2-3"],
        ["1", "2", "5", "3+"],
        ["0.7", "1.2", "3.1", "<0.5"],
        ["<5", *map(str, range(5, 40))],
    ],
    ids=range(6),
)
def test_a_stray_word_among_numbers_is_still_refused(labels):
    with pytest.raises(br.BayesRegError, match="'n' holds numbers, but also the text"):
        br.linear("y ~ n", DATA.assign(n=np.resize(labels, len(DATA))))


def test_a_column_named_star_has_a_key_of_its_own():
    wide, narrow = (br.Prior("Normal", mu=0, sigma=sd) for sd in (7, 3))
    table = DATA.rename(columns={"x": "*"})
    priors = br.linear("y ~ `*` + z", table, priors={"*": wide, "`*`": narrow}).priors
    assert (priors["`*`"], priors["z"]) == ("Normal(mu=0, sigma=3)", "Normal(mu=0, sigma=7)")


@pytest.mark.filterwarnings("ignore:The data do not determine every coefficient")
@pytest.mark.parametrize("name", ["*", "sigma", "Intercept", "", "a\x1b"])
@pytest.mark.parametrize("x", [DATA.x, 2.0], ids=["varying", "constant"])
def test_an_estimator_does_not_mind_a_features_name(name, x):
    plain = DATA[["x", "z"]].assign(x=x)
    found, expected = (
        BayesianLinearRegression(draws=20, chains=1).fit(features, DATA.y).coef_
        for features in (plain.rename(columns={"x": name}), plain)
    )
    assert_allclose(found, expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("size", "fault"), [(1e300, "large"), (1e160, "large"), (1e-300, "small")])
@pytest.mark.parametrize(
    "term", ["x", "s(x)", "s(x, z)", "s(z, by=x)", "s(I(2 * x))", "scale(x)", "ns(x, 3)", "(x | g)"]
)
def test_numbers_that_cannot_be_squared_are_refused_by_name(term, size, fault):
    with pytest.raises(br.BayesRegError, match=f"x.*' has values too {fault} to square.*rescale"):
        br.linear(f"y ~ {term}", DATA.assign(x=DATA.x * size))
