"""Integrate the large part of a wide horseshoe's slopes out for NUTS, and draw it afterwards.

With more slopes than rows, some slopes can take the noise's place. The residuals then shrink with
sigma, in a funnel whose direction changes with the slopes that are large. Integrating all slopes
out removes it, but costs rows^2 x slopes for each gradient. So each slope is split into two normal
parts, whose variances add up to its own. The first is too small for the data to say much about, and
is sampled. The second is integrated out, and for most slopes it is exactly zero. Both are exact.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.random import SFC64, Generator
from scipy.linalg import cython_blas, cython_lapack

from bayesreg.accelerate import horseshoe_coordinates, pilot, tuned
from bayesreg.accelerate.compiler import capsules
from bayesreg.accelerate.density import TunedDensity
from bayesreg.accelerate.kernels import packing
from bayesreg.accelerate.routines.records import Lapack, Record, Slopes
from bayesreg.base.progress import stage
from bayesreg.data.moments import filled_rows, norms
from bayesreg.model.priors.block import HALF_LOG_2PI, PriorBlock, Tuned, standard_normal
from bayesreg.model.priors.horseshoe import Horseshoe
from bayesreg.model.priors.scalar import Intercept
from bayesreg.model.priors.shrinkage import ShrunkSlopes
from bayesreg.model.spec import Spec
from bayesreg.numerics.whitening import Whitening

# With fewer slopes, NUTS is as quick on the slopes themselves.
FEWEST_SLOPES = 100
# A slope has a second part once its prior sd is this many of its standard errors.
_SMALL = 0.5
# Past this ratio of the response's sum of squares to the noise's variance, a Cholesky factor of
# their sum would keep too few digits of the noise.
_MOST_SQUARES = 1e10
# The fewest and the most transitions for each draw.
_THINNING = 2, 5
# About the posterior sd of log sigma, and of the log of sigma times tau.
_SPREAD = 0.3
# The fall in a coefficient's log prior from which its centre is worth a start.
_CONFLICT = 2.0


def obstacle(spec: Spec) -> str | None:
    """Why no part of the slopes can be integrated out with any gain."""
    learned = [block for block in spec.blocks if block.hierarchical]
    slopes = learned[0] if len(learned) == 1 else None
    if not (
        spec.sufficient and isinstance(slopes, ShrunkSlopes) and isinstance(slopes.prior, Horseshoe)
    ):
        return "it is not a linear model whose only learned prior is one horseshoe"
    if slopes.size < max(FEWEST_SLOPES, spec.moments.rows + 1):
        return f"the horseshoe has fewer than {FEWEST_SLOPES} slopes, or no more than the rows"
    if 2 * (spec.layout.width - slopes.size) > spec.moments.rows:
        return "the other coefficients are more than half as many as the rows"
    others = (block for block in spec.blocks if not isinstance(block, Intercept))
    if any(np.isin(block.needs, slopes.indices).any() for block in others):
        return "another slope's prior depends on the shrunk ones"
    return None


@dataclass(frozen=True, eq=False, kw_only=True)
class _Split(PriorBlock):
    """The first part of each of the ``slopes``, and then the sd of each one's second part.

    It needs what the slopes need, which ends with sigma if that is learned. ``limits`` are the sds
    up to which there is no second part, at a sigma of 1.
    """

    slopes: ShrunkSlopes
    limits: np.ndarray

    sparse = True

    @property
    def size(self) -> int:
        """The number of coordinates: one for each slope."""
        return self.slopes.size

    @property
    def key(self) -> Hashable:
        """The key of its trace, which includes the slopes' own."""
        return "Split", self.slopes.key

    def local(self) -> np.ndarray:
        """An all-true mask: each coordinate is one of many, and near N(0, 1)."""
        return self.slopes.local()

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: the slopes' own, and the limits."""
        return self.slopes.data() | {"limits": self.limits}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Scale standard normal ``u`` to the first parts. The log prior is that of ``u``.

        Past the limit, a variance of x limits is split into 2 - 1 / x and (x - 1)^2 / x. That
        keeps the gradient continuous.
        """
        sd = self.slopes._sd(needed, data, len(u))
        ratio = sd / (data["limits"] * needed[-1] if self.slopes.noise is None else data["limits"])
        within = np.where(ratio > 1, 1 / ratio**2, 1.0)
        first = sd * np.sqrt(within * (2 - within)) * u
        return Tuned(np.hstack([first, sd * (1 - within)]), standard_normal(u).sum(), 0.0)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Zeros, which leave the whole of each slope to its second part."""
        return np.zeros((len(theta), self.size))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Level(PriorBlock):
    """An ``intercept`` whose value at the columns' means is ``mean + sigma * error * u``.

    No slope moves that value, so its sd shrinks with sigma, which comes last among the needs.
    """

    intercept: Intercept
    mean: float
    error: float

    @property
    def key(self) -> Hashable:
        """The key of its trace, which includes the intercept's own."""
        return "Level", self.intercept.key

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: the intercept's own, the mean and the error."""
        return self.intercept.data() | {"level": np.array([self.mean, self.error])}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map ``u`` to the intercept, its log prior and the log Jacobian."""
        sd = needed[-1] * data["level"][1]
        own = self.intercept.tuned(data["level"][0] + sd * u, data, needed[:-1])
        return own._replace(log_jacobian=np.log(sd))

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Standardise the intercept's draws at the columns' means, given sigma."""
        sd = theta[:, self.needs[-1:]] * self.error
        return (self.intercept.unconstrain(theta) - self.mean) / sd


@cache
def _lapack() -> Record:
    """The addresses of SciPy's BLAS and LAPACK functions, which it exports for compiled code."""
    exported = cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__
    return Record.of(Lapack, **{k: capsules.address(exported[k]) for k in Lapack.fields()})


class Integrated:
    """The ``density`` of a linear model with the second parts of its shrunk slopes integrated out.

    Its theta is the model's, with the first parts for the slopes, and then the second parts' sds.
    """

    def __init__(self, spec: Spec) -> None:
        """Split the shrunk slopes, and find ``typical`` values of the model's parameters."""
        blocks = pilot.arranged(spec)
        (slopes,) = (block for block in blocks if isinstance(block, ShrunkSlopes))
        (at,) = (k for k, block in enumerate(blocks) if block.indices[0] == slopes.needs[2])
        blocks[at], self.typical, self._rivals = horseshoe_coordinates.guided(
            spec, slopes, blocks[at]
        )
        r = filled_rows(spec.moments.r)
        size = len(spec.layout.labels)
        self.spec = spec
        self.slopes = slopes
        self.x = np.ascontiguousarray(r[:, :-1].T)
        self.y = np.ascontiguousarray(r[:, -1])
        # The second parts leave alone the intercept on which the prior is stated.
        self.means = np.zeros(slopes.size)
        for k, block in enumerate(blocks):
            if isinstance(block, Intercept) and block.at_means:
                self.means = np.array(spec.scales.means)[slopes.indices]
                if slopes.noise is None:
                    blocks[k] = _Level(
                        name=block.name,
                        indices=block.indices,
                        labels=(),
                        needs=np.append(block.needs, slopes.needs[-1]),
                        intercept=block,
                        mean=r[0, -1] / r[0, 0],
                        error=1 / r[0, 0],
                    )
        self.columns = self.x[slopes.indices] - np.outer(self.means, self.x[0])
        split = _Split(
            name=slopes.name,
            indices=np.append(slopes.indices, size + np.arange(slopes.size)),
            labels=(),
            needs=slopes.needs,
            slopes=slopes,
            limits=_SMALL / norms(self.columns.T),
        )
        blocks = [split if block is slopes else block for block in blocks]
        kernel = packing.kernel_of(
            "slopes",
            Slopes,
            lapack=_lapack().table,
            rows=len(r),
            width=len(self.x),
            x=self.x,
            y=self.y,
            shrunk=slopes.size,
            columns=self.columns,
            sds=size,
            sigma=spec.layout.scalars.get("sigma", -1),
            n=spec.moments.n,
            constant=-spec.moments.n * HALF_LOG_2PI - spec.moments.log_sigma,
        )
        self.density = TunedDensity(tuple(blocks), tuned.program(blocks), kernel)
        self._order = np.concatenate([block.indices[: block.size] for block in blocks])
        self._steps = np.abs(self.typical) / 2
        self._steps[: len(self.x)] = spec.sigma(self.typical) / norms(self.x.T)

    @property
    def keeps_its_digits(self) -> bool:
        """Whether the noise is large enough, beside the signal, for floating point."""
        y = self.y[int(self.spec.recipe.design.intercept) :]
        return bool(y @ y < _MOST_SQUARES * self.spec.sigma(self.typical) ** 2)

    def _point(self, theta: np.ndarray) -> np.ndarray:
        """The coordinates of the model's ``theta``, once that is inside every prior's support."""
        theta, steps, width = theta.copy(), self._steps.copy(), len(self.x)
        # A scale is kept a step from zero, and another mode's may be far below the typical one.
        steps[width:] = np.minimum(steps[width:], np.abs(theta[width:]) / 2)
        for block in self.spec.blocks:
            theta[block.indices] = block.start(theta, steps)
        if not self.means.any():  # The intercept is sampled with the first parts alone.
            theta[self.slopes.indices] = 0
        return self.density.unconstrain(theta)[0]

    @property
    def _scales(self) -> np.ndarray:
        """The coordinates of tau and of any sigma."""
        return np.argsort(self._order)[self.slopes.needs[[0] if self.slopes.noise else [0, -1]]]

    @property
    def rough(self) -> Whitening:
        """Axes of about one sd for the other coefficients and the slab, around typical values.

        Tau, sigma and the local scales get none, since their joint mode is far from typical.
        """
        local = np.concatenate([block.local() for block in self.density.blocks])
        dense = np.setdiff1d(np.flatnonzero(~local), self._scales)
        sds = np.full(len(self.typical), _SPREAD)
        for block in self.density.blocks:
            if block.unbounded:
                sds[block.indices] = self._steps[block.indices]
        columns = (dense[:, None] == np.arange(len(local))) * sds[self._order]
        return Whitening(self._point(self.typical), np.zeros(len(local)), dense, columns)

    def with_all_axes(self, refined: Whitening) -> Whitening:
        """Add the axes that a ``refined`` form of `rough` lacks.

        The data hold sigma times tau more tightly than either, so sigma's axis moves tau back.
        """
        at = self._scales
        axes = np.zeros((len(at), self.density.size))
        axes[:, at] = _SPREAD * np.array([[1, 0], [-1, 1]])[: len(at), : len(at)]
        dense = np.append(refined.dense, at)
        diagonal = 1.0 * ~np.isin(np.arange(self.density.size), dense)
        return Whitening(refined.centre, diagonal, dense, np.vstack([refined.columns, axes]))

    def rival_starts(self, centre: np.ndarray) -> list[np.ndarray]:
        """Starts in modes that chains would not reach from the typical values.

        One has another set of large slopes. One has the coefficients at their priors' ``centre``,
        if a prior conflicts with the data, and the noise takes up what they explained.
        """
        spec = self.spec
        points = [self._point(theta) for theta in self._rivals]
        with np.errstate(all="ignore"):
            heights = spec.log_prior(np.array([centre, self.typical]))[:, : len(self.x)]
        if (np.delete(heights[0] - heights[1], self.slopes.indices) <= _CONFLICT).all():
            return points
        theta = centre.copy()
        theta[spec.layout.indices("family")] = spec.scales.spread
        theta[list(spec.resolved.guesses)] = list(spec.resolved.guesses.values())
        return [*points, self._point(theta)]

    @property
    def settings(self) -> dict[str, Any]:
        """The sampler's options.

        Nearly all coordinates are standard normal, which the integrator then follows exactly. But
        the set of large slopes changes by a few in a transition, and sigma and tau follow it. So
        the fewer the rows and the more the slopes, the more transitions a draw gets.
        """
        thin = int(np.clip(np.ceil(max(self.slopes.size / 4, 400) / len(self.y)), *_THINNING))
        return {"tune": 400, "target_accept": 0.8, "exact_normal_trajectory": True, "thin": thin}

    def split(self, theta: np.ndarray, seed: int) -> np.ndarray:
        """Turn posterior draws of the model's ``theta`` into draws of the density's coordinates.

        Given a slope and its scales, its first part is normal, whatever the data are.
        """
        at, sds = self.slopes.indices, self.slopes.sds(theta)
        limits = _SMALL / norms(self.columns.T) * self.spec.sigma(theta)[:, None]
        within = np.minimum(limits / sds, 1) ** 2
        share = np.sqrt(within * (2 - within))
        noise = Generator(SFC64([seed, 7])).standard_normal(sds.shape)
        standard = share * theta[:, at] / sds + (1 - within) * noise
        first = theta.copy()
        first[:, at] = sds * share * standard
        first[:, 0] += (theta - first)[:, at] @ self.means
        u = self.density.unconstrain(first)
        u[:, np.argsort(self._order)[at]] = standard
        return u

    @stage("Drawing the slopes")
    def complete(self, draws: np.ndarray, seed: int) -> np.ndarray:
        """Add exact draws of the second parts to (chain, draw, index) draws of the density's theta.

        The data correct a draw from the prior (Bhattacharya, Chakraborty and Mallick, 2016).
        """
        size = len(self.spec.layout.labels)
        flat = draws.reshape(-1, draws.shape[-1])
        theta = flat[:, :size].copy()
        rng = Generator(SFC64([seed, 6]))
        sigmas = self.spec.sigma(theta)
        residuals = (self.y - theta[:, : len(self.x)] @ self.x) / sigmas[:, None]
        residuals -= rng.standard_normal(residuals.shape)
        for own, sds, sigma, residual in zip(theta, flat[:, size:], sigmas, residuals, strict=True):
            at = np.flatnonzero(sds)
            z = self.columns[at] * (sds[at] / sigma)[:, None]
            prior = rng.standard_normal(len(at))
            if len(at) < len(residual):
                white = np.linalg.solve(z @ z.T + np.eye(len(at)), z @ residual + prior)
            else:
                covariance = z.T @ z + np.eye(len(residual))
                white = prior + z @ np.linalg.solve(covariance, residual - prior @ z)
            own[self.slopes.indices[at]] += sds[at] * white
            own[0] -= self.means[at] @ (sds[at] * white)
        return theta.reshape(*draws.shape[:2], size)
