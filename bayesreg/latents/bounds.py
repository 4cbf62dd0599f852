"""The ELBO, the importance-weighted bound and the exact likelihood of rows, in NumPy.

With the ratio r(z) = p(x, z) / q(z | x) and z drawn from q, the ELBO is E[log r] (Kingma and
Welling, 2014), and the importance-weighted bound is E[log mean_s r(z_s)] (Burda, Grosse and
Salakhutdinov, 2016). Both are at most log p(x).

Every row uses the same random numbers, so its score does not depend on the other rows. Their
errors are then correlated, so Monte Carlo errors come from independent repeats of the total.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg, special

from bayesreg.latents import network
from bayesreg.latents.network import Weights
from bayesreg.latents.spec import Spec
from bayesreg.model import families
from bayesreg.model.families.base import ETA

_BITS = 30


def normal_points(repeats: int, size: int, n_latent: int, seed: int) -> np.ndarray:
    """Standard normal points of shape (repeats, size, n_latent).

    Each repeat is a Sobol' set under its own random digital shift: even within a repeat,
    independent between repeats, and unbiased.
    """
    from scipy.stats import qmc

    rng = np.random.default_rng(seed)
    net = qmc.Sobol(n_latent, bits=_BITS, rng=rng).random_base2((size - 1).bit_length())[:size]
    shifts = rng.integers(2**_BITS, size=(repeats, 1, n_latent))
    return special.ndtri((((net * 2**_BITS).astype(np.int64) ^ shifts) + 0.5) / 2**_BITS)


def noise_of(weights: Weights) -> dict[str, np.ndarray]:
    """The columns' noise sds in standard units, under the key "sigma"; empty for yes/no columns."""
    return {"sigma": np.exp(weights["log_sigma"])} if "log_sigma" in weights else {}


def log_density(spec: Spec, weights: Weights, targets: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return log p(x | z) in the user's units. ``z`` may have leading axes of draws."""
    eta = network.decode(weights, z)
    cells = families.get(spec.family).logpdf(targets, {ETA: eta, **noise_of(weights)})
    return cells.sum(axis=-1) + spec.log_jacobian


def kl_by_dimension(mean: np.ndarray, log_sd: np.ndarray) -> np.ndarray:
    """KL(q(z_k | x) || N(0, 1)) for each row and dimension."""
    return 0.5 * (mean**2 + np.expm1(2 * log_sd)) - log_sd


def log_ratios(
    spec: Spec,
    weights: Weights,
    targets: np.ndarray,
    mean: np.ndarray,
    log_sd: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """Return log p(x, z) - log q(z | x) at z = mean + sd * noise, of shape (draws, rows).

    Its mean is the ELBO. It is constant in z when q is the posterior, so that mean plus the
    analytic KL estimates the reconstruction term with far less noise than log p(x | z) does.
    """
    z = mean + np.exp(log_sd) * noise
    prior_over_q = (0.5 * (noise**2 - z**2) + log_sd).sum(axis=-1)
    return log_density(spec, weights, targets, z) + prior_over_q


def _reduce_ratios(
    spec: Spec, weights: Weights, values: np.ndarray, points: np.ndarray, reduce: Callable
) -> np.ndarray:
    """Reduce each repeat's `log_ratios` over its points, a block of rows at a time."""
    mean, log_sd = network.encode(weights, spec.inputs(values))
    targets, reduced = spec.targets(values), np.empty((len(points), len(values)))
    for at in network.blocks(len(values), points.shape[1] * network.widest(weights)):
        for k, noise in enumerate(points[:, :, None, :]):
            ratios = log_ratios(spec, weights, targets[at], mean[at], log_sd[at], noise)
            reduced[k, at] = reduce(ratios)
    return reduced


def linear_reconstruction(
    spec: Spec, weights: Weights, targets: np.ndarray, mean: np.ndarray, log_sd: np.ndarray
) -> np.ndarray:
    """E_q[log p(x | z)] in closed form, for the linear-Gaussian decoder."""
    curvature = (_loadings_over_noise(weights) ** 2).sum(axis=1)
    return log_density(spec, weights, targets, mean) - 0.5 * np.exp(2 * log_sd) @ curvature


def elbo_terms(
    spec: Spec, weights: Weights, values: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return E_q[log p(x | z)], of shape (repeats, rows), and each row's KL term.

    A closed form has one repeat.
    """
    mean, log_sd = network.encode(weights, spec.inputs(values))
    kl = kl_by_dimension(mean, log_sd).sum(axis=1)
    if spec.linear_gaussian:
        return linear_reconstruction(spec, weights, spec.targets(values), mean, log_sd)[None], kl
    return _reduce_ratios(spec, weights, values, points, partial(np.mean, axis=0)) + kl, kl


def importance_bounds(
    spec: Spec, weights: Weights, values: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Return log mean_s p(x, z_s) / q(z_s | x), of shape (repeats, rows)."""
    return _reduce_ratios(spec, weights, values, points, log_mean_exp)


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """Average over the first axis, on the log scale."""
    return np.logaddexp.reduce(values, axis=0) - np.log(len(values))


def exact_log_likelihood(spec: Spec, weights: Weights, values: np.ndarray) -> np.ndarray:
    """Return log p(x) for the linear-Gaussian decoder, without the encoder.

    It is p(x | z) p(z) / p(z | x) at the posterior mean, which inverts no matrix of columns by
    columns and subtracts no large numbers.
    """
    targets, whitened = spec.targets(values), _loadings_over_noise(weights)
    factor = linalg.cholesky(np.eye(spec.n_latent) + whitened @ whitened.T, lower=True)
    residual = (targets - weights["decoder_bias"]) * np.exp(-weights["log_sigma"])
    mean = residual @ linalg.cho_solve((factor, True), whitened).T
    prior_over_posterior = -0.5 * (mean**2).sum(axis=1) - np.log(np.diag(factor)).sum()
    return log_density(spec, weights, targets, mean) + prior_over_posterior


def _loadings_over_noise(weights: Weights) -> np.ndarray:
    """The decoder's linear loadings divided by each column's noise sd; (latents, columns)."""
    return weights["decoder_linear"] * np.exp(-weights["log_sigma"])


def expected_values(spec: Spec, weights: Weights, values: np.ndarray, seed: int) -> np.ndarray:
    """Reconstruct the rows: E[x | z] averaged over q(z | x), in the user's units."""
    mean, log_sd = network.encode(weights, spec.inputs(values))
    if spec.linear_gaussian:
        return spec.to_user(network.decode(weights, mean))
    expected = np.empty_like(values)
    points = normal_points(1, 256, spec.n_latent, seed)[0][:, None, :]
    for at in network.blocks(len(values), len(points) * network.widest(weights)):
        z = mean[at] + np.exp(log_sd[at]) * points
        expected[at] = families.get(spec.family).mu({ETA: network.decode(weights, z)}).mean(axis=0)
    return spec.to_user(expected)


def linear_part(spec: Spec, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """Return the decoder's mean and its mean slopes under the prior, in standard units.

    By Stein's lemma the mean slopes are the coefficients of a regression on z.
    """
    if not spec.hidden:
        return weights["decoder_bias"], weights["decoder_linear"]
    z = normal_points(1, 2**13, spec.n_latent, 0)[0]
    design = np.column_stack([np.ones(len(z)), z])
    fitted = np.linalg.solve(design.T @ design, design.T @ network.decode(weights, z))
    return fitted[0], fitted[1:]
