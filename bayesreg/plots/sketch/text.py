"""Text in SVG. All lengths are in points, and y runs downwards."""

from __future__ import annotations

import html
import unicodedata

from bayesreg.base.errors import printable

# The reader's browser chooses the font. These two are the widest, so they set the margins.
FONTS = "DejaVu Sans,Verdana,sans-serif"
SMALL = 8.33
MEDIUM = 10.0
LEADING = 1.2
# How much wider bold text is.
BOLD = 1.15
_EMS = dict.fromkeys(" .,:;!|'()[]-fijlrt", 0.38) | dict.fromkeys("mwMW%@…−±=<>~+", 0.9)


def _ems(letter: str) -> float:
    """The rough width of a letter, as a multiple of the font's size."""
    if unicodedata.east_asian_width(letter) in "WF":
        return 1.0
    return _EMS.get(letter, 0.74 if letter.isupper() else 0.64)


def width(text: str, size: float = SMALL) -> float:
    """The rough width of a text's longest line."""
    return size * max(sum(map(_ems, line)) for line in text.split("\n"))


def height(text: str, size: float = SMALL) -> float:
    """The height of a text's lines; 0 for no text."""
    return size * LEADING * (text.count("\n") + 1) if text else 0.0


def write(
    text: str,
    x: float,
    y: float,
    size: float = SMALL,
    anchor: str = "middle",
    *,
    upright: bool = False,
    colour: str = "#000",
    bold: bool = False,
) -> str:
    """SVG for a text whose "start", "middle" or "end" is at (x, y), halfway down its lines.

    An ``upright`` text reads from the bottom up. Dollar signs arrive escaped, as for Matplotlib.
    """
    if not text:
        return ""
    lines = printable(text.replace(r"\$", "$"), keep="\n").split("\n")
    if not "".join(lines).isprintable():
        raise NotImplementedError("a character that XML may not allow")
    first = y + size * (0.35 - LEADING * (len(lines) - 1) / 2)
    turn = f' transform="rotate(-90 {x:.1f} {y:.1f})"' if upright else ""
    weight = ' font-weight="bold"' if bold else ""
    return "".join(
        f'<text x="{x:.1f}" y="{first + k * LEADING * size:.1f}" font-size="{size}" '
        f'text-anchor="{anchor}" fill="{colour}"{weight}{turn}>{html.escape(line)}</text>'
        for k, line in enumerate(lines)
    )
