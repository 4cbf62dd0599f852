"""Small latent models that several test modules share."""

import warnings

import numpy as np
import pandas as pd

from bayesreg.base.errors import ConvergenceWarning

NAMES = ["my col", "größe", "a/b", r"$\nope$", "<b>x</b>"]
KINDS = {
    "ppca": {},
    "factors": {"noise": "per_column"},
    "gaussian_vae": {"noise": "per_column", "hidden": (6, 5)},
    "items": {"family": "bernoulli"},
    "bernoulli_vae": {"family": "bernoulli", "hidden": (6,)},
}


def table_for(kind, n=120, seed=0):
    rng = np.random.default_rng(seed)
    slopes = [[1, 1, 1, 1, 1], [1, -1, 0.5, -0.5, 0]]
    values = rng.normal(size=(n, 2)) @ slopes + 0.5 * rng.normal(size=(n, 5))
    values = np.where(values > 0, "yes", "no") if "family" in KINDS[kind] else 3 * values + 10
    return pd.DataFrame(values, columns=NAMES, index=[f"row {k}" for k in range(n)])


NUMBERS = table_for("ppca").set_axis(list("abcde"), axis=1)


def brief_fit(model, **options):
    """A few steps are enough where only consistency is tested."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(max_steps=30, **options)


def by_row(fit, rows):
    scores = [fit.test_elbo(rows, draws=16), fit.test_log_likelihood(rows, draws=32)]
    return pd.concat(
        [fit.encode(rows), fit.reconstruct(rows), *(s.pointwise for s in scores)], axis=1
    )


def assert_same_fit(one, other, rows):
    pd.testing.assert_frame_equal(by_row(one, rows), by_row(other, rows), check_exact=True)
    for method in ("summary", "history", "dimensions"):
        pd.testing.assert_frame_equal(getattr(one, method)(), getattr(other, method)())
    pd.testing.assert_frame_equal(one.sample(5), other.sample(5))
    assert repr(one) == repr(other)
    assert one.diagnostics().values == other.diagnostics().values
