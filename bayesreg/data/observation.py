"""How a response was observed: where its censoring and the bounds of its truncation come from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data import table
from bayesreg.data.rows import HIGH, LEAST, LOW, MOST, Rows

KINDS = ("none", "right", "left", "interval")
_SPELLINGS = {"false": 0, "true": 1} | {kind: k for k, kind in enumerate(KINDS)}
_EXPECTED = (
    "Expected booleans, where True means that the value is at least y, or the labels 'none', "
    "'left', 'right' and 'interval'."
)


def _censoring_kinds(column: pd.Series) -> pd.Categorical:
    """Read a censoring column as a categorical of "none", "right", "left" and "interval".

    True means "right" and False "none". Numbers are refused, since 1 could mean either.

    This comes before ``table.select``, which would turn booleans into numbers.
    """
    codes, values = pd.factorize(column)
    values = list(values)
    numeric = column.dtype.kind in "iuf" and not len(column)
    if numeric or any(isinstance(v, Real) and not isinstance(v, bool) for v in values):
        where = f" in {column.name!r}"
        remedy = f"data.assign(censored=data[{column.name!r}] == 0)"
        if column.name == "(censored)":  # An array, which is no column of the user's table.
            where = ""
            remedy = "censored=(status == 0), for your array status"
        raise BayesRegError(
            f"censored= got numbers{where}, and packages disagree on whether 1 marks an "
            f"event or a censored row. {_EXPECTED} If 1 marks an event, write "
            f"{remedy}; where 2 does, compare with 1."
        )
    at = [_SPELLINGS.get(str(value).strip().lower(), -1) for value in values]
    if strange := [value for value, k in zip(values, at, strict=True) if k < 0]:
        raise BayesRegError(f"censored= got {listing(strange, 5)} in {column.name!r}. {_EXPECTED}")
    return pd.Categorical.from_codes(np.array([*at, -1])[codes], KINDS)


@dataclass(frozen=True)
class Observation:
    """How the response is censored and truncated.

    ``censored`` names the column that marks censored rows, and ``upper`` that of the upper ends of
    intervals. The truncation bounds ``low`` and ``high`` are each a number or a column.
    """

    censored: str | None = None
    upper: str | None = None
    low: float | str = -np.inf
    high: float | str = np.inf

    @classmethod
    def of(cls, censored: Any, upper: Any, truncated: Any, add: Callable[..., str]) -> Observation:
        """Check the censoring and truncation arguments of ``glm``, and record their columns.

        An argument may be an array. ``add(name, values)`` then adds it to the table as a column,
        and returns the column's name.
        """
        if upper is not None and censored is None:
            raise BayesRegError("upper= goes with censored=, which says which rows are intervals.")
        if truncated is not None and not (
            isinstance(truncated, tuple | list) and len(truncated) == 2
        ):
            raise BayesRegError(
                f"truncated= must be (low, high): numbers, column names, or None for an open end; "
                f"got {truncated!r:.80}."
            )

        def column(role: str, value: Any) -> Any:
            """The column name for an argument. An array is added to the table as a column."""
            if isinstance(value, str | None):
                return value
            if not np.ndim(value):
                raise BayesRegError(f"{role}= must name a column; got {value!r}.")
            return add(role, value)

        def bound(value: Any, default: float) -> float | str:
            """A truncation bound as a number or a column name; ``default`` for None."""
            if isinstance(value, Real) and not isinstance(value, bool) and value == value:
                return float(value)
            return default if value is None else column("truncated", value)

        low, high = truncated or (None, None)
        low = bound(low, -np.inf)
        high = bound(high, np.inf)
        if isinstance(low, float) and isinstance(high, float) and low >= high:
            raise BayesRegError(f"truncated=({low:g}, {high:g}) leaves no range; put low first.")
        return cls(column("censored", censored), column("upper", upper), low, high)

    @property
    def truncated(self) -> bool:
        """Whether the response has a lower or an upper truncation bound."""
        return (self.low, self.high) != (-np.inf, np.inf)

    @property
    def censoring(self) -> list[str]:
        """The names of the columns that mark censored rows and hold the upper ends of intervals."""
        return [name for name in (self.censored, self.upper) if name]

    @property
    def bounds(self) -> dict[str, str]:
        """The names of the columns that hold per-row truncation bounds, keyed by `LOW` or `HIGH`.

        A bound that is a constant has no entry.
        """
        return {k: v for k, v in ((LOW, self.low), (HIGH, self.high)) if isinstance(v, str)}

    @property
    def columns(self) -> list[str]:
        """Every column that describes censoring or truncation."""
        return [*self.censoring, *self.bounds.values()]

    def prepare(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A copy of the table with its censoring column as "none", "right", "left" or "interval".

        Only interval-censored rows need an upper end. Its missing values in other rows become inf,
        so that those rows are not later taken for incomplete.
        """
        if not isinstance(column := frame.get(self.censored), pd.Series):
            return frame
        frame = frame.copy(deep=False)
        frame[self.censored] = kinds = _censoring_kinds(column)
        if isinstance(frame.get(self.upper), pd.Series):
            upper = table.select(frame, [str(self.upper)])[self.upper]
            upper = upper if upper.notna().any() else pd.Series(np.nan, upper.index)
            values = table.numbers(upper, " to be used as upper=")
            frame[self.upper] = np.where(np.isnan(values) & (kinds != "interval"), np.inf, values)
        return frame

    def limits(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Read each row's lower and upper truncation bound from the table, as arrays of floats.

        The keys are `LOW` and `HIGH`. A bound that is a constant has no entry.
        """
        role = " to be used in truncated="
        return {key: table.numbers(frame[name], role) for key, name in self.bounds.items()}

    def ranges(self, frame: pd.DataFrame, y: np.ndarray) -> dict[str, np.ndarray]:
        """The least and the greatest value that each row's censored response can have.

        The two arrays are keyed by `LEAST` and `MOST`; an open end is infinite.

        Both ends equal y in a row that is observed exactly. Without censoring the result is empty.
        """
        if self.censored is None:
            return {}
        kinds = frame[self.censored].array
        most = np.where(kinds == "right", np.inf, y)
        between = np.asarray(kinds == "interval")
        if between.any():
            if self.upper is None:
                raise BayesRegError(
                    f"{self.censored!r} marks {between.sum():,} rows as intervals, whose response "
                    f"is the lower end. Name the column of the other end with upper=."
                )
            most = np.where(between, frame[self.upper].to_numpy(float), most)
            claim = f"An interval's upper end {self.upper!r} must be at least the response"
            hint = "Those ends are reversed: the response is the lower one. Swap or correct them."
            table.require(most >= y, most, frame.index, claim, hint)
        return {LEAST: np.where(kinds == "left", -np.inf, y), MOST: most}

    def describe(self, rows: Rows | None) -> list[tuple[str, str]]:
        """The (label, text) lines on censoring and truncation in a model's printout.

        They count the censored rows, which reveals a column that is coded the wrong way round.
        """
        lines = []
        if self.censored:
            text = f"as marked by {self.censored}"
            if rows is not None:
                text = f"{(rows.known[LEAST] < rows.known[MOST]).sum():,} rows, {text}"
            if self.upper:
                text += f", with intervals up to {self.upper}"
            lines.append(("censored", text))
        if self.truncated:
            low, high = (v if isinstance(v, str) else f"{v:g}" for v in (self.low, self.high))
            lines.append(("truncated", f"from {low} to {high}"))
        return lines
