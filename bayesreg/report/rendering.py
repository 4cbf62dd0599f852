"""Turn a figure into a report's picture."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base import threads
from bayesreg.plots import canvas
from bayesreg.plots.sketch import DECLINED, Sketch
from bayesreg.report.blocks import Block, Picture, Text
from bayesreg.report.findings import attempt

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Its bytes, its media type, its width and height in CSS pixels, and the caption drawn in it.
type Image = tuple[bytes, str, int, int, str]

# Half as many pixels again as a screen's inch, so that the text stays sharp.
_DPI = 144
_CSS_DPI = 96


def _png(pixels: np.ndarray) -> bytes:
    """Encode an array of RGBA pixels as a PNG file.

    Pillow would spend most of its time in choosing a filter for each line, and plots need none.
    """
    height, width, _ = pixels.shape
    lines = np.zeros((height, 1 + 4 * width), np.uint8)  # A line's first byte names its filter.
    lines[:, 1:] = pixels.reshape(height, -1)
    per_metre = round(_DPI / 0.0254)
    chunks = (
        b"IHDR" + struct.pack(">2I5B", width, height, 8, 6, 0, 0, 0),  # Type 6 is RGBA.
        b"pHYs" + struct.pack(">2IB", per_metre, per_metre, 1),
        b"IDAT" + zlib.compress(lines.data, 3),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def _rasterised(figure: Figure) -> bytes:
    """Draw a Matplotlib figure as a PNG file."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure.set(dpi=_DPI, facecolor="white")
    for ax in figure.axes:
        for axis in ax.xaxis, ax.yaxis:
            if not axis.get_label_text():  # Or its ticks are measured thrice more to place it.
                axis.set_label_coords(0.5, 0.5)
    surface = FigureCanvasAgg(figure)  # savefig would draw it twice.
    # At this resolution hinting only takes time.
    with canvas.SETTINGS_LOCK, rc_context({"text.hinting": "no_hinting"}):
        surface.draw()
    return _png(np.asarray(surface.buffer_rgba()))


def _image(figure: Figure | Sketch) -> Image:
    """A sketch as SVG, or a Matplotlib figure as PNG."""
    if isinstance(figure, Sketch):
        image, media, inches = figure.svg().encode(), "image/svg+xml", figure.inches()
        drawn = figure.caption
    else:
        image, media, inches = _rasterised(figure), "image/png", tuple(figure.get_size_inches())
        drawn = figure.get_supxlabel()
    words = " ".join(drawn.split()).replace(r"\$", "$")
    return image, media, round(_CSS_DPI * inches[0]), round(_CSS_DPI * inches[1]), words


@threads.single_threaded
def _render(plot: Callable[[], Figure]) -> Image:
    """Draw a plot: as a sketch where `canvas.sketching` is on and can do it, else by Matplotlib."""
    # An error in the plot itself is raised again by the second call.
    with suppress(*DECLINED):
        return _image(plot())
    with canvas.sketching(False):
        return _image(plot())


def draw(name: str, caption: str, plot: Callable[..., Figure], *args: Any, **options: Any) -> Block:
    """Call ``plot`` and render its figure as a picture, or say why it refused."""
    if outcome := attempt(_render, lambda: plot(*args, **options)):
        return Picture(name, " ".join([caption, *outcome.notes]), *outcome.value)
    return Text(f"A plot is left out ({name}). {outcome.reason}", "absent")
