"""The integral over sigma of its prior times a likelihood, by the trapezoid rule in logs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesreg.model.priors import distributions
from bayesreg.model.priors.block import PriorBlock
from bayesreg.numerics.logs import logsumexp

_MOST_PEAKS = 6


class Peak(NamedTuple):
    """A local maximum of a log integrand, and the distance at which that has fallen by 1/2."""

    u: float
    height: float
    width: float


def local_maxima(values: np.ndarray) -> np.ndarray:
    """The positions of the local maxima of a sequence, its ends included."""
    padded = np.concatenate([[-np.inf], values, [-np.inf]])
    return np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))


class SigmaIntegrand:
    """The prior of sigma times a function of it, on sigma's unconstrained scale.

    There the integrand is smooth and decays at both ends, so the trapezoid rule converges
    geometrically.
    """

    def __init__(self, prior: PriorBlock, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self.prior = prior
        self.function = function
        low, high = prior.bounds(np.zeros(0))
        self.ends = 0.0 if low is None else low, high

    def sigma(self, u: np.ndarray) -> np.ndarray:
        """Map points ``u`` of the real line to sigma, within its prior's support."""
        return distributions.constrain(u, *self.ends)[0]

    def __call__(self, u: np.ndarray) -> np.ndarray:
        """The log of the prior, the Jacobian and the function, at each unconstrained ``u``."""
        with np.errstate(all="ignore"):
            sigma, jacobian = distributions.constrain(u, *self.ends)
            # The prior reads only sigma's own column of theta.
            theta = np.broadcast_to(sigma[:, None], (len(u), self.prior.indices[0] + 1))
            heights = self.prior.log_prior(theta)[:, 0] + jacobian + self.function(sigma)
        return np.nan_to_num(heights, nan=-np.inf, neginf=-np.inf)

    def _scan(self, near: float) -> tuple[np.ndarray, np.ndarray]:
        """A coarse, wide grid of u around the sigma ``near``, and the log integrand on it."""
        grid = (np.log(near) if self.ends[1] is None else 0.0) + np.linspace(-35, 45, 801)
        return grid, self(grid)

    def _refined(self, grid: np.ndarray, values: np.ndarray) -> list[Peak]:
        """The highest peaks of a scan, each located on finer grids until its width is resolved."""
        peaks = []
        for at in sorted(local_maxima(values), key=lambda k: -values[k])[:_MOST_PEAKS]:
            u = grid[at]
            step = grid[1] - grid[0]
            near = values[max(at - 10, 0) : at + 11]
            height = values[at]
            count = (near > values[at] - 0.5).sum()
            for _ in range(7):
                if count >= 8:
                    break
                fine = u + np.linspace(-5, 5, 101) * step
                near = self(fine)
                step = step / 10
                u = fine[near.argmax()]
                height = near.max()
                count = (near > near.max() - 0.5).sum()
            peaks.append(Peak(u, height, count * step / 2))
        return sorted(peaks, key=lambda peak: -peak.height)

    def peaks(self, near: float, depth: float) -> list[Peak]:
        """The local maxima within ``depth`` of the highest, in order; ``near`` is a rough sigma."""
        peaks = self._refined(*self._scan(near))
        return [peak for peak in peaks if peak.height > peaks[0].height - depth]

    def nodes(self, near: float, depth: float) -> np.ndarray:
        """Evenly spaced nodes in u, wherever the log integrand is within ``depth`` of its top.

        The step is half the narrowest peak's width, and ``near`` is a rough sigma.
        """
        grid, values = self._scan(near)
        peaks = self._refined(grid, values)
        floor = peaks[0].height - depth
        peaks = [peak for peak in peaks if peak.height > floor]
        # A peak may be far narrower than the scan's step.
        around = [peak.u + peak.width * np.linspace(-60, 60, 61) for peak in peaks]
        u = np.concatenate([grid, *around])
        order = np.argsort(u)
        heights = np.concatenate([values, *map(self, around)])
        inside = np.flatnonzero(heights[order] > floor)
        low, high = u[order][np.clip([inside[0] - 1, inside[-1] + 1], 0, len(u) - 1)]
        step = min(min(peak.width for peak in peaks) / 2, 0.15)
        return np.linspace(low, high, int(min((high - low) / step, 5000 * len(peaks) ** 2)) + 2)

    def weights(self, u: np.ndarray) -> tuple[np.ndarray, float]:
        """Normalised log weights of the nodes, and the log integral."""
        log_weights = self(u) + np.log(u[1] - u[0])
        total = float(logsumexp(log_weights))
        return log_weights - total, total
