"""The gradient and curvature of each row's likelihood, and their sums over a survey's units.

A family has one predictor for each of its parameters. Arrays over predictors and rows have the
shape (predictors, rows), and second derivatives the shape (predictors, predictors, rows).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from bayesreg.data.moments import r_factor
from bayesreg.data.rows import MU, Rows
from bayesreg.data.survey import SampledUnits
from bayesreg.inference.survey import prior_precision
from bayesreg.inference.survey.noise import Noise, ratio_or
from bayesreg.model import grouped_statistics, predictors
from bayesreg.model.families import links, sandwich_parts
from bayesreg.model.families.base import Derivatives
from bayesreg.model.likelihood import linked_derivatives
from bayesreg.model.spec import Spec

_FEWEST_PASSES = 16
_MOST_DRAWS = 64
_MOST_DIRECTIONS = 256
# The most cells that a temporary array over rows may have.
CELLS = 1 << 23
# Below this many products in a Gram matrix, sparse columns cost more than they save.
_DENSE_WORK = 1 << 24
# The step of a central difference, in a predictor or in z.
STEP = 1e-3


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
    return matrix_function(matrix, lambda v: ratio_or(v > 1e-10 * v.max(initial=0), np.sqrt(v)))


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


def variances_of(x: Any, covariance: np.ndarray) -> np.ndarray:
    """The diagonal of ``x @ covariance @ x.T``, for a dense or sparse x."""
    blocks = (x[at] for at in row_blocks(*x.shape))
    return np.concatenate([(block * (block @ covariance)).sum(axis=1) for block in blocks])


def _passes(cells: int, most: int) -> int:
    """How many passes over an array of so many ``cells`` are affordable, from 16 up to ``most``."""
    return int(np.clip(CELLS // cells, _FEWEST_PASSES, most))


def _row_products(matrices: np.ndarray, vectors: Any) -> np.ndarray:
    """Multiply each row's matrix over the predictors by its vector: (predictors, rows)."""
    return np.einsum("kjn,jn->kn", matrices, vectors)


class Linearisation:
    """A survey's log-likelihood, expanded to second order around the draws ``theta``.

    Raises LinAlgError if a derivative is not finite.

    Attributes
    ----------
    fitted, weights : arrays over rows
        The weights that the fit used, and the survey's own, scaled to the same total.
    u, z : arrays over draws
        The draws on their unbounded scale, and in coordinates that rounding does not harm:
        ``z = r @ u[indices]``, less its mean. Group effects are their own coordinates, and
        ``is_effect`` marks them.
    designs, parts : lists
        Each predictor's design matrix, and its slice of z. A nonlinear formula's columns are its
        gradients at the ``centre``, which is the draws' mean.
    prior : matrix over z
        P, the prior's precision. ``prior_diagonal`` is its diagonal in u.
    scores, information : arrays over predictors and rows
        Posterior means of each row's unweighted gradient, and of minus its second derivatives.
    noises : list
        A working model of the variance of each predictor's scores, under the fitted weights.
    """

    def __init__(
        self, spec: Spec, theta: np.ndarray, units: SampledUnits, weights: np.ndarray
    ) -> None:
        """Set up the design matrices, prior precision, and each row's score and information."""
        self.spec = spec
        self.units = units
        self.fitted = spec.training.counts
        self.weights = weights * self.fitted.sum() / weights.sum()
        # A parameter of the user's own family may take either sign, and then has no link.
        ranges = {
            name: spec.layout.ranges[name] if theta[:, index].min() > 0 else "identity"
            for name, index in spec.layout.scalars.items()
        }
        self.layout = layout = replace(spec.layout, ranges=ranges, links=spec.layout.links | ranges)
        self.names = (MU, *spec.family.parameters)
        self.u = layout.unbounded(theta)
        self.centre = layout.bounded(self.u.mean(axis=0))[0]
        rows = predictors.tangent(layout, spec.training, self.centre)
        own = [self._columns_of(rows, name) for name in self.names]
        self.indices = np.concatenate([indices for indices, _, _ in own])
        self.is_effect = np.isin(self.indices, layout.indices("effect"))
        root = prior_precision.root(spec, layout, self.u, self.indices)
        self.prior_diagonal, self.r = (root**2).sum(axis=0), np.eye(len(self.indices))
        self.designs = list[Any]()
        self.parts = list[slice]()
        start = 0
        for (indices, x, effects), score in zip(own, self.derivatives(theta[-1])[0], strict=True):
            if x.size:
                at = slice(start, start + x.shape[1])
                size = np.sqrt(np.mean(score**2)) or 1.0
                self.r[at, at] = r_factor(np.vstack([r_factor(x) * size, root[:, at]]))
                inverse = linalg.solve_triangular(self.r[at, at], np.eye(x.shape[1]))
                x = x @ inverse
                root[:, at] = root[:, at] @ inverse
            if rows.groups:
                x = sparse.hstack([sparse.csr_array(x), *effects], format="csr")
                x = x.toarray() if len(rows) * len(self.indices) ** 2 < _DENSE_WORK else x
            self.designs.append(x)
            self.parts.append(slice(start, start + len(indices)))
            start += len(indices)
        self.prior = root.T @ root
        self.z = (self.u - self.u.mean(axis=0))[:, self.indices] @ self.r.T
        self._average_derivatives(theta)

    def _columns_of(self, rows: Rows, name: str) -> tuple[np.ndarray, Any, list[Any]]:
        """A family parameter's indices in theta, its dense columns, and its groups' columns."""
        if name in self.layout.scalars:
            return np.array([self.layout.scalars[name]]), np.ones((len(rows), 1)), []
        indices, x = predictors.dense(self.layout, rows, name)
        effects = []
        for block, term in zip(self.spec.group_priors, rows.groups, strict=True):
            if term.parameter == name:
                indices = np.append(indices, block.effect_indices)
                effects.append(grouped_statistics.group_design(term.values, term.codes))
        return indices, x, effects

    def derivatives(self, theta: np.ndarray, name: str = "", step: float = 0.0) -> Derivatives:
        """The first and second derivatives of each row's log-likelihood, at one ``theta``.

        They are in every linear predictor, and in every scalar on its unbounded scale. The
        auxiliary parameter ``name`` first has ``step`` added to its predictor.
        """
        rows = self.spec.training
        layout = self.layout
        with np.errstate(all="ignore"):
            values = predictors.values(layout, rows, theta)
            if name:
                predictor = links.forward(layout.links[name], values[name])
                values |= predictors.unlinked(layout, name, predictor + step)
            return linked_derivatives(self.spec.family, layout, rows.response, values)

    def _average_derivatives(self, theta: np.ndarray) -> None:
        """Average each row's score and information over some draws, and store them.

        It also refits ``noises``, the working models of the scores' variance.
        """
        self.scores = np.zeros((len(self.names), len(self.fitted)))
        self.information = np.zeros((len(self.names), *self.scores.shape))
        wanted = _passes(self.scores.size, sandwich_parts.draws_to_average(self.spec.family))
        stride = max(len(theta) // wanted, 1)
        draws = theta[::stride]
        for one in draws:
            first, second = self.derivatives(one)
            self.scores += np.array(first) / len(draws)
            for k, j in np.ndindex(self.information.shape[:2]):
                self.information[k, j] -= second[max(k, j)][min(k, j)] / len(draws)
        # The mean of these draws is not that of all, which would show in every unit's score.
        with np.errstate(all="ignore"):
            self.scores += _row_products(
                self.information, self.moves(self.z[::stride].mean(axis=0))
            )
        if not np.isfinite(self.scores).all():
            raise np.linalg.LinAlgError
        self.noises = [self._noise_of(k) for k in range(len(self.names))]

    def _noise_of(self, k: int) -> Noise:
        """Estimate the dispersion and between-cluster variance of the k-th predictor's scores."""
        scores = self.scores[k]
        observed = self.information[k, k]
        weights = self.fitted
        # An observed information may be negative on some rows, and is zero beside a kink.
        positive = np.maximum(observed, 0)
        if (total := weights @ observed) > 0:
            information = positive * total / (weights @ positive)
        else:
            information = np.full(len(scores), np.average(scores**2, weights=weights))
        groupings = [t.codes for t in self.spec.training.groups if t.parameter == self.names[k]]
        return Noise.estimate(scores, information, weights, self.units, groupings)

    def positions(self, indices: np.ndarray) -> np.ndarray:
        """Where these indices of theta are among the sandwich's coordinates, if they are."""
        return np.intersect1d(self.indices, indices, return_indices=True)[1]

    def gram(self, matrices: np.ndarray, weights: Any) -> np.ndarray:
        """The weighted cross-product X' W X of the design matrices of all linear predictors.

        ``matrices`` has each row's multiplier for each pair of predictors, such as its information.
        """
        total = np.zeros_like(self.prior)
        for k, j in zip(*np.tril_indices(len(matrices)), strict=True):
            weighted = self.designs[k] * (weights * matrices[k, j])[:, None]
            total[self.parts[k], self.parts[j]] = dense(weighted.T @ self.designs[j])
        return np.tril(total) + np.tril(total, -1).T

    def gradient(self, scores: np.ndarray) -> np.ndarray:
        """The log-likelihood's gradient X' s, from the ``scores`` as (predictors, rows)."""
        return np.concatenate([own @ x for own, x in zip(scores, self.designs, strict=True)])

    def totals(self, codes: np.ndarray, scores: Any) -> Any:
        """The gradient summed within each group of rows, such as a cluster: (codes, parameters)."""
        totals = [group_sums(own, codes) @ x for own, x in zip(scores, self.designs, strict=True)]
        return (
            sparse.hstack(totals, format="csr") if sparse.issparse(totals[0]) else np.hstack(totals)
        )

    def squared_totals(self, codes: np.ndarray, scores: Any) -> np.ndarray:
        """The sum, over groups of rows, of the outer product of each group's total gradient."""
        totals = self.totals(codes, scores)
        return dense(totals.T @ totals)

    def moves(self, steps: np.ndarray) -> list[np.ndarray]:
        """The change in each linear predictor, as (rows, steps), for these parameter steps."""
        return [x @ steps[part] for x, part in zip(self.designs, self.parts, strict=True)]

    def fitted_curvature(self) -> np.ndarray:
        """Minus the Hessian of the log-likelihood, under the weights that the fit used.

        A nonlinear formula adds its own second derivatives times the scores. That term vanishes
        only if the curve has the population's shape, which a design-based spread does not assume.
        """
        total = self.gram(self.information, self.fitted)
        layout = self.layout
        first = self.parts[0]
        if layout.additive:
            return total
        axes = np.linalg.inv(self.r[first, first])

        def gradient(step: np.ndarray) -> np.ndarray:
            """The gradient of the same scores, with the columns taken a ``step`` off the centre."""
            theta = self.centre.copy()
            theta[self.indices[first]] += step
            x = predictors.dense(layout, predictors.tangent(layout, self.spec.training, theta))[1]
            return self.fitted * self.scores[0] @ x

        change = [gradient(-step) - gradient(step) for step in STEP * axes.T] @ axes / (2 * STEP)
        total[first, first] += (change + change.T) / 2
        return total

    def expected_excess(self, weights: np.ndarray) -> np.ndarray:
        """The sandwich's meat minus its curvature, as the working noise models predict it.

        It is zero for unweighted, independent rows that follow the model.
        """
        units = self.units
        information = self.information.copy()
        for k, noise in enumerate(self.noises):
            information[k, k] = noise.information
        sds = np.sqrt([noise.dispersion for noise in self.noises])
        information *= np.outer(sds, sds)[..., None] * weights / units.repeats - 1
        total = self.gram(information, weights)
        if units.cluster is not None:
            shifts = [
                np.sqrt(own.cluster_variance) * weights * own.information for own in self.noises
            ]
            total += self.same_predictor * self.squared_totals(units.cluster, shifts)
        return total

    @property
    def same_predictor(self) -> np.ndarray:
        """A boolean matrix: whether two coefficients belong to the same linear predictor."""
        owner = np.repeat(self.names, [x.shape[1] for x in self.designs])
        return owner[:, None] == owner

    def between_units(self, scores: np.ndarray) -> np.ndarray:
        """The gradient's covariance J, from how the sampled units' totals vary within strata."""
        units = self.units
        sizes = units.sizes[units.stratum]
        scores = scores * np.sqrt(bessel_factor(sizes))
        if units.cluster is None:
            total = self.gram(scores[:, None] * scores, 1 / units.repeats)
        else:
            total = self.squared_totals(units.cluster, scores)
        # A stratum with one unit has no mean of its own, so that unit varies around zero.
        return total - self.squared_totals(units.stratum, scores * (sizes > 1) / np.sqrt(sizes))

    def corrected_between_units(self, weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """The gradient's covariance between sampled units, corrected for their leverage.

        Half of each unit's own influence on the fit is undone. That is the CR2 correction of Bell
        and McCaffrey (2002), to first order in the leverage. ``covariance`` is the inverse of the
        likelihood's curvature plus the prior's precision.
        """
        scores = weights * self.scores
        units = self.units
        codes = self.units.codes
        stratum, repeats = units.per_unit()
        totals = self.totals(codes, scores / repeats[codes])
        means = self.totals(units.stratum, scores) * ((units.sizes > 1) / units.sizes)[:, None]
        mean_steps = means @ covariance
        moves = np.empty_like(scores)
        for at in row_blocks(len(codes), len(covariance)):
            present, position = np.unique(codes[at], return_inverse=True)
            steps = (totals[present] @ covariance - mean_steps[stratum[present]])[position]
            for move, x, part in zip(moves, self.designs, self.parts, strict=True):
                move[at] = (x[at] * steps[:, part]).sum(axis=1)
        return self.between_units(scores + weights * _row_products(self.information, moves) / 2)

    def absorbed_variance(self, curvatures: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """The part of the gradient's covariance that fitting removes from the residuals.

        It is the sum over units of H C H, where H is a unit's curvature and C the posterior
        ``covariance``. ``curvatures`` are each row's, weighted. With many parameters the sum is
        estimated from random directions.
        """
        steps = np.linalg.cholesky(covariance)
        count = _passes(len(self.fitted), _MOST_DRAWS if self.is_effect.any() else _MOST_DIRECTIONS)
        if len(steps) > count:
            signs = np.random.default_rng(0).choice([-1, 1], (len(steps), count))
            steps = steps @ signs / count**0.5
        each = (self.between_units(_row_products(curvatures, self.moves(s))) for s in steps.T)
        return sum(each, np.zeros_like(covariance))
