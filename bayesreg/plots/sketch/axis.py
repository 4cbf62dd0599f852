"""One axis of a sketch: its limits, its ticks, and where a value lies along it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

_MARGIN = 0.05
_STEPS = (1, 2, 2.5, 5, 10)
# Longer numbers need Matplotlib's offsets and powers of ten.
_LONGEST = 8

type Ticks = list[tuple[float, str]]


@dataclass
class Axis:
    """The state that Matplotlib's calls set. ``least`` and ``most`` are the extremes of the data.

    ``scale`` maps values to evenly spaced ones. Without ``named`` ticks, there are round numbers
    with at most ``bins`` intervals between them. The ticks at the values ``bold`` are set so.
    """

    label: str = ""
    least: float = np.inf
    most: float = -np.inf
    fixed: tuple[float, float] | None = None
    scale: Callable[[Any], Any] = np.asarray
    named: Ticks | None = None
    upright: bool = False
    bold: set[float] = field(default_factory=set)
    bins: int | None = None
    integer: bool = False
    tick_length: float = 3.5
    spine: bool = True

    def set_visible(self, visible: bool) -> None:
        """Show or hide the line of this axis, as a Matplotlib spine's method does."""
        self.spine = visible

    def include(self, values: np.ndarray) -> None:
        """Take note of some data."""
        finite = values[np.isfinite(values)]
        self.least = finite.min(initial=self.least)
        self.most = finite.max(initial=self.most)

    def limits(self) -> tuple[float, float]:
        """The values at its start and its end: those that were set, or the data's with a margin."""
        margin = _MARGIN * (self.most - self.least)
        start, end = self.fixed or (self.least - margin, self.most + margin)
        if not 0 < abs(end - start) < np.inf:
            raise NotImplementedError("an axis without a range")
        return start, end

    def limit(self, start: float | None, end: float | None) -> None:
        """Fix its limits. One that is None stays where it is now."""
        self.fixed = (
            self.limits()[0] if start is None else start,
            self.limits()[1] if end is None else end,
        )

    def share(self, values: Any) -> np.ndarray:
        """How far along the axis some values lie, from 0 to 1."""
        start, end = self.scale(np.array(self.limits()))
        return (self.scale(np.asarray(values)) - start) / (end - start)

    def ticks(self, room: int) -> Ticks:
        """The value and text of each tick in view; about ``room`` texts would fit."""
        low, high = sorted(self.limits())
        if self.named is not None:
            return [(value, text) for value, text in self.named if low <= value <= high]
        finest = (high - low) / (self.bins or min(max(room, 2), 9))
        unit = 10.0 ** math.floor(math.log10(finest))
        steps = [unit * each for each in _STEPS]
        if self.integer and high - low >= 2:
            steps = [step for step in (*steps, 1) if step % 1 == 0]
        step = min(step for step in steps if step >= finest * (1 - 1e-9))
        digits = max(0, -math.floor(math.log10(step) + 1e-9) + (step == 2.5 * unit))
        multiples = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        ticks = [(k * step, f"{k * step:z.{digits}f}".replace("-", "−")) for k in multiples]
        if len(ticks) < 2 and room < 20:  # One tick gives no scale.
            return Axis(fixed=(low, high), bins=2 * len(ticks) + 5).ticks(20)
        if any(len(text) > _LONGEST for _, text in ticks):
            raise NotImplementedError("long numbers at the ticks")
        return ticks


class TickLabel(NamedTuple):
    """Stands for Matplotlib's Text of the tick ``at`` some value of an ``axis``."""

    axis: Axis
    at: float

    def set_fontweight(self, weight: str) -> None:
        """Set it in bold, which is the only other weight."""
        if weight != "bold":
            raise NotImplementedError(f"the weight {weight!r}")
        self.axis.bold.add(self.at)
