"""Integrate a linear model's finest group term out for NUTS, and draw its effects afterwards.

Both steps are exact (Lai, Domke and Sheldon, 2024).
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import SFC64, Generator

from bayesreg.accelerate import tuned
from bayesreg.accelerate.density import TunedDensity
from bayesreg.accelerate.kernels import marginal
from bayesreg.base import threads
from bayesreg.base.progress import stage
from bayesreg.data.rows import BLOCK_CELLS
from bayesreg.model import grouped_statistics, predictors
from bayesreg.model.priors.group_effects import GroupEffectsPrior, pairs
from bayesreg.model.spec import Spec
from bayesreg.numerics.whitening import Whitening

# With fewer levels, NUTS is as quick on the effects themselves.
FEWEST_LEVELS = 50
# The noise's sum of squares is a difference, which past this would keep too few digits.
_MOST_SQUARES = 1e9


def obstacle(spec: Spec) -> str | None:
    """Why no group term can be integrated out with any gain."""
    if not (spec.linear_gaussian and spec.group_priors):
        return "it is not a linear model with group terms"
    if all(len(block.dim[1]) < FEWEST_LEVELS for block in spec.group_priors):
        return f"no group term has {FEWEST_LEVELS} levels"
    return None


def keeps_its_digits(spec: Spec, theta: np.ndarray) -> bool:
    """Whether the group effects can be integrated out without losing floating-point accuracy.

    They cannot if their variance at ``theta`` dwarfs that of the noise.
    """
    rows = spec.training
    weights = rows.counts / (rows.known.get("sigma", 1.0) * spec.sigma(theta)) ** 2
    terms = zip(spec.group_priors, rows.groups, strict=True)
    squares = sum(weights @ term.values**2 @ theta[block.sds] ** 2 for block, term in terms)
    return bool(squares < _MOST_SQUARES)


class Integrated:
    """The ``density`` of a linear model with its finest group term's effects integrated out.

    ``rough`` is a first whitening of it. One level with no rows stands in for the effects, which
    keeps the correlations.
    """

    def __init__(self, spec: Spec, joint: Any, whitening: Whitening) -> None:
        """Integrate the group term with the most levels out of the ``joint`` density."""
        *blocks, last = joint.blocks
        terms = {
            b.first: (b, c) for b, c in zip(spec.group_priors, spec.training.groups, strict=True)
        }
        assert isinstance(last, GroupEffectsPrior)
        (block, own) = terms.pop(last.first)
        size = len(last.effects)
        self.spec = spec
        self.block = block
        self.dense, x = predictors.dense(spec.layout, spec.training)
        self.levels = grouped_statistics.summarise(
            spec.training, x, own, [term for _, term in terms.values()]
        )
        self.others = np.concatenate(
            [block.indices[:0], *(b.effect_indices for b, _ in terms.values())]
        )
        self.kept = np.setdiff1d(np.arange(len(spec.layout.labels)), block.effect_indices[size:])
        indices = block.indices[np.isin(block.indices, self.kept)]
        blocks.append(replace(block, indices=indices, dim=(block.dim[0], ("",))))
        place = self.kept.searchsorted
        blocks = [replace(b, indices=place(b.indices), needs=place(b.needs)) for b in blocks]
        reduced = blocks[-1]
        cors = np.full((size, size), -1)
        assert isinstance(reduced, GroupEffectsPrior)
        for index, (j, i) in zip(reduced.correlations, pairs(size), strict=False):
            cors[i, j] = cors[j, i] = index
        kernel = marginal.kernel(
            self.levels,
            spec.moments,
            sigma=spec.layout.scalars.get("sigma", -1),
            indices=place(self.dense),
            others=place(self.others),
            sds=reduced.sds,
            cors=cors,
        )
        self.density = TunedDensity(tuple(blocks), tuned.program(blocks), kernel)
        self.rough = _first(whitening, self.density.size, size)

    @stage("Drawing the group effects")
    def complete(self, draws: np.ndarray, seed: int) -> np.ndarray:
        """Add exact draws of the integrated effects to (chain, draw, index) draws of the rest."""
        spec = self.spec
        (r, _, roots, dense, crossings) = self.levels
        flat = draws.reshape(-1, draws.shape[-1])
        (count, size, _) = roots.shape
        theta = np.empty((len(flat), len(spec.layout.labels)))
        step = BLOCK_CELLS // count + 1
        first = self.block.first
        precision = np.ascontiguousarray((roots.mT @ roots).T)

        def fill(start: int) -> None:
            """Draw the group effects given the other parameters, for one batch of draws."""
            own = theta[start : start + step]
            rng = Generator(SFC64([seed, 5, start]))
            own[:, self.kept] = flat[start : start + step]
            a = (r[:, -1] - own[:, self.dense] @ r[:, :-1].T) @ dense.T
            if len(self.others):
                a -= own[:, self.others] @ crossings.T
            pull = np.einsum("sjg,gjk->ksg", a.reshape(len(own), size, count), roots)
            z = rng.standard_normal(pull.shape)
            effects = self.block.given(own, spec.sigma(own), precision, pull, z)
            own[:, first : first + size * count] = np.hstack(effects)

        threads.parallel_map(fill, range(0, len(flat), step))
        return theta.reshape(*draws.shape[:2], -1)


def _first(whole: Whitening, size: int, idle: int) -> Whitening:
    """Cut a whitening map down to its first ``size`` coordinates.

    The last ``idle`` of those are placeholders for integrated effects, and are left unscaled.
    """
    centre = np.append(whole.centre[: size - idle], np.zeros(idle))
    dense = whole.dense[whole.dense < size - idle]
    columns = np.zeros((len(dense), size))
    columns[:, :-idle] = whole.columns[whole.dense < size - idle, : size - idle]
    return Whitening(
        centre, np.append(whole.diagonal[: size - idle], np.ones(idle)), dense, columns
    )
