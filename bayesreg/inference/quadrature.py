"""One-dimensional integrals of a positive function, on the log scale."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from bayesreg.priors import distributions
from bayesreg.priors.scalar import Scalar


class OverSigma:
    """The prior of sigma times a function of it, on sigma's unconstrained scale.

    There the integrand is smooth and decays at both ends, so the trapezoid rule converges
    geometrically.
    """

    def __init__(self, prior: Scalar, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self.prior, self.function = prior, function
        self.ends = prior.bounds(np.zeros(0))

    def sigma(self, u: np.ndarray) -> np.ndarray:
        """Map the grid to sigma."""
        return distributions.constrain(u, *self.ends)[0]

    def __call__(self, u: np.ndarray) -> np.ndarray:
        """The log integrand."""
        with np.errstate(all="ignore"):
            sigma, jacobian = distributions.constrain(u, *self.ends)
            found = distributions.log_density(self.prior.dist, self.prior.arguments, sigma)
            return np.nan_to_num(
                found + jacobian + self.function(sigma), nan=-np.inf, neginf=-np.inf
            )

    def nodes(self, near: float, depth: float) -> np.ndarray:
        """An even grid over all that lies within ``depth`` of the peak, at half its width."""
        centre = np.log(near) if self.ends[1] is None else 0.0
        grids = [centre + np.linspace(-35, 45, 801)]
        values = [self(grids[0])]
        while (values[-1] > values[-1].max() - 0.5).sum() < 8 and len(grids) < 8:
            peak, step = grids[-1][values[-1].argmax()], grids[-1][1] - grids[-1][0]
            grids.append(peak + np.linspace(-10, 10, 201) * step)
            values.append(self(grids[-1]))
        width = (values[-1] > values[-1].max() - 0.5).sum() * (grids[-1][1] - grids[-1][0]) / 2
        u, found = np.concatenate(grids), np.concatenate(values)
        order = np.argsort(u)
        inside = np.flatnonzero(found[order] > found.max() - depth)
        low, high = u[order][np.clip([inside[0] - 1, inside[-1] + 1], 0, len(u) - 1)]
        return np.linspace(low, high, int(min((high - low) / min(width / 2, 0.15), 5000)) + 2)

    def weights(self, u: np.ndarray) -> tuple[np.ndarray, float]:
        """Normalised log weights of the nodes, and the log integral."""
        found = self(u) + np.log(u[1] - u[0])
        total = float(special.logsumexp(found))
        return found - total, total


def bisect(
    rises: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """For each entry, the point between ``low`` and ``high`` where ``rises`` turns false."""
    for _ in range(70):
        middle = (low + high) / 2
        up = rises(middle)
        low, high = np.where(up, middle, low), np.where(up, high, middle)
    return (low + high) / 2


def log_concave(
    function: Callable[[np.ndarray], np.ndarray], peak: np.ndarray, reach: np.ndarray
) -> np.ndarray:
    """Log integrals of exp(``function``), one per row, each negligible ``reach`` from its peak.

    The tanh-sinh rule on each side crowds its nodes at the peak and at the edge, where a sharp
    likelihood under a wide prior changes quickly.
    """
    t = np.arange(-100, 101) / 32
    inner = np.pi * np.sinh(t)
    places = special.expit(inner)
    log_steps = (
        np.log(np.pi * np.cosh(t) / 32) + special.log_expit(inner) + special.log_expit(-inner)
    )
    floor, sides = function(peak) - 40, []
    for sign in (-1, 1):
        span = bisect(lambda d, s=sign: function(peak + s * d) > floor, 0 * reach, reach)  # type: ignore[misc]
        sides.append(function(peak + sign * span * places) + log_steps + np.log(span))
    return special.logsumexp(np.hstack(sides), axis=1)
