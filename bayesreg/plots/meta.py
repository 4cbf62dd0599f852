"""The forest plot of a meta-analysis."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.data.table import as_column, label_of
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.plots import canvas, forest_layout
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.plots.slices import spell
from bayesreg.posterior import meta

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STUDIES, _LARGEST_LOG = 100, 50
_STYLES: dict[str, Style] = {
    "study": {"color": "0.15", "marker": "s", "linewidth": 1},
    "shrunken": {"color": "C0", "marker": "o", "markersize": 3.5, "linewidth": 1.2},
    "pooled": {"color": "C3", "marker": "D", "linestyle": ""},
    "new study": {"color": "C3", "linewidth": 3},
}


class Line(NamedTuple):
    """One line of the plot: a study's ``row``, the ``ends`` of a summary, or just a heading."""

    name: str
    kind: str = ""
    ends: np.ndarray | None = None
    row: int = -1


def _labels(spec: Spec, found: meta.Meta, labels: Any) -> list[str]:
    """By default the innermost group's levels, or without one the table's index."""
    sample = spec.source.sample()
    if isinstance(labels, str):
        labels = sample.column(labels)
    elif labels is not None:
        labels = as_column(labels, "labels", sample.frame)
    elif found.levels:
        labels = np.array(found.levels[0].term.levels)[found.levels[0].codes]
    return [plain(label_of(x), 40) for x in (sample.frame.index if labels is None else labels)]


def _lines(found: meta.Meta, labels: list[str], prob: float, sort: bool) -> list[Line]:
    kept, lines = np.argsort(-found.weights, kind="stable")[:_STUDIES], []
    for pool in found.pools:
        if pool.moderators:
            parts = (f"{plain(name, 20)} = {spell(v)}" for name, v in pool.moderators.items())
            lines.append(Line(", ".join(parts)))
        rows = np.intersect1d(pool.rows, kept)
        rows = rows[np.argsort(found.own[rows, 0], kind="stable")] if sort else rows
        lines += [Line(labels[row], "study", found.own[row], row) for row in rows]
        lines.append(Line("Pooled effect", "pooled", forest_layout.ends(pool.pooled, prob)))
        if pool.new is not None:
            lines.append(Line("Prediction interval", "new study", pool.new))
    return lines


def _intervals(ax: Axes, ends: np.ndarray, at: np.ndarray, kind: str, sizes: Any) -> None:
    colour, marker, width = (_STYLES[kind][key] for key in ("color", "marker", "linewidth"))
    ax.hlines(at, ends[:, 1], ends[:, 2], colour, linewidth=width, label=f"{kind} interval")
    # A square of almost no weight would leave its estimate unmarked.
    ax.plot(ends[:, 0], at, "|", color=colour, markersize=4)
    ax.scatter(ends[:, 0], at, sizes, colour, marker=marker, linewidths=0, zorder=3, label=kind)


def _notes(spec: Spec, found: meta.Meta, prob: float, exp: bool) -> list[str]:
    taus = []
    for level in found.levels[::-1]:
        mean, lower, upper = forest_layout.ends(level.tau, prob)
        name = f" between levels of {plain(level.term.name, 30)}" * (len(found.levels) > 1)
        taus.append(f"tau = {mean:.3g} [{lower:.3g}, {upper:.3g}]{name}")
    spread = (
        f"The sd of true effects{', on the log scale,' * exp} is {' and '.join(taus)}. The "
        f"prediction interval is for a new study's true effect."
    )
    count = len(found.own)
    return [
        f"Estimates and {'exp of ' * exp}posterior means, with {percent(prob)} intervals; a "
        f"study's own is normal, from its standard error. A square's area is its weight, a share "
        f"of the precision.",
        spread if taus else "The model has no tau: pooled studies share one common effect.",
        "Heavy tails give an outlying study less weight." * (not spec.family.normal),
        f"Showing the {_STUDIES} heaviest of {count:,} rows; all are pooled." * (count > _STUDIES),
    ]


def meta_analysis(posterior: Posterior, labels: Any, prob: float, exp: bool, sort: bool) -> Figure:
    """Each study's own and shrunken estimates, the pooled effect and a new study's."""
    spec, prob = posterior.spec, check_fraction("prob", prob)
    for name, value in (("exp", exp), ("sort", sort)):
        if not isinstance(value, bool):
            raise BayesRegError(f"{name} must be True or False; got {value!r}.")
    found, response = meta.analyse(posterior, prob), plain(spec.recipe.response.text, 40)
    if exp and (largest := np.abs(found.own).max()) > _LARGEST_LOG:
        raise BayesRegError(
            f"exp=True is for log ratios, and the intervals of {spec.recipe.response.text!r} reach "
            f"{largest:.3g} from zero. Leave it out."
        )
    lines, scale = (
        _lines(found, _labels(spec, found, labels), prob, sort),
        np.exp if exp else np.asarray,
    )
    depths = np.cumsum([1 + 0.5 * (line.kind in ("", "pooled")) for line in lines])
    numbered = [k for k, line in enumerate(lines) if line.kind]
    studies = [k for k, line in enumerate(lines) if line.kind == "study"]
    rows, pair = [lines[k].row for k in studies], bool(found.levels)
    ends = scale(
        np.array(
            [*(lines[k].ends for k in numbered), *forest_layout.ends(found.true[:, rows], prob)]
        )
    )
    texts, shrunken = forest_layout.spelt(ends, exp), ends[len(numbered) :]
    columns = {"Estimate": dict(zip(numbered, texts, strict=False))}
    for k in (k for k in numbered if lines[k].kind == "new study"):
        columns["Estimate"][k] = columns["Estimate"][k].partition(" ")[2]
    columns["Weight"] = {k: f"{found.weights[lines[k].row]:.1%}" for k in studies}
    if pair:
        columns["Shrunken"] = dict(zip(studies, texts[len(numbered) :], strict=True))
    edges = np.cumsum([max(map(len, [key, *own.values()])) + 3 for key, own in columns.items()])

    height = (0.3 if pair else 0.25) * depths[-1]
    figure, ax = forest_layout.blank([line.name for line in lines], depths, height, edges[-1])
    sizes = 110 * found.weights[rows] / found.weights.max()
    _intervals(ax, scale(found.own[rows]), depths[studies] - 0.14 * pair, "study", sizes)
    if pair:
        _intervals(ax, shrunken, depths[studies] + 0.24, "shrunken", 14)
    for line, depth, tick in zip(lines, depths, ax.get_yticklabels(), strict=True):
        if line.kind in ("", "pooled"):
            tick.set_fontweight("bold")
        if line.ends is None or line.kind == "study":
            continue
        mean, low, high = scale(line.ends)
        if line.kind == "pooled":
            corners = depth + np.array([0, -0.4, 0, 0.4])
            ax.fill([low, mean, high, mean], corners, color="C3", linewidth=0, label="pooled")
            if len(found.pools) == 1:
                ax.axvline(mean, color="C3", linewidth=0.8, linestyle=":", zorder=0)
        else:
            ax.hlines(depth, low, high, label="prediction interval", **_STYLES[line.kind])
    for (title, own), edge in zip(columns.items(), edges, strict=True):
        forest_layout.write(ax, title, depths[0] - 1, edge, weight="bold")
        for k, text in own.items():
            forest_layout.write(
                ax, text, depths[k], edge, color="C0" if title == "Shrunken" else None
            )
    forest_layout.reference(ax, exp, log=exp)
    ax.set_xlabel(f"exp({response})" if exp else response)
    canvas.key(figure, {k: v for k, v in _STYLES.items() if pair or k in ("study", "pooled")})
    return canvas.finish(figure, *_notes(spec, found, prob, exp))
