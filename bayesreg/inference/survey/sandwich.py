"""The linear map that gives a pseudo-posterior the covariance that a survey's design implies.

H is the curvature of the weighted likelihood, J the design's covariance of its gradient, and P the
prior's precision. The draws have about the covariance (H + P)^-1, and get that matrix on both sides
of J + P. So what the prior alone decides keeps its spread.

With group terms the fit's weights were rescaled within each level. Contrasts within the levels go
back to the survey's own weights, by Newton's method, so that slopes are still the population's.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesreg.data.survey import SampledUnits
from bayesreg.inference.survey import degrees, groups, noise, prior_precision, scores
from bayesreg.inference.survey import weights as effective
from bayesreg.inference.survey.scores import STEP, matrix_function, positive_part
from bayesreg.model.families import sandwich_parts
from bayesreg.model.spec import Spec

# The ridges of `degrees.widened`: coefficients get their degrees of freedom almost exactly.
_COEFFICIENT_SLACK, _PREDICTION_SLACK = 0.005, 0.2
# A Newton step of fewer posterior sds than this is taken as the last.
_NEAR, _NEWTON_STEPS = 2.0, 10


class Adjustment(NamedTuple):
    """The ``moves`` to add to each draw, on the unbounded scale, and the mean design ``effect``.

    A parameter's ``leverage`` is about one over the number of units that inform it. ``degrees`` has
    the degrees of freedom of the parameters that are not group effects, and NaN elsewhere.
    """

    moves: np.ndarray
    effect: float
    leverage: np.ndarray
    degrees: np.ndarray


class _Fixed(NamedTuple):
    """The gradient's covariance J and bias, for the parameters that are not group effects."""

    covariance: np.ndarray
    bias: np.ndarray
    leverage: np.ndarray
    degrees: np.ndarray


class _Equations(NamedTuple):
    """Linearised estimating equations in z.

    ``solution`` is measured from the draws' mean, and ``jacobian`` is how fast they fall. The
    other two are the covariances that the data and the prior give them at the truth.
    """

    solution: np.ndarray
    jacobian: np.ndarray
    data_noise: np.ndarray
    prior_noise: np.ndarray


def _stretch(e: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The matrix A for which e + e @ A gives the whitened draws ``e`` the covariance ``target``.

    A + I is the symmetric root, which mixes the parameters least, and is the same however they are
    coded. Where the data only bound a parameter, as for a level with no events, its draws are wider
    than the curvature says. That width is the prior's, so it grows little, and is all but never
    taken away.
    """
    most = (
        sandwich_parts.EXCESS * (1 + np.sqrt(2 * len(target) / len(e))) ** 2
    )  # Beyond Monte Carlo error.
    part = matrix_function(
        e.T @ e / len(e), lambda variance: np.sqrt(most / np.maximum(variance, most))
    )
    change, less = (
        matrix_function(target, lambda size: np.sqrt(size) - 1),
        np.linalg.matrix_power(part, 4),
    )
    wider = positive_part(change)
    return part @ wider @ part + less @ (change - wider) @ less


class Sandwich:
    """Computes the design-based adjustment of the pseudo-posterior draws ``theta``.

    ``weights`` are the survey's own, of which those in ``spec`` are a rescaling. Raises LinAlgError
    where the posterior has no usable curvature.
    """

    def __init__(
        self, spec: Spec, theta: np.ndarray, units: SampledUnits, weights: np.ndarray
    ) -> None:
        self.spec, self.theta, self.units = spec, theta, units
        self.layout, self.fitted = scores.layout_of(spec, theta), spec.training.counts
        self.weights = weights * self.fitted.sum() / weights.sum()
        self.u = self.layout.unbounded(theta)
        self.columns = columns = scores.Columns(spec, self.layout, self.u)
        self.z = columns.centred(self.u)
        self.rows = scores.Gradients.of(spec, self.layout, columns, theta)
        curvature = scores.curvature(spec, columns, self.rows, self.fitted)
        if not np.isfinite(curvature).all():
            raise np.linalg.LinAlgError
        self.factor = sandwich_parts.precision_factor(
            spec.family, curvature + columns.prior, self.z
        )
        self.curvature = self.factor @ self.factor.T - columns.prior
        self.noises, self.excess = self._working_model()
        self.shift = np.zeros(len(curvature))

    def _working_model(self) -> tuple[list[noise.Noise], np.ndarray]:
        """Each predictor's noise model at the fitted weights, and the J - H that they imply."""
        noises = noise.of_predictors(self.spec, self.columns, self.rows, self.fitted, self.units)
        return noises, noise.excess(self.columns, self.rows, noises, self.fitted, self.units)

    def _shifted(self, step: np.ndarray) -> Sandwich:
        """A copy whose scores and curvature are taken after moving all draws by ``step`` in z."""
        columns, other, u = self.columns, copy.copy(self), self.u.copy()
        other.shift = self.shift + step
        u[:, columns.indices] += linalg.solve_triangular(columns.r, other.shift)
        other.rows = scores.Gradients.of(self.spec, self.layout, columns, self.layout.bounded(u)[0])
        before, after = (columns.gram(one.rows.information, self.fitted) for one in (self, other))
        other.curvature = self.curvature + after - before
        other.noises, other.excess = other._working_model()
        return other

    def effective_weights(self) -> np.ndarray:
        """Row weights for a refit, rescaled so that learned sds see the design's true noise."""
        parts = self.columns, self.noises, self.curvature, self.excess
        return effective.revised(self.spec, self.units, *parts)

    def _corrected(self, weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """The gradient's covariance J, with each unit's total corrected for its leverage (CR2)."""
        columns, units = self.columns, self.units
        corrected = scores.corrected_for_leverage(columns, units, self.rows, weights, covariance)
        return scores.between_units(columns, units, corrected)

    def _probes(self, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The linear combinations of the fixed parameters whose degrees of freedom are matched.

        They are the parameters themselves, then some typical predictions, as rows over z. Also
        returns the ridge of each, for `degrees.widened`.
        """
        columns, fixed = self.columns, ~self.columns.is_effect
        parameters = linalg.solve_triangular(columns.r, np.eye(len(fixed)))[fixed]
        first, curvature = columns.parts[0], self.weights * self.noises[0].information
        own = fixed[first]
        means = degrees.typical_predictions(
            columns.each[0][:, own],
            curvature,
            self.units,
            covariance[first, first][np.ix_(own, own)],
        )
        predictions = np.zeros((len(means), len(fixed)))
        predictions[:, np.flatnonzero(own)] = means
        slack = np.full(len(parameters) + len(means), _PREDICTION_SLACK)
        slack[: len(parameters) + 1] = _COEFFICIENT_SLACK
        return np.vstack([parameters, predictions])[:, fixed], slack

    def _bias(self, excess: np.ndarray) -> np.ndarray:
        """What to add to the gradient of sigma and its like, for the mean's ``excess`` variance.

        A fitted mean absorbs some of the noise, and the posterior allows only for the part that
        its own spread implies.
        """
        spec, layout, columns = self.spec, self.layout, self.columns
        change = np.zeros_like(self.rows.scores)
        if not (names := sandwich_parts.dispersions(spec.family)):
            return columns.gradient(change)
        first = columns.parts[0]
        variances = self.weights * scores.variances_of(columns.each[0], excess[first, first])
        for k, name in enumerate(names, 1):
            above, below = (
                scores.derivatives(spec, layout, columns.centre, (name, step))[1][0][0]
                for step in (STEP, -STEP)
            )
            slope = (above - below) / (2 * STEP)
            change[k] = variances * np.where(np.isfinite(slope), slope, 0) / 2
        return columns.gradient(change)

    def _with_floors(self, meat: np.ndarray) -> np.ndarray:
        """``meat``, with each shape parameter's variance raised to that under independent rows.

        The gradient of a shape, such as Student's nu, is ruled by rare rows. A sample that lacks
        them misses the truth and has too small a J at once.
        """
        columns, meat = self.columns, meat.copy()
        shapes = sandwich_parts.shapes(self.spec.family, cutpoints=False)
        for name, part, own in zip(columns.names, columns.parts, self.noises, strict=True):
            if name in shapes and name in self.layout.scalars:
                at = np.count_nonzero(~columns.is_effect[: part.start])
                independent = self.weights**2 / self.units.repeats @ own.information
                meat[at, at] = max(meat[at, at], independent / columns.r[part, part].item() ** 2)
        return meat

    def _row_curvatures(self) -> scores.Triangle:
        """Each row's weighted curvature, from which the units' leverage is found.

        A shape's observed information follows the responses. Clusters whose responses differ would
        then seem to decide it alone, so every row gets the mean.
        """
        family, weights = self.spec.family, self.weights
        curvatures = [[weights * entry for entry in row] for row in self.rows.information]
        working = weights * self.noises[0].information
        curvatures[0][0] = sandwich_parts.eta_information(family, curvatures[0][0], working)
        shapes = self.layout.scalars.keys() & sandwich_parts.shapes(family)
        shape = [name in shapes for name in self.columns.names]
        for k, j in zip(*np.tril_indices(len(curvatures)), strict=True):
            if shape[k] or shape[j]:
                curvatures[k][j] = weights * curvatures[k][j].sum() / weights.sum()
        return curvatures

    def _of_fixed(self, basis: np.ndarray, curvature: np.ndarray) -> _Fixed:
        """The small-sample corrected J of the fixed parameters, with their degrees of freedom.

        ``basis`` is from `groups.within_levels`, and ``curvature`` is H for ``self.weights``.
        """
        columns, units, fixed = self.columns, self.units, ~self.columns.is_effect
        covariance = np.linalg.inv(curvature + columns.prior)
        # From here on the coordinates are those in which H + P of these parameters is the identity.
        root = np.linalg.cholesky(covariance[np.ix_(fixed, fixed)])
        steps = basis @ root
        if units.cluster is None:  # Rows are corrected for their leverage estimate by estimate.
            seen = scores.between_units(columns, units, self.weights * self.rows.scores)
        else:
            seen = self._corrected(self.weights, covariance)
        seen = root.T @ self._with_floors(basis.T @ seen @ basis) @ root
        leverage = (
            steps.T
            @ scores.absorbed_variance(columns, units, self._row_curvatures(), covariance)
            @ steps
        )
        # Residuals show nothing of what one unit alone decides, such as a level seen only there.
        # The working model fills in the square of the leverage, which is what CR2 leaves out.
        hidden = matrix_function(leverage, lambda own: np.sqrt(own * np.minimum(own, 1)))
        excess = self.excess
        if not fixed.all():
            excess = noise.excess(columns, self.rows, self.noises, self.weights, units)
        total = seen + hidden @ positive_part(np.eye(len(root)) + steps.T @ excess @ steps) @ hidden
        forms, slack = self._probes(covariance)
        probes = root.T @ forms.T
        probes = noise.ratio_or(probes, np.linalg.norm(probes, axis=0))

        def along(matrix: np.ndarray) -> np.ndarray:
            """The quadratic form of ``matrix`` in each probe."""
            return (probes * (matrix @ probes)).sum(axis=0)

        assumed = steps.T @ curvature @ steps
        parts = columns, self.noises, self.weights, units, steps @ probes
        from_residuals = noise.ratio_or(along(seen), along(total))
        if units.cluster is None:
            count, lacking = degrees.of_rows(*parts, covariance)
            factors = np.maximum(from_residuals * degrees.student_factor(count) / (1 - lacking), 1)
        else:
            count = degrees.of_clusters(*parts, noise.ratio_or(along(leverage), along(assumed)))
            factors = 1 + from_residuals * (degrees.student_factor(count) - 1)
        back, own = np.linalg.inv(root), slice(len(root))
        return _Fixed(
            back.T @ degrees.widened(total, probes, factors, slack) @ back,
            basis.T @ self._bias(steps @ (total - assumed) @ steps.T),
            along(leverage)[own],
            count[own],
        )

    def _of_effects(self, terms: list[groups.Term]) -> np.ndarray:
        """J of the group effects: each level's own, shrunk towards the working model's."""
        effects, trust = self.columns.is_effect, np.zeros(len(self.factor))
        for term in terms:
            trust[term.at] = term.trust(self.units, self.fitted)
        covariance = linalg.cho_solve((self.factor, True), np.eye(len(trust)))
        own, pooled = np.sqrt(trust), np.sqrt(1 - trust)
        blend = np.outer(own, own) * self._corrected(self.fitted, covariance)
        blend += np.outer(pooled, pooled) * (self.curvature + self.excess)
        return degrees.student_factor(self.units.degrees) * blend[np.ix_(effects, effects)]

    def _typical_effects(self, terms: list[groups.Term]) -> np.ndarray:
        """The mean of each group effect given typical sds, as a vector over z."""
        columns, means = self.columns, np.zeros(len(self.factor))
        means[columns.is_effect] = self.u[:, columns.indices[columns.is_effect]].mean(axis=0)
        gradient = columns.gradient(self.fitted * self.rows.scores) - columns.prior @ means
        for term in terms:
            precision = term.blocks_of(self.curvature) + term.blocks_of(columns.prior)
            means[term.at] += np.linalg.solve(precision, gradient[term.at].T[..., None])[..., 0].T
        return means

    def _equations_with_groups(self) -> tuple[_Equations, _Fixed, np.ndarray]:
        """The design's estimating equations for a model with group terms, solved by Newton.

        Also returns the fixed parameters' J, and the draws with design-based group sds. The
        equations of the group effects are the fit's own. That of a fixed parameter is its gradient
        within the levels, under the survey's weights, plus the gradient of the priors, in which
        each level counts by its weight.
        """
        spec, columns, units, theta = self.spec, self.columns, self.units, self.theta
        effects, fixed, size = columns.is_effect, ~columns.is_effect, len(self.factor)
        terms = list(groups.terms_of(spec, columns, self.noises, units, self.weights))
        means, level_weights = self._typical_effects(terms), np.zeros(size)
        for term in terms:
            parts = means, self.curvature + columns.prior, self.excess
            theta = groups.with_design_based_sds(spec, term, theta, *parts)
            level_weights[term.at] = term.weights
        prior, u = columns.prior.copy(), self.layout.unbounded(theta)
        root = prior_precision.root(spec, self.layout, u, columns.indices[effects])
        prior[np.ix_(effects, effects)] = root.T @ root

        # The fit's own equations hold at the draws' mean, so only the changes to them are left.
        prior_gradient, fitted_prior_gradient = -prior @ means, -columns.prior @ means
        fitted_gradient = columns.gradient(self.fitted * self.rows.scores) + fitted_prior_gradient
        # Outside a response of categories, what ties two predictors is mostly the residuals' noise.
        tied = columns.same_predictor | spec.family.categorical
        at = self
        for remaining in reversed(range(_NEWTON_STEPS)):
            basis = groups.within_levels(columns, at.curvature)
            curvature = at.curvature + columns.gram(at.rows.information, self.weights - self.fitted)
            jacobian, mixing = at.curvature.copy(), np.eye(size)
            jacobian[fixed] = basis.T @ curvature
            mixing[fixed] += basis.T * level_weights
            jacobian += mixing @ prior
            moved = -prior @ at.shift
            residual = (
                columns.gradient(self.fitted * at.rows.scores)
                + prior_gradient
                + moved
                - fitted_gradient
            )
            change = columns.gradient(self.weights * at.rows.scores) - fitted_gradient
            change += np.where(effects, level_weights * (prior_gradient + moved), moved)
            residual[fixed] = (basis * tied[:, fixed]).T @ change
            step = np.linalg.solve(jacobian * tied, residual)
            if not remaining or np.abs(step @ self.factor).max() < _NEAR:
                break
            at = at._shifted(step)

        found = at._of_fixed(basis, curvature)
        residual[fixed] += found.bias
        meat, prior_gradients = (
            np.zeros((size, size)),
            basis * (level_weights * (prior_gradient + moved))[:, None],
        )
        shared = groups.shared_by_clusters(terms, units, prior_gradients)
        meat[np.ix_(fixed, fixed)] = found.covariance + shared
        meat[np.ix_(effects, effects)] = at._of_effects(terms)
        solution = at.shift + np.linalg.solve(jacobian * tied, residual)
        return _Equations(solution, jacobian, meat, mixing @ prior @ mixing.T), found, theta

    def adjustment(self) -> Adjustment:
        """Solve the design's estimating equations, and give the draws the solution's covariance."""
        columns, size = self.columns, len(self.factor)
        if columns.is_effect.any():
            equations, found, theta = self._equations_with_groups()
        else:
            found, theta = self._of_fixed(np.eye(size), self.curvature), self.theta
            precision = self.curvature + columns.prior
            solution = np.linalg.solve(precision, found.bias)
            equations = _Equations(solution, precision, found.covariance, columns.prior)
        influence = self.factor.T @ np.linalg.inv(equations.jacobian)
        of_data = influence @ equations.data_noise @ influence.T
        of_prior = influence @ equations.prior_noise @ influence.T
        whitened = self.z @ self.factor
        steps = whitened @ _stretch(whitened, of_data + of_prior) + equations.solution @ self.factor
        back = linalg.solve_triangular(self.factor.T @ columns.r, np.eye(size))
        moves = self.layout.unbounded(theta) - self.u
        moves[:, columns.indices] = steps @ back.T
        leverage, count = np.zeros(self.u.shape[1]), np.full(self.u.shape[1], np.nan)
        fixed = columns.indices[~columns.is_effect]
        leverage[fixed], count[fixed] = found.leverage, found.degrees
        effect = np.trace(of_data) / max(size - np.trace(of_prior), 1e-9)
        return Adjustment(moves, effect, leverage, count)
