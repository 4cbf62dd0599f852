"""The checks of a trained latent model, and what each latent dimension is worth."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress

import numpy as np

from bayesreg.base.errors import (
    ApproximationWarning,
    BayesRegWarning,
    ConvergenceWarning,
    EstimateWarning,
    listing,
)
from bayesreg.latents import start
from bayesreg.latents.autoencoder import Autoencoder, kl_by_dimension, normal_points
from bayesreg.latents.training import some_rows
from bayesreg.model.families.base import ETA

DIMENSIONS = ("kl", "gain", "chance_gain", "reliability")
_LEAST_KL = 0.01  # nats per row
_MOST_LOADING = 10  # logits per sd
_MOST_SHORTFALL = 0.05  # nats per row
_MOST_GAP = 0.5  # nats per row and latent dimension: the cost of a mean that is one sd out


def dimensions(net: Autoencoder, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Measure what each latent dimension contributes; an array of shape (latents, 4).

    ``kl`` is its part of the KL term, ``gain`` the ELBO per row that is lost without it,
    ``chance_gain`` what fitting noise would gain, and ``reliability`` the share of its variance
    that a row reveals.
    """
    spec = net.spec
    chance = _chance_gain(len(values), len(spec.columns) - len(spec.constant))
    sample = some_rows(values, 4096, rng)
    targets = spec.targets(sample)
    mean, log_sd = net.encode(sample)
    kl = kl_by_dimension(mean, log_sd).mean(axis=0)
    deviations = np.exp(log_sd) * rng.normal(size=(4096 // len(sample), *mean.shape))
    z = np.concatenate([mean + deviations, mean - deviations])
    slopes = net.linear_part()[1]

    def fit_without(dropped: np.ndarray) -> float:
        """The log likelihood per row, up to a constant, with the ``dropped`` latents at zero."""
        # What a dimension explained becomes noise, so the rest of the model makes room for it.
        eta = net.decode(z * (1 - dropped))
        if not spec.continuous:
            eta /= np.sqrt(1 + np.pi / 8 * dropped @ slopes**2)  # the logistic-normal mean
            return float(spec.likelihood.logpdf(targets, {ETA: eta}).sum(-1).mean())
        variance = ((targets - eta) ** 2).mean(axis=(0, 1))
        if spec.shares_sigma:
            variance = np.full_like(variance, variance @ (spec.scale / spec.scale.max()) ** 2)
        return -0.5 * float(np.log(variance).sum())

    without = np.array([fit_without(dropped) for dropped in np.eye(spec.n_latent)])
    gain = fit_without(np.zeros(spec.n_latent)) - without - kl
    if spec.linear_gaussian and spec.noise == "per_column":
        gain = _gains_after_refitting(gain, start.covariance_root(spec.inputs(values)), chance)
    known = mean.var(axis=0)
    reliability = known / (known + np.exp(2 * log_sd).mean(axis=0))
    return np.column_stack([kl, gain, np.full_like(kl, chance), reliability])


def _gains_after_refitting(gain: np.ndarray, root: np.ndarray, chance: float) -> np.ndarray:
    """Cap the weakest factors' ELBO ``gain`` at the likelihood lost by refitting without them.

    ``root`` is a square root of the data's covariance. Factors are dropped from the weakest up,
    until one gains at least ``chance``, which is what fitting noise would gain.

    A spare factor tends to absorb one column's noise and so looks needed, until the others move.
    """
    gain = gain.copy()
    likelihood = start.column_noise(root, len(gain))[1]
    for dropped, k in enumerate(np.argsort(gain), start=1):
        smaller = start.column_noise(root, len(gain) - dropped)[1]
        gain[k] = min(gain[k], max(likelihood - smaller, 0))
        likelihood = smaller
        if gain[k] >= chance:
            break
    return gain


def _chance_gain(n_rows: int, n_columns: int) -> float:
    """The log likelihood per row that a latent factor could gain by fitting pure noise.

    A spare dimension does not collapse: it takes the largest eigenvalue of the sampling noise.
    That is the Marchenko-Pastur edge, and 2 on the Tracy-Widom scale is near its 99th percentile.
    """
    edge = np.sqrt(n_rows) + np.sqrt(n_columns)
    eigenvalue = edge * (edge + 2 * (n_rows**-0.5 + n_columns**-0.5) ** (1 / 3)) / n_rows
    return float(eigenvalue - 1 - np.log(eigenvalue)) / 2


def unused(table: np.ndarray) -> np.ndarray:
    """A mask of the latent dimensions that explain no more than fitting noise would.

    ``table`` has a row per latent, from `dimensions`. A latent whose KL term is near zero, so that
    the data say nothing of it, is unused too.
    """
    kl, gain, chance, _ = table.T
    return (kl < _LEAST_KL) | (gain < chance)


def measure(net: Autoencoder, values: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    """Measure how far a trained latent model's ELBO per row is below the log likelihood.

    ``encoder_gap`` is the mean KL(q || posterior): exact for the linear-Gaussian decoder, else a
    lower bound. That decoder's ``shortfall`` is from the likelihood of the direct solution.
    """
    spec = net.spec
    sample = some_rows(values, 256, rng)
    points = normal_points(1, 256, spec.n_latent, int(rng.integers(2**32)))

    def below(other: Autoencoder, rows: np.ndarray) -> float:
        """How far the fit's ELBO per row is below the log likelihood under the model ``other``."""
        reconstruction, kl = net.elbo_terms(rows, points)
        difference = other.log_likelihood(rows, points) - reconstruction + kl
        return float(np.maximum(difference.mean(), 0))

    measured = {"encoder_gap": below(net, sample)}
    if spec.linear_gaussian:
        best = Autoencoder(spec, start.linear_solution(spec, values))
        measured["shortfall"] = below(best, values)
    return measured


def failures(
    net: Autoencoder, converged: bool, measured: dict[str, float], idle: np.ndarray
) -> Iterator[BayesRegWarning]:
    """Yield a warning for each failed check of a trained latent model.

    The checks are of convergence, the encoder's accuracy, unused dimensions and identifiability.
    ``measured`` holds the steps and the ELBO's gaps, and ``idle`` marks the unused dimensions.
    """
    if not converged:
        yield ConvergenceWarning(
            f"Training stopped at max_steps={measured['steps']:,.0f} before the ELBO had settled, "
            f"so the fit may not have converged. Raise max_steps."
        )
    elif not measured.get("shortfall", 0) <= _MOST_SHORTFALL:
        yield ConvergenceWarning(
            f"Training stalled {measured['shortfall']:.2g} per row below the likelihood that a "
            f'direct solution reaches, so the fit has not converged. Use init="pca", or put the '
            f"columns on similar scales."
        )
    elif not measured["encoder_gap"] <= _MOST_GAP * net.spec.n_latent:
        yield ApproximationWarning(
            f"The encoder is at least {measured['encoder_gap']:.2g} nats per row from the "
            f"posterior of z, so the sds from encode() are unreliable. Try a wider "
            f"encoder_hidden= or fewer latents, or sample fit.to_pymc(rows)."
        )
    if idle.any():
        left = (~idle).sum()
        advice = (
            f"Try n_latent={left}." if left else "The columns may share nothing, or need more rows."
        )
        yield EstimateWarning(
            f"{idle.sum()} of {len(idle)} latent dimensions unused: "
            f"{listing(compress(net.spec.latents, idle))}. Each adds no more to the ELBO than "
            f"fitting noise would; see fit.dimensions(). {advice}"
        )
    yield from map(EstimateWarning, _identification_warnings(net))


def _identification_warnings(net: Autoencoder) -> Iterator[str]:
    """Yield a message for each way in which the data fail to determine the decoder."""
    spec = net.spec
    width = len(spec.columns) - len(spec.constant)
    if spec.noise == "per_column" and (exact := list(compress(spec.columns, _noiseless(net)))):
        yield (
            f"The noise sd of {listing(exact)} is heading for zero (a Heywood case): a latent "
            f"merely copies the column, and its sd is too small. Drop columns that repeat "
            f"others, or try another n_latent."
        )
    if spec.hidden:
        return
    # Ledermann's bound: the loadings must not outnumber the correlations that they explain.
    if not spec.shares_sigma and (width - spec.n_latent) ** 2 < width + spec.n_latent:
        yield (
            f"{width} columns are too few to identify n_latent={spec.n_latent}: other loadings "
            f"and encodings fit equally well. Use fewer latents or more columns."
        )
    steep = np.linalg.norm(net.weights["decoder_linear"], axis=0) > _MOST_LOADING
    if not spec.continuous and steep.any():
        yield (
            f"The latents predict {listing(compress(spec.columns, steep))} almost perfectly, so "
            f"their loadings (over {_MOST_LOADING} logits) are not estimates. Drop columns that "
            f"repeat or imply others, or use fewer latents."
        )


def _noiseless(net: Autoencoder) -> np.ndarray:
    """A mask of the columns whose own noise sd has collapsed towards zero (Heywood cases)."""
    collapsed = net.sigma < 2 * start.NOISE_FLOOR
    if net.spec.linear_gaussian:
        # The approach to zero is flat, so look at its effect: one column alone fixes a latent.
        whitened = net.loadings_over_noise
        collapsed |= (whitened * np.linalg.solve(net.precision, whitened)).sum(axis=0) > 0.995
    return collapsed
