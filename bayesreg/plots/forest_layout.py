"""Lay out the intervals of one fit or of several as a forest plot, with its caption."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.inference.posterior import Posterior
from bayesreg.plots import canvas, intervals, selection
from bayesreg.plots.canvas import Style, plain
from bayesreg.plots.forest_axes import Key
from bayesreg.plots.intervals import Cell, Series

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The mean and interval of each row. Rows whose keys start alike stand together, and the other parts
# are the row's name.
type Table = dict[Key, np.ndarray]
# The same for several fits: each row has a line for every fit that has it.
type Rows = dict[Key, np.ndarray]
type Fits = Mapping[Any, Posterior]

_ROWS = 60
_INTERVALS = 150
_MARKERS = "osD^vP<X>p"


def check_arguments(fits: Fits, names: Any, prob: float) -> list[str]:
    """Refuse too many fits, or bad ``names`` or ``prob``; return the distinct names, if any."""
    if len(fits) > len(_MARKERS):
        raise BayesRegError(
            f"There are {len(fits)} fits, and at most {len(_MARKERS)} can be told apart. Plot a "
            f"few at a time."
        )
    check_fraction("prob", prob)
    if names is None:
        return []
    names = selection.as_list(names)
    if not names or not all(isinstance(name, str) for name in names):
        raise BayesRegError(f"names must be a name or a list of them, or None; got {names!r:.80}.")
    return list(dict.fromkeys(names))


def joined(labels: Iterable[Any]) -> str:
    """Escape some labels, and join them with commas."""
    return ", ".join(plain(label, 30) for label in labels)


def _fits_sharing(texts: dict[Any, str]) -> dict[str, str]:
    """Invert {fit's label: text} into {text: the labels of the fits that have it, joined}."""
    return {text: joined(k for k in texts if texts[k] == text) for text in texts.values()}


def common_scale(scales: dict[Any, str]) -> tuple[str, str]:
    """From each fit's scale, the label of the axis, and a caution if the scales differ."""
    if len(shared := _fits_sharing(scales)) == 1:
        return next(iter(shared)), ""
    parts = "; ".join(f"{scale} for {labels}" for scale, labels in shared.items())
    return "different scales", f"The scales differ, so sizes cannot be compared: {parts}."


def all_rows(tables: dict[Any, Table], order: list[str]) -> Rows:
    """Every row that some fit has. Those of the terms in ``order`` come first."""
    keys = list(dict.fromkeys(key for table in tables.values() for key in table))
    places = {term: k for k, term in enumerate(dict.fromkeys([*order, *(key[0] for key in keys)]))}
    keys.sort(key=lambda key: places[key[0]])
    return {key: np.array([own[key] for own in tables.values() if key in own]) for key in keys}


def room(tables: dict[Any, Table]) -> int:
    """The most rows to show of so many fits."""
    return min(_ROWS, _INTERVALS // len(tables))


def first_rows(rows: Rows, most: int) -> tuple[Rows, str]:
    """At most the first ``most`` rows, and a note of any left out."""
    note = f"Showing {most} of {len(rows):,} rows; name others to see them."
    return dict(islice(rows.items(), most)), note if len(rows) > most else ""


def _panel(tables: dict[Any, Table], keys: list[Key], ratios: bool) -> intervals.Panel:
    """The rows ``keys``, with each fit's intervals in its own colour and their numbers beside."""
    count = len(tables)
    # A row's numbers have the same decimals in every fit.
    texts = [
        iter(intervals.as_text(np.array([t[key] for t in tables.values() if key in t]), ratios))
        for key in keys
    ]
    series = []
    cells = []
    for k, table in enumerate(tables.values()):
        rows = np.flatnonzero([key in table for key in keys])
        shift = (k - (count - 1) / 2) / (count + 0.75)
        ends = np.reshape([table[keys[row]] for row in rows], (-1, 3))
        style: Style = {"color": f"C{k}", "marker": _MARKERS[k], "markersize": 4.5}
        series.append(Series(ends, rows + shift, style))
        colour = {"color": f"C{k}"} if count > 1 else {}
        cells += [Cell(next(texts[row]), row + shift, colour) for row in rows]
    names = [canvas.folded(", ".join(key[1:]), 50) for key in keys]
    line = 0.12 + 0.16 * max(count, 1 + any("\n" in name for name in names))
    return intervals.Panel(names, range(len(keys)), series, [cells], line * len(keys))


def side_by_side(
    tables: dict[Any, Table], panels: list[tuple[str, list[Key]]], ratios: bool, *notes: str
) -> Figure:
    """Draw a forest plot of one fit or of several.

    ``tables`` maps each fit's label to the (mean, lower, upper) of its rows; a lone label None
    gives no legend. Each of the ``panels`` is the label of an axis and the rows on it. ``ratios``
    asks for a log axis, and ``notes`` make the caption.
    """
    drawn = [_panel(tables, keys, ratios) for _, keys in panels]
    figure, axes = intervals.forest(drawn, ratios)
    for ax, (label, keys) in zip(axes, panels, strict=True):
        ax.set_xlabel(label)
        for middle in range(0, len(keys), 2) if len(tables) > 1 else ():
            ax.axhspan(middle - 0.5, middle + 0.5, color="0.5", alpha=0.08, linewidth=0, zorder=0)
    if list(tables) != [None]:
        labels = [plain(label, 40) for label in tables]
        if len(set(labels)) < len(tables):
            labels = [f"{k}: {label}" for k, label in enumerate(labels, 1)]
        styles = (own.style for own in drawn[0].series)
        canvas.legend(figure, dict(zip(labels, styles, strict=True)))
    shown = {key for _, keys in panels for key in keys}
    absent = [label for label, table in tables.items() if shown.isdisjoint(table)]
    signed = ratios and axes[0].get_xscale() != "log"
    return canvas.finish(
        figure,
        *notes,
        "Some ratios reach below zero, so the axis is not logarithmic." if signed else "",
        f"None of these rows is in {joined(absent)}." if absent else "",
    )


def sentences(of_fits: dict[Any, str]) -> list[str]:
    """Each distinct sentence about the fits, escaped; if they differ, after the fits' labels."""
    shared = _fits_sharing(of_fits)
    return [
        (f"{labels}: " if len(shared) > 1 else "") + plain(sentence, len(sentence))
        for sentence, labels in shared.items()
    ]
