"""Which plots each section of a report has."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from bayesreg.report import misfit
from bayesreg.report.blocks import Block
from bayesreg.report.findings import Findings
from bayesreg.report.rendering import draw

MOST_PANELS = 9
MOST_CURVES = 2


def _along(
    kind: str, caption: str, plot: Any, columns: list[str], **options: Any
) -> Iterator[Block]:
    """Yield a report picture of ``plot(column)`` for each of the first two ``columns``.

    The column's name fills the braces in ``caption``, and ``kind`` starts the file's name.
    """
    for k, column in enumerate(columns[:MOST_CURVES], 1):
        # This file name is safe on any system.
        file = f"{kind}-{k}-{re.sub(r'[^A-Za-z0-9_]+', '_', column)[:40]}"
        yield draw(file, caption.format(column), plot, column, **options)


def _by_parameter(findings: Findings, file: str, caption: str, plot: Any, **options: Any) -> Block:
    """Render a ``plot`` that has a panel per parameter as a report picture, with at most nine.

    Of more, it shows the first seven and the last two, which are usually scales such as sigma.
    """
    names = list(findings.overall.index)
    total = len(findings.summary)
    if len(names) > MOST_PANELS:
        del names[MOST_PANELS - 2 : -2]
    if len(names) < total:
        caption += f" {len(names)} of the {total:,} parameters are shown."
    return draw(file, caption, plot, names, **options)


def effects(findings: Findings) -> Iterator[Block]:
    """Pictures of the predictions along the first predictors."""
    model = findings.fit.model
    plot = findings.fit.plot.predictions
    rows, words = (findings.test, "held-out") if model.n_rows is None else (None, "training")
    caption = f"Predictions along {{}}, over the {words} rows."
    if len(model.predictors) > 1:
        caption += " The other predictors are held fixed, so it need not follow every row."
    if model.n_rows is not None or rows is not None:
        yield from _along(
            "predictions", caption, plot, findings.predictors, data=rows, prob=findings.prob
        )


def estimates(findings: Findings) -> Iterator[Block]:
    """Pictures of the parameters' intervals, and of any smooths and group effects."""
    plot = findings.fit.plot
    prob = findings.prob
    # The intercept is often on another scale, and would squeeze the rest into dots.
    names = [name for name in findings.overall.index if name != "Intercept"]
    yield draw("forest", "Means and intervals.", plot.forest, names or None, prob=prob)
    if len(findings.spec.layout.indices("basis")):
        caption = "What each smooth or monotone term adds to its predictor."
        yield draw("smooths", caption, plot.smooths, prob=prob)
    if findings.fit.model.groups:
        caption = "The effect of each group, in order of size."
        yield draw("group-effects", caption, plot.group_effects, prob=prob)


def points(findings: Findings) -> Iterator[Block]:
    """A picture of the point estimates on the marginal posteriors."""
    caption = "The point estimates on each marginal posterior."
    plot = findings.fit.plot.point_estimates
    yield _by_parameter(findings, "point-estimates", caption, plot, prob=findings.prob)


def checks(findings: Findings) -> Iterator[Block]:
    """Pictures of the residuals, then of the data against simulations from the fit."""
    plot = findings.fit.plot
    response = findings.spec.response
    prob = findings.prob
    data = {"training": None, "held-out": findings.test}
    if tables := misfit.tables(findings):
        rows = next(iter(tables))
        caption = f"The residuals of the {rows} rows against the fitted mean."
        yield draw("residuals", caption, plot.residuals, data=data[rows])
        failed = (
            f["about"] for f in tables[rows].attrs["failed"] if f["kind"] in ("bend", "spread")
        )
        names = [name for name in dict.fromkeys(failed) if name in findings.fit.model.predictors]
        caption = "The residuals along {}, where a check failed."
        yield from _along("residuals", caption, plot.residuals, names, data=data[rows])
    if not (simulated := list(misfit.simulations(findings))):
        return
    for rows in simulated:
        caption = f"The {rows} rows against data simulated from the fit."
        yield draw(f"ppc-{rows}", caption, plot.ppc, data[rows], prob=prob)
    first = simulated[0]
    last = simulated[-1]
    for method in response.plots_by_predictor():
        caption = f"The {first} rows against simulated data, by {{}}."
        yield from _along(
            "ppc", caption, getattr(plot, method), findings.predictors, data=data[first], prob=prob
        )
    for method, caption in response.closing_plots:
        yield draw(method, caption.format(rows=last), getattr(plot, method), data[last], prob=prob)


def diagnostics(findings: Findings) -> Iterator[Block]:
    """Pictures of the chains or the ELBO's history, and of any influential rows."""
    plot = findings.fit.plot
    if findings.fit.method == "nuts":
        yield _by_parameter(
            findings, "trace", "The chains should overlap, with no drift.", plot.trace
        )
    if findings.fit.method == "vi" and findings.elbo:
        caption = "The ELBO should level off just below the evidence."
        yield draw("elbo", caption, plot.elbo, prob=findings.prob)
    if findings.loo and findings.loo.value.warning:
        yield draw("pareto-k", "The influence of each training row.", plot.pareto_k)
