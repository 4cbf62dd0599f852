"""The linear map that gives a pseudo-posterior the covariance that a survey's design implies.

H is the curvature of the weighted likelihood, J the design's covariance of its gradient, and P the
prior's precision. The draws have about the covariance (H + P)^-1, and get that matrix on both sides
of J + P. So what the prior alone decides keeps its spread.

Residuals show nothing of what one cluster alone decides, such as a level seen only there, so the
usual J would give it no spread at all. The gradient's variation over the draws makes up for that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from bayesreg.data.moments import r_factor
from bayesreg.data.rows import MU
from bayesreg.data.survey import Sampled
from bayesreg.inference import prior_precision
from bayesreg.model import levels, predictors
from bayesreg.model.families.base import Derivatives
from bayesreg.model.likelihood import linked_derivatives
from bayesreg.model.priors.layout import Layout
from bayesreg.model.spec import Spec

_MOST_DRAWS, _CELLS = 256, 1 << 23
# Draws whose variance is this many times that from the curvature are not Gaussian.
_EXCESS = 1.3
_DRAWS_PER_PARAMETER = 50


class Adjustment(NamedTuple):
    """What to add to each draw, on the unbounded scale, and the mean design ``effect``.

    A slot's ``leverage`` is about one over the number of clusters that inform it.
    """

    moves: np.ndarray
    effect: float
    leverage: np.ndarray


def _derivatives(spec: Spec, layout: Layout, theta: np.ndarray) -> Derivatives:
    """Of each row, in every predictor, and in every scalar on its unbounded scale."""
    rows = spec.training
    linked = replace(layout, links=layout.links | {k: layout.ranges[k] for k in layout.scalars})
    with np.errstate(all="ignore"):
        values = predictors.values(layout, rows, theta)
        return linked_derivatives(spec.family, linked, rows.response, values)


class _Columns:
    """Each parameter's columns, in coordinates z that rounding does not harm: ``z = r @ u``."""

    def __init__(self, spec: Spec, layout: Layout, u: np.ndarray) -> None:
        rows, names = spec.training, (MU, *spec.family.parameters)
        own = [self._of(spec, name) for name in names]
        self.slots = np.concatenate([slots for slots, _, _ in own])
        self.prior = prior_precision.root(spec, layout, u, self.slots)
        self.r = np.eye(len(self.slots))
        first = _derivatives(spec, layout, layout.bounded(u[-1])[0])[0]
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

    def along(self, steps: np.ndarray, codes: np.ndarray) -> Iterator[np.ndarray]:
        """How far each row's predictors move, with the step in z of the row's own set."""
        edges = np.cumsum([x.shape[1] for x in self.each])
        for x, own in zip(self.each, np.hsplit(steps, edges), strict=False):
            if sparse.issparse(x):
                cells = x.tocoo()
                moves = cells.data * own[codes[cells.row], cells.col]
                yield np.bincount(cells.row, moves, len(codes))
            else:
                yield np.vecdot(x, own[codes])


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
    pulls = columns.totals(units.cluster, scores) @ covariance - (means @ covariance)[stratum]
    moved = list(enumerate(columns.along(pulls, units.cluster)))
    return scores + [sum(bends[max(k, j)][min(k, j)] * m for j, m in moved) / 2 for k, _ in moved]


def _mapped(matrix: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A function of a symmetric matrix, whose eigenvalues below zero are first set to zero."""
    values, axes = np.linalg.eigh(matrix)
    return axes * function(np.maximum(values, 0)) @ axes.T


def _factor(precision: np.ndarray, z: np.ndarray, smooth: bool) -> np.ndarray:
    """The Cholesky factor of H + P. Derivatives miss a kink, and the draws ``z`` then give it."""
    with suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(precision)
        if smooth or np.linalg.svdvals(z @ factor).min() ** 2 > len(z) / _EXCESS:
            return factor
    if len(z) < _DRAWS_PER_PARAMETER * len(precision):
        raise np.linalg.LinAlgError
    return np.linalg.cholesky(np.linalg.inv(z.T @ z / len(z)))


def _whitened(
    spec: Spec, columns: _Columns, derivatives: Iterable[Derivatives], z: np.ndarray, units: Sampled
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The Cholesky factor of H + P; then, where that is the identity, J, P and the leverage."""
    rows, count = spec.training, len(columns.each)
    bends = [[np.zeros(len(rows)) for _ in range(k + 1)] for k in range(count)]
    scores = np.zeros((count, len(rows)))

    def gradients() -> Iterator[np.ndarray]:
        """One draw's at a time, adding up the means on the way."""
        for done, (first, second) in enumerate(derivatives, 1):
            for k, j in zip(*np.tril_indices(count), strict=True):
                bends[k][j] += (-rows.counts * second[k][j] - bends[k][j]) / done
            scores[:] += ((own := rows.counts * np.array(first)) - scores) / done
            yield own

    averaged, prior = _covariance(columns, units, gradients()), columns.prior.T @ columns.prior
    if not np.isfinite((bread := columns.gram(bends)) + averaged).all():
        raise np.linalg.LinAlgError
    factor = _factor(bread + prior, z, spec.family.smooth)
    inverse = linalg.solve_triangular(factor, np.eye(len(factor)), lower=True)
    meat = _covariance(columns, units, [scores])
    leverage = inverse @ (averaged - meat) @ inverse.T
    if units.cluster is not None:
        released = _released(columns, units, scores, bends, inverse.T @ inverse)
        meat = _covariance(columns, units, [released])
    # J is itself an estimate, so a 90% interval is made as wide as Student's would be.
    meat *= (special.stdtrit(units.degrees, 0.95) / special.ndtri(0.95)) ** 2
    # Squared, leverages add little but where J has nothing to go on. A group's residuals always
    # lack that much.
    unseen = leverage if rows.groups else _mapped(leverage, lambda own: own * np.minimum(own, 1))
    return factor, inverse @ meat @ inverse.T + unseen, inverse @ prior @ inverse.T, leverage


def _stretch(e: np.ndarray, meat: np.ndarray) -> np.ndarray:
    """The symmetric root of ``meat``, less the identity, for the whitened draws ``e``.

    That root mixes the parameters least, and is the same however they are coded. Where the data
    only bound a parameter, as for a level with no events, its draws are wider than the curvature
    says. That spread is the prior's, so it grows little, and is all but never taken away.
    """
    most = _EXCESS * (1 + np.sqrt(2 * len(meat) / len(e))) ** 2  # Beyond Monte Carlo error.
    part = _mapped(e.T @ e / len(e), lambda variance: np.sqrt(most / np.maximum(variance, most)))
    change, less = (
        _mapped(meat, lambda effect: np.sqrt(effect) - 1),
        np.linalg.matrix_power(part, 4),
    )
    wider = _mapped(change, lambda size: size)
    return part @ wider @ part + less @ (change - wider) @ less


def of(spec: Spec, layout: Layout, theta: np.ndarray, units: Sampled) -> Adjustment:
    """Learned scales stay put. Raises LinAlgError where the posterior has no usable curvature."""
    rows, u = spec.training, layout.unbounded(theta)
    columns = _Columns(spec, layout, u)
    z = (u[:, columns.slots] - u[:, columns.slots].mean(axis=0)) @ columns.r.T
    wanted = _CELLS // (len(rows) * len(columns.each))
    wanted = int(np.clip(wanted, 64 if rows.groups else 16, _MOST_DRAWS))
    derivatives = (_derivatives(spec, layout, one) for one in theta[:: max(len(z) // wanted, 1)])
    factor, meat, prior, leverage = _whitened(spec, columns, derivatives, z, units)
    back, e = linalg.solve_triangular(factor.T @ columns.r, np.eye(len(meat))), z @ factor
    moves, shares = np.zeros_like(u), np.zeros(u.shape[1])
    moves[:, columns.slots] = e @ (back @ _stretch(e, meat + prior)).T
    shares[columns.slots] = np.vecdot(back @ leverage, back) / np.vecdot(back, back)
    return Adjustment(moves, np.trace(meat) / max(len(meat) - np.trace(prior), 1e-9), shares)
