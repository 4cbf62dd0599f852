"""The one drawing of named intervals: a line for each, with its estimate, from the top down.

The plots of parameters, effects, group effects, meta-analyses and comparisons all call `draw`.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesreg.plots import canvas
from bayesreg.plots.canvas import Style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The width of a small character, in points.
_LETTER = 5.0
# Heights in inches: of a legend, of a panel's two margins, and of its axis with a label.
_LEGEND = 0.4
_ENDS = 0.15
_AXIS = 0.55
_STYLE: Style = {"color": "C0", "marker": "o", "markersize": 4.5, "linewidth": 1.8}


class Series(NamedTuple):
    """Intervals that are drawn alike.

    ``ends`` has a row of (estimate, lower, upper) for each of the ``depths``, which count lines
    from the top. ``style`` has Matplotlib's options for a line. The labels name the artists.
    """

    ends: np.ndarray
    depths: Any
    style: Style
    bar_label: str = "interval"
    dot_label: str = "mean"


class Cell(NamedTuple):
    """A text in a column beside the intervals, with Matplotlib's options for it."""

    text: str
    depth: float
    style: Style


class Panel(NamedTuple):
    """The rows on one axis, as `draw` takes them, with ``columns`` of text to their right.

    ``height`` is that of the rows, in inches.
    """

    names: Sequence[str]
    depths: Any
    series: Sequence[Series]
    columns: Sequence[Sequence[Cell]]
    height: float


def mean_and_interval(draws: np.ndarray, prob: float) -> np.ndarray:
    """The (mean, lower, upper) of each column of draws, or of one vector of them."""
    return np.stack([draws.mean(axis=0), *canvas.central_band(draws, prob)], axis=-1)


def as_text(ends: np.ndarray, ratios: bool) -> list[str]:
    """Write rows of (mean, lower, upper) as "1.0 [0.5, 1.5]", with common decimals if they suit."""
    # Two digits of the narrowest interval, and one of the smallest ratio.
    units = np.append((ends[:, 2] - ends[:, 1]) / 10, ends[:, 1] if ratios else [])
    largest = np.abs(ends).max()
    unit = units[units > 0].min(initial=largest or 1)
    digits = max(0, -int(np.floor(np.log10(unit))))
    form = f"z.{digits}f" if largest < min(1e5 * unit, 1e7) and digits <= 6 else ".4g"
    return [f"{mean:{form}} [{low:{form}}, {high:{form}}]" for mean, low, high in ends]


def _use_log_axis(ax: Axes) -> None:
    """Make the horizontal axis logarithmic, with plain numbers at ticks that suit its range."""
    from matplotlib import ticker

    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    spaced = ticker.LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,), numticks=8)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5]) if decades < 0.9 else spaced)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()


def draw(
    ax: Axes, names: Sequence[str], depths: Any, series: Sequence[Series], ratios: bool = False
) -> None:
    """Draw a forest plot in ``ax``: horizontal intervals with dots, and a line at no effect.

    Each of ``series`` is a set of intervals in one style. ``names``, if any, label the rows at
    ``depths``, which count down from the top. No effect is 0, or 1 for ``ratios``, which get a
    logarithmic axis if all of them are positive.
    """
    for ends, at, own, bar_label, dot_label in series:
        style = _STYLE | own
        estimate, lower, upper = ends.T
        ax.hlines(at, lower, upper, style["color"], linewidth=style["linewidth"], label=bar_label)
        ax.plot(estimate, at, linestyle="", label=dot_label, **style)
    if names:
        ax.set_yticks(depths, names)
    margin = max(0.7, len(depths) / 200)
    ax.set_ylim(depths[-1] + margin, depths[0] - margin)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.axvline(int(ratios), color="0.6", linewidth=0.8, zorder=0, label="no effect")
    if ratios and all((each.ends > 0).all() for each in series):
        _use_log_axis(ax)
    else:
        ax.locator_params(axis="x", nbins=6 if len(ax.figure.axes) == 1 else 4)


def forest(panels: Sequence[Panel], ratios: bool) -> tuple[Figure, list[Axes]]:
    """Make a figure with a forest plot in each of some ``panels``, one above the other.

    ``ratios`` is as for `draw`.
    """
    columns = zip(*(panel.columns for panel in panels), strict=True)
    edges = np.cumsum([max(len(cell.text) for cell in chain(*column)) + 3 for column in columns])
    lines = (line for panel in panels for name in panel.names for line in name.split("\n"))
    width = max(canvas.WIDTH, 4.2 + (max(map(len, lines)) + edges[-1]) * _LETTER / 72)
    heights = [panel.height + _ENDS for panel in panels]
    size = width, _LEGEND + sum(heights) + _AXIS * len(panels)
    figure, axes = canvas.blank(size, len(panels), heights=heights)
    for ax, panel in zip(axes, panels, strict=True):
        draw(ax, panel.names, panel.depths, panel.series, ratios)
        placed: Style = {"xycoords": ax.get_yaxis_transform(), "textcoords": "offset points"}
        placed |= {"ha": "right", "va": "center", "size": "small", "annotation_clip": False}
        for column, edge in zip(panel.columns, edges, strict=True):
            for text, depth, style in column:
                ax.annotate(text, (1, depth), (edge * _LETTER, 0), **placed, **style)
    return figure, axes
