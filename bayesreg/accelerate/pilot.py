"""Gaussian approximations of the likelihood, called pilots, which set a hierarchy's coordinates.

With a pilot of precision P and gradient h at zero, an effect b ~ N(0, s^2) is sampled as (b - m) /
v, where v^2 = 1 / (P + s^-2) and m = v^2 h. That is the non-centred form where the data are weak,
and the centred one where they are strong (Papaspiliopoulos et al., 2007).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesreg.accelerate import (
    group_coordinates,
    monotone_coordinates,
    slope_likelihoods,
    smooth_coordinates,
)
from bayesreg.data.moments import filled_rows, norms
from bayesreg.model import information
from bayesreg.model.priors.block import PriorBlock, in_order
from bayesreg.model.priors.cutpoints import CutpointPrior
from bayesreg.model.priors.group_effects import GroupEffectsPrior
from bayesreg.model.priors.relative import NoiseScaledPrior
from bayesreg.model.priors.splines import SplinePrior
from bayesreg.model.spec import Spec


def _anchored(spec: Spec, block: NoiseScaledPrior) -> NoiseScaledPrior:
    """Measure noise-scaled slopes from the values that reproduce the mean of the response.

    This changes only the sampler's coordinates, and only in a model without an intercept. There the
    slopes also hold the mean, which does not grow with the noise.
    """
    if spec.recipe.design.intercept or block.indices[0] >= spec.layout.width:
        return block
    x = spec.moments.r[:-1, :-1]
    sizes = norms(x)
    level = np.linalg.lstsq(x / sizes, spec.scales.centre * spec.moments.ones)[0] / sizes
    return replace(block, anchor=level[block.indices])


def _ungrouped(spec: Spec) -> list[PriorBlock]:
    """The priors of all but the group effects, reparametrised for sampling and in order.

    Each block comes after those whose parameters it depends on.
    """
    blocks = [block for block in spec.blocks if not isinstance(block, GroupEffectsPrior)]
    if (moments := spec.source.moments) is not None:
        blocks = [
            b.anchored(moments.mean[-1]) if isinstance(b, CutpointPrior) else b for b in blocks
        ]
        blocks = [_anchored(spec, b) if isinstance(b, NoiseScaledPrior) else b for b in blocks]
    return smooth_coordinates.merged(spec, in_order(monotone_coordinates.rebased(spec, blocks)))


def arranged(spec: Spec) -> list[PriorBlock]:
    """All of a model's prior blocks, reparametrised for sampling and in dependency order.

    The group terms come last, each after those that it is nested in.
    """
    others = _ungrouped(spec)
    return [*others, *group_coordinates.arranged(spec)] if spec.recipe.groups else others


def _for_coefficients(
    spec: Spec, theta: np.ndarray, sds: np.ndarray, parameter: str
) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian approximation to each coefficient's likelihood, the others integrated out.

    Returns the precisions, and the gradients at zero. ``sds`` are the learned prior sds, infinite
    where there is none. A later category borrows the first one's Gaussian priors, which is near
    enough.
    """
    root = spec.root(partial=True)
    assert root is not None
    coef = theta[spec.layout.coefficients(parameter)]
    r = None
    if spec.sufficient:
        r = filled_rows(spec.moments.r) / spec.sigma(theta)
    else:
        (slope, curvature) = information.row_derivatives(spec, theta)[parameter]
        x = spec.training.x
        x = x - curvature @ x / curvature.sum() if spec.family.cuts else x
        if len(x) < len(coef) and (curvature > 0).all():
            r = np.column_stack([x, x @ coef + slope / curvature]) * np.sqrt(curvature)[:, None]
    if r is not None and len(r) < len(coef):
        prior = np.column_stack([root.matrix, root.target])
        return slope_likelihoods.by_rows(np.vstack([r, prior]), sds)[:2]
    if r is not None:
        precision = r[:, :-1].T @ r[:, :-1]
        pull = r[:, -1] @ r[:, :-1]
    else:
        precision = (x.T * curvature) @ x
        pull = slope @ x + precision @ coef
    total = precision + root.matrix.T @ root.matrix + np.diag(sds**-2.0)
    size = np.sqrt(np.diag(total) + 1e-300)
    covariance = np.linalg.pinv(total / np.outer(size, size), hermitian=True) / np.outer(size, size)
    mean = covariance @ (pull + root.target @ root.matrix)
    variance = np.diag(covariance)
    return np.maximum(1 / variance - sds**-2.0, 0), mean / variance


def guided(spec: Spec, theta: np.ndarray) -> list[PriorBlock]:
    """The model's prior blocks, each with a Gaussian approximation to its likelihood.

    It is taken at ``theta``, and decides how far each hierarchical parameter is centred for the
    sampler.
    """
    blocks = _ungrouped(spec)
    if isinstance(last := blocks[-1], smooth_coordinates.Curves):
        wanted = np.append(last.indices, last.beside)
        blocks[-1] = last = last.guided(theta, *information.of(spec, theta, wanted))
        blocks = [last.with_short_tails(block) for block in blocks]
    if spec.recipe.groups:
        groups = group_coordinates.guided(spec, theta)
        blocks = [*group_coordinates.with_short_tails(blocks, groups), *groups]
    width = len(spec.layout.indices("coef"))
    shrunk = [
        k for k, b in enumerate(blocks) if b.indices[0] < width and b.learned_sds(theta) is not None
    ]
    if shrunk:
        sds = np.full(width, np.inf)
        for k in shrunk:
            sds[blocks[k].indices] = blocks[k].learned_sds(theta)
        precision, pull = np.hstack(
            [
                _for_coefficients(spec, theta, sds[spec.layout.coefficients(name)], name)
                for name, variable in spec.layout.formulas.items()
                if variable.role == "coef"
            ]
        )
        for k in shrunk:
            own = blocks[k].indices
            blocks[k] = replace(blocks[k], pilot={"precision": precision[own], "pull": pull[own]})
    return blocks


def obstacle(spec: Spec) -> str | None:
    """Why the priors cannot be reparametrised for fast sampling; None if they can."""
    for block in spec.blocks:
        if not block.tunable and not isinstance(block, SplinePrior):
            return f"the prior of {block.name!r} has only its PyMC and NumPy forms"
    return None
