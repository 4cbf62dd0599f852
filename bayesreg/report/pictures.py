"""Which plots each section of a report has, and when they are drawn."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from bayesreg.base import threads
from bayesreg.report import misfit
from bayesreg.report.blocks import Block
from bayesreg.report.findings import Findings, predictors_of
from bayesreg.report.rendering import draw

if TYPE_CHECKING:
    from bayesreg import Fit

type Part = Callable[..., Iterator[Block]]

MOST_PANELS = 9
MOST_CURVES = 2
# With fewer rows the analyses are mostly Python, as drawing is, and the two cannot run at once.
FEWEST_ROWS_AHEAD = 5000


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


class Pictures:
    """The pictures of one fit. Each public method but `drawing_ahead` gives a section's."""

    def __init__(self, fit: Fit, test: Any, prob: float) -> None:
        """Keep the fit, any held-out rows, and the mass of the intervals."""
        self._fit = fit
        self._plot = fit.plot
        self._spec = spec = fit._posterior.spec
        self._data = {"training": None, "held-out": test}
        self._prob = prob
        self._overall = [spec.layout.labels[index] for index in sorted(spec.layout.overall)]
        self._ahead: dict[tuple[Any, ...], Future[list[Block]]] = {}

    @contextmanager
    def drawing_ahead(self) -> Iterator[None]:
        """While this block runs the analyses, draw in another thread what needs none of them."""
        model = self._fit.model
        checked = ("training",) if self._data["held-out"] is None else tuple(self._data)
        parts: list[tuple[Any, ...]] = [
            (self._predictions,),
            (self._intervals,),
            (self._trace,),
            (self._residuals, "training"),
            (self._simulations, *checked),
            (self._point_estimates,),
        ]
        # A user's function may not bear being called from two threads.
        shareable = model.in_memory and not self._spec.recipe.functions
        if not shareable or (model.n_rows or 0) < FEWEST_ROWS_AHEAD:
            parts = []
        # ArviZ leaves JAX to be imported at its first use, which fails if two threads do it at
        # once. Matplotlib and SciPy both look at it, to ask whether an array is one of JAX's.
        getattr(sys.modules.get("jax"), "Array", None)
        with threads.background() as start:
            self._ahead = {part: start(partial(list, part[0](*part[1:]))) for part in parts}
            yield

    def _drawn(self, part: Part, *arguments: str) -> list[Block]:
        """The pictures of one part, which are drawn now unless they were drawn ahead."""
        ahead = self._ahead.get((part, *arguments))
        return ahead.result() if ahead else list(part(*arguments))

    def _by_parameter(self, file: str, caption: str, plot: Any, **options: Any) -> Block:
        """Render a ``plot`` that has a panel per parameter as a picture, with at most nine.

        Of more, it shows the first seven and the last two, which are usually scales such as sigma.
        """
        names = list(self._overall)
        total = len(self._spec.layout.listed)
        if len(names) > MOST_PANELS:
            del names[MOST_PANELS - 2 : -2]
        if len(names) < total:
            caption += f" {len(names)} of the {total:,} parameters are shown."
        return draw(file, caption, plot, names, **options)

    def _predictions(self) -> Iterator[Block]:
        """Draw the predictions along the first predictors."""
        model = self._fit.model
        rows = "held-out" if model.n_rows is None else "training"
        data = self._data[rows]
        caption = f"Predictions along {{}}, over the {rows} rows."
        if len(model.predictors) > 1:
            caption += " The other predictors are held fixed, so it need not follow every row."
        if model.n_rows is not None or data is not None:
            plot = self._plot.predictions
            columns = predictors_of(self._fit)
            yield from _along("predictions", caption, plot, columns, data=data, prob=self._prob)

    def _intervals(self) -> Iterator[Block]:
        """Draw the parameters' intervals, and any smooths and group effects."""
        plot = self._plot
        prob = self._prob
        # The intercept is often on another scale, and would squeeze the rest into dots.
        names = [name for name in self._overall if name != "Intercept"]
        yield draw("forest", "Means and intervals.", plot.forest, names or None, prob=prob)
        if len(self._spec.layout.indices("basis")):
            caption = "What each smooth or monotone term adds to its predictor."
            yield draw("smooths", caption, plot.smooths, prob=prob)
        if self._fit.model.groups:
            caption = "The effect of each group, in order of size."
            yield draw("group-effects", caption, plot.group_effects, prob=prob)

    def _point_estimates(self) -> Iterator[Block]:
        """Draw the point estimates on the marginal posteriors."""
        caption = "The point estimates on each marginal posterior."
        plot = self._plot.point_estimates
        yield self._by_parameter("point-estimates", caption, plot, prob=self._prob)

    def _residuals(self, rows: str) -> Iterator[Block]:
        """Draw the residuals of the "training" or "held-out" ``rows`` against the fitted mean."""
        caption = f"The residuals of the {rows} rows against the fitted mean."
        yield draw("residuals", caption, self._plot.residuals, data=self._data[rows])

    def _simulations(self, *checked: str) -> Iterator[Block]:
        """Draw the "training" rows, the "held-out" ones or both, against simulated data."""
        plot = self._plot
        data = self._data
        prob = self._prob
        for rows in checked:
            caption = f"The {rows} rows against data simulated from the fit."
            yield draw(f"ppc-{rows}", caption, plot.ppc, data[rows], prob=prob)
        first = checked[0]
        last = checked[-1]
        columns = predictors_of(self._fit)
        for method in self._spec.response.plots_by_predictor():
            caption = f"The {first} rows against simulated data, by {{}}."
            yield from _along(
                "ppc", caption, getattr(plot, method), columns, data=data[first], prob=prob
            )
        for method, caption in self._spec.response.closing_plots:
            yield draw(
                method, caption.format(rows=last), getattr(plot, method), data[last], prob=prob
            )

    def _trace(self) -> Iterator[Block]:
        """Draw the chains, if the method has any."""
        if self._fit.method == "nuts":
            caption = "The chains should overlap, with no drift."
            yield self._by_parameter("trace", caption, self._plot.trace)

    def effects(self) -> list[Block]:
        """Pictures of the predictions along the first predictors."""
        return self._drawn(self._predictions)

    def estimates(self) -> list[Block]:
        """Pictures of the parameters' intervals, and of any smooths and group effects."""
        return self._drawn(self._intervals)

    def points(self) -> list[Block]:
        """A picture of the point estimates on the marginal posteriors."""
        return self._drawn(self._point_estimates)

    def checks(self, findings: Findings) -> Iterator[Block]:
        """Pictures of the residuals, then of the data against simulations from the fit."""
        if tables := misfit.tables(findings):
            rows = next(iter(tables))
            yield from self._drawn(self._residuals, rows)
            failed = (
                f["about"] for f in tables[rows].attrs["failed"] if f["kind"] in ("bend", "spread")
            )
            names = [name for name in dict.fromkeys(failed) if name in self._fit.model.predictors]
            caption = "The residuals along {}, where a check failed."
            plot = self._plot.residuals
            yield from _along("residuals", caption, plot, names, data=self._data[rows])
        if checked := misfit.simulations(findings):
            yield from self._drawn(self._simulations, *checked)

    def diagnostics(self, findings: Findings) -> Iterator[Block]:
        """Pictures of the chains or the ELBO's history, and of any influential rows."""
        yield from self._drawn(self._trace)
        if self._fit.method == "vi" and findings.elbo:
            caption = "The ELBO should level off just below the evidence."
            yield draw("elbo", caption, self._plot.elbo, prob=self._prob)
        if findings.loo and findings.loo.value.warning:
            yield draw("pareto-k", "The influence of each training row.", self._plot.pareto_k)
