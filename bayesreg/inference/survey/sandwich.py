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
from bayesreg.inference.survey import degrees, groups, prior_precision
from bayesreg.inference.survey.noise import ratio_or
from bayesreg.inference.survey.scores import (
    STEP,
    Linearisation,
    matrix_function,
    positive_part,
    variances_of,
)
from bayesreg.model.families import sandwich_parts
from bayesreg.model.spec import Spec

# A Newton step of fewer posterior sds than this is taken as the last.
_NEAR = 2.0
_NEWTON_STEPS = 10
_HALVINGS = 8


class Adjustment(NamedTuple):
    """The design-based draws ``theta``, and the mean design ``effect``.

    ``held`` is the share of draws whose move was cut short by the bound of a prior. A parameter's
    ``leverage`` is about one over the number of units that inform it. It and its ``degrees`` of
    freedom are NaN for group effects and learned scales.
    """

    theta: np.ndarray
    held: float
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
    # The largest variance of the whitened draws that Monte Carlo error can explain.
    most = sandwich_parts.EXCESS * (1 + np.sqrt(2 * len(target) / len(e))) ** 2
    part = matrix_function(
        e.T @ e / len(e), lambda variance: np.sqrt(most / np.maximum(variance, most))
    )
    change = matrix_function(target, lambda size: np.sqrt(size) - 1)
    less = np.linalg.matrix_power(part, 4)
    wider = positive_part(change)
    return part @ wider @ part + less @ (change - wider) @ less


class Sandwich(Linearisation):
    """Computes the design-based adjustment of the pseudo-posterior draws ``theta``.

    ``curvature`` is H under the fitted weights, and ``excess`` the working models' J - H. H + P has
    the Cholesky ``factor``, and the inverse ``covariance``. Raises LinAlgError where the posterior
    has no usable curvature.
    """

    def __init__(
        self, spec: Spec, theta: np.ndarray, units: SampledUnits, weights: np.ndarray
    ) -> None:
        """Find the curvature and covariance of the weighted posterior, from its draws."""
        super().__init__(spec, theta, units, weights)
        self.theta, precision = theta, self.fitted_curvature() + self.prior
        if not np.isfinite(precision).all():
            raise np.linalg.LinAlgError
        self.factor = sandwich_parts.precision_factor(spec.family, precision, self.z)
        self.covariance = linalg.cho_solve((self.factor, True), np.eye(len(precision)))
        self.curvature = self.factor @ self.factor.T - self.prior
        self.excess = self.expected_excess(self.fitted)

    def _shifted(self, shift: np.ndarray) -> Sandwich:
        """A copy whose scores and curvature are recomputed with all draws moved by ``shift``."""
        other = copy.copy(self)
        u = self.u.copy()
        u[:, self.indices] += linalg.solve_triangular(self.r, shift)
        other._average_derivatives(self.layout.bounded(u)[0])
        change = self.gram(other.information - self.information, self.fitted)
        other.curvature, other.excess = self.curvature + change, other.expected_excess(self.fitted)
        return other

    def _bias(self, excess: np.ndarray) -> np.ndarray:
        """A bias correction to the gradient of dispersion parameters, such as sigma.

        A fitted mean absorbs some of the noise, and the posterior allows only for the part that its
        own spread implies. ``excess`` is the coefficients' design-based covariance beyond that.
        """
        slopes = np.zeros_like(self.scores)
        first = self.parts[0]
        for k, name in enumerate(sandwich_parts.dispersions(self.spec.family), 1):
            above, below = (self.derivatives(self.centre, name, s)[1][0][0] for s in (STEP, -STEP))
            slopes[k] = (above - below) / (2 * STEP)
        variances = self.weights * variances_of(self.designs[0], excess[first, first])
        return self.gradient(variances * np.where(np.isfinite(slopes), slopes, 0) / 2)

    def _with_floors(self, meat: np.ndarray) -> np.ndarray:
        """Raise each shape parameter's gradient variance to at least that of independent rows.

        The gradient of a shape, such as Student's nu, is ruled by rare rows. A sample that lacks
        them both misses the truth and has too small a sandwich ``meat``.
        """
        meat = meat.copy()
        shapes = sandwich_parts.shapes(self.spec.family, cutpoints=False)
        for name, part, own in zip(self.names, self.parts, self.noises, strict=True):
            if name in shapes and name in self.layout.scalars:
                at = np.count_nonzero(~self.is_effect[: part.start])
                independent = self.weights**2 / self.units.repeats @ own.information
                meat[at, at] = max(meat[at, at], independent / self.r[part, part].item() ** 2)
        return meat

    def _row_curvatures(self) -> np.ndarray:
        """Each row's weighted curvature, from which the units' leverage is found.

        A shape's observed information follows the responses. Clusters whose responses differ would
        then seem to decide it alone, so every row gets the mean.
        """
        family = self.spec.family
        each = self.information.copy()
        each[0, 0] = sandwich_parts.eta_information(family, each[0, 0], self.noises[0].information)
        shape = np.isin(self.names, [*self.layout.scalars.keys() & sandwich_parts.shapes(family)])
        pooled = shape[:, None] | shape
        each[pooled] = (each[pooled] @ self.weights)[:, None] / self.weights.sum()
        return self.weights * each

    def _of_fixed(self, basis: np.ndarray, curvature: np.ndarray) -> _Fixed:
        """The sandwich's meat for all but the group effects, corrected for small samples.

        With it come the gradient's bias, and each parameter's leverage and degrees of freedom.
        ``basis`` is from `groups.within_levels`, and ``curvature`` is under the survey's weights.
        """
        covariance = np.linalg.inv(curvature + self.prior)
        fixed = ~self.is_effect
        # From here on the coordinates are those in which H + P of these parameters is the identity.
        root = np.linalg.cholesky(covariance[np.ix_(fixed, fixed)])
        steps = basis @ root
        if self.units.cluster is None:  # Rows are corrected for leverage estimate by estimate.
            seen = self.between_units(self.weights * self.scores)
        else:
            seen = self.corrected_between_units(self.weights, covariance)
        seen = root.T @ self._with_floors(basis.T @ seen @ basis) @ root
        leverage = steps.T @ self.absorbed_variance(self._row_curvatures(), covariance) @ steps
        # Residuals show nothing of what one unit alone decides, such as a level seen only there.
        # The working model fills in the square of the leverage, which is what CR2 leaves out.
        hidden = matrix_function(leverage, lambda own: np.sqrt(own * np.minimum(own, 1)))
        excess = steps.T @ self.expected_excess(self.weights) @ steps
        total = seen + hidden @ positive_part(np.eye(len(root)) + excess) @ hidden
        forms, slack = degrees.probes(self, covariance)
        probes = root.T @ forms.T
        probes = ratio_or(probes, np.linalg.norm(probes, axis=0))

        def along(matrix: np.ndarray) -> np.ndarray:
            """The quadratic form of ``matrix`` in each probe."""
            return variances_of(probes.T, matrix)

        assumed = steps.T @ curvature @ steps
        from_residuals = ratio_or(along(seen), along(total))
        if self.units.cluster is None:
            count, lacking = degrees.of_rows(self, steps @ probes, covariance)
            factors = np.maximum(from_residuals * degrees.student_factor(count) / (1 - lacking), 1)
        else:
            shares = ratio_or(along(leverage), along(assumed))
            count = degrees.of_clusters(self, steps @ probes, shares)
            factors = 1 + from_residuals * (degrees.student_factor(count) - 1)
        back = np.linalg.inv(root)
        return _Fixed(
            back.T @ degrees.widened(total, probes, factors, slack) @ back,
            basis.T @ self._bias(steps @ (total - assumed) @ steps.T),
            along(leverage)[: len(root)],
            count[: len(root)],
        )

    def _of_effects(self, terms: list[groups.Term]) -> np.ndarray:
        """The sandwich's meat for group effects: each level's own, shrunk to a pooled model."""
        trust = np.zeros(len(self.factor))
        for term in terms:
            trust[term.at] = term.trust(self.units, self.fitted)
        own = np.sqrt(trust)
        pooled = np.sqrt(self.is_effect - trust)
        blend = np.outer(own, own) * self.corrected_between_units(self.fitted, self.covariance)
        blend += np.outer(pooled, pooled) * (self.curvature + self.excess)
        return degrees.student_factor(self.units.degrees) * blend

    def _typical_effects(self, terms: list[groups.Term]) -> np.ndarray:
        """Each group effect's posterior mean given typical sds; zero for other parameters."""
        means = self.is_effect * self.centre[self.indices]
        gradient = self.gradient(self.fitted * self.scores) - self.prior @ means
        for term in terms:
            precision = term.blocks_of(self.curvature + self.prior)
            means[term.at] += np.linalg.solve(precision, gradient[term.at].T[..., None])[..., 0].T
        return means

    def _equations_with_groups(self) -> tuple[_Equations, _Fixed, np.ndarray]:
        """The design's estimating equations for a model with group terms, solved by Newton.

        Also returns the fixed parameters' J, and the draws of u with design-based group sds. The
        equations of the group effects are the fit's own. That of a fixed parameter is its gradient
        within the levels, under the survey's weights, plus the gradient of the priors, in which
        each level counts by its weight.
        """
        effects = self.is_effect
        fixed = ~self.is_effect
        theta = self.theta
        terms = list(groups.terms_of(self))
        means = self._typical_effects(terms)
        (level_weights, shift) = np.zeros((2, len(fixed)))
        for term in terms:
            theta = groups.with_design_based_sds(
                self.spec, term, theta, means, self.curvature + self.prior, self.excess
            )
            level_weights[term.at] = term.weights
        prior = self.prior.copy()
        u = self.layout.unbounded(theta)
        root = prior_precision.root(self.spec, self.layout, u, self.indices[effects])
        prior[np.ix_(effects, effects)] = root.T @ root

        # The fit's own equations hold at the draws' mean, so only the changes to them are left.
        fitted_gradient = self.gradient(self.fitted * self.scores) - self.prior @ means
        # Outside a response of categories, what ties two predictors is mostly the residuals' noise.
        tied = self.same_predictor | self.spec.family.categorical
        at = self
        for remaining in reversed(range(_NEWTON_STEPS)):
            basis = groups.within_levels(self, at.curvature)
            curvature = at.curvature + self.gram(at.information, self.weights - self.fitted)
            jacobian = at.curvature.copy()
            mixing = np.eye(len(fixed))
            jacobian[fixed] = basis.T @ curvature
            mixing[fixed] += basis.T * level_weights
            jacobian += mixing @ prior
            prior_gradient = -prior @ (means + shift)
            residual = self.gradient(self.fitted * at.scores) + prior_gradient - fitted_gradient
            change = self.gradient(self.weights * at.scores) - fitted_gradient
            change += np.where(effects, level_weights * prior_gradient, -prior @ shift)
            residual[fixed] = (basis * tied[:, fixed]).T @ change
            step = np.linalg.solve(jacobian * tied, residual)
            if not remaining or np.abs(step @ self.factor).max() < _NEAR:
                break
            shift += step
            at = self._shifted(shift)

        found = at._of_fixed(basis, curvature)
        meat = at._of_effects(terms)
        residual[fixed] += found.bias
        gradients = basis * (level_weights * prior_gradient)[:, None]
        shared = groups.shared_by_clusters(terms, self.units, gradients)
        meat[np.ix_(fixed, fixed)] = found.covariance + shared
        solution = shift + np.linalg.solve(jacobian * tied, residual)
        return _Equations(solution, jacobian, meat, mixing @ prior @ mixing.T), found, u

    def _moved_within_support(self, moves: np.ndarray) -> tuple[np.ndarray, float]:
        """Add the design-based adjustment to each draw, without leaving the priors' support.

        ``moves`` is (draws, parameters), on the unbounded scale. A move that lands where the prior
        density is zero is halved until it does not, and dropped after eight tries. Returns the
        adjusted draws, and the fraction of them whose move had to be shortened.
        """
        theta = self.theta.copy()
        left = np.arange(len(moves))
        shares = []
        for halving in range(_HALVINGS):
            moved = self.layout.bounded(self.u[left] + moves[left] / 2**halving)[0]
            with np.errstate(all="ignore"):
                possible = np.isfinite(self.spec.log_prior(moved)).all(axis=1)
            theta[left[possible]] = moved[possible]
            left = left[~possible]
            shares.append(len(left) / len(theta))
            if not len(left):
                break
        return theta, shares[0]

    def adjustment(self) -> Adjustment:
        """Solve the design's estimating equations, and give the draws the solution's covariance."""
        size = len(self.factor)
        if self.is_effect.any():
            equations, found, u = self._equations_with_groups()
        else:
            found = self._of_fixed(np.eye(size), self.curvature)
            u = self.u
            solution = self.covariance @ found.bias
            precision = self.curvature + self.prior
            equations = _Equations(solution, precision, found.covariance, self.prior)
        influence = self.factor.T @ np.linalg.inv(equations.jacobian)
        of_data = influence @ equations.data_noise @ influence.T
        of_prior = influence @ equations.prior_noise @ influence.T
        whitened = self.z @ self.factor
        moves = u - self.u
        steps = whitened @ _stretch(whitened, of_data + of_prior) + equations.solution @ self.factor
        moves[:, self.indices] = linalg.solve_triangular(self.factor.T @ self.r, steps.T).T
        leverage, count = np.full((2, len(self.centre)), np.nan)
        fixed = self.indices[~self.is_effect]
        leverage[fixed] = found.leverage
        count[fixed] = found.degrees
        effect = np.trace(of_data) / max(size - np.trace(of_prior), 1e-9)
        return Adjustment(*self._moved_within_support(moves), effect, leverage, count)
