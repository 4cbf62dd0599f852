"""How many of some rows have the event, in a replicate of a binary response for each draw.

Every row is simulated under every draw. It is quick because whitened draws give the predictors in
float32 whatever the columns' origins, and because one random byte decides nearly every outcome.
"""

from __future__ import annotations

import numpy as np

from bayesreg.accelerate.taylor.cubature import Cubature
from bayesreg.base import allocator
from bayesreg.data.rows import Rows
from bayesreg.model.families import links

# The largest float32 below 256, so that a probability of 1 still fits in a byte.
_SCALE = np.nextafter(np.float32(256), np.float32(0))
# Each NumPy call waits for the interpreter while a report draws, so few long calls are best.
_CELLS = 1 << 20
# A byte holds the count of events in this many rows.
_MOST_ROWS = 255


def _outcomes(p: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A 0 or 1 for each float32 probability, as bytes. It overwrites ``p``.

    The outcome is whether a uniform number is below p. Their leading bytes settle that unless they
    are equal, and only then is the rest of the uniform number drawn.
    """
    scaled = np.multiply(p, _SCALE, out=p).ravel()
    leading = scaled.astype(np.uint8)
    uniform = rng.bit_generator.random_raw(-(-p.size // 8)).view(np.uint8)[: p.size]
    events = uniform < leading
    tied = np.flatnonzero(uniform == leading)
    events[tied] = rng.random(len(tied)) < scaled[tied] - leading[tied]
    return events.view(np.uint8).reshape(p.shape)


def count(cubature: Cubature, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """The number of simulated events among the rows, for each draw."""
    allocator.keep_freed_blocks()
    axes = cubature.axes
    (centre,) = axes.predictors(rows)
    (unit,), (sd,) = axes.directions(rows)
    slopes = np.vstack([unit * sd, centre]).T.astype(np.float32, order="C")
    z = np.vstack([cubature.singles, np.ones(len(cubature.z), np.float32)])
    counts = np.zeros(len(cubature.z))
    size = int(np.clip(_CELLS // len(counts), 1, _MOST_ROWS))
    for start in range(0, len(rows), size):
        p = links.inverse(axes.family.link, slopes[start : start + size] @ z)
        counts += _outcomes(p, rng).sum(axis=0, dtype=np.uint8)
    return counts
