"""What a latent model takes as a table, and what it refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from latent_cases import NAMES, NUMBERS, brief_fit, table_for

from bayesreg.base.errors import BayesRegError, DataWarning
from bayesreg.latents import latent

ANSWERS = table_for("items")


def test_every_kind_of_table_gives_the_same_fit():
    expected = brief_fit(latent(NUMBERS)).encode().to_numpy()
    for table in (
        NUMBERS.to_numpy(),
        pl.from_pandas(NUMBERS),
        NUMBERS.astype(object),
        NUMBERS.convert_dtypes(dtype_backend="pyarrow"),
    ):
        np.testing.assert_array_equal(brief_fit(latent(table)).encode(table), expected)


@pytest.mark.parametrize(
    ("no", "yes", "event"),
    [(0, 1, None), (False, True, None), (1, 2, None), ("z", "a", "a"), ("02", "01", "01")],
)
def test_every_coding_gives_the_same_fit(no, yes, event):
    def fit_with(no, yes, event):
        table = ANSWERS.map({"no": no, "yes": yes}.get).assign(never=no)
        return brief_fit(latent(table, family="bernoulli", event=event))

    words, other = fit_with("no", "yes", None), fit_with(no, yes, event)
    pd.testing.assert_frame_equal(other.summary(), words.summary())
    assert (other.sample(20) == words.sample(20).map({"no": no, "yes": yes}.get)).all(axis=None)
    pd.testing.assert_frame_equal(other.encode(other.sample(20)), words.encode(words.sample(20)))


def test_the_event_can_differ_by_column():
    model = latent(ANSWERS, family="bernoulli", event={"größe": "no"})
    assert "'no' in 'größe'" in repr(model)
    loadings = brief_fit(model).loadings()
    assert loadings.loc["größe"] @ loadings.loc[NAMES[4]] < 0 < loadings.iloc[0] @ loadings.iloc[4]


def test_gaps_can_be_dropped_and_other_columns_left_out():
    table = NUMBERS.assign(a=NUMBERS["a"].mask(np.arange(120) < 2), note="text", empty=np.nan)
    with pytest.warns(DataWarning, match="Dropped 2 of 120"):
        model = latent(table, columns=list("abcde"), missing="drop")
    assert brief_fit(model).encode().index.equals(table.index[2:])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (NUMBERS, {"family": "poisson"}, "Unknown family 'poisson'.*'bernoulli'"),
        (NUMBERS, {"noise": "each"}, "'per_column'"),
        (NUMBERS, {"n_latent": 0}, "n_latent must be a whole number"),
        (NUMBERS, {"n_latent": 5}, "at least 6 columns that vary; got 5"),
        (NUMBERS[:3], {}, "at least 4 rows; got 3"),
        (NUMBERS[:0], {}, "no rows"),
        (NUMBERS, {"hidden": "64"}, "hidden must list layer widths"),
        (NUMBERS, {"encoder_hidden": (8, 0)}, "Each width in encoder_hidden"),
        (NUMBERS, {"columns": "abc"}, "must be a list of column names"),
        (NUMBERS, {"columns": ["a", "q"]}, "Unknown column 'q'"),
        (NUMBERS, {"columns": []}, "columns that vary; got 0"),
        (NUMBERS, {"event": 1}, 'needs family="bernoulli"'),
        (NUMBERS.assign(a=np.nan), {}, r"Missing values in 'a' \(120\)"),
        (NUMBERS.assign(b=np.inf), {}, "'b' must be finite"),
        (NUMBERS.assign(c="word"), {}, "'c' must hold numbers.*columns=.*'word'"),
        (NUMBERS.assign(d=pd.Timestamp("2020-01-01")), {}, "'d' holds dates"),
        (NUMBERS.assign(e=0.1), {"noise": "per_column"}, "'e' are constant"),
        (NUMBERS[["a", "b"]].assign(c=NUMBERS["a"] - NUMBERS["b"]), {}, "combinations of 2"),
        (NUMBERS, {"family": "bernoulli"}, "'a' has the labels .* needs two"),
        (ANSWERS, {"family": "bernoulli", "noise": "per_column"}, "no noise sd"),
        (ANSWERS, {"family": "bernoulli", "event": "Yes"}, "'no', 'yes'.*not among them"),
        (ANSWERS, {"family": "bernoulli", "event": {"q": "no"}}, "Unknown event= column 'q'"),
        (ANSWERS.replace("no", "maybe"), {"family": "bernoulli"}, "Say which counts as 1"),
        (ANSWERS.assign(q="a"), {"family": "bernoulli", "event": {"q": "a"}}, "only the label"),
    ],
)
def test_bad_models_are_refused(table, options, message):
    with pytest.raises(BayesRegError, match=message):
        latent(table, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed must be"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"batch_size": 1}, "batch_size must be .* at least 8"),
        ({"validation": 1}, "validation must be a share"),
        ({"validation": 0.99}, "leaves 1 of 120 rows"),
        ({"init": "svd"}, "'pca', 'random'"),
        ({"progress": "yes"}, "progress must be"),
    ],
)
def test_bad_fit_options_are_refused(options, message):
    with pytest.raises(BayesRegError, match=message):
        latent(NUMBERS).fit(**options)


def test_bad_new_rows_are_refused():
    named, plain = brief_fit(latent(NUMBERS)), brief_fit(latent(NUMBERS.to_numpy()))
    items = brief_fit(latent(ANSWERS, family="bernoulli"))
    for call, rows, message in [
        (named.encode, NUMBERS.drop(columns="c"), "Unknown column 'c'"),
        (named.encode, NUMBERS.assign(b=np.nan), "Missing values in 'b'"),
        (named.encode, NUMBERS.to_numpy(), "trained on named columns"),
        (named.test_elbo, NUMBERS.assign(a=1e300), "overflows at rows 'row 0'"),
        (named.test_log_likelihood, "rows.csv", "Expected a pandas"),
        (plain.encode, np.ones((2, 6)), "6 columns; expected 5"),
        (plain.encode, np.ones(5), r"shape \(1, 5\)"),
        (items.encode, ANSWERS.assign(größe="maybe"), "'größe' has the labels 'maybe'"),
        (items.sample, 0, "n must be"),
    ]:
        with pytest.raises(BayesRegError, match=message):
            call(rows)
