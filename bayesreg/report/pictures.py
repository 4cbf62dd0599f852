"""The plots of a report, as PNG images."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bayesreg.report.blocks import Block, Picture, Text
from bayesreg.report.findings import Findings, attempt

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Half as many pixels again as a screen's inch, so that the text stays sharp.
_DPI, _CSS_DPI = 144, 96
MOST_PANELS = 9
MOST_CURVES = 2


def draw(name: str, caption: str, plot: Callable[..., Figure], *args: Any, **options: Any) -> Block:
    """A picture, or the reason why there is none."""

    def render() -> Picture:
        figure, buffer = plot(*args, **options), io.BytesIO()
        figure.savefig(buffer, format="png", dpi=_DPI, facecolor="white")
        width, height = (round(_CSS_DPI * side) for side in figure.get_size_inches())
        return Picture(name, caption, buffer.getvalue(), width, height)

    found = attempt(render)
    if not found:
        return Text(f"A plot is left out ({name}). {found.reason}", "absent")
    return replace(found.value, caption=" ".join([caption, *found.notes]))


def _file(plot: str, k: int, column: str) -> str:
    return f"{plot}-{k}-{re.sub(r'[^A-Za-z0-9_]+', '_', column)[:40]}"


def _main(found: Findings) -> list[str]:
    """A few parameters for plots with a panel each: the first ones, and the scales."""
    names = list(found.summary.index[~found.is_effect])
    return names if len(names) <= MOST_PANELS else [*names[: MOST_PANELS - 2], *names[-2:]]


def _some(found: Findings) -> str:
    shown, total = len(_main(found)), len(found.summary)
    return f" {shown} of the {total:,} parameters are shown." * (shown < total)


def estimates(found: Findings) -> list[Block]:
    """Intervals, curves along the first predictors, and group effects."""
    model, plot, prob = found.fit.model, found.fit.plot, found.prob
    # The intercept is often on another scale, and would squeeze the rest into dots.
    names = [name for name in found.summary.index[~found.is_effect] if name != "Intercept"]
    blocks = [draw("forest", "Means and intervals.", plot.forest, names or None, prob=prob)]
    rows, words = (found.test, "held-out") if model.n_rows is None else (None, "training")
    if model.n_rows is not None or rows is not None:
        for k, name in enumerate(found.predictors[:MOST_CURVES], 1):
            file = _file("predictions", k, name)
            caption = f"Predictions along {name}, over the {words} rows."
            if len(model.predictors) > 1:
                caption += " The other predictors are held fixed, so it need not follow every row."
            blocks.append(draw(file, caption, plot.predictions, name, data=rows, prob=prob))
    if model.groups:
        caption = "The effect of each group, in order of size."
        blocks.append(draw("group-effects", caption, plot.group_effects, prob=prob))
    return blocks


def points(found: Findings) -> list[Block]:
    """The point estimates on the marginals."""
    caption = f"The point estimates on each marginal posterior.{_some(found)}"
    plot = found.fit.plot.point_estimates
    return [draw("point-estimates", caption, plot, _main(found), prob=found.prob)]


def _residuals(found: Findings) -> list[Block]:
    """Against the fitted mean, and along the columns that failed checks name."""
    training = bool(found.training_misfit)
    outcome, rows = (found.training_misfit, None) if training else (found.test_misfit, found.test)
    if not outcome:
        return []
    plot, words = found.fit.plot.residuals, "training" if training else "held-out"
    caption = f"The residuals of the {words} rows against the fitted mean."
    blocks = [draw("residuals", caption, plot, data=rows)]
    failed = outcome.value.index[~outcome.value["ok"]]
    named = (label.partition(": ")[2] for label in failed if label.startswith(("bend", "spread")))
    names = [name for name in dict.fromkeys(named) if name in found.fit.model.predictors]
    for k, name in enumerate(names[:MOST_CURVES], 1):
        caption = f"The residuals along {name}, where a check failed."
        blocks.append(draw(_file("residuals", k, name), caption, plot, name, data=rows))
    return blocks


def checks(found: Findings) -> list[Block]:
    """The residuals, then data against simulations for each set of rows that has them."""
    plot, blocks = found.fit.plot, _residuals(found)
    sets = [(found.training_checks, None, "training"), (found.test_checks, found.test, "held-out")]
    usable = [(rows, words) for outcome, rows, words in sets if outcome]
    for rows, words in usable:
        caption = f"The {words} rows against data simulated from the fit."
        blocks.append(draw(f"ppc-{words}", caption, plot.ppc, rows, prob=found.prob))
    if usable and found.fit.model.family == "bernoulli":
        rows, words = usable[-1]
        caption = f"Calibration on the {words} rows: the curve should follow the diagonal."
        blocks.append(draw("calibration", caption, plot.calibration, rows, prob=found.prob))
    return blocks


def diagnostics(found: Findings) -> list[Block]:
    """The chains or the optimiser's path, and influential rows if there are any."""
    plot, blocks = found.fit.plot, []
    if found.fit.method == "nuts":
        caption = f"The chains should overlap, with no drift.{_some(found)}"
        blocks.append(draw("trace", caption, plot.trace, _main(found)))
    if found.fit.method == "vi" and found.elbo:
        caption = "The ELBO should level off just below the evidence."
        blocks.append(draw("elbo", caption, plot.elbo, prob=found.prob))
    if found.loo and found.loo.value.warning:
        blocks.append(draw("pareto-k", "The influence of each training row.", plot.pareto_k))
    return blocks
