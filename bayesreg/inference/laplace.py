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


def _refusal(spec: Spec, reason: str) -> BayesRegError:
    """The error for a model that has no Laplace approximation."""
    sample = f" {_ON_A_SAMPLE}" if spec.needs_passes else ""
    return BayesRegError(
        f"method='laplace' does not apply: {reason}. Use method='nuts' or 'vi'.{sample}"
    )


def gaussian(spec: Spec, density: Density, tolerance: float) -> tuple[Whitening, list[Problem]]:
    """Laplace's Gaussian at the mode with the most mass, and a warning if another has mass too."""
    if identifiability.fits_exactly(spec) and spec.moments.n > 1:
        raise _refusal(
            spec, "the columns fit y exactly, so the density grows without bound as sigma falls"
        )
    modes = search.find(spec, density, tolerance)
    suspects.refuse_pole(spec, density.theta(modes[0].point)[0])
    weighed = geometry.weigh(spec, density, modes)
    mode = modes[weighed.order[0]] if weighed else modes[0]
    kinks = search.kinks(spec)
    if kinks and mode.converged and mode.on_kink.any():
        names = listing(spec.layout.labels[index] for index in kinks.indices[mode.on_kink])
        raise _refusal(
            spec, f"the mode sits on a kink of the prior of {names}, and has no curvature there"
        )
    if not (mode.converged and mode.definite):
        raise _refusal(
            spec, "Newton's method found no smooth mode; it may lie on a kink or a flat ridge"
        )
    return Whitening.cholesky(mode.point, mode.basis), weighed.problems(spec) if weighed else []


def fit(
    spec: Spec,
    *,
    draws: int,
    chains: int,
    seed: int,
    resample: bool = False,
    check_draws: int | None = None,
) -> Posterior:
    """Draw from Laplace's approximation, and check it by importance sampling."""
    if spec.hierarchical:
        kinds = "group effects, a smooth or monotone term, or a learned scale"
        raise _refusal(spec, f"a hierarchy ({kinds}) has no useful joint mode")
    count = importance.needed(draws * chains, resample)
    rng = np.random.default_rng(seed)
    if check_draws is not None:
        count = check_count("check_draws", check_draws, 100)
    elif spec.needs_passes:
        count = STREAM_CHECK_DRAWS
    route = Route(spec)
    passes = spec.needs_passes
    kept = None
    density = route.density()
    q, problems = gaussian(spec, density, _STREAM_TOLERANCE if passes else 1e-14)
    if passes:  # Each draw that is weighed costs a pass's work, so the fit's own are not.
        kept = importance.draw(density, q, draws * chains, np.random.default_rng(seed))
    else:
        count = max(count, draws * chains)
    sample = importance.draw(density, q, count, rng, route.batch_scorer())
    posterior = importance.to_posterior(
        spec, sample, "laplace", (chains, draws), resample, rng, problems=problems, kept=kept
    )
    if not passes:
        return posterior
    checks = posterior.diagnostics
    advised = (replace(each, wording=f"{each.wording} {_ON_A_SAMPLE}") for each in checks.problems)
    return replace(posterior, diagnostics=checks._replace(problems=tuple(advised)))
