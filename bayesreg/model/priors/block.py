"""A block: the prior of some parameters, in the forms that the methods need.

All parameters, as reported, sit in one vector ``theta``. A block owns some ``indices`` of it and
may depend on others, its ``needs``. It has a plain form, which is the definition, and a tuned form
in unconstrained coordinates ``u`` with no data or shapes in its graph.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


class Tuned(NamedTuple):
    """A block's slots, their log prior as reported, and the log Jacobian from ``u``."""

    theta: Any
    log_prior: Any
    log_jacobian: Any


class FreeDraws(NamedTuple):
    """Draws of one free variable of the plain model; the draws are the first axis of ``values``.

    A vector's ``dim`` is its dimension's name and labels.
    """

    name: str
    values: np.ndarray
    dim: tuple[str, tuple[str, ...]] | None = None


class SqrtPrecision(NamedTuple):
    """A Gaussian prior written as ``matrix @ coef ~ Normal(target, I)``."""

    matrix: np.ndarray
    target: np.ndarray
    log_det: float


class Kinks(NamedTuple):
    """Where the log prior bends sharply, and how fast it falls to the left and to the right."""

    indices: np.ndarray
    at: np.ndarray
    left: np.ndarray
    right: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class PriorBlock:
    """See the module. ``pilot`` tunes the coordinates, and never changes the density."""

    name: str
    indices: np.ndarray
    labels: tuple[str, ...]
    needs: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    pilot: dict[str, np.ndarray] = field(default_factory=dict)

    # Parameters that shrink towards a learned scale have no joint mode.
    hierarchical = False
    target_accept = 0.8

    @property
    def size(self) -> int:
        """The length of ``u``."""
        return len(self.indices)

    @property
    def key(self) -> Hashable:
        """Equal for blocks whose tuned graphs are the same."""
        return type(self).__name__

    @property
    def proper(self) -> bool:
        """Whether the prior integrates to 1."""
        return True

    @property
    def coupled(self) -> np.ndarray:
        """The slots that depend on more than one entry of ``u``, outside a hierarchy."""
        return self.indices[:0]

    def local(self) -> np.ndarray:
        """Which of ``u`` are one of many, and close to standard normal."""
        return np.zeros(self.size, dtype=bool)

    def describe(self) -> list[tuple[str, str]]:
        """(parameter, prior) lines for a printout."""
        raise NotImplementedError

    def plain(self, needed: Any) -> Any:
        """Add variables to the current PyMC model; returns the slots' values."""
        raise NotImplementedError

    def plain_draws(self, theta: np.ndarray) -> list[FreeDraws]:
        """The inverse of `plain`: each free variable that it adds, at the draws ``theta``."""
        raise NotImplementedError

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """Draws by slots; a joint prior is split into the conditionals of its slots."""
        raise NotImplementedError

    def as_stated(self, theta: np.ndarray) -> np.ndarray:
        """Draws of theta, with its own slots as the quantities whose prior is stated."""
        return theta

    def log_prior_as_stated(self, theta: np.ndarray) -> np.ndarray:
        """`log_prior` less any Jacobian, where the prior is stated for other quantities."""
        return self.log_prior(theta)

    def data(self) -> dict[str, np.ndarray]:
        """The numbers that the tuned graph takes as inputs."""
        raise NotImplementedError

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """The tuned graph; every argument is a PyTensor vector."""
        raise NotImplementedError

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map draws by parameters to draws by ``u``: the inverse of `tuned`."""
        raise NotImplementedError

    def start(self, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Move this block's part of a guess inside the support, by about ``step``."""
        return theta[self.indices]

    def for_map(self) -> PriorBlock:
        """The block whose log prior, without its Jacobian, the MAP maximises."""
        return self

    def root(self, width: int) -> SqrtPrecision | None:
        """The prior of coefficients as a `SqrtPrecision`, if it is Gaussian or flat."""
        return None

    def root_near(self, width: int, theta: np.ndarray | None = None) -> SqrtPrecision | None:
        """`root`, also of a prior that is Gaussian only given the noise in ``theta``.

        Without ``theta``, it is the narrowest that the prior can be.
        """
        return self.root(width)

    def kinks(self) -> Kinks | None:
        """The prior's kinks, if it has any."""
        return None

    def spread(self, theta: np.ndarray) -> np.ndarray | None:
        """The prior sd at ``theta`` of coefficients whose scale is learned."""
        return None

    def _guide(self, *names: str, size: int) -> dict[str, np.ndarray]:
        return {name: self.pilot.get(name, np.zeros(size)) for name in names}


def in_order(blocks: Sequence[PriorBlock]) -> list[PriorBlock]:
    """The blocks, with any that precedes what it needs put off until just after that."""
    ordered, waiting = list[PriorBlock](), list[PriorBlock]()
    absent = {index for block in blocks for index in block.indices.tolist()}
    for block in blocks:
        waiting.append(block)
        while ready := next((b for b in waiting if absent.isdisjoint(b.needs.tolist())), None):
            waiting.remove(ready)
            ordered.append(ready)
            absent.difference_update(ready.indices.tolist())
    return ordered


def conditional(mean: Any, sd: Any, precision: Any, pull: Any) -> tuple[Any, Any]:
    """Centre and width, in prior sds, of Normal(mean, sd) times exp(pull b - precision b^2 / 2).

    With a pilot estimate of the likelihood as the second factor, ``b = mean + sd * (centre +
    width * u)`` leaves ``u`` near standard normal at every ``sd``. That is the non-centred form
    where data are weak and the centred one where they are strong, chosen for each ``b``.
    """
    ratio = 1 + precision * sd**2
    return (pull - precision * mean) * sd / ratio, ratio**-0.5


def standard_normal(e: Any) -> Any:
    """Log density of standard normal values, elementwise."""
    return -0.5 * e**2 - HALF_LOG_2PI


def matvec(flat: Any, vector: Any) -> Any:
    """A matrix, stored row by row in a vector, times a vector; needs no BLAS."""
    import pytensor.tensor as pt

    matrix = pt.reshape(flat, (-1, vector.shape[0]))
    return (matrix * vector[None, :]).sum(axis=1)
