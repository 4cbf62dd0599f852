"""Maximise the ELBO by Adam (Kingma and Ba, 2015) on minibatches, and decide when to stop.

Training runs in rounds. A round's weights are the average of its steps, scored on fixed rows
with fixed noise. When the score stalls the step shrinks; a stall at the smallest step ends it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bayesreg.latents import bounds, network, objective
from bayesreg.latents.network import Weights
from bayesreg.latents.spec import Spec
from bayesreg.latents.start import NOISE_FLOOR

HISTORY = ("step", "elbo", "reconstruction", "kl", "validation_elbo", "step_size")
_STEP_SIZES = (0.06, 0.02, 0.005)
_PATIENCE = 3  # rounds
_TOLERANCE = 1e-3  # nats per row, over that many rounds
_MONITORED_ROWS = 4096


class Trained(NamedTuple):
    """The best weights seen, and how training went. ``history`` has the columns `HISTORY`."""

    weights: Weights
    history: np.ndarray
    converged: bool


class _Monitor:
    """Scores weights on the same rows and noise each time, so that differences are not luck."""

    def __init__(self, spec: Spec, values: np.ndarray, rng: np.random.Generator) -> None:
        values = some_rows(values, _MONITORED_ROWS, rng)
        self.spec, self.rows, self.targets = spec, spec.inputs(values), spec.targets(values)
        half = rng.normal(size=(max(1, 2048 // len(values)), len(values), spec.n_latent))
        self.noise = np.concatenate([half, -half])

    def terms(self, weights: Weights) -> tuple[float, float]:
        """The two terms of the ELBO per row: the expected log likelihood, and the KL."""
        spec, targets = self.spec, self.targets
        mean, log_sd = network.encode(weights, self.rows)
        kl = float(bounds.kl_by_dimension(mean, log_sd).sum(axis=1).mean())
        if spec.linear_gaussian:
            per_row = bounds.linear_reconstruction(spec, weights, targets, mean, log_sd)
        else:
            per_row = bounds.log_ratios(spec, weights, targets, mean, log_sd, self.noise) + kl
        return float(per_row.mean()), kl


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
        self.spec, self.rng, self.shapes = spec, rng, spec.shapes()
        self.rows = spec.inputs(values)
        self.targets = self.rows if spec.continuous else values
        self.varies = np.ptp(values, axis=0) > 0
        self.batches = _batches(len(values), size, rng)
        self.gradient = objective.gradient(spec.family, objective.signature(spec))
        self.cuts = np.cumsum([np.prod(shape) for shape in self.shapes.values()])
        self.reset()

    def reset(self) -> None:
        """Set Adam's running means of the gradient and of its square back to zero."""
        self.first, self.second, self.count = np.zeros(self.cuts[-1]), np.zeros(self.cuts[-1]), 0

    def _unflatten(self, flat: np.ndarray) -> Weights:
        """Views of a flat vector as the named weight arrays."""
        parts = zip(self.shapes.items(), np.split(flat, self.cuts[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def _step_scales(self, weights: Weights) -> np.ndarray:
        """A factor on the step size of each weight, as a flat vector.

        A weight moves in units of the posterior sd of its latent, or of the noise sd of its column.
        """
        spec, n_latent = self.spec, self.spec.n_latent
        sd = np.exp(network.encode(weights, self.rows[:512])[1].mean(axis=0))
        # A yes/no column that never varies has no finite optimum, so it stays where it starts.
        column = np.exp(np.minimum(weights["log_sigma"], 0)) if spec.continuous else 2 * self.varies
        outputs = {"encoder": np.append(np.minimum(sd, 1), np.ones(n_latent)), "decoder": column}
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
            units["encoder_linear"][:, n_latent:] = 0
        return flat

    def run(self, weights: Weights, steps: int, step_size: float) -> Weights:
        """Take some steps, and return the average of the weights over their second half."""
        flat = np.concatenate([weights[name].ravel() for name in self.shapes])
        views, total = self._unflatten(flat), np.zeros_like(flat)
        stride = step_size * self._step_scales(weights)
        for step in range(steps):
            at = next(self.batches)
            noise = self.rng.standard_normal((len(at), self.spec.n_latent))
            parts = self.gradient(self.rows[at], self.targets[at], noise, *views.values())
            gradient = np.concatenate([part.ravel() for part in parts])
            if self.spec.continuous and self.spec.noise == "shared":
                # One sd in the user's units: its copies, last in the vector, move together.
                gradient[self.cuts[-2] :] = gradient[self.cuts[-2] :].mean()
            self.count += 1
            self.first += max(0.1, 1 / self.count) * (gradient - self.first)
            self.second += max(0.01, 1 / self.count) * (gradient**2 - self.second)
            flat += stride * self.first / (np.sqrt(self.second) + 1e-8)
            if self.spec.noise == "per_column":
                np.maximum(views["log_sigma"], np.log(NOISE_FLOOR), out=views["log_sigma"])
            if step >= steps // 2:
                total += flat
        return self._unflatten(total / (steps - steps // 2))


def train(
    spec: Spec,
    weights: Weights,
    values: np.ndarray,
    held_out: np.ndarray,
    *,
    solved: bool,
    max_steps: int,
    batch_size: int,
    rng: np.random.Generator,
    update: Callable[..., None],
) -> Trained:
    """Train from ``weights`` on ``values``; ``held_out`` rows, if any, decide when to stop.

    A start that is already ``solved`` gets only the smallest steps.
    """
    adam, training = _Adam(spec, values, batch_size, rng), _Monitor(spec, values, rng)
    validation = _Monitor(spec, held_out, rng) if len(held_out) else None
    round_steps = int(np.clip(max(len(values), 12_800) // batch_size, 100, 500))
    history: list[tuple[float, ...]] = []

    def record(weights: Weights, step: int, step_size: float) -> float:
        """Add a round to the history, and return its ELBO: on the held-out rows if any."""
        reconstruction, kl = training.terms(weights)
        elbo = reconstruction - kl
        held_out_elbo = float(np.subtract(*validation.terms(weights))) if validation else np.nan
        history.append((step, elbo, reconstruction, kl, held_out_elbo, step_size))
        update(step, f"step {step:,}, ELBO {elbo:.3f} per row")
        return held_out_elbo if validation else elbo

    best, best_score = weights, record(weights, 0, np.nan)
    step, converged = 0, True
    for step_size in _STEP_SIZES[-1:] if solved else _STEP_SIZES:
        weights, mark, stalled = best, best_score, 0
        adam.reset()
        while stalled < _PATIENCE and step < max_steps:
            steps = min(round_steps, max_steps - step)
            step += steps
            # A round that overflows scores NaN, which counts as no gain.
            with np.errstate(all="ignore"):
                weights = network.match_prior(adam.run(weights, steps, step_size), training.rows)
                score = record(weights, step, step_size)
            if score > best_score:
                best, best_score = weights, score
            if score > mark + _TOLERANCE:
                mark, stalled = score, 0
            elif steps == round_steps:
                stalled += 1
        converged = stalled == _PATIENCE
    best = _order_and_orient(spec, network.match_prior(best, adam.rows), adam.rows)
    return Trained(best, np.array(history), converged)


def _order_and_orient(spec: Spec, weights: Weights, rows: np.ndarray) -> Weights:
    """Put the most informative dimension first, and make each one's largest loading positive."""
    kl = bounds.kl_by_dimension(*network.encode(weights, rows)).mean(axis=0)
    slopes = bounds.linear_part(spec, weights)[1]
    largest = slopes[np.arange(len(kl)), np.abs(slopes).argmax(axis=1)]
    order = np.argsort(-kl, kind="stable")
    weights = network.relabel(weights, order, np.zeros(len(kl)), np.where(largest < 0, -1.0, 1.0))
    return {name: np.ascontiguousarray(array) for name, array in weights.items()}
