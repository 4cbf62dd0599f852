"""A smooth by the levels of a factor is worked with sparsely, and gives the dense answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.accelerate import pilot, tuned
from bayesreg.accelerate.kernels import packing
from bayesreg.data import sparse_design
from bayesreg.data.moments import Moments
from bayesreg.inference.modes import geometry, starts
from bayesreg.inference.plan import Route
from bayesreg.model import predictors

FORMULAS = [
    "y ~ s(x, by=g, k=5)",
    "y ~ z * g + s(z) + s(x) + s(x, by=g, k=5) + offset(z)",
    "y ~ s(x, by=g, k=5) + s(z, by=h, k=4)",
]


def spec_of(formula, family="gaussian", levels=6, each=100, **options):
    """A model in which the last level has fewer rows than columns."""
    rng = np.random.default_rng(0)
    n = levels * each
    level = rng.permutation(np.append(np.arange(n - 2) % (levels - 1), [levels - 1] * 2))
    data = pd.DataFrame(rng.uniform(size=(n, 2)), columns=["x", "z"]).assign(
        g=[f"g{k:02}" for k in level], h=rng.choice(list("abcd"), n), w=rng.integers(1, 4, n)
    )
    y = np.sin(5 * data.x + level) + 0.3 * rng.normal(size=n)
    y = y if family == "gaussian" else np.digitize(y, [0] if family == "bernoulli" else [0, 0.7])
    return br.glm(formula, data.assign(y=y), family=family, **options)._spec


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_sparse_moments_and_gram_matrix_equal_the_dense_ones(formula):
    spec = spec_of(formula, weights="w")
    rows = spec.training
    indices, x = predictors.dense(spec.layout, rows)
    order, sparse = spec.widened
    dense = Moments.of(rows.fixed().with_x(x[:, np.searchsorted(indices, order)]))
    assert not np.tril(sparse.r, -1).any()
    assert_allclose(sparse.r.T @ sparse.r, dense.r.T @ dense.r, atol=1e-9)
    for name in ("n", "mean", "squares", "low", "high", "rank"):
        assert_allclose(getattr(sparse, name), getattr(dense, name), atol=1e-9)
    level = sparse_design.levels(rows)
    assert level.max() == 5
    assert_allclose(sparse_design.gram(x, rows.counts, level), (x.T * rows.counts) @ x, atol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson", "categorical"])
@pytest.mark.parametrize("formula", [*FORMULAS[::2], "y ~ s(x, by=g, k=5) + (1 | g)"])
def test_the_loops_that_skip_zeros_equal_those_that_read_them(formula, family):
    spec = spec_of(formula, family, weights="w")
    theta = np.random.default_rng(0).uniform(0.1, 0.3, len(spec.layout.labels))
    parts = spec.family, spec.layout, spec.training
    value, gradient = packing.of_case(*parts, slopes=True)(theta)
    for kernel in (tuned.kernel(spec), packing.over_rows(*parts)):
        assert kernel(theta)[0] == pytest.approx(value, rel=1e-12)
        assert_allclose(kernel(theta)[1], gradient, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("formula", ["y ~ s(x, by=g)", "y ~ s(x) + s(x, by=g)"])
def test_a_gradient_reads_numbers_in_proportion_to_the_levels(formula):
    def read(levels):
        """The numbers in the R factor, the pilot and the loops over rows."""
        spec = spec_of(formula, levels=levels, each=256)
        curves = pilot.guided(spec, starts.first_guess(spec).theta)[-1].pilot
        matrices = spec.widened[1].r, curves["coupling"], curves["given"]
        kernel, cells = packing.over_rows(spec.family, spec.layout, spec.training), 0
        while kernel:
            cells += sum(term.owned["values"].size for term in kernel.owned.get("each", ()))
            kernel = kernel.owned["further"]
        return np.array([*map(np.count_nonzero, matrices), cells])

    assert (read(24) < 5 * read(6)).all()


def test_the_whitening_does_not_couple_each_curve_to_every_level():
    spec = spec_of("y ~ s(x, by=g)", levels=20)
    whitening = geometry.find(spec, Route(spec).density()).whitening
    assert whitening.columns[:, whitening.diagonal > 0].astype(bool).mean() < 0.1
