"""Limits on formulas and designs, checked before the work is done or the memory taken."""

from __future__ import annotations

from bayesreg.base.errors import BayesRegError

FORMULA_LENGTH = 50_000
NESTING = 30
EXPRESSION_DEPTH = 200
TERMS = 5_000
CROSSED_FACTORS = 8
BASIS_COLUMNS = 500
SPLINE_DEGREE = 20
SMOOTH_K = 200
SMOOTH_COLUMNS = 1_000
MONOTONE_LEVELS = 50
COLUMNS = 5_000
CELLS = 500_000_000
RESPONSE_LEVELS = 50
GROUP_COLUMNS = 10
GROUP_TERMS = 50
SURVEY_PARAMETERS = 3_000
REPEATED_ROWS = 50_000_000


def enforce(size: float, limit: int, what: str, remedy: str) -> None:
    """Raise an error if ``size`` is above ``limit``. ``what`` and ``remedy`` go in its message."""
    if size > limit:
        shown = f"{size:,.0f}" if size < 1e15 else "more than 1e15"
        raise BayesRegError(f"{what} comes to {shown}; the limit is {limit:,}. {remedy}")


def enforce_levels(rows: int, columns: int, levels: int) -> None:
    """Raise an error if a multinomial model's design would exceed the limits on size.

    Each of the response's ``levels`` but the first has its own copy of the ``columns``.
    """
    remedy = "Merge levels of the response, or use a group term (1 | g) for a factor with many."
    what = f"The number of design columns, {columns:,} for each of {levels} levels but the first,"
    enforce((levels - 1) * columns, COLUMNS, what, remedy)
    enforce_design(rows, (levels - 1) * columns)


def enforce_design(rows: int, columns: int) -> None:
    """Refuse a design matrix that is too wide or too large."""
    remedy = "Use fewer terms, or a group term (1 | g) for a factor with many levels."
    enforce(columns, COLUMNS, "The number of design columns", remedy)
    what = f"The size of the design, {rows:,} rows by {columns:,} columns,"
    enforce(rows * columns, CELLS, what, "Use fewer terms, or pass a Dask DataFrame.")
