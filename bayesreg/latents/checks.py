"""The checks of a trained latent model, and what each latent dimension is worth."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bayesreg.base.errors import (
    ApproximationWarning,
    BayesRegWarning,
    ConvergenceWarning,
    EstimateWarning,
    listing,
)
from bayesreg.latents import bounds, network, start
from bayesreg.latents.network import Weights
from bayesreg.latents.spec import Spec
from bayesreg.latents.training import Trained, some_rows
from bayesreg.model import families
from bayesreg.model.families.base import ETA

type Problem = tuple[str, type[BayesRegWarning]]

DIMENSIONS = ("kl", "gain", "chance_gain", "reliability")
_LEAST_KL = 0.01  # nats per row
_MOST_LOADING = 10  # logits per sd
_MOST_SHORTFALL = 0.05  # nats per row
_MOST_GAP = 0.5  # nats per row and latent dimension: the cost of a mean that is one sd out


def dimensions(
    spec: Spec, weights: Weights, values: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Measure what each latent dimension contributes; an array of latents by `DIMENSIONS`.

    ``kl`` is its part of the KL term, ``gain`` the ELBO per row that is lost without it,
    ``chance_gain`` what fitting noise would gain, and ``reliability`` the share of its variance
    that a row reveals.
    """
    chance = _chance_gain(len(values), len(spec.columns) - len(spec.constant))
    every_row, values = values, some_rows(values, 4096, rng)
    targets = spec.targets(values)
    mean, log_sd = network.encode(weights, spec.inputs(values))
    kl = bounds.kl_by_dimension(mean, log_sd).mean(axis=0)
    deviations = np.exp(log_sd) * rng.normal(size=(4096 // len(values), *mean.shape))
    z = np.concatenate([mean + deviations, mean - deviations])
    slopes = bounds.linear_part(spec, weights)[1]

    def fit_without(dropped: np.ndarray) -> float:
        """The log likelihood per row, up to a constant, with the ``dropped`` latents at zero."""
        # What a dimension explained becomes noise, so the rest of the model makes room for it.
        eta = network.decode(weights, z * (1 - dropped))
        if not spec.continuous:
            eta /= np.sqrt(1 + np.pi / 8 * dropped @ slopes**2)  # the logistic-normal mean
            return float(families.get(spec.family).logpdf(targets, {ETA: eta}).sum(-1).mean())
        variance = ((targets - eta) ** 2).mean(axis=(0, 1))
        if spec.noise == "shared":
            variance = np.full_like(variance, variance @ (spec.scale / spec.scale.max()) ** 2)
        return -0.5 * float(np.log(variance).sum())

    without = np.array([fit_without(dropped) for dropped in np.eye(spec.n_latent)])
    gain = fit_without(np.zeros(spec.n_latent)) - without - kl
    if spec.linear_gaussian and spec.noise == "per_column":
        gain = _gains_after_refitting(gain, start.covariance_root(spec.inputs(every_row)), chance)
    known = mean.var(axis=0)
    reliability = known / (known + np.exp(2 * log_sd).mean(axis=0))
    return np.column_stack([kl, gain, np.full_like(kl, chance), reliability])


def _gains_after_refitting(gain: np.ndarray, root: np.ndarray, chance: float) -> np.ndarray:
    """Lower the weakest factors' gains to what is lost by fitting again without them.

    A spare factor tends to absorb one column's noise and so looks needed, until the others move.
    """
    gain, size = gain.copy(), len(gain)
    likelihood = start.column_noise(root, size, start.NOISE_FLOOR)[1]
    for dropped, k in enumerate(np.argsort(gain), start=1):
        smaller = start.column_noise(root, size - dropped, start.NOISE_FLOOR)[1]
        gain[k], likelihood = min(gain[k], max(likelihood - smaller, 0)), smaller
        if gain[k] >= chance:
            break
    return gain


def _chance_gain(n_rows: int, n_columns: int) -> float:
    """The gain per row that a dimension fitted to pure noise rarely beats.

    A spare dimension does not collapse: it takes the largest eigenvalue of the sampling noise.
    That is the Marchenko-Pastur edge, and 2 on the Tracy-Widom scale is near its 99th percentile.
    """
    edge = np.sqrt(n_rows) + np.sqrt(n_columns)
    eigenvalue = edge * (edge + 2 * (n_rows**-0.5 + n_columns**-0.5) ** (1 / 3)) / n_rows
    return float(eigenvalue - 1 - np.log(eigenvalue)) / 2


def unused(table: np.ndarray) -> np.ndarray:
    """A mask of the latents in a table from `dimensions` that carry no more than noise would."""
    kl, gain, chance, _ = table.T
    return (kl < _LEAST_KL) | (gain < chance)


def diagnose(
    spec: Spec, trained: Trained, values: np.ndarray, table: np.ndarray, rng: np.random.Generator
) -> tuple[list[Problem], dict[str, float]]:
    """Return the failed checks, each with its warning class, and what was measured."""
    weights, steps = trained.weights, int(trained.history[-1, 0])
    problems: list[Problem] = []
    measured = {"steps": float(steps), "encoder_gap": _encoder_gap(spec, weights, values, rng)}
    if spec.linear_gaussian:
        measured["shortfall"] = _shortfall(spec, weights, values)
    if not trained.converged:
        text = (
            f"Training stopped at max_steps={steps:,} before the ELBO had settled, so the fit "
            f"may not have converged. Raise max_steps."
        )
        problems.append((text, ConvergenceWarning))
    elif not measured.get("shortfall", 0) <= _MOST_SHORTFALL:
        text = (
            f"Training stalled {measured['shortfall']:.2g} per row below the likelihood that a "
            f'direct solution reaches, so the fit has not converged. Use init="pca", or put the '
            f"columns on similar scales."
        )
        problems.append((text, ConvergenceWarning))
    elif not measured["encoder_gap"] <= _MOST_GAP * spec.n_latent:
        text = (
            f"The encoder is at least {measured['encoder_gap']:.2g} nats per row from the "
            f"posterior of z, so the sds from encode() are unreliable. Try a wider "
            f"encoder_hidden= or fewer latents, or sample fit.to_pymc(rows)."
        )
        problems.append((text, ApproximationWarning))
    idle = np.array(spec.latents)[unused(table)]
    measured["used_dimensions"] = float(spec.n_latent - len(idle))
    if len(idle):
        left = spec.n_latent - len(idle)
        text = (
            f"{len(idle)} of {spec.n_latent} latent dimensions unused: {listing(idle)}. Each "
            f"adds no more to the ELBO than fitting noise would; see fit.dimensions(). "
        ) + (
            f"Try n_latent={left}." if left else "The columns may share nothing, or need more rows."
        )
        problems.append((text, EstimateWarning))
    return problems + [
        (text, EstimateWarning) for text in _identification_warnings(spec, weights)
    ], measured


def _identification_warnings(spec: Spec, weights: Weights) -> Iterator[str]:
    """Yield a message for each way in which the data fail to determine the decoder."""
    names, width = np.array(spec.columns), len(spec.columns) - len(spec.constant)
    if len(exact := names[_noiseless(spec, weights)]):
        yield (
            f"The noise sd of {listing(exact)} is heading for zero (a Heywood case): a latent "
            f"merely copies the column, and its sd is too small. Drop columns that repeat "
            f"others, or try another n_latent."
        )
    if spec.hidden:
        return
    # Ledermann's bound: the loadings must not outnumber the correlations that they explain.
    from_correlations = spec.noise == "per_column" or not spec.continuous
    if from_correlations and (width - spec.n_latent) ** 2 < width + spec.n_latent:
        yield (
            f"{width} columns are too few to identify n_latent={spec.n_latent}: other loadings "
            f"and encodings fit equally well. Use fewer latents or more columns."
        )
    steep = np.linalg.norm(weights["decoder_linear"], axis=0) > _MOST_LOADING
    if not spec.continuous and steep.any():
        yield (
            f"The latents predict {listing(names[steep])} almost perfectly, so their loadings "
            f"(over {_MOST_LOADING} logits) are not estimates. Drop columns that repeat or imply "
            f"others, or use fewer latents."
        )


def _encoder_gap(
    spec: Spec, weights: Weights, values: np.ndarray, rng: np.random.Generator
) -> float:
    """Mean KL(q || posterior): exact for the linear-Gaussian decoder, else a lower bound."""
    values = some_rows(values, 256, rng)
    points = bounds.normal_points(1, 256, spec.n_latent, int(rng.integers(2**32)))
    reconstruction, kl = bounds.elbo_terms(spec, weights, values, points)
    if spec.linear_gaussian:
        tighter = bounds.exact_log_likelihood(spec, weights, values)
    else:
        tighter = bounds.importance_bounds(spec, weights, values, points)[0]
    return float(np.maximum((tighter - reconstruction[0] + kl).mean(), 0))


def _shortfall(spec: Spec, weights: Weights, values: np.ndarray) -> float:
    """How far the ELBO per row is below the likelihood of the direct solution."""
    best = start.linear_solution(spec, spec.inputs(values))
    reconstruction, kl = bounds.elbo_terms(spec, weights, values, np.empty(0))
    difference = bounds.exact_log_likelihood(spec, best, values) - reconstruction[0] + kl
    return float(np.maximum(difference.mean(), 0))


def _noiseless(spec: Spec, weights: Weights) -> np.ndarray:
    """A mask of the columns whose own noise sd has collapsed towards zero (Heywood cases)."""
    if spec.noise != "per_column":
        return np.zeros(len(spec.columns), dtype=bool)
    sigma = np.exp(weights["log_sigma"])
    collapsed = sigma < 2 * start.NOISE_FLOOR
    if spec.linear_gaussian:
        # The approach to zero is flat, so look at its effect: one column alone fixes a latent.
        whitened = weights["decoder_linear"] / sigma
        precision = np.eye(spec.n_latent) + whitened @ whitened.T
        collapsed |= (whitened * np.linalg.solve(precision, whitened)).sum(axis=0) > 0.995
    return collapsed
