"""Row order, units, column names and the table's type leave every family's answer alone."""

import functools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import simulated
from numpy.testing import assert_allclose

import bayesreg as br

# These tests compare two answers with each other, however rough both are.
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.errors.ApproximationWarning")
FAMILIES = ["gaussian", "bernoulli", "binomial", "poisson", "negativebinomial", "gamma", "studentt"]
FORMULA = "{y} ~ cr({x}, df=3) + {z} * {flag} + {g} + offset({o})"
NAMES = ["y", "x", "z", "flag", "g", "o", "w", "t"]
AWKWARD = ["my col", "2x", "größe", "sigma", "C", "pi", "TRUE", "a.b", "a-b", "c", "T", "x (cm)"]


def table(family):
    data = simulated.table(family, n=200)
    return data.assign(flag=data.index % 4 == 0)


def answer(family, train, new, names=NAMES):
    """The mean response at the MAP and the MLE, which no random draw enters."""
    named = dict(zip(NAMES, names, strict=True))
    formula = FORMULA.format(**{key: f"`{name}`" for key, name in named.items()})
    trials = named["t"] if family == "binomial" else None
    model = br.glm(formula, train, family=family, weights=named["w"], trials=trials)
    fit = model.fit("exact" if family == "gaussian" else "laplace", draws=50)
    scores = [fit.test_log_likelihood(new, using=point).pointwise for point in ("map", "mle")]
    return np.array(scores)


@functools.cache
def expected(family):
    return answer(family, table(family), table(family))


def through(suffix, **options):
    def convert(data):
        getattr(data, f"to_{suffix}")(f"t.{suffix}", index=False, **options)
        return br.read_table(f"t.{suffix}")

    return convert


KINDS = {
    "polars": lambda d: pl.from_pandas(d).with_columns(pl.col(pl.String).cast(pl.Categorical)),
    "arrow": pa.table,
    "nullable": pd.DataFrame.convert_dtypes,
    "csv": through("csv"),
    "european csv": through("csv", sep=";", decimal=","),
    "parquet": through("parquet"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_order_names_and_type(family, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng([FAMILIES.index(family), list(KINDS).index(kind)])
    names = rng.permutation(AWKWARD)[: len(NAMES)].tolist()
    data = table(family)[NAMES].set_axis(names, axis=1)
    train = data.iloc[rng.permutation(len(data)), rng.permutation(len(names))]
    found = answer(family, KINDS[kind](train.reset_index(drop=True)), KINDS[kind](data), names)
    assert_allclose(found, expected(family), atol=1e-5)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", FAMILIES)
def test_units(family, seed):
    rng, data = np.random.default_rng([seed, FAMILIES.index(family)]), table(family)
    x, z, y = 10.0 ** rng.integers(-6, 7, 3)
    data = data.assign(x=(data.x + rng.uniform(-100, 100)) * x, z=data.z * -z)
    if family in ("gaussian", "studentt"):
        data = data.assign(y=data.y * y, o=data.o * y)
    elif family == "gamma":
        data = data.assign(y=data.y * y)
    else:
        y = 1.0
    assert_allclose(answer(family, data, data) + np.log(y), expected(family), atol=1e-5)


def test_exact_draws_of_a_balanced_design_do_not_depend_on_the_order_of_rows():
    # Its singular values are tied, so rounding alone picks the SVD's vectors.
    data = pd.DataFrame(np.indices((2, 2, 2, 5))[:3].reshape(3, -1).T, columns=["a", "b", "c"])
    data["y"] = np.random.default_rng(0).normal(size=len(data))
    tables = data, data.sample(frac=1, random_state=0)
    first, second = (br.linear("y ~ a + b + c", t).fit("exact").draws() for t in tables)
    np.testing.assert_allclose(first, second, atol=1e-7)
