"""Differentiate a mean in one column of the table, and find the jumps that no slope can see."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas import expression
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.rows import MU, Rows
from bayesreg.model import predictors
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA, Values
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.posterior.prediction.population_predictor import PopulationPredictor

_STEP, _SHRINKS = 1e-5, 10
_PIECES, _ZOOMS = 16, 8
_JUMPING_CALLS = ("floor", "ceil", "sign")
_JUMPING_NODES = (ast.Compare, ast.FloorDiv, ast.Mod)


def jumps(recipe: Recipe, factor: Factor, frame: pd.DataFrame, name: str) -> bool:
    """Whether the factor can jump as the column ``name`` moves over its range in ``frame``."""
    if factor.levels is not None:
        return True
    parsed = expression.parse(factor.source.code, frozenset(recipe.functions))
    for node in ast.walk(parsed.tree):
        called = ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else ""
        if isinstance(node, _JUMPING_NODES) or called in _JUMPING_CALLS:
            inside = (getattr(n, "id", getattr(n, "value", None)) for n in ast.walk(node))
            if any(isinstance(value, str) and value == name for value in inside):
                return True
    # The text shows nothing of a user's function, nor of a step such as abs(x) / x.
    if not set(parsed.calls) & {*recipe.functions, "abs", "np.abs"}:
        return False
    try:
        return _search(recipe, factor, frame[list(parsed.columns)], name)
    except BayesRegError:  # Between the rows it has no value, and so no slope.
        return True


def _search(recipe: Recipe, factor: Factor, frame: pd.DataFrame, name: str) -> bool:
    """Zoom in on the oddest piece of many intervals: only at a jump does its rise persist."""
    x = frame[name].to_numpy(dtype=float)
    edges = np.unique(np.quantile(x, np.linspace(0, 1, 129), method="inverted_cdf"))
    # Short intervals show a small jump; whole ranges one whose place depends on other columns.
    low, high = np.append(edges[:-1], [x.min()] * 64), np.append(edges[1:], [x.max()] * 64)
    at = np.arange(len(low))
    probes = frame.iloc[
        np.random.default_rng(0).integers(len(x), size=len(low)).repeat(_PIECES + 1)
    ]
    rises, sizes = [], []
    for _ in range(_ZOOMS):
        grid = np.linspace(low, high, _PIECES + 1, axis=1)
        probes[name] = grid.ravel()
        values = factor.values(expression.Evaluator(probes, recipe.state, recipe.functions))
        sizes.append(np.ptp(values, axis=0))
        steps = np.diff(values.reshape(*grid.shape, -1), axis=1) / (sizes[0] + 1e-300)
        odd = np.abs(steps - np.median(steps, axis=1, keepdims=True)).max(axis=2)
        piece = odd.argmax(axis=1)
        low, high = grid[at, piece], grid[at, piece + 1]
        rises.append(np.abs(steps[at, piece]).max(axis=1))
    return bool((rises[-1] > np.maximum(1e-4, rises[-2] / 2)).any())


def _cells(rows: Rows) -> np.ndarray:
    """All that the linear predictor is linear in."""
    return np.hstack([columns.values for columns in rows.terms])


def _as_rows(cells: np.ndarray, like: Rows) -> Rows:
    parts = np.hsplit(cells, np.cumsum([columns.values.shape[1] for columns in like.terms]))
    terms = (c._replace(values=part) for c, part in zip(like.terms, parts, strict=False))
    return replace(like, terms=tuple(terms))


def derivative(
    encode: Callable[[pd.DataFrame], Rows],
    rows: Rows,
    frame: pd.DataFrame,
    name: str,
    known: np.ndarray,
) -> Rows | None:
    """The slope of ``rows``, the encoded ``frame``; None if it is infinite, or zero throughout.

    Differences stay within the ``known`` values' range. Each row's step shrinks until a quarter of
    it gives the same slope, as log1p(x) needs at 0 when other rows are in the thousands.
    """
    x = frame[name].to_numpy(dtype=float)
    low, high = min(x.min(), known.min()), max(x.max(), known.max())
    step = np.full(len(x), _STEP * (known.std() or np.abs(x).max() or 1.0))
    if low > 0 or high < 0:  # A logarithm bends ever faster towards zero.
        step = np.minimum(step, 100 * _STEP * np.abs(x))
    least = 32 * np.spacing(np.abs(x))
    step = np.maximum(step, least)

    def quotient(at: np.ndarray, size: np.ndarray) -> np.ndarray:
        ends, part = np.array([x[at] - size, x[at] + size]), frame.iloc[at]
        ends, cells = np.clip(ends, low, high) if high > low else ends, []
        for end in ends:
            part[name] = end
            cells.append(_cells(encode(part)))
        return (cells[1] - cells[0]) / (ends[1] - ends[0])[:, None]

    slope, at = _cells(rows), np.arange(len(x))
    rounding = 64 * np.spacing(np.abs(slope)) / step[:, None]
    for _ in range(_SHRINKS):
        coarse, fine = quotient(at, step[at]), quotient(at, step[at] / 4)
        # At the ends of the range a difference is one-sided; extrapolating removes that error.
        slope[at] = (4 * fine - coarse) / 3
        allowed = 1e-3 * (np.abs(fine) + np.abs(slope).mean(axis=0)) + rounding[at]
        if not len(at := at[(np.abs(fine - coarse) > allowed).any(axis=1)]):
            return _as_rows(slope, rows) if slope.any() else None
        step[at] = np.maximum(step[at] / 16, least[at])
    return None


def _gain(predictor: PopulationPredictor, parameter: str | None, values: Values, name: str) -> Any:
    """The derivative of a row's own mean, or of a ``parameter``, in the predictor of ``name``."""
    family, layout = predictor.family, predictor.layout
    link, key = (family.link, ETA) if name == MU else (layout.links[name], name)
    if parameter or family.mu_is_mean:
        if name == MU:
            return links.slope(link, values[ETA])
        return links.slopes(link, values[name])[0] + 0 * values[name]
    eta, step = values[key] if name == MU else links.forward(link, values[key]), np.array(_STEP)
    if family.truncated and family.additive and name == MU:
        step = 1e-3 * values["sigma"]  # A truncated mean bends on that scale.
    elif link == "identity":  # Then eta may be in any units.
        spread = 1e-3 * eta.std(axis=1) + 1e-8 * np.abs(eta).max(axis=1)
        step = np.where(spread > 0, spread, _STEP)[:, None]
    ends = ({**values, **predictors.unlinked(layout, name, eta + s)} for s in (step, -step))
    above, below = (predictor.quantity(end) for end in ends)
    return (above - below) / (2 * step)


def gains(
    predictor: PopulationPredictor,
    parameter: str | None,
    rows: Rows,
    values: Values,
    widened: Collection[str] = (),
) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """The derivative of what is averaged in each predictor, and the second in those ``widened``."""
    names = rows.parameters
    if predictor.widens(rows):
        both = {name: predictor.derivatives(values, name, name in widened) for name in names}
        return [both[name][0] for name in names], {name: both[name][1] for name in widened}
    if predictor.family.categorical:
        return predictor.family.probability_slopes(values), {}
    return [_gain(predictor, parameter, values, name) for name in names], {}


def widened(predictor: PopulationPredictor, changes: Iterable[Rows]) -> set[str]:
    """The parameters whose integrated group effects have a variance that these changes move."""
    columns = (columns for change in changes for columns in change.terms)
    return {c.parameter for c in columns if c.term in predictor.integrated}


def through_variance(
    predictor: PopulationPredictor, rows: Rows, change: Rows, second: dict[str, np.ndarray]
) -> Iterator[np.ndarray]:
    """What a varying slope adds to each row's derivative, for each formula that has one.

    With v = z' Sigma z, the mean over groups moves by half its second derivative times dv, which
    is that derivative times z' Sigma dz.
    """
    for name in sorted(widened(predictor, [change])):
        yield second[name] * predictor.covariance(rows, change, name)


def of_rows(
    predictor: PopulationPredictor, parameter: str | None, rows: Rows, change: Rows
) -> np.ndarray:
    """The derivative along a change in the design, for each row and draw."""
    first, second = gains(
        predictor, parameter, rows, predictor.values(rows), widened(predictor, [change])
    )
    pairs = zip(rows.parameters, first, strict=True)
    direct = sum(gain * predictor.part(change, name) for name, gain in pairs)
    return np.asarray(direct + sum(through_variance(predictor, rows, change, second)))
