"""How a posterior's mass is shared among its modes, and whether a fit's draws agree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from bayesreg.base.problems import Problem
from bayesreg.model.priors.block import HALF_LOG_2PI
from bayesreg.model.spec import Spec
from bayesreg.numerics.logs import logsumexp

if TYPE_CHECKING:
    from bayesreg.model.density import Density
    from bayesreg.numerics.whitening import Whitening

WARNED = 0.01
# Two peaks with a dip of less than this between them, in log density, are one mode.
SHALLOW = 0.3
_TRACE = 0.001
# Laplace's estimate of a log mass is trusted to rule a mode out only by this margin.
_MARGIN = 12
_DRAWS = 2000
_MOST = 5
_OF_PRIORS_OR_ROWS = (
    "Either a prior conflicts with the data, or some rows disagree with the rest. Widen that "
    "prior, or find those rows with fit.plot.residuals(), and decide which account you believe."
)
_OF_A_CURVE = (
    "The two may give the very same curve, as when its ends swap places. Choose one with start=, "
    "or rule the other out with links= or priors=."
)


class Basin(NamedTuple):
    """A mode: a density whitened around it, and the log density there."""

    density: Density
    whitening: Whitening
    height: float

    @property
    def log_mass(self) -> float:
        """Laplace's estimate of the log of the unnormalised mass around the mode."""
        return self.height + self.whitening.log_det + self.density.size * HALF_LOG_2PI

    @property
    def theta(self) -> np.ndarray:
        """The parameters at the mode, on their natural, constrained scale."""
        return self.density.theta(self.whitening.centre)[0]

    @property
    def _df(self) -> float:
        """The degrees of freedom of the Student-t proposal around the mode."""
        # As heavy-tailed as the dimension allows: a mode may be a Cauchy prior's own peak.
        return max(1, self.density.size / 2 - 1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of theta from a Student-t around the mode."""
        z = rng.standard_normal((count, self.density.size))
        z /= np.sqrt(rng.chisquare(self._df, (count, 1)) / self._df)
        return self.density.theta(self.whitening(z))

    def log_ratio(self, theta: np.ndarray) -> np.ndarray:
        """The log of the mode's Student-t proposal density over the posterior's, at each draw."""
        df = self._df
        size = self.density.size
        with np.errstate(all="ignore"):
            u = self.density.unconstrain(theta)
            squares = (self.whitening.whiten(u) ** 2).sum(axis=1)
            log_q = special.gammaln((df + size) / 2) - special.gammaln(df / 2)
            log_q -= size / 2 * np.log(df * np.pi) + (df + size) / 2 * np.log1p(squares / df)
            log_ratio = log_q - self.whitening.log_det - self.density(u).logp
        # A point without density gets no weight.
        return np.where(np.isfinite(log_ratio), log_ratio, 1e300)


def dip(first: Basin, second: Basin) -> float:
    """How far the log density falls below the lower mode, on the straight path between them."""
    with np.errstate(all="ignore"):
        ends = first.whitening.centre, first.density.unconstrain(second.theta)[0]
        parts = special.expit(np.linspace(-6, 6, 41))[:, None]
        path = first.density(np.vstack([ends[0], ends[0] + parts * (ends[1] - ends[0]), ends[1]]))
        heights = np.nan_to_num(path.logp, nan=-np.inf)
        sides = np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
        return float(np.nan_to_num(np.minimum(*sides) - heights, nan=np.inf).max())


def _membership(ratios: np.ndarray, log_masses: np.ndarray) -> np.ndarray:
    """The probability that each point belongs to each mode, as (modes, points)."""
    return special.softmax(ratios + log_masses[:, None], axis=0)


def _sample(
    basins: Sequence[Basin], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Each mode's log mass by importance sampling from all at once, and the total's error."""
    theta = np.vstack([basin.draw(count, rng) for basin in basins])
    ratios = np.array([basin.log_ratio(theta) for basin in basins])
    log_weights = -logsumexp(ratios, axis=0) - np.log(count)
    total = logsumexp(log_weights)
    weights = np.exp(log_weights - total)
    shares = _membership(ratios, np.array([basin.log_mass for basin in basins])) @ weights
    error = np.sqrt(count * weights.reshape(len(basins), -1).var(axis=1).sum())
    return total + np.log(shares + 1e-300), float(error)


@dataclass(frozen=True, eq=False)
class Modes:
    """Distinct modes, the heaviest first. ``order`` has their places in what was weighed."""

    basins: tuple[Basin, ...]
    shares: np.ndarray
    order: tuple[int, ...]

    @cached_property
    def theta(self) -> np.ndarray:
        """The parameters at each mode, as (modes, parameters)."""
        return np.array([basin.theta for basin in self.basins])

    @property
    def contested(self) -> bool:
        """Whether the other modes hold more than a trace of the mass."""
        return bool(self.shares[0] < 1 - _TRACE)

    def occupancy(self, draws: np.ndarray) -> np.ndarray:
        """The share of ``draws`` at each mode."""
        some = draws[:: -(-len(draws) // 400)]
        ratios = np.array([basin.log_ratio(some) for basin in self.basins])
        # A slight mode still claims the draws that are stuck in it.
        return _membership(ratios, np.log(np.maximum(self.shares, WARNED))).mean(axis=1)

    def covered_by_one(self, draws: np.ndarray) -> bool:
        """Whether the heaviest mode has practically all of the mass, and of the ``draws``."""
        return not self.contested and self.occupancy(draws)[0] > 0.9

    def total(self, rng: np.random.Generator) -> tuple[float, float]:
        """The log evidence over all modes, and its Monte Carlo error."""
        basins = [b for b, share in zip(self.basins, self.shares, strict=True) if share > 1e-6]
        log_masses, error = _sample(basins, 5 * _DRAWS, rng)
        return float(logsumexp(log_masses)), error

    def problems(self, spec: Spec, draws: np.ndarray | None = None) -> list[Problem]:
        """A problem if a second mode has mass, or ``draws`` are stuck in one; otherwise none."""
        held = np.eye(len(self.shares))[0] if draws is None else self.occupancy(draws)
        if self.shares[0] > 1 - WARNED and held[0] > 0.9:
            return []
        first, second = self.basins[:2]
        # A hierarchy's coordinates can split one mode, which is harmless if the draws cover it.
        if spec.hierarchical and _agree(self.shares, held) and _overlap(spec, first, second):
            return []
        return [in_words(spec, self.theta, 10 * _around(first, 0.1).std(axis=0), self.shares, held)]


def _around(basin: Basin, radius: float) -> np.ndarray:
    """200 draws of theta from the Gaussian at a mode, with its sds times ``radius``."""
    z = np.random.default_rng(0).normal(0, radius, (200, basin.density.size))
    return basin.density.theta(basin.whitening(z))


def _shown(spec: Spec) -> np.ndarray:
    """The indices of the parameters by which a message may tell modes apart."""
    return spec.layout.indices("coef", "family", "further", "sd", "monotone", "hyper")


def _overlap(spec: Spec, *basins: Basin) -> bool:
    """Whether, in every parameter that tables show, the modes' central 96% intervals meet."""
    indices = _shown(spec)
    ends = np.array([np.quantile(_around(b, 1)[:, indices], [0.02, 0.98], axis=0) for b in basins])
    return bool((ends[:, 0].max(axis=0) < ends[:, 1].min(axis=0)).all())


def _agree(shares: np.ndarray, held: np.ndarray) -> bool:
    """Whether the draws' share at the first mode is near its mass: within 1 in log odds."""
    return bool(abs(special.logit(np.clip(held[0], 1e-6, 1 - 1e-6)) - special.logit(shares[0])) < 1)


def weigh(basins: Sequence[Basin], *, complete: bool = True) -> Modes:
    """Merge duplicate modes, and estimate each one's share of the posterior mass.

    Close rivals are weighed by importance sampling. If the densities are not ``complete``, because
    they lack the likelihood, Laplace's estimate must do.
    """
    order: list[int] = []
    ranked = sorted(range(len(basins)), key=lambda k: -basins[k].log_mass)
    floor = basins[ranked[0]].log_mass - _MARGIN
    for k in ranked[: 2 * _MOST]:
        close = complete and basins[k].log_mass > floor
        if not close or all(dip(basins[j], basins[k]) > SHALLOW for j in order):
            order.append(k)
    order = order[:_MOST]
    log_masses = np.array([basins[k].log_mass for k in order])
    rivals = int((log_masses > floor).sum())
    if complete and rivals > 1:
        sampled, error = _sample(
            [basins[k] for k in order[:rivals]], _DRAWS, np.random.default_rng(0)
        )
        log_masses[:rivals] = sampled if error < 0.3 else log_masses[:rivals]
    rank = np.argsort(-log_masses)
    order = [order[k] for k in rank]
    return Modes(tuple(basins[k] for k in order), special.softmax(log_masses[rank]), tuple(order))


def in_words(
    spec: Spec, theta: np.ndarray, sd: np.ndarray, shares: np.ndarray, held: np.ndarray
) -> Problem:
    """Write the warning that a posterior has several modes, which are the rows of ``theta``.

    ``shares`` are their masses, and ``held`` the fractions of the fit's draws at each. It names the
    parameters that differ most, in units of ``sd``.
    """
    other = 1 + int(np.maximum(shares, held)[1:].argmax())
    indices = _shown(spec)
    apart = np.abs(theta[0] - theta[other])[indices] / (sd[indices] + 1e-300)
    shown = [indices[k] for k in np.argsort(-apart)[:3] if apart[k] > min(1, apart.max() / 2)]
    first, second = (
        ", ".join(
            f"{spec.layout.labels[index]!r} = {theta[k, index]:.3g}" for index in sorted(shown)
        )
        for k in (0, other)
    )
    if _agree(shares, held):
        state = "The draws cover both, so a mean or an interval may describe neither."
    elif held[0] > 0.99:
        state = "This fit describes the first alone, so it understates the uncertainty."
    else:
        state = f"This fit has {held[0]:.0%} of its draws at the first, so it weighs them wrongly."
    wording = (
        "The posterior has more than one mode: about {shares[0]:.0%} of its mass is near {first}, "
        "and {shares[1]:.0%} near {second}. {state} "
    )
    wording += _OF_PRIORS_OR_ROWS if spec.layout.additive else _OF_A_CURVE
    numbers = {"shares": shares[[0, other]], "first": first, "second": second, "state": state}
    return Problem("modes", wording, numbers)
