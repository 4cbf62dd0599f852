"""Independent draws from a linear model's posterior, with no compilation.

Given sigma, the coefficients are Gaussian. Sigma is known, or inverse-gamma in its square under the
conjugate prior, or else has a marginal posterior that is integrated on a grid.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy import special

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.base.problems import FitChecks, Problem
from bayesreg.base.progress import stage
from bayesreg.base.results import Estimate
from bayesreg.inference.modes import masses
from bayesreg.inference.posterior import Posterior
from bayesreg.model.conjugacy import Mixture, diagonalised, sigma_prior
from bayesreg.model.families import likelihood_shape
from bayesreg.model.sigma_quadrature import SigmaIntegrand, local_maxima
from bayesreg.model.spec import Spec


def obstacle(spec: Spec) -> str | None:
    """Why the model has no exact posterior, as a clause for a message; None if it has one."""
    width = spec.layout.width
    if reason := likelihood_shape.not_gaussian(spec.family):
        return reason
    if spec.recipe.auxiliary:
        return f"{spec.recipe.auxiliary[0]} has a formula"
    if spec.hierarchical:
        return "it has group effects, a smooth or monotone term, or a learned scale"
    if odd := [
        x for b in spec.blocks if b.indices[0] < width and not b.root(width) for x in b.labels
    ]:
        return f"the prior of {listing(odd, 5)} is neither Normal, MvNormal nor Flat"
    if spec.layout.scalars and not (sigma_prior(spec) or spec.blocks[0].inverse_gamma):
        return "the prior of sigma depends on other parameters"
    return None


@stage("Drawing from the exact posterior")
def fit(spec: Spec, *, draws: int, chains: int, seed: int) -> Posterior:
    """Draw sigma from its marginal posterior, then the coefficients given it."""
    if reason := obstacle(spec):
        others = "'nuts' or 'vi'" if spec.hierarchical else "'nuts', 'laplace' or 'vi'"
        raise BayesRegError(
            f"method='exact' needs a conjugate linear model, but {reason}. Use method={others}."
        )
    rng = np.random.default_rng(seed)
    count = draws * chains
    gsvd, near = diagonalised(spec)
    problems: tuple[Problem, ...] = ()
    if (prior := sigma_prior(spec)) is None:
        one = np.ones(1)
        (constant,), (squares,) = gsvd.evidence(spec.moments, one)
        means, variances = gsvd.conditional(one)
        mixture = Mixture(gsvd.basis, means, variances, one, np.zeros(1), np.inf)
        evidence = constant - squares / 2
        method = "closed form"
        sigmas = np.ones(count)
        if inverse_gamma := spec.blocks[0].inverse_gamma:
            prior_shape, prior_rate = inverse_gamma
            shape = prior_shape + spec.moments.n / 2
            rate = prior_rate + squares / 2
            evidence = constant + prior_shape * np.log(prior_rate) - shape * np.log(rate)
            evidence += special.gammaln(shape) - special.gammaln(prior_shape)
            sigmas = np.sqrt(rate / rng.standard_gamma(shape, count))
            scaled = {"variances": variances * rate / shape, "sigmas": one * np.sqrt(rate / shape)}
            mixture = mixture._replace(df=2 * shape, **scaled)
        variances = variances * sigmas[:, None] ** 2
    else:

        def marginal(sigmas: np.ndarray) -> np.ndarray:
            """The log marginal likelihood at each sigma, with the coefficients integrated out."""
            constant, squares = gsvd.evidence(spec.moments, sigmas)
            return constant - squares / 2

        integrand = SigmaIntegrand(prior, marginal)
        method = "quadrature over sigma"
        # The nodes reach far into the tails, where an outlying test row would pull sigma.
        u = integrand.nodes(near, 300)
        log_weights, evidence = integrand.weights(u)
        nodes = integrand.sigma(u)
        mixture = Mixture(gsvd.basis, *gsvd.conditional(nodes), nodes, log_weights, np.inf)
        sigmas = _draw_sigma(integrand, u, log_weights, rng.random(count))
        means, variances = gsvd.conditional(sigmas)
        problems = _several_modes(spec, mixture)
    # The rotation cancels that in the basis, so the draws do not depend on the SVD's signs.
    noise = rng.standard_normal((count, spec.layout.width)) @ gsvd.rotation
    v = means + np.sqrt(variances) * noise
    theta = np.column_stack([v @ gsvd.basis.T, sigmas])[:, : len(spec.layout.labels)]
    estimate = Estimate(float(evidence), 0.0, f"exact: {method}") if spec.proper else None
    theta = theta.reshape(chains, draws, -1)
    checks = FitChecks(problems, None, {})
    return Posterior(spec, theta, "exact", {}, checks, evidence=estimate, mixture=mixture)


def closed_form(posterior: Posterior) -> Mixture:
    """The posterior of a conjugate model, whichever method fitted it."""
    mixture = posterior.mixture or fit(posterior.spec, draws=10, chains=1, seed=0).mixture
    assert mixture is not None
    return mixture


def _several_modes(spec: Spec, mixture: Mixture) -> tuple[Problem, ...]:
    """A problem if sigma's marginal posterior has a second mode with real mass.

    The draws are right in any case, but their mean and interval hide that mode.
    """
    heights = mixture.log_weights
    peaks = [k for k in local_maxima(heights) if heights[k] > heights.max() - 20]
    cuts = [a + heights[a:b].argmin() for a, b in pairwise(peaks)]
    deep = [
        cut
        for cut, pair in zip(cuts, pairwise(peaks), strict=True)
        if heights[list(pair)].min() - heights[cut] > masses.SHALLOW
    ]
    parts = np.split(np.arange(len(heights)), deep)
    shares = np.array([np.exp(heights[part]).sum() for part in parts])
    if shares.max() > 1 - masses.WARNED:
        return ()
    order = np.argsort(-shares)
    tops = [parts[k][heights[parts[k]].argmax()] for k in order]
    coef = mixture.means[tops] @ mixture.basis.T
    variances = mixture.variances[tops[0]] @ mixture.basis.T**2
    theta = np.column_stack([coef, mixture.sigmas[tops]])
    sds = np.append(np.sqrt(variances), theta[0, -1] / np.sqrt(2 * spec.moments.n))
    return (masses.in_words(spec, theta, sds, shares[order], shares[order]),)


def _draw_sigma(
    integrand: SigmaIntegrand, u: np.ndarray, log_weights: np.ndarray, p: np.ndarray
) -> np.ndarray:
    """The quantiles of sigma's posterior at the probabilities ``p``, from a fine grid.

    The grid covers those of the nodes ``u`` whose ``log_weights`` are not negligible.
    """
    used = np.flatnonzero(log_weights > -30)
    edges = np.linspace(
        u[max(used[0] - 1, 0)], u[min(used[-1] + 1, len(u) - 1)], max(4097, 4 * len(u))
    )
    mass = np.exp(integrand.weights((edges[1:] + edges[:-1]) / 2)[0])
    return integrand.sigma(np.interp(p, np.append(0, np.cumsum(mass)), edges))
