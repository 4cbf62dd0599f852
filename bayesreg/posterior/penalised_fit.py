"""A working copy of a fit: its mode on some rows, which a few Newton steps can move.

It answers "what if" without sampling again: with another column, or without one row. The scales
of the group effects and the smooths stay where the posterior has them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import splu

from bayesreg.data.rows import LEAST, MOST, MU, Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model import families, predictors
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA, BaseFamily, Values
from bayesreg.model.priors.monotone import MonotonePrior
from bayesreg.model.priors.splines import SplinePrior
from bayesreg.posterior.censoring.simulate_censoring import Scheme, completed

# Keeps the curvature invertible where outcomes are separated.
_RIDGE = 1e-11


def thinned(theta: np.ndarray, most: int) -> np.ndarray:
    """At most ``most`` of the draws, evenly spaced."""
    return theta[np.linspace(0, len(theta) - 1, min(most, len(theta))).astype(int)]


def scores(family: BaseFamily, y: Any, values: Values) -> np.ndarray:
    """The slope of each log density in eta."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(family.score(y, values), posinf=0, neginf=0)


def _observed_information(family: BaseFamily, values: Values) -> np.ndarray:
    """Minus the curvature in eta of what was recorded of each row of a censored response."""
    least, most = values[LEAST], values[MOST]
    with np.errstate(all="ignore"):
        bend = -family.partials(np.where(np.isinf(least), most, least), values, [(ETA, ETA)])[0]
    bend = np.nan_to_num(bend[:, 0], posinf=0, neginf=0)
    # Heavy tails and mixtures bend the other way in some rows; the others make up for those.
    upward = bend.clip(0)
    return (upward * max(bend.sum() / (upward.sum() + 1e-300), 0.2)).clip(1e-300)


def information(family: BaseFamily, values: Values) -> np.ndarray:
    """The variance of each row's score; ``values`` have one draw.

    Under censoring that depends on limits that the table does not hold, so the observed
    information stands in. It is right in a sum over rows, but varies with each row's outcome.
    """
    if family.censored:
        return _observed_information(family, values)

    def simulated(eta: np.ndarray, count: int) -> np.ndarray:
        cells = {**values, ETA: np.repeat(eta[:, None], count, axis=1)}
        y = family.simulate(np.random.default_rng(0), cells)
        # A trial fit can explain a zero as an extra one, and send its row's mean to overflow.
        return np.nan_to_num((scores(family, y, cells) ** 2).mean(axis=1), posinf=0) + 1e-300

    with np.errstate(all="ignore"):
        if (exact := family.information(values)) is not None:
            return exact[:, 0].clip(1e-300)
        eta = values[ETA][:, 0]
        if sum(np.ndim(value) == 2 for value in values.values()) > 1:
            return simulated(eta, 60)
        grid = np.unique(np.quantile(eta, np.linspace(0, 1, 17)))
        return np.exp(np.interp(eta, grid, np.log(simulated(grid, 600))))


def orthonormal(columns: np.ndarray, floor: float = 1e-9) -> np.ndarray:
    """T such that ``columns @ T`` is an orthonormal basis of their span, however ill-scaled."""
    norms = np.linalg.norm(columns, axis=0) + 1e-300
    if not len(norms):
        return np.zeros((0, 0))
    _, values, turn = np.linalg.svd(np.linalg.qr(columns / norms, mode="r"), full_matrices=False)
    kept = values > floor
    return turn[kept].T / values[kept] / norms[:, None]


def whitening(gram: np.ndarray, floor: float = 1e-11) -> np.ndarray:
    """As `orthonormal`, but from the cross-products: quicker, for columns of one scale."""
    values, turn = np.linalg.eigh(gram)
    kept = values > floor * values.max(initial=1e-280)
    return turn[:, kept] / np.sqrt(values[kept])


def _group_columns(posterior: Posterior, rows: Rows, parameter: str = MU) -> tuple[Any, np.ndarray]:
    """A parameter's group effects as sparse columns with a unit prior, and their means."""
    parts, starts = [], []
    for block, columns in zip(posterior.spec.group_priors, rows.groups, strict=True):
        if block.parameter != parameter:
            continue
        first, level, z = block.first, columns.codes, columns.values
        factor = block.covariance_factor(thinned(posterior.flat, 200))
        # A root of the mean covariance, which may be too nearly singular to be factorised itself.
        root = np.linalg.qr(factor.mT.reshape(-1, z.shape[1]), mode="r").T / np.sqrt(len(factor))
        (used, place), count, width = (
            np.unique(level, return_inverse=True),
            len(block.dim[1]),
            z.shape[1],
        )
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


def _smooth_columns(
    posterior: Posterior, rows: Rows, priors: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The first formula's curves and monotone terms: columns, means and prior sds.

    Without ``priors``, a curve's straight part is free, and so is the size of a monotone effect,
    which keeps its shape.
    """
    spec, draws = posterior.spec, thinned(posterior.flat, 1000)
    if not len(spec.layout.indices("basis")):
        return
    indices, x = predictors.dense(spec.layout, rows)
    for block in spec.blocks:
        if not (own := np.isin(indices, block.indices)).any():
            continue
        means = draws[:, block.indices].mean(axis=0)
        if isinstance(block, SplinePrior):
            sds = np.median(block.sds(draws), axis=0)
            sds[: 0 if priors else len(block.straight)] = np.inf
            yield x[:, own], means, sds
        elif isinstance(block, MonotonePrior) and priors:
            yield x[:, own], means, np.sqrt((draws[:, block.indices] ** 2).mean(axis=0))
        elif isinstance(block, MonotonePrior):
            shape = x[:, own] @ draws[:, block.needs[1:]].mean(axis=0)
            yield shape[:, None], np.zeros(1), np.full(1, np.inf)


def _at_middle(posterior: Posterior, rows: Rows) -> Values:
    """The family's values at the posterior mean, with each scalar at its median."""
    layout = posterior.spec.layout
    middle, scalars = posterior.flat.mean(axis=0), layout.indices("family")
    middle[scalars] = np.median(posterior.flat[:, scalars], axis=0)
    return predictors.values(layout, rows, middle[None])


@dataclass(frozen=True, eq=False)
class PenalisedFit:
    """A penalised likelihood at one point, whose linear predictor is ``eta``.

    A step d along ``dense`` turns the log prior into -|gap + root @ d|^2 / 2. The ``effects`` along
    the sparse columns ``grouped`` are standard normal. Each of the ``auxiliary`` parameters is one
    number, or a column if it has a formula.
    """

    family: BaseFamily
    rows: Rows
    eta: np.ndarray
    auxiliary: dict[str, Any]
    dense: np.ndarray
    root: np.ndarray
    gap: np.ndarray
    grouped: Any
    effects: np.ndarray

    @classmethod
    def of(
        cls, posterior: Posterior, rows: Rows, *, priors: bool, family: BaseFamily | None = None
    ) -> PenalisedFit:
        """Start at the posterior mean, under the fit's ``family`` or a part of it.

        Without ``priors``, a coefficient is free unless it shrinks to a learned scale, and there
        is an intercept: then only the formula's shape can be wrong.
        """
        spec = posterior.spec
        width, family = spec.layout.width, family or spec.family
        draws = posterior.flat[:, :width]
        coef, (grouped, effects) = draws.mean(axis=0), _group_columns(posterior, rows)
        values = _at_middle(posterior, rows)
        eta, auxiliary = values[ETA][:, 0], {name: values[name] for name in family.parameters}
        shrunk = [
            s for block in spec.blocks if block.hierarchical for s in block.indices if s < width
        ]
        root = np.zeros((len(shrunk), width))
        root[np.arange(len(shrunk)), shrunk] = (draws[:, shrunk] ** 2).mean(axis=0) ** -0.5
        gap, x = root @ coef, rows.x
        if priors and (normal := spec.root(partial=True)):
            root = np.vstack([root, normal.matrix])
            gap = np.append(gap, normal.matrix @ coef - normal.target)
        elif not priors and not spec.recipe.design.intercept:
            x, root = np.column_stack([x, np.ones(len(x))]), np.pad(root, ((0, 0), (0, 1)))
        for columns, means, sds in _smooth_columns(posterior, rows, priors):
            held = np.isfinite(sds)
            own = np.pad(np.diag(1 / sds)[held], ((0, 0), (x.shape[1], 0)))
            root = np.vstack([np.pad(root, ((0, 0), (0, len(sds)))), own])
            x, gap = np.hstack([x, columns]), np.append(gap, (means / sds)[held])
        weight = np.sqrt(information(family, values).mean())
        basis = orthonormal(np.vstack([weight * x, root]))
        return cls(family, rows, eta, auxiliary, x @ basis, root @ basis, gap, grouped, effects)

    @staticmethod
    def events(posterior: Posterior, rows: Rows) -> list[str]:
        """The parameters that have an `of_event`."""
        family = posterior.spec.family.uncensored
        return list(family.events_of(_at_middle(posterior, rows.take(slice(1)))))

    @classmethod
    def of_event(cls, posterior: Posterior, rows: Rows, parameter: str) -> PenalisedFit:
        """The logistic regression of the outcome whose chance ``parameter`` sets, on its terms.

        It starts at the fit's own logits, so all else that they depend on is as an offset.
        """
        if posterior.spec.family.censored:
            posterior, rows = completed(posterior, rows)
        value, logits = posterior.spec.family.events_of(_at_middle(posterior, rows))[parameter]
        x = np.ones((len(rows), 1))
        if parameter in rows.parameters:
            x = np.hstack([x, rows.fixed(parameter).x])
        eta = np.broadcast_to(logits, x[:, :1].shape)[:, 0].clip(-30, 30)
        events = Rows.of(rows.index, x, 1.0 * (rows.response == value), rows.weights)
        family, dense = families.get("bernoulli"), x @ orthonormal(x / 2)
        nothing = np.zeros((0, dense.shape[1])), np.zeros(0)
        return cls(
            family, events, eta, {}, dense, *nothing, *_group_columns(posterior, rows, parameter)
        )

    def values(self, eta: np.ndarray | None = None, auxiliary: Values | None = None) -> Values:
        """What the family receives, as rows by draws; by default, at this point."""
        known = {name: v[:, None] for name, v in self.rows.known.items()}
        eta = self.eta[:, None] if eta is None else eta
        return {**known, **(auxiliary or self.auxiliary), ETA: eta}

    @cached_property
    def unit_weights(self) -> np.ndarray:
        """The information in one unit of each row."""
        return information(self.family, self.values())

    @cached_property
    def weights(self) -> np.ndarray:
        """The information in each row."""
        return self.rows.counts * self.unit_weights

    @cached_property
    def scores(self) -> np.ndarray:
        """The slope of each row's log-likelihood in eta."""
        rows = self.rows
        return rows.counts * scores(self.family, rows.response[:, None], self.values())[:, 0]

    @cached_property
    def penalty(self) -> float:
        """Minus twice the log prior."""
        return float(self.gap @ self.gap + self.effects @ self.effects)

    @cached_property
    def value(self) -> float:
        """The penalised log-likelihood."""
        return self._log_likelihood(self.values()) - self.penalty / 2

    @property
    def spare(self) -> int:
        """The rows that are left once the free coefficients are fitted."""
        return len(self.eta) - max(self.dense.shape[1] - len(self.gap), 0)

    @property
    def fixed(self) -> np.ndarray:
        """``eta`` without group effects and offset."""
        offset = self.rows.offset
        return self.eta - self.grouped @ self.effects - (0 if offset is None else offset)

    def _log_likelihood(self, values: Values) -> float:
        rows = self.rows
        with np.errstate(all="ignore"):
            density = self.family.logpdf(rows.response[:, None], values)
            total = np.where(rows.counts > 0, density.mean(axis=1), 0) @ rows.counts
        return float(total) if np.isfinite(total) else -np.inf

    @cached_property
    def _factors(self) -> tuple[Any, np.ndarray, np.ndarray, Any]:
        """The curvature, factorised by eliminating the group effects first."""
        weighted, size = self.dense * self.weights[:, None], len(self.effects)
        inner: Any = np.asarray
        if size:
            among = self.grouped.T @ (self.grouped * self.weights[:, None]) + sparse.eye_array(size)
            inner = splu(among.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}).solve
        cross = self.grouped.T @ weighted
        carried, own = inner(cross), self.dense.T @ weighted + self.root.T @ self.root
        ridge = _RIDGE * (np.diag(own) + np.diag(own).sum() / max(100 * len(own), 1))
        return inner, cross, carried, linalg.cho_factor(own - cross.T @ carried + np.diag(ridge))

    def solve(self, values: np.ndarray, dense: Any = 0.0, grouped: Any = 0.0) -> tuple[Any, Any]:
        """The step that answers a pull of ``values`` on the rows, and others on its parts."""
        inner, cross, carried, factor = self._factors
        effects = inner(self.grouped.T @ values + grouped)
        pull = self.dense.T @ values + dense - cross.T @ effects
        coef = linalg.cho_solve(factor, pull, check_finite=False)
        return coef, effects - carried @ coef

    def moved(self, step: tuple[Any, Any]) -> np.ndarray:
        """What a step adds to eta."""
        return self.dense @ step[0] + self.grouped @ step[1]

    def newton(self, slopes: np.ndarray) -> tuple[Any, Any]:
        """The step towards the mode, given the rows' scores."""
        return self.solve(slopes, -self.root.T @ self.gap, -self.effects)

    def maximised(self) -> PenalisedFit:
        """The mode at the present ``auxiliary``, by Fisher scoring."""
        model = self
        for _ in range(1 if self.family.normal else 25):
            coef, effects = step = model.newton(model.scores)
            change = model.moved(step)
            for size in 0.5 ** np.arange(20):
                trial = replace(
                    model,
                    eta=model.eta + size * change,
                    gap=model.gap + size * model.root @ coef,
                    effects=model.effects + size * effects,
                )
                if trial.value >= model.value - 1e-9:
                    break
            else:
                break
            model, gain = trial, trial.value - model.value
            if not gain > 1e-3:
                break
        return model

    def projected(self, columns: np.ndarray, weights: Any = 1.0) -> np.ndarray:
        """The part of ``columns`` that ``dense`` accounts for, by weighted least squares."""
        weighted = self.dense.T * weights
        turn = whitening(weighted @ self.dense)
        return self.dense @ (turn @ (turn.T @ (weighted @ columns)))

    def extended(self, columns: np.ndarray) -> PenalisedFit:
        """The mode with more columns, whose coefficients are free."""
        columns = columns @ whitening(columns.T @ columns)
        if not len(self.gap):
            columns = columns - self.projected(columns)
            values, turn = np.linalg.eigh(columns.T @ columns)
            columns = columns @ (turn[:, values > 1e-11] / np.sqrt(values[values > 1e-11]))
        dense = np.column_stack([self.dense, columns / np.sqrt(self.weights.mean())])
        root = np.pad(self.root, ((0, 0), (0, columns.shape[1])))
        return replace(self, dense=dense, root=root).maximised()

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows by ``count`` draws of eta, in opposite pairs, from a normal approximation.

        Residuals from a draw are independent under a right model, however much was fitted.
        """

        def normal(size: int) -> np.ndarray:
            return rng.standard_normal((size, count // 2))

        pulls = self.root.T @ normal(len(self.gap)), normal(len(self.effects))
        noise = self.moved(
            self.solve(np.sqrt(self.weights)[:, None] * normal(len(self.eta)), *pulls)
        )
        family, unit = self.family, 1.0
        if family.additive and not family.censored:
            return self.eta[:, None] + np.hstack([noise, -noise])
        if family.censored and not family.discrete:  # One noise sd, on the scale of eta.
            unit = information(family.untruncated, self.values()).mean() ** -0.5
        # Where outcomes are separated, or all censored, the approximation is far too wide.
        noise /= np.maximum(np.sqrt((noise**2).mean(axis=1, keepdims=True)) / (1.5 * unit), 1)
        eta, rows = self.eta[:, None] + np.hstack([noise, -noise]), self.rows
        # A skewed likelihood has its mean away from its mode.
        slopes = scores(family, rows.response[:, None], self.values(eta))
        shift = self.moved(self.newton(rows.counts * slopes.mean(axis=1)))
        return eta + shift.clip(-unit, unit)[:, None]

    def simulated(self, eta: np.ndarray, rng: np.random.Generator) -> Rows:
        """The rows with responses drawn at one ``eta``, and censored as the observed ones were."""
        rows, y = self.rows, self.family.simulate(rng, self.values(eta[:, None]))[:, 0]
        if not self.family.censored:
            return replace(rows, y=y)
        record = Scheme(self.family, rows, rng).record(y)
        return replace(
            rows, y=record.y, known=rows.known | {LEAST: record.least, MOST: record.most}
        )

    def settled(self) -> PenalisedFit:
        """The mode, with the family's further parameters fitted too."""
        model = self.maximised()
        for _ in range(5 * bool(self.family.shifts)):
            eta = model.draws(2 if len(self.eta) > 2000 else 6, np.random.default_rng(0))
            shift = model._best_shift(eta)
            model = replace(model, auxiliary=model.shifted(shift)).maximised()
            if np.abs(shift).max() < 0.15:
                break
        return model

    def shifted(self, shift: np.ndarray) -> dict[str, Any]:
        """``auxiliary``, after `BaseFamily.moved`."""
        return self.family.moved(self.auxiliary, shift)

    def carried(self, draws: Values, origin: Values) -> dict[str, Any]:
        """Move ``draws`` of the further parameters as far as this model's lie from ``origin``."""
        moved = {}
        for name, own in self.auxiliary.items():
            link = self.family.free[name].scale
            if link == "log":  # A user's parameter may be negative.
                moved[name] = draws[name] * np.mean(own / origin[name])
            else:
                gap = np.mean(links.forward(link, own) - links.forward(link, origin[name]))
                moved[name] = links.inverse(link, links.forward(link, draws[name]) + gap)
        return moved

    def _best_shift(self, eta: np.ndarray) -> np.ndarray:
        def loss(shift: np.ndarray) -> float:
            # The penalty stops a parameter, such as nu, whose best value is infinite.
            return shift @ shift / 4 - self._log_likelihood(self.values(eta, self.shifted(shift)))

        return minimum(loss, self.family.shifts)[0]


def minimum(loss: Any, size: int) -> tuple[np.ndarray, float]:
    """Minimise a negative log-likelihood of a few shifts from zero; it may be infinite."""
    simplex = np.vstack([np.zeros(size), -0.2 * np.eye(size)])
    options = {"initial_simplex": simplex, "xatol": 0.02, "fatol": 0.02}
    with np.errstate(all="ignore"):
        best = optimize.minimize(loss, np.zeros(size), method="Nelder-Mead", options=options)
    return best.x, float(best.fun)
