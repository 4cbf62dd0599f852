"""Gaussian stand-ins for the likelihood, which tune the coordinates of hierarchical blocks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesreg.data.rows import Membership
from bayesreg.inference.prediction import Predictor
from bayesreg.priors.block import Block
from bayesreg.priors.effects import Effects
from bayesreg.spec import Spec


def _working(spec: Spec, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's gradient and curvature in its linear predictor."""
    rows = spec.training
    eta = Predictor(spec, theta[None]).link(rows)[:, 0]
    first, second = spec.family.derivatives(rows.y, eta, spec.layout.aux(theta), rows.given)
    return rows.counts * first[0], rows.counts * np.maximum(-second[0][0], 0)


def _for_effects(
    block: Effects, theta: np.ndarray, member: Membership, slope: np.ndarray, bend: np.ndarray
) -> dict[str, np.ndarray]:
    count, width = len(block.dim[1]), len(block.effects)

    def by_level(values: np.ndarray) -> np.ndarray:
        return np.bincount(member.level, values, count)

    z, effects = member.z.T, theta[block.slots[-width * count :]].reshape(width, count).T
    precision = np.array([[by_level(bend * a * b) for a in z] for b in z]).T
    pull = np.array([by_level(slope * a) for a in z]).T + (precision @ effects[..., None])[..., 0]
    found = {f"pull{i}": pull[:, i] for i in range(width)}
    found |= {f"precision{i},{j}": precision[:, i, j] for i in range(width) for j in range(i + 1)}
    return found


def _for_coefficients(
    spec: Spec, theta: np.ndarray, spreads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The likelihood of each coefficient with the others integrated out: precision and pull."""
    width, root = spec.layout.width, spec.root(partial=True)
    assert root is not None
    coef = theta[:width]
    if spec.sufficient:
        r = spec.summary.r / spec.layout.aux(theta).get("sigma", 1.0)
        information, pull = r[:, :-1].T @ r[:, :-1], r[:, -1] @ r[:, :-1]
    else:
        (slope, bend), x = _working(spec, theta), spec.training.x
        information = (x.T * bend) @ x
        pull = slope @ x + information @ coef
    total = information + root.matrix.T @ root.matrix + np.diag(spreads**-2.0)
    size = np.sqrt(np.diag(total) + 1e-300)
    covariance = np.linalg.pinv(total / np.outer(size, size), hermitian=True) / np.outer(size, size)
    mean, variance = covariance @ (pull + root.target @ root.matrix), np.diag(covariance)
    return np.maximum(1 / variance - spreads**-2.0, 0), mean / variance


def guided(spec: Spec, theta: np.ndarray) -> list[Block]:
    """The blocks, with pilots from the likelihood near ``theta``."""
    blocks, width = list(spec.blocks), spec.layout.width
    groups = [k for k, block in enumerate(blocks) if isinstance(block, Effects)]
    if groups:
        working = _working(spec, theta)
        for k, member in zip(groups, spec.training.groups, strict=True):
            block = blocks[k]
            assert isinstance(block, Effects)
            blocks[k] = replace(block, pilot=_for_effects(block, theta, member, *working))
    shrunk = [k for k, b in enumerate(blocks) if b.slots[0] < width and b.spread(theta) is not None]
    if shrunk:
        spreads = np.full(width, np.inf)
        for k in shrunk:
            spreads[blocks[k].slots] = blocks[k].spread(theta)
        precision, pull = _for_coefficients(spec, theta, spreads)
        for k in shrunk:
            own = blocks[k].slots
            blocks[k] = replace(blocks[k], pilot={"precision": precision[own], "pull": pull[own]})
    return blocks
