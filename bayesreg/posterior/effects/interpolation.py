"""Averages over many rows, from all the draws of a few rows and all the rows of a few draws.

Unless rows have group effects of their own, their predictions are smooth functions of the same few
parameters, which many rows determine closely. As a function of the draw, an average over all the
rows is then almost exactly a weighted sum of a small sample of them. Least squares finds those
weights from the exact average at some draws, and other draws measure the error.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from bayesreg.base import threads
from bayesreg.base.errors import collecting
from bayesreg.inference.plan import Route
from bayesreg.posterior.effects.averages import Averager

# The error allowed in any draw that is checked, in posterior sds of the answer.
TOLERANCE = 1e-4
# The sizes of the samples of rows that are tried. Each takes twice as many draws exactly.
_SAMPLES = (120, 400)
# One in so many of those draws is held out, to measure the error.
_HELD_OUT = 4
# The most draws of the sampled rows, over all answers, that are held in memory.
_MOST_CELLS = 1 << 25
# Combinations of the sampled rows that vary less than this, relative to the most, are rounding.
_ROUNDING = 1e-10


def _shared_parameters(averager: Averager) -> np.ndarray | None:
    """The positions in theta of all but the group effects; None if interpolation cannot serve."""
    spec = averager.spec
    layout = spec.layout
    shared = np.setdiff1d(np.arange(len(layout.labels)), layout.indices("effect"))
    if not Route(spec).interpolates(len(averager.rows)) or averager.is_quick:
        return None
    if averager.query.sampling or averager.predictor.present(averager.rows).groups:
        return None
    return shared


def _outermost_first(theta: np.ndarray) -> np.ndarray:
    """The positions of the draws, in falling order of their Mahalanobis distance from the mean."""
    axes = np.linalg.qr(theta - theta.mean(axis=0))[0]
    return np.argsort(-np.vecdot(axes, axes), kind="stable")


def _combined(sampled: np.ndarray, exact: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The combinations of the ``sampled`` rows that best match the ``exact`` averages.

    ``sampled`` is (..., rows, draws), and ``exact`` is (..., subgroups, the draws ``at``). The
    result is (..., subgroups, draws).
    """
    result = np.empty((*exact.shape[:-1], sampled.shape[-1]))
    for answer in np.ndindex(exact.shape[:-2]):
        basis = sampled[answer] - sampled[answer][:, at].mean(axis=1, keepdims=True)
        mean = exact[answer].mean(axis=1, keepdims=True)
        weights = np.linalg.lstsq(basis[:, at].T, (exact[answer] - mean).T, _ROUNDING)[0]
        result[answer] = mean + weights.T @ basis
    return result


@threads.single_threaded
def interpolated(
    averager: Averager,
    averages: Callable[[Averager], np.ndarray],
    answers: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """``averages(averager)``, which is (..., subgroups, draws), by interpolation where that holds.

    ``answers`` turns averages into what is reported, draw by draw, and that is what is checked.
    Half of the exact draws are the outermost, where the error is largest.
    """
    if (shared := _shared_parameters(averager)) is None:
        return averages(averager)
    order = _outermost_first(averager.predictor.theta[:, shared])
    count = len(averager.rows)
    rng = np.random.default_rng(0)
    for size in (size for size in _SAMPLES if 8 * size <= len(order)):
        at = np.append(order[:size], order[np.linspace(size, len(order) - 1, size).astype(int)])
        held = np.arange(len(at)) % _HELD_OUT == 1
        exact = averages(averager.at_draws(at))
        if prod(exact.shape[:-2]) * size * len(order) > _MOST_CELLS:
            break
        with collecting():  # Any warning was just given for all the rows, with their counts.
            sampled = averages(averager.of_each_row(rng.choice(count, size, replace=False)))
        if not (np.isfinite(exact).all() and np.isfinite(sampled).all()):
            break
        result = _combined(sampled, exact[..., ~held], at[~held])
        with np.errstate(all="ignore"):
            found = answers(result)
            error = np.abs(found[..., at[held]] - answers(exact[..., held])).max(axis=-1)
            # Unlike the sd, this spread is not inflated by a heavy tail.
            low, high = np.quantile(found[..., :: len(order) // 250], [0.16, 0.84], axis=-1)
        if (error <= TOLERANCE * (high - low) / 2).all():
            result[..., at] = exact
            return result
    return averages(averager)
