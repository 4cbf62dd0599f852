"""Check, and on request correct, a Gaussian approximation q by importance sampling.

The weights p(y, u) / q(u) are Pareto-smoothed, and their shape k and ESS judge q (Yao et al.,
2018). Their mean estimates the evidence, and the mean of their logs is the ELBO.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesreg.base.errors import check_flag
from bayesreg.base.problems import FitChecks, Problem
from bayesreg.base.progress import stage
from bayesreg.base.results import Estimate
from bayesreg.inference.posterior import Bound, Posterior
from bayesreg.model.priors.block import standard_normal
from bayesreg.model.spec import Spec
from bayesreg.numerics.logs import logsumexp
from bayesreg.numerics.psis import heavy_tailed, k_threshold, smooth

if TYPE_CHECKING:
    from bayesreg.model.density import Density
    from bayesreg.numerics.whitening import Whitening

SHIFT = 0.2
# The most that an sd may be off, as a factor.
SPREAD = 1.2
EFFICIENCY = 0.1
CHECK_DRAWS = 4000


class Sample(NamedTuple):
    """Draws from q, with their log-likelihood and log(p(y, u) / q(u)).

    ``linear_response`` gives corrected sds, where the draws came with the posterior's gradient.
    """

    theta: np.ndarray
    likelihood: np.ndarray
    log_ratio: np.ndarray
    linear_response: Callable[[], np.ndarray | None] | None = None


def _linear_response(
    q: Whitening, z: np.ndarray, gradient: np.ndarray, theta: np.ndarray
) -> np.ndarray | None:
    """Each parameter's sd, once the curvature that q leaves out is put back; None if unknown.

    Importance weights understate a spread that q hardly reaches. A regression of the gradient on
    the draws gives the posterior's average curvature instead, exactly so if it is Gaussian.
    """
    size = z.shape[1]
    targets = np.hstack([-q.pull(gradient), theta - theta.mean(axis=0)])
    if 10 * size > len(z) or not np.isfinite(targets).all():
        return None
    z = z - z.mean(axis=0)
    curvature, slopes = np.hsplit(np.linalg.solve(z.T @ z, z.T @ targets), [size])
    values, axes = np.linalg.eigh((curvature + curvature.T) / 2)
    if values[0] <= 0:
        return None
    return np.sqrt(theta.var(axis=0) + (1 / values - 1) @ (axes.T @ slopes) ** 2)


@stage("Weighing the draws")
def draw(
    density: Density,
    q: Whitening,
    count: int,
    rng: np.random.Generator,
    likelihood: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Sample:
    """Draw from the Gaussian approximation ``q``, with each draw's log importance ratio.

    ``likelihood`` scores draws of theta in place of the density's own.
    """
    z = rng.standard_normal((count, density.size))
    target = (density.linearised() if likelihood else density)(q(z))
    extra = 0.0 if likelihood is None else likelihood(target.theta)
    log_q = standard_normal(z).sum(axis=1) - q.log_det
    log_ratio = np.nan_to_num(target.logp + extra - log_q, nan=-np.inf, neginf=-np.inf)
    response = partial(_linear_response, q, z, target.gradient, target.theta)
    return Sample(
        target.theta, target.likelihood + extra, log_ratio, None if likelihood else response
    )


def needed(draws: int, resample: bool) -> int:
    """How many draws of the approximation to importance-weight, for a fit of ``draws`` in all."""
    check_flag("resample", resample)
    return max(CHECK_DRAWS, draws) * (3 if resample else 1)


def _sd_ratios(sample: Sample, weights: np.ndarray, name: str, resample: bool) -> np.ndarray:
    """Each parameter's sd under the approximation, over an estimate of its true posterior sd.

    The estimate is importance-weighted, and the ratio is shrunk towards 1 by two standard errors.
    """
    with np.errstate(all="ignore"):
        squares = (sample.theta - weights @ sample.theta) ** 2
        variance = weights @ squares
        own = np.sqrt(variance) if resample else sample.theta.std(axis=0)
        log_factor = np.nan_to_num(np.log(own / np.sqrt(variance)), posinf=0, neginf=0)
        error = np.sqrt(weights**2 @ (squares / variance - 1) ** 2) / 2
        log_factor = np.sign(log_factor) * np.fmax(np.abs(log_factor) - 2 * error, 0)
        # Laplace has the curvature at the mode already; a variational fit may have left some out.
        sds = sample.linear_response() if name == "variational" and sample.linear_response else None
        if sds is not None:
            narrow = np.log(own / sds)
            log_factor = np.where(-narrow > np.abs(log_factor), narrow, log_factor)
    return np.exp(log_factor)


def _check(
    sample: Sample, labels: Sequence[str], name: str, resample: bool
) -> tuple[np.ndarray, FitChecks]:
    """The draws' normalised importance weights, and the checks of the approximation from them."""
    log_weights, k = smooth(sample.log_ratio)
    weights = np.exp(log_weights)
    count = len(log_weights)
    ess = 1 / (weights @ weights)
    limit = k_threshold(count)
    with np.errstate(all="ignore"):
        shifts = np.nan_to_num(
            np.abs((weights - 1 / count) @ (sample.theta - sample.theta.mean(axis=0)))
            / sample.theta.std(axis=0)
        )
    ratios = _sd_ratios(sample, weights, name, resample)
    worst = int(np.abs(np.log(ratios)).argmax())
    failed = []
    if heavy_tailed(log_weights, k):
        failed.append(
            "fails its check: Pareto k is {k:.2f}, above {limit:.2f}, so the posterior has mass "
            "where the approximation has little. Use NUTS instead: method='nuts'."
        )
    if ess < EFFICIENCY * min(count, CHECK_DRAWS if resample else count):
        failed.append(
            "is far from the posterior: its {count:,} draws have an importance ESS of {ess:.0f}. "
            "Use NUTS instead: method='nuts'."
        )
    if shifts.max() > SHIFT and not resample:
        failed.append(
            "is biased: importance weights move the mean of {shifted!r} by {shift:.2f} sd. Use "
            "method='nuts' (NUTS), or resample=True if Pareto k is low."
        )
    if not failed and not 1 / SPREAD <= ratios[worst] <= SPREAD:
        full = ", or approximation='fullrank' in place of 'meanfield'"
        failed.append(
            f"is too {'narrow' if ratios[worst] < 1 else 'wide'}: the sd of {{scaled!r}} is about "
            f"{{ratio:.2f}} of the posterior's. Use method='nuts' (NUTS)"
            f"{full if name == 'variational' else ''}."
        )
    numbers = {"k": k, "limit": limit, "count": count, "ess": ess, "shift": shifts.max()}
    numbers |= {"shifted": labels[shifts.argmax()], "scaled": labels[worst], "ratio": ratios[worst]}
    problems = [
        Problem("draws", f"The {name} approximation {how}", numbers, {"method": "nuts"})
        for how in failed
    ]
    values = {"pareto_k": k, "importance_ess": float(ess), "max_mean_shift": float(shifts.max())}
    values["worst_sd_ratio"] = float(ratios[worst])
    return weights, FitChecks(tuple(problems), k, values)


@stage("Checking the approximation")
def to_posterior(
    spec: Spec,
    sample: Sample,
    method: str,
    shape: tuple[int, int],
    resample: bool,
    rng: np.random.Generator,
    *,
    history: Sequence[float] = (),
    problems: Sequence[Problem] = (),
    kept: Sample | None = None,
) -> Posterior:
    """Make a `Posterior`, with its checks, ELBO and evidence, from weighed draws of q.

    Its draws are the first of ``sample``, a resample of them, or ``kept``, which were not weighed.
    """
    name = {"laplace": "Laplace", "vi": "variational"}[method]
    weights, weighed = _check(sample, spec.layout.labels, name, resample)
    count = shape[0] * shape[1]
    ratio = sample.log_ratio
    stats = {}
    if resample:
        # Repeats stay next to each other, so that ArviZ's ESS and MCSE count them once.
        at = np.searchsorted(np.cumsum(weights), (np.arange(count) + rng.random()) / count)
        theta = sample.theta[np.minimum(at, len(weights) - 1)]
    else:
        theta = (kept or sample).theta[:count]
        stats = {} if kept else {"log_ratio": ratio[:count].reshape(shape).copy()}
    with np.errstate(all="ignore"):
        value = float(ratio.mean())
        error = float(ratio.std(ddof=1) / np.sqrt(len(ratio)))
        relative = np.exp(ratio - logsumexp(ratio)) * len(ratio)
    bound = Bound(value, error, float(sample.likelihood.mean()), list(history) or [value])
    evidence = None
    k = weighed.values["pareto_k"]
    ess = weighed.values["importance_ess"]
    reliable = (k <= 0.5 or ess > 0.9 * len(ratio)) and ess > EFFICIENCY * len(ratio)
    if reliable and not problems and spec.proper:
        evidence = Estimate(
            float(logsumexp(ratio) - np.log(len(ratio))),
            float(relative.std(ddof=1) / np.sqrt(len(ratio))),
            f"importance sampling from the {name} approximation",
        )
    checks = FitChecks((*problems, *weighed.problems), weighed.pareto_k, weighed.values)
    theta = theta.reshape(*shape, -1).copy()
    return Posterior(spec, theta, method, {}, checks, stats, evidence, bound=bound)
