"""The plots of a report, as PNG images."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base import threads
from bayesreg.plots.canvas import SETTINGS_LOCK
from bayesreg.report.blocks import Block, Picture, Text
from bayesreg.report.findings import Findings, attempt

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Half as many pixels again as a screen's inch, so that the text stays sharp.
_DPI, _CSS_DPI = 144, 96
MOST_PANELS = 9
MOST_CURVES = 2


def _png(pixels: np.ndarray) -> bytes:
    """Encode an array of RGBA pixels as a PNG file."""
    from matplotlib import image

    image.imsave(
        buffer := io.BytesIO(), pixels, format="png", dpi=_DPI, pil_kwargs={"compress_level": 3}
    )
    return buffer.getvalue()


def draw(name: str, caption: str, plot: Callable[..., Figure], *args: Any, **options: Any) -> Block:
    """Call ``plot`` and render its figure as a picture, or say why it refused."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    @threads.single_threaded
    def render() -> Picture:
        """Draw the figure, and start to encode its pixels in the background."""
        figure = plot(*args, **options)
        figure.set(dpi=_DPI, facecolor="white")
        for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
            if not axis.get_label_text():  # Or its ticks are measured thrice more to place it.
                axis.set_label_coords(0.5, 0.5)
        # savefig would draw it twice, and wait for the compression.
        canvas = FigureCanvasAgg(figure)
        # At this resolution hinting only takes time.
        with SETTINGS_LOCK, rc_context({"text.hinting": "no_hinting"}):
            canvas.draw()
        width, height = (round(_CSS_DPI * side) for side in figure.get_size_inches())
        encoding = threads.in_background(_png, np.array(canvas.buffer_rgba()))
        return Picture(name, caption, encoding, width, height)

    outcome = attempt(render)
    if not outcome:
        return Text(f"A plot is left out ({name}). {outcome.reason}", "absent")
    return replace(outcome.value, caption=" ".join([caption, *outcome.notes]))


def _file_name(plot: str, k: int, column: str) -> str:
    """A file name, safe on any system, for the ``k``th plot of a kind along a column."""
    return f"{plot}-{k}-{re.sub(r'[^A-Za-z0-9_]+', '_', column)[:40]}"


def _panel_parameters(findings: Findings) -> list[str]:
    """The few parameters that get a panel each: the first ones, and the scales at the end."""
    names = list(findings.summary.index[~findings.is_effect])
    return names if len(names) <= MOST_PANELS else [*names[: MOST_PANELS - 2], *names[-2:]]


def _shown_note(findings: Findings) -> str:
    """A sentence that says how many parameters have a panel, if not all do."""
    shown, total = len(_panel_parameters(findings)), len(findings.summary)
    return f" {shown} of the {total:,} parameters are shown." if shown < total else ""


def effects(findings: Findings) -> list[Block]:
    """Pictures of the predictions along the first predictors."""
    model, plot, prob, blocks = findings.fit.model, findings.fit.plot, findings.prob, []
    rows, words = (findings.test, "held-out") if model.n_rows is None else (None, "training")
    if model.n_rows is not None or rows is not None:
        for k, name in enumerate(findings.predictors[:MOST_CURVES], 1):
            file = _file_name("predictions", k, name)
            caption = f"Predictions along {name}, over the {words} rows."
            if len(model.predictors) > 1:
                caption += " The other predictors are held fixed, so it need not follow every row."
            blocks.append(draw(file, caption, plot.predictions, name, data=rows, prob=prob))
    return blocks


def estimates(findings: Findings) -> list[Block]:
    """Pictures of the parameters' intervals, and of any smooths and group effects."""
    model, plot, prob = findings.fit.model, findings.fit.plot, findings.prob
    # The intercept is often on another scale, and would squeeze the rest into dots.
    names = [name for name in findings.summary.index[~findings.is_effect] if name != "Intercept"]
    blocks = [draw("forest", "Means and intervals.", plot.forest, names or None, prob=prob)]
    if len(findings.spec.layout.indices("basis")):
        caption = "What each smooth or monotone term adds to its predictor."
        blocks.append(draw("smooths", caption, plot.smooths, prob=prob))
    if model.groups:
        caption = "The effect of each group, in order of size."
        blocks.append(draw("group-effects", caption, plot.group_effects, prob=prob))
    return blocks


def points(findings: Findings) -> list[Block]:
    """A picture of the point estimates on the marginal posteriors."""
    caption = f"The point estimates on each marginal posterior.{_shown_note(findings)}"
    plot = findings.fit.plot.point_estimates
    return [draw("point-estimates", caption, plot, _panel_parameters(findings), prob=findings.prob)]


def _residuals(findings: Findings) -> list[Block]:
    """Pictures of the residuals against the fitted mean, and along columns that fail a check."""
    training = bool(findings.training_misfit)
    outcome, rows = (
        (findings.training_misfit, None) if training else (findings.test_misfit, findings.test)
    )
    if not outcome:
        return []
    plot, words = findings.fit.plot.residuals, "training" if training else "held-out"
    caption = f"The residuals of the {words} rows against the fitted mean."
    blocks = [draw("residuals", caption, plot, data=rows)]
    named = (f["about"] for f in outcome.value.attrs["failed"] if f["kind"] in ("bend", "spread"))
    names = [name for name in dict.fromkeys(named) if name in findings.fit.model.predictors]
    for k, name in enumerate(names[:MOST_CURVES], 1):
        caption = f"The residuals along {name}, where a check failed."
        blocks.append(draw(_file_name("residuals", k, name), caption, plot, name, data=rows))
    return blocks


def checks(findings: Findings) -> list[Block]:
    """Pictures of the residuals, then of the data against simulations from the fit."""
    plot, blocks = findings.fit.plot, _residuals(findings)
    sets = [
        (findings.training_checks, None, "training"),
        (findings.test_checks, findings.test, "held-out"),
    ]
    usable = [(rows, words) for outcome, rows, words in sets if outcome]
    for rows, words in usable:
        caption = f"The {words} rows against data simulated from the fit."
        blocks.append(draw(f"ppc-{words}", caption, plot.ppc, rows, prob=findings.prob))
    if not usable:
        return blocks
    response, (rows, words) = findings.spec.response, usable[0]
    for method in response.plots_by_predictor():
        for k, name in enumerate(findings.predictors[:MOST_CURVES], 1):
            caption = f"The {words} rows against simulated data, by {name}."
            file, split = _file_name("ppc", k, name), getattr(plot, method)
            blocks.append(draw(file, caption, split, name, data=rows, prob=findings.prob))
    rows, words = usable[-1]
    for method, template in response.closing_plots:
        caption = template.format(rows=words)
        blocks.append(draw(method, caption, getattr(plot, method), rows, prob=findings.prob))
    return blocks


def diagnostics(findings: Findings) -> list[Block]:
    """Pictures of the chains or the ELBO's history, and of any influential rows."""
    plot, blocks = findings.fit.plot, []
    if findings.fit.method == "nuts":
        caption = f"The chains should overlap, with no drift.{_shown_note(findings)}"
        blocks.append(draw("trace", caption, plot.trace, _panel_parameters(findings)))
    if findings.fit.method == "vi" and findings.elbo:
        caption = "The ELBO should level off just below the evidence."
        blocks.append(draw("elbo", caption, plot.elbo, prob=findings.prob))
    if findings.loo and findings.loo.value.warning:
        blocks.append(draw("pareto-k", "The influence of each training row.", plot.pareto_k))
    return blocks
