"""Thinning of posterior draws."""

from __future__ import annotations

import numpy as np


def thinned(theta: np.ndarray, most: int) -> np.ndarray:
    """At most ``most`` of the draws in the rows of ``theta``, evenly spaced."""
    return theta[np.linspace(0, len(theta) - 1, min(most, len(theta))).astype(int)]
