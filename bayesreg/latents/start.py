"""Starting weights: random ones, or the maximum-likelihood linear-Gaussian model.

That model is x ~ N(b, W'W + diag(sigma^2)). Given sigma, the best W comes from the leading
eigenvectors of the covariance of x / sigma. One shared sigma has a closed form (Tipping and Bishop,
1999); one for each column is found numerically, as in factor analysis.
"""

from __future__ import annotations

import numpy as np
from scipy import optimize, special

from bayesreg.latents.network import Weights
from bayesreg.latents.spec import Spec

# A column's own noise sd stays above this share of its sd; at zero the density is unbounded.
NOISE_FLOOR = 1e-4


def covariance_root(rows: np.ndarray) -> np.ndarray:
    """The triangular R for which R'R is the covariance matrix of ``rows``, by QR factorisation.

    The covariance itself is never formed, since that would square the condition number.
    """
    return np.linalg.qr(rows - rows.mean(axis=0), mode="r") / np.sqrt(len(rows))


def column_noise(
    root: np.ndarray, n_latent: int, floor: float = NOISE_FLOOR
) -> tuple[np.ndarray, float]:
    """Fit factor analysis by maximum likelihood; return the noise sds and the log likelihood.

    ``root`` is an R with R'R the data's covariance, and no sd goes below ``floor``. The loadings
    are profiled out. The log likelihood is per row, and up to a constant.
    """

    def deviance(log_variance: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus twice the profile log likelihood per row, and its gradient in the log variances."""
        eigen, vectors = _spectrum(root * np.exp(-log_variance / 2))
        fitted = np.ones(len(eigen))
        fitted[:n_latent] = np.maximum(eigen[:n_latent], 1)
        value = log_variance.sum() + np.log(fitted).sum() + (eigen / fitted).sum()
        return value, 1 - (eigen / fitted) @ vectors**2

    # Each evaluation is an SVD. Wide tables get few, and need few.
    budget = int(np.clip(1e9 / (len(root) ** 2 * root.shape[1]), 3, 300))
    optimum = optimize.minimize(
        deviance,
        np.full(root.shape[1], np.log(0.5)),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(2 * np.log(floor), 1.0),
        options={"maxfun": budget, "ftol": 1e-12},
    )
    return np.exp(optimum.x / 2), -optimum.fun / 2


def _spectrum(root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues of R'R in falling order, and eigenvectors as rows."""
    # With the largest columns first, the SVD keeps the small ones' relative accuracy.
    order = np.argsort(-np.abs(root).max(axis=0), kind="stable")
    _, values, vectors = np.linalg.svd(root[:, order], full_matrices=False)
    return values**2, vectors[:, np.argsort(order)]


def linear_solution(spec: Spec, values: np.ndarray) -> Weights:
    """Network weights for the maximum-likelihood factor analysis or probabilistic PCA of the rows.

    The encoder's weights give that model's exact posterior of the latents.

    Its axes are those along which the posterior is uncorrelated, so a diagonal q loses nothing.

    For yes/no columns the result is only a rough start.
    """
    rows = spec.inputs(values)
    root = covariance_root(rows)
    if not spec.continuous:
        # Rough, since it only points the way: 70% of each column's variance is called noise.
        sigma = np.sqrt(0.7 * np.maximum(rows.var(axis=0), 0.05))
    elif spec.shares_sigma:
        # Probabilistic PCA: in the user's units, the variance is the mean of the other eigenvalues.
        relative = spec.scale / spec.scale.max()
        rest = _spectrum(root * relative)[0][spec.n_latent :]
        shared = np.sqrt(rest.sum() / (root.shape[1] - spec.n_latent))
        sigma = max(shared, 1e-9 * relative.min()) / relative
    else:
        # Hidden layers learn little from a start that already explains some column completely.
        sigma = column_noise(root, spec.n_latent, 0.3 if spec.hidden else NOISE_FLOOR)[0]
    eigen, vectors = _spectrum(root / sigma)
    precision = np.maximum(eigen[: spec.n_latent], 1 + 1e-4)
    whitened = np.sqrt(precision - 1)[:, None] * vectors[: spec.n_latent]
    encoder = (whitened / sigma).T / precision
    centre = rows.mean(axis=0)
    return {
        "encoder_linear": np.hstack([encoder, np.zeros_like(encoder)]),
        "encoder_bias": np.concatenate([-centre @ encoder, -0.5 * np.log(precision)]),
        "decoder_linear": whitened * sigma,
        "decoder_bias": centre,
        "log_sigma": np.log(sigma),
    }


def starting_weights(
    spec: Spec, values: np.ndarray, init: str, rng: np.random.Generator
) -> Weights:
    """Return the weights that training starts from, given the training rows."""
    weights = {name: np.zeros(shape) for name, shape in spec.shapes().items()}
    for name, array in weights.items():
        # The output matrices stay zero, so the hidden layers begin by changing nothing.
        if "_layer" in name:
            array += rng.normal(size=array.shape) / np.sqrt(len(array) if array.ndim == 2 else 4)
    varies = np.ptp(values, axis=0) > 0
    if spec.encoder_hidden:
        # Nothing would train these weights, and a new value there must not move z at random.
        weights["encoder_layer0"][~varies] = 0
    if init == "pca":
        solution = linear_solution(spec, values)
        weights |= {name: array for name, array in solution.items() if name in weights}
    else:
        weights["decoder_linear"] = 0.1 * rng.normal(size=weights["decoder_linear"].shape)
        if spec.shares_sigma:
            weights["log_sigma"] = np.log(spec.scale.max() / spec.scale)
    if not spec.continuous:
        # Half a count each way keeps the logit of a column with one value finite.
        rate = (values.sum(axis=0) + 0.5) / (len(values) + 1)
        weights["decoder_bias"] = special.logit(rate)
        slope = spec.scale / np.maximum(rate * (1 - rate), 0.05)
        weights["decoder_linear"] = weights["decoder_linear"] * slope * varies
    return weights
