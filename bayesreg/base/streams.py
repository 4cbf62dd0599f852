"""Seeds that depend on what they are used for.

Two fits that take their random numbers from one seed have draws that rise and fall together, so a
difference between them looks far more certain than it is. Each takes its own stream instead.
"""

from __future__ import annotations

import hashlib

import numpy as np

# Coarse enough that rounding, which differs between machines, leaves a value in its step. It is
# irrational so that no short decimal or binary fraction lies on the edge of one.
_STEP = np.pi * 1e-6


def derive_seed(seed: int, text: str, *numbers: np.ndarray) -> int:
    """Hash a seed, a text and some arrays into a new seed, for an independent random stream.

    The ``numbers`` should be of order 1. They are rounded first, so that machines agree.
    """
    digest = hashlib.sha256(f"{seed}:{text}".encode())
    for values in numbers:
        steps = np.rint(np.nan_to_num(values, posinf=0, neginf=0).clip(-1e6, 1e6) / _STEP)
        digest.update(steps.astype("<i8").tobytes())
    return int.from_bytes(digest.digest()[:8]) >> 1


def simulation_seed(seed: int, draws: np.ndarray) -> int:
    """The seed for simulating from posterior ``draws``: a hash of ``seed`` and the first draws.

    Different fits then get independent streams, and a saved fit gets the same one as the live fit.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        # In steps of 0.3%: equal fits by different routes agree far more closely than that.
        return derive_seed(seed, "", np.log(np.abs(draws[:8, :8])) / 1000)
