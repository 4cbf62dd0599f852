"""Coordinates in which every smooth's coefficients are near N(0, I), whatever the sds are.

Under a Gaussian pilot of the likelihood, the curves are taken in turn: each given the fixed
coefficients and the curves before it, with those after it integrated out. Each is rotated so that
its pilot is diagonal, which leaves its prior as it is. As in ``block.conditional``, the
directions that the data pin down are then centred, and the others are left non-centred.

The pilot of the first formula's curves sharpens as the noise falls. Otherwise, with few rows, the
density's peak would be a curve through every point.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg.accelerate import vectors
from bayesreg.accelerate.short_tails import ShortTailedSds
from bayesreg.data.rows import MU
from bayesreg.data.sparse_design import FEWEST_LEVELS
from bayesreg.model.priors.block import PriorBlock, Tuned, standard_normal
from bayesreg.model.priors.monotone import MonotonePrior
from bayesreg.model.priors.scalar import UnivariatePrior
from bayesreg.model.priors.splines import SplinePrior
from bayesreg.model.spec import Spec
from bayesreg.model.terms.smooth import Smooth

_FEW_ROWS = 1_000
_CAREFUL = 0.98
_MANY_COEFFICIENTS = 150


def _of_most_levels(spec: Spec) -> range:
    """The indices of the coefficients of the smooth that has the most curves, if it has many."""
    smooths = spec.recipe.terms_of(Smooth)
    at = max(smooths, key=lambda k: len(smooths[k].curves))
    start = spec.layout.places[at].start
    return range(start, start + smooths[at].width * (len(smooths[at].curves) >= FEWEST_LEVELS))


@dataclass(frozen=True, eq=False, kw_only=True)
class Curves(PriorBlock):
    """The coefficients of all smooths as one prior block, in the coordinates of this module.

    ``needs`` holds the index of each coefficient's sd, then `beside`, then `noise`. A coefficient's
    prior sd is ``fixed`` unless that is 0. Each of the ``parts`` is rotated by itself.

    The log dispersion is ``means @ theta[noise]``, with theta in logs if ``logged``. The pilot
    precision of coefficient k is proportional to the dispersion to the power ``powers[k]``.
    """

    fixed: np.ndarray
    means: np.ndarray
    logged: bool
    powers: np.ndarray
    parts: tuple[slice, ...]
    target_accept: float
    replicated: bool
    hierarchical = True

    @classmethod
    def of(cls, spec: Spec) -> Curves:
        """Merge a model's spline priors: the last smooth first, and the straight parts last.

        The curves of a factor with many levels follow all the others. They share no rows, so they
        stay independent as they are integrated out, and the pilot stays sparse.
        """
        blocks = spec.spline_priors[::-1]
        by_level = _of_most_levels(spec)
        parts = []
        for late in (False, True):
            own = [b for b in blocks if (b.indices[0] in by_level) == late]
            parts += [(b, slice(len(b.straight), None), 0.0) for b in own]
            parts += [(b, slice(k, k + 1), sd) for b in own for k, sd in enumerate(b.straight)]
        indices = [block.indices[at] for block, at, _ in parts]
        sizes = [len(own) for own in indices]
        sds = np.repeat([block.needs[0] for block, _, _ in parts], sizes)
        names = dict.fromkeys(block.parameter for block in blocks)
        beside = [*map(spec.layout.coefficients, names)]
        beside += [
            b.indices for b in spec.blocks if isinstance(b, MonotonePrior) and b.parameter in names
        ]
        family = spec.family
        layout = spec.layout
        name = spec.family.dispersion
        power = -2.0 if family.noise else family.sharpening
        if name in layout.links and layout.links[name] == "log":
            noise = layout.coefficients(name)
            means = np.array(spec.scales.part(name).means)
        elif name in layout.scalars and layout.ranges[name] == "log":
            noise = np.array([layout.scalars[name]])
            means = np.ones(1)
        else:  # Any positive number will do.
            noise = sds[:1]
            means = np.zeros(1)
        # On few rows, a curve in the noise is a funnel for the mean that no pilot follows.
        funnel = name in names and MU in names and spec.scales.n < _FEW_ROWS
        return cls(
            name="curves",
            target_accept=_CAREFUL if funnel else SplinePrior.target_accept,
            replicated=len(by_level) > _MANY_COEFFICIENTS,
            means=means,
            logged=name not in layout.links,
            powers=np.repeat([power * (block.parameter == MU) for block, _, _ in parts], sizes),
            indices=np.concatenate(indices),
            labels=(),
            needs=np.concatenate([sds, *beside, noise]),
            fixed=np.repeat([sd for _, _, sd in parts], sizes),
            parts=tuple(map(slice, np.cumsum([0, *sizes]), np.cumsum(sizes))),
        )

    @property
    def beside(self) -> np.ndarray:
        """The indices of the fixed and monotone coefficients in the smooths' formulas."""
        return self.needs[self.size : -len(self.means)]

    @property
    def noise(self) -> np.ndarray:
        """The indices that set the dispersion."""
        return self.needs[-len(self.means) :]

    def _level(self, theta: np.ndarray) -> np.ndarray:
        """The log of the dispersion at the predictors' means, for one theta or many."""
        values = theta[..., self.noise]
        return (np.log(values) if self.logged else values) @ self.means[:, None]

    def local(self) -> np.ndarray:
        """An all-true mask: each coordinate is near N(0, 1), so whitening scales it by itself."""
        return np.ones(self.size, dtype=bool)

    def sds(self, theta: np.ndarray) -> np.ndarray:
        """The prior sd of each spline coefficient, for one ``theta`` or many."""
        return np.where(self.fixed > 0, self.fixed, theta[..., self.needs[: self.size]])

    def guided(self, theta: np.ndarray, information: np.ndarray, gradient: np.ndarray) -> Curves:
        """A copy whose coordinates whiten the splines' approximate posterior near ``theta``.

        ``information`` and ``gradient`` are the log-likelihood's there, over the spline
        coefficients and then those of `beside`.
        """
        size = self.size
        sds = self.sds(theta)
        pull = gradient[:size] + information[:size, :size] @ theta[self.indices]
        table = np.column_stack([information[:size], pull])
        turn = np.zeros((size, size))
        rows = np.zeros_like(table)
        precision = np.zeros(size)
        for part in reversed(self.parts):
            values, turn[part, part] = np.linalg.eigh(table[part, part])
            precision[part] = values.clip(0)
            rows[part] = turn[part, part].T @ table[part]
            rows[part, part.start : size] = 0
            variance = 1 / (precision[part] + sds[part] ** -2.0)
            filled = np.flatnonzero(rows[part].any(axis=0))
            before = filled[filled < part.start]
            table[np.ix_(before, filled)] -= (rows[part, before].T * variance) @ rows[part, filled]
        pilot = {
            "turn": turn,
            "precision": precision,
            "pull": rows[:, -1],
            "coupling": np.hstack([rows[:, part] @ turn[part, part] for part in self.parts]),
            "given": rows[:, size:-1],
            "at": theta[self.beside],
            "level": self._level(theta),
        }
        return replace(self, pilot=pilot)

    def with_short_tails(self, block: PriorBlock) -> PriorBlock:
        """A block of these curves' sds, with each knee where the pilot stops informing it."""
        if not isinstance(block, ShortTailedSds):
            return block
        owners = self.needs[: self.size]
        precision = self.pilot["precision"] * (self.fixed == 0)
        most = np.array([precision[owners == index].max() for index in block.indices])
        return ShortTailedSds.of(block, -np.log(most + block.arguments["beta"] ** -2) / 2)

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: prior sds and a Gaussian likelihood approximation."""
        size = self.size
        beside = len(self.beside)
        sizes = {"precision": size, "pull": size, "coupling": (size, size), "given": (size, beside)}
        blank = {"turn": np.eye(size)} | {k: np.zeros(n) for k, n in sizes.items()}
        blank |= {"at": np.zeros(beside), "level": np.zeros(1)}
        own = {"fixed": self.fixed, "means": self.means, "powers": self.powers * bool(self.pilot)}
        return blank | own | {"logged": np.full(len(self.means), float(self.logged))} | self.pilot

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map whitened ``u`` to the coefficients, with their log prior and the log Jacobian."""
        size = len(u)
        count = len(data["at"])
        noise = needed[size + count :]
        logged = data["logged"]
        logs = np.log(np.where(logged > 0, noise, 1.0)) + (1 - logged) * noise
        sharpness = np.exp(data["powers"] * ((data["means"] * logs).sum() - data["level"][0]))
        sds = np.where(data["fixed"] > 0, data["fixed"], needed[:size])
        variance = sds**2 / (1 + sharpness * data["precision"] * sds**2)
        pull = data["pull"] - data["given"] @ (needed[size : size + count] - data["at"])
        gain = sharpness * variance
        turned = vectors.solve(data["coupling"], gain * pull + np.sqrt(variance) * u, gain)
        log_prior = (standard_normal(turned / sds) - np.log(sds)).sum()
        return Tuned(data["turn"] @ turned, log_prior, np.log(variance).sum() / 2)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map draws of the spline coefficients to whitened coordinates, near N(0, I)."""
        data = self.data()
        turned = theta[:, self.indices] @ data["turn"]
        sharpness = np.exp(data["powers"] * (self._level(theta) - data["level"]))
        variance = 1 / (sharpness * data["precision"] + self.sds(theta) ** -2.0)
        moved = theta[:, self.beside] - data["at"]
        pull = data["pull"] - moved @ data["given"].T
        pull -= turned @ data["coupling"].T
        return (turned - sharpness * variance * pull) / np.sqrt(variance)


def merged(spec: Spec, blocks: Sequence[PriorBlock]) -> list[PriorBlock]:
    """The prior blocks, with all smooths merged into one and all their sds into another."""
    if not spec.spline_priors:
        return list(blocks)
    indices = spec.default_smoothness
    sds = [b for b in blocks if isinstance(b, UnivariatePrior) and b.indices[0] in indices]
    others = [block for block in blocks if not isinstance(block, SplinePrior) and block not in sds]
    if sds:
        arguments = {k: np.concatenate([b.arguments[k] for b in sds]) for k in sds[0].arguments}
        at = np.concatenate([block.indices for block in sds])
        own = replace(sds[0], name="sds", indices=at, labels=(), arguments=arguments)
        others.append(ShortTailedSds.of(own, np.log(arguments["beta"])))
    return [*others, Curves.of(spec)]
