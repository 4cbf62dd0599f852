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


def derived(seed: int, text: str, *numbers: np.ndarray) -> int:
    """A seed that changes with ``text`` and with ``numbers``, which are of order 1."""
    digest = hashlib.sha256(f"{seed}:{text}".encode())
    for values in numbers:
        steps = np.rint(np.nan_to_num(values, posinf=0, neginf=0).clip(-1e6, 1e6) / _STEP)
        digest.update(steps.astype("<i8").tobytes())
    return int.from_bytes(digest.digest()[:8]) >> 1


def following(seed: int, draws: np.ndarray) -> int:
    """The seed of what is simulated from ``draws``, which a saved fit has as well as a live one."""
    with np.errstate(divide="ignore", invalid="ignore"):
        # In steps of 0.3%: equal fits by different routes agree far more closely than that.
        return derived(seed, "", np.log(np.abs(draws[:8, :8])) / 1000)
