"""Each row's log density under the prior, without sampling noise where that is possible."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError
from bayesreg.base.results import Score
from bayesreg.data.partitions import SAMPLE_ADVICE
from bayesreg.data.rows import Rows
from bayesreg.model import sigma_quadrature
from bayesreg.model.families.base import ETA
from bayesreg.model.priors.block import standard_normal
from bayesreg.model.priors.joint import Conjugate
from bayesreg.model.priors.scalar import UnivariatePrior
from bayesreg.model.spec import Spec
from bayesreg.numerics.logs import logsumexp
from bayesreg.posterior.prediction.closed_form import ClosedForm
from bayesreg.posterior.prediction.from_draws import Draws, LogDensity
from bayesreg.posterior.scores import log_scores


def _over_sigma(prior: UnivariatePrior, unit: ClosedForm, near: float, rows: Rows) -> LogDensity:
    """Integrate over sigma, on a grid that covers its prior far into the tail."""
    integrand = sigma_quadrature.SigmaIntegrand(prior, np.zeros_like)
    u = integrand.nodes(near, 600)
    parts = []
    for block in rows.blocks(4 * len(u)):
        location, scale = unit.components(block, False)
        residual, grid = block.response[:, None] - location, u
        value = np.full(len(block), np.inf)
        # A row far out in the prior's tail has a narrow integrand, so halve the step as needed.
        at = np.arange(len(block))
        while len(at) and len(grid) < 40_000:
            sd = np.hypot(scale[at], integrand.sigma(grid))
            terms = standard_normal(residual[at] / sd) - np.log(sd) + integrand.weights(grid)[0]
            previous, value[at] = value[at], logsumexp(terms, axis=1)
            at = at[np.abs(previous - value[at]) > 1e-8]
            grid = np.linspace(u[0], u[-1], 2 * len(grid) - 1)
        parts.append(value)
    return LogDensity.exact(np.concatenate(parts))


def _over_link(spec: Spec, unit: ClosedForm, rows: Rows) -> np.ndarray:
    """Integrate over the linear predictor, which is Gaussian under the prior."""
    mean, sd = unit.components(rows, False)
    y, family = rows.response[:, None], spec.family
    known = {name: values[:, None] for name, values in rows.known.items()}

    def integrand(z: np.ndarray) -> np.ndarray:
        return family.logpdf(y, known | {ETA: mean + sd * z}) + standard_normal(z)

    def rises(z: np.ndarray) -> np.ndarray:
        return sd * family.score(y, known | {ETA: mean + sd * z}) > z

    with np.errstate(all="ignore"):
        far = np.full_like(mean, 1e6)
        # The prior alone makes the integrand fall by 40 within 9 sds of its peak.
        return sigma_quadrature.log_concave(
            integrand, sigma_quadrature.bisect(rises, -far, far), 0 * far + 10
        )


def _over_eta_alone(spec: Spec) -> bool:
    return spec.family.log_concave and not spec.family.parameters


def score(spec: Spec, data: Any, draws: int, seed: int) -> Score:
    """Sum over rows of log E_prior[p(y_m | x_m, w)]."""
    if (source := spec.open(data)).out_of_core:
        raise BayesRegError(
            f"Scores under the prior need rows in memory, not a Dask table. Pass a sample to "
            f"test_log_likelihood: {SAMPLE_ADVICE}."
        )
    spec.require_proper("The log-likelihood under the prior")
    rows, root, first = source.all_rows(), spec.root(), spec.blocks[0]
    draws = limits.check_draws(draws, 10)
    if root is None or spec.hierarchical or not (spec.linear_gaussian or _over_eta_alone(spec)):
        from bayesreg.posterior.export import prior_draws

        density = Draws(spec, prior_draws(spec, draws, seed)[None]).log_density
        return log_scores.under(density, source, f"average over {draws:,} prior draws", "prior")
    ones = np.ones((1, len(root.target)))
    unit = ClosedForm(
        np.linalg.inv(root.matrix), root.target[None], ones, np.ones(1), np.zeros(1), np.inf
    )
    if not spec.linear_gaussian:
        values = np.concatenate([_over_link(spec, unit, block) for block in rows.blocks(400)])
        method = "quadrature over the linear predictor"
        return log_scores.under(lambda _: LogDensity.exact(values), source, method)
    if isinstance(first, Conjugate):
        variance = first.rate / first.shape
        unit = unit._replace(
            variances=ones * variance, sigmas=np.sqrt([variance]), df=2 * first.shape
        )
    elif spec.family.parameters:
        assert isinstance(first, UnivariatePrior)
        integral = partial(_over_sigma, first, unit, spec.scales.spread)
        return log_scores.under(integral, source, "quadrature over sigma")
    return log_scores.under(unit.log_density, source, unit.method)
