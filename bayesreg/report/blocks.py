"""The pieces of a report. They hold plain text, and show as HTML or in a terminal."""

from __future__ import annotations

import base64
import math
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesreg.plots.canvas import percent as percent
from bayesreg.report.prose import Code

MOST_ROWS = 60
ABSENT = "–"


def number(value: Any, scale: float | None = None) -> str:
    """Format a value with four digits, or down to the third digit of ``scale``, such as an sd."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if not isinstance(value, Real):
        return "" if value is None or value is pd.NA else str(value)
    x = float(value)
    if not math.isfinite(x):
        return ABSENT if math.isnan(x) else str(x)
    if scale is not None and 1e-5 <= scale < 1e9 and abs(x) < 1e12:
        return f"{x:z,.{max(0, 2 - math.floor(math.log10(scale)))}f}"
    if scale is not None and 0 < 100 * scale < abs(x):
        return f"{x:.{min(17, 3 + math.floor(math.log10(abs(x)) - math.log10(scale)))}g}"
    return f"{x:,.0f}" if 1e3 <= abs(x) < 1e12 else f"{x:z.4g}"


def wrap(text: str, indent: str = "  ", first: str | None = None) -> str:
    """Fold a paragraph for a terminal."""
    start = indent if first is None else first
    return textwrap.fill(
        text, 100, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False
    )


@dataclass(frozen=True)
class Text:
    """A paragraph. Its ``tone`` is "plain", "caution", or "absent" for a part that is left out."""

    kind: ClassVar[str] = "text"
    words: str
    tone: str = "plain"

    def __str__(self) -> str:
        """The paragraph, indented and wrapped for a terminal."""
        return wrap(self.words)


@dataclass(frozen=True)
class Pairs:
    """Lines of a label and a text, under a caption."""

    kind: ClassVar[str] = "pairs"
    caption: str
    lines: Sequence[tuple[str, str]]

    def __str__(self) -> str:
        """The caption and the (label, text) lines in two aligned columns, for a terminal."""
        width = min(max(len(label) for label, _ in self.lines), 32)
        lines = [wrap(text, " " * (width + 4), f"  {k:<{width}}  ") for k, text in self.lines]
        return "\n".join(([f"  {self.caption}"] if self.caption else []) + lines)


@dataclass(frozen=True)
class Table:
    """Formatted cells. The first column labels the rows; ``marked`` rows need attention."""

    kind: ClassVar[str] = "table"
    caption: str
    head: list[str]
    rows: list[list[str]]
    wordy: list[bool]
    marked: list[bool]
    hidden: int

    @classmethod
    def of(
        cls,
        caption: str,
        frame: pd.DataFrame,
        *,
        names: Mapping[str, str] | None = None,
        by: str | None = None,
        digits: Mapping[str, int] | None = None,
        marked: Any = None,
        most: int = MOST_ROWS,
        wordy: bool = True,
        code: Collection[str] = (),
    ) -> Table:
        """Format a DataFrame as a report's table of text cells, with at most ``most`` rows.

        ``names`` renames the headings. A column in ``digits`` has that many decimals; the others
        are rounded to suit the row's value in the column ``by``, such as its sd. ``marked`` is a
        mask of rows to flag, which are the last to be cut. With ``wordy``, columns of text are
        aligned left. The columns in ``code`` hold formulas or calls.
        """
        flags = np.zeros(len(frame), bool) if marked is None else np.asarray(marked, bool)
        # A marked row is never the one that is cut.
        at = np.sort(np.argsort(~flags, kind="stable")[:most])
        shown = frame.iloc[at]
        places = digits or {}

        def cell(row: dict[Any, Any], column: Any) -> str:
            """The text of one value, rounded to its column's digits or to its row's scale."""
            if column in code:
                return Code(row[column])
            if column in places and pd.notna(row[column]):
                return f"{row[column]:z,.{places[column]}f}"
            return number(row[column], row[by] if by else None)

        labels = [", ".join(map(str, k)) if isinstance(k, tuple) else str(k) for k in shown.index]
        rows = [
            [label, *(cell(row, column) for column in frame.columns)]
            for label, row in zip(labels, shown.to_dict("records"), strict=True)
        ]
        head = [", ".join(str(name) for name in frame.index.names if name is not None)]
        head += [(names or {}).get(column, str(column)) for column in frame.columns]
        left = [True, *(wordy and dtype.kind not in "iuf" for dtype in frame.dtypes)]
        return cls(caption, head, rows, left, flags[at].tolist(), len(frame) - len(shown))

    def __str__(self) -> str:
        """The table in aligned columns for a terminal, with "!" before rows that need attention."""
        grid = [self.head, *self.rows]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = [wrap(self.caption)] if self.caption else []
        for row, marked in zip(grid, [False, *self.marked], strict=True):
            cells = zip(row, widths, self.wordy, strict=True)
            line = "  ".join(c.ljust(w) if left else c.rjust(w) for c, w, left in cells)
            lines.append(f"  {'!' if marked else ' '} {line}".rstrip())
        return "\n".join(lines + ([f"    and {self.hidden:,} more rows"] if self.hidden else []))


@dataclass(frozen=True)
class Picture:
    """An ``image`` of a ``media`` type. ``name`` suits a file, and the size is in CSS pixels.

    ``small_print`` repeats the caption that is drawn in the image, which a phone shrinks too far.
    """

    kind: ClassVar[str] = "picture"
    name: str
    caption: str
    image: bytes
    media: str
    width: int
    height: int
    small_print: str

    @property
    def uri(self) -> str:
        """The image as a base64 ``data:`` URI, to embed in the HTML page."""
        return f"data:{self.media};base64,{base64.b64encode(self.image).decode()}"


type Block = Text | Pairs | Table | Picture


def cautions(notes: Iterable[str]) -> list[Text]:
    """A paragraph of caution for each warning."""
    return [Text(note, "caution") for note in notes]


@dataclass(frozen=True)
class Section:
    """A heading, a few words on how to read what follows, and the blocks."""

    key: str
    title: str
    guide: str
    blocks: Sequence[Block]

    def __str__(self) -> str:
        """The section's title, text and tables for a terminal, without its pictures."""
        shown = [str(block) for block in self.blocks if not isinstance(block, Picture)]
        return f"{self.title}\n" + "\n\n".join(shown)
