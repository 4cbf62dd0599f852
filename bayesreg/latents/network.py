"""The encoder and the decoder, as functions of a dictionary of weights.

Each network is a linear map plus, if it has hidden layers, a tanh network beside it:

    out = input @ linear + bias + tanh(... tanh(input @ layer0 + layer0_bias) ...) @ output

so a model with hidden layers contains the linear one. The encoder's output is the mean of
q(z | x) followed by its log sd. The same code runs on NumPy arrays and on PyTensor variables.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

type Weights = dict[str, np.ndarray]
type Shapes = dict[str, tuple[int, ...]]


def shapes(part: str, n_in: int, hidden: tuple[int, ...], n_out: int) -> Shapes:
    """Name the weights of one network and give their shapes."""
    by_name: Shapes = {f"{part}_linear": (n_in, n_out), f"{part}_bias": (n_out,)}
    for depth, (before, width) in enumerate(zip((n_in, *hidden), hidden, strict=False)):
        by_name[f"{part}_layer{depth}"] = (before, width)
        by_name[f"{part}_layer{depth}_bias"] = (width,)
    if hidden:
        by_name[f"{part}_output"] = (hidden[-1], n_out)
    return by_name


def forward(weights: Mapping[str, Any], part: str, x: Any, tanh: Callable = np.tanh) -> Any:
    """Apply the ``"encoder"`` or the ``"decoder"`` to a matrix of rows."""
    linear = x @ weights[f"{part}_linear"] + weights[f"{part}_bias"]
    depth = 0
    while (layer := f"{part}_layer{depth}") in weights:
        x = tanh(x @ weights[layer] + weights[f"{layer}_bias"])
        depth += 1
    return linear + x @ weights[f"{part}_output"] if depth else linear


def blocks(n_rows: int, cells_per_row: int) -> Iterator[slice]:
    """Cut rows into blocks whose temporaries stay near the processor's cache."""
    size = max(1, 2**16 // cells_per_row)
    return (slice(start, start + size) for start in range(0, n_rows, size))


def widest(weights: Weights) -> int:
    """The most numbers that any layer holds for one row."""
    return max(max(array.shape) for array in weights.values())


def encode(weights: Weights, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and log sd of q(z | x) for standardised rows."""
    parts = [forward(weights, "encoder", rows[at]) for at in blocks(len(rows), widest(weights))]
    mean, log_sd = np.split(np.concatenate(parts), 2, axis=1)
    return mean, log_sd


def decode(weights: Weights, z: np.ndarray) -> np.ndarray:
    """Return the linear predictor of every column, for latents of shape (..., n_latent)."""
    return forward(weights, "decoder", z.reshape(-1, z.shape[-1])).reshape(*z.shape[:-1], -1)


def relabel(weights: Weights, order: np.ndarray, shift: np.ndarray, scale: np.ndarray) -> Weights:
    """Rewrite both networks for the latents ``((z - shift) / scale)[order]``.

    The reconstruction term does not change. A negative scale flips a dimension.
    """
    new = dict(weights)
    both = np.concatenate([order, order + len(order)])
    divisor = np.concatenate([scale, np.ones(len(order))])
    new["encoder_bias"] = weights["encoder_bias"] - np.concatenate([shift, np.log(np.abs(scale))])
    for name in ("encoder_linear", "encoder_output", "encoder_bias"):
        if name in new:
            new[name] = (new[name] / divisor)[..., both]
    for name, bias in (("linear", "bias"), ("layer0", "layer0_bias")):
        if (matrix := weights.get(f"decoder_{name}")) is not None:
            new[f"decoder_{bias}"] = weights[f"decoder_{bias}"] + shift @ matrix
            new[f"decoder_{name}"] = (scale[:, None] * matrix)[order]
    return new


def match_prior(weights: Weights, rows: np.ndarray) -> Weights:
    """Give the latents mean 0 and variance 1 over ``rows``.

    This is the exact minimum of the KL term over shifts and scales, a ridge of the ELBO that
    gradient steps climb only slowly.
    """
    mean, log_sd = encode(weights, rows)
    scale = np.sqrt(mean.var(axis=0) + np.exp(2 * log_sd).mean(axis=0))
    return relabel(weights, np.arange(len(scale)), mean.mean(axis=0), scale)
