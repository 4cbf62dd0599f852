"""A prior with only the four required members serves wherever a built-in one does."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.diagnostics import default_priors
from bayesreg.inference import exact
from bayesreg.inference.modes import starts
from bayesreg.inference.survey import prior_precision
from bayesreg.model.priors import distributions
from bayesreg.model.priors.block import PriorBlock
from bayesreg.posterior.scores import prior_scores

DRAWS = {"draws": 500, "chains": 1, "seed": 0}


@dataclass(frozen=True, eq=False, kw_only=True)
class Bare(PriorBlock):
    """The density of ``known``, with none of its optional members."""

    known: PriorBlock

    def describe(self):
        return self.known.describe()

    def plain(self, needed):
        return self.known.plain(needed)

    def plain_draws(self, theta):
        return self.known.plain_draws(theta)

    def log_prior(self, theta):
        return self.known.log_prior(theta)


def with_bare_prior(spec, label):
    blocks = tuple(
        Bare(name=b.name, indices=b.indices, labels=b.labels, known=b) if label in b.labels else b
        for b in spec.blocks
    )
    other = replace(spec)
    vars(other)["resolved"] = spec.resolved._replace(blocks=blocks)
    return other


@pytest.fixture(scope="module")
def spec():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    return br.linear("y ~ x", pd.DataFrame({"x": x, "y": x + rng.normal(size=40)}))._spec


def test_a_new_prior_of_sigma_is_integrated_as_a_built_in_one_is(spec):
    bare = with_bare_prior(spec, "sigma")
    np.testing.assert_allclose(exact.fit(bare, **DRAWS).flat, exact.fit(spec, **DRAWS).flat)
    np.testing.assert_allclose(starts.over_sigma(bare), starts.over_sigma(spec))
    ours, theirs = (prior_scores.score(each, None, 100, 0) for each in (bare, spec))
    np.testing.assert_allclose(ours.pointwise, theirs.pointwise)


def test_a_new_prior_of_a_slope_gets_the_general_methods(spec):
    bare, posterior = with_bare_prior(spec, "x"), exact.fit(spec, **DRAWS)
    assert "'x'" in exact.obstacle(bare)
    assert not starts.conjugate(bare)
    guess = starts.first_guess(bare)
    assert np.isfinite(bare.log_prior(starts.prior_centre(bare, guess.theta)[None])).all()
    assert not list(starts.neighbours(bare, guess.theta, guess.basis))
    assert not default_priors.problems(replace(posterior, spec=bare))
    assert "prior draws" in prior_scores.score(bare, None, 100, 0).method
    u, every = spec.layout.unbounded(posterior.flat), np.arange(3)
    ours, theirs = (prior_precision.root(each, spec.layout, u, every) for each in (bare, spec))
    np.testing.assert_allclose(ours.T @ ours, theirs.T @ theirs, atol=1e-8)


def test_the_remedy_for_a_dominant_default_prior_is_an_argument_of_the_builder():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    table = pd.DataFrame({"x": x, "{twin}": x + rng.normal(0, 0.01, 60), "y": rng.normal(size=60)})
    formula = "y ~ x + `{twin}`"
    (problem,) = default_priors.problems(exact.fit(br.linear(formula, table)._spec, **DRAWS))
    assert problem.kind == "prior"
    assert "{twin}" in str(problem)
    assert str(problem).endswith("priors={'*': br.Prior('Flat')}.")
    answered = br.linear(formula, table, **problem.remedy)._spec
    assert not default_priors.problems(exact.fit(answered, **DRAWS))


def test_the_plain_model_draws_cutpoints_that_have_priors_of_their_own():
    import pymc as pm

    means, data = [-1.0, 0.5], {"y": [1, 2, 3, 3]}
    priors = {"cut": br.Prior("Normal", mu=means, sigma=1.5)}
    model = br.glm("y ~ 1", data, family="ordinal", priors=priors).to_pymc()
    cuts = pm.draw(model["cut"], 1000, random_seed=0, mode=distributions.interpreted())
    free = np.random.default_rng(0).normal(means, 1.5, (100_000, 2))
    rising = free[free[:, 0] < free[:, 1]]
    assert (abs(cuts.mean(axis=0) - rising.mean(axis=0)) < 4 * rising.std(axis=0) / 1000**0.5).all()
