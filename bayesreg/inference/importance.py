"""Check, and on request correct, a Gaussian approximation by importance sampling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from bayesreg.errors import BayesRegError
from bayesreg.inference.pareto import heavy_tailed, k_threshold, smooth
from bayesreg.posterior import Bound, Posterior
from bayesreg.priors.block import standard_normal
from bayesreg.results import Diagnostics, Estimate
from bayesreg.spec import Spec

if TYPE_CHECKING:
    from bayesreg.inference.density import Density
    from bayesreg.inference.whitening import Whitening

SHIFT = 0.2
EFFICIENCY = 0.1
CHECK_DRAWS = 4000
_REMEDY = "Use NUTS instead: method='nuts'."


class Sample(NamedTuple):
    """Draws from q, with their log-likelihood and log(p(y, u) / q(u))."""

    theta: np.ndarray
    likelihood: np.ndarray
    log_ratio: np.ndarray


def draw(
    density: Density,
    q: Whitening,
    count: int,
    rng: np.random.Generator,
    likelihood: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Sample:
    """Draw from q. ``likelihood`` scores draws of theta where ``density`` holds only the prior."""
    z = rng.standard_normal((count, density.size))
    found = density(q(z))
    extra = 0.0 if likelihood is None else likelihood(found.theta)
    log_q = standard_normal(z).sum(axis=1) - q.log_det
    log_ratio = np.nan_to_num(found.logp + extra - log_q, nan=-np.inf, neginf=-np.inf)
    return Sample(found.theta, found.likelihood + extra, log_ratio)


def needed(draws: int, resample: bool) -> int:
    """How many draws from q to weigh, for a fit of ``draws`` in all."""
    if not isinstance(resample, bool):
        raise BayesRegError(f"resample must be True or False; got {resample!r}.")
    return max(CHECK_DRAWS, draws) * (3 if resample else 1)


def _check(
    sample: Sample, labels: Sequence[str], name: str, resample: bool
) -> tuple[np.ndarray, Diagnostics]:
    log_weights, k = smooth(sample.log_ratio)
    weights, count = np.exp(log_weights), len(log_weights)
    ess, limit = 1 / (weights @ weights), k_threshold(count)
    with np.errstate(all="ignore"):
        shifts = np.nan_to_num(
            np.abs((weights - 1 / count) @ (sample.theta - sample.theta.mean(axis=0)))
            / sample.theta.std(axis=0)
        )
    problems = []
    if heavy_tailed(log_weights, k):
        problems.append(
            f"The {name} approximation fails its check: Pareto k is {k:.2f}, above {limit:.2f}, so "
            f"the posterior has mass where the approximation has little. {_REMEDY}"
        )
    if ess < EFFICIENCY * min(count, CHECK_DRAWS if resample else count):
        problems.append(
            f"The {name} approximation is far from the posterior: its {count:,} draws have an "
            f"importance ESS of {ess:.0f}. {_REMEDY}"
        )
    if shifts.max() > SHIFT and not resample:
        problems.append(
            f"The {name} approximation is biased: importance weights move the mean of "
            f"{labels[shifts.argmax()]!r} by {shifts.max():.2f} sd. Use method='nuts' (NUTS), or "
            f"resample=True if Pareto k is low."
        )
    values = {"pareto_k": k, "importance_ess": float(ess), "max_mean_shift": float(shifts.max())}
    return weights, Diagnostics(tuple(problems), k, values)


def conclude(
    spec: Spec,
    sample: Sample,
    method: str,
    *,
    shape: tuple[int, int],
    resample: bool,
    rng: np.random.Generator,
    history: Sequence[float] = (),
    problems: Sequence[str] = (),
    kept: Sample | None = None,
) -> Posterior:
    """Make the fit. Its draws are the first of ``sample``, or ``kept``, which were not weighed."""
    name = {"laplace": "Laplace", "vi": "variational"}[method]
    weights, found = _check(sample, spec.layout.labels, name, resample)
    count, ratio = shape[0] * shape[1], sample.log_ratio
    stats = {}
    if resample:
        # Repeats stay next to each other, so that ArviZ's ESS and MCSE count them once.
        at = np.searchsorted(np.cumsum(weights), (np.arange(count) + rng.random()) / count)
        theta = sample.theta[np.minimum(at, len(weights) - 1)]
    else:
        theta = (kept or sample).theta[:count]
        stats = {} if kept else {"log_ratio": ratio[:count].reshape(shape).copy()}
    with np.errstate(all="ignore"):
        value, error = float(ratio.mean()), float(ratio.std(ddof=1) / np.sqrt(len(ratio)))
        relative = np.exp(ratio - special.logsumexp(ratio)) * len(ratio)
    bound = Bound(value, error, float(sample.likelihood.mean()), list(history) or [value])
    evidence = None
    reliable = found.values["pareto_k"] <= 0.5 or found.values["importance_ess"] > 0.9 * len(ratio)
    reliable = reliable and found.values["importance_ess"] > EFFICIENCY * len(ratio)
    if reliable and not problems and all(block.proper for block in spec.blocks):
        evidence = Estimate(
            float(special.logsumexp(ratio) - np.log(len(ratio))),
            float(relative.std(ddof=1) / np.sqrt(len(ratio))),
            f"importance sampling from the {name} approximation",
        )
    checks = Diagnostics((*problems, *found.problems), found.pareto_k, found.values)
    theta = theta.reshape(*shape, -1).copy()
    return Posterior(spec, theta, method, {}, checks, stats, evidence, bound=bound)
