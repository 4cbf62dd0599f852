"""`Posterior`: the frozen result that every method returns and every analysis reads."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesreg.base.problems import FitChecks
from bayesreg.base.results import Estimate
from bayesreg.inference.plan import Route
from bayesreg.model.conjugacy import Mixture
from bayesreg.model.spec import Spec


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
    """Draws of theta as (chain, draw, index), with what their method knows.

    ``stats`` holds (chain, draw) arrays. An uncorrected approximation has ``log_ratio`` there:
    log posterior, up to a constant, less the log density that the draw came from. ``options`` are
    the arguments that repeat the fit. ``points`` are kept only for a fit without its rows.
    """

    spec: Spec
    theta: np.ndarray
    method: str
    options: dict[str, Any]
    diagnostics: FitChecks
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    evidence: Estimate | None = None
    mixture: Mixture | None = None
    bound: Bound | None = None
    points: dict[str, Point] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Make the draws and the sampler's statistics read-only."""
        for array in (self.theta, *self.stats.values()):
            array.flags.writeable = False

    @property
    def flat(self) -> np.ndarray:
        """The draws of all chains in one array, as (draws, parameters)."""
        return self.theta.reshape(-1, self.theta.shape[-1])

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        return self.theta.shape[0], self.theta.shape[1]

    @property
    def seed(self) -> int:
        """The seed of the fit."""
        return int(self.options["seed"])

    @property
    def log_ratio(self) -> np.ndarray:
        """The log ratios that weight each draw from an approximation back to the posterior."""
        return self.stats.get("log_ratio", np.zeros(self.shape)).ravel()

    @cached_property
    def shortcuts(self) -> Any:
        """A quadrature approximation that speeds up predictions and scores; None if unsuited."""
        return Route(self.spec).shortcuts(self.flat)
