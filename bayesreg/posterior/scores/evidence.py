"""The log evidence by the best route that a fit allows, and the ELBO beside it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from bayesreg import inference
from bayesreg.base.errors import BayesRegError, EstimateWarning, warn
from bayesreg.base.results import Elbo, Estimate
from bayesreg.base.threads import single_threaded
from bayesreg.inference import exact
from bayesreg.inference.modes import geometry, masses
from bayesreg.inference.plan import Route
from bayesreg.inference.posterior import Posterior
from bayesreg.model.priors.block import standard_normal
from bayesreg.numerics import convergence, ess_rhat
from bayesreg.numerics.logs import logsumexp
from bayesreg.numerics.whitening import Whitening
from bayesreg.posterior import likelihoods

_NOISY = 0.1
# An error of e means that about 1 / e^2 draws carry the estimate. With a handful, the error stays
# near 0.5 to 1 while the estimate can miss by tens of nats, so the limit is well below that.
_USELESS = 0.25


def bridge(at_draws: np.ndarray, at_proposals: np.ndarray) -> tuple[float, float]:
    """The log evidence and its error, by Meng and Wong's (1996) optimal bridge sampling.

    The arguments are log(p / q) at the posterior's (chain, draw) draws, and at draws from q.
    """
    ess = min(float(ess_rhat.ess_bulk(at_draws[None])[0]), at_draws.size)
    odds = np.log(ess / len(at_proposals))
    value = float(np.median(at_draws))
    for _ in range(1000):
        proposed = special.log_expit(at_proposals - value + odds) - odds
        drawn = special.log_expit(value - at_draws - odds)
        means = [logsumexp(x) - np.log(x.size) for x in (proposed, drawn)]
        value += (step := means[0] - means[1])
        if abs(step) < 1e-9:
            break
    # The two averages are independent, so their relative errors add in squares.
    first = np.exp(proposed - means[0]).std(ddof=1) / np.sqrt(len(proposed))
    return value, float(np.hypot(first, convergence.mcse(np.exp(drawn - means[1]))))


def _over_modes(modes: masses.Modes, seed: int) -> Estimate:
    """The log evidence by importance sampling around each of several modes.

    Chains weigh separate modes wrongly, or see just one, so their draws are of no use here.
    """
    value, error = modes.total(np.random.default_rng([seed, 2]))
    if not error < _USELESS:
        raise BayesRegError(
            f"The evidence cannot be estimated: the posterior has several modes, and sampling "
            f"around each leaves an error of {error:.2g}. Compare models by LOO."
        )
    if error > _NOISY:
        warn(f"The log evidence is rough: its Monte Carlo error is {error:.2f}.", EstimateWarning)
    return Estimate(value, error, "importance sampling around each of the posterior's modes")


def _diagonal(points: np.ndarray) -> Whitening:
    """The Gaussian with the means and sds of these ``points``, and no correlations."""
    none = np.empty((0, points.shape[1]))
    return Whitening(points.mean(axis=0), points.std(axis=0), np.arange(0), none)


def bridge_sampling(posterior: Posterior) -> Estimate:
    """Fit a Gaussian to the first half of each chain, and bridge to it from the second."""
    route = Route(posterior.spec)
    if shorter := route.with_slopes_marginalised(posterior.flat, posterior.seed):
        density, u = shorter
        whitening, scorer = _diagonal(u), None
    else:
        around = geometry.find(posterior.spec, route.density())
        if around.modes and not around.modes.covered_by_one(posterior.flat):
            return _over_modes(around.modes, posterior.seed)
        density, whitening, scorer = around.density, around.whitening, route.batch_scorer()
        u = density.unconstrain(posterior.flat)
    (chains, draws) = posterior.shape
    z = whitening.whiten(u).reshape(chains, draws, -1)
    size = z.shape[-1]
    early = z[:, : draws // 2].reshape(-1, size)
    late = z[:, draws // 2 :].reshape(-1, size)
    # z is nearly uncorrelated already; with many coordinates, estimated correlations are noise.
    gaussian = _diagonal(early)
    if len(early) > 40 * size:
        covariance = np.atleast_2d(np.cov(early.T, ddof=0))
        gaussian = Whitening.full(gaussian.centre, np.linalg.cholesky(covariance))

    def log_ratio(e: np.ndarray) -> np.ndarray:
        """The unnormalised log posterior less the log Gaussian, at standardised points ``e``."""
        u = whitening(gaussian(e))
        if scorer:
            prior = density.linearised()(u)
            logp = prior.logp + likelihoods.near_draws(posterior, prior.theta, scorer)
        else:
            logp = density(u).logp
        logq = standard_normal(e).sum(axis=1) - gaussian.log_det - whitening.log_det
        return np.nan_to_num(logp - logq, nan=-np.inf, neginf=-np.inf)

    proposals = np.random.default_rng([posterior.seed, 2]).standard_normal((2 * len(late), size))
    both = np.vstack([gaussian.whiten(late), proposals])
    at_draws, at_proposals = np.split(log_ratio(both), [len(late)])
    value, error = bridge(at_draws.reshape(chains, -1), at_proposals)
    if not error < _USELESS:
        raise BayesRegError(
            f"The evidence cannot be estimated: the draws and the Gaussian fitted to them barely "
            f"overlap (error {error:.2g}). Use far more draws, or compare models by LOO."
        )
    if error > _NOISY or not posterior.diagnostics.computed:
        why = (
            f"its Monte Carlo error is {error:.2f}"
            if error > _NOISY
            else "the chains failed a check"
        )
        warn(f"The log evidence is rough: {why}. Fit with more draws.", EstimateWarning)
    return Estimate(float(value), error, "bridge sampling from NUTS draws")


@single_threaded
def log_evidence(posterior: Posterior) -> Estimate:
    """Estimate log p(y): exactly, by importance sampling that passed its check, or by a bridge."""
    spec = posterior.spec
    spec.refuse_survey("The evidence")
    spec.require_proper("The evidence")
    if spec.source.moments is not None and posterior.method != "exact" and not exact.obstacle(spec):
        posterior = inference.run(spec, "exact", draws=10, chains=1)
    if posterior.evidence is not None:
        return posterior.evidence
    if "diverging" in posterior.stats:
        return bridge_sampling(posterior)
    poor = f"the {posterior.method} approximation is too poor a proposal for importance sampling"
    if spec.rows is None and not (spec.sufficient and spec.source.moments):
        raise BayesRegError(f"The evidence is refused: {poor}. Fit with method='nuts'.")
    bridged = bridge_sampling(inference.run(spec, "nuts", seed=posterior.seed))
    return replace(bridged, method=f"bridge sampling from a new NUTS run, since {poor}")


def elbo(posterior: Posterior) -> Elbo:
    """The ELBO with both its terms, and its gap to the evidence."""
    posterior.spec.refuse_survey("The ELBO, like the evidence,")
    posterior.spec.require_proper("The ELBO")
    bound = posterior.bound
    if posterior.method == "exact":
        # With q equal to the posterior the bound is tight; only its split needs the draws.
        value = log_evidence(posterior).value
        fit = float(likelihoods.at_draws(posterior).mean())
        return Elbo(
            value, 0.0, "exact: q is the posterior", fit, fit - value, 0.0, 0.0, np.array([value])
        )
    if bound is None:
        raise BayesRegError(
            f"The ELBO belongs to an approximation, and this fit used method={posterior.method!r}. "
            f"Fit with method='vi' or 'laplace', or use log_evidence()."
        )
    try:
        evidence = log_evidence(posterior)
        gap = evidence.value - bound.value
        error = float(np.hypot(evidence.mcse, bound.mcse))
    except BayesRegError as refusal:
        warn(f"The gap to the evidence is NaN. {refusal}", EstimateWarning)
        gap = error = float("nan")
    fit = bound.expected_log_likelihood
    method = "average over fresh draws from the approximation"
    return Elbo(
        bound.value, bound.mcse, method, fit, fit - bound.value, gap, error, np.array(bound.history)
    )
