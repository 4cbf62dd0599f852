"""A fit's penalised likelihood on some rows, whose mode a few steps of Fisher scoring can find.

It answers "what if" without sampling again: with another column, or without one row. It maximises

    sum of log p(y | eta) - |prior_residual|^2 / 2 - |effects|^2 / 2,

where the scales of the group effects and the smooths stay where the posterior has them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse

from bayesreg.data.rows import LEAST, MOST, MU, Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model import families, predictors, responses
from bayesreg.model.families import fisher, links
from bayesreg.model.families.base import ETA, BaseFamily, Values
from bayesreg.numerics import newton
from bayesreg.numerics.elimination import Elimination, eliminate
from bayesreg.numerics.orthonormal import orthonormal, whitening
from bayesreg.numerics.thinning import thinned
from bayesreg.posterior.censoring.simulate_censoring import CensoringScheme, impute_censored

# Keeps the curvature invertible where outcomes are separated.
_RIDGE = 1e-11
# Fisher scoring ends with a step whose squared length, in posterior sds, is below this.
_TOLERANCE = 2e-3


def _group_columns(posterior: Posterior, rows: Rows, parameter: str = MU) -> tuple[Any, np.ndarray]:
    """The sparse design matrix of a parameter's random effects, and their posterior means.

    Both are rescaled so that the effects have a standard normal prior.
    """
    parts = []
    starts = []
    blocks = dict(zip(posterior.spec.recipe.group_terms, posterior.spec.group_priors, strict=True))
    for columns in (columns for columns in rows.groups if columns.parameter == parameter):
        block = blocks[columns.term or 0]
        first = block.first
        level = columns.codes
        z = columns.values
        factor = block.covariance_factor(thinned(posterior.flat, 200))
        # A root of the mean covariance, which may be too nearly singular to be factorised itself.
        root = np.linalg.qr(factor.mT.reshape(-1, z.shape[1]), mode="r").T / np.sqrt(len(factor))
        used, place = np.unique(level, return_inverse=True)
        count = len(block.dim[1])
        width = z.shape[1]
        means = posterior.flat[:, first : first + width * count].mean(axis=0).reshape(width, count)
        known = means[:, np.minimum(used, count - 1)] * (used < count)
        starts.append(np.linalg.solve(root, known).T.ravel())
        at = (
            np.repeat(np.arange(len(rows)), width),
            (width * place[:, None] + np.arange(width)).ravel(),
        )
        parts.append(sparse.csr_array(((z @ root).ravel(), at), (len(rows), width * len(used))))
    if not parts:
        return np.zeros((len(rows), 0)), np.zeros(0)
    return sparse.hstack(parts, format="csr"), np.concatenate(starts)


def _dense_design(
    posterior: Posterior, rows: Rows, priors: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The derivatives of eta in the first formula's coefficients and smooths, and their prior.

    Returns the columns x, rows by coefficients, and the (root, residual) for which a step d from
    the posterior mean has the log prior -|residual + root @ d|^2 / 2. Without ``priors``, only what
    shrinks to a learned scale is penalised, and there is an intercept. This is the only place where
    a `PenalisedFit` of the first formula takes its dense columns from the model.
    """
    spec = posterior.spec
    width = posterior.spec.layout.mu_width
    x = predictors.dense(spec.layout, rows, below=width)[1]
    draws = posterior.flat[:, :width]
    coef = draws.mean(axis=0)
    shrunk = [k for block in spec.blocks if block.hierarchical for k in block.indices if k < width]
    root = np.zeros((len(shrunk), width))
    root[np.arange(len(shrunk)), shrunk] = (draws[:, shrunk] ** 2).mean(axis=0) ** -0.5
    residual = root @ coef
    if priors and (normal := spec.root(partial=True)):
        root = np.vstack([root, normal.matrix])
        residual = np.append(residual, normal.matrix @ coef - normal.target)
    elif not priors and spec.layout.additive and not spec.recipe.design.intercept:
        x = np.column_stack([x, np.ones(len(x))])
        root = np.pad(root, ((0, 0), (0, 1)))
    if not len(spec.layout.indices("basis")):
        return x, root, residual
    (indices, every) = predictors.dense(spec.layout, rows)
    draws = thinned(posterior.flat, 1000)
    for block in spec.blocks:
        own = np.isin(indices, block.indices)
        if own.any() and (ridge := block.as_ridge(every[:, own], draws, priors)):
            columns, means, sds = ridge
            penalised = np.isfinite(sds)
            root = linalg.block_diag(root, np.diag(1 / sds)[penalised])
            x = np.hstack([x, columns])
            residual = np.append(residual, (means / sds)[penalised])
    return x, root, residual


def _central_values(posterior: Posterior, rows: Rows) -> Values:
    """Each row's distribution parameters at the posterior mean; scalars take their medians."""
    layout = posterior.spec.layout
    middle = posterior.flat.mean(axis=0)
    scalars = layout.indices("family")
    middle[scalars] = np.median(posterior.flat[:, scalars], axis=0)
    return predictors.values(layout, rows, middle[None])


@dataclass(frozen=True, eq=False)
class PenalisedFit:
    """A penalised likelihood at one point, whose linear predictor is ``eta``.

    Attributes
    ----------
    auxiliary : dict
        The family's other parameters. Each is one number, or a column if it has a formula.
    dense : ndarray
        The columns of the coefficients and smooths, as rows by columns.
    prior_root, prior_residual : ndarray
        A step d along ``dense`` makes the log prior -|prior_residual + prior_root @ d|^2 / 2.
    grouped : sparse array
        The columns of the group ``effects``, scaled so that those are standard normal.
    """

    family: BaseFamily
    rows: Rows
    eta: np.ndarray
    auxiliary: dict[str, Any]
    dense: np.ndarray
    prior_root: np.ndarray
    prior_residual: np.ndarray
    grouped: Any
    effects: np.ndarray

    @classmethod
    def of(
        cls, posterior: Posterior, rows: Rows, *, priors: bool, family: BaseFamily | None = None
    ) -> PenalisedFit:
        """Build a penalised likelihood of ``rows``, positioned at the posterior mean.

        ``family`` replaces the model's, as for the positive part of a hurdle. Without ``priors``, a
        coefficient is free unless it shrinks to a learned scale, and there is an intercept: then
        only the formula's shape can be wrong.
        """
        family = family or posterior.spec.family
        values = _central_values(posterior, rows)
        eta = values[ETA][:, 0]
        auxiliary = {name: values[name] for name in family.parameters}
        linear = predictors.tangent(posterior.spec.layout, rows, posterior.flat.mean(axis=0))
        x, root, residual = _dense_design(posterior, linear, priors)
        weight = np.sqrt(fisher.information(family, values).mean())
        basis = orthonormal(np.vstack([weight * x, root]))
        groups = _group_columns(posterior, linear)
        return cls(family, rows, eta, auxiliary, x @ basis, root @ basis, residual, *groups)

    @classmethod
    def of_events(cls, posterior: Posterior, rows: Rows) -> dict[str, PenalisedFit]:
        """A logistic regression for each parameter that sets the chance of a zero or of a level.

        Each is on that parameter's terms. It starts at the fit's own logits, so all else that they
        depend on is as an offset.
        """
        events_of = posterior.spec.family.uncensored.events_of
        if not events_of(_central_values(posterior, rows.take(slice(1)))):
            return {}
        if LEAST in rows.known:
            posterior, rows = impute_censored(posterior, rows)
        family = families.get("bernoulli")
        fits = {}
        for parameter, (value, logits) in events_of(_central_values(posterior, rows)).items():
            x = np.ones((len(rows), 1))
            eta = (x * logits)[:, 0].clip(-30, 30)
            if parameter in rows.parameters:
                x = np.hstack([x, rows.fixed(parameter).x])
            events = Rows.of(rows.index, x, 1.0 * (rows.response == value), rows.weights)
            dense = x @ orthonormal(x / 2)
            groups = _group_columns(posterior, rows, parameter)
            fits[parameter] = cls(family, events, eta, {}, dense, dense[:0], np.zeros(0), *groups)
        return fits

    @cached_property
    def response(self) -> responses.Response:
        """The kind of response that its family models."""
        return responses.of(self.family)

    def values(self, eta: np.ndarray | None = None, auxiliary: Values | None = None) -> Values:
        """The response distribution's parameters, as rows by draws; by default at this fit."""
        known = {name: v[:, None] for name, v in self.rows.known.items()}
        eta = self.eta[:, None] if eta is None else eta
        return {**known, **(auxiliary or self.auxiliary), ETA: eta}

    @cached_property
    def unit_weights(self) -> np.ndarray:
        """The Fisher information about eta in one observation of each row."""
        return fisher.information(self.family, self.values())

    @cached_property
    def weights(self) -> np.ndarray:
        """The Fisher information about eta in each row, times its frequency weight."""
        return self.rows.counts * self.unit_weights

    def scores_at(self, values: Values) -> np.ndarray:
        """The slope in eta of the log density of each row's response, as rows by draws."""
        return fisher.scores(self.family, self.rows.response[:, None], values)

    @cached_property
    def scores(self) -> np.ndarray:
        """The slope of each row's log-likelihood in eta, times its frequency weight."""
        return self.rows.counts * self.scores_at(self.values())[:, 0]

    @cached_property
    def penalty(self) -> float:
        """Minus twice the log prior."""
        return float(self.prior_residual @ self.prior_residual + self.effects @ self.effects)

    @cached_property
    def value(self) -> float:
        """The penalised log-likelihood."""
        return self._log_likelihood(self.values()) - self.penalty / 2

    @property
    def spare(self) -> int:
        """The residual degrees of freedom: the rows, less the unpenalised coefficients."""
        return len(self.eta) - max(self.dense.shape[1] - len(self.prior_residual), 0)

    @property
    def fixed(self) -> np.ndarray:
        """``eta`` without group effects and offset."""
        offset = self.rows.offset
        return self.eta - self.grouped @ self.effects - (0 if offset is None else offset)

    def _log_likelihood(self, values: Values) -> float:
        """The rows' total log-likelihood, averaged over the draws; -inf if it is not finite."""
        rows = self.rows
        with np.errstate(all="ignore"):
            density = self.family.logpdf(rows.response[:, None], values)
            total = np.where(rows.counts > 0, density.mean(axis=1), 0) @ rows.counts
        return float(total) if np.isfinite(total) else -np.inf

    @cached_property
    def _factors(self) -> tuple[Elimination, Any]:
        """Factorise the penalised information matrix, to solve for Newton steps.

        Returns the block elimination of the random effects, and the Cholesky factor of the
        coefficients' precision that remains.
        """
        system = eliminate(self.dense, self.grouped, self.weights)
        prior = self.prior_root.T @ self.prior_root
        diagonal = np.diag(system.gram + prior)
        ridge = _RIDGE * (diagonal + diagonal.sum() / max(100 * len(diagonal), 1))
        return system, linalg.cho_factor(system.information + prior + np.diag(ridge))

    def solve(self, values: np.ndarray, dense: Any = 0.0, grouped: Any = 0.0) -> tuple[Any, Any]:
        """Multiply a gradient by the inverse curvature: the step of (coefficients, effects).

        The gradient is the sum of ``values`` in each row's eta, ``dense`` in the coefficients and
        ``grouped`` in the effects. Each may have a last axis, for several gradients at once.
        """
        system, factor = self._factors
        effects = system.solve_effects(self.grouped.T @ values + grouped)
        gradient = self.dense.T @ values + dense - system.cross.T @ effects
        coef = linalg.cho_solve(factor, gradient, check_finite=False)
        return coef, effects - system.absorbed @ coef

    def covariance(self) -> tuple[np.ndarray, Any]:
        """The approximate posterior Cov(coefficients), and Cov(random effects, coefficients)."""
        return self.solve(np.zeros((len(self.eta), 1)), np.eye(self.dense.shape[1]))

    @cached_property
    def slope_precision(self) -> np.ndarray:
        """The coefficients' posterior precision, with the direction of the intercept left free."""
        precision = np.linalg.inv(self.covariance()[0])
        constant = np.linalg.lstsq(self.dense, np.ones(len(self.eta)), rcond=None)[0]
        along = constant @ precision
        return precision - np.outer(along, along) / (along @ constant + 1e-300)

    def moved(self, step: tuple[Any, Any]) -> np.ndarray:
        """The change in each row's linear predictor from a step in (coefficients, effects)."""
        return self.dense @ step[0] + self.grouped @ step[1]

    def _towards_mode(self, scores: np.ndarray) -> tuple[Any, Any]:
        """Newton's step of (coefficients, effects), given the rows' ``scores``."""
        return self.solve(scores, -self.prior_root.T @ self.prior_residual, -self.effects)

    def gradient_along(self, step: tuple[Any, Any], change: np.ndarray) -> Any:
        """The penalised log-likelihood's derivative along a ``step`` in (coefficients, effects).

        ``change`` is what that step adds to each row's linear predictor.
        """
        return (
            self.scores @ change
            - self.prior_residual @ self.prior_root @ step[0]
            - self.effects @ step[1]
        )

    def _scoring_step(self) -> newton.Step[PenalisedFit]:
        """The step of Fisher scoring from this point."""
        coef, effects = step = self._towards_mode(self.scores)
        change = self.moved(step)

        def take(length: float) -> tuple[PenalisedFit, float, float]:
            """The fit after ``length`` times the step, its objective, and inf for no gradient."""
            trial = replace(
                self,
                eta=self.eta + length * change,
                prior_residual=self.prior_residual + length * self.prior_root @ coef,
                effects=self.effects + length * effects,
            )
            return trial, trial.value, np.inf

        return newton.Step(self.value, self.gradient_along(step, change), take)

    def maximised(self) -> PenalisedFit:
        """The mode at the present ``auxiliary`` parameters, by Fisher scoring."""
        steps = fisher.scoring_steps(self.family)
        model, last, end = newton.climb(self, PenalisedFit._scoring_step, _TOLERANCE, steps)
        if last and end == "converged" and (final := last.take(1.0)[0]).value >= model.value - 1e-9:
            return final
        return model

    def projected(self, columns: np.ndarray, weights: Any = 1.0) -> np.ndarray:
        """The weighted least-squares projection of ``columns`` onto the model's design matrix."""
        weighted = self.dense.T * weights
        basis = whitening(weighted @ self.dense)
        return self.dense @ (basis @ (basis.T @ (weighted @ columns)))

    def extended(self, *blocks: np.ndarray) -> PenalisedFit:
        """Refit with these ``blocks`` of columns added to the design matrix, unpenalised."""
        if not blocks:
            return self.maximised()
        columns = np.hstack(blocks)
        columns = columns @ whitening(columns.T @ columns)
        if not len(self.prior_residual):
            columns = columns - self.projected(columns)
            columns = columns @ whitening(columns.T @ columns, relative=False)
        dense = np.column_stack([self.dense, columns / np.sqrt(self.weights.mean())])
        root = np.pad(self.prior_root, ((0, 0), (0, columns.shape[1])))
        return replace(self, dense=dense, prior_root=root).maximised()

    def prior_gradients(self, count: int, rng: np.random.Generator) -> tuple[Any, Any]:
        """``count`` prior draws of the log prior's gradient in (coefficients, effects)."""
        dense = self.prior_root.T @ rng.standard_normal((len(self.prior_residual), count))
        return dense, rng.standard_normal((len(self.effects), count))

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows by ``count`` draws of eta, in opposite pairs, from a normal approximation.

        Residuals from a draw are independent under a right model, however much was fitted.
        """
        of_priors = self.prior_gradients(count // 2, rng)
        of_rows = np.sqrt(self.weights)[:, None] * rng.standard_normal((len(self.eta), count // 2))
        noise = self.moved(self.solve(of_rows, *of_priors))
        if np.isinf(unit := fisher.quadratic_range(self.family, self.values())):
            return self.eta[:, None] + np.hstack([noise, -noise])
        # Where outcomes are separated, or all censored, the approximation is far too wide.
        noise /= np.maximum(np.sqrt((noise**2).mean(axis=1, keepdims=True)) / (1.5 * unit), 1)
        eta = self.eta[:, None] + np.hstack([noise, -noise])
        # A skewed likelihood has its mean away from its mode.
        slopes = self.rows.counts * self.scores_at(self.values(eta)).mean(axis=1)
        shift = self.moved(self._towards_mode(slopes))
        return eta + shift.clip(-unit, unit)[:, None]

    def simulated(self, eta: np.ndarray, rng: np.random.Generator) -> Rows:
        """The rows with responses drawn at one ``eta``, and censored as the observed ones were."""
        rows = self.rows
        y = self.family.simulate(rng, self.values(eta[:, None]))[:, 0]
        if LEAST not in rows.known:
            return replace(rows, y=y)
        record = CensoringScheme(self.family, rows, rng).record(y)
        return replace(
            rows, y=record.y, known=rows.known | {LEAST: record.least, MOST: record.most}
        )

    def settled(self) -> PenalisedFit:
        """Maximise over the coefficients and the auxiliary parameters, such as sigma, in turn."""
        model = self.maximised()
        for _ in range(5 * bool(self.family.shifts)):
            eta = model.draws(2 if len(self.eta) > 2000 else 6, np.random.default_rng(0))
            shift = minimum(partial(model._loss, eta), self.family.shifts)[0]
            model = replace(model, auxiliary=model.family.moved(model.auxiliary, shift)).maximised()
            if np.abs(shift).max() < 0.15:
                break
        return model

    def carried(self, draws: Values, origin: Values) -> dict[str, Any]:
        """Recentre ``draws`` of auxiliary parameters, such as sigma, on this fit's estimates.

        Each is shifted, on its link scale, by the distance from ``origin`` to this fit's value.
        """
        moved = {}
        for name, own in self.auxiliary.items():
            link = self.family.free[name].scale
            if link == "log":  # A user's parameter may be negative.
                moved[name] = draws[name] * np.mean(own / origin[name])
            else:
                distance = np.mean(links.forward(link, own) - links.forward(link, origin[name]))
                moved[name] = links.inverse(link, links.forward(link, draws[name]) + distance)
        return moved

    def _loss(self, eta: np.ndarray, shift: np.ndarray) -> float:
        """Minus the log-likelihood at draws of ``eta``, with the auxiliary parameters shifted.

        A light penalty stops a parameter, such as nu, whose best value is infinite.
        """
        values = self.values(eta, self.family.moved(self.auxiliary, shift))
        return shift @ shift / 4 - self._log_likelihood(values)


def minimum(loss: Any, size: int) -> tuple[np.ndarray, float]:
    """Minimise a function of ``size`` numbers by Nelder-Mead from zero. Gives (argmin, minimum)."""
    simplex = np.vstack([np.zeros(size), -0.2 * np.eye(size)])
    options = {"initial_simplex": simplex, "xatol": 0.02, "fatol": 0.02}
    with np.errstate(all="ignore"):
        best = optimize.minimize(loss, np.zeros(size), method="Nelder-Mead", options=options)
    return best.x, float(best.fun)
