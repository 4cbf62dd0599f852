"""The forest plot of a meta-analysis."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesreg.base.errors import BayesRegError, check_flag, check_fraction
from bayesreg.data.labels import label_of
from bayesreg.data.table import as_column
from bayesreg.model.spec import Spec
from bayesreg.plots import canvas, intervals
from bayesreg.plots.base import FitPlots
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.plots.intervals import Cell, Series, mean_and_interval
from bayesreg.plots.slices import short_text
from bayesreg.posterior import meta

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STUDIES = 100
_LARGEST_LOG = 50
_STYLES: dict[str, Style] = {
    "study": {"color": "0.15", "marker": "s", "linewidth": 1},
    "shrunken": {"color": "C0", "marker": "o", "markersize": 3.5, "linewidth": 1.2},
    "pooled": {"color": "C3", "marker": "D", "linestyle": ""},
    "new study": {"color": "C3", "linewidth": 3},
}


class Line(NamedTuple):
    """One line of the plot: a "heading", a "study", a "pooled" effect or a "new study".

    ``ends`` are its (estimate, lower, upper), and a study has its ``row`` in the table.
    """

    name: str
    kind: str = "heading"
    ends: Any = (np.nan,) * 3
    row: int = -1


def _study_names(spec: Spec, found: meta.Meta, labels: Any) -> list[str]:
    """Each study's escaped name: from ``labels``, the innermost group or the table's index."""
    sample = spec.source.sample()
    if isinstance(labels, str):
        labels = sample.column(labels)
    elif labels is not None:
        labels = as_column(labels, "labels", sample.frame)
    elif found.levels:
        labels = np.array(found.levels[0].term.levels)[found.levels[0].codes]
    return [plain(label_of(x), 40) for x in (sample.frame.index if labels is None else labels)]


def _lines(found: meta.Meta, labels: list[str], prob: float, sort: bool) -> list[Line]:
    """The rows of a meta-analysis forest plot, from the top down.

    Each subgroup has a heading, its studies, its pooled effect and any prediction interval. Only
    the 100 studies with the most weight are listed.
    """
    kept = np.argsort(-found.weights, kind="stable")[:_STUDIES]
    lines = []
    for pool in found.pools:
        if pool.moderators:
            parts = (f"{plain(name, 20)} = {short_text(v)}" for name, v in pool.moderators.items())
            lines.append(Line(", ".join(parts)))
        rows = np.intersect1d(pool.rows, kept)
        rows = rows[np.argsort(found.own[rows, 0], kind="stable")] if sort else rows
        lines += [Line(labels[row], "study", found.own[row], row) for row in rows]
        lines.append(Line("Pooled effect", "pooled", mean_and_interval(pool.pooled, prob)))
        if pool.new is not None:
            lines.append(Line("Prediction interval", "new study", pool.new))
    return lines


def _caption(spec: Spec, found: meta.Meta, prob: float, exp: bool) -> Iterator[str]:
    """The sentences of the caption: how to read the plot, and the sd between studies, tau."""
    yield (
        f"Estimates and posterior means{', exponentiated' if exp else ''}, with {percent(prob)} "
        f"intervals. A study's own interval comes from its standard error. A square's area is its "
        f"weight, a share of the precision."
    )
    taus = []
    for level in found.levels[::-1]:
        mean, lower, upper = mean_and_interval(level.tau, prob)
        name = f" between levels of {plain(level.term.name, 30)}" if len(found.levels) > 1 else ""
        taus.append(f"tau = {mean:.3g} [{lower:.3g}, {upper:.3g}]{name}")
    yield (
        f"The sd of true effects{', on the log scale,' if exp else ''} is {' and '.join(taus)}. "
        f"The prediction interval is for a new study's true effect."
        if taus
        else "The model has no tau: pooled studies share one common effect."
    )
    yield spec.response.study_weight_caption()
    if len(found.own) > _STUDIES:
        yield f"Showing the {_STUDIES} heaviest of {len(found.own):,} rows; all are pooled."


class MetaAnalysisPlots(FitPlots):
    """The plot of a model with a known standard error for each row."""

    def meta_analysis(
        self, *, labels: Any = None, prob: float = 0.9, exp: bool = False, sort: bool = False
    ) -> Figure:
        """Plot each study, the pooled effect and the prediction interval of a model with sigma=.

        The model has an intercept for each study, nested ones, or none for a common effect.
        Moderators with up to 6 combinations of values give a pooled effect for each.

        Parameters
        ----------
        labels : str or array, optional
            A column, which need not be in the model. By default the group's levels, or without a
            group term the table's index.
        prob : float
            The mass of every interval; journals usually print 0.95.
        exp : bool
            Show log ratios as ratios, on a log axis.
        sort : bool
            Order the studies by their estimates, and not as in the table.

        Returns
        -------
        matplotlib.figure.Figure
        """
        spec = self._spec
        prob = check_fraction("prob", prob)
        check_flag("exp", exp)
        check_flag("sort", sort)
        found = meta.analyse(self._posterior, prob)
        response = plain(spec.recipe.response.text, 40)
        if exp and (largest := np.abs(found.own).max()) > _LARGEST_LOG:
            raise BayesRegError(
                f"exp=True is for log ratios, and the intervals of {spec.recipe.response.text!r} "
                f"reach {largest:.3g} from zero. Leave it out."
            )
        lines = _lines(found, _study_names(spec, found, labels), prob, sort)
        names, kinds, own, rows = map(np.array, zip(*lines, strict=True))
        headings, studies, pooled, new = (
            kinds == kind for kind in ("heading", "study", "pooled", "new study")
        )
        depths = np.cumsum(1 + 0.5 * (headings | pooled))
        rows = rows[studies]
        shrunken = mean_and_interval(found.true[:, rows], prob)
        if exp:
            own = np.exp(own)
            shrunken = np.exp(shrunken)

        texts = intervals.as_text(np.vstack([own[~headings], shrunken]), exp)
        # A new study has an interval, and no estimate.
        estimates = [
            text[text.index("[") :] if bare else text
            for text, bare in zip(texts, new[~headings], strict=False)
        ]

        def column(title: str, texts: list[str], lines: np.ndarray, **style: Any) -> list[Cell]:
            """A column of text beside the plot: a bold title, and ``texts`` on the ``lines``."""
            cells = (Cell(*cell, style) for cell in zip(texts, depths[lines], strict=True))
            return [Cell(title, depths[0] - 1, {"weight": "bold"}), *cells]

        weights = found.weights[rows]
        columns = [
            column("Estimate", estimates, ~headings),
            column("Weight", [f"{weight:.1%}" for weight in weights], studies),
        ]
        at = depths[studies] - (0.14 if found.levels else 0)
        # The tick marks an estimate whose square has almost no weight.
        tick = _STYLES["study"] | {"marker": "|", "markersize": 4}
        series = [
            Series(own[studies], at, tick, "study interval"),
            Series(own[pooled], depths[pooled], {"color": "C3", "linewidth": 0, "marker": ""}),
            Series(
                own[new], depths[new], _STYLES["new study"] | {"marker": ""}, "prediction interval"
            ),
        ]
        if found.levels:
            columns.append(column("Shrunken", texts[-len(rows) :], studies, color="C0"))
            series.append(
                Series(shrunken, at + 0.38, _STYLES["shrunken"], "shrunken interval", "shrunken")
            )
        height = (0.3 if found.levels else 0.25) * depths[-1]
        panel = intervals.Panel(names.tolist(), depths, series, columns, height)
        figure, (ax,) = intervals.forest([panel], exp)

        ax.set_ylim(top=depths[0] - 1.5)  # The columns' titles stay clear of the legend.
        sizes = 110 * weights / found.weights.max()
        ax.scatter(
            own[studies, 0], at, sizes, c="0.15", marker="s", linewidths=0, zorder=3, label="study"
        )
        for (mean, low, high), depth in zip(own[pooled], depths[pooled], strict=True):
            corners = depth + np.array([0, -0.4, 0, 0.4])
            ax.fill([low, mean, high, mean], corners, color="C3", linewidth=0, label="pooled")
            if len(found.pools) == 1:
                ax.axvline(mean, color="C3", linewidth=0.8, linestyle=":", zorder=0)
        for label in compress(ax.get_yticklabels(), headings | pooled):
            label.set_fontweight("bold")
        ax.set_xlabel(f"exp({response})" if exp else response)
        shown = _STYLES if found.levels else ("study", "pooled")
        canvas.legend(figure, {kind: _STYLES[kind] for kind in shown})
        return canvas.finish(figure, *_caption(spec, found, prob, exp))
