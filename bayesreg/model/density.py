"""What every method needs of a model: its log posterior over unconstrained coordinates ``u``.

The general form is compiled from the plain PyMC model. An accelerator may supply another, which has
other coordinates and gives the same posterior of the parameters theta.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from bayesreg.model.priors.block import PriorBlock
from bayesreg.model.spec import Spec
from bayesreg.numerics.whitening import Whitening

# From a chain's seed to its first point.
type Start = Callable[[int], np.ndarray]
# From a callback for the chains' progress, and nutpie's options, to a running sampler. That has
# ``cancel()``, and ``wait(timeout=)``, which gives the draws and a mapping of their statistics.
type Launch = Callable[..., Any]


class Values(NamedTuple):
    """A density at several points: ``logp`` has the ``gradient`` in u, and includes the rest."""

    logp: np.ndarray
    likelihood: np.ndarray
    prior: np.ndarray
    jacobian: np.ndarray
    gradient: np.ndarray
    theta: np.ndarray


class Density:
    """Log prior + log Jacobian + log-likelihood, as a function of ``u``.

    ``u`` has a part for each of the ``blocks`` in turn. ``factors`` multiply the log prior and the
    log Jacobian, so that either can be left out.
    """

    blocks: tuple[PriorBlock, ...]
    factors: tuple[float, float]
    # Whether a hierarchy's coordinates follow the data, so that its posterior is near Gaussian.
    follows_data = False
    # Whether each evaluation runs Python, so that threads would only wait for their turns.
    in_python = True

    def __call__(self, points: np.ndarray) -> Values:
        """Evaluate at each row of ``points``."""
        raise NotImplementedError

    def theta(self, points: np.ndarray) -> np.ndarray:
        """The parameters as reported, at each row of ``points``."""
        return self(points).theta

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """The ``u`` of each row of ``theta``: the inverse of `theta`."""
        raise NotImplementedError

    def linearised(self, gradient: Any = (), factors: tuple[float, float] | None = None) -> Self:
        """The prior, with a likelihood that adds only a fixed ``gradient`` in theta."""
        raise NotImplementedError

    def for_map(self) -> Self:
        """The prior alone, as the density that the MAP maximises, which has no Jacobian."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        """The length of ``u``."""
        return sum(block.size for block in self.blocks)

    @property
    def indices(self) -> np.ndarray:
        """The index in theta that each entry of ``u`` stands for."""
        return np.concatenate([block.indices[: block.size] for block in self.blocks])

    def bounded(self, u: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
        """Which entries of ``u`` are logs or logits, given the `jacobian` there."""
        raise NotImplementedError

    def jacobian(self, u: np.ndarray) -> np.ndarray:
        """The derivative of theta in ``u`` at one point, for a model without a hierarchy."""
        return np.array([self.linearised(row, (0, 0))(u).gradient[0] for row in np.eye(len(u))])

    def guided(self, spec: Spec, theta: np.ndarray) -> Self:
        """The same posterior, in coordinates that suit a hierarchy near ``theta`` if it has any."""
        return self

    def given_sigma(self, spec: Spec, sigma: float) -> Self | None:
        """A conjugate model in coordinates that are whitened at every sigma, if it has those."""
        return None

    def native_sampler(self, whitening: Whitening, start: Start) -> Launch | None:
        """A way to run nutpie on the whitened density without Python, if there is one."""
        return None
