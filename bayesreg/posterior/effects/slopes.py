"""Differentiate in one column of the table, and find the jumps that no slope can see.

A slope is the central difference (f(x + h) - f(x - h)) / 2h, with a step h for each row that
shrinks until the result settles.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas import evaluation, syntax
from bayesreg.data.formulas.factors import Factor
from bayesreg.model.recipes.recipe import Recipe

_STEP = 1e-5
_PIECES = 16
_ZOOMS = 8
_JUMPING_CALLS = ("floor", "ceil", "sign")
_JUMPING_NODES = (ast.Compare, ast.FloorDiv, ast.Mod)


def jumps(recipe: Recipe, factor: Factor, frame: pd.DataFrame, name: str) -> bool:
    """Whether a formula's expression is discontinuous in the column ``name``, over its range."""
    if factor.levels is not None:
        return True
    parsed = syntax.parse(factor.source.code, frozenset(recipe.functions))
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
        return _finds_jump(recipe, factor, frame[list(parsed.columns)], name)
    except BayesRegError:  # Between the rows it has no value, and so no slope.
        return True


def _finds_jump(recipe: Recipe, factor: Factor, frame: pd.DataFrame, name: str) -> bool:
    """Whether a numerical search finds a jump in a factor's values as the column ``name`` moves.

    It zooms in on the oddest piece of many intervals: only at a jump does the rise persist.
    """
    x = frame[name].to_numpy(dtype=float)
    edges = np.unique(np.quantile(x, np.linspace(0, 1, 129), method="inverted_cdf"))
    # Short intervals show a small jump; whole ranges one whose place depends on other columns.
    low = np.append(edges[:-1], [x.min()] * 64)
    high = np.append(edges[1:], [x.max()] * 64)
    at = np.arange(len(low))
    probes = frame.iloc[
        np.random.default_rng(0).integers(len(x), size=len(low)).repeat(_PIECES + 1)
    ]
    rises = []
    sizes = []
    for _ in range(_ZOOMS):
        grid = np.linspace(low, high, _PIECES + 1, axis=1)
        probes[name] = grid.ravel()
        values = factor.values(evaluation.Evaluator(probes, recipe.state, recipe.functions))
        sizes.append(np.ptp(values, axis=0))
        steps = np.diff(values.reshape(*grid.shape, -1), axis=1) / (sizes[0] + 1e-300)
        odd = np.abs(steps - np.median(steps, axis=1, keepdims=True)).max(axis=2)
        piece = odd.argmax(axis=1)
        low = grid[at, piece]
        high = grid[at, piece + 1]
        rises.append(np.abs(steps[at, piece]).max(axis=1))
    return bool((rises[-1] > np.maximum(1e-4, rises[-2] / 2)).any())


def differentiate(
    function: Callable[[Any, np.ndarray], np.ndarray],
    x: np.ndarray,
    known: np.ndarray,
    tries: int,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's numerical derivative of a function of ``x``, and the two points it used.

    ``function(at, x)`` gives an array with a row for each of the positions ``at``. Differences stay
    within the range of the ``known`` values. A row's step shrinks, for some ``tries``, until a
    quarter of it gives the same slope, as log1p(x) needs at 0 when other rows are in the thousands.
    The result is None if some slope never settles, as an infinite one does not.
    """
    low = min(x.min(), known.min())
    high = max(x.max(), known.max())
    step = np.full(len(x), _STEP * (known.std() or np.abs(x).max() or 1.0))
    if low > 0 or high < 0:  # A logarithm curves ever faster towards zero.
        step = np.minimum(step, 100 * _STEP * np.abs(x))
    least = 32 * np.spacing(np.abs(x))
    step = np.maximum(step, least)
    at: Any = slice(None)  # So that the first try, which most rows pass, copies nothing.
    ends = np.empty((2, len(x)))

    def quotient(size: np.ndarray) -> np.ndarray:
        """The difference quotients of the rows ``at``, whose ``ends`` it records."""
        both = np.array([x[at] - size, x[at] + size])
        ends[:, at] = below, above = np.clip(both, low, high) if high > low else both
        return (function(at, above) - function(at, below)) / (above - below)[:, None]

    slope = function(at, x)
    rounding = 64 * np.spacing(np.abs(slope)) / step[:, None]
    for _ in range(tries):
        coarse = quotient(step[at])
        fine = quotient(step[at] / 4)
        # At the ends of the range a difference is one-sided; extrapolating removes that error.
        slope[at] = (4 * fine - coarse) / 3
        allowed = 1e-3 * (np.abs(fine) + np.abs(slope).mean(axis=0)) + rounding[at]
        if not len(at := np.arange(len(x))[at][(np.abs(fine - coarse) > allowed).any(axis=1)]):
            return slope, ends
        step[at] = np.maximum(step[at] / 16, least[at])
    return None
