"""Whether a column of censoring can describe the response that the formula calculates."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, warn
from bayesreg.data.formulas import syntax
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.formulas.formula import Formula

# The calculation is tried on this many rows, at this many values of each column.
_ROWS = 50
_VALUES = 100
_EVENT_NAME = re.compile(
    r"((is|has|had)_?)?(event|observed|uncensored|death|dead|died|failed|failure|relapsed?)", re.I
)


def _falls(text: str, column: str, evaluate: Evaluator) -> bool:
    """Whether the expression ``text`` ever decreases as ``column`` rises over its range."""
    frame = evaluate.frame
    values = np.quantile(frame[column].to_numpy(float), np.linspace(0, 1, _VALUES))
    values = np.unique(np.append(values, np.linspace(values[0], values[-1], _VALUES)))
    at = np.unique(np.linspace(0, len(frame) - 1, _ROWS).astype(int))
    grid = frame.iloc[at.repeat(len(values))].reset_index(drop=True)
    grid[column] = np.tile(values, len(at))
    result = replace(evaluate, frame=grid, learning=False, weights=None)(text)
    curves = np.asarray(result, dtype=float).reshape(len(at), -1)
    with np.errstate(invalid="ignore"):
        return bool((np.diff(curves) < -1e-9 * np.abs(curves[:, 1:])).any())


def _start_of_duration(formula: Formula, frame: pd.DataFrame, censored: np.ndarray) -> str | None:
    """The name of the column ``start``, if the response is a duration ``stop - start``.

    The duration is censored as ``stop`` is. None if there is no such difference, or if the censored
    rows alone share one ``start``, which is then the column that has a limit.
    """
    for node in ast.walk(syntax.parse(formula.response.code, formula.functions).tree):
        match node:
            case ast.BinOp(ast.Name(stop), ast.Sub(), ast.Name(start)) if stop != start:
                starts = frame[start]
                limited = censored.sum() > 2 and starts[censored].nunique() == 1 < starts.nunique()
                return None if limited else start
    return None


def _check_direction(formula: Formula, censored: str, evaluate: Evaluator) -> None:
    """Raise if the response decreases in a column, as 1 / t does, which reverses censoring."""
    frame = evaluate.frame
    text = formula.response.text
    numbers = [
        name for name in formula.columns(formula.response) if frame[name].dtype.kind in "iuf"
    ]
    falling = [name for name in numbers if _falls(formula.response.code, name, evaluate)]
    start = _start_of_duration(formula, frame, np.asarray(frame[censored] != "none"))
    if column := next((name for name in falling if name != start), None):
        raise BayesRegError(
            f"The response {text!r} falls as {column!r} rises, so censored= could describe either: "
            f"where {column!r} is right-censored, the response is not. Make the response a column, "
            f"and say how that column is censored. Under a falling transform, a right-censored row "
            f"becomes 'left' in censored=, and a left-censored one 'right'."
        )


def check(formula: Formula, censored: str, evaluate: Evaluator) -> None:
    """Refuse a calculated response that reverses the censoring, and warn of a column of events.

    ``censored`` names a column of the evaluator's frame, which holds its labels.
    """
    if not formula.response.lookup:
        _check_direction(formula, censored, evaluate)
    # Where the limits are random, only its name can show that a column is the wrong way round.
    if _EVENT_NAME.fullmatch(censored) and evaluate.frame[censored].isin(("none", "right")).all():
        warn(
            f"censored={censored!r} is named like a column of events, but True in it is taken to "
            f"mean that the event was not seen. If it marks the events, every estimate is wrong: "
            f"pass its negation. If it does mark the censored rows, rename it.",
            DataWarning,
        )
