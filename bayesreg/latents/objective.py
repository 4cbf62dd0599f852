"""The model in PyTensor: the ELBO of a minibatch, its gradient, and the fitted PyMC model.

A row's ELBO is log p(x | mean + sd * noise) - KL(q(z | x) || N(0, I)), with standard
normal noise and the KL in closed form (Kingma and Welling, 2014).
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from bayesreg.latents import network
from bayesreg.latents.autoencoder import Autoencoder
from bayesreg.latents.spec import Spec
from bayesreg.model import families
from bayesreg.model.families.base import ETA

type Signature = tuple[tuple[str, int], ...]


def signature(spec: Spec) -> Signature:
    """The (name, number of axes) of each weight array, which keys the cached gradient function."""
    return tuple((name, len(shape)) for name, shape in spec.shapes().items())


def graph(family: str, weights_of: Signature) -> tuple[list[Any], Any]:
    """Build the PyTensor graph of a minibatch's ELBO; return its inputs and the ELBO's sum.

    The inputs are the encoder's rows, the decoder's targets, standard normal noise and the weights.
    ``weights_of`` gives the name and the number of axes of each weight array.
    """
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt
    from pytensor.graph import rewrite_graph

    rows, targets, noise = pt.dmatrices("rows", "targets", "noise")
    weights = {
        name: pt.tensor(name, dtype="float64", shape=(None,) * rank) for name, rank in weights_of
    }
    encoded = network.forward(weights, "encoder", rows, pt.tanh)
    mean = encoded[:, : noise.shape[1]]
    log_sd = encoded[:, noise.shape[1] :]
    sd = pt.exp(log_sd)
    eta = network.forward(weights, "decoder", mean + sd * noise, pt.tanh)
    auxiliary = {"sigma": pt.exp(weights["log_sigma"])} if "log_sigma" in weights else {}
    distribution, arguments = families.get(family).distribution({ETA: eta, **auxiliary})
    reconstruction = pm.logp(distribution.dist(**arguments), targets).sum()
    # Before differentiating, so that log(sigmoid(eta)) has a finite slope at large logits.
    reconstruction = rewrite_graph(
        reconstruction, include=("canonicalize", "stabilize"), clone=False
    )
    kl = (0.5 * (mean**2 + sd**2 - 1) - log_sd).sum()
    # A control variate: its value and its expected gradient are zero, and where q is the
    # posterior it cancels the noise in the encoder's gradient.
    fixed = pytensor.gradient.disconnected_grad
    control = fixed(noise / sd - sd * noise) * mean
    control += fixed((noise**2 - 1) * (1 - sd**2) - mean * sd * noise) * log_sd
    elbo = reconstruction - kl + (control.sum() - fixed(control.sum()))
    return [rows, targets, noise, *weights.values()], elbo


@cache
def gradient(family: str, weights_of: Signature) -> Callable[..., list[np.ndarray]]:
    """Compile the gradient of a minibatch's ELBO with respect to every weight of both networks.

    The function takes (rows, targets, noise, *weights), and returns an array for each weight.

    Data and sizes are arguments, so one function serves every table. It runs on PyTensor's
    NumPy linker: a step is a few matrix products, and compiling to machine code takes longer
    than a typical fit.
    """
    import pytensor
    from pytensor.compile.mode import Mode
    from pytensor.graph.rewriting.db import RewriteDatabaseQuery

    inputs, elbo = graph(family, weights_of)
    # A fused loop would be interpreted one element at a time.
    rewrites = RewriteDatabaseQuery(
        include=["fast_run", "local_remove_all_assert", "local_remove_check_parameter"],
        exclude=["fusion", "cxx_only", "BlasOpt", "inplace"],
    )
    function = pytensor.function(
        inputs, pytensor.grad(elbo, inputs[3:]), mode=Mode("py", rewrites), trust_input=True
    )
    lock = threading.Lock()

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        """Evaluate the gradient, in one thread at a time."""
        # A PyTensor function keeps its temporaries in itself, and threads share this one.
        with lock:
            return function(*arrays)

    return call


def to_pymc(net: Autoencoder, values: np.ndarray) -> Any:
    """Build z ~ N(0, I), x ~ p(x | z), with the decoder fixed and x in the user's units."""
    import pymc as pm
    import pytensor.tensor as pt

    spec = net.spec
    coords = {"obs": np.arange(len(values)), "latent": spec.latents, "column": spec.columns}
    weights = {name: pt.constant(array.copy(), name=name) for name, array in net.weights.items()}
    noise = {"sigma": net.sigma * spec.scale} if spec.continuous else {}
    with pm.Model(coords=coords) as model:
        z = pm.Normal("z", mu=0, sigma=1, dims=("obs", "latent"))
        eta = spec.to_user(network.forward(weights, "decoder", z, pt.tanh))
        distribution, arguments = spec.likelihood.distribution({ETA: eta, **noise})
        distribution("x", **arguments, observed=values.copy(), dims=("obs", "column"))
    return model
