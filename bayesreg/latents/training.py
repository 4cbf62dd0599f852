"""Maximise the ELBO by Adam (Kingma and Ba, 2015) on minibatches, and decide when to stop.

Training runs in rounds. A round's weights are the average of its steps, scored on fixed rows
with fixed noise. When the score stalls the step shrinks; a stall at the smallest step ends it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bayesreg.latents import objective
from bayesreg.latents.autoencoder import Autoencoder, kl_by_dimension
from bayesreg.latents.network import Weights
from bayesreg.latents.spec import Spec
from bayesreg.latents.start import NOISE_FLOOR, starting_weights

HISTORY = ("step", "elbo", "reconstruction", "kl", "validation_elbo", "step_size")
_STEP_SIZES = (0.06, 0.02, 0.005)
_PATIENCE = 3  # rounds
_TOLERANCE = 1e-3  # nats per row, over that many rounds
_MONITORED_ROWS = 4096


def _monitored(
    values: np.ndarray, n_latent: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the rows and the antithetic normal noise on which training progress is measured.

    They stay fixed throughout, so that a change in the ELBO between rounds is not Monte Carlo
    error.
    """
    values = some_rows(values, _MONITORED_ROWS, rng)
    half = rng.normal(size=(1, max(1, 2048 // len(values)), len(values), n_latent))
    return values, np.hstack([half, -half])


def some_rows(values: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """All the rows, or a random ``most`` of them."""
    return values if len(values) <= most else values[rng.choice(len(values), most, replace=False)]


def _batches(n_rows: int, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield minibatches of row numbers for ever, reshuffled on each pass over the rows.

    A table smaller than a batch is repeated within it, which gives more draws per row.
    """
    queue = np.empty(0, dtype=int)
    while True:
        if (passes := -((len(queue) - size) // n_rows)) > 0:
            queue = np.concatenate([queue, *(rng.permutation(n_rows) for _ in range(passes))])
        yield queue[:size]
        queue = queue[size:]


class _Adam:
    """Adam on one flat vector, with each weight's step in the units that matter for it."""

    def __init__(self, spec: Spec, values: np.ndarray, size: int, rng: np.random.Generator) -> None:
        """Set up Adam to maximise the ELBO, on minibatches of ``size`` rows from ``values``."""
        self.rng = rng
        self.shapes = spec.shapes()
        self.rows = spec.inputs(values)
        self.targets = self.rows if spec.continuous else values
        self.glimpse = values[:512]
        self.varies = np.ptp(values, axis=0) > 0
        self.batches = _batches(len(values), size, rng)
        self.gradient = objective.gradient(spec.family, objective.signature(spec))
        self.cuts = np.cumsum(list(map(np.prod, self.shapes.values())))
        self.reset()

    def reset(self) -> None:
        """Set Adam's running means of the gradient and of its square back to zero."""
        self.first, self.second = np.zeros((2, self.cuts[-1]))
        self.count = 0

    def _unflatten(self, flat: np.ndarray) -> Weights:
        """Views of a flat vector as the named weight arrays."""
        parts = zip(self.shapes.items(), np.split(flat, self.cuts[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def _step_scales(self, net: Autoencoder) -> np.ndarray:
        """A factor on the step size of each weight, as a flat vector.

        A weight moves in units of the posterior sd of its latent, or of the noise sd of its column.
        """
        spec = net.spec
        sd = np.exp(net.encode(self.glimpse)[1].mean(axis=0))
        # A yes/no column that never varies has no finite optimum, so it stays where it starts.
        column = np.minimum(net.sigma, 1) if spec.continuous else 2 * self.varies
        outputs = {"encoder": np.append(np.minimum(sd, 1), np.ones_like(sd)), "decoder": column}
        flat = np.ones(self.cuts[-1])
        units = self._unflatten(flat)
        for name, unit in units.items():
            part, _, role = name.partition("_")
            if role in ("linear", "bias", "output"):
                unit *= outputs[part]
            if name in ("encoder_linear", "encoder_layer0"):
                unit *= self.varies[:, None]
            unit /= np.sqrt(len(unit)) if unit.ndim == 2 else 2
        if spec.continuous:
            # Measurements are unbounded, and a log sd that is linear in them would overflow.
            units["encoder_linear"][:, spec.n_latent :] = 0
        return flat

    def run(self, net: Autoencoder, steps: int, step_size: float) -> Autoencoder:
        """Take ``steps`` Adam steps up the ELBO, and return networks with the averaged weights.

        The average is over the second half of the steps, which removes most minibatch noise.
        """
        spec = net.spec
        flat = np.concatenate([net.weights[name].ravel() for name in self.shapes])
        views = self._unflatten(flat)
        total = np.zeros_like(flat)
        stride = step_size * self._step_scales(net)
        for step in range(steps):
            at = next(self.batches)
            noise = self.rng.standard_normal((len(at), spec.n_latent))
            parts = self.gradient(self.rows[at], self.targets[at], noise, *views.values())
            gradient = np.concatenate([part.ravel() for part in parts])
            if spec.shares_sigma:
                # One sd in the user's units: its copies, last in the vector, move together.
                copies = gradient[self.cuts[-2] :]
                copies[:] = copies.mean()
            self.count += 1
            self.first += max(0.1, 1 / self.count) * (gradient - self.first)
            self.second += max(0.01, 1 / self.count) * (gradient**2 - self.second)
            flat += stride * self.first / (np.sqrt(self.second) + 1e-8)
            if spec.noise == "per_column":
                np.maximum(views["log_sigma"], np.log(NOISE_FLOOR), out=views["log_sigma"])
            if step >= steps // 2:
                total += flat
        return Autoencoder(spec, self._unflatten(total / (steps - steps // 2)))


def train(
    spec: Spec,
    values: np.ndarray,
    held_out: np.ndarray,
    options: dict[str, Any],
    rng: np.random.Generator,
    update: Callable[..., None],
) -> tuple[Autoencoder, np.ndarray, bool]:
    """Train on ``values``, with the ``options`` of the fit; any ``held_out`` rows say when to stop.

    Returns the best networks seen, a history with the columns `HISTORY`, and whether the ELBO
    settled.
    """
    best = Autoencoder(spec, starting_weights(spec, values, options["init"], rng))
    adam = _Adam(spec, values, options["batch_size"], rng)
    training = _monitored(values, spec.n_latent, rng)
    validation = _monitored(held_out, spec.n_latent, rng) if len(held_out) else None
    round_steps = int(np.clip(max(len(values), 12_800) // options["batch_size"], 100, 500))
    history = []

    def record(net: Autoencoder, step: int, step_size: float) -> float:
        """Add a round to the history, and return its ELBO: on the held-out rows if any."""
        reconstruction, kl = map(np.mean, net.elbo_terms(*training))
        elbo = reconstruction - kl
        held_out_elbo = np.subtract(*net.elbo_terms(*validation)).mean() if validation else np.nan
        history.append((step, elbo, reconstruction, kl, held_out_elbo, step_size))
        update(step, f"step {step:,}, ELBO {elbo:.3f} per row")
        return held_out_elbo if validation else elbo

    best_score = record(best, 0, np.nan)
    step = 0
    # A start that is the solution already gets only the smallest steps.
    solved = spec.linear_gaussian and options["init"] == "pca"
    for step_size in _STEP_SIZES[-1:] if solved else _STEP_SIZES:
        net = best
        mark = best_score
        stalled = 0
        adam.reset()
        while stalled < _PATIENCE and (steps := min(round_steps, options["max_steps"] - step)):
            step += steps
            # A round that overflows scores NaN, which counts as no gain.
            with np.errstate(all="ignore"):
                net = adam.run(net, steps, step_size).match_prior(training[0])
                score = record(net, step, step_size)
            if score > best_score:
                best = net
                best_score = score
            if score > mark + _TOLERANCE:
                mark = score
                stalled = 0
            elif steps == round_steps:
                stalled += 1
    best = _order_and_orient(best.match_prior(values), values)
    return best, np.array(history), stalled == _PATIENCE


def _order_and_orient(net: Autoencoder, values: np.ndarray) -> Autoencoder:
    """Put the most informative dimension first, and make each one's largest loading positive."""
    kl = kl_by_dimension(*net.encode(values)).mean(axis=0)
    largest = np.array([max(slopes, key=abs) for slopes in net.linear_part()[1]])
    order = np.argsort(-kl, kind="stable")
    return net.relabel(order, np.zeros_like(kl), np.where(largest < 0, -1.0, 1.0))
