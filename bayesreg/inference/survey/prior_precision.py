"""The precision of the prior near a posterior's draws, whatever kind of prior it is."""

from __future__ import annotations

import numpy as np

from bayesreg.model.priors.block import PriorBlock
from bayesreg.model.priors.layout import Layout
from bayesreg.model.spec import Spec


def _by_secants(
    layout: Layout, block: PriorBlock, u: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """The square root of minus a log prior's second derivative at each of ``indices``.

    It is a central difference over one posterior sd of the unbounded draws ``u``, which smooths any
    kink.
    """
    steps = u.std(axis=0)[indices]
    at = np.isin(block.indices, indices)
    points = np.tile(np.median(u, axis=0), (3, len(indices), 1))
    points[:, np.arange(len(indices)), indices] += np.outer([-1, 0, 1], steps)
    theta, slope, _ = layout.bounded(points.reshape(-1, u.shape[1]))
    logs = block.log_prior(theta)[:, at] + np.log(slope[:, indices])
    low, middle, high = np.diagonal(logs.reshape(3, len(indices), -1), axis1=1, axis2=2)
    with np.errstate(all="ignore"):
        curvatures = np.nan_to_num((2 * middle - low - high) / steps**2, posinf=0)
    return np.sqrt(np.maximum(curvatures, 0))


def root(spec: Spec, layout: Layout, u: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """A matrix R for which R'R is the prior's precision at ``indices`` of the unbounded draws.

    Learned scales are held at typical values of the draws ``u``.
    """
    theta, slope, _ = layout.bounded(np.median(u, axis=0))
    parts = []
    diagonal = np.zeros(len(theta))
    for block in (block for block in spec.blocks if np.isin(block.indices, indices).any()):
        if (sds := block.learned_sds(theta)) is not None:
            diagonal[block.indices] = 1 / sds
            continue
        rows, rest = block.gaussian_part(theta, u)
        parts.append(rows * slope)
        if len(rest):
            diagonal[rest] = _by_secants(layout, block, u, rest)
    return np.vstack([*(part[:, indices] for part in parts), np.diag(diagonal[indices])])
