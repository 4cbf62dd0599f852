"""Turn a figure into a report's picture."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base import threads
from bayesreg.plots.canvas import SETTINGS_LOCK
from bayesreg.report.blocks import Block, Picture, Text
from bayesreg.report.findings import attempt

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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


@threads.single_threaded
def _render(plot: Callable[[], Figure]) -> tuple[bytes, int, int]:
    """Draw a figure; return its PNG and its CSS size."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure = plot()
    figure.set(dpi=_DPI, facecolor="white")
    for ax in figure.axes:
        for axis in ax.xaxis, ax.yaxis:
            if not axis.get_label_text():  # Or its ticks are measured thrice more to place it.
                axis.set_label_coords(0.5, 0.5)
    # savefig would draw it twice.
    canvas = FigureCanvasAgg(figure)
    # At this resolution hinting only takes time.
    with SETTINGS_LOCK, rc_context({"text.hinting": "no_hinting"}):
        canvas.draw()
    width, height = (round(_CSS_DPI * side) for side in figure.get_size_inches())
    return _png(np.asarray(canvas.buffer_rgba())), width, height


def draw(name: str, caption: str, plot: Callable[..., Figure], *args: Any, **options: Any) -> Block:
    """Call ``plot`` and render its figure as a picture, or say why it refused."""
    if outcome := attempt(_render, lambda: plot(*args, **options)):
        return Picture(name, " ".join([caption, *outcome.notes]), *outcome.value)
    return Text(f"A plot is left out ({name}). {outcome.reason}", "absent")
