"""Starting values and default priors for a curve, from least squares begun at many points.

Nothing is known of a parameter's size, so candidates are drawn from the sizes that the table
suggests. Parameters in which the curve is linear are solved for at each candidate (Golub and
Pereyra, 1973), and the best candidates are refined by Levenberg-Marquardt. Group effects are zero.

Each default prior is centred on the best optimum. Its sd is 2.5 times the standard error that one
row would leave if the noise were as large as the whole spread of y, as for a linear model's slopes.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.rows import Rows
from bayesreg.model.families import links
from bayesreg.model.terms.nonlinear import Nonlinear, name_of, names_in, operands

_CANDIDATES = 6000
_REFINED = 24
_SCANNED_ROWS = 200
# An optimum this far below the best, in log-likelihood, holds no mass; within the second it ties.
_RIVAL = 12.0
_TIED = 1e-3
_MOST_OPTIMA = 4
# A parameter whose standard error the others inflate by more than this is not told apart from them.
_MOST_INFLATION = 300.0


class Target(NamedTuple):
    """What least squares aims at: ``mean`` estimates mu in each row, and ``curve`` the curve.

    With a ``shift`` the two are compared as log(mu + shift). With ``any_level`` they are compared
    up to a constant, which cutpoints supply.
    """

    mean: np.ndarray
    curve: np.ndarray
    shift: float | None = None
    any_level: bool = False


class Optimum(NamedTuple):
    """Coefficients, with the Gaussian profile log-likelihood there, less a constant."""

    coefficients: np.ndarray
    height: float


def _degree(node: ast.expr, names: set[str]) -> float:
    """The degree of an expression as a polynomial in ``names``; infinite if it is none."""
    if names.isdisjoint(names_in(node)) or name_of(node):
        return float(name_of(node) in names)
    degrees = [_degree(operand, names) for operand in operands(node)]
    match node:
        case ast.BinOp(op=ast.Add() | ast.Sub()) | ast.UnaryOp():
            return max(degrees)
        case ast.BinOp(op=ast.Mult()):
            return sum(degrees)
        case ast.BinOp(op=ast.Div()) if not degrees[1]:
            return degrees[0]
    return np.inf


def _denominators(tree: ast.expr) -> list[str]:
    """The columns and parameters by which an expression divides directly."""
    quotients = (n for n in ast.walk(tree) if isinstance(n, ast.BinOp) and type(n.op) is ast.Div)
    return sorted(set(filter(None, (name_of(node.right) for node in quotients))))


def _plausible_values(columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Candidates for one parameter: a column's values or spreads, their inverses, or any size."""

    def log_uniform(low: float, high: float) -> np.ndarray:
        """Random sizes between two bounds, uniform in their logs."""
        return np.exp(rng.uniform(np.log(low), np.log(high), _CANDIDATES))

    pools = [log_uniform(0.1, 10)] * 2 + [log_uniform(1e-8, 1e8)]
    for column in (column[np.isfinite(column)] for column in columns.T):
        if len(column) and (sd := column.std()):
            values = rng.choice(column, _CANDIDATES)
            sizes = sd * log_uniform(0.01, 10)
            values += rng.normal(0, 0.1, _CANDIDATES) * np.minimum(np.abs(values), sd)
            pools += [values, sizes, 1 / sizes, 1 / values]
            pools.append(
                np.where(rng.random(_CANDIDATES) < 0.5, np.exp(values), np.log(abs(values)))
            )
    drawn = np.array(pools)[rng.integers(len(pools), size=_CANDIDATES), np.arange(_CANDIDATES)]
    return np.where(rng.random(_CANDIDATES) < 0.3, -drawn, drawn)


@dataclass(frozen=True)
class CurveFit:
    """Least squares for a curve. Coefficients are those of its inner formulas, end to end."""

    term: Nonlinear
    rows: Rows
    data: np.ndarray
    target: Target

    @cached_property
    def links(self) -> dict[str, str]:
        """The link of each inner parameter."""
        return self.term.state["links"]

    @cached_property
    def designs(self) -> dict[str, tuple[np.ndarray, Any, slice]]:
        """Each inner parameter's fixed columns, its offset, and its part of the coefficients."""
        designs = {}
        end = 0
        for name in self.links:
            own = self.rows.fixed(name)
            part = slice(end, end := end + own.x.shape[1])
            designs[name] = own.x, 0.0 if own.offset is None else own.offset, part
        return designs

    @cached_property
    def weights(self) -> np.ndarray:
        """The root of each row's weight."""
        return np.sqrt(self.rows.counts * self.rows.trials) / self.rows.known.get("sigma", 1.0)

    def is_one_number(self, name: str) -> bool:
        """Whether a parameter's fixed part is an intercept alone."""
        x, offset, _ = self.designs[name]
        return x.shape[1] == 1 and bool((x == 1).all() and not np.any(offset))

    def thinned(self, size: int) -> CurveFit:
        """The same problem on at most ``size`` rows, spread evenly over the response."""
        at = np.argsort(self.target.mean, kind="stable")[:: -(-len(self.rows) // size)]
        target = self.target._replace(mean=self.target.mean[at], curve=self.target.curve[at])
        return replace(self, rows=self.rows.take(at), data=self.data[at], target=target)

    def curve(self, coefficients: np.ndarray) -> np.ndarray:
        """The curve in each row."""
        values = {
            name: links.inverse(self.links[name], x @ coefficients[part] + offset)
            for name, (x, offset, part) in self.designs.items()
        }
        return self.term.curve(self.data.T, values)

    def errors(self, curve: np.ndarray) -> np.ndarray:
        """Weighted residuals along the last axis; NaN where the family does not allow the curve."""
        mean, _, shift, any_level = self.target
        mu = curve if any_level else links.inverse(self.term.link, curve)
        errors = mu - mean if shift is None else np.log((mu + shift) / (mean + shift))
        if any_level:
            errors = errors - errors.mean(axis=-1, keepdims=True)
        return np.where(np.isnan(self.term.eta(curve)), np.nan, self.weights * errors)

    def scan(self, given: Mapping[str, float], rng: np.random.Generator) -> list[dict[str, float]]:
        """The best constant value of every parameter in each batch of random candidates."""
        columns = np.column_stack([self.data, self.data, self.target.curve])
        values = {name: _plausible_values(columns, rng) for name in self.links}
        for name, link in self.links.items():
            if name in given:
                values[name] = np.full(_CANDIDATES, given[name])
            elif link != "identity":
                values[name] = abs(values[name]) if link == "log" else rng.random(_CANDIDATES)

        def curves(**changes: Any) -> np.ndarray:
            """The curve as candidates by rows, with some parameters set to other values."""
            each = {name: np.reshape(value, (-1, 1)) for name, value in (values | changes).items()}
            return self.term.curve(self.data.T, each) + np.zeros((_CANDIDATES, len(self.data)))

        linear: list[str] = []
        for name in self.links:
            if name not in given and _degree(self.term.tree, {name, *linear}) == 1:
                linear.append(name)
        if linear:
            zeros = dict.fromkeys(linear, 0.0)
            rest = curves(**zeros)
            x = np.stack([curves(**zeros | {name: 1.0}) - rest for name in linear], axis=-1)
            x, y = (np.nan_to_num(v, posinf=0, neginf=0) for v in (x, self.target.curve - rest))
            sizes = abs(x).max(axis=1, keepdims=True) + 1e-300
            solved = (np.linalg.pinv(x / sizes, 1e-8) @ y[..., None])[..., 0] / sizes[:, 0]
            # Every other candidate keeps its draws, for when the solution is out of mu's range.
            for name, best in zip(linear, solved.T, strict=True):
                values[name] = np.where(np.arange(_CANDIDATES) % 4, best, values[name])
        losses = np.square(self.errors(curves())).sum(axis=1)
        losses += sum(0 * links.forward(self.links[name], v) for name, v in values.items())
        batches = np.where(np.isfinite(losses), losses, np.inf).reshape(_REFINED, -1)
        best = batches.argmin(axis=1) + batches.shape[1] * np.arange(_REFINED)
        return [{name: v[k] for name, v in values.items()} for k in best if np.isfinite(losses[k])]

    def constant(self, values: Mapping[str, float]) -> np.ndarray:
        """The coefficients that come nearest to giving each parameter its one value."""
        return np.concatenate(
            [
                np.linalg.lstsq(x, links.forward(self.links[p], values[p]) - offset + 0 * x[:, 0])[
                    0
                ]
                for p, (x, offset, _) in self.designs.items()
            ]
        )

    def refine(self, start: np.ndarray) -> Optimum:
        """The optimum that Levenberg-Marquardt reaches from ``start``."""
        # MINPACK needs as many residuals as coefficients, and takes its steps relative to each.
        padding = np.zeros(len(start))
        steps = self.steps(start)

        def errors(moves: np.ndarray) -> np.ndarray:
            """The residuals after these relative moves from ``start``, made finite for MINPACK."""
            found = self.errors(self.curve(start + steps * (moves - 1)))
            return np.append(np.nan_to_num(found, nan=1e100).clip(-1e100, 1e100), padding)

        options = {"full_output": True, "ftol": 1e-9, "maxfev": 60 * (len(start) + 1)}
        moves, _, info, *_ = optimize.leastsq(errors, np.ones(len(start)), **options)
        squares = max(info["fvec"] @ info["fvec"], 1e-300)
        height = -self.rows.counts.sum() / 2 * np.log(squares) if squares < 1e200 else -np.inf
        return Optimum(start + steps * (moves - 1), height)

    def steps(self, coefficients: np.ndarray) -> np.ndarray:
        """For each coefficient, the change that would move its predictor by its own size."""
        steps = []
        for x, _, part in self.designs.values():
            size = np.abs(x @ coefficients[part]).max() or 1.0
            steps.append(size / np.where(x.any(axis=0), np.abs(x).max(axis=0), 1.0))
        return np.concatenate(steps)

    def tangent(self, coefficients: np.ndarray) -> np.ndarray:
        """Rows by coefficients: the slopes of the curve, by central differences."""
        slopes = [
            (self.curve(coefficients + step) - self.curve(coefficients - step)) / (2 * step.sum())
            for step in np.diag(1e-6 * self.steps(coefficients))
        ]
        return np.nan_to_num(np.column_stack(slopes), posinf=0, neginf=0)

    def distinct(self, optima: list[Optimum], most: int) -> list[Optimum]:
        """The first optima that differ, by the size of the change in any predictor."""
        kept: list[Optimum] = []
        for optimum in optima:
            changes = ((optimum.coefficients - c) / self.steps(c) for c, _ in kept)
            if len(kept) < most and all(abs(change).max() > 1e-2 for change in changes):
                kept.append(optimum)
        return kept

    def optima(self, given: Mapping[str, float]) -> list[Optimum]:
        """The optima that may hold mass, the best first.

        Of several that tie, such as a curve and its mirror image, the first is the one reached
        from the ``given`` values, and then it is the only one. Otherwise it has the most positive
        coefficients.
        """
        rng = np.random.default_rng(0)
        few = self.thinned(_SCANNED_ROWS)
        found = []
        for values in [given, {}] if given else [given]:
            starts = {tuple(self.constant(start)): None for start in few.scan(values, rng)}
            rough = sorted(map(few.refine, map(np.array, starts)), key=lambda each: -each.height)
            found.append(
                [self.refine(start) for start, _ in self.distinct(rough, 2 * _MOST_OPTIMA)]
            )
        top = max((height for each in found for _, height in each), default=-np.inf)
        if not np.isfinite(top):
            raise BayesRegError(
                f"The curve {self.term.source.text} is not finite, or is outside the range of the "
                f"family's mu, in some row at every one of {_CANDIDATES:,} starting values of "
                f"{listing(self.links)}. Look for a log or a root of a negative number, or a "
                f"division by zero. If the curve is right, pass start= with a value for each."
            )
        every = sorted((o for own in found for o in own), key=lambda each: -each.height)
        tied = [o for o in found[0] if o.height > top - _TIED] or every[:1]
        tied.sort(
            key=lambda each: ((each.coefficients > 0).sum(), *each.coefficients), reverse=True
        )
        rivals = [o for o in every if top - _RIVAL < o.height <= top - _TIED]
        return self.distinct([*tied[: 1 if given else None], *rivals], _MOST_OPTIMA)


def _unit_sds(fit: CurveFit, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each coefficient's standard error from one row of unit noise: alone, and jointly."""
    tangent = fit.tangent(coefficients)
    counts = fit.rows.counts
    # Each formula's level and its slopes about the means, so that no origin matters.
    for x, _, part in fit.designs.values():
        if (x[:, 0] == 1).all():
            means = np.average(x[:, 1:], axis=0, weights=counts)
            tangent[:, part][:, 1:] -= np.outer(tangent[:, part.start], means)
    x = tangent * np.sqrt(counts / counts.sum())[:, None]
    sizes = np.linalg.norm(x, axis=0)
    alone = 1 / np.where(sizes > 0, sizes, np.nan)
    _, values, axes = np.linalg.svd(np.nan_to_num(x * alone), full_matrices=len(x) < len(sizes))
    values = np.pad(values, (0, len(sizes) - len(values))).clip(1e-12)
    return alone, alone * np.linalg.norm(axes / values[:, None], axis=0)


def learn(fit: CurveFit, given: Mapping[str, float]) -> Nonlinear:
    """The term, with the starts and the priors' scales that these rows teach."""
    with np.errstate(all="ignore"):
        optima = fit.optima(given)
        best = optima[0].coefficients
        counts = fit.rows.counts
        curve = fit.curve(best)
        spread = max(fit.target.curve.std(), curve.std())
        size = float(np.sqrt(np.mean(np.square(curve[np.isfinite(curve)]))))
        (alone, together), *others = (_unit_sds(fit, each.coefficients) for each in optima)
        # Along a ridge every point is an optimum, and the prior is all that picks among them. So a
        # rival that has run off along one is no reason to widen the priors.
        ridge = ~(together < _MOST_INFLATION * alone)
        isolated = [(joint < _MOST_INFLATION * single).all() for single, joint in others]
        optima = list(compress(optima, [True, *isolated]))
        sds = (spread or 1.0) * np.where(ridge, _MOST_INFLATION * alone, together)
        sds = np.where(np.isfinite(sds), sds, fit.steps(best))
    scales = {}
    starts = [dict[str, list[float]]() for _ in optima]
    for name, (x, offset, part) in fit.designs.items():
        for start, (coefficients, _) in zip(starts, optima, strict=True):
            start[name] = coefficients[part].tolist()
        predictors = np.array([x @ start[name] + offset for start in starts])
        centre = np.average(predictors[0], weights=counts)
        has_level = bool((x[:, 0] == 1).all())
        sizes = x.std(axis=0) if has_level else np.sqrt(np.square(x).mean(axis=0))
        # The priors reach every optimum, so that the data decide among them.
        effect = max((sds[part] * sizes).max(), predictors.std(axis=1).max())
        level = max(2.5 * sds[part.start] * has_level, 2.5 * effect, abs(predictors - centre).max())
        if has_level:
            effect = max(effect, np.nan_to_num(alone[part.start] * spread) or level / 2.5)
        scales[name] = [float(centre), float(level), float(effect if has_level else level / 2.5)]
    divisors = [
        name
        for name in _denominators(fit.term.tree)
        if fit.links.get(name) == "identity" and fit.is_one_number(name)
        if all(start[name][0] > 0 for start in starts)
    ]
    state = {"scales": scales, "starts": starts, "divisors": divisors, "size": size}
    return replace(fit.term, state=fit.term.state | state)
