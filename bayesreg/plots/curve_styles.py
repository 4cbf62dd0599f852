"""How a curve of predictions is drawn over its data: as values, as events, or level by level.

A response names its style, in ``spec.response.curve_style``.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.data.rows import Rows
from bayesreg.model.spec import Spec
from bayesreg.plots import canvas, selection
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.plots.slices import Slices, short_text
from bayesreg.posterior.censoring.simulate_censoring import RecordedResponses

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_IN_BIN = 40
_TIES = 20
# Areas in square points: of the most precise row's dot, of all dots together, and the least.
_LARGEST_DOT = 900.0
_ALL_DOTS = 6000.0
_SMALLEST_DOT = 4.0


class Curve(NamedTuple):
    """One curve of predictions, with the data under it.

    At each of ``x``, ``mean`` and ``new`` hold the (mean, sd, lower, upper) of the mean and of a
    new observation; a response of levels has those four for each level in turn. A curve that is
    ``apart`` is drawn as separate bars. The rows at the positions ``dots`` are drawn at ``dot_x``.
    """

    x: Any
    mean: np.ndarray
    new: np.ndarray | None
    apart: bool
    colour: Any
    dots: np.ndarray
    dot_x: np.ndarray


def per_trial(y: np.ndarray, rows: Rows) -> np.ndarray:
    """Counts of events as shares of their trials, which is the scale of the mean."""
    return y / np.where(rows.trials > 0, rows.trials, np.nan)


def _areas_by_precision(rows: Rows) -> np.ndarray | None:
    """An area for each row's dot, in proportion to 1 / se^2; None unless known errors differ."""
    errors = rows.known.get("sigma")
    if errors is None or not np.ptp(errors):
        return None
    precision = (errors.min() / errors) ** 2
    largest = np.clip(_ALL_DOTS / precision.sum(), 10 * _SMALLEST_DOT, _LARGEST_DOT)
    return np.maximum(largest * precision, _SMALLEST_DOT)


def _draw_bands(ax: Axes, curve: Curve) -> None:
    """Draw a predicted mean curve, its credible band, and any band for a new observation."""
    for label, summary, alpha in (("observation", curve.new, 0.13), ("mean", curve.mean, 0.35)):
        if summary is None:
            continue
        style: Style = {"color": curve.colour, "label": f"{label} interval"}
        if curve.apart:
            ax.vlines(curve.x, *summary.T[2:4], linewidth=9, alpha=1.8 * alpha, **style)
        else:
            ax.fill_between(curve.x, *summary.T[2:4], linewidth=0, alpha=alpha, **style)
    marks: Style = {"marker": "_", "ms": 14, "mew": 2, "linestyle": ""} if curve.apart else {}
    ax.plot(curve.x, curve.mean[:, 0], color=curve.colour, label="mean", **marks)


class Values:
    """Draws a response of numbers: the mean and a new observation, over a dot for each row."""

    # Whether colours are free to show the values of ``by``.
    coloured = True
    # Whether the interval of a new observation is drawn.
    predictive = True
    reading = "The mean with its {} interval. The lighter interval is for a new observation."

    def __init__(self, spec: Spec, rows: Rows, rng: np.random.Generator) -> None:
        """Keep the model and the rows to draw, and mark which of the rows are censored."""
        self.spec = spec
        self.rows = rows
        self.rng = rng
        self.censored = np.not_equal(*RecordedResponses.of(rows)[1:])
        self.areas = _areas_by_precision(rows)

    @property
    def tied(self) -> bool:
        """Whether so many rows share each response that their dots would hide each other."""
        return len(self.rows) > _TIES * len(np.unique(self.rows.response))

    def heights(self, dots: np.ndarray) -> np.ndarray:
        """The y coordinates of the data at ``dots``: the response, as a share of any trials."""
        return per_trial(self.rows.response, self.rows)[dots]

    def draw(self, ax: Axes, curve: Curve, size: float, **style: Any) -> None:
        """Draw one prediction curve with its interval bands, and the data under it as dots.

        Censored rows are drawn as crosses. ``size`` and ``style`` are those of the dots,
        except that rows with known standard errors are sized by their precision.
        """
        _draw_bands(ax, curve)
        x = curve.dot_x
        y = self.heights(curve.dots)
        censored = self.censored[curve.dots]
        areas = size if self.areas is None else self.areas[curve.dots][~censored]
        ax.scatter(x[~censored], y[~censored], areas, linewidths=0, label="data", **style)
        if censored.any():
            ax.scatter(x[censored], y[censored], 2 * size, marker="+", linewidths=0.7, **style)

    def y_label(self) -> str:
        """The label of the vertical axis: the response, as a share of any trials."""
        template = "{y} / trials" if "trials" in self.rows.known else "{y}"
        return canvas.response_label(self.spec, template)

    def explain(self, figure: Figure, plan: Slices, prob: float) -> str:
        """Add a legend for the curves if there are several, and return the caption's opening.

        That text says what the line, the bands of mass ``prob`` and any crosses mean.
        """
        if plan.by is not None:
            used = sorted({each.line for each in plan.slices})
            entries = {short_text(plan.lines[k]): {"color": f"C{k}"} for k in used}
            canvas.legend(figure, entries, plain(plan.by))
        reading = self.reading.format(percent(prob))
        if self.areas is not None:
            least = ", down to a least size" if self.areas.min() == _SMALLEST_DOT else ""
            reading += f" A dot's area is in proportion to its row's precision, 1 / se²{least}."
        if any(self.censored[each.rows].any() for each in plan.slices):
            reading += " Crosses are censored rows, at their limits."
        return reading


class Events(Values):
    """Draws a binary response: the event's probability, over jittered dots at 0 and 1."""

    predictive = False
    tied = True
    reading = "The mean with its {} interval; the data are jittered."

    def heights(self, dots: np.ndarray) -> np.ndarray:
        """The y coordinates of the binary outcomes at ``dots``: 0 or 1, with a little jitter."""
        return self.rows.response[dots] + self.rng.uniform(-0.03, 0.03, len(dots))

    def y_label(self) -> str:
        """The label of the vertical axis, such as "P(vote = 1)"."""
        return canvas.response_label(self.spec, self.spec.response.mean_label)


class Levels(Values):
    """Draws a response of levels: each one's probability in a colour, with its observed shares."""

    coloured = predictive = tied = False

    def colours(self) -> list[Any]:
        """A colour for each level of the response."""
        from matplotlib import colormaps

        return self.spec.response.level_colours(colormaps["viridis"])

    def draw(self, ax: Axes, curve: Curve, size: float, **style: Any) -> None:
        """Draw each level's probability, and its observed share at each value or in bins."""
        x = curve.dot_x
        y = self.rows.response[curve.dots]
        colours = self.colours()
        bins = x if curve.apart else selection.quantile_bins(x, _IN_BIN)
        for k, colour in enumerate(colours):
            shift = (k - (len(colours) - 1) / 2) * 0.7 / len(colours) if curve.apart else 0
            own = curve.mean[:, 4 * k :]
            _draw_bands(ax, curve._replace(x=curve.x + shift, mean=own, colour=colour))
            seen = pd.DataFrame({"x": x, "share": y == k}).groupby(bins).mean()
            marks: Style = {"color": colour, "ms": 4, "mec": "white", "mew": 0.5}
            ax.plot(seen.x + shift, seen.share, "o", label="data", **marks)

    def y_label(self) -> str:
        """The label of the vertical axis, which serves all the levels."""
        return "probability"

    def explain(self, figure: Figure, plan: Slices, prob: float) -> str:
        """Add a legend of the levels, start the axis at zero, and return how to read the plot."""
        pairs = zip(self.spec.family.levels, self.colours(), strict=True)
        entries = {plain(level, 24): {"color": colour} for level, colour in pairs}
        canvas.legend(figure, entries, canvas.response_label(self.spec))
        figure.axes[0].set_ylim(0, min(1.08 * max(ax.dataLim.y1 for ax in figure.axes), 1.02))
        return (
            f"Each level's probability with its {percent(prob)} interval; dots are observed shares."
        )


STYLES = {"values": Values, "events": Events, "levels": Levels}
