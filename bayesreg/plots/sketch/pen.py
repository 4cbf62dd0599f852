"""Lines, markers and areas in SVG, styled by Matplotlib's options. Lengths are in points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

_CYCLE = ("1f77b4", "ff7f0e", "2ca02c", "d62728", "9467bd")
_CYCLE_END = ("8c564b", "e377c2", "7f7f7f", "bcbd22", "17becf")
_COLOURS = {f"C{k}": f"#{code}" for k, code in enumerate(_CYCLE + _CYCLE_END)}
_COLOURS |= {"black": "#000000", "white": "#ffffff"}
_ALIASES = {
    "c": "color",
    "lw": "linewidth",
    "ls": "linestyle",
    "ms": "markersize",
    "mec": "markeredgecolor",
    "mew": "markeredgewidth",
    "linewidths": "markeredgewidth",
}
# The lengths of a dash and a gap, in line widths.
_DASHES = {"-": (), "--": (3.7, 1.6), ":": (1, 1.65)}
# The radius of a round marker, and the path of any other from its centre, in half marker sizes.
_RADII = {"o": 1.0, ".": 0.5}
_SHAPES = {
    "_": "m-1,0h2",
    "|": "m0,-1v2",
    "+": "m-1,0h2m-1,-1v2",
    "s": "m-1,-1h2v2h-2z",
    "^": "m0,-1l1,2h-2z",
    "D": "m0,-1.41l1.41,1.41l-1.41,1.41l-1.41,-1.41z",
}


def hex_code(value: Any) -> str:
    """The hex code of a Matplotlib colour: a name, a grey such as "0.3", or red, green and blue."""
    if isinstance(value, str):
        if value in _COLOURS:
            return _COLOURS[value]
        if not value.startswith("0."):
            raise NotImplementedError(f"the colour {value!r}")
        value = [float(value)] * 3
    return "#" + "".join(f"{round(255 * part):02x}" for part in value[:3])


def _repeated(template: str, x: np.ndarray, y: np.ndarray) -> str:
    """Fill in a ``template`` with each point in turn, or with each few if it has room for them."""
    numbers = np.column_stack([x, y]).ravel()
    if not np.isfinite(numbers).all():
        raise NotImplementedError("a gap in a line")
    return template * (len(numbers) // template.count("%")) % tuple(numbers.tolist())


@dataclass(frozen=True, kw_only=True)
class Pen:
    """How something is drawn. The fields are Matplotlib's options, with its defaults."""

    color: Any = "C0"
    alpha: float = 1.0
    linewidth: float = 1.5
    linestyle: str = "-"
    solid_joinstyle: str = "round"
    marker: str = ""
    markersize: float = 6.0
    markeredgecolor: Any = None
    markeredgewidth: float = 1.0
    markevery: list[int] | None = None
    zorder: float = 2
    clip_on: bool = True
    label: str = ""

    @classmethod
    def of(cls, options: dict[str, Any], **defaults: Any) -> Pen:
        """The pen of some ``options``, which may be abbreviated, over any ``defaults``."""
        pen = cls(**defaults | {_ALIASES.get(name, name): v for name, v in options.items()})
        if pen.linestyle not in ("", *_DASHES) or pen.marker not in ("", *_RADII, *_SHAPES):
            raise NotImplementedError(f"the style {pen.linestyle + pen.marker!r}")
        return pen

    def _stroked(self, path: str) -> str:
        """SVG for a line along a ``path``."""
        if not self.linestyle:
            return ""
        dashes = ",".join(f"{self.linewidth * each:.2f}" for each in _DASHES[self.linestyle])
        return (
            f'<path d="{path}" fill="none" stroke="{hex_code(self.color)}" '
            f'stroke-opacity="{self.alpha:.3g}" stroke-width="{self.linewidth}" '
            f'stroke-dasharray="{dashes or "none"}" stroke-linejoin="{self.solid_joinstyle}"/>'
        )

    def _markers(self, x: np.ndarray, y: np.ndarray) -> str:
        """SVG for a marker at each point. They are apart, so that faint ones add up."""
        if not self.marker:
            return ""
        half = self.markersize / 2
        edge = self.markeredgewidth
        if self.marker in _RADII:
            each = f'<circle cx="%.1f" cy="%.1f" r="{half * _RADII[self.marker]:.2f}"/>'
        else:
            shape = _SHAPES[self.marker]
            each = f'<path transform="translate(%.1f %.1f)scale({half:.2f})" d="M0,0{shape}"/>'
            edge /= half
        rim = self.color if self.markeredgecolor is None else self.markeredgecolor
        shown = self.markevery or np.isfinite(x + y)
        return (
            f'<g fill="{hex_code(self.color)}" fill-opacity="{self.alpha:.3g}" '
            f'stroke="{hex_code(rim)}" stroke-opacity="{self.alpha:.3g}" stroke-width="{edge:.2f}">'
            f"{_repeated(each, x[shown], y[shown])}</g>"
        )

    def line(self, x: np.ndarray, y: np.ndarray) -> str:
        """SVG for a line through the points, and their markers."""
        joined = self.linestyle and len(x)
        line = self._stroked("M" + _repeated("%.1f,%.1f ", x, y)) if joined else ""
        return line + self._markers(x, y)

    def segments(self, x: np.ndarray, y: np.ndarray) -> str:
        """SVG for a line from the first point to the second, the third to the fourth, and so on."""
        return self._stroked(_repeated("M%.1f,%.1f %.1f,%.1f", x, y))

    def area(self, x: np.ndarray, y: np.ndarray) -> str:
        """SVG for the polygon that the points enclose."""
        if self.linewidth:
            raise NotImplementedError("an area's outline")
        return (
            f'<polygon points="{_repeated("%.1f,%.1f ", x, y)}" fill="{hex_code(self.color)}" '
            f'fill-opacity="{self.alpha:.3g}"/>'
        )
