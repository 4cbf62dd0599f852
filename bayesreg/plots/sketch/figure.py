"""Lay out the panels, legend and caption of a sketch, and write them as SVG.

All lengths are in points, and y runs downwards.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesreg.plots.sketch import text
from bayesreg.plots.sketch.axis import Ticks
from bayesreg.plots.sketch.panel import X_SHARE, Y_SHARE, Panel
from bayesreg.plots.sketch.pen import Pen
from bayesreg.plots.sketch.text import LEADING, MEDIUM, SMALL

_PER_INCH = 72
_PAD = 4.0
_LEGEND_ROW = 13.0
_LEGEND_KEY = 17.0
# A browser would be slow to draw more, and a PNG would be smaller.
_MOST_LETTERS = 1_000_000
_AXES = Pen(color="black", linewidth=0.8)


class Box(NamedTuple):
    """The edges of a panel, or the room that its labels take on each side."""

    left: float
    top: float
    right: float
    bottom: float


def _margins(panel: Panel, across: Ticks, up: Ticks) -> Box:
    """The room that a panel's title, labels, notes and ticks, ``across`` and ``up``, take."""
    measure = text.width if panel.x.upright else text.height
    below = max((measure(name) for _, name in across), default=0.0)
    beside = max(
        (text.width(name) * (text.BOLD if at in panel.y.bold else 1) for at, name in up),
        default=0.0,
    )
    # A label at either end of the horizontal axis sticks out by half its width.
    ends = [] if panel.x.named else across[:1] + across[-1:]
    overhang = max((text.width(name) / 2 for _, name in ends), default=_PAD)
    left = panel.y.tick_length + _PAD + beside + text.height(panel.y.label, MEDIUM) + _PAD
    return Box(
        _PAD + max(left if up or panel.y.label else 0, overhang),
        2 * _PAD + text.height(panel.heading, MEDIUM),
        _PAD + max([overhang, *(note.offset for note in panel.notes)]),
        2.5 * _PAD + panel.x.tick_length + below + text.height(panel.x.label, MEDIUM),
    )


def _panel(panel: Panel, box: Box, own: Box, across: Ticks, up: Ticks) -> Iterator[str]:
    """Yield the SVG of a panel inside ``box``, with its ticks and labels in its ``own`` margins."""
    left, top, right, bottom = box

    def place(x: Any, y: Any, transform: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The positions in the figure of some points of the panel."""
        x = x if transform == X_SHARE else panel.x.share(x)
        y = y if transform == Y_SHARE else panel.y.share(y)
        return left + (right - left) * x, bottom + (top - bottom) * y

    name = f"at{left:.0f}-{top:.0f}"
    yield (
        f'<clipPath id="{name}"><rect x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" '
        f'height="{bottom - top:.1f}"/></clipPath>'
    )
    for mark in sorted(panel.marks, key=lambda mark: mark.pen.zorder):
        drawn = mark.draw(mark.pen, *place(mark.x, mark.y, mark.transform))
        yield f'<g clip-path="url(#{name})">{drawn}</g>' if mark.pen.clip_on else drawn
    if panel.x.spine:
        yield _AXES.line(np.array([left, right]), np.array([bottom, bottom]))
    if panel.y.spine:
        yield _AXES.line(np.array([left, left]), np.array([top, bottom]))
    xs, ys = place([value for value, _ in across], [value for value, _ in up])
    under = bottom + panel.x.tick_length
    before = left - panel.y.tick_length
    yield _AXES.segments(xs.repeat(2), np.tile([bottom, under], len(xs)))
    yield _AXES.segments(np.tile([left, before], len(ys)), ys.repeat(2))
    for x, (_, label) in zip(xs, across, strict=True):
        if panel.x.upright:
            yield text.write(label, x, under + _PAD, anchor="end", upright=True)
        else:
            yield text.write(label, x, under + _PAD / 2 + text.height(label) / 2)
    for y, (at, label) in zip(ys, up, strict=True):
        yield text.write(label, before - _PAD, y, anchor="end", bold=at in panel.y.bold)
    for note in panel.notes:
        x = right + note.offset
        y = float(place(0, note.y)[1])
        yield text.write(note.text, x, y, anchor="end", colour=note.colour, bold=note.bold)
    middle = (left + right) / 2
    half = LEADING * MEDIUM / 2
    yield text.write(panel.heading, middle, top - own.top / 2, MEDIUM)
    yield text.write(panel.x.label, middle, bottom + own.bottom - _PAD - half, MEDIUM)
    side = left - own.left + _PAD + half
    yield text.write(panel.y.label, side, (top + bottom) / 2, MEDIUM, upright=True)


def _edges(
    start: float,
    end: float,
    before: np.ndarray,
    after: np.ndarray,
    sizes: Sequence[float] | None = None,
) -> np.ndarray:
    """The two edges of each of a line of panels, which have margins before and after them.

    The panels share what is left in proportion to their ``sizes``, by default equally.
    """
    shares = np.ones(len(before)) if sizes is None else np.asarray(sizes)
    size = (end - start - before.sum() - after.sum()) * shares / shares.sum()
    if size.min() < (5 if sizes is None else 1) * SMALL:
        raise NotImplementedError("labels that leave no room for the panels")
    ends = start + np.cumsum(before + size + after) - after
    return np.column_stack([ends - size, ends])


class Sketch:
    """A figure of ``size`` inches, with ``count`` panels in ``columns``.

    The rows of panels have ``heights`` in proportion to those given, or else equal ones.
    ``key`` maps each text of the legend to its style; one with ``alpha`` is a band.
    """

    def __init__(
        self,
        size: tuple[float, float],
        count: int,
        columns: int,
        heights: Sequence[float] | None = None,
    ) -> None:
        """Start with empty panels, and no legend or caption."""
        self.size = size
        self.columns = columns
        self.heights = heights
        self.axes = [Panel(self) for _ in range(count)]
        self.key: dict[str, dict[str, Any]] = {}
        self.key_title = ""
        self.caption = ""

    def get_figwidth(self) -> float:
        """The width in inches."""
        return self.size[0]

    def set_layout_engine(self, name: str) -> None:
        """Accept Matplotlib's call. A sketch always makes room for its labels."""

    def inches(self) -> tuple[float, float]:
        """The width and the height, with the caption."""
        return self.size[0], self.size[1] + text.height(self.caption) / _PER_INCH

    def _legend(self, width: float) -> tuple[str, float]:
        """The SVG of the legend, in centred rows at the top, and the height that it takes."""
        widths = {label: _LEGEND_KEY + 4 * _PAD + text.width(label) for label in self.key}
        rows: list[list[str]] = []
        for label in self.key:
            if not rows or sum(widths[each] for each in (*rows[-1], label)) > width:
                rows.append([])
            rows[-1].append(label)
        parts = [text.write(self.key_title, width / 2, _PAD + _LEGEND_ROW / 2)]
        y = _PAD * bool(rows) + _LEGEND_ROW * bool(self.key_title)
        for row in rows:
            x = (width - sum(widths[label] for label in row)) / 2 + _PAD
            middle = y + _LEGEND_ROW / 2
            for label in row:
                style = self.key[label]
                band = {"linewidth": 6} if "alpha" in style else {}
                along = x + _LEGEND_KEY * np.array([0, 0.5, 1])
                parts.append(Pen.of(style | band, markevery=[1]).line(along, np.full(3, middle)))
                parts.append(text.write(label, along[-1] + 1.5 * _PAD, middle, anchor="start"))
                x += widths[label]
            y += _LEGEND_ROW
        return "".join(parts), y

    def svg(self) -> str:
        """The whole figure as an SVG document."""
        width, height = (_PER_INCH * side for side in self.inches())
        legend, top = self._legend(width)
        bottom = _PER_INCH * self.size[1] - _PAD
        rows = -(-len(self.axes) // self.columns)
        # A number takes about five letters across, and three up, with the space around it.
        room = int(width / self.columns / (5 * SMALL)), int((bottom - top) / rows / (3 * SMALL))
        ticks = [(panel.x.ticks(room[0]), panel.y.ticks(room[1])) for panel in self.axes]
        margins = [_margins(panel, *own) for panel, own in zip(self.axes, ticks, strict=True)]
        absent = [Box(0, 0, 0, 0)] * (rows * self.columns - len(margins))
        grid = np.reshape(margins + absent, (rows, self.columns, 4))
        across = _edges(0, width, grid[..., 0].max(axis=0), grid[..., 2].max(axis=0))
        down = _edges(top, bottom, grid[..., 1].max(axis=1), grid[..., 3].max(axis=1), self.heights)
        parts = [legend, text.write(self.caption, width / 2, (bottom + height) / 2, colour="#444")]
        for k, panel in enumerate(self.axes):
            row, column = divmod(k, self.columns)
            box = Box(across[column, 0], down[row, 0], across[column, 1], down[row, 1])
            parts += _panel(panel, box, margins[k], *ticks[k])
        if len(body := "".join(parts)) > _MOST_LETTERS:
            raise NotImplementedError("so many marks")
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.1f} {height:.1f}" '
            f'font-family="{text.FONTS}"><rect width="100%" height="100%" fill="#fff"/>{body}</svg>'
        )
