"""The encoder and the decoder, as functions of a dictionary of weights.

Each network is a linear map plus, if it has hidden layers, a tanh network beside it:

    out = input @ linear + bias + tanh(... tanh(input @ layer0 + layer0_bias) ...) @ output

so a model with hidden layers contains the linear one. The encoder's output is the mean of
q(z | x) followed by its log sd. The same code runs on NumPy arrays and on PyTensor variables.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
