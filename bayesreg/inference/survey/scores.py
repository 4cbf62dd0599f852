"""The gradient and curvature of each row's likelihood, and their sums over a survey's units.

A family has one predictor for each of its parameters. Arrays over predictors and rows have the
shape (predictors, rows), and second derivatives are lists that hold a lower triangle.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from bayesreg.data.moments import r_factor
from bayesreg.data.rows import MU, Rows
from bayesreg.data.survey import SampledUnits
from bayesreg.inference.survey import prior_precision
from bayesreg.model import grouped_statistics, predictors
from bayesreg.model.families import links, sandwich_parts
from bayesreg.model.families.base import Derivatives
from bayesreg.model.likelihood import linked_derivatives
from bayesreg.model.priors.layout import Layout
from bayesreg.model.spec import Spec

type Triangle = list[list[np.ndarray]]

_FEWEST_PASSES, _MOST_DRAWS, _MOST_DIRECTIONS = 16, 64, 256
# The most cells that a temporary array over rows may have.
CELLS = 1 << 23
# Below this many products in a Gram matrix, sparse columns cost more than they save.
_DENSE_WORK = 1 << 24
# The step of a central difference, in a predictor or in z.
STEP = 1e-3


def layout_of(spec: Spec, theta: np.ndarray) -> Layout:
    """The model's layout, with no link for a scalar whose draws are not all positive.

    A parameter of the user's own family may take either sign.
    """
    layout = spec.layout
    signed = {k: "identity" for k, index in layout.scalars.items() if theta[:, index].min() <= 0}
    return replace(layout, ranges=layout.ranges | signed)


def derivatives(
    spec: Spec, layout: Layout, theta: np.ndarray, nudge: tuple[str, float] | None = None
) -> Derivatives:
    """The first and second derivatives of each row's log-likelihood, at one ``theta``.

    They are in every linear predictor, and in every scalar on its unbounded scale. ``nudge`` names
    an auxiliary parameter, and a step to add to its predictor first.
    """
    rows = spec.training
    linked = replace(layout, links=layout.links | {k: layout.ranges[k] for k in layout.scalars})
    with np.errstate(all="ignore"):
        values = predictors.values(layout, rows, theta)
        if nudge is not None:
            name, step = nudge
            predictor = links.forward(linked.links[name], values[name])
            values |= predictors.unlinked(linked, name, predictor + step)
        return linked_derivatives(spec.family, linked, rows.response, values)


def dense(matrix: Any) -> np.ndarray:
    """An array, from an array or a sparse matrix."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def matrix_function(matrix: np.ndarray, function: Any) -> np.ndarray:
    """Apply ``function`` to a symmetric matrix's eigenvalues, with negative ones set to zero."""
    values, axes = np.linalg.eigh(matrix)
    return axes * function(np.maximum(values, 0)) @ axes.T


def positive_part(matrix: np.ndarray) -> np.ndarray:
    """The nearest positive semi-definite matrix."""
    return matrix_function(matrix, lambda values: values)


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """The symmetric inverse square root, which is zero wherever the matrix is."""

    def invert(values: np.ndarray) -> np.ndarray:
        """One over the root of each eigenvalue, or zero for a negligible one."""
        kept = values > 1e-10 * values.max(initial=0)
        return kept / np.sqrt(np.where(kept, values, 1))

    return matrix_function(matrix, invert)


def group_sums(weights: np.ndarray, codes: np.ndarray) -> sparse.csc_array:
    """The sparse (groups, rows) matrix that takes weighted sums of the rows with each code."""
    return grouped_statistics.group_design(weights[:, None], codes).T


def bessel_factor(sizes: np.ndarray) -> np.ndarray:
    """The factor n / (n - 1) for strata of n units each, which is 1 for a stratum of one."""
    return sizes / np.maximum(sizes - 1, 1)


def row_blocks(count: int, width: int) -> Iterator[slice]:
    """Slices that split ``count`` rows, so that ``width`` columns of each take little memory."""
    size = max(CELLS // (4 * max(width, 1)), 1)
    return (slice(start, start + size) for start in range(0, count, size))


class Columns:
    """The design matrix of each predictor, in coordinates z that rounding does not harm.

    ``z = r @ u[indices]``, where u is theta on its unbounded scale. Group effects are their own
    coordinates, and ``is_effect`` marks them. ``prior`` is the prior's precision in z. A
    nonlinear formula's columns are its gradients at the ``centre``, which is the draws' mean.
    """

    def __init__(self, spec: Spec, layout: Layout, u: np.ndarray) -> None:
        self.names, self.centre = (MU, *spec.family.parameters), layout.bounded(u.mean(axis=0))[0]
        rows = predictors.tangent(layout, spec.training, self.centre)
        own = [self._of(spec, rows, name) for name in self.names]
        self.indices = np.concatenate([indices for indices, _, _ in own])
        self.is_effect = np.isin(self.indices, layout.indices("effect"))
        root = prior_precision.root(spec, layout, u, self.indices)
        self.prior_diagonal = (root**2).sum(axis=0)  # In u, not z.
        self.r = np.eye(len(self.indices))
        first = derivatives(spec, layout, layout.bounded(u[-1])[0])[0]
        self.each, self.parts, start = list[Any](), list[slice](), 0
        for (indices, x, effects), score in zip(own, first, strict=True):
            if x.size:
                at, size = slice(start, start + x.shape[1]), np.sqrt(np.mean(score**2)) or 1.0
                self.r[at, at] = r_factor(np.vstack([r_factor(x) * size, root[:, at]]))
                inverse = linalg.solve_triangular(self.r[at, at], np.eye(x.shape[1]))
                x, root[:, at] = x @ inverse, root[:, at] @ inverse
            if rows.groups:
                x = sparse.hstack([sparse.csr_array(x), *effects], format="csr")
                x = x.toarray() if len(rows) * len(self.indices) ** 2 < _DENSE_WORK else x
            self.each.append(x)
            self.parts.append(slice(start, start + len(indices)))
            start += len(indices)
        self.prior = root.T @ root

    @staticmethod
    def _of(spec: Spec, rows: Rows, name: str) -> tuple[np.ndarray, Any, list[Any]]:
        """A family parameter's indices in theta, its dense columns, and its groups' columns."""
        layout = spec.layout
        if name in layout.scalars:
            return np.array([layout.scalars[name]]), np.ones((len(rows), 1)), []
        indices, x = predictors.dense(layout, rows, name)
        pairs = [
            p for p in zip(spec.group_priors, rows.groups, strict=True) if p[0].parameter == name
        ]
        effects = [grouped_statistics.group_design(term.values, term.codes) for _, term in pairs]
        return np.concatenate([indices, *(block.effect_indices for block, _ in pairs)]), x, effects

    @property
    def same_predictor(self) -> np.ndarray:
        """A boolean matrix over z: whether two coordinates belong to the same linear predictor."""
        owner = np.repeat(np.arange(len(self.each)), [x.shape[1] for x in self.each])
        return owner[:, None] == owner

    def centred(self, u: np.ndarray) -> np.ndarray:
        """Draws of u as draws of z, less their mean."""
        own = u[:, self.indices]
        return (own - own.mean(axis=0)) @ self.r.T

    def positions(self, indices: np.ndarray) -> np.ndarray:
        """Where some indices of theta are in z."""
        order = np.argsort(self.indices)
        return order[np.searchsorted(self.indices, indices, sorter=order)]

    def gram(self, triangle: Triangle, weights: Any = 1.0) -> np.ndarray:
        """X' W X in z: the sum over rows of their columns' outer products, times ``weights``.

        ``triangle`` has each row's multiplier for each pair of predictors, such as its information.
        """
        lower = [
            [
                dense((x * (weights * entry)[:, None]).T @ other)
                for other, entry in zip(self.each, row, strict=False)
            ]
            for x, row in zip(self.each, triangle, strict=True)
        ]
        count = range(len(lower))
        return np.block([[lower[k][j] if j <= k else lower[j][k].T for j in count] for k in count])

    def gradient(self, scores: np.ndarray) -> np.ndarray:
        """The gradient in z, summed over all rows, from the ``scores`` as (predictors, rows)."""
        return np.concatenate([own @ x for own, x in zip(scores, self.each, strict=True)])

    def totals(self, codes: np.ndarray, scores: np.ndarray) -> Any:
        """The gradient in z, summed over the rows with each of the ``codes``: (codes, z)."""
        totals = [group_sums(own, codes) @ x for own, x in zip(scores, self.each, strict=True)]
        return (
            sparse.hstack(totals, format="csr") if sparse.issparse(totals[0]) else np.hstack(totals)
        )

    def moves(self, steps: np.ndarray) -> list[np.ndarray]:
        """The change in each predictor, as (rows, steps), for each column of ``steps`` in z."""
        return [x @ steps[part] for x, part in zip(self.each, self.parts, strict=True)]

    def own_moves(self, at: slice, steps: np.ndarray) -> np.ndarray:
        """How far the predictors of the rows ``at`` move, when each row has a step of its own."""
        pairs = zip(self.each, self.parts, strict=True)
        return np.array([(x[at] * steps[:, part]).sum(axis=1) for x, part in pairs])


def variances_of(x: Any, covariance: np.ndarray) -> np.ndarray:
    """The diagonal of ``x @ covariance @ x.T``, for a dense or sparse x."""
    blocks = (x[at] for at in row_blocks(*x.shape))
    return np.concatenate([(block * (block @ covariance)).sum(axis=1) for block in blocks])


def between_units(columns: Columns, units: SampledUnits, scores: np.ndarray) -> np.ndarray:
    """The gradient's covariance J, from how the sampled units' totals vary within strata."""
    sizes = units.sizes[units.stratum]
    scores = scores * np.sqrt(bessel_factor(sizes))
    if units.cluster is None:
        products = [[own * other for other in scores[: k + 1]] for k, own in enumerate(scores)]
        total = columns.gram(products, 1 / units.repeats)
    else:
        sums = columns.totals(units.cluster, scores)
        total = dense(sums.T @ sums)
    # A stratum with one unit has no mean of its own, so that unit varies around zero.
    sums = columns.totals(units.stratum, scores * (sizes > 1) / np.sqrt(sizes))
    return total - dense(sums.T @ sums)


class Gradients(NamedTuple):
    """Posterior means of each row's unweighted ``scores`` and of its ``information``.

    The information is the negated matrix of second derivatives.
    """

    scores: np.ndarray
    information: Triangle

    @classmethod
    def of(cls, spec: Spec, layout: Layout, columns: Columns, theta: np.ndarray) -> Gradients:
        """Average the rows' derivatives over some of the draws ``theta``.

        Raises LinAlgError if a derivative is not finite.
        """
        rows, count = spec.training, len(columns.each)
        wanted = _passes(len(rows) * count, sandwich_parts.draws_to_average(spec.family))
        thinned = slice(None, None, max(len(theta) // wanted, 1))
        draws, scores = len(theta[thinned]), np.zeros((count, len(rows)))
        information = [[np.zeros(len(rows)) for _ in range(k + 1)] for k in range(count)]
        for one in theta[thinned]:
            first, second = derivatives(spec, layout, one)
            scores += np.array(first) / draws
            for k, j in zip(*np.tril_indices(count), strict=True):
                information[k][j] -= second[k][j] / draws
        # The mean of these draws is not that of all, which would show in every unit's score.
        offset = columns.centred(layout.unbounded(theta))[thinned].mean(axis=0)
        with np.errstate(all="ignore"):
            scores += row_products(information, columns.moves(offset))
        if not np.isfinite(scores).all():
            raise np.linalg.LinAlgError
        return cls(scores, information)


def curvature(spec: Spec, columns: Columns, rows: Gradients, weights: np.ndarray) -> np.ndarray:
    """H: minus the Hessian of the weighted log-likelihood, in z.

    A nonlinear formula adds its own second derivatives times the scores. That term vanishes only if
    the curve has the population's shape, which a design-based spread does not assume.
    """
    total, layout, first = columns.gram(rows.information, weights), spec.layout, columns.parts[0]
    if layout.additive:
        return total
    axes = np.linalg.inv(columns.r[first, first])

    def gradient(step: np.ndarray) -> np.ndarray:
        """The gradient of the same scores, with the columns taken a ``step`` from the centre."""
        theta = columns.centre.copy()
        theta[columns.indices[first]] += step
        x = predictors.dense(layout, predictors.tangent(layout, spec.training, theta))[1]
        return weights * rows.scores[0] @ x

    change = [gradient(-step) - gradient(step) for step in STEP * axes.T] @ axes / (2 * STEP)
    total[first, first] += (change + change.T) / 2
    return total


def _passes(cells: int, most: int) -> int:
    """How many passes over so many ``cells`` are affordable, from 16 up to ``most``."""
    return int(np.clip(CELLS // cells, _FEWEST_PASSES, most))


def absorbed_variance(
    columns: Columns, units: SampledUnits, curvature: Triangle, covariance: np.ndarray
) -> np.ndarray:
    """The part of J that the fit takes out of the residuals: the sum of H_unit C H_unit.

    ``curvature`` is each row's, weighted, and C is the ``covariance``. With many parameters the sum
    is estimated from random directions.
    """
    steps, count = np.linalg.cholesky(covariance), _passes(len(units.stratum), _MOST_DIRECTIONS)
    count = min(count, _MOST_DRAWS) if columns.is_effect.any() else count
    if len(steps) > count:
        steps = steps @ np.random.default_rng(0).choice([-1, 1], (len(steps), count)) / count**0.5
    each = (
        between_units(columns, units, row_products(curvature, columns.moves(s))) for s in steps.T
    )
    return sum(each, np.zeros_like(covariance))


def row_products(triangle: Triangle, moves: Any) -> np.ndarray:
    """Multiply each row's symmetric matrix, given as a lower triangle, by its vector ``moves``."""
    count = range(len(triangle))
    return np.array([sum(triangle[max(k, j)][min(k, j)] * moves[j] for j in count) for k in count])


def corrected_for_leverage(
    columns: Columns,
    units: SampledUnits,
    rows: Gradients,
    weights: np.ndarray,
    covariance: np.ndarray,
) -> np.ndarray:
    """The weighted scores, with half of each unit's own influence on the fit undone.

    That is the CR2 correction of Bell and McCaffrey (2002), to first order in the leverage.
    ``covariance`` is the inverse of H + P.
    """
    scores, codes = weights * rows.scores, units.codes
    stratum, repeats = units.per_unit()
    totals = columns.totals(codes, scores / repeats[codes])
    means = columns.totals(units.stratum, scores) * ((units.sizes > 1) / units.sizes)[:, None]
    mean_steps = means @ covariance
    moves = np.empty_like(scores)
    for at in row_blocks(len(codes), len(covariance)):
        present, position = np.unique(codes[at], return_inverse=True)
        steps = totals[present] @ covariance - mean_steps[stratum[present]]
        moves[:, at] = columns.own_moves(at, steps[position])
    return scores + weights * row_products(rows.information, moves) / 2
