"""An encoder and a decoder with their weights, and the likelihood that they give rows, in NumPy.

With the ratio r(z) = p(x, z) / q(z | x) and z drawn from q, the ELBO is E[log r] (Kingma and
Welling, 2014), and the importance-weighted bound is E[log mean_s r(z_s)] (Burda, Grosse and
Salakhutdinov, 2016). Both are at most log p(x).

Every row uses the same random numbers, so its score does not depend on the other rows. Their
errors are then correlated, so Monte Carlo errors come from independent repeats of the total.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg, special

from bayesreg.latents.network import Weights, forward
from bayesreg.latents.spec import Spec
from bayesreg.model.families.base import ETA

_BITS = 30


def normal_points(repeats: int, size: int, n_latent: int, seed: int) -> np.ndarray:
    """Standard normal points of shape (repeats, size, 1, n_latent); the 1 stands for every row.

    Each repeat is a Sobol' set under its own random digital shift: even within a repeat,
    independent between repeats, and unbiased.
    """
    from scipy.stats import qmc

    rng = np.random.default_rng(seed)
    net = qmc.Sobol(n_latent, bits=_BITS, rng=rng).random_base2((size - 1).bit_length())
    digits = (net[:size, None] * 2**_BITS).astype(np.int64)
    shifts = rng.integers(2**_BITS, size=(repeats, 1, 1, n_latent))
    return special.ndtri(((digits ^ shifts) + 0.5) / 2**_BITS)


def kl_by_dimension(mean: np.ndarray, log_sd: np.ndarray) -> np.ndarray:
    """KL(q(z_k | x) || N(0, 1)) for each row and dimension."""
    return 0.5 * (mean**2 + np.expm1(2 * log_sd)) - log_sd


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """The log of the mean of exp(values) over the first axis, computed without overflow."""
    return np.logaddexp.reduce(values, axis=0) - np.log(len(values))


@dataclass(frozen=True, eq=False)
class Autoencoder:
    """The two networks of ``spec`` at some ``weights``. ``values`` are rows in the user's units."""

    spec: Spec
    weights: Weights

    @property
    def widest(self) -> int:
        """The width of the widest layer of either network, which sets the memory used per row."""
        return max(max(array.shape) for array in self.weights.values())

    @property
    def sigma(self) -> np.ndarray:
        """The noise sd of each Gaussian column, in units of that column's own sd."""
        return np.exp(self.weights["log_sigma"])

    @property
    def loadings_over_noise(self) -> np.ndarray:
        """The decoder's linear loadings divided by each column's noise sd; (latents, columns)."""
        return self.weights["decoder_linear"] / self.sigma

    @property
    def precision(self) -> np.ndarray:
        """The precision matrix of p(z | x), for the linear-Gaussian decoder."""
        return np.eye(self.spec.n_latent) + self.loadings_over_noise @ self.loadings_over_noise.T

    def _blocks(self, n_rows: int, draws: int = 1) -> Iterator[slice]:
        """Cut rows into blocks whose temporaries stay near the processor's cache."""
        size = max(1, 2**16 // (draws * self.widest))
        return (slice(start, start + size) for start in range(0, n_rows, size))

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        """Return the mean and the log sd of q(z | x), each as rows by latents."""
        rows = self.spec.inputs(values)
        parts = [forward(self.weights, "encoder", rows[at]) for at in self._blocks(len(rows))]
        return np.hsplit(np.concatenate(parts), 2)

    def decode(self, z: np.ndarray) -> np.ndarray:
        """Return the linear predictor of every column, for latents of shape (..., n_latent)."""
        eta = forward(self.weights, "decoder", z.reshape(-1, z.shape[-1]))
        return eta.reshape(*z.shape[:-1], -1)

    def parameters(self, z: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters of p(x | z) at latents ``z``: the linear predictor, and any noise sds.

        They are for the standardised columns, and keyed as the likelihood family expects.
        """
        return {ETA: self.decode(z)} | ({"sigma": self.sigma} if self.spec.continuous else {})

    def log_density(self, values: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Return log p(x | z) in the user's units. ``z`` may have leading axes of draws."""
        spec = self.spec
        cells = spec.likelihood.logpdf(spec.targets(values), self.parameters(z))
        return cells.sum(axis=-1) + spec.log_jacobian

    def _log_ratios(self, values: np.ndarray, points: np.ndarray, reduce: Callable) -> np.ndarray:
        """Reduce log p(x, z) - log q(z | x) over each repeat's points; shape (repeats, rows).

        The latents are z = mean + sd * point. ``points`` are as from `normal_points`, or have one
        for each row.
        """
        mean, log_sd = self.encode(values)
        points = np.broadcast_to(points, points.shape[:2] + mean.shape)
        reduced = np.empty((len(points), len(values)))
        for at in self._blocks(len(values), points.shape[1]):
            for k, noise in enumerate(points[:, :, at]):
                z = mean[at] + np.exp(log_sd[at]) * noise
                prior_over_q = (0.5 * (noise**2 - z**2) + log_sd[at]).sum(axis=-1)
                reduced[k, at] = reduce(self.log_density(values[at], z) + prior_over_q)
        return reduced

    def elbo_terms(self, values: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return E_q[log p(x | z)], of shape (repeats, rows), and each row's KL term.

        The linear-Gaussian decoder has a closed form, and so one repeat. Otherwise the first term
        is the mean log ratio plus the analytic KL. That ratio is constant in z when q is the
        posterior, so it has far less noise than log p(x | z).
        """
        mean, log_sd = self.encode(values)
        kl = kl_by_dimension(mean, log_sd).sum(axis=1)
        if not self.spec.linear_gaussian:
            return self._log_ratios(values, points, partial(np.mean, axis=0)) + kl, kl
        curvature = (self.loadings_over_noise**2).sum(axis=1)
        return self.log_density(values, mean)[None] - 0.5 * np.exp(2 * log_sd) @ curvature, kl

    def log_likelihood(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the bound log mean_s p(x, z_s) / q(z_s | x), of shape (repeats, rows).

        The linear-Gaussian decoder gives one repeat of log p(x) itself, without the encoder. That
        is p(x | z) p(z) / p(z | x) at the posterior mean, which inverts no matrix of columns by
        columns and subtracts no large numbers.
        """
        if not self.spec.linear_gaussian:
            return self._log_ratios(values, points, log_mean_exp)
        factor = linalg.cholesky(self.precision, lower=True)
        residual = (self.spec.targets(values) - self.weights["decoder_bias"]) / self.sigma
        mean = residual @ linalg.cho_solve((factor, True), self.loadings_over_noise).T
        prior_over_posterior = -0.5 * (mean**2).sum(axis=1) - np.log(np.diag(factor)).sum()
        return self.log_density(values, mean)[None] + prior_over_posterior

    def reconstruct(self, values: np.ndarray, seed: int) -> np.ndarray:
        """Return E[x | z] averaged over q(z | x), in the user's units."""
        spec = self.spec
        mean, log_sd = self.encode(values)
        if spec.linear_gaussian:
            return spec.to_user(self.decode(mean))
        expected = np.empty_like(values)
        (points,) = normal_points(1, 256, spec.n_latent, seed)
        for at in self._blocks(len(values), len(points)):
            z = mean[at] + np.exp(log_sd[at]) * points
            expected[at] = spec.likelihood.mu(self.parameters(z)).mean(axis=0)
        return spec.to_user(expected)

    def linear_part(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the decoder's mean and its mean slopes under the prior, in standard units.

        By Stein's lemma the mean slopes are the coefficients of a regression on z.
        """
        if not self.spec.hidden:
            return self.weights["decoder_bias"], self.weights["decoder_linear"]
        z = normal_points(1, 2**13, self.spec.n_latent, 0)[0, :, 0]
        fitted = np.linalg.lstsq(np.insert(z, 0, 1, axis=1), self.decode(z))[0]
        return fitted[0], fitted[1:]

    def relabel(self, order: np.ndarray, shift: np.ndarray, scale: np.ndarray) -> Autoencoder:
        """The same model with its latents shifted, scaled and permuted, by rewriting the weights.

        The new latents are ``((z - shift) / scale)[order]``.

        The reconstruction term does not change. A negative scale flips a dimension.
        """
        new = {name: array.copy() for name, array in self.weights.items()}
        both = np.append(order, order + len(order))
        divisor = np.append(scale, np.ones(len(order)))
        new["encoder_bias"] -= np.append(shift, np.log(np.abs(scale)))
        for name in new.keys() & {"encoder_linear", "encoder_output", "encoder_bias"}:
            new[name] = (new[name] / divisor).take(both, axis=-1)
        biases = {"decoder_linear": "decoder_bias", "decoder_layer0": "decoder_layer0_bias"}
        for name in new.keys() & biases:
            new[biases[name]] += shift @ new[name]
            new[name] = (scale[:, None] * new[name])[order]
        return Autoencoder(self.spec, new)

    def match_prior(self, values: np.ndarray) -> Autoencoder:
        """Shift and scale the latents to mean 0 and variance 1 over the rows ``values``.

        This is the exact minimum of the KL term over shifts and scales, a ridge of the ELBO that
        gradient steps climb only slowly.
        """
        mean, log_sd = self.encode(values)
        scale = np.sqrt(mean.var(axis=0) + np.exp(2 * log_sd).mean(axis=0))
        return self.relabel(np.arange(len(scale)), mean.mean(axis=0), scale)
