"""What a table says of some draws: their mean and sd, an interval, and the mass in a region."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from bayesreg.base.errors import BayesRegError, check_choice, check_fraction
from bayesreg.posterior.prediction.predictor import interval_ends

type Rope = float | tuple[float, float] | None


def interval(values: np.ndarray, prob: float) -> dict[str, np.ndarray]:
    """Mean, sd and equal-tailed interval over the first axis."""
    lower, upper = np.quantile(values, interval_ends(check_fraction("prob", prob)), axis=0)
    return {
        "mean": values.mean(axis=0),
        "sd": values.std(axis=0, ddof=1),
        "lower": lower,
        "upper": upper,
    }


def shortest_interval(ordered: np.ndarray, prob: float) -> dict[str, np.ndarray]:
    """The shortest interval that holds a share ``prob`` of the draws (Chen and Shao, 1999).

    ``ordered`` is (draws, quantities), and is sorted along its first axis.
    """
    span = max(int(prob * len(ordered)), 1)
    widths = ordered[span:] - ordered[:-span]
    start = np.where(np.isnan(widths), np.inf, widths).argmin(axis=0)
    ends = np.take_along_axis(ordered, np.array([start, start + span]), axis=0)
    # NaN is sorted last, and leaves no interval.
    lower, upper = np.where(np.isnan(ordered[-1]), np.nan, ends)
    return {"lower": lower, "upper": upper}


def _is_bound(value: Any) -> bool:
    """Whether a value is a real number, which may be infinite but not NaN or a bool."""
    return isinstance(value, Real) and not isinstance(value, bool) and value == value


def _checked_rope(rope: Any, null: float | None) -> tuple[float, float]:
    """The ends of a region of practical equivalence. ``null`` is the value of no effect, if any."""
    ends = tuple(rope) if isinstance(rope, tuple | list) or np.ndim(rope) == 1 else (rope, rope)
    if len(ends) != 2 or not all(map(_is_bound, ends)):
        raise BayesRegError(f"rope must be two numbers, as in rope=(-2, 2); got {rope!r:.80}.")
    low, high = map(float, ends)
    if low > high:
        raise BayesRegError(
            f"rope=({low:g}, {high:g}) is reversed. Give its lower end first: ({high:g}, {low:g})."
        )
    if null == 1 and (high <= 0 or -np.inf < low < 0):
        raise BayesRegError(
            f"A ratio shows no effect at 1, not at 0, so rope={rope!r} does not suit it. Use "
            f"rope=1 for the direction, or a range such as rope=(0.8, 1.25)."
        )
    if null is not None and _is_bound(rope) and low != null:
        around = sorted((1 / low, low) if null == 1 else (-low, low))
        raise BayesRegError(
            f"rope={low:g} could mean a range or a threshold. Write rope=({around[0]:.4g}, "
            f"{around[1]:.4g}) for the range, or rope=({low:g}, {low:g}) for the threshold."
        )
    return low, high


@dataclass(frozen=True)
class Summariser:
    """The user's choice of a table's columns: an ``interval`` of mass ``prob``, and a ``rope``."""

    prob: float = 0.9
    interval: str = "eti"
    rope: tuple[float, float] | None = None

    @classmethod
    def of(
        cls, prob: Any, interval: Any = "eti", rope: Any = None, null: float | None = 0.0
    ) -> Self:
        """Check the options. ``null`` is the value that means no effect; an average has none."""
        check_choice("interval", interval, ("eti", "hdi"))
        ends = None if rope is None else _checked_rope(rope, null)
        return cls(check_fraction("prob", prob), interval, ends)

    @property
    def attrs(self) -> dict[str, Any]:
        """What a table records of these choices, so that it can be labelled later."""
        rope = {} if self.rope is None else {"rope": self.rope}
        return {"prob": self.prob, "interval": self.interval} | rope

    def columns(self, series: np.ndarray) -> dict[str, np.ndarray]:
        """The columns for draws of shape (quantities, draws)."""
        # NumPy sorts more quickly than it selects several quantiles from unsorted draws.
        ordered = np.sort(series, axis=1).T
        columns = interval(ordered, self.prob)
        if self.interval == "hdi":
            columns |= shortest_interval(ordered, self.prob)
        if self.rope is not None:
            below = ordered < self.rope[0]
            above = ordered > self.rope[1]
            regions = {"p_below": below, "p_rope": ~(below | above), "p_above": above}
            for name, inside in regions.items():
                columns[name] = np.where(np.isnan(ordered[-1]), np.nan, inside.mean(axis=0))
        return columns
