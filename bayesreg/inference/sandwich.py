"""The linear map that gives a pseudo-posterior the covariance that a survey's design implies.

H is the curvature of the weighted likelihood, J the design's covariance of its gradient, and P the
prior's precision. The draws have about the covariance (H + P)^-1, and get that matrix on both sides
of J + P. So what the prior alone decides keeps its spread.

Residuals show nothing of what one cluster alone decides, such as a level seen only there, so the
usual J would give it no spread at all. The gradient's variation over the draws makes up for that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, sparse, special

from bayesreg.data.moments import r_factor
from bayesreg.data.rows import MU
from bayesreg.data.survey import Sampled
from bayesreg.model import levels, predictors
from bayesreg.model.families.base import Derivatives
from bayesreg.model.likelihood import linked_derivatives
from bayesreg.model.priors.block import Block
from bayesreg.model.priors.effects import Effects
from bayesreg.model.priors.joint import Conjugate
from bayesreg.model.priors.wiggles import Wiggles
from bayesreg.model.spec import Spec

_MOST_DRAWS, _CELLS = 256, 1 << 23


def _derivatives(spec: Spec, theta: np.ndarray) -> Derivatives:
    """Of each row, in every predictor, and in every scalar on its unbounded scale."""
    rows, layout = spec.training, spec.layout
    linked = replace(layout, links=layout.links | {k: layout.ranges[k] for k in layout.scalars})
    with np.errstate(all="ignore"):
        values = predictors.values(layout, rows, theta)
        return linked_derivatives(spec.family, linked, rows.response, values)


def _by_secants(spec: Spec, block: Block, u: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """The root curvature of a prior over an sd to each side, which smooths any kink."""
    steps, at = u.std(axis=0)[slots], np.searchsorted(block.slots, slots)
    points = np.tile(np.median(u, axis=0), (3, len(slots), 1))
    points[:, np.arange(len(slots)), slots] += np.outer([-1, 0, 1], steps)
    theta, slope, _ = spec.layout.bounded(points.reshape(-1, u.shape[1]))
    logs = block.log_prior(theta)[:, at] + np.log(slope[:, slots])
    low, middle, high = np.diagonal(logs.reshape(3, len(slots), -1), axis1=1, axis2=2)
    with np.errstate(all="ignore"):
        bends = np.nan_to_num((2 * middle - low - high) / steps**2, posinf=0)
    return np.sqrt(np.maximum(bends, 0))


def _prior_root(spec: Spec, u: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Rows whose products add up to P, with the learned scales at their medians."""
    theta = spec.layout.bounded(np.median(u, axis=0))[0]
    size, scalars = len(theta), list(spec.layout.scalars.values())
    parts, diagonal = [], np.zeros(size)
    for block in (block for block in spec.blocks if np.isin(block.slots, slots).any()):
        own = block.slots[:0]
        if isinstance(block, Effects):
            factor = block.covariance_factor(spec.layout.bounded(u)[0]).mean(axis=0)
            parts.append(np.zeros((len(block.levelled), size)))
            parts[-1][:, block.levelled] = np.kron(np.linalg.inv(factor), np.eye(len(block.dim[1])))
        elif isinstance(block, Wiggles):
            diagonal[block.slots] = 1 / block.sds(theta)
        elif (spread := block.spread(theta)) is not None:
            diagonal[block.slots] = 1 / spread
        elif root := block.root(size):
            own = block.slots[-1:] if isinstance(block, Conjugate) else own
            parts.append(root.matrix / (theta[own] if len(own) else 1.0))
            parts[-1][:, scalars] *= spec.layout.bounded(np.median(u, axis=0))[1][scalars]
        else:
            own = np.intersect1d(block.slots, slots)
        if len(own):
            diagonal[own] = _by_secants(spec, block, u, own)
    return np.vstack([*(part[:, slots] for part in parts), np.diag(diagonal[slots])])


class _Columns:
    """Each parameter's columns, in coordinates z that rounding does not harm: ``z = r @ u``."""

    def __init__(self, spec: Spec, u: np.ndarray) -> None:
        rows, layout, names = spec.training, spec.layout, (MU, *spec.family.parameters)
        own = [self._of(spec, name) for name in names]
        self.slots = np.concatenate([slots for slots, _, _ in own])
        self.prior, self.r = _prior_root(spec, u, self.slots), np.eye(len(self.slots))
        first = _derivatives(spec, layout.bounded(u[-1])[0])[0]
        self.each, start = list[Any](), 0
        for (slots, x, effects), score in zip(own, first, strict=True):
            if x.size:
                at, size = slice(start, start + x.shape[1]), np.sqrt(np.mean(score**2)) or 1.0
                self.r[at, at] = r_factor(np.vstack([r_factor(x) * size, self.prior[:, at]]))
                inverse = linalg.solve_triangular(self.r[at, at], np.eye(x.shape[1]))
                x, self.prior[:, at] = x @ inverse, self.prior[:, at] @ inverse
            self.each.append(sparse.hstack([sparse.csr_array(x), *effects]) if rows.groups else x)
            start += len(slots)

    @staticmethod
    def _of(spec: Spec, name: str) -> tuple[np.ndarray, Any, list[Any]]:
        """A parameter's slots, with its plain columns and those of its group terms."""
        rows, layout = spec.training, spec.layout
        if name in layout.scalars:
            return np.array([layout.scalars[name]]), np.ones((len(rows), 1)), []
        slots, x = predictors.dense(layout, rows, name)
        pairs = [p for p in zip(spec.effects, rows.groups, strict=True) if p[0].parameter == name]
        effects = [levels.spread_out(term.values, term.codes) for _, term in pairs]
        return np.concatenate([slots, *(block.levelled for block, _ in pairs)]), x, effects

    def gram(self, weights: list[list[np.ndarray]]) -> np.ndarray:
        """The sum over rows of outer products, under a lower triangle of ``weights``."""
        lower = [
            [_dense((x * w[:, None]).T @ other) for other, w in zip(self.each, row, strict=False)]
            for x, row in zip(self.each, weights, strict=True)
        ]
        count = range(len(lower))
        return np.block([[lower[k][j] if j <= k else lower[j][k].T for j in count] for k in count])

    def totals(self, codes: np.ndarray, weights: np.ndarray) -> Any:
        """Sets of rows by z: the gradient that each set adds up to."""
        sets = (levels.spread_out(w[:, None], codes).T for w in weights)
        totals = [adder @ x for adder, x in zip(sets, self.each, strict=True)]
        return sparse.hstack(totals) if sparse.issparse(totals[0]) else np.hstack(totals)


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _covariance(columns: _Columns, units: Sampled, every: Iterable[np.ndarray]) -> np.ndarray:
    """The mean of J over some sets of the rows' weighted gradients."""
    sizes, total, count = units.sizes[units.stratum], np.zeros_like(columns.r), 0
    squares: list[list[Any]] = [[0.0] * (k + 1) for k in range(len(columns.each))]
    for scores in (each * np.sqrt(sizes / np.maximum(sizes - 1, 1)) for each in every):
        if units.cluster is None:
            for k, j in zip(*np.tril_indices(len(scores)), strict=True):
                squares[k][j] += scores[k] * scores[j] / units.repeats
        else:
            sums = columns.totals(units.cluster, scores)
            total += _dense(sums.T @ sums)
        # A stratum with one unit has no mean of its own, so that unit varies around zero.
        sums = columns.totals(units.stratum, scores * (sizes > 1) / np.sqrt(sizes))
        total, count = total - _dense(sums.T @ sums), count + 1
    return (total + (columns.gram(squares) if units.cluster is None else 0)) / count


def _released(
    columns: _Columns, units: Sampled, scores: np.ndarray, bends: Any, covariance: np.ndarray
) -> np.ndarray:
    """The gradients with half of each cluster's own pull on the fit undone: CR2, to first order."""
    assert units.cluster is not None
    stratum = units.stratum[np.unique(units.cluster, return_index=True)[1]]
    means = columns.totals(units.stratum, scores) * ((units.sizes > 1) / units.sizes)[:, None]
    pulls = (columns.totals(units.cluster, scores) - means[stratum]) @ covariance
    edges = np.cumsum([x.shape[1] for x in columns.each])
    pairs = zip(columns.each, np.hsplit(pulls, edges), strict=False)
    moved = list(enumerate(np.vecdot(x, own[units.cluster]) for x, own in pairs))
    return scores + [sum(bends[max(k, j)][min(k, j)] * m for j, m in moved) / 2 for k, _ in moved]


def _mapped(matrix: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A function of a symmetric matrix that has no eigenvalue below zero, but for rounding."""
    values, axes = np.linalg.eigh(matrix)
    return axes * function(np.maximum(values, 0)) @ axes.T


def _whitened(
    spec: Spec, columns: _Columns, draws: np.ndarray, units: Sampled
) -> tuple[np.ndarray, np.ndarray]:
    """The Cholesky factor of H + P, and J + P in the coordinates where that is the identity."""
    rows, count = spec.training, len(columns.each)
    bends = [[np.zeros(len(rows)) for _ in range(k + 1)] for k in range(count)]
    scores = np.zeros((count, len(rows)))

    def gradients() -> Iterator[np.ndarray]:
        """One draw's at a time, adding up the means on the way."""
        for theta in draws:
            first, second = _derivatives(spec, theta)
            for k, j in zip(*np.tril_indices(count), strict=True):
                bends[k][j] -= rows.counts * second[k][j] / len(draws)
            scores[:] += (own := rows.counts * np.array(first)) / len(draws)
            yield own

    averaged, prior = _covariance(columns, units, gradients()), columns.prior.T @ columns.prior
    if not np.isfinite((bread := columns.gram(bends)) + averaged).all():
        raise np.linalg.LinAlgError
    factor = np.linalg.cholesky(bread + prior)
    inverse = linalg.solve_triangular(factor, np.eye(len(factor)), lower=True)
    meat = _covariance(columns, units, [scores])
    unseen = inverse @ (averaged - meat) @ inverse.T
    if not rows.groups:
        # Its eigenvalues are leverages. Squared, they add little but where J has nothing to go on.
        unseen = _mapped(unseen, lambda leverage: leverage * np.minimum(leverage, 1))
        if units.cluster is not None:
            released = _released(columns, units, scores, bends, inverse.T @ inverse)
            meat = _covariance(columns, units, [released])
    # J is itself an estimate, so a 90% interval is made as wide as Student's would be.
    meat *= (special.stdtrit(units.degrees, 0.95) / special.ndtri(0.95)) ** 2
    return factor, inverse @ (meat + prior) @ inverse.T + unseen


def moves(spec: Spec, theta: np.ndarray, units: Sampled) -> np.ndarray:
    """What to add to each draw, on the `Layout.unbounded` scale. Learned scales stay as they are.

    Raises LinAlgError where the posterior is too far from a Gaussian to have a curvature.
    """
    rows, u = spec.training, spec.layout.unbounded(theta)
    columns = _Columns(spec, u)
    wanted = _CELLS // (len(rows) * len(columns.each))
    wanted = int(np.clip(wanted, 64 if rows.groups else 16, _MOST_DRAWS))
    factor, meat = _whitened(spec, columns, theta[:: max(len(theta) // wanted, 1)], units)
    # The symmetric root mixes the parameters least, and is the same however they are coded.
    stretch, root = _mapped(meat, lambda effect: np.sqrt(effect) - 1), factor.T @ columns.r
    own = u[:, columns.slots] - u[:, columns.slots].mean(axis=0)
    result = np.zeros_like(u)
    result[:, columns.slots] = linalg.solve_triangular(root, stretch @ (root @ own.T)).T
    return result
