"""The frame of a forest plot: named lines from the top down, with columns of numbers beside."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.plots import canvas
from bayesreg.posterior.estimates import interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The width of a small character, in points.
_LETTER = 5.0


def blank(names: Sequence[str], at: Any, height: float, beside: int) -> tuple[Figure, Axes]:
    """A figure with the ``names`` at these depths, and room for ``beside`` more characters."""
    letters = max(len(line) for name in names for line in name.split("\n")) + beside
    figure, (ax,) = canvas.blank((max(canvas.WIDTH, 4.2 + letters * _LETTER / 72), 1.1 + height))
    ax.set_yticks(at, names)
    ax.set_ylim(at[-1] + 0.7, at[0] - 0.7)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    return figure, ax


def ends(draws: np.ndarray, prob: float) -> np.ndarray:
    """The (mean, lower, upper) of each column of draws, or of one vector of them."""
    summary = interval(draws, prob)
    return np.stack([summary[key] for key in ("mean", "lower", "upper")], axis=-1)


def spelt(rows: np.ndarray, ratios: bool) -> list[str]:
    """Rows of (mean, lower, upper) as text, with common decimals where those suit them all."""
    widths = rows[:, 2] - rows[:, 1]
    # Two digits of the narrowest interval, and one of the smallest ratio.
    units = np.append(widths / 10, rows[:, 1] * ratios)
    unit = units[units > 0].min(initial=np.abs(rows).max() or 1)
    digits = max(0, -int(np.floor(np.log10(unit))))
    form = f"z.{digits}f" if np.abs(rows).max() < min(1e5 * unit, 1e7) and digits <= 6 else ".4g"
    return [f"{mean:{form}} [{low:{form}}, {high:{form}}]" for mean, low, high in rows]


def write(ax: Axes, text: str, depth: float, letters: float, **style: Any) -> None:
    """Put ``text`` beside the panel, so that it ends this many ``letters`` from its edge."""
    style |= {"xycoords": ax.get_yaxis_transform(), "textcoords": "offset points"}
    style |= {"ha": "right", "va": "center", "size": "small", "annotation_clip": False}
    ax.annotate(text, (1, depth), (letters * _LETTER, 0), **style)


def reference(ax: Axes, ratios: bool, log: bool) -> None:
    """Mark no effect. Call it last: the ticks of a ``log`` axis depend on what is drawn."""
    from matplotlib import ticker

    ax.axvline(int(ratios), color="0.6", linewidth=0.8, zorder=0, label="no effect")
    if not log:
        ax.locator_params(axis="x", nbins=6)
        return
    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    steps = (1, 2, 5) if decades < 2.5 else (1,)
    spaced = ticker.LogLocator(subs=steps, numticks=8)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5]) if decades < 0.9 else spaced)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
