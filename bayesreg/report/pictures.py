"""Which plots each section of a report has."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from bayesreg.base.errors import listing
from bayesreg.model.spec import Spec
from bayesreg.plots import forest_axes, slices
from bayesreg.report import misfit
from bayesreg.report.blocks import Block, Picture, Text
from bayesreg.report.findings import Findings
from bayesreg.report.rendering import draw

MOST_PANELS = 9
MOST_CURVES = 2
MOST_PREDICTIONS = 6


def _along(
    kind: str, caption: str, plot: Any, columns: list[str], **options: Any
) -> Iterator[Block]:
    """Yield a report picture of ``plot(column)`` for each of the ``columns``.

    The column's name fills the braces in ``caption``, and ``kind`` starts the file's name.
    """
    for k, column in enumerate(columns, 1):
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


def _factors(spec: Spec) -> set[str]:
    """The predictors that have levels: columns of labels, and those inside ``C()``."""
    labelled = {name for name, labels in spec.recipe.kinds.items() if labels}
    return labelled.union(slices.coded_columns(spec))


def _leading_predictors(findings: Findings) -> list[str]:
    """The six most important predictors, among which are a factor and a number if both exist."""
    names = findings.predictors
    factors = _factors(findings.spec)
    first_of_kind = {name in factors: name for name in reversed(names)}
    chosen = list(dict.fromkeys([*first_of_kind.values(), *names]))[:MOST_PREDICTIONS]
    return sorted(chosen, key=names.index)


def effects(findings: Findings) -> Iterator[Block]:
    """Pictures of the predictions along the most important predictors."""
    model = findings.fit.model
    plot = findings.fit.plot.predictions
    rows, words = (findings.test, "held-out") if model.n_rows is None else (None, "training")
    if model.n_rows is None and rows is None:
        return
    caption = f"Predictions along {{}}, over the {words} rows."
    if len(findings.predictors) > 1:
        yield Text(
            "Each plot below varies one predictor and holds the others fixed, so its predictions "
            "need not follow every row."
        )
    names = _leading_predictors(findings)
    yield from _along("predictions", caption, plot, names, data=rows, prob=findings.prob)
    if others := [name for name in findings.predictors if name not in names]:
        yield Text(f"To plot {listing(others, 5)}, call fit.plot.predictions(name).", "absent")


def _forest(findings: Findings, several: bool) -> Block:
    """A forest plot of the slopes, standardised if ``several`` terms may differ in their units."""
    plot = partial(findings.fit.plot.forest, prob=findings.prob)
    if several and not _factors(findings.spec).issuperset(findings.predictors):
        caption = "The standardised slopes, the largest first. The table has their own units."
        if _factors(findings.spec).intersection(findings.predictors):
            caption += (
                " A factor's slope is a whole step between levels, and a number's only one sd, so "
                "this order favours the factors."
            )
        picture = draw("forest", caption, plot, standardized=True, sort=True)
        if isinstance(picture, Picture):
            return picture
    # A nonlinear fit, or one that was saved without its rows, cannot be standardised.
    return draw("forest", "Means and intervals.", plot)


def estimates(findings: Findings) -> Iterator[Block]:
    """Pictures of the slopes' intervals, and of any studies, smooths and group effects."""
    plot = findings.fit.plot
    prob = findings.prob
    # It is drawn only where it applies, which the plot itself knows best.
    studies = draw("studies", "Each study, and what they pool to.", plot.meta_analysis, prob=prob)
    if pooled := isinstance(studies, Picture):
        yield studies
    terms = {place.term for place in forest_axes.slopes(findings.spec).values()}
    if terms or not pooled:
        yield _forest(findings, len(terms) > 1)
    if len(findings.spec.layout.indices("basis")):
        caption = "What each smooth or monotone term adds to its predictor."
        yield draw("smooths", caption, plot.smooths, prob=prob)
    if findings.fit.model.groups and not pooled:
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
        if findings.predictors:  # Otherwise all rows have one fitted mean.
            yield draw("residuals", caption, plot.residuals, data=data[rows])
        failed = (
            f["about"] for f in tables[rows].attrs["failed"] if f["kind"] in ("bend", "spread")
        )
        names = [name for name in dict.fromkeys(failed) if name in findings.fit.model.predictors]
        caption = "The residuals along {}, where a check failed."
        yield from _along(
            "residuals", caption, plot.residuals, names[:MOST_CURVES], data=data[rows]
        )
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
            "ppc",
            caption,
            getattr(plot, method),
            findings.predictors[:MOST_CURVES],
            data=data[first],
            prob=prob,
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
