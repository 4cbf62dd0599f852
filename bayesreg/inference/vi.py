"""Gaussian variational inference on a fixed-sample objective, with a deterministic optimiser.

It maximises ELBO = E_q[log p(y, u)] + entropy(q) over Gaussians q. The expectation is over one
fixed set of standard normal draws, so L-BFGS applies (Giordano, Ingram and Broderick, 2024).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_choice, check_count
from bayesreg.base.problems import Problem
from bayesreg.base.progress import stage
from bayesreg.inference import importance
from bayesreg.inference.modes import geometry
from bayesreg.inference.plan import Route
from bayesreg.inference.posterior import Posterior
from bayesreg.model.density import Density
from bayesreg.model.priors.block import HALF_LOG_2PI
from bayesreg.model.spec import Spec
from bayesreg.numerics.whitening import Whitening

FULL_RANK_LIMIT = 1000
# The gradient is in posterior sds. Kinks in a prior keep it from reaching the optimiser's aim.
_AIM = 1e-4
_ENOUGH = 0.02


def base_draws(size: int, rng: np.random.Generator) -> np.ndarray:
    """Draws with exactly zero mean and unit covariance, so a Gaussian target is fitted exactly."""
    if size > FULL_RANK_LIMIT:
        half = rng.standard_normal((128, size))
        half /= np.sqrt((half**2).mean(axis=0))
    else:
        half = rng.standard_normal((max(256, 3 * size), size))
        half = np.linalg.qr(half)[0] * np.sqrt(len(half))
    return np.vstack([half, -half])


@dataclass(frozen=True, eq=False)
class _GaussianFamily:
    """q = mean(m) + noise(L e), where L is diagonal or lower triangular, with a log diagonal."""

    mean: Whitening
    noise: Whitening
    below: tuple[np.ndarray, ...] | None

    def split(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the optimiser's vector: the mean of q, the log diagonal of L, and L itself."""
        size = len(self.mean.centre)
        factor = np.exp(x[size : 2 * size])
        if self.below is not None:
            factor = np.diag(factor)
            factor[self.below] = x[2 * size :]
        return self.mean(x[:size]), x[size : 2 * size], factor

    def elbo(self, x: np.ndarray, density: Density, e: np.ndarray) -> tuple[float, np.ndarray]:
        """The ELBO at the optimiser's vector ``x``, less a constant, and its gradient."""
        centre, logs, factor = self.split(x)
        noise = self.noise.along(e * factor if self.below is None else e @ factor.T)
        target = density(centre + noise)
        pulled = self.noise.pull(target.gradient) / len(e)
        parts = [
            self.mean.pull(target.gradient.mean(axis=0)),
            1 + np.exp(logs) * (pulled * e).sum(axis=0),
        ]
        if self.below is not None:
            parts.append((pulled.T @ e)[self.below])
        return float(target.logp.mean() + logs.sum()), np.concatenate(parts)

    def gaussian(self, x: np.ndarray) -> Whitening:
        """The approximation q that the optimiser's vector stands for, as a whitening."""
        centre, _, factor = self.split(x)
        noise = self.noise
        if self.below is not None:
            return Whitening.full(centre, noise.along(factor.T).T)
        columns = noise.columns * factor[noise.dense, None]
        return Whitening(centre, noise.diagonal * factor, noise.dense, columns)


def _independent(spec: Spec, density: Density, whitening: Whitening) -> Whitening:
    """The axes and starting sds of a mean-field approximation.

    Each parameter is an axis, with the intercept taken at the predictors' means.
    """
    size = density.size
    axes = np.zeros((0, size))
    dense = np.zeros(0, dtype=np.int64)
    if spec.recipe.design.intercept and not spec.hierarchical:
        means = np.zeros(size)
        means[: spec.layout.width] = spec.scales.means
        slope = density.linearised(means, (0, 0))(whitening.centre).gradient[0]
        own = int(np.argmin(density.indices))
        dense = np.arange(size)
        axes = np.eye(size)
        axes[:, own] = -slope / slope[own]
        axes[own, own] = 1
    unit = Whitening(whitening.centre, np.full(size, float(not len(dense))), dense, axes)
    # For a Gaussian target the best sds are the conditional ones.
    sds = whitening.diagonal.copy()
    steps = replace(whitening, centre=np.zeros(size)).whiten(unit.along(whitening.dense_axes))
    sds[whitening.dense] = 1 / np.linalg.norm(steps, axis=1)
    return replace(unit, diagonal=unit.diagonal * sds, columns=axes * sds[dense, None])


def fit(
    spec: Spec,
    *,
    draws: int,
    chains: int,
    seed: int,
    approximation: str = "fullrank",
    resample: bool = False,
    max_iterations: int = 1000,
) -> Posterior:
    """Maximise the ELBO from the Laplace fit, then draw afresh and check."""
    from scipy.optimize import minimize

    check_choice("approximation", approximation, ("fullrank", "meanfield"))
    check_count("max_iterations", max_iterations)
    count = importance.needed(draws * chains, resample)
    rng = np.random.default_rng(seed)
    size = sum(block.size for block in spec.blocks)
    if approximation == "fullrank" and size > FULL_RANK_LIMIT:
        raise BayesRegError(
            f"A full-rank Gaussian over {size:,} parameters is too large; the limit is "
            f"{FULL_RANK_LIMIT:,}. Use approximation='meanfield', or method='nuts'."
        )
    start = geometry.find(spec, Route(spec).density(), given_sigma=False)
    density = start.density
    whitening = start.whitening
    e = base_draws(size, rng)
    if not spec.hierarchical:
        whitening = Whitening.cholesky(whitening.centre, whitening.along(np.eye(size)).T)
    if approximation == "fullrank":
        gaussians = _GaussianFamily(whitening, whitening, np.tril_indices(size, -1))
    else:
        gaussians = _GaussianFamily(whitening, _independent(spec, density, whitening), None)
    x = np.zeros(2 * size + (0 if gaussians.below is None else len(gaussians.below[0])))
    constant = gaussians.noise.log_det + size * (HALF_LOG_2PI + 0.5)
    history = []

    with np.errstate(all="ignore"), stage("Optimising the ELBO") as optimising:
        first = gaussians.elbo(x, density, e)[0]
        for _ in range(20):
            # A mode's curvature can promise a far wider spread than the tails allow.
            narrower = x - (np.arange(len(x)) // size == 1) * np.log(2)
            if (value := gaussians.elbo(narrower, density, e)[0]) <= first:
                break
            x = narrower
            first = value

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            """The fall in the ELBO from its start, and its gradient; large if not finite."""
            value, gradient = gaussians.elbo(x, density, e)
            if np.isfinite(value + gradient.sum()) and value > first - 1e6:
                return first - value, -gradient
            return 1e6, np.zeros_like(x)

        def record(intermediate_result: Any) -> None:
            """Note the ELBO after an optimiser step, and show it."""
            history.append(float(first + constant - intermediate_result.fun))
            optimising.update(len(history), f"ELBO {history[-1]:,.2f}")

        history.append(first + constant)
        options = {"maxiter": max_iterations, "gtol": _AIM, "ftol": 1e-9, "maxls": 40}
        best = minimize(loss, x, jac=True, method="L-BFGS-B", callback=record, options=options)
    problems = []
    if not (np.abs(best.jac).max() < _ENOUGH and best.fun < 1e6):
        wording = (
            "The ELBO did not converge: after {steps} iterations its gradient is {gradient:.2g}, "
            "above {limit}. Raise max_iterations=, or use method={method!r}."
        )
        numbers = {"steps": best.nit, "gradient": np.abs(best.jac).max(), "limit": _ENOUGH}
        problems.append(Problem("draws", wording, numbers, {"method": "nuts"}))
    sample = importance.draw(density, gaussians.gaussian(best.x), count, rng)
    if start.modes:
        problems += start.modes.problems(spec, sample.theta)
    return importance.to_posterior(
        spec, sample, "vi", (chains, draws), resample, rng, history=history, problems=problems
    )
