"""The fitted generative model as a plain PyMC model."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.latents import bounds, network
from bayesreg.latents.network import Weights
from bayesreg.latents.spec import Spec
from bayesreg.model import families
from bayesreg.model.families.base import ETA


def to_pymc(spec: Spec, weights: Weights, values: np.ndarray) -> Any:
    """Build z ~ N(0, I), x ~ p(x | z), with the decoder fixed and x in the user's units."""
    import pymc as pm
    import pytensor.tensor as pt

    coords = {"obs": np.arange(len(values)), "latent": spec.latents, "column": list(spec.columns)}
    decoder = {
        name: pt.constant(array.copy(), name=name)
        for name, array in weights.items()
        if name.startswith("decoder")
    }
    noise = {name: value * spec.scale for name, value in bounds.noise_of(weights).items()}
    with pm.Model(coords=coords) as model:
        z = pm.Normal("z", mu=0, sigma=1, dims=("obs", "latent"))
        eta = spec.to_user(network.forward(decoder, "decoder", z, pt.tanh))
        distribution, arguments = families.get(spec.family).distribution({ETA: eta, **noise})
        distribution("x", **arguments, observed=values.copy(), dims=("obs", "column"))
    return model
