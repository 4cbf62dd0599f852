"""Laplace's approximation: the Gaussian at the mode of the unconstrained density.

q(u) = N(m, H^-1), where m maximises the log posterior with its Jacobian, and H is minus its Hessian
there (Tierney and Kadane, 1986).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesreg.base.errors import BayesRegError, check_count, listing
from bayesreg.base.problems import Problem
from bayesreg.data.partitions import SAMPLE_ADVICE
from bayesreg.inference import importance
from bayesreg.inference.modes import geometry, search, suspects
from bayesreg.inference.plan import Route
from bayesreg.inference.posterior import Posterior
from bayesreg.model import identifiability
from bayesreg.model.density import Density
from bayesreg.model.spec import Spec
from bayesreg.numerics.whitening import Whitening

# Each of these draws is scored on every row of a Dask table.
STREAM_CHECK_DRAWS = 500
# Every step costs a pass. One of 0.03 sd is still taken, and leaves an error far smaller.
_STREAM_TOLERANCE = 1e-3
_ON_A_SAMPLE = f"For a Dask table, that means a sample in memory: {SAMPLE_ADVICE}."


class _NoApproximation(BayesRegError):
    """The posterior has no smooth mode to put a Gaussian at."""

    pass


def refuse(reason: str) -> BayesRegError:
    """The error for a model that has no Laplace approximation."""
    return _NoApproximation(
        f"method='laplace' does not apply: {reason}. Use method='nuts' or 'vi'."
    )


def gaussian(
    spec: Spec, density: Density, tolerance: float = 1e-14
) -> tuple[Whitening, list[Problem]]:
    """The Gaussian at the heaviest mode, as a whitening; and a problem if another has mass."""
    if identifiability.fits_exactly(spec) and spec.moments.n > 1:
        raise refuse("the columns fit y exactly, so the density grows without bound as sigma falls")
    modes = search.find(spec, density, tolerance)
    suspects.refuse_pole(spec, density.theta(modes[0].point)[0])
    weighed = geometry.weigh(spec, density, modes)
    mode = modes[weighed.order[0]] if weighed else modes[0]
    kinks = search.kinks(spec)
    if kinks and mode.converged and mode.on_kink.any():
        names = listing(spec.layout.labels[index] for index in kinks.indices[mode.on_kink])
        raise refuse(f"the mode sits on a kink of the prior of {names}, and has no curvature there")
    if not (mode.converged and mode.definite):
        raise refuse("Newton's method found no smooth mode; it may lie on a kink or a flat ridge")
    return Whitening.cholesky(mode.point, mode.basis), weighed.problems(spec) if weighed else []


def _in_few_passes(
    spec: Spec, shape: tuple[int, int], seed: int, progress: bool | None, resample: bool, count: int
) -> Posterior:
    """Fit a Dask table: a pass for each Newton step, and one that weighs ``count`` draws."""
    route = Route(spec)
    density, rng = route.density(progress), np.random.default_rng(seed)
    try:
        q, others = gaussian(spec, density, _STREAM_TOLERANCE)
    except _NoApproximation as refusal:
        raise BayesRegError(f"{refusal} {_ON_A_SAMPLE}") from None
    kept = importance.draw(density, q, shape[0] * shape[1], np.random.default_rng(seed))
    sample = importance.draw(density, q, count, rng, route.batch_scorer())
    posterior = importance.to_posterior(
        spec, sample, "laplace", shape=shape, resample=resample, rng=rng, problems=others, kept=kept
    )
    checks = posterior.diagnostics
    problems = (replace(each, wording=f"{each.wording} {_ON_A_SAMPLE}") for each in checks.problems)
    return replace(posterior, diagnostics=checks._replace(problems=tuple(problems)))


def fit(
    spec: Spec,
    *,
    draws: int,
    chains: int,
    seed: int,
    progress: bool | None,
    resample: bool = False,
    check_draws: int | None = None,
) -> Posterior:
    """Draw from Laplace's approximation, and check it by importance sampling."""
    if spec.hierarchical:
        kinds = "group effects, a smooth or monotone term, or a learned scale"
        raise refuse(f"a hierarchy ({kinds}) has no useful joint mode")
    count, rng = importance.needed(draws * chains, resample), np.random.default_rng(seed)
    if check_draws is not None:
        count = check_count("check_draws", check_draws, 100)
    elif spec.needs_passes:
        count = STREAM_CHECK_DRAWS
    if spec.needs_passes:
        return _in_few_passes(spec, (chains, draws), seed, progress, resample, count)
    route = Route(spec)
    density, count = route.density(progress), max(count, draws * chains)
    q, problems = gaussian(spec, density)
    sample = importance.draw(density, q, count, rng, route.batch_scorer())
    return importance.to_posterior(
        spec,
        sample,
        "laplace",
        shape=(chains, draws),
        resample=resample,
        rng=rng,
        problems=problems,
    )
