"""A sketch shows what Matplotlib's figure does, or declines the plot."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
import simulated
from artists import drawn
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.patches import Polygon

import bayesreg as br
from bayesreg.plots import canvas
from bayesreg.plots.sketch import Sketch
from bayesreg.plots.sketch.axis import Axis
from bayesreg.report import rendering

PLOTS = {
    "gaussian": ["predictions x", "predictions g", "forest", "ppc", "trace", "point_estimates"],
    "bernoulli": ["predictions x", "residuals", "residuals g", "ppc", "calibration"],
    "poisson": ["ppc"],
    "grouped": ["smooths", "group_effects"],
    "studies": ["meta_analysis", "forest"],
    "moderated": ["predictions x"],
}


@pytest.fixture(scope="module")
def fits():
    def fitted(family):
        table = simulated.table(family).replace({"g": {"a": "<a> & $b$"}})
        return br.glm("y ~ x + g", table, family=family).fit("laplace", draws=250)

    grouped = br.linear("y ~ s(x) + (1 | g)", simulated.table()).fit()
    studies = simulated.table(n=20).assign(se=np.linspace(0.2, 1, 20), study=range(20))
    return {family: fitted(family) for family in list(PLOTS)[:3]} | {
        "grouped": grouped,
        "studies": br.linear("y ~ 1 + (1 | study)", studies, sigma="se").fit(),
        "moderated": br.linear("y ~ x", studies, sigma="se").fit("exact", draws=100),
    }


def elements(sketch, tag):
    return [each for each in ElementTree.fromstring(sketch.svg()).iter() if each.tag.endswith(tag)]


def points(ax):
    """The distinct points of all that Matplotlib draws in a panel."""
    parts = [line.get_xydata() for line in ax.lines]
    parts += [p.get_xy() if isinstance(p, Polygon) else p.get_bbox().corners() for p in ax.patches]
    for each in ax.collections:
        if isinstance(each, PathCollection):
            parts.append(each.get_offsets())
        elif isinstance(each, LineCollection):
            parts += each.get_segments()
        else:
            parts += [path.vertices for path in each.get_paths()]
    return np.unique(np.vstack(parts).round(9), axis=0)


@pytest.mark.filterwarnings("ignore::bayesreg.errors.ApproximationWarning")
@pytest.mark.parametrize(("family", "call"), [(f, c) for f in PLOTS for c in PLOTS[f]])
def test_a_sketch_has_the_points_limits_and_words_of_the_figure(fits, family, call):
    name, *arguments = call.split()
    plot = getattr(fits[family].plot, name)
    figure = plot(*arguments)
    with canvas.sketching(True):
        sketch = plot(*arguments)
    texts = [figure.get_supxlabel(), *(t.get_text() for key in figure.legends for t in key.texts)]
    for panel, ax in zip(sketch.axes, figure.axes, strict=True):
        drawn = np.vstack([np.column_stack([mark.x, mark.y]) for mark in panel.marks])
        np.testing.assert_allclose(np.unique(drawn.round(9), axis=0), points(ax), atol=1e-8)
        texts += [ax.get_title(), *(note.get_text() for note in ax.texts)]
        for own, axis in ((panel.x, ax.xaxis), (panel.y, ax.yaxis)):
            limits = axis.get_view_interval()
            # Matplotlib leaves out the margin beyond a reference line that is already in view.
            np.testing.assert_allclose(own.limits(), limits, atol=0.05 * np.ptp(limits))
            texts.append(axis.get_label_text())
            if own.named is not None:
                assert [at for at, _ in own.named] == list(axis.get_ticklocs())
                texts += [label.get_text() for label in axis.get_ticklabels()]
    lines = {line.replace(r"\$", "$") for text in texts for line in text.splitlines()}
    assert lines <= {each.text for each in elements(sketch, "text")}


def test_a_meta_regression_sizes_its_points_by_precision(fits):
    fit = fits["moderated"]
    precision = np.linspace(0.2, 1, 20) ** -2
    (dots,) = drawn(fit.plot.predictions("x").axes[0], "data")
    np.testing.assert_allclose(dots.get_sizes() / dots.get_sizes()[0], precision / precision[0])
    with canvas.sketching(True):
        radii = [float(each.get("r")) for each in elements(fit.plot.predictions("x"), "circle")]
    np.testing.assert_allclose(sorted(radii), np.sort(dots.get_sizes()) ** 0.5 / 2, atol=0.03)


@pytest.mark.parametrize("inverted", [False, True])
def test_points_can_be_read_off_the_ticks(inverted):
    x, y = np.array([[-0.31, 0.02, 0.47], [1250, 1900, 1010]])
    sketch = Sketch(canvas.SIZE, 1, 1)
    sketch.axes[0].plot(x, y, "o")
    if inverted:
        sketch.axes[0].invert_yaxis()
    for values, along, anchor in ((x, "x", "middle"), (y, "y", "end")):
        labels = [each for each in elements(sketch, "text") if each.get("text-anchor") == anchor]
        # A label's y is that of its baseline, which lies 0.35 of its size below its middle.
        places = [float(each.get(along)) - 2.92 * (along == "y") for each in labels]
        line = np.polyfit(places, [float(each.text.replace("−", "-")) for each in labels], 1)
        dots = [float(each.get(f"c{along}")) for each in elements(sketch, "circle")]
        np.testing.assert_allclose(np.polyval(line, dots), values, atol=0.002 * np.ptp(values))
    assert (line[0] > 0) == inverted


def test_a_tick_says_exactly_where_it_is():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        low, high = np.sort(rng.uniform(-1, 1, 2) + rng.integers(3)) * 10 ** rng.uniform(-1, 4)
        axis = Axis(fixed=(low, high + 0.01), integer=rng.random() < 0.3)
        ticks = axis.ticks(rng.integers(12))
        assert 2 <= len(ticks) <= 10
        for value, text in ticks:
            assert float(text.replace("−", "-")) == pytest.approx(value, rel=1e-12)
            assert re.fullmatch(r"−?\d+(\.\d+)?", text)


@pytest.mark.parametrize(
    "change",
    [
        lambda ax: ax.bar([0], [1]),
        lambda ax: ax.set_xscale("log"),
        lambda ax: ax.plot([1, 2], drawstyle="steps"),
        lambda ax: ax.plot([1, np.nan, 2]),
        lambda ax: ax.plot([1, 2], color="tomato"),
        lambda ax: ax.set_xlim(1e9, 1e9 + 1),
    ],
)
def test_matplotlib_draws_what_a_sketch_declines(change):
    def plot(changed):
        figure, (ax,) = canvas.blank((3, 2))
        ax.plot([1, 2], [1, 3])
        if changed:
            change(ax)
        return figure

    with canvas.sketching(True):
        media = [rendering.draw("", "", plot, changed).media for changed in (False, True)]
    assert media == ["image/svg+xml", "image/png"]


def test_a_fit_without_accelerators_is_drawn_by_matplotlib(tmp_path):
    fit = br.linear("y ~ 1", simulated.table()).fit("exact", draws=100, accelerate=False)
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r"data:(image/[^;]+);", page)) == {"image/png"}
