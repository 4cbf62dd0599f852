"""Figures that pyplot does not keep, with captions and with users' text kept as text."""

from __future__ import annotations

import sys
import textwrap
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from bayesreg.base.errors import check_fraction, silencing_libraries
from bayesreg.plots.sketch import Sketch

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from bayesreg.model.spec import Spec

type Style = dict[str, Any]

WIDTH = 7.0
SIZE = (WIDTH, 4.0)
# The settings of Matplotlib and ArviZ, and pyplot's list of figures, belong to the whole process.
# Whoever changes them for a while holds this lock, or two threads would restore each other's.
SETTINGS_LOCK = threading.RLock()
_SKETCHING = ContextVar("sketching", default=False)


def plain(text: Any, most: int = 60) -> str:
    """Escape a user's text so that it is not read as mathtext, and shorten it to ``most``."""
    text = " ".join(str(text).splitlines())
    if len(text) > most:
        text = f"{text[: most // 2]}\N{HORIZONTAL ELLIPSIS}{text[1 - most // 2 :]}"
    return text.replace("$", r"\$")


def folded(text: str, room: int) -> str:
    """Escape a user's text, and wrap it on at most two lines, keeping its start and its end."""
    lines = textwrap.wrap(text, room, break_on_hyphens=False)
    if len(lines) > 2:
        lines = [lines[0], f"\N{HORIZONTAL ELLIPSIS}{text[1 - room :]}"]
    return "\n".join(plain(line, room) for line in lines)


def percent(prob: float) -> str:
    """Write a probability as a percentage: 0.9 as 90%."""
    return f"{100 * prob:g}%"


def response_label(spec: Spec, template: str = "{y}") -> str:
    """An axis label that names the response, made by filling in ``template``.

    ``{y}`` is the response's name, ``{outcome}`` the same with any event, as in "vote = 1", and
    ``{link}`` the link function.
    """
    name = spec.recipe.response.text
    coding = spec.recipe.coding
    outcome = plain(name, 40) + (f" = {plain(coding.event, 25)}" if coding else "")
    return template.format(y=plain(name), outcome=outcome, link=spec.link)


def linked(name: str, link: str) -> str:
    """Name a quantity on the scale of its link, as in "log sigma"."""
    return name if link == "identity" else f"{link} {name}"


def central_band(draws: Any, prob: float) -> np.ndarray:
    """The lower and upper ends of the equal-tailed interval of mass ``prob``, over axis 0."""
    tail = (1 - check_fraction("prob", prob)) / 2
    return np.quantile(draws, [tail, 1 - tail], axis=0)


@contextmanager
def _detached() -> Iterator[None]:
    """Keep the figures made inside this block out of pyplot's list of open figures.

    A notebook would otherwise show a returned figure twice.
    """
    import matplotlib.pyplot as plt
    from matplotlib.backends import backend_registry

    with SETTINGS_LOCK:
        # A notebook's backend turns interactive mode on as it loads, which leaving ioff would undo.
        backend_registry.load_backend_module(plt.get_backend())
        before = set(plt.get_fignums())
        try:
            with plt.ioff():
                yield
        finally:
            for number in set(plt.get_fignums()) - before:
                plt.close(number)


@contextmanager
def sketching(on: bool) -> Iterator[None]:
    """If ``on``, let `blank` give a `Sketch` in place of a Figure, in this block and thread."""
    token = _SKETCHING.set(on)
    try:
        yield
    finally:
        _SKETCHING.reset(token)


def _new_figure(size: tuple[float, float]) -> Figure:
    """A figure of ``size`` inches, which pyplot makes only if it may have to be shown.

    A notebook displays figures once pyplot has loaded its backend, and Matplotlib 3.10 opens a
    window only for a figure that pyplot made. Other scripts are spared the import of a GUI toolkit.
    """
    if "IPython" in sys.modules or "matplotlib.pyplot" in sys.modules:
        import matplotlib.pyplot as plt

        with _detached():
            return plt.figure(figsize=size)
    from matplotlib.figure import Figure

    return Figure(size)


def blank(
    size: tuple[float, float] = SIZE,
    count: int = 1,
    columns: int = 1,
    shared: bool = False,
    heights: Sequence[float] | None = None,
) -> tuple[Figure, list[Axes]]:
    """An empty figure with ``count`` panels in ``columns``, which may have ``shared`` axes.

    ``heights`` are the relative heights of the rows of panels.
    """
    if _SKETCHING.get() and (count == 1 or not shared):
        sketch = Sketch(size, count, columns, heights)
        return cast("Figure", sketch), cast("list[Axes]", sketch.axes)
    figure = _new_figure(size)
    axes = figure.subplots(
        -(-count // columns),
        columns,
        squeeze=False,
        sharex=shared,
        sharey=shared,
        height_ratios=heights,
    )
    for ax in axes.flat[count:]:
        ax.remove()
    return figure, list(axes.flat[:count])


def name_levels(ax: Axes, levels: Sequence[str], room: float = 70) -> None:
    """Label the positions 0, 1, 2, ... of the x axis, upright if they exceed ``room`` letters."""
    names = [plain(level, 24) for level in levels]
    crowded = len(names) * max(map(len, names)) > room
    ax.set_xticks(range(len(names)), names, rotation=90 if crowded else 0)
    ax.set_xlim(-0.5, len(names) - 0.5)


def hide_y_axis(ax: Axes) -> None:
    """Remove the vertical axis of a density, whose heights mean little."""
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def through_arviz(
    name: str, data: Any, size: tuple[float, float] = SIZE, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Call the ArviZ plot ``name``, whatever ArviZ's settings; return its figure and panels.

    ``data`` is what the plot takes, or a dict of each group's arrays, to be made a DataTree.
    """
    import arviz_base
    import arviz_plots

    layout = {"figsize": size, "figsize_units": "inches"}
    settings = {"plot.max_subplots": None, "data.sample_dims": ("chain", "draw")}
    # Its advice is about which of its plots to call, and that choice is not the user's.
    with _detached(), arviz_base.rc_context(settings), silencing_libraries():
        plot = getattr(arviz_plots, name)
        if isinstance(data, dict):
            data = arviz_base.from_dict(data, index_origin=0)
        collection = plot(data, backend="matplotlib", figure_kwargs=layout, **options)
    figure = collection.viz["figure"].item()
    return figure, [ax for ax in figure.axes if ax.axison]


def legend(figure: Figure, entries: dict[str, Style], title: str | None = None) -> None:
    """Put a legend above the panels. A style with ``alpha`` is a band, and any other a line."""
    if isinstance(figure, Sketch):
        figure.key = entries
        figure.key_title = title or ""
        return
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    handles = [
        Patch(linewidth=0, **style) if "alpha" in style else Line2D([], [], **style)
        for style in entries.values()
    ]
    widest = max(len(label) for label in entries) + 7
    columns = max(1, int(15 * figure.get_figwidth() / widest))
    style = {"frameon": False, "fontsize": "small", "title_fontsize": "small", "ncols": columns}
    figure.legend(handles, list(entries), title=title, loc="outside upper center", **style)


def simulation_legend(figure: Figure, entries: dict[str, Style], prob: float, band: Style) -> None:
    """Add a legend of ``entries``, ending with one for the band, such as "90% of simulations"."""
    legend(figure, entries | {f"{percent(prob)} of simulations": band})


def finish(figure: Figure, *notes: str) -> Figure:
    """Lay the figure out, with the ``notes`` as its caption."""
    lines = textwrap.wrap(" ".join(filter(None, notes)), int(14.2 * figure.get_figwidth()))
    if isinstance(figure, Sketch):
        figure.caption = "\n".join(lines)
        return figure
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.title.set_fontsize("medium")
        ax.tick_params(labelsize="small")
    if lines:
        figure.set_figheight(figure.get_figheight() + 0.15 * len(lines))
        figure.supxlabel("\n".join(lines), fontsize="small", color="0.3")
    figure.set_layout_engine("constrained")
    return figure
