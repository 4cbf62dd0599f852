"""`Posterior`: the frozen result that every method returns and every analysis reads."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bayesreg.base.results import Diagnostics, Estimate
from bayesreg.model.spec import Spec


class Mixture(NamedTuple):
    """An exact posterior: given node g, coef = basis @ v with independent v ~ (means, variances).

    The nodes are values of sigma. With finite ``df`` there is one, and the marginals are Student-t.
    """

    basis: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    sigmas: np.ndarray
    log_weights: np.ndarray
    df: float


class Bound(NamedTuple):
    """The ELBO of an approximation, measured on fresh draws."""

    value: float
    mcse: float
    expected_log_likelihood: float
    history: list[float]


class Point(NamedTuple):
    """A point estimate of theta. Where it has NaN, ``reason`` says why."""

    theta: np.ndarray
    reason: str = ""


@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws of theta as (chain, draw, slot), with what their method knows.

    ``stats`` holds (chain, draw) arrays. An uncorrected approximation has ``log_ratio`` there:
    log posterior, up to a constant, less the log density that the draw came from. ``options`` are
    the arguments that repeat the fit. ``points`` are kept only for a fit without its rows.
    """

    spec: Spec
    theta: np.ndarray
    method: str
    options: dict[str, Any]
    diagnostics: Diagnostics
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    evidence: Estimate | None = None
    mixture: Mixture | None = None
    bound: Bound | None = None
    points: dict[str, Point] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for array in (self.theta, *self.stats.values()):
            array.flags.writeable = False

    @property
    def flat(self) -> np.ndarray:
        """Draws by slots."""
        return self.theta.reshape(-1, self.theta.shape[-1])

    @property
    def shape(self) -> tuple[int, int]:
        """(chains, draws)."""
        return self.theta.shape[0], self.theta.shape[1]

    @property
    def seed(self) -> int:
        """The seed of the fit."""
        return int(self.options["seed"])
