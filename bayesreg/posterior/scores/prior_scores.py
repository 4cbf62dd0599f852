"""Each row's log density under the prior, without sampling noise where that is possible."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError
from bayesreg.base.results import Score
from bayesreg.data.partitions import SAMPLE_ADVICE
from bayesreg.data.rows import Rows
from bayesreg.inference import exact
from bayesreg.inference.modes import starts
from bayesreg.model import sigma_quadrature
from bayesreg.model.conjugacy import sigma_prior
from bayesreg.model.families.base import ETA, Values
from bayesreg.model.priors.block import PriorBlock, standard_normal
from bayesreg.model.spec import Spec
from bayesreg.numerics.logs import logsumexp
from bayesreg.posterior.prediction.closed_form import ClosedForm
from bayesreg.posterior.prediction.from_draws import Draws, LogDensity
from bayesreg.posterior.scores import log_scores

# A fixed tanh-sinh rule on (0, 1). SciPy's adaptive one takes twice as long here.
_STEPS = np.arange(-100, 101) / 32
_NODES = special.expit(np.pi * np.sinh(_STEPS))
_LOG_WEIGHTS = np.log(np.pi * np.cosh(_STEPS) / 32 * _NODES * _NODES[::-1])


def _over_sigma(prior: PriorBlock, unit: ClosedForm, near: float, rows: Rows) -> LogDensity:
    """Each row's log density under a linear model's prior, with sigma integrated on a grid.

    ``unit`` is the coefficients' Gaussian prior, and ``near`` a rough sigma.
    """
    integrand = sigma_quadrature.SigmaIntegrand(prior, np.zeros_like)
    u = integrand.nodes(near, 600)
    parts = []
    for block in rows.blocks(4 * len(u)):
        location, scale = unit.components(block, False)
        residual = block.response[:, None] - location
        grid = u
        value = np.full(len(block), np.inf)
        # A row far out in the prior's tail has a narrow integrand, so halve the step as needed.
        at = np.arange(len(block))
        while len(at) and len(grid) < 40_000:
            sd = np.hypot(scale[at], integrand.sigma(grid))
            terms = standard_normal(residual[at] / sd) - np.log(sd) + integrand.weights(grid)[0]
            previous = value[at]
            value[at] = logsumexp(terms, axis=1)
            at = at[np.abs(previous - value[at]) > 1e-8]
            grid = np.linspace(u[0], u[-1], 2 * len(grid) - 1)
        parts.append(value)
    return LogDensity.exact(np.concatenate(parts))


def _over_link(spec: Spec, unit: ClosedForm, rows: Rows) -> np.ndarray:
    """Each row's log density, integrated over its linear predictor, which has a Gaussian prior.

    The integrand, in prior sds z, is log-concave. Each side of its peak is integrated out to where
    it is negligible. The tanh-sinh rule crowds its nodes at those ends, where a sharp likelihood
    under a wide prior changes quickly.
    """
    mean, sd = (part[:, 0] for part in unit.components(rows, False))
    family = spec.family

    def at(z: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, Values]:
        """The responses and the family's values of these rows, at z prior sds of eta."""
        known = {name: values[row] for name, values in rows.known.items()}
        return rows.response[row], known | {ETA: mean[row] + sd[row] * z}

    def integrand(z: np.ndarray, row: np.ndarray) -> np.ndarray:
        """The log-likelihood plus the log prior of z."""
        return family.logpdf(*at(z, row)) + standard_normal(z)

    def root(function: Callable[..., np.ndarray], ends: tuple[Any, Any]) -> np.ndarray:
        """For every row, the z between the ``ends`` at which ``function`` is zero."""

        # The root finder needs finite values, which far tails do not give.
        def bounded(z: np.ndarray, row: np.ndarray) -> np.ndarray:
            """``function``, squeezed to finite values for the root finder."""
            return np.arctan(np.nan_to_num(function(z, row.astype(int)), nan=-1))

        return elementwise.find_root(bounded, ends, args=(every,), tolerances={"fatol": 1e-9}).x

    every = np.arange(len(rows))
    with np.errstate(all="ignore"):
        peak = root(lambda z, row: sd[row] * family.score(*at(z, row)) - z, (-1e6, 1e6))
        # The prior alone makes the integrand fall by 40 within 9 sds of its peak.
        floor = integrand(peak, every) - 40
        reach = np.array([[-10], [10]])
        edges = root(lambda z, row: integrand(z, row) - floor[row], (peak, peak + reach))
        spans = (edges - peak)[..., None]
        terms = integrand(peak[:, None] + spans * _NODES, every[:, None]) + np.log(np.abs(spans))
    return logsumexp(np.hstack(terms + _LOG_WEIGHTS), axis=1)


def _prior_density(spec: Spec, draws: int, seed: int) -> tuple[Callable[[Rows], LogDensity], str]:
    """The most exact way to the log prior predictive density of rows, and its name."""
    log_concave_in_eta = len(spec.layout.labels) == spec.layout.width and starts.unimodal(spec)
    if (root := spec.root()) is None or (exact.obstacle(spec) and not log_concave_in_eta):
        from bayesreg.posterior.export import prior_draws

        theta = prior_draws(spec, draws, seed)
        return Draws(spec, theta[None]).log_density, f"average over {draws:,} prior draws"
    ones = np.ones((1, len(root.target)))
    unit = ClosedForm(
        np.linalg.inv(root.matrix), root.target[None], ones, np.ones(1), np.zeros(1), np.inf
    )

    def over_link(rows: Rows) -> LogDensity:
        """`_over_link`, for a block of the rows at a time."""
        return LogDensity.exact(np.hstack([_over_link(spec, unit, b) for b in rows.blocks(400)]))

    if not spec.linear_gaussian:
        return over_link, "quadrature over the linear predictor"
    if inverse_gamma := spec.blocks[0].inverse_gamma:
        shape, rate = inverse_gamma
        variance = rate / shape
        unit = unit._replace(variances=ones * variance, sigmas=np.sqrt([variance]), df=2 * shape)
    elif prior := sigma_prior(spec):
        return partial(_over_sigma, prior, unit, spec.scales.spread), "quadrature over sigma"
    return unit.log_density, unit.method


def score(spec: Spec, data: Any, draws: int, seed: int) -> Score:
    """The log prior predictive density of each row of ``data``, summed in a `Score`.

    That is log E_prior[p(y given x and theta)], by a closed form, quadrature or prior ``draws``.
    """
    if (source := spec.open(data)).out_of_core:
        raise BayesRegError(
            f"Scores under the prior need rows in memory, not a Dask table. Pass a sample to "
            f"test_log_likelihood: {SAMPLE_ADVICE}."
        )
    spec.require_proper("The log-likelihood under the prior")
    density, method = _prior_density(spec, limits.check_draws(draws, 10), seed)
    return log_scores.total_log_score(density, source, method, "prior")
