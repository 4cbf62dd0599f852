"""One panel of a sketch. Its public methods are those of Matplotlib's Axes, and mean the same."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from bayesreg.plots.sketch.axis import Axis, TickLabel
from bayesreg.plots.sketch.pen import Pen, hex_code

# These stand for Matplotlib's transforms in which one coordinate is a share of the panel.
Y_SHARE = "y is a share"
X_SHARE = "x is a share"
_FORMATS: dict[str, dict[str, str]] = {
    "": {},
    "--": {"linestyle": "--"},
    "o-": {"marker": "o"},
    **{marker: {"marker": marker, "linestyle": ""} for marker in "o_|"},
}


class Mark(NamedTuple):
    """Points that a method of ``pen``, ``draw``, turns into a line, segments or an area."""

    draw: Callable[[Pen, np.ndarray, np.ndarray], str]
    x: np.ndarray
    y: np.ndarray
    pen: Pen
    transform: str | None


class Note(NamedTuple):
    """A text at the height ``y``, which ends ``offset`` points to the right of the panel."""

    text: str
    y: float
    offset: float
    colour: str
    bold: bool


def _pairs(first: Any, second: Any, count: int) -> np.ndarray:
    """Interleave two coordinates of ``count`` segments. Either may be one number for all."""
    return np.column_stack([np.broadcast_to(each, count) for each in (first, second)]).ravel()


class Panel:
    """Records what is drawn on it, for its ``figure`` to lay out and write."""

    def __init__(self, figure: Any) -> None:
        """Start an empty panel of a `Sketch`."""
        self.figure = figure
        self.x = Axis()
        self.y = Axis()
        self.spines = {"bottom": self.x, "left": self.y}
        self.heading = ""
        self.marks: list[Mark] = []
        self.notes: list[Note] = []
        self._colours_used = 0

    def _add(self, draw: Any, x: Any, y: Any, options: dict[str, Any], **defaults: Any) -> None:
        """Record a mark, and stretch the axes to its points."""
        transform = options.pop("transform", None)
        x, y = (np.asarray(v).astype(float, casting="same_kind") for v in (x, y))
        if x.shape != y.shape or x.ndim != 1:
            raise NotImplementedError("points that are not two vectors")
        if transform != X_SHARE:
            self.x.include(x)
        if transform != Y_SHARE:
            self.y.include(y)
        self.marks.append(Mark(draw, x, y, Pen.of(options, **defaults), transform))

    def plot(self, *arguments: Any, **options: Any) -> None:
        """Draw a line or markers for each column of y, from ``[x,] y[, format]``."""
        form = arguments[-1] if isinstance(arguments[-1], str) else ""
        *x, y = arguments[: len(arguments) - bool(form)]
        if form not in _FORMATS or len(x) > 1:
            raise NotImplementedError(f"the format {form!r}")
        for column in np.atleast_2d(np.asarray(y).T):
            colour = f"C{self._colours_used % 10}"
            self._colours_used += "color" not in options
            along = x[0] if x else np.arange(len(column))
            self._add(Pen.line, along, column, dict(options), color=colour, **_FORMATS[form])

    def scatter(self, x: Any, y: Any, area: Any, **options: Any) -> None:
        """Draw markers, with one ``area`` for all or one for each."""
        style = {"linestyle": "", "marker": "o", "zorder": 1}
        # Markers of one size, to a tenth of a point, are written together.
        sizes = np.broadcast_to(np.sqrt(area).round(1).clip(0.1), len(x))
        for size in np.unique(sizes):
            own = sizes == size
            self._add(
                Pen.line,
                np.asarray(x)[own],
                np.asarray(y)[own],
                dict(options),
                markersize=size,
                **style,
            )

    def vlines(self, x: Any, low: Any, high: Any, color: Any = "C0", **options: Any) -> None:
        """Draw vertical segments."""
        ends = _pairs(x, x, len(x)), _pairs(low, high, len(x))
        self._add(Pen.segments, *ends, options, color=color)

    def hlines(self, y: Any, low: Any, high: Any, color: Any = "C0", **options: Any) -> None:
        """Draw horizontal segments."""
        ends = _pairs(low, high, len(y)), _pairs(y, y, len(y))
        self._add(Pen.segments, *ends, options, color=color)

    def fill_between(self, x: Any, low: Any, high: Any, **options: Any) -> None:
        """Shade the band between two curves."""
        outline = np.append(x, np.flip(x)), np.append(low, np.flip(high))
        self._add(Pen.area, *outline, options, zorder=1)

    def fill(self, x: Any, y: Any, **options: Any) -> None:
        """Shade a polygon."""
        self._add(Pen.area, x, y, options, zorder=1)

    def axvspan(self, low: float, high: float, **options: Any) -> None:
        """Shade the panel's whole height between two values."""
        self.fill_between([low, high], [0, 0], [1, 1], transform=Y_SHARE, **options)

    def axvline(self, x: float, low: float = 0, high: float = 1, **options: Any) -> None:
        """Draw a vertical line, between two shares of the panel's height."""
        self._add(Pen.line, [x, x], [low, high], options | {"transform": Y_SHARE})

    def axhline(self, y: float, **options: Any) -> None:
        """Draw a horizontal line across the panel."""
        self._add(Pen.line, [0, 1], [y, y], options | {"transform": X_SHARE})

    def annotate(self, text: str, at: Any, offset: Any, **options: Any) -> None:
        """Write a small text in a column to the right of the panel, as a forest plot does."""
        beside = {"xycoords": X_SHARE, "textcoords": "offset points", "annotation_clip": False}
        aligned = {"ha": "right", "va": "center", "size": "small"}
        colour = hex_code(options.pop("color", "black"))
        weight = options.pop("weight", "normal")
        if options != beside | aligned or at[0] != 1 or offset[1]:
            raise NotImplementedError("a text inside the panel")
        self.notes.append(Note(text, at[1], offset[0], colour, weight == "bold"))

    def get_xaxis_transform(self) -> str:
        """The ``transform`` of points whose y is a share of the panel's height."""
        return Y_SHARE

    def get_yaxis_transform(self) -> str:
        """The ``transform`` of points whose x is a share of the panel's width."""
        return X_SHARE

    @property
    def dataLim(self) -> SimpleNamespace:
        """An object whose ``y1`` is the largest y so far."""
        return SimpleNamespace(y1=self.y.most)

    def set(self, **properties: Any) -> None:
        """Call the method ``set_NAME`` of each property."""
        for name, value in properties.items():
            getattr(self, f"set_{name}")(*value if isinstance(value, tuple) else [value])

    def set_title(self, text: str, y: float = 1) -> None:
        """Put a title above the panel."""
        self.heading = text

    def set_xlabel(self, text: str) -> None:
        """Name the horizontal axis."""
        self.x.label = text

    def set_ylabel(self, text: str) -> None:
        """Name the vertical axis."""
        self.y.label = text

    def set_xlim(self, left: float | None = None, right: float | None = None) -> None:
        """Fix the horizontal limits."""
        self.x.limit(left, right)

    def set_ylim(self, bottom: float | None = None, top: float | None = None) -> None:
        """Fix the vertical limits."""
        self.y.limit(bottom, top)

    def invert_yaxis(self) -> None:
        """Swap the vertical limits."""
        self.y.limit(*self.y.limits()[::-1])

    def set_xscale(self, scale: str) -> None:
        """Accept the linear scale, which is the only horizontal one."""
        if scale != "linear":
            raise NotImplementedError(f"the scale {scale!r}")

    def set_yscale(self, scale: str, *, functions: tuple[Any, Any]) -> None:
        """Space the vertical axis by the first of two ``functions``, which has fixed limits."""
        self.y.scale = functions[0]

    def set_xticks(self, at: Any, texts: Any, rotation: float = 0) -> None:
        """Put named ticks on the horizontal axis, upright if they have a ``rotation``."""
        self.x.named = list(zip(at, texts, strict=True))
        self.x.upright = bool(rotation)

    def set_yticks(self, at: Any, texts: Any = ()) -> None:
        """Put named ticks on the vertical axis."""
        if len(at) != len(texts):
            raise NotImplementedError("ticks without names")
        self.y.named = list(zip(at, texts, strict=True))

    def get_yticklabels(self) -> list[TickLabel]:
        """An object for each named tick of the vertical axis, through which to make it bold."""
        return [TickLabel(self.y, at) for at, _ in self.y.named or ()]

    def locator_params(self, axis: str, nbins: int | None = None, integer: bool = False) -> None:
        """Ask for few ticks, or whole numbers, on the "x" or "y" ``axis``."""
        own = getattr(self, axis)
        own.bins = nbins or own.bins
        own.integer |= integer

    def tick_params(
        self, axis: str = "x", length: float | None = None, labelbottom: bool = True
    ) -> None:
        """Set the ``length`` of an axis's ticks. They always have their labels."""
        if not labelbottom:
            raise NotImplementedError("ticks without labels")
        if length is not None:
            getattr(self, axis).tick_length = length
